"""Solving a linear system that is given as a function: by its dense matrix, or matrix-free."""

from dataclasses import dataclass
from enum import Enum, auto

from tensorplay.autograd.batching.vmap import vmap
from tensorplay.autograd.probes import probe
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type
from tensorplay.solvers.closures import Function
from tensorplay.solvers.failures import (
    NOT_FINITE,
    OUT_OF_STEPS,
    SINGULAR,
    SOLVED,
    Causes,
    first_status,
)
from tensorplay.solvers.krylov import conjugate_gradients, gmres, iterated
from tensorplay.solvers.vectors import epsilon, largest, or_one

# Up to this many unknowns, a dense factorisation is cheap and cannot fail to converge.
LARGEST_DENSE = 512
# A matrix counts as singular if rounding alone could leave this share of a right side unsolved.
_MOST_ROUNDING = 0.05


class Method(Enum):
    """How a linear system is solved."""

    LU = auto()
    CG = auto()
    GMRES = auto()


def method_for(x: Tensor, matrix_free: bool | None) -> Method:
    """The method for a Jacobian in these unknowns. An unknown size may be large."""
    if matrix_free is None:
        matrix_free = not (isinstance(x.shape[0], int) and x.shape[0] <= LARGEST_DENSE)
    return Method.GMRES if matrix_free else Method.LU


@dataclass(frozen=True)
class LinearSolver:
    """A method, and for one that iterates, when it stops.

    `goal` and `enough` are those of `krylov.iterated`, as shares of the right side's largest entry.
    By default they are three quarters and half of the type's digits.
    """

    method: Method
    max_steps: int | None = None
    goal: float | None = None
    enough: float = 0.0

    def __call__(
        self, matvec: Function, b: Tensor, tol: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """The solution and its status. `tol` bounds the residual itself, in place of the shares."""
        if self.method is Method.LU:
            return solve_dense(vmap(matvec)(identity_matrix(b)).mT, b)
        if tol is None:
            goal = largest(b) * (self.goal or epsilon(b) ** 0.75)
            enough = largest(b) * max(self.enough, epsilon(b) ** 0.5)
        else:
            goal = enough = tol
        most = 1000 + 10 * ops.size_of(b, 0) if self.max_steps is None else self.max_steps
        cycle = conjugate_gradients if self.method is Method.CG else gmres
        return iterated(cycle, matvec, b, goal, enough, as_type(most, INT64))

    def causes(self, matrix: str) -> Causes:
        """What each failure means, for a matrix of this description."""
        not_finite = f"the {matrix} or the right side has a NaN or an infinity"
        if self.method is Method.LU:
            return {NOT_FINITE: not_finite, SINGULAR: f"the {matrix} is singular"}
        indefinite = ", not positive definite," * (self.method is Method.CG)
        limit = "its limit of" if self.max_steps is None else f"max_steps={self.max_steps}"
        return {
            NOT_FINITE: not_finite,
            OUT_OF_STEPS: f"{self.method.name} did not converge in {limit} steps",
            SINGULAR: f"{self.method.name} stalled before it could converge, so the {matrix} is "
            f"singular{indefinite} or too ill-conditioned for the tolerance",
        }


def identity_matrix(like: Tensor) -> Tensor:
    """With a row for each entry of a vector."""
    size = ops.size_of(like, 0)
    return as_type(ops.iota(shape=(size, 1)) == ops.iota(shape=(size,)), like.dtype)


def solve_dense(matrix: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The solution and its status.

    Rounding seldom leaves a singular matrix a pivot of exactly 0, and `b` may lie in its range. So
    a second, arbitrary right side tests the matrix, whose rows are first scaled alike.
    """
    size = ops.size_of(b, 0)
    scales = ops.max(ops.abs(matrix), axis=(1,), keepdims=True, allow_empty=True)
    scaled, column = matrix / or_one(scales), ops.reshape(b, shape=(size, 1)) / or_one(scales)
    x = ops.reshape(ops.solve(scaled, column, on_error="nan"), shape=(size,))
    trial = ops.solve(scaled, probe(column), on_error="nan")
    rounding = epsilon(b) * largest(ops.reshape(ops.abs(scaled) @ ops.abs(trial), shape=(size,)))
    status = first_status(
        (~ops.isfinite(largest(ops.reshape(scales, shape=(size,))) + largest(b)), NOT_FINITE),
        ((rounding <= _MOST_ROUNDING) & ops.isfinite(largest(x)), SOLVED),
        otherwise=SINGULAR,
    )
    return x, status
