"""Factorisations."""

from __future__ import annotations

from typing import Literal, NamedTuple, TypeAlias, overload

from tensorplay import arrays
from tensorplay.arrays.arguments import inexact, one_of, smaller
from tensorplay.arrays.diagonals import from_triangle
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.shapes import must_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops

OnError: TypeAlias = Literal["raise", "nan"]
Triangle: TypeAlias = Literal["L", "U"]


class EighResult(NamedTuple):
    """Ascending eigenvalues, and their vectors as columns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class QRResult(NamedTuple):
    """`Q @ R` is the matrix."""

    Q: Tensor
    R: Tensor


class SVDResult(NamedTuple):
    """`U * S @ Vh` is the matrix, and S descends."""

    U: Tensor
    S: Tensor
    Vh: Tensor


def as_matrices(x: ArrayLike) -> Tensor:
    """x as a stack of floating-point matrices."""
    (tensor,) = inexact(x)
    ops.matrix_spec(tensor.spec)
    return tensor


def checked_on_error(on_error: str) -> str:
    """`on_error`, if it is one of the choices."""
    if not ops.ON_ERROR.accepts(on_error):
        raise ArgumentError(f"on_error must be {ops.ON_ERROR.description}, not {on_error!r}")
    return on_error


@builds_nodes
def cholesky(x: ArrayLike, /, *, upper: bool = False, on_error: OnError = "raise") -> Tensor:
    """The lower triangular L for which `L @ L.conj().mT` is a positive definite matrix.

    Parameters
    ----------
    x
        A square matrix, or a stack of them. Its Hermitian part is factorised, so both triangles are
        read.
    upper
        Whether to give the conjugate transpose of L.
    on_error
        Whether a matrix that is not positive definite makes the run raise `LinAlgError`, or gives
        NaN and leaves the rest of its stack right.

    Returns
    -------
    Tensor
        The factor, with zeros in its other triangle. The gradient for x is Hermitian.

    Examples
    --------
    >>> tp.linalg.cholesky([[4.0, 2.0], [2.0, 10.0]]).eval().tolist()
    [[2.0, 0.0], [1.0, 3.0]]
    """
    factor = ops.cholesky(x, on_error=checked_on_error(on_error))
    return ops.adjoint(factor) if upper else factor


@builds_nodes
def eigh(x: ArrayLike, /, UPLO: Triangle | None = None) -> EighResult:
    """The eigenvalues and eigenvectors of symmetric or Hermitian matrices.

    Parameters
    ----------
    x
        A square matrix, or a stack of them.
    UPLO
        "L" or "U" reads only the lower or the upper triangle. By default, unlike in NumPy, it takes
        the Hermitian part of the whole.

    Returns
    -------
    eigenvalues
        Real, and ascending.
    eigenvectors
        Orthonormal, as columns.

    Notes
    -----
    Gradients hold for a loss that does not depend on the phase of complex vectors. Where values
    repeat, their gradient is along the vectors that were found, and that of those vectors is NaN.
    The gradient for x is Hermitian, or with `UPLO` is 0 in the other triangle.

    Examples
    --------
    >>> tp.linalg.eigh([[2.0, 1.0], [1.0, 2.0]]).eigenvalues.eval().round(9)
    array([1., 3.])
    """
    x = x if UPLO is None else from_triangle(as_matrices(x), UPLO)
    return EighResult(*ops.eigh(x))


@builds_nodes
def eigvalsh(x: ArrayLike, /, UPLO: Triangle | None = None) -> Tensor:
    """The eigenvalues of symmetric or Hermitian matrices.

    Parameters
    ----------
    x, UPLO
        As for `eigh`.

    Returns
    -------
    Tensor
        Real, and ascending along the last axis. Where values repeat, their gradient is along the
        vectors that `eigh` finds, and second derivatives are NaN.
    """
    return eigh(x, UPLO).eigenvalues


@overload
def qr(x: ArrayLike, /, mode: Literal["reduced", "complete"] = "reduced") -> QRResult: ...
@overload
def qr(x: ArrayLike, /, mode: Literal["r"]) -> Tensor: ...
@builds_nodes
def qr(x: ArrayLike, /, mode: Literal["reduced", "complete", "r"] = "reduced") -> QRResult | Tensor:
    """Factorise into a Q with orthonormal columns and an upper triangular R.

    Parameters
    ----------
    x
        Matrices of shape (..., m, n). Let k be the smaller of m and n.
    mode
        "reduced" gives the shapes (m, k) and (k, n), and "complete" (m, m) and (m, n). "r" gives
        the reduced R alone.

    Returns
    -------
    Q, R
        `Q @ R` is x. Their signs are NumPy's.

    Notes
    -----
    Gradients need the first k columns of x to be independent. They hold for a loss that does not
    depend on which basis the further columns of a complete Q form.
    """
    one_of(mode, ("reduced", "complete", "r"), "mode")
    x = as_matrices(x)
    *_, rows, columns = ops.shape_of(x)
    rank, last = smaller(rows, columns), x.ndim - 1
    if isinstance(columns, int) and isinstance(rank, int) and rank == columns:
        q, r = ops.qr(x)
    else:
        q, r = ops.qr(ops.slice_along(x, last, 0, rank))
        rest = ops.adjoint(q) @ ops.slice_along(x, last, rank, columns - rank)
        r = arrays.reshape(ops.concat(r, rest, axis=last), (*ops.shape_of(r)[:-1], columns))
    if mode == "complete":
        q, r = _completed(q), ops.pad_along(r, last - 1, 0, rows)
    return r if mode == "r" else QRResult(q, r)


@overload
def svd(
    x: ArrayLike, /, full_matrices: bool = True, compute_uv: Literal[True] = True
) -> SVDResult: ...
@overload
def svd(x: ArrayLike, /, full_matrices: bool = True, *, compute_uv: Literal[False]) -> Tensor: ...
@overload
def svd(
    x: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True
) -> SVDResult | Tensor: ...
@builds_nodes
def svd(x: ArrayLike, /, full_matrices: bool = True, compute_uv: bool = True) -> SVDResult | Tensor:
    """The singular value decomposition.

    Parameters
    ----------
    x
        Matrices of shape (..., m, n). Let k be the smaller of m and n.
    full_matrices
        Whether U and Vh are square, and not of the shapes (m, k) and (k, n).
    compute_uv
        False gives S alone, as `svdvals` does.

    Returns
    -------
    U
        The left singular vectors, as columns.
    S
        The k singular values, descending.
    Vh
        The conjugates of the right singular vectors, as rows. With k of each, `U @ diag(S) @ Vh` is
        x.

    Notes
    -----
    Gradients hold for a loss that depends neither on the phase of complex vectors, nor on which
    basis the further vectors of a full decomposition form. Where values repeat, the gradient of
    their vectors is NaN; `polar` and `pinv` do not suffer from that. The longer vectors of a matrix
    that is not square have a gradient only if its rank is full.

    Examples
    --------
    >>> [part.shape for part in tp.linalg.svd(tp.ones((5, 3)), full_matrices=False)]
    [(5, 3), (3,), (3, 3)]
    """
    u, s, vh = ops.svd(x)
    if not compute_uv:
        return s
    return (
        SVDResult(_completed(u), s, _completed(vh.mT).mT) if full_matrices else SVDResult(u, s, vh)
    )


@builds_nodes
def svdvals(x: ArrayLike, /) -> Tensor:
    """The singular values.

    Parameters
    ----------
    x
        Matrices of shape (..., m, n).

    Returns
    -------
    Tensor
        Descending along a last axis of size `min(m, n)`. Where values repeat or one is 0, their
        gradient is along the vectors that `svd` finds. Second derivatives are NaN where they
        repeat.
    """
    return ops.svd(x)[1]


def _completed(q: Tensor) -> Tensor:
    """Orthonormal columns, and enough further ones to make a square.

    Those are arbitrary, so they are chosen as constants and then made orthogonal to q in a way that
    has a derivative: they follow q as it moves, without turning among themselves.
    """
    if must_match(q.shape[-2:-1], q.shape[-1:]):
        return q
    (*batch, rows, count), last = ops.shape_of(q), q.ndim - 1
    chosen = ops.slice_along(ops.complete_basis(q), last, count, rows - count)
    whole = ops.concat(q, chosen - q @ (ops.adjoint(q) @ chosen), axis=last)
    following, r = ops.qr(whole)
    signs = ops.as_row(ops.stop_gradient(arrays.diagonal(r, 0, -2, -1)))
    further = ops.slice_along(following * signs, last, count, rows - count)
    return ops.reshape(ops.concat(q, further, axis=last), shape=(*batch, rows, rows))
