"""Work that leaves a loop, and loops that another replaces."""

import numpy as np
import pytest
from plan_costs import loops_of, work_of
from support import Feeds, assert_same, check_derivatives, run

import tensorplay as tp


def agree(outputs, feeds, device="cpu"):
    found = run(outputs, feeds, device)
    for actual, expected in zip(found, run(outputs, feeds, "reference"), strict=True):
        assert_same(actual, expected, ulps=1024)


def root(a):
    return tp.while_loop(lambda x: tp.abs(x * x - a) > 1e-9, lambda x: (x + a / x) / 2, a)


def sines(a):
    return tp.scan(lambda c, k: (tp.sin(c * a), c + k), a, np.arange(4.0))[1]


LOOPS = {
    "while_loop": (root, 1),
    "scan": (sines, 1),
    "nested": (lambda a: tp.scan(lambda c, k: (root(c + k), c), a, np.arange(4.0))[0], 2),
    "in a branch": (lambda a: tp.cond(a > 0, lambda: root(a), lambda: a), 1),
    "one after another": (lambda a: sines(root(a)), 2),
    "in lanes": (lambda a: tp.vmap(root)(a + np.arange(40.0)), 2),
}


@pytest.mark.parametrize(("function", "count"), LOOPS.values(), ids=LOOPS)
def test_forward_mode_runs_a_loop_once(function, count):
    feeds = Feeds()
    outputs = [y := function(a := feeds(3.0)), *tp.jvp(y, a, 1.0)]
    assert len(loops_of(outputs, feeds)) == count
    agree([*outputs, *tp.jvp(outputs[1], a, 1.0)], feeds)


def test_a_second_tangent_runs_a_loop_once():
    feeds = Feeds()
    outputs = [y := root(a := feeds(3.0)), *tp.jvp(y, a, 1.0)]
    assert len(loops_of([*outputs, *tp.jvp(outputs[1], a, 1.0)], feeds)) == 1


def test_a_batch_of_tangents_runs_a_loop_once(compiled_device):
    feeds = Feeds(unknown_sizes=True)
    outputs = tp.vmap(lambda a: [y := sines(a), *tp.jvp(y, a, 1.0)])(feeds([1.0, 2, 3]))
    assert len(loops_of(outputs, feeds)) == 1
    agree(outputs, feeds, compiled_device)


def test_a_tangent_that_needs_the_loops_result_runs_it_again():
    feeds = Feeds()
    y = root(a := feeds(3.0))
    outputs = [y, *tp.jvp(y, a, y)]
    assert len(loops_of(outputs, feeds)) == 2
    agree(outputs, feeds)


def test_branches_that_only_look_alike_stay_apart():
    feeds = Feeds()
    a, b = feeds(2.0), feeds(3.0)

    def nest(inner=lambda c, u, x: u * x + c, start=a, **options):
        def outer(c, _):
            return tp.scan(lambda u, x: (inner(c, u, x), None), c, np.arange(3.0), **options)

        return lambda: tp.scan(outer, start, length=2)[0]

    holds = a > 0
    branches = [
        nest(),
        nest(start=b),
        nest(reverse=True),
        nest(lambda c, u, x: c * x + u),
        nest(lambda c, u, x: u * x + u),
    ]
    for other in branches[1:]:
        agree([tp.cond(holds, each, lambda: a) for each in (branches[0], other)], feeds)


def test_work_that_is_the_same_in_each_trip_is_done_once(compiled_device):
    rng, feeds = np.random.default_rng(0), Feeds()
    m, start = feeds(rng.normal(size=(40, 40)) / 9), feeds(rng.normal(size=40))

    def loop(matrix):
        return tp.scan(lambda h, _: (tp.tanh(matrix() @ h), None), start, length=50)[0]

    shared = tp.sin(m @ m.T) * 0.5
    inside, outside = loop(lambda: tp.sin(m @ m.T) * 0.5), loop(lambda: shared)
    assert work_of(inside, feeds) <= 1.1 * work_of(outside, feeds)
    agree([inside, *tp.gradients(inside, [m])], feeds, compiled_device)


