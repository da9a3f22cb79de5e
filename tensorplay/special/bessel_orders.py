"""Modified Bessel functions of any real order, which is differentiable too.

Each is an integral through its saddle point, and near 0 a series. The large exponent stays apart
until the end, so that a result in range comes from no factor out of range.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import holds_tensors
from tensorplay.special import coefficients
from tensorplay.special.entropy import exprel
from tensorplay.special.gamma_functions import rgamma
from tensorplay.special.quadrature import integral, midpoints, negligible, reach
from tensorplay.special.series import (
    at_most,
    by_precision,
    fitted,
    floats,
    is_odd,
    magnitude,
    negated_where,
    nested_sum,
    sin_pi,
)


class _Scaled(NamedTuple):
    """`factor * exp(exponent)`."""

    factor: Tensor
    exponent: Tensor

    def times_exp(self, x: Tensor | float) -> Tensor:
        # In two halves, since the exponential alone may be out of range.
        half = ops.exp((self.exponent + x) / 2)
        return self.factor * half * half


@builds_nodes
def iv(v: ArrayLike, x: ArrayLike, /) -> Tensor:
    """The modified Bessel function of the first kind.

    Parameters
    ----------
    v
        The order: any real number. It is differentiable.
    x
        Any real number if the order is whole, and otherwise one that is not negative.

    Returns
    -------
    Tensor
        NaN where the value is not real. At x = 0, for an order that is not negative, its slope in x
        is that from the right.
    """
    return _first_kind(v, x, is_scaled=False)


@builds_nodes
def ive(v: ArrayLike, x: ArrayLike, /) -> Tensor:
    """`iv(v, x) * exp(-abs(x))`, which does not overflow for a large x.

    Parameters
    ----------
    v
        The order: any real number. It is differentiable.
    x
        Any real number if the order is whole, and otherwise one that is not negative.

    Returns
    -------
    Tensor
        NaN where the value is not real. At x = 0, for an order that is not negative, its slope in x
        is that from the right. So it is -1 for order 0, where `i0e` has 0.
    """
    return _first_kind(v, x, is_scaled=True)


@builds_nodes
def kv(v: ArrayLike, x: ArrayLike, /) -> Tensor:
    """The modified Bessel function of the second kind, as in Matérn's covariance.

    Parameters
    ----------
    v
        The order: any real number. It is differentiable.
    x
        Numbers that are not negative. Others give NaN.

    Returns
    -------
    Tensor
        Infinite at x = 0, where its slopes are 0.
    """
    return _second_kind(*floats(v, x), is_scaled=False)


@builds_nodes
def kve(v: ArrayLike, x: ArrayLike, /) -> Tensor:
    """`kv(v, x) * exp(x)`, which does not underflow for a large x.

    Parameters
    ----------
    v
        The order: any real number. It is differentiable.
    x
        Numbers that are not negative. Others give NaN.

    Returns
    -------
    Tensor
        Infinite at x = 0, where its slopes are 0.
    """
    return _second_kind(*floats(v, x), is_scaled=True)


def _first_kind(given: ArrayLike, point: ArrayLike, *, is_scaled: bool) -> Tensor:
    v, x = floats(given, point)
    order, size = magnitude(v), magnitude(x)
    # Within this radius the integral through the saddle point is not all of the function.
    radius = negligible(x) / 2 + 1
    is_series = ops.hypot(order, size) < radius
    near = _i_series(ops.where(order < radius, order, 0), ops.where(is_series, size, 1))
    far = _i_integral(order, ops.maximum(size, np.finfo(x.dtype).tiny))
    if is_scaled:
        value = ops.where(is_series, near * ops.exp(-size), far.times_exp(0))
    else:
        value = ops.where(is_series, near, far.times_exp(size))
    if holds_tensors(given) or np.any(np.asarray(given) < 0):
        sine = sin_pi(order)
        other = _k_scaled(order, size).times_exp(-2 * size if is_scaled else -size)
        other = ops.where(size == 0, math.inf, other)
        is_added = (v < 0) & ~((sine == 0) & ops.isinf(other))
        value += ops.where(is_added, 2 / math.pi * sine * other, 0)
    value = ops.where(ops.isinf(x) & ops.isfinite(v), 0 if is_scaled else math.inf, value)
    value = negated_where((x < 0) & is_odd(v), value)
    return ops.undefined_where((x < 0) & (v != ops.round(v)), value)


def _second_kind(v: Tensor, x: Tensor, *, is_scaled: bool) -> Tensor:
    value = _k_scaled(magnitude(v), x).times_exp(0 if is_scaled else -x)
    value = ops.where(x == 0, math.inf, ops.where(x == math.inf, 0, value))
    return ops.undefined_where(ops.isnan(v), value)


def _i_series(v: Tensor, x: Tensor) -> Tensor:
    square = x * x / 4
    rest = nested_sum(
        lambda total, k: (1 + total) * square * (1 / (k * (v + k))), by_precision(x, 20, 40), v, x
    )
    return (x / 2) ** v * (rgamma(v + 1) * (1 + rest))


def _i_integral(v: Tensor, x: Tensor) -> _Scaled:
    """`ive` by Schläfli's integral, along the line through the saddle point."""
    radius = ops.hypot(v, x)

    def integrand(angle: Tensor, v: Tensor, radius: Tensor) -> Tensor:
        return ops.exp(-2 * ops.sin(angle / 2) ** 2 * radius) * ops.cos(
            v * (angle - ops.sin(angle))
        )

    end = 2 * ops.asin(ops.sqrt(at_most(negligible(x) / 2 / radius, 1)))
    total = integral(integrand, midpoints(by_precision(x, 16, 24)), end, v, radius)
    return _Scaled(total / math.pi, -_saddle_height(v, x))


