"""Sums, extremes and moments. `axis` is an int, several, or None for all.

`where` is a boolean mask that broadcasts to x. What it leaves out has no effect on the result or on
any gradient, even if it is NaN. `initial` is one more element, which every result takes in.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorplay.arrays.arguments import converted
from tensorplay.arrays.manipulation import ravel
from tensorplay.graph.aliases import ArrayLike, Axes, DTypeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import BOOL, FLOAT64, INT64, as_dtype, extremes, is_inexact, real_dtype
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.shapes import as_axes, as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened

__all__ = [
    "all", "any", "argmax", "argmin", "count_nonzero", "cumprod", "cumsum", "cumulative_prod",
    "cumulative_sum", "max", "mean", "min", "prod", "std", "sum", "var",
]  # fmt: skip


def _reduce(build: Callable[..., Tensor], x: ArrayLike, axis: Axes, keepdims: bool) -> Tensor:
    x = as_tensor(x)
    return build(x, axis=sorted(as_axes(axis, x.ndim)), keepdims=bool(keepdims))


def summable(x: ArrayLike, dtype: Any) -> Tensor:
    """x in the type that NumPy sums it in."""
    x = as_widened(x)
    if dtype is None:
        dtype = {"b": INT64, "i": INT64, "u": np.uint64}.get(x.dtype.kind, x.dtype)
    return as_type(x, as_dtype(dtype))


def averageable(x: ArrayLike, dtype: DTypeLike | None) -> Tensor:
    """x in the type that NumPy averages it in."""
    x = as_widened(x)
    if dtype is None:
        dtype = x.dtype if is_inexact(x.dtype) else FLOAT64
    return as_type(x, as_dtype(dtype))


def as_mask(where: ArrayLike, x: Tensor) -> Tensor:
    """A reduction's `where`, in the shape of x."""
    mask = as_tensor(where)
    if mask.dtype != BOOL:
        raise ArgumentTypeError(f"where must be boolean, not {mask.dtype}")
    return ops.broadcast_to(mask, shape=ops.shape_of(x))


def _selected(x: Tensor, where: ArrayLike | None, neutral: complex) -> Tensor:
    """x with `neutral` in place of the elements that `where` leaves out."""
    if where is None or where is True:
        return x
    return ops.where(as_mask(where, x), x, as_type(neutral, x.dtype))


def _taking_in(combine: Callable[..., Tensor], result: Tensor, initial: ArrayLike | None) -> Tensor:
    if initial is None:
        return result
    start = converted(initial, result.dtype)
    if start.ndim:
        raise ShapeError(f"initial must be a scalar, not of shape {start.shape}")
    return combine(result, start)


