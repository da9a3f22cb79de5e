"""The windows that taper a signal, and the Bessel function that Kaiser's is made of."""

from __future__ import annotations

import math

from tensorplay.arrays.arguments import as_size, converted, larger
from tensorplay.graph.aliases import ArrayLike, SizeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT64
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special.bessel import i0

__all__ = ["bartlett", "blackman", "hamming", "hanning", "i0", "kaiser"]


def _across(points: SizeLike) -> Tensor:
    """Evenly spaced from -1 to 1. A single point is at 0."""
    count = larger(as_size(points), 0)
    return (2 * ops.iota(shape=(count,)) + 1 - count) / larger(count - 1, 1)


@builds_nodes
def bartlett(M: SizeLike) -> Tensor:
    """The triangular window.

    Parameters
    ----------
    M
        The number of points.

    Returns
    -------
    Tensor
        float64, with zeros at its ends.
    """
    return 1 - ops.abs(_across(M))


@builds_nodes
def blackman(M: SizeLike) -> Tensor:
    """Blackman's window, of three cosine terms.

    Parameters
    ----------
    M
        The number of points.

    Returns
    -------
    Tensor
        float64.
    """
    angles = math.pi * _across(M)
    return 0.42 + 0.5 * ops.cos(angles) + 0.08 * ops.cos(2 * angles)


@builds_nodes
def hamming(M: SizeLike) -> Tensor:
    """Hamming's window, a raised cosine that ends at 0.08.

    Parameters
    ----------
    M
        The number of points.

    Returns
    -------
    Tensor
        float64.
    """
    return 0.54 + 0.46 * ops.cos(math.pi * _across(M))


@builds_nodes
def hanning(M: SizeLike) -> Tensor:
    """Hann's window, a raised cosine that ends at 0.

    Parameters
    ----------
    M
        The number of points.

    Returns
    -------
    Tensor
        float64.
    """
    return 0.5 + 0.5 * ops.cos(math.pi * _across(M))


@builds_nodes
def kaiser(M: SizeLike, beta: ArrayLike) -> Tensor:
    """Kaiser's window.

    Parameters
    ----------
    M
        The number of points.
    beta
        Its shape: 0 is flat, and larger values are narrower. The result is differentiable in it.

    Returns
    -------
    Tensor
        float64.
    """
    beta = converted(beta, FLOAT64)
    return i0(beta * ops.sqrt(1 - _across(M) ** 2)) / i0(beta)
