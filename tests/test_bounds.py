"""Generated code stays inside its buffers: each one ends where an unreadable page begins."""

import ctypes
import mmap

import numpy as np
import pytest
from random_graphs import check_random_graph

from tensorplay.backends import allocator, compiled, device, layouts
from tensorplay.backends.cpu import device as cpu
from tensorplay.compiler import memory

libc = ctypes.CDLL(None)


def fenced(byte_count, at_end):
    """Memory between two forbidden pages, which touches one of them."""
    pages = -(-byte_count // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), "uint8")
    for start in (0, mmap.PAGESIZE + pages):
        assert libc.mprotect(ctypes.c_void_p(whole.ctypes.data + start), mmap.PAGESIZE, 0) == 0
    array = whole[mmap.PAGESIZE + (pages - byte_count) * at_end :][:byte_count]
    array[:] = 0xFF  # NaN as a float, so that reading what was never written shows too.
    return cpu._Memory(array, array.ctypes.data)


@pytest.mark.parametrize("seed", range(200, 260))
def test_no_kernel_touches_a_neighbouring_page(seed, monkeypatch):
    place = memory.place_buffers
    for module in (memory, allocator, compiled, device):
        monkeypatch.setattr(module, "padded", lambda count: max(count, 1))
    # An arena for each buffer, which nothing reuses.
    monkeypatch.setattr(
        layouts,
        "place_buffers",
        lambda sizes, alive, _: place(sizes, dict.fromkeys(alive, memory.Lifetime(0, 0)), 0),
    )
    monkeypatch.setattr(cpu.CpuDevice, "borrows_from", None)
    monkeypatch.setattr(cpu.CpuDevice, "allocate", lambda _, count: fenced(count, seed % 4 != 0))
    check_random_graph(seed, "cpu")
