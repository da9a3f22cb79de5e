"""Products that sum over shared axes."""

from collections.abc import Sequence
from typing import Any

from tensorplay.arrays.manipulation import expand_dims, moveaxis, ravel, squeeze, stack
from tensorplay.arrays.sparse import is_sparse, sparse_product
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.shapes import as_axes, as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, promote_operands

__all__ = ["cross", "dot", "inner", "matmul", "outer", "tensordot", "vecdot"]


@builds_nodes
def matmul(x1: Any, x2: Any, /) -> Tensor:
    """`x1 @ x2`: matrices in the last two axes, broadcast over the others, or vectors.

    Either operand may be a SciPy sparse matrix or a `tp.sparse.SparseTensor`.
    """
    if is_sparse(x1) or is_sparse(x2):
        return sparse_product(x1, x2)
    a, b = promote_operands([x1, x2])
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    product = ops.matmul(
        expand_dims(a, 0) if a.ndim == 1 else a, expand_dims(b, 1) if b.ndim == 1 else b
    )
    return squeeze(product, added) if added else product


@builds_nodes
def dot(a: Any, b: Any, /) -> Tensor:
    """NumPy's `dot`: a's last axis against b's last but one, or a plain product with a scalar."""
    a, b = as_tensor(a), as_tensor(b)
    if not (a.ndim and b.ndim):
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@builds_nodes
def tensordot(x1: Any, x2: Any, /, axes: Any = 2) -> Tensor:
    """The sum of products over x1's last and x2's first few axes, or over two lists of axes."""
    a, b = promote_operands([x1, x2])
    if not isinstance(axes, Sequence):
        count = as_integer(axes, "the number of axes")
        axes = range(-count, 0), range(count)
    if len(axes) != 2:
        raise ShapeError(f"expected a number of axes, or those of each operand, not {axes}")
    first, second = as_axes(axes[0], a.ndim), as_axes(axes[1], b.ndim)
    a, b = moveaxis(a, first, range(-len(first), 0)), moveaxis(b, second, range(len(second)))
    rows, shared = ops.shape_of(a)[: a.ndim - len(first)], ops.shape_of(a)[a.ndim - len(first) :]
    columns, depth = ops.shape_of(b)[len(second) :], ops.product(shared)
    b = ops.ensure_shape(b, shape=(*shared, *columns), what="x2, with its summed axes first,")
    left = ops.reshape(a, shape=(ops.product(rows), depth))
    right = ops.reshape(b, shape=(depth, ops.product(columns)))
    return ops.reshape(ops.matmul(left, right), shape=(*rows, *columns))


@builds_nodes
def vecdot(x1: Any, x2: Any, /, *, axis: int = -1) -> Tensor:
    """The sum of `conj(x1) * x2` along an axis, broadcast over the others."""
    a, b = (moveaxis(x, axis, -1) for x in promote_operands([x1, x2]))
    return ops.matmul(ops.conjugate(a)[..., None, :], b[..., None])[..., 0, 0]


@builds_nodes
def inner(a: Any, b: Any, /) -> Tensor:
    """The sum of products over the last axis of each, or a plain product with a scalar."""
    a, b = as_tensor(a), as_tensor(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@builds_nodes
def outer(x1: Any, x2: Any, /) -> Tensor:
    """The matrix of every element of x1 times every element of x2."""
    return ravel(x1)[:, None] * ravel(x2)


@builds_nodes
def cross(
    x1: Any,
    x2: Any,
    /,
    *,
    axis: int | None = None,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
) -> Tensor:
    """The cross product of vectors of three elements.

    They lie along `axisa` of x1, `axisb` of x2 and `axisc` of the result, or along `axis` of all.
    """
    if axis is not None:
        axisa = axisb = axisc = axis

    def components(x: Any, along: int) -> list[Tensor]:
        vectors = moveaxis(x, along, 0)
        shape = (3, *ops.shape_of(vectors)[1:])
        return list(ops.ensure_shape(vectors, shape=shape, what="an operand, with its axis first,"))

    a, b = components(x1, axisa), components(x2, axisb)
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axisc)
