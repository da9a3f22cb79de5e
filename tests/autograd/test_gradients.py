import numpy as np
import pytest
from support import Feeds, assert_same, check_derivatives, evaluate, gradient_of, run, unique

import tensorplay as tp


def test_several_ys_are_summed_with_their_weights():
    x = tp.constant([1.0, 2.0])
    square = x**2
    (grad,) = tp.gradients([square, tp.sum(3 * x), square], x, [[1.0, 10.0], 2.0, None])
    assert run(grad).tolist() == [2 + 6 + 2, 40 + 6 + 4]


def test_an_x_may_be_any_tensor():
    a = tp.constant(3.0)
    b, twin = 2 * a, 2 * a
    y = b * a + twin
    assert run(tp.gradients(y, [a, b, twin, y, a])) == [14, 3, 1, 1, 14]
    assert run(tp.gradients(y, [a, b], stop_gradients=[b])) == [8, 3]


def test_a_gradient_has_the_shape_and_type_of_its_x():
    x, y = tp.placeholder("float32", ("rows", 1)), tp.placeholder("float64", (None, 3))
    grads = tp.gradients(x * y, [x, y])
    assert [(g.shape, g.dtype) for g in grads] == [(x.shape, x.dtype), (y.shape, y.dtype)]


def test_unconnected():
    x, other, n = tp.constant([1.0, 2.0]), tp.constant([5.0]), tp.constant(3)
    y = tp.floor(x) + tp.stop_gradient(x) * n + (x > 0)
    assert tp.gradients(y, [x, other, n]) == [None] * 3
    zeros = run(tp.gradients(y, [x, other, n], unconnected="zero"))
    assert [z.tolist() for z in zeros] == [[0, 0], [0], 0]
    with pytest.raises(ValueError, match="has no gradient"):
        tp.gradients(y, [x], unconnected="raise")
    assert run(tp.gradients(y + 2 * x, x))[0].tolist() == [2, 2]


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"grad_ys": [np.ones(2), np.ones(2)]}, ValueError),
        ({"grad_ys": [np.ones(3)]}, ValueError),
        ({"grad_ys": [1.0]}, ValueError),
        ({"aggregation": "sum"}, ValueError),
        ({"aggregation": 3}, TypeError),
        ({"aggregation": lambda terms: None}, TypeError),
        ({"aggregation": lambda terms: tp.stack(terms)}, ValueError),
        ({"aggregation": lambda terms: 1 / 0}, ZeroDivisionError),
        ({"unconnected": "ignore"}, ValueError),
        ({"stop_gradients": ["x"]}, TypeError),
    ],
)
def test_a_call_that_raises_leaves_the_graph_as_it_was(options, kind, graph):
    x = tp.constant([1.0, 2.0])
    y = tp.sin(x * x)
    before = graph.nodes
    with pytest.raises(kind):
        tp.gradients(y, [x], **options)
    assert graph.nodes == before
    assert tp.sin(x).name == "sin_2"


def test_grad_ys_of_unknown_shape_are_checked_in_the_run(device):
    x, weight = tp.placeholder("float64", (None,)), tp.placeholder("float64", (None,))
    with pytest.raises(ValueError, match="grad_ys"):
        run(tp.gradients(x * 2, x, weight), {x: [1, 2], weight: [1]}, device)


def test_gradient_nodes_know_their_forward_node(graph):
    x = tp.constant([1.0, 2.0])
    with tp.device("cpu"):
        y = tp.sin(x)
    z = tp.mean(y)
    count = len(graph)
    (grad,) = tp.gradients(z, x)
    assert {node.gradient_of for node in graph.nodes[count:]} == {y.node, z.node}
    assert (grad.node.gradient_of, grad.node.device) == (y.node, "cpu")


def test_aggregation_is_called_once_for_each_tensor_with_several_terms(graph):
    counts, name = [], unique("counted")

    @tp.registry.register_aggregation(name)
    def counted(terms):
        counts.append(len(terms))
        return sum(terms[1:], terms[0])

    x = tp.constant(2.0)
    h = tp.sin(x) + x * x
    y = h * h
    expected = 2 * (np.sin(2) + 4) * (np.cos(2) + 4)
    for method in (name, counted, "add_n", "accumulate_n"):
        assert_same(run(tp.gradients(y, x, aggregation=method))[0], expected)
    assert counts == [2, 3, 2, 3]
    assert [len(n.inputs) for n in graph.nodes if n.op in ("add_n", "accumulate_n")] == [2, 3, 2, 3]
    with pytest.raises(ValueError, match="taken"):
        tp.registry.register_aggregation("add_n")(counted)


def test_an_aggregation_of_the_wrong_size_is_caught_in_the_run():
    x = tp.placeholder("float64", (None,))
    grads = tp.gradients(x * x, x, aggregation=lambda terms: tp.add_n(terms)[:1])
    with pytest.raises(ValueError, match="the aggregation's result"):
        run(grads, {x: [2, 3]})


def test_higher_orders(device):
    assert_same(evaluate(gradient_of(tp.sin, order=5), 0.3, device=device), np.cos(0.3))


def test_the_complex_convention(device):
    z = np.array([1 + 2j, -3 + 0.5j])
    assert_same(evaluate(gradient_of(lambda z: tp.abs(z) ** 2), z, device=device), 2 * z)
    assert_same(evaluate(gradient_of(tp.imag), z, device=device), np.array([1j, 1j]))


def test_a_gradient_passes_through_an_assignment():
    v, x = tp.Variable(1.0), tp.constant(3.0)
    assert run(tp.gradients(v.assign_add(x * x), [v, x])) == [1, 6]


def test_mixed_real_and_complex(device):
    rng, feeds = np.random.default_rng(0), Feeds()
    x, z = feeds(rng.normal(size=3)), feeds(rng.normal(size=3) + 1j)
    check_derivatives([([tp.conj(x * z) / (z + x)], [x, z])], feeds, device, rng)
