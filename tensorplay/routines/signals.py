"""Convolution of vectors."""

from __future__ import annotations

from tensorplay.arrays.arguments import larger, one_of, required, smaller
from tensorplay.arrays.manipulation import with_rank
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import promote_operands

__all__ = ["convolve", "correlate"]


def _convolved(a: ArrayLike, v: ArrayLike, mode: str, *, correlates: bool) -> Tensor:
    one_of(mode, ("full", "same", "valid"), "mode")
    a, v = promote_operands([with_rank(a, 1), with_rank(v, 1)])
    if (a.ndim, v.ndim) != (1, 1):
        raise ShapeError(
            f"expected two vectors, not shapes {a.shape} and {v.shape}; map over rows with tp.vmap"
        )
    first, second = ops.size_of(a, 0), ops.size_of(v, 0)
    a = required(a, smaller(first, second) > 0, "neither vector can be empty")
    v = ops.conjugate(v)[::-1] if correlates else v
    if mode == "valid":
        return ops.convolve(*ops.longer_first(a, v), full=False)
    full = ops.convolve(a, v, full=True)
    if mode == "full":
        return full
    # NumPy swaps the operands if the second is longer, which moves a correlation's centre.
    start = (smaller(first, second) - 1 + ((first < second) if correlates else 0)) // 2
    return ops.slice_along(full, 0, start, larger(first, second))


@builds_nodes
def convolve(a: ArrayLike, v: ArrayLike, mode: str = "full") -> Tensor:
    """The convolution of two vectors, by sums of products.

    Parameters
    ----------
    a, v
        Vectors that are not empty.
    mode
        "full" for every shift at which they overlap, "valid" for those at which they do so wholly,
        or "same" for the middle ones, as many as the longer has elements.

    Returns
    -------
    Tensor
        A vector. Its cost is the product of the lengths, so for two long ones use `tp.fft`.

    Examples
    --------
    >>> tp.convolve([1, 2, 3], [1, 10]).eval()
    array([ 1, 12, 23, 30])
    """
    return _convolved(a, v, mode, correlates=False)


@builds_nodes
def correlate(a: ArrayLike, v: ArrayLike, mode: str = "valid") -> Tensor:
    """The cross-correlation of two vectors: at shift k, the sum of `a[n + k] * conj(v[n])`.

    Parameters
    ----------
    a, v, mode
        As for `convolve`.

    Returns
    -------
    Tensor
        A vector.
    """
    return _convolved(a, v, mode, correlates=True)
