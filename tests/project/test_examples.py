"""Each example, at a small size."""

import gzip
import importlib
import json

import numpy as np
import pytest
import scipy.optimize
from support import SLOW_OPENCL, on_devices

import tensorplay as tp
from tensorplay.session.execution import Executor

example = importlib.import_module


@pytest.fixture
def steps_on_device(monkeypatch):
    """Fails the test if any run that it makes has a host node."""
    original, seen = Executor._run, set()

    def checked(executor, request, arrays):
        if request.program not in seen:
            seen.add(request.program)
            feeds = [*arrays, *executor.implicit_feeds.feeds(request.program)]
            assert executor.backend.plan(request.program, feeds).host_nodes == []
        return original(executor, request, arrays)

    monkeypatch.setattr(Executor, "_run", checked)
    yield
    assert seen


pytestmark = pytest.mark.usefixtures("steps_on_device")


@on_devices("cpu", SLOW_OPENCL)
def test_fashion_mnist(device, tmp_path):
    rng = np.random.default_rng(0)
    for part, count in (("train", 512), ("t10k", 64)):
        labels = rng.integers(0, 10, count).astype("uint8")
        images = rng.integers(0, 60, (count, 28, 28)).astype("uint8")
        images[np.arange(count), 2 * labels + 4] = 255
        (tmp_path / f"{part}-images-idx3-ubyte.gz").write_bytes(
            gzip.compress(bytes(16) + images.tobytes())
        )
        (tmp_path / f"{part}-labels-idx1-ubyte.gz").write_bytes(
            gzip.compress(bytes(8) + labels.tobytes())
        )
    assert example("fashion_mnist").main(["--data", str(tmp_path), "--device", device]) > 0.9


def write_tokenizer(folder, words):
    model = {"type": "WordLevel", "vocab": {w: i for i, w in enumerate(words)}}
    tokenizer = {
        "version": "1.0",
        "added_tokens": [],
        "model": model | {"unk_token": words[0]},
        "pre_tokenizer": {"type": "WhitespaceSplit"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))


@on_devices("cpu", SLOW_OPENCL)
def test_adapters(device, tmp_path):
    import onnx.parser

    adapters, rng = example("adapters"), np.random.default_rng(0)
    words = sorted(set(" ".join([*adapters.MEANINGS, *adapters.MEANINGS.values()]).split()))
    write_tokenizer(tmp_path, words)
    model = onnx.parser.parse_model("""
        <ir_version: 9, opset_import: ["" : 18]>
        tiny (int64[n, t] input_ids, int64[n, t] attention_mask)
            => (float[n, t, 8] last_hidden_state) {
            embedded = Gather(table, input_ids)
            wide = MatMul(embedded, first)
            hidden = Tanh(wide)
            last_hidden_state = MatMul(hidden, second)
        }""")
    for name, shape in {"table": (len(words), 8), "first": (8, 16), "second": (16, 8)}.items():
        weight = rng.normal(0, 0.4, shape).astype("float32")
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    (tmp_path / "onnx").mkdir()
    onnx.save(model, tmp_path / "onnx/model.onnx")
    options = ["--model", str(tmp_path), "--steps=100", "--rate=0.02", "--device", device]
    before, after, without = adapters.main(options).values()
    assert before["loss"] == pytest.approx(without["loss"], rel=1e-5)
    assert before["matched"] < after["matched"] == 6 and after["loss"] < before["loss"] / 10


@on_devices("cpu", SLOW_OPENCL)
def test_gpt2(device, tmp_path):
    gpt2, rng = example("gpt2"), np.random.default_rng(0)
    words = sorted(set(gpt2.LESSON.split()))
    config = {"n_embd": 16, "n_head": 2, "n_layer": 2, "n_positions": 40, "vocab_size": len(words)}
    (tmp_path / "config.json").write_text(json.dumps(config))
    write_tokenizer(tmp_path, words)
    variables, session = gpt2.GPT2(config).variables(), tp.Session()
    session.assign({v: rng.normal(0, 0.5, v.shape) for v in variables})
    session.save(tmp_path / "model.safetensors")
    losses = gpt2.main(["--model", str(tmp_path), "--tokens=3", "--steps=3", "--device", device])
    assert losses[0] > losses[1] > losses[2]


