"""Continuous distributions that are made from gamma variables."""

from __future__ import annotations

import math

import numpy as np

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type
from tensorplay.special.incomplete import beta_tails, gamma_tails
from tensorplay.special.series import at_most, magnitude
from tensorplay.special.stirling import (
    LOG_ROOT_TWO_PI,
    log_beta_density,
    log_gamma_density,
    log_rising,
)
from tensorplay.special.tails import Tails
from tensorplay.stats.elementary import log1p_square
from tensorplay.stats.families import Continuous, Law, standardised


@Continuous
def gamma(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """The gamma distribution.

    Parameters
    ----------
    x
        The points.
    a
        The shape, which is positive.
    loc, scale
        The start of the support, and the reciprocal of the rate.
    """
    points, z, (a,) = standardised(x, loc, scale, a)
    return Law(points.between(0), a > 0, lambda: log_gamma_density(a, z), lambda: gamma_tails(a, z))


@Continuous
def invgamma(x: ArrayLike, a: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """The distribution of the reciprocal of a gamma variable.

    Parameters
    ----------
    x
        The points.
    a
        The shape, which is positive.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, (a,) = standardised(x, loc, scale, a)
    return Law(
        points.between(0),
        a > 0,
        lambda: ops.where(
            1 / z == math.inf, -math.inf, log_gamma_density(a, 1 / z) - 2 * ops.log(z)
        ),
        lambda: gamma_tails(a, 1 / z).mirrored(),
    )


@Continuous
def chi2(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """The chi-squared distribution.

    Parameters
    ----------
    x
        The points.
    df
        The degrees of freedom, which are positive.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, (df,) = standardised(x, loc, scale, df)
    return Law(
        points.between(0),
        df > 0,
        lambda: log_gamma_density(df / 2, z / 2) - math.log(2),
        lambda: gamma_tails(df / 2, z / 2),
    )


@Continuous
def beta(x: ArrayLike, a: ArrayLike, b: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """The beta distribution, whose standard form lies from 0 to 1.

    Parameters
    ----------
    x
        The points.
    a, b
        The shapes, which are positive.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, (a, b) = standardised(x, loc, scale, a, b)
    return Law(
        points.between(0, 1),
        (a > 0) & (b > 0),
        lambda: log_beta_density(a, b, z, 1 - z),
        lambda: beta_tails(a, b, z, 1 - z),
    )


@Continuous
def f(
    x: ArrayLike, dfn: ArrayLike, dfd: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1
) -> Law:
    """The F distribution of a ratio of variances.

    Parameters
    ----------
    x
        The points.
    dfn, dfd
        The degrees of freedom of the numerator and the denominator, which are positive.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, (dfn, dfd) = standardised(x, loc, scale, dfn, dfd)
    odds = dfn / dfd * z
    share, rest = _shares(odds)
    return Law(
        points.between(0),
        (dfn > 0) & (dfd > 0),
        lambda: (
            log_beta_density(dfn / 2, dfd / 2, share, rest)
            + ops.log(dfn / dfd)
            - 2 * ops.log1p(odds)
        ),
        lambda: beta_tails(dfn / 2, dfd / 2, share, rest),
    )


@Continuous
def t(x: ArrayLike, df: ArrayLike, loc: ArrayLike = 0, scale: ArrayLike = 1) -> Law:
    """Student's t distribution.

    Parameters
    ----------
    x
        The points.
    df
        The degrees of freedom, which are positive and may be infinite.
    loc, scale
        Shift and stretch the standard form, as `(x - loc) / scale`.
    """
    points, z, (df,) = standardised(x, loc, scale, df)
    # With more, it is the normal distribution to within rounding.
    half = at_most(df, 1e4 / float(np.finfo(z.dtype).eps)) / 2
    ratio = z / ops.sqrt(2 * half)
    log_peak = log_rising(half, as_type(0.5, z.dtype)) - ops.log(half) / 2 - LOG_ROOT_TWO_PI
    return Law(
        points,
        df > 0,
        lambda: log_peak - (half + 0.5) * log1p_square(ratio),
        lambda: _student_tails(half, z, ratio, log_peak),
    )


def _student_tails(half: Tensor, z: Tensor, ratio: Tensor, log_peak: Tensor) -> Tails:
    share, rest = _shares(ratio * ratio)
    both = beta_tails(half, as_type(0.5, z.dtype), rest, share)
    outer = Tails(z >= 0, both.lower() / 2, both.log_lower() - math.log(2))
    # Squaring has lost the slope at 0, so there the density's own series is integrated.
    fall = (half + 0.5) * ratio * ratio
    series = 1 - fall / 3 + fall * (fall + ratio * ratio) / 10
    inner = Tails.from_value(z >= 0, 0.5 - magnitude(z) * ops.exp(log_peak) * series)
    return outer.unless(fall < float(np.finfo(z.dtype).eps) ** 0.5, inner)


def _shares(odds: Tensor) -> tuple[Tensor, Tensor]:
    """The chance with these odds, and its complement."""
    rest = 1 / (1 + odds)
    return ops.where(odds > 1, 1 - rest, odds * rest), rest
