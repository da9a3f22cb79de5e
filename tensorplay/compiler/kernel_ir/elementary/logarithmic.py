"""Logarithms and the inverse hyperbolic functions.

All follow from `log(1 + f) = 2 atanh(s)`, where `s = f / (2 + f)`.
"""

import math
from fractions import Fraction

import numpy as np

from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.elementary.exponential import LN2
from tensorplay.compiler.kernel_ir.elementary.floats import (
    bits_type,
    by_precision,
    exponent_factor,
    fraction_bits,
    horner,
    in_parts,
    is_tiny,
    ordered_sum,
    residual,
)
from tensorplay.graph.dtypes import FLOAT32

_LN10 = Fraction("2.302585092994045684017991454684364207601101488628772976033327901")


def log(x: Number) -> Number:
    """The natural logarithm."""
    exponent, mantissa = _split_float(x)
    return at_logarithm_edges(x, _logarithm(exponent, mantissa - 1))


def log2(x: Number) -> Number:
    """The binary logarithm, which is exact at the powers of 2."""
    exponent, mantissa = _split_float(x)
    return at_logarithm_edges(x, _near_one(mantissa - 1).fma(float(1 / LN2), exponent))


def log10(x: Number) -> Number:
    """The decimal logarithm, which is exact at the powers of 10."""
    (exponent, mantissa), (high, low) = _split_float(x), exponent_factor(LN2 / _LN10, x.dtype)
    small = _near_one(mantissa - 1).fma(float(1 / _LN10), exponent * low)
    return at_logarithm_edges(x, exponent.fma(high, small))


def log1p(x: Number) -> Number:
    """`log(1 + x)`."""
    return is_tiny(x).select(x, _log1p(x))


def asinh(x: Number) -> Number:
    """The inverse hyperbolic sine."""
    excess = abs(x) + x * x / ((x.fma(x, 1)).call("sqrt") + 1)
    return is_tiny(x).select(x, _inverse_hyperbolic(abs(x), excess).call("copysign", x))


def acosh(x: Number) -> Number:
    """The inverse hyperbolic cosine."""
    past = x - 1
    excess = past + past.fma(past, past * 2).call("sqrt")
    return (x < 1).select(np.nan, _inverse_hyperbolic(x, excess))


def atanh(x: Number) -> Number:
    """The inverse hyperbolic tangent."""
    size = abs(x)
    return is_tiny(x).select(x, (_log1p(size * 2 / (1 - size)) * 0.5).call("copysign", x))


def long_logarithm(x: Number, is_fused: bool) -> tuple[Number, Number]:
    """The logarithm of a positive, finite x, and what rounding it has lost.

    Their sum has about ten more bits than a float, as a power needs if it is to have them all.
    """
    exponent, mantissa = _split_float(x)
    f = mantissa - 1
    divisor, divisor_lost = ordered_sum(x.like(2), f)
    s = f / divisor
    # What rounding s has lost, times the slope of 2 atanh(s).
    shift = s.fma(divisor_lost, residual(s, divisor, f, is_fused)) * divisor / (mantissa * -2)
    tail, tail_lost = _long_tail(s, is_fused)
    high, low = exponent_factor(LN2, x.dtype)
    head, head_lost = ordered_sum(exponent * high, s * 2)
    total, total_lost = ordered_sum(head, tail)
    return ordered_sum(total, exponent.fma(low, (shift + tail_lost) + (head_lost + total_lost)))


def at_logarithm_edges(x: Number, regular: Number) -> Number:
    """`regular` where x is positive and finite, and elsewhere the logarithm of x."""
    edge = x.equals(0).select(-np.inf, (x < 0).select(np.nan, x))
    return ((x > 0) & (x < np.inf)).select(regular, edge)


def _long_tail(s: Number, is_fused: bool) -> tuple[Number, Number]:
    """`2 atanh(s) - 2 s`, and what rounding it has lost."""
    square = s * s
    cube = square * s
    cube_lost = s.fma(residual(s, s, square, is_fused), residual(square, s, cube, is_fused))
    first, first_lost = in_parts(Fraction(2, 3), [fraction_bits(s.dtype) + 1] * 2)
    others = square.fma(horner(square, _series(s, extra_terms=1)[1:]), first_lost)
    factor, factor_lost = ordered_sum(s.like(first), others)
    tail = cube * factor
    return tail, cube.fma(
        factor_lost, cube_lost.fma(factor, residual(cube, factor, tail, is_fused))
    )


def _inverse_hyperbolic(x: Number, excess: Number) -> Number:
    """`log(1 + excess)`; or `log(2 x)` where that is the same, since the excess may overflow."""
    is_large = x > 1 / np.finfo(x.dtype).eps
    return _log1p(is_large.select(x, excess)) + is_large.select(x.like(float(LN2)), 0)


def _log1p(x: Number) -> Number:
    rounded = x + 1
    exponent, mantissa = _split_normal(rounded)
    lost = (x - (rounded - 1)) / rounded
    return at_logarithm_edges(rounded, _logarithm(exponent, mantissa - 1) + lost)


def _split_float(x: Number) -> tuple[Number, Number]:
    """The n and the m between sqrt(1/2) and sqrt(2) for which a positive x is `2**n * m`."""
    shift, is_subnormal = fraction_bits(x.dtype), x < np.finfo(x.dtype).tiny
    exponent, mantissa = _split_normal(is_subnormal.select(x * 2.0**shift, x))
    return is_subnormal.select(exponent - shift, exponent), mantissa


def _split_normal(x: Number) -> tuple[Number, Number]:
    shift, integer = fraction_bits(x.dtype), bits_type(x.dtype)
    bits = x.bitcast(integer)
    exponent = (bits - x.like(math.sqrt(0.5)).bitcast(integer)) >> shift
    # Through int32, since few processors convert vectors of int64.
    as_float = exponent.convert(bits_type(FLOAT32)).convert(x.dtype)
    return as_float, (bits - (exponent << shift)).bitcast(x.dtype)


def _series(s: Number, extra_terms: int = 0) -> list[float]:
    """`(2 atanh(s) - 2 s) / s**3` as a polynomial in the square of s."""
    return [2 / (2 * k + 3) for k in range(by_precision(s, 4, 10) + extra_terms)]


def _near_one(f: Number, addend: Number | None = None) -> Number:
    """`log(1 + f) + addend`, for a small addend."""
    s = f / (f + 2)
    tail = (s * s).fma(horner(s * s, _series(s)), -f)
    return s.fma(tail, f) if addend is None else s.fma(tail, addend) + f


def _logarithm(exponent: Number, f: Number) -> Number:
    """`log(2**exponent * (1 + f))`."""
    high, low = exponent_factor(LN2, f.dtype)
    return exponent.fma(high, _near_one(f, exponent * low))
