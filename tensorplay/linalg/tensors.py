"""Systems whose matrix is written as a tensor of more axes."""

from __future__ import annotations

from collections.abc import Sequence

from tensorplay import arrays
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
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
