"""What ten times the size costs each feature, in time and in memory.

Time is the least CPU time of a few calls on one thread, once everything is compiled. Memory is the
most that Python and NumPy hold, from building the graph to the end of its first call. The exit
status is 1 if either grows more than 15 times.
"""

import argparse
import sys
import tempfile
import tracemalloc
from pathlib import Path

import numpy as np
import scipy.sparse
from measuring import cpu_seconds

import tensorplay as tp

MOST_GROWTH = 15
CALLS = 3


def normal(*shape, dtype="float64"):
    return tp.Variable(np.random.default_rng(0).standard_normal(shape).astype(dtype))


def run_of(fetches):
    return tp.Session(threads=1).compile(fetches)


def with_gradients(y, *xs):
    return run_of([y, *tp.gradients(tp.sum(tp.abs(y)), xs)])


def attention(queries, keys=256):
    query, key, value = (normal(n, 32, dtype="float32") for n in (queries, keys, keys))
    return with_gradients(tp.nn.scaled_dot_product_attention(query, key, value), query, key, value)


def self_attention(length):
    """It has a hundred times the work, so only its memory is judged."""
    return attention(length, length)


def sparse_product(rows):
    pattern = scipy.sparse.diags_array([1.0] * 5, offsets=range(-2, 3), shape=(rows, rows)).tocsr()
    values, x = normal(pattern.nnz), normal(rows)
    return with_gradients(tp.sparse.matrix(pattern, values) @ x, values, x)


def sparse_jacobian(size):
    """From finding the pattern to the values."""

    def call():
        with tp.Graph():
            x = normal(size)
            return run_of(tp.sparse.jacobian(tp.sin(x[1:]) * x[:-1], x))()

    return call


def ode_steps(duration):
    rate = tp.Variable(3.0)
    times, start = [0.0, duration], np.array([1.0, 0.0])
    y = tp.solvers.ode(lambda t, y: [y[1], -rate * y[0]], start, times, max_steps=10**7)
    return with_gradients(y, rate)


def linear_solver(size):
    b = normal(size)
    x = tp.solvers.linear(
        lambda v: 4 * v - tp.roll(v, 1) - tp.roll(v, -1), b, positive_definite=True
    )
    return with_gradients(x, b)


def banded_system(side):
    bands, b = normal(4, side), normal(side)
    dominant = bands + np.array([[0], [9], [0], [0]])
    return with_gradients(tp.linalg.solve_banded((2, 1), dominant, b), bands, b)


def batch_of_systems(count):
    a, b = normal(count, 8, 8), normal(count, 8, 1)
    return with_gradients(tp.linalg.solve(a, b), a, b)


def fft(points):
    x = normal(points)
    return with_gradients(tp.fft.rfft(x), x)


def sort(length):
    x = normal(length)
    return with_gradients(tp.sort(x), x)


def half_precision(rows):
    return run_of(normal(2, 512, dtype="float32") @ normal(rows, 512, dtype=tp.bfloat16).T)


def scan_trips(trips):
    x = normal(trips)
    return with_gradients(tp.scan(lambda c, row: (tp.sin(c + row), c), np.float64(0), x)[1], x)


def while_trips(trips):
    x = normal(4)
    _, y = tp.while_loop(lambda s: s[0] < trips, lambda s: (s[0] + 1, tp.sin(s[1]) + x), (0, x))
    return with_gradients(y, x)


def onnx_load(layers):
    y = x = tp.placeholder("float32", (None, 16), name="x")
    for _ in range(layers):
        y = tp.tanh(y @ normal(16, 16, dtype="float32"))
    proto = tp.onnx.export([x], {"y": y}, tp.Session())

    def call():
        with tp.Graph():
            tp.onnx.load(proto)

    return call


def checkpoint_file(variables):
    for _ in range(variables):
        normal(1000)
    session = tp.Session()

    def call():
        with tempfile.TemporaryDirectory() as folder:
            session.save(path := Path(folder, "model.safetensors"))
            session.restore(path)

    return call


# Each gives a function to time, at the smaller size here and at ten times that.
SIZES = {
    attention: 2_000,
    self_attention: 800,
    sparse_product: 200_000,
    sparse_jacobian: 50_000,
    ode_steps: 500,
    linear_solver: 100_000,
    banded_system: 100_000,
    batch_of_systems: 10_000,
    fft: 200_000,
    sort: 200_000,
    half_precision: 10_000,
    scan_trips: 100_000,
    while_trips: 100_000,
    onnx_load: 100,
    checkpoint_file: 200,
}


def costs(feature, size):
    """Seconds and bytes."""
    with tp.Graph():
        call = feature(size)
        call()
        least = min(cpu_seconds(call) for _ in range(CALLS))
    # The kernels are compiled by now, so the compiler's memory does not flatter the ratio.
    with tp.Graph():
        tracemalloc.start()
        feature(size)()
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
    return least, peak


def is_linear(feature):
    few, many = (costs(feature, size) for size in (SIZES[feature], 10 * SIZES[feature]))
    slower, larger = np.divide(many, few)
    print(
        f"{feature.__name__:<18}{10 * SIZES[feature]:>10,}{many[0] * 1e3:>9.1f} ms,{slower:>6.1f} "
        f"times a tenth{many[1] / 2**20:>8.1f} MiB,{larger:>5.1f} times",
        flush=True,
    )
    return larger <= MOST_GROWTH and (slower <= MOST_GROWTH or feature is self_attention)


def main():
    features = {feature.__name__: feature for feature in SIZES}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("features", nargs="*", default=features, help=", ".join(features))
    met = [is_linear(features[name]) for name in parser.parse_args().features]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
