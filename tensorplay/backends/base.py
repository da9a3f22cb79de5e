"""What a session asks of a device."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from tensorplay.compiler.program import Program
from tensorplay.graph.dtypes import Array
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor


@dataclass(frozen=True)
class PlannedKernel:
    """One launch of generated code."""

    # The nodes whose values it stores. Those fused into them are not listed.
    nodes: list[Node]


@dataclass(frozen=True)
class Plan:
    """What a run would do."""

    # Device memory at its fullest: variables, constants, feeds, intermediates and results.
    peak_bytes: int
    flops: int
    # In order. A loop's kernels appear once.
    kernels: list[PlannedKernel]
    # The nodes that are computed with NumPy on the host.
    host_nodes: list[Node]


class Backend(Protocol):
    """A device, with the variables of one session. The session serialises calls."""

    @property
    def peak_bytes(self) -> int:
        """The most device memory that has been in use at once."""

    def should_inline(self, node: Node) -> bool:
        """Whether a composite is replaced by its expansion."""

    def run(self, program: Program, feeds: Sequence[Array]) -> list[Array]:
        """The fetches, as new arrays. Variables change only if nothing is raised."""

    def plan(self, program: Program, feeds: Sequence[Array]) -> Plan:
        """What `run` would do."""

    def assign(self, values: dict[Tensor, Array]) -> None:
        """Set variables to arrays of their own shape and type."""

    def close(self) -> None:
        """Release all memory."""
