"""What a name means: beside a later built-in, and after it is declared again."""

import copy
import hashlib
import pickle
import subprocess
import sys

import numpy as np
import pytest
from support import BUILT_IN_OPS, ROOT, Feeds, from_another_module, run, unique

import tensorplay as tp
from tensorplay.autograd.value_numbering import ValueNumbering
from tensorplay.registry import (
    declare_op,
    get_op,
    register_aggregation,
    register_gradient,
    register_non_differentiable,
    reserved,
)


def python(script, *arguments):
    command = [sys.executable, "-W", "error", "-c", script, *map(str, arguments)]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_the_reserved_names_never_change():
    lists = (reserved.OPS, reserved.AGGREGATIONS, reserved.ONNX_CONVERTERS)
    assert list(map(len, lists)) == [157, 2, 166]
    digest = hashlib.sha256(repr(list(map(sorted, lists))).encode()).hexdigest()
    assert digest[:16] == "417de78e1e7b6b86"
    assert {op.name for op in BUILT_IN_OPS if "." not in op.name} == reserved.OPS


# In a process of its own, since a built-in op cannot be taken back.
LATER_BUILT_IN = """
import pickle, sys
import numpy as np, pytest, tensorplay as tp
from tensorplay.registry import declare_op, get_op
from tensorplay.registry.declare import built_in
from tensorplay.registry.op import Kind

theirs = built_in("foo", Kind.ELEMENTWISE, expand=lambda x: x * 10)
x = tp.constant(1.0)
assert get_op("foo") is theirs and theirs.__name__ == "foo"
assert theirs(x, name="theirs").node.op == "tensorplay.foo"
with pytest.raises(LookupError, match="'foo' from 'mine' .which is not 'tensorplay.foo'"):
    tp.Graph.load(sys.argv[1])
with pytest.raises(AttributeError, match="'foo'"):
    pickle.loads(b"ctensorplay.registry.builders\\nfoo\\n.")

ours = declare_op("foo", compute=lambda x: x * 2)
tp.registry.register_gradient("foo")(lambda node, g: [g * 2])
assert (get_op("foo"), get_op("tensorplay.foo")) == (ours, theirs)
assert pickle.loads(pickle.dumps([ours, theirs])) == [ours, theirs]
assert ours(x, name="ours").node.op == "foo"
ys = [x.graph["ours"], x.graph["theirs"]]
assert tp.Session().run([*ys, *(tp.gradients(y, x)[0] for y in ys)]) == [2, 10, 2, 10]
with tp.registry.override_gradient({"foo": lambda node, g: [-g]}):
    assert tp.Session().run(tp.gradients(sum(ys), x)) == [9]
with pytest.warns(UserWarning, match="from 'mine', and now from '__main__'"):
    assert tp.Session(tp.Graph.load(sys.argv[1])).run("y") == 2
x.graph.save(sys.argv[1])
assert tp.Session(tp.Graph.load(sys.argv[1])).run(["ours", "theirs"]) == [2, 10]
"""
EARLIER_PROGRAM = """
import sys, tensorplay as tp
__name__ = "mine"
tp.registry.declare_op("foo", compute=lambda x: x * 2)(1.0, name="y").graph.save(sys.argv[1])
"""


def test_a_later_built_in_op_gives_way(tmp_path):
    python(EARLIER_PROGRAM, tmp_path / "model.tpg")
    python(LATER_BUILT_IN, tmp_path / "model.tpg")


def test_a_later_built_in_aggregation_gives_way(monkeypatch):
    name, x = unique("method"), tp.constant(1.0)
    monkeypatch.setitem(tp.registry.aggregations.BUILT_IN, name, lambda terms: terms[0] * 0)
    slopes = tp.gradients(x + x, x, aggregation=name)
    for factor in (3, 4):
        register_aggregation(name)(lambda terms, factor=factor: terms[0] * factor)
        slopes += tp.gradients(x + x, x, aggregation=name)
    assert run(slopes) == [0, 3, 4]
    with pytest.raises(ValueError, match=f"taken by .*{__file__}"):
        from_another_module(register_aggregation(name), sum)
    with pytest.raises(ValueError, match="taken by TensorPlay"):
        register_aggregation("add_n")(sum)


def test_a_later_built_in_converter_gives_way(monkeypatch):
    from onnx import parser

    from tensorplay.onnx import table

    model = parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g (float[1] x) => (float[1] y) {y = NonZero(x)}'
    )

    def value():
        loaded = tp.onnx.load(model)
        session = tp.Session(loaded.graph, "reference")
        return session.run(loaded.outputs["y"], {loaded.inputs["x"]: [1]})

    monkeypatch.setattr(table, "_registered", {})
    monkeypatch.setitem(table.BUILT_IN, "NonZero", lambda operation, x: x * 10)
    assert value() == 10
    for factor in (3, 4):
        tp.onnx.register_converter("NonZero")(lambda operation, x, factor=factor: x * factor)
        assert value() == factor


