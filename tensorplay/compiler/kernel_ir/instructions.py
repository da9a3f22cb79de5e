"""The kernel IR: typed registers, each assigned once, in structured loops. Renderers only spell it.

A kernel is the body of one task. Tasks are numbered from 0, write different elements, and may run
in any order on any thread. On a GPU a group of work-items may share each task: all run its body,
and they differ only in their `item` register.

`Compute.op` is one of:
  literal (detail: the bytes), splat, vector, extract (detail: the lane), any
  shuffle (detail: for each lane, a lane of the two operands side by side)
  add, subtract, multiply (integers wrap; detail: NEVER_WRAPS, where it is known that they do not)
  divide and modulo (integers truncate; never by 0)
  fma, negative, and, or, xor, shift_left, shift_right (by less than the width)
  equal, not_equal, less, less_equal, select
  convert (a float saturates to an integer type, and NaN gives 0), bitcast
  call (detail: a function of C's math library, by its float64 name)
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

from tensorplay.compiler.loop_ir.polynomial import Polynomial
from tensorplay.graph.dtypes import DType

NEVER_WRAPS = "never wraps"
CACHE_LINE = 64
# An array of up to this many bytes is on the stack, or in registers. Larger ones are in scratch.
LARGEST_PRIVATE_ARRAY = 512


class Register(NamedTuple):
    """A scalar, or a vector of more than one lane."""

    number: int
    dtype: DType
    lanes: int = 1


class Compute(NamedTuple):
    """An operation without effects."""

    result: Register
    op: str
    operands: tuple[Register, ...]
    detail: Any


class Load(NamedTuple):
    """Consecutive elements from `position`. Lanes whose mask is false are not read, and give 0."""

    result: Register
    buffer: int
    position: Register
    mask: Register | None
    # Whether the position is known to be a multiple of the number of lanes.
    is_aligned: bool = False


class Store(NamedTuple):
    """Consecutive elements from `position` on. Lanes whose mask is false are not written."""

    buffer: int
    position: Register
    value: Register
    mask: Register | None
    is_aligned: bool = False


class Prefetch(NamedTuple):
    """A hint that an element will soon be loaded. It may be ignored, or lie outside the buffer."""

    buffer: int
    position: Register


class Carried(NamedTuple):
    """A register that a loop updates. After the loop it holds its last value."""

    register: Register
    initial: Register
    following: Register


class Loop(NamedTuple):
    """`for counter in range(start, stop, step)`."""

    counter: Register
    start: Register
    stop: Register
    step: int
    carried: tuple[Carried, ...]
    body: tuple[Statement, ...]
    # About how many times the body runs, if that is known.
    usual_trips: int | None = None
    # One of the carried registers. The loop also ends when that is false before a trip.
    goes_on: Register | None = None


class Barrier(NamedTuple):
    """Waits until every item of the group is here, and has finished its stores to the arrays."""


Statement: TypeAlias = Compute | Load | Store | Prefetch | Loop | Barrier


@dataclass(frozen=True, eq=False)
class Kernel:
    """A function of buffers, sizes and a task number."""

    buffers: tuple[DType, ...]
    # Arrays that each task has to itself, as (length, type). They are numbered after the buffers.
    arrays: tuple[tuple[int, DType], ...]
    sizes: tuple[Register, ...]
    task: Register
    body: Sequence[Statement]
    # (extent, block) pairs, with a task for each block. Their atoms are positions in `sizes`.
    grid: tuple[tuple[Polynomial, int], ...]
    # A rough count of scalar operations, with the same atoms.
    cost: Polynomial
    # How many work-items share a task, and which of them this one is.
    work_group: int = 1
    item: Register | None = None
    # Whether it is many kernels in a loop, which pass values through its private arrays.
    is_whole_loop: bool = False
    # For a matrix product on a GPU: kernels with larger tiles, which take the same arguments and
    # give the same bits. The device may launch one of them instead.
    variants: tuple[Kernel, ...] = ()

    def task_count(self, sizes: Sequence[int]) -> int:
        """How many tasks a launch with these sizes has."""
        return math.prod(
            max(-(-extent.evaluated(sizes.__getitem__) // block), 0) for extent, block in self.grid
        )

    @cached_property
    def scratch_offsets(self) -> list[int]:
        """The byte at which each array starts in a task's scratch memory; and last, its size."""
        sizes = (length * dtype.itemsize for length, dtype in self.arrays)
        lines = (-(-size // CACHE_LINE) * (size > LARGEST_PRIVATE_ARRAY) for size in sizes)
        return [count * CACHE_LINE for count in itertools.accumulate(lines, initial=0)]

    def is_in_scratch(self, buffer: int) -> bool:
        """Whether it is an array that is too large to be private."""
        array = buffer - len(self.buffers)
        return array >= 0 and self.scratch_offsets[array] < self.scratch_offsets[array + 1]

    def element_type(self, buffer: int) -> DType:
        """The type of a buffer or an array."""
        count = len(self.buffers)
        return self.buffers[buffer] if buffer < count else self.arrays[buffer - count][1]


def each_statement(statements: Iterable[Statement]) -> Iterator[Statement]:
    """`statements`, and all that are inside their loops."""
    for statement in statements:
        yield statement
        if isinstance(statement, Loop):
            yield from each_statement(statement.body)
