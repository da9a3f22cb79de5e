"""The error and gamma functions.

Their polynomials are in quotients such as `(x - c) / (x + c)`, which put the singularities far
from the interval, so that one polynomial serves a wide range.
"""

import math
from fractions import Fraction

import numpy as np

from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.elementary import coefficients
from tensorplay.compiler.kernel_ir.elementary.exponential import exp, exp_of_sum
from tensorplay.compiler.kernel_ir.elementary.floats import (
    at_most,
    by_precision,
    fraction_bits,
    horner,
    in_parts,
    limited,
    or_library,
    patched,
    residual,
)
from tensorplay.compiler.kernel_ir.elementary.logarithmic import log
from tensorplay.compiler.kernel_ir.elementary.trigonometric import half_turns

# From here on, erf is 1 in both precisions.
_ERF_SATURATES = 6
# The w at which erfinv changes its polynomial. There x is about 0.999.
_ERFINV_TAIL = 6
# From here on, gammaln and digamma follow their asymptotic forms.
_ASYMPTOTIC = 8
# Below this, gammaln steps up by 1, away from its pole.
_NEAR_POLE = 0.7
_DIGAMMA_ROOT = Fraction("1.461632144968362341262659542325721328468196204006446351295988409")


def erf(x: Number) -> Number:
    """The error function: a polynomial below 1, and `1 - erfc` above."""
    near = x.fma(_fitted(x * x, coefficients.ERF), x)
    size = limited(abs(x), 1, _ERF_SATURATES)
    scaled = _fitted(4 / (size + 2) - 1, coefficients.ERF_TAIL)
    return (abs(x) < 1).select(near, (1 - exp(-size * size) * scaled).call("copysign", x))


def erfc(x: Number, is_fused: bool) -> Number:
    """`1 - erf(x)`, as `exp(-x**2) / (1 + 2 x)` times a factor near 1."""
    size = at_most(abs(x), by_precision(x, 11, 28))
    square, u = size * size, size / (size + 3)
    gaussian = exp_of_sum(-square, -residual(size, size, square, is_fused))
    excess = u * _fitted(u - 0.375, coefficients.ERFC)
    tail = excess.fma(gaussian, gaussian) / size.fma(2, 1)
    return (x < 0).select(2 - tail, tail)


def erfinv(x: Number) -> Number:
    """The inverse of `erf`, as x times a function of `w = -log(1 - x**2)`, as Giles has it."""
    w = -log((1 - x) * (1 + x))

    def tail() -> Number:
        root = w.call("sqrt")
        factor = _fitted((root - 3.5) / (root + 3.5), coefficients.ERFINV_TAIL)
        return (w < np.inf).select(root * factor, w)

    return x * patched(_fitted(w - 3, coefficients.ERFINV), w > _ERFINV_TAIL, tail)


def gammaln(x: Number) -> Number:
    """The logarithm of the gamma function's absolute value."""
    size = abs(x)
    mirrored = _positive_gammaln(size)

    def reflected() -> Number:
        sine = abs(half_turns(x)[0])
        value = (sine > 0).select(log(math.pi / (size * sine)) - mirrored, np.inf)
        # Near the zeros, which are all below -2, the two terms cancel.
        cancels = (x < -2) & (abs(value) * 4 < (mirrored > 1).select(mirrored, 1))
        return or_library(value, cancels, "lgamma", x)

    # Nearer to 0 the function is even to within rounding, and `size * sine` would underflow.
    return patched(mirrored, x < -np.finfo(x.dtype).eps, reflected)


def digamma(x: Number) -> Number:
    """The derivative of `gammaln`."""
    z = (x < 0).select(1 - x, x)
    high, low = in_parts(_DIGAMMA_ROOT, [fraction_bits(x.dtype) + 1] * 2)
    near = ((z - high) - low) * _fitted((z - 2) / (z + 4), coefficients.DIGAMMA) / z

    def asymptotic() -> Number:
        inverse = 1 / z
        series = _fitted(inverse * inverse, coefficients.DIGAMMA_TAIL)
        return inverse.fma(inverse.fma(series, -0.5), log(z))

    value = patched(near, z >= _ASYMPTOTIC, asymptotic)

    def reflected() -> Number:
        sine, cosine = half_turns(x)
        return sine.equals(0).select(np.nan, value - cosine * math.pi / sine)

    return patched(value, x < 0, reflected)


def _positive_gammaln(x: Number) -> Number:
    """Stirling's form for a large x, and otherwise a polynomial times the zeros at 1 and 2."""
    is_small, is_large, logarithm = x < _NEAR_POLE, x >= _ASYMPTOTIC, log(x)
    z = is_small.select(x + 1, x)
    # One division serves both forms.
    u = is_large.select(1, z - 2.5) / is_large.select(x, z + 2.5)
    zeros = (x - 1) * is_small.select(x, x - 2)
    near = zeros.fma(_fitted(u, coefficients.GAMMALN), is_small.select(-logarithm, 0))
    rest = u.fma(_fitted(u * u, coefficients.GAMMALN_TAIL), (math.log(2 * math.pi) - 1) / 2)
    return is_large.select((x - 0.5).fma(logarithm - 1, rest), near)


def _fitted(x: Number, fit: coefficients.Fit) -> Number:
    return horner(x, fit[x.dtype.name])
