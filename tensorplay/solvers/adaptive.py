"""The loop that chooses a differential equation's steps. Nothing differentiates it."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorplay.arrays.control_flow import scan, while_loop
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.attributes import Size
from tensorplay.solvers.closures import Closure, Function
from tensorplay.solvers.failures import (
    NOT_FINITE,
    OUT_OF_STEPS,
    RUNNING,
    SOLVED,
    STALLED,
    first_status,
)
from tensorplay.solvers.steppers import Stepper
from tensorplay.solvers.vectors import epsilon, largest

# The first step tries this share of the first interval.
_FIRST_SHARE = 1e-3
# The next step is a little shorter than the error suggests, and within these factors of the last.
_SAFETY, _LEAST_FACTOR, _MOST_FACTOR = 0.85, 0.2, 8.0
# Crossing a jump in the equation may need a shorter step than t can resolve. So the shortest step
# may exceed the tolerance by this factor.
_SHORTEST_STEPS_SLACK = 100


@dataclass(frozen=True)
class Control:
    """What decides the steps."""

    stepper: Stepper
    rtol: Tensor
    atol: Tensor
    max_steps: Size


class Integration(NamedTuple):
    """What `integrate` found. The first three fields have a row for each of the times."""

    ys: Tensor
    is_reached: Tensor
    # How many steps were accepted up to that time. Each after the first takes one at least.
    counts: Tensor
    # The time at which each accepted step ended, as far as there was room.
    ends: Tensor
    status: Tensor


class _State(NamedTuple):
    t: Tensor
    y: Tensor
    # The length to try next, or 0 until there has been an interval to cross.
    length: Tensor
    attempts: Tensor
    accepted: Tensor
    ends: Tensor
    status: Tensor


def integrate(
    field: Closure,
    y0: Tensor,
    times: Tensor,
    control: Control,
    magnitude: Function = ops.abs,
    room: Size = 1,
) -> Integration:
    """Step from each of the times to the next, ending a step exactly on each.

    `magnitude(y)` is what `rtol` is relative to, and `room` is the length of `ends`.
    """

    def advance(state: _State, target: Tensor) -> tuple[_State, tuple[Tensor, ...]]:
        first = _FIRST_SHARE * ops.abs(target - state.t)
        state = while_loop(
            lambda state: state.status == RUNNING,
            lambda state: _attempt(field, state, target, control, magnitude),
            state._replace(
                length=ops.where(state.length > 0, state.length, first),
                status=ops.where(state.status == SOLVED, RUNNING, state.status),
            ),
        )
        return state, (state.y, state.status == SOLVED, state.accepted)

    # The first time is reached by a step of length 0, which is not counted.
    count, status = as_tensor(np.int64(-1)), as_tensor(SOLVED)
    ends = ops.filled((room,), 0, y0.dtype)
    start = _State(times[0], y0, as_type(0, y0.dtype), count, count, ends, status)
    last, (ys, is_reached, counts) = scan(advance, start, times)
    return Integration(ys, is_reached, counts, last.ends, last.status)


def _attempt(
    field: Closure, state: _State, target: Tensor, control: Control, magnitude: Function
) -> _State:
    """Try one step, and choose the length of the next."""
    t, y, tiny = state.t, state.y, float(np.finfo(state.y.dtype).tiny)
    shortest = epsilon(t) * ops.abs(t) + tiny
    length = ops.maximum(state.length, shortest)
    arrives = ~(ops.abs(target - t) > length)
    end = ops.where(arrives, target, t + ops.where(target < t, -length, length))
    # Taking the length from the rounded end keeps t from drifting away from y.
    following, estimate = control.stepper(field, t, y, end - t)
    allowed = control.atol + control.rtol * ops.maximum(magnitude(y), magnitude(following))
    # The product makes an infinite result's error NaN.
    error = largest((estimate + 0 * following) / (allowed + tiny))

    taken = ops.minimum(ops.abs(end - t), length)
    is_shortest = ~((taken > shortest) & ops.isfinite(taken))
    is_accepted = (error <= 1) | (is_shortest & (error <= _SHORTEST_STEPS_SLACK))
    factor = _SAFETY * ops.exp(ops.log(error) * (-1 / control.stepper.ERROR_ORDER))
    proposed = taken * ops.where(
        factor > _LEAST_FACTOR, ops.minimum(factor, _MOST_FACTOR), _LEAST_FACTOR
    )
    is_there = is_accepted & arrives
    status = first_status(
        (state.attempts >= control.max_steps, OUT_OF_STEPS),
        (is_there, SOLVED),
        (is_accepted | ~is_shortest, RUNNING),
        (ops.isnan(error), NOT_FINITE),
        otherwise=STALLED,
    )
    # A rejected step's end is overwritten by the next attempt.
    place = ops.minimum(ops.maximum(state.accepted, 0), ops.size_of(state.ends, 0) - 1)
    return _State(
        ops.where(is_accepted, end, t),
        ops.where(is_accepted, following, y),
        # A step that was cut short to arrive says little about how long the next may be.
        ops.where(is_there, ops.maximum(proposed, state.length), proposed),
        state.attempts + 1,
        state.accepted + is_accepted,
        ops.scatter_set(state.ends, end, place),
        status,
    )
