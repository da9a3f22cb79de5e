"""Conjugate gradients and GMRES: linear solves that need only products with the matrix.

Each runs in cycles. A cycle tracks its residual by a recurrence, which rounding can mislead, so the
true residual after each cycle decides whether the system is solved.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorplay.arrays.control_flow import while_loop
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.solvers.closures import Function
from tensorplay.solvers.failures import (
    NOT_FINITE,
    OUT_OF_STEPS,
    RUNNING,
    SINGULAR,
    SOLVED,
    first_status,
)
from tensorplay.solvers.vectors import dot, epsilon, largest, or_one

# From the product, a residual, the length that it should fall to and the steps that are left, to a
# correction and the steps that it took.
Cycle = Callable[[Function, Tensor, Tensor, Tensor], tuple[Tensor, Tensor]]

# GMRES restarts when its basis has this many elements, but keeps at least so many vectors.
_BASIS_ELEMENTS, _FEWEST_VECTORS = 2**18, 32
# A cycle that leaves more of the residual's length than this has stagnated.
_STAGNANT = 0.999


class _Refinement(NamedTuple):
    x: Tensor
    residual: Tensor
    steps: Tensor
    status: Tensor


def iterated(
    cycle: Cycle, matvec: Function, b: Tensor, goal: Tensor, enough: Tensor, max_steps: Tensor
) -> tuple[Tensor, Tensor]:
    """The solution and its status.

    It goes on until no entry of the residual exceeds `goal`. If it can get no further, a residual
    within `enough` still counts as solved.
    """

    def refine(state: _Refinement) -> _Refinement:
        # A cycle sees a residual of size 1, so that its squares neither overflow nor underflow.
        scale = largest(state.residual)
        unit = state.residual / scale
        length = ops.sqrt(dot(unit, unit))
        target = length * ops.maximum(goal / scale / 2, epsilon(b))
        correction, taken = cycle(matvec, unit, target, max_steps - state.steps)
        x, steps = state.x + scale * correction, state.steps + taken
        residual = b - matvec(x)
        left = ops.sqrt(dot(residual / scale, residual / scale))
        status = first_status(
            (largest(residual) <= goal, SOLVED),
            (ops.isnan(left), NOT_FINITE),
            (steps >= max_steps, OUT_OF_STEPS),
            (left > _STAGNANT * length, SINGULAR),
            otherwise=RUNNING,
        )
        return _Refinement(x, residual, steps, status)

    size = largest(b)
    status = first_status(
        (~ops.isfinite(size), NOT_FINITE), (size <= goal, SOLVED), otherwise=RUNNING
    )
    start = _Refinement(ops.filled_like(b, 0), b, as_tensor(np.int64(0)), status)
    last = while_loop(lambda state: state.status == RUNNING, refine, start)
    is_enough = (largest(last.residual) <= enough) & ops.isfinite(size)
    return last.x, ops.where(is_enough, SOLVED, last.status)


class _Descent(NamedTuple):
    x: Tensor
    residual: Tensor
    direction: Tensor
    square: Tensor
    steps: Tensor


def conjugate_gradients(
    matvec: Function, b: Tensor, target: Tensor, budget: Tensor
) -> tuple[Tensor, Tensor]:
    """A `Cycle` for a symmetric positive definite matrix. It ends where the matrix is not."""

    def step(state: _Descent) -> _Descent:
        image = matvec(state.direction)
        curvature = dot(state.direction, image)
        distance = ops.where(curvature <= 0, 0, state.square / curvature)
        residual = state.residual - distance * image
        square = ops.where(curvature <= 0, 0, dot(residual, residual))
        direction = residual + square / state.square * state.direction
        x = state.x + distance * state.direction
        return _Descent(x, residual, direction, square, state.steps + 1)

    start = _Descent(ops.filled_like(b, 0), b, b, dot(b, b), as_tensor(np.int64(0)))
    last = while_loop(lambda s: (s.square > target * target) & (s.steps < budget), step, start)
    return last.x, last.steps


class _Arnoldi(NamedTuple):
    """An orthonormal basis, and the QR factors of the matrix's Hessenberg form in that basis."""

    steps: Tensor
    basis: Tensor
    # A row for each column of R.
    triangle: Tensor
    # Q, as a Givens rotation for each step.
    cosines: Tensor
    sines: Tensor
    # The right side, rotated. What is left beyond the last step is the residual's length.
    rotated: Tensor
    left: Tensor


