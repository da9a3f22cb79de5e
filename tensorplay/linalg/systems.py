"""Solving systems, and the functions of a matrix that come with that."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Literal, NamedTuple

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import converted, larger
from tensorplay.graph.aliases import ArrayLike, DTypeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import real_dtype
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.linalg.decompositions import OnError, as_matrices, checked_on_error, svdvals
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened


class SlogdetResult(NamedTuple):
    """The determinant is `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


class LstsqResult(NamedTuple):
    """As NumPy's, except that the residuals are always there."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@builds_nodes
def solve(x1: ArrayLike, x2: ArrayLike, /, *, on_error: OnError = "raise") -> Tensor:
    """The x for which `x1 @ x` is x2, by elimination with partial pivoting.

    Parameters
    ----------
    x1
        Square matrices, of shape (..., n, n).
    x2
        One vector of shape (n,), or matrices of shape (..., n, k). The stacks broadcast.
    on_error
        Whether a singular matrix makes the run raise `LinAlgError`, or gives NaN and leaves the
        rest of its stack right. A matrix is singular if a pivot is exactly 0.

    Returns
    -------
    Tensor
        Of shape (..., n) or (..., n, k). Its gradient is one more solve with the same factors.

    Examples
    --------
    >>> tp.linalg.solve([[2.0, 0.0], [1.0, 1.0]], [2.0, 4.0]).eval()
    array([1., 3.])
    """
    return _on_columns(partial(ops.solve, x1, on_error=checked_on_error(on_error)), x2)


@builds_nodes
def solve_triangular(
    a: ArrayLike,
    b: ArrayLike,
    /,
    trans: int | Literal["N", "T", "C"] = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    on_error: OnError = "raise",
) -> Tensor:
    """The x for which `a @ x` is b, for a triangular a, by substitution.

    Parameters
    ----------
    a
        Square matrices. Only one triangle is read.
    b
        A vector, or a stack of matrices.
    trans
        "T" or 1 solves with the transpose of a, and "C" or 2 with its conjugate transpose.
    lower
        Whether that triangle is the lower one, and not the upper.
    unit_diagonal
        Whether the diagonal is taken to be 1, and is not read.
    on_error
        With "nan", a 0 on the diagonal gives NaN and does not fail the run.

    Returns
    -------
    Tensor
        The solution. What is not read of a has gradient 0.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ArgumentError(f"trans must be 'N', 'T' or 'C', or 0, 1 or 2, not {trans!r}")
    a = as_matrices(a)
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else ops.adjoint(a), not lower
    attrs = {"lower": bool(lower), "unit_diagonal": bool(unit_diagonal)}
    solver = partial(ops.solve_triangular, a, on_error=checked_on_error(on_error), **attrs)
    return _on_columns(solver, b)


@builds_nodes
def inv(x: ArrayLike, /, *, on_error: OnError = "raise") -> Tensor:
    """The inverse of each matrix. To multiply by it, `solve` is quicker and more accurate.

    Parameters
    ----------
    x
        A square matrix, or a stack of them.
    on_error
        With "nan", a matrix that is singular gives NaN and does not fail the run.

    Returns
    -------
    Tensor
        Of x's shape.
    """
    return ops.inv(x, on_error=checked_on_error(on_error))


@builds_nodes
def det(x: ArrayLike, /) -> Tensor:
    """The determinant of each matrix.

    Parameters
    ----------
    x
        A square matrix, or a stack of them.

    Returns
    -------
    Tensor
        Without the last two axes. Its derivatives of every order are right at a singular matrix
        too.

    Examples
    --------
    >>> x = tp.constant([[1.0, 2.0], [2.0, 4.0]])
    >>> tp.gradients(tp.linalg.det(x), x)[0].eval().round(9).tolist()
    [[4.0, -2.0], [-2.0, 1.0]]
    """
    return ops.det(x)


@builds_nodes
def slogdet(x: ArrayLike, /) -> SlogdetResult:
    """Each determinant as a sign and a logarithm, which stay in range where `det` does not.

    Parameters
    ----------
    x
        A square matrix, or a stack of them.

    Returns
    -------
    sign
        1 or -1, or a complex number of magnitude 1. It is 0 for a singular matrix. A real sign has
        gradient 0, and a complex one is differentiable.
    logabsdet
        The logarithm of the magnitude. For a singular matrix it is -inf, and a run that needs its
        gradient raises `LinAlgError`.
    """
    return SlogdetResult(*ops.slogdet(x))


@builds_nodes
def expm(x: ArrayLike, /) -> Tensor:
    """The matrix exponential, `I + x + x @ x / 2 + ...`.

    Parameters
    ----------
    x
        A square matrix, or a stack of them.

    Returns
    -------
    Tensor
        Of x's shape. Its derivatives are right also where eigenvalues repeat.
    """
    return ops.expm(x)


@builds_nodes
def pinv(
    x: ArrayLike, /, rcond: ArrayLike | None = None, *, rtol: ArrayLike | None = None
) -> Tensor:
    """The Moore-Penrose pseudo-inverse of each matrix.

    Parameters
    ----------
    x
        Matrices of shape (..., m, n).
    rcond, rtol
        Two names for the cutoff: singular values up to this share of the largest count as 0. By
        default it is `max(m, n)` times the type's machine epsilon.

    Returns
    -------
    Tensor
        Of shape (..., n, m). Its gradient holds the rank constant, and is NaN if the cutoff drops a
        singular value that is not 0.
    """
    x = as_matrices(x)
    return ops.pinv(x, _cutoff(x, rcond if rtol is None else rtol))


@builds_nodes
def matrix_rank(x: ArrayLike, /, *, rtol: ArrayLike | None = None) -> Tensor:
    """How many singular values of each matrix are above a cutoff.

    Parameters
    ----------
    x
        Matrices of shape (..., m, n).
    rtol
        The cutoff as a share of the largest value, as for `pinv`.

    Returns
    -------
    Tensor
        Integers, and so without a gradient.
    """
    x = as_matrices(x)
    values = svdvals(x)
    return arrays.sum(values > values[..., :1] * _cutoff(x, rtol)[..., None], axis=-1)


@builds_nodes
def lstsq(a: ArrayLike, b: ArrayLike, /, rcond: ArrayLike | None = None) -> LstsqResult:
    """Least squares: the shortest x among those that bring `a @ x` closest to b.

    Parameters
    ----------
    a
        Matrices of shape (..., m, n).
    b
        One vector of shape (m,), or matrices of shape (..., m, k).
    rcond
        The cutoff for a's singular values, as for `pinv`.

    Returns
    -------
    solution
        `pinv(a) @ b`, with that function's gradient.
    residuals
        For each column of b, the sum of the squares of `b - a @ x`. Unlike NumPy's, it is never
        left empty.
    rank, singular_values
        Those of a.

    Examples
    --------
    >>> line = tp.linalg.lstsq([[1.0, 0.0], [1.0, 1.0], [1.0, 2.0]], [1.0, 3.0, 5.0])
    >>> line.solution.eval().round(9)
    array([1., 2.])
    """
    a, b = as_matrices(a), as_tensor(b)
    columns = b[:, None] if b.ndim == 1 else b
    solution = pinv(a, rcond) @ columns
    misfit = columns - a @ solution
    residuals = arrays.sum(arrays.real(misfit * arrays.conj(misfit)), axis=-2)
    solution = solution[..., 0] if b.ndim == 1 else solution
    return LstsqResult(solution, residuals, matrix_rank(a, rtol=rcond), svdvals(a))


@builds_nodes
def matrix_power(x: ArrayLike, n: int, /) -> Tensor:
    """The product of n copies of each matrix, by repeated squaring.

    Parameters
    ----------
    x
        A square matrix, or a stack of them.
    n
        A Python int. 0 gives the identity, and a negative one a power of the inverse.

    Returns
    -------
    Tensor
        Of x's shape.
    """
    x, n = as_widened(x), as_integer(n, "the power")
    ops.square_spec(x.spec)
    if n == 0:
        square = ops.ensure_shape(x, shape=ops.shape_of(x.mT), what="a square matrix")
        return ops.broadcast_to(
            as_type(ops.diagonal_offsets(x) == 0, x.dtype), shape=ops.shape_of(square)
        )
    result = factor = inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ factor if bit == "1" else result @ result
    return result


@builds_nodes
def diagonal(x: ArrayLike, /, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix. Unlike `tp.diagonal`, it takes the last two axes.

    Parameters
    ----------
    x
        Matrices of shape (..., m, n).
    offset
        How far above the main diagonal it lies, or if negative, below.

    Returns
    -------
    Tensor
        With that diagonal as its last axis.
    """
    return arrays.diagonal(x, offset, -2, -1)


@builds_nodes
def trace(x: ArrayLike, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The sum of a diagonal of each matrix. Unlike `tp.trace`, it takes the last two axes.

    Parameters
    ----------
    x, offset
        As for `diagonal`.
    dtype
        The type of the sum, as for `tp.sum`.

    Returns
    -------
    Tensor
        Without the last two axes.
    """
    return arrays.trace(x, offset, -2, -1, dtype)


def _on_columns(function: Callable[[Tensor], Tensor], b: ArrayLike) -> Tensor:
    b = as_tensor(b)
    return function(b[:, None])[..., 0] if b.ndim == 1 else function(b)


def _cutoff(x: Tensor, rtol: ArrayLike | None) -> Tensor:
    """`rtol`, or machine epsilon if it is negative. By default, epsilon times the longer side."""
    dtype = real_dtype(x.dtype)
    if rtol is not None:
        given = converted(rtol, dtype)
        return ops.where(given < 0, np.finfo(dtype).eps, given)
    return as_type(larger(*ops.shape_of(x)[-2:]), dtype) * np.finfo(dtype).eps
