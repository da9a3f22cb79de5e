"""Branches and loops whose rows run in vector lanes, against the same rows one at a time."""

import numpy as np
import pytest
from plan_costs import loops_of
from support import Feeds, assert_same, check_derivatives, run

import tensorplay as tp
from tensorplay.autograd.batching.lanes import CHUNK_ROWS


def row_by_row(function):
    return lambda xs: tp.scan(lambda _, x: (None, function(x)), None, xs)[1]


def descent(x, w):
    """Both the untaken branch and a trip too many give NaN, in the value and in the slope."""

    def step(y):
        shrunk = tp.cond(y > 3, lambda: tp.sqrt(y - 3) * w, lambda: tp.log(y) * tp.sqrt(3 - y) / 2)
        return tp.cond(w > 0, lambda: tp.minimum(shrunk, tp.sqrt(y) - 0.5), lambda: tp.sqrt(w))

    return tp.while_loop(lambda y: y > 0, step, x)


@pytest.mark.parametrize(
    ("rows", "unknown_sizes"),
    [(0, False), (5, False), (2 * CHUNK_ROWS + 3, False), (0, True), (1, True), (40, True)],
)
def test_values_and_derivatives(rows, unknown_sizes):
    feeds = Feeds(unknown_sizes)
    x, w = feeds(np.random.default_rng(0).uniform(-5, 90, rows)), feeds(0.7)

    def results(mapped):
        y = mapped(lambda row: descent(row, w))(x)
        return [y, *tp.gradients(y, [x, w]), *tp.jvp(y, [x, w], [x, w])]

    expected = run(results(row_by_row), feeds, "reference")
    for actual, value in zip(run(results(tp.vmap), feeds), expected, strict=True):
        assert np.isfinite(actual).all()
        assert_same(actual, value, ulps=4096)


def test_on_each_device(device):
    feeds = Feeds()
    x = feeds(np.linspace(-1, 50, 70))
    y, expected = (mapped(lambda row: descent(row, 0.7))(x) for mapped in (tp.vmap, row_by_row))
    assert_same(run(y, feeds, device), run(expected, feeds, "reference"), ulps=4096)


def test_second_derivatives_and_a_second_vmap():
    feeds = Feeds()
    x, w = feeds([[-1.0, 2, 7], [30, 5, 0.3]]), feeds(0.7)
    y = tp.vmap(tp.vmap(lambda row: descent(row, w)))(x)
    check_derivatives([([y], [x, w])], feeds, "reference", np.random.default_rng(0))


def test_a_slow_row_holds_up_only_its_chunk():
    feeds = Feeds()
    y = tp.vmap(lambda row: descent(row, 0.7))(feeds(np.ones(10 * CHUNK_ROWS)))
    chunks, trips = loops_of(y, feeds)
    assert chunks.trips == 10
    assert {state.shape for state in trips.states} == {(), (CHUNK_ROWS,)}
    assert max(k.calls for k in tp.Session().profile(y, feeds, repeats=1).kernels) <= 2


def test_a_branch_of_arithmetic_is_no_loop():
    feeds = Feeds()
    x = feeds([-4.0, 0, 4])
    y = tp.vmap(lambda row: tp.cond(row > 0, lambda: tp.sqrt(row), lambda: row * row))(x)
    outputs = [y, *tp.gradients(y, x)]
    assert not loops_of(outputs, feeds)
    assert [each.tolist() for each in run(outputs, feeds)] == [[16, 0, 2], [-8, 0, 0.25]]


def test_what_a_row_does_not_reach_cannot_raise_or_hang(device):
    feeds = Feeds()
    table = feeds([5, 6, 7])

    def row(i):
        read = tp.cond(i < 3, lambda: table[i], lambda: i)
        power = tp.cond(i < 3, lambda: 2 ** (2 - i), lambda: i)
        down = tp.cond(
            i < 3, lambda: tp.while_loop(lambda k: k != 3, lambda k: k + 1, i), lambda: i
        )
        return [read, power, down, tp.while_loop(lambda k: k < 3, lambda k: table[k], i)]

    found = run(tp.vmap(row)(feeds([0, 9, 2])), feeds, device)
    assert [each.tolist() for each in found] == [[5, 9, 7], [4, 9, 1], [3, 9, 3], [5, 9, 7]]


def test_a_row_draws_the_same_in_a_lane_as_by_itself():
    def draws(is_checked):
        def walk(limit):
            def step(total):
                draw = tp.random.uniform(shape=(), dtype="float64")
                return total + draw * (tp.ones(1)[(total < 0) * 1] if is_checked else 1)

            return tp.while_loop(lambda total: total < limit, step, np.float64(0))

        with tp.Graph():
            y = tp.vmap(walk)(np.linspace(0, 9, 50))
            is_in_lanes = loops_of(y, {})[0].trips < 50
            return is_in_lanes, run(y, seed=3).tolist()

    (first, in_lanes), (second, alone) = draws(False), draws(True)
    assert (first, second) == (True, False)
    assert in_lanes == alone
