"""Sums, extremes and moments. `axis` is an int, several, or None for all."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from tensorplay.arrays.arguments import converted
from tensorplay.arrays.manipulation import ravel
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import BOOL, FLOAT64, INT64, as_dtype, is_inexact
from tensorplay.graph.errors import ShapeError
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


@builds_nodes
def sum(x: Any, /, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The sum. Floats are added in compensated blocks, so its error does not grow with length."""
    return _reduce(ops.sum, summable(x, dtype), axis, keepdims)


@builds_nodes
def prod(x: Any, /, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The product. Its derivatives are right where factors are zero."""
    return _reduce(ops.prod, summable(x, dtype), axis, keepdims)


@builds_nodes
def max(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The largest element, or NaN if there is one. Ties share the gradient equally."""
    return _reduce(ops.max, x, axis, keepdims)


@builds_nodes
def min(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """The smallest element, or NaN if there is one. Ties share the gradient equally."""
    return _reduce(ops.min, x, axis, keepdims)


@builds_nodes
def any(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Whether some element is non-zero."""
    return _reduce(ops.any_, x, axis, keepdims)


@builds_nodes
def all(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """Whether every element is non-zero."""
    return _reduce(ops.all_, x, axis, keepdims)


@builds_nodes
def count_nonzero(x: Any, /, axis: Axis = None, *, keepdims: bool = False) -> Tensor:
    """How many elements are non-zero."""
    return sum(as_type(as_tensor(x), BOOL), axis, keepdims=keepdims)


@builds_nodes
def mean(x: Any, /, axis: Axis = None, dtype: Any = None, *, keepdims: bool = False) -> Tensor:
    """The arithmetic mean."""
    x = averageable(x, dtype)
    precise = x if is_inexact(x.dtype) else as_type(x, FLOAT64)
    return as_type(_reduce(ops.mean, precise, axis, keepdims), x.dtype)


@builds_nodes
def var(
    x: Any, /, axis: Axis = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """The variance, dividing by the count less `correction` (NumPy's `ddof`)."""
    x = averageable(x, None)
    deviation = x - mean(x, axis, keepdims=True)
    if x.dtype.kind == "c":
        squares = ops.real(deviation) ** 2 + ops.imag(deviation) ** 2
    else:
        squares = deviation**2
    count = ops.count_along(squares, as_axes(axis, x.ndim))
    divisor = ops.subtract(count, converted(correction or ddof, squares.dtype))
    return sum(squares, axis, keepdims=keepdims) / ops.maximum(divisor, 0)


@builds_nodes
def std(
    x: Any, /, axis: Axis = None, *, correction: float = 0, ddof: float = 0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`. Its slope is 0 where all elements are equal."""
    variance = var(x, axis, correction=correction, ddof=ddof, keepdims=keepdims)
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