def test_what_can_fail_stays_in_a_loop_that_makes_no_trips(device):
    feeds = Feeds()
    x, i, n, m = feeds([1.0, 2]), feeds(5), feeds(0), feeds(-np.eye(2))

    def step(state):
        endless = tp.while_loop(lambda k: k >= 0, lambda k: k * 1, i)
        return state[0] + 1, tp.exp(x[i]) + tp.sum(tp.linalg.cholesky(m)) + endless

    _, y = tp.while_loop(lambda state: state[0] < n, step, (np.int64(0), np.float64(7)))
    assert run(y, feeds, device) == 7


def test_a_large_broadcast_stays_in_its_loop():
    feeds = Feeds()
    x = feeds(np.linspace(0, 1, 1000))
    y, _ = tp.scan(lambda h, _: (tp.sum(tp.exp(x[:, None] - x) * h, axis=1), None), x, length=2)
    assert tp.Session().plan(y, feeds).peak_bytes < 100_000


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize(
    "product",
    [lambda h, w: h @ w, lambda h, w: h @ w.T, lambda h, w: (w @ h.T).T + h @ w * tp.mean(w)],
)
def test_a_weights_gradient_against_differences(product, unknown_sizes):
    rng, feeds = np.random.default_rng(0), Feeds(unknown_sizes)
    xs = tp.reshape(feeds(rng.normal(size=(5, 2, 32))), (-1, 2, 32))
    feeds.unknown_sizes = False
    w = feeds(rng.normal(size=(32, 32)) / 6)
    y, _ = tp.scan(lambda h, x: (tp.tanh(product(h, w) + x), None), np.ones((2, 32)), xs)
    check_derivatives([([y], [w])], feeds, "cpu", rng)


@pytest.mark.parametrize("transposes", [False, True])
@pytest.mark.parametrize("batch", [(), (4,)])
def test_a_weights_gradient_is_one_product_after_the_loop(transposes, batch):
    feeds = Feeds()
    w, xs = feeds(np.eye(64)), feeds(np.ones((20, *batch, 64)))
    y, _ = tp.scan(lambda h, x: (tp.tanh(h @ (w.T if transposes else w) + x), None), xs[0], xs)
    (grad,) = tp.gradients(y, [w])
    states = [state for loop in loops_of(grad, feeds) for state in loop.states]
    assert (64, 64) not in [state.shape for state in states]
    agree([grad], feeds)


@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_a_large_weights_product_is_stored_and_not_computed_again(unknown_sizes):
    rng, feeds = np.random.default_rng(0), Feeds(unknown_sizes)
    xs = tp.reshape(feeds(rng.normal(size=(5, 2, 128))), (5, -1, 128))
    feeds.unknown_sizes = False
    w = feeds(rng.normal(size=(128, 128)) / 11)
    y, _ = tp.scan(lambda h, x: (tp.sin(h @ w.T + x), None), xs[0], xs)
    forward, both = (tp.Session().plan(each, feeds).flops for each in (y, [y, *tp.gradients(y, w)]))
    assert both < 3.2 * forward
    check_derivatives([([y], [w])], feeds, "cpu", rng)


def test_a_replacement_may_need_more_of_a_branch_that_was_to_be_replaced():
    feeds = Feeds()
    x = feeds(1.0)
    p, q = x > 0, x > -1
    (a, b), (c, d) = (tp.cond(p, lambda k: (tp.sin(x), k * x), lambda k: (x, x), k) for k in (2, 3))
    later = [tp.cond(q, lambda y: (y * x, x + 1), lambda y: (x, x), y) for y in (a, c)]
    found = run([b, d, *tp.jvp(d, x, 1.0), later[0][0], later[1][1]], feeds)
    np.testing.assert_allclose(found, [2, 3, 3, np.sin(1), 2])
