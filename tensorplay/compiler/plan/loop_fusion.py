"""Replacing each loop of small kernels by one kernel, so that a trip costs no launches."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from tensorplay.compiler.codegen.whole_loops import (
    Call,
    Home,
    Item,
    Repeat,
    Slot,
    WholeLoop,
    progress_length,
    starting_kernel,
    stretches,
    whole_loop_kernel,
)
from tensorplay.compiler.kernel_ir.instructions import LARGEST_PRIVATE_ARRAY, each_statement
from tensorplay.compiler.loop_ir.polynomial import atom, polynomial
from tensorplay.compiler.plan.steps import (
    Buffer,
    ExecutionPlan,
    Launch,
    LoopStep,
    Role,
    Step,
    buffers_of,
    leaves,
)
from tensorplay.compiler.target import Target
from tensorplay.compiler.tensor_ir.values import static_count
from tensorplay.graph.dtypes import INT64

# The dearest kernel that joins a loop, in the units of `Kernel.cost`. Past it a launch costs little
# beside the kernel, or the device's other cores would have helped.
_DEAREST_ON_CPUS, _DEAREST_ON_GPUS = 50_000, 2_000
# The work between two chances for Ctrl-C: some milliseconds of one core or work-item.
_FUEL_ON_CPUS, _FUEL_ON_GPUS = 20_000_000, 500_000
# These bound the time to compile, the stack, and an OpenCL kernel's 1024 bytes of arguments.
_MOST_STATEMENTS = 20_000
_PRIVATE_BYTES = 16 * 1024
_MOST_DRIVER_ARGUMENTS = 56


def fuse_loops(plan: ExecutionPlan, target_of: Callable[[str], Target]) -> ExecutionPlan:
    """The plan with each outermost loop that qualifies as one kernel."""
    uses = Counter([*_uses([*plan.steps, *plan.commit]), *plan.results])

    def fused(steps: Iterable[Step]) -> Iterator[Step]:
        for step in steps:
            if not isinstance(step, LoopStep):
                yield step
            elif whole := _as_one_kernel(step, uses, target_of(step.device)):
                yield from whole
            else:
                yield replace(step, steps=tuple(fused(step.steps)))

    return replace(plan, steps=tuple(fused(plan.steps)))


def _uses(steps: Iterable[Step]) -> Iterator[Buffer]:
    for step in steps:
        if isinstance(step, LoopStep):
            yield from [step.trips] if isinstance(step.trips, Buffer) else []
            yield from _uses(step.steps)
        else:
            yield from buffers_of(step)


def _is_small(step: Step, target: Target) -> bool:
    if not isinstance(step, Launch) or step.kernel.work_group > 1:
        return False
    cost = step.kernel.cost.constant
    return cost is not None and cost <= (
        _DEAREST_ON_CPUS if target.has_vectors else _DEAREST_ON_GPUS
    )


def _as_one_kernel(loop: LoopStep, uses: Counter[Buffer], target: Target) -> list[Step]:
    """The steps that stand for the loop, or none if it stays as it is."""
    launches = [step for step in leaves(loop.steps) if isinstance(step, Launch)]
    if loop.is_branch or not launches or not all(_is_small(s, target) for s in leaves(loop.steps)):
        return []
    if sum(1 for each in launches for _ in each_statement(each.kernel.body)) > _MOST_STATEMENTS:
        return []
    whole, buffers, sizes = _described(loop, uses, target)
    if not target.calls_c and 2 * len(buffers) + len(sizes) > 2 * _MOST_DRIVER_ARGUMENTS:
        return []
    nodes = tuple(dict.fromkeys(node for each in launches for node in each.nodes))
    fused = tuple(dict.fromkeys([loop.node, *(node for each in launches for node in each.fused)]))
    launch = Launch(whole_loop_kernel(whole), buffers, sizes, nodes, fused, loop.device)
    if not (length := progress_length(whole)):
        return [launch]
    progress = Buffer((length,), INT64, node=loop.node, device=loop.device)
    start = Launch(starting_kernel(length), (progress,), (), (), (loop.node,), loop.device)
    launch = replace(launch, buffers=(*buffers, progress))
    states = tuple(buffer for buffer in launch.buffers if buffer.role is Role.TEMPORARY)
    return [start, replace(loop, trips=progress, steps=(launch,), states=states)]


def _described(
    loop: LoopStep, uses: Counter[Buffer], target: Target
) -> tuple[WholeLoop, tuple[Buffer, ...], tuple[str, ...]]:
    """The loop apart from this plan, and the buffers and symbols that its kernel takes."""
    fuel, own = _FUEL_ON_CPUS if target.has_vectors else _FUEL_ON_GPUS, Counter(_uses([loop]))
    sizes: dict[str, int] = defaultdict(lambda: len(sizes))
    buffers = list(own)
    shared = _kept_across_launches(_item(loop, buffers, sizes), fuel)
    homes, budget = {}, _PRIVATE_BYTES
    for position, buffer in enumerate(buffers):
        is_private = buffer.role is Role.TEMPORARY and own[buffer] == uses[buffer]
        is_private &= position not in shared
        size = _length(buffer) * buffer.dtype.itemsize
        fits = buffer.role is not Role.FAILURE and 0 < size <= min(LARGEST_PRIVATE_ARRAY, budget)
        # Only our own compiler is known to turn the copies into registers.
        if fits and (is_private or target.calls_c):
            homes[buffer], budget = Home.PRIVATE if is_private else Home.CACHED, budget - size
    buffers.sort(key=lambda buffer: homes.get(buffer) is Home.PRIVATE)
    slots = (Slot(b.dtype, _length(b) * (b in homes), homes.get(b, Home.ARGUMENT)) for b in buffers)
    failure = next((i for i, buffer in enumerate(buffers) if buffer.role is Role.FAILURE), None)
    whole = WholeLoop(_item(loop, buffers, sizes), tuple(slots), len(sizes), failure, fuel)
    return whole, tuple(b for b in buffers if homes.get(b) is not Home.PRIVATE), tuple(sizes)


def _length(buffer: Buffer) -> int:
    """Its number of elements, or 0 if only a run can tell."""
    return static_count(buffer.shape) or 0


def _item(outermost: LoopStep, buffers: Sequence[Buffer], sizes: dict[str, int]) -> Repeat:
    slots = {buffer: position for position, buffer in enumerate(buffers)}

    def call(launch: Step) -> Call:
        assert isinstance(launch, Launch)
        own = tuple(slots[buffer] for buffer in launch.buffers)
        return Call(launch.kernel, own, tuple(sizes[symbol] for symbol in launch.sizes))

    def repeat(loop: LoopStep) -> Repeat:
        body = tuple(repeat(s) if isinstance(s, LoopStep) else call(s) for s in loop.steps)
        if isinstance(trips := loop.trips, Buffer):
            return Repeat(slots[trips], body, loop.is_branch)
        return Repeat(
            atom(sizes[trips]) if isinstance(trips, str) else polynomial(trips), body, False
        )

    return repeat(outermost)


def _kept_across_launches(loop: Repeat, fuel: int) -> set[int]:
    """The slots that are used on both sides of a point at which the loop may be suspended."""

    def runs(items: Iterable[Item]) -> Iterator[set[int]]:
        for part in stretches(items, fuel):
            if isinstance(part, Repeat):
                yield from [set(_slots(part._replace(body=())))] * 2
                yield from runs(part.body)
            else:
                yield {slot for item in part for slot in _slots(item)}

    counts = Counter(itertools.chain.from_iterable(runs([loop])))
    return {slot for slot, count in counts.items() if count > 1}


def _slots(item: Item) -> Iterator[int]:
    if isinstance(item, Call):
        yield from item.slots
    else:
        yield from [item.trips] if isinstance(item.trips, int) else []
        yield from (slot for inner in item.body for slot in _slots(inner))
