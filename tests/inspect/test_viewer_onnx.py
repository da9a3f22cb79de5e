"""ONNX models in Chromium, by way of `tensorplay view`."""

import itertools

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from onnx import helper, numpy_helper
from viewer_support import box, canvas, find, heading, is_inside, item, rule, smallest_text

import tensorplay as tp
from tensorplay.cli.main import main


@pytest.fixture
def model():
    """A layer, with the kinds of names that PyTorch's exporters give."""
    nodes = [
        helper.make_node("MatMul", ["x", "onnx::MatMul_7"], ["/fc/MatMul_output_0"], "/fc/MatMul"),
        helper.make_node("Relu", ["/fc/MatMul_output_0"], ["12"], "node_relu"),
        helper.make_node("Softmax", ["12"], ["y"], "/head/Softmax"),
    ]
    x, y = (helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, [2, 3]) for n in "xy")
    weight = numpy_helper.from_array(np.eye(3, dtype="float32"), "onnx::MatMul_7")
    graph = helper.make_graph(nodes, "layer", [x], [y], [weight])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)])


def test_the_source_is_the_file_and_its_node_and_pasted_names_are_found(model, show, tmp_path):
    onnx.save(model, tmp_path / "model.onnx")
    main(["view", str(tmp_path / "model.onnx"), "-o", str(tmp_path / "graph.html")])
    page = show(tmp_path / "graph.html")
    for pasted, name, source in [
        ("/fc/MatMul", "fc/MatMul_output_0", "MatMul node '/fc/MatMul'"),
        ("/fc/MatMul_output_0", "fc/MatMul_output_0", "MatMul node '/fc/MatMul'"),
        ("onnx::MatMul_7", "onnx__MatMul_7", "initialiser 'onnx::MatMul_7'"),
        ("node_relu", "12", "Relu node 'node_relu'"),
        ("/head/Softmax", "head/softmax_1", "Softmax node '/head/Softmax'"),
        ("x", "x", "input 'x'"),
    ]:
        find(page, pasted)
        assert heading(page) == name
        assert f"model.onnx, {source}" in page.inner_text("#panel").splitlines()
    assert is_inside(box(item(page, "onnx__MatMul_7")), box(item(page, "fc")))


def test_a_model_with_no_file_is_known_by_its_line_and_later_nodes_by_theirs(model, tmp_path):
    loaded = tp.onnx.load(model)
    with loaded.graph:
        later = tp.sin(loaded.outputs["y"])
    line = later.node.source.line - 2
    loaded.graph.save(tmp_path / "graph.tpg")
    for graph in (loaded.graph, tp.Graph.load(tmp_path / "graph.tpg")):
        assert str(graph["12"].node.source) == f"{__file__}:{line}, Relu node 'node_relu'"


@pytest.mark.slow
def test_minilm(show, tmp_path):
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    main(["view", path, "-o", str(tmp_path / "graph.html")])
    page = show(tmp_path / "graph.html")
    names = ["embeddings", *(f"layer.{number}" for number in range(6))]
    layers = [box(item(page, name, ".folded")) for name in names]
    assert all(a["bottom"] < b["top"] for a, b in itertools.pairwise(layers))
    assert all(is_inside(layer, canvas(page)) for layer in layers) and smallest_text(page) >= 9
    assert page.locator(".node.input").count() == 3
    assert page.locator(".folded", has_text="1,774,464 parameters").count() == 6

    find(page, "softmax ")
    page.press("#search", "Enter")
    assert page.inner_text("#position") == "2 of 6" and "axis=(3,)" in rule(page)
    assert "model.onnx, Softmax node '/encoder/layer.1/attention" in page.inner_text("#panel")
