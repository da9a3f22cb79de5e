"""What the two compiled devices have in common, and the little that each must supply."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

from tensorplay.backends.profile import Recorder
from tensorplay.compiler.host import compute_node
from tensorplay.compiler.kernels.ir import Kernel
from tensorplay.compiler.kernels.target import Target
from tensorplay.compiler.memory import Place
from tensorplay.compiler.program import Program, at_node
from tensorplay.compiler.sizes import Sizes
from tensorplay.compiler.steps import Buffer, HostCall, Launch, Schedule
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import TensorPlayError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.needs import value_inputs

Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]


class Region(NamedTuple):
    """Where a buffer lies: in something that `Device.allocate` gave, from a byte offset."""

    memory: Any
    offset: int = 0


@dataclass(frozen=True)
class Layout:
    """A schedule with the sizes of one run, and its buffers placed."""

    program: Program
    schedule: Schedule
    sizes: Sizes
    symbols: Mapping[str, int]
    byte_counts: Mapping[Buffer, int]
    places: Mapping[Buffer, Place]
    arena_sizes: Sequence[int]
    # Feeds that are read where the caller has them, and results written straight to new arrays.
    borrowed: frozenset[Buffer]

    def size_arguments(self, launch: Launch) -> list[int]:
        """The values of a kernel's sizes."""
        return [self.symbols[symbol] for symbol in launch.sizes]

    def failure(self, record: Sequence[int]) -> TensorPlayError:
        """The error that a failure record stands for."""
        node = self.schedule.checks[record[0] - 1]
        return at_node(ops.failure(node.attrs, record[1:]), node)

    def call_host(
        self,
        call: HostCall,
        read: Callable[[Buffer, Tensor], Array],
        write: Callable[[Buffer, Tensor, Array], None],
    ) -> None:
        """Compute a host node from and into device buffers."""
        node = call.node
        inputs = list(map(read, call.inputs, value_inputs(node)))
        shapes = list(map(self.sizes.shape, node.outputs))
        outputs = compute_node(node, inputs, self.sizes.attrs(node), shapes)
        for buffer, tensor, array in zip(call.outputs, node.outputs, outputs, strict=True):
            if buffer is not None:
                write(buffer, tensor, array)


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

    def link(
        self, layout: Layout, regions: Mapping[Buffer, Region], record: Recorder | None = None
    ) -> Runner:
        """Compile what is new, bind every argument, and return what runs the schedule.

        With `record`, it runs one step at a time, and tells that of each.
        """
