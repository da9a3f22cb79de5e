"""The loops that find a root and a fixed point. Nothing differentiates them."""

from typing import NamedTuple

import numpy as np

from tensorplay.arrays.control_flow import while_loop
from tensorplay.autograd.cotangent import or_zeros
from tensorplay.autograd.jacobians import dense_jacobian
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.solvers.closures import Closure, linearised, pulled
from tensorplay.solvers.failures import (
    NOT_FINITE,
    OUT_OF_STEPS,
    RUNNING,
    SINGULAR,
    SOLVED,
    STALLED,
    first_status,
)
from tensorplay.solvers.systems import LinearSolver, Method, solve_dense
from tensorplay.solvers.vectors import dot, epsilon, everywhere, largest, or_one

# A matrix-free Newton step need not be exact.
_INEXACT = LinearSolver(Method.GMRES, goal=1e-4, enough=0.1)
# Armijo's condition: a step must give this share of the decrease that the Jacobian predicts.
_SUFFICIENT_DECREASE = 1e-4
# Over Newton's step towards a multiple root, the slope changes by half of itself or more.
_MOST_SLOPE_CHANGE = 0.4


class Newton(NamedTuple):
    """An iterate of Newton's method, and the last full step that was computed."""

    x: Tensor
    residual: Tensor
    step: Tensor
    iterations: Tensor
    status: Tensor


def newton(fn: Closure, x0: Tensor, method: Method, tol: Tensor | None, max_steps: int) -> Newton:
    """Newton's method, with each step halved until it reduces the residual's length.

    Without `tol` it is the step that must be small, which does not depend on the scale of `fn`.
    """
    eps = epsilon(x0)

    def iterate(state: Newton) -> Newton:
        x, residual = state.x, state.residual
        step, of_step = _newton_step(fn.quiet, x, residual, method)
        is_exact = largest(residual) == 0
        step, has_step = ops.where(is_exact, 0, step), is_exact | (of_step == SOLVED)
        if tol is None:
            floor = eps * largest(x) + eps**1.5 * largest(x0)
            is_solved = has_step & everywhere(ops.abs(step) <= eps**0.75 * ops.abs(x) + floor)
            # Rounding, or a multiple root, may keep the steps from getting that small.
            is_near = has_step & (largest(step) <= eps**0.5 * largest(x) + eps**0.75)
        else:
            is_solved = is_near = largest(residual) <= tol
        is_last = state.iterations >= max_steps
        moved, following, is_better = _line_search(fn, x, residual, step, ~(is_solved | is_last))
        status = first_status(
            (is_solved, SOLVED),
            (is_better, RUNNING),
            (is_near, SOLVED),
            (of_step == NOT_FINITE, NOT_FINITE),
            (is_last, OUT_OF_STEPS),
            (has_step, STALLED),
            otherwise=SINGULAR,
        )
        x, residual = ops.where(is_better, moved, x), ops.where(is_better, following, residual)
        return Newton(x, residual, step, state.iterations + 1, status)

    start = Newton(x0, fn(x0), x0, as_tensor(np.int64(0)), as_tensor(RUNNING))
    last: Newton = while_loop(lambda state: state.status == RUNNING, iterate, start)
    return last


def is_simple_root(fn: Closure, found: Newton) -> Tensor:
    """Whether the Jacobian stays much the same over the step that is left to the root.

    At a multiple root it is singular, though it is not at the nearby point that the solver gives.
    """
    weights = found.residual / or_one(largest(found.residual))
    here, there = (
        dot(or_zeros(pulled(fn.quiet, [x], weights), [x])[0], found.step)
        for x in (found.x, found.x + found.step)
    )
    return ~(ops.abs(there - here) > _MOST_SLOPE_CHANGE * ops.abs(here))


def _newton_step(fn: Closure, x: Tensor, residual: Tensor, method: Method) -> tuple[Tensor, Tensor]:
    if method is not Method.LU:
        return _INEXACT(linearised(fn, x), -residual)
    point = ops.identity(x)
    return solve_dense(dense_jacobian(fn(point), point), -residual)


def _line_search(
    fn: Closure, x: Tensor, residual: Tensor, step: Tensor, is_wanted: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """A point along the step, its residual, and whether that is smaller. A NaN is not."""
    scale, eps = largest(residual), epsilon(x)
    before = dot(residual / scale, residual / scale)

    def attempt(carry: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        share = carry[0] / 2
        following = fn(x + share * step)
        after = dot(following / scale, following / scale)
        is_better = after < (1 - 2 * _SUFFICIENT_DECREASE * share) * before
        is_lost = everywhere(share * ops.abs(step) <= eps * ops.abs(x)) | (share < eps * eps)
        return share, following, is_better, ~(is_better | is_lost)

    start = (as_type(2, x.dtype), residual, np.False_, is_wanted & ops.isfinite(largest(step)))
    share, following, is_better, _ = while_loop(lambda carry: carry[3], attempt, start)
    return x + share * step, following, is_better


def iteration(fn: Closure, x0: Tensor, tol: Tensor | None, max_steps: int) -> tuple[Tensor, Tensor]:
    """The first iterate that `fn` moves by no more than `tol`, and the status.

    By default that is relative to the iterate, or for a fixed point at 0, to the first move.
    """
    eps = epsilon(x0)

    def iterate(carry: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        _, x, floor, count, _ = carry
        following = fn(x)
        move = largest(following - x)
        floor = ops.where(count == 0, eps * ops.minimum(move, 1), floor)
        status = first_status(
            (~ops.isfinite(move), NOT_FINITE),
            (move <= (eps**0.75 * largest(x) + floor if tol is None else tol), SOLVED),
            (count >= max_steps, OUT_OF_STEPS),
            otherwise=RUNNING,
        )
        return x, following, floor, count + 1, status

    start = (x0, x0, as_type(0, x0.dtype), np.int64(0), RUNNING)
    x, *_, status = while_loop(lambda carry: carry[-1] == RUNNING, iterate, start)
    return x, status
