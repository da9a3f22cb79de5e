"""Sums, extremes and moments. `axis` is an int, several, or None for all.

`where` is a boolean mask that broadcasts to x. What it leaves out has no effect on the result or on
any gradient, even if it is NaN. `initial` is one more element, which every result takes in.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from tensorplay.arrays.arguments import TensorLike, converted
from tensorplay.arrays.manipulation import ravel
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

Axis: TypeAlias = int | Sequence[int] | None


def _reduce(build: Callable[..., Tensor], x: Any, axis: Axis, keepdims: bool) -> Tensor:
    x = as_tensor(x)
    return build(x, axis=sorted(as_axes(axis, x.ndim)), keepdims=bool(keepdims))


def summable(x: Any, dtype: Any) -> Tensor:
    """x in the type that NumPy sums it in."""
    x = as_widened(x)
    if dtype is None:
        dtype = {"b": INT64, "i": INT64, "u": np.uint64}.get(x.dtype.kind, x.dtype)
    return as_type(x, as_dtype(dtype))


def averageable(x: Any, dtype: Any) -> Tensor:
    """x in the type that NumPy averages it in."""
    x = as_widened(x)
    if dtype is None:
        dtype = x.dtype if is_inexact(x.dtype) else FLOAT64
    return as_type(x, as_dtype(dtype))


def as_mask(where: TensorLike, x: Tensor) -> Tensor:
    """A reduction's `where`, in the shape of x."""
    mask = as_tensor(where)
    if mask.dtype != BOOL:
        raise ArgumentTypeError(f"where must be boolean, not {mask.dtype}")
    return ops.broadcast_to(mask, shape=ops.shape_of(x))


def _selected(x: Tensor, where: TensorLike | None, neutral: complex) -> Tensor:
    """x with `neutral` in place of the elements that `where` leaves out."""
    if where is None or where is True:
        return x
    return ops.where(as_mask(where, x), x, as_type(neutral, x.dtype))


def _taking_in(
    combine: Callable[..., Tensor], result: Tensor, initial: TensorLike | None
) -> Tensor:
    if initial is None:
        return result
    start = converted(initial, result.dtype)
    if start.ndim:
        raise ShapeError(f"initial must be a scalar, not of shape {start.shape}")
    return combine(result, start)


@builds_nodes
def sum(
    x: Any,
    /,
    axis: Axis = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike | None = None,
) -> Tensor:
    """The sum of the elements where the mask `where` holds, and of `initial`.

    Floats are added in compensated blocks, so the error does not grow with length.
    """
    terms = _selected(summable(x, dtype), where, 0)
    return _taking_in(ops.add, _reduce(ops.sum, terms, axis, keepdims), initial)


@builds_nodes
def prod(
    x: Any,
    /,
    axis: Axis = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike | None = None,
) -> Tensor:
    """The product of the elements where the mask `where` holds, and of `initial`.

    Its derivatives are right where factors are zero.
    """
    factors = _selected(summable(x, dtype), where, 1)
    return _taking_in(ops.multiply, _reduce(ops.prod, factors, axis, keepdims), initial)


def _extreme(
    x: Tensor,
    axis: Axis,
    keepdims: bool,
    initial: TensorLike | None,
    where: TensorLike | None,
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
    x: Any,
    /,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike | None = None,
) -> Tensor:
    """The largest element, or NaN if there is one. Ties share the gradient equally.

    The result is at least `initial`, which a mask `where` or an empty axis needs.
    """
    return _extreme(as_widened(x), axis, keepdims, initial, where, largest=True)


@builds_nodes
def min(
    x: Any,
    /,
    axis: Axis = None,
    *,
    keepdims: bool = False,
    initial: TensorLike | None = None,
    where: TensorLike | None = None,
) -> Tensor:
    """The smallest element, or NaN if there is one. Ties share the gradient equally.

    The result is at most `initial`, which a mask `where` or an empty axis needs.
    """
    return _extreme(as_widened(x), axis, keepdims, initial, where, largest=False)


