"""Learning rates that change. A schedule is any function of the number of updates so far.

These are partial applications, and not closures, so that an optimiser with one can be pickled.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from tensorplay.graph.dtypes import FLOAT32
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.optim.rates import Rate, checked_rate
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type

__all__ = ["cosine_decay", "exponential_decay", "linear", "piecewise_constant", "warmup"]

# From the number of updates so far to a rate.
Schedule: TypeAlias = Callable[[Tensor], Rate]
_Checked: TypeAlias = float | Tensor
_Step: TypeAlias = int | Tensor
# One of the library's, which also takes a Python int.
BuiltSchedule: TypeAlias = Callable[[_Step], Tensor]


def linear(start: Rate, end: Rate, steps: int) -> BuiltSchedule:
    """A rate that changes in a straight line, and then stays.

    Parameters
    ----------
    start, end
        The rate of the first update, and that from update `steps` on.
    steps
        How many updates the change takes.

    Returns
    -------
    callable
        A schedule, to give an optimiser as its `learning_rate`.

    Examples
    --------
    >>> float(tp.optim.schedules.linear(1.0, 0.0, steps=4)(1).eval())
    0.75
    """
    return partial(
        _linear, checked_rate(start, "start"), checked_rate(end, "end"), _positive(steps)
    )


def cosine_decay(start: Rate, steps: int, end: Rate = 0) -> BuiltSchedule:
    """A rate that follows half a period of a cosine, and then stays.

    Parameters
    ----------
    start, end
        The rate of the first update, and that from update `steps` on.
    steps
        How many updates the change takes.

    Returns
    -------
    callable
        A schedule, to give an optimiser as its `learning_rate`.
    """
    return partial(
        _cosine, checked_rate(start, "start"), checked_rate(end, "end"), _positive(steps)
    )


def exponential_decay(
    start: Rate, factor: Rate, steps: int = 1, *, staircase: bool = False
) -> BuiltSchedule:
    """A rate of `start * factor ** (updates / steps)`.

    Parameters
    ----------
    start
        The rate of the first update.
    factor, steps
        The rate is multiplied by `factor` over every `steps` updates.
    staircase
        Whether that happens at once at the end of each `steps`, and not smoothly.

    Returns
    -------
    callable
        A schedule, to give an optimiser as its `learning_rate`.
    """
    first, ratio = checked_rate(start, "start"), checked_rate(factor, "factor")
    return partial(_exponential, first, ratio, _positive(steps), staircase)


def piecewise_constant(boundaries: Sequence[int], rates: Sequence[Rate]) -> BuiltSchedule:
    """A rate that jumps at given updates.

    Parameters
    ----------
    boundaries
        Numbers of updates, in rising order.
    rates
        One more than the boundaries. `rates[0]` holds at first, and `rates[i + 1]` once
        `boundaries[i]` updates have been made.

    Returns
    -------
    callable
        A schedule, to give an optimiser as its `learning_rate`.
    """
    if len(rates) != len(boundaries) + 1 or list(boundaries) != sorted(boundaries):
        raise ArgumentError("expected boundaries in rising order, and one more rate than those")
    first, *later = (checked_rate(rate, "a rate") for rate in rates)
    return partial(_piecewise, first, list(zip(boundaries, later, strict=True)))


def warmup(rate: Rate | Schedule, steps: int) -> BuiltSchedule:
    """A rate that first rises in a straight line.

    Parameters
    ----------
    rate
        The rate to reach; or a schedule, which starts when the rise ends.
    steps
        How many updates the rise takes. The first has `1 / steps` of the rate.

    Returns
    -------
    callable
        A schedule, to give an optimiser as its `learning_rate`.

    Examples
    --------
    >>> schedule = tp.optim.schedules.warmup(tp.optim.schedules.linear(1.0, 0.0, 4), 2)
    >>> [float(schedule(updates).eval()) for updates in range(5)]
    [0.5, 1.0, 1.0, 0.75, 0.5]
    """
    steps, then = _positive(steps), rate if callable(rate) else checked_rate(rate, "the rate")
    return partial(_warming, then, steps)


def _linear(start: _Checked, end: _Checked, steps: int, step: _Step) -> Tensor:
    return end + (start - end) * (1 - _progress(step, steps))


def _cosine(start: _Checked, end: _Checked, steps: int, step: _Step) -> Tensor:
    return end + (start - end) * ops.sin(math.pi / 2 * (1 - _progress(step, steps))) ** 2


def _exponential(
    start: _Checked, factor: _Checked, steps: int, staircase: bool, step: _Step
) -> Tensor:
    return start * _power(factor, _single(step // steps) if staircase else _single(step) / steps)


def _piecewise(first: Rate, later: Sequence[tuple[int, Rate]], step: _Step) -> Tensor:
    current = _single(first)
    for boundary, rate in later:
        current = ops.where(as_tensor(step) < boundary, current, rate)
    return current


def _warming(then: Rate | Schedule, steps: int, step: _Step) -> Tensor:
    share = _progress(step + 1, steps)
    return share * (then(ops.maximum(step - steps, 0)) if callable(then) else then)


def _positive(steps: int) -> int:
    if as_integer(steps, "steps") < 1:
        raise ArgumentError(f"steps must be at least 1, not {steps}")
    return int(steps)


def _single(value: Rate) -> Tensor:
    """In float32, which every device has."""
    return as_type(as_tensor(value) if isinstance(value, Tensor) else float(value), FLOAT32)


def _progress(step: _Step, steps: int) -> Tensor:
    return ops.minimum(_single(step) / steps, 1)


def _power(base: _Checked, exponent: Tensor) -> Tensor:
    """In float32, a base near 1 would keep few digits of its distance from 1."""
    if isinstance(base, Tensor) or not 0 < abs(base - 1) < 0.01:
        return base**exponent
    return ops.exp(math.log(base) * exponent)
