import threading

import numpy as np
import pandas as pd
import pytest
from support import run

import tensorplay as tp


def test_nodes_describe_themselves(graph):
    x = tp.placeholder("float32", (None, "width", 3), name="x")
    with tp.name_scope("outer"), tp.name_scope("inner"), tp.device("cpu"):
        y = tp.identity(tp.sum(x, axis=-1), name="y")
    total = y.node.inputs[0].node
    assert [node.op for node in graph.nodes] == ["placeholder", "sum", "identity"]
    assert len(graph) == 3
    assert graph["outer/inner/y"] is graph["outer/inner/y:0"] is y
    assert (y.shape, y.dtype, y.graph, y.node.device) == ((None, "width"), "float32", graph, "cpu")
    assert (total.attrs["axis"], total.subgraphs, total.gradient_of) == ((2,), (), None)
    assert total.source.file == __file__
    assert x.node.device is None


def test_nodes_are_immutable():
    node = tp.constant([1.0, 2.0]).node
    with pytest.raises(AttributeError):
        node.op = "other"
    with pytest.raises(TypeError):
        node.attrs["value"] = 0
    with pytest.raises(ValueError, match="read-only"):
        node.attrs["value"][0] = 0


def test_constants_and_variables_copy_their_value(graph):
    array = np.ones(3)
    tensors = [tp.constant(array), tp.Variable(array), tp.zeros(3) + array]
    array[:] = 7
    assert np.array_equal(run(tensors), np.ones((3, 3)))
    assert graph.variables == [tensors[1]]


def test_names(graph):
    x = tp.Variable(1.0, name="x")
    for make in (lambda: tp.Variable(2.0, name="x"), lambda: tp.placeholder("int8", (), "x")):
        with pytest.raises(ValueError, match="'x' is taken"):
            make()
    tp.sin(x)
    assert tp.placeholder("int8", (), name="sin").name == "sin"
    assert tp.identity(x, name="x").name != "x"
    with pytest.raises(KeyError, match="did you mean 'sin'"):
        graph["sinn"]
    with pytest.raises(KeyError):
        graph["x:1"]
    with pytest.raises(ValueError, match="cannot be a name"):
        tp.identity(x, name="a:1")


def in_new_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def test_outside_any_graph_ops_follow_their_inputs(graph):
    x = tp.placeholder("float32", (None,))
    assert in_new_thread(lambda: (np.ones(1) + tp.zeros(tp.shape(x)) + x).graph) is graph
    assert in_new_thread(lambda: tp.gradients(x * 2, [x])[0].graph) is graph
    assert in_new_thread(lambda: tp.constant(1).graph is tp.default_graph() is not graph)


def test_a_finalized_graph_runs_but_does_not_grow(graph):
    y = tp.nn.softmax(tp.constant([0.0, 0.0]))
    graph.finalize()
    with pytest.raises(RuntimeError, match="finalized"):
        y + 1
    assert run(y).tolist() == [0.5, 0.5]


