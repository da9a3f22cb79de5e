"""Laying a run out in memory, in the fastest way that fits."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import NamedTuple

from tensorplay.backends.device import Layout
from tensorplay.backends.sites import Sites
from tensorplay.compiler.lowering import lower
from tensorplay.compiler.memory import Lifetime, Place, byte_count, lifetimes, place_buffers
from tensorplay.compiler.planner import make_schedule
from tensorplay.compiler.program import Program
from tensorplay.compiler.sizes import Sizes
from tensorplay.compiler.steps import Buffer, Role, Schedule
from tensorplay.compiler.streaming import streamed
from tensorplay.compiler.symbols import Symbols
from tensorplay.graph.dtypes import Array

# What comes from the host only when it is needed, and whether again for each step. Each way takes
# less room than the one before, and more time.
_STREAMS: list[tuple[set[Role], bool]] = [
    (set(), False),
    ({Role.FEED}, False),
    ({Role.FEED, Role.CONSTANT}, False),
    ({Role.FEED, Role.CONSTANT}, True),
]


class _Compiled(NamedTuple):
    symbols: Symbols
    schedule: Schedule
    # The same as it first runs, and its lifetimes.
    fastest: Schedule
    alive: dict[Buffer, Lifetime]


class Layouts:
    """One session's schedules. One serves all feeds with the same pattern of sizes."""

    def __init__(self, sites: Sites) -> None:
        self._sites = sites
        self._compiled: weakref.WeakKeyDictionary[Program, dict[bytes, _Compiled]]
        self._compiled = weakref.WeakKeyDictionary()

    def best(self, program: Program, feeds: Sequence[Array]) -> Layout:
        """The first layout that fits, or else the one that comes nearest."""
        tried = []
        for layout in self._candidates(program, Sizes(program, feeds)):
            tried.append((sum(self.excess(layout).values()), layout))
            if not tried[-1][0]:
                break
        return min(tried, key=lambda pair: pair[0])[1]

    def excess(self, layout: Layout) -> dict[str, int]:
        """By how many bytes the layout passes the limit of each device on which it does."""
        found = {}
        variables = {buffer.key for buffer in layout.byte_counts if buffer.role is Role.VARIABLE}
        for name in layout.arena_sizes:
            allocator = self._sites[name].allocator
            needed = layout.peak_bytes(name) + allocator.variable_bytes(besides=variables)
            if needed > allocator.limit:
                found[name] = needed - allocator.limit
        return found

    def clear(self) -> None:
        """Forget every schedule."""
        self._compiled.clear()

    def _candidates(self, program: Program, sizes: Sizes) -> Iterator[Layout]:
        known, pattern = self._compiled.setdefault(program, {}), sizes.pattern()
        if pattern not in known:
            symbols = Symbols(program, sizes)
            schedule = self._schedule(program, symbols, None)
            fastest = _runnable(schedule, set(), False)
            known[pattern] = _Compiled(symbols, schedule, fastest, lifetimes(fastest))
        symbols, schedule, fastest, alive = known[pattern]
        values = dict(symbols.evaluate(sizes))
        yield self._placed(program, sizes, values, fastest, alive, not fastest.is_split)
        orders = (schedule, self._schedule(program, symbols, values))
        for (roles, each_time), order in itertools.product(_STREAMS, orders):
            lean = _runnable(order, roles, each_time)
            # A borrowed array is alive throughout, where a copy can share its room.
            yield self._placed(program, sizes, values, lean, lifetimes(lean), False)

    def _schedule(
        self, program: Program, symbols: Symbols, values: dict[str, int] | None
    ) -> Schedule:
        block = lower(program, symbols, cache(self._sites.name_for))
        return make_schedule(block, lambda name: self._sites[name].device.target, values)

    def _placed(
        self,
        program: Program,
        sizes: Sizes,
        values: dict[str, int],
        schedule: Schedule,
        alive: dict[Buffer, Lifetime],
        borrows: bool,
    ) -> Layout:
        counts = {b: byte_count(b, values) for b in alive if b.role is not Role.FAILURE}
        borrowed = frozenset(self._borrowed(schedule, counts) if borrows else ())
        in_arenas: dict[str, dict[Buffer, int]] = defaultdict(dict)
        for buffer, count in counts.items():
            own = in_arenas[buffer.device]
            if buffer.role in (Role.TEMPORARY, Role.FEED) and buffer not in borrowed:
                own[buffer] = count
        places: dict[Buffer, Place] = {}
        arenas = {}
        for name, own in in_arenas.items():
            found, arenas[name] = place_buffers(own, alive, self._sites[name].device.largest_arena)
            places |= found
        return Layout(program, schedule, sizes, values, counts, places, arenas, borrowed)

    def _borrowed(self, schedule: Schedule, counts: dict[Buffer, int]) -> Iterator[Buffer]:
        results = set(schedule.results)
        for buffer, count in counts.items():
            if buffer.role is Role.FEED or (buffer.role is Role.TEMPORARY and buffer in results):
                threshold = self._sites[buffer.device].device.borrows_from
                if threshold is not None and count >= threshold:
                    yield buffer


def _runnable(schedule: Schedule, roles: set[Role], each_time: bool) -> Schedule:
    """The schedule with these roles streamed. One that is split gets its feeds in no other way."""
    roles = roles | {Role.FEED} if schedule.is_split else roles
    return streamed(schedule, roles, each_time) if roles else schedule
