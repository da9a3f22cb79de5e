"""The gamma function, and its products and quotients."""

from __future__ import annotations

import math

from tensorplay import arrays
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special.series import (
    at_most,
    by_precision,
    floats,
    is_odd,
    negated_where,
    sin_pi,
)
from tensorplay.special.stirling import LOG_ROOT_TWO_PI, log_beta, stirling_error, stirling_start


@builds_nodes
def gamma(x: ArrayLike, /) -> Tensor:
    """The gamma function, which is `(x - 1)!` at a whole number.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        Infinite at 0, and NaN at a negative whole number.
    """
    (x,) = floats(x)
    core = _gamma_away_from_poles(x, is_inverted=x <= -0.5)
    reflected = -math.pi / (x * sin_pi(x)) * core
    value = ops.where(ops.abs(x) < 0.5, core / x, ops.where(x < 0, reflected, core))
    return ops.undefined_where(_is_negative_whole(x), value)


@builds_nodes
def rgamma(x: ArrayLike, /) -> Tensor:
    """`1 / gamma(x)`, which is smooth everywhere.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        0 at the poles of `gamma`.
    """
    (x,) = floats(x)
    core = _gamma_away_from_poles(x, is_inverted=x > -0.5)
    reflected = ops.where(
        _is_negative_whole(x) & ops.isinf(core), 0, x * sin_pi(x) / -math.pi * core
    )
    return ops.where(ops.abs(x) < 0.5, core * x, ops.where(x < 0, reflected, core))


@builds_nodes
def gammasgn(x: ArrayLike, /) -> Tensor:
    """The sign of `gamma(x)`, which `gammaln` leaves out.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        1 or -1, and NaN where `gamma` is. It has no gradient, since it changes only by jumps.
    """
    (x,) = floats(x)
    sign = negated_where(_has_negative_gamma(x), ops.filled_like(x, 1))
    return ops.where(_is_negative_whole(x) | ops.isnan(x), math.nan, sign)


@builds_nodes
def betaln(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The logarithm of the absolute value of `beta(a, b)`.

    Parameters
    ----------
    a, b
        Real numbers. If both are positive, it keeps its digits however much they differ.

    Returns
    -------
    Tensor
        `gammaln(a) + gammaln(b) - gammaln(a + b)`.
    """
    a, b = floats(a, b)
    plain = ops.gammaln(a) + ops.gammaln(b) - ops.gammaln(a + b)
    positive = ops.where(ops.isinf(a) | ops.isinf(b), -math.inf, log_beta(a, b))
    return ops.where((a > 0) & (b > 0), positive, plain)


@builds_nodes
def beta(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The beta function.

    Parameters
    ----------
    a, b
        Real numbers.

    Returns
    -------
    Tensor
        `gamma(a) * gamma(b) / gamma(a + b)`, also where those overflow.
    """
    a, b = floats(a, b)
    is_negative = _has_negative_gamma(a) ^ _has_negative_gamma(b) ^ _has_negative_gamma(a + b)
    return negated_where(is_negative, ops.exp(betaln(a, b)))


@builds_nodes
def multigammaln(a: ArrayLike, d: int) -> Tensor:
    """The logarithm of the multivariate gamma function, which normalises Wishart's density.

    Parameters
    ----------
    a
        Numbers above `(d - 1) / 2`. Others give NaN.
    d
        The dimension, a positive int.

    Returns
    -------
    Tensor
        Of the shape of a.
    """
    (a,), count = floats(a), as_integer(d, "the dimension")
    if count < 1:
        raise ArgumentError(f"the dimension must be positive, not {count}")
    terms = ops.gammaln(a[..., None] - arrays.arange(count, dtype=a.dtype) / 2)
    total = arrays.sum(terms, axis=-1) + count * (count - 1) / 4 * math.log(math.pi)
    return ops.undefined_where(a <= (count - 1) / 2, total)


@builds_nodes
def polygamma(n: int, x: ArrayLike) -> Tensor:
    """A derivative of `digamma`.

    Parameters
    ----------
    n
        Its order: a Python int that is not negative. 0 gives `digamma` itself.
    x
        Real numbers.

    Returns
    -------
    Tensor
        Of x's shape. Its slope is `polygamma(n + 1, x)`.
    """
    order = as_integer(n, "the order")
    if order < 0:
        raise ArgumentError(f"the order cannot be negative, as {order} is")
    return ops.polygamma(x, order=order) if order else ops.digamma(x)


def _gamma_away_from_poles(x: Tensor, is_inverted: Tensor) -> Tensor:
    """The gamma function of `1 + x` near 0 and of `abs(x)` elsewhere, or its reciprocal."""
    size = ops.where(ops.abs(x) < 0.5, 1 + x, at_most(ops.abs(x), by_precision(x, 40, 200)))
    logarithm = negated_where(is_inverted, ops.gammaln(size))
    # The exponential would magnify the rounding of a large logarithm. Stirling's formula does not,
    # and its square root stays in range.
    root = size ** negated_where(is_inverted, size / 2 - 0.25)
    root *= ops.exp(negated_where(is_inverted, -size / 2))
    rest = ops.exp(negated_where(is_inverted, LOG_ROOT_TWO_PI + stirling_error(size)))
    value = ops.where(size < stirling_start(x), ops.exp(logarithm), root * rest * root)
    value = ops.where((size == ops.round(size)) & ~is_inverted, ops.round(value), value)
    # The last factor is 1, and gives the derivatives by way of `digamma`.
    return ops.stop_gradient(value) * ops.exp(logarithm - ops.stop_gradient(logarithm))


def _is_negative_whole(x: Tensor) -> Tensor:
    return (x < 0) & (x == ops.floor(x))


def _has_negative_gamma(x: Tensor) -> Tensor:
    return ops.signbit(x) & ((x == 0) | is_odd(ops.floor(x)))
