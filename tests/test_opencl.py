"""What PoCL on a large CPU would not show by itself."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from random_graphs import check_random_graph
from support import evaluate

import tensorplay as tp
from tensorplay.backends.opencl import device as opencl_device
from tensorplay.backends.opencl.runner import Queue


@pytest.fixture
def as_a_gpu(opencl, monkeypatch):
    monkeypatch.setattr(opencl_device, "target_for", lambda _: opencl_device.WORK_ITEM_TARGET)


@pytest.mark.parametrize("seed", range(12, 18))
def test_the_schedule_for_gpus(seed, as_a_gpu):
    check_random_graph(seed, "opencl")


@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_a_long_sum_under_the_schedule_for_gpus(unknown_sizes, as_a_gpu):
    x = np.full(62_500, 1.23456, "float32")
    total = evaluate(tp.sum, x, device="opencl", unknown_sizes=unknown_sizes)
    assert total == pytest.approx(77160, rel=1e-6)


def test_only_feeds_and_fetches_cross_the_bus(opencl, monkeypatch):
    x, w = tp.placeholder("float32", (8, 50)), tp.Variable(np.ones((50, 30), "float32"))
    loss = tp.sum(tp.tanh(x @ w) * np.arange(30, dtype="float32"))
    with tp.Session(device=opencl) as session:
        step = session.compile([loss, tp.optim.Adam().minimize(loss)], [x])
        step(np.ones((8, 50)))
        moved = []
        for name in ("read", "write"):
            original = getattr(Queue, name)
            monkeypatch.setattr(
                Queue, name, lambda q, r, a, f=original: (moved.append(a.shape), f(q, r, a))[1]
            )
        step(np.ones((8, 50)))
    assert moved == [(8, 50), ()]


def test_a_device_without_float64_says_so(opencl, monkeypatch):
    session = tp.Session(device=opencl)
    monkeypatch.setattr(type(opencl_device.choose_device(opencl)), "double_fp_config", 0)
    assert session.run(tp.Variable(np.float32(1)) * 0.5) == 0.5
    with pytest.raises(RuntimeError, match="no float64"):
        session.run(tp.Variable(1.0) * 0.5)


def test_a_wrong_pyopencl_ctx_is_reported(opencl):
    done = subprocess.run(
        [sys.executable, "-m", "tensorplay", "devices"],
        cwd=Path(__file__).parent.parent,
        env=os.environ | {"PYOPENCL_CTX": "no such platform"},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1
    assert "PYOPENCL_CTX names no device" in done.stderr
