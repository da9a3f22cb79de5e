"""The products of a 135M language model for a few tokens, by the type and layout of its weights.

python benchmarks/half_precision.py [--rows 1 4] [--types float32 bfloat16] [--layers 30]
"""

import argparse
import functools
import itertools

import numpy as np
from measuring import seconds

import tensorplay as tp

WIDTH, HIDDEN, SHARED, WORDS = 576, 1536, 192, 49_152


def model(dtype, is_transposed, layers, rows):
    """The scores of the next token. Attention is left out, since it has no weights."""
    row = np.random.default_rng(0).normal(0, 0.03, 1021).astype(tp.finfo(dtype).dtype)

    def weight(*shape):
        return tp.Variable(np.resize(row, shape), dtype=dtype)

    def dense(x, features):
        inputs = x.shape[-1]
        return x @ (weight(features, inputs).T if is_transposed else weight(inputs, features))

    table = weight(WORDS, WIDTH)
    x = table[tp.placeholder("int64", (rows,), "tokens")]
    for _ in range(layers):
        h = tp.nn.rms_norm(x)
        mixed = dense(h, WIDTH) * tp.tile(dense(h, SHARED) + dense(h, SHARED), WIDTH // SHARED)
        x = x + dense(mixed, WIDTH)
        h = tp.nn.rms_norm(x)
        x = x + dense(tp.nn.silu(dense(h, HIDDEN)) * dense(h, HIDDEN), WIDTH)
    return tp.nn.rms_norm(x) @ table.T


def least_seconds(run, repeats=7):
    run()
    return min(seconds(run) for _ in range(repeats))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--types", nargs="+", default=["float32", "bfloat16", "float16"])
    parser.add_argument("--layers", type=int, default=30)
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    layouts = ("(in, out)", "(out, in)")
    for dtype, layout, rows in itertools.product(options.types, layouts, options.rows):
        with tp.Graph() as graph:
            scores = model(dtype, layout == layouts[1], options.layers, rows)
        size = sum(v.size * v.dtype.itemsize for v in graph.variables)
        with tp.Session(graph, options.device) as session:
            feeds = {"tokens": np.arange(rows)}
            taken = least_seconds(functools.partial(session.run, scores, feeds))
            peak = session.plan(scores, feeds).peak_bytes
        print(
            f"{dtype:9}{layout} {rows:3} rows {taken * 1e3:6.1f} ms {size / taken / 1e9:5.1f} GB/s"
            f" of weights {peak / 1e6:4.0f} MB"
        )


if __name__ == "__main__":
    main()
