"""What edits do with all that is not a plain value: custom gradients, state and random streams."""

import copy
import gc
import weakref

import numpy as np
import pytest

import tensorplay as tp
from tensorplay.rewrite import extract, import_graph, replace, transform

X = np.array([0.3, -1.2, 2.0])
ROWS = np.array([X, 2 * X + 1, X * X], "float32")


def values(fetches, feeds=None, graph=None):
    return tp.Session(graph, "reference", seed=0).run(fetches, feeds)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, rtol=1e-6)


def replaced(outputs, old, value):
    return replace(outputs, {old: value})


def transformed(outputs, old, value):
    return transform(outputs, lambda node, _: tp.constant(value) if node is old.node else None)


def moved(outputs, old, value):
    """Through a graph of their own, and a file of it."""
    part = copy.copy(extract(outputs, old))
    copies = import_graph(part, {old.name: value}, scope="moved")
    return [copies[y.name] for y in outputs]


each_edit = pytest.mark.parametrize("edit", [replaced, transformed, moved])


def with_slope(scale):
    """A sine whose gradient reads a tensor that its value does not, to every order."""

    @tp.custom_gradient
    def sine(x):
        return tp.sin(x), lambda g: g * scale * sine(x)

    return sine


@each_edit
@pytest.mark.parametrize("place", ["top", "scan", "vmap"])
def test_a_custom_gradient_reads_the_edited_tensors(edit, place):
    scale = tp.placeholder("float64", (), name="scale")
    x, sine = tp.Variable(X), with_slope(scale + 1)
    y = {
        "top": sine,
        "scan": lambda x: tp.scan(lambda c, row: (c, sine(row)), 0, x)[1],
        "vmap": tp.vmap(sine),
    }[place](x)
    y, x = edit([y, x], scale, np.float64(2))
    (slope,) = tp.gradients(y, [x])
    close(values([y, slope]), [np.sin(X), 3 * np.sin(X)])
    if edit is not moved:  # A file holds such a gradient to first order.
        close(values(tp.gradients(slope, [x])[0]), 9 * np.sin(X))


@each_edit
@pytest.mark.parametrize("place", ["top", "scan", "copy"])
def test_a_custom_gradient_reads_a_tensor_that_is_built_after_its_call(edit, place):
    scaled = tp.custom_gradient(lambda a: (a, lambda g: g * square))
    x = tp.Variable(X)
    y = tp.scan(lambda c, row: (c, scaled(row)), 0, x)[1] if place == "scan" else scaled(x)
    scale = tp.placeholder("float64", (), name="scale")
    square = scale * scale
    outputs, old = copy.deepcopy(([y, x], scale)) if place == "copy" else ([y, x], scale)
    with old.graph:
        y, x = edit(outputs, old, np.float64(3))
        close(values(tp.gradients(y, [x])[0]), [9, 9, 9])


def test_a_replacement_sees_another_that_only_a_gradient_behind_it_reads():
    x = tp.Variable(X)
    y = tp.custom_gradient(lambda a: (a, lambda g: g * square))(x)
    scale = tp.constant(2.0)
    square = scale * scale
    y = replace(y, {y: 2 * y, scale: 3.0})
    close(values([y, *tp.gradients(y, [x])]), [2 * X, [18, 18, 18]])


@pytest.mark.parametrize("through", [lambda y: y, tp.identity])
def test_a_result_that_its_own_gradient_reads_is_replaced_once(through):
    x = tp.Variable(X)
    y = tp.custom_gradient(lambda a: (a, lambda g: g * read))(x)
    read = through(y)
    close(values(replace(y, {y: y + 1})), X + 1)


def test_a_custom_gradient_follows_an_edit_into_a_body(graph):
    scale, x = tp.placeholder("float64", (), name="scale"), tp.Variable(X, name="x")
    y = with_slope(scale)(x)
    other = extract(y)
    for apply in (
        lambda row: replace([y, x], {scale: row}),
        lambda row: list(map(import_graph(other, {"scale": row, "x": x}).get, [y.name, "x"])),
    ):
        ys = tp.scan(lambda c, row, apply=apply: (c, apply(row)[0]), 0, np.array([2.0, 5]))[1]
        (slope,) = tp.gradients(ys, [x])
        close(values([slope, *tp.gradients(slope, [x])]), [7 * np.sin(X), 29 * np.sin(X)])
        close(values(slope.name, graph=copy.copy(graph)), 7 * np.sin(X))


def test_a_custom_gradient_takes_new_sizes_and_many_edits():
    x, scale = tp.placeholder("float64", ("n",)), tp.constant(0.0)
    y = with_slope(scale)(x)
    for _ in range(400):
        y, scale = replace([y, scale], {scale: scale + 1})
    w = tp.Variable(X)
    (slope,) = tp.gradients(replace(y, {x: w}), [w])
    assert slope.shape == (3,)
    close(values(slope), 400 * np.sin(X))


