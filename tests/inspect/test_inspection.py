"""Summaries, exports, differences, profiles, and their commands."""

import json
import re
import sys
import xml.etree.ElementTree as ET

import networkx
import numpy as np
import pytest
from support import HOSTILE_NAMES, here, small_model, unique
from viewer_support import data_of

import tensorplay as tp
from tensorplay.cli.main import main
from tensorplay.inspect import diff, summary


def test_summary_figures(graph):
    x = tp.placeholder("float32", ("batch", 100), name="x")
    with tp.name_scope("layer"):
        w = tp.Variable(np.ones((100, 300), "float32"), name="w")
        y = tp.identity(tp.tanh(x @ w), name="y")
    tp.Variable(0, trainable=False)
    spectrum = tp.fft.fft(y[0, :17], 131)
    found = summary(graph, y, sizes={"batch": 50})
    assert (found.parameters, found.ops["tanh"], found.scopes["layer"]) == (30000, 1, 4)
    assert found.plan.flops == 2 * 50 * 100 * 300 + 50 * 300
    alive = [(held.node.name, held.bytes) for held in found.plan.alive_at_peak]
    assert alive[:3] == [("layer/w", 120000), ("layer/tanh_1", 60000), ("x", 20000)]
    with tp.Session() as session:
        session.run(y, {x: np.ones((50, 100))})
    assert found.plan.peak_bytes == session.peak_bytes
    text = str(summary(graph))
    for part in ("30,000 trainable", "batch = 1", "FLOPs", "Alive at the peak", "Host nodes"):
        assert part in text
    assert summary(graph).plan.host_nodes[0].op == "fft" and spectrum.graph is graph


def test_gradients_leave_no_unused_terms_to_be_counted(graph):
    x, w = tp.placeholder("float32", (8, 8)), tp.Variable(np.ones((8, 8), "float32"))
    tp.gradients(x @ w, w)
    assert summary(graph).ops["matmul"] == 2


def test_a_summary_survives_what_cannot_be_planned(graph):
    v = tp.Variable(1.0)
    v.assign(v * 2), v.assign(v * 3)
    assert summary(graph).plan.flops == 2
    tp.placeholder("float32", (None,)).reshape(2, 3)
    assert "No run is planned: cannot reshape" in summary(graph)
    assert summary(graph, sizes=6).plan is not None
    assert "0 nodes" in summary(tp.Graph())


def test_networkx_and_graphml():
    graph = small_model()
    exported = tp.inspect.to_networkx(graph)
    assert list(exported) == [node.name for node in graph.nodes]
    assert exported.number_of_edges() == sum(len(node.inputs) for node in graph.nodes)
    assert exported.has_edge("x", "hidden/matmul_1")
    assert set(networkx.get_node_attributes(exported, "role").values()) == {
        "input",
        "constant",
        "forward",
        "gradient",
        "aggregation",
    }
    with graph:
        tp.scan(lambda c, r: (c + r, None), graph["x"][0], graph["x"])
    whole = networkx.parse_graphml(tp.inspect.to_graphml(graph, bodies=True))
    assert networkx.is_directed_acyclic_graph(whole)
    assert whole.nodes["scan_1:body:add_1"]["op"] == "add"


@pytest.mark.parametrize("name", HOSTILE_NAMES)
def test_names_stay_text(name, graph):
    with tp.name_scope(name):
        tp.identity(tp.placeholder("float32", (name,), name="x"), name="y")
    tp.constant(1.0, name=name)
    shown = name if name.isprintable() else repr(name)[1:-1]
    picture = ET.fromstring(tp.inspect.to_svg(graph))
    texts = [element.text for element in picture.iter() if element.tag.endswith("}text")]
    assert {shown, f"{shown}/x"} <= set(texts)
    assert not [element for element in picture.iter() if element.tag.endswith(("}b", "}script"))]
    assert shown in networkx.parse_graphml(tp.inspect.to_graphml(graph))
    assert tp.inspect.to_html(graph, title=name).count("</script>") == 2
    for report in (summary(graph), diff(graph, tp.Graph())):
        assert all(line.isprintable() for line in str(report).split("\n"))


def test_notebooks_get_a_picture_or_the_viewer(graph, monkeypatch):
    x = tp.constant(1.0)
    assert "<svg" in graph._repr_mimebundle_()["image/svg+xml"]
    for _ in range(200):
        x = tp.sin(x)
    assert graph._repr_mimebundle_()["text/html"].startswith("<iframe")
    monkeypatch.setitem(sys.modules, "pygraphviz", None)
    with pytest.raises(ImportError, match="pip install pygraphviz"):
        tp.inspect.to_svg(graph)


def chain(insert=False, scale=2.0, inner=tp.sin, dtype="float32"):
    with tp.Graph() as graph:
        x = tp.placeholder(dtype, (3,), name="x")
        h = tp.tanh(tp.tanh(x) if insert else x) * np.full(100, scale)[:3]
        tp.identity(tp.tanh(tp.cond(True, inner, tp.exp, h)), name="y")
    return graph


def test_diff():
    assert not diff(chain(), chain())
    inserted = diff(chain(), chain(insert=True))
    assert (len(inserted.added), inserted.removed, len(inserted.changed)) == (1, {}, 1)
    assert list(diff(chain(), chain(scale=3.0)).changed) == ["constant_1"]
    inside = diff(chain(), chain(inner=tp.cos))
    assert (list(inside.removed), list(inside.added)) == (
        ["cond_1:true:sin_1"],
        ["cond_1:true:cos_1"],
    )
    assert "~ x: outputs float32(3,) -> float64(3,)" in str(diff(chain(), chain(dtype="float64")))


