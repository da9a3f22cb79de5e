"""Running programs as generated kernels, on any `Device`.

Work is cached at two levels. A plan and its kernels serve all feeds of one pattern of sizes; a
runner, with buffers placed and arguments bound, serves feeds of exactly one signature.
"""

from collections import OrderedDict
from collections.abc import Container, Hashable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

import numpy as np

from tensorplay.compiler.frontend.program import Program, at_node
from tensorplay.compiler.plan.memory import padded
from tensorplay.compiler.plan.steps import (
    Buffer,
    HostCall,
    Launch,
    Leaf,
    Role,
    RoutineCall,
    Transfer,
    fills_kept_buffer,
)
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import OutOfMemoryError
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.runtime.allocator import Allocation
from tensorplay.runtime.backend import Linked, Plan
from tensorplay.runtime.collector import collector_paused
from tensorplay.runtime.device import Layout, Region, Runner, WorkGroupError
from tensorplay.runtime.device_set import DeviceSet, OpenDevice
from tensorplay.runtime.interrupts import uninterrupted
from tensorplay.runtime.kept_values import KeptValue, KeptValues
from tensorplay.runtime.layouts import Layouts
from tensorplay.runtime.multi_device import MultiDeviceRunner
from tensorplay.runtime.profile import Profile, Recorder, measure
from tensorplay.runtime.reports import does_not_fit, kernel_names, plan_report, users
from tensorplay.runtime.slow_spots import slow_spots

_MAX_RUNNERS = 128
_RESIDENT = (Role.VARIABLE, Role.CONSTANT)
_shape_of = attrgetter("shape")


