"""What the tests of the web page do with it, and read from it."""

import json
import re
import time

import tensorplay as tp

# In seconds. Only a test that fails waits so long, and a busy machine must not make one fail.
PATIENCE = 300


def data_of(graph, **options):
    """What the graph's page is given to show."""
    page = tp.inspect.to_html(graph, **options)
    return json.loads(re.search(r'type="application/json">(.*?)</script>', page)[1])


def find(page, name):
    page.fill("#search", name)
    page.press("#search", "Enter")


def heading(page):
    return page.inner_text("#panel h2")


def _section(page, title):
    return page.locator(f'#panel h3:text-is("{title}") + div button')


def links(page, title):
    """The names that the panel lists under a heading."""
    return _section(page, title).all_inner_texts()


def follow(page, title, name=None):
    """Click a link under a heading, by default its only one, and give the name that it led to."""
    _section(page, title).filter(has_text=name).click()
    return heading(page)


def rule(page):
    """The selected node's gradient rule, with every long line unfolded."""
    for summary in page.locator("#panel summary").all():
        summary.click()
    text = page.inner_text("#panel").partition("GRADIENT RULE")[2]
    return re.split(r"\n[A-Z' ]+\n", text)[0]


def item(page, name, kind=".item"):
    """The box of a node by its full name, or of a group by its label."""
    whole = re.compile(f"^{re.escape(name)}$".replace("/", r"\/"))
    return page.locator(kind).filter(has=page.locator("title", has_text=whole))


def box(locator):
    """The place of an item on the screen."""
    return locator.locator("rect").first.evaluate("rect => rect.getBoundingClientRect().toJSON()")


def is_inside(inner, outer):
    return (
        outer["left"] <= inner["left"] <= inner["right"] <= outer["right"]
        and outer["top"] <= inner["top"] <= inner["bottom"] <= outer["bottom"]
    )


def canvas(page):
    return page.locator("#canvas").evaluate("canvas => canvas.getBoundingClientRect().toJSON()")


def settle(page):
    """Wait until the page has been drawn again."""
    page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")


def wait_until(page, condition):
    """Ask the page, each time that it has been drawn, until some JavaScript gives true."""
    end = time.monotonic() + PATIENCE
    while not page.evaluate(condition):
        assert time.monotonic() < end, condition
        settle(page)


def assert_centred(page):
    wait_until(
        page,
        """() => {
            const [a, b] = [".selected > rect", "#canvas"].map(
                name => document.querySelector(name).getBoundingClientRect());
            const right = a.left + a.right - b.left - b.right;
            return Math.hypot(right, a.top + a.bottom - b.top - b.bottom) / 2 < 1;
        }""",
    )


def resize(page, width, height):
    page.set_viewport_size({"width": width, "height": height})
    wait_until(page, f"innerWidth == {width} && innerHeight == {height}")


def smallest_text(page):
    """The least size in pixels, as drawn, of any text in the scene."""
    return page.locator("#scene text").evaluate_all(
        "all => Math.min(...all.map(t => parseFloat(getComputedStyle(t).fontSize) * t.getCTM().a))"
    )