def test_a_gradient_that_cannot_be_traced_fails_only_when_it_is_needed():
    x = tp.placeholder("float64", (3,))
    y = tp.custom_gradient(lambda a: (tp.sin(a), lambda g: 1 / 0))(x)
    y = replace(y, {x: (w := tp.Variable(X))})
    close(values(y), np.sin(X))
    with pytest.raises(ZeroDivisionError):
        tp.gradients(y, [w])


def normalised(in_a_loop):
    x, norm = tp.placeholder("float32", (3, 3), name="x"), tp.nn.BatchNorm(3)
    y = tp.scan(lambda c, _: (norm(c) + x, None), x, length=2)[0] if in_a_loop else norm(x)
    return x, tp.sum(tp.sin(y))


def state_after(step, feeds, variables):
    with tp.Session(device="reference") as session:
        session.run(step, feeds)
        return session.run(variables)


@each_edit
@pytest.mark.parametrize("in_a_loop", [False, True])
@pytest.mark.parametrize("edits_steps", [False, True])
def test_layers_keep_their_state(edit, in_a_loop, edits_steps, graph):
    x, loss = normalised(in_a_loop)
    variables = graph.variables
    # Two fetches that update one statistic, which a run must join.
    steps = [tp.optim.SGD(0.1).minimize(loss), tp.optim.state_updates(loss)]
    expected = state_after(steps, {x: ROWS}, variables)
    if edits_steps:
        step, update, *variables = edit([*steps, *variables], x, ROWS)
        assert step[variables[0]].node.inputs[0] is variables[0]
    else:
        loss, *variables = edit([loss, *variables], x, ROWS)
        step, update = tp.optim.SGD(0.1).minimize(loss), tp.optim.state_updates(loss)
    close(state_after([step, update], {}, variables), expected)
    close(values(variables[0].name, graph=copy.copy(graph)), variables[0].node.attrs["value"])


def test_an_assignment_keeps_a_variable():
    v, other = tp.Variable(1.0, name="v"), tp.Variable(10.0)
    step = tp.group(v.assign(v + 1))
    assert state_after(replace(step, {v: other}), {}, [v, other]) == [1, 11]
    assert state_after(replace(step, {v: 3 * v}), {}, [v, other]) == [4, 10]
    with pytest.raises(ValueError, match="'v' is assigned by"):
        extract(step, [v])
    with pytest.raises(RuntimeError, match="cannot be assigned inside"):
        tp.vmap(lambda row: replace(step.node.inputs[0], {v: row}))(X)


def test_a_statistic_that_becomes_an_input_is_no_longer_updated(graph):
    _, loss = normalised(in_a_loop=True)
    mean, variance = (v for v in graph.variables if not v.trainable)
    with extract(loss, [mean]) as part:
        updates = tp.optim.state_updates(part[loss.name]).node.inputs
    assert [update.node.inputs[0].name for update in updates] == [variance.name]


def test_only_importing_gives_fresh_streams(graph):
    x = tp.constant(0.0)
    tp.random.uniform(())
    y = tp.identity(tp.checkpoint(lambda: x + tp.random.uniform(4, dtype="float64"))(), name="y")
    part = extract(y)
    with part:
        later = tp.random.uniform(4, dtype="float64")
    drawn = values(y)
    close(values([replace(y, {x: 0.0}), *transformed([y], x, 0.0)]), [drawn, drawn])
    close(values("y", graph=part), drawn)
    fresh = [
        import_graph(part)["y"],
        import_graph(part)["y"],
        tp.random.uniform(4, dtype="float64"),
    ]
    assert len({*np.ravel(values([y, *fresh]))}) == 16
    assert not np.any(values(later, graph=part) == drawn)


def test_imported_loops_have_capacities_of_their_own(compiled_device):
    with tp.Graph() as power:
        n, x = tp.placeholder("int64", (), name="n"), tp.Variable(1.0)
        y = tp.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] * x), (0, 1.0))[1]
        tp.identity(*tp.gradients(y, [x]), name="slope")
    slopes = [import_graph(power, {"n": trips})["slope"] for trips in (3, 50, 20)]
    assert tp.Session(device=compiled_device).run(slopes) == [3, 50, 20]
    loops = [node.attrs["loop"] for node in slopes[0].graph.nodes if node.op == "while_loop"]
    assert len(set(loops)) == 3


def test_a_part_does_not_keep_its_source_alive():
    with tp.Graph() as whole:
        x = tp.Variable(X)
        part = extract(tp.gradients(tp.sum(tp.sin(x)), [x]))
    source = weakref.ref(whole)
    del whole, x
    gc.collect()
    assert source() is None and {n.gradient_of.op for n in part.nodes if n.gradient_of} >= {"sin"}


def test_nodes_keep_their_declaration_of_an_op():
    scaled = tp.registry.declare_op("scaled_in_an_edit", compute=lambda x: 2 * x)
    x = tp.placeholder("float64", (None,))
    y = scaled(x)
    tp.registry.declare_op("scaled_in_an_edit", compute=lambda x: 3 * x)
    close(values(replace(y, {x: X})), 2 * X)
