"""Learning rates that change. A schedule is any function of the number of updates so far.

These are partial applications, and not closures, so that an optimiser with one can be pickled.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

from tensorplay.graph.dtypes import FLOAT32
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.optim.rates import checked_rate
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type

__all__ = ["cosine_decay", "exponential_decay", "linear", "piecewise_constant", "warmup"]

Schedule = Callable[[Any], Tensor]
_Rate: TypeAlias = float | Tensor
_Step: TypeAlias = int | Tensor


def linear(start: float, end: float, steps: int) -> Schedule:
    """From `start` to `end` in a straight line over `steps` updates, and then `end`."""
    start, end, steps = checked_rate(start, "start"), checked_rate(end, "end"), _positive(steps)
    return partial(_linear, start, end, steps)


def cosine_decay(start: float, steps: int, end: float = 0) -> Schedule:
    """From `start` to `end` along half a cosine over `steps` updates, and then `end`."""
    start, end, steps = checked_rate(start, "start"), checked_rate(end, "end"), _positive(steps)
    return partial(_cosine, start, end, steps)


def exponential_decay(
    start: float, factor: float, steps: int = 1, *, staircase: bool = False
) -> Schedule:
    """`start`, times `factor` for every `steps` updates: smoothly, or at the end of each."""
    start, factor = checked_rate(start, "start"), checked_rate(factor, "factor")
    steps = _positive(steps)
    return partial(_exponential, start, factor, steps, staircase)


def piecewise_constant(boundaries: Sequence[int], rates: Sequence[float]) -> Schedule:
    """`rates[0]`, and from the update `boundaries[i]` on, `rates[i + 1]`."""
    if len(rates) != len(boundaries) + 1 or list(boundaries) != sorted(boundaries):
        raise ArgumentError("expected boundaries in rising order, and one more rate than those")
    first, *later = (checked_rate(rate, "a rate") for rate in rates)
    return partial(_piecewise, first, list(zip(boundaries, later, strict=True)))


def warmup(rate: float | Schedule, steps: int) -> Schedule:
    """Up in a straight line over `steps` updates to a rate, or to the start of a schedule."""
    steps, then = _positive(steps), rate if callable(rate) else checked_rate(rate, "the rate")
    return partial(_warming, then, steps)


def _linear(start: _Rate, end: _Rate, steps: int, step: _Step) -> Tensor:
    return end + (start - end) * (1 - _progress(step, steps))


def _cosine(start: _Rate, end: _Rate, steps: int, step: _Step) -> Tensor:
    return end + (start - end) * ops.sin(math.pi / 2 * (1 - _progress(step, steps))) ** 2


def _exponential(start: _Rate, factor: _Rate, steps: int, staircase: bool, step: _Step) -> Tensor:
    return start * _power(factor, _single(step // steps) if staircase else _single(step) / steps)


def _piecewise(first: _Rate, later: Sequence[tuple[int, _Rate]], step: _Step) -> Tensor:
    current = _single(first)
    for boundary, rate in later:
        current = ops.where(as_tensor(step) < boundary, current, rate)
    return current


def _warming(then: _Rate | Schedule, steps: int, step: _Step) -> Tensor:
    share = _progress(step + 1, steps)
    return share * (then(ops.maximum(step - steps, 0)) if callable(then) else then)


def _positive(steps: Any) -> int:
    if as_integer(steps, "steps") < 1:
        raise ArgumentError(f"steps must be at least 1, not {steps}")
    return int(steps)


def _single(value: Any) -> Tensor:
    """In float32, which every device has."""
    return as_type(as_tensor(value) if isinstance(value, Tensor) else float(value), FLOAT32)


def _progress(step: Any, steps: int) -> Tensor:
    return ops.minimum(_single(step) / steps, 1)


def _power(base: Any, exponent: Tensor) -> Tensor:
    """In float32, a base near 1 would keep few digits of its distance from 1."""
    if isinstance(base, Tensor) or not 0 < abs(base - 1) < 0.01:
        return base**exponent
    return ops.exp(math.log(base) * exponent)
