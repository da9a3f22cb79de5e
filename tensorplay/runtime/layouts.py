"""Laying a run out in memory, in the fastest way that fits."""

import itertools
import weakref
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

from tensorplay.compiler.codegen.implementations import Placement, place
from tensorplay.compiler.frontend.program import Program
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.compiler.frontend.symbols import symbol_values
from tensorplay.compiler.plan.memory import Lifetime, Place, byte_count, lifetimes, place_buffers
from tensorplay.compiler.plan.steps import Buffer, ExecutionPlan, Role
from tensorplay.compiler.plan.streaming import streamed
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import Array
from tensorplay.runtime.device import Layout
from tensorplay.runtime.device_set import DeviceSet
from tensorplay.runtime.plan_cache import plan_for

# What comes from the host only when it is needed, and whether again for each step. Each way takes
# less memory than the one before, and more time.
_STREAMS: list[tuple[set[Role], bool]] = [
    (set(), False),
    ({Role.FEED}, False),
    ({Role.FEED, Role.CONSTANT}, False),
    ({Role.FEED, Role.CONSTANT}, True),
]


class _Compiled(NamedTuple):
    plan: ExecutionPlan
    # The same as it first runs, and its lifetimes.
    fastest: ExecutionPlan
    alive: dict[Buffer, Lifetime]


class Layouts:
    """One session's plans. One serves all feeds with the same pattern of sizes."""

    def __init__(self, devices: DeviceSet) -> None:
        self._devices = devices
        self._compiled: weakref.WeakKeyDictionary[Program, dict[Hashable, _Compiled]]
        self._compiled = weakref.WeakKeyDictionary()

    def best(
        self, program: Program, feeds: Sequence[Array], largest_work_group: int | None = None
    ) -> Layout:
        """The first layout that fits, or else the one that comes nearest."""
        tried = []
        for layout in self._candidates(program, Sizes(program, feeds), largest_work_group):
            tried.append((sum(self.excess(layout).values()), layout))
            if not tried[-1][0]:
                break
        return min(tried, key=lambda pair: pair[0])[1]

    def excess(self, layout: Layout) -> dict[str, int]:
        """By how many bytes the layout passes the limit of each device on which it does."""
        found = {}
        variables = {layout.owner(b) for b in layout.byte_counts if b.role is Role.VARIABLE}
        for name in layout.arena_sizes:
            allocator = self._devices[name].allocator
            needed = layout.peak_bytes(name) + allocator.variable_bytes(besides=variables)
            if needed > allocator.limit:
                found[name] = needed - allocator.limit
        return found

    def clear(self) -> None:
        """Forget every plan."""
        self._compiled.clear()

    def _target_of(self, largest_work_group: int | None, device: str) -> Target:
        target = self._devices.target_of(device)
        if largest_work_group is None or largest_work_group >= target.largest_work_group:
            return target
        return replace(target, largest_work_group=largest_work_group)

    def _candidates(
        self, program: Program, sizes: Sizes, largest_work_group: int | None
    ) -> Iterator[Layout]:
        devices, known = self._devices, self._compiled.setdefault(program, {})
        target_of = partial(self._target_of, largest_work_group)
        placement = place(program, sizes, cache(devices.name_for), target_of)
        key = (sizes.pattern(), placement.key(program), largest_work_group)
        make_plan = partial(plan_for, program, sizes, placement, devices.memory_limit)
        if key not in known:
            plan = make_plan()
            fastest = _runnable(plan, set(), False)
            known[key] = _Compiled(plan, fastest, lifetimes(fastest))
        plan, fastest, alive = known[key]
        values = symbol_values(plan.symbols, program, sizes)
        placed = partial(self._placed, program, sizes, placement, values)
        yield placed(fastest, alive, not fastest.is_split)
        lean_order = make_plan(save_memory_at=values)
        orders = (lean_order,) if plan.kept else (plan, lean_order)
        for (roles, each_time), order in itertools.product(_STREAMS, orders):
            lean = _runnable(order, roles, each_time)
            # A borrowed array is alive throughout, where a copy can share its memory.
            yield placed(lean, lifetimes(lean), False)

    def _placed(
        self,
        program: Program,
        sizes: Sizes,
        placement: Placement,
        values: dict[str, int],
        plan: ExecutionPlan,
        alive: dict[Buffer, Lifetime],
        borrows: bool,
    ) -> Layout:
        # Each order of the kernels numbers its part counts in its own way.
        values = values | {name: count.value(values) for name, count in plan.part_counts.items()}
        counts = {b: byte_count(b, values) for b in alive if b.role is not Role.FAILURE}
        borrowed = frozenset(self._borrowed(plan, counts) if borrows else ())
        in_arenas: dict[str, dict[Buffer, int]] = defaultdict(dict)
        for buffer, count in counts.items():
            own = in_arenas[buffer.device]
            if buffer.role in (Role.TEMPORARY, Role.FEED) and buffer not in borrowed:
                own[buffer] = count
        places: dict[Buffer, Place] = {}
        arenas = {}
        for name, own in in_arenas.items():
            found, arenas[name] = place_buffers(
                own, alive, self._devices[name].device.largest_arena
            )
            places |= found
        plugins, tables = placement.plugin_nodes, placement.tables
        return Layout(
            program, plan, sizes, values, counts, places, arenas, borrowed, plugins, tables
        )

    def _borrowed(self, plan: ExecutionPlan, counts: dict[Buffer, int]) -> Iterator[Buffer]:
        results = set(plan.results)
        for buffer, count in counts.items():
            if buffer.role is Role.FEED or (buffer.role is Role.TEMPORARY and buffer in results):
                threshold = self._devices[buffer.device].device.borrows_from
                if threshold is not None and count >= threshold:
                    yield buffer


def _runnable(plan: ExecutionPlan, roles: set[Role], each_time: bool) -> ExecutionPlan:
    """The plan with these roles streamed. One that is split gets its feeds in no other way."""
    roles = roles | {Role.FEED} if plan.is_split else roles
    return streamed(plan, roles, each_time) if roles else plan
