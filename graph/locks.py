"""Locks that a forked child can take, though the thread that held one did not come with it."""

import os
import threading
import weakref
from typing import Any

_locks: weakref.WeakSet[Any] = weakref.WeakSet()


def new_lock() -> "threading.RLock":
    """A re-entrant lock. What it guards must be usable even if its holder stops half way."""
    lock = threading.RLock()
    _locks.add(lock)
    return lock


def _free_orphans() -> None:
    for lock in list(_locks):
        if lock.acquire(blocking=False):
            lock.release()
        else:
            lock._at_fork_reinit()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_free_orphans)