def test_diff_knows_variables_by_name():
    graphs = [tp.Graph(), tp.Graph()]
    for graph, values in zip(graphs, [(1.0, 2.0), (2.0, 1.0)], strict=True):
        with graph:
            list(map(tp.Variable, values))
    assert list(diff(*graphs).changed) == ["variable_1", "variable_2"]


def test_a_profile_leads_to_lines_and_changes_nothing(device, tmp_path):
    w, noise = tp.Variable(np.eye(200)), tp.random.normal()
    product, line = tp.tanh(w @ w + noise), here()
    looped, _ = tp.scan(lambda c, _: (tp.sin(c), None), product, length=7)
    step = tp.group(w.assign(product), tp.fft.fft(looped[0, :17], 131))
    with tp.Session(device=device, seed=0) as session:
        profile = session.profile(step, repeats=2)
        assert np.array_equal(session.run(w), np.eye(200))
        assert session.run(noise) == tp.Session(device=device, seed=0).run(noise)
    by_op = {node.op: kernel for kernel in profile.kernels for node in kernel.nodes}
    assert line in map(str, by_op["matmul"].sources)
    assert (by_op["sin"].calls, "tanh" in by_op) == (7, True)
    assert "fft" in [kernel.ops for kernel in profile.kernels if kernel.name == "host"]
    assert by_op["matmul"].seconds > 0
    assert line in profile.table(None)
    profile.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert len(events) == sum(kernel.calls for kernel in profile.kernels)
    assert [e["ts"] for e in events] == sorted(e["ts"] for e in events)


def test_a_plans_source_can_be_read(compiled_device):
    x = tp.placeholder("float32", (64,))
    plan = tp.Session(device=compiled_device).plan(tp.sqrt(x))
    start = {"cpu": "define void @kernel0", "opencl": "void kernel0("}[compiled_device]
    assert start in plan.source and "sqrt" in plan.kernels[0].source


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    chain().save("a.tpg")
    chain(insert=True).save("b.tpg")
    (tmp_path / "text").write_text("nothing of the kind, and longer than a header")
    return tmp_path


def test_commands_on_files(files, capsys):
    def output(*arguments, status=0):
        assert main(arguments) == status
        return capsys.readouterr().out

    assert "Nodes by op" in output("inspect", "a.tpg")
    assert json.loads(output("inspect", "a.tpg", "--json", "--fetch", "y"))["ops"]["tanh"] == 2
    assert "define void" in output("inspect", "a.tpg", "--source")
    assert output("view", "a.tpg", "--format", "dot").startswith("digraph")
    for suffix, start in {"html": "<!DOCTYPE", "svg": "<?xml", "graphml": "<graphml"}.items():
        output("view", "a.tpg", "-o", f"out.{suffix}")
        assert (files / f"out.{suffix}").read_text().startswith(start)
    assert "1 added" in output("diff", "a.tpg", "b.tpg")
    output("diff", "a.tpg", "b.tpg", "--exit-code", status=1)
    assert "the same" in output("diff", "a.tpg", "a.tpg", "--exit-code")


@pytest.mark.parametrize(
    "line",
    [
        *("", "nonsense", "ops no_such_op", "ops s", "ops --status odd", "ops --provider nobody"),
        *("check no_such_op", "check sin --device tpu", "ops --import no_such_module"),
        *("inspect", "inspect absent", "inspect .", "inspect text", "inspect a.tpg --fetch z"),
        *("inspect a.tpg --size n=3", "inspect a.tpg --size big", "diff a.tpg text"),
        *(
            "view a.tpg -o out.png",
            "view a.tpg -o absent/out.html",
            "view a.tpg -o a.tpg --format dot",
        ),
    ],
)
def test_bad_input_gets_one_line(line, files, capsys):
    try:
        status = main(line.split())
    except SystemExit as exit:
        status = exit.code
    assert status != 0
    assert re.fullmatch(r"tensorplay.*: .+\n", capsys.readouterr().err)


@pytest.mark.parametrize("command", ["ops", "check", "inspect", "view", "diff"])
def test_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: tensorplay {command}" in capsys.readouterr().out


@pytest.mark.parametrize("count", [1, 2, 3])
def test_the_viewer_has_the_rule_of_an_op_that_fails_on_its_example(count, graph):
    op = tp.registry.declare_op(
        unique("sixth"),
        expand=lambda *xs: xs[0] * xs[-1][5],
        infer=lambda *xs: xs[0],
        samples=lambda draw: [tp.registry.sample(*(draw() for _ in range(count)))],
    )
    op(*[tp.ones(6)] * count)
    data = data_of(graph)
    lines = data["rules"][data["nodes"][-1]["rule"]]
    assert [line.split()[0] for line in lines] == ["y", *["for"] * count]


def test_the_viewer_shows_an_op_whose_rule_fails(graph):
    op = tp.registry.declare_op(name := unique("broken"), compute=np.floor)
    tp.registry.register_gradient(name)(lambda node, g: 1 / 0)
    op(tp.ones(6))
    assert "(no formula: ZeroDivisionError" in tp.inspect.to_html(graph)
