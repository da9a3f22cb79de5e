"""The trigonometric functions and their inverses."""

import math
from fractions import Fraction

from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.elementary import coefficients
from tensorplay.compiler.kernel_ir.elementary.floats import (
    by_precision,
    fraction_bits,
    horner,
    in_parts,
    is_tiny,
    nearest_multiple,
    or_library,
    sign_bit,
)

_HALF_PI = Fraction("1.570796326794896619231321691639751442098584699687552910487472296")


def sin(x: Number, is_fused: bool) -> Number:
    """The sine."""
    rest, quadrant, is_large = _reduced(x, is_fused)
    return or_library(is_tiny(x).select(x, _sine(rest, quadrant)), is_large, "sin", x)


def cos(x: Number, is_fused: bool) -> Number:
    """The cosine."""
    rest, quadrant, is_large = _reduced(x, is_fused)
    return or_library(_sine(rest, quadrant + 1), is_large, "cos", x)


def tan(x: Number, is_fused: bool) -> Number:
    """The tangent."""
    rest, quadrant, is_large = _reduced(x, is_fused)
    near = _odd_series(rest, rest * rest, coefficients.TAN)
    value = (quadrant & 1).equals(0).select(near, -1 / near)
    return or_library(is_tiny(x).select(x, value), is_large, "tan", x)


def half_turns(x: Number) -> tuple[Number, Number]:
    """`sin(pi x)` and `cos(pi x)`, or both negated. Their zeros are exact."""
    rest = x - x.call("rint")
    is_steep = abs(rest) > 0.25
    angle = is_steep.select(0.5 - abs(rest), abs(rest)) * math.pi
    sine, cosine = _near_zero(angle)
    return is_steep.select(cosine, sine).call("copysign", rest), is_steep.select(sine, cosine)


def asin(x: Number) -> Number:
    """The inverse sine."""
    is_near, angle = _small_arcsine(x)
    return is_near.select(angle, angle.fma(-2, math.pi / 2)).call("copysign", x)


def acos(x: Number) -> Number:
    """The inverse cosine."""
    is_near, angle = _small_arcsine(x)
    signed = angle.call("copysign", x)
    return is_near.select(math.pi / 2 - signed, signed.fma(2, (x < 0).select(math.pi, x.like(0))))


def atan(x: Number) -> Number:
    """The inverse tangent."""
    return _first_quadrant(abs(x), x.like(1)).call("copysign", x)


def atan2(y: Number, x: Number) -> Number:
    """The angle of the point (x, y)."""
    rise, run = abs(y), abs(x)
    # Two zeros or two infinities have no quotient.
    diagonal = rise.equals(0).select(0, x.like(math.pi / 4))
    angle = rise.equals(run).select(diagonal, _first_quadrant(rise, run))
    return sign_bit(x).select(math.pi - angle, angle).call("copysign", y)


def _reduced(x: Number, is_fused: bool) -> tuple[Number, Number, Number]:
    """The r and the n for which `x = r + n pi/2`, and whether x is too large for r to be exact."""
    precision = fraction_bits(x.dtype) + 1
    if is_fused:
        largest, widths = by_precision(x, 10**5, 10**9), [precision] * 3
    else:
        # The parts of pi/2 leave room for the bits of n, so that their products are exact.
        largest = by_precision(x, 6000, 10**6)
        room = round(largest / _HALF_PI).bit_length()
        widths = [precision - room] * by_precision(x, 4, 3) + [precision]
    count, quadrant = nearest_multiple(x, _HALF_PI)
    rest = x
    for part in in_parts(_HALF_PI, widths):
        rest = count.fma(-part, rest)
    return rest, quadrant, abs(x) > largest


def _near_zero(x: Number) -> tuple[Number, Number]:
    """The sine and the cosine of an angle within pi/4."""
    square, count = x * x, by_precision(x, 4, 8)
    odd = [(-1) ** k / math.factorial(2 * k + 1) for k in range(1, count + 1)]
    even = [(-1) ** k / math.factorial(2 * k) for k in range(count + 2)]
    return (x * square).fma(horner(square, odd), x), horner(square, even)


def _sine(rest: Number, quadrant: Number) -> Number:
    """`sin(rest + quadrant * pi / 2)`."""
    value = (quadrant & 1).equals(0).select(*_near_zero(rest))
    return (quadrant & 2).equals(0).select(value, -value)


def _odd_series(x: Number, square: Number, fit: coefficients.Fit) -> Number:
    return (x * square).fma(horner(square, fit[x.dtype.name]), x)


def _small_arcsine(x: Number) -> tuple[Number, Number]:
    """Whether `abs(x)` is within a half; and if so its arcsine, or else half of its arccosine."""
    size = abs(x)
    is_near = size <= 0.5
    square = is_near.select(x * x, size.fma(-0.5, 0.5))
    sine = is_near.select(size, square.call("sqrt"))
    return is_near, _odd_series(sine, square, coefficients.ASIN)


def _first_quadrant(rise: Number, run: Number) -> Number:
    is_steep = rise > run
    slope = is_steep.select(run, rise) / is_steep.select(rise, run)
    angle = _odd_series(slope, slope * slope, coefficients.ATAN)
    return is_steep.select(math.pi / 2 - angle, angle)
