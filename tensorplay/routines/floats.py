"""The parts of floating-point numbers, and their special values."""

from __future__ import annotations

import numpy as np

from tensorplay.arrays.arguments import converted
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import ArgumentTypeError, ImmutableError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened, promote_operands
from tensorplay.registry.promotion import to_real_float_type

__all__ = ["frexp", "isneginf", "isposinf", "ldexp", "modf", "nan_to_num", "spacing"]


@builds_nodes
def modf(x: ArrayLike, /) -> tuple[Tensor, Tensor]:
    """The fractional part and the whole part.

    Parameters
    ----------
    x
        Real numbers.

    Returns
    -------
    tuple of Tensor
        Both have the sign of x. The fractional part has slope 1, and the whole part no gradient.
    """
    (x,) = promote_operands([x], to_real_float_type)
    sign, whole = ops.copysign(1, x), ops.trunc(x)
    return sign * ops.where(ops.isinf(x), 0, sign * x - sign * whole), whole


@builds_nodes
def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """`x1 * 2**x2`, exactly, even where the power alone would overflow.

    Parameters
    ----------
    x1
        Real numbers.
    x2
        Integers.

    Returns
    -------
    Tensor
        Floating point.
    """
    (x,), exponent = promote_operands([x1], to_real_float_type), as_tensor(x2)
    if is_inexact(exponent.dtype):
        raise ArgumentTypeError(f"the exponents must be integers, not {exponent.dtype}")
    limits, exponent, steps = np.finfo(x.dtype), as_type(exponent, x.dtype), []
    # Three normal powers span the type's range. The most extreme is applied last, so that a
    # subnormal result is rounded only once.
    for _ in range(3):
        steps.append(ops.clip(exponent, limits.minexp, limits.maxexp - 1))
        exponent = exponent - steps[-1]
    for step in reversed(steps):
        x = x * ops.power_of_two(step)
    return x


@builds_nodes
def frexp(x: ArrayLike, /) -> tuple[Tensor, Tensor]:
    """The mantissa and the exponent, for which x is `mantissa * 2**exponent`.

    Parameters
    ----------
    x
        Real numbers.

    Returns
    -------
    tuple of Tensor
        A mantissa whose size is in [0.5, 1), and an int32. For 0, NaN and the infinities, x and 0.
        The exponent has no gradient, and counts as a constant in the mantissa's.
    """
    (x,) = promote_operands([x], to_real_float_type)
    is_regular = ops.isfinite(x) & (x != 0)
    guess = ops.floor(ops.log2(ops.abs(x))) + 1
    half = ops.trunc(guess / 2)
    scaled = x * ops.power_of_two(-half) * ops.power_of_two(half - guess)
    # Rounding may put the logarithm on the wrong side of a whole number.
    is_large, is_small = ops.abs(scaled) >= 1, ops.abs(scaled) < 0.5
    mantissa = ops.where(is_large, scaled / 2, ops.where(is_small, scaled * 2, scaled))
    exponent = ops.where(is_regular, guess + is_large - is_small, 0)
    return ops.where(is_regular, mantissa, x), as_type(exponent, np.dtype("int32"))


@builds_nodes
def spacing(x: ArrayLike, /) -> Tensor:
    """The distance to the next float that is further from 0.

    Parameters
    ----------
    x
        Real numbers.

    Returns
    -------
    Tensor
        With the sign of x. It is piecewise constant, so its gradient is 0.
    """
    (x,) = promote_operands([x], to_real_float_type)
    return ops.nextafter(x, ops.where(x < 0, as_type(-np.inf, x.dtype), np.inf)) - x


@builds_nodes
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Tensor:
    """x with numbers in place of NaN and the infinities.

    Parameters
    ----------
    x
        Numbers. The parts of complex ones are replaced separately.
    copy
        Must be true, since a tensor cannot be changed.
    nan, posinf, neginf
        The replacements. Those of the infinities are by default the type's largest numbers.

    Returns
    -------
    Tensor
        Of x's type. What was replaced has gradient 0, and its replacement gets the gradient.
    """
    if not copy:
        raise ImmutableError(
            "a tensor cannot be changed; write x = tp.nan_to_num(x), without copy="
        )
    x = as_widened(x)
    if not is_inexact(x.dtype):
        return x
    if x.dtype.kind == "c":
        return ops.complex(
            *(nan_to_num(part, True, nan, posinf, neginf) for part in (x.real, x.imag))
        )
    largest = np.finfo(x.dtype).max
    high = converted(largest if posinf is None else posinf, x.dtype)
    low = converted(-largest if neginf is None else neginf, x.dtype)
    finite = ops.where(x == np.inf, high, ops.where(x == -np.inf, low, x))
    return ops.where(ops.isnan(x), converted(nan, x.dtype), finite)


@builds_nodes
def isposinf(x: ArrayLike) -> Tensor:
    """Whether x is positive infinity.

    Parameters
    ----------
    x
        Real numbers.

    Returns
    -------
    Tensor
        Boolean. It has no gradient.
    """
    return promote_operands([x], to_real_float_type)[0] == np.inf


@builds_nodes
def isneginf(x: ArrayLike) -> Tensor:
    """Whether x is negative infinity.

    Parameters
    ----------
    x
        Real numbers.

    Returns
    -------
    Tensor
        Boolean. It has no gradient.
    """
    return promote_operands([x], to_real_float_type)[0] == -np.inf
