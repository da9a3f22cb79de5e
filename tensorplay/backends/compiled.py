"""Running programs as generated kernels, on any `Device`.

Work is cached at two levels. A schedule and its kernels serve all feeds of one pattern of sizes; a
runner, with buffers placed and arguments bound, serves feeds of exactly one signature.
"""

import itertools
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Iterable, Sequence
from functools import partial
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tensorplay.backends.allocator import Allocation, Allocator
from tensorplay.backends.base import Held, Plan, PlannedKernel
from tensorplay.backends.device import Device, Layout, Region, Runner
from tensorplay.backends.profile import Profile, Recorder, measure
from tensorplay.compiler.kernels.ir import Kernel
from tensorplay.compiler.lowering import lower
from tensorplay.compiler.memory import (
    Lifetime,
    byte_count,
    fullest_moment,
    lifetimes,
    padded,
    place_buffers,
)
from tensorplay.compiler.planner import make_schedule
from tensorplay.compiler.program import Program, user_node
from tensorplay.compiler.sizes import Sizes, count_flops
from tensorplay.compiler.steps import Buffer, HostCall, Launch, Role, Schedule
from tensorplay.compiler.symbols import Symbols
from tensorplay.graph.dtypes import Array
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor

_MAX_RUNNERS = 128
_RESIDENT = (Role.VARIABLE, Role.CONSTANT)
_shape_of = attrgetter("shape")


class _Compiled(NamedTuple):
    symbols: Symbols
    schedule: Schedule
    alive: dict[Buffer, Lifetime]


class _Linked(NamedTuple):
    runner: Runner
    borrowed_bytes: int
    # Holding these keeps the runner's constants on the device.
    allocations: list[Allocation]


