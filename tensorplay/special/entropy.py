"""Products and quotients with logarithms and exponentials, which have limits at 0."""

from __future__ import annotations

import math

import numpy as np

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special.series import at_most, by_precision, deviance, floats, polynomial


@builds_nodes
def xlog1py(x: ArrayLike, y: ArrayLike, /) -> Tensor:
    """`x * log1p(y)`, and 0 where x is 0.

    Parameters
    ----------
    x, y
        Real numbers.

    Returns
    -------
    Tensor
        NaN wherever y is. Where x is 0 its slope in y is 0, and so is that in x if the logarithm is
        not finite.
    """
    x, y = floats(x, y)
    return x * ops.log1p(ops.where((x == 0) & ((y <= -1) | (y == math.inf)), 0, y))


@builds_nodes
def log_expit(x: ArrayLike, /) -> Tensor:
    """The logarithm of the logistic function.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        `-log(1 + exp(-x))`, with its digits in both tails.
    """
    (x,) = floats(x)
    return -ops.softplus(-x)


@builds_nodes
def exprel(x: ArrayLike, /) -> Tensor:
    """`expm1(x) / x`, which is smooth through 0.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        1 at 0.
    """
    (x,) = floats(x)
    near = polynomial(x, (1 / math.factorial(k) for k in range(1, by_precision(x, 13, 21))))
    bounded = at_most(x, 1000)
    return ops.where(ops.abs(x) < 1, near, ops.expm1(bounded) / bounded)


@builds_nodes
def entr(x: ArrayLike, /) -> Tensor:
    """`-x * log(x)`, a term of the entropy.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        0 at 0, and -inf below. Its slope is 0 there, so an impossible outcome adds no NaN.
    """
    (x,) = floats(x)
    return ops.where(x < 0, -math.inf, ops.where(x == 0, 0, -x * ops.log(x)))


@builds_nodes
def rel_entr(x: ArrayLike, y: ArrayLike, /) -> Tensor:
    """`x * log(x / y)`, a term of the relative entropy.

    Parameters
    ----------
    x, y
        Real numbers.

    Returns
    -------
    Tensor
        0 where x is 0, and inf where either is negative or y alone is 0. Its slopes are 0 there.
    """
    x, y = floats(x, y)
    ratio = x / y
    is_near = (ratio > 0.5) & (ratio < 2)
    logarithm = ops.where(is_near, ops.log1p((x - y) / y), ops.log(ratio))
    logarithm = ops.where(_is_extreme(ratio), ops.log(x) - ops.log(y), logarithm)
    return _at_edges(x, y, x * logarithm, 0)


@builds_nodes
def kl_div(x: ArrayLike, y: ArrayLike, /) -> Tensor:
    """`x * log(x / y) - x + y`, a term of the divergence between weights that need not sum to 1.

    Parameters
    ----------
    x, y
        Real numbers. It keeps its digits where they nearly agree.

    Returns
    -------
    Tensor
        y where x is 0, with the slope 0 in x and 1 in y. It is inf, with slopes 0, where either is
        negative or y alone is 0.
    """
    x, y = floats(x, y)
    far = x * (ops.log(x) - ops.log(y) - 1) + y
    return _at_edges(x, y, ops.where(_is_extreme(x / y), far, deviance(x, y, y - x)), y)


def _is_extreme(ratio: Tensor) -> Tensor:
    """Whether a quotient, or a derivative's square of it, may be out of range."""
    large = float(np.finfo(ratio.dtype).max) ** 0.25
    return (ratio > large) | (ratio < 1 / large)


def _at_edges(x: Tensor, y: Tensor, regular: Tensor, at_zero: Tensor | float) -> Tensor:
    is_edge = ops.minimum(x, y) <= 0
    edge = ops.where((x == 0) & (y >= 0), at_zero, ops.filled_like(x, math.inf))
    return ops.where(is_edge, edge, regular)
