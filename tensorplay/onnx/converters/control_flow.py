"""If, Loop and Scan."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import larger
from tensorplay.graph.errors import FileFormatError
from tensorplay.graph.node import Subgraph
from tensorplay.graph.shapes import TensorSpec, may_match
from tensorplay.graph.subgraphs import call_in_place, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.converters.common import choose, counted, scalar
from tensorplay.onnx.errors import MISSING_TYPE, VARYING_SHAPE, UnsupportedError
from tensorplay.onnx.operation import Body, Operation, computed_from
from tensorplay.onnx.table import converts
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.views import build_cond

_MAX_UNROLLED = 1024
# No loop is run in loading, so neither shapes= nor constants= would help.
_COUNTED_BY_A_LOOP = (
    "the loop's shapes depend on its number of trips, which another loop computes, and shapes are "
    "fixed before a run; if this is the gradient of a while_loop, export the loop alone and call "
    "tp.gradients on the loaded graph, or use graph.save"
)


def _tensors(values: Sequence[Any]) -> list[Tensor]:
    if not all(isinstance(value, Tensor) for value in values):
        raise UnsupportedError("a sequence cannot pass through control flow", MISSING_TYPE)
    return list(values)


def _traced(branch: Body) -> Subgraph:
    return trace(lambda: _tensors(branch()), [])


@converts("If")
def _if(node: Operation, condition: Tensor) -> Sequence[Any]:
    branches = node.attrs["then_branch"], node.attrs["else_branch"]
    if (value := node.known(condition)) is not None:
        return branches[0 if value.item() else 1]()
    first, second = map(_traced, branches)
    counted(second.results, len(first.results), "the outputs of each branch")
    for a, b in zip(first.results, second.results, strict=True):
        if not may_match(a.shape, b.shape):
            what = f"which of two branches, with the shapes {a.shape} and {b.shape}, is taken"
            raise node.unsettled(what, condition)
    return build_cond(scalar(condition), first, second)


def _carried(before: Sequence[Tensor], after: Sequence[Any]) -> list[Tensor]:
    for old, new in zip(before, counted(_tensors(after), len(before), "the carries"), strict=True):
        if not may_match(old.shape, new.shape):
            raise UnsupportedError(
                f"a carry changes its shape from {old.shape} to {new.shape}, and a loop keeps them",
                VARYING_SHAPE,
            )
    return list(after)


@converts("Loop")
def _loop(node: Operation, limit: Any = None, condition: Any = None, *starts: Any) -> list[Any]:
    if limit is None and condition is None:
        raise FileFormatError("the loop has neither a count nor a condition, and would never end")
    try:
        return _rolled(node, limit, condition, _tensors(starts))
    except UnsupportedError as error:
        if error.cause not in (VARYING_SHAPE, MISSING_TYPE):
            raise
        return _unrolled(node, limit, condition, starts, error.args[0])


def _trip(node: Operation, number: Tensor, condition: Any, carries: Sequence[Any]) -> list[Any]:
    """Build one iteration. Its condition input is true, or the iteration would not run."""
    holds = np.ones([1] * (0 if condition is None else condition.ndim), bool)
    return node.attrs["body"](number, as_tensor(holds), *carries)


def _rolled(node: Operation, limit: Any, condition: Any, starts: list[Tensor]) -> list[Tensor]:
    """A scan if only the count ends it, and else a while_loop, which can stack nothing."""
    verdicts = []

    def trip(number: Tensor, *carries: Tensor) -> list[Tensor]:
        goes_on, *results = _tensors(_trip(node, number, condition, carries))
        verdicts.append(condition is None or _is_true(node, goes_on))
        _carried(carries, results[: len(starts)])
        return [scalar(goes_on), *results]

    traced = trace(trip, [TensorSpec((), "int64"), *(start.spec for start in starts)])
    is_counted, stacks = limit is not None and verdicts[0], len(traced.results) > 1 + len(starts)
    is_begun = condition is None or _is_true(node, condition)
    if is_counted and (stacks or (is_begun and node.known(limit) is not None)):
        count = larger(node.size(limit, "the trip count"), 0)
        begins = is_begun or node.size(condition, "the first condition")
        return _counted_loop(traced, starts, choose(begins, count, 0))
    if stacks:
        raise UnsupportedError("the loop stacks its outputs and ends by a condition", VARYING_SHAPE)
    return _conditional_loop(traced, starts, limit, condition)


def _unrolled(
    node: Operation, limit: Any, condition: Any, starts: Sequence[Any], reason: str
) -> list[Any]:
    """Unroll the loop, so that shapes may change from one iteration to the next."""

    def static_value(x: Tensor) -> Any:
        if (value := node.known(x)) is not None:
            return value.item()
        if any(each.node.op in (ops.SCAN, ops.WHILE_LOOP) for each in computed_from([x])):
            raise UnsupportedError(_COUNTED_BY_A_LOOP, VARYING_SHAPE)
        raise node.unsettled(f"{reason}\n  so the loop is written out, and its trips", x)

    count, carries, goes_on = (
        math.inf if limit is None else static_value(limit),
        list(starts),
        condition,
    )
    rows: list[list[Tensor]] = []
    while len(rows) < count and (condition is None or static_value(goes_on)):
        if len(rows) == _MAX_UNROLLED:
            raise UnsupportedError(f"{reason}\n  in over {_MAX_UNROLLED} trips", VARYING_SHAPE)
        goes_on, *results = _trip(node, as_tensor(len(rows)), condition, carries)
        carries = results[: len(starts)]
        rows.append(_tensors(results[len(starts) :]))
    if rows or node.output_count <= len(starts):
        return carries + [arrays.stack(column) for column in zip(*rows, strict=True)]
    # A first trip is built only for the shapes and types of its rows.
    row = _tensors(_trip(node, as_tensor(0), condition, carries)[1 + len(starts) :])
    return carries + [ops.filled((0, *ops.shape_of(y)), 0, y.dtype) for y in row]


def _is_true(node: Operation, condition: Tensor) -> bool:
    value = node.known(condition)
    return value is not None and bool(value.all())


def _counted_loop(traced: Subgraph, starts: list[Tensor], count: Any) -> list[Tensor]:
    def step(carries: list[Tensor], number: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        _, *results = call_in_place(traced, [number, *carries])
        return results[: len(carries)], results[len(carries) :]

    last, stacked = arrays.scan(step, starts, ops.iota(shape=(count,)))
    return [*last, *stacked]


def _conditional_loop(
    traced: Subgraph, starts: list[Tensor], limit: Any, condition: Any
) -> list[Tensor]:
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
