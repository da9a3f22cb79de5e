"""Sparse products beside SciPy's, and sparse derivatives beside CasADi's `SX` functions.

The exit status is 1 if a product is slower than SciPy's, or if a derivative is not twice as fast
as CasADi's, or takes over 3 s to its first result.
"""

import argparse
import os
import sys
import time
import timeit
from functools import partial

import numpy as np
import scipy.sparse
from measuring import medians
from results import add_save_option, save

import tensorplay as tp

TURN, FEWEST_TURNS = 0.01, 7
SPEED_UP, FIRST_RESULT = 2, 3.0


def laplacian(side):
    line = scipy.sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return scipy.sparse.kronsum(line, line, format="csr")


def scattered(side, per_row):
    rng, count = np.random.default_rng(0), side * per_row
    places = rng.integers(0, side, (2, count), dtype="int32")
    return scipy.sparse.csr_array((rng.normal(size=count), tuple(places)), (side, side))


def products(scale):
    """Each is a name, a matrix, the dense operand's other axis, and whether that is on the left."""
    grid, graph = laplacian(round(300 * scale**0.5)), scattered(round(50_000 * scale), 20)
    return [
        ("small grid @ vector", laplacian(round(48 * scale**0.5)), (), False),
        ("grid @ vector", grid, (), False),
        ("vector @ grid", grid, (), True),
        ("grid @ 3 columns", grid, (3,), False),
        ("complex grid @ vector", grid * (1 + 2j), (), False),
        ("graph @ vector", graph, (), False),
        ("vector @ graph", graph, (), True),
        ("float32 graph @ 32 columns", graph.astype("float32"), (32,), False),
        ("long rows @ vector", scattered(round(2000 * scale), 300), (), False),
    ]


def in_turns(functions, options):
    """The seconds of each. A turn is many calls, as in an iteration, so each has warm caches."""
    counts = [max(round(TURN / each), 1) for each in medians(functions, 0, 3)]
    turns = [partial(timeit.timeit, f, number=n) for f, n in zip(functions, counts, strict=True)]
    times = medians(turns, options.seconds, FEWEST_TURNS)
    return [seconds / count for seconds, count in zip(times, counts, strict=True)]


def time_product(name, matrix, columns, is_on_left, options):
    dense = np.random.default_rng(1).normal(size=(matrix.shape[1], *columns)).astype(matrix.dtype)

    def product(a, x):
        return x @ a if is_on_left else a @ x

    with tp.Graph() as graph:
        x = tp.placeholder(dense.dtype, dense.shape)
        y = product(tp.sparse.matrix(matrix, tp.Variable(matrix.data)), x)
    compiled = tp.Session(graph, threads=options.threads).compile(y, [x])
    functions = [partial(compiled, dense), partial(product, matrix, dense)]
    tolerance = 1000 * np.finfo(dense.dtype).eps
    np.testing.assert_allclose(*(function() for function in functions), rtol=0, atol=tolerance)
    ours, theirs = in_turns(functions, options)
    print(f"{name:<28}{matrix.nnz:>9}{ours * 1e3:>9.3f} ms{theirs * 1e3:>9.3f} ms", end="")
    print(f"{theirs / ours:>7.2f}x")
    save(options.save, "sparse products", name, theirs / ours)
    return ours <= theirs


def brusselator(u, v, roll):
    """The rates of two reacting and diffusing species on a periodic grid."""

    def diffusion(w):
        return 10 * (roll(w, 1, 0) + roll(w, -1, 0) + roll(w, 1, 1) + roll(w, -1, 1) - 4 * w)

    return 1 + u * u * v - 4.4 * u + diffusion(u), 3.4 * u - u * u * v + diffusion(v)


def chained(x, xp):
    """The terms of Rosenbrock's function, each with a further one that reaches two places on."""
    a, b, c = x[:-2], x[1:-1], x[2:]
    return 100 * (b - a**2) ** 2 + (1 - a) ** 2 + xp.sin(a * c) * xp.exp(-b * c)


def our_jacobian(x):
    side = round((x.size // 2) ** 0.5)
    return tp.sparse.jacobian(tp.stack(brusselator(*x.reshape(2, side, side), tp.roll)), x)


def our_hessian(x):
    return tp.sparse.hessian(tp.sum(chained(x, tp)), x)


def casadis_jacobian(casadi, x):
    side = round((x.numel() // 2) ** 0.5)

    def roll(w, shift, axis):
        order = np.roll(np.arange(side), shift).tolist()
        return w[:, order] if axis else w[order, :]

    grids = (casadi.reshape(half, side, side) for half in casadi.vertsplit(x, side * side))
    return casadi.jacobian(casadi.vertcat(*map(casadi.vec, brusselator(*grids, roll))), x)


def casadis_hessian(casadi, x):
    return casadi.hessian(casadi.sum1(chained(x, casadi)), x)[0]


def prepare_ours(derivative, point, threads):
    with tp.Graph() as graph:
        x = tp.placeholder("float64", point.shape)
        call = partial(tp.Session(graph, threads=threads).compile(derivative(x), [x]), point)
    return call, call()


def prepare_casadis(derivative, point):
    """Through `buffer()`, its quickest way, which writes the values into one array."""
    import casadi

    x = casadi.SX.sym("x", len(point))
    function = casadi.Function("derivative", [x], [derivative(casadi, x)])
    pattern, (buffer, evaluate) = function.sparsity_out(0), function.buffer()
    values = np.empty(pattern.nnz())
    buffer.set_arg(0, memoryview(point))
    buffer.set_res(0, memoryview(values))

    def call(kept=(buffer, values)):
        evaluate()

    call()
    return call, scipy.sparse.csc_array((values, pattern.row(), pattern.colind()), pattern.shape)


def timed(function, *arguments):
    start = time.perf_counter()
    return *function(*arguments), time.perf_counter() - start


def time_derivative(name, size, our_derivative, their_derivative, options):
    point = np.random.default_rng(0).uniform(0.5, 1.5, size)
    our_call, found, our_first = timed(prepare_ours, our_derivative, point, options.threads)
    their_call, expected, their_first = timed(prepare_casadis, their_derivative, point)
    assert found.nnz == expected.nnz and abs(found - expected).max() < 1e-12 * abs(expected).max()
    ours, theirs = in_turns([our_call, their_call], options)
    print(f"{name:<28}{found.nnz:>9}{ours * 1e3:>9.3f} ms{theirs * 1e3:>9.3f} ms", end="")
    print(f"{theirs / ours:>7.2f}x{our_first:>7.2f} s{their_first:>7.2f} s")
    save(options.save, "sparse derivatives", name, theirs / ours)
    return SPEED_UP * ours <= theirs and our_first <= FIRST_RESULT


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the numbers of rows")
    parser.add_argument("--seconds", type=float, default=1, help="how long each row is timed")
    parser.add_argument("--threads", type=int)
    add_save_option(parser)
    options = parser.parse_args()
    os.environ["TENSORPLAY_CACHE"] = ""
    side, length = round(64 * options.scale**0.5), round(10_000 * options.scale)
    print(f"{'':<28}{'entries':>9}{'cpu':>12}{'peer':>12}{'':>8}{'first':>9}{'peer':>9}")
    met = [
        time_derivative("Brusselator", 2 * side**2, our_jacobian, casadis_jacobian, options),
        time_derivative("chained Hessian", length, our_hessian, casadis_hessian, options),
        *(time_product(*case, options) for case in products(options.scale)),
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
