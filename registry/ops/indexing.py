"""Gather and scatter.

Each takes one int64 tensor for each of its operand's leading axes, and they broadcast together, as
in NumPy's `x[i, j]`. `check_indices` is what refuses an index out of range. The others clamp
theirs, so that no graph can make a kernel leave its buffers.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import (
    FLOAT32,
    FLOAT64,
    INT64,
    Array,
    DType,
    extremes,
    real_dtype,
    widened,
)
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.node import PARAMETER, VARIABLE, Node
from tensorplay.graph.shapes import Dimension, TensorSpec, broadcast_shapes, may_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, as_type
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Draw, GradientRule, Kind, OperandType, Promotion, Sample, sample
from tensorplay.registry.ops.elementwise import DISCRETE
from tensorplay.registry.parameters import FLAG, TEXT
from tensorplay.registry.promotion import keep_types

# A float32 loop over this many terms is within 2e-4 at the very worst, and usually 1e-6.
LONGEST_PLAIN_SUM = 4096
# Rewriting fewer elements than this costs no more than finding those that change.
SMALLEST_TABLE = 128
# A part that is at most this fraction of a table is cheaper to visit one element at a time.
_SMALL_PART = 1 / 8
# Up to this many updates are compared in pairs, to find those that go to one place.
_MOST_COMPARED = 32


def nominal_size(shape: Sequence[Dimension], unknown: int = 1024) -> int:
    """The number of elements, with a guess for each size that the graph does not tell."""
    return math.prod(size if isinstance(size, int) else unknown for size in shape)


def is_small_part(part: Sequence[Dimension], table: Sequence[Dimension]) -> bool:
    """Whether work on a part of this shape should avoid touching the rest of the table."""
    size = nominal_size(table)
    return size >= SMALLEST_TABLE and nominal_size(part) <= _SMALL_PART * size


def is_updatable(x: Tensor) -> bool:
    """Whether x is a variable, a carry, or made from one by updates, and so may change in place."""
    while x.node.op in ("scatter_add", "scatter_set", "identity", "ensure_shape"):
        x = x.node.inputs[0]
    return x.node.op in (VARIABLE, PARAMETER, ops.COND, ops.SCAN, ops.WHILE_LOOP)


def range_under(index: Tensor) -> Tensor | None:
    """The `iota` of which an index is a part, as one that stands for a slice is."""
    while index.node.op in ("reshape", "slice", "flip"):
        index = index.node.inputs[0]
    return index if index.node.op == "iota" else None


def is_range(index: Tensor) -> bool:
    """Whether an index counts through part of an axis."""
    return range_under(index) is not None


def as_index(x: Tensor) -> Tensor:
    """Integers as int64. One that is too large stays so, and does not wrap round to a small one."""
    return as_type(ops.minimum(x, extremes(INT64)[1]) if x.dtype == np.uint64 else x, INT64)


def _is_always_inside(indices: Tensor, size: Tensor) -> bool:
    """By the time that a run's ops are expanded, a constant that is fed is a constant no longer."""
    if not indices.node.op == size.node.op == CONSTANT:
        return False
    values = indices.node.attrs["value"]
    return bool(np.all((values >= 0) & (values < size.node.attrs["value"])))


def _expand_check(indices: Tensor, size: Tensor, what: str, wrap: bool) -> Tensor:
    if indices.dtype.kind not in "iu":
        raise ArgumentTypeError(f"every {what} must be an integer, not {indices.dtype}")
    if _is_always_inside(indices, size):
        return as_index(indices)
    indices = as_index(indices)
    wrapped = ops.where(indices < 0, indices + size, indices) if wrap else indices
    message = f"{what} {{}} is out of range for an axis of size {{}}"
    valid = (wrapped >= 0) & (wrapped < size)
    return ops.require(wrapped, valid, indices, size, error="index", message=message)


# The indices as int64 in [0, size). With `wrap`, a negative one counts from the end.
check_indices: Builder = built_in(
    "check_indices",
    Kind.EFFECT,
    operands="indices size",
    attrs={"what": TEXT, "wrap": FLAG},
    expand=_expand_check,
    promote=lambda types: [np.dtype(types[0]), INT64],
    gradient=DISCRETE,
    samples=lambda draw: [
        sample(np.array(indices, "int32"), np.int64(3), what="index", wrap=True)
        for indices in ([[0, -3], [2, -1]], 1, [])
    ],
)


