"""Distinct values, cut or padded to a size that the caller fixes."""

from __future__ import annotations

import itertools
from typing import Literal, NamedTuple, overload

from tensorplay import arrays
from tensorplay.arrays.masks import Found, find, fixed_size
from tensorplay.graph.aliases import ArrayLike, SizeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, promote_operands
from tensorplay.registry.attributes import Size
from tensorplay.routines.ordering import lexsort

__all__ = [
    "intersect1d", "setdiff1d", "setxor1d", "union1d", "unique", "unique_all", "unique_counts",
    "unique_inverse", "unique_values",
]  # fmt: skip


class UniqueAllResult(NamedTuple):
    """Distinct values, where each first occurs, which of them each element is, and their counts."""

    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCountsResult(NamedTuple):
    """Distinct values, and how often each occurs."""

    values: Tensor
    counts: Tensor


class UniqueInverseResult(NamedTuple):
    """Distinct values, and which of them each element is."""

    values: Tensor
    inverse_indices: Tensor


def _starts_a_run(rows: Tensor, equal_nan: bool) -> Tensor:
    """For sorted rows, whether each differs from the one before it."""
    earlier = ops.shifted(rows, 0, fill=0)
    differs = rows != earlier
    if equal_nan:
        differs &= ~(ops.isnan(rows) & ops.isnan(earlier))
    return arrays.any(differs, range(1, rows.ndim)) | (ops.iota(shape=ops.shape_of(rows)[:1]) == 0)


def _run_lengths(is_first: Tensor, size: Size) -> Tensor:
    """The lengths of the first `size` runs, and 0 for any that there are not."""
    starts = find(is_first, size + 1)
    return arrays.diff(ops.where(starts.is_real, starts.positions, ops.size_of(is_first, 0)))


def _padded(found: Found, rows: Tensor, fill_value: ArrayLike | None) -> Tensor:
    """The rows that were found. The padding is by default the first of them, or 0 if none is."""
    return found.read(rows, found.read(rows, 0)[:1] if fill_value is None else fill_value)


def _distinct(
    x: ArrayLike, axis: int | None, equal_nan: bool, size: Size, fill_value: ArrayLike | None
) -> UniqueAllResult:
    x = as_tensor(x)
    rows = arrays.ravel(x) if axis is None else arrays.moveaxis(x, axis, 0)
    count, *others = ops.shape_of(rows)
    if others:
        order = lexsort(ops.reshape(rows, shape=(count, ops.product(others))).T[::-1])
    else:
        order = arrays.argsort(rows)
    rows = ops.gather(rows, order)
    is_first = _starts_a_run(rows, equal_nan and not others)
    found, numbers = find(is_first, size), arrays.cumsum(is_first) - 1
    inverse = ops.scatter_set(ops.filled_like(order, 0), numbers, order)
    return UniqueAllResult(
        arrays.moveaxis(_padded(found, rows, fill_value), 0, axis or 0),
        _padded(found, order, None),
        ops.reshape(inverse, shape=ops.shape_of(x)) if axis is None else inverse,
        _run_lengths(is_first, size),
    )


@overload
def unique(
    ar: ArrayLike,
    return_index: Literal[False] = False,
    return_inverse: Literal[False] = False,
    return_counts: Literal[False] = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: SizeLike | None = None,
    fill_value: ArrayLike | None = None,
) -> Tensor: ...
@overload
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: SizeLike | None = None,
    fill_value: ArrayLike | None = None,
) -> tuple[Tensor, ...]: ...
@builds_nodes
def unique(
    ar: ArrayLike,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
    size: SizeLike | None = None,
    fill_value: ArrayLike | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """The smallest `size` distinct values, in order.

    Parameters
    ----------
    ar
        A tensor.
    return_index, return_inverse, return_counts
        Whether to give also where each value first occurs, which of them each element is, and how
        often each occurs. The count is 0 for padding.
    axis
        An axis whose slices are compared. By default `ar` is flattened.
    equal_nan
        Whether all NaN count as one value. In slices they never do.
    size
        How many values to give. It is needed, since shapes cannot depend on values.
    fill_value
        What pads them, by default the smallest.

    Returns
    -------
    Tensor, or a tuple that starts with it
        The values. A value's gradient goes to its first occurrence. That of the padding goes to
        `fill_value`, or else to the smallest value.

    Examples
    --------
    >>> tp.Session().run(tp.unique([5, 2, 5], return_counts=True, size=3, fill_value=-1))
    (array([ 2,  5, -1]), array([1, 2, 0]))
    """
    values, *others = _distinct(ar, axis, equal_nan, fixed_size(size, "unique"), fill_value)
    wanted = list(itertools.compress(others, (return_index, return_inverse, return_counts)))
    return (values, *wanted) if wanted else values


@builds_nodes
def unique_all(
    x: ArrayLike, /, *, size: SizeLike | None = None, fill_value: ArrayLike | None = None
) -> UniqueAllResult:
    """All that `unique` can tell. No two NaN are equal.

    Parameters
    ----------
    x, size, fill_value
        As for `unique`.

    Returns
    -------
    UniqueAllResult
        `values`, `indices`, `inverse_indices` and `counts`. A value's gradient goes to its first
        occurrence.
    """
    return _distinct(x, None, False, fixed_size(size, "unique_all"), fill_value)


@builds_nodes
def unique_counts(
    x: ArrayLike, /, *, size: SizeLike | None = None, fill_value: ArrayLike | None = None
) -> UniqueCountsResult:
    """The distinct values, and how often each occurs. No two NaN are equal.

    Parameters
    ----------
    x, size, fill_value
        As for `unique`.

    Returns
    -------
    UniqueCountsResult
        `values` and `counts`. A value's gradient goes to its first occurrence.
    """
    found = _distinct(x, None, False, fixed_size(size, "unique_counts"), fill_value)
    return UniqueCountsResult(found.values, found.counts)


@builds_nodes
def unique_inverse(
    x: ArrayLike, /, *, size: SizeLike | None = None, fill_value: ArrayLike | None = None
) -> UniqueInverseResult:
    """The distinct values, and which of them each element is. No two NaN are equal.

    Parameters
    ----------
    x, size, fill_value
        As for `unique`.

    Returns
    -------
    UniqueInverseResult
        `values` and `inverse_indices`. A value's gradient goes to its first occurrence.
    """
    found = _distinct(x, None, False, fixed_size(size, "unique_inverse"), fill_value)
    return UniqueInverseResult(found.values, found.inverse_indices)


@builds_nodes
def unique_values(
    x: ArrayLike, /, *, size: SizeLike | None = None, fill_value: ArrayLike | None = None
) -> Tensor:
    """The distinct values. No two NaN are equal.

    Parameters
    ----------
    x, size, fill_value
        As for `unique`.

    Returns
    -------
    Tensor
        A sorted vector. A value's gradient goes to its first occurrence.
    """
    return _distinct(x, None, False, fixed_size(size, "unique_values"), fill_value).values


@builds_nodes
def union1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    *,
    size: SizeLike | None = None,
    fill_value: ArrayLike | None = None,
) -> Tensor:
    """The distinct values that are in either tensor.

    Parameters
    ----------
    ar1, ar2
        Tensors, which are flattened.
    size, fill_value
        As for `unique`.

    Returns
    -------
    Tensor
        A sorted vector. A value's gradient goes to its first occurrence, in `ar1` if it is in both.
    """
    both = arrays.concat([ar1, ar2], None)
    return _distinct(both, None, True, fixed_size(size, "union1d"), fill_value).values


