"""What a session asks of a device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from tensorplay.compiler.frontend.program import Program
from tensorplay.graph.dtypes import Array
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.runtime.profile import Profile, SlowSpot


@dataclass(frozen=True)
class PlannedKernel:
    """One launch of generated code.

    Attributes
    ----------
    name
        The function's name in the source. Equal kernels share one.
    nodes
        The nodes whose values it stores. Those fused into them are not listed.
    device
        Where it runs.
    """

    name: str
    nodes: list[Node]
    device: str
    _render: Callable[[], str] = field(repr=False, compare=False)

    @property
    def source(self) -> str:
        """Its code: LLVM IR on "cpu", and OpenCL C on "opencl"."""
        return self._render()


class Held(NamedTuple):
    """A buffer in memory.

    Attributes
    ----------
    node
        The node whose value it was made for, or None for a kernel's scratch memory.
    bytes
        Its size.
    role
        "variable", "constant", "feed", "temporary", or "kept" for packed weights.
    """

    node: Node | None
    bytes: int
    role: str


class PlannedTransfer(NamedTuple):
    """A copy in the middle of a run.

    Attributes
    ----------
    node
        The node whose value is copied, if there is one.
    bytes
        Its size.
    source, destination
        Devices. A feed or a constant that is streamed comes from "host".
    """

    node: Node | None
    bytes: int
    source: str
    destination: str


@dataclass(frozen=True)
class Plan:
    """What a run would do.

    Attributes
    ----------
    peak_bytes
        The session's device at its fullest: variables, constants, feeds, intermediates and results.
    flops
        An estimate of the run's arithmetic operations.
    kernels
        In order. A loop's kernels appear once.
    host_nodes
        The nodes that are computed with NumPy on the host.
    alive_at_peak
        What is in memory when most is, the largest first. Gaps between buffers add to `peak_bytes`.
    transfers
        The copies between devices, and from the host.
    slow_spots
        The nodes that are likely to make the run slow, each with a reason.
    """

    peak_bytes: int
    flops: int
    kernels: list[PlannedKernel]
    host_nodes: list[Node]
    alive_at_peak: list[Held] = field(default_factory=list)
    transfers: list[PlannedTransfer] = field(default_factory=list)
    _render: Callable[[], str] = field(default=str, repr=False, compare=False)
    slow_spots: list[SlowSpot] = field(default_factory=list)

    @property
    def source(self) -> str:
        """The code of all its kernels: LLVM IR on "cpu", and OpenCL C on "opencl"."""
        return self._render()


@dataclass(eq=False)
class Linked:
    """A program made ready for feeds of one signature.

    A new instance has no compiled runner, so its first call takes the slow path.
    """

    runner: Callable[[Sequence[Array]], list[Array]] | None = None
    # What has to stay on the device for it.
    held: Sequence[object] = ()

    def retire(self) -> None:
        """Let its memory go, even if a caller or a traceback still refers to this."""
        self.runner, self.held = None, ()


class Backend(Protocol):
    """A device, with the variables of one session. The session serialises calls."""

    # Whether it runs the kernels that plugins give their ops.
    uses_kernels: bool

    @property
    def peak_bytes(self) -> int:
        """The most device memory that has been in use at once."""

    def should_inline(self, node: Node) -> bool:
        """Whether a composite is replaced by its expansion."""

    def lacks_float64(self, node: Node) -> bool:
        """Whether a node of the user's runs on a device that has no float64."""

    def run(self, program: Program, feeds: Sequence[Array]) -> list[Array]:
        """The fetches, as new arrays. Variables change only if nothing is raised."""

    def find_linked(self, program: Program, feeds: Sequence[Array]) -> Linked:
        """What has just run these feeds, if it serves all of their shapes."""

    def plan(self, program: Program, feeds: Sequence[Array]) -> Plan:
        """What `run` would do."""

    def profile(self, program: Program, feeds: Sequence[Array], repeats: int) -> Profile:
        """The time of each step of `run`. Variables end as they began."""

    def assign(self, values: dict[Tensor, Array], copy: bool = True) -> None:
        """Set variables to arrays of their own shape and type. Without `copy` it may keep those."""

    def read(self, variable: Tensor) -> Array:
        """A variable's value, which the caller must not change."""

    def close(self) -> None:
        """Release all memory."""
