"""Sorting, and what rests on it. NaN sorts last, and every sort is stable."""

from __future__ import annotations

import functools
import operator
from typing import Literal, NamedTuple

from tensorplay.arrays.arguments import as_size, one_of
from tensorplay.arrays.indexing import take, take_along_axis
from tensorplay.arrays.manipulation import flip, moveaxis, ravel
from tensorplay.graph.aliases import ArrayLike, SizeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, promote_operands

__all__ = ["argsort", "isin", "searchsorted", "sort", "top_k"]

# Comparing with every entry of a table this short is quicker than searching it.
_LONGEST_SCANNED = 16


class TopK(NamedTuple):
    """Elements, and where they were."""

    values: Tensor
    indices: Tensor


@builds_nodes
def argsort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    kind: str | None = None,
) -> Tensor:
    """The indices that sort x.

    Parameters
    ----------
    x, axis, descending, stable, kind
        As for `sort`.

    Returns
    -------
    Tensor
        It is int64, and so has no gradient. `take_along_axis` applies it.

    Examples
    --------
    >>> tp.argsort([30, 10, 20]).eval()
    array([1, 2, 0])
    """
    if kind is not None and not str(kind).lower().startswith(("h", "m", "q", "s")):  # NumPy's rule.
        raise ArgumentError(f"kind must be heapsort, mergesort, quicksort or stable, not {kind!r}")
    x, axis = (ravel(x), 0) if axis is None else (as_tensor(x), axis)
    lines = moveaxis(x, axis, -1)
    if descending:
        # Sorting the reversed line, and reversing that, leaves equal elements in their order.
        order = ops.size_of(lines, -1) - 1 - flip(ops.argsort(flip(lines, -1)), -1)
    else:
        order = ops.argsort(lines)
    return moveaxis(order, -1, axis)


@builds_nodes
def sort(
    x: ArrayLike,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    kind: str | None = None,
) -> Tensor:
    """The elements in order. NaN counts as larger than any number.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis to sort along, or None to flatten x.
    descending
        Whether the largest comes first.
    stable, kind
        Without effect, since equal elements always keep their order.

    Returns
    -------
    Tensor
        Each element gets the gradient of the place that it goes to.
    """
    return take_along_axis(x, argsort(x, axis, descending=descending, kind=kind), axis)


@builds_nodes
def top_k(x: ArrayLike, k: SizeLike, /, axis: int = -1, *, largest: bool = True) -> TopK:
    """The k largest elements along an axis, the largest first.

    Parameters
    ----------
    x
        A tensor or an array.
    k
        How many to give. Of equal elements, the first are chosen.
    axis
        The axis to search along.
    largest
        If false, the k smallest are given, the smallest first.

    Returns
    -------
    TopK
        The named pair of their `values` and their int64 `indices`. Each chosen element gets the
        gradient of its place, and the others 0.

    Examples
    --------
    >>> tp.Session().run(tp.top_k([3, 9, 1, 7], 2))
    TopK(values=array([9, 7]), indices=array([1, 3]))
    """
    x, count = as_tensor(x), as_size(k)
    axis = as_axis(axis, x.ndim)
    lines = moveaxis(x, axis, -1)
    if x.dtype.kind == "c":
        first = ops.slice_along(argsort(lines, descending=largest), x.ndim - 1, 0, count)
    else:
        first = ops.first_in_order(lines, count=(count,), descending=bool(largest))
    indices = moveaxis(first, -1, axis)
    return TopK(take_along_axis(x, indices, axis), indices)


@builds_nodes
def searchsorted(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    side: Literal["left", "right"] = "left",
    sorter: ArrayLike | None = None,
) -> Tensor:
    """The positions at which values would go into a sorted vector.

    Parameters
    ----------
    x1
        A vector that ascends.
    x2
        The values.
    side
        Whether a value goes before the elements that equal it, or with "right" after them.
    sorter
        The indices that sort x1, if it is not sorted.

    Returns
    -------
    Tensor
        In the shape of x2. It is int64, and so has no gradient.

    Examples
    --------
    >>> tp.searchsorted([10, 20, 30], [20, 25]).eval()
    array([1, 2])
    """
    one_of(side, ("left", "right"), "side")
    return ops.searchsorted(x1 if sorter is None else take(x1, sorter), x2, side=side)


@builds_nodes
def isin(x1: ArrayLike, x2: ArrayLike, /, *, invert: bool = False) -> Tensor:
    """Whether each element of x1 is among those of x2.

    Parameters
    ----------
    x1
        The values to look for.
    x2
        Where to look, in any shape and order.
    invert
        Whether to tell instead which are absent.

    Returns
    -------
    Tensor
        In the shape of x1. It is boolean, and so has no gradient.
    """
    values, table = promote_operands([x1, x2])
    table = ravel(table)
    if table.shape[0] in range(1, _LONGEST_SCANNED + 1):
        found = functools.reduce(operator.or_, (values == entry for entry in table))
        return ~found if invert else found
    table = sort(table)
    size, position = ops.size_of(table, 0), searchsorted(table, values)
    # One more entry gives every position something to read, even in an empty table.
    found = (position < size) & (
        ops.gather(ops.pad_along(table, 0, 0, size + 1), position) == values
    )
    return ~found if invert else found
