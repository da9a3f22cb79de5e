"""A published model, beside ONNX Runtime. It is downloaded once, and has 90 MB."""

import importlib

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from onnx_support import in_runtime

import tensorplay as tp

pytestmark = pytest.mark.slow

HIDDEN = "last_hidden_state"


@pytest.fixture(scope="module")
def path():
    return hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")


def batch(rows, length):
    """Random tokens, of which the last row has fewer."""
    ids = np.random.default_rng(length).integers(1000, 30_000, (rows, length))
    mask = np.ones_like(ids)
    mask[-1, length - length // 3 :] = 0
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": ids % 2}


def test_it_matches_at_two_lengths(path, compiled_device, record_property):
    model = tp.onnx.load(path)
    assert model.inputs["input_ids"].shape == ("batch_size", "sequence_length")
    with tp.Session(model.graph, compiled_device) as session:
        for arrays in (batch(2, 9), batch(3, 70)):
            error = np.abs(session.run(HIDDEN, arrays) - in_runtime(path, arrays)[0]).max()
            record_property("error", float(error))
            assert error < 1e-4
        assert session.plan(HIDDEN, arrays).host_nodes == []


def test_its_gradient_in_every_weight_along_a_direction(path, record_property):
    model, arrays, rng = tp.onnx.load(path), batch(2, 9), np.random.default_rng(0)
    variables, projection = model.graph.variables, rng.normal(size=(2, 9, 384))
    with model.graph:
        loss = tp.sum(model.outputs[HIDDEN] * projection)
        slopes = tp.gradients(loss, variables)
    with tp.Session(model.graph) as session:
        weights, slopes = session.run([variables, slopes], arrays)
        directions = [rng.normal(0, w.std(), w.shape).astype("float32") for w in weights]

        def moved(step):
            triples = zip(variables, weights, directions, strict=True)
            session.assign({variable: w + step * d for variable, w, d in triples})
            return session.run(loss, arrays)

        # Two central differences, combined so that their second-order errors cancel.
        near, far = ((moved(step) - moved(-step)) / (2 * step) for step in (2e-3, 4e-3))
    exact = sum(np.sum(s * d, dtype="float64") for s, d in zip(slopes, directions, strict=True))
    record_property("error", float(abs((4 * near - far) / 3 / exact - 1)))
    assert (4 * near - far) / 3 == pytest.approx(exact, rel=1e-3)


def test_fine_tuned_and_exported_with_a_gradient(path):
    model, arrays = tp.onnx.load(path), batch(2, 9)
    with model.graph:
        loss = tp.mean((model.outputs[HIDDEN][:, 0] - 0.5) ** 2)
        step = tp.optim.SGD(0.05).minimize(loss)
        slopes = tp.gradients(loss, [model.variables["embeddings.LayerNorm.weight"]])
    with tp.Session(model.graph) as session:
        losses = [session.run([loss, step], arrays)[0] for _ in range(3)]
        assert losses[0] > losses[1] > losses[2]
        tuned, arrays = tp.onnx.export(model.inputs, [loss, *slopes], session), batch(3, 5)
        expected = session.run([loss, *slopes], arrays)
    for found, wanted in zip(in_runtime(tuned, arrays), expected, strict=True):
        np.testing.assert_allclose(found, wanted, atol=1e-4 * np.abs(wanted).max())


def test_the_saliency_example():
    similarity, saliency = importlib.import_module("saliency").main([])
    assert 0.3 < similarity < 0.6 and max(saliency, key=saliency.get) == "guitar"


def test_the_adapters_example():
    before, after, without = importlib.import_module("adapters").main([]).values()
    assert before["loss"] == pytest.approx(without["loss"], rel=1e-4)
    assert before["matched"] < after["matched"] == 6
