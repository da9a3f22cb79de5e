"""Which tokens make a sentence like another, by the gradient of MiniLM's published ONNX model."""

import argparse
from pathlib import Path

import numpy as np
from huggingface_hub import snapshot_download
from tokenizers import Tokenizer

import tensorplay as tp

FILES = ["onnx/model.onnx", "tokenizer.json"]
# The model's own name for its tokens' embeddings, before their positions are added.
EMBEDDINGS = "/embeddings/word_embeddings/Gather_output_0"


def download(name):
    """The folder of a model's files."""
    return Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=FILES))


def tokenised(folder, texts):
    """The encoder, and each text's tokens without padding."""
    encoder = Tokenizer.from_file(str(folder / "tokenizer.json")).compile()
    return encoder, [
        [i for i, real in zip(e.ids, e.attention_mask, strict=True) if real]
        for e in map(encoder.encode, texts)
    ]


def unit_vectors(model):
    """For each sentence of the batch, the direction of the sum of its tokens' states."""
    mask = tp.astype(model.inputs["attention_mask"], "float32")[..., None]
    pooled = tp.sum(model.outputs["last_hidden_state"] * mask, axis=1)
    return pooled / tp.linalg.vector_norm(pooled, axis=1, keepdims=True)


def build(model):
    """The cosine of the batch's two sentences, and for each token the length of its gradient."""
    with model.graph:
        unit = unit_vectors(model)
        similarity = tp.sum(unit[0] * unit[1])
        (slopes,) = tp.gradients(similarity, [model.tensors[EMBEDDINGS]])
        return similarity, tp.linalg.vector_norm(slopes, axis=-1)


def feeds_for(model, sentences):
    ids, mask = np.zeros((2, len(sentences), max(map(len, sentences))), "int64")
    for row, tokens in enumerate(sentences):
        ids[row, : len(tokens)], mask[row, : len(tokens)] = tokens, 1
    arrays = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
    return {x: arrays[name] for name, x in model.inputs.items()}


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentence", nargs="?", default="A man is playing a guitar on the street.")
    parser.add_argument("other", nargs="?", default="Someone makes music.")
    parser.add_argument("--model", default="Xenova/all-MiniLM-L6-v2", help="a name, or a folder")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args(arguments)
    folder = download(options.model)
    encoder, sentences = tokenised(folder, [options.sentence, options.other])

    model = tp.onnx.load(folder / "onnx/model.onnx")
    with tp.Session(model.graph, options.device) as session:
        similarity, saliency = session.run(build(model), feeds_for(model, sentences))

    print(f"similarity {similarity:.3f}")
    words = [encoder.id_to_token(i) for i in sentences[0]]
    for word, value in zip(words, saliency[0], strict=False):
        print(f"{word:>12} {value:6.3f} {'#' * round(40 * value / saliency[0].max())}")
    return similarity, dict(zip(words, saliency[0], strict=False))


if __name__ == "__main__":
    main()
