"""Factorising once and solving many times, with SciPy's conventions."""

from __future__ import annotations

from functools import partial

from tensorplay.arrays.diagonals import from_triangle
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.linalg.decompositions import OnError, as_matrices, cholesky
from tensorplay.linalg.systems import solve_triangular
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.attributes import Size


@builds_nodes
def cho_factor(
    a: ArrayLike, lower: bool = False, *, on_error: OnError = "raise"
) -> tuple[Tensor, bool]:
    """Cholesky's factorisation, in the form that `cho_solve` takes.

    Parameters
    ----------
    a
        A Hermitian positive definite matrix, or a stack of them.
    lower
        Whether to read the lower triangle of `a` and give the lower factor, and not the upper.
    on_error
        With "nan", a matrix that is indefinite gives NaN and does not fail the run.

    Returns
    -------
    tuple
        The factor, with zeros in its other triangle, and `lower`. The triangle of `a` that is not
        read has gradient 0.
    """
    whole = from_triangle(as_matrices(a), "L" if lower else "U")
    return cholesky(whole, upper=not lower, on_error=on_error), bool(lower)


@builds_nodes
def cho_solve(
    c_and_lower: tuple[ArrayLike, Tensor | bool],
    b: ArrayLike,
    *,
    on_error: OnError = "raise",
) -> Tensor:
    """The x for which `a @ x` is b, from `cho_factor(a)`.

    Parameters
    ----------
    c_and_lower
        The factor, and whether it is the lower one. Only its own triangle is read.
    b
        A vector, or a stack of matrices.
    on_error
        With "nan", a factor that is singular gives NaN and does not fail the run.

    Returns
    -------
    Tensor
        The solution. The factor's other triangle has gradient 0.
    """
    _require_pair(c_and_lower, "cho_factor")
    factor, lower = as_matrices(c_and_lower[0]), c_and_lower[1]
    if isinstance(lower, int):
        factor = factor if lower else ops.adjoint(factor)
    else:  # A carry, or a result of `jit`, has an array in place of the bool.
        ops.square_spec(factor.spec)
        is_lower = as_tensor(lower)
        if is_lower.ndim > factor.ndim - 2:
            raise ArgumentTypeError(
                "the first argument must be the pair that cho_factor returns, whose second item "
                "is a bool; for that of lu_factor, use lu_solve"
            )
        factor = ops.where(ops.per_matrix(is_lower), factor, ops.adjoint(factor))
    columns, is_vector = as_columns(b)
    solve = partial(solve_triangular, factor, lower=True, on_error=on_error)
    solution = solve(solve(columns), "C")
    return solution[..., 0] if is_vector else solution


@builds_nodes
def lu_factor(a: ArrayLike) -> tuple[Tensor, Tensor]:
    """The LU factorisation with partial pivoting, in the form that `lu_solve` takes.

    Parameters
    ----------
    a
        A square matrix, or a stack of them. A singular one leaves a 0 on the diagonal of U.

    Returns
    -------
    lu
        U, with L below its diagonal. The diagonal of L is 1. Its gradient holds the pivots
        constant, and is NaN for a singular matrix.
    piv
        int32. For each i in turn, row i was exchanged with row `piv[i]`.
    """
    return ops.lu_factor(a)


@builds_nodes
def lu_solve(
    lu_and_piv: tuple[ArrayLike, ArrayLike],
    b: ArrayLike,
    trans: int = 0,
    *,
    on_error: OnError = "raise",
) -> Tensor:
    """The x for which `a @ x` is b, from `lu_factor(a)`.

    Parameters
    ----------
    lu_and_piv
        What `lu_factor` gave, or SciPy's function of that name.
    b
        A vector, or a stack of matrices.
    trans
        1 solves with the transpose of `a`, and 2 with its conjugate transpose.
    on_error
        With "nan", a matrix that is singular gives NaN and does not fail the run.

    Returns
    -------
    Tensor
        The solution.
    """
    _require_pair(lu_and_piv, "lu_factor")
    if trans not in (0, 1, 2):
        raise ArgumentError(f"trans must be 0, 1 or 2, not {trans!r}")
    factors, (x, is_vector) = as_matrices(lu_and_piv[0]), as_columns(b)
    side = ops.size_of(factors, -1)
    pivots = _checked_pivots(as_tensor(lu_and_piv[1]), side)
    *batch, _, width = ops.shape_of(x)
    x = ops.ensure_shape(x, shape=(*batch, side, width), what="the right side")
    solve = partial(solve_triangular, factors, trans=trans, on_error=on_error)
    with_lower = partial(solve, lower=True, unit_diagonal=True)
    if trans:
        x = ops.with_rows_exchanged(with_lower(solve(x)), pivots, inverse=True)
    else:
        x = solve(with_lower(ops.with_rows_exchanged(x, pivots)))
    return x[..., 0] if is_vector else x


def as_columns(b: ArrayLike) -> tuple[Tensor, bool]:
    """A right side as matrices, and whether it was a vector."""
    given = as_tensor(b)
    return (given[:, None], True) if given.ndim == 1 else (as_matrices(given), False)


def _require_pair(given: object, source: str) -> None:
    if not (isinstance(given, tuple | list) and len(given) == 2):
        raise ArgumentTypeError(f"the first argument must be the pair that {source} returns")


def _checked_pivots(pivots: Tensor, side: Size) -> Tensor:
    if not pivots.ndim:
        raise ShapeError("the pivots must be a vector, or a stack of them")
    pivots = ops.ensure_shape(pivots, shape=(*ops.shape_of(pivots)[:-1], side), what="the pivots")
    return ops.check_indices(pivots, side, what="pivot", wrap=False)
