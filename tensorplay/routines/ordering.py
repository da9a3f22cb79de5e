"""Partial sorts, and sorts by several keys."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import required, tensor_list
from tensorplay.arrays.indexing import integer_indices
from tensorplay.arrays.manipulation import stored
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.attributes import Size

__all__ = ["argpartition", "lexsort", "partition", "sort_complex"]

# A shorter line is sorted as quickly as it is selected from, and a longer one leaves the cache.
_SELECTED_LENGTHS = range(161, 2**16 + 1)


def is_selected_from(lines: Tensor) -> bool:
    """Whether to find one rank in each of these lines by selection, and not by a sort."""
    length = lines.shape[-1]
    return lines.dtype.kind != "c" and isinstance(length, int) and length in _SELECTED_LENGTHS


def position_of_rank(lines: Tensor, rank: Size) -> Tensor:
    """Where each line along the last axis has the element of a rank, which broadcasts."""
    return ops.position_of_rank(lines, ops.broadcast_to(rank, shape=ops.shape_of(lines)[:-1]))


def _around(lines: Tensor, rank: Tensor, values: Tensor) -> Tensor:
    """`values`, with those whose elements sort before that of the rank first, and then its own."""
    last = lines.ndim - 1
    *rows, own = (ops.positions_along(lines, axis) for axis in range(lines.ndim))
    position = position_of_rank(lines, rank)[..., None]
    pivot = ops.gather(lines, *rows, position)
    is_before = ops.precedes(lines, pivot) | (~ops.precedes(pivot, lines) & (own < position))
    passed = ops.cumulative_sum(as_type(is_before, np.dtype("int32")), axis=last)
    after = ops.where(own == position, rank, rank + own - passed + (own < position))
    places = stored(as_type(ops.where(is_before, passed - 1, after), passed.dtype))
    values = ops.broadcast_to(values, shape=ops.shape_of(lines))
    return ops.scatter_set(ops.filled_like(values, 0), values, *rows, ops.as_index(places))


def _partitioned(a: ArrayLike, kth: ArrayLike, axis: int | None, *, as_indices: bool) -> Tensor:
    lines = arrays.ravel(a) if axis is None else arrays.moveaxis(a, axis, -1)
    size, ranks = ops.size_of(lines, -1), integer_indices(kth)
    holds = ((ranks >= -size) & (ranks < size)) | (size == 0)
    is_known = not isinstance(holds, Tensor)
    lines = required(lines, bool(np.all(holds)) if is_known else holds, "kth is out of range")
    if ranks.size == 1 and is_selected_from(lines):
        rank = ops.as_index(arrays.reshape(ranks, ())) % size
        values = ops.positions_along(lines, lines.ndim - 1) if as_indices else lines
        result = _around(lines, rank, values)
    else:
        result = arrays.argsort(lines) if as_indices else arrays.sort(lines)
    return arrays.moveaxis(result, -1, axis or 0)


@builds_nodes
def argpartition(a: ArrayLike, kth: ArrayLike, axis: int | None = -1) -> Tensor:
    """The indices that partition a tensor.

    Parameters
    ----------
    a, kth, axis
        As for `partition`.

    Returns
    -------
    Tensor
        int64. At each `kth` it has what a stable sort does. It has no gradient.
    """
    return _partitioned(a, kth, axis, as_indices=True)


@builds_nodes
def partition(a: ArrayLike, kth: ArrayLike, axis: int | None = -1) -> Tensor:
    """A tensor with some elements in their sorted places, smaller ones before and larger after.

    Parameters
    ----------
    a
        A tensor.
    kth
        Those places.
    axis
        The axis, or None for the flattened tensor.

    Returns
    -------
    Tensor
        The order between those places is left open. Each element gets the gradient of the place
        that it goes to.
    """
    return _partitioned(a, kth, axis, as_indices=False)


@builds_nodes
def sort_complex(a: ArrayLike) -> Tensor:
    """Numbers sorted along the last axis by their real parts, and then by their imaginary parts.

    Parameters
    ----------
    a
        Numbers.

    Returns
    -------
    Tensor
        Complex. Each element gets the gradient of the place that it goes to.
    """
    ordered = arrays.sort(a)
    return as_type(ordered, np.promote_types(ordered.dtype, np.complex64))


@builds_nodes
def lexsort(keys: Sequence[ArrayLike] | Tensor, axis: int = -1) -> Tensor:
    """The indices that sort by several keys, stably.

    Parameters
    ----------
    keys
        Tensors of one shape, or one with the keys along its first axis. The last matters most.
    axis
        The axis to sort along.

    Returns
    -------
    Tensor
        int64, in the shape of a key. It has no gradient.

    Examples
    --------
    >>> tp.lexsort([[2, 1, 0], [0, 0, 1]]).eval()
    array([1, 0, 2])
    """

    def refined(order: Tensor, key: Tensor) -> tuple[Tensor, None]:
        steps = arrays.argsort(arrays.take_along_axis(key, order, axis), axis)
        return ops.shaped_like(arrays.take_along_axis(order, steps, axis), order, "a key"), None

    if isinstance(keys, list | tuple):
        first, *others = map(as_tensor, tensor_list(keys))
        order = arrays.argsort(first, axis)
        for key in others:
            order, _ = refined(order, ops.shaped_like(key, first, "a key"))
        return order
    table = as_tensor(keys)
    unsorted = ops.positions_along(table, 1 + as_axis(axis, table.ndim - 1))
    start = ops.broadcast_to(unsorted, shape=ops.shape_of(table)[1:])
    result: Tensor = arrays.scan(refined, start, table)[0]
    return result
