"""`graph.save` and `Graph.load`."""

import json
import os
from collections import Counter

import numpy as np
import pytest
from function_cases import CASES
from function_cases import build as build_function
from fuzzing.cases import random_case
from fuzzing.files import check_mutant
from random_graphs import RandomGraph
from support import Feeds, unique

import tensorplay as tp
from tensorplay.files import envelope
from tensorplay.graph import subgraphs
from tensorplay.graph.traversal import with_bodies


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.tpg"


def reloaded(graph, path):
    graph.save(path)
    loaded = tp.Graph.load(path)
    assert not tp.inspect.diff(graph, loaded)
    for old, new in zip(with_bodies(graph.nodes), with_bodies(loaded.nodes), strict=True):
        fields = ("name", "source", "device", "no_grad", "aggregates")
        assert [getattr(old, f) for f in fields] == [getattr(new, f) for f in fields]
        assert getattr(old.gradient_of, "name", None) == getattr(new.gradient_of, "name", None)
    return loaded


@tp.custom_gradient
def halved_back(x):
    square = x * x
    return square * x, lambda g: 1.5 * square * g


def rich_graph():
    with tp.Graph() as graph:
        x = tp.placeholder("float64", ("batch", 3), name="x")
        with tp.name_scope("layer"):
            w = tp.Variable(np.arange(9.0).reshape(3, 3) / 9, name="w")
            h = tp.nn.softmax(
                tp.checkpoint(tp.tanh)(x @ w) + tp.random.normal((3,), dtype="float64")
            )
        _, rows = tp.scan(
            lambda c, r: (c * r, tp.cond(r[0] > 0.3, halved_back, tp.sin, c)), h[0], h
        )
        root = tp.while_loop(lambda c: c > 0.1, lambda c: c / 2, tp.sum(rows[:, ::2] ** 2) + 1)
        loss = tp.identity(root + tp.max(tp.concat([x, h[np.array([0, 0])]])), name="loss")
        tp.identity(*tp.gradients(loss, x), name="slope")
        tp.group(w.assign(w / 2), name="step")
    return graph


@pytest.mark.parametrize("seed", range(12))
def test_random_graphs_give_the_same_bits(seed, graph, path):
    program = RandomGraph(seed)
    values, grads, _ = program.fetches()
    names = [x.name for x in (*(value.tensor for value in values), *grads)]
    feeds = {x.name: array for x, array in program.feeds.items()}
    results = [tp.Session(g, "reference").run(names, feeds) for g in (graph, reloaded(graph, path))]
    for pair in zip(*results, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_whatever_the_functions_build_loads(graph, path):
    for number, name in enumerate(CASES):
        for ys, xs, *_ in build_function(name, Feeds(name != "unstack" and number % 2 == 0)):
            tp.gradients(ys, xs)
    assert len(reloaded(graph, path)) == len(graph) > 5000


def test_a_loaded_graph_runs_differentiates_and_grows(path, device):
    original = rich_graph()
    outcomes = []
    for graph in (original, reloaded(original, path)):
        with graph:
            (w,) = graph.variables
            more = [*tp.gradients(graph["slope"] ** 2, w), tp.random.uniform((2,)), w.grad]
        with tp.Session(graph, device, seed=1) as session:
            outcomes.append(session.run(["loss", "slope", *more, w], {"x": np.eye(3)}))
            session.run("step")
            assert session.run(w)[2, 2] == 4 / 9
    for pair in zip(*outcomes, strict=True):
        np.testing.assert_array_equal(*pair)


def test_constants_attributes_and_names_are_exact(graph, path):
    payload = np.array([0x7FF8000000000123, 1 << 63, 1], "uint64").view("float64")
    for dtype in ("bool", "int8", "uint64", "float32", "complex64"):
        tp.Variable(np.eye(2, dtype=dtype).T, name=f'</script><b>"\n\ud800{dtype}', trainable=False)
    attrs = {"a": (1, -0.0, np.inf, 2**70, 1j, None, b"\0", "é"), "b": {"float": payload}}
    with tp.device("opencl:1"), tp.autograd.no_grad():
        op = tp.registry.declare_op(unique("attributed"), compute=lambda x, a, b: x)
        name = op(tp.constant(payload), **attrs).name
    tp.constant(np.zeros((0, 3)))
    node = reloaded(graph, path)[name].node
    assert node.inputs[0].node.attrs["value"].tobytes() == payload.tobytes()
    assert (repr(node.attrs["a"]), node.attrs["b"]["float"].tobytes()) == (
        repr(attrs["a"]),
        payload.tobytes(),
    )


def test_custom_gradients_are_saved_to_the_order_that_they_can_be(graph, path):
    @tp.custom_gradient
    def calling(x):
        return tp.exp(x), lambda g: g * calling(x) * scale

    x = tp.constant([1.0], name="x")
    names = [f(x).name for f in (halved_back, tp.vmap(halved_back), calling)]
    scale, length = tp.constant(2.0), len(graph)
    loaded = reloaded(reloaded(graph, path), path)
    assert len(graph) == length
    with loaded:
        slopes = [tp.gradients(loaded[name], loaded["x"])[0] for name in names]
        seconds = [tp.gradients(slope, loaded["x"])[0] for slope in slopes[:2]]
        np.testing.assert_allclose(
            np.ravel(tp.Session().run(slopes + seconds)), [1.5, 1.5, 2 * np.e, 3, 3]
        )
        with pytest.raises(tp.GradientNotRegisteredError, match="first order only"):
            tp.gradients(slopes[2], loaded["x"])
    tp.custom_gradient(lambda a: (a, lambda g: 1 / 0))(x)
    with pytest.warns(UserWarning, match="not saved.*ZeroDivisionError"):
        graph.save(path)


def test_a_failed_write_leaves_the_old_file(graph, path, monkeypatch):
    graph.save(path)
    before = path.read_bytes()
    tp.constant(1.0)

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="cannot write .*No space"):
        graph.save(path)
    assert (path.read_bytes(), list(path.parent.iterdir())) == (before, [path])
    with pytest.raises(FileNotFoundError, match="cannot read"):
        tp.Graph.load(path.with_name("absent"))


