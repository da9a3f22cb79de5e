"""Partial sorts, and sorts by several keys."""

from collections.abc import Sequence

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import TensorLike, required, tensor_list
from tensorplay.arrays.indexing import integer_indices
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type

__all__ = ["argpartition", "lexsort", "partition", "sort_complex"]


def _checked_ranks(order: Tensor, kth: TensorLike, axis: int | None) -> Tensor:
    size, ranks = ops.size_of(order, axis or 0), integer_indices(kth)
    holds = ((ranks >= -size) & (ranks < size)) | (size == 0)
    is_known = not isinstance(holds, Tensor)
    return required(order, bool(np.all(holds)) if is_known else holds, "kth is out of range")


@builds_nodes
def argpartition(a: TensorLike, kth: TensorLike, axis: int | None = -1) -> Tensor:
    """The indices that partition a tensor.

    Parameters
    ----------
    a, kth, axis
        As for `partition`.

    Returns
    -------
    Tensor
        Those of a whole stable sort, which serves every `kth`.
    """
    return _checked_ranks(arrays.argsort(a, axis), kth, axis)


@builds_nodes
def partition(a: TensorLike, kth: TensorLike, axis: int | None = -1) -> Tensor:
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
        It is wholly sorted. For just a few of the smallest or largest, `top_k` is quicker.
    """
    a = as_tensor(a)
    return arrays.take_along_axis(a, argpartition(a, kth, axis), axis)


@builds_nodes
def sort_complex(a: TensorLike) -> Tensor:
    """Numbers sorted along the last axis by their real parts, and then by their imaginary parts.

    Parameters
    ----------
    a
        Numbers.

    Returns
    -------
    Tensor
        Complex.
    """
    ordered = arrays.sort(a)
    return as_type(ordered, np.promote_types(ordered.dtype, np.complex64))


@builds_nodes
def lexsort(keys: Sequence[TensorLike] | Tensor, axis: int = -1) -> Tensor:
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
        int64, in the shape of a key.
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
