"""Finite differences that know how far they can be trusted."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorplay.autograd.gradcheck.problem import Problem
from tensorplay.graph.dtypes import Array

# How many units in the last place a function's value is taken to be wrong by.
_ULPS = 8
# The ratio between the steps that are tried where the first disagrees.
_RUNG = 32


class Difference(NamedTuple):
    """The slope of each value along one direction."""

    central: Array
    before: Array
    after: Array
    # What rounding of the values alone can make of the slope.
    noise: Array
    # The direction as it was really taken, after the two points were rounded.
    direction: Array


@dataclass(frozen=True)
class Tolerance:
    """How a derivative is judged."""

    eps: float
    atol: float
    rtol: float

    def allowance(self, slope: Array) -> Array:
        """How far from a true slope a computed one may lie."""
        return self.atol + self.rtol * np.abs(slope)

    def excess(self, computed: Array, slope: Array, noise: Array | float = 0) -> Array:
        """The error as a multiple of what is allowed. It is infinite where either is not finite."""
        error = np.abs(computed - slope)
        ratio = np.where(error == 0, 0, error / (self.allowance(slope) + noise))
        return np.where(np.isfinite(computed) & np.isfinite(slope), ratio, np.inf)


def smallest_step(problem: Problem, eps: float) -> float:
    """`eps`, unless the function computes in a type that is too coarse for it."""
    return eps if problem.precision < 1e-10 else max(eps, 1e-3)


def scale_of(problem: Problem) -> Array:
    """What each coordinate's step is a multiple of."""
    return np.maximum(1, np.abs(problem.point))


def difference(problem: Problem, offset: Array, step: float) -> Difference:
    """The slopes between the points `offset` either side, which count as `step` away."""
    low, high = (problem.rounded(problem.point + sign * offset) for sign in (-1, 1))
    below, above, here = problem.at(low), problem.at(high), problem.value
    noise = _ULPS * problem.precision * np.maximum(np.abs(below), np.abs(above)) / step
    central, direction = (above - below) / (2 * step), (high - low) / (2 * step)
    return Difference(central, (here - below) / step, (above - here) / step, noise, direction)


def along_axis(problem: Problem, axis: int, step: float) -> Difference:
    """The slopes in one coordinate."""
    offset = np.zeros(problem.inputs.size)
    offset[axis] = step
    found = difference(problem, offset, step)
    return Difference(*(part / found.direction[axis] for part in found))


def first_step(problem: Problem, axis: int, eps: float) -> float:
    """`eps * max(1, abs(x))`."""
    return smallest_step(problem, eps) * max(1, abs(float(problem.point[axis])))


def other_steps(problem: Problem, axis: int, eps: float) -> list[float]:
    """Steps for a function that turns fast at a large x, or cancels large terms inside.

    None is below `eps`, so a kink within that distance is reported.
    """
    first, smallest = first_step(problem, axis, eps), smallest_step(problem, eps)
    count = int(np.log(first / smallest) / np.log(_RUNG)) if np.isfinite(first) else 0
    ladder = [smallest * _RUNG**rung for rung in range(min(max(count, 2), 12) + 1)]
    return [step for step in ladder if step != first and step <= max(first, 0.05)]
