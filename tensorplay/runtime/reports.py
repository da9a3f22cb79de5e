"""Telling users about a layout: as a plan, and as the reason why it does not fit."""

from collections.abc import Iterable
from functools import partial

from tensorplay.compiler.frontend.flops import count_flops
from tensorplay.compiler.frontend.program import user_node
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.plan.memory import fullest_moment, lifetimes
from tensorplay.compiler.plan.steps import (
    Buffer,
    ExecutionPlan,
    HostCall,
    Launch,
    Role,
    Transfer,
    fills_kept_buffer,
)
from tensorplay.graph.errors import OutOfMemoryError
from tensorplay.graph.node import Node
from tensorplay.graph.text import in_units, table
from tensorplay.runtime.backend import Held, Plan, PlannedKernel, PlannedTransfer
from tensorplay.runtime.device import Layout
from tensorplay.runtime.device_set import DeviceSet
from tensorplay.runtime.slow_spots import slow_spots

_LISTED = 8


def plan_report(layout: Layout, devices: DeviceSet) -> Plan:
    """What running the layout would do."""
    program, plan = layout.program, layout.plan
    names = kernel_names(plan)

    def source(launches: Iterable[Launch]) -> str:
        by_device: dict[str, dict[str, Launch]] = {}
        for launch in launches:
            by_device.setdefault(launch.device, {})[names[launch.kernel]] = launch
        parts = (devices[name].device.render(layout, own) for name, own in by_device.items())
        return "\n\n".join(parts)

    return Plan(
        layout.peak_bytes(devices.home),
        count_flops(program.nodes, program, layout.sizes),
        [
            PlannedKernel(
                names[each.kernel], users(layout, each.nodes), each.device, partial(source, [each])
            )
            for each in plan.launches()
            if not fills_kept_buffer(each)
        ],
        users(layout, (step.node for step in plan.all_steps() if isinstance(step, HostCall))),
        _held(layout, _alive_at_peak(layout, devices.home)),
        [_planned(step, layout) for step in plan.steps if isinstance(step, Transfer)],
        partial(source, list(plan.launches())),
        slow_spots(layout),
    )


def does_not_fit(layout: Layout, devices: DeviceSet, name: str, excess: int) -> OutOfMemoryError:
    """The error for a layout that passes a device's limit by `excess` bytes."""
    (device, allocator), buffers = devices[name], _alive_at_peak(layout, name)
    needed = allocator.limit + excess
    rows = list(map(_row, _held(layout, buffers)[:_LISTED]))
    if rest := buffers[_LISTED:]:
        rows.append((in_units(_total(layout, rest)), f"{len(rest):,} more", "", ""))
    if others := needed - layout.peak_bytes(name):
        rows.append((in_units(others), "the session's other variables", "", ""))
    return OutOfMemoryError(
        f"the run needs {needed:,} bytes on {device.name}, and the limit is {allocator.limit:,}. "
        f"Alive at its peak:\n{table(rows, numeric=[0], indent='  ')}\n"
        f"To fit, {', or '.join(_remedies(layout, buffers))}."
    )


def kernel_names(plan: ExecutionPlan) -> dict[Kernel, str]:
    """A name for each distinct kernel."""
    kernels = dict.fromkeys(launch.kernel for launch in plan.launches())
    return {kernel: f"kernel{number}" for number, kernel in enumerate(kernels)}


def users(layout: Layout, numbers: Iterable[int | None]) -> list[Node]:
    """The user's nodes that a plan's numbers stand for, once each."""
    return list(dict.fromkeys(user_node(layout.node(n)) for n in numbers if n is not None))


def _made_for(layout: Layout, buffer: Buffer) -> Node | None:
    node = layout.node_of(buffer)
    return node and user_node(node)


def _planned(transfer: Transfer, layout: Layout) -> PlannedTransfer:
    source = transfer.source
    return PlannedTransfer(
        _made_for(layout, source),
        layout.byte_counts[transfer.destination],
        "host" if transfer.is_from_host else source.device,
        transfer.device,
    )


def _alive_at_peak(layout: Layout, device: str) -> list[Buffer]:
    """The largest first."""
    alive, counts = lifetimes(layout.plan), layout.byte_counts
    placed = {buffer: counts[buffer] for buffer in layout.places if buffer.device == device}
    moment = fullest_moment(placed, alive)
    buffers = [b for b in counts if b.device == device and b not in placed]
    buffers += [b for b in placed if alive[b].first <= moment <= alive[b].last]
    return sorted(buffers, key=lambda buffer: -counts[buffer])


def _held(layout: Layout, buffers: Iterable[Buffer]) -> list[Held]:
    steps = (step for step in layout.plan.steps if isinstance(step, Transfer))
    roles = {step.destination: step.source.role for step in steps if step.is_from_host}
    return [
        Held(_made_for(layout, b), layout.byte_counts[b], roles.get(b, b.role).value)
        for b in buffers
    ]


def _row(held: Held) -> tuple[str, ...]:
    node = held.node
    origin = (repr(node.name), str(node.source)) if node else ("", "")
    return in_units(held.bytes), held.role, *origin


def _total(layout: Layout, buffers: Iterable[Buffer]) -> int:
    return sum(layout.byte_counts[buffer] for buffer in buffers)


def _remedies(layout: Layout, buffers: list[Buffer]) -> list[str]:
    """What would free a good part of the peak, going by the last kernel that uses each buffer."""
    last = {b: launch for launch in layout.plan.launches() for b in launch.buffers}
    terms, activations = [], []
    for buffer in buffers:
        maker = layout.node_of(buffer)
        if buffer.role is Role.VARIABLE or maker is None or buffer not in last:
            continue
        readers = users(layout, last[buffer].fused)
        additions = sum(len(node.inputs) - 1 for node in readers if node.op in ("add", "add_n"))
        if additions >= max(3, len(readers) / 2):
            terms.append(buffer)
        elif (
            maker.inputs
            and user_node(maker).gradient_of is None
            and any(node.gradient_of is not None for node in readers)
        ):
            activations.append(buffer)
    advice = {
        "sum one term at a time with aggregation='accumulate_n' or tp.accumulate_n": terms,
        "wrap stretches of the model in tp.checkpoint, which computes again what gradients "
        "need": activations,
    }
    helpful = (
        text
        for text, freed in advice.items()
        if len(freed) > 2 and 4 * _total(layout, freed) >= _total(layout, buffers)
    )
    return [*helpful, "use smaller batches or tensors"]
