"""`tp.jvp`, alone and mixed with reverse mode and `vmap`."""

import itertools

import numpy as np
import pytest
from op_samples import DIFFERENTIABLE, build, each
from random_graphs import RandomGraph
from support import Feeds, random_like, run, unique

import tensorplay as tp
from tensorplay.registry.examples import generator


def central_difference(ys, feeds, directions, step=1e-6):
    session = tp.Session(device="reference")
    above, below = (
        session.run(ys, {**feeds, **{x: feeds[x] + sign * step * d for x, d in directions.items()}})
        for sign in (1, -1)
    )
    # The logsumexp of nothing is -inf on both sides.
    with np.errstate(invalid="ignore"):
        return [np.where(a == b, 0, a - b) / (2 * step) for a, b in zip(above, below, strict=True)]


def assert_close(actual, expected, tolerance=1e-6):
    scale = 1 + np.abs(expected).max(initial=0)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance * scale)
    assert np.shape(actual) == np.shape(expected)


@each(DIFFERENTIABLE)
def test_every_op(op):
    rng, feeds = generator(op), Feeds()
    built = build(op, rng, "float64", feeds) + build(op, rng, "complex128", feeds, 1)
    feeds.unknown_sizes = True
    built += build(op, rng, "float64", feeds, 2)
    cases = []
    for ys, inputs in built:
        xs = [x for x in inputs if x.dtype.kind in "fc" and x.dtype != "float32"]
        directions = {x: random_like(rng, feeds[x]) for x in xs}
        if ys[0].dtype.kind in "fc":
            cases.append((ys, directions, tp.jvp(ys, xs, list(directions.values()))))
    assert cases
    for (ys, directions, _), tangents in zip(cases, run([c[2] for c in cases], feeds), strict=True):
        differences = central_difference(ys, feeds, directions)
        for y, tangent, expected in zip(ys, tangents, differences, strict=True):
            assert tangent.dtype == y.dtype
            assert_close(tangent, expected)


def check_every_mix(loss, feeds, rng, device="cpu"):
    """Each derivative along a direction, by either mode, against differences of the one before."""
    checks, level = [], [loss]
    for _ in range(3):
        directions = {x: random_like(rng, value) for x, value in feeds.items()}
        xs, vs, following = list(directions), list(directions.values()), []
        for y in level:
            grads = tp.gradients(y, xs, unconnected="zero")
            reverse = sum(tp.sum(tp.real(tp.conj(g) * v)) for g, v in zip(grads, vs, strict=True))
            both = [*tp.jvp(y, xs, vs), reverse]
            checks.append((both, central_difference([y], feeds, directions, 1e-7)[0]))
            following += both
        level = following
    computed = run([both for both, _ in checks], feeds, device)
    for (forward, reverse), (_, expected) in zip(computed, checks, strict=True):
        assert_close(forward, expected, 1e-5)
        assert_close(forward, reverse, 1e-9)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("seed", range(24))
def test_every_mix_to_third_order_on_random_graphs(seed):
    program = RandomGraph(seed, steps=9)
    feeds = {leaf.tensor: leaf.array for leaf in program.leaves}
    loss = tp.sum(tp.sin(program.pool[-1].tensor)) + tp.sum(tp.sin(program.recent().tensor))
    check_every_mix(loss, feeds, program.rng, "cpu" if seed < 4 else "reference")


@tp.custom_gradient
def sine(x):
    return tp.sin(x), lambda g: g * tp.cos(x)


PROGRAMS = {
    "cond": lambda x, w: tp.cond(w > 0, lambda: tp.sin(x * w), lambda: x**3),
    "while": lambda x, w: tp.while_loop(
        lambda c: c[0] < 3, lambda c: (c[0] + 1, tp.sin(c[1] * w) + x), (0, x)
    )[1],
    "scan": lambda x, w: tp.scan(lambda c, r: (tp.sin(c * w + r), c * r), w, x, reverse=True)[1],
    "branch in a loop": lambda x, w: tp.scan(
        lambda c, r: (tp.cond(r > 0, lambda: tp.sin(c * r), lambda: c * w), None), 1.0, x
    )[0],
    "checkpoint": lambda x, w: tp.checkpoint(lambda a: tp.sin(tp.sin(a) * w))(x),
    "custom": lambda x, w: sine(sine(x) * w),
    "vmap": lambda x, w: tp.vmap(lambda r: tp.gradients(sine(r * w) ** 2, w)[0])(x),
    "complex": lambda x, w: tp.abs(tp.exp(1j * x * w) + tp.conj(x * 1j + w) ** 2),
}


@pytest.mark.sweep(4)
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_mix_through_bodies(name):
    feeds = Feeds(unknown_sizes=True)
    loss = tp.sum(tp.sin(PROGRAMS[name](feeds([0.3, -0.7, 1.1]), feeds(0.8))))
    check_every_mix(loss, feeds, np.random.default_rng(0), "reference")


def transformed(function, how):
    """A function of (x, w) again, whose x has any shape that ends in one axis."""
    if how == "vmap":
        return lambda x, w: tp.vmap(function)(tp.stack([x, x / 2]), tp.stack([w, -w])).sum(axis=0)
    if how == "loop":
        return lambda x, w: function(x, w) + function(x / 2, -w)

    def derivative(x, w):
        x, w = tp.identity(x), tp.identity(w)
        y = tp.sum(tp.sin(function(x, w)))
        if how == "forward":
            return tp.jvp(y, [x, w], [x, 1.0])[0]
        of_x, of_w = tp.gradients(y, [x, w], unconnected="zero")
        return tp.sum(of_x * x) + of_w

    return derivative


