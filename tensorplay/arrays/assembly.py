"""Functions that cut tensors into pieces, or build larger ones from copies."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any, Literal

import numpy as np

from tensorplay.arrays.arguments import (
    as_order,
    as_size,
    as_sizes,
    broadcast_sizes,
    converted,
    is_sequence,
    one_of,
    required,
    smaller,
    tensor_list,
)
from tensorplay.arrays.indexing import take
from tensorplay.arrays.manipulation import (
    between,
    concat,
    expand_dims,
    moveaxis,
    ravel,
    tensor_and_axis,
    with_rank,
)
from tensorplay.graph.aliases import ArrayLike, Axes, DTypeLike, ShapeLike, SizeLike
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.dtypes import BOOL, INT64, as_array
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.graph import require_capacity
from tensorplay.graph.shapes import as_axis, as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, holds_tensors

__all__ = [
    "array_split", "broadcast_arrays", "diff", "hstack", "meshgrid", "repeat", "roll",
    "split", "tile", "unstack", "vstack",
]  # fmt: skip


@builds_nodes
def unstack(x: ArrayLike, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The slices along an axis, as separate tensors.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis to take apart. Its size must be known before the run.

    Returns
    -------
    tuple of Tensor
        One for each position along the axis, without that axis.
    """
    rows = moveaxis(x, axis, 0)
    require_capacity(current_graph(), len(rows))
    return tuple(rows)


