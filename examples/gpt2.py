"""distilgpt2 from its published safetensors: it generates text, before and after fine-tuning."""

import argparse
import json
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import tensorplay as tp
from tensorplay import nn

LESSON = (
    "A gradient is a graph like any other. TensorPlay builds it from a registry of rules, "
    "compiles it, and can say why each of its numbers is what it is."
)


def dense(inputs, outputs):
    """The file has every value, so none is drawn."""
    return nn.Linear(inputs, outputs, init=nn.init.zeros)


class Block(nn.Module):
    """Attribute paths are the file's names, and its weights are (in, out), as ours are."""

    def __init__(self, width, heads):
        self.ln_1, self.ln_2, self.heads = nn.LayerNorm(width), nn.LayerNorm(width), heads
        self.attn = {"c_attn": dense(width, 3 * width), "c_proj": dense(width, width)}
        self.mlp = {"c_fc": dense(width, 4 * width), "c_proj": dense(4 * width, width)}

    def forward(self, x):
        length, width = tp.shape(x)
        packed = self.attn["c_attn"](self.ln_1(x)).reshape(
            length, 3, self.heads, width // self.heads
        )
        query, key, value = tp.permute_dims(packed, (1, 2, 0, 3))
        attended = nn.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.attn["c_proj"](attended.swapaxes(0, 1).reshape(length, width))
        return x + self.mlp["c_proj"](nn.gelu(self.mlp["c_fc"](self.ln_2(x)), approximate="tanh"))


class GPT2(nn.Module):
    def __init__(self, config):
        width = config["n_embd"]
        self.transformer = {
            "wte": nn.Embedding(config["vocab_size"], width, init=nn.init.zeros),
            "wpe": nn.Embedding(config["n_positions"], width, init=nn.init.zeros),
            "h": [Block(width, config["n_head"]) for _ in range(config["n_layer"])],
            "ln_f": nn.LayerNorm(width),
        }

    def forward(self, tokens):
        parts = self.transformer
        x = parts["wte"](tokens) + parts["wpe"](tp.arange(tp.shape(tokens)[0]))
        for block in parts["h"]:
            x = block(x)
        return parts["ln_f"](x)

    def logits(self, hidden):
        return hidden @ self.transformer["wte"].weight.T


def build(folder):
    """The model, its feed, the likeliest next token, the loss, and a step of fine-tuning."""
    model = GPT2(json.loads((folder / "config.json").read_text()))
    tokens = tp.placeholder("int32", ("length",), name="tokens")
    hidden = model(tokens)
    loss = nn.cross_entropy(model.logits(hidden[:-1]), tokens[1:])
    step = tp.optim.AdamW(1e-4, clip_norm=1).minimize(loss)
    return model, tokens, tp.argmax(model.logits(hidden[-1])), loss, step


def download(name):
    """A folder with the model's files."""
    files = ["config.json", "tokenizer.json", "model.safetensors"]
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=files))


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a hub name or a folder")
    parser.add_argument("--prompt", default="A gradient is")
    parser.add_argument("--tokens", type=int, default=24)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    folder = download(options.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()

    with tp.Graph(), tp.Session(device=options.device) as session:
        model, tokens, likeliest, loss, step = build(folder)
        session.restore(folder / "model.safetensors", variables=model)

        def generate():
            text = list(tokenizer.encode(options.prompt).ids)
            for _ in range(options.tokens):
                text.append(int(session.run(likeliest, {tokens: text})))
            print(repr(tokenizer.decode(text)))

        generate()
        lesson = {tokens: tokenizer.encode(LESSON).ids}
        losses = [session.run([loss, step], lesson)[0] for _ in range(options.steps)]
        print("losses:", np.round(losses, 2))
        generate()
    return losses


if __name__ == "__main__":
    main()
