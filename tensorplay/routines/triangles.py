"""The indices of diagonals and triangles."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import as_size, larger, required
from tensorplay.arrays.masks import find_nonzero, unravelled
from tensorplay.graph.aliases import ArrayLike, DTypeLike, SizeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import INT64, Array
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.attributes import Size
from tensorplay.registry.table import checked_callable

__all__ = [
    "diag_indices", "diag_indices_from", "mask_indices", "tri", "tril_indices", "tril_indices_from",
    "triu_indices", "triu_indices_from",
]  # fmt: skip


@builds_nodes
def tri(
    N: SizeLike, M: SizeLike | None = None, k: SizeLike = 0, dtype: DTypeLike = float
) -> Tensor:
    """A matrix with ones on and below a diagonal, and zeros above it.

    Parameters
    ----------
    N, M
        The numbers of rows and of columns. By default the matrix is square.
    k
        Which diagonal: above the main one if positive.
    dtype
        The result's type.

    Returns
    -------
    Tensor
        Of shape (N, M).
    """
    return arrays.tril(arrays.ones((N, N if M is None else M), dtype), k)


@builds_nodes
def diag_indices(n: SizeLike, ndim: int = 2) -> tuple[Tensor, ...]:
    """The indices of the main diagonal.

    Parameters
    ----------
    n
        The size of every axis.
    ndim
        The number of axes.

    Returns
    -------
    tuple of Tensor
        `arange(n)` for each axis.
    """
    return (arrays.arange(as_size(n)),) * as_integer(ndim, "ndim")


@builds_nodes
def diag_indices_from(arr: ArrayLike) -> tuple[Tensor, ...]:
    """The indices of a tensor's main diagonal.

    Parameters
    ----------
    arr
        A tensor of at least two dimensions, all of one size.

    Returns
    -------
    tuple of Tensor
        A vector for each axis.
    """
    arr = as_tensor(arr)
    if arr.ndim < 2:
        raise ShapeError(f"expected at least two dimensions, not shape {arr.shape}")
    size, *others = ops.shape_of(arr)
    steps = ops.iota(shape=(size,))
    for other in others:
        steps = required(steps, other == size, "all axes must have the same size")
    return (steps,) * arr.ndim


def _count_below(rows: Size, columns: Size, k: Size) -> Size:
    """How many elements lie on and below a diagonal: a whole triangle, less what sticks out."""

    def triangle(side: Size) -> Size:
        return larger(side, 0) * (larger(side, 0) + 1) // 2

    return triangle(rows + k) - triangle(k) - triangle(rows + k - columns) + triangle(k - columns)


def _triangle(n: SizeLike, k: SizeLike, m: SizeLike | None, *, lower: bool) -> tuple[Tensor, ...]:
    rows, columns, k = as_size(n), as_size(n if m is None else m), as_size(k)
    if isinstance(rows, int) and isinstance(columns, int) and isinstance(k, int):
        mask = np.tri(rows, columns, k, bool) if lower else ~np.tri(rows, columns, k - 1, bool)
        return tuple(map(as_tensor, np.nonzero(mask)))
    if lower:
        return arrays.nonzero(tri(rows, columns, k, bool), size=_count_below(rows, columns, k))
    return arrays.nonzero(~tri(rows, columns, k - 1, bool), size=_count_below(columns, rows, -k))


def _sides(arr: ArrayLike) -> tuple[Size, ...]:
    arr = as_tensor(arr)
    if arr.ndim != 2:
        raise ShapeError(f"expected a matrix, not shape {arr.shape}")
    return ops.shape_of(arr)


@builds_nodes
def tril_indices(n: SizeLike, k: SizeLike = 0, m: SizeLike | None = None) -> tuple[Tensor, ...]:
    """The indices of a lower triangle, row by row.

    Parameters
    ----------
    n, m
        The numbers of rows and of columns. By default the matrix is square.
    k
        The last diagonal that is included: above the main one if positive.

    Returns
    -------
    tuple of Tensor
        The rows and the columns.
    """
    return _triangle(n, k, m, lower=True)


@builds_nodes
def triu_indices(n: SizeLike, k: SizeLike = 0, m: SizeLike | None = None) -> tuple[Tensor, ...]:
    """The indices of an upper triangle, row by row.

    Parameters
    ----------
    n, m
        The numbers of rows and of columns. By default the matrix is square.
    k
        The first diagonal that is included: above the main one if positive.

    Returns
    -------
    tuple of Tensor
        The rows and the columns.
    """
    return _triangle(n, k, m, lower=False)


@builds_nodes
def tril_indices_from(arr: ArrayLike, k: SizeLike = 0) -> tuple[Tensor, ...]:
    """`tril_indices` for the shape of a matrix.

    Parameters
    ----------
    arr
        The matrix.
    k
        The last diagonal that is included.

    Returns
    -------
    tuple of Tensor
        The rows and the columns.
    """
    rows, columns = _sides(arr)
    return tril_indices(rows, k, columns)


@builds_nodes
def triu_indices_from(arr: ArrayLike, k: SizeLike = 0) -> tuple[Tensor, ...]:
    """`triu_indices` for the shape of a matrix.

    Parameters
    ----------
    arr
        The matrix.
    k
        The first diagonal that is included.

    Returns
    -------
    tuple of Tensor
        The rows and the columns.
    """
    rows, columns = _sides(arr)
    return triu_indices(rows, k, columns)


@builds_nodes
def mask_indices(
    n: int,
    mask_func: Callable[[Array, int], ArrayLike],
    k: int = 0,
    *,
    size: SizeLike | None = None,
) -> tuple[Tensor, ...]:
    """The indices of the elements of a square matrix that a function keeps.

    Parameters
    ----------
    n
        The matrix's side.
    mask_func, k
        `mask_func(ones, k)` is not 0 at those elements, as with `np.triu`.
    size
        The number of indices, which is needed if the function returns a tensor.

    Returns
    -------
    tuple of Tensor
        The rows and the columns.
    """
    mask = checked_callable(mask_func, "mask_func")(np.ones((as_integer(n, "n"),) * 2, INT64), k)
    return unravelled(find_nonzero(mask, size, "mask_indices").positions, (n, n))