@overload
def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: Literal[False] = False,
    *,
    size: SizeLike | None = None,
    fill_value: ArrayLike | None = None,
) -> Tensor: ...
@overload
def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    return_indices: Literal[True],
    size: SizeLike | None = None,
    fill_value: ArrayLike | None = None,
) -> tuple[Tensor, Tensor, Tensor]: ...
@builds_nodes
def intersect1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    return_indices: bool = False,
    *,
    size: SizeLike | None = None,
    fill_value: ArrayLike | None = None,
) -> Tensor | tuple[Tensor, Tensor, Tensor]:
    """The distinct values that are in both tensors.

    Parameters
    ----------
    ar1, ar2
        Tensors, which are flattened.
    assume_unique
        Without effect.
    return_indices
        Whether to give also where each value first occurs in each. That is 0 for padding.
    size, fill_value
        As for `unique`.

    Returns
    -------
    Tensor, or a tuple that starts with it
        A sorted vector. A value's gradient goes to its first occurrence in `ar1`, and `ar2` gets
        none.
    """
    a, b = map(arrays.ravel, promote_operands([ar1, ar2]))
    order = arrays.argsort(a)
    ordered = ops.gather(a, order)
    found = find(
        _starts_a_run(ordered, True) & arrays.isin(ordered, b), fixed_size(size, "intersect1d")
    )
    values = _padded(found, ordered, fill_value)
    if not return_indices:
        return values
    other = arrays.argsort(b)
    in_other = Found(arrays.searchsorted(b, values, sorter=other), found.is_real)
    return values, found.read(order, 0), in_other.read(other, 0)


@builds_nodes
def setdiff1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: SizeLike | None = None,
    fill_value: ArrayLike | None = None,
) -> Tensor:
    """The distinct values of one tensor that are not in another.

    Parameters
    ----------
    ar1, ar2
        Tensors, which are flattened.
    assume_unique
        Whether to take the values of `ar1` as they stand, in their own order.
    size, fill_value
        As for `unique`.

    Returns
    -------
    Tensor
        A vector. A value's gradient goes to its first occurrence in `ar1`, and `ar2` gets none.
    """
    values = arrays.ravel(ar1) if assume_unique else arrays.sort(ar1, None)
    is_kept = arrays.isin(values, ar2, invert=True) & (assume_unique or _starts_a_run(values, True))
    return _padded(find(is_kept, fixed_size(size, "setdiff1d")), values, fill_value)


@builds_nodes
def setxor1d(
    ar1: ArrayLike,
    ar2: ArrayLike,
    assume_unique: bool = False,
    *,
    size: SizeLike | None = None,
    fill_value: ArrayLike | None = None,
) -> Tensor:
    """The distinct values that are in just one of two tensors.

    Parameters
    ----------
    ar1, ar2
        Tensors, which are flattened.
    assume_unique
        Without effect.
    size, fill_value
        As for `unique`.

    Returns
    -------
    Tensor
        A sorted vector. A value's gradient goes to its first occurrence.
    """
    a, b = map(arrays.ravel, promote_operands([ar1, ar2]))
    both = arrays.concat([a, b])
    order = arrays.argsort(both)
    values, is_second = ops.gather(both, order), order >= ops.size_of(a, 0)
    # The sort is stable, so within a run of equal values those of `ar1` come first.
    # A NaN of one is not in the other.
    changes_side = is_second & ~ops.shifted(is_second, 0, fill=0)
    starts = _starts_a_run(values, True) | (ops.isnan(values) & changes_side)
    runs = arrays.cumsum(starts) - 1
    ends_in_second = ops.scatter_set(ops.filled_like(starts, False), is_second, runs)
    is_kept = starts & (is_second == ops.gather(ends_in_second, runs))
    return _padded(find(is_kept, fixed_size(size, "setxor1d")), values, fill_value)