def _clamped(x: Array, indices: Sequence[Array]) -> tuple[Array, ...]:
    return tuple(np.clip(index, 0, size - 1) for index, size in zip(indices, x.shape, strict=False))


def _infer_gather(x: TensorSpec, *indices: TensorSpec) -> TensorSpec:
    if not 0 < len(indices) <= x.ndim:
        raise ShapeError(f"{len(indices)} indices do not suit {x.ndim} dimensions")
    if any(index.dtype != INT64 for index in indices):
        raise ArgumentTypeError("indices must be int64")
    positions = broadcast_shapes(*(index.shape for index in indices))
    return TensorSpec(positions + x.shape[len(indices) :], x.dtype)


def _gather_samples(draw: Draw) -> list[Sample]:
    return [
        sample(draw(4, 19), np.array([3, 0, 3])),
        sample(draw(5), np.arange(21) % 4),
        sample(draw(3, 4, 2), np.array([[0], [2]]), np.array([1, 1, 3])),
        sample(draw(3), np.array(1)),
        sample(draw(0, 3), np.zeros(0, INT64)),
    ]


def _gather_gradient(node: Node, grad: Tensor) -> list[Tensor | None]:
    x, *indices = node.inputs
    zeros = ops.filled(ops.shape_of(x), 0, widened(x.dtype))
    return [scatter_add(zeros, grad, *indices), *[None] * len(indices)]


gather: Builder = built_in(
    "gather",
    Kind.INDEXING,
    operands="x *indices",
    compute=lambda x, *indices: x[_clamped(x, indices)],
    infer=_infer_gather,
    gradient=_gather_gradient,
    samples=_gather_samples,
)


def _infer_scatter(x: TensorSpec, updates: TensorSpec, *indices: TensorSpec) -> TensorSpec:
    expected = _infer_gather(x, *indices).shape
    if not may_match(updates.shape, expected):
        raise ShapeError(f"the updates must have shape {expected}, not {updates.shape}")
    return x


def _updates_follow(types: Sequence[OperandType]) -> list[DType]:
    x, _, *indices = map(np.dtype, types)
    return [x, x, *indices]


def declare_scatter(
    name: str,
    write: Callable[..., Any],
    gradient: GradientRule | None,
    promote: Promotion,
    kinks: str | None = None,
    *,
    kind: Kind = Kind.INDEXING,
    expand: Builder | None = None,
) -> Builder:
    """An op whose result is a copy of x after `write(copy, indices, updates)`."""

    def compute(x: Array, updates: Array, *indices: Array) -> Array:
        result = x.copy()
        write(result, _clamped(x, indices), updates)
        return result

    return built_in(
        name,
        kind,
        operands="x updates *indices",
        compute=compute,
        expand=expand,
        infer=_infer_scatter,
        promote=promote,
        gradient=gradient,
        kinks=kinks,
        samples=lambda draw: [
            sample(x, draw(*x[tuple(indices)].shape), *indices)
            for (x, *indices), _ in _gather_samples(draw)
        ],
    )


def _add_gradient(node: Node, grad: Tensor) -> list[Tensor | None]:
    indices = node.inputs[2:]
    return [grad, gather(grad, *indices), *[None] * len(indices)]


def _set_gradient(node: Node, grad: Tensor) -> list[Tensor | None]:
    x, updates, *indices = node.inputs
    of_updates = gather(grad, *indices)
    if not are_distinct(indices):
        trailing = x.ndim - len(indices)
        positions = ops.shape_of(updates)[: updates.ndim - trailing]
        survives = _is_last_at_its_place(x, indices, ops.iota(shape=positions))
        survives = ops.reshape(survives, shape=positions + (1,) * trailing)
        of_updates = ops.where(survives, of_updates, 0)
    of_x = scatter_set(grad, ops.filled_like(updates, 0), *indices)
    return [of_x, of_updates, *[None] * len(indices)]


