"""What Hessian-vector products and checkpoints cost, beside a plain gradient.

The exit status is 1 if a product costs more than 4 gradients, or if checkpoints fail to halve the
peak memory within 1.5 times the time.
"""

import sys
from functools import partial

import formulas
import numpy as np
import workloads
from measuring import medians

import tensorplay as tp

DEPTH, SEGMENT, WIDTH, BATCH = 64, 8, 128, 2048
SECONDS, FEWEST_TURNS = 3, 6


def hessian_vector_product():
    parameters, images, labels = workloads.mlp(np.random.default_rng(0), scale=1)
    with tp.Graph() as graph:
        x, y = tp.placeholder("float32", images.shape), tp.placeholder("int32", labels.shape)
        variables = list(map(tp.Variable, parameters))
        loss = tp.nn.cross_entropy(formulas.network(tp.tanh, variables, x), y)
        directions = [tp.Variable(np.flip(array)) for array in parameters]
        fetches = [tp.gradients(loss, variables), tp.hvp(loss, variables, directions)]
    session = tp.Session(graph)
    functions = [partial(session.compile(f, [x, y]), images, labels) for f in fetches]
    plain, product = medians(functions, SECONDS, FEWEST_TURNS)
    print(f"{'gradient':<14}{plain * 1e3:>8.2f} ms")
    print(f"{'hvp':<14}{product * 1e3:>8.2f} ms{product / plain:>7.2f} gradients")
    return product <= 4 * plain


def deep_network(wrap):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(BATCH, WIDTH)).astype("float32")
    arrays = rng.normal(0, WIDTH**-0.5, (DEPTH, WIDTH, WIDTH)).astype("float32")

    def segment(hidden, weights):
        for weight in weights:
            hidden = tp.tanh(hidden @ weight)
        return hidden

    with tp.Graph() as graph:
        hidden = x = tp.placeholder("float32", rows.shape)
        weights = list(map(tp.Variable, arrays))
        for start in range(0, DEPTH, SEGMENT):
            hidden = wrap(segment)(hidden, weights[start : start + SEGMENT])
        loss = tp.mean(hidden**2)
        fetches = [loss, *tp.gradients(loss, weights)]
    session = tp.Session(graph)
    return session, partial(session.compile(fetches, [x]), rows)


def checkpoints():
    sessions, functions = zip(*map(deep_network, [lambda f: f, tp.checkpoint]), strict=True)
    for stored, recomputed in zip(*(function() for function in functions), strict=True):
        np.testing.assert_allclose(recomputed, stored, rtol=0, atol=1e-4 * np.abs(stored).max())
    times = medians(functions, SECONDS, FEWEST_TURNS)
    peaks = [session.peak_bytes for session in sessions]
    for name, seconds, peak in zip(["stored", "checkpointed"], times, peaks, strict=True):
        print(f"{name:<14}{seconds * 1e3:>8.2f} ms{seconds / times[0]:>7.2f}x", end="")
        print(f"{peak / 2**20:>8.1f} MiB{peak / peaks[0]:>7.2f}x")
    return peaks[1] <= peaks[0] / 2 and times[1] <= 1.5 * times[0]


if __name__ == "__main__":
    sys.exit(int(not all([hessian_vector_product(), checkpoints()])))
