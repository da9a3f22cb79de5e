"""More products of vectors and matrices."""

from __future__ import annotations

from tensorplay import arrays
from tensorplay.arrays.manipulation import stored, with_rank
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, promote_operands

__all__ = ["kron", "matvec", "vdot", "vecmat"]


@builds_nodes
def kron(a: ArrayLike, b: ArrayLike) -> Tensor:
    """The Kronecker product: a block `a[i, j] * b` for each element of `a`.

    Parameters
    ----------
    a, b
        Tensors of any ranks.

    Returns
    -------
    Tensor
        Each of its sizes is the product of theirs.
    """
    a, b = as_tensor(a), as_tensor(b)
    a, b = with_rank(a, b.ndim), with_rank(b, a.ndim)
    sizes = list(map(ops.product, zip(ops.shape_of(a), ops.shape_of(b), strict=True)))
    outer, inner = range(0, 2 * a.ndim, 2), range(1, 2 * a.ndim, 2)
    blocks = arrays.expand_dims(a, inner) * arrays.expand_dims(b, outer)
    return ops.reshape(stored(blocks), shape=sizes)


@builds_nodes
def vdot(a: ArrayLike, b: ArrayLike, /) -> Tensor:
    """The sum of `conj(a) * b` over all elements.

    Parameters
    ----------
    a, b
        Tensors with equally many elements, which are flattened.

    Returns
    -------
    Tensor
        A scalar.
    """
    return arrays.vecdot(arrays.ravel(a), arrays.ravel(b))


def _ranked(matrices: ArrayLike, vectors: ArrayLike) -> list[Tensor]:
    operands = promote_operands([matrices, vectors])
    if operands[0].ndim < 2 or not operands[1].ndim:
        raise ShapeError("expected matrices in the last two axes, and vectors in the last one")
    return operands


@builds_nodes
def matvec(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Matrices times vectors, broadcast over the leading axes.

    Parameters
    ----------
    x1, x2
        Of shapes (..., m, n) and (..., n).

    Returns
    -------
    Tensor
        Of shape (..., m).
    """
    matrices, vectors = _ranked(x1, x2)
    if matrices.ndim == 2:  # One large product serves all the vectors.
        return arrays.tensordot(vectors, matrices, (-1, -1))
    return (matrices @ vectors[..., None])[..., 0]


@builds_nodes
def vecmat(x1: ArrayLike, x2: ArrayLike, /) -> Tensor:
    """Conjugated vectors times matrices, broadcast over the leading axes.

    Parameters
    ----------
    x1, x2
        Of shapes (..., m) and (..., m, n).

    Returns
    -------
    Tensor
        Of shape (..., n).
    """
    matrices, vectors = _ranked(x2, x1)
    if matrices.ndim == 2:
        return arrays.tensordot(ops.conjugate(vectors), matrices, 1)
    return (ops.conjugate(vectors)[..., None, :] @ matrices)[..., 0, :]
