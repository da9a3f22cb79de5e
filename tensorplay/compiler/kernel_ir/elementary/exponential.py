"""Exponentials and the hyperbolic functions."""

import math
from fractions import Fraction

from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.elementary.floats import (
    at_most,
    by_precision,
    exponent_factor,
    horner,
    is_tiny,
    limited,
    nearest_multiple,
    power_of_two,
)

LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680009")


def exp(x: Number) -> Number:
    """`e ** x`."""
    return exp_of_sum(x, None)


def exp_of_sum(x: Number, correction: Number | None) -> Number:
    """`e ** (x + correction)`, where the correction is what rounding x has lost."""
    vanishes = by_precision(x, -105, -746)
    return _scaled(*_split_exponential(limited(x, vanishes, _overflows(x)), correction))


def exp_without_subnormals(x: Number) -> Number:
    """`e ** x` for an x that does not overflow, but 0 where that is nearly subnormal.

    It takes fewer instructions than `exp`, and processors are slow to multiply subnormals.
    """
    exponent, excess = _split_exponential(x)
    scale = power_of_two(exponent, x.dtype)
    return (x < by_precision(x, -80, -700)).select(0, excess.fma(scale, scale))


def expm1(x: Number) -> Number:
    """`e ** x - 1`."""
    exponent, excess = _split_exponential(limited(x, -_negligible(x), _overflows(x)))
    half_scale = power_of_two(exponent - 1, x.dtype)
    return is_tiny(x).select(x, excess.fma(half_scale, half_scale - 0.5) * 2)


def sinh(x: Number) -> Number:
    """The hyperbolic sine: its own series below 1, where the two exponentials would cancel."""
    size, half = abs(x), _half_exponential(x)
    series = [1 / math.factorial(2 * k + 3) for k in range(by_precision(x, 5, 8))]
    near = (size * (x * x)).fma(horner(x * x, series), size)
    return (size < 1).select(near, half - 0.25 / half).call("copysign", x)


def cosh(x: Number) -> Number:
    """The hyperbolic cosine."""
    half = _half_exponential(x)
    return half + 0.25 / half


def tanh(x: Number) -> Number:
    """The hyperbolic tangent, as `expm1(2x) / (expm1(2x) + 2)`."""
    exponent, excess = _split_exponential(at_most(abs(x) * 2, _negligible(x)))
    scale = power_of_two(exponent, x.dtype)
    grown = excess.fma(scale, scale - 1)
    return (grown / (grown + 2)).call("copysign", x)


def _overflows(x: Number) -> int:
    """Where exp has just become infinite."""
    return by_precision(x, 89, 710)


def _negligible(x: Number) -> int:
    """Beyond this, exp(-x) vanishes beside 1."""
    return by_precision(x, 20, 40)


def _half_exponential(x: Number) -> Number:
    """`exp(abs(x)) / 2`, which is finite a little further than exp is."""
    exponent, excess = _split_exponential(at_most(abs(x), _overflows(x) + 1))
    return _scaled(exponent - 1, excess)


def _split_exponential(x: Number, correction: Number | None = None) -> tuple[Number, Number]:
    """The integer n and the small p for which `exp(x + correction) = 2**n * (1 + p)`."""
    count, exponent = nearest_multiple(x, LN2)
    high, low = exponent_factor(LN2, x.dtype)
    rest = count.fma(-high, x)
    rest = count.fma(-low, rest) if correction is None else rest + count.fma(-low, correction)
    series = [1 / math.factorial(k) for k in range(2, by_precision(x, 7, 13) + 1)]
    return exponent, (rest * rest).fma(horner(rest, series), rest)


def _scaled(exponent: Number, excess: Number) -> Number:
    """`2**exponent * (1 + excess)`, in two factors, since the whole power may be out of range."""
    half = exponent >> 1
    scale = power_of_two(half, excess.dtype)
    return excess.fma(scale, scale) * power_of_two(exponent - half, excess.dtype)
