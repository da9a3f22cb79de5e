"""Time what surrounds the workloads: calls, new sizes, products, row updates, plugins and idling.

The exit status is 1 if a figure falls short of its target.
"""

import argparse
import functools
import itertools
import os
import sys
import time

import numpy as np
from measuring import median_seconds, seconds

import tensorplay as tp
from tensorplay import nn
from tensorplay.backends.cpu.jit import compile_functions

# Both BLAS and our pool spin for a while after their work, which would slow the other.
REST_SECONDS = 0.15


def run_over_compile():
    """Microseconds that `run` takes longer than `compile`'s callable."""
    x, values = tp.placeholder("float64", (100,)), np.ones(100)
    fetches, session = [tp.sum(x * x), 2 * x], tp.Session()
    compiled = session.compile(fetches, [x])
    by_run = median_seconds(lambda: session.run(fetches, {x: values}))
    return 1e6 * (by_run - median_seconds(lambda: compiled(values)))


def fifty_batch_sizes():
    """Training steps at fifty batch sizes, in all, over the first."""
    x, y = tp.placeholder("float32", (None, 64)), tp.placeholder("int64", (None,))
    model = nn.Sequential(nn.Linear(64, 128), nn.relu, nn.Linear(128, 10))
    step, session = tp.optim.Adam().minimize(nn.cross_entropy(model(x), y)), tp.Session()
    session.run(tp.sum(model(np.ones((1, 64), "float32"))))  # Loading LLVM is not compiling.
    feeds = [{x: np.ones((n, 64), "float32"), y: np.zeros(n, int)} for n in range(1, 51)]
    times = [seconds(functools.partial(session.run, step, each)) for each in feeds[::-1]]
    return sum(times) / times[0]


def row_update():
    """An SGD step on 256 rows of a million, over the same step on 256 of a thousand."""

    def step_seconds(rows):
        table, picked = tp.Variable(np.ones((rows, 64), "float32")), tp.placeholder("int64", (256,))
        step = tp.optim.SGD(0.1).minimize(tp.sum(nn.embedding(picked, table) ** 2))
        indices = np.random.default_rng(0).integers(0, rows, 256)
        return median_seconds(functools.partial(tp.Session().compile(step, [picked]), indices))

    return step_seconds(10**6) / step_seconds(1000)


def idle_share():
    """The share of a processor that an idle session uses."""
    session = tp.Session()
    session.run(tp.sum(tp.sin(tp.Variable(np.ones(10**6)))))
    time.sleep(REST_SECONDS)
    before = time.process_time()
    time.sleep(1)
    return time.process_time() - before


def share_of_blas(side, dtype, form):
    """BLAS's time over ours, at the best of five turns each."""
    shape = (4, side, side) if form == "batched" else (side, side)
    a, b = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)

    def product(left, right):
        return (left.T if form == "a.T" else left) @ (right.T if form == "b.T" else right)

    with tp.Graph(), tp.Session() as session:
        feeds = [tp.placeholder(dtype, shape) for _ in range(2)]
        ours = session.compile(product(*feeds), feeds)
        np.testing.assert_allclose(ours(a, b), product(a, b), atol=1e-5 * side)
        turns = []
        for function in [ours, product] * 5:
            time.sleep(REST_SECONDS)
            turns.append(median_seconds(functools.partial(function, a, b), 0.03))
    return min(turns[1::2]) / min(turns[::2])


HALVE = """
define i32 @halve(ptr %buffers, ptr %sizes) {
  %input = load ptr, ptr %buffers
  %second = getelementptr ptr, ptr %buffers, i64 1
  %output = load ptr, ptr %second
  %x = load double, ptr %input
  %y = fmul double %x, 0.5
  store double %y, ptr %output
  ret i32 0
}
"""


def plugin_call():
    """Microseconds for a trip of a `scan` that calls a plugin's C kernel."""
    (kernel,), trips = compile_functions(HALVE, ["halve"]), 100_000
    halve = tp.registry.declare_op("halve", compute=lambda x: x / 2)
    tp.registry.register_kernel("halve", device="cpu")(lambda x: kernel.address)
    xs, ones = tp.placeholder("float64", (trips,)), np.ones(trips)
    last = tp.scan(lambda carry, x: (halve(carry) + x, ()), np.float64(0), xs)[0]
    compiled = tp.Session().compile(last, [xs])
    assert compiled(ones) == 2
    return 1e6 * median_seconds(lambda: compiled(ones)) / trips


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-products", action="store_true", help="which take most of the time")
    options = parser.parse_args()
    os.environ["TENSORPLAY_CACHE"] = ""
    reached = []
    limits = {
        run_over_compile: 10,
        fifty_batch_sizes: 5,
        row_update: 3,
        plugin_call: 0.1,
        idle_share: 0.01,
    }
    for measure, limit in limits.items():
        with tp.Graph():
            figure = measure()
        print(f"{figure:8.3f} (at most {limit}) {measure.__doc__}", flush=True)
        reached.append(figure <= limit)
    if options.no_products:
        return int(not all(reached))
    sides = (64, 255, 512, 2048)
    print(f"Speed as a share of NumPy's BLAS (at least 0.85), at sides of {sides}:")
    for dtype, form in itertools.product(("float32", "float64"), ("a", "a.T", "b.T", "batched")):
        shares = [share_of_blas(side, dtype, form) for side in sides]
        print(f"  {dtype} {form:<8}", *(f"{share:5.2f}" for share in shares), flush=True)
        reached.append(min(shares) >= 0.85)
    return int(not all(reached))


if __name__ == "__main__":
    sys.exit(main())
