"""Declaring ops and gradients, as a user does."""

import contextlib

import numpy as np
import pytest
from support import Feeds, assert_same, evaluate, from_another_module, gradient_of, run, unique

import tensorplay as tp
from tensorplay.registry import (
    declare_op,
    override_gradient,
    register_gradient,
    register_non_differentiable,
)


def declared(rule=None, **fields):
    name = unique("custom")
    op = declare_op(name, **fields)
    if rule is not None:
        register_gradient(name)(rule)
    return op


def test_a_numpy_op_runs_on_the_host_between_kernels(device):
    cube = declared(lambda node, g: [3 * node.inputs[0] ** 2 * g], compute=lambda x: x**3)
    feeds = Feeds(unknown_sizes=True)
    x = feeds([1.0, 2.0])
    inner = cube(x + 1, name="inner")
    y = inner * 2
    slope = tp.gradients(y, x)[0]
    results = run([y, slope, tp.gradients(slope, x)[0]], feeds, device)
    assert [r.tolist() for r in results] == [[16, 54], [24, 54], [24, 36]]
    if device != "reference":
        assert tp.Session(device=device).plan(y, feeds).host_nodes == [inner.node]


def test_attributes_and_several_outputs(graph, device):
    seen = []

    def rule(node, *grads):
        seen.append(grads)
        return [grads[0] * node.attrs["scale"] + grads[1]]

    op = declared(
        rule,
        compute=lambda x, scale: (x * scale, x + 0, np.argmax(x)),
        infer=lambda x, scale: (x, x, tp.TensorSpec((), "int64")),
    )
    x = tp.constant([1.0, 5.0])
    scaled, same, position = op(x, scale=3, name="op")
    assert graph["op:1"] is same
    results = run([scaled, position, *tp.gradients(scaled, x), op(x, scale=4)[0]], device=device)
    assert [r.tolist() for r in results] == [[3, 15], 1, [3, 3], [4, 20]]
    assert run(seen[0][1]).tolist() == [0, 0]
    assert seen[0][2] is None
    with pytest.raises(TypeError, match="plain data"):
        op(x, scale=len)


def test_a_rule_need_not_undo_broadcasting_or_promotion(device):
    times = declared(lambda node, g: [g * x for x in node.inputs[::-1]], compute=np.multiply)
    a, b = np.array([[2.0]], "float32"), np.array([[1.0, 2.0, 3.0]])
    slope = evaluate(gradient_of(times), a, b, device=device, unknown_sizes=True)
    assert_same(slope, np.array([[6.0]], "float32"))


@pytest.mark.parametrize("elementwise", [True, False])
def test_masks_pass_only_through_an_elementwise_op(elementwise):
    root = declared(
        lambda node, g: [g / 2 / node.outputs[0]], compute=np.sqrt, elementwise=elementwise
    )
    slope = evaluate(gradient_of(lambda x: tp.where(x > 0, root(x), 0)), [-1.0, 4.0])
    np.testing.assert_array_equal(slope, [0 if elementwise else np.nan, 0.25])


def test_a_composite_is_one_node_and_runs_as_kernels(graph, compiled_device):
    op = declared(expand=lambda a, b: tp.nn.sigmoid(a) * b)
    feeds = Feeds()
    x = feeds([0.0])
    y = op(x, x)
    assert len(graph) == 2
    (slope,) = tp.gradients(y, x)
    with tp.Session(device=compiled_device) as session:
        assert session.run(slope, feeds).tolist() == [0.5]
        assert session.plan([y, slope], feeds).host_nodes == []


def test_the_three_states():
    name = unique("bucket")
    bucket = declare_op(name, compute=np.floor)
    x, other = tp.constant(1.5), tp.constant(2.5)
    assert run(tp.gradients(bucket(other) * x, x)) == [2]
    assert tp.gradients(tp.stop_gradient(bucket(x)), x) == [None]
    with pytest.raises(
        tp.GradientNotRegisteredError, match=f"(?s){name}.*test_registry.py"
    ) as caught:
        tp.gradients(bucket(x) * x, x)
    assert isinstance(caught.value, LookupError)
    register_non_differentiable(name, reason="piecewise constant")
    assert run(tp.gradients(bucket(x) * x, x)) == [1]
    with pytest.raises(ValueError, match="non-differentiable already"):
        from_another_module(register_gradient(name), lambda node, g: [g])


def test_a_rule_may_call_gradients():
    def rule(node, grad):
        return tp.gradients(tp.sin(node.inputs[0]), node.inputs, grad)

    sine = declared(rule, compute=np.sin)
    assert_same(evaluate(gradient_of(lambda x: sine(2 * x), order=2), 0.4), -4 * np.sin(0.8))


def test_a_rule_that_calls_gradients_is_right_for_complex_numbers():
    square = declared(lambda n, g: tp.gradients(n.inputs[0] ** 2, n.inputs, g), compute=np.square)
    assert evaluate(gradient_of(lambda z: tp.real(square(z))), 1 + 2j) == 2 - 4j


