"""Loops that are one kernel, against the same loops in Python."""

import signal
import threading
from contextlib import nullcontext

import numpy as np
import pytest
from fuzzing.checks import suspending_loops
from support import Feeds, assert_same, run

import tensorplay as tp


def collatz(n):
    """The steps to 1, by a loop with a branch in it."""

    def step(state):
        count, now = state
        return count + 1, tp.cond(now % 2 == 0, lambda: now // 2, lambda: 3 * now + 1)

    return tp.while_loop(lambda state: state[1] > 1, step, (np.int64(0), n))[0]


def collatz_in_python(n):
    return 0 if n == 1 else 1 + collatz_in_python(n // 2 if n % 2 == 0 else 3 * n + 1)


def nested(starts):
    """Values that last across inner loops, of which one is in a branch."""

    def row(total, n):
        before = total * 3 % 1001
        first = collatz(n)
        second = tp.cond(first % 3 == 0, lambda: collatz(first + 1), lambda: -first)
        return before + first * second, second

    return tp.scan(row, np.int64(1), starts)


def nested_in_python(starts):
    total, seconds = 1, []
    for n in starts:
        first = collatz_in_python(n)
        seconds.append(collatz_in_python(first + 1) if first % 3 == 0 else -first)
        total = total * 3 % 1001 + first * seconds[-1]
    return total, seconds


@pytest.mark.parametrize("fuel", [None, 1, 700])
@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_nested_loops_are_one_kernel_wherever_it_is_suspended(fuel, unknown_sizes, compiled_device):
    feeds, starts = Feeds(unknown_sizes), [1, 27, 6, 1, 7, 9, 8, 25]
    outputs = nested(feeds(starts))
    with suspending_loops(fuel) if fuel else nullcontext():
        session = tp.Session(device=compiled_device)
        assert len(session.plan(outputs, feeds).kernels) <= 5
        for _ in range(2):
            total, seconds = session.run(outputs, feeds)
            assert (total, seconds.tolist()) == nested_in_python(starts)


def test_on_a_gpu(gpu):
    feeds = Feeds()
    total, seconds = run(nested(feeds([27, 6, 9])), feeds, gpu)
    assert (total, seconds.tolist()) == nested_in_python([27, 6, 9])


def test_a_loop_with_products_and_a_gradient(compiled_device):
    rng, feeds = np.random.default_rng(0), Feeds()
    w, xs = feeds(rng.normal(size=(9, 9)) / 3), feeds(rng.normal(size=(30, 9, 9)))
    last, _ = tp.scan(lambda h, x: (tp.tanh(h @ w + x), None), np.eye(9), xs)
    outputs = [last, *tp.gradients(tp.sum(last**2), [w, xs])]
    with suspending_loops(20_000):
        found = run(outputs, feeds, compiled_device)
    for actual, expected in zip(found, run(outputs, feeds, "reference"), strict=True):
        assert_same(actual, expected, ulps=512)


def test_a_failed_check_ends_a_loop_that_would_never_end(compiled_device):
    feeds = Feeds()
    table = feeds([1, 2, 3])
    endless = tp.while_loop(lambda i: table[i] > 0, lambda i: i + 1, feeds(0))
    with pytest.raises(IndexError, match="index 3 is out of range"):
        run(endless, feeds, compiled_device)


def test_ctrl_c_stops_an_inner_loop_that_never_ends(compiled_device, interruptible):
    limit, v = tp.placeholder("float64", ()), tp.Variable(np.float64(0))

    def row(total, x):
        return total + tp.while_loop(lambda y: tp.sin(y) < limit, lambda y: y + 1, x), None

    step = v.assign(tp.scan(row, np.float64(0), np.arange(3.0))[0])
    session = tp.Session(device=compiled_device)
    assert session.run(step, {limit: 0.5}) == 4
    main = threading.main_thread().ident
    threading.Timer(0.2, signal.pthread_kill, [main, signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        session.run(step, {limit: 2})
    assert session.run(v) == 4
    assert session.run(step, {limit: 0.9}) == 6


def test_a_small_loop_inside_a_large_one_is_still_one_kernel():
    feeds = Feeds()
    wide = feeds(np.ones(300_000))

    def row(total, n):
        return total + collatz(n), None

    total, _ = tp.scan(row, wide, feeds([27, 6]))
    assert_same(run(total, feeds), np.full(300_000, 1.0 + 111 + 8))
    profile = tp.Session().profile(total, feeds, repeats=1)
    assert max(kernel.calls for kernel in profile.kernels) == 2
