import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tensorplay.runtime import disk_cache
from tensorplay.runtime.disk_cache import cached

TRAINING = """
import numpy as np, tensorplay as tp
from tensorplay import nn
from tensorplay.backends.cpu import jit

compiled, original = [], jit._object_code
jit._object_code = lambda source: compiled.append(source) or original(source)
nn.init.seed(0)
model = nn.Sequential(nn.Conv2d(1, 4, 3), nn.relu, lambda x: x.reshape(2, -1), nn.Linear(64, 3))
loss = nn.cross_entropy(model(np.ones((2, 6, 6, 1), "float32")), [0, 2])
print(tp.Session().run([loss, tp.optim.Adam().minimize(loss)])[0], len(compiled))
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPLAY_CACHE", str(tmp_path))
    return tmp_path


def test_a_second_process_compiles_nothing():
    first, second = (
        subprocess.check_output([sys.executable, "-c", TRAINING]).split() for _ in range(2)
    )
    assert int(first[1]) > 0 and second == [first[0], b"0"]


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_made_again(folder, damage):
    cached(["key"], lambda: b"old")
    (path,) = folder.glob("*/*")
    path.write_bytes(damage(path.read_bytes()))
    assert [cached(["key"], lambda: b"new"), cached(["key"], lambda: b"newer")] == [b"new"] * 2


def test_writers_race_within_the_bound(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_FOLDER_BYTES", 2200)
    (folder / "0").mkdir(0o700)
    (folder / "0" / "notes").write_bytes(bytes(3000))
    numbers = [*range(100)] * 2
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n: cached([str(n)], lambda: bytes([n]) * 1000), numbers))
    assert found == [bytes([n]) * 1000 for n in numbers]
    for number in range(100, 200):
        cached([str(number)], lambda: bytes(1000))
    assert 16 <= len(list(folder.glob("*/*.code"))) <= 32 and (folder / "0" / "notes").exists()


def test_code_that_others_could_have_written_is_not_used(folder):
    cached(["key"], lambda: b"old")
    os.chmod(next(folder.iterdir()), 0o777)
    assert cached(["key"], lambda: b"new") == b"new"


@pytest.mark.parametrize("place", ["", "file/inside"])
def test_without_a_cache_code_is_still_made(folder, place, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "file").touch()
    monkeypatch.setenv("TENSORPLAY_CACHE", place)
    assert cached(["key"], lambda: b"code") == b"code"
    assert os.listdir(folder) == ["file"]
