"""Comparing the derivatives that rules give with finite differences."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from tensorplay.autograd.gradcheck.differences import (
    Tolerance,
    along_axis,
    difference,
    first_step,
    other_steps,
    scale_of,
    smallest_step,
)
from tensorplay.autograd.gradcheck.problem import Problem
from tensorplay.graph.dtypes import Array


@dataclass(frozen=True)
class Mismatch:
    """One entry of the Jacobian that is wrong."""

    input: int
    output: int
    analytical: float
    numerical: float
    # The error as a multiple of what is allowed.
    excess: float


def unit(size: int, position: int) -> Array:
    """A vector of the standard basis."""
    return (np.arange(size) == position).astype("float64")


def reverse_jacobian(problem: Problem) -> Array:
    """(inputs, outputs), by the gradient rules."""
    size = problem.outputs.size
    rows = [problem.pull(unit(size, output)) for output in range(size)]
    return np.reshape(rows, (size, problem.inputs.size)).T


def numerical_jacobian(problem: Problem, eps: float) -> Array:
    """(inputs, outputs), by central differences."""
    axes = range(problem.inputs.size)
    rows = [along_axis(problem, axis, first_step(problem, axis, eps)).central for axis in axes]
    return np.reshape(rows, (len(axes), problem.outputs.size))


def mismatches(
    problem: Problem, slopes_in: Callable[[int], Array], tolerance: Tolerance
) -> Iterator[Mismatch]:
    """The worst entry of each input coordinate that has a wrong one."""
    # No step moves an infinite coordinate, such as the logarithm of an impossible event.
    for axis in np.flatnonzero(~np.isinf(problem.point)).tolist():
        if found := _in_coordinate(problem, axis, slopes_in(axis), tolerance):
            yield found


def weighted_mismatch(problem: Problem, jacobian: Array, tolerance: Tolerance) -> Mismatch | None:
    """Where a gradient with other weights than 1 is not that sum of the Jacobian's rows."""
    weights = _random(problem.outputs.size, seed=1) * 3
    found, expected = problem.pull(weights), jacobian @ weights
    excess = tolerance.excess(
        found, expected, tolerance.rtol * (np.abs(jacobian) @ np.abs(weights))
    )
    if not (excess > 1).any():
        return None
    axis = int(np.argmax(excess))
    return Mismatch(axis, -1, found[axis], expected[axis], excess[axis])


def agrees_along_a_direction(problem: Problem, tolerance: Tolerance, with_forward: bool) -> bool:
    """One random projection of the Jacobian for each input. It errs on the side of False."""
    weights, step = _random(problem.outputs.size, seed=1) * 3, smallest_step(problem, tolerance.eps)
    gradient = problem.pull(weights)
    for number in range(len(problem.xs)):
        span, direction = problem.inputs.span(number), np.zeros(problem.inputs.size)
        direction[span] = (_random(problem.inputs.size, seed=2) * scale_of(problem))[span]
        found = difference(problem, step * direction, step)
        # With random signs a sum grows as its terms' norm, so errors are relative to that.
        size = np.linalg.norm(gradient * found.direction)
        allowed = tolerance.atol + tolerance.rtol * size / 8 + np.linalg.norm(found.noise * weights)
        if not abs(gradient @ found.direction - weights @ found.central) <= allowed < np.inf:
            return False
        if with_forward:
            excess = tolerance.excess(problem.push(found.direction), found.central, found.noise)
            if (excess > 1).any():
                return False
    return True


def _in_coordinate(
    problem: Problem, axis: int, computed: Array, tolerance: Tolerance
) -> Mismatch | None:
    first = along_axis(problem, axis, first_step(problem, axis, tolerance.eps))
    excess = tolerance.excess(computed, first.central, first.noise)
    for step in other_steps(problem, axis, tolerance.eps):
        if not (excess > 1).any():
            break
        other = along_axis(problem, axis, step)
        # A step whose noise could hide the error is no evidence.
        is_precise = other.noise <= tolerance.allowance(other.central)
        excess[is_precise & (tolerance.excess(computed, other.central) <= 1)] = 0
    if not (excess > 1).any():
        return None
    output = int(np.argmax(excess))
    return Mismatch(axis, output, computed[output], first.central[output], excess[output])


def _random(size: int, seed: int) -> Array:
    """Numbers of either sign, none of them small."""
    rng = np.random.default_rng(seed)
    return rng.uniform(0.5, 1, size) * rng.choice([-1, 1], size)
