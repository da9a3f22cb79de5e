"""If, Loop and Scan."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import larger
from tensorplay.graph.errors import FileFormatError
from tensorplay.graph.shapes import TensorSpec, may_match
from tensorplay.graph.subgraphs import call_in_place, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.converters.common import counted, scalar
from tensorplay.onnx.errors import MISSING_TYPE, VARYING_SHAPE, UnsupportedError
from tensorplay.onnx.operation import Body, Operation
from tensorplay.onnx.table import converts
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    if not all(isinstance(value, Tensor) for value in values):
        raise UnsupportedError("a sequence cannot pass through control flow", MISSING_TYPE)
    return list(values)


@converts("If")
def _if(node: Operation, condition: Tensor) -> Sequence[Any]:
    branches = node.attrs["then_branch"], node.attrs["else_branch"]
    if (value := node.known(condition)) is not None:
        return branches[0 if value.item() else 1]()
    first, second = (trace(lambda: _tensors(branch()), []) for branch in branches)  # noqa: B023
    for a, b in zip(first.results, counted(second.results, len(first.results), "a branch's outputs"), strict=True):
        if not may_match(a.shape, b.shape):
            what = f"which of two branches, with the shapes {a.shape} and {b.shape}, is taken"
            raise node.unsettled(what, condition)
    return ops.control_node(ops.COND, [scalar(condition)], [first, second])


def _carried(before: Sequence[Tensor], after: Sequence[Any]) -> list[Tensor]:
    for old, new in zip(before, counted(_tensors(after), len(before), "the carries"), strict=True):
        if not may_match(old.shape, new.shape):
            raise UnsupportedError(
                f"a carry changes its shape from {old.shape} to {new.shape}, and a loop keeps them",
                VARYING_SHAPE,
            )
    return list(after)


@converts("Loop")
def _loop(node: Operation, limit: Any = None, condition: Any = None, *inputs: Any) -> list[Tensor]:
    """A scan if only the count ends it, and else a while_loop, which can stack nothing."""
    body: Body = node.attrs["body"]
    starts = _tensors(inputs)

    def trip(number: Tensor, *carries: Tensor) -> list[Tensor]:
        # No trip begins unless the condition holds.
        holds = np.ones([1] * (0 if condition is None else condition.ndim), bool)
        goes_on, *results = _tensors(body(number, as_tensor(holds), *carries))
        never_ends.append(condition is None or _is_true(node, goes_on))
        return [scalar(goes_on), *_carried(carries, results[: len(carries)]), *results[len(carries) :]]

    never_ends: list[bool] = []
    traced = trace(trip, [TensorSpec((), "int64"), *(start.spec for start in starts)])
    stacks = body.output_count > 1 + len(starts)
    if limit is not None and never_ends[0] and (stacks or node.known(limit) is not None):
        count = larger(node.size(limit, "the trip count"), 0)
        if condition is None or _is_true(node, condition):
            return _counted_loop(traced, starts, count)
        if stacks:
            return _counted_loop(traced, starts, ops.where(scalar(condition), count, 0))
    if stacks:
        raise UnsupportedError(
            "the loop stacks its outputs and ends by a condition, so their shapes depend on values",
            VARYING_SHAPE,
        )
    if limit is None and condition is None:
        raise FileFormatError("the loop has neither a count nor a condition, and would never end")
    return _conditional_loop(traced, starts, limit, condition)


def _is_true(node: Operation, condition: Tensor) -> bool:
    value = node.known(condition)
    return value is not None and bool(value.all())


def _counted_loop(traced: Any, starts: list[Tensor], count: Any) -> list[Tensor]:
    def step(carries: list[Tensor], number: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        _, *results = call_in_place(traced, [number, *carries])
        return results[: len(carries)], results[len(carries) :]

    last, stacked = arrays.scan(step, starts, ops.iota(shape=(count,)))
    return [*last, *stacked]


def _conditional_loop(traced: Any, starts: list[Tensor], limit: Any, condition: Any) -> list[Tensor]:
    def goes_on(state: list[Tensor]) -> Tensor:
        number, holds, *_ = state
        if limit is None:
            return holds
        return number < scalar(limit) if condition is None else holds & (number < scalar(limit))

    def step(state: list[Tensor]) -> list[Tensor]:
        number, _, *carries = state
        return [number + 1, *call_in_place(traced, [number, *carries])]

    first = np.True_ if condition is None else scalar(condition)
    return arrays.while_loop(goes_on, step, [np.int64(0), first, *starts])[2:]


@converts("Scan")
def _scan(node: Operation, *inputs: Tensor) -> list[Tensor]:
    body: Body = node.attrs["body"]
    count = len(inputs) - node.attrs["num_scan_inputs"]
    if not 0 <= count < len(inputs):
        raise FileFormatError(f"{node.attrs['num_scan_inputs']} of the inputs cannot be scanned")

    def step(carries: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = _tensors(body(*carries, *rows))
        return _carried(carries, results[:count]), results[count:]

    sequences = [
        _turned(arrays.moveaxis(x, axis, 0), is_reversed)
        for x, axis, is_reversed in _layouts(node, "input", inputs[count:])
    ]
    last, stacked = arrays.scan(step, list(inputs[:count]), sequences)
    return last + [
        arrays.moveaxis(_turned(y, is_reversed), 0, axis)
        for y, axis, is_reversed in _layouts(node, "output", stacked)
    ]


def _layouts(node: Operation, side: str, tensors: Sequence[Tensor]) -> list[tuple[Any, ...]]:
    """Each tensor, with the axis that it is scanned along and whether that is backwards."""
    names, count = (f"scan_{side}_axes", f"scan_{side}_directions"), len(tensors)
    columns = (counted(node.attrs.get(name) or [0] * count, count, name) for name in names)
    return list(zip(tensors, *columns, strict=True))


def _turned(x: Tensor, is_reversed: int) -> Tensor:
    return arrays.flip(x, 0) if is_reversed else x
