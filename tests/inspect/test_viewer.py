"""The web page in Chromium: moving about, searching, and what is drawn."""

import itertools

import pytest
from support import HOSTILE_NAMES, ROOT, small_model
from viewer_models import convolutions, loops
from viewer_support import (
    assert_centred,
    box,
    canvas,
    find,
    follow,
    heading,
    is_inside,
    item,
    resize,
    smallest_text,
    wait_until,
)

import tensorplay as tp


def test_folding_search_and_the_panel(show):
    graph = small_model()
    page = show(graph)
    page.click("#fold")
    folded = page.locator(".node").count()
    page.locator(".folded", has_text="hidden").click()
    assert page.locator(".node").count() > folded
    page.locator(".open .handle", has_text="hidden").click()
    assert page.locator(".node").count() == folded

    find(page, "hidden/tanh_1")
    panel = page.inner_text("#panel")
    source = graph["hidden/tanh_1"].node.source
    for part in (
        "float32('batch', 32)",
        "tanh(hidden/add_1)",
        "g * (1 - y**2)",
        f"tests/support.py:{source.line}",
        "tp.tanh(x @",
    ):
        assert part in panel
    assert page.locator(".link").count() == 1
    page.locator("#panel button", has_text="gradients/hidden/").first.click()
    assert "gradient" in page.get_attribute(".selected", "class").split()
    assert "hidden/tanh_1" in page.text_content(".linked")

    for _ in range(3):
        page.click("#unfold")
    assert page.locator(".node").count() == len(graph)
    fills = {
        page.locator(f".node.{role} rect").first.get_attribute("fill")
        for role in ("forward", "gradient", "aggregation")
    }
    assert len(fills) == 3


@pytest.mark.parametrize("model", [small_model, loops])
def test_nodes_do_not_overlap_and_edges_pass_between_them(model, show):
    page = show(model())
    while page.locator(".folded").count():
        assert_clear(page)
        page.click("#unfold")
    assert_clear(page)


def assert_clear(page):
    boxes = page.eval_on_selector_all(
        ":is(.node, .folded) > rect", "all => all.map(r => r.getBoundingClientRect().toJSON())"
    )
    for a, b in itertools.combinations(boxes, 2):
        assert (
            a["right"] <= b["left"]
            or b["right"] <= a["left"]
            or a["bottom"] <= b["top"]
            or b["bottom"] <= a["top"]
        )
    points = page.eval_on_selector_all(
        ".edge",
        """all => all.flatMap(edge => Array.from({length: 19}, (_, i) => {
            const point = edge.getPointAtLength(edge.getTotalLength() * (i + 1) / 20);
            const {x, y} = point.matrixTransform(edge.getScreenCTM());
            return [x, y];
        }))""",
    )
    assert len(points) >= 19 * (len(boxes) - 2)
    for (x, y), b in itertools.product(points, boxes):
        assert not (b["left"] + 1 < x < b["right"] - 1 and b["top"] + 1 < y < b["bottom"] - 1)


@pytest.mark.parametrize("order", [1, -1])
def test_edges_into_a_scope_do_not_cross(order, show, graph):
    feeds = [tp.placeholder("float32", (), name=name) for name in "ab"]
    with tp.name_scope("scope"):
        tp.add(*(tp.identity(x, name=f"from_{x.name}") for x in feeds[::order]))
    page = show(graph)
    a, b, from_a, from_b = (
        box(item(page, name))["x"] for name in ("a", "b", "scope/from_a", "scope/from_b")
    )
    assert (a < b) == (from_a < from_b)


def test_pan_and_zoom(show):
    page = show(small_model())
    node = page.locator(".node rect").first
    before = node.bounding_box()
    page.mouse.move(20, 300)
    page.mouse.down()
    page.mouse.move(120, 350)
    page.mouse.up()
    assert node.bounding_box()["x"] == pytest.approx(before["x"] + 100, abs=0.1)
    page.dispatch_event("#canvas", "wheel", {"deltaY": -300})
    assert node.bounding_box()["width"] > 1.5 * before["width"]


