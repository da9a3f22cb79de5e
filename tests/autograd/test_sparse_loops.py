"""Loops and assignments that touch a little of a large array cost only what they touch."""

import numpy as np
import pytest
from plan_costs import work_of
from support import SLOW_OPENCL, Feeds, assert_same, check_derivatives, on_devices, run

import tensorplay as tp
from tensorplay.registry import ops

WIDTH = 8


def looped(step, table, length):
    return tp.scan(lambda rows, i: (step(rows, i), None), table, tp.arange(1, length))[0]


def rows_of_a_carry(x, w):
    return looped(lambda t, i: t.at[i].set(tp.tanh(t[i - 1] * w + x[i])), x, x.shape[0])


def columns_of_a_carry(x, w):
    return looped(lambda t, i: t.at[:, i].set(tp.tanh(t[:, i - 1] * w)), x.T, x.shape[0])


def several_writes(x, w):
    def step(t, i):
        before = t[i - 1]
        t = t.at[i, 2:5].add(tp.sin(before[:3]))
        t = t.at[3].set(tp.tanh(t[i] * w + t[3]))
        return t.at[i - 1, ::-2].set(tp.cos(t[3, :4] * before[4:]))

    return looped(step, x, x.shape[0])


def colliding_writes(x, w):
    def step(t, i):
        return t.at[tp.stack([i, i // 2, i])].set(tp.tanh(t[i - tp.arange(3) % 2] * w))

    return looped(step, x, x.shape[0])


def a_read_after_the_write(x, w):
    def step(t, i):
        new = t.at[i].set(tp.tanh(t[i - 1] * w))
        return new, t[i] * new[i // 2]

    return tp.scan(step, x, tp.arange(1, x.shape[0]))[1]


def reads_of_a_capture(x, w):
    def step(h, i):
        return tp.tanh(h * w + x[i] * x[3] + x.T[:, i - 1] + x[i, 2:3])

    return looped(step, w, x.shape[0])


def in_a_while_loop(x, w):
    def step(state):
        i, t = state
        return i + 1, t.at[i].set(tp.tanh(t[i - 1] * w + x[i]))

    return tp.while_loop(lambda state: state[0] < x.shape[0], step, (np.int64(1), x))[1]


def in_a_branch(x, w):
    def step(t, i):
        return tp.cond(i % 3 > 0, lambda: t.at[i].set(tp.tanh(t[i - 1] * w + x[i])), lambda: t)

    return looped(step, x, x.shape[0])


def in_nested_loops(x, w):
    def row(t, i):
        def cell(u, j):
            return u.at[i, j].set(tp.tanh(u[i - 1, j] * w[j] + u[i, j - 1] * x[i, j]))

        return looped(cell, t, 3)

    return looped(row, x, x.shape[0])


PROGRAMS = [
    rows_of_a_carry,
    columns_of_a_carry,
    several_writes,
    colliding_writes,
    a_read_after_the_write,
    reads_of_a_capture,
    in_a_while_loop,
    in_a_branch,
    in_nested_loops,
]


def built(program, rows):
    rng, feeds = np.random.default_rng(0), Feeds()
    xs = [feeds(rng.normal(size=(rows, WIDTH))), feeds(rng.normal(size=WIDTH))]
    return program(*xs), xs, feeds


def with_derivatives(y, xs):
    return [y, *tp.gradients(tp.sum(y**2), xs), *tp.jvp(y, xs, xs)]


@on_devices("cpu", SLOW_OPENCL)
@pytest.mark.parametrize("program", PROGRAMS)
def test_values_and_derivatives(program, device):
    y, xs, feeds = built(program, 25)
    outputs = with_derivatives(y, xs)
    found = run(outputs, feeds, device)
    for actual, expected in zip(found, run(outputs, feeds, "reference"), strict=True):
        assert_same(actual, expected, ulps=4096)
    value, *grads, tangent = found
    along = sum(np.sum(grad * feeds[x]) for grad, x in zip(grads, xs, strict=True))
    np.testing.assert_allclose(np.sum(2 * value * tangent), along, rtol=1e-9)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("program", PROGRAMS)
def test_two_orders_against_differences(program):
    y, xs, feeds = built(program, 25 if program is colliding_writes else 16)
    check_derivatives([([y], xs)], feeds, "reference", np.random.default_rng(1))


@pytest.mark.sweep(4)
@pytest.mark.parametrize("program", PROGRAMS)
def test_work_and_memory_are_linear_in_the_rows(program):
    costs = []
    for rows in (128, 512):
        y, xs, feeds = built(program, rows)
        outputs = with_derivatives(y, xs)
        costs.append([work_of(outputs, feeds, rows), tp.Session().plan(outputs, feeds).peak_bytes])
    assert np.all(np.array(costs[1]) <= 5 * np.array(costs[0]))


@pytest.mark.parametrize("program", [rows_of_a_carry, several_writes, in_a_branch])
def test_under_vmap_and_in_mixed_modes(program):
    def slopes(x, w):
        (grad,) = tp.gradients(tp.sum(program(x, w) ** 2), [w])
        return tp.jvp(grad, w, w)[0]

    rng, feeds = np.random.default_rng(0), Feeds()
    x, w = feeds(rng.normal(size=(2, 16, WIDTH))), feeds(rng.normal(size=WIDTH))
    (grad,) = tp.gradients(tp.sum(tp.vmap(program, (0, None))(x, w) ** 2), [w])
    expected = run(tp.gradients(grad, [w], w)[0], feeds, "reference")
    assert_same(run(tp.sum(tp.vmap(slopes, (0, None))(x, w), axis=0), feeds), expected, ulps=4096)


def test_unknown_sizes():
    def loss(x):
        def step(t, i):
            return t.at[i, 1:].set(tp.tanh(t[i - 1, :-1] + x.T[1:, i]))

        return tp.sum(looped(step, x, tp.shape(x)[0]) ** 2)

    x, peaks = tp.placeholder("float64", (None, None)), []
    (grad,) = tp.gradients(loss(x), [x])
    for shape in [(1, 3), (2, 2), (5, 1), (64, 4), (256, 4)]:
        value = np.random.default_rng(0).normal(size=shape)
        (fixed,) = tp.gradients(loss(c := tp.constant(value[:9])), [c])
        assert_same(run(grad, {x: value[:9]}), run(fixed, device="reference"))
        peaks.append(tp.Session().plan(grad, {x: value}).peak_bytes)
    assert peaks[-1] <= 4.5 * peaks[-2]


def test_carries_that_wait_for_each_other(compiled_device):
    def step(state, i):
        a, b = state
        new_a, new_b = a.at[i].set(b[i] + 1), b.at[i].add(3)
        return (new_a, new_b), a[new_b[i] % 7] + b[new_a[i] % 7] + tp.sum(a * new_a)

    feeds = Feeds()
    outputs = tp.scan(step, (feeds(np.arange(200)), feeds(np.arange(200) * 2)), np.arange(9))
    (a, b), ys = run(outputs, feeds, compiled_device)
    (c, d), zs = run(outputs, feeds, "reference")
    np.testing.assert_array_equal(np.concatenate([a, b, ys]), np.concatenate([c, d, zs]))


def random_trip(rng, depth=0):
    """Some reads, writes, swaps, branches and inner loops on two tables and a running total."""
    kinds = rng.integers(0, 8 if depth < 2 else 6, rng.integers(1, 5))
    inner = [[random_trip(rng, depth + 1) for _ in range(2)] if k > 5 else None for k in kinds]
    sides = rng.integers(0, 2, (len(kinds), 2))

    def trip(state, i):
        versions, total = [list(state[:2])], state[2]
        for kind, bodies, (side, age) in zip(kinds, inner, sides, strict=True):
            now, old = list(versions[-1]), versions[-age]
            if kind == 0:
                now[side] = now[side].at[i].set(tp.sin(old[age][i - 1] + total))
            elif kind == 1:
                now[side] = now[side].at[:, i].add(tp.cos(old[side][:, 2]))
            elif kind == 2:
                now[side] = now[side].at[i, 1:4].set(total)
            elif kind in (3, 4):
                read = old[side][i] * now[side][i] if kind == 3 else old[side] * now[side]
                total = tp.sin(total + tp.mean(read))
            elif kind == 5:
                now = [now[1], old[0]]
            elif kind == 6:
                *now, total = tp.cond(i % 2 == side, *bodies, (*now, total), i)
            else:
                *now, total = looped(bodies[0], (*now, total), 3)
            versions.append(now)
        return (*versions[-1], total)

    return trip


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 8))]
)
def test_random_updates_of_two_tables(seed):
    rng, feeds = np.random.default_rng(seed), Feeds()
    xs = [feeds(rng.normal(size=shape)) for shape in [(16, 8), (16, 8), ()]]
    ys = looped(random_trip(rng), tuple(xs), 4)
    for actual, expected in zip(run(ys, feeds), run(ys, feeds, "reference"), strict=True):
        assert_same(actual, expected, ulps=1024)
    check_derivatives([(list(ys), xs)], feeds, "cpu", rng, order=1)


