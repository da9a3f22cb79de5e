"""Factorisations."""

from typing import Any, NamedTuple

from tensorplay import arrays
from tensorplay.arrays.arguments import smaller
from tensorplay.arrays.diagonals import from_triangle
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.shapes import must_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import promote_operands
from tensorplay.registry.promotion import to_linear_algebra_type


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


def as_matrices(x: Any) -> Tensor:
    """x as a stack of floating-point matrices."""
    (tensor,) = promote_operands([x], to_linear_algebra_type)
    ops.matrix_spec(tensor.spec)
    return tensor


def checked_on_error(on_error: str) -> str:
    """`on_error`, if it is one of the choices."""
    if not ops.ON_ERROR.accepts(on_error):
        raise ArgumentError(f"on_error must be {ops.ON_ERROR.description}, not {on_error!r}")
    return on_error


@builds_nodes
def cholesky(x: Any, /, *, upper: bool = False, on_error: str = "raise") -> Tensor:
    """The lower triangular L with `L @ L.conj().mT` equal to x's Hermitian part; or L's adjoint.

    With `on_error="nan"`, a matrix that is indefinite gives NaN and does not fail the run.
    """
    factor = ops.cholesky(x, on_error=checked_on_error(on_error))
    return ops.adjoint(factor) if upper else factor


@builds_nodes
def eigh(x: Any, /, UPLO: str | None = None) -> EighResult:
    """The eigenvalues and eigenvectors of the Hermitian part of x.

    With `UPLO` "L" or "U", only the lower or the upper triangle of x is read, as in NumPy.
    Gradients hold for a loss that does not depend on the phase of complex vectors.
    """
    x = x if UPLO is None else from_triangle(as_matrices(x), UPLO)
    return EighResult(*ops.eigh(x))


@builds_nodes
def eigvalsh(x: Any, /, UPLO: str | None = None) -> Tensor:
    """The eigenvalues of `eigh`."""
    return eigh(x, UPLO).eigenvalues


@builds_nodes
def qr(x: Any, /, mode: str = "reduced") -> Any:
    """A unitary Q and an upper triangular R. "complete" makes Q square, and "r" gives R alone.

    Gradients hold for a loss that does not depend on which basis Q's further columns form.
    """
    if mode not in ("reduced", "complete", "r"):
        raise ArgumentError(f"mode must be 'reduced', 'complete' or 'r', not {mode!r}")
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


@builds_nodes
def svd(x: Any, /, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    """The singular value decomposition. `full_matrices` makes U and Vh square.

    Gradients hold for a loss that depends neither on the phase of complex vectors, nor on which
    basis the further vectors of a full decomposition form.
    """
    u, s, vh = ops.svd(x)
    if not compute_uv:
        return s
    return (
        SVDResult(_completed(u), s, _completed(vh.mT).mT) if full_matrices else SVDResult(u, s, vh)
    )


@builds_nodes
def svdvals(x: Any, /) -> Tensor:
    """The singular values, descending."""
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
