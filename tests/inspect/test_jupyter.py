"""A graph's picture in a real JupyterLab, which the test starts on loopback."""

import json
import os
import secrets
import subprocess
import sys
import time

import pytest
from playwright.sync_api import expect
from support import ROOT
from viewer_support import (
    PATIENCE,
    assert_centred,
    box,
    canvas,
    find,
    heading,
    is_inside,
    item,
    settle,
    wait_until,
)

pytestmark = pytest.mark.slow

MODELS = "from viewer_models import convolutions, loops\n"
# The test makes this file once the output is out of sight.
WAIT = "import os, time\nwhile not os.path.exists('go'): time.sleep(0.1)\n"
SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False}
}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Its folder and its address. It reads no settings of the user's, and writes none."""
    home = tmp_path_factory.mktemp("jupyter")
    for plugin, values in SETTINGS.items():
        path = home / "config/lab/user-settings" / f"{plugin.replace(':', '/')}.jupyterlab-settings"
        path.parent.mkdir(parents=True)
        path.write_text(json.dumps(values))
    folders = {
        f"JUPYTER_{name}_DIR": str(home / name.lower()) for name in ("CONFIG", "DATA", "RUNTIME")
    }
    environment = folders | {
        "IPYTHONDIR": str(home / "ipython"),
        "JUPYTER_TOKEN": secrets.token_hex(16),
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "tests/inspect")]),
    }
    options = [
        "--no-browser",
        "--allow-root",
        "--ip=127.0.0.1",
        "--port=0",
        "--expose-app-in-browser",
        "--LabApp.extension_manager=readonly",
    ]
    command = [sys.executable, "-m", "jupyterlab", *options]
    with subprocess.Popen(command, cwd=home, env=os.environ | environment) as process:
        try:
            record, end = home / f"runtime/jpserver-{process.pid}.json", time.monotonic() + PATIENCE
            while not (record.exists() and record.read_text().endswith("}")):
                assert process.poll() is None and time.monotonic() < end
                time.sleep(0.1)
            yield home, json.loads(record.read_text())
        finally:
            process.terminate()


@pytest.fixture
def run_cell(server, browser, request):
    """Opens a new notebook of one cell, and starts that."""
    (home, address), name = server, f"{request.node.name}.ipynb"
    page, errors = browser.new_page(viewport={"width": 1500, "height": 1000}), []
    page.set_default_timeout(PATIENCE * 1000)
    page.on("pageerror", lambda error: errors.append(error.stack))

    def run(code):
        cell = {
            "cell_type": "code",
            "source": code,
            "metadata": {},
            "outputs": [],
            "execution_count": None,
        }
        kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
        notebook = {"cells": [cell], "metadata": kernel, "nbformat": 4, "nbformat_minor": 4}
        (home / name).write_text(json.dumps(notebook))
        page.goto(f"{address['url']}lab/tree/{name}?reset&token={address['token']}")
        context = "window.jupyterapp?.shell.currentWidget?.sessionContext"
        page.wait_for_function(f"{context}?.session?.kernel?.status == 'idle'")
        command(page, "notebook:run-all-cells")
        return page

    yield run
    page.close()
    assert [error for error in errors if "srcdoc" in error] == []


def command(page, name):
    page.evaluate("name => void jupyterapp.commands.execute(name)", name)


def hide(page):
    """Put another tab in front of the notebook."""
    command(page, "launcher:create")
    page.wait_for_function("jupyterapp.shell.currentWidget?.title.label == 'Launcher'")
    assert page.evaluate("!document.querySelector('.jp-Notebook').checkVisibility()")


def reveal(page):
    page.locator("#jp-main-dock-panel .lm-TabBar-tab", has_text=".ipynb").click()


def viewer(page):
    frame = page.wait_for_selector(".jp-OutputArea iframe").content_frame()
    frame.wait_for_selector(".item")
    settle(frame)
    return frame


def test_a_small_graph_is_a_picture_and_a_wide_one_is_the_viewer(run_cell):
    small = "import tensorplay as tp\ndisplay(tp.sin(tp.placeholder('float32', (3,))).graph)\n"
    page = run_cell(MODELS + small + "loops()")
    assert item(viewer(page), "scan_1", ".forward").is_visible()
    hide(page)
    page.set_viewport_size({"width": 800, "height": 700})
    reveal(page)
    picture = page.locator(".jp-RenderedSVG img")
    expect(picture).to_have_count(1, timeout=PATIENCE * 1000)
    expect(picture).to_be_in_viewport(ratio=1, timeout=PATIENCE * 1000)
    assert picture.bounding_box()["width"] > 100


def test_the_viewer_keeps_its_place_when_hidden_and_resized(run_cell):
    page = run_cell(MODELS + "convolutions()")
    frame = viewer(page)
    find(frame, "head/matmul_1")
    assert_centred(frame)
    wide = canvas(frame)["width"]
    hide(page)
    page.set_viewport_size({"width": 1000, "height": 900})
    reveal(page)
    frame = viewer(page)
    wait_until(frame, f"canvas.clientWidth < {wide}")
    assert_centred(frame)
    assert heading(frame) == "head/matmul_1"


def test_a_viewer_that_arrives_while_hidden_shows_the_layers(run_cell, server):
    page = run_cell(MODELS + WAIT + "convolutions()")
    hide(page)
    (server[0] / "go").touch()
    page.wait_for_selector(".jp-OutputArea iframe", state="attached")
    reveal(page)
    frame = viewer(page)
    assert is_inside(box(item(frame, "conv1", ".folded.forward")), canvas(frame))
