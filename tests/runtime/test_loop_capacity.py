"""The capacity that a while_loop's gradient has, from one run to the next."""

import numpy as np
import pytest
from support import unique

import tensorplay as tp
from tensorplay.runtime import capacities

RATE = 1.0001
ROW = 2**16


def slope_of_loop(x, trips):
    """The slope of `x ← RATE * sin(x)`, repeated. It reads the carries of every trip."""
    _, y = tp.while_loop(lambda c: c[0] < trips, lambda c: (c[0] + 1, RATE * tp.sin(c[1])), (0, x))
    return tp.gradients(tp.sum(y), [x])[0]


def expected(trips, x=0.5):
    slope = 1.0
    for _ in range(trips):
        x, slope = RATE * np.sin(x), slope * RATE * np.cos(x)
    return slope


def counted(calls, ordered):
    """An op that passes its input on, and notes each attempt at a run."""
    name = unique("noted")
    return tp.registry.declare_op(name, compute=lambda x: calls.append(1) or x, ordered=ordered)


@pytest.mark.parametrize("size_is_fed", [False, True])
def test_a_long_loop_on_few_elements_costs_a_short_one_on_many_nothing(size_is_fed, device):
    given, trips = tp.placeholder("float64", (None,)), tp.placeholder("int64", ())
    size = tp.placeholder("int64", ())
    slope = slope_of_loop(tp.broadcast_to(given, (size,)) if size_is_fed else given, trips)
    with tp.Session(device=device) as session:
        for elements, count in [(10**6, 2), (2, 1100), (10**6, 2), (10**6 + 1, 3)]:
            feeds = {given: np.full(1 if size_is_fed else elements, 0.5), size: elements}
            found = session.run(slope, feeds | {trips: count})
            np.testing.assert_allclose(found, np.full(elements, expected(count)), rtol=1e-10)
        assert session.peak_bytes < 40 * 8 * 10**6


def test_two_loops_that_are_long_in_turn(device):
    x, counts = tp.placeholder("float64", (ROW // 8,)), tp.placeholder("int64", (2,))
    _, y = tp.while_loop(lambda c: c[0] < counts[0], lambda c: (c[0] + 1, tp.sin(c[1])), (0, x))
    _, z = tp.while_loop(lambda c: c[0] < counts[1], lambda c: (c[0] + 1, tp.sin(c[1])), (0, y))
    (slope,) = tp.gradients(tp.sum(z), [x])
    value, wanted = 0.5, 1.0
    for _ in range(130):
        value, wanted = np.sin(value), wanted * np.cos(value)
    with tp.Session(device=device, memory_limit=180 * ROW) as session:
        for pair in [(128, 2), (2, 128), (65, 65), (128, 2)]:
            found = session.run(slope, {x: np.full(x.shape, 0.5), counts: pair})
            np.testing.assert_allclose(found, wanted, rtol=1e-10)


def test_only_the_trips_that_are_made_must_fit(device):
    x, trips = tp.placeholder("float64", (ROW // 8,)), tp.placeholder("int64", ())
    slope, start = slope_of_loop(x, trips), np.full(x.shape, 0.5)
    with tp.Session(device=device, memory_limit=100 * ROW) as session:
        first = session.run(slope, {x: start, trips: 70})  # Room for 128 does not fit.
        np.testing.assert_allclose(first, expected(70), rtol=1e-10)
        with pytest.raises(MemoryError):
            session.run(slope, {x: start, trips: 120})
        np.testing.assert_array_equal(session.run(slope, {x: start, trips: 70}), first)


def test_the_first_capacity_need_not_fit(device):
    x = tp.placeholder("float64", (ROW // 8,))
    slope, feeds = slope_of_loop(x, 2), {x: np.full(x.shape, 0.5)}
    limit = tp.Session(device=device).plan(slope, feeds).peak_bytes - 4 * ROW
    with tp.Session(device=device, memory_limit=limit) as session:
        np.testing.assert_allclose(session.run(slope, feeds), expected(2), rtol=1e-10)


@pytest.mark.parametrize(
    ("ordered", "attempts"), [(False, [2, 1, 2, 1, 2, 1, 2]), (True, [2, 1, 1, 1, 1, 1, 1])]
)
def test_which_runs_are_made_again(ordered, attempts, device, monkeypatch):
    monkeypatch.setattr(capacities, "_MAX_REMEMBERED", 2)
    x, trips, calls = tp.placeholder("float64", (None,)), tp.placeholder("int64", ()), []
    slope, found = slope_of_loop(x, counted(calls, ordered)(trips)), []
    with tp.Session(device=device) as session:
        for elements in [2, 2, 3, 2, 4, 2, 3]:
            calls.clear()
            session.run(slope, {x: np.ones(elements), trips: 20})
            found.append(len(calls))
    assert found == attempts


def test_a_plan_counts_the_capacity_of_its_own_shapes(device):
    x, trips = tp.placeholder("float64", (None,)), tp.placeholder("int64", ())
    slope = slope_of_loop(x, trips)
    small, large = ({x: np.ones(size), trips: 100} for size in (100, 1000))
    with tp.Session(device=device) as session:
        before = session.plan(slope, large).peak_bytes
        session.run(slope, small)
        assert session.plan(slope, small).peak_bytes >= 128 * 100 * 8
        assert session.plan(slope, large).peak_bytes == before


def test_an_anomaly_is_traced_with_the_capacity_that_the_run_found(device):
    x = tp.placeholder("float64", ())
    _, y = tp.while_loop(lambda c: c[0] < 20, lambda c: (c[0] + 1, tp.sin(c[1])), (0, x))
    result = tp.log(-tp.gradients(y, [x])[0], name="culprit")
    with tp.autograd.detect_anomaly(), pytest.raises(FloatingPointError, match="culprit"):
        tp.Session(device=device).run(result, {x: 0.5})
