"""Diagonals and triangles."""

from __future__ import annotations

from tensorplay.arrays import reductions
from tensorplay.arrays.arguments import as_size, larger, smaller
from tensorplay.arrays.manipulation import moveaxis
from tensorplay.graph.aliases import ArrayLike, DTypeLike, SizeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type

__all__ = ["diag", "diagonal", "trace", "tril", "triu"]


@builds_nodes
def tril(x: ArrayLike, /, k: SizeLike = 0) -> Tensor:
    """The lower triangle of each matrix, with zeros above it.

    Parameters
    ----------
    x
        Matrices in the last two axes.
    k
        The last diagonal that is kept: above the main one if positive.

    Returns
    -------
    Tensor
        In the shape of x. What was replaced has gradient 0, even if it is NaN.
    """
    x = _matrices(x)
    return ops.where(ops.diagonal_offsets(x) <= as_size(k), x, as_type(0, x.dtype))


@builds_nodes
def triu(x: ArrayLike, /, k: SizeLike = 0) -> Tensor:
    """The upper triangle of each matrix, with zeros below it.

    Parameters
    ----------
    x
        Matrices in the last two axes.
    k
        The first diagonal that is kept: above the main one if positive.

    Returns
    -------
    Tensor
        In the shape of x. What was replaced has gradient 0, even if it is NaN.
    """
    x = _matrices(x)
    return ops.where(ops.diagonal_offsets(x) >= as_size(k), x, as_type(0, x.dtype))


@builds_nodes
def diagonal(x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A diagonal of each matrix that two axes span.

    Parameters
    ----------
    x
        A tensor of at least two dimensions.
    offset
        Which diagonal: above the main one if positive.
    axis1, axis2
        The axes of the rows and of the columns. `tp.linalg.diagonal` takes the last two.

    Returns
    -------
    Tensor
        Without those axes, and with the diagonal as a new last one.
    """
    x, offset = moveaxis(_matrices(x), (axis1, axis2), (0, 1)), as_integer(offset, "the offset")
    row, column = max(-offset, 0), max(offset, 0)
    count = larger(smaller(ops.size_of(x, 0) - row, ops.size_of(x, 1) - column), 0)
    steps = ops.iota(shape=(count,))
    return moveaxis(ops.gather(x, steps + row, steps + column), 0, -1)


@builds_nodes
def trace(
    x: ArrayLike, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DTypeLike | None = None
) -> Tensor:
    """The sum along a diagonal of each matrix that two axes span.

    Parameters
    ----------
    x, offset, axis1, axis2
        As for `diagonal`.
    dtype
        As for `sum`.

    Returns
    -------
    Tensor
        Without those two axes.
    """
    return reductions.sum(diagonal(x, offset, axis1, axis2), axis=-1, dtype=dtype)


@builds_nodes
def diag(x: ArrayLike, /, k: int = 0) -> Tensor:
    """A diagonal of a matrix, or the matrix that has a vector as a diagonal.

    Parameters
    ----------
    x
        A matrix or a vector.
    k
        Which diagonal: above the main one if positive.

    Returns
    -------
    Tensor
        A vector for a matrix. For a vector, a square matrix with zeros elsewhere.

    Examples
    --------
    >>> tp.diag([1, 2]).eval()
    array([[1, 0],
           [0, 2]])
    """
    x, k = as_tensor(x), as_integer(k, "the offset")
    if x.ndim == 2:
        return diagonal(x, k)
    if x.ndim != 1:
        raise ShapeError(f"expected a vector or a matrix, not shape {x.shape}")
    size = ops.size_of(x, 0) + abs(k)
    rows = ops.broadcast_to(ops.pad_along(x, 0, max(k, 0), size), shape=(size, size))
    return ops.where(ops.diagonal_offsets(rows) == k, rows, as_type(0, x.dtype))


def from_triangle(x: Tensor, triangle: str) -> Tensor:
    """The matrices with their "L"ower or "U"pper triangle mirrored, conjugated, onto the other."""
    if triangle not in ("L", "U", "l", "u"):
        raise ArgumentError(f"UPLO must be 'L' or 'U', not {triangle!r}")
    ops.square_spec(x.spec)
    x = ops.ensure_shape(x, shape=ops.shape_of(x.mT), what="a square matrix")
    offsets = ops.diagonal_offsets(x)
    return ops.where(offsets <= 0 if triangle in "Ll" else offsets >= 0, x, ops.adjoint(x))


def _matrices(x: ArrayLike) -> Tensor:
    x = as_tensor(x)
    ops.matrix_spec(x.spec)
    return x
