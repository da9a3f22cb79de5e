"""Which of its buffers a kernel loads from, and which it stores to."""

import weakref
from typing import NamedTuple

from tensorplay.compiler.kernel_ir.instructions import Kernel, Load, Store, each_statement


class Accesses(NamedTuple):
    """Positions among a kernel's buffers. Its own arrays are left out."""

    loaded: frozenset[int]
    stored: frozenset[int]


_known: weakref.WeakKeyDictionary[Kernel, Accesses] = weakref.WeakKeyDictionary()


def accesses_of(kernel: Kernel) -> Accesses:
    """What the kernel's statements touch, whether or not they run."""
    if kernel not in _known:
        statements = list(each_statement(kernel.body))
        loaded = {each.buffer for each in statements if isinstance(each, Load)}
        stored = {each.buffer for each in statements if isinstance(each, Store)}
        buffers = frozenset(range(len(kernel.buffers)))
        _known[kernel] = Accesses(buffers & loaded, buffers & stored)
    return _known[kernel]
