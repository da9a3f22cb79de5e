"""Finding what is likely to be slow in a plan, and what a user can do about it."""

from collections.abc import Iterable, Iterator

from tensorplay.compiler.frontend.program import user_node
from tensorplay.compiler.plan.steps import Buffer, HostCall, Launch, LoopStep, Step, leaves
from tensorplay.graph.node import Node
from tensorplay.registry.table import op_of
from tensorplay.runtime.device import Layout
from tensorplay.runtime.profile import SlowSpot

# A kernel of less than this cost takes about as long to launch as to run.
_TINY_COST = 1000

_ON_THE_HOST = (
    "runs in NumPy on each trip of a loop; move it out of the loop, or use ops that have kernels"
)
_WITHOUT_FLOAT64 = (
    "runs in NumPy, since the device has no float64, and the host waits for its operands; "
    "in float32 it would stay on the device"
)
_READ_BY_THE_HOST = (
    "makes the host wait for the device to learn its condition; use tp.where or a scan if you can"
)
_UNKNOWN_SIZES = (
    "launches tiny kernels on each trip; with known sizes in its body it could be one kernel"
)


def slow_spots(layout: Layout) -> list[SlowSpot]:
    """In the order of the plan's steps, and once for each of the user's nodes."""
    found = _within(layout.plan.steps, layout, in_loop=False)
    return list(dict.fromkeys(SlowSpot(user_node(layout.node(n)), reason) for n, reason in found))


def _within(steps: Iterable[Step], layout: Layout, in_loop: bool) -> Iterator[tuple[int, str]]:
    for step in steps:
        if isinstance(step, HostCall) and _is_for_float64(layout.node(step.node), layout):
            yield step.node, _WITHOUT_FLOAT64
        elif isinstance(step, HostCall) and in_loop:
            yield step.node, _ON_THE_HOST
        elif isinstance(step, LoopStep) and not _is_one_kernel(step):
            repeats = in_loop or not step.is_branch
            if step.device != "cpu" and isinstance(step.trips, Buffer) and repeats:
                yield step.node, _READ_BY_THE_HOST
            if not step.is_branch and _is_tiny_but_dynamic(step, layout):
                yield step.node, _UNKNOWN_SIZES
            yield from _within(step.steps, layout, repeats)


def _is_for_float64(node: Node, layout: Layout) -> bool:
    """Whether a host node would have a kernel, if its device had float64."""
    return node in layout.program.without_float64 and op_of(node).primitive


def _is_one_kernel(loop: LoopStep) -> bool:
    """Whether it only launches a whole loop's kernel again, after that has suspended itself."""
    return isinstance(loop.trips, Buffer) and loop.trips.shape != ()


def _is_tiny_but_dynamic(loop: LoopStep, layout: Layout) -> bool:
    def cost(launch: Launch) -> int:
        return launch.kernel.cost.evaluated(layout.size_arguments(launch).__getitem__)

    steps = list(leaves(loop.steps))
    launches = [step for step in steps if isinstance(step, Launch) and cost(step) < _TINY_COST]
    return len(launches) == len(steps) and any(x.kernel.cost.constant is None for x in launches)
