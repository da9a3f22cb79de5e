"""What a device runs: a tree of steps over buffers, with sizes still in symbols."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from typing import Any, TypeAlias

from tensorplay.compiler.kernels.ir import Kernel
from tensorplay.compiler.symbols import Extent, Space
from tensorplay.graph.dtypes import DType
from tensorplay.graph.node import Node


class Role(Enum):
    """Who owns a buffer's memory."""

    TEMPORARY = "temporary"
    FEED = "feed"
    VARIABLE = "variable"
    CONSTANT = "constant"
    # The session's record of the first check that failed: its number from 1, then its details.
    FAILURE = "failure"


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory for one contiguous tensor, or for several that overwrite each other."""

    shape: Space
    dtype: DType
    role: Role = Role.TEMPORARY
    # A feed's position, a variable, or a constant's array.
    key: Any = None
    # The program's node whose value it was made for.
    node: Node | None = None


@dataclass(frozen=True, eq=False)
class Launch:
    """One run of a kernel."""

    kernel: Kernel
    buffers: tuple[Buffer, ...]
    sizes: tuple[str, ...]
    # The program's nodes whose values it stores.
    nodes: tuple[Node, ...]
    # All that it computes, starting with the one that sets its loops.
    fused: tuple[Node, ...]


@dataclass(frozen=True, eq=False)
class HostCall:
    """A node computed with NumPy. An output that nothing reads has no buffer."""

    node: Node
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer | None, ...]


@dataclass(frozen=True, eq=False)
class Repeat:
    """Steps that run `trips` times. A buffer holds that number, and the steps may raise it."""

    trips: Extent | Buffer
    steps: tuple[Step, ...]
    # The buffers that one trip leaves for the next.
    states: tuple[Buffer, ...]


Step: TypeAlias = Launch | HostCall | Repeat


@dataclass(frozen=True, eq=False)
class Schedule:
    """A whole run."""

    steps: tuple[Step, ...]
    # The only steps that write variables. They run if no check failed, and cannot fail.
    commit: tuple[Launch, ...]
    results: tuple[Buffer, ...]
    # The `require` node of each check, by its number less one.
    checks: tuple[Node, ...]

    def all_steps(self) -> Iterator[Launch | HostCall]:
        """Every launch and host call, once each."""
        return leaves((*self.steps, *self.commit))


def leaves(steps: Iterable[Step]) -> Iterator[Launch | HostCall]:
    """The launches and host calls among `steps`, and in their bodies."""
    for step in steps:
        if isinstance(step, Repeat):
            yield from leaves(step.steps)
        else:
            yield step


def buffers_of(step: Launch | HostCall) -> tuple[Buffer, ...]:
    """The buffers that a step reads or writes."""
    if isinstance(step, Launch):
        return step.buffers
    return (*step.inputs, *(buffer for buffer in step.outputs if buffer is not None))
