"""Keeping Python's cycle collector out of compiling.

The compiler makes many objects and almost no cycles. Each few hundred of them would start a
collection, and sooner or later one that walks the whole process.
"""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager

# Not empty while some thread has paused the collector.
_pauses: list[object] = []


@contextmanager
def collector_paused() -> Iterator[None]:
    """No automatic collection starts during the block. A collector that was off stays off."""
    if not gc.isenabled():
        yield
        return
    try:
        _pauses.append(None)
        gc.disable()
        yield
    finally:
        _resume()


def _resume() -> None:
    if _pauses:
        gc.enable()
        _pauses.clear()


# The thread that would end a pause does not exist in a forked child.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_resume)
