"""Functions that cut tensors into pieces, or build larger ones from copies."""

import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from tensorplay.arrays.arguments import (
    as_size,
    as_sizes,
    broadcast_sizes,
    converted,
    is_sequence,
    required,
    smaller,
    tensor_list,
)
from tensorplay.arrays.indexing import take
from tensorplay.arrays.manipulation import between, concat, expand_dims, moveaxis, ravel, with_rank
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.dtypes import BOOL, INT64, as_array
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.graph import require_capacity
from tensorplay.graph.shapes import as_axis, as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, holds_tensors
from tensorplay.registry.attributes import Size

__all__ = [
    "array_split", "broadcast_arrays", "diff", "hstack", "meshgrid", "repeat", "roll",
    "split", "tile", "unstack", "vstack",
]  # fmt: skip


@builds_nodes
def unstack(x: Any, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis of known size."""
    rows = moveaxis(x, axis, 0)
    require_capacity(current_graph(), len(rows))
    return tuple(rows)


@builds_nodes
def array_split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """x cut before the given indices, or into a number of pieces as even as can be."""
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    if is_sequence(indices_or_sections):
        cuts = list(as_sizes(indices_or_sections))
    else:
        count, size = _piece_count(indices_or_sections), ops.size_of(x, axis)
        cuts = [piece * (size // count) + smaller(piece, size % count) for piece in range(1, count)]
    return [between(x, axis, *bounds) for bounds in itertools.pairwise([None, *cuts, None])]


@builds_nodes
def split(x: Any, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    """`array_split`, where a number of pieces must divide the axis."""
    if is_sequence(indices_or_sections):
        return array_split(x, indices_or_sections, axis)
    x, count = as_tensor(x), _piece_count(indices_or_sections)
    axis = as_axis(axis, x.ndim)
    shape = list(ops.shape_of(x))
    share = shape[axis] // count
    shape[axis] = share * count
    x = ops.ensure_shape(x, shape=shape, what=f"a tensor to split in {count} equal pieces")
    return [ops.slice_along(x, axis, piece * share, share) for piece in range(count)]


def _piece_count(sections: Any) -> int:
    if as_integer(sections, "the number of pieces") < 1:
        raise ArgumentError(f"the number of pieces must be at least 1, not {sections}")
    require_capacity(current_graph(), sections)
    return int(sections)


@builds_nodes
def vstack(arrays: Any, /, *, dtype: DTypeLike | None = None) -> Tensor:
    """Tensors joined along their first axis, with vectors taken as rows."""
    return concat([with_rank(x, 2) for x in tensor_list(arrays)], dtype=dtype)


@builds_nodes
def hstack(arrays: Any, /, *, dtype: DTypeLike | None = None) -> Tensor:
    """Tensors joined along their second axis, or vectors end to end."""
    parts = [with_rank(x, 1) for x in tensor_list(arrays)]
    return concat(parts, axis=min(parts[0].ndim - 1, 1), dtype=dtype)


@builds_nodes
def broadcast_arrays(*arrays: Any) -> tuple[Tensor, ...]:
    """The tensors, each in the shape that they all broadcast to."""
    tensors = list(map(as_tensor, arrays))
    shape = broadcast_sizes(*tensors) if tensors else ()
    return tuple(ops.broadcast_to(x, shape=shape) for x in tensors)


@builds_nodes
def meshgrid(*arrays: Any, indexing: str = "xy", sparse: bool = False) -> tuple[Tensor, ...]:
    """Coordinate grids from vectors. "xy" swaps the first two axes, and "ij" does not.

    If `sparse`, each has size 1 along the others' axes.
    """
    if indexing not in ("xy", "ij"):
        raise ArgumentError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = zip(map(ravel, arrays), axes, strict=True)
    grids = tuple(expand_dims(x, [a for a in axes if a != own]) for x, own in lines)
    return grids if sparse else broadcast_arrays(*grids)


@builds_nodes
def tile(x: Any, repetitions: Any, /) -> Tensor:
    """x repeated whole, a number of times along each axis."""
    counts = as_sizes(repetitions)
    x = with_rank(x, len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, ops.shape_of(x), strict=True))
    spaced = expand_dims(x, range(0, 2 * x.ndim, 2))
    copies = ops.broadcast_to(spaced, shape=[size for pair in pairs for size in pair])
    return ops.reshape(copies, shape=list(map(ops.product, pairs)))


@builds_nodes
def repeat(
    x: Any, repeats: Any, /, axis: int | None = None, *, total_repeat_length: Size | None = None
) -> Tensor:
    """Each element repeated along an axis, by one count or by an array with a count for each.

    Counts in a tensor need `total_repeat_length`, the size of the result along the axis. What is
    beyond it is dropped, and what is lacking is filled with the last element.
    """
    x = ravel(x) if axis is None else as_tensor(x)
    axis = as_axis(axis or 0, x.ndim)
    before, (size, *after) = ops.shape_of(x)[:axis], ops.shape_of(x)[axis:]
    if total_repeat_length is not None:
        each = ops.broadcast_to(converted(repeats, INT64), shape=(size,))
        ends = ops.cumulative_sum(required(each, each >= 0, "no count can be negative"), axis=0)
        places = ops.iota(shape=(as_size(total_repeat_length),))
        return take(x, ops.minimum(ops.searchsorted(ends, places, side="right"), size - 1), axis)
    if holds_tensors(repeats) and as_tensor(repeats).ndim:
        raise ArgumentTypeError(
            "counts in a tensor would give a shape that depends on values; pass a NumPy array, or "
            "write tp.repeat(x, counts, total_repeat_length=n)"
        )
    if isinstance(repeats, Tensor) or as_array(repeats).size == 1:
        count = as_size(repeats if isinstance(repeats, Tensor) else np.ravel(repeats)[0])
        copies = ops.broadcast_to(expand_dims(x, axis + 1), shape=(*before, size, count, *after))
        return ops.reshape(copies, shape=(*before, ops.product([size, count]), *after))
    counts = as_array(repeats, INT64)
    if counts.ndim != 1 or (counts < 0).any():
        raise ArgumentError("the counts must be one vector, and none can be negative")
    x = ops.ensure_shape(x, shape=(*before, len(counts), *after), what="a tensor with these counts")
    return take(x, np.repeat(np.arange(len(counts)), counts), axis=axis)


@builds_nodes
def roll(x: Any, /, shift: Any, axis: int | Sequence[int] | None = None) -> Tensor:
    """x with its elements moved along axes, those that leave one end entering at the other."""
    x = as_tensor(x)
    if axis is None:
        return ops.reshape(roll(ravel(x), shift, [0]), shape=ops.shape_of(x))
    shifts, axes = as_sizes(shift), list(axis) if isinstance(axis, Iterable) else [axis]
    count = max(len(shifts), len(axes))
    if {len(shifts), len(axes)} - {1, count}:
        raise ShapeError(f"there are {len(shifts)} shifts for {len(axes)} axes")
    for distance, written in zip((shifts * count)[:count], (axes * count)[:count], strict=True):
        along = as_axis(written, x.ndim)
        size = ops.size_of(x, along)
        if isinstance(size, int) and isinstance(distance, int):
            cut = -distance % max(size, 1)
            x = concat([between(x, along, cut, None), between(x, along, None, cut)], along)
        else:
            x = take(x, (ops.iota(shape=(size,)) - distance) % size, axis=along)
    return x


@builds_nodes
def diff(x: Any, /, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Tensor:
    """The differences of neighbours along an axis, taken n times."""
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    if as_integer(n, "the order") < 0:
        raise ArgumentError(f"the order cannot be negative, as {n} is")
    require_capacity(current_graph(), n)
    edge = [1 if other == axis else ops.size_of(x, other) for other in range(x.ndim)]
    if n and not (prepend is None and append is None):
        parts = [as_tensor(part) for part in (prepend, x, append) if part is not None]
        x = concat([p if p.ndim else ops.broadcast_to(p, shape=edge) for p in parts], axis)
    for _ in range(n):
        later, earlier = between(x, axis, 1, None), between(x, axis, None, -1)
        x = later ^ earlier if x.dtype == BOOL else later - earlier
    return x