@builds_nodes
def sum(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Tensor:
    """The sum of the elements.

    Floats are added in compensated blocks, so the error does not grow with their number.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis or axes to reduce, by default all.
    dtype
        The type to add in. By default that of x, but 64 bits for booleans and integers.
    keepdims
        Whether the reduced axes stay, with size 1.
    initial
        A scalar that is added to every result.
    where
        A boolean mask that broadcasts to x. What it leaves out has no effect on the result or on
        any gradient, even if it is NaN.

    Returns
    -------
    Tensor
        It is 0 for no elements.

    Examples
    --------
    >>> x = tp.constant([[1.0, 2.0], [3.0, np.nan]])
    >>> tp.sum(x, axis=1, where=~tp.isnan(x)).eval()
    array([3., 3.])
    """
    terms = _selected(summable(x, dtype), where, 0)
    return _taking_in(ops.add, _reduce(ops.sum, terms, axis, keepdims), initial)


@builds_nodes
def prod(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Tensor:
    """The product of the elements.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis or axes to reduce, by default all.
    dtype
        The type to multiply in. By default that of x, but 64 bits for booleans and integers.
    keepdims
        Whether the reduced axes stay, with size 1.
    initial
        A scalar that every result is multiplied by.
    where
        A boolean mask that broadcasts to x. What it leaves out has no effect on the result or on
        any gradient, even if it is NaN.

    Returns
    -------
    Tensor
        It is 1 for no elements. Its derivatives are right where factors are zero.

    Examples
    --------
    >>> x = tp.constant([0.0, 2.0, 3.0])
    >>> tp.gradients(tp.prod(x), [x])[0].eval()
    array([6., 0., 0.])
    """
    factors = _selected(summable(x, dtype), where, 1)
    return _taking_in(ops.multiply, _reduce(ops.prod, factors, axis, keepdims), initial)


def _extreme(
    x: Tensor,
    axis: Axes,
    keepdims: bool,
    initial: ArrayLike | None,
    where: ArrayLike | None,
    *,
    largest: bool,
) -> Tensor:
    build, combine = (ops.max, ops.maximum) if largest else (ops.min, ops.minimum)
    if initial is None:
        if not (where is None or where is True):
            raise ArgumentError("with where=, give initial=: the result if nothing is selected")
        return _reduce(build, x, axis, keepdims)
    candidates = _selected(x, where, extremes(x.dtype)[0 if largest else 1])
    result = _reduce(partial(build, allow_empty=True), candidates, axis, keepdims)
    return _taking_in(combine, result, initial)


@builds_nodes
def max(
    x: ArrayLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Tensor:
    """The largest element. For the larger of two tensors, see `maximum`.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis or axes to reduce, by default all.
    keepdims
        Whether the reduced axes stay, with size 1.
    initial
        A scalar that every result is at least. `where` and an empty axis need it.
    where
        A boolean mask that broadcasts to x. What it leaves out has no effect on the result or on
        any gradient, even if it is NaN.

    Returns
    -------
    Tensor
        NaN if an element is, and then so is the gradient of its whole slice. Ties share the
        gradient equally, but an `initial` that ties takes half.

    Examples
    --------
    >>> x = tp.constant([1.0, 3.0, 3.0])
    >>> tp.gradients(tp.max(x), [x])[0].eval()
    array([0. , 0.5, 0.5])
    """
    return _extreme(as_widened(x), axis, keepdims, initial, where, largest=True)


@builds_nodes
def min(
    x: ArrayLike,
    /,
    axis: Axes = None,
    *,
    keepdims: bool = False,
    initial: ArrayLike | None = None,
    where: ArrayLike | None = None,
) -> Tensor:
    """The smallest element. For the smaller of two tensors, see `minimum`.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis or axes to reduce, by default all.
    keepdims
        Whether the reduced axes stay, with size 1.
    initial
        A scalar that every result is at most. `where` and an empty axis need it.
    where
        A boolean mask that broadcasts to x. What it leaves out has no effect on the result or on
        any gradient, even if it is NaN.

    Returns
    -------
    Tensor
        NaN if an element is, and then so is the gradient of its whole slice. Ties share the
        gradient equally, but an `initial` that ties takes half.
    """
    return _extreme(as_widened(x), axis, keepdims, initial, where, largest=False)


@builds_nodes
def any(
    x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False, where: ArrayLike | None = None
) -> Tensor:
    """Whether some element is true.

    Parameters
    ----------
    x
        A tensor or an array. All but 0 count as true.
    axis
        The axis or axes to reduce, by default all.
    keepdims
        Whether the reduced axes stay, with size 1.
    where
        A boolean mask of the elements to look at, which broadcasts to x.

    Returns
    -------
    Tensor
        False for no elements. It is boolean, and so has no gradient.
    """
    return _reduce(ops.any_, _selected(as_widened(x), where, 0), axis, keepdims)


@builds_nodes
def all(
    x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False, where: ArrayLike | None = None
) -> Tensor:
    """Whether every element is true.

    Parameters
    ----------
    x
        A tensor or an array. All but 0 count as true.
    axis
        The axis or axes to reduce, by default all.
    keepdims
        Whether the reduced axes stay, with size 1.
    where
        A boolean mask of the elements to look at, which broadcasts to x.

    Returns
    -------
    Tensor
        True for no elements. It is boolean, and so has no gradient.
    """
    return _reduce(ops.all_, _selected(as_widened(x), where, 1), axis, keepdims)


@builds_nodes
def count_nonzero(x: ArrayLike, /, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are not 0.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis or axes to reduce, by default all.
    keepdims
        Whether the reduced axes stay, with size 1.

    Returns
    -------
    Tensor
        It is int64, and so has no gradient.
    """
    return sum(as_type(as_tensor(x), BOOL), axis, keepdims=keepdims)


def _count(x: Tensor, axis: Axes, keepdims: bool, where: ArrayLike | None) -> Tensor | int:
    """How many elements each result takes in, as an operand that keeps x's type."""
    if where is None:
        return ops.count_along(x, as_axes(axis, x.ndim))
    return as_type(sum(as_mask(where, x), axis, keepdims=keepdims), real_dtype(x.dtype))


@builds_nodes
def mean(
    x: ArrayLike,
    /,
    axis: Axes = None,
    dtype: DTypeLike | None = None,
    *,
    keepdims: bool = False,
    where: ArrayLike | None = None,
) -> Tensor:
    """The arithmetic mean.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis or axes to reduce, by default all.
    dtype
        The result's type. By default that of x, but float64 for booleans and integers.
    keepdims
        Whether the reduced axes stay, with size 1.
    where
        A boolean mask that broadcasts to x. What it leaves out has no effect on the result or on
        any gradient, even if it is NaN.

    Returns
    -------
    Tensor
        NaN for no elements.

    Examples
    --------
    >>> tp.mean([[1, 2], [3, 5]], axis=0).eval()
    array([2. , 3.5])
    """
    x = averageable(x, dtype)
    precise = x if is_inexact(x.dtype) else as_type(x, FLOAT64)
    if where is None:
        return as_type(_reduce(ops.mean, precise, axis, keepdims), x.dtype)
    total = sum(precise, axis, keepdims=keepdims, where=where)
    return as_type(total / _count(precise, axis, keepdims, where), x.dtype)


# `var` and `std` have a parameter of that name.
_mean = mean


@builds_nodes
def var(
    x: ArrayLike,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Tensor:
    """The variance: the mean of the squared distances from the mean.

    Parameters
    ----------
    x
        Real or complex numbers.
    axis
        The axis or axes to reduce, by default all.
    correction, ddof
        Two names for what is taken from the number of elements before dividing by it. 1 gives the
        unbiased estimate.
    keepdims
        Whether the reduced axes stay, with size 1.
    dtype
        The result's type. By default the real type of x, but float64 for booleans and integers.
    where
        A boolean mask that broadcasts to x. What it leaves out has no effect on the result or on
        any gradient, even if it is NaN.
    mean
        The centre, if it is known, in the shape that `keepdims` would give it.

    Returns
    -------
    Tensor
        Not negative.

    Examples
    --------
    >>> tp.var([1, 2, 3], ddof=1).eval()
    array(1.)
    """
    x = averageable(x, None)
    if dtype is not None:
        x = as_type(x, np.promote_types(x.dtype, as_dtype(dtype)))
    centre = _mean(x, axis, keepdims=True, where=where) if mean is None else mean
    deviation = _selected(x - centre, where, 0)
    if deviation.dtype.kind == "c":
        squares = ops.real(deviation) ** 2 + ops.imag(deviation) ** 2
    else:
        squares = deviation**2
    count = _count(squares, axis, keepdims, where)
    divisor = ops.subtract(count, converted(correction or ddof, squares.dtype))
    result = sum(squares, axis, keepdims=keepdims) / ops.maximum(divisor, 0)
    return result if dtype is None else as_type(result, as_dtype(dtype))


@builds_nodes
def std(
    x: ArrayLike,
    /,
    axis: Axes = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    where: ArrayLike | None = None,
    mean: ArrayLike | None = None,
) -> Tensor:
    """The standard deviation, which is the square root of `var`.

    Parameters
    ----------
    x, axis, correction, ddof, keepdims, dtype, where, mean
        As for `var`.

    Returns
    -------
    Tensor
        Its slope is 0 where all elements are equal.
    """
    ddof = correction or ddof
    return root_of_variance(
        var(x, axis, ddof=ddof, keepdims=keepdims, dtype=dtype, where=where, mean=mean)
    )


def root_of_variance(variance: Tensor) -> Tensor:
    """The square root, with slope 0 at 0."""
    return ops.where(variance == 0, 0, ops.sqrt(variance))


def _position(
    build: Callable[..., Tensor], x: ArrayLike, axis: int | None, keepdims: bool
) -> Tensor:
    x = as_tensor(x)
    if axis is not None:
        return _reduce(build, x, as_axis(axis, x.ndim), keepdims)
    flat = _reduce(build, ravel(x), 0, False)
    return ops.reshape(flat, shape=(1,) * x.ndim) if keepdims else flat


@builds_nodes
def argmax(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest element, or of the first NaN.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis to search along. By default x is flattened.
    keepdims
        Whether the reduced axes stay, with size 1.

    Returns
    -------
    Tensor
        It is int64, and so has no gradient.

    Examples
    --------
    >>> tp.argmax([[1, 5, 5], [7, 0, 2]], axis=1).eval()
    array([1, 0])
    """
    return _position(ops.argmax, x, axis, keepdims)


@builds_nodes
def argmin(x: ArrayLike, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element, or of the first NaN.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis to search along. By default x is flattened.
    keepdims
        Whether the reduced axes stay, with size 1.

    Returns
    -------
    Tensor
        It is int64, and so has no gradient.
    """
    return _position(ops.argmin, x, axis, keepdims)


def _running(
    build: Callable[..., Tensor], x: Tensor, axis: int | None, first: int | None
) -> Tensor:
    if axis is None and x.ndim > 1:
        raise ShapeError(f"give an axis for a tensor of shape {x.shape}")
    x = x if x.ndim else ravel(x)
    axis = as_axis(axis or 0, x.ndim)
    result = build(x, axis=axis)
    if first is None:
        return result
    shape = [1 if other == axis else ops.size_of(x, other) for other in range(x.ndim)]
    return ops.concat(ops.filled(shape, first, x.dtype), result, axis=axis)


@builds_nodes
def cumulative_sum(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Running sums along an axis.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis, which only a vector can do without.
    dtype
        As for `sum`.
    include_initial
        Whether to start with 0, the sum of no elements.

    Returns
    -------
    Tensor
        In the shape of x, but longer by one with `include_initial`.

    Examples
    --------
    >>> tp.cumulative_sum([1, 2, 3], include_initial=True).eval()
    array([0, 1, 3, 6])
    """
    return _running(ops.cumulative_sum, summable(x, dtype), axis, 0 if include_initial else None)


@builds_nodes
def cumulative_prod(
    x: ArrayLike,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """Running products along an axis.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis, which only a vector can do without.
    dtype
        As for `prod`.
    include_initial
        Whether to start with 1, the product of no elements.

    Returns
    -------
    Tensor
        In the shape of x, but longer by one with `include_initial`. Its derivatives are right where
        factors are zero.
    """
    return _running(ops.cumulative_prod, summable(x, dtype), axis, 1 if include_initial else None)


@builds_nodes
def cumsum(x: ArrayLike, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Running sums.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis to sum along. By default x is flattened.
    dtype
        As for `sum`.

    Returns
    -------
    Tensor
        In the shape of x, or flat if `axis` is None.
    """
    return cumulative_sum(ravel(x) if axis is None else x, axis=axis, dtype=dtype)


@builds_nodes
def cumprod(x: ArrayLike, /, axis: int | None = None, dtype: DTypeLike | None = None) -> Tensor:
    """Running products.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis to multiply along. By default x is flattened.
    dtype
        As for `prod`.

    Returns
    -------
    Tensor
        In the shape of x, or flat if `axis` is None. Its derivatives are right where factors are
        zero.
    """
    return cumulative_prod(ravel(x) if axis is None else x, axis=axis, dtype=dtype)
