"""Reductions that pass over NaN. A NaN has gradient 0, and spoils no other element's."""

from __future__ import annotations

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import required
from tensorplay.arrays.reductions import as_mask, root_of_variance
from tensorplay.graph.aliases import ArrayLike, Axes, DTypeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import extremes, is_inexact, real_dtype
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type

__all__ = [
    "nanargmax", "nanargmin", "nancumprod", "nancumsum", "nanmax", "nanmean", "nanmin", "nanprod",
    "nanstd", "nansum", "nanvar",
]  # fmt: skip


def _present(a: Tensor, where: ArrayLike | None) -> Tensor:
    return ~ops.isnan(a) if where is None else ~ops.isnan(a) & as_mask(where, a)


def _replaced(a: ArrayLike, value: complex) -> Tensor:
    a = as_tensor(a)
    return ops.where(ops.isnan(a), value, a) if is_inexact(a.dtype) else a


@builds_nodes
def nansum(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Tensor:
    """The sum of the elements that are not NaN.

    Parameters
    ----------
    a, axis, dtype, keepdims, initial, where
        As for `sum`.

    Returns
    -------
    Tensor
        0 where all are NaN. A NaN has gradient 0, and spoils no other element's.
    """
    return arrays.sum(_replaced(a, 0), axis, dtype, keepdims=keepdims, initial=initial, where=where)


@builds_nodes
def nanprod(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Tensor:
    """The product of the elements that are not NaN.

    Parameters
    ----------
    a, axis, dtype, keepdims, initial, where
        As for `prod`.

    Returns
    -------
    Tensor
        1 where all are NaN. A NaN has gradient 0, and spoils no other element's.
    """
    return arrays.prod(
        _replaced(a, 1), axis, dtype, keepdims=keepdims, initial=initial, where=where
    )


@builds_nodes
def nancumsum(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Running sums, in which NaN counts as 0.

    Parameters
    ----------
    a, axis, dtype
        As for `cumsum`.

    Returns
    -------
    Tensor
        In the shape of `a`, or flat if `axis` is None. A NaN has gradient 0, and spoils no other
        element's.
    """
    return arrays.cumsum(_replaced(a, 0), axis, dtype)


@builds_nodes
def nancumprod(a: ArrayLike, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Running products, in which NaN counts as 1.

    Parameters
    ----------
    a, axis, dtype
        As for `cumprod`.

    Returns
    -------
    Tensor
        In the shape of `a`, or flat if `axis` is None. A NaN has gradient 0, and spoils no other
        element's.
    """
    return arrays.cumprod(_replaced(a, 1), axis, dtype)


def _extreme(
    a: Tensor,
    axis: Axes,
    keepdims: bool,
    initial: ArrayLike | None,
    where: ArrayLike | None,
    *,
    largest: bool,
) -> Tensor:
    reduce, loser = (arrays.max, 0) if largest else (arrays.min, 1)
    candidates = _replaced(a, extremes(a.dtype)[loser])
    result = reduce(candidates, axis, keepdims=keepdims, initial=initial, where=where)
    if initial is not None or not is_inexact(a.dtype):
        return result
    return ops.where(arrays.all(ops.isnan(a), axis, keepdims=keepdims), np.nan, result)


@builds_nodes
def nanmax(
    a: ArrayLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Tensor:
    """The largest element that is not NaN.

    Parameters
    ----------
    a, axis, keepdims, initial, where
        As for `max`.

    Returns
    -------
    Tensor
        Where all are NaN, `initial` or else NaN. Ties share the gradient equally, and a NaN gets
        none.
    """
    return _extreme(as_tensor(a), axis, keepdims, initial, where, largest=True)


@builds_nodes
def nanmin(
    a: ArrayLike,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Tensor:
    """The smallest element that is not NaN.

    Parameters
    ----------
    a, axis, keepdims, initial, where
        As for `min`.

    Returns
    -------
    Tensor
        Where all are NaN, `initial` or else NaN. Ties share the gradient equally, and a NaN gets
        none.
    """
    return _extreme(as_tensor(a), axis, keepdims, initial, where, largest=False)


def _position(a: Tensor, axis: int | None, keepdims: bool, *, largest: bool) -> Tensor:
    best = _extreme(a, axis, True, None, None, largest=largest)
    position = arrays.argmax(a == best, axis, keepdims=keepdims)
    return required(position, ~ops.isnan(best), "a slice is all NaN, so no position can be chosen")


@builds_nodes
def nanargmax(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest element that is not NaN.

    Parameters
    ----------
    a, axis, keepdims
        As for `argmax`.

    Returns
    -------
    Tensor
        int64. A slice that is all NaN fails the run. It has no gradient.
    """
    return _position(as_tensor(a), axis, keepdims, largest=True)


@builds_nodes
def nanargmin(a: ArrayLike, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element that is not NaN.

    Parameters
    ----------
    a, axis, keepdims
        As for `argmin`.

    Returns
    -------
    Tensor
        int64. A slice that is all NaN fails the run. It has no gradient.
    """
    return _position(as_tensor(a), axis, keepdims, largest=False)


@builds_nodes
def nanmean(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Tensor:
    """The mean of the elements that are not NaN.

    Parameters
    ----------
    a, axis, dtype, keepdims, where
        As for `mean`.

    Returns
    -------
    Tensor
        NaN where all are. A NaN has gradient 0, and spoils no other element's.

    Examples
    --------
    >>> tp.nanmean([1.0, np.nan, 3.0]).eval()
    array(2.)
    """
    a = as_tensor(a)
    return arrays.mean(a, axis, dtype, keepdims=keepdims, where=_present(a, where))


@builds_nodes
def nanvar(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float = 0,
) -> Tensor:
    """The variance of the elements that are not NaN.

    Parameters
    ----------
    a, axis, dtype, ddof, keepdims, where, mean, correction
        As for `var`.

    Returns
    -------
    Tensor
        NaN where there are no more of them than `ddof`. A NaN has gradient 0, and spoils no other
        element's.
    """
    a, ddof = as_tensor(a), correction or ddof
    present = _present(a, where)
    result = arrays.var(
        a, axis, ddof=ddof, keepdims=keepdims, dtype=dtype, where=present, mean=mean
    )
    count = as_type(arrays.sum(present, axis, keepdims=keepdims), real_dtype(result.dtype))
    return ops.where(count > ddof, result, np.nan)


@builds_nodes
def nanstd(
    a: ArrayLike,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
    correction: float = 0,
) -> Tensor:
    """The square root of `nanvar`.

    Parameters
    ----------
    a, axis, dtype, ddof, keepdims, where, mean, correction
        As for `std`.

    Returns
    -------
    Tensor
        Its slope is 0 where all elements are equal. A NaN has gradient 0, and spoils no other
        element's.
    """
    ddof = correction or ddof
    return root_of_variance(
        nanvar(a, axis, dtype, ddof=ddof, keepdims=keepdims, where=where, mean=mean)
    )