@pytest.mark.sweep(12)
@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize(
    "order", list(itertools.permutations(["vmap", "forward", "reverse"])), ids="-".join
)
def test_transformations_compose_in_any_order(name, order):
    ours = plain = PROGRAMS[name]
    for how in order:
        ours, plain = (
            transformed(ours, how),
            transformed(plain, {"vmap": "loop"}.get(how, "reverse")),
        )
    feeds = Feeds()
    x, w = feeds([0.3, -0.7, 1.1]), feeds(0.8)
    assert_close(run(ours(x, w), feeds), run(plain(x, w), feeds, "reference"), 1e-10)


@pytest.mark.parametrize("name", ["cond", "while", "scan"])
def test_control_flow_on_each_device(name, device):
    feeds = Feeds()
    x, w = feeds([0.3, -0.7, 1.1]), feeds(0.8)
    y, directions = PROGRAMS[name](x, w), {x: np.array([1.0, 2, 3]), w: np.array(0.5)}
    tangents = run(tp.jvp(y, [x, w], list(directions.values())), feeds, device)
    assert_close(tangents[0], central_difference([y], feeds, directions)[0])


def op_with(rule, compute=np.sin):
    name = unique("numpy_only")
    op = tp.registry.declare_op(name, compute=compute)
    tp.registry.register_gradient(name)(lambda node, g: [rule(node.inputs[0], g)])
    return op


def test_an_op_in_numpy_alone():
    backwards = op_with(lambda x, g: backwards(g), compute=lambda x: x[::-1])
    running = op_with(lambda x, g: backwards(tp.cumsum(backwards(g))), compute=np.cumsum)
    x = tp.constant([1.0, 2, 3])
    assert run(tp.jvp(running(x**2), x, np.array([1.0, 0, 1])))[0].tolist() == [2, 2, 8]


@pytest.mark.parametrize(
    "rule",
    [
        lambda x, g: tp.clip(g, -1, 1),
        lambda x, g: g * g,
        lambda x, g: g + 1,
        lambda x, g: tp.cos(x),
        lambda x, g: tp.sign(g),
        lambda x, g: g + tp.floor(g),
        lambda x, g: g / tp.stop_gradient(tp.sum(g)),
        lambda x, g: tp.where(g > 0, g, 0),
        lambda x, g: tp.registry.declare_op(unique("backward"), compute=np.multiply)(x, g),
    ],
)
def test_a_rule_that_is_not_linear_gives_no_forward_mode(rule):
    x = tp.constant(0.5)
    y = op_with(rule)(x) * np.ones(4)
    with pytest.raises(tp.TensorPlayError, match=r"(?s)forward mode.*test_forward_mode\.py"):
        tp.jvp(y, x, 1.0)
    np.testing.assert_array_equal(*run([tp.jacobian(y, x), tp.jacobian(y, x, mode="reverse")]))


@pytest.mark.parametrize(
    ("rule", "slope"),
    [
        (lambda x, g: tp.zeros_like(x), 0),
        (lambda x, g: tp.where(x > 0, g, 0) + 2 * g, 3),
        (lambda x, g: tp.scan(lambda c, _: (c * x, None), g, length=2)[0], 0.25),
        (lambda x, g: tp.gradients(x**2, x, g)[0], 1),
    ],
)
def test_rules_that_are_linear_in_roundabout_ways(rule, slope):
    x = tp.constant(0.5)
    assert run(tp.jvp(op_with(rule)(x), x, 1.0)) == [slope]


def test_an_override_applies_once():
    x = tp.constant(2.0)
    y = tp.sin(x) * 3
    with tp.registry.override_gradient({"multiply": lambda node, g: [g * 5, None]}):
        forward, reverse = run([*tp.jvp(y, x, 1.0), *tp.gradients(y, x)])
    assert forward == reverse == pytest.approx(5 * np.cos(2))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: tp.where(x > 0, tp.sqrt(x), 0),
        lambda x: tp.sqrt(tp.where(x > 0, x, 0)),
        lambda x: tp.sqrt(tp.nn.relu(x)),
        lambda x: tp.sqrt(tp.checkpoint(tp.nn.relu)(x)),
    ],
)
def test_unselected_elements_add_nothing_in_either_mode(function):
    feeds = Feeds()
    x = feeds([-1.0, 4])
    y = function(x)
    results = run([*tp.jvp(y, x, np.ones(2)), *tp.gradients(y, x)], feeds)
    assert np.array_equal(results, [[0, 0.25]] * 2)


def test_intermediates_unconnected_outputs_and_bad_tangents(graph):
    x = tp.constant([1.0, 2])
    h = x * 3
    tangents = tp.jvp([h**2, tp.constant([5.0]), tp.floor(x)], [x, h], [np.ones(2), np.ones(2)])
    assert [t.tolist() for t in run(tangents)] == [[24, 48], [0], [0, 0]]
    count = tp.constant(1)
    length = len(graph)
    with pytest.raises(ValueError, match="must have shape"):
        tp.jvp(h, x, np.ones(3))
    with pytest.raises(ValueError, match="2 tangents for 1 xs"):
        tp.jvp(h, x, [1.0, 2.0])
    with pytest.raises(TypeError, match="only floating"):
        tp.jvp(h, count, 1)
    assert len(graph) == length
