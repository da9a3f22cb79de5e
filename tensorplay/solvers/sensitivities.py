"""The solution that a differential equation's derivatives are taken from.

Steps that suit a solution need not suit its derivatives: at rest, any step is exact. So the steps
are chosen again, for the solution together with its tangent along an arbitrary change of all its
inputs. Those steps are then taken once more as a plain scan, which is what gets differentiated.
"""

from collections.abc import Sequence
from dataclasses import replace

from tensorplay.autograd.probes import probe
from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import is_inexact
from tensorplay.graph.errors import ForwardModeError, GradientNotRegisteredError
from tensorplay.graph.graph import next_number
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.views import build_scan, trace_step
from tensorplay.solvers.adaptive import Control, Integration, integrate
from tensorplay.solvers.closures import Closure, closure_of, pushed
from tensorplay.solvers.steppers import Rodas, Stepper
from tensorplay.solvers.vectors import finite_part, halves, joined


def steps_for_derivatives(
    field: Closure, y0: Tensor, times: Tensor, control: Control, *, varies_y0: bool
) -> Integration:
    """An integration whose `ends` hold every step. The session makes room, as for any loop."""
    number = next_number(current_graph(), "loop")
    room = ops.loop_capacity(loop=number)
    pair = ops.concat(y0, _change_of(y0, 0) if varies_y0 else ops.filled_like(y0, 0), axis=0)
    stepper = control.stepper
    if isinstance(stepper, Rodas):
        stepper = replace(stepper, has_tangent=True)
    try:
        extended = _with_tangent(field, times[0], pair)
        found = integrate(
            extended, pair, times, replace(control, stepper=stepper), _magnitude, room
        )
    except (ForwardModeError, GradientNotRegisteredError):
        # A function without forward mode can still be integrated, and may have a gradient.
        found = integrate(field, y0, times, control, room=room)
    # What was taken after the last time that was reached serves no result.
    counts = ops.where(found.is_reached, found.counts, 0)
    needed = ops.max(counts, axis=(0,), keepdims=False)
    message = "the derivative needs storage for {} steps of loop {}"
    # One more place takes the steps that do not count.
    checked = ops.require(
        counts, needed < room, needed + 1, number, error="capacity", message=message
    )
    return found._replace(counts=checked, ends=ops.stop_gradient(found.ends))


def retraced(
    field: Closure, y0: Tensor, times: Tensor, stepper: Stepper, steps: Integration
) -> Tensor:
    """y at each of the times, by these steps. A time moves only the two steps that meet at it."""
    last_steps, has_steps = ops.maximum(steps.counts - 1, 0), steps.counts > 0
    moves = ops.where(has_steps, times - ops.stop_gradient(times), 0)
    ends = ops.scatter_add(steps.ends, moves, last_steps)

    def step(carries: Sequence[Tensor], row: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        (t, y), (end,) = carries, row
        following, _ = stepper(field, t, y, end - t)
        return [end, following], [following]

    initial, bound = [times[0], y0], ops.max(steps.counts, axis=(0,), keepdims=False)
    body = trace_step(step, initial, [ends])
    loop = build_scan(body, initial, [ends], ops.size_of(ends, 0), bound=bound)
    return ops.where(has_steps[:, None], ops.gather(loop.own_stacks[0].output, last_steps), y0)


def _with_tangent(field: Closure, t: Tensor, pair: Tensor) -> Closure:
    """The equation for y and its tangent in one vector."""
    changes = [
        _change_of(x, seed) if is_inexact(x.dtype) else None
        for seed, x in enumerate(field.captures, start=1)
    ]

    def slopes(t: Tensor, pair: Tensor) -> Tensor:
        y, tangent = halves(pair)
        slope, of_tangent = pushed(
            lambda y, *captures: field.over(captures)(t, y),
            [y, *field.captures],
            [tangent, *changes],
        )
        # An infinite derivative may be one that nobody asks for, and must not stop the others.
        return joined(slope, finite_part(of_tangent), pair)

    return closure_of(slopes, t, pair)


def _magnitude(pair: Tensor) -> Tensor:
    """What the tolerance is relative to. For the tangent, that is y where y is the larger."""
    y, tangent = map(ops.abs, halves(pair))
    return joined(y, ops.maximum(y, tangent), pair)


def _change_of(x: Tensor, seed: int) -> Tensor:
    """An arbitrary change in proportion to each entry. A 0 changes like the largest, or by 1."""
    sizes = finite_part(ops.abs(x))
    most = ops.max(sizes, axis=tuple(range(x.ndim)), keepdims=False, allow_empty=True)
    return probe(x, seed) * ops.where(sizes > 0, sizes, ops.where(most > 0, most, 1))
