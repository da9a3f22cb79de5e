"""Powers, and the length of a vector in the plane."""

import numpy as np

from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.elementary.exponential import exp_of_sum
from tensorplay.compiler.kernel_ir.elementary.floats import residual, sign_bit
from tensorplay.compiler.kernel_ir.elementary.logarithmic import at_logarithm_edges, long_logarithm

# Up to this exponent, products are quicker than a logarithm and an exponential.
_LARGEST_BY_PRODUCTS = 32
# Each rounding may cost a power an ulp, and it has this many to lose.
_ROUNDINGS = 4
# Beyond this, exp is 0 or infinite in both precisions.
_EXP_SATURATES = 1000
# Enough to bring the reciprocal of any subnormal number into range.
_RESCALING = 2.0**60


def pow(base: Number, exponent: Number, is_fused: bool) -> Number:
    """`base ** exponent`, as `exp(exponent * log(abs(base)))` in extended precision."""
    high, low = long_logarithm(abs(base), is_fused)
    return pow_by_log(base, exponent, at_logarithm_edges(abs(base), high), low, is_fused)


def log_error(x: Number, logarithm: Number, is_fused: bool) -> Number:
    """What a rounded logarithm of x lacks."""
    high, low = long_logarithm(x, is_fused)
    return (high - logarithm) + low


def pow_by_log(base: Number, exponent: Number, high: Number, low: Number, is_fused: bool) -> Number:
    """`base ** exponent`, given the logarithm of `abs(base)` and its error."""
    product = exponent * high
    lost = exponent.fma(low, residual(exponent, high, product, is_fused))
    result = exp_of_sum(product, (abs(product) < _EXP_SATURATES).select(lost, 0))
    is_one = exponent.equals(0) | base.equals(1) | (base.equals(-1) & exponent.equals(exponent))
    result = is_one.select(1, result)
    is_whole = exponent.call("rint").equals(exponent)
    is_odd = is_whole & (exponent * 0.5).call("rint").differs(exponent * 0.5)
    is_complex = (base < 0) & (base > -np.inf) & ~is_whole
    return is_complex.select(np.nan, (sign_bit(base) & is_odd).select(-result, result))


def is_small_exponent(exponent: float) -> bool:
    """Whether `small_power` takes it: a small multiple of a half."""
    return abs(exponent) <= _LARGEST_BY_PRODUCTS and (2 * exponent).is_integer()


def small_power(x: Number, exponent: float, is_fused: bool) -> Number:
    """`x ** exponent` by products, with the special values and the accuracy of `pow`."""
    whole = int(exponent)
    if whole == exponent:
        return _whole_power(x, whole, _ROUNDINGS, is_fused)
    # Unlike a square root, these powers take -0 as 0 and -inf as inf.
    root = abs(x.equals(-np.inf).select(np.inf, x).call("sqrt"))
    rest = _whole_power(abs(x), whole, _ROUNDINGS - 2, is_fused)
    return rest * root if exponent > 0 else rest / root


def hypot(a: Number, b: Number) -> Number:
    """`sqrt(a**2 + b**2)`, of operands that are scaled to keep their squares in range."""
    size, large = abs(a) + abs(b), 2.0 ** (np.finfo(a.dtype).maxexp * 2 // 5)

    def by_size(if_large: float) -> Number:
        return (size > large).select(if_large, (size < 1 / large).select(1 / if_large, a.like(1)))

    x, y = a * by_size(large**-2), b * by_size(large**-2)
    length = (x * x + y * y).call("sqrt") * by_size(large**2)
    return (abs(a).equals(np.inf) | abs(b).equals(np.inf)).select(np.inf, length)


def _whole_power(x: Number, count: int, roundings: int, is_fused: bool) -> Number:
    """`x ** count`, with no more error than so many roundings make."""
    if 0 <= count <= roundings:
        return _product(x, count)
    if -roundings <= count < 0:
        # The power itself may overflow or be subnormal where its reciprocal is not.
        scale = (x * x > 1).select(x.like(1 / _RESCALING), _RESCALING)
        half = -count // 2
        return scale / (_product(x, -count - half) * scale * _product(x, half)) if half else 1 / x
    return _compensated_power(x, count, is_fused)


def _product(x: Number, count: int) -> Number:
    if count <= 1:
        return x if count else x.like(1)
    return _product(x, count - count // 2) * _product(x, count // 2)


def _compensated_power(x: Number, count: int, is_fused: bool) -> Number:
    """Repeated squaring that carries each product's rounding error along.

    Every intermediate lies between 1 and the result, so none leaves the range before that does.
    """
    base = x if count > 0 else 1 / x
    base_lost = x.like(0) if count > 0 else -base * residual(base, x, x.like(1), is_fused)
    power, lost = base, base_lost
    for digit in f"{abs(count):b}"[1:]:
        square = power * power
        power, lost = square, (lost * 2).fma(power, residual(power, power, square, is_fused))
        if digit == "1":
            product = power * base
            lost = lost.fma(base, residual(power, base, product, is_fused))
            power, lost = product, lost if count > 0 else power.fma(base_lost, lost)
    # A zero keeps its sign, and an infinity's error is NaN.
    return (abs(lost) < abs(power)).select(power + lost, power)