@builds_nodes
def any(
    x: Any, /, axis: Axis = None, *, keepdims: bool = False, where: TensorLike | None = None
) -> Tensor:
    """Whether some element is non-zero, among those where the mask `where` holds."""
    return _reduce(ops.any_, _selected(as_widened(x), where, 0), axis, keepdims)


@builds_nodes
def all(
    x: Any, /, axis: Axis = None, *, keepdims: bool = False, where: TensorLike | None = None
) -> Tensor:
    """Whether every element is non-zero, among those where the mask `where` holds."""
    return _reduce(ops.all_, _selected(as_widened(x), where, 1), axis, keepdims)


@builds_nodes
def count_nonzero(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are non-zero."""
    return sum(as_type(as_tensor(x), BOOL), axis, keepdims=keepdims)


def _count(x: Tensor, axis: Axis, keepdims: bool, where: TensorLike | None) -> Tensor | int:
    """How many elements each result takes in, as an operand that keeps x's type."""
    if where is None:
        return ops.count_along(x, as_axes(axis, x.ndim))
    return as_type(sum(as_mask(where, x), axis, keepdims=keepdims), real_dtype(x.dtype))


@builds_nodes
def mean(
    x: Any,
    /,
    axis: Axis = None,
    dtype: Any = None,
    *,
    keepdims: bool = False,
    where: TensorLike | None = None,
) -> Tensor:
    """The arithmetic mean of the elements where the mask `where` holds."""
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
    x: Any,
    /,
    axis: Axis = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    where: TensorLike | None = None,
    mean: TensorLike | None = None,
) -> Tensor:
    """The variance, dividing by the count less `correction` (NumPy's `ddof`).

    It is of the elements where the mask `where` holds, about `mean` if that is given.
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
    x: Any,
    /,
    axis: Axis = None,
    *,
    correction: float = 0,
    ddof: float = 0,
    keepdims: bool = False,
    dtype: DTypeLike | None = None,
    where: TensorLike | None = None,
    mean: TensorLike | None = None,
) -> Tensor:
    """The square root of `var`. Its slope is 0 where all elements are equal."""
    ddof = correction or ddof
    return root_of_variance(
        var(x, axis, ddof=ddof, keepdims=keepdims, dtype=dtype, where=where, mean=mean)
    )


def root_of_variance(variance: Tensor) -> Tensor:
    """The square root, with slope 0 at 0."""
    return ops.where(variance == 0, 0, ops.sqrt(variance))


def _position(build: Callable[..., Tensor], x: Any, axis: int | None, keepdims: bool) -> Tensor:
    x = as_tensor(x)
    if axis is not None:
        return _reduce(build, x, as_axis(axis, x.ndim), keepdims)
    flat = _reduce(build, ravel(x), 0, False)
    return ops.reshape(flat, shape=(1,) * x.ndim) if keepdims else flat


@builds_nodes
def argmax(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first largest element, or of the first NaN."""
    return _position(ops.argmax, x, axis, keepdims)


@builds_nodes
def argmin(x: Any, /, axis: int | None = None, *, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element, or of the first NaN."""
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
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """Running sums along an axis, after a leading 0 if `include_initial`."""
    return _running(ops.cumulative_sum, summable(x, dtype), axis, 0 if include_initial else None)


@builds_nodes
def cumulative_prod(
    x: Any, /, *, axis: int | None = None, dtype: Any = None, include_initial: bool = False
) -> Tensor:
    """Running products along an axis, after a leading 1 if `include_initial`."""
    return _running(ops.cumulative_prod, summable(x, dtype), axis, 1 if include_initial else None)


@builds_nodes
def cumsum(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumulative_sum`, of the flattened tensor if `axis` is None."""
    return cumulative_sum(ravel(x) if axis is None else x, axis=axis, dtype=dtype)


@builds_nodes
def cumprod(x: Any, /, axis: int | None = None, dtype: Any = None) -> Tensor:
    """`cumulative_prod`, of the flattened tensor if `axis` is None."""
    return cumulative_prod(ravel(x) if axis is None else x, axis=axis, dtype=dtype)
