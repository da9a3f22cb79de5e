"""Diagonals and triangles."""

from typing import Any

from tensorplay.arrays import reductions
from tensorplay.arrays.arguments import as_size, larger, smaller
from tensorplay.arrays.manipulation import moveaxis
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type

__all__ = ["diag", "diagonal", "trace", "tril", "triu"]


@builds_nodes
def tril(x: Any, /, k: Any = 0) -> Tensor:
    """Each matrix with zeros above its k-th diagonal."""
    x = _matrices(x)
    return ops.where(ops.diagonal_offsets(x) <= as_size(k), x, as_type(0, x.dtype))


@builds_nodes
def triu(x: Any, /, k: Any = 0) -> Tensor:
    """Each matrix with zeros below its k-th diagonal."""
    x = _matrices(x)
    return ops.where(ops.diagonal_offsets(x) >= as_size(k), x, as_type(0, x.dtype))


@builds_nodes
def diagonal(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    """A diagonal of the matrices that two axes span, as the last axis of the result."""
    x, offset = moveaxis(_matrices(x), (axis1, axis2), (0, 1)), as_integer(offset, "the offset")
    row, column = max(-offset, 0), max(offset, 0)
    count = larger(smaller(ops.size_of(x, 0) - row, ops.size_of(x, 1) - column), 0)
    steps = ops.iota(shape=(count,))
    return moveaxis(ops.gather(x, steps + row, steps + column), 0, -1)


@builds_nodes
def trace(x: Any, /, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: Any = None) -> Tensor:
    """The sum of `diagonal`."""
    return reductions.sum(diagonal(x, offset, axis1, axis2), axis=-1, dtype=dtype)


@builds_nodes
def diag(x: Any, /, k: int = 0) -> Tensor:
    """The k-th diagonal of a matrix, or the matrix that has a vector as its k-th diagonal."""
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


def _matrices(x: Any) -> Tensor:
    x = as_tensor(x)
    ops.matrix_spec(x.spec)
    return x
