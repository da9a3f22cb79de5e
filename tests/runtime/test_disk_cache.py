import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from tensorplay.runtime import disk_cache
from tensorplay.runtime.disk_cache import cached


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPLAY_CACHE", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"?"])
def test_a_damaged_entry_is_made_again(folder, damage):
    cached(["key"], lambda: b"old")
    (path,) = folder.glob("*/*.code")
    path.write_bytes(damage(path.read_bytes()))
    assert [cached(["key"], lambda: b"new"), cached(["key"], lambda: b"newer")] == [b"new"] * 2


def test_writers_race_within_the_bound(folder, monkeypatch):
    monkeypatch.setattr(disk_cache, "_FOLDER_BYTES", 3 * 4096)
    (folder / "0").mkdir(0o700)
    (folder / "0" / "notes").write_bytes(bytes(3000))
    numbers = [*range(100)] * 2
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda n: cached([str(n)], lambda: bytes([n]) * 1000), numbers))
    assert found == [bytes([n]) * 1000 for n in numbers]
    for number in range(100, 200):
        cached([str(number)], lambda: bytes(1000))
    assert 16 <= len(list(folder.glob("*/*.code"))) <= 48 and (folder / "0" / "notes").exists()


def test_a_folder_is_listed_only_when_it_may_be_full(folder, monkeypatch):
    listed, listdir = [], os.listdir
    monkeypatch.setattr(disk_cache, "_FOLDER_BYTES", 100 * 4096)
    monkeypatch.setattr(os, "listdir", lambda path: listed.append(path) or listdir(path))
    keys = [f"{number:064x}" for number in range(300)]
    for key in keys:
        disk_cache.store(key, b"small")
        assert len(listdir(folder / "0")) <= 101
    assert len(listed) <= 10


def test_entries_that_the_tally_does_not_know_are_evicted_too(folder, monkeypatch):
    keys = [f"{number:064x}" for number in range(20)]
    for age, key in enumerate(keys):
        disk_cache.store(key, b"small")
        os.utime(folder / "0" / f"{key}.code", (1000 - age, 1000 - age))
    (folder / "0" / "tally").unlink()
    assert disk_cache.load(keys[10]) == b"small"
    monkeypatch.setattr(disk_cache, "_FOLDER_BYTES", 4 * 4096)
    disk_cache.store(keys[15], b"new")
    disk_cache.store(keys[16], bytes(3 * 4096))
    assert [key for key in keys if disk_cache.load(key)] == [keys[0], keys[10], keys[15]]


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
