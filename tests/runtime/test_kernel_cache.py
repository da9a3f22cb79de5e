"""Kernels are compiled together and on several threads, and found one by one."""

import math
import threading

import llvmlite.binding as llvm
import pytest
from kernel_kinds import KINDS
from support import Feeds

import tensorplay as tp
from tensorplay.backends.cpu import compiler, device, jit
from tensorplay.runtime import native_calls, source_version
from tensorplay.runtime.kernel_cache import KernelCache
from tensorplay.runtime.native_calls import in_parallel


@pytest.fixture
def start_again(monkeypatch):
    """A function that forgets the machine code in memory, and gives the new cache."""

    def forget():
        monkeypatch.setattr(device, "kernel_cache", KernelCache(compiler.CpuCompiler()))
        return device.kernel_cache

    return forget


def test_only_the_kernels_that_no_module_holds_are_compiled(start_again, tmp_path, monkeypatch):
    monkeypatch.setenv("TENSORPLAY_CACHE", str(tmp_path))
    monkeypatch.setattr(source_version, "IMPORTED_AT_NS", math.inf)

    def compiled_for(*lengths):
        cache, feeds = start_again(), Feeds()
        sums = tp.Session().run([tp.sum(feeds([1.0] * n)) for n in lengths], feeds)
        assert sums == list(lengths)
        return cache.compiled_count

    assert [compiled_for(2, 3, 4), compiled_for(5, 4, 2), compiled_for(3, 5)] == [3, 1, 0]
    for path in tmp_path.glob("*/*.code"):  # Each may be evicted while the others stay.
        whole = path.read_bytes()
        path.unlink()
        assert compiled_for(2, 3, 4, 5) <= 3
        path.write_bytes(whole)


def test_bits_do_not_depend_on_the_threads_that_compile(start_again, monkeypatch):
    feeds, found, names, real = Feeds(), [], set(), jit._object_code
    chosen = (KINDS[name] for name in ("several axes", "product", "scatter", "running sum", "loop"))
    outputs = [y for function, *arrays in chosen for y in function(*map(feeds, arrays))]

    def noted(source):
        names.add(threading.current_thread().name)
        return real(source)

    tp.Session()  # The first one compiles the interpreter.
    monkeypatch.setattr(jit, "_object_code", noted)
    for threads in (1, 4):
        start_again()
        monkeypatch.setattr(compiler, "available_threads", lambda threads=threads: threads)
        found.append([array.tobytes() for array in tp.Session().run(outputs, feeds)])
        assert ("tensorplay-compiler" in names) == (threads > 1)
    assert found[0] == found[1]


def test_code_is_generated_outside_llvmlites_lock():
    machine, callers = jit._take_machine(), []
    module = llvm.parse_assembly("define i64 @one() { ret i64 1 }", llvm.create_context())
    callbacks = (lambda: callers.append(None), lambda: None)
    llvm.ffi.register_lock_callback(*callbacks)
    try:
        theirs, count = machine.emit_object(module), len(callers)
        assert jit._emit_object(machine, module) == theirs
    finally:
        llvm.ffi.unregister_lock_callback(*callbacks)
    assert len(callers) - count == count - 1


@pytest.mark.parametrize("fails_in_caller", [True, False])
def test_an_error_is_raised_after_every_thread_has_finished(fails_in_caller):
    together, failed, finished = threading.Barrier(3, timeout=60), threading.Event(), []
    caller, once = threading.current_thread(), threading.Lock()

    def work(item):
        together.wait()
        if (threading.current_thread() is caller) == fails_in_caller and once.acquire(False):
            failed.set()
            raise ValueError("of one thread")
        failed.wait(60)
        finished.append(item)

    with pytest.raises(ValueError, match="of one thread"):
        in_parallel(work, range(3), threads=3)
    assert len(finished) == 2


def test_the_caller_does_all_the_work_if_no_thread_can_start(monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(native_calls.threading.Thread, "start", refuse)
    assert in_parallel(str, range(3), threads=3) == ["0", "1", "2"]
