"""Weights that an exporter stored once because they were equal."""

import re
import warnings

import numpy as np
import onnx
import pytest
from onnx_support import assert_loads, in_runtime, outputs_of, parsed

import tensorplay as tp

WEIGHTS = "<float[2] w = {1, 1}, float[2] b = {0, 0}, float s = {2}, int64[2] i = {1, 0}>"


def model_of(nodes, outputs="float[2, 2] y"):
    return parsed(f"g (float[2, 2] x, bool c) => ({outputs}) {WEIGHTS} {{ {nodes} }}")


def branches(first, second):
    return (
        f"If<then_branch = t () => (float[2, 2] p) {first}, "
        f"else_branch = e () => (float[2, 2] q) {second}>(c)"
    )


def merged(model, **options):
    """The other names of each initialiser, as the warning gives them."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        tp.onnx.load(model, **options)
    assert [warning.filename for warning in caught] in ([], [__file__])
    text = "".join(str(warning.message) for warning in caught)
    pairs = re.findall(r"'([^']*)' also stands for ('[^;]*')", text)
    return {name: re.findall("'([^']*)'", others) for name, others in pairs}


def test_two_fresh_layer_norms_warn_and_stay_one_variable():
    model = model_of(
        """w2 = Identity(w) b2 = Identity(b)
        h = LayerNormalization(x, w, b) t = Tanh(h) y = LayerNormalization(t, w2, b2)"""
    )
    assert merged(model) == {"w": ["w2"], "b": ["b2"]}
    with pytest.warns(UserWarning, match="would train as one"):
        loaded = assert_loads(model, {"x": np.eye(2, dtype="float32"), "c": True})
    assert list(loaded.variables) == ["w", "b"] and loaded.tensors["w2"] is loaded.variables["w"]
    assert merged(model, constants={"w": [1, 1]}) == {"b": ["b2"]}
    tp.onnx.backend.prepare(model, "reference")  # It only computes outputs, and so does not warn.


@pytest.mark.parametrize(
    ("nodes", "aliases"),
    [
        ("u = Identity(w) v = Identity(u) y = Sum(x, w, u, v)", ["u", "v"]),
        ("u = Identity(w) v = Identity(u) y = Sum(x, w, v)", ["v"]),
        ("u = Identity(w) v = Identity(w) y = Sum(x, u, v)", ["u", "v"]),
        ("u = Identity(w) y = " + branches("{ p = Mul(x, w) }", "{ q = Add(x, u) }"), ["u"]),
        ("y = " + branches("{ u = Identity(w) p = Mul(x, u) }", "{ q = Add(x, w) }"), ["u"]),
    ],
    ids=["chain", "unread link", "only aliases", "read in a body", "made in a body"],
)
def test_every_alias_that_is_read_is_named(nodes, aliases):
    model, arrays = model_of(nodes), {"x": np.eye(2, dtype="float32"), "c": False}
    assert merged(model) == {"w": aliases}
    assert merged(model, separate_weights=True) == {} and model == model_of(nodes)
    loaded = tp.onnx.load(model, separate_weights=True)
    assert set(loaded.variables) - {"w"} == set(aliases)
    assert len(set(loaded.variables.values())) == len(loaded.variables)
    np.testing.assert_array_equal(outputs_of(loaded, arrays), in_runtime(model, arrays))


def test_a_bodys_own_initialiser():
    own = "<float[2] k = {3, 3}> { u = Identity(k) p = Sum(x, k, u) }"
    assert merged(model_of("y = " + branches(own, "{ q = Neg(x) }"))) == {"k": ["u"]}


@pytest.mark.parametrize(
    "nodes",
    [
        "h = Mul(x, w) y = Mul(h, w)",
        "u = Identity(w) y = Mul(x, u)",
        "u = Identity(w) unused = Neg(u) y = Mul(x, w)",
        "u = Identity(s) y = Sum(x, s, u)",
        "u = Identity(i) h = Gather(x, i) y = Gather(h, u)",
        "h = Mul(x, w) u = Identity(h) y = Add(h, u)",
        """u = Identity(w) k = Constant<value_floats = [1.0, 2.0]>()
        h = BatchNormalization(x, k, k, b, w) y = BatchNormalization(h, k, k, b, u)""",
    ],
    ids=["tied", "renamed", "unused", "scalar", "integers", "computed", "statistics"],
)
def test_what_does_not_train_as_one_by_accident_does_not_warn(nodes):
    assert merged(model_of(nodes)) == {}


def test_our_own_exports_do_not_warn():
    w, x = tp.Variable(np.ones(2), "w"), tp.placeholder("float64", (2,))
    y = tp.cond(x[0] > 0, lambda: w, lambda: x * w) * w
    assert merged(tp.onnx.export([x], {"y": y, "again": w}, tp.Session())) == {}


def record_calls(model, targets, calls):
    """Add what PyTorch's exporter records: the parameters' paths, and each node's arguments."""
    model.graph.metadata_props.add(
        key="pkg.torch.export.ExportedProgram.graph_signature",
        value="".join(f"\n{name}: PARAMETER target={path!r}" for name, path in targets.items()),
    )
    for node, call in zip(model.graph.node, calls, strict=True):
        node.metadata_props.add(key="pkg.torch.onnx.fx_node", value=f"(args = (%x, [2], {call}))")


