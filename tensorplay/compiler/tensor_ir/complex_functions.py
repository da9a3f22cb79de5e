"""The elementary functions of `x + iy` in real arithmetic.

Branch cuts and special values are NumPy's, which are those of Annex G of the C standard: on a cut,
the sign of a zero chooses the side.
"""

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from tensorplay.compiler.tensor_ir.expressions import Expression

Parts: TypeAlias = tuple[Expression, Expression]
Function: TypeAlias = Callable[[Expression, Expression], Parts]

# NumPy multiplies out a whole power below this, which keeps the powers of whole numbers exact.
_LEAST_BY_LOGARITHM = 100


def _divide(a: Expression, b: Expression, c: Expression, d: Expression) -> Parts:
    """`(a + ib) / (c + id)` by Smith's method, which scales so that no square overflows."""
    swap = abs(c) < abs(d)
    (first, second), (large, small) = _select(swap, (b, a), (a, b)), _select(swap, (d, c), (c, d))
    ratio = small / large
    turned = first * ratio
    # Negating one difference to get the other would give a zero the wrong sign.
    regular = first + second * ratio, swap.select(turned - second, second - turned)
    # As in NumPy, any complex zero divides each part as +0 does.
    is_zero = c.equals(0) & d.equals(0)
    real, imag = _select(is_zero, (a, b), regular)
    scale = is_zero.select(0, large + small * ratio)
    return real / scale, imag / scale


def _select(condition: Expression, if_true: Parts, if_false: Parts) -> Parts:
    return condition.select(if_true[0], if_false[0]), condition.select(if_true[1], if_false[1])


def _multiply(z: Parts, w: Parts) -> Parts:
    return z[0] * w[0] - z[1] * w[1], z[0] * w[1] + z[1] * w[0]


def _multiply_infinities(z: Parts, w: Parts) -> Parts:
    """C's product, which stays infinite where the plain formula gives NaN in both parts."""

    def direction(parts: Parts) -> Parts:
        is_infinite = parts[0].map("isinf") | parts[1].map("isinf")
        real, imag = (
            x.map("isinf").select(
                x.like(1).with_sign_of(x), (is_infinite | x.map("isnan")).select(0, x)
            )
            for x in parts
        )
        return real, imag

    plain, recovered = _multiply(z, w), _multiply(direction(z), direction(w))
    terms = (*z, *w, *(a * b for a in z for b in w))
    has_infinity = reduce(operator.or_, (term.map("isinf") for term in terms))
    is_lost = plain[0].map("isnan") & plain[1].map("isnan") & has_infinity
    return _select(is_lost, (recovered[0] * np.inf, recovered[1] * np.inf), plain)


def _is_huge(x: Expression, y: Expression) -> Expression:
    """Whether 1 vanishes beside `x + iy`."""
    limit = 1 / float(np.finfo(x.value.dtype).eps)
    return (abs(x) > limit) | (abs(y) > limit)


def _may_overflow(x: Expression) -> Expression:
    """Whether `exp(x)` may, though its product with a sine need not."""
    return x > math.floor(math.log(np.finfo(x.value.dtype).max))


def _exp(x: Expression, y: Expression) -> Parts:
    is_large, has_no_angle = _may_overflow(x), ~y.map("isfinite")
    size = is_large.select(x / 2, x).map("exp")
    again = is_large.select(size, 1)
    cosine = (x.map("isinf") & has_no_angle).select(1, y.map("cos"))
    sine = (x.equals(-np.inf) & has_no_angle).select(0, y.map("sin"))
    return cosine * size * again, y.equals(0).select(y, sine * size * again)


def _expm1(x: Expression, y: Expression) -> Parts:
    half_sine = (y / 2).map("sin")
    return x.map("expm1") * y.map("cos") - half_sine * 2 * half_sine, x.map("exp") * y.map("sin")


