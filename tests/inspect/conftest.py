"""Chromium, for the tests of the web page."""

import os
import shutil
from pathlib import Path

import pytest
from viewer_support import PATIENCE

import tensorplay as tp


@pytest.fixture(scope="module")
def browser():
    # The other tests of this folder also run where Playwright is not installed.
    from playwright.sync_api import sync_playwright

    path = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    if path is None:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("Chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, timeout=PATIENCE * 1000)


@pytest.fixture
def tab(browser):
    """An empty page with no network."""
    page = browser.new_page(offline=True, viewport={"width": 1400, "height": 900})
    page.set_default_timeout(PATIENCE * 1000)
    yield page
    page.close()


@pytest.fixture
def show(tab, tmp_path):
    """Opens a graph's page, or a file. It must raise no error, and ask for nothing but itself."""
    complaints, requests = [], set()
    tab.on("pageerror", lambda error: complaints.append(error))
    tab.on("console", lambda message: complaints.append(message.text))
    tab.on("request", lambda request: requests.add(request.url))

    def opened(graph, **options):
        is_file = isinstance(graph, Path)
        path = graph if is_file else tp.inspect.view(graph, tmp_path / "graph.html", **options)
        tab.goto(path.as_uri())
        return tab

    yield opened
    assert (complaints, len(requests)) == ([], 1)
