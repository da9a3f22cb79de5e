"""What a device runs: a tree of steps over buffers, with sizes still in symbols."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any, TypeAlias

from tensorplay.compiler.frontend.symbols import Extent, Space
from tensorplay.compiler.kernel_ir.instructions import Kernel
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
    device: str = ""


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
    device: str


@dataclass(frozen=True, eq=False)
class HostCall:
    """A node computed with NumPy. An output that nothing reads has no buffer."""

    node: Node
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer | None, ...]
    device: str


@dataclass(frozen=True, eq=False)
class LoopStep:
    """Steps that run `trips` times. A buffer holds that number, and the steps may raise it."""

    trips: Extent | Buffer
    steps: tuple[Step, ...]
    # The buffers that one trip leaves for the next.
    states: tuple[Buffer, ...]
    device: str


@dataclass(frozen=True, eq=False)
class Transfer:
    """A copy to another device. A feed or a constant comes from the host's own array."""

    source: Buffer
    destination: Buffer

    @property
    def device(self) -> str:
        """Where the copy goes."""
        return self.destination.device

    @property
    def is_from_host(self) -> bool:
        """Whether the source takes no device's memory."""
        return self.source.role in (Role.FEED, Role.CONSTANT)


# A transfer is never inside a loop.
Leaf: TypeAlias = Launch | HostCall | Transfer
Step: TypeAlias = Leaf | LoopStep


@dataclass(frozen=True, eq=False)
class ExecutionPlan:
    """A whole run."""

    steps: tuple[Step, ...]
    # The only steps that write variables. They run if no check failed, and cannot fail.
    commit: tuple[Launch, ...]
    results: tuple[Buffer, ...]
    # The `require` node of each check, by its number less one.
    checks: tuple[Node, ...]

    @cached_property
    def devices(self) -> list[str]:
        """Those that have a step or a result."""
        parts: Iterable[Step | Buffer] = (*self.steps, *self.commit, *self.results)
        return list(dict.fromkeys(part.device for part in parts))

    @cached_property
    def is_split(self) -> bool:
        """Whether it is more than one device can run by itself."""
        return len(self.devices) > 1 or any(isinstance(step, Transfer) for step in self.steps)

    def all_steps(self) -> Iterator[Leaf]:
        """Every launch, host call and transfer, once each."""
        return leaves((*self.steps, *self.commit))

    def launches(self) -> Iterator[Launch]:
        """Every launch, once each."""
        return (step for step in self.all_steps() if isinstance(step, Launch))


def leaves(steps: Iterable[Step]) -> Iterator[Leaf]:
    """`steps`, with each loop replaced by its body."""
    for step in steps:
        if isinstance(step, LoopStep):
            yield from leaves(step.steps)
        else:
            yield step


def buffers_of(step: Leaf) -> tuple[Buffer, ...]:
    """The buffers on devices that a step reads or writes."""
    if isinstance(step, Transfer):
        return (step.destination,) if step.is_from_host else (step.source, step.destination)
    if isinstance(step, Launch):
        return step.buffers
    return (*step.inputs, *(buffer for buffer in step.outputs if buffer is not None))
