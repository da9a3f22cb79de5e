"""What each edit gives, and what it refuses."""

import copy

import numpy as np
import pytest
from support import Feeds, assert_same, here, run

import tensorplay as tp
from tensorplay.graph.traversal import ancestors, with_bodies
from tensorplay.rewrite import extract, import_graph, replace, transform

X = np.array([0.3, -1.2, 2.0])


def values(fetches, feeds=None, graph=None, seed=0):
    return tp.Session(graph, "reference", seed=seed).run(fetches, feeds)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


def swapping(op, function):
    return lambda node, inputs: function(*inputs) if node.op == op else None


BODIES = {
    "cond": lambda f, x: tp.cond(tp.sum(x) > 0, f, tp.negative, x),
    "scan": lambda f, x: tp.scan(lambda c, _: (f(c), None), x, length=2)[0],
    "while_loop": lambda f, x: tp.while_loop(
        lambda s: s[0] < 2, lambda s: (s[0] + 1, f(s[1])), (0, x)
    )[1],
    "checkpoint": lambda f, x: tp.checkpoint(f)(x),
}


def nested(f, x):
    for name in BODIES:
        f = lambda c, f=f, name=name: BODIES[name](f, c)  # noqa: E731
    return f(x)


in_bodies = pytest.mark.parametrize("around", [*BODIES.values(), nested], ids=[*BODIES, "nested"])


def inner_node(y, op):
    return next(node for node in with_bodies([y.node]) if node.op == op)


def require_alike(edited, built, xs, feeds=None):
    """An edit gives what building the same by hand does, and so do its derivatives."""
    both = [[y, *tp.gradients(y, xs), *tp.jvp(y, xs, xs)] for y in (edited, built)]
    for actual, expected in zip(*values(both, feeds), strict=True):
        close(actual, expected)


def test_replace_copies_only_what_depends_on_an_old_tensor(graph):
    x, w = tp.placeholder("float64", (3,)), tp.Variable(X)
    aside = tp.exp(w)
    y = tp.sum(tp.sin(x, name="sine") * aside)
    doubled, count = 2 * x, len(graph)
    edited = replace({"y": y, "others": (aside, None, [x])}, {x: doubled})
    assert [node.name for node in graph.nodes[count:]] == ["sine_1", "multiply_1_1", "sum_1_1"]
    assert edited["others"][0] is aside and edited["others"][2][0] is doubled
    assert graph.variables == [w]
    expected = [np.sin(2 * X) @ np.exp(X), np.sin(X) @ np.exp(X)]
    close(run([edited["y"], y], {x: X}), expected)
    assert replace(y, {}) is y and replace(y, {x: x}) is y and replace(aside, {x: doubled}) is aside


def test_unrelated_replacements_happen_at_once():
    a, b = tp.Variable(2.0), tp.Variable(3.0)
    p, q = a + 10 * b, a * b
    assert values(replace(a - 2 * b, {a: b, b: a})) == -1
    assert values(replace(a - 2 * b, {a: a + b, b: a - b})) == 7
    assert values(replace(p - q, {p: q, q: p})) == 6 - 32
    assert values(replace(p - q, {p: q + 1, q: p * 2, a: 1.0})) == (3 + 1) - 31 * 2


def test_a_replacement_sees_those_that_its_old_tensor_is_computed_from():
    x = tp.Variable(X)
    first = tp.sin(x)
    second = tp.exp(between := 2 * first)
    adapted = replace(tp.cos(second), {second: second + between, first: first + x})
    inner = 2 * (np.sin(X) + X)
    close(values(adapted), np.cos(np.exp(inner) + inner))
    close(values(replace(second, {second: between, between: first, first: x})), X)


def test_nothing_behind_a_replaced_tensor_is_copied(graph):
    x = tp.Variable(X)
    hidden = tp.exp(tp.sin(x))
    y, news = tp.cos(hidden), [x + 1, tp.constant(X)]
    count = len(graph)
    replace(y, dict(zip([x, hidden], news, strict=True)))
    assert [node.op for node in graph.nodes[count:]] == ["cos"]


@in_bodies
def test_replace_reaches_into_bodies(around):
    x, w = tp.Variable(X + 2), tp.Variable(X)
    y = around(lambda c: tp.tanh(c * w) + 2, x)
    require_alike(replace(y, {w: w * w}), around(lambda c: tp.tanh(c * (w * w)) + 2, x), [x, w])
    tanh = inner_node(y, "tanh")
    bypassed = replace(y, {tanh.outputs[0]: tanh.inputs[0]})
    require_alike(bypassed, around(lambda c: c * w + 2, x), [x, w])
    close(values(replace(y, {tanh.outputs[0]: tp.exp(w)})), np.exp(X) + 2)
    with pytest.raises(ValueError, match="with tp.rewrite.transform"):
        replace(y, {tanh.inputs[0]: tanh.outputs[0]})


