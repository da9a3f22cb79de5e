"""Making sparse matrices, and solving with them."""

from __future__ import annotations

from functools import partial

from tensorplay.arrays.sparse import SciPyMatrix, SparseTensor, apply_sparse, as_sparse
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.tensor import Tensor
from tensorplay.linalg.decompositions import OnError, checked_on_error
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor


@builds_nodes
def matrix(
    scipy_matrix: SciPyMatrix | SparseTensor, values: ArrayLike | None = None
) -> SparseTensor:
    """A sparse tensor with the pattern of a SciPy matrix.

    Parameters
    ----------
    scipy_matrix
        In any of SciPy's formats, or another sparse tensor. Each stored entry counts, even a 0.
    values
        One for each entry, in the order of `scipy_matrix.tocsr().data`, which is the default.

    Returns
    -------
    SparseTensor
        Products with it are differentiable in its `values`. The pattern is a constant, so their
        gradient is the dense matrix's at the stored entries, in the order of `values`.

    Examples
    --------
    >>> import scipy.sparse
    >>> a = tp.sparse.matrix(scipy.sparse.eye_array(3), tp.Variable([1.0, 2.0, 3.0]))
    >>> tp.Session().run(a @ tp.ones(3))
    array([1., 2., 3.])
    """
    return as_sparse(scipy_matrix, values)


@builds_nodes
def solve(a: SparseTensor | SciPyMatrix, b: ArrayLike, *, on_error: OnError = "raise") -> Tensor:
    """The x for which `a @ x` is b, by SciPy's SuperLU on the host.

    Parameters
    ----------
    a
        A square sparse matrix.
    b
        A vector, a matrix or a stack of matrices.
    on_error
        Whether a singular matrix makes the run "raise" `LinAlgError`, or gives "nan".

    Returns
    -------
    Tensor
        Of b's shape. The gradient of b is a solve with a's adjoint. That of a's values is the
        dense matrix's at the stored entries.
    """
    op = partial(ops.sparse_solve, on_error=checked_on_error(on_error))
    return apply_sparse(op, as_sparse(a), as_tensor(b))
