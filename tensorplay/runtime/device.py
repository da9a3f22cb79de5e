"""What the two compiled devices have in common, and the little that each must supply."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from tensorplay.compiler.frontend.evaluation import compute_node
from tensorplay.compiler.frontend.program import Program, at_node
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.plan.memory import Place, padded
from tensorplay.compiler.plan.steps import Buffer, ExecutionPlan, HostCall, Launch
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import TensorPlayError
from tensorplay.registry import ops
from tensorplay.runtime.profile import Recorder

Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]


class Region(NamedTuple):
    """Where a buffer lies: in something that `Device.allocate` gave, from a byte offset."""

    memory: Any
    offset: int = 0


@dataclass(frozen=True)
class Layout:
    """A schedule with the sizes of one run, and its buffers placed."""

    program: Program
    plan: ExecutionPlan
    sizes: Sizes
    symbols: Mapping[str, int]
    byte_counts: Mapping[Buffer, int]
    places: Mapping[Buffer, Place]
    # By device.
    arena_sizes: Mapping[str, Sequence[int]]
    # Feeds that are read where the caller has them, and results written straight to new arrays.
    borrowed: frozenset[Buffer]

    def bytes_outside_arenas(self, device: str) -> int:
        """The room on a device that variables, constants and borrowed arrays take."""
        return sum(
            padded(count)
            for buffer, count in self.byte_counts.items()
            if buffer.device == device and buffer not in self.places
        )

    def peak_bytes(self, device: str) -> int:
        """All the room that the run takes on a device."""
        return sum(self.arena_sizes.get(device, ())) + self.bytes_outside_arenas(device)

    def size_arguments(self, launch: Launch) -> list[int]:
        """The values of a kernel's sizes."""
        return [self.symbols[symbol] for symbol in launch.sizes]

    def failure(self, record: Sequence[int]) -> TensorPlayError:
        """The error that a failure record stands for."""
        node = self.plan.checks[record[0] - 1]
        return at_node(ops.failure(node.attrs, record[1:]), node)

    def call_host(self, call: HostCall, inputs: Sequence[Array]) -> list[tuple[Buffer, Array]]:
        """Compute a host node, and give the outputs that have buffers."""
        node = call.node
        shapes = list(map(self.sizes.shape, node.outputs))
        outputs = compute_node(node, inputs, self.sizes.attrs(node), shapes)
        pairs = zip(call.outputs, outputs, strict=True)
        return [(buffer, array) for buffer, array in pairs if buffer is not None]


class Device(Protocol):
    """A processor that runs kernels, and its memory."""

    name: str
    target: Target
    memory_bytes: int
    # No one allocation may be larger, and arenas are not grown past `largest_arena`.
    largest_allocation: int
    largest_arena: int
    # Feeds and results of at least this size are not copied. None where memory is not the host's.
    borrows_from: int | None

    def allocate(self, byte_count: int) -> Any:
        """New memory, which is freed with the last reference to it."""

    def write(self, region: Region, array: Array) -> None:
        """Copy an array to the device."""

    def read(self, region: Region, array: Array) -> Array:
        """Fill an array from the device, and return it."""

    def render(self, kernels: Mapping[str, Kernel]) -> str:
        """The source that it would compile for the kernels, under these names."""

    def compile(self, launches: Iterable[Launch]) -> Mapping[Kernel, Any]:
        """The code of each launch's kernel. Those that are new are compiled together."""

    def link(
        self, layout: Layout, regions: Mapping[Buffer, Region], record: Recorder | None = None
    ) -> Runner:
        """Compile what is new, bind every argument, and return what runs the schedule.

        With `record`, it runs one step at a time, and tells that of each.
        """
