"""A disk cache whose entries have been altered, lost or mixed up."""

import math
import os
import shutil
from contextlib import contextmanager
from unittest import mock

import numpy as np

from fuzzing.cases import outcome
from fuzzing.verdicts import require_same_bits
from tensorplay.backends.cpu import device as cpu
from tensorplay.backends.cpu.compiler import CpuCompiler
from tensorplay.compiler import observers
from tensorplay.graph.modes import setting
from tensorplay.runtime import source_version
from tensorplay.runtime.kernel_cache import KernelCache


def check_altered_cache(case, folder, device="cpu"):
    """A graph gives the same bits as it fills a cache, once that is altered, and once more."""
    rng = np.random.default_rng(case.seed)
    with _caching_in(folder):
        expected = _from_the_disk(case, device)
        files = sorted(path for path in folder.glob("*/*") if path.is_file())
        contents = [path.read_bytes() for path in files]
        for position in rng.permutation(len(files))[: rng.choice([1, 2, 4, len(files) or 1])]:
            if files[position].is_file():
                _alter(files[position], contents, rng)
        for _ in range(2):
            require_same_bits(expected, _from_the_disk(case, device))
    return "recovered" if files else "cached nothing"


@contextmanager
def _caching_in(folder):
    with (
        mock.patch.dict(os.environ, TENSORPLAY_CACHE=str(folder)),
        # Else an edit to the source, during a long run, would turn the cache off.
        mock.patch.object(source_version, "IMPORTED_AT_NS", math.inf),
        # No plan is taken from the disk while a verifier is watching.
        setting(observers._observers, ()),
    ):
        yield


def _from_the_disk(case, device):
    """The outcome in a process that has no machine code in memory."""
    if device != "cpu":
        from tensorplay.backends.opencl.device import _cache_of

        _cache_of.cache_clear()
    with mock.patch.object(cpu, "kernel_cache", KernelCache(CpuCompiler())):
        return outcome(case, device)


def _alter(path, contents, rng):
    """Do to one file what a disk, a crash or another program might."""
    old, other = path.read_bytes(), contents[rng.integers(len(contents))]
    at = int(rng.integers(len(old) or 1))
    flipped = bytes(byte ^ 1 << rng.integers(8) for byte in old[at : at + 1])
    texts = [
        *[old[:at] + flipped + old[at + 1 :]] * 3,
        old[:at],
        old[:at] + bytes(len(old) - at),
        old[:at] + other[at:],
        old + other,
        other,
        b"",
    ]
    how = rng.integers(len(texts) + 3) - len(texts)
    path.unlink()
    if how < 0:
        path.write_bytes(texts[how])
    elif how == 1:
        path.mkdir()
    elif how == 2:
        shutil.rmtree(path.parent)
        path.parent.write_bytes(old)
