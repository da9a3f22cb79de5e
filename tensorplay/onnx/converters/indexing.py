"""Gathers and scatters."""

from collections.abc import Sequence
from typing import Any

from tensorplay import arrays
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.converters.common import along
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import converts
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type

_COMBINE = {"mul": ops.multiply, "max": ops.maximum, "min": ops.minimum}


def _checked(indices: Tensor, x: Tensor, axis: int) -> Tensor:
    return ops.check_indices(indices, ops.size_of(x, axis), what="index", wrap=True)


@converts("Gather")
def _gather(node: Operation, x: Tensor, indices: Tensor) -> Tensor:
    return arrays.take(x, indices, axis=node.attrs["axis"])


def _element_indices(node: Operation, x: Tensor, indices: Tensor) -> list[Tensor]:
    """The indices may be shorter than x along any axis, and do not broadcast."""
    if indices.ndim != x.ndim:
        raise ShapeError(f"the indices must have {x.ndim} dimensions, not {indices.ndim}")
    chosen = as_axis(node.attrs["axis"], x.ndim)
    lines = [indices if a == chosen else ops.positions_along(indices, a) for a in range(x.ndim)]
    return [
        line if a != chosen and _is_within(indices, x, a) else _checked(line, x, a)
        for a, line in enumerate(lines)
    ]


def _is_within(inner: Tensor, outer: Tensor, axis: int) -> bool:
    return inner.shape[axis] is not None and inner.shape[axis] == outer.shape[axis]


def _tuple_indices(node: Operation, x: Tensor, indices: Tensor) -> list[Tensor]:
    batch = node.attrs.get("batch_dims", 0)
    if not (indices.ndim and isinstance(depth := indices.shape[-1], int)):
        raise node.unsettled("the length of an index", shape_of=indices)
    if not (0 <= batch < indices.ndim and 0 < depth <= x.ndim - batch):
        raise ShapeError(f"indices of shape {indices.shape} do not suit a tensor of {x.shape}")
    shape = (*ops.shape_of(x)[:batch], *ops.shape_of(indices)[batch:])
    columns = arrays.unstack(ops.ensure_shape(indices, shape=shape, what="the indices"), axis=-1)
    rows = [ops.positions_along(columns[0], axis) for axis in range(batch)]
    return rows + [_checked(column, x, axis) for axis, column in enumerate(columns, start=batch)]


@converts("GatherElements")
def _gather_elements(node: Operation, x: Tensor, indices: Tensor) -> Tensor:
    return ops.gather(x, *_element_indices(node, x, indices))


@converts("GatherND")
def _gather_tuples(node: Operation, x: Tensor, indices: Tensor) -> Tensor:
    return ops.gather(x, *_tuple_indices(node, x, indices))


@converts("ScatterElements")
def _scatter_elements(node: Operation, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _scatter(node, x, updates, _element_indices(node, x, indices))


@converts("ScatterND")
def _scatter_tuples(node: Operation, x: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    return _scatter(node, x, updates, _tuple_indices(node, x, indices))


def _scatter(node: Operation, x: Tensor, updates: Tensor, indices: Sequence[Tensor]) -> Tensor:
    if node.attrs.get("reduction", "none") == "none":
        return ops.scatter_set(x, updates, *indices)
    reduction = node.option("reduction", ("add", "mean", *_COMBINE))
    if reduction in _COMBINE:
        return _one_by_one(_COMBINE[reduction], x, updates, indices)
    if reduction == "add":
        return ops.scatter_add(x, updates, *indices)
    wide = arrays.sum(x, axis=()).dtype
    total = ops.scatter_add(as_type(x, wide), updates, *indices)
    count = ops.scatter_add(ops.filled_like(total, 1), ops.filled_like(updates, 1), *indices)
    return total / count if x.dtype.kind == "f" else as_type(total // count, x.dtype)


def _one_by_one(combine: Any, x: Tensor, updates: Tensor, indices: Sequence[Tensor]) -> Tensor:
    def step(result: Tensor, row: Sequence[Tensor]) -> tuple[Tensor, None]:
        update, *place = row
        return ops.scatter_set(result, combine(ops.gather(result, *place), update), *place), None

    updates = ops.shaped_like(updates, ops.gather(x, *indices), "the updates")
    places = [arrays.ravel(index) for index in arrays.broadcast_arrays(*indices)]
    shape = (ops.size_of(places[0], 0), *ops.shape_of(x)[len(indices) :])
    return arrays.scan(step, x, [ops.reshape(updates, shape=shape), *places])[0]


@converts("OneHot")
def _one_hot(node: Operation, indices: Tensor, depth: Tensor, values: Tensor) -> Tensor:
    count, rank = node.size(as_type(depth, INT64), "the depth"), indices.ndim + 1
    axis = as_axis(node.attrs["axis"], rank)
    labels = arrays.expand_dims(as_type(indices, INT64), axis)
    is_hot = ops.where(labels < 0, labels + count, labels) == along(
        ops.iota(shape=(count,)), axis, rank
    )
    return ops.where(is_hot, values[1], values[0])


@converts("ReverseSequence")
def _reverse_sequence(node: Operation, x: Tensor, lengths: Tensor) -> Tensor:
    """x with the first `lengths[i]` steps of each sequence in reverse."""
    time = node.option("time_axis", (0, 1))
    batch = node.option("batch_axis", (1 - time,))
    steps, ends = ops.positions_along(x, time), along(lengths, batch, x.ndim)
    sources = ops.where(steps < ends, ends - 1 - steps, steps)
    return arrays.take_along_axis(x, arrays.broadcast_to(sources, ops.shape_of(x)), time)


@converts("TensorScatter")
def _tensor_scatter(
    node: Operation, cache: Tensor, update: Tensor, starts: Tensor | None = None
) -> Tensor:
    axis = as_axis(node.attrs["axis"], cache.ndim)
    sizes = (*ops.shape_of(cache)[:axis], ops.size_of(update, axis))
    *lines, steps = (along(ops.iota(shape=(size,)), a, axis + 1) for a, size in enumerate(sizes))
    if starts is not None:
        steps = steps + along(starts, 0, axis + 1)
    if node.option("mode", ("linear", "circular")) == "circular":
        steps = steps % ops.size_of(cache, axis)
    steps = ops.check_indices(steps, ops.size_of(cache, axis), what="index", wrap=False)
    return ops.scatter_set(cache, update, *lines, steps)
