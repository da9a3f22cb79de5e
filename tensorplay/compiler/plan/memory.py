"""Placing a run's buffers in a few large allocations, which are called arenas.

Buffers that are never alive together may share bytes.
"""

import bisect
import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tensorplay.compiler.frontend.symbols import Extent
from tensorplay.compiler.plan.steps import (
    Buffer,
    ExecutionPlan,
    LoopStep,
    Role,
    Step,
    buffers_of,
    leaves,
)

ALIGNMENT = 64


class Place(NamedTuple):
    """Where a buffer starts."""

    arena: int
    offset: int


class Lifetime(NamedTuple):
    """The first and the last moment at which a buffer is in use."""

    first: int
    last: int


def evaluate(extent: Extent, symbols: Mapping[str, int]) -> int:
    """The value of a number or a symbol."""
    return symbols[extent] if isinstance(extent, str) else extent


def byte_count(buffer: Buffer, symbols: Mapping[str, int]) -> int:
    """The size of a buffer's elements."""
    return math.prod(evaluate(extent, symbols) for extent in buffer.shape) * buffer.dtype.itemsize


def padded(count: int) -> int:
    """What an allocation of `count` bytes takes. It is never nothing, which OpenCL refuses."""
    return max(-(-count // ALIGNMENT), 1) * ALIGNMENT


def lifetimes(plan: ExecutionPlan) -> dict[Buffer, Lifetime]:
    """When each buffer of a plan is in use. Feeds arrive at moment 0."""
    first: dict[Buffer, int] = {}
    last: dict[Buffer, int] = {}
    clock = itertools.count(1)

    def touch(buffers: Iterable[Buffer]) -> None:
        now = next(clock)
        for buffer in buffers:
            first.setdefault(buffer, 0 if buffer.role is Role.FEED else now)
            last[buffer] = now

    def visit(steps: Iterable[Step]) -> None:
        for step in steps:
            if not isinstance(step, LoopStep):
                touch(buffers_of(step))
                continue
            # What exists before a loop, or lasts from trip to trip, must outlive every trip.
            used = (buffer for leaf in leaves(step.steps) for buffer in buffers_of(leaf))
            outer = [buffer for buffer in used if buffer in first or buffer.role is Role.FEED]
            touch([*outer, *step.states])
            visit(step.steps)
            touch([*outer, *step.states])

    visit((*plan.steps, *plan.commit))
    touch(plan.results)
    return {buffer: Lifetime(first[buffer], last[buffer]) for buffer in first}


def fullest_moment(sizes: Mapping[Buffer, int], alive: Mapping[Buffer, Lifetime]) -> int:
    """The first moment at which the buffers in use have the most bytes."""
    in_use = most = moment = 0
    for buffer, begins in _events(sizes, alive):
        in_use += sizes[buffer] if begins else -sizes[buffer]
        if in_use > most:
            most, moment = in_use, alive[buffer].first
    return moment


def place_buffers(
    sizes: Mapping[Buffer, int], alive: Mapping[Buffer, Lifetime], largest_arena: int
) -> tuple[dict[Buffer, Place], list[int]]:
    """A place for each buffer in `sizes`, and the size of each arena.

    An arena grows past `largest_arena` only to hold a single buffer.
    """
    # A small buffer that stays would split a large one's free range, so they have arenas apart.
    threshold = max(sizes.values(), default=0) // 64
    places: dict[Buffer, Place] = {}
    arena_sizes: list[int] = []
    for is_large in (True, False):
        chosen = {buffer: size for buffer, size in sizes.items() if (size >= threshold) == is_large}
        own, arenas = _place_in_turn(chosen, alive, largest_arena)
        places |= {b: Place(len(arena_sizes) + arena, offset) for b, (arena, offset) in own.items()}
        arena_sizes += arenas
    return places, arena_sizes


def _place_in_turn(
    sizes: Mapping[Buffer, int], alive: Mapping[Buffer, Lifetime], largest_arena: int
) -> tuple[dict[Buffer, Place], list[int]]:
    arenas: list[_Arena] = []
    places: dict[Buffer, Place] = {}
    for buffer, begins in _events(sizes, alive):
        size = padded(sizes[buffer])
        if not begins:
            arenas[places[buffer].arena].release(places[buffer].offset, size)
            continue
        for number in itertools.count():
            if number == len(arenas):
                arenas.append(_Arena())
            if (offset := arenas[number].take(size, largest_arena)) is not None:
                places[buffer] = Place(number, offset)
                break
    return places, [arena.size for arena in arenas]


def _events(
    sizes: Mapping[Buffer, int], alive: Mapping[Buffer, Lifetime]
) -> Iterator[tuple[Buffer, bool]]:
    beginning, ending = defaultdict(list), defaultdict(list)
    for buffer in sizes:
        beginning[alive[buffer].first].append(buffer)
        ending[alive[buffer].last].append(buffer)
    for moment in sorted({*beginning, *ending}):
        yield from ((buffer, True) for buffer in beginning[moment])
        yield from ((buffer, False) for buffer in ending[moment])


@dataclass
class _Arena:
    size: int = 0
    # As (start, end), in order, and never adjacent.
    free_ranges: list[tuple[int, int]] = field(default_factory=list)

    def take(self, size: int, largest: int) -> int | None:
        """The offset of the smallest free range that fits, or else of the end, if that may move."""
        if self.size > largest:
            return None
        fitting = [free for free in self.free_ranges if free[1] - free[0] >= size]
        if fitting:
            start, end = min(fitting, key=lambda free: free[1] - free[0])
            position = self.free_ranges.index((start, end))
            self.free_ranges[position : position + 1] = [(start + size, end)] * (start + size < end)
            return start
        ends_free = bool(self.free_ranges) and self.free_ranges[-1][1] == self.size
        start = self.free_ranges[-1][0] if ends_free else self.size
        if self.size and start + size > largest:
            return None
        if ends_free:
            self.free_ranges.pop()
        self.size = start + size
        return start

    def release(self, start: int, size: int) -> None:
        end = start + size
        position = bisect.bisect(self.free_ranges, (start, end))
        if position < len(self.free_ranges) and self.free_ranges[position][0] == end:
            end = self.free_ranges.pop(position)[1]
        if position and self.free_ranges[position - 1][1] == start:
            position -= 1
            start = self.free_ranges.pop(position)[0]
        self.free_ranges.insert(position, (start, end))