BAD_CALLS = {
    "broadcast": (
        lambda x, i: x + np.ones(4),
        ValueError,
        r"add\(float32\(2, 3\), float64\(4,\)\)",
    ),
    "matmul": (lambda x, i: x @ x, ValueError, "3 columns and the second 2 rows"),
    "type": (lambda x, i: x & i, TypeError, "not defined for float32 and int64"),
    "reshape": (lambda x, i: x.reshape(4, -1), ValueError, "no size in place of -1"),
    "unknown size": (lambda x, i: x.reshape(None, 3), TypeError, "tp.shape"),
    "axis": (lambda x, i: x.sum(axis=2), IndexError, "axis 2 is out of range"),
    "repeated axis": (lambda x, i: x.sum(axis=(0, -2)), ValueError, "twice"),
    "concat": (
        lambda x, i: tp.concat([x, np.ones((3, 2))]),
        ValueError,
        "equal except along axis 0",
    ),
    "index": (lambda x, i: x[2], IndexError, "index 2 is out of range"),
    "index array": (lambda x, i: x[:, [0, -4]], IndexError, "index -4 is out of range"),
    "too many indices": (lambda x, i: x[0, 0, 0], IndexError, "too many indices"),
    "float index": (lambda x, i: x[x], IndexError, "must be integers"),
    "mask": (lambda x, i: x[x.graph["mask"]], IndexError, "tp.where"),
    "empty max": (lambda x, i: tp.max(np.ones(0)), ValueError, "no elements"),
    "text": (lambda x, i: x + "1", TypeError, "expected numbers"),
    "longdouble": (lambda x, i: x.astype("clongdouble"), TypeError, "not a supported type"),
    "overflow": (lambda x, i: i + 2**63, OverflowError, "does not fit int64"),
    "negative power": (lambda x, i: i**-1, ValueError, "negative power"),
    "rank": (lambda x, i: tp.zeros((1,) * 33), ValueError, "limit of 32"),
    "elements": (lambda x, i: tp.zeros((2**40, 2**40)), ValueError, "limit"),
    "negative size": (lambda x, i: tp.placeholder("int8", (-1,)), ValueError, "write None"),
    "labels": (lambda x, i: tp.nn.cross_entropy(x, i), ValueError, "labels"),
    "group": (lambda x, i: tp.add(x, x.graph["done"]), TypeError, "no value"),
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_bad_input_is_refused_where_it_is_written(name, graph):
    call, kind, message = BAD_CALLS[name]
    x, i = tp.placeholder("float32", (2, 3)), tp.placeholder("int64", (3,))
    tp.group(tp.identity(x > 0, name="mask"), name="done")
    before = graph.nodes
    with pytest.raises(kind, match=message) as caught:
        call(x, i)
    assert isinstance(caught.value, tp.TensorPlayError)
    assert f"{__file__}:{call.__code__.co_firstlineno}" in str(caught.value)
    assert graph.nodes == before


def test_tensors_of_two_graphs(graph):
    x = tp.constant(1.0)
    with tp.Graph() as other:
        y = tp.constant(2.0)
        with pytest.raises(ValueError, match="another graph"):
            x + y
        with pytest.raises(ValueError, match="another graph"):
            tp.gradients(y, [x])
    assert (len(graph), len(other)) == (1, 1)
    with pytest.raises(ValueError, match="another graph"):
        tp.Session(graph).run(y)


def test_a_tensor_is_not_a_value():
    x = tp.placeholder("float32", (None,))
    for misuse, advice in [
        (lambda: bool(x), "tp.where"),
        (lambda: x.__setitem__(0, 1), r"\.at\[i\]\.set"),
        (lambda: np.asarray(x), "session.run"),
        (lambda: float(x), "session.run"),
        (lambda: list(x), "tp.scan"),
    ]:
        with pytest.raises(TypeError, match=advice):
            misuse()
    assert isinstance(x == x, tp.Tensor)
    assert {x: 1}[x] == 1


@pytest.mark.parametrize("left", [np.array([1.0, 2.0]), pd.Series([1.0, 2.0]), [1.0, 2.0]])
def test_an_array_on_the_left_builds_a_node(left):
    x = tp.constant([3.0, 2.0])
    results = run([left + x, left - x, left / x, left**x, left < x, left == x])
    expected = [[4, 4], [-2, 0], [1 / 3, 1], [1, 4], [True, False], [False, True]]
    assert [result.tolist() for result in results] == expected


def test_an_array_on_the_left_of_a_matrix_product():
    assert run(np.array([1.0, 2.0]) @ tp.constant([3.0, 2.0])) == 7


def test_named_dimensions_survive_where_they_must():
    x = tp.placeholder("float32", ("batch", 4, 2))
    rows = tp.shape(x)[0]
    assert tp.shape(x)[1:] == (4, 2)
    assert x.reshape(rows, -1).shape == x.reshape(-1, 8).shape == ("batch", 8)
    assert tp.zeros((rows, 3)).shape == ("batch", 3)
    assert (x * x).shape == x[:, ::-1].shape == ("batch", 4, 2)
    assert (x * tp.placeholder("float32", (None, 1, 1))).shape == (None, 4, 2)
