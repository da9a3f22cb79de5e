"""Working with the bits and the rounding of floats, which all the functions here do."""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.graph.dtypes import FLOAT32, DType

# A longer polynomial is evaluated in two halves at once, since each step waits for the last.
_LONGEST_CHAIN = 9


def bits_type(dtype: DType) -> DType:
    """The signed integer type as wide as a float type."""
    return np.dtype(f"i{dtype.itemsize}")


def fraction_bits(dtype: DType) -> int:
    """How many bits of a float follow its leading one."""
    return int(np.finfo(dtype).nmant)


def by_precision(x: Number, single: int, double: int) -> int:
    """`single` if x is float32, and otherwise `double`."""
    return single if x.dtype == FLOAT32 else double


def sign_bit(x: Number) -> Number:
    """Whether x is negative or -0."""
    return x.bitcast(bits_type(x.dtype)) < 0


def is_tiny(x: Number) -> Number:
    """Whether x squared vanishes beside x. Such an x, and its sign of zero, is its own result."""
    return abs(x) < np.finfo(x.dtype).eps / 4


def at_most(x: Number, high: float) -> Number:
    """The smaller of the two. NaN stays, and so reaches the result through the series."""
    return (x > high).select(high, x)


def limited(x: Number, low: float, high: float) -> Number:
    """x clamped. NaN stays."""
    return at_most((x < low).select(low, x), high)


def horner(x: Number, coefficients: Sequence[float]) -> Number:
    """The polynomial with these coefficients, the constant first."""
    if len(coefficients) <= _LONGEST_CHAIN:
        return _chain(x, x.like(coefficients[-1]), coefficients[:-1])
    # The first terms decide the rounding error, which is least if they are added in order.
    even, odd = (
        _chain(x * x, x.like(half[-1]), half[:-1])
        for half in (coefficients[2::2], coefficients[3::2])
    )
    return _chain(x, odd.fma(x, even), coefficients[:2])


def _chain(x: Number, result: Number, coefficients: Sequence[float]) -> Number:
    for coefficient in reversed(coefficients):
        result = result.fma(x, coefficient)
    return result


def power_of_two(exponent: Number, dtype: DType) -> Number:
    """`2 ** exponent`, for an integer that makes it a normal number."""
    bias = np.finfo(dtype).maxexp - 1
    return ((exponent + bias) << fraction_bits(dtype)).bitcast(dtype)


def nearest_multiple(x: Number, unit: Fraction) -> tuple[Number, Number]:
    """`round(x / unit)` as a float, and as an integer that is right in its low bits."""
    # Adding this leaves no bits for a fraction, so the sum holds the integer in its last ones.
    magic = x.like(1.5 * 2.0 ** fraction_bits(x.dtype))
    shifted, bits = x.fma(float(1 / unit), magic), bits_type(x.dtype)
    return shifted - magic, shifted.bitcast(bits) - magic.bitcast(bits)


def in_parts(constant: Fraction, widths: Sequence[int]) -> list[float]:
    """A constant as a sum of floats with so many significant bits, the largest first."""
    parts = []
    for width in widths:
        unit = Fraction(2) ** (int(np.frexp(float(constant))[1]) - width)
        part = round(constant / unit) * unit
        parts.append(float(part))
        constant -= part
    return parts


def exponent_factor(constant: Fraction, dtype: DType) -> list[float]:
    """A constant in two parts, the first so short that its product with an exponent is exact."""
    return in_parts(constant, [fraction_bits(dtype) - 11, fraction_bits(dtype) + 1])


def residual(a: Number, b: Number, near: Number, is_fused: bool) -> Number:
    """`a * b - near` without the product's rounding error, where the two nearly cancel."""
    if is_fused:
        return a.fma(b, -near)
    # Dekker's product: the halves are so short that their products are exact.
    (a_high, a_low), (b_high, b_low), product = _halves(a), _halves(b), a * b
    lost = a_low.fma(b_low, a_low.fma(b_high, a_high.fma(b_low, a_high.fma(b_high, -product))))
    return lost if near is product else (product - near) + lost


def _halves(x: Number) -> tuple[Number, Number]:
    dropped = fraction_bits(x.dtype) // 2 + 1
    rounded = (x.bitcast(bits_type(x.dtype)) + (1 << (dropped - 1))) & -(1 << dropped)
    return rounded.bitcast(x.dtype), x - rounded.bitcast(x.dtype)


def ordered_sum(large: Number, small: Number) -> tuple[Number, Number]:
    """A sum, and what rounding it has lost. The first term is 0, or no smaller than the second."""
    total = large + small
    return total, (large - total) + small


def patched(regular: Number, is_other: Number, other: Callable[[], Number]) -> Number:
    """`regular`, but `other()` in the lanes that need it. It is computed only if there are any."""
    return regular.code.when(is_other.any(), regular, lambda: is_other.select(other(), regular))


def or_library(regular: Number, is_other: Number, function: str, *operands: Number) -> Number:
    """`regular`, but the result of C's function in the rare lanes that need it."""

    def call() -> Number:
        # C is called for every lane, and is quick at 1.
        first, *others = (is_other.select(x, 1) for x in operands)
        return first.call(function, *others)

    return patched(regular, is_other, call)


def fmod(a: Number, b: Number, is_fused: bool) -> Number:
    """The exact remainder of a division that truncates, with the sign of a."""
    dividend, divisor = abs(a), abs(b)
    quotient = (dividend / divisor).call("trunc")
    rest = -residual(quotient, divisor, dividend, is_fused)
    rest = (rest < 0).select(rest + divisor, rest)  # The quotient was rounded up to a whole number.
    is_exact = (quotient < 2.0 ** fraction_bits(a.dtype)) & (rest >= 0) & (rest < divisor)
    # A divisor of 0 gives NaN as it is. The unused lanes of a vector have one.
    return or_library(rest.call("copysign", a), ~is_exact & b.differs(0), "fmod", a, b)


def nextafter(a: Number, b: Number) -> Number:
    """The float next to a in the direction of b."""
    bits = a.bitcast(bits_type(a.dtype))
    stepped = ((a < b) ^ (a < 0)).select(bits + 1, bits - 1).bitcast(a.dtype)
    smallest = a.like(np.finfo(a.dtype).smallest_subnormal).call("copysign", b)
    moved = a.equals(0).select(smallest, stepped)
    return ((a < b) | (a > b)).select(moved, a.differs(a).select(a, b))
