"""The web page in Chromium: gradient rules, and links into bodies and to gradients."""

import copy
import pickle

import numpy as np
import pytest
from viewer_models import convolutions, loops
from viewer_support import data_of, find, follow, item, links, rule

import tensorplay as tp


def test_a_rule_has_the_nodes_own_attributes(show, graph):
    x = tp.placeholder("float32", (2, 9, 9, 3))
    for axis in (3, 2):
        tp.nn.softmax(x, axis=axis)
    page = show(graph)
    for name, axis in (("softmax_1", 3), ("softmax_2", 2)):
        find(page, name)
        assert f"for x: y * (g - sum(g * y, axis=({axis},), keepdims=True))" in rule(page)

    page = show(convolutions())
    find(page, "conv2/conv2d_1")
    strided = rule(page)
    assert "y = conv2d(x, kernel, stride=(2, 2)" in strided
    assert "stride=(2, 2)" in strided.partition("for x:")[2]
    find(page, "conv1/conv2d_1")
    assert "stride=(2, 2)" not in rule(page)


def test_a_long_rule_is_marked_where_it_is_cut_and_unfolds_to_the_whole(show, graph):
    def step(carry, _):
        for _ in range(20):
            carry = tp.sin(carry)
        return carry, None

    tp.scan(step, tp.placeholder("float32", ()), length=2)
    page = show(graph)
    find(page, "scan_1")
    assert page.locator("#panel summary").all_text_contents()[-1].rstrip().endswith("…")
    whole = rule(page)
    assert "…" not in whole and whole.count("(") == whole.count(")") and whole.count("cos(") == 20


def test_a_loops_rule_is_that_of_its_own_body(show, graph):
    w, xs = tp.placeholder("float32", (), name="w"), tp.placeholder("float32", (5,))
    tp.scan(lambda c, row: (tp.sin(c * w) + row, None), xs[0], xs)
    page = show(graph)
    find(page, "scan_1")
    for line in (
        "next_carry = sin(carry * w) + row",
        "for carry: g_next_carry * cos(carry * w) * w",
        "for row: g_next_carry",
        "for w, summed over trips: g_next_carry * cos(carry * w) * carry",
    ):
        assert line in rule(page).splitlines()


def test_rows_and_carries_lead_into_a_body_and_results_lead_out(show):
    page = show(loops())
    find(page, "rows")
    assert follow(page, "Enters a body as", "scan_1") == "scan_1:body:row"
    assert page.text_content(".selected .title") == "row"
    assert follow(page, "Read by") == "scan_1:body:add_1"
    assert "reshape_2 + row" in page.inner_text("#panel")
    find(page, "scan_1:body:row")
    assert follow(page, "A row of") == "rows"

    find(page, "start")
    assert follow(page, "Enters a body as") == "scan_1:body:carry"
    assert links(page, "Starts as") == ["start"]
    assert follow(page, "On later trips it is") == "scan_1:body:cond_1"
    assert links(page, "A result of") == ["scan_1"]
    assert links(page, "Read after the body by")[:2] == ["max_1", "while_loop_1"]
    find(page, "mean_1")
    assert links(page, "From inside a body") == ["scan_1:body:sum_2"]
    find(page, "while_loop_1")
    roles = [f"while_loop_1:body:{role}" for role in ("trip", "condition", "carry")]
    assert links(page, "Its body's parameters") == roles


@pytest.mark.parametrize("is_saved", [False, True])
def test_a_weight_links_to_its_gradient_and_back(is_saved, show, graph, tmp_path):
    # They have one shape and one reader, so only the record tells whose gradient is whose.
    weights = [tp.Variable(np.eye(3, dtype="float32"), name=name) for name in ("left", "right")]
    gradients = tp.gradients(tp.sum(weights[0] @ weights[1]), weights)
    graph.save(tmp_path / "graph.tpg")
    page = show(tp.Graph.load(tmp_path / "graph.tpg") if is_saved else graph)
    for weight, gradient in zip(weights, gradients, strict=True):
        find(page, weight.name)
        assert follow(page, "Its gradient") == gradient.name
        assert follow(page, "The gradient of") == weight.name


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_copy_keeps_the_links_to_gradients_that_were_not_taken_back(copied, graph):
    x = tp.placeholder("float32", (3,), name="x")
    y = tp.scan(lambda c, row: (tp.sin(c * row), None), x[0], x)[0]
    # It builds a gradient, and keeps only that one's derivative.
    tp.hessian(y, x)
    (gradient,) = tp.gradients(y, [x])
    data = data_of(copied(graph))
    names = [node["name"] for node in data["nodes"]]
    pairs = [(names[a], names[b]) for link, a, b in data["links"] if link == "gradient"]
    assert pairs == [("x", gradient.name)]