def _log_modulus(x: Expression, y: Expression) -> Expression:
    large, small = abs(x).map("maximum", abs(y)), abs(x).map("minimum", abs(y))
    ratio = large.equals(small).select(1, small / large)
    regular = large.map("log") + (ratio * ratio).map("log1p") / 2
    return (x.map("isinf") | y.map("isinf")).select(np.inf, regular)


def _log(x: Expression, y: Expression, base: float = math.e) -> Parts:
    return _log_modulus(x, y) * (1 / math.log(base)), y.map("atan2", x) * (1 / math.log(base))


def _log1p(x: Expression, y: Expression) -> Parts:
    real, imag = _log(x + 1, y)
    near = (x * (x + 2) + y * y).map("log1p") / 2
    return (abs(x) + abs(y) < 0.5).select(near, real), imag


def _sqrt(x: Expression, y: Expression) -> Parts:
    # Scaled towards 1, so that the sum neither overflows nor is subnormal.
    is_large = (abs(x) > 1) | (abs(y) > 1)
    scale = is_large.select(x.like(2.0**-60), 2.0**60)
    doubled = abs(x) * scale + (x * scale).map("hypot", y * scale)
    larger = (doubled / 2).map("sqrt") * is_large.select(x.like(2.0**30), 2.0**-30)
    smaller = larger.equals(0).select(0, abs(y) / (larger * 2))
    real, imag = _select(x < 0, (smaller, larger), (larger, smaller))
    return y.map("isinf").select(np.inf, real), y.map("isinf").select(y, imag.with_sign_of(y))


def _pow(x: Expression, y: Expression, a: Expression, b: Expression) -> Parts:
    """`(x + iy) ** (a + ib)`. A constant exponent leaves only the work that it needs."""
    is_whole = b.equals(0) & a.map("floor").equals(a) & (abs(a) < _LEAST_BY_LOGARITHM)
    by_logarithm = _exp(*_multiply_infinities((a, b), _log(x, y)))
    power = _select(is_whole, _whole_power(x, y, a), by_logarithm)
    of_zero = (a > 0).select(0, x.like(np.nan))
    power = _select(x.equals(0) & y.equals(0), (of_zero, of_zero), power)
    return _select(a.equals(0) & b.equals(0), (x.like(1), x.like(0)), power)


def _whole_power(x: Expression, y: Expression, exponent: Expression) -> Parts:
    """By repeated squaring."""
    one = x.like(1), x.like(0)
    result, square, count = one, (x, y), abs(exponent)
    for bit in range(_LEAST_BY_LOGARITHM.bit_length()):
        half = (count / 2).map("floor")
        # The first factor is not multiplied by 1 + 0j, which would make NaN of an infinity.
        is_first = (count * 2**bit).equals(abs(exponent))
        taken = _select(is_first, square, _multiply(result, square))
        result = _select(count > half * 2, taken, result)
        square, count = _multiply(square, square), half
    return _select(exponent < 0, _divide(*one, *result), result)


def _hyperbolic_factors(x: Expression) -> tuple[Expression, Expression, Expression]:
    """`sinh(x)` and `cosh(x)` without a common factor that might make them overflow, and that."""
    is_large = _may_overflow(abs(x))
    reduced = is_large.select(x / 2, x)
    return reduced.map("sinh"), reduced.map("cosh"), is_large.select(reduced.map("cosh") * 2, 1)


def _sinh(x: Expression, y: Expression) -> Parts:
    sinh, cosh, again = _hyperbolic_factors(x)
    is_known = (x.map("isinf") | x.equals(0)) & ~y.map("isfinite")
    real = is_known.select(abs(x), sinh * y.map("cos") * again)
    return real, y.equals(0).select(y, cosh * y.map("sin") * again)


def _cosh(x: Expression, y: Expression) -> Parts:
    (sinh, cosh, again), has_no_angle = _hyperbolic_factors(x), ~y.map("isfinite")
    cosine = (x.map("isinf") & has_no_angle).select(1, y.map("cos"))
    sine = (x.equals(0) & has_no_angle).select(1, y.map("sin"))
    zero = y * x.like(1).with_sign_of(x)
    return cosh * cosine * again, y.equals(0).select(zero, sinh * sine * again)


