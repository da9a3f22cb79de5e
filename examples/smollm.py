"""SmolLM2 in bfloat16: it answers with a key-value cache, and learns with low-rank adapters."""

import argparse
import json
from functools import partial
from itertools import takewhile

import numpy as np
from gpt2 import LESSON, download
from tokenizers import Tokenizer

import tensorplay as tp
from tensorplay import nn

CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
RANK = 8


class Frozen(nn.Module):
    """A weight as the file has it: in bfloat16, and (out, in). Only its adapter is trained."""

    def __init__(self, *shape, rank=0):
        self.weight = tp.Variable(np.zeros(shape, tp.bfloat16), trainable=False, dtype=tp.bfloat16)
        self.adapter = rank and nn.Sequential(
            nn.Linear(shape[1], rank, bias=False),
            nn.Linear(rank, shape[0], bias=False, init=nn.init.zeros),
        )

    def forward(self, x):
        y = x @ self.weight.T
        return y + self.adapter(x) if self.adapter else y


class Cache:
    """One layer's keys and values. Each method attends, and notes the update that it needs."""

    def __init__(self, heads, capacity, features):
        empty = np.zeros((2, heads, capacity, features), "float32")
        self.rows = tp.Variable(empty, trainable=False)

    def begin(self, query, key, value):
        filled = self.rows.at[:, :, : tp.shape(key)[1]].set(tp.stack([key, value]))
        self.update = self.rows.assign(filled)
        return attend(query, key, value)

    def extend(self, position, query, key, value):
        """It reads the rows as they were, so the update can write its one row in place."""
        new = tp.stack([key, value])
        self.update = self.rows.assign(self.rows.at[:, :, position].set(new[:, :, 0]))
        is_seen = tp.concat([tp.arange(self.rows.shape[2]) < position, [True]])
        keys, values = (tp.concat(pair, 1) for pair in zip(self.rows, new, strict=True))
        return nn.scaled_dot_product_attention(query, keys, values, is_seen)


def attend(query, key, value):
    return nn.scaled_dot_product_attention(query, key, value, is_causal=True)


class Layer(nn.Module):
    """Attribute paths are the file's names."""

    def __init__(self, config, rank):
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.features = width // config["num_attention_heads"]
        shared = config["num_key_value_heads"] * self.features
        self.eps, self.base = config["rms_norm_eps"], config["rope_theta"]
        self.input_layernorm, self.post_attention_layernorm = Frozen(width), Frozen(width)
        self.self_attn = {
            "q_proj": Frozen(width, width, rank=rank),
            "k_proj": Frozen(shared, width),
            "v_proj": Frozen(shared, width, rank=rank),
            "o_proj": Frozen(width, width),
        }
        self.mlp = {
            "gate_proj": Frozen(inner, width),
            "up_proj": Frozen(inner, width),
            "down_proj": Frozen(width, inner),
        }

    def forward(self, x, positions, attention):
        length, width = tp.shape(x)
        h = nn.rms_norm(x, self.input_layernorm.weight, self.eps)
        query, key, value = (self._by_head(self.self_attn[f"{part}_proj"](h)) for part in "qkv")
        query, key = (nn.rotary_embedding(y, positions, base=self.base) for y in (query, key))
        attended = attention(query, key, value).swapaxes(0, 1).reshape(length, width)
        x = x + self.self_attn["o_proj"](attended)
        h = nn.rms_norm(x, self.post_attention_layernorm.weight, self.eps)
        gated = nn.silu(self.mlp["gate_proj"](h)) * self.mlp["up_proj"](h)
        return x + self.mlp["down_proj"](gated)

    def _by_head(self, x):
        length, width = tp.shape(x)
        return x.reshape(length, width // self.features, self.features).swapaxes(0, 1)


class SmolLM(nn.Module):
    def __init__(self, config, rank=0):
        self.config = config
        self.model = {
            "embed_tokens": Frozen(config["vocab_size"], config["hidden_size"]),
            "layers": [Layer(config, rank) for _ in range(config["num_hidden_layers"])],
            "norm": Frozen(config["hidden_size"]),
        }

    def forward(self, tokens, positions=None, attentions=None):
        layers, x = self.model["layers"], self.model["embed_tokens"].weight[tokens]
        for layer, attention in zip(layers, attentions or [attend] * len(layers), strict=True):
            x = layer(x, positions, attention)
        return nn.rms_norm(x, self.model["norm"].weight, self.config["rms_norm_eps"])

    def logits(self, hidden):
        return self.model["embed_tokens"](hidden)


def load(folder, session, rank=0):
    model = SmolLM(json.loads((folder / "config.json").read_text()), rank)
    session.restore(folder / "model.safetensors", [v for v in model.variables() if not v.trainable])
    return model


def greedy(model, session, capacity):
    """A function from a prompt to an iterator of the likeliest tokens, up to `capacity` in all."""
    heads = model.config["num_key_value_heads"]
    caches = [Cache(heads, capacity, layer.features) for layer in model.model["layers"]]

    def compiled(hidden, *feeds):
        updates = tp.group([cache.update for cache in caches])
        return session.compile([tp.argmax(model.logits(hidden[-1])), updates], feeds)

    prompt = tp.placeholder("int64", (None,))
    begin = compiled(model(prompt, None, [cache.begin for cache in caches]), prompt)
    last, at = tp.placeholder("int64", ()), tp.placeholder("int64", ())
    attentions = [partial(cache.extend, at) for cache in caches]
    extend = compiled(model(last[None], at, attentions), last, at)

    def generate(tokens):
        token, _ = begin(tokens)
        yield int(token)
        for position in range(len(tokens), capacity):
            token, _ = extend(token, position)
            yield int(token)

    return generate


def adapter_step(model, learning_rate=1e-3):
    """The feed, the loss, and a step that trains the adapters."""
    tokens = tp.placeholder("int64", (None,))
    loss = nn.cross_entropy(model.logits(model(tokens[:-1])), tokens[1:])
    return tokens, loss, tp.optim.AdamW(learning_rate).minimize(loss)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="or a folder"
    )
    parser.add_argument("--prompt", default="What is a gradient?")
    parser.add_argument("--tokens", type=int, default=40)
    parser.add_argument("--steps", type=int, default=12)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    folder = download(options.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    prompt = list(tokenizer.encode(CHAT.format(options.prompt)).ids)

    with tp.Graph(), tp.Session(device=options.device) as session:
        model = load(folder, session, RANK if options.steps else 0)
        generate = greedy(model, session, len(prompt) + options.tokens - 1)

        def answer():
            is_open = model.config["eos_token_id"].__ne__
            print(repr(tokenizer.decode(list(takewhile(is_open, generate(prompt))))))

        answer()
        if not options.steps:
            return []
        tokens, loss, step = adapter_step(model)
        lesson = {tokens: prompt + list(tokenizer.encode(LESSON).ids)}
        losses = [session.run([loss, step], lesson)[0] for _ in range(options.steps)]
        print("losses:", np.round(losses, 2))
        answer()
    return losses


if __name__ == "__main__":
    main()