def gmres(matvec: Function, b: Tensor, target: Tensor, budget: Tensor) -> tuple[Tensor, Tensor]:
    """A `Cycle` for any matrix, by Saad and Schultz's generalised minimal residual method."""
    known = b.shape[0] if isinstance(b.shape[0], int) else None
    most = 2 * _FEWEST_VECTORS
    if known:
        most = min(known, max(_FEWEST_VECTORS, _BASIS_ELEMENTS // known))
    length, zeros = ops.sqrt(dot(b, b)), ops.filled((most,), 0, b.dtype)
    basis = ops.pad_along(ops.reshape(b / length, shape=(1, ops.size_of(b, 0))), 0, 0, most + 1)
    triangle = ops.filled((most, most), 0, b.dtype)
    last = while_loop(
        lambda state: (ops.abs(state.left) > target) & (state.steps < ops.minimum(budget, most)),
        lambda state: _extended(matvec, state),
        _Arnoldi(as_tensor(np.int64(0)), basis, triangle, zeros, zeros, zeros, length),
    )
    return _minimiser(last, b), last.steps


def _extended(matvec: Function, state: _Arnoldi) -> _Arnoldi:
    """One more vector, by modified Gram-Schmidt, which rotates the new column as it finds it."""
    j, image = state.steps, matvec(ops.gather(state.basis, state.steps))

    def without(i: Tensor | np.int64, vector: Tensor) -> tuple[Tensor, Tensor]:
        direction = ops.gather(state.basis, i)
        share = dot(direction, vector)
        return vector - share * direction, share

    def orthogonalise(carry: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        i, vector, upper, column = carry
        vector, lower = without(i + 1, vector)
        cosine, sine = ops.gather(state.cosines, i), ops.gather(state.sines, i)
        column = ops.scatter_set(column, cosine * upper + sine * lower, i)
        return i + 1, vector, cosine * lower - sine * upper, column

    start = (np.int64(0), *without(np.int64(0), image), ops.filled_like(state.sines, 0))
    _, vector, upper, column = while_loop(lambda carry: carry[0] < j, orthogonalise, start)
    scale = or_one(largest(vector))
    lower = scale * ops.sqrt(dot(vector / scale, vector / scale))
    # A diagonal of 0 means a singular matrix. The step then adds nothing, and is the last.
    diagonal = or_one(ops.hypot(upper, lower))
    cosine, sine = upper / diagonal, lower / diagonal
    return _Arnoldi(
        j + 1,
        ops.scatter_set(state.basis, vector / or_one(lower), j + 1),
        ops.scatter_set(state.triangle, ops.scatter_set(column, diagonal, j), j),
        ops.scatter_set(state.cosines, cosine, j),
        ops.scatter_set(state.sines, sine, j),
        ops.scatter_set(state.rotated, cosine * state.left, j),
        -sine * state.left,
    )


def _minimiser(state: _Arnoldi, b: Tensor) -> Tensor:
    """The combination of the basis with the least residual, by back substitution."""

    def substitute(carry: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        i, right, x = carry
        column = ops.gather(state.triangle, i)
        weight = ops.gather(right, i) / ops.gather(column, i)
        return i - 1, right - weight * column, x + weight * ops.gather(state.basis, i)

    start = (state.steps - 1, state.rotated, ops.filled_like(b, 0))
    solution: Tensor = while_loop(lambda carry: carry[0] >= 0, substitute, start)[2]
    return solution
