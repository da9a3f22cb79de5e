"""Eigenvalues of general matrices, square roots, and the polar decomposition."""

from __future__ import annotations

from typing import Literal, NamedTuple

from tensorplay.arrays.arguments import one_of
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.tensor import Tensor
from tensorplay.linalg.decompositions import as_matrices
from tensorplay.registry import ops


class EigResult(NamedTuple):
    """Complex eigenvalues, and their vectors as columns."""

    eigenvalues: Tensor
    eigenvectors: Tensor


class PolarResult(NamedTuple):
    """A matrix with orthonormal columns or rows, and a positive semidefinite one."""

    U: Tensor
    P: Tensor


@builds_nodes
def eig(x: ArrayLike, /) -> EigResult:
    """The eigenvalues and right eigenvectors of square matrices. It runs on the host.

    Parameters
    ----------
    x
        A matrix, or a stack of them. For Hermitian ones `eigh` is quicker.

    Returns
    -------
    EigResult
        Always complex, and in LAPACK's order. Each vector has length 1 and its largest entry
        real, and its derivative keeps it so. That of a repeated value's vectors is NaN.
    """
    return EigResult(*ops.eig(x))


@builds_nodes
def eigvals(x: ArrayLike, /) -> Tensor:
    """The eigenvalues of `eig`.

    Parameters
    ----------
    x
        A square matrix, or a stack of them.

    Returns
    -------
    Tensor
        Complex values along the last axis. Where values repeat, the gradient of a symmetric
        function of them is right if a full set of eigenvectors is found, and else is NaN or
        inexact.
    """
    return eig(x).eigenvalues


@builds_nodes
def sqrtm(x: ArrayLike, /, *, hermitian: bool = False) -> Tensor:
    """The principal square root. Its derivatives are right where eigenvalues repeat.

    Parameters
    ----------
    x
        A square matrix, or a stack of them.
    hermitian
        Whether to take the root of x's Hermitian part, which must be positive semidefinite. That
        runs on the device, as `eigh` does. The general case runs on the host.

    Returns
    -------
    Tensor
        Of x's type, and NaN where there is no such root. A real matrix with a negative eigenvalue
        has none, so make it complex first. At a singular matrix there is no derivative, and the
        gradient is NaN or huge.
    """
    return ops.hermitian_sqrtm(x) if hermitian else ops.sqrtm(x)


@builds_nodes
def polar(x: ArrayLike, /, side: Literal["right", "left"] = "right") -> PolarResult:
    """The polar decomposition. Its derivatives are right where singular values repeat.

    Parameters
    ----------
    x
        A matrix of any shape, or a stack of them. Derivatives need its rank to be full.
    side
        "right" for `x = U @ P`, or "left" for `x = P @ U`.

    Returns
    -------
    PolarResult
        U has the shape of x, and P is Hermitian.
    """
    one_of(side, ("right", "left"), "side")
    x = as_matrices(x)
    # The gradient solves an n x n equation for n columns, so a wide matrix is transposed first.
    is_wide = ops.smaller_side(x.spec) not in (None, x.shape[-1])
    u = ops.polar_factor(x.mT).mT if is_wide else ops.polar_factor(x)
    p = ops.adjoint(u) @ x if side == "right" else x @ ops.adjoint(u)
    return PolarResult(u, ops.hermitian_part(p))