def _tanh(x: Expression, y: Expression) -> Parts:
    """Kahan's formula; and far from the imaginary axis, where it would overflow, its limit."""
    tangent = (x.map("isinf") & ~y.map("isfinite")).select(0, y.map("tan"))
    sinh, secant_squared = x.map("sinh"), tangent * tangent + 1
    scale = secant_squared * sinh * sinh + 1
    near = secant_squared * (sinh * sinh + 1).map("sqrt") * sinh / scale, tangent / scale
    unit = tangent.map("isnan").select(tangent, x.like(1).with_sign_of(x))
    far = unit, tangent * 4 / secant_squared * (abs(x) * -2).map("exp")
    real, imag = _select(abs(x) > -math.log(np.finfo(x.value.dtype).eps) * 0.6, far, near)
    return x.equals(0).select(x, real), y.equals(0).select(y, imag)


def _arcsine_parts(x: Expression, y: Expression) -> Parts:
    """The real part of `sqrt(1 - z**2)`, and the size of the imaginary part of `asin(z)`.

    Kahan's products of the roots of `1 - z` and `1 + z` have no cancellation.
    """
    (a, b), (c, d) = _sqrt(1 - x, abs(y)), _sqrt(1 + x, abs(y))
    near = a * c + b * d, (a * d + b * c).map("asinh")
    adjacent, size = _select(_is_huge(x, y), (abs(y), _log_modulus(x, y) + math.log(2)), near)
    return x.equals(0).select(1, adjacent), size


def _asin(x: Expression, y: Expression) -> Parts:
    adjacent, size = _arcsine_parts(x, y)
    return x.map("atan2", adjacent), size.with_sign_of(y)


def _acos(x: Expression, y: Expression) -> Parts:
    adjacent, size = _arcsine_parts(x, y)
    return adjacent.map("atan2", x), -size.with_sign_of(y)


def _acosh(x: Expression, y: Expression) -> Parts:
    adjacent, size = _arcsine_parts(x, y)
    return size, adjacent.map("atan2", x).with_sign_of(y)


def _atanh(x: Expression, y: Expression) -> Parts:
    size, gap = abs(x), 1 - abs(x)
    real = (size * 4 / (gap * gap + y * y)).map("log1p") / 4
    # Beside a pole, the square of y may underflow.
    is_at_pole = gap.equals(0) & (abs(y) < float(np.finfo(x.value.dtype).eps))
    real = is_at_pole.select((math.log(2) - abs(y).map("log")) / 2, real)
    near = real, (y * 2).map("atan2", gap * (1 + size) - y * y) / 2
    radius = (x / 2).map("hypot", y / 2)
    far = (
        radius.map("isinf").select(0, size / 4 / radius / radius),
        y.map("isnan").select(y, math.pi / 2),
    )
    is_far = _is_huge(x, y) & ~radius.map("isnan")
    real, imag = _select(is_far, far, near)
    return x.equals(0).select(x, real.with_sign_of(x)), imag.with_sign_of(y)


def _mirrored(function: Function) -> Function:
    """`-i f(iz)`, for an odd f that is real on the real axis."""
    return lambda x, y: function(y, x)[::-1]


# Each takes the two parts of each operand.
FUNCTIONS: dict[str, Callable[..., Parts]] = {
    "acos": _acos,
    "acosh": _acosh,
    "asin": _asin,
    "asinh": _mirrored(_asin),
    "atan": _mirrored(_atanh),
    "atanh": _atanh,
    "cos": lambda x, y: _cosh(-y, x),
    "cosh": _cosh,
    "divide": _divide,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log10": partial(_log, base=10),
    "log1p": _log1p,
    "log2": partial(_log, base=2),
    "pow": _pow,
    "sin": _mirrored(_sinh),
    "sinh": _sinh,
    "sqrt": _sqrt,
    "tan": _mirrored(_tanh),
    "tanh": _tanh,
}