@builds_nodes
def array_split(x: ArrayLike, indices_or_sections: ShapeLike, axis: int = 0) -> list[Tensor]:
    """x cut into pieces along an axis.

    Parameters
    ----------
    x
        A tensor or an array.
    indices_or_sections
        The indices to cut before, or a number of pieces. If that does not divide the axis, the
        first pieces are longer by one.
    axis
        The axis to cut.

    Returns
    -------
    list of Tensor
        The pieces, in order.

    Examples
    --------
    >>> [piece.shape for piece in tp.array_split(tp.arange(7), 3)]
    [(3,), (2,), (2,)]
    """
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    if is_sequence(indices_or_sections):
        cuts = list(as_sizes(indices_or_sections))
    else:
        count, size = _piece_count(indices_or_sections), ops.size_of(x, axis)
        cuts = [piece * (size // count) + smaller(piece, size % count) for piece in range(1, count)]
    return [between(x, axis, *bounds) for bounds in itertools.pairwise([None, *cuts, None])]


@builds_nodes
def split(x: ArrayLike, indices_or_sections: ShapeLike, axis: int = 0) -> list[Tensor]:
    """x cut into equal pieces along an axis, or at given indices.

    Parameters
    ----------
    x
        A tensor or an array.
    indices_or_sections
        A number of pieces, which must divide the axis, or the indices to cut before.
    axis
        The axis to cut.

    Returns
    -------
    list of Tensor
        The pieces, in order.

    Examples
    --------
    >>> [piece.shape for piece in tp.split(tp.arange(6), [1, 4])]
    [(1,), (3,), (2,)]
    """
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
def vstack(arrays: Iterable[ArrayLike], /, *, dtype: DTypeLike | None = None) -> Tensor:
    """Tensors joined along their first axis.

    Parameters
    ----------
    arrays
        The tensors. Vectors are taken as rows.
    dtype
        The result's type, by default their common one.

    Returns
    -------
    Tensor
        Of at least two dimensions.
    """
    return concat([with_rank(x, 2) for x in tensor_list(arrays)], dtype=dtype)


@builds_nodes
def hstack(arrays: Iterable[ArrayLike], /, *, dtype: DTypeLike | None = None) -> Tensor:
    """Tensors joined along their second axis, or vectors end to end.

    Parameters
    ----------
    arrays
        The tensors.
    dtype
        The result's type, by default their common one.

    Returns
    -------
    Tensor
        Of at least one dimension.
    """
    parts = [with_rank(x, 1) for x in tensor_list(arrays)]
    return concat(parts, axis=min(parts[0].ndim - 1, 1), dtype=dtype)


@builds_nodes
def broadcast_arrays(*arrays: ArrayLike) -> tuple[Tensor, ...]:
    """Tensors stretched to the shape that they all broadcast to.

    Parameters
    ----------
    *arrays
        Tensors, arrays or numbers.

    Returns
    -------
    tuple of Tensor
        One for each, in its own type.
    """
    tensors = list(map(as_tensor, arrays))
    shape = broadcast_sizes(*tensors) if tensors else ()
    return tuple(ops.broadcast_to(x, shape=shape) for x in tensors)


@builds_nodes
def meshgrid(
    *arrays: ArrayLike, indexing: Literal["xy", "ij"] = "xy", sparse: bool = False
) -> tuple[Tensor, ...]:
    """The coordinates of every point of a grid, from those along each axis.

    Parameters
    ----------
    *arrays
        A vector for each axis.
    indexing
        With "ij", vector i runs along axis i. "xy" swaps the first two axes, as images do.
    sparse
        Whether each result has size 1 along the others' axes.

    Returns
    -------
    tuple of Tensor
        One for each vector.

    Examples
    --------
    >>> x, y = tp.meshgrid([1, 2, 3], [10, 20])
    >>> (x + y).eval()
    array([[11, 12, 13],
           [21, 22, 23]])
    """
    one_of(indexing, ("xy", "ij"), "indexing")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[:2][::-1]
    lines = zip(map(ravel, arrays), axes, strict=True)
    grids = tuple(expand_dims(x, [a for a in axes if a != own]) for x, own in lines)
    return grids if sparse else broadcast_arrays(*grids)


@builds_nodes
def tile(x: ArrayLike, repetitions: ShapeLike, /) -> Tensor:
    """x repeated whole.

    Parameters
    ----------
    x
        A tensor or an array.
    repetitions
        How many copies to lay along each axis, aligned at the last. If there are more counts than
        axes, x gains leading ones.

    Returns
    -------
    Tensor
        Each size is that of x times its count.

    Examples
    --------
    >>> tp.tile([1, 2], 2).eval()
    array([1, 2, 1, 2])
    """
    counts = as_sizes(repetitions)
    x = with_rank(x, len(counts))
    pairs = list(zip((1,) * (x.ndim - len(counts)) + counts, ops.shape_of(x), strict=True))
    spaced = expand_dims(x, range(0, 2 * x.ndim, 2))
    copies = ops.broadcast_to(spaced, shape=[size for pair in pairs for size in pair])
    return ops.reshape(copies, shape=list(map(ops.product, pairs)))


@builds_nodes
def repeat(
    x: ArrayLike,
    repeats: ArrayLike,
    /,
    axis: int | None = None,
    *,
    total_repeat_length: SizeLike | None = None,
) -> Tensor:
    """x with each element repeated.

    Parameters
    ----------
    x
        A tensor or an array.
    repeats
        One count, or a vector with a count for each element along the axis.
    axis
        The axis to repeat along. By default x is flattened.
    total_repeat_length
        The size of the result along the axis, which is needed if a vector of counts is a tensor.
        What is beyond it is dropped, and what is lacking is filled with the last element.

    Returns
    -------
    Tensor
        An element's gradient is the sum of those of its copies.

    Examples
    --------
    >>> tp.repeat([1, 2], [3, 1]).eval()
    array([1, 1, 1, 2])
    """
    x, axis = tensor_and_axis(x, axis)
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
        count = as_size(repeats if isinstance(repeats, Tensor) else np.asarray(repeats).flat[0])
        copies = ops.broadcast_to(expand_dims(x, axis + 1), shape=(*before, size, count, *after))
        return ops.reshape(copies, shape=(*before, ops.product([size, count]), *after))
    counts = as_array(repeats, INT64)
    if counts.ndim != 1 or (counts < 0).any():
        raise ArgumentError("the counts must be one vector, and none can be negative")
    x = ops.ensure_shape(x, shape=(*before, len(counts), *after), what="a tensor with these counts")
    return take(x, np.repeat(np.arange(len(counts)), counts), axis=axis)


@builds_nodes
def roll(x: ArrayLike, /, shift: ShapeLike, axis: Axes = None) -> Tensor:
    """x with its elements moved along axes. Those that leave one end enter at the other.

    Parameters
    ----------
    x
        A tensor or an array.
    shift
        How far to move towards higher indices: one distance, or one for each axis.
    axis
        The axis or axes. By default the elements move in their flattened order.

    Returns
    -------
    Tensor
        In the shape of x.

    Examples
    --------
    >>> tp.roll([1, 2, 3, 4], 1).eval()
    array([4, 1, 2, 3])
    """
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
def diff(
    x: ArrayLike,
    /,
    n: int = 1,
    axis: int = -1,
    prepend: ArrayLike | None = None,
    append: ArrayLike | None = None,
) -> Tensor:
    """The differences of neighbours: each element less the one before it.

    Parameters
    ----------
    x
        Numbers, or booleans, for which the result tells where they change.
    n
        How many times to take differences.
    axis
        The axis to take them along.
    prepend, append
        Values to join to x first, before it and after it. A scalar fills one slice.

    Returns
    -------
    Tensor
        Shorter by n along the axis than x with those values.

    Examples
    --------
    >>> tp.diff([1, 4, 9], prepend=0).eval()
    array([1, 3, 5])
    """
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    n = as_order(n)
    edge = [1 if other == axis else ops.size_of(x, other) for other in range(x.ndim)]
    if n and not (prepend is None and append is None):
        parts = [as_tensor(part) for part in (prepend, x, append) if part is not None]
        x = concat([p if p.ndim else ops.broadcast_to(p, shape=edge) for p in parts], axis)
    for _ in range(n):
        later, earlier = between(x, axis, 1, None), between(x, axis, None, -1)
        x = later ^ earlier if x.dtype == BOOL else later - earlier
    return x
