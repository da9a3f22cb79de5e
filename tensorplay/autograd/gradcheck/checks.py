"""`gradcheck` and `gradgradcheck`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorplay.autograd.gradcheck import comparison, report
from tensorplay.autograd.gradcheck.comparison import Mismatch
from tensorplay.autograd.gradcheck.differences import Tolerance
from tensorplay.autograd.gradcheck.problem import Problem
from tensorplay.autograd.gradcheck.subject import (
    GradcheckError,
    Subject,
    as_inputs,
    checking,
    subject_of,
    value_of,
)
from tensorplay.autograd.gradients import ForEach, gradients, one_for_each
from tensorplay.autograd.traced import scratch
from tensorplay.graph.aliases import Nested
from tensorplay.graph.dtypes import Array, as_array
from tensorplay.graph.errors import ArgumentError, ForwardModeError, ShapeError
from tensorplay.registry import ops
from tensorplay.session import Session


def gradcheck(
    fn: Callable[..., Nested],
    inputs: Nested,
    *,
    wrt: Sequence[int] | None = None,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
    check_forward_ad: bool = False,
    device: str = "cpu",
    session: Session | None = None,
) -> bool:
    """Compare the gradients of `fn(*inputs)` with finite differences, and say what is wrong.

    Parameters
    ----------
    fn
        A function of tensors, which returns one or several.
    inputs
        An array, or a tuple of arguments. They are never changed.
    wrt
        The positions of the inputs to differentiate; by default all floating and complex ones.
        Those reach `fn` as tensors, and the others as NumPy copies.
    eps, atol, rtol
        The step is `eps * max(1, abs(x))`. An entry may be off by `atol + rtol * abs(entry)`, and
        by what rounding of the function's values can explain.
    raise_exception
        Whether a failure raises `GradcheckError`, which names the worst entry and its likely cause.
    fast_mode
        Compare one random projection for each input, and every entry only if that disagrees.
    check_forward_ad
        Check `tp.jvp` too.
    device
        Where it runs, as for `Session`.
    session
        Gives the device and the values of variables, which otherwise have their initial ones.

    Returns
    -------
    bool
        Whether they agree.

    Examples
    --------
    >>> tp.autograd.gradcheck(lambda x: x * tp.sin(x), np.array([0.5, 2.0]), device="reference")
    True
    """
    tolerance = checked_tolerance(eps, atol, rtol)
    with checking(device, session) as own:
        subject = subject_of(fn, as_inputs(inputs), wrt, own, session)
        return _passes(subject, tolerance, fast_mode, check_forward_ad, raise_exception, own.device)


def gradgradcheck(
    fn: Callable[..., Nested],
    inputs: Nested,
    grad_outputs: ForEach | None = None,
    *,
    wrt: Sequence[int] | None = None,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
    fast_mode: bool = False,
    check_forward_ad: bool = False,
    device: str = "cpu",
    session: Session | None = None,
) -> bool:
    """Compare the second derivatives of `fn(*inputs)` with finite differences.

    It is `gradcheck` of the gradient, as a function of the inputs and of the outputs' weights.

    Parameters
    ----------
    grad_outputs
        A weight of its shape for each floating output. By default they are random.
    fn, inputs, wrt, eps, atol, rtol, raise_exception, fast_mode, check_forward_ad, device, session
        As for `gradcheck`.

    Returns
    -------
    bool
        Whether they agree.
    """
    tolerance = checked_tolerance(eps, atol, rtol)
    with checking(device, session) as own:
        first = subject_of(fn, as_inputs(inputs), wrt, own, session)
        subject = _gradient_of(first, grad_outputs, own)
        return _passes(subject, tolerance, fast_mode, check_forward_ad, raise_exception, own.device)


def checked_tolerance(eps: Any, atol: Any = 0, rtol: Any = 0) -> Tolerance:
    """The three numbers, if they make sense."""
    for name, value in (("eps", eps), ("atol", atol), ("rtol", rtol)):
        is_number = isinstance(value, int | float | np.floating) and 0 <= value < np.inf
        if not is_number or (name == "eps" and value == 0):
            lowest = "above" if name == "eps" else "of at least"
            raise ArgumentError(f"{name} must be a finite number {lowest} 0, not {value!r}")
    return Tolerance(float(eps), float(atol), float(rtol))


def _gradient_of(subject: Subject, grad_outputs: ForEach | None, session: Session) -> Subject:
    problem = subject.problem
    arrays = problem.outputs.split(np.random.default_rng(0).uniform(0.5, 1.5, problem.outputs.size))
    if grad_outputs is not None:
        given = one_for_each(grad_outputs, problem.ys, "grad_outputs", "floating outputs")
        shapes = [array.shape for array in arrays]
        arrays = [
            as_array(value_of(w, None), y.dtype) for w, y in zip(given, problem.ys, strict=True)
        ]
        if [array.shape for array in arrays] != shapes:
            raise ShapeError(f"grad_outputs must have the outputs' shapes, {shapes}")
    with scratch():
        weights = {ops.placeholder(shape=w.shape, dtype=w.dtype): w for w in arrays}
        grads = gradients(problem.ys, problem.xs, list(weights), unconnected="zero")
    return Subject(
        Problem(grads, [*problem.xs, *weights], {**problem.feeds, **weights}, session),
        [*subject.input_names, *(f"the weight of {name}" for name in subject.output_names)],
        [f"the gradient of {name}" for name in subject.input_names],
        is_single=False,
    )


def _passes(
    subject: Subject,
    tolerance: Tolerance,
    is_fast: bool,
    with_forward: bool,
    raises: bool,
    device: str,
) -> bool:
    problem = subject.problem
    try:
        failure = report.unsteadiness(problem, repeats=1)
        if failure is None:
            if is_fast and comparison.agrees_along_a_direction(problem, tolerance, with_forward):
                return True
            found, mode = _mismatches(problem, tolerance, with_forward)
            if not (found and raises):
                return not found
            worst = max(found, key=lambda mismatch: mismatch.excess)
            entry = report.worst_entry(subject, worst, len(found), mode)
            failure = f"{entry}\n{report.cause(problem, worst, tolerance, device)}"
    except ForwardModeError as error:
        failure = str(error)
    if raises:
        raise GradcheckError(failure)
    return False


def _mismatches(
    problem: Problem, tolerance: Tolerance, with_forward: bool
) -> tuple[list[Mismatch], str]:
    jacobian = comparison.reverse_jacobian(problem)
    found = list(comparison.mismatches(problem, jacobian.__getitem__, tolerance))
    if not found and (weighted := comparison.weighted_mismatch(problem, jacobian, tolerance)):
        found = [weighted]
    if found or not with_forward:
        return found, "the gradient rules"

    def slopes_in(axis: int) -> Array:
        return problem.push(comparison.unit(problem.inputs.size, axis))

    return list(comparison.mismatches(problem, slopes_in, tolerance)), "forward mode"
