"""Calling native compilers and drivers, which know nothing of Python's ways of stopping a thread.

Three things would crash them: an exception from Ctrl-C between two calls that belong together, a
thread with a small stack, and the process exiting while a daemon thread is inside them.
"""

import atexit
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from typing import TypeVar

from tensorplay.graph.locks import new_lock
from tensorplay.runtime.interrupts import uninterrupted

Item = TypeVar("Item")
Result = TypeVar("Result")

# What a main thread usually has, and so what compilers are written for.
_STACK_BYTES = 8 * 2**20

_stack_lock = new_lock()
# The threads that are inside `delaying_exit`.
_busy: set[int] = set()
_exiting = threading.Event()


def call_compiler(compile_: Callable[[], Result]) -> Result:
    """`compile_()` on a large stack, and to its end whatever happens meanwhile."""
    with delaying_exit():
        if threading.current_thread() is threading.main_thread():
            with uninterrupted():
                return compile_()
        return _start_on_large_stack(compile_).result()


def in_parallel(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    """`function` of each item, on the caller's thread and up to `threads - 1` new ones.

    For use inside `call_compiler`. Even after an error it waits for the new threads, so whatever
    protects the caller from a fork or an exit protects them too.
    """
    pending, results = deque(range(len(items))), {}

    def take() -> int | None:
        with suppress(IndexError):
            return pending.popleft()
        return None

    def work() -> None:
        try:
            while (position := take()) is not None:
                results[position] = function(items[position])
        finally:
            pending.clear()

    others: list[Future[None]] = []
    try:
        with suppress(RuntimeError):  # The system may allow no more threads.
            while len(others) + 1 < min(threads, len(items)):
                others.append(_start_on_large_stack(work))
        work()
    finally:
        wait(others)
    for other in others:
        other.result()
    return [results[position] for position in range(len(items))]


@contextmanager
def delaying_exit(delays: bool = True) -> Iterator[None]:
    """The process does not exit during the block. `False` lifts that for an inner block."""
    thread = threading.get_ident()
    was_busy = thread in _busy
    try:
        (_busy.add if delays else _busy.discard)(thread)
        stop_if_exiting()
        yield
    finally:
        (_busy.add if was_busy else _busy.discard)(thread)
    stop_if_exiting()


def stop_if_exiting() -> None:
    """End a daemon thread quietly, if the process has begun to exit."""
    if _exiting.is_set() and threading.current_thread().daemon:
        raise SystemExit


def _start_on_large_stack(function: Callable[[], Result]) -> Future[Result]:
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(function())
        except BaseException as error:
            outcome.set_exception(error)

    with _stack_lock:
        # Python has one stack size for all new threads.
        before = threading.stack_size(_STACK_BYTES)
        try:
            threading.Thread(target=run, name="tensorplay-compiler").start()
        finally:
            threading.stack_size(before)
    return outcome


@atexit.register
def _wait_for_daemon_threads() -> None:
    _exiting.set()
    while _busy - {threading.get_ident()}:
        time.sleep(0.001)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_busy.clear)
