"""Loading runtime.ll, and making the thread pools that it works with."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from string import Template
from typing import NamedTuple

from tensorplay.backends.cpu.jit import compile_functions, is_x86

# About a third of a millisecond: long enough to bridge the Python between two runs.
_SPINS = 10_000
# In 8-byte words, as %Pool and %Worker lay them out.
_POOL_WORDS, _WORKER_WORDS = 16, 8


class Runtime(NamedTuple):
    """The entry points of runtime.ll. Calling one releases the GIL."""

    run: Callable[[int, int], int]
    work: Callable[[int, int], None]


@cache
def runtime() -> Runtime:
    """The runtime, compiled on first use."""
    source = Template(Path(__file__).with_name("runtime.ll").read_text()).substitute(
        declare_pause="declare void @llvm.x86.sse2.pause()" if is_x86() else "",
        pause="call void @llvm.x86.sse2.pause()" if is_x86() else "",
        spins=_SPINS,
    )
    run, work = compile_functions(source, ["run", "work"])
    # Workers are still inside this code when the interpreter exits, so it must never be freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(run.library))
    arguments = (ctypes.c_void_p, ctypes.c_int64)
    return Runtime(
        ctypes.CFUNCTYPE(ctypes.c_int64, *arguments)(run.address),
        ctypes.CFUNCTYPE(None, *arguments)(work.address),
    )


def available_threads() -> int:
    """How many processors this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@cache
def pool_address(threads: int) -> int:
    """The pool in which the caller and `threads - 1` workers share kernels; 0 for one thread.

    Sessions of one thread count share a pool, and it lasts as long as the process. Workers sleep
    on CPython's own portable locks, which need no GIL.
    """
    if threads == 1:
        return 0
    words = _new_words(_POOL_WORDS + _WORKER_WORDS * threads)
    words[1:4] = [
        threads - 1,
        _c_address("PyThread_acquire_lock"),
        _c_address("PyThread_release_lock"),
    ]
    address = ctypes.addressof(words)
    for number in range(threads - 1):
        words[_POOL_WORDS + _WORKER_WORDS * number + 1] = _held_lock()
    for number in range(threads - 1):
        name = f"tensorplay-worker-{number}"
        threading.Thread(
            target=runtime().work, args=(address, number), name=name, daemon=True
        ).start()
    return address


def _c_address(function: str) -> int:
    return ctypes.cast(getattr(ctypes.pythonapi, function), ctypes.c_void_p).value or 0


def _new_words(count: int) -> "ctypes.Array[ctypes.c_int64]":
    """Zeros that start a cache line, and are never freed."""
    calloc = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_size_t, ctypes.c_size_t)
    address = calloc(_c_address("PyMem_RawCalloc"))(count + 8, 8)
    return (ctypes.c_int64 * count).from_address(-(-address // 64) * 64)


def _held_lock() -> int:
    lock: int = ctypes.CFUNCTYPE(ctypes.c_void_p)(_c_address("PyThread_allocate_lock"))()
    acquire = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_int)
    acquire(_c_address("PyThread_acquire_lock"))(lock, 1)
    return lock


# A forked child has no workers. Its old plans run on one thread, and new ones get a new pool.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=pool_address.cache_clear)
