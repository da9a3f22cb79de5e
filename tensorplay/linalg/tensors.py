"""Systems whose matrix is written as a tensor of more axes, and condition numbers."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorplay import arrays
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.linalg.decompositions import as_matrices, svdvals
from tensorplay.linalg.norms import MatrixOrder, matrix_norm
from tensorplay.linalg.systems import inv, solve
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor


def _as_matrix(a: Tensor, leading: int) -> Tensor:
    sizes = ops.shape_of(a)
    return ops.reshape(a, shape=(ops.product(sizes[:leading]), ops.product(sizes[leading:])))


@builds_nodes
def tensorinv(a: ArrayLike, ind: int = 2) -> Tensor:
    """The inverse under `tensordot`.

    Parameters
    ----------
    a
        A tensor whose first `ind` axes have as many elements as the others.
    ind
        How many axes make the rows of the matrix.

    Returns
    -------
    Tensor
        With those axes last. `tensordot(result, a, ind)` is the identity.
    """
    a = as_tensor(a)
    if as_integer(ind, "ind") < 1:
        raise ArgumentError(f"ind must be at least 1, not {ind}")
    sizes = ops.shape_of(a)
    return ops.reshape(inv(_as_matrix(a, ind)), shape=(*sizes[ind:], *sizes[:ind]))


@builds_nodes
def tensorsolve(a: ArrayLike, b: ArrayLike, axes: Sequence[int] | None = None) -> Tensor:
    """The x for which `tensordot(a, x, x.ndim)` is b.

    Parameters
    ----------
    a
        A tensor with the shape of b and then that of x, which have equally many elements.
    b
        The right side.
    axes
        Axes of `a` to move to its end first.

    Returns
    -------
    Tensor
        x.
    """
    a, b = as_tensor(a), as_tensor(b)
    if axes is not None:
        a = arrays.moveaxis(a, axes, range(-len(axes), 0))
    return ops.reshape(solve(_as_matrix(a, b.ndim), b.ravel()), shape=ops.shape_of(a)[b.ndim :])


@builds_nodes
def cond(x: ArrayLike, p: MatrixOrder | None = None) -> Tensor:
    """The condition number: the norm of each matrix times that of its inverse.

    Parameters
    ----------
    x
        Matrices. They must be square, unless p is None, 2 or -2.
    p
        The order of the norm, as for `matrix_norm`. By default 2.

    Returns
    -------
    Tensor
        Infinite for a singular matrix, where it has no derivative. If p is None, 2 or -2 and
        singular values tie for an extreme, the gradient goes to just one of them.
    """
    x = as_matrices(x)
    if 0 in x.shape[-2:]:
        raise ShapeError("an empty matrix has no condition number")
    if p in (None, 2, -2):
        values = svdvals(x)
        largest, smallest = values[..., 0], values[..., -1]
        ratio = smallest / largest if p == -2 else largest / smallest
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(inv(x, on_error="nan"), ord=p)
    return ops.where(ops.isnan(ratio) & ~arrays.any(ops.isnan(x), (-2, -1)), np.inf, ratio)
