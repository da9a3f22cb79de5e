"""`detect_anomaly` and `explain_gradient`."""

import numpy as np
import pytest
from support import Feeds, here, run, unique

import tensorplay as tp
from tensorplay.autograd import detect_anomaly
from tensorplay.inspect import explain_gradient


def anomaly(fetches, feeds=None, device="cpu"):
    with detect_anomaly(), pytest.raises(tp.AnomalyError) as caught:
        run(fetches, feeds, device)
    return str(caught.value)


def test_the_first_node_is_named_with_its_inputs(device):
    feeds = Feeds(unknown_sizes=True)
    x = tp.identity(feeds([4.0, -1, 0]) * 1, name="x")
    root, line = tp.sqrt(x), here()
    message = anomaly(tp.identity(tp.sum(tp.log(root - 1)), name="loss"), feeds, device)
    assert message.startswith(
        f"the node {root.name!r}, a sqrt, made a NaN, which reaches the fetch 'loss'"
    )
    assert line in message
    assert "'x': float64(3,), from -1 to 4, 1 zero" in message
    assert "1 NaN, the first not finite at [1]" in message


@pytest.mark.parametrize(
    "place",
    [
        lambda f, x: f(x),
        lambda f, x: tp.scan(lambda c, r: (c + f(r), None), 0.0, x)[0],
        lambda f, x: tp.scan(lambda c, r: (c, f(r)), 0.0, x)[1],
        lambda f, x: tp.cond(x[0] < 1, f, tp.sin, x),
        lambda f, x: tp.while_loop(lambda c: c[0] < 20, lambda c: (c[0] + 1, c[1] + f(x)), (0, x))[
            1
        ],
        lambda f, x: tp.vmap(f)(x),
        lambda f, x: tp.checkpoint(f)(x),
    ],
)
def test_a_gradient_node_names_its_forward_op(place):
    feeds = Feeds()
    x = feeds([0.0, 4])
    y, line = place(lambda a: tp.sqrt(a), x), here()
    with detect_anomaly():
        assert np.isfinite(run(y, feeds)).all()
    message = anomaly(tp.gradients(y, x), feeds)
    assert "a divide, made an infinity" in message
    assert f"a sqrt built at {line}" in message


def test_what_is_masked_away_is_not_blamed():
    feeds = Feeds()
    x = feeds([-1.0, 0, 1])
    masked = tp.where(x > 0, tp.log(x), 0)
    weights = tp.nn.softmax(x + np.array([0, -np.inf, 0]))
    with detect_anomaly():
        assert run([masked, weights, *tp.gradients(masked, x)], feeds)[2].tolist() == [0, 0, 1]
    assert "a divide" in anomaly(masked + weights + 1 / x, feeds)
    assert "a divide" in anomaly(tp.concat([tp.sqrt(x), 1 / x])[2:], feeds)
    assert "a divide" in anomaly((tp.sqrt(x) + 1 / x)[1], feeds)
    assert "a sqrt" in anomaly(tp.linalg.inv(tp.sqrt(x) + np.eye(3)), feeds)


def test_feeds_variables_and_constants_are_named():
    x, w = tp.placeholder("float32", (2,), name="x"), tp.Variable([1.0, 2], name="w")
    assert anomaly(x * w, {x: [1, np.nan]}).startswith("the feed for 'x' brought a NaN")
    assert "constant" in anomaly(w + np.inf)
    with tp.Session() as session, detect_anomaly():
        session.assign({w: [np.inf, 1]})
        with pytest.raises(tp.AnomalyError, match=r"^the variable 'w' brought an infinity"):
            session.run(tp.sum(w * 2))


def test_a_failed_run_changes_nothing(device):
    w, count = tp.Variable(0.0, name="w"), tp.Variable(0)
    noise = tp.random.uniform((), dtype="float64")
    step = tp.group(w.assign(tp.log(noise - 1)), count.assign_add(1))
    with tp.Session(device=device, seed=3) as session:
        compiled = session.compile(step)
        with detect_anomaly(), pytest.raises(tp.AnomalyError, match="assignment to 'w'") as caught:
            compiled()
        state = session.run([w, count, noise])
        assert state[:2] == [0, 0]
        assert f"{state[2] - 1:.6g}" in str(caught.value)
        compiled()
        assert np.isnan(session.run(w))


