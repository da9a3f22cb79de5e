"""exp, log and their kin as straight-line code, which vectorises where a call to C would not.

Each reduces its argument to a short interval, where a truncated Taylor series is exact to rounding.
"""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import FLOAT32, FLOAT64, DType

_LN2 = Fraction("0.693147180559945309417232121458176568075500134360255254120680009")
_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")


# From here on, erf is 1 in both precisions.
_ERF_SATURATES = 6
# Up to this exponent, the error of a long logarithm stays below an ulp of the power.
_LARGEST_EXPONENT = 32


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
    erf_terms: int
    erfc_degree: int


_FORMATS = {
    FLOAT32: _Format(
        23,
        127,
        (-104, 89),
        20,
        1e5,
        exp_degree=7,
        log_terms=4,
        sine_terms=4,
        erf_terms=11,
        erfc_degree=7,
    ),
    FLOAT64: _Format(
        52,
        1023,
        (-746, 710),
        40,
        1e9,
        exp_degree=13,
        log_terms=10,
        sine_terms=8,
        erf_terms=19,
        erfc_degree=17,
    ),
}


def bits_type(dtype: DType) -> DType:
    """The signed integer type as wide as a float type."""
    return np.dtype(f"i{dtype.itemsize}")


def exp(x: Number) -> Number:
    """`e ** x`."""
    return _exp_of_sum(x, None)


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


def erf(x: Number) -> Number:
    """The error function: its own series below 1, and `1 - erfc` above."""
    layout, square = _FORMATS[x.dtype], x * x
    series = [(-1) ** k / (math.factorial(k) * (2 * k + 1)) for k in range(layout.erf_terms)]
    near = x * _horner(square, [term * 2 / math.sqrt(math.pi) for term in series])
    limited = _limited(abs(x), 1, _ERF_SATURATES)
    scaled = _horner(_erfc_variable(limited), _scaled_erfc_series(layout.erfc_degree))
    far = (1 - exp(-limited * limited) * scaled).call("copysign", x)
    return (square < 1).select(near, far)


def pow(base: Number, exponent: Number) -> Number:
    """`base ** exponent`, as `exp(exponent * log(abs(base)))` in twice the working precision."""
    limits, magnitude = np.finfo(base.dtype), abs(base)
    high, low = _long_logarithm(magnitude)
    product = exponent * high
    lost = exponent.fma(low, exponent.fma(high, -product))
    result = _exp_of_sum(product, lost)
    is_whole = exponent.call("rint").equals(exponent)
    is_odd = (exponent * 0.5).call("rint").differs(exponent * 0.5)
    result = ((base < 0) & is_odd).select(-result, result)
    is_regular = (magnitude >= limits.tiny) & (magnitude < np.inf) & ((base > 0) | is_whole)
    is_other = ~(is_regular & (abs(exponent) <= _LARGEST_EXPONENT))
    return _or_library(is_other, result, lambda: base.call("pow", exponent))


def functions_for(target: Target) -> dict[str, Callable[..., Number]]:
    """The functions here, by op, that are accurate on `target`."""
    functions: list[Callable[..., Number]] = [exp, expm1, tanh, log, log1p, erf]
    functions += [sin, cos, pow] if target.has_fused_multiply_add else []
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


def _split_exponential(x: Number, correction: Number | None = None) -> tuple[Number, Number]:
    """The integer n and the small p for which `exp(x + correction) = 2**n * (1 + p)`."""
    count, exponent = _nearest_multiple(x, _LN2)
    high, low = _ln2_parts(x.dtype)
    rest = count.fma(-low, count.fma(-high, x))
    rest = rest if correction is None else rest + correction
    series = [1 / math.factorial(k) for k in range(2, _FORMATS[x.dtype].exp_degree + 1)]
    return exponent, (rest * rest).fma(_horner(rest, series), rest)


def _exp_of_sum(x: Number, correction: Number | None) -> Number:
    exponent, excess = _split_exponential(_limited(x, *_FORMATS[x.dtype].exp_range), correction)
    # Two factors, since the whole power of two may overflow or be subnormal.
    half = exponent >> 1
    scale = _power_of_two(half, x.dtype)
    return excess.fma(scale, scale) * _power_of_two(exponent - half, x.dtype)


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
    return _or_library(is_large, regular, lambda: x.call(function))


def _or_library(is_other: Number, regular: Number, call: Callable[[], Number]) -> Number:
    """`regular`, but C's result in the rare lanes that need it. Only then is C called."""
    return regular.code.when(is_other.any(), regular, lambda: is_other.select(call(), regular))


def _long_logarithm(x: Number) -> tuple[Number, Number]:
    """The logarithm of a normal x, and most of what rounding it has lost."""
    exponent, mantissa = _split_float(x)
    f, (ln2_high, ln2_low) = mantissa - 1, _ln2_parts(x.dtype)
    divisor = f + 2
    s = f / divisor
    s_lost = ((-s).fma(divisor, f) - s * (f - (divisor - 2))) / divisor
    series = [2 / (2 * k + 3) for k in range(_FORMATS[x.dtype].log_terms + 1)]
    small = (s * s * s).fma(_horner(s * s, series), s_lost.fma(2, exponent * ln2_low))
    large, middle = exponent * ln2_high, s * 2
    partial = large + middle
    small = small + ((large - partial) + middle)
    total = partial + small
    return total, (partial - total) + small


def _erfc_variable(x: Any) -> Any:
    """[1, 6] mapped onto [-1, 1], in a way that leaves `erfc(x) exp(x^2)` nearly straight."""
    return 48 / (5 * x + 10) - 2.2


@cache
def _scaled_erfc_series(degree: int) -> list[float]:
    """`erfc(x) exp(x^2)` as a polynomial in `_erfc_variable(x)`, by Chebyshev interpolation."""
    from numpy.polynomial import chebyshev

    def scaled(u: Any) -> list[float]:
        return [math.erfc(x) * math.exp(x * x) for x in (48 / (u + 2.2) - 10) / 5]

    nodes = chebyshev.chebpts1(4 * degree)
    return list(chebyshev.cheb2poly(chebyshev.chebfit(nodes, scaled(nodes), degree)))