def _saddle_height(v: Tensor, x: Tensor) -> Tensor:
    """The largest value of `v * t - x * (cosh(t) - 1)`."""
    return v * (ops.asinh(v / x) - v / (ops.hypot(v, x) + x))


def _k_scaled(v: Tensor, x: Tensor) -> _Scaled:
    """`kve`, for an order that is not negative."""
    is_tiny = x < by_precision(x, 5e-5, 1e-9)
    near, far = _k_limit(v, x), _k_integral(v, x)
    return _Scaled(*(ops.where(is_tiny, *pair) for pair in zip(near, far, strict=True)))


def _k_integral(v: Tensor, x: Tensor) -> _Scaled:
    """The integral of `cosh(v t) exp(-x (cosh(t) - 1))` from 0 on."""
    radius, peak = ops.hypot(v, x), ops.asinh(v / x)
    start = ops.stop_gradient(ops.maximum(peak - reach(0, radius), 0))
    end = peak + 2 * ops.asinh(ops.sqrt(negligible(x) / 2 / radius))
    height = ops.stop_gradient(_saddle_height(v, x))

    def integrand(offset: Tensor, v: Tensor, x: Tensor, start: Tensor, height: Tensor) -> Tensor:
        t = start + offset
        rise = v * t
        return ops.exp(rise - 2 * ops.sinh(t / 2) ** 2 * x - height) * (1 + ops.exp(-2 * rise))

    rule = midpoints(by_precision(x, 48, 112))
    return _Scaled(integral(integrand, rule, end - start, v, x, start, height) / 2, height)


def _k_limit(v: Tensor, x: Tensor) -> _Scaled:
    """The terms in `x**-v` and `x**v`, in a form whose poles at order 0 have cancelled.

    The series is cut off long before it converges near order 1, where the second term is nothing.
    """
    logarithm = math.log(2) - ops.log(x)
    width = logarithm + fitted(at_most(v, 1) ** 2, coefficients.ODD_GAMMALN)
    return _Scaled(width * exprel(-2 * v * width), ops.gammaln(1 + v) + v * logarithm + x)