def test_a_replaced_parameter_leaves_the_loop_whole(graph):
    w = tp.Variable(X)
    y = BODIES["scan"](lambda c: tp.sin(c), tp.Variable(X + 1))
    edited = replace(y, {inner_node(y, "sin").inputs[0]: w})
    close(values(tp.gradients(edited, [w])[0]), np.cos(X))
    close(values(edited.name, graph=copy.copy(graph)), np.sin(X))


@in_bodies
def test_transform_reaches_into_bodies(around, graph):
    x, w = tp.Variable(X + 2), tp.Variable(X)
    y = around(lambda c: tp.tanh(c * w) + 2, x)
    count, seen = len(graph), []
    assert transform(y, lambda node, inputs: seen.append(node)) is y and len(graph) == count
    wanted = [node for node in with_bodies(ancestors([y])) if node.op != "parameter"]
    assert len(seen) == len(wanted) and set(seen) == set(wanted)
    edited = transform(y, swapping("tanh", lambda c: tp.sin(c) * w))
    require_alike(edited, around(lambda c: tp.sin(c * w) * w + 2, x), [x, w])


def test_transform_gives_rebuilt_inputs_and_takes_several_outputs():
    x = tp.Variable(np.array([[2.0, 1], [1, 3]]))
    y = tp.linalg.eigh(tp.exp(x))[0]

    def rule(node, inputs):
        if node.op == "exp":
            return inputs[0]
        return tp.registry.get_op(node.op)(*inputs, **node.attrs) if node.inputs else None

    close(values(transform(y, rule)), np.linalg.eigvalsh([[2, 1], [1, 3]]))


def test_what_a_rule_builds_stands_where_its_node_stood():
    x = tp.Variable(X)
    with tp.device("reference"), tp.autograd.no_grad():
        y = tp.tanh(x)
    edited = transform(y, swapping("tanh", tp.sin))
    assert edited.device == "reference" and tp.gradients(edited, [x]) == [None]
    rows = tp.scan(lambda c, row: (c, tp.tanh(row)), 0.0, tp.zeros(5))[1]
    noisy = transform(rows, swapping("tanh", lambda row: tp.random.normal((), dtype=row.dtype)))
    assert len(set(values(noisy))) == 5


@pytest.mark.parametrize("edit", ["replace", "transform", "extract", "import"])
def test_copies_keep_what_is_known_of_their_nodes(edit, graph):
    x = tp.placeholder("float64", (3,), name="x")
    with tp.name_scope("layer"), tp.device("reference"):
        y, line = BODIES["scan"](lambda c: tp.tanh(c, name="inner"), x), here()
        with tp.autograd.no_grad():
            y = tp.exp(y, name="y")
    if edit in ("replace", "transform"):
        rule = lambda node, _: x + 1 if node is x.node else None  # noqa: E731
        new = replace(y, {x: x + 1}) if edit == "replace" else transform(y, rule)
        assert new.name == "layer/y_1"
    else:
        with tp.Graph():
            new = (extract(y) if edit == "extract" else import_graph(graph))["layer/y"]
        assert new.name == "layer/y" and new.graph is not graph
    assert new.node.no_grad and new.node.source == y.node.source and new.device == "reference"
    inner = inner_node(new.node.inputs[0], "tanh")
    assert (inner.name, str(inner.source), inner.device) == ("layer/inner", line, "reference")


def test_a_whole_copy_is_the_same_file(graph, tmp_path):
    x, w = tp.placeholder("float64", ("batch", 3), name="x"), tp.Variable(X)
    loss = tp.sum(nested(lambda c: tp.sin(c * w) + tp.random.normal(()), x))
    tp.optim.Adam(0.1).minimize(loss)
    with tp.Graph() as imported:
        import_graph(graph)
    files = []
    for each in (graph, imported, extract([node.outputs for node in graph.nodes])):
        each.save(tmp_path / "graph.tpg")
        files.append(tp.Graph.load(tmp_path / "graph.tpg"))

    def facts(loaded):
        return [
            (n.name, n.op, n.source, n.aggregates, n.gradient_of and n.gradient_of.name)
            for n in with_bodies(loaded.nodes)
        ]

    assert facts(files[0]) == facts(files[1]) == facts(files[2])


