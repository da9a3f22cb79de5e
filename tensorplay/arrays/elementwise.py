"""Elementwise functions that are more than one op. The rest are in `builders.py`."""

from __future__ import annotations

import functools
from collections.abc import Iterable
from typing import Any, TypeGuard, overload

import numpy as np

from tensorplay.arrays.arguments import on_device, tensor_list
from tensorplay.arrays.masks import nonzero
from tensorplay.graph.aliases import ArrayLike, DTypeLike, SizeLike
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
from tensorplay.registry.descriptions import Binary
from tensorplay.registry.promotion import is_weak, like_ufunc

__all__ = [
    "accumulate_n", "add_n", "angle", "astype", "clip", "conj", "equal", "greater", "greater_equal",
    "imag", "less", "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor",
    "not_equal", "positive", "pow", "real", "round", "sign", "where",
]  # fmt: skip


@builds_nodes
def astype(
    x: ArrayLike, dtype: DTypeLike, /, *, copy: bool = True, device: str | None = None
) -> Tensor:
    """x converted to another type.

    Parameters
    ----------
    x
        A tensor or an array. A complex one can become only complex or boolean.
    dtype
        The type. A float outside an integer type's range saturates, and NaN becomes 0. To float16
        or bfloat16 it rounds to the nearest, and in a tie to even.
    copy
        Without effect, since tensors cannot change.
    device
        The device to mark the result for, as `tp.device` does.

    Returns
    -------
    Tensor
        Gradients pass between floating-point and complex types, and through no other.

    Examples
    --------
    >>> tp.astype([1.9, -1.9, 300], "int8").eval()
    array([  1,  -1, 127], dtype=int8)
    """
    x, dtype = as_tensor(x), as_storage_dtype(dtype)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        raise ArgumentTypeError(f"{dtype} would drop the imaginary part; take tp.real first")
    with on_device(device):
        return as_type(x if device is None else ops.identity(x), dtype)


def _comparison(build: Binary) -> Binary:
    @functools.wraps(build, assigned=("__name__", "__qualname__", "__doc__"), updated=())
    def compare(a: ArrayLike, b: ArrayLike, /, *, name: str | None = None) -> Tensor:
        first, second = (x if is_weak(x) else as_tensor(x) for x in (a, b))
        return build(*_comparable(first, second), name=name)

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


def _is_beyond(number: object, x: object) -> TypeGuard[int]:
    if not (isinstance(number, int) and isinstance(x, Tensor) and x.dtype.kind in "iu"):
        return False
    lowest, highest = extremes(x.dtype)
    return not lowest <= number <= highest


equal: Binary = _comparison(ops.equal)
not_equal: Binary = _comparison(ops.not_equal)
less: Binary = _comparison(ops.less)
less_equal: Binary = _comparison(ops.less_equal)
greater: Binary = _comparison(ops.greater)
greater_equal: Binary = _comparison(ops.greater_equal)


def _truth(x: ArrayLike) -> Tensor:
    return as_type(as_tensor(x), BOOL)