def times(name, factor, meaning="compute", **fields):
    """What one run of a notebook's cell does."""
    build = declare_op(name, **{meaning: lambda x: x * factor}, **fields)
    register_gradient(name)(lambda node, g: [build(g)])
    return build


@pytest.mark.parametrize("meaning", ["compute", "expand"])
@pytest.mark.parametrize("elementwise", [False, True])
def test_nodes_keep_their_declaration(meaning, elementwise, device):
    name, feeds, built = unique("times"), Feeds(), []
    x = feeds([1.0])

    def both(row):
        for factor in (2, 3):
            times(name, factor, meaning, elementwise=elementwise)
            built.append(get_op(name)(row))
        return built[-2] + 10 * built[-1]

    ys = [
        both(x),
        tp.vmap(both)(x),
        tp.checkpoint(both)(x),
        tp.scan(lambda c, _: (both(c), ()), x, length=1)[0],
    ]
    times(name, 1000, meaning)
    ys += [tp.gradients(y, x)[0] for y in ys]
    assert np.concatenate(run(ys, feeds, device)).tolist() == [32] * 8
    assert built[0].node.op == built[1].node.op == name
    assert not ValueNumbering().are_alike(built[0], built[1])


def test_a_rule_is_replaced_only_for_later_nodes():
    build, x = declare_op(name := unique("own"), expand=lambda x: x * 1), tp.constant(1.0)
    ys = [build(x)]
    for factor in (2, 3):
        register_gradient(name)(lambda node, g, factor=factor: [g * factor])
        ys.append(build(x))
    register_non_differentiable(name, "for now")
    ys.append(build(x))
    ys.append(declare_op(name, expand=lambda x: x * 5)(x))
    assert run([tp.gradients(y + 0 * x, x)[0] for y in ys]) == [2, 2, 3, 0, 5]
    assert run(tp.jvp(ys[1] + 10 * ys[2], x, 1.0)) == [32]


def test_another_module_cannot_replace_anything():
    times(name := unique("own"), 2)
    with pytest.raises(ValueError, match=f"taken by .*{__file__}"):
        from_another_module(declare_op, name, compute=np.sin)
    with pytest.raises(ValueError, match=f"has a gradient rule already, from .*{__file__}"):
        from_another_module(register_gradient(name), print)
    with pytest.raises(ValueError, match="already, from TensorPlay"):
        register_gradient("sin")(print)


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_copies_keep_each_nodes_declaration_and_rule(copied, graph):
    name, x = unique("times"), tp.constant(1.0, name="x")
    old = times(name, 2)(x)
    _, new = tp.scan(lambda c, row: (c, times(name, 3)(row)), (), x[None])
    register_gradient(name)(lambda node, g: [g * 0])
    total = tp.identity(old + 10 * new[0], name="total")
    with copied(graph) as twin:
        assert run([twin[total.name], *tp.gradients(twin["total"], twin["x"])]) == [32, 32]


def test_a_modules_twin_keeps_the_declaration():
    class Scaled(tp.nn.Module):
        def __init__(self):
            self.weight = tp.Variable(1.0)
            self.doubled = times(name, 2)(self.weight)

    name = unique("times")
    module = Scaled()
    times(name, 3)
    assert run(copy.deepcopy(module).doubled) == 2


def test_what_cannot_keep_two_declarations_apart_says_so(graph, tmp_path):
    name = unique("times")
    for factor in (2, 3):
        times(name, factor)(1.0, name=f"y{factor}")
    with pytest.warns(UserWarning, match=f"several declarations of '{name}'"):
        graph.save(tmp_path / "model.tpg")
    (tmp_path / "graph.pickle").write_bytes(pickle.dumps(graph))
    python(
        f"""if True:
        import pathlib, pickle, sys, pytest, tensorplay as tp
        __name__ = {__name__!r}
        tp.registry.declare_op({name!r}, compute=lambda x: x * 5)
        with pytest.warns(UserWarning, match="several declarations"):
            graph = pickle.loads(pathlib.Path(sys.argv[1]).read_bytes())
        assert tp.Session(graph, "reference").run(["y2", "y3"]) == [5, 5]
        """,
        tmp_path / "graph.pickle",
    )


def test_the_viewer_shows_each_declarations_rule(graph):
    name, x = unique("own"), tp.constant(1.0)
    for reason in ("the first reason", "the second reason"):
        build = declare_op(name, compute=np.floor)
        register_non_differentiable(name, reason)
        build(x)
    page = tp.inspect.to_html(graph)
    assert "none: the first reason" in page and "none: the second reason" in page