def test_extract_cuts_at_its_inputs(tmp_path):
    x = tp.placeholder("float64", ("batch", 3), name="x")
    hidden = tp.tanh(x * tp.Variable(X, name="early"), name="hidden")
    flat = tp.reshape(hidden * tp.Variable(X, name="late"), (tp.shape(x)[0], 3, 1))
    part = extract({"y": tp.identity(flat, name="y")}, [hidden])
    assert [v.name for v in part.variables] == ["late"] and "x" not in part
    assert (part["hidden"].node.op, part["hidden"].shape) == ("placeholder", ("batch", 3))
    part.save(tmp_path / "part.tpg")
    loaded = tp.Graph.load(tmp_path / "part.tpg")
    close(values("y", {"hidden": [X, X]}, loaded), np.array([X * X] * 2)[..., None])


@pytest.mark.parametrize("position", [0, 1])
def test_extract_cuts_at_one_output_of_several(position):
    outputs = tp.linalg.eigh(tp.Variable(np.eye(2)))
    y = tp.add(*outputs, name="y")
    part = extract(y, outputs[position])
    fed = np.full(outputs[position].shape, 5.0)
    name = outputs[position].name.replace(":", "_")
    close(values("y", {name: fed}, part), values(y, {outputs[position]: fed}))


def test_import_joins_graphs(graph):
    with tp.Graph() as layer:
        x = tp.placeholder("float64", ("batch", 3), name="x")
        tp.tanh(x * tp.Variable(X, name="w") + tp.Variable(X, name="w_1"), name="y")
    feeds = Feeds(unknown_sizes=True)
    first = import_graph(layer, {"x": feeds([X])}, scope="first")
    second = import_graph(layer, {"x": first["y"]}, scope="second")
    assert second["x"] is first["y"] and isinstance(second["w"], tp.Variable)
    assert [v.name for v in graph.variables] == ["first/w", "first/w_1", "second/w", "second/w_1"]
    close(run(second["y"], feeds), [np.tanh(np.tanh(X * X + X) * X + X)])
    tp.Variable(0.0, name="w")
    third = import_graph(layer, {"x": [X]})
    assert (third["w"].name, third["w_1"].name, third["y"].shape) == ("w_2", "w_1", (1, 3))
    count = len(graph)
    assert len(import_graph(graph)) == count == len(graph) // 2


def test_import_works_in_bodies():
    with tp.Graph() as layer:
        x = tp.placeholder("float64", (3,), name="x")
        tp.sin(x * tp.Variable(X, name="w"), name="y")
        tp.identity(tp.random.uniform(()), name="draw")
    rows = tp.constant([X, 2 * X])

    def apply(row):
        copies = import_graph(layer, {"x": row})
        return copies["y"], copies["draw"]

    for ys, draws in (tp.vmap(apply)(rows), tp.scan(lambda c, row: (c, apply(row)), 0, rows)[1]):
        close(values(ys), np.sin([X * X, 2 * X * X]))
        assert len(set(values(draws))) == 2


def test_replace_works_in_bodies():
    x = tp.placeholder("float64", ())
    y = tp.sin(x) * tp.Variable(2.0)
    close(values(tp.vmap(lambda row: replace(y, {x: row}))(X)), 2 * np.sin(X))


def test_shapes_are_inferred_again(device):
    x = tp.placeholder("float32", ("batch", 2))
    sums = tp.scan(lambda c, row: (c + row, c), tp.zeros(2, "float32"), x)[1]
    y = tp.reshape(sums, (2, tp.shape(x)[0]))
    rows, other = np.ones((3, 2), "float32"), tp.placeholder("float32", ("rows", 2))
    known, renamed = replace(y, {x: rows}), replace(y, {x: other})
    assert (known.shape, renamed.shape) == ((2, 3), (2, "rows"))
    for found in run([known, renamed], {other: rows}, device):
        assert_same(found, np.float32([[0, 0, 1], [1, 2, 2]]))


def test_a_size_that_the_old_tensor_knew_is_checked_in_each_run():
    x, loose = tp.placeholder("float64", (3,), name="x"), tp.placeholder("float64", (None,))
    y = replace(tp.mean(x), {x: loose})
    close(values(y, {loose: X}), X.mean())
    with pytest.raises(ValueError, match="the place of 'x' must have shape"):
        values(y, {loose: [1.0]})


