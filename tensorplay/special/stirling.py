"""Differences of log gamma functions, in forms whose large terms have cancelled on paper."""

import math

import numpy as np

from tensorplay import arrays
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special import coefficients
from tensorplay.special.series import by_precision, deviance, fitted, polynomial

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2
# Stirling's series for gammaln, in the odd powers of 1 / x.
_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156, -3617 / 122400)


def stirling_start(x: Tensor) -> int:
    """Where Stirling's series becomes exact in x's precision, and how many terms it needs there."""
    return by_precision(x, 4, 8)


def stirling_error(x: Tensor) -> Tensor:
    """What Stirling's formula leaves of `gammaln(x)`, from `stirling_start` on."""
    inverse = 1 / x
    return inverse * polynomial(inverse * inverse, _SERIES[: stirling_start(x)])


def log_minus_digamma(x: Tensor) -> Tensor:
    """`log(x) - digamma(x)`, for a positive x."""
    inverse = 1 / x
    slopes = ((2 * k + 1) * c for k, c in enumerate(_SERIES[: stirling_start(x)]))
    far = inverse * (0.5 + inverse * polynomial(inverse * inverse, slopes))
    return ops.where(x < 2 * stirling_start(x), ops.log(x) - ops.digamma(x), far)


def gammaln1p(x: Tensor) -> Tensor:
    """`gammaln(1 + x)` of an x that is not negative, and that the sum might round away."""
    return ops.where(x < 0.5, x * fitted(4 * x - 1, coefficients.GAMMALN1P), ops.gammaln(1 + x))


def log_rising(x: Tensor, step: Tensor) -> Tensor:
    """`gammaln(x + step) - gammaln(x)` of positive numbers, however small the step is beside x.

    The recurrence carries x up to where Stirling's series holds, and the two series are subtracted
    term by term.
    """
    count = stirling_start(x)
    far, shifts = x + count, np.arange(count, dtype=x.dtype)
    growth, powers = ops.log1p(step / far), -(2 * shifts + 1)
    series = np.array(_SERIES[:count], x.dtype) * ops.exp(ops.log(far)[..., None] * powers)
    recurrence = ops.log1p(step[..., None] / (x[..., None] + shifts))
    rest = arrays.sum(series * ops.expm1(growth[..., None] * powers) - recurrence, axis=-1)
    return (far - 0.5) * growth + step * (ops.log(far + step) - 1) + rest


def ordered(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The smaller and the larger. At a tie each stays one of the two, unlike with `minimum`."""
    return ops.where(a > b, b, a), ops.where(a > b, a, b)


def log_beta(a: Tensor, b: Tensor) -> Tensor:
    """`betaln` of positive numbers."""
    small, large = ordered(a, b)
    return ops.gammaln(small) - log_rising(large, small)


def log_choose(m: Tensor, k: Tensor) -> Tensor:
    """The logarithm of the binomial coefficient `(m + k)! / (m! k!)`."""
    small, large = ordered(m, k)
    return log_rising(large + 1, small) - gammaln1p(small)


def log_poisson(k: Tensor, x: Tensor) -> Tensor:
    """The logarithm of `x**k exp(-x) / k!`, for a real k."""
    plain = ops.xlogy(k, x) - x - ops.gammaln(k + 1)
    return ops.where(k < stirling_start(k), plain, saddle_poisson(k, x, x - k))


def log_gamma_density(a: Tensor, x: Tensor) -> Tensor:
    """`log_poisson(a - 1, x)`, without the error of rounding `a - 1`."""
    plain = ops.xlogy(a - 1, x) - x - ops.gammaln(a)
    return ops.where(a - 1 < stirling_start(a), plain, saddle_poisson(a - 1, x, (x - a) + 1))


def saddle_poisson(k: Tensor, x: Tensor, excess: Tensor) -> Tensor:
    """`log_poisson` in Loader's form, for a k from `stirling_start` on. The excess is `x - k`."""
    return -deviance(k, x, excess) - (ops.log(k) / 2 + LOG_ROOT_TWO_PI + stirling_error(k))


def log_binomial(m: Tensor, k: Tensor, x: Tensor, y: Tensor, coefficient: Tensor) -> Tensor:
    """The logarithm of `x**m y**k`, plus the coefficient, which is `log_choose(m, k)`.

    `x + y` is 1, and the smaller of the two is trusted.
    """
    is_small = ops.minimum(m, k) < stirling_start(m)
    return ops.where(is_small, _log_powers(m, k, x, y) + coefficient, _saddle_binomial(m, k, x, y))


def log_beta_density(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tensor:
    """The logarithm of `x**(a - 1) y**(b - 1) / beta(a, b)`, with x and y as in `log_binomial`."""
    m, k = a - 1, b - 1
    return ops.where(
        ops.minimum(m, k) < stirling_start(a),
        _log_powers(m, k, x, y) - log_beta(a, b),
        _saddle_binomial(m, k, x, y) + ops.log(a + k),
    )


def _log_powers(m: Tensor, k: Tensor, x: Tensor, y: Tensor) -> Tensor:
    small, own, other = (ops.where(x < y, *pair) for pair in [(x, y), (m, k), (k, m)])
    return ops.xlogy(own, small) + other * ops.log1p(-small)


def _saddle_binomial(m: Tensor, k: Tensor, x: Tensor, y: Tensor) -> Tensor:
    n, excess = m + k, k * x - m * y
    scale = ops.log(1 / m + 1 / k) / 2 - LOG_ROOT_TWO_PI
    scale += stirling_error(n) - stirling_error(m) - stirling_error(k)
    return scale - deviance(m, n * x, excess) - deviance(k, n * y, -excess)
