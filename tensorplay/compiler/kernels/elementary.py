"""exp, log and their kin as straight-line code, which vectorises where a call to C would not.

Each reduces its argument to a short interval, where a truncated Taylor series is exact to rounding.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from tensorplay.compiler.kernels.builder import Number
from tensorplay.compiler.kernels.target import Target
from tensorplay.graph.dtypes import FLOAT32, FLOAT64, DType

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680009")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")


class _Format(NamedTuple):
    fraction_bits: int
    bias: int
    # Beyond these, exp is 0 and infinity.
    exp_range: tuple[float, float]
    # Beyond this, exp(-x) vanishes beside 1.
    negligible: float
    # Below this, three parts of pi/2 reduce an angle without losing digits.
    largest_angle: float
    exp_degree: int
    log_terms: int
    sine_terms: int


_FORMATS = {
    FLOAT32: _Format(23, 127, (-104, 89), 20, 1e5, exp_degree=7, log_terms=4, sine_terms=4),
    FLOAT64: _Format(52, 1023, (-746, 710), 40, 1e9, exp_degree=13, log_terms=10, sine_terms=8),
}


def bits_type(dtype: DType) -> DType:
    """The signed integer type as wide as a float type."""
    return np.dtype(f"i{dtype.itemsize}")


def exp(x: Number) -> Number:
    """`e ** x`."""
    exponent, excess = _split_exponential(_limited(x, *_FORMATS[x.dtype].exp_range))
    # Two factors, since the whole power of two may overflow or be subnormal.
    half = exponent >> 1
    scale = _power_of_two(half, x.dtype)
    return excess.fma(scale, scale) * _power_of_two(exponent - half, x.dtype)


def expm1(x: Number) -> Number:
    """`e ** x - 1`."""
    limits = _FORMATS[x.dtype]
    exponent, excess = _split_exponential(_limited(x, -limits.negligible, limits.exp_range[1]))
    half_scale = _power_of_two(exponent - 1, x.dtype)
    return _is_tiny(x).select(x, excess.fma(half_scale, half_scale - 0.5) * 2)


def tanh(x: Number) -> Number:
    """The hyperbolic tangent, as `expm1(2x) / (expm1(2x) + 2)`."""
    doubled, limit = abs(x) * 2, _FORMATS[x.dtype].negligible
    exponent, excess = _split_exponential((doubled > limit).select(limit, doubled))
    scale = _power_of_two(exponent, x.dtype)
    grown = excess.fma(scale, scale - 1)
    return (grown / (grown + 2)).call("copysign", x)


def log(x: Number) -> Number:
    """The natural logarithm."""
    shift = _FORMATS[x.dtype].fraction_bits
    is_subnormal = x < np.finfo(x.dtype).tiny
    exponent, mantissa = _split_float(is_subnormal.select(x * 2.0**shift, x))
    exponent = is_subnormal.select(exponent - shift, exponent)
    return _at_logarithm_edges(x, _logarithm(exponent, mantissa - 1))


def log1p(x: Number) -> Number:
    """`log(1 + x)`."""
    rounded = x + 1
    exponent, mantissa = _split_float(rounded)
    lost = (x - (rounded - 1)) / rounded
    result = _at_logarithm_edges(rounded, _logarithm(exponent, mantissa - 1) + lost)
    return _is_tiny(x).select(x, result)


def sin(x: Number) -> Number:
    """The sine."""
    return _with_large_angles(x, "sin", _is_tiny(x).select(x, _sine(x, quarter_turns=0)))


def cos(x: Number) -> Number:
    """The cosine."""
    return _with_large_angles(x, "cos", _sine(x, quarter_turns=1))


def functions_for(target: Target) -> dict[str, Callable[[Number], Number]]:
    """The functions here, by op, that are accurate on `target`."""
    functions = [exp, expm1, tanh, log, log1p, *[sin, cos] * target.has_fused_multiply_add]
    return {function.__name__: function for function in functions}


def _horner(x: Number, coefficients: Sequence[float]) -> Number:
    result = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        result = result.fma(x, coefficient)
    return result


def _limited(x: Number, low: float, high: float) -> Number:
    """x clamped. NaN stays, and so reaches the result through the series."""
    raised = (x < low).select(low, x)
    return (raised > high).select(high, raised)


def _is_tiny(x: Number) -> Number:
    """Whether x squared vanishes beside x. Such an x, and its sign of zero, is its own result."""
    return abs(x) < np.finfo(x.dtype).eps / 4


def _nearest_multiple(x: Number, unit: Fraction) -> tuple[Number, Number]:
    """`round(x / unit)` as a float, and as an integer that is right in its low bits."""
    # Adding this leaves no bits for a fraction, so the sum holds the integer in its last ones.
    magic = x.like(1.5 * 2.0 ** _FORMATS[x.dtype].fraction_bits)
    shifted, bits = x.fma(float(1 / unit), magic), bits_type(x.dtype)
    return shifted - magic, shifted.bitcast(bits) - magic.bitcast(bits)


def _ln2_parts(dtype: DType) -> tuple[float, float]:
    """log(2) as a sum. The first part is so short that its product with an exponent is exact."""
    scale = 2 ** (_FORMATS[dtype].fraction_bits - 11)
    high = Fraction(round(_LN2 * scale), scale)
    return float(high), float(_LN2 - high)


def _split_exponential(x: Number) -> tuple[Number, Number]:
    """The integer n and the small p for which `exp(x) = 2**n * (1 + p)`."""
    count, exponent = _nearest_multiple(x, _LN2)
    high, low = _ln2_parts(x.dtype)
    rest = count.fma(-low, count.fma(-high, x))
    series = [1 / math.factorial(k) for k in range(2, _FORMATS[x.dtype].exp_degree + 1)]
    return exponent, (rest * rest).fma(_horner(rest, series), rest)


def _power_of_two(exponent: Number, dtype: DType) -> Number:
    layout = _FORMATS[dtype]
    return ((exponent + layout.bias) << layout.fraction_bits).bitcast(dtype)


def _split_float(x: Number) -> tuple[Number, Number]:
    """The n and the m between sqrt(1/2) and sqrt(2) for which a normal x is `2**n * m`."""
    shift, integer = _FORMATS[x.dtype].fraction_bits, bits_type(x.dtype)
    bits = x.bitcast(integer)
    exponent = (bits - x.like(math.sqrt(0.5)).bitcast(integer)) >> shift
    # Through int32, since few processors convert vectors of int64.
    as_float = exponent.convert(bits_type(FLOAT32)).convert(x.dtype)
    return as_float, (bits - (exponent << shift)).bitcast(x.dtype)


def _logarithm(exponent: Number, f: Number) -> Number:
    """`log(2**exponent * (1 + f))`, from `log(1 + f) = 2 atanh(f / (2 + f))`."""
    s = f / (f + 2)
    series = [2 / (2 * k + 3) for k in range(_FORMATS[f.dtype].log_terms)]
    tail = (s * s).fma(_horner(s * s, series), -f)
    high, low = _ln2_parts(f.dtype)
    return exponent.fma(high, s.fma(tail, exponent * low) + f)


def _at_logarithm_edges(x: Number, regular: Number) -> Number:
    edge = x.equals(0).select(-np.inf, (x < 0).select(np.nan, x))
    return ((x > 0) & (x < np.inf)).select(regular, edge)


def _sine(x: Number, quarter_turns: int) -> Number:
    """`sin(x + quarter_turns * pi / 2)`. Only fused multiply-adds make the reduction exact."""
    count, quadrant = _nearest_multiple(x, _HALF_PI)
    rest, remaining = x, _HALF_PI
    for _ in range(3):
        part = float(x.dtype.type(float(remaining)))
        rest, remaining = count.fma(-part, rest), remaining - Fraction(part)
    square, terms = rest * rest, range(1, _FORMATS[x.dtype].sine_terms + 1)
    odd = _horner(square, [(-1) ** k / math.factorial(2 * k + 1) for k in terms])
    even = _horner(square, [(-1) ** k / math.factorial(2 * k) for k in (0, *terms, len(terms) + 1)])
    quadrant = quadrant + quarter_turns
    value = (quadrant & 1).equals(0).select((rest * square).fma(odd, rest), even)
    return (quadrant & 2).equals(0).select(value, -value)


def _with_large_angles(x: Number, function: str, regular: Number) -> Number:
    is_large = abs(x) > _FORMATS[x.dtype].largest_angle
    return x.code.when(is_large.any(), regular, lambda: is_large.select(x.call(function), regular))
