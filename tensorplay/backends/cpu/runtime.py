"""Loading runtime.ll, and making the thread pools that it works with."""

import ctypes
import importlib
import os
import threading
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from string import Template
from typing import NamedTuple

from tensorplay.backends.cpu.jit import architecture, compile_functions
from tensorplay.runtime.machine import available_threads, processor_count

# About a third of a millisecond: long enough to bridge the Python between two runs.
_SPINS = 10_000
# In 8-byte words, as %Pool and %Worker lay them out.
_POOL_WORDS, _WORKER_WORDS = 16, 8
# The intrinsic that tells a processor of a spin loop: its name, its parameters, its arguments.
_PAUSES = {
    "x86_64": ("llvm.x86.sse2.pause", "", ""),
    "aarch64": ("llvm.aarch64.isb", "i32", "i32 15"),
}


class Pool(NamedTuple):
    """Threads that share kernels, the caller among them."""

    # 0 for one thread.
    address: int
    threads: int


class Runtime(NamedTuple):
    """The entry points of runtime.ll. Calling one releases the GIL."""

    run: Callable[[int, int], int]
    work: Callable[[int, int], None]


@cache
def runtime() -> Runtime:
    """The runtime, compiled on first use."""
    pause, parameters, arguments = _PAUSES.get(architecture(), ("llvm.donothing", "", ""))
    source = Template(Path(__file__).with_name("runtime.ll").read_text()).substitute(
        declare_pause=f"declare void @{pause}({parameters})",
        pause=f"call void @{pause}({arguments})",
    )
    # If even this is not cached, no plan is, and the compiler's passes are about to be needed.
    load_passes = partial(importlib.import_module, "tensorplay.compiler.pipeline")
    run, work = compile_functions(source, ["run", "work"], meanwhile=load_passes)
    # Workers are still inside this code when the interpreter exits, so it must never be freed.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(run.library))
    types = (ctypes.c_void_p, ctypes.c_int64)
    return Runtime(
        ctypes.CFUNCTYPE(ctypes.c_int64, *types)(run.address),
        ctypes.CFUNCTYPE(None, *types)(work.address),
    )


def pool_for(threads: int) -> Pool:
    """The pool of the sessions with this many threads. It lasts as long as the process.

    Threads beyond the number of processors could only hold the others up, so they stay asleep.
    Under a quota, spinning would use up time that the threads need, so there they sleep at once.
    """
    working = min(threads, processor_count())
    spins = _SPINS if working <= available_threads() else 0
    return Pool(_pool_address(threads, working, spins), working)


@cache
def _pool_address(threads: int, working: int, spins: int) -> int:
    """Workers sleep on CPython's own portable locks, which need no GIL."""
    if threads == 1:
        return 0
    words = _new_words(_POOL_WORDS + _WORKER_WORDS * threads)
    words[1:5] = [
        working - 1,
        _c_address("PyThread_acquire_lock"),
        _c_address("PyThread_release_lock"),
        spins,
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
    os.register_at_fork(after_in_child=_pool_address.cache_clear)
