"""Elementwise functions that are more than one op. The rest are in `builders.py`."""

from collections.abc import Callable
from typing import Any, overload

import numpy as np

from tensorplay.arrays.arguments import TensorLike, on_device, tensor_list
from tensorplay.arrays.masks import nonzero
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import (
    BOOL,
    as_storage_dtype,
    extremes,
    is_inexact,
    real_dtype,
)
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened, promote_operands
from tensorplay.registry.attributes import Size
from tensorplay.registry.promotion import is_weak, like_ufunc

__all__ = [
    "accumulate_n", "add_n", "angle", "astype", "clip", "conj", "equal", "greater", "greater_equal",
    "imag", "less", "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor",
    "not_equal", "positive", "pow", "real", "round", "sign", "where",
]  # fmt: skip


@builds_nodes
def astype(x: Any, dtype: Any, /, *, copy: bool = True, device: str | None = None) -> Tensor:
    """x in another type. A float outside an integer type's range saturates, and NaN becomes 0.

    To float16 or bfloat16 it rounds to the nearest, and in a tie to even.
    """
    x, dtype = as_tensor(x), as_storage_dtype(dtype)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        raise ArgumentTypeError(f"{dtype} would drop the imaginary part; take tp.real first")
    with on_device(device):
        return as_type(x if device is None else ops.identity(x), dtype)


def _comparison(build: Callable[..., Tensor]) -> Callable[[Any, Any], Tensor]:
    def compare(x1: Any, x2: Any, /) -> Tensor:
        first, second = (x if is_weak(x) else as_tensor(x) for x in (x1, x2))
        return build(*_comparable(first, second))

    compare.__name__, compare.__doc__ = build.__name__, build.__doc__
    return builds_nodes(compare)


def _comparable(first: Any, second: Any) -> tuple[Any, Any]:
    """Operands that compare as these do, where no one integer type holds both."""
    if _is_beyond(second, first):
        return ops.filled(ops.shape_of(first), False, BOOL), 1 if second > 0 else -1
    if _is_beyond(first, second):
        return _comparable(second, first)[::-1]
    dtypes = [x.dtype for x in (first, second) if isinstance(x, Tensor)]
    if {dtype.kind for dtype in dtypes} != {"i", "u"} or np.uint64 not in dtypes:
        return first, second
    if first.dtype.kind == "u":
        return _comparable(second, first)[::-1]
    negative = first < 0
    return ops.where(negative, 0, as_type(first, second.dtype)), ops.where(negative, 1, second)


def _is_beyond(number: Any, x: Any) -> bool:
    if not (isinstance(number, int) and isinstance(x, Tensor) and x.dtype.kind in "iu"):
        return False
    lowest, highest = extremes(x.dtype)
    return not lowest <= number <= highest


equal = _comparison(ops.equal)
not_equal = _comparison(ops.not_equal)
less = _comparison(ops.less)
less_equal = _comparison(ops.less_equal)
greater = _comparison(ops.greater)
greater_equal = _comparison(ops.greater_equal)


def _truth(x: Any) -> Tensor:
    return as_type(as_tensor(x), BOOL)


@builds_nodes
def logical_and(x1: Any, x2: Any, /) -> Tensor:
    """Whether both are non-zero."""
    return _truth(x1) & _truth(x2)


@builds_nodes
def logical_or(x1: Any, x2: Any, /) -> Tensor:
    """Whether either is non-zero."""
    return _truth(x1) | _truth(x2)


@builds_nodes
def logical_xor(x1: Any, x2: Any, /) -> Tensor:
    """Whether just one is non-zero."""
    return _truth(x1) ^ _truth(x2)


@builds_nodes
def logical_not(x: Any, /) -> Tensor:
    """Whether x is zero."""
    return ~_truth(x)