class CompiledBackend:
    """One session's variables and plans on a device."""

    def __init__(self, device: Device, memory_limit: int | None) -> None:
        self._device = device
        self._allocator = Allocator(device, memory_limit)
        self._compiled: weakref.WeakKeyDictionary[Program, dict[bytes, _Compiled]]
        self._compiled = weakref.WeakKeyDictionary()
        self._linked: OrderedDict[Hashable, _Linked] = OrderedDict()

    @property
    def peak_bytes(self) -> int:
        return self._allocator.peak_bytes

    def should_inline(self, node: Node) -> bool:
        return True

    def run(self, program: Program, feeds: Sequence[Array]) -> list[Array]:
        key = (program, *map(_shape_of, feeds))
        for position in program.size_feeds:
            key += (feeds[position].tobytes(),)
        linked = self._linked.get(key)
        if linked is None:
            linked = self._link(self._layout(program, feeds))
            self._linked[key] = linked
            if len(self._linked) > _MAX_RUNNERS:
                self._linked.popitem(last=False)
        else:
            self._linked.move_to_end(key)
        if linked.borrowed_bytes:
            self._allocator.admit(linked.borrowed_bytes)
        return linked.runner(feeds)

    def plan(self, program: Program, feeds: Sequence[Array]) -> Plan:
        layout = self._layout(program, feeds)
        steps = list(layout.schedule.all_steps())
        outside = [*layout.borrowed, *(b for b in layout.byte_counts if b.role in _RESIDENT)]
        launches, render = [step for step in steps if isinstance(step, Launch)], self._device.render
        names = _kernel_names(layout.schedule)
        return Plan(
            sum(layout.arena_sizes) + _total(layout, outside),
            count_flops(program.nodes, program, layout.sizes),
            [
                PlannedKernel(
                    names[s.kernel], _users(s.nodes), partial(render, {names[s.kernel]: s.kernel})
                )
                for s in launches
            ],
            _users(step.node for step in steps if isinstance(step, HostCall)),
            _alive_at_peak(layout, outside),
            partial(render, {name: kernel for kernel, name in names.items()}),
        )

    def profile(self, program: Program, feeds: Sequence[Array], repeats: int) -> Profile:
        layout = self._layout(program, feeds)
        recorders: list[Recorder] = []
        linked = self._link(layout, lambda *event: recorders[-1](*event))
        self._allocator.admit(linked.borrowed_bytes)
        names, before = (
            _kernel_names(layout.schedule),
            {v: self.read(v) for v in program.assignments},
        )

        def run(record: Recorder) -> None:
            recorders.append(record)
            try:
                linked.runner(feeds)
            finally:
                self.assign(before)

        def describe(step: Launch | HostCall) -> tuple[str, list[Node]]:
            if isinstance(step, HostCall):
                return "host", _users([step.node])
            return names[step.kernel], _users(step.fused)

        return measure(run, repeats, describe)

    def assign(self, values: dict[Tensor, Array]) -> None:
        # Allocating can fail and writing cannot, so either all variables change or none does.
        regions = [Region(self._allocator.resident(variable).memory) for variable in values]
        for region, array in zip(regions, values.values(), strict=True):
            self._device.write(region, array)

    def read(self, variable: Tensor) -> Array:
        initial: Array = variable.node.attrs["value"]
        if not self._allocator.is_resident(variable):
            return initial
        region = Region(self._allocator.resident(variable).memory)
        return self._device.read(region, np.empty_like(initial))

    def close(self) -> None:
        self._linked.clear()
        self._compiled.clear()
        self._allocator.release()

    def _layout(self, program: Program, feeds: Sequence[Array]) -> Layout:
        sizes = Sizes(program, feeds)
        symbols, schedule, alive = self._compile(program, sizes)
        values = symbols.evaluate(sizes)
        counts = {buffer: byte_count(buffer, values) for buffer in alive}
        threshold, results = self._device.borrows_from, set(schedule.results)
        borrowed = frozenset(
            buffer
            for buffer, count in counts.items()
            if threshold is not None
            and count >= threshold
            and (buffer.role is Role.FEED or (buffer.role is Role.TEMPORARY and buffer in results))
        )
        in_arenas = {
            buffer: count
            for buffer, count in counts.items()
            if buffer.role in (Role.TEMPORARY, Role.FEED) and buffer not in borrowed
        }
        places, arenas = place_buffers(in_arenas, alive, self._device.largest_arena)
        return Layout(program, schedule, sizes, values, counts, places, arenas, borrowed)

    def _compile(self, program: Program, sizes: Sizes) -> _Compiled:
        known, pattern = self._compiled.setdefault(program, {}), sizes.pattern()
        if pattern not in known:
            symbols, target = Symbols(program, sizes), self._device.target
            schedule = make_schedule(lower(program, symbols, target.has_tiles), target)
            known[pattern] = _Compiled(symbols, schedule, lifetimes(schedule))
        return known[pattern]

    def _link(self, layout: Layout, record: Recorder | None = None) -> _Linked:
        allocator = self._allocator
        resident = [buffer for buffer in layout.byte_counts if buffer.role in _RESIDENT]
        held = {b: allocator.resident(b.key) for b in resident if allocator.is_resident(b.key)}
        absent = [buffer for buffer in resident if buffer not in held]
        self._make_room(layout.arena_sizes, _total(layout, [*absent, *layout.borrowed]))
        held |= {buffer: allocator.resident(buffer.key) for buffer in absent}
        regions = {buffer: Region(allocation.memory) for buffer, allocation in held.items()}
        for buffer, (arena, offset) in layout.places.items():
            regions[buffer] = Region(allocator.arenas[arena].memory, offset)
        runner = self._device.link(layout, regions, record)
        return _Linked(runner, _total(layout, layout.borrowed), list(held.values()))

    def _make_room(self, arenas: Sequence[int], more: int) -> None:
        """Have arenas of at least these sizes, and room for `more` bytes, or raise."""
        allocator = self._allocator
        if allocator.has_arenas(arenas) and allocator.in_use + more <= allocator.limit:
            return
        # Runners hold addresses in the old arenas. Those go first, so that the two never coexist.
        earlier = [arena.byte_count for arena in allocator.arenas]
        self._linked.clear()
        allocator.arenas.clear()
        allocator.require_room(sum(arenas) + more)
        # Keeping the earlier sizes too spares runs that alternate from replacing each other's.
        both = [max(pair) for pair in itertools.zip_longest(arenas, earlier, fillvalue=0)]
        is_affordable = allocator.in_use + sum(both) + more <= allocator.limit
        allocator.arenas.extend(map(allocator.allocate, both if is_affordable else arenas))


def _total(layout: Layout, buffers: Iterable[Buffer]) -> int:
    return sum(padded(layout.byte_counts[buffer]) for buffer in buffers)


def _kernel_names(schedule: Schedule) -> dict[Kernel, str]:
    kernels = dict.fromkeys(
        step.kernel for step in schedule.all_steps() if isinstance(step, Launch)
    )
    return {kernel: f"kernel{number}" for number, kernel in enumerate(kernels)}


def _alive_at_peak(layout: Layout, outside: Sequence[Buffer]) -> list[Held]:
    alive, counts = lifetimes(layout.schedule), layout.byte_counts
    moment = fullest_moment({buffer: counts[buffer] for buffer in layout.places}, alive)
    buffers = [*outside, *(b for b in layout.places if alive[b].first <= moment <= alive[b].last)]
    held = [Held(b.node and user_node(b.node), counts[b], b.role.value) for b in buffers]
    return sorted(held, key=lambda each: -each.bytes)


def _users(nodes: Iterable[Node]) -> list[Node]:
    return list(dict.fromkeys(map(user_node, nodes)))
