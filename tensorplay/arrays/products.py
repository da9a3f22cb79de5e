"""Products that sum over shared axes."""

from __future__ import annotations

from collections.abc import Sequence

from tensorplay.arrays.manipulation import expand_dims, moveaxis, ravel, squeeze, stack
from tensorplay.arrays.sparse import SciPyMatrix, SparseTensor, is_sparse, sparse_product
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.shapes import as_axes, as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, promote_operands

__all__ = ["cross", "dot", "inner", "matmul", "outer", "tensordot", "vecdot"]


@builds_nodes
def matmul(
    x1: ArrayLike | SparseTensor | SciPyMatrix, x2: ArrayLike | SparseTensor | SciPyMatrix, /
) -> Tensor:
    """The matrix product `x1 @ x2`.

    Parameters
    ----------
    x1, x2
        Matrices of shapes (..., m, k) and (..., k, n), whose leading axes broadcast. A vector
        counts as a row on the left, and as a column on the right. One of the two may be a SciPy
        sparse matrix or a `tp.sparse.SparseTensor`.

    Returns
    -------
    Tensor
        Of shape (..., m, n), without the m or the n that stood for a vector.

    Examples
    --------
    >>> tp.matmul(tp.ones((5, 2, 3)), tp.ones(3)).shape
    (5, 2)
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
def dot(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The sum of products over the last axis of a and the last but one of b.

    Parameters
    ----------
    a, b
        Tensors of any ranks. A vector b is summed over its only axis, and a scalar just multiplies.

    Returns
    -------
    Tensor
        With the other axes of a, and then those of b. Unlike in `matmul`, none broadcast.
    """
    a, b = as_tensor(a), as_tensor(b)
    if not (a.ndim and b.ndim):
        return a * b
    return matmul(a, b) if b.ndim <= 2 else tensordot(a, b, (-1, -2))


@builds_nodes
def tensordot(
    x1: ArrayLike, x2: ArrayLike, /, axes: int | Sequence[int | Sequence[int]] = 2
) -> Tensor:
    """The sum of products over pairs of axes.

    Parameters
    ----------
    x1, x2
        Tensors whose paired axes have equal sizes.
    axes
        A number n, to pair the last n axes of x1 with the first n of x2; or the axes of x1 and
        those of x2, as two lists.

    Returns
    -------
    Tensor
        With the other axes of x1, and then those of x2.

    Examples
    --------
    >>> tp.tensordot(tp.ones((2, 3, 4)), tp.ones((3, 5)), ([1], [0])).shape
    (2, 4, 5)
    """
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
def vecdot(x1: ArrayLike, x2: ArrayLike, /, *, axis: int = -1) -> Tensor:
    """The dot products of vectors: the sum of `conj(x1) * x2` along an axis.

    Parameters
    ----------
    x1, x2
        Tensors of one size along that axis. The others broadcast.
    axis
        The axis that the vectors lie along.

    Returns
    -------
    Tensor
        Without that axis.
    """
    a, b = (moveaxis(x, axis, -1) for x in promote_operands([x1, x2]))
    return ops.matmul(ops.conjugate(a)[..., None, :], b[..., None])[..., 0, 0]


@builds_nodes
def inner(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The sum of products over the last axis of each, without a conjugate.

    Parameters
    ----------
    a, b
        Tensors of one size along their last axes. A scalar just multiplies.

    Returns
    -------
    Tensor
        With the other axes of a, and then those of b.
    """
    a, b = as_tensor(a), as_tensor(b)
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else a * b


@builds_nodes
def outer(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """The product of every element of x1 with every element of x2.

    Parameters
    ----------
    x1, x2
        Tensors, which are flattened.

    Returns
    -------
    Tensor
        A matrix with a row for each element of x1.
    """
    return ravel(x1)[:, None] * ravel(x2)


@builds_nodes
def cross(
    x1: ArrayLike,
    x2: ArrayLike,
    /,
    *,
    axis: int | None = None,
    axisa: int = -1,
    axisb: int = -1,
    axisc: int = -1,
) -> Tensor:
    """The cross products of vectors of three elements.

    Parameters
    ----------
    x1, x2
        The vectors. Their other axes broadcast.
    axis
        The axis that the vectors lie along in both operands and in the result.
    axisa, axisb, axisc
        If `axis` is None, that axis for x1, for x2 and for the result.

    Returns
    -------
    Tensor
        Vectors of three elements.

    Examples
    --------
    >>> tp.cross([1, 0, 0], [0, 1, 0]).eval()
    array([0, 0, 1])
    """
    if axis is not None:
        axisa = axisb = axisc = axis

    def components(x: ArrayLike, along: int) -> list[Tensor]:
        vectors = moveaxis(x, along, 0)
        shape = (3, *ops.shape_of(vectors)[1:])
        return list(ops.ensure_shape(vectors, shape=shape, what="an operand, with its axis first,"))

    a, b = components(x1, axisa), components(x2, axisb)
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], axisc)
