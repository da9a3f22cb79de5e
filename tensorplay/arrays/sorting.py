"""Sorting, and what rests on it. NaN sorts last, and every sort is stable."""

import functools
import operator
from typing import Any, NamedTuple

from tensorplay.arrays.arguments import as_size
from tensorplay.arrays.indexing import take, take_along_axis
from tensorplay.arrays.manipulation import flip, moveaxis, ravel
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
    x: Any,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    kind: str | None = None,
) -> Tensor:
    """The indices that sort x along an axis, or flattened if `axis` is None.

    Every `kind` of NumPy's gives a stable sort.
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
    x: Any,
    /,
    axis: int | None = -1,
    *,
    descending: bool = False,
    stable: bool = True,
    kind: str | None = None,
) -> Tensor:
    """x sorted along an axis, or flattened if `axis` is None."""
    return take_along_axis(x, argsort(x, axis, descending=descending, kind=kind), axis)


@builds_nodes
def top_k(x: Any, k: Any, /, axis: int = -1, *, largest: bool = True) -> TopK:
    """The k largest elements along an axis, or the smallest, in order. Of equal ones, the first."""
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
def searchsorted(x1: Any, x2: Any, /, side: str = "left", sorter: Any = None) -> Tensor:
    """Where each of x2 would go in the sorted x1: before its equals, or on their "right"."""
    if side not in ("left", "right"):
        raise ArgumentError(f"side must be 'left' or 'right', not {side!r}")
    return ops.searchsorted(x1 if sorter is None else take(x1, sorter), x2, side=side)


@builds_nodes
def isin(x1: Any, x2: Any, /, *, invert: bool = False) -> Tensor:
    """Whether each element of x1 is among those of x2."""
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
