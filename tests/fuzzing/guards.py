"""Guards round every buffer of a compiled device. Each buffer gets an allocation of its own."""

import ctypes
import mmap
from contextlib import ExitStack, contextmanager
from unittest import mock

import numpy as np

from tensorplay.backends.cpu import device as cpu
from tensorplay.compiler.plan.memory import Place
from tensorplay.runtime import allocator, compiled, layouts
from tensorplay.runtime.device import Region

# NaN as a float, so that reading a guard, or what was never written, shows in the results.
_PATTERN = 0xFF
_OPENCL_GUARD_BYTES = 1024
_libc = ctypes.CDLL(None)


class GuardError(AssertionError):
    """Something wrote outside its buffer."""


@contextmanager
def guarded(device, at_end=True):
    """Guard the buffers of the sessions that are made and run inside, and check them after.

    On "cpu" a buffer also touches a page that cannot be read, at its end or else at its start.
    """
    readers = []
    patches = [
        (allocator, "padded", lambda count: count),
        (layouts, "place_buffers", _place_apart),
        (allocator.Allocator, "has_arenas", lambda *_: False),
        *(_cpu_patches(readers, at_end) if device == "cpu" else _opencl_patches(readers)),
    ]
    with ExitStack() as stack:
        for patch in patches:
            stack.enter_context(mock.patch.object(*patch))
        yield
    if any((guard != _PATTERN).any() for read in readers for guard in read()):
        raise GuardError("a kernel wrote outside its buffer")


def _place_apart(sizes, *_):
    return {buffer: Place(arena, 0) for arena, buffer in enumerate(sizes)}, list(sizes.values())


def _cpu_patches(readers, at_end):
    def allocate(_, count):
        pages = _fenced_pages(count + 1)
        start = len(pages) - count if at_end else 0
        readers.append(lambda: [pages[:start], pages[start + count :]])
        return cpu._Memory(pages[start : start + count], pages.ctypes.data + start)

    return [(cpu.CpuDevice, "borrows_from", None), (cpu.CpuDevice, "allocate", allocate)]


def _fenced_pages(count):
    length = -(-count // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, length + 2 * mmap.PAGESIZE), "uint8")
    for start in (0, mmap.PAGESIZE + length):
        assert _libc.mprotect(ctypes.c_void_p(whole.ctypes.data + start), mmap.PAGESIZE, 0) == 0
    pages = whole[mmap.PAGESIZE :][:length]
    pages[:] = _PATTERN
    return pages


def _opencl_patches(readers):
    from tensorplay.backends.opencl.device import OpenClDevice

    plain, margin = OpenClDevice.allocate, _OPENCL_GUARD_BYTES

    def allocate(device, count):
        whole = Region(plain(device, count + 2 * margin))
        contents = np.full(count + 2 * margin, _PATTERN, "uint8")
        device.write(whole, contents)
        readers.append(lambda: np.split(device.read(whole, contents), [margin, -margin])[::2])
        return whole.memory

    def past_the_guard(memory, offset=0):
        return Region(memory, margin + offset)

    regions = [(module, "Region", past_the_guard) for module in (allocator, compiled)]
    return [(OpenClDevice, "allocate", allocate), *regions]
