"""Initial values, as float32 arrays. A weight's last two axes are (in, out).

Each draw follows from the seed and from how many came before it in the graph. So a program starts
from the same weights each time, and on each rank, until `seed` says otherwise.
"""

from __future__ import annotations

import math
from contextvars import ContextVar
from typing import Any

import numpy as np

from tensorplay.graph.aliases import ShapeLike
from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import FLOAT32, Array
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.graph import next_number
from tensorplay.graph.shapes import as_integer, as_shape, is_known

__all__ = [
    "constant",
    "kaiming_normal",
    "kaiming_uniform",
    "normal",
    "ones",
    "orthogonal",
    "seed",
    "truncated_normal",
    "uniform",
    "xavier_normal",
    "xavier_uniform",
    "zeros",
]

_seed: ContextVar[int] = ContextVar("seed", default=0)


def seed(value: int | None) -> None:
    """Seed the initial values that are drawn from now on. Until it is called, the seed is 0.

    Parameters
    ----------
    value
        An integer that is not negative, or None for fresh entropy.
    """
    if value is not None and as_integer(value, "the seed") < 0:
        raise ArgumentError(f"the seed must be at least 0, not {value}")
    _seed.set(int(np.random.SeedSequence(value).entropy))  # type: ignore[arg-type]


def constant(shape: ShapeLike, value: float) -> Array:
    """One number everywhere.

    Parameters
    ----------
    shape
        Known sizes.
    value
        The number.

    Returns
    -------
    array
        float32.
    """
    return np.full(_sizes(shape), value, FLOAT32)


def zeros(shape: ShapeLike) -> Array:
    """0 everywhere.

    Parameters
    ----------
    shape
        Known sizes.

    Returns
    -------
    array
        float32.
    """
    return constant(shape, 0)


def ones(shape: ShapeLike) -> Array:
    """1 everywhere.

    Parameters
    ----------
    shape
        Known sizes.

    Returns
    -------
    array
        float32.
    """
    return constant(shape, 1)


def uniform(shape: ShapeLike, low: float = 0, high: float = 1) -> Array:
    """Uniform draws between two bounds.

    Parameters
    ----------
    shape
        Known sizes.
    low, high
        The bounds.

    Returns
    -------
    array
        float32, drawn now and not in each run.
    """
    return np.asarray(_generator().random(_sizes(shape), np.float32) * (high - low) + low, FLOAT32)


def normal(shape: ShapeLike, mean: float = 0, std: float = 1) -> Array:
    """Normal draws.

    Parameters
    ----------
    shape
        Known sizes.
    mean, std
        The mean and the standard deviation.

    Returns
    -------
    array
        float32, drawn now and not in each run.
    """
    return np.asarray(_generator().standard_normal(_sizes(shape), np.float32) * std + mean, FLOAT32)


def truncated_normal(shape: ShapeLike, mean: float = 0, std: float = 1) -> Array:
    """Normal draws that lie within two `std` of the mean.

    Parameters
    ----------
    shape
        Known sizes.
    mean, std
        Those of the distribution before it is cut. The draws' own deviation is 0.88 of `std`.

    Returns
    -------
    array
        float32.
    """
    import scipy.special

    tail = float(scipy.special.ndtr(-2))
    return np.asarray(scipy.special.ndtri(uniform(shape, tail, 1 - tail)) * std + mean, FLOAT32)


def xavier_uniform(shape: ShapeLike, gain: float = 1) -> Array:
    """Uniform draws with the variance `2 * gain**2 / (fan in + fan out)`.

    Parameters
    ----------
    shape
        (..., in, out). The fans are those last two sizes, each times all the sizes before them.
    gain
        A factor for the draws.

    Returns
    -------
    array
        float32, centred on 0.
    """
    bound = gain * math.sqrt(6 / sum(fans(shape)))
    return uniform(shape, -bound, bound)


def xavier_normal(shape: ShapeLike, gain: float = 1) -> Array:
    """Normal draws with the variance `2 * gain**2 / (fan in + fan out)`.

    Parameters
    ----------
    shape, gain
        As for `xavier_uniform`.

    Returns
    -------
    array
        float32, centred on 0.
    """
    return normal(shape, std=gain * math.sqrt(2 / sum(fans(shape))))


def kaiming_uniform(shape: ShapeLike, gain: float = math.sqrt(2)) -> Array:
    """Uniform draws with the variance `gain**2 / fan in`.

    Parameters
    ----------
    shape
        (..., in, out). The fan in is the product of all sizes but the last.
    gain
        A factor for the draws. The default suits `relu`.

    Returns
    -------
    array
        float32, centred on 0.

    Examples
    --------
    >>> layer = tp.nn.Linear(64, 10, init=tp.nn.init.kaiming_uniform)
    """
    bound = gain * math.sqrt(3 / fans(shape)[0])
    return uniform(shape, -bound, bound)


def kaiming_normal(shape: ShapeLike, gain: float = math.sqrt(2)) -> Array:
    """Normal draws with the variance `gain**2 / fan in`.

    Parameters
    ----------
    shape, gain
        As for `kaiming_uniform`.

    Returns
    -------
    array
        float32, centred on 0.
    """
    return normal(shape, std=gain / math.sqrt(fans(shape)[0]))


def orthogonal(shape: ShapeLike, gain: float = 1) -> Array:
    """A random matrix with orthonormal columns, or rows if those are fewer.

    Parameters
    ----------
    shape
        (..., in, out). All axes but the last count as the rows.
    gain
        A factor for the matrix.

    Returns
    -------
    array
        float32.
    """
    rows, columns = fans(shape)[0], _sizes(shape)[-1]
    q, r = np.linalg.qr(_generator().normal(size=(max(rows, columns), min(rows, columns))))
    # Without this, the sign convention of QR would bias the distribution.
    q = q * np.sign(np.diagonal(r))
    return np.asarray(gain * (q if rows >= columns else q.T), FLOAT32).reshape(_sizes(shape))


def fans(shape: ShapeLike) -> tuple[int, int]:
    """How many inputs each output of a weight sums, and how many outputs each input reaches."""
    sizes = _sizes(shape)
    if len(sizes) < 2 or 0 in sizes:
        raise ShapeError(
            f"a weight needs (in, out) as its last axes, and elements, not shape {sizes}"
        )
    return math.prod(sizes[:-1]), math.prod(sizes[:-2]) * sizes[-1]


def _sizes(shape: ShapeLike) -> tuple[int, ...]:
    sizes: Any = as_shape(shape)
    if not is_known(sizes):
        raise ShapeError(f"an initial value needs a known shape, not {sizes}")
    return tuple(sizes)


def _generator() -> np.random.Generator:
    return np.random.default_rng([_seed.get(), next_number(current_graph(), "initial value")])