def test_depth_is_no_limit(graph):
    y = x = tp.Variable(0.0)
    for _ in range(3000):
        y = tp.negative(y)
    assert values(replace(y, {x: 2.0})) == 2
    assert values(transform(y, lambda node, _: x + 3 if node is x.node else None)) == 3
    assert len(extract(y)) == 3001


def failing_edits():
    """Each has changed something by the time it fails."""
    x = tp.placeholder("float64", ("n",), name="x")
    early, late = tp.sin(x), tp.placeholder("float64", ("n",), name="late")
    y = BODIES["scan"](tp.tanh, early + late)
    with tp.Graph() as other:
        foreign = tp.placeholder("float64", ("n",), name="a")
        tp.Variable(X) * tp.random.normal(3) + tp.exp(foreign)

    def then(wrong):
        def rule(node, inputs):
            noise = tp.Variable(1.0) * tp.random.normal(())
            if node.op == "tanh":
                return wrong(*inputs)
            return early * noise if node is early.node else None

        return lambda: transform(y, rule)

    def in_a_body():
        return tp.checkpoint(lambda: import_graph(other, {"a": np.ones(2)}))()

    return {
        "cannot take its place; reshape": lambda: replace(y, {early: X, late: np.ones((3, 1))}),
        "convert it with tp.astype": then(lambda c: c.astype("float32")),
        "belongs to another graph": lambda: replace(y, {early: X, late: foreign}),
        "'a' .* belongs to another": lambda: replace(y, {early: X, foreign: late}),
        "another graph": then(lambda c: foreign),
        "the edited copy of node 'add_1'": lambda: replace(y, {x: X, late: np.ones(2)}),
        "returned 2 tensors": then(lambda c: [c, c]),
        "returned 1.5": then(lambda c: 1.5),
        "division by zero": then(lambda c: 1 / 0),
        "only runs things": then(tp.group),
        "do not broadcast": lambda: import_graph(other, {"a": np.ones(2)}),
        "not broadcast": in_a_body,
        "no tensor named 'b'": lambda: import_graph(other, {"a": X, "b": X}),
        "is given twice": lambda: import_graph(other, {"a": X, "a:0": X}),
        "expected a tp.Graph": lambda: import_graph("model.tpg"),
        "must be a dict": lambda: import_graph(other, [X]),
        "expected a dict": lambda: replace(y, [(x, X)]),
        "only a tensor can be replaced": lambda: replace(y, {"x": X}),
        "finds one by its name": lambda: extract("x"),
        "nothing to extract": lambda: extract([]),
        "build everything under one": lambda: extract(y, [foreign]),
        "exists only inside": lambda: extract(y, inner_node(y, "tanh").inputs),
        "must be a function": lambda: transform(y, None),
        "unexpected keyword argument": lambda: extract(y, condition=x),
    }


def test_a_failed_edit_changes_nothing():
    def afterwards(graph):
        nodes = graph.nodes
        y = tp.sin(graph["x"]) + tp.Variable(1.0) * tp.random.normal(())
        edited = replace(y, {graph["x"]: X})
        return [node.name for node in (*nodes, *graph.nodes)], list(values(edited))

    with tp.Graph() as untouched:
        messages, expected = list(failing_edits()), afterwards(untouched)
    for message in messages:
        with tp.Graph() as graph:
            edit = failing_edits()[message]
            with pytest.raises((tp.TensorPlayError, TypeError, ZeroDivisionError), match=message):
                edit()
            assert afterwards(graph) == expected, message


def test_a_finalized_graph_can_be_read_but_not_added_to(graph):
    x = tp.Variable(X)
    y, new = BODIES["scan"](tp.tanh, x), 2 * x
    graph.finalize()
    assert transform(y, lambda node, inputs: None) is y
    close(values(y.name, graph=extract(y)), np.tanh(np.tanh(X)))
    with pytest.raises(RuntimeError, match="finalized"):
        replace(y, {x: new})


def test_consumers_follow_the_graph():
    x = tp.Variable(X)
    assert x.consumers == []
    square, loop = x * x, tp.scan(lambda c, _: (c + tp.sin(x), None), X, length=2)[0]
    assert x.consumers == [square.node, loop.node] and isinstance(loop.node, tp.Node)
    assert [node.op for node in inner_node(loop, "sin").outputs[0].consumers] == ["add"]

    def failing(node, inputs):
        assert tp.exp(x).node in x.consumers
        raise KeyError

    with pytest.raises(KeyError):
        transform(x, failing)
    later = tp.cos(x)
    assert x.consumers == [square.node, loop.node, later.node]
    twin = copy.deepcopy(x)
    assert [node.graph for node in twin.consumers] == [twin.graph] * 3
