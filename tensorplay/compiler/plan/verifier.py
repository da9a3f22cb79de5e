"""The invariants of a plan: plain data, buffers written before they are read, and the commit."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum
from functools import partial

import numpy as np

from tensorplay.compiler.frontend.symbols import Extent
from tensorplay.compiler.invariants import VerificationError
from tensorplay.compiler.kernel_ir.accesses import accesses_of
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.kernel_ir.verifier import verify_kernel
from tensorplay.compiler.notation import type_text
from tensorplay.compiler.plan.steps import (
    Buffer,
    ExecutionPlan,
    HostCall,
    Launch,
    Leaf,
    LoopStep,
    PluginCall,
    Role,
    RoutineCall,
    Step,
    Transfer,
    buffers_of,
    fills_kept_buffer,
)
from tensorplay.compiler.tensor_ir.values import static_count
from tensorplay.graph.dtypes import INT64

_error = partial(VerificationError, "plan")
_ATOMS = (int, str, type(None), Enum, np.dtype)


def verify_plan(plan: ExecutionPlan) -> None:
    """Check a plan, and the kernels that it launches."""
    _verify_plain_data(plan)
    for position, step in enumerate(plan.commit):
        if not isinstance(step, Launch):
            raise _error(f"commit step {position}", "is not a launch, and so can fail")
    flow = _DataFlow(plan)
    flow.run(plan.steps, "step ")
    flow.is_commit = True
    flow.run(plan.commit, "commit step ")
    flow.read(plan.results, "the list of results")


def _verify_plain_data(plan: ExecutionPlan) -> None:
    """A plan is stored on disk, so it holds no node, array or function."""
    pending: list[tuple[str, object]] = [("the plan", plan)]
    seen: set[int] = set()
    while pending:
        holder, item = pending.pop()
        if isinstance(item, _ATOMS) or id(item) in seen:
            continue
        seen.add(id(item))
        if isinstance(item, Kernel):
            verify_kernel(item)
        elif isinstance(item, tuple):
            pending += ((holder, part) for part in item)
        elif dataclasses.is_dataclass(item) and type(item).__module__ == Buffer.__module__:
            fields = (field.name for field in dataclasses.fields(item))
            pending += ((f"{type(item).__name__}.{name}", getattr(item, name)) for name in fields)
        elif isinstance(item, Mapping):
            pending += ((holder, part) for pair in item.items() for part in pair)
        else:
            raise _error(holder, f"holds a {type(item).__name__}, which is not plain data")


def _described(buffer: Buffer) -> str:
    return f"a {buffer.role.value} buffer of {type_text(buffer.dtype, buffer.shape)}"


class _DataFlow:
    """Plays a plan's steps. A step is named by its position, and in a loop by that of the loop."""

    def __init__(self, plan: ExecutionPlan) -> None:
        self._plan, self.is_commit = plan, False
        # In the order of their first writes, so that a loop's own can be dropped at its end.
        self._written: dict[Buffer, None] = {}
        self._assigned = {x.buffers[i] for x in plan.commit for i in accesses_of(x.kernel).stored}

    def run(self, steps: Sequence[Step], prefix: str, is_body: bool = False) -> None:
        for position, step in enumerate(steps):
            name = f"{prefix}{position}"
            if isinstance(step, LoopStep):
                self._loop(step, name)
            elif isinstance(step, Transfer):
                self._transfer(step, name, is_body)
            else:
                self._leaf(step, name)

    def read(self, buffers: Iterable[Buffer], name: str) -> None:
        for buffer in buffers:
            is_filled = buffer.role not in (Role.TEMPORARY, Role.KEPT) or 0 in buffer.shape
            if not is_filled and buffer not in self._written:
                raise _error(name, f"reads {_described(buffer)} before it is written")

    def _write(self, buffers: Iterable[Buffer], name: str) -> None:
        allowed = (Role.TEMPORARY, Role.VARIABLE if self.is_commit else Role.FAILURE)
        for buffer in buffers:
            if buffer.role not in allowed:
                raise _error(name, f"may not write {_described(buffer)}")
            self._written[buffer] = None

    def _require_defined(self, extents: Iterable[Extent], name: str) -> None:
        for extent in extents:
            is_defined = extent in self._plan.symbols or extent in self._plan.part_counts
            if isinstance(extent, str) and not is_defined:
                raise _error(name, f"uses the symbol {extent!r}, which is not defined")

    def _leaf(self, step: Leaf, name: str) -> None:
        for buffer in buffers_of(step):
            self._require_defined(buffer.shape, name)
            if buffer.device != step.device and buffer.role is not Role.FAILURE:
                raise _error(name, f"uses {_described(buffer)} on another device")
            if (buffer.role is Role.FEED) != (buffer.feed is not None):
                raise _error(name, f"uses {_described(buffer)} whose feed is {buffer.feed}")
        if isinstance(step, Launch):
            self._launch(step, name)
        elif isinstance(step, HostCall):
            self.read(step.inputs, name)
            self._write(filter(None, step.outputs), name)
        elif isinstance(step, PluginCall | RoutineCall):
            if isinstance(step, RoutineCall):
                self._require_defined((extent for size in step.sizes for extent in size), name)
            elif not 1 <= step.check <= len(self._plan.checks):
                raise _error(name, f"reports the check {step.check}, which does not exist")
            # The plan does not say which of a C function's buffers are its outputs.
            self._write((each for each in step.buffers if each.role is Role.TEMPORARY), name)

    def _launch(self, launch: Launch, name: str) -> None:
        kernel, buffers = launch.kernel, launch.buffers
        dtypes = tuple(buffer.dtype for buffer in buffers)
        if kernel.buffers != dtypes or len(kernel.sizes) != len(launch.sizes):
            raise _error(name, "has arguments that do not fit its kernel")
        self._require_defined(launch.sizes, name)
        loaded, stored = accesses_of(kernel)
        # A factorisation or a substitution loads what it has stored itself.
        self.read((buffers[position] for position in loaded - stored), name)
        if fills_kept_buffer(launch) and stored == {1}:
            if buffers[0] in self._assigned:
                raise _error(name, "keeps a function of a variable that the run assigns")
            self._written[buffers[1]] = None
        else:
            self._write((buffers[position] for position in stored), name)

    def _transfer(self, step: Transfer, name: str, is_body: bool) -> None:
        source, destination = step.source, step.destination
        if is_body:
            raise _error(name, "is a transfer inside a loop")
        # A buffer has the shape of its first value, and a later one may be a reshape of that.
        counts = {static_count(source.shape), static_count(destination.shape)} - {None}
        if source.dtype != destination.dtype or len(counts) > 1:
            raise _error(name, f"transfers {_described(source)} to {_described(destination)}")
        self.read([source], name)
        self._write([destination], name)

    def _loop(self, loop: LoopStep, name: str) -> None:
        if not isinstance(loop.trips, Buffer):
            self._require_defined([loop.trips], name)
        elif loop.trips.dtype != INT64 or loop.trips not in loop.states:
            raise _error(name, "has a trip count that is no int64 state")
        else:
            self.read([loop.trips], name)
        outer_count = len(self._written)
        self.run(loop.steps, f"{name}.", is_body=True)
        # Only the states outlast the loop.
        own = [self._written.popitem()[0] for _ in range(len(self._written) - outer_count)]
        self._written.update(dict.fromkeys(set(own).intersection(loop.states)))
