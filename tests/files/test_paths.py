"""Every path that a user hands to the library or its command line."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import safetensors.numpy

import tensorplay as tp
from tensorplay.cli.main import main


@pytest.fixture
def home(tmp_path, monkeypatch):
    """An empty home folder, which is not the working folder."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    return tmp_path / "home"


@pytest.mark.parametrize("spelling", [str, Path])
def test_a_tilde_is_the_home_folder(graph, home, spelling):
    w, session = tp.Variable([1.0, 2], name="w"), tp.Session(device="reference")
    session.save(spelling("~/model.safetensors"))
    assert safetensors.numpy.load_file(home / "model.safetensors")["w"].tolist() == [1, 2]
    safetensors.numpy.save_file({"w": np.array([3.0, 4])}, home / "model.safetensors")
    session.restore(spelling("~/model.safetensors"))
    assert session.run(w).tolist() == [3, 4]

    graph.save(spelling("~/model.tpg"))
    assert (home / "model.tpg").is_file() and "w" in tp.Graph.load(spelling("~/model.tpg"))
    assert tp.inspect.view(graph, spelling("~/graph.html")) == home / "graph.html"
    session.profile(w * 2).save_trace(spelling("~/trace.json"))
    assert "traceEvents" in json.loads((home / "trace.json").read_text())

    model = tp.onnx.export([], {"y": w * 2}, session)
    onnx.save(model, home / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert list(tp.onnx.load(spelling("~/model.onnx")).variables) == ["w"]
    assert tp.onnx.backend.run_model(spelling("~/model.onnx"), [], "reference").y.tolist() == [6, 8]


def test_the_command_line_takes_a_tilde_that_the_shell_left(graph, home, capsys):
    tp.Variable(1.0, name="w")
    graph.save(home / "model.tpg")
    assert main(["inspect", "~/model.tpg"]) == main(["diff", "~/model.tpg", "~/model.tpg"]) == 0
    assert main(["view", "~/model.tpg", "--output=~/graph.dot"]) == 0
    assert (home / "graph.dot").read_text().startswith("digraph")
    for source, output in [
        ("~/model.tpg", home / "model.tpg"),
        (home / "model.tpg", "~/model.tpg"),
    ]:
        assert main(["view", str(source), "--format=dot", f"--output={output}"]) == 1
        assert "would replace the graph file" in capsys.readouterr().err


def test_a_tilde_that_is_really_in_a_name_stays(graph, home):
    Path("~/runs").mkdir(parents=True)
    (home / "models").mkdir()
    for name in ("~/runs/a.tpg", "~b.tpg", "~/models/c.tpg"):
        graph.save(name)
    written = {str(path) for path in Path().rglob("*.tpg")}
    assert written == {"~/runs/a.tpg", "~b.tpg", "home/models/c.tpg"}