@on_devices("cpu", SLOW_OPENCL)
def test_smollm(device, tmp_path):
    smollm, rng = example("smollm"), np.random.default_rng(0)
    words = sorted(set(smollm.LESSON.split()))
    config = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 1}
    config |= {"num_attention_heads": 4, "num_key_value_heads": 2, "vocab_size": len(words)}
    config |= {"rms_norm_eps": 1e-5, "rope_theta": 100, "eos_token_id": -1}
    (tmp_path / "config.json").write_text(json.dumps(config))
    write_tokenizer(tmp_path, words)
    model, session = smollm.SmolLM(config), tp.Session(device=device)
    session.assign({v: rng.normal(0, 1, v.shape) for v in model.variables()})
    session.save(tmp_path / "model.safetensors")
    # With the cache, each token is what one pass over the whole text finds likeliest.
    prompt = [3, 1, 4]
    generated = list(smollm.greedy(model, session, 12)(prompt))
    whole = session.run(model.logits(model(tp.constant(prompt + generated))))
    assert generated == whole[2:-1].argmax(axis=1).tolist() and len(set(generated)) > 2
    losses = smollm.main(["--model", str(tmp_path), "--tokens=3", "--steps=3", "--device", device])
    assert losses[0] > losses[1] > losses[2]


@on_devices("cpu", SLOW_OPENCL)
def test_burgers(device, tmp_path):
    burgers, x, t, step = example("burgers"), np.array([-0.6, 0.3]), 0.4, 1e-4
    left, middle, right = (burgers.exact(x + shift, t) for shift in (-step, 0, step))
    change = (burgers.exact(x, t + step) - burgers.exact(x, t - step)) / (2 * step)
    residual = (
        change
        + middle * (right - left) / (2 * step)
        - burgers.VISCOSITY * (left - 2 * middle + right) / step**2
    )
    assert np.abs(residual).max() < 1e-5
    error = burgers.main(
        ["--steps=150", "--output", str(tmp_path / "plot.png"), "--device", device]
    )
    assert error < 0.6 and (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_fitting(compiled_device):
    fitting = example("fitting")
    np.testing.assert_allclose(
        fitting.main(["--steps=60", "--device", compiled_device]), fitting.RATES, rtol=0.1
    )


@pytest.mark.filterwarnings("ignore::FutureWarning:arviz")
def test_bayesian_regression():
    regression = example("bayesian_regression")
    draws = regression.main(["--draws=400"])
    for sample, exact in zip(draws.T, regression.exact_posterior(*regression.data()), strict=True):
        # The draws are correlated, so these are several times their standard errors.
        assert abs(sample.mean() - exact.mean()) < 0.2 * exact.std()
        assert abs(sample.std() / exact.std() - 1) < 0.15


def test_memory(compiled_device, capsys):
    example("memory").main(compiled_device, terms=40, side=128)
    _, *rows = capsys.readouterr().out.splitlines()[:5]
    for plain, accumulated in (rows[:2], rows[2:]):
        assert plain.endswith("refused")
        assert float(accumulated.rpartition("off by")[2]) < 1e-5


def test_optimal_control():
    """Against single shooting in plain Python, with differences for derivatives."""
    control, steps = example("optimal_control"), 25
    step, limit = control.DURATION / steps, control.LARGEST_FORCE

    def cost(forces):
        (x, v), total = control.START, 0
        for force in forces:
            y, w = x + step / 2 * v, v + step / 2 * ((1 - x * x) * v - x + force)
            x, v = x + step * w, v + step * ((1 - y * y) * w - y + force)
            total += step * (force * force + x * x + v * v)
        return total

    options = {"bounds": [(-limit, limit)] * steps, "method": "SLSQP", "tol": 1e-13}
    expected = scipy.optimize.minimize(cost, np.zeros(steps), jac="3-point", **options)
    forces, found = control.main([f"--steps={steps}"])
    assert expected.x.max() == pytest.approx(limit)
    assert found == pytest.approx(expected.fun, rel=1e-6)
    np.testing.assert_allclose(forces, expected.x, atol=1e-3)
