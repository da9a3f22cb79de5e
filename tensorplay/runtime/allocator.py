"""One session's device memory: variables, constants, and arenas that all its runs share."""

import itertools
import weakref
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any

from tensorplay.compiler.plan.memory import padded
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import OutOfMemoryError
from tensorplay.graph.tensor import Tensor
from tensorplay.runtime.device import Device, Region


@dataclass(frozen=True, eq=False)
class Allocation:
    """Device memory, which counts as in use for as long as this object lives."""

    memory: Any
    byte_count: int
    # A constant's array. Holding it keeps its id, by which the allocation is found, from reuse.
    contents: Array | None = None


class Allocator:
    """Hands out memory within a limit, and keeps the high-water mark."""

    def __init__(self, device: Device, limit: int | None) -> None:
        self.limit = device.memory_bytes if limit is None else min(limit, device.memory_bytes)
        self.peak_bytes = 0
        self.arenas: list[Allocation] = []
        # The most that any of the runners over these arenas borrows from its caller.
        self._borrowed_bytes = 0
        self._device = device
        self._variables: dict[Tensor, Allocation] = {}
        self._constants: weakref.WeakValueDictionary[int, Allocation] = (
            weakref.WeakValueDictionary()
        )
        self._in_use = _Counter()

    @property
    def in_use(self) -> int:
        """The bytes allocated now."""
        return self._in_use.bytes

    def resident(self, key: Tensor | Array) -> Allocation:
        """The memory of a variable, which starts with its initial value, or of a constant."""
        if isinstance(key, Tensor):
            if key not in self._variables:
                self._variables[key] = self._holding(key.node.attrs["value"])
            return self._variables[key]
        allocation = self._constants.get(id(key))
        if allocation is None:
            allocation = self._constants[id(key)] = self._holding(key)
        return allocation

    def is_resident(self, key: Tensor | Array) -> bool:
        """Whether a variable or a constant is on the device."""
        return key in self._variables if isinstance(key, Tensor) else id(key) in self._constants

    def has_arenas(self, sizes: Sequence[int]) -> bool:
        """Whether the arenas are at least this many and this large."""
        pairs = zip(self.arenas, sizes, strict=False)
        return len(self.arenas) >= len(sizes) and all(a.byte_count >= size for a, size in pairs)

    def has_space(self, byte_count: int, borrowed: int = 0) -> bool:
        """Whether this much more fits, beside what a run borrows."""
        return self.in_use + byte_count + max(borrowed, self._borrowed_bytes) <= self.limit

    def variable_bytes(self, besides: Container[Tensor | Array]) -> int:
        """The bytes that the variables take, but for some."""
        return sum(own.byte_count for x, own in self._variables.items() if x not in besides)

    def replace_arenas(self, sizes: Sequence[int], spare: int) -> None:
        """Have arenas of at least these sizes, with `spare` bytes left. No runner may remain."""
        earlier = [arena.byte_count for arena in self.arenas]
        self.drop_arenas()
        # Keeping the earlier sizes too spares runs that alternate from replacing each other's.
        both = [max(pair) for pair in itertools.zip_longest(sizes, earlier, fillvalue=0)]
        self.arenas += map(self.allocate, both if self.has_space(sum(both) + spare) else sizes)

    def drop_arenas(self) -> None:
        """Free the runs' working memory. No runner may remain."""
        self.arenas.clear()
        self._borrowed_bytes = 0

    def set_aside(self, borrowed: int) -> None:
        """Count the caller's arrays that a run works on in place."""
        self._borrowed_bytes = max(self._borrowed_bytes, borrowed)
        self.peak_bytes = max(self.peak_bytes, self.in_use + borrowed)

    def require_allocatable(self, byte_count: int) -> None:
        """Raise if no one buffer can be this large."""
        if byte_count > self._device.largest_allocation:
            raise OutOfMemoryError(
                f"a tensor of {byte_count:,} bytes is larger than the largest buffer of "
                f"{self._device.name}, {self._device.largest_allocation:,} bytes; split it"
            )

    def release(self) -> None:
        """Drop the variables and the arenas."""
        self._variables.clear()
        self.drop_arenas()

    def allocate(self, byte_count: int, contents: Array | None = None) -> Allocation:
        """New memory, if the limit allows."""
        if self.in_use + byte_count > self.limit:
            raise OutOfMemoryError(
                f"{self.in_use + byte_count:,} bytes are needed on {self._device.name}, and the "
                f"limit is {self.limit:,}; use fewer or smaller variables"
            )
        self.require_allocatable(byte_count)
        allocation = Allocation(self._device.allocate(byte_count), byte_count, contents)
        self._in_use.add(byte_count)
        self.peak_bytes = max(self.peak_bytes, self.in_use)
        weakref.finalize(allocation, self._in_use.add, -byte_count)
        return allocation

    def _holding(self, array: Array) -> Allocation:
        allocation = self.allocate(padded(array.nbytes), array)
        self._device.write(Region(allocation.memory), array)
        return allocation


class _Counter:
    """Apart from the allocator, so that a finaliser does not keep that alive."""

    bytes = 0

    def add(self, count: int) -> None:
        self.bytes += count
