"""What the two compiled devices have in common, and the little that each must implement."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeAlias

from tensorplay.compiler.codegen.implementations import library_op
from tensorplay.compiler.frontend.evaluation import compute_failed, compute_node
from tensorplay.compiler.frontend.program import Program, at_node, user_node
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.compiler.plan.memory import Place, padded
from tensorplay.compiler.plan.steps import Buffer, ExecutionPlan, HostCall, Launch, Role, Step
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import DeviceError, StateError, TensorPlayError, adopt
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.kernels import PluginKernel
from tensorplay.runtime.profile import Recorder

Runner: TypeAlias = Callable[[Sequence[Array]], list[Array]]


class WorkGroupError(DeviceError):
    """A kernel, once compiled, cannot run in work-groups of the size that it was written for."""

    def __init__(self, message: str, needed: int = 0, worth_trying: int = 0) -> None:
        super().__init__(message)
        self.needed, self.worth_trying = needed, worth_trying


class Region(NamedTuple):
    """Where a buffer lies: in something that `Device.allocate` gave, from a byte offset."""

    memory: Any
    offset: int = 0


@dataclass(frozen=True)
class Layout:
    """A plan with the sizes of one run, and its buffers placed."""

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
    plugin_kernels: Mapping[Node, PluginKernel]
    # The constants that the library's kernels for a node read.
    tables: Mapping[Node, Array]

    def node(self, number: int) -> Node:
        """The program's node that a plan means by a number."""
        return self.program.numbered[number]

    def node_of(self, buffer: Buffer) -> Node | None:
        """The program's node whose value a buffer was made for."""
        return None if buffer.node is None else self.node(buffer.node)

    def owner(self, buffer: Buffer) -> Tensor | Array:
        """The user's variable, or the constant's array, that a buffer of such a role holds."""
        assert buffer.node is not None
        node = self.node(buffer.node)
        if buffer.role is Role.VARIABLE:
            return user_node(node).outputs[0]
        return self.tables[node] if node in self.tables else node.attrs["value"]

    def part(self, steps: Iterable[Step]) -> "Layout":
        """Some of its steps as a run of their own, with no feeds, commit or results."""
        return replace(
            self,
            program=replace(self.program, fetches=[]),
            plan=replace(self.plan, steps=tuple(steps), commit=(), results=()),
            byte_counts={},
            borrowed=frozenset(),
        )

    def feed_buffers(self) -> dict[Buffer, int]:
        """The buffers that a run starts by filling, each with the position of its feed."""
        return {buffer: buffer.feed for buffer in self.byte_counts if buffer.feed is not None}

    def bytes_outside_arenas(self, device: str) -> int:
        """The bytes on a device that variables, constants, kept values and borrowed arrays take."""
        return sum(
            padded(count)
            for buffer, count in self.byte_counts.items()
            if buffer.device == device and buffer not in self.places
        )

    def peak_bytes(self, device: str) -> int:
        """All the memory that the run takes on a device."""
        return sum(self.arena_sizes.get(device, ())) + self.bytes_outside_arenas(device)

    def size_arguments(self, launch: Launch) -> list[int]:
        """The values of a kernel's sizes."""
        return [self.symbols[symbol] for symbol in launch.sizes]

    def failure(self, record: Sequence[int]) -> TensorPlayError:
        """The error that a failure record stands for."""
        node, status = self.node(self.plan.checks[record[0] - 1]), record[1]
        if node in self.plugin_kernels:
            error: TensorPlayError = StateError(f"the kernel of {node.op!r} returned {status}")
        elif (row := library_op(node)) and row.error:
            error = adopt(row.error(status), compute_failed(node))
        else:
            error = ops.failure(node.attrs, record[1:])
        return at_node(error, node)

    def call_host(self, call: HostCall, inputs: Sequence[Array]) -> list[tuple[Buffer, Array]]:
        """Compute a host node, and give the outputs that have buffers."""
        node = self.node(call.node)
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

    def render(self, layout: Layout, launches: Mapping[str, Launch]) -> str:
        """The source that it would compile for the launches' kernels, under these names."""

    def compile(self, layout: Layout, launches: Iterable[Launch]) -> object:
        """Compile together those of the launches' kernels that are new."""

    def link(
        self, layout: Layout, regions: Mapping[Buffer, Region], record: Recorder | None = None
    ) -> Runner:
        """Compile what is new, bind every argument, and return what runs the plan.

        With `record`, it runs one step at a time, and calls `record` after each.
        """
