"""The web page, in Chromium."""

import os
import shutil

import pytest
from playwright.sync_api import sync_playwright
from support import HOSTILE_NAMES, small_model

import tensorplay as tp


@pytest.fixture(scope="module")
def browser():
    path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a graph's page. It must raise no error, and ask for nothing but itself."""
    page, complaints, requests = browser.new_page(offline=True), [], set()
    page.on("pageerror", lambda error: complaints.append(error))
    page.on("console", lambda message: complaints.append(message.text))
    page.on("request", lambda request: requests.add(request.url))

    def opened(graph):
        page.goto(tp.inspect.view(graph, tmp_path / "graph.html").as_uri())
        return page

    yield opened
    page.close()
    assert (complaints, len(requests)) == ([], 1)


def find(page, name):
    page.fill("#search", name)
    page.press("#search", "Enter")


def test_folding_search_and_the_panel(show):
    graph = small_model()
    page = show(graph)
    page.click("#fold")
    folded = page.locator(".node").count()
    page.locator(".folded", has_text="hidden").click()
    assert page.locator(".node").count() > folded
    page.locator(".open text", has_text="hidden").click(force=True)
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


def test_nodes_do_not_overlap(show):
    page = show(small_model())
    for _ in range(3):
        page.click("#unfold")
    boxes = page.eval_on_selector_all(
        ".node rect", "all => all.map(r => r.getBoundingClientRect().toJSON())"
    )
    for number, a in enumerate(boxes):
        for b in boxes[:number]:
            assert (
                a["right"] <= b["left"]
                or b["right"] <= a["left"]
                or a["bottom"] <= b["top"]
                or b["bottom"] <= a["top"]
            )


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
    assert page.locator(".item").count() <= 100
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