class CompiledBackend:
    """One session's variables and plans, on its device and on those that nodes are marked for."""

    uses_kernels = True

    def __init__(self, devices: DeviceSet) -> None:
        self._devices = devices
        self._layouts = Layouts(self._devices)
        self._kept = KeptValues()
        self._linked: OrderedDict[Hashable, Linked] = OrderedDict()

    @property
    def peak_bytes(self) -> int:
        return self._devices[self._devices.home].allocator.peak_bytes

    def should_inline(self, node: Node) -> bool:
        return True

    def lacks_float64(self, node: Node) -> bool:
        return self._devices.lacks_float64(node)

    def run(self, program: Program, feeds: Sequence[Array]) -> list[Array]:
        key = (program, *map(_shape_of, feeds))
        for position in program.size_feeds:
            key += (feeds[position].tobytes(),)
        linked = self._linked.get(key)
        if linked is None:
            with collector_paused():
                _, linked = self._prepare(program, feeds)
            self._linked[key] = linked
            if len(self._linked) > _MAX_RUNNERS:
                self._linked.popitem(last=False)[1].retire()
        else:
            self._linked.move_to_end(key)
        assert linked.runner is not None
        return linked.runner(feeds)

    def find_linked(self, program: Program, feeds: Sequence[Array]) -> Linked:
        # A program with implicit feeds, or with sizes that are fed, has a longer key than this.
        return self._linked.get((program, *map(_shape_of, feeds))) or Linked()

    def plan(self, program: Program, feeds: Sequence[Array]) -> Plan:
        return plan_report(self._layouts.best(program, feeds), self._devices)

    def profile(self, program: Program, feeds: Sequence[Array], repeats: int) -> Profile:
        recorders: list[Recorder] = []
        layout, linked = self._prepare(program, feeds, lambda *event: recorders[-1](*event))
        names = kernel_names(layout.plan)
        before = {variable: self.read(variable) for variable in program.assignments}

        def run(record: Recorder) -> None:
            recorders.append(record)
            assert linked.runner is not None
            try:
                linked.runner(feeds)
            finally:
                self.assign(before)

        def describe(step: Leaf) -> tuple[str, list[Node]]:
            if isinstance(step, Launch):
                return names[step.kernel], users(layout, step.fused)
            if isinstance(step, Transfer):
                return "transfer", users(layout, [step.source.node])
            if isinstance(step, RoutineCall):
                return step.routine, users(layout, [step.node])
            return "host" if isinstance(step, HostCall) else "plugin", users(layout, [step.node])

        try:
            return replace(measure(run, repeats, describe), slow_spots=slow_spots(layout))
        finally:
            linked.retire()

    def assign(self, values: dict[Tensor, Array], copy: bool = True) -> None:
        # Allocating can fail and writing cannot, so either all variables change or none does.
        devices = {variable: self._device_of(variable) for variable in values}
        for variable, (_, allocator) in devices.items():
            if not allocator.is_resident(variable):
                if not allocator.has_space(padded(values[variable].nbytes)):
                    self._retire_all()
                    allocator.drop_arenas()
                allocator.resident(variable)
        self._kept.invalidate(values)
        with uninterrupted():
            for variable, (device, allocator) in devices.items():
                device.write(Region(allocator.resident(variable).memory), values[variable])

    def read(self, variable: Tensor) -> Array:
        initial: Array = variable.node.attrs["value"]
        for device, allocator in self._devices.values():
            if allocator.is_resident(variable):
                region = Region(allocator.resident(variable).memory)
                return device.read(region, np.empty_like(initial))
        return initial

    def close(self) -> None:
        self._retire_all()
        self._layouts.clear()
        for opened in self._devices.values():
            opened.allocator.release()

    def _retire_all(self) -> None:
        while self._linked:
            self._linked.popitem()[1].retire()

    def _device_of(self, variable: Tensor) -> OpenDevice:
        return self._devices[self._devices.name_for(variable.node)]

    def _prepare(
        self, program: Program, feeds: Sequence[Array], record: Recorder | None = None
    ) -> tuple[Layout, Linked]:
        """Plan and link. If a compiled kernel cannot have its work-group, try smaller ones."""
        largest: int | None = None
        while True:
            layout = self._layouts.best(program, feeds, largest)
            try:
                return layout, self._link(layout, record)
            except WorkGroupError as error:
                if largest is not None and error.needed > largest:
                    raise  # That kernel's schedule has no smaller form.
                largest = max(error.worth_trying, 1)

    def _link(self, layout: Layout, record: Recorder | None = None) -> Linked:
        devices = self._devices
        self._require_fit(layout)
        held: dict[Buffer, Allocation] = {}
        kept = self._kept.find(layout)
        for name in layout.arena_sizes:
            held |= self._occupy(layout, name, kept)
        regions = {buffer: Region(allocation.memory) for buffer, allocation in held.items()}
        for buffer, (arena, offset) in layout.places.items():
            regions[buffer] = Region(devices[buffer.device].allocator.arenas[arena].memory, offset)
        if len(kept) < len(layout.plan.kept):
            kept |= self._new_kept_values(layout, held, regions, kept)
        if kept:
            steps = tuple(step for step in layout.plan.steps if not fills_kept_buffer(step))
            layout = replace(layout, plan=replace(layout.plan, steps=steps))
        if layout.plan.is_split:
            runner: Runner = MultiDeviceRunner(devices, layout, regions, record)
        else:
            (name,) = layout.plan.devices or [devices.home]
            runner = devices[name].device.link(layout, regions, record)
        runner = self._kept.wrapped(runner, list(kept.values()), layout.program.assignments)
        return Linked(runner, list(held.values()))

    def _new_kept_values(
        self,
        layout: Layout,
        held: Mapping[Buffer, Allocation],
        regions: Mapping[Buffer, Region],
        existing: Container[Buffer],
    ) -> dict[Buffer, KeptValue]:
        """Those of the layout's kept values that no other runner has made."""
        self._devices.compile(layout)
        values = {}
        for buffer, launch in layout.plan.kept.items():
            if buffer not in existing:
                own = {each: regions[each] for each in launch.buffers}
                compute = self._devices[launch.device].device.link(layout.part([launch]), own)
                values[buffer] = self._kept.add(layout, launch, held[buffer], compute)
        return values

    def _require_fit(self, layout: Layout) -> None:
        for name, excess in self._layouts.excess(layout).items():
            raise does_not_fit(layout, self._devices, name, excess)
        for buffer, count in layout.byte_counts.items():
            try:
                self._devices[buffer.device].allocator.require_allocatable(count)
            except OutOfMemoryError as error:
                node = layout.node_of(buffer)
                raise (at_node(error, node) if node else error) from None

    def _occupy(
        self, layout: Layout, name: str, kept: Mapping[Buffer, KeptValue]
    ) -> dict[Buffer, Allocation]:
        """Give the layout its memory on one device, and bring its variables and constants there."""
        allocator, counts = self._devices[name].allocator, layout.byte_counts
        resident = {b: layout.owner(b) for b in counts if b.device == name and b.role in _RESIDENT}
        held = {b: allocator.resident(x) for b, x in resident.items() if allocator.is_resident(x)}
        absent = [buffer for buffer in resident if buffer not in held]
        held |= {buffer: value.allocation for buffer, value in kept.items()}
        new = [b for b in layout.plan.kept if b.device == name and b not in kept]
        more = sum(padded(counts[buffer]) for buffer in (*absent, *new))
        borrowed = sum(padded(counts[buffer]) for buffer in layout.borrowed)
        arenas = layout.arena_sizes[name]
        if not (allocator.has_arenas(arenas) and allocator.has_space(more, borrowed)):
            self._retire_all()  # Runners hold addresses in the old arenas.
            allocator.replace_arenas(arenas, more + borrowed)
        held |= {buffer: allocator.resident(resident[buffer]) for buffer in absent}
        held |= {buffer: allocator.allocate(padded(counts[buffer])) for buffer in new}
        allocator.set_aside(borrowed)
        return held
