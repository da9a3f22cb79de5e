"""What is within a limit works, and what is beyond it is refused at once, by name."""

import numpy as np
import pytest
from support import evaluate, gradient_of, unique

import tensorplay as tp
from tensorplay.graph import graph as graph_module


def scanned(function):
    return lambda x: tp.scan(lambda carry, _: (function(carry), None), x, length=1)[0]


def looped(function):
    return lambda x: tp.while_loop(lambda s: s[0] < 1, lambda s: (1, function(s[1])), (0, x))[1]


def branched(function):
    return lambda x: tp.cond(x > 0, function, tp.cos, x)


def nested(wrap, depth):
    function = tp.special.logit  # A composite, whose expansion is one more body.
    for _ in range(depth):
        function = wrap(function)
    return function


@pytest.mark.parametrize(
    "wrap",
    [
        tp.checkpoint,
        *(pytest.param(w, marks=pytest.mark.slow) for w in (branched, scanned, looped)),
    ],
)
def test_the_deepest_bodies_run_and_differentiate(wrap):
    slope = evaluate(gradient_of(nested(wrap, 64)), 0.5)
    assert slope == pytest.approx(evaluate(gradient_of(tp.special.logit), 0.5))


@pytest.mark.parametrize("wrap", [tp.checkpoint, branched, scanned, looped])
@pytest.mark.parametrize("depth", [65, 5000])
def test_deeper_bodies_are_refused(wrap, depth):
    with pytest.raises(tp.TensorPlayError, match="limit of 64"):
        nested(wrap, depth)(tp.constant(0.5))


def in_lists(value):
    for _ in range(5000):
        value = [value]
    return value


def in_itself(value):
    holder = []
    holder += [holder, holder, value]
    return holder


USES_OF_LISTS = {
    "constant": lambda nest: tp.constant(nest(1.0)),
    "operand": lambda nest: tp.sin(nest(1.0)),
    "tensors": lambda nest: tp.stack(nest(tp.constant(1.0))),
    "shape": lambda nest: tp.zeros(nest(1)),
    "index": lambda nest: tp.zeros(3)[nest(1)],
    "attribute": lambda nest: tp.registry.declare_op(unique("deep"), compute=abs)(1, a=nest(1)),
    "fetch": lambda nest: tp.Session().run(nest(tp.constant(1.0))),
    "feed": lambda nest: tp.Session().run(x := tp.constant(1.0), {x: nest(1.0)}),
}


@pytest.mark.parametrize("nest", [in_lists, in_itself])
@pytest.mark.parametrize("use", USES_OF_LISTS)
def test_lists_that_nest_too_deeply(use, nest):
    with pytest.raises(tp.TensorPlayError, match="limit of 64|must be an integer"):
        USES_OF_LISTS[use](nest)


def test_the_highest_rank(device):
    x = np.arange(8.0).reshape((2, *[1] * 29, 2, 2))
    slope = evaluate(gradient_of(lambda x: tp.transpose(x) * x), x, device=device)
    assert slope.sum() == 2 * (x.T * np.ones_like(x)).sum()
    with pytest.raises(ValueError, match="limit of 32"):
        tp.constant(x)[None]
    with pytest.raises(ValueError, match=r"limit of 2\*\*48"):
        tp.zeros((2**24, 2**24 + 1))


@pytest.mark.parametrize(
    "build", [tp.unstack, lambda x: tp.split(x, len(x)), lambda x: tp.diff(x, n=len(x))]
)
def test_too_many_pieces_are_refused_before_any_is_built(build):
    with pytest.raises(RuntimeError, match="limit of 5,000,000 nodes"):
        build(tp.zeros(10**9))


def test_a_graph_that_is_full_still_runs(graph, tmp_path, monkeypatch):
    xs = [tp.Variable(float(number)) for number in range(30)]
    graph.save(tmp_path / "graph.tpg")
    monkeypatch.setattr(graph_module, "MAX_NODES", 30)
    with pytest.raises(RuntimeError, match="limit of 30 nodes"):
        tp.sin(xs[0])
    assert tp.Session().run(xs[-1]) == 29
    monkeypatch.setattr(graph_module, "MAX_NODES", 29)
    with pytest.raises(ValueError, match="graph.tpg.*limit of 29 nodes"):
        tp.Graph.load(tmp_path / "graph.tpg")