def test_compute_cannot_alter_its_inputs(device):
    op, v = declared(compute=lambda x: (np.add.at(x, [0], 7), x)[1]), tp.Variable([0.0, 0.0])
    with tp.Session(device=device) as session, contextlib.suppress(ValueError):
        session.run(op(v))
        assert session.run(v).tolist() == [0, 0]
    assert run(v, device=device).tolist() == [0, 0]


def test_an_override_need_not_know_of_sizes():
    x = tp.placeholder("float64", (None,))
    y = tp.round(x.reshape(1, -1))
    with override_gradient({"round": lambda n, g: [g], "reshape": lambda n, g: [2 * g[0]]}):
        assert run(tp.gradients(y, x), {x: [0.3]}) == [2]


def test_an_expansion_has_only_its_inputs():
    outside = tp.constant(2.0)
    with pytest.raises(ValueError, match="cannot close over"):
        declared(expand=lambda x: x * outside)(1.0)
    with pytest.raises(RuntimeError, match="cannot draw"):
        declared(expand=lambda x: x * tp.random.normal())(1.0)


def test_override_gradient_works_on_a_graph_already_built():
    x = tp.constant([-1.5, 2.5])
    y = tp.floor(x) + tp.nn.relu(x)
    with override_gradient({"floor": lambda node, g: [g]}):
        with override_gradient({"relu": lambda node, g: [10 * g]}):
            both = tp.gradients(y, x)
        outer = tp.gradients(y, x)
    results = run([*both, *outer, *tp.gradients(y, x)])
    assert [r.tolist() for r in results] == [[11, 11], [1, 2], [0, 1]]
    with pytest.raises(KeyError, match="no op named 'rellu'"):
        override_gradient({"rellu": lambda node, g: [g]})


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        (lambda node, g: [g, g], "2 gradients for 1 inputs"),
        (lambda node, g: [g[:2]], r"shape \(2,\) for an input of shape \(3,\)"),
        (lambda node, g: [g > 0], "bool for an input of type float64"),
    ],
)
def test_a_malformed_rule_is_caught(rule, message):
    x = tp.ones(3)
    with pytest.raises(tp.TensorPlayError, match=f"(?s){message}.*gradient of node 'custom"):
        tp.gradients(declared(rule, compute=np.sin)(x), x)


def overwrite(x):
    x[0] = 0
    return x


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"compute": lambda x: x[:1]}, r"returned float32\(1,\).* promised float32\(3,\)"),
        ({"compute": lambda x: np.tile(x, 1000)}, r"returned float32\(3000,\)"),
        ({"compute": lambda x: x.astype("float64")}, "returned float64"),
        ({"compute": lambda x: (x, x)}, "2 arrays"),
        ({"compute": lambda x: None}, "returned object"),
        ({"compute": overwrite}, "read-only"),
        ({"compute": np.sin, "infer": lambda x: tp.TensorSpec([None], x.dtype)}, "must follow"),
        (
            {"compute": np.sin, "infer": lambda x: tp.TensorSpec([x.shape[0] or 500], x.dtype)},
            r"\(3,\) in this run, but was \(500,\)",
        ),
        ({"expand": lambda x: x.sum(), "infer": lambda x: x}, "make them agree"),
    ],
)
def test_an_op_that_breaks_its_word_is_caught(fields, message, device):
    op, x = declared(**fields), np.ones(3, "float32")
    with pytest.raises(tp.TensorPlayError, match=message):
        evaluate(lambda x: op(x) + 1, x, device=device, unknown_sizes=True)
    assert x.tolist() == [1, 1, 1]


@pytest.mark.parametrize("name", ["sin", "softmax", "CamelCase", "with space", "", 3])
def test_a_name_that_is_taken_or_malformed(name):
    with pytest.raises(ValueError, match="taken by TensorPlay|snake case"):
        declare_op(name, compute=np.sin)


def test_ordered_ops_are_neither_merged_nor_reordered(device):
    calls = []
    record = declared(compute=lambda x, tag: (calls.append(tag), x)[1], ordered=True)
    x = tp.constant(1.0)
    first, twin = record(x, tag="a"), record(x, tag="a")
    looped, _ = tp.scan(lambda carry, _: (record(carry, tag="b"), None), x, length=2)
    last = record(x, tag="c")
    run([last, looped, twin, first], device=device)
    assert calls == ["a", "a", "b", "b", "c"]


def test_a_host_op_never_sees_an_index_that_failed_its_check(device):
    calls = []
    spy = declared(compute=lambda x: (calls.append(x), x)[1])
    with pytest.raises(IndexError):
        evaluate(lambda x, i: spy(x[i]), [1.0, 2.0], [5], device=device)
    assert calls == []