@pytest.mark.parametrize(
    ("second_call", "expected"),
    [("%p_w2, %p_b2", {"w": ["two.weight"], "b": ["two.bias"]}), ("%p_w, %p_b", {})],
    ids=["merged", "tied"],
)
def test_names_that_only_pytorchs_metadata_keeps(second_call, expected):
    model = model_of("h = LayerNormalization(x, w, b) y = LayerNormalization(h, w, b)")
    targets = {"p_w": "w", "p_b": "b", "p_w2": "two.weight", "p_b2": "two.bias"}
    record_calls(model, targets, ["%p_w, %p_b", second_call])
    assert merged(model) == expected
    others = {name for names in expected.values() for name in names}
    assert set(tp.onnx.load(model, separate_weights=True).variables) == {"w", "b", *others}


def test_a_weight_is_not_named_after_a_bias_that_the_exporter_dropped():
    model = parsed("""g (float[2, 2] x) => (float[2, 2] y) <float[2, 2] w = {1, 2, 3, 4}>
        { h = Gemm(x, w) y = Gemm(h, w) }""")
    targets = {"p_w": "w", "p_b": "b", "p_w2": "two.weight", "p_b2": "two.bias"}
    record_calls(model, targets, ["%p_w, %p_b", "%p_w2, %p_b2"])
    assert set(tp.onnx.load(model, separate_weights=True).variables) == {"w", "two.weight"}


def test_anonymous_weights_are_named_after_their_layers():
    model = parsed("""g (float[2, 2] x) => (float[2, 2] y)
        <float[2, 2] val_1 = {1, 2, 3, 4}, float[2, 2] val_2 = {0, 0, 0, 1}, float[2] b = {5, 6},
         float[2] val_3 = {7, 8}>
        { h = MatMul(x, val_1) i = MatMul(h, val_1) j = Gemm(i, val_2, b) y = Add(j, val_3) }""")
    model.graph.metadata_props.add(
        key="pkg.torch.export.ExportedProgram.graph_signature",
        value="p_q: PARAMETER target='net.q.weight'\np_k: PARAMETER target='net.k.weight'",
    )
    for node, layer in zip(model.graph.node, "qk", strict=False):
        scopes = str(["", "net", f"net.{layer}", "linear"])
        node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
        node.metadata_props.add(key="pkg.torch.onnx.fx_node", value=f"(args = (%x, %p_{layer}))")
    model.graph.node[2].name = "/net/out.0/Gemm"
    assert merged(model) == {"val_1": ["net.k.weight", "net.q.weight"]}
    loaded = tp.onnx.load(model, separate_weights=True, layer_names=True)
    names = {"net.q.kernel", "net.k.kernel", "net.out.0.weight", "b", "val_3"}
    assert {variable.name for variable in loaded.variables.values()} == names
    arrays = {"x": np.eye(2, dtype="float32")}
    np.testing.assert_array_equal(outputs_of(loaded, arrays), in_runtime(model, arrays))


def test_a_step_updates_the_statistics_of_a_training_mode_export_if_asked():
    norm = "BatchNormalization<training_mode = 1, momentum = 0.75>"
    model = parsed(f"""g (float[3, 2] x) => (float[3, 2] y, float[2] m1, float[2] v1, float[2] m2)
        <float[2] w = {{1, 2}}, float[2] b = {{3, 4}}, float[2] m = {{0, 0}}, float[2] v = {{1, 1}}>
        {{ n = Identity(m) u = Identity(v) h, m1, v1 = {norm}(x, w, b, m, v)
           y, m2, v2 = {norm}(h, w, b, n, u) }}""")
    arrays = {"x": np.array([[1, 2], [4, 0], [7, 5]], "float32")}

    def after_a_step(**options):
        loaded = tp.onnx.load(model, separate_weights=True, **options)
        with loaded.graph, tp.Session() as session:
            session.run(tp.optim.SGD(0.1).minimize(tp.sum(loaded.outputs["y"] ** 3)), arrays)
            return session.run(["m", "v", "n"])

    np.testing.assert_array_equal(after_a_step(), [[0, 0], [1, 1], [0, 0]])
    expected = in_runtime(model, arrays)[1:]
    np.testing.assert_allclose(after_a_step(update_statistics=True), expected, 1e-6)
    assert merged(model, update_statistics=True) == {"m": ["n"], "v": ["u"]}
    with pytest.warns(UserWarning, match="no BatchNormalization is in training mode"):
        tp.onnx.load(model_of("y = Mul(x, w)"), update_statistics=True)


@pytest.mark.oracle
@pytest.mark.parametrize(
    ("exporter", "remedy"),
    [
        ({"dynamo": True}, {"optimize": False}),
        ({"dynamo": False}, {"keep_initializers_as_inputs": True}),
    ],
    ids=["dynamo", "torchscript"],
)
def test_what_pytorch_exports(exporter, remedy, tmp_path):
    import torch
    from torch import nn

    def exported(*layers, **options):
        model, example = nn.Sequential(*layers).eval(), (torch.ones(2, 4),)
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(model, example, tmp_path / "m.onnx", **exporter, **options)
        return onnx.load(tmp_path / "m.onnx")

    norms = nn.LayerNorm(4), nn.Tanh(), nn.LayerNorm(4)
    assert merged(exported(*norms)) == {"0.weight": ["2.weight"], "0.bias": ["2.bias"]}
    statistics = {"0.weight": ["0.running_var"], "0.bias": ["0.running_mean"]}
    assert merged(exported(nn.BatchNorm1d(4))) == statistics
    assert len(tp.onnx.load(exported(*norms, **remedy)).variables) == 4
    assert len(tp.onnx.load(exported(*norms), separate_weights=True).variables) == 4
    norms[2].weight, norms[2].bias = norms[0].weight, norms[0].bias
    assert merged(exported(*norms)) == merged(exported(nn.Linear(4, 4), nn.Linear(4, 4))) == {}
