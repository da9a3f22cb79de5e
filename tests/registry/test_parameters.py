"""The operands and attributes that ops declare, and their defaults."""

import enum
import functools
import inspect
import pickle

import numpy as np
import pytest
from op_samples import SAMPLED, each
from support import Feeds, run, unique

import tensorplay as tp
from tensorplay.registry import declare_op, get_op, register_gradient
from tensorplay.registry.examples import drawing, generator
from tensorplay.registry.misuse import check_arguments


def declared(**fields):
    return declare_op(unique("custom"), **fields)


@each(SAMPLED)
def test_a_built_in_ops_samples_fit_its_declaration(op):
    for inputs, attrs in op.samples(drawing(generator(op), "float64")):
        check_arguments(op, len(inputs), attrs)
        assert all(op.attributes[key].accepts(value) for key, value in attrs.items())


def test_signatures():
    def running(x: np.ndarray, y=None, *, axis: int = 0, **others) -> np.ndarray: ...

    builders = [tp.sin, tp.add, get_op("gather"), get_op("max"), declared(compute=running)]
    assert [str(inspect.signature(build)) for build in builders] == [
        "(x: 'ArrayLike', /, *, name: 'str | None' = None) -> 'Tensor'",
        "(a: 'ArrayLike', b: 'ArrayLike', /, *, name: 'str | None' = None) -> 'Tensor'",
        "(x, /, *indices, name=None)",
        "(x, /, *, axis, keepdims, allow_empty=False, name=None)",
        "(x, y=None, *, axis=0, name=None, **others)",
    ]


def test_get_op_gives_built_in_builders():
    total = pickle.loads(pickle.dumps(get_op("sum")))
    assert get_op("sin") is get_op("tensorplay.sin") is tp.sin
    assert run(total(np.ones((2, 3)), axis=[1], keepdims=False)).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("name", "count", "attrs", "message"),
    [
        ("sum", 1, {"axis": (-1,), "keepdims": False}, "integers that are not negative"),
        ("sum", 1, {"axis": (0,), "keepdims": 1}, "'keepdims' cannot be 1; it must be True or"),
        ("sum", 1, {"axis": (0,)}, r"sum\(\) .* 'keepdims'"),
        ("sum", 2, {}, "takes 1 input, not 2; pass an attribute by keyword: axis=..., keepdims="),
        ("reshape", 1, {}, r"reshape\(\) .* 'shape'"),
        ("gather", 0, {}, "takes at least 1 input, not 0"),
        ("concat", 2, {"axes": 0}, "unexpected keyword argument 'axes'"),
        ("cond", 1, {}, "'cond'"),
    ],
)
def test_a_call_that_breaks_the_declaration(name, count, attrs, message, graph):
    x = tp.ones(2)
    before = len(graph)
    with pytest.raises(tp.TensorPlayError, match=message):
        get_op(name)(*[x] * count, **attrs)
    assert len(graph) == before


def passing_on(function):
    return functools.wraps(function)(lambda *arguments, **options: function(*arguments, **options))


SCALINGS = {
    "compute": {"compute": lambda x, factor=2: x * factor},
    "expand": {"expand": lambda x, *, factor=2: x * factor},
    "infer": {"compute": lambda x, factor: x * factor, "infer": lambda x, factor=2: x},
    "infer lacks it": {"compute": lambda x, factor=2: x * factor, "infer": lambda x: x},
    "compute lacks it": {"compute": lambda x: x * 2, "expand": lambda x, factor=2: x * factor},
    "partial": {"compute": functools.partial(lambda x, factor: x * factor, factor=2)},
    "decorated": {"compute": passing_on(lambda x, factor=2: x * factor)},
}


@pytest.mark.parametrize("fields", SCALINGS.values(), ids=SCALINGS)
def test_a_nodes_attributes_include_defaults(fields):
    build, feeds = declared(elementwise=True, **fields), Feeds()
    register_gradient(build.__name__)(lambda node, g: [g * node.attrs["factor"]])
    x = feeds([1.0])
    y = build(x)
    assert y.node.attrs == build(x, **y.node.attrs).node.attrs == {"factor": 2}
    for device in ("reference", "cpu"):
        assert run([y, tp.vmap(build)(x), *tp.gradients(y, x)], feeds, device) == [2, 2, 2]


def test_a_built_in_ops_too():
    assert tp.max(tp.ones(2)).node.attrs == {"axis": (0,), "keepdims": False, "allow_empty": False}


def test_a_parameter_that_is_given_an_input_is_no_attribute():
    build = declared(compute=lambda x, y=1.0, z=10.0: x + y + z)
    ys = [build(1.0), build(1.0, 2.0), build(1.0, z=0)]
    assert [y.node.attrs for y in ys] == [{"y": 1, "z": 10}, {"z": 10}, {"y": 1, "z": 0}]
    assert run(ys) == [12, 13, 2]


class Mode(enum.IntEnum):
    FAST = 1


@pytest.mark.parametrize(
    ("default", "is_attribute"),
    [
        *((x, True) for x in ([1, [2]], {"a": 1}, np.float32(2), np.ones(3), np.nan, None)),
        *((x, False) for x in (np.sin, np.float32, object(), Mode.FAST, {1: 2}, [print], {1})),
        (np.zeros(10_000), False),
        (np.array(["text"]), False),
    ],
)
def test_a_function_gets_the_very_object_that_is_its_default(default, is_attribute, tmp_path):
    y = declared(compute=lambda x, how=default: x * (how is default))(1.0, name="y")
    assert ("how" in y.node.attrs) == is_attribute
    y.graph.save(tmp_path / "model.tpg")
    for graph in (y.graph, tp.Graph.load(tmp_path / "model.tpg")):
        assert tp.Session(graph, "reference").run("y") == 1


@pytest.mark.parametrize(
    "fields",
    [
        {"compute": lambda x, k=2: x * k, "infer": lambda x, k=None: x},
        {"compute": lambda x, **attrs: x * attrs.get("k", 2), "infer": lambda x, k=0: x},
        {"compute": lambda x, name="double": x * 2},
    ],
)
def test_a_default_that_is_not_the_whole_ops_stays_out(fields):
    y = declared(**fields)(1.0)
    assert (y.node.attrs, run(y)) == ({}, 2)


def test_a_file_without_a_default_gains_it(tmp_path):
    y = declare_op(name := unique("scale"), compute=lambda x: x)(1.0, name="y")
    y.graph.save(tmp_path / "model.tpg")
    declare_op(name, compute=lambda x, factor=2: x * factor)
    assert tp.Graph.load(tmp_path / "model.tpg")["y"].node.attrs == {"factor": 2}