@builds_nodes
def pow(x1: Any, x2: Any, /) -> Tensor:
    """`x1 ** x2`. As in NumPy, an integer to a negative integer power is an error."""
    base, exponent = promote_operands([x1, x2], like_ufunc(np.power))
    if base.dtype.kind == "i":
        message = "an integer cannot be raised to a negative power; convert the base to a float"
        if not isinstance(x2, int):
            exponent = ops.require(exponent, exponent >= 0, error="value", message=message)
        elif x2 < 0:
            raise ArgumentError(message)
    return ops.pow(base, exponent)


@builds_nodes
def positive(x: Any, /) -> Tensor:
    """`+x`."""
    return ops.identity(x)


@builds_nodes
def sign(x: Any, /) -> Tensor:
    """`x / abs(x)`, and 0 at 0."""
    x = as_tensor(x)
    if x.dtype.kind != "c":
        return ops.sign(x)
    return x / ops.where(x == 0, 1, ops.abs(x))


@builds_nodes
def round(x: Any, /, decimals: int = 0) -> Tensor:
    """x rounded to a number of decimal places, halves to even."""
    x, decimals = as_widened(x), as_integer(decimals, "decimals")
    if decimals >= 0 and not is_inexact(x.dtype):
        return x
    if decimals == 0:
        return ops.round(x)
    scale = 10.0 ** min(abs(decimals), 308)
    rounded = ops.round(x * scale) / scale if decimals > 0 else ops.round(x / scale) * scale
    return as_type(rounded, x.dtype)


@builds_nodes
def clip(x: Any, /, min: Any = None, max: Any = None) -> Tensor:
    """x limited to [min, max]; None is no limit. The slope at a bound is 1."""
    x = as_widened(x)
    lowest, highest = extremes(real_dtype(x.dtype))
    if x.dtype.kind == "b":
        lowest, highest = np.False_, np.True_
    low = lowest if min is None or (_is_beyond(min, x) and min < 0) else min
    high = highest if max is None or (_is_beyond(max, x) and max > 0) else max
    return ops.clip(x, low, high)


@builds_nodes
def real(x: Any, /) -> Tensor:
    """The real part."""
    x = as_tensor(x)
    return ops.real(x) if x.dtype.kind == "c" else x


@builds_nodes
def imag(x: Any, /) -> Tensor:
    """The imaginary part."""
    x = as_tensor(x)
    return ops.imag(x) if x.dtype.kind == "c" else ops.filled_like(x, 0)


@builds_nodes
def conj(x: Any, /) -> Tensor:
    """The complex conjugate."""
    return ops.conjugate(as_tensor(x))


@builds_nodes
def angle(x: Any, /, deg: bool = False) -> Tensor:
    """The argument of a complex number, in (-pi, pi], or in degrees if `deg`."""
    radians = ops.atan2(imag(x), real(x))
    return radians * (180 / np.pi) if deg else radians


@overload
def where(condition: TensorLike, x1: TensorLike, x2: TensorLike, /) -> Tensor: ...
@overload
def where(
    condition: TensorLike, /, *, size: Size | None = None, fill_value: TensorLike | None = None
) -> tuple[Tensor, ...]: ...
@builds_nodes
def where(
    condition: TensorLike,
    x1: TensorLike | None = None,
    x2: TensorLike | None = None,
    /,
    *,
    size: Size | None = None,
    fill_value: TensorLike | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """x1 where the condition holds, else x2. Without those, `nonzero` of the condition.

    An element that was not selected contributes exactly 0 to a gradient, even if its branch is NaN
    or infinite there.
    """
    if x1 is None and x2 is None:
        return nonzero(condition, size=size, fill_value=fill_value)
    if not (size is None and fill_value is None):
        raise ArgumentTypeError("size and fill_value go with a condition alone")
    return ops.where(condition, x1, x2)


@builds_nodes
def add_n(terms: Any, /, name: str | None = None) -> Tensor:
    """The sum of tensors of one shape, as one node that reads them together."""
    return ops.add_n(*tensor_list(terms), name=name)


@builds_nodes
def accumulate_n(terms: Any, /, name: str | None = None) -> Tensor:
    """The sum of tensors of one shape. Each is added, and freed, before the next is computed."""
    return ops.accumulate_n(*tensor_list(terms), name=name)
