"""What a device runs: a tree of steps over buffers, with sizes still in symbols.

A plan is plain data. It names each node by its position in `Program.numbered`.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cached_property
from typing import TypeAlias, TypeGuard

from tensorplay.compiler.codegen.parts import PartCount
from tensorplay.compiler.frontend.symbols import Extent, Space, SymbolDefinition
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.graph.dtypes import DType


class Role(Enum):
    """Who owns a buffer's memory."""

    TEMPORARY = "temporary"
    FEED = "feed"
    VARIABLE = "variable"
    CONSTANT = "constant"
    # A function of one variable or constant, which the session keeps from run to run.
    KEPT = "kept"
    # The session's record of the first check that failed: its number from 1, then its details.
    FAILURE = "failure"


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory for one contiguous tensor, or for several that overwrite each other."""

    shape: Space
    dtype: DType
    role: Role = Role.TEMPORARY
    # A feed's position.
    feed: int | None = None
    # The node whose value it was made for. That of a variable or a constant has its contents.
    node: int | None = None
    device: str = ""


@dataclass(frozen=True, eq=False)
class Launch:
    """One run of a kernel."""

    kernel: Kernel
    buffers: tuple[Buffer, ...]
    sizes: tuple[str, ...]
    # The program's nodes whose values it stores.
    nodes: tuple[int, ...]
    # All that it computes, starting with the one that sets its loops.
    fused: tuple[int, ...]
    device: str


@dataclass(frozen=True, eq=False)
class HostCall:
    """A node computed with NumPy. An output that nothing reads has no buffer."""

    node: int
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer | None, ...]
    device: str


@dataclass(frozen=True, eq=False)
class PluginCall:
    """A node computed by a plugin's kernel, whose buffers are its inputs and then its outputs."""

    node: int
    buffers: tuple[Buffer, ...]
    # What it leaves in the failure record if the kernel returns an error.
    check: int
    device: str


@dataclass(frozen=True, eq=False)
class RoutineCall:
    """A call of one of the back end's C functions. Each size is the product of some extents."""

    node: int
    routine: str
    buffers: tuple[Buffer, ...]
    sizes: tuple[Space, ...]
    device: str


@dataclass(frozen=True, eq=False)
class LoopStep:
    """Steps that run `trips` times. If that is a buffer's first element, they may raise it."""

    trips: Extent | Buffer
    steps: tuple[Step, ...]
    # The buffers that one trip leaves for the next.
    states: tuple[Buffer, ...]
    device: str
    node: int
    # Whether it makes no trips or one.
    is_branch: bool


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
Leaf: TypeAlias = Launch | HostCall | PluginCall | RoutineCall | Transfer
Step: TypeAlias = Leaf | LoopStep


@dataclass(frozen=True, eq=False)
class ExecutionPlan:
    """A whole run."""

    steps: tuple[Step, ...]
    # The only steps that write variables. They run if no check failed, and cannot fail.
    commit: tuple[Launch, ...]
    results: tuple[Buffer, ...]
    # The node that each check belongs to. Check 1 comes first.
    checks: tuple[int, ...]
    symbols: Mapping[str, SymbolDefinition]
    # Further symbols, whose values follow from the others'.
    part_counts: Mapping[str, PartCount] = field(default_factory=dict)

    @cached_property
    def devices(self) -> list[str]:
        """Those that have a step or a result."""
        parts: Iterable[Step | Buffer] = (*self.steps, *self.commit, *self.results)
        return list(dict.fromkeys(part.device for part in parts))

    @cached_property
    def is_split(self) -> bool:
        """Whether it is more than one device can run by itself."""
        return len(self.devices) > 1 or any(isinstance(step, Transfer) for step in self.steps)

    @cached_property
    def kept(self) -> dict[Buffer, Launch]:
        """Each kept buffer, and the step that fills it. That step runs only when it is needed."""
        return {step.buffers[1]: step for step in self.steps if fills_kept_buffer(step)}

    def all_steps(self) -> Iterator[Leaf]:
        """Every step but the loops, once each."""
        return leaves((*self.steps, *self.commit))

    def launches(self) -> Iterator[Launch]:
        """Every launch, once each."""
        return (step for step in self.all_steps() if isinstance(step, Launch))


def fills_kept_buffer(step: Step) -> TypeGuard[Launch]:
    """Whether it is a launch from a variable or a constant to a kept buffer."""
    roles = [buffer.role for buffer in step.buffers] if isinstance(step, Launch) else []
    return roles in ([Role.VARIABLE, Role.KEPT], [Role.CONSTANT, Role.KEPT])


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
    if isinstance(step, HostCall):
        return (*step.inputs, *(buffer for buffer in step.outputs if buffer is not None))
    return step.buffers