def test_a_node_in_a_body_links_to_its_gradient_and_back(show):
    page = show(loops())
    for name, op in [
        ("scan_1:body:tanh_1", "subtract"),
        ("scan_1:body:cond_1:true:sin_1", "cos"),
        ("scan_1:body:cond_1:false:cos_1", "negative"),
        ("while_loop_1:body:multiply_1", "multiply_1"),
    ]:
        find(page, name)
        assert follow(page, "Its gradient nodes", op).startswith("gradients/")
        assert follow(page, "Part of the gradient of") == name
    find(page, "scan_1:body:add_1")
    assert follow(page, "The gradient of its body") == "gradients/scan_2"
    assert links(page, "Part of the gradient of") == ["scan_1"]


def test_a_long_body_keeps_its_parameters_and_its_links(show, graph):
    def step(carry, row):
        for _ in range(120):
            carry = carry + row
        return carry, None

    x = tp.placeholder("float32", (3,))
    tp.gradients(tp.scan(step, x[0], x)[0], x)
    page = show(graph)
    find(page, "scan_1:body:add_60")
    assert all(item(page, f"scan_1{end}").count() for end in (":body:carry", ":body:row"))
    assert follow(page, "The gradient of its body").startswith("gradients/scan")


def twice(x):
    return tp.sin(tp.sin(x))


def with_table(x):
    def step(table, i):
        return table.at[i].set(twice(table[i])), None

    return tp.scan(step, tp.broadcast_to(x, (5000,)), tp.arange(3))[0]


BODIES = {
    "scan": lambda x: tp.scan(lambda c, _: (twice(c), None), x, length=3)[0],
    "while_loop": lambda x: tp.while_loop(lambda c: c > 0.5, twice, x),
    "cond": lambda x: tp.cond(x > 0, twice, twice, x),
    "checkpoint": lambda x: tp.checkpoint(twice)(x),
    "nested": lambda x: tp.while_loop(lambda c: c > 0.5, BODIES["cond"], x),
    "residuals": with_table,
}


@pytest.mark.parametrize("kind", BODIES)
def test_equal_nodes_of_one_line_each_have_their_own_gradient_nodes(kind, graph):
    x = tp.placeholder("float32", ())
    tp.gradients(tp.sum(BODIES[kind](x)), x)
    data = data_of(graph)
    nodes = data["nodes"]
    sines = [i for i, node in enumerate(nodes) if (node["op"], node["role"]) == ("sin", "forward")]
    pairs = [(a, b) for link, a, b in data["links"] if link == "rule" and nodes[b]["op"] == "cos"]
    assert sorted(a for a, _ in pairs) == sines
    # In each body the sweep meets the second sine first.
    cosines = [b for _, b in sorted(pairs)]
    assert all(a > b for a, b in zip(cosines[::2], cosines[1::2], strict=True))


def test_a_page_changes_no_graph_and_runs_no_custom_gradient(graph):
    calls = []

    @tp.custom_gradient
    def doubled(x):
        return 2 * x, lambda g: calls.append(g) or g

    x = tp.placeholder("float32", (3,))
    tp.scan(lambda c, row: (doubled(c) + row, None), x[0], x)
    size, made = len(graph), len(calls)
    assert any("doubled" in lines[0] for lines in data_of(graph)["rules"])
    assert (len(graph), len(calls)) == (size, made)


def test_rules_stay_short_where_a_body_reads_each_value_twice(graph):
    def squarings(x):
        for _ in range(60):
            x = x * x
        return x

    x = tp.placeholder("float32", ())
    tp.scan(lambda c, _: (tp.cond(c > 0, squarings, tp.sin, c), None), x, length=2)
    assert sum(len(line) for lines in data_of(graph)["rules"] for line in lines) < 200_000


def test_a_page_says_where_it_leaves_rules_out(graph, monkeypatch):
    monkeypatch.setattr("tensorplay.inspect.viewer.rules._MOST_RULES", 3)
    x = tp.placeholder("float32", (9,))
    for start in range(6):
        x[start + 1 :]
    data = data_of(graph)
    shown = [data["rules"][node["rule"]][0] for node in data["nodes"][1:]]
    assert [text.startswith("(no formula: ") for text in shown] == [False] * 2 + [True] * 4
