"""Elementwise mathematics."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from tensorplay.arrays.arguments import inexact
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import promote_operands
from tensorplay.registry.promotion import like_ufunc, to_inexact_type, to_real_float_type

__all__ = [
    "cbrt", "deg2rad", "degrees", "divmod", "exp2", "fabs", "float_power", "fmax", "fmin", "fmod",
    "heaviside", "logaddexp2", "rad2deg", "radians", "rint", "sinc",
]  # fmt: skip


@builds_nodes
def cbrt(x: ArrayLike, /) -> Tensor:
    """The cube root.

    Parameters
    ----------
    x
        Real numbers.

    Returns
    -------
    Tensor
        With the sign of x. The slope at 0 is infinite.
    """
    return ops.cbrt(x)


@builds_nodes
def exp2(x: ArrayLike, /) -> Tensor:
    """`2 ** x`.

    Parameters
    ----------
    x
        The exponents.

    Returns
    -------
    Tensor
        Floating point, for integers too.
    """
    return ops.pow(2, *promote_operands([x], to_inexact_type))


@builds_nodes
def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`log2(2**x1 + 2**x2)`, without overflow.

    Parameters
    ----------
    x1, x2
        Real numbers.

    Returns
    -------
    Tensor
        In their broadcast shape. Its gradient is 0 where both are -inf.
    """
    a, b = promote_operands([x1, x2], like_ufunc(np.logaddexp2))
    largest = ops.stop_gradient(ops.maximum(a, b))
    shift, scale = ops.where(ops.isfinite(largest), largest, 0), math.log(2)
    return shift + ops.logaddexp((a - shift) * scale, (b - shift) * scale) / scale


@builds_nodes
def float_power(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 ** x2` in double precision.

    Parameters
    ----------
    x1, x2
        The bases and the exponents.

    Returns
    -------
    Tensor
        float64, or complex128. The slopes at a base or an exponent of 0 are those of `pow`.
    """
    return ops.pow(*promote_operands([x1, x2], like_ufunc(np.float_power)))


@builds_nodes
def fabs(x: ArrayLike, /) -> Tensor:
    """The absolute value.

    Parameters
    ----------
    x
        Real numbers.

    Returns
    -------
    Tensor
        Floating point, for integers too. The slope at 0 is 0.
    """
    return ops.abs(*promote_operands([x], to_real_float_type))


@builds_nodes
def rint(x: ArrayLike, /) -> Tensor:
    """The nearest whole number, with halves going to the even one.

    Parameters
    ----------
    x
        Numbers.

    Returns
    -------
    Tensor
        Floating point, for integers too. It is piecewise constant, and so has no gradient.
    """
    return ops.round(*promote_operands([x], to_inexact_type))


@builds_nodes
def deg2rad(x: ArrayLike, /) -> Tensor:
    """Angles in radians.

    Parameters
    ----------
    x
        Angles in degrees.

    Returns
    -------
    Tensor
        `x * pi / 180`.
    """
    return promote_operands([x], to_real_float_type)[0] * (math.pi / 180)


@builds_nodes
def rad2deg(x: ArrayLike, /) -> Tensor:
    """Angles in degrees.

    Parameters
    ----------
    x
        Angles in radians.

    Returns
    -------
    Tensor
        `x * 180 / pi`.
    """
    return promote_operands([x], to_real_float_type)[0] * (180 / math.pi)


radians, degrees = deg2rad, rad2deg

# Of sin(y) / y as a series in y**2, the highest power's first. Within 1 it has every digit.
_SINC_SERIES = [(-1) ** k / math.factorial(2 * k + 1) for k in range(11)][::-1]


@builds_nodes
def sinc(x: ArrayLike) -> Tensor:
    """`sin(pi x) / (pi x)`, and 1 at 0.

    Parameters
    ----------
    x
        Real or complex numbers.

    Returns
    -------
    Tensor
        Its derivatives keep their digits at and near 0, where the quotient's would cancel.
    """
    y = inexact(x)[0] * math.pi
    series = ops.filled_like(y, _SINC_SERIES[0])
    for coefficient in _SINC_SERIES[1:]:
        series = series * (y * y) + coefficient
    return ops.where(ops.abs(y) < 1, series, ops.sin(y) / y)


@builds_nodes
def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The step function.

    Parameters
    ----------
    x1
        Real numbers.
    x2
        The value where x1 is 0.

    Returns
    -------
    Tensor
        0 where x1 is negative, and 1 where it is positive. x1 gets no gradient, and x2 gets it
        where x1 is 0.
    """
    x, at_zero = promote_operands([x1, x2], like_ufunc(np.heaviside))
    return ops.where(x == 0, at_zero, (ops.sign(x) + 1) / 2)


def _ignoring_nan(choose: Callable[..., Tensor], x1: ArrayLike, x2: ArrayLike) -> Tensor:
    a, b = promote_operands([x1, x2])
    return ops.where(ops.isnan(b), a, ops.where(ops.isnan(a), b, choose(a, b)))


@builds_nodes
def fmax(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The larger of two, passing over NaN.

    Parameters
    ----------
    x1, x2
        Numbers.

    Returns
    -------
    Tensor
        NaN only where both are. A tie shares the gradient equally, and a NaN that is passed over
        gets none.
    """
    return _ignoring_nan(ops.maximum, x1, x2)


@builds_nodes
def fmin(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The smaller of two, passing over NaN.

    Parameters
    ----------
    x1, x2
        Numbers.

    Returns
    -------
    Tensor
        NaN only where both are. A tie shares the gradient equally, and a NaN that is passed over
        gets none.
    """
    return _ignoring_nan(ops.minimum, x1, x2)


@builds_nodes
def fmod(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The remainder of a division that rounds towards 0, as in C.

    Parameters
    ----------
    x1, x2
        The dividends and the divisors.

    Returns
    -------
    Tensor
        With the sign of x1, where `x1 % x2` has that of x2. At a jump, the slope is that beside it.
    """
    a, b = promote_operands([x1, x2], like_ufunc(np.fmod))
    if is_inexact(a.dtype):
        sign = ops.copysign(1, a)
        return sign * (sign * a % ops.abs(b))
    rest = a % b
    return ops.where((rest != 0) & ((a < 0) != (b < 0)), rest - b, rest)


@builds_nodes
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder.

    Parameters
    ----------
    x1, x2
        The dividends and the divisors.

    Returns
    -------
    tuple of Tensor
        `x1 // x2` and `x1 % x2`. The quotient has no gradient, and at a jump the remainder has the
        slope beside it.
    """
    return ops.floor_divide(x1, x2), ops.remainder(x1, x2)