KEYS = {
    "a column": lambda i: (slice(None), i),
    "the last axis": lambda i: (..., i),
    "a constant": lambda i: 3,
    "constants": lambda i: (slice(None), -2, 5),
    "a short slice": lambda i: (i, slice(2, 5)),
    "a backward slice": lambda i: (slice(9, 2, -3), i),
    "indices apart": lambda i: (i + np.arange(2), slice(1, None, 2), i),
    "indices together": lambda i: (slice(3), i + np.arange(2)[:, None], np.array([4, 0, 1])),
}


@pytest.mark.parametrize("key", KEYS.values(), ids=KEYS)
@pytest.mark.parametrize("method", ["set", "add"])
def test_a_write_along_any_axis_of_a_variable(key, method):
    expected = np.random.default_rng(0).normal(size=(30, 31, 32))
    v, feeds = tp.Variable(expected), Feeds()
    place = key(feeds(7))
    step = tp.group([v.assign(getattr(v.at[place], method)(tp.sin(v[place])))])
    session = tp.Session()
    assert session.plan(step, feeds).peak_bytes < 1.2 * expected.nbytes
    assert work_of(step, feeds) < expected.size
    session.run(step, feeds)
    expected[key(7)] = np.sin(expected[key(7)]) + (expected[key(7)] if method == "add" else 0)
    assert_same(session.run(v), expected)