@pytest.mark.parametrize("layers", [1, 100])
def test_ten_thousand_nodes_open_folded(layers, show, graph):
    x = tp.placeholder("float32", ())
    for layer in range(layers):
        with tp.name_scope(f"layer{layer}"):
            for _ in range(10_000 // layers):
                x = tp.sin(x)
    page = show(graph)
    assert page.locator(".item").count() <= 100 and smallest_text(page) >= 9
    find(page, x.name)
    assert x.name in page.text_content(".selected")
    assert page.locator(".item").count() <= 300


def test_bodies_and_empty_graphs(show, graph):
    assert show(graph).inner_text("#count") == "0 nodes"
    x = tp.placeholder("float32", (3,))
    tp.gradients(tp.scan(lambda c, r: (tp.cond(r > 0, tp.sin, tp.cos, c), None), x[0], x)[0], x)
    page = show(graph)
    find(page, "true:sin_1")
    assert page.inner_text("#panel h2") == "scan_1:body:cond_1:true:sin_1"


def test_names_stay_text(show, graph):
    names = [name for name in HOSTILE_NAMES if name.isprintable()]
    for name in names:
        tp.sin(tp.placeholder("float32", (name,), name=name))
    page = show(graph)
    for name in names:
        find(page, name)
        assert page.text_content("#panel h2") == name
    assert (page.locator("b, img").count(), page.locator("script").count()) == (0, 2)


def test_layers_hold_their_weights_with_gradients_and_the_optimiser_beside_them(show):
    page = show(convolutions())
    layers = ["conv1", "conv2", "blocks.0", "blocks.1", "blocks.2", "head"]
    places = [box(item(page, name, ".folded.forward")) for name in layers]
    gradients, adam = box(item(page, "gradients")), box(item(page, "adam"))
    assert all(a["bottom"] < b["top"] for a, b in itertools.pairwise(places))
    assert (
        max(place["right"] for place in places)
        < gradients["left"]
        < gradients["right"]
        < adam["left"]
    )
    assert all(is_inside(place, canvas(page)) for place in [*places, gradients, adam])
    assert all(is_inside(box(item(page, f"∇ {name}")), gradients) for name in layers)
    assert page.locator(".node.input title").all_text_contents() == ["images", "labels"]
    assert smallest_text(page) >= 9

    find(page, "blocks.1.second.weight")
    assert is_inside(box(page.locator(".selected")), box(item(page, "second", ".open")))
    assert page.text_content(".selected .title") == "weight"
    find(page, "head.bias/adam/first")
    state = box(page.locator(".selected"))
    assert is_inside(state, box(item(page, "head.bias", ".open.optimiser")))
    assert is_inside(state, box(item(page, "adam")))


def test_a_layer_that_is_called_twice_keeps_the_order(show, graph):
    class Twice(tp.nn.Module):
        def __init__(self):
            self.shared, self.middle = tp.nn.Linear(4, 4), tp.nn.Linear(4, 4)

        def forward(self, x):
            return self.shared(self.middle(self.shared(x)))

    tp.identity(Twice()(tp.placeholder("float32", (2, 4), name="x")), name="y")
    page = show(graph)
    order = [box(item(page, name)) for name in ("x", "shared", "middle", "shared (call 2)", "y")]
    assert all(a["bottom"] < b["top"] for a, b in itertools.pairwise(order))
    find(page, "shared.weight")
    assert is_inside(box(page.locator(".selected")), box(item(page, "shared")))


def test_the_sums_for_a_layer_that_is_called_twice_are_with_its_gradient(show, graph):
    model = tp.nn.Sequential(tp.nn.Linear(4, 4))
    tp.gradients(model(model(tp.placeholder("float32", (2, 4)))), model.parameters())
    page = show(graph)
    find(page, "0.weight")
    assert "add_n" in follow(page, "Its gradient")
    assert is_inside(box(page.locator(".selected")), box(item(page, "∇ 0")))


def test_a_long_mask_does_not_push_the_layers_out_of_sight(show, graph):
    x = mask = tp.placeholder("float32", (4,))
    for _ in range(60):
        mask = tp.sin(mask)
    for name in ("first", "second"):
        with tp.name_scope(name):
            x = x * tp.Variable(1.0, dtype="float32") + mask
    page = show(graph)
    assert all(is_inside(box(item(page, name)), canvas(page)) for name in ("first", "second"))


@pytest.mark.parametrize("solver", ["root", "fixed_point", "ode"])
def test_a_solver_is_one_box_and_the_whole_program_is_in_sight(solver, show, graph):
    x = tp.placeholder("float64", (), name="x")
    if solver == "ode":
        y = tp.solvers.ode(lambda t, y: -y, x, [0.0, 1.0])
    else:
        y = getattr(tp.solvers, solver)(tp.cos, x)
    tp.identity(y, name="y")
    page = show(graph)
    assert all(is_inside(box(item(page, name)), canvas(page)) for name in ("x", solver, "y"))


def test_a_while_loop_leaves_no_unread_node(graph):
    y = tp.while_loop(lambda x: x > 1, tp.sqrt, tp.placeholder("float32", ()))
    assert [node for node in graph.nodes if not node.outputs[0].consumers] == [y.node]


def test_scopes_are_not_hidden_among_many_loose_nodes(show, graph):
    x = tp.placeholder("float32", ())
    for layer in range(60):
        with tp.name_scope(f"layer{layer}"):
            x = tp.cos(tp.cos(x))
        for _ in range(10):
            x = tp.sin(x)
    page = show(graph)
    assert page.locator(".folded.scope").count() == 60
    assert page.locator(".node").count() == 1


def test_the_background_clears_the_selection_and_only_a_title_folds(show):
    page = show(convolutions())
    find(page, "conv2/conv2d_1")
    scope, count = box(item(page, "conv2", ".open")), page.locator(".item").count()
    page.mouse.click(scope["left"] + 40, scope["top"] + 10, button="right")
    assert (page.locator(".selected").count(), page.locator(".item").count()) == (1, count)
    page.mouse.click(scope["left"] + 6, scope["bottom"] - 12)
    assert (page.locator(".selected").count(), page.locator(".item").count()) == (0, count)
    page.mouse.click(scope["left"] + 40, scope["top"] + 10)
    assert is_inside(box(item(page, "conv2", ".folded.forward")), canvas(page))


def test_a_narrow_window_keeps_the_centre_and_the_panel_closes(show):
    page = show(convolutions())
    find(page, "head/matmul_1")
    resize(page, 700, 600)
    assert_centred(page)
    assert page.evaluate("document.documentElement.scrollWidth") == 700
    page.click("#close")
    assert canvas(page)["width"] == 700 and not page.is_visible("#panel")
    assert_centred(page)
    page.click(".selected")
    assert page.is_visible("#panel")


def test_search_finds_lines_and_counts_its_matches(show, graph):
    page = show(convolutions())
    for query, first in [
        ("Linear", "head.weight"),
        ("self.conv2", "conv2.weight"),
        ("  'blocks.1.first' conv2d", "blocks.1/first/conv2d_1"),
        ("CROSS_entropy", "cross_entropy_1"),
    ]:
        find(page, query)
        assert heading(page) == first
    find(page, "no such thing")
    assert heading(page) == "None found"

    x = tp.placeholder("float32", (2, 3))
    for _ in range(6):
        x = tp.nn.softmax(x)
    page = show(graph)
    find(page, "softmax ")
    page.press("#search", "Enter")
    assert (page.inner_text("#position"), heading(page)) == ("2 of 6", "softmax_2")
    page.press("#search", "Shift+Enter")
    page.click("#previous")
    assert (page.inner_text("#position"), heading(page)) == ("6 of 6", "softmax_6")
    page.click("#position")
    assert heading(page) == "6 found" and page.locator("#panel button").count() == 6


def test_the_keyboard_pans_zooms_and_folds(show):
    page = show(convolutions())
    images = item(page, "images")
    before = box(images)
    for key in ("ArrowLeft", "ArrowUp"):
        page.keyboard.press(key)
    assert box(images)["x"] > before["x"] and box(images)["y"] > before["y"]
    page.keyboard.press("+")
    assert box(images)["width"] > before["width"]
    page.keyboard.press("0")
    assert box(images) == pytest.approx(before, abs=1)

    images.focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    assert item(page, "conv1", ".open").count() == 1
    page.keyboard.press("Enter")
    assert item(page, "conv1", ".open").count() == 0

    page.keyboard.press("/")
    page.keyboard.type("blocks.0/first/conv2d_1")
    for key in ("Enter", "Escape", "[", "["):
        page.keyboard.press(key)
    assert page.text_content(".selected title") == "blocks.0"
    page.keyboard.press("]")
    assert page.text_content(".selected title") == "first"
    page.keyboard.press("Escape")
    assert page.locator(".selected").count() == 0


def test_back_returns_to_the_earlier_selection(show):
    page = show(convolutions())
    find(page, "head.weight")
    gradient = follow(page, "Its gradient")
    page.go_back()
    wait_until(page, "document.querySelector('h2').textContent == 'head.weight'")
    assert_centred(page)
    page.go_forward()
    wait_until(page, f"document.querySelector('h2').textContent == {gradient!r}")


def test_a_link_from_a_scrolled_panel_shows_the_new_heading(show):
    page = show(convolutions())
    resize(page, 1000, 300)
    find(page, "conv2/conv2d_1")
    page.eval_on_selector("#panel", "panel => panel.scrollTop = panel.scrollHeight")
    assert page.locator("#panel h2").bounding_box()["y"] < 0
    assert follow(page, "Read by") == "conv2/add_1"
    assert page.locator("#panel h2").bounding_box()["y"] >= canvas(page)["top"]


def test_long_wide_and_emoji_names_fit_and_keep_their_ends(show, graph):
    family = "\N{WOMAN}\N{ZERO WIDTH JOINER}\N{GIRL}"
    names = ["a_long_name_" * 30 + "7", "W" * 80 + "8", "畳み込み層" * 20 + "九", family * 60]
    for name in names:
        with tp.name_scope(name):
            tp.sin(tp.placeholder("float32", (name,), name=name))
    page = show(graph)
    assert smallest_text(page) >= 9
    for name in names:
        find(page, f"{name}/{name}")
        assert heading(page) == f"{name}/{name}"
        assert page.eval_on_selector("#panel", "panel => panel.scrollWidth <= panel.clientWidth")
        start, end = page.text_content(".selected .title").split("…")
        assert name.startswith(start) and name.endswith(end) and len(end) > len(start)
    assert (start + end).replace(family, "") == ""
    overflowing = page.eval_on_selector_all(
        ".item text",
        "all => all.filter(t => t.getBBox().width > t.closest('.item').firstChild.getBBox().width)",
    )
    assert overflowing == []


def test_a_notebooks_frame_starts_when_it_is_first_shown(tab):
    tab.set_content(f"<div hidden>{convolutions()._repr_mimebundle_()['text/html']}</div>")
    tab.eval_on_selector("div", "div => div.hidden = false")
    frame = tab.query_selector("iframe").content_frame()
    assert is_inside(box(item(frame, "conv1", ".folded.forward")), canvas(frame))
    assert smallest_text(frame) >= 9
    find(frame, "head.bias")
    assert_centred(frame)


def test_the_page_carries_the_licence_of_its_layout_library(graph):
    licence = (ROOT / "tensorplay/inspect/viewer/dagre/LICENSE.txt").read_text()
    assert "Permission is hereby granted" in licence and licence in tp.inspect.to_html(graph)