def test_the_switch():
    y = tp.log(tp.constant(0.0))
    tp.autograd.set_detect_anomaly(True)
    try:
        with tp.autograd.set_detect_anomaly(False):
            assert run(y) == -np.inf
        with pytest.raises(tp.AnomalyError):
            run(y)
    finally:
        tp.autograd.set_detect_anomaly(False)
    assert run(y) == -np.inf


def without_gradient(x):
    name = unique("bucket")
    op = tp.registry.declare_op(name, compute=np.floor)
    tp.registry.register_non_differentiable(name, reason="it sorts into buckets")
    return op(x)


CUTS = [
    (lambda x: tp.stop_gradient(x), here(), "is a stop_gradient"),
    (lambda x: tp.floor(x), here(), "piecewise constant"),
    (lambda x: x.astype("int32") * 1.0, here(), "has the type int32"),
    (lambda x: (x > 0) * 1.0, here(), "boolean or integer"),
    (tp.autograd.no_grad(lambda x: x * 2), here(), "under no_grad"),
    (lambda x: tp.copysign(1.0, x), here(), "gives None for that input"),
    (lambda x: tp.custom_gradient(lambda a: (a, lambda g: None))(x), here(), "gives None"),
    (
        without_gradient,
        f"{__file__}:{without_gradient.__code__.co_firstlineno + 4}",
        "into buckets",
    ),
]


@pytest.mark.parametrize(("cut", "line", "reason"), CUTS)
def test_each_cut_is_explained_with_its_line(cut, line, reason, graph):
    x = tp.placeholder("float64", (None,), name="x")
    y = tp.sum(tp.sin(cut(x * 2)))
    length, text = len(graph), explain_gradient(y, x)
    assert (repr(text), len(graph)) == (str(text), length)
    assert tp.gradients(y, x) == [None]
    heading, only = str(text).splitlines()
    assert ("None" in heading, line in only, reason in only) == (True, True, True)
    with pytest.raises(ValueError) as caught:
        tp.gradients(y, x, unconnected="raise")
    assert text in str(caught.value)
    partly = explain_gradient(y + tp.sum(x), x)
    assert ("None" in partly.splitlines()[0], reason in partly) == (False, True)


@pytest.mark.parametrize(("cut", "line", "reason"), CUTS[:5])
def test_a_cut_inside_a_body(cut, line, reason):
    x = tp.constant([1.0, 2])
    for y in [
        tp.scan(lambda c, r: (r, cut(c)), 0.0, x)[1],
        tp.cond(True, cut, tp.zeros_like, x),
        tp.checkpoint(cut)(x),
    ]:
        assert tp.gradients(y, x) == [None]
        text = explain_gradient(y, x)
        assert ("None" in text, line in text, reason in text) == (True, True, True)


def test_other_explanations():
    x, count = tp.placeholder("float64", (None,), name="x"), tp.constant(2)
    h = x * count
    y = tp.sum(h)
    assert "No path between them is cut" in explain_gradient(y, x)
    assert "type int64" in explain_gradient(y, count)
    assert "no path" in explain_gradient(y, tp.constant(1.0))
    assert "swap the arguments" in explain_gradient(x, y)
    assert "Both are computed from 'x'" in explain_gradient(y, x[:1])
    assert "Only the shape" in explain_gradient(tp.ones_like(x), x)
    forgotten = tp.registry.declare_op(unique("forgotten"), compute=np.sin)
    assert "register_gradient" in explain_gradient(forgotten(x), x)
    with tp.Graph():
        assert "different graphs" in explain_gradient(y, tp.constant(1.0))
    with pytest.raises(ValueError, match="among the stop_gradients"):
        tp.gradients(y, x, stop_gradients=[h], unconnected="raise")
