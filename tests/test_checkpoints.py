"""`session.save` and `restore`, and batches of data."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from support import SLOW_OPENCL, on_devices, run

import tensorplay as tp
from tensorplay.utils.data import DataLoader

TRAINING = """
import sys, numpy as np, tensorplay as tp
from tensorplay import nn
from tensorplay.utils.data import DataLoader

device, start, stop, source, target = sys.argv[1:]
rng = np.random.default_rng(0)
data = DataLoader((rng.normal(size=(40, 6)), rng.integers(0, 3, 40)), 8, True, seed=1)
model = nn.Sequential(nn.Linear(6, 9), nn.BatchNorm(9), nn.Dropout(rate=0.5), nn.Linear(9, 3))
x, y = tp.placeholder("float32", (8, 6)), tp.placeholder("int64", (8,))
optimizer = tp.optim.AdamW(tp.optim.schedules.cosine_decay(0.1, 9), accumulate=2, clip_norm=1)
step = optimizer.minimize(nn.cross_entropy(model(x), y))
session = tp.Session(device=device, seed=None if source else 5)
if source:
    session.restore(source)
for data.epoch in range(int(start), int(stop)):
    for batch in data:
        session.run(step, dict(zip((x, y), batch)))
session.save(target)
"""


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


@on_devices("cpu", SLOW_OPENCL)
def test_training_continues_in_a_new_process_with_the_same_bits(device, tmp_path):
    whole, half, resumed = (tmp_path / name for name in ("whole", "half", "resumed"))
    for arguments in [(0, 2, "", whole), (0, 1, "", half), (1, 2, half, resumed)]:
        assert python(TRAINING, device, *arguments).stderr == ""
    assert whole.read_bytes() == resumed.read_bytes() != half.read_bytes()


def test_every_type_returns_on_any_device(path, device):
    kinds = ("bool", "int8", "uint64", "float32", "complex64", "complex128")
    variables = [
        tp.Variable(np.zeros(shape, kind)) for kind in kinds for shape in [(), (2, 3), (0,)]
    ]
    values = {
        v: (np.ones(v.shape) * (1 + 2j if v.dtype.kind == "c" else 1)).astype(v.dtype)
        for v in variables
    }
    first, second = tp.Session(device=device), tp.Session()
    first.assign(values)
    first.save(path)
    second.restore(path)
    for pair in zip(second.run(variables), values.values(), strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


def test_a_mismatch_lists_everything_and_restores_nothing(path):
    good, _, _ = (
        tp.Variable(np.zeros(2, "float32"), name) for name in ("good", "shaped", "absent")
    )
    stored = {"good": np.ones(2, "float16"), "shaped": np.ones(3), "further": np.ones(2)}
    safetensors.numpy.save_file(stored, path)
    session = tp.Session()
    with pytest.raises(
        ValueError,
        match=r"(?s)missing.*'absent'.*extra.*'further'.*misshapen.*'shaped' is float64\(3,\)",
    ):
        session.restore(path)
    assert not session.run(good).any()
    for chosen in ([good], "good", {"further": good}):
        session.assign({good: [0, 0]})
        session.restore(path, chosen)
        assert session.run(good).tolist() == [1, 1]


def test_bad_files(path):
    tp.Variable(1.0, name="v")
    session = tp.Session()
    session.save(path)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ValueError, match="truncated"):
        session.restore(path)
    for own, message in [({"version": 2}, "newer format"), ({"version": 1}, "damaged metadata")]:
        safetensors.numpy.save_file({"v": np.ones(())}, path, {"tensorplay": json.dumps(own)})
        with pytest.raises(ValueError, match=message):
            session.restore(path)
    with pytest.raises(FileNotFoundError, match="cannot read"):
        session.restore(path.with_name("absent"))


def test_a_kill_in_mid_write_leaves_the_last_checkpoint(path):
    script = """
import os, resource, signal, sys, numpy as np, tensorplay as tp
v, session = tp.Variable(np.zeros(10**5), "v"), tp.Session(device="reference")
session.save(sys.argv[1])
session.assign({v: np.ones(10**5)})
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, 10**5))
session.save(sys.argv[1])
"""
    assert python(script, path).returncode < 0
    assert not safetensors.numpy.load_file(path)["v"].any()


class Batched:
    """Like another library's loader."""

    batch_size = 4

    def __iter__(self):
        return ([np.arange(10)[i : i + 4], np.arange(10)[i : i + 4] * 2.0] for i in (0, 4, 8))


class Stream:
    def __iter__(self):
        return ((i, i * 2.0) for i in range(10))


SOURCES = {
    "arrays": (np.arange(10), np.arange(10) * 2.0),
    "examples": [(i, i * 2.0) for i in range(10)],
    "stream": Stream(),
    "loader": Batched(),
}


@pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)
def test_batches(source):
    def epoch(loader):
        batches = list(loader)
        assert all(np.array_equal(2 * x, y) for x, y in batches)
        return [x.tolist() for x, _ in batches]

    assert epoch(DataLoader(source, 4)) == [[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]]
    assert epoch(DataLoader(source, 4, drop_last=True, shard=(1, 2))) == [[2, 3], [6, 7]]
    loader, twin = (DataLoader(source, 3, True, seed=0, buffer_size=5) for _ in range(2))
    first, second = epoch(loader), epoch(loader)
    assert sorted(np.concatenate(first)) == list(range(10)) and first != second
    twin.epoch = 1
    assert epoch(twin) == second


def test_bad_data():
    assert len(DataLoader({"x": np.ones(10)}, 4)) == 3
    used = DataLoader(iter([1, 2]))
    assert len(list(used)) == 2
    for call, message in [
        (lambda: DataLoader((np.ones(3), np.ones(4))), "equally many rows"),
        (lambda: list(DataLoader([np.ones(2), np.ones(3)], 2)), "one shape"),
        (lambda: DataLoader(np.ones(4), 3, shard=(0, 2)), "divide"),
        (lambda: DataLoader(np.ones(4), 0), "at least 1"),
        (lambda: list(used), "used up"),
    ]:
        with pytest.raises(tp.TensorPlayError, match=message):
            call()


def test_feeds_take_dlpack():
    class Foreign:
        array = np.arange(3.0)
        __dlpack__, __dlpack_device__ = array.__dlpack__, array.__dlpack_device__

    x = tp.placeholder("float32", (3,))
    assert run(x * 2, {x: Foreign()}).tolist() == [0, 2, 4]