@builds_nodes
def logical_and(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether both are true, element by element.

    Parameters
    ----------
    x1, x2
        Operands that broadcast together. All but 0 count as true.

    Returns
    -------
    Tensor
        It is boolean, and so has no gradient.
    """
    return _truth(x1) & _truth(x2)


@builds_nodes
def logical_or(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether either is true, element by element.

    Parameters
    ----------
    x1, x2
        Operands that broadcast together. All but 0 count as true.

    Returns
    -------
    Tensor
        It is boolean, and so has no gradient.
    """
    return _truth(x1) | _truth(x2)


@builds_nodes
def logical_xor(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Whether just one is true, element by element.

    Parameters
    ----------
    x1, x2
        Operands that broadcast together. All but 0 count as true.

    Returns
    -------
    Tensor
        It is boolean, and so has no gradient.
    """
    return _truth(x1) ^ _truth(x2)


@builds_nodes
def logical_not(x: ArrayLike, /) -> Tensor:
    """Whether each element is false.

    Parameters
    ----------
    x
        A tensor or an array. All but 0 count as true.

    Returns
    -------
    Tensor
        It is boolean, and so has no gradient.
    """
    return ~_truth(x)


@builds_nodes
def pow(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ** x2`.

    Parameters
    ----------
    x1, x2
        The bases and the exponents, which broadcast together. As in NumPy, an integer to a negative
        integer power is an error.

    Returns
    -------
    Tensor
        Of their common type. `x1 ** 0` has slope 0 in x1, and `0 ** x2` has slope 0 in a positive
        x2.
    """
    base, exponent = promote_operands([x1, x2], like_ufunc(np.power))
    if base.dtype.kind == "i":
        message = "an integer cannot be raised to a negative power; convert the base to a float"
        if not isinstance(x2, int):
            exponent = ops.require(exponent, exponent >= 0, error="value", message=message)
        elif x2 < 0:
            raise ArgumentError(message)
    return ops.pow(base, exponent)


@builds_nodes
def positive(x: ArrayLike, /) -> Tensor:
    """`+x`.

    Parameters
    ----------
    x
        A tensor or an array.

    Returns
    -------
    Tensor
        The value of x.
    """
    return ops.identity(x)


@builds_nodes
def sign(x: ArrayLike, /) -> Tensor:
    """`x / abs(x)`, and 0 at 0.

    Parameters
    ----------
    x
        Real or complex numbers.

    Returns
    -------
    Tensor
        Of x's type. For real numbers it is piecewise constant, and so has no gradient. For complex
        ones it has that of `x / abs(x)`, and at 0 the gradient passes unchanged.
    """
    x = as_tensor(x)
    if x.dtype.kind != "c":
        return ops.sign(x)
    return x / ops.where(x == 0, 1, ops.abs(x))


@builds_nodes
def round(x: ArrayLike, /, decimals: int = 0) -> Tensor:
    """x rounded to a number of decimal places, with halves going to the even neighbour.

    Parameters
    ----------
    x
        Numbers.
    decimals
        The places after the point. A negative number rounds to tens, hundreds and so on.

    Returns
    -------
    Tensor
        Of x's type. It is piecewise constant, and so has no gradient.

    Examples
    --------
    >>> tp.round([0.5, 1.5, 2.6]).eval()
    array([0., 2., 3.])
    """
    x, decimals = as_widened(x), as_integer(decimals, "decimals")
    if decimals >= 0 and not is_inexact(x.dtype):
        return x
    if decimals == 0:
        return ops.round(x)
    scale = 10.0 ** min(abs(decimals), 308)
    rounded = ops.round(x * scale) / scale if decimals > 0 else ops.round(x / scale) * scale
    return as_type(rounded, x.dtype)


@builds_nodes
def clip(x: ArrayLike, /, min: ArrayLike | None = None, max: ArrayLike | None = None) -> Tensor:
    """x limited to an interval.

    Parameters
    ----------
    x
        Numbers.
    min, max
        The bounds, which broadcast with x. None is no bound. Where they cross, `max` wins.

    Returns
    -------
    Tensor
        The gradient goes to x within the interval and at its ends, and beyond them to the bound. A
        NaN in x stays, and gets the gradient.

    Examples
    --------
    >>> x = tp.constant([-2.0, 0.5, 1.0])
    >>> y = tp.clip(x, 0, 1)
    >>> tp.Session().run([y, *tp.gradients(y, [x])])
    [array([0. , 0.5, 1. ]), array([0., 1., 1.])]
    """
    x = as_widened(x)
    lowest, highest = extremes(real_dtype(x.dtype))
    if x.dtype.kind == "b":
        lowest, highest = np.False_, np.True_
    low = lowest if min is None or (_is_beyond(min, x) and min < 0) else min
    high = highest if max is None or (_is_beyond(max, x) and max > 0) else max
    return ops.clip(x, low, high)


@builds_nodes
def real(x: ArrayLike, /) -> Tensor:
    """The real part.

    Parameters
    ----------
    x
        Real or complex numbers.

    Returns
    -------
    Tensor
        Real, in the precision of x.
    """
    x = as_tensor(x)
    return ops.real(x) if x.dtype.kind == "c" else x


@builds_nodes
def imag(x: ArrayLike, /) -> Tensor:
    """The imaginary part.

    Parameters
    ----------
    x
        Real or complex numbers.

    Returns
    -------
    Tensor
        Real, in the precision of x. It is zeros if x is real, and then has no gradient.
    """
    x = as_tensor(x)
    return ops.imag(x) if x.dtype.kind == "c" else ops.filled_like(x, 0)


@builds_nodes
def conj(x: ArrayLike, /) -> Tensor:
    """The complex conjugate.

    Parameters
    ----------
    x
        Real or complex numbers.

    Returns
    -------
    Tensor
        Of x's type.
    """
    return ops.conjugate(as_tensor(x))


@builds_nodes
def angle(x: ArrayLike, /, deg: bool = False) -> Tensor:
    """The angle of a complex number from the positive real axis.

    Parameters
    ----------
    x
        Real or complex numbers.
    deg
        Whether to give degrees, and not radians.

    Returns
    -------
    Tensor
        Between -pi and pi. On the negative real axis the slope is that beside it, and at 0 it is
        NaN.
    """
    radians = ops.atan2(imag(x), real(x))
    return radians * (180 / np.pi) if deg else radians


@overload
def where(condition: ArrayLike, x1: ArrayLike, x2: ArrayLike, /) -> Tensor: ...
@overload
def where(
    condition: ArrayLike, /, *, size: SizeLike | None = None, fill_value: ArrayLike | None = None
) -> tuple[Tensor, ...]: ...
@builds_nodes
def where(
    condition: ArrayLike,
    x1: ArrayLike | None = None,
    x2: ArrayLike | None = None,
    /,
    *,
    size: SizeLike | None = None,
    fill_value: ArrayLike | None = None,
) -> Tensor | tuple[Tensor, ...]:
    """x1 where a condition holds, and x2 elsewhere. Without those, `nonzero` of the condition.

    Parameters
    ----------
    condition
        Booleans, or numbers, of which all but 0 count as true.
    x1, x2
        The choices, which broadcast with the condition.
    size, fill_value
        For a condition alone, as for `nonzero`.

    Returns
    -------
    Tensor, or a tuple of them for a condition alone
        An element that was not selected contributes exactly 0 to a gradient, even if its branch is
        NaN or infinite there.

    Examples
    --------
    >>> x = tp.constant([-1.0, 4.0])
    >>> tp.gradients(tp.where(x > 0, tp.sqrt(x), 0), [x])[0].eval()
    array([0.  , 0.25])
    """
    if x1 is None and x2 is None:
        return nonzero(condition, size=size, fill_value=fill_value)
    if not (size is None and fill_value is None):
        raise ArgumentTypeError("size and fill_value go with a condition alone")
    return ops.where(condition, x1, x2)


@builds_nodes
def add_n(terms: Iterable[ArrayLike], /, name: str | None = None) -> Tensor:
    """The sum of several tensors, as one node that reads them together.

    Parameters
    ----------
    terms
        One or more tensors of one shape. They do not broadcast.
    name
        The new tensor's name.

    Returns
    -------
    Tensor
        Of their common type.
    """
    return ops.add_n(*tensor_list(terms), name=name)


@builds_nodes
def accumulate_n(terms: Iterable[ArrayLike], /, name: str | None = None) -> Tensor:
    """The sum of several tensors. Each is added, and freed, before the next is computed.

    That takes less memory than `add_n`, and gives up fusion between the terms.

    Parameters
    ----------
    terms
        One or more tensors of one shape. They do not broadcast.
    name
        The new tensor's name.

    Returns
    -------
    Tensor
        Of their common type.
    """
    return ops.accumulate_n(*tensor_list(terms), name=name)
