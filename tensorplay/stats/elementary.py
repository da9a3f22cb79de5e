"""Continuous distributions whose distribution functions are elementary."""

from __future__ import annotations

import math

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special.entropy import exprel
from tensorplay.special.series import magnitude
from tensorplay.special.tails import Tails
from tensorplay.stats.families import Continuous, Law, standardised


@Continuous
def uniform(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """The uniform distribution.

    Its density is flat, and so has a gradient only in `scale`.

    Parameters
    ----------
    x
        The points.
    loc, scale
        The start of the interval, and its length.
    """
    points, z, _ = standardised(x, loc, scale)
    return Law(
        points.between(0, 1),
        True,
        lambda: ops.filled_like(z, 0),
        lambda: Tails.from_value(z > 0.5, ops.where(z > 0.5, 1 - z, z)),
    )


@Continuous
def expon(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """The exponential distribution.

    Parameters
    ----------
    x
        The points.
    loc, scale
        The start of the support, and the reciprocal of the rate.
    """
    points, z, _ = standardised(x, loc, scale)
    return Law(points.between(0), True, lambda: -z, lambda: Tails.from_log(-z).mirrored())


@Continuous
def laplace(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """Laplace's distribution, which is exponential on both sides.

    Its density has a kink at `loc`, where the slope is 0.

    Parameters
    ----------
    x
        The points.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, _ = standardised(x, loc, scale)
    log = -magnitude(z) - math.log(2)
    return Law(
        points, True, lambda: -ops.abs(z) - math.log(2), lambda: Tails(z >= 0, ops.exp(log), log)
    )


@Continuous
def logistic(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """The logistic distribution.

    Parameters
    ----------
    x
        The points.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, _ = standardised(x, loc, scale)
    size = magnitude(z)
    return Law(
        points,
        True,
        lambda: -size - 2 * ops.softplus(-size),
        lambda: Tails(z >= 0, ops.sigmoid(-size), -ops.softplus(size)),
    )


@Continuous
def cauchy(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """Cauchy's distribution.

    Parameters
    ----------
    x
        The points.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, _ = standardised(x, loc, scale)
    return Law(
        points,
        True,
        lambda: -log1p_square(z) - math.log(math.pi),
        lambda: Tails.from_value(z >= 0, ops.atan2(1, magnitude(z)) / math.pi),
    )


@Continuous
def halfcauchy(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """The distribution of the absolute value of a Cauchy variable.

    Parameters
    ----------
    x
        The points.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, _ = standardised(x, loc, scale)
    return Law(
        points.between(0),
        True,
        lambda: -log1p_square(z) - math.log(math.pi / 2),
        lambda: Tails.from_value(z > 1, ops.atan(ops.where(z > 1, 1 / z, z)) * (2 / math.pi)),
    )


@Continuous
def gumbel_r(x: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """Gumbel's distribution of a largest value.

    Parameters
    ----------
    x
        The points.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, _ = standardised(x, loc, scale)
    return Law(points, True, lambda: -z - ops.exp(-z), lambda: _of_hazard(ops.exp(-z), -z))


@Continuous
def weibull_min(x: ArrayLike, c: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """Weibull's distribution.

    Parameters
    ----------
    x
        The points.
    c
        The shape, which is positive.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, (c,) = standardised(x, loc, scale, c)
    return Law(
        points.between(0),
        c > 0,
        lambda: ops.log(c) + ops.xlogy(c - 1, z) - z**c,
        lambda: _of_hazard(z**c, c * ops.log(z)).mirrored(),
    )


@Continuous
def pareto(x: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """Pareto's distribution, whose standard form starts at 1.

    Parameters
    ----------
    x
        The points.
    b
        The exponent of the tail, which is positive.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, (b,) = standardised(x, loc, scale, b)
    return Law(
        points.between(1),
        b > 0,
        lambda: ops.log(b) - (b + 1) * ops.log(z),
        lambda: Tails.from_log(-b * ops.log(z)).mirrored(),
    )


def log1p_square(z: Tensor) -> Tensor:
    """`log(1 + z**2)`, also where the square would overflow."""
    return ops.where(ops.abs(z) > 1e9, 2 * ops.log(ops.abs(z)), ops.log1p(z * z))


def _of_hazard(hazard: Tensor, log_hazard: Tensor) -> Tails:
    """A lower side of `exp(-hazard)`. The upper has a logarithm where the hazard underflows."""
    tails = Tails.from_log(-hazard)
    log = ops.where(tails.is_upper, log_hazard + ops.log(exprel(-hazard)), -hazard)
    return Tails(tails.is_upper, tails.value, log)