def are_distinct(indices: Sequence[Tensor]) -> bool:
    """Whether each axis of the updates has an index that counts along it, so that none collide."""

    def axes(some: Iterable[Tensor]) -> set[int]:
        return {a for index in some for a in range(-index.ndim, 0) if index.shape[a] != 1}

    counting = list(filter(is_range, indices))
    # An unknown size may be 1 in a run, and then broadcasts against another index.
    others = axes(index for index in indices if not is_range(index))
    known = {a for i in counting for a in axes([i]) if isinstance(i.shape[a], int)}
    return others <= known


def _is_last_at_its_place(x: Tensor, indices: Sequence[Tensor], numbers: Tensor) -> Tensor:
    sizes = ops.shape_of(x)[: len(indices)]
    if nominal_size(numbers.shape) > _MOST_COMPARED:
        # Writing each update's number in the same way shows which was the last at its place.
        last = scatter_set(ops.filled(sizes, 0, INT64), numbers, *indices)
        return ops.equal(gather(last, *indices), numbers)
    count, shape = nominal_size(numbers.shape), ops.shape_of(numbers)
    is_overwritten = ops.iota(shape=(count, 1)) < ops.iota(shape=(count,))
    for index, size in zip(indices, sizes, strict=True):
        place = ops.broadcast_to(ops.minimum(ops.maximum(index, 0), size - 1), shape=shape)
        column, row = ops.reshape(place, shape=(count, 1)), ops.reshape(place, shape=(count,))
        is_overwritten &= ops.equal(column, row)
    return ~ops.any_(is_overwritten, axis=(1,), keepdims=False)


def _write_in_order(result: Array, indices: tuple[Array, ...], updates: Array) -> None:
    # NumPy does not promise which of several writes to one place stays.
    places = np.broadcast_arrays(*indices)
    flat = np.ravel_multi_index(places, [max(size, 1) for size in result.shape[: len(indices)]])
    _, from_end = np.unique(np.ravel(flat)[::-1], return_index=True)
    last = np.size(flat) - 1 - from_end
    rows = updates.reshape(np.size(flat), *result.shape[len(indices) :])
    result[tuple(place.ravel()[last] for place in places)] = rows[last]


def is_long_sum(dtype: DType, count: int) -> bool:
    """Whether adding `count` updates to one place, one by one, may lose too many digits."""
    return count > LONGEST_PLAIN_SUM and real_dtype(dtype) == FLOAT32


def _add_at(result: Array, indices: tuple[Array, ...], updates: Array) -> None:
    places = np.broadcast_arrays(*indices)
    if not (result.size and is_long_sum(result.dtype, places[0].size)):
        np.add.at(result, indices, updates)
        return
    leading = result.shape[: len(indices)]
    table = result.reshape(math.prod(leading), *result.shape[len(indices) :])
    targets = np.ravel_multi_index(places, leading)
    if len(table) <= targets.size:
        table[...] = _long_sums(table, targets, updates)
    else:  # Only the rows that change are widened.
        touched, numbers = np.unique(targets, return_inverse=True)
        table[touched] = _long_sums(table[touched], numbers.reshape(targets.shape), updates)


def _long_sums(starts: Array, targets: Array, updates: Array) -> Array:
    """The sums in double precision, but infinite or NaN wherever a plain loop's are."""
    plain, wide = starts.copy(), starts.astype(np.promote_types(starts.dtype, FLOAT64))
    np.add.at(plain, targets, updates)
    np.add.at(wide, targets, updates.astype(wide.dtype))
    parts = plain.view(FLOAT32)
    np.copyto(parts, wide.view(FLOAT64), where=np.isfinite(parts))
    return plain


def widened_updates(types: Sequence[OperandType]) -> list[DType]:
    """The promotion of a scatter that computes, and so takes no 16-bit floats."""
    return keep_types(_updates_follow(types))


scatter_add: Builder = declare_scatter("scatter_add", _add_at, _add_gradient, widened_updates)
scatter_set: Builder = declare_scatter(
    "scatter_set",
    _write_in_order,
    _set_gradient,
    _updates_follow,
    "of several writes to one place, the last gets the gradient",
)
