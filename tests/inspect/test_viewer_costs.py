"""The web page in Chromium, with a profile or a plan."""

import colorsys
import re

import numpy as np
import pytest
from support import unique
from viewer_support import find, item, links

import tensorplay as tp
from tensorplay.cli.main import main
from tensorplay.runtime.profile import Profile, ProfiledKernel


def lightness(locator):
    colour = locator.locator("rect").first.evaluate("rect => getComputedStyle(rect).fill")
    return colorsys.rgb_to_hls(*(int(part) / 255 for part in re.findall(r"\d+", colour)))[1]


def marked(page, badge):
    return set(page.locator(f".node:has(.badge.{badge}) > title").all_text_contents())


@pytest.fixture
def model(graph):
    on_host = tp.registry.declare_op(unique("rounded"), compute=np.round)
    x = tp.placeholder("float32", ("batch", 64), name="x")
    with tp.name_scope("layer"):
        hidden = tp.tanh(x @ tp.Variable(np.ones((64, 512), "float32"), name="weight"))
    return x, on_host(tp.sum(hidden, axis=1))


def test_a_profile_shades_nodes_and_scopes_by_time(show, graph, model):
    product, tanh, total = (graph[n].node for n in ("layer/matmul_1", "layer/tanh_1", "sum_1"))
    kernels = [
        ProfiledKernel("kernel0", [product, tanh], 1, 0.006),
        ProfiledKernel("kernel1", [total], 1, 0.003),
        ProfiledKernel("host", [model[1].node], 1, 0.001),
    ]
    page = show(graph, profile=Profile(kernels, []))
    shades = [lightness(item(page, name)) for name in (product.name, "sum_1", model[1].name, "x")]
    assert shades == sorted(set(shades))
    assert marked(page, "host") == {model[1].name}
    assert links(page, "The slowest nodes")[0].split() == [product.name, "6", "ms", "·", "60%"]
    find(page, tanh.name)
    assert "In kernel0: 6 ms" in page.inner_text("#panel")
    assert links(page, "Fused with") == [product.name]
    page.click("#fold")
    assert "6 ms · 60%" in item(page, "layer").text_content()
    page.select_option("#shading", "")
    assert "3 nodes" in item(page, "layer").text_content() and "forward" in page.inner_text(
        "#legend"
    )


def test_a_plan_shades_by_memory_and_marks_the_peak_and_the_host(show, graph, model):
    x, y = model
    plan = tp.Session(graph).plan(y, {x: np.ones((10, 64))})
    page = show(graph, plan=plan)
    assert marked(page, "peak") == {held.node.name for held in plan.alive_at_peak if held.node}
    assert marked(page, "host") == {y.name}
    assert lightness(item(page, "layer/weight")) < lightness(item(page, "x")) < 1
    find(page, "layer/weight")
    assert "Alive at the peak: 128 KiB" in page.inner_text("#panel")


def test_the_command_line_profiles_a_file_with_a_loop_and_indices(show, graph, tmp_path):
    ids = tp.placeholder("int64", ("batch",), name="ids")
    rows = tp.Variable(np.ones((3, 4), "float32"), name="table")[ids]
    tp.scan(lambda c, row: (tp.tanh(c + row), None), tp.zeros(4), rows)
    file, output = str(tmp_path / "graph.tpg"), tmp_path / "graph.html"
    graph.save(file)
    for flag, measures in (("--plan", ["memory"]), ("--profile", ["time", "memory"])):
        main(["view", file, flag, "--size", "batch=32", "-o", str(output)])
        page = show(output)
        assert page.locator("#shading option").all_text_contents()[1:] == [
            f"Shade by {measure}" for measure in measures
        ]
        assert links(
            page, "The slowest nodes" if flag == "--profile" else "The largest at the peak"
        )
    find(page, "gather_1")
    assert "Alive at the peak: 512 B" in page.inner_text("#panel")


def test_a_run_that_does_not_fit_is_refused(graph, model, tmp_path, capsys):
    x, y = model
    plan = tp.Session(graph).plan(y, {x: np.ones((10, 64))})
    with pytest.raises(ValueError, match="another graph"):
        tp.inspect.to_html(tp.Graph(), plan=plan)
    with pytest.raises(TypeError, match="what session.profile returns, not a Plan"):
        tp.inspect.view(graph, tmp_path / "graph.html", profile=plan)
    for options, message in [
        (["--plan", "--format", "dot"], "only the web page"),
        (["--size", "3"], "for --plan or --profile"),
    ]:
        assert main(["view", "graph.tpg", *options]) != 0
        assert message in capsys.readouterr().err
    assert list(tmp_path.iterdir()) == []
