"""The loops that find a root and a fixed point. Nothing differentiates them."""

from typing import NamedTuple

import numpy as np

from tensorplay.arrays.control_flow import while_loop
from tensorplay.autograd.cotangent import or_zeros
from tensorplay.autograd.jacobians import dense_jacobian
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.solvers.closures import Closure, Function, linearised, pulled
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
from tensorplay.solvers.vectors import dot, epsilon, everywhere, finite_part, largest, or_one

# A matrix-free Newton step need not be exact.
_INEXACT = LinearSolver(Method.GMRES, goal=1e-4, enough=0.1)
# Armijo's condition: a step must give this share of the decrease that the Jacobian predicts.
_SUFFICIENT_DECREASE = 1e-4
# Over Newton's step towards a multiple root, the slope changes by half of itself or more.
_MOST_SLOPE_CHANGE = 0.4
# An iteration whose moves have not shrunk for this many steps is taken to be moving by rounding.
_PATIENCE = 20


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
    An unknown at 0 inherits the rounding of the others, so a step may be small beside the largest.
    That alone would pass over an unknown of a much smaller scale, so each equation must also hold
    as closely as its own unknowns can make it.
    """
    eps = epsilon(x0)

    def iterate(state: Newton) -> Newton:
        x, residual = state.x, state.residual
        step, of_step, effect = _newton_step(fn.quiet, x, residual, method)
        is_exact = largest(residual) == 0
        step, has_step = ops.where(is_exact, 0, step), is_exact | (of_step == SOLVED)
        if tol is None:
            floor = eps * largest(x) + eps**1.5 * largest(x0)
            slack = effect(eps**0.75 * ops.abs(x) + eps**1.5 * or_one(ops.abs(x0)))
            holds = everywhere(ops.abs(residual) <= slack)
            is_small = everywhere(ops.abs(step) <= eps**0.75 * ops.abs(x) + floor)
            is_solved = has_step & is_small & holds
            # Rounding, or a multiple root, may keep the steps from getting that small.
            is_near = has_step & (largest(step) <= eps**0.5 * largest(x) + eps**0.75)
            is_near &= everywhere(ops.abs(residual) <= effect(eps**0.5 * ops.abs(x) + eps**0.75))
            # The rounding of a large equation that holds must not hide a small one's progress.
            ignored = ops.where(holds, 0, slack)
        else:
            is_solved = is_near = largest(residual) <= tol
            ignored = as_type(0, x.dtype)
        is_last = state.iterations >= max_steps
        moved, following, is_better = _line_search(
            fn, x, residual, step, ignored, ~(is_solved | is_last)
        )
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


def _newton_step(
    fn: Closure, x: Tensor, residual: Tensor, method: Method
) -> tuple[Tensor, Tensor, Function]:
    """The step, its status, and the most that moves of given sizes can change each equation.

    Products with vectors cannot bound that, so without a matrix it is infinite.
    """
    if method is not Method.LU:
        return *_INEXACT(linearised(fn, x), -residual), lambda _: as_type(np.inf, x.dtype)
    point = ops.identity(x)
    jacobian = dense_jacobian(fn(point), point)
    return *solve_dense(jacobian, -residual), lambda moves: finite_part(ops.abs(jacobian)) @ moves


def _line_search(
    fn: Closure, x: Tensor, residual: Tensor, step: Tensor, ignored: Tensor, is_wanted: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """A point along the step, its residual, and whether that is smaller. A NaN is not.

    Each entry of a residual counts as far as it exceeds `ignored`.
    """

    def excess(residual: Tensor) -> Tensor:
        return ops.maximum(ops.abs(residual) - ignored, 0)

    scale, eps = largest(excess(residual)), epsilon(x)
    before = dot(excess(residual) / scale, excess(residual) / scale)

    def attempt(carry: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
        share = carry[0] / 2
        following = fn(x + share * step)
        after = dot(excess(following) / scale, excess(following) / scale)
        is_better = after < (1 - 2 * _SUFFICIENT_DECREASE * share) * before
        is_lost = everywhere(share * ops.abs(step) <= eps * ops.abs(x)) | (share < eps * eps)
        return share, following, is_better, ~(is_better | is_lost)

    start = (as_type(2, x.dtype), residual, np.False_, is_wanted & ops.isfinite(largest(step)))
    share, following, is_better, _ = while_loop(lambda carry: carry[3], attempt, start)
    return x + share * step, following, is_better


class _Iteration(NamedTuple):
    x: Tensor
    following: Tensor
    floor: Tensor
    # The least that the unsettled entries have moved, and the iterations since then.
    least: Tensor
    waited: Tensor
    iterations: Tensor
    status: Tensor


def iteration(fn: Closure, x0: Tensor, tol: Tensor | None, max_steps: int) -> tuple[Tensor, Tensor]:
    """The first iterate that `fn` moves by no more than `tol`, and the status.

    By default that is relative to each entry, or for a fixed point at 0, to the first move. An
    entry at 0 inherits the rounding of the others, so once the moves stop shrinking, it is enough
    that they are small beside the largest entry.
    """
    eps = epsilon(x0)

    def iterate(state: _Iteration) -> _Iteration:
        x, following = state.following, fn(state.following)
        moves, is_last = ops.abs(following - x), state.iterations >= max_steps
        floor = ops.where(state.iterations == 0, eps * ops.minimum(largest(moves), 1), state.floor)
        unsettled = largest(ops.where(moves > eps**0.75 * ops.abs(x) + floor, moves, 0))
        waited = ops.where(unsettled < state.least, 0, state.waited + 1)
        is_near = (unsettled <= eps**0.75 * largest(x)) & ((waited >= _PATIENCE) | is_last)
        status = first_status(
            (~ops.isfinite(largest(moves)), NOT_FINITE),
            ((unsettled == 0) | is_near if tol is None else largest(moves) <= tol, SOLVED),
            (is_last, OUT_OF_STEPS),
            otherwise=RUNNING,
        )
        least = ops.minimum(unsettled, state.least)
        return _Iteration(x, following, floor, least, waited, state.iterations + 1, status)

    zero, infinity, count = as_type(0, x0.dtype), as_type(np.inf, x0.dtype), as_tensor(np.int64(0))
    start = _Iteration(x0, x0, zero, infinity, count, count, as_tensor(RUNNING))
    last = while_loop(lambda state: state.status == RUNNING, iterate, start)
    return last.x, last.status
