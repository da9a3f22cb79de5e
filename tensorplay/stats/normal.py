"""The normal distribution, and those that are made from it."""

from __future__ import annotations

import math

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special.bessel import i0, i0e
from tensorplay.special.error_functions import normal_tails
from tensorplay.special.stirling import LOG_ROOT_TWO_PI
from tensorplay.special.tails import Tails
from tensorplay.stats.families import Continuous, Density, Law, standardised


@Continuous
def norm(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """The normal distribution.

    Parameters
    ----------
    x
        The points.
    loc, scale
        The mean and the standard deviation.
    """
    points, z, _ = standardised(x, loc, scale)
    return Law(points, True, lambda: _log_normal(z), lambda: normal_tails(z))


@Continuous
def lognorm(x: ArrayLike, s: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """The log-normal distribution.

    Parameters
    ----------
    x
        The points.
    s
        The standard deviation of the logarithm.
    loc, scale
        The start of the support, and the exponential of the logarithm's mean.
    """
    points, z, (s,) = standardised(x, loc, scale, s)
    logarithm = ops.log(z)
    return Law(
        points.between(0),
        s > 0,
        lambda: ops.where(z == 0, -math.inf, _log_normal(logarithm / s) - logarithm - ops.log(s)),
        lambda: normal_tails(logarithm / s),
    )


@Continuous
def halfnorm(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """The distribution of the absolute value of a normal variable.

    Parameters
    ----------
    x
        The points.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, _ = standardised(x, loc, scale)

    def tails() -> Tails:
        is_upper, whole = z > 1, normal_tails(z)
        near = Tails.from_value(is_upper, ops.erf(z * math.sqrt(0.5)))
        return near.unless(is_upper, Tails(is_upper, 2 * whole.value, whole.log + math.log(2)))

    return Law(points.between(0), True, lambda: _log_normal(z) + math.log(2), tails)


@Continuous
def truncnorm(
    x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Law:
    """The normal distribution, cut to an interval.

    Parameters
    ----------
    x
        The points.
    a, b
        The ends, in standard deviations from `loc`. Either may be infinite.
    loc, scale
        The mean and the standard deviation before the cut.
    """
    points, z, (a, b) = standardised(x, loc, scale, a, b)
    total = _log_mass(a, b)

    def tails() -> Tails:
        below, above = _log_mass(a, z), _log_mass(z, b)
        log = ops.where(above < below, above, below) - total
        return Tails(above < below, ops.exp(log), log)

    return Law(points.between(a, b), a < b, lambda: _log_normal(z) - total, tails)


@Density
def skewnorm(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """The skew-normal distribution.

    Parameters
    ----------
    x
        The points.
    a
        The skew: any finite number.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, (a,) = standardised(x, loc, scale, a)
    return Law(
        points,
        ops.isfinite(a),
        lambda: _log_normal(z) + normal_tails(a * z).log_lower() + math.log(2),
    )


@Density
def vonmises(x: ArrayLike, kappa: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """Von Mises' distribution of angles, whose density repeats in every turn.

    Parameters
    ----------
    x
        The points.
    kappa
        The concentration, which is not negative.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, (kappa,) = standardised(x, loc, scale, kappa)
    # `i0e` has a kink at 0.
    normaliser = ops.where(kappa < 1, ops.log(i0(kappa)) - kappa, ops.log(i0e(kappa)))
    normaliser += math.log(2 * math.pi)
    return Law(points, kappa >= 0, lambda: -2 * kappa * ops.sin(z / 2) ** 2 - normaliser)


def _log_normal(z: Tensor) -> Tensor:
    return -z / 2 * z - LOG_ROOT_TWO_PI


def _log_mass(a: Tensor, b: Tensor) -> Tensor:
    """The logarithm of the standard normal distribution's mass from a to b."""
    # By symmetry, the interval can lie mostly on the left.
    low, high = ops.where(a > -b, -b, a), ops.where(a > -b, -a, b)
    top = ops.log_ndtr(high)
    share = ops.where(low == -math.inf, 1, -ops.expm1(ops.log_ndtr(low) - top))
    errors = [
        ops.where(ops.isinf(x), ops.sign(x), ops.erf(x * math.sqrt(0.5))) for x in (low, high)
    ]
    return ops.where(high < -0.5, top + ops.log(share), ops.log((errors[1] - errors[0]) / 2))