def refusal(path, content):
    path.write_bytes(content)
    with pytest.raises(tp.TensorPlayError, match="model.tpg") as caught:
        tp.Graph.load(path)
    assert isinstance(caught.value, ValueError)
    return str(caught.value)


def test_damage_is_named(graph, path):
    tp.sin(tp.Variable([1.0, 2]))
    graph.save(path)
    whole = path.read_bytes()
    text, data = envelope.unsealed(path)
    for position in range(len(whole)):
        assert "truncated" in refusal(path, whole[:position])
        flipped = whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :]
        assert "altered" in refusal(path, flipped)
    for changed in (whole + b"\n", whole.replace(b"\r\n", b"\n"), whole.replace(b"\n", b"\r\n")):
        assert "altered" in refusal(path, changed)
    assert "newer format 2" in refusal(path, b"".join(envelope.sealed(text, [data], version=2)))
    assert "not a TensorPlay graph" in refusal(path, b"PK\3\4" + bytes(99))
    assert "not a valid graph" in refusal(path, b"".join(envelope.sealed(b"[" * 10**5, [])))


def test_nonsense_with_a_good_checksum(path):
    verdicts = Counter(check_mutant(rich_graph(), seed, path) for seed in range(20))
    verdicts.update(check_mutant(random_case(seed).graph, seed, path) for seed in range(100))
    assert verdicts["refused"] > 40 and verdicts["ran"] > 3


@pytest.mark.parametrize(
    ("op", "change", "message"),
    [
        ("sum", {"attrs": {"axis": [-1], "keepdims": False}}, "attribute 'axis'"),
        ("sum", {"attrs": {"axis": [0]}}, "attributes must be"),
        ("sum", {"outputs": [["float64", [99]]]}, "type rule gives"),
        ("slice", {"attrs": {"starts": [3], "steps": [1], "shape": [2]}}, "does not fit"),
        ("add", {"inputs": [[0, 0], [1, 0]], "outputs": [["float64", [4]]]}, "not promoted"),
        ("add", {"inputs": [[0, 0], [99, 0]]}, "refers to number 99"),
        ("erf", {"inputs": [[0, 0], [0, 0]]}, "cannot have 2 inputs"),
    ],
)
def test_every_node_is_checked_again(op, change, message, graph, path):
    x, other = tp.placeholder("float64", (4,)), tp.placeholder("float32", ())
    tp.sum(tp.special.erf(x)[1:3] + other)
    graph.save(path)
    text, data = envelope.unsealed(path)
    description = json.loads(text)
    next(node for node in description["nodes"] if node["op"] == op).update(change)
    assert message in refusal(
        path, b"".join(envelope.sealed(json.dumps(description).encode(), [data]))
    )


