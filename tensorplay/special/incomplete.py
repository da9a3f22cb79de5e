"""The regularised incomplete gamma and beta functions.

Each is the density at x times an integral of positive terms over the side away from the mean. A
small shape makes that integral too long near 0, where a power series takes its place. Both are
ordinary arithmetic, and so have derivatives in the shapes as well as in x.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special.quadrature import gauss_legendre, integral, negligible, reach
from tensorplay.special.series import (
    by_precision,
    expm1mx,
    floats,
    negated_where,
    nested_sum,
    small_expm1mx,
    small_log1pmx,
)
from tensorplay.special.stirling import gammaln1p, log_binomial, log_choose, log_poisson
from tensorplay.special.tails import Tails

# The series serves shapes up to SMALL_SHAPE, for x up to the larger of the shape and NEAR_ZERO.
SMALL_SHAPE, NEAR_ZERO = 2, 1.25


@builds_nodes
def gammainc(a: ArrayLike, x: ArrayLike, /) -> Tensor:
    """The regularised lower incomplete gamma function: the gamma distribution's mass below x.

    Parameters
    ----------
    a, x
        Numbers that are not negative, of any size. Both are differentiable.

    Returns
    -------
    Tensor
        From 0 to 1, or NaN outside the domain. At x = 0, its slope in x is that from the right.
    """
    return gamma_tails(*floats(a, x)).lower()


@builds_nodes
def gammaincc(a: ArrayLike, x: ArrayLike, /) -> Tensor:
    """`1 - gammainc(a, x)`, which keeps its digits where it is small.

    Parameters
    ----------
    a, x
        Numbers that are not negative, of any size. Both are differentiable.

    Returns
    -------
    Tensor
        From 1 to 0, or NaN outside the domain. At x = 0, its slope in x is that from the right.
    """
    return gamma_tails(*floats(a, x)).mirrored().lower()


@builds_nodes
def betainc(a: ArrayLike, b: ArrayLike, x: ArrayLike, /) -> Tensor:
    """The regularised incomplete beta function: the beta distribution's mass below x.

    Parameters
    ----------
    a, b
        Positive and finite, of any size, and differentiable.
    x
        From 0 to 1.

    Returns
    -------
    Tensor
        From 0 to 1, or NaN outside the domain. At an end, its slope in x is that from inside.
    """
    a, b, x = floats(a, b, x)
    return beta_tails(a, b, x, 1 - x).lower()


@builds_nodes
def betaincc(a: ArrayLike, b: ArrayLike, x: ArrayLike, /) -> Tensor:
    """`1 - betainc(a, b, x)`, which keeps its digits where it is small.

    Parameters
    ----------
    a, b
        Positive and finite, of any size, and differentiable.
    x
        From 0 to 1.

    Returns
    -------
    Tensor
        From 1 to 0, or NaN outside the domain. At an end, its slope in x is that from inside.
    """
    a, b, x = floats(a, b, x)
    return beta_tails(a, b, x, 1 - x).mirrored().lower()


def gamma_tails(a: Tensor, x: Tensor) -> Tails:
    """Both sides of the gamma distribution with shape a."""
    is_upper, is_series = x > a, _is_series(a, x)
    ratio = gamma_side(a, x, x - a, is_upper, lambda t: 1)
    regular = _scaled(is_upper, log_poisson(a, x), a * ratio)
    small, near = ops.where(a <= SMALL_SHAPE, ops.abs(a), 1), ops.where(is_series, x, 1)
    rest = nested_sum(
        lambda total, k: near * (-1 / k) * (1 / (small + k) + total),
        by_precision(x, 15, 25),
        small,
        near,
    )
    tails = regular.with_ends((x == 0) | (a == math.inf), x == math.inf)
    series = Tails.from_log(*_series_side(small, near, rest, -gammaln1p(small)))
    tails = tails.unless(is_series, series)
    is_valid = (a >= 0) & (x >= 0) & (a + x > 0) & (ops.minimum(a, x) < math.inf)
    return tails.undefined_where(~is_valid)


def gamma_side(
    a: Tensor,
    x: Tensor,
    excess: Tensor,
    is_upper: Tensor,
    weight: Callable[[Tensor], Tensor | float],
) -> Tensor:
    """The gamma distribution's mass on one side of x, over x times its density there.

    The excess is `x - a`. The mass at `x * exp(t)` counts `weight(t)` times.
    """
    length = widest = reach(ops.abs(excess), x)
    for _ in range(2):  # The upper side falls doubly exponentially, and so ends sooner.
        length = ops.log1p(negligible(x) / x + a / x * length)

    def integrand(t: Tensor, x: Tensor, excess: Tensor) -> Tensor:
        return ops.exp(-excess * t - x * expm1mx(t)) * weight(t)

    end = ops.where(is_upper, length, -widest)
    return negated_where(~is_upper, integral(integrand, gauss_legendre(x), end, x, excess))


def beta_tails(a: Tensor, b: Tensor, x: Tensor, y: Tensor) -> Tails:
    """Both sides of the beta distribution, where `x + y` is 1 and the smaller is trusted."""
    is_valid = (a > 0) & (b > 0) & (a + b < math.inf) & (x >= 0) & (y >= 0)
    coefficient = log_choose(a, b)
    log_mass, weight = log_binomial(a, b, x, y, coefficient), a / (a + b) * b
    is_mirrored = x > y
    a, b, x, y = (ops.where(is_mirrored, *pair) for pair in [(b, a), (a, b), (y, x), (x, y)])
    excess = b * x - a * y
    regular = _scaled(excess > 0, log_mass, weight * _beta_side(a, b, x, y, excess))
    is_series = is_valid & _is_series(a, b * x)
    small, other, near = (ops.where(is_series, each, 0.5) for each in (a, b, x))
    series = _beta_series(small, other, near, coefficient)
    tails = regular.with_ends(x == 0, y == 0).unless(is_series, series)
    return tails.mirrored(is_mirrored).undefined_where(~is_valid)


def _beta_side(a: Tensor, b: Tensor, x: Tensor, y: Tensor, excess: Tensor) -> Tensor:
    """The mass away from the mean, over `x * y` times the density, for x up to 1/2.

    The variable t is the distance from x in log odds.
    """
    total, is_upper, fall = a + b, excess > 0, negligible(x)
    # The exponent of the end that the integral runs towards, and x's distance from the other.
    own, other, distance = (ops.where(is_upper, *pair) for pair in [(b, a), (a, b), (x, y)])
    length = ops.minimum(
        reach(ops.abs(excess), total * x * y),
        (fall - total * ops.where(is_upper, ops.log(x), ops.log1p(-x))) / own,
    )
    for _ in range(2):
        length = ops.log1p(ops.expm1(fall / total + other / total * length) / distance)

    def integrand(t: Tensor, total: Tensor, x: Tensor, excess: Tensor) -> Tensor:
        growth = x * ops.expm1(t)
        near = x * small_expm1mx(t) + small_log1pmx(growth, terms=(2, 5))
        bend = ops.where(ops.abs(t) < 1 / 8, near, ops.log1p(growth) - x * t)
        return ops.exp(-excess * t - total * bend)

    end = negated_where(~is_upper, length)
    return negated_where(~is_upper, integral(integrand, gauss_legendre(x), end, total, x, excess))


def _beta_series(a: Tensor, b: Tensor, x: Tensor, coefficient: Tensor) -> Tails:
    scaled = b * x
    rest = nested_sum(
        lambda total, k: (x - scaled * (1 / k)) * (1 / (a + k) + total), by_precision(x, 25, 55), x
    )
    # Beside a large b, the power of x alone might underflow.
    unit = ops.stop_gradient(ops.maximum(b, 1))
    log, value = _series_side(a, x * unit, rest, coefficient - a * ops.log(unit))
    return Tails.from_log(log - ops.log1p(a / b), value * (b / (a + b)))


def _is_series(a: Tensor, x: Tensor) -> Tensor:
    return (a <= SMALL_SHAPE) & (x >= 0) & (x <= ops.maximum(a, NEAR_ZERO))


def _series_side(a: Tensor, x: Tensor, rest: Tensor, log_scale: Tensor) -> tuple[Tensor, Tensor]:
    """The logarithm and the value of `x**a * exp(log_scale) * (1 + a * rest)`."""
    log_factor = log_scale + ops.log1p(a * rest)
    return a * ops.log(x) + log_factor, x**a * ops.exp(log_factor)


def _scaled(is_upper: Tensor, log_scale: Tensor, ratio: Tensor) -> Tails:
    return Tails(is_upper, ops.exp(log_scale) * ratio, log_scale + ops.log(ratio))
