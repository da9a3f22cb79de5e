"""The scaled error function, and the standard normal distribution function and its inverse."""

from __future__ import annotations

import math

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special import coefficients
from tensorplay.special.series import (
    at_most,
    beyond,
    by_precision,
    exp_of_square,
    fitted,
    floats,
    magnitude,
    negated_where,
)
from tensorplay.special.tails import Tails


@builds_nodes
def erfcx(x: ArrayLike, /) -> Tensor:
    """The scaled complementary error function, `exp(x**2) * erfc(x)`.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        About `1 / (x * sqrt(pi))` for a large x, long after `erfc` has underflowed.
    """
    (x,) = floats(x)
    size = magnitude(x)
    right = _positive_erfcx(size)
    return ops.where(x < 0, 2 * exp_of_square(_bounded(size), 1) - right, right)


@builds_nodes
def ndtr(x: ArrayLike, /) -> Tensor:
    """The standard normal distribution function.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        The probability below x. `ndtr(-x)` is that above.
    """
    return normal_tails(*floats(x)).lower()


@builds_nodes
def ndtri(p: ArrayLike, /) -> Tensor:
    """The inverse of `ndtr`: the standard normal distribution's quantile.

    Parameters
    ----------
    p
        From 0 to 1.

    Returns
    -------
    Tensor
        Infinite at the two ends, and NaN beyond them.
    """
    (p,) = floats(p)
    tail = ops.where(p > 0.5, 1 - p, p)
    w = -ops.log(tail)
    factor = fitted((ops.log(at_most(w, 750)) - 3.47) / 3.15, coefficients.NDTRI)
    far = negated_where(p < 0.5, ops.sqrt(w) * factor)
    return ops.where(tail < 0.25, far, math.sqrt(2) * ops.erfinv(2 * p - 1))


@builds_nodes
def erfcinv(y: ArrayLike, /) -> Tensor:
    """The inverse of `erfc`, which keeps its digits for a tiny y.

    Parameters
    ----------
    y
        From 0 to 2.

    Returns
    -------
    Tensor
        Infinite at the two ends, and NaN beyond them.
    """
    (y,) = floats(y)
    return ndtri(y / 2) * -math.sqrt(0.5)


def normal_tails(x: Tensor) -> Tails:
    """Both sides of the standard normal distribution."""
    size = magnitude(x)
    bounded = _bounded(size)
    value = _positive_erfcx(bounded * math.sqrt(0.5)) / 2 * exp_of_square(bounded, -0.5)
    log = ops.log(_positive_erfcx(size * math.sqrt(0.5)) / 2) - size / 2 * size
    return Tails(x >= 0, value, log)


def _positive_erfcx(x: Tensor) -> Tensor:
    t = beyond(x, 0, 4)
    return (0.5 + (t + 1) / 2 * fitted(t, coefficients.ERFCX)) / (x + 0.5)


def _bounded(size: Tensor) -> Tensor:
    """No larger than it takes for the exponential of half its square to be out of range."""
    return at_most(size, by_precision(size, 15, 40))
