"""Bringing feeds and constants from the host as steps need them, and not all at the start."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import TypeVar

from tensorplay.compiler.plan.steps import (
    Buffer,
    ExecutionPlan,
    HostCall,
    Launch,
    LoopStep,
    PluginCall,
    Role,
    RoutineCall,
    Step,
    Transfer,
    buffers_of,
    leaves,
)

Same = TypeVar("Same", bound=Step)


def streamed(plan: ExecutionPlan, roles: Collection[Role], each_time: bool) -> ExecutionPlan:
    """The plan with the buffers of these roles replaced by temporaries that transfers fill.

    Each comes just before its first step, or with `each_time`, before every step that reads it.
    A loop is one step, and so is the commit.
    """
    steps: list[Step] = []
    copies: dict[Buffer, Buffer] = {}

    def bring(buffers: Iterable[Buffer]) -> None:
        if each_time:
            copies.clear()
        for buffer in buffers:
            if buffer.role in roles and buffer not in copies:
                copies[buffer] = replace(buffer, role=Role.TEMPORARY, feed=None)
                steps.append(Transfer(buffer, copies[buffer]))

    def copy_of(buffer: Buffer) -> Buffer:
        return copies.get(buffer, buffer)

    for step in plan.steps:
        bring(_used_by([step]))
        steps.append(_substituted(step, copy_of))
    bring([*_used_by(plan.commit), *plan.results])
    commit = tuple(_substituted(launch, copy_of) for launch in plan.commit)
    results = tuple(map(copy_of, plan.results))
    return replace(plan, steps=tuple(steps), commit=commit, results=results)


def _used_by(steps: Iterable[Step]) -> list[Buffer]:
    return [buffer for leaf in leaves(steps) for buffer in buffers_of(leaf)]


def _substituted(step: Same, new: Callable[[Buffer], Buffer]) -> Same:
    if isinstance(step, Launch | PluginCall | RoutineCall):
        return replace(step, buffers=tuple(map(new, step.buffers)))
    if isinstance(step, HostCall):
        return replace(step, inputs=tuple(map(new, step.inputs)))
    if isinstance(step, LoopStep):
        return replace(step, steps=tuple(_substituted(inner, new) for inner in step.steps))
    return step