def test_what_a_window_overwrites_puts_no_nan_into_a_derivative():
    v = tp.Variable(np.arange(200.0))
    (tangent,) = tp.jvp(tp.sqrt(v.at[0].set(0)), v, np.ones(200))
    (grad,) = tp.gradients(tp.vmap(lambda row: row.at[0].set(0))(tp.sqrt(v)[None]), v)
    for found in run([tangent, grad]):
        assert_same(found, np.append(0, 0.5 / np.sqrt(np.arange(1.0, 200))))


def test_a_users_aggregation_still_gets_every_term():
    x = tp.constant(np.ones((32, WIDTH)))
    y = looped(lambda h, i: h + x[i] + 3 * x[i], tp.zeros(WIDTH), 32)
    (grad,) = tp.gradients(y, x, aggregation=lambda terms: sum(terms) / len(terms))
    assert_same(run(grad)[1:], np.full((31, WIDTH), 2.0))


@pytest.mark.parametrize("rows", [4, 40])
def test_what_a_constant_slice_overwrites_gives_no_nan(rows, device):
    def step(table, _):
        return table.at[3].set(tp.sqrt(u)).at[3, 0].set(0.0), None

    feeds = Feeds()
    u = feeds(np.arange(16.0))
    (slope,) = tp.gradients(tp.scan(step, np.zeros((rows, 16)), length=2)[0], u)
    assert_same(run(slope, feeds, device), np.r_[0, 0.5 / np.sqrt(np.arange(1, 16))])


@pytest.mark.parametrize("window", [slice(10, 14), slice(0, 4), slice(30, 10, -3)])
def test_a_gather_clamps_to_its_window(window):
    feeds = Feeds()
    x = feeds(np.ones(200))
    total, _ = tp.scan(
        lambda c, i: (c + ops.gather(x[window], i), None), x[0] * 0, np.array([-1, 9])
    )
    expected = np.zeros(200)
    expected[window][[0, -1]] = 1
    assert_same(run(tp.gradients(total, x)[0], feeds), expected)
