"""Integrals by a fixed rule, as a sum along a further axis.

The integrands here have one peak, and each element's interval is fitted to the width of its own.
So one rule serves parameters of every size, where series and continued fractions need ever more
terms. The ends lie where the integrand no longer matters, and so are not differentiated.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorplay import arrays
from tensorplay.graph.dtypes import Array
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special import coefficients
from tensorplay.special.series import by_precision


class Rule(NamedTuple):
    """Nodes between 0 and 1, and their weights."""

    nodes: Array
    weights: Array


def gauss_legendre(x: Tensor) -> Rule:
    """For an integrand that has not died away at an end, with enough nodes for x's precision."""
    tables = (coefficients.GAUSS_NODES, coefficients.GAUSS_WEIGHTS)
    return Rule(*(np.array(table[x.dtype.name]) for table in tables))


def midpoints(count: int) -> Rule:
    """For an integrand that at each end has died away, or is even. It needs fewer nodes."""
    return Rule((np.arange(count) + 0.5) / count, np.full(count, 1 / count))


def integral(
    integrand: Callable[..., Tensor], rule: Rule, length: Tensor, *operands: Tensor
) -> Tensor:
    """The integral of `integrand(t, *operands)` from 0 to `length`, element by element."""
    length = ops.stop_gradient(length)
    nodes, weights = (each.astype(length.dtype) for each in rule)
    values = integrand(length[..., None] * nodes, *(x[..., None] for x in operands))
    return length * arrays.sum(values * weights, axis=-1)


def negligible(x: Tensor) -> float:
    """The fall in an integrand's logarithm after which it no longer matters, in x's precision."""
    return by_precision(x, 21, 42)


def reach(slope: Tensor | float, curvature: Tensor) -> Tensor:
    """A t just beyond that at which `slope * t + curvature * (expm1(-t) + t)` is `negligible`.

    The bracket is at least `t**2 / (2 + t)`, which makes the equation quadratic.
    """
    fall = negligible(curvature)
    half = slope - fall / 2
    return 2 * fall / (half + ops.hypot(half, ops.sqrt(slope + curvature) * (2 * fall) ** 0.5))