@pytest.mark.parametrize("shape", [["n", 2**47], [2**47, "n"], ["n"], [None, 2], [2**47], [-1]])
def test_an_arrays_shape_cannot_ask_for_more_memory_than_the_file_has(shape, graph, path):
    tp.constant([1.0, 2.0])
    graph.save(path)
    text, data = envelope.unsealed(path)
    description = json.loads(text)
    description["nodes"][0]["attrs"]["value"]["array"]["shape"] = shape
    changed = b"".join(envelope.sealed(json.dumps(description).encode(), [data]))
    assert "not a valid graph" in refusal(path, changed)


@pytest.mark.parametrize("size", ["n", None])
def test_a_node_that_is_vague_about_its_shape_is_refused_or_gives_the_same(size, graph, path):
    x, w = tp.placeholder("float64", (3,), name="x"), tp.Variable(np.arange(6.0).reshape(2, 3))
    y = tp.identity(tp.cumsum(tp.nn.softmax(w * np.arange(3.0)) @ x[::-1]), name="y")
    step, values = tp.group(w.assign(w + 1), name="step"), np.arange(3.0)
    expected = tp.Session().run(y, {x: values})
    graph.save(path)
    (text, data), refused = envelope.unsealed(path), set()
    for position, node in enumerate(graph.nodes):
        if node.outputs[0].ndim and node is not step.node:
            description = json.loads(text)
            description["nodes"][position]["outputs"][0][1][0] = size
            path.write_bytes(b"".join(envelope.sealed(json.dumps(description).encode(), [data])))
            try:
                loaded = tp.Graph.load(path)
            except tp.TensorPlayError:
                refused.add(node.op)
            else:
                found, _ = tp.Session(loaded).run(["y", "step"], {"x": values})
                np.testing.assert_allclose(found, expected, rtol=1e-14)
    assert "variable" in refused and "multiply" not in refused


def test_gradients_from_one_factory_do_not_count_as_calling_themselves(graph, path):
    def make(value, slope):
        return tp.custom_gradient(lambda a: (value(a), lambda g: g * slope(a)))

    sine = make(tp.sin, make(tp.cos, lambda a: -tp.sin(a)))
    name = sine(tp.constant(1.0, name="x")).name
    with reloaded(graph, path) as loaded:
        assert tp.Session().run(tp.hessian(loaded[name], loaded["x"])) == pytest.approx(-np.sin(1))


def test_what_could_not_be_loaded_is_not_saved(graph, path, monkeypatch):
    monkeypatch.setattr(subgraphs, "MAX_DEPTH", 65)  # As a gradient's bodies may be.
    function = tp.sin
    for _ in range(65):
        function = tp.checkpoint(function)
    y = function(tp.constant(1.0))
    for unsaved, message in [
        (graph, "nest deeper"),
        (y.node.subgraphs[0].nodes[0].graph, "a body"),
    ]:
        with pytest.raises(ValueError, match=message):
            unsaved.save(path)
    assert not path.exists()


def test_an_op_from_another_provider_warns(graph, path):
    name = tp.registry.declare_op(unique("moved"), compute=np.sin)(1.0).node.op
    graph.save(path)
    text, data = envelope.unsealed(path)
    path.write_bytes(b"".join(envelope.sealed(text.replace(b'"test_graph_files"', b'"a"'), [data])))
    with pytest.warns(UserWarning, match=f"{name!r} from 'a', and now"):
        tp.Graph.load(path)


def test_a_custom_gradient_with_no_floating_result_is_saved_without_a_warning(graph, path):
    doubled = tp.custom_gradient(lambda a: (a * 2, lambda g: tp.clip(g, -1, 1)))
    tp.identity(doubled(tp.constant([1, 2])), name="y")
    graph.save(path)
    assert tp.Session(tp.Graph.load(path), "reference").run("y").tolist() == [2, 4]
