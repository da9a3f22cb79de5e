"""`ode`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Literal, overload

import numpy as np

from tensorplay.autograd.closures import builds_around
from tensorplay.autograd.probes import real_total
from tensorplay.graph.aliases import ArrayLike, Leaf, Nested
from tensorplay.graph.dtypes import FLOAT32, INT64
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.nesting import flatten
from tensorplay.graph.scope import name_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type, as_widened, holds_tensors
from tensorplay.solvers.adaptive import Control, integrate
from tensorplay.solvers.failures import NOT_FINITE, OUT_OF_STEPS, STALLED, Causes, Reporter
from tensorplay.solvers.options import step_limit, tolerance
from tensorplay.solvers.rules import with_derivatives_of
from tensorplay.solvers.sensitivities import retraced, steps_for_derivatives
from tensorplay.solvers.steppers import DormandPrince, Rodas, Stepper
from tensorplay.solvers.systems import LinearSolver, method_for
from tensorplay.solvers.vectors import epsilon, largest, packed_problem

_SPARE_STEPS = 100_000
# A stiff step whose solve needs more iterations is rejected. A shorter step needs fewer.
_MOST_ITERATIONS = 300


@overload
def ode(
    fn: Callable[[Tensor, Nested], Nested],
    y0: Leaf,
    times: ArrayLike,
    *,
    method: Literal["explicit", "stiff"] = "explicit",
    rtol: float | Tensor = 1e-6,
    atol: float | Tensor = 1e-9,
    max_steps: int | None = None,
    matrix_free: bool | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Tensor: ...
@overload
def ode(
    fn: Callable[[Tensor, Nested], Nested],
    y0: object,
    times: ArrayLike,
    *,
    method: Literal["explicit", "stiff"] = "explicit",
    rtol: float | Tensor = 1e-6,
    atol: float | Tensor = 1e-9,
    max_steps: int | None = None,
    matrix_free: bool | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Nested: ...
@builds_around
@name_scope("ode")
def ode(
    fn: Callable[[Tensor, Nested], Nested],
    y0: Nested,
    times: ArrayLike,
    *,
    method: Literal["explicit", "stiff"] = "explicit",
    rtol: float | Tensor = 1e-6,
    atol: float | Tensor = 1e-9,
    max_steps: int | None = None,
    matrix_free: bool | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Nested:
    """The solution of `dy/dt = fn(t, y)` at each of `times`, with adaptive steps.

    It is differentiable in `y0`, in `times` and in every tensor that `fn` closes over. Derivatives
    get steps of their own, so that the tolerances hold for them too. They miss a jump of `fn` at a
    time or a threshold that moves, so end one call at such a time, and start another.

    Parameters
    ----------
    fn
        `fn(t, y)` gives the slope, nested as y is.
    y0
        y at the first of the times: an array or a nest of them.
    times
        A vector, whose first entry is the start. They may decrease or repeat.
    method
        "explicit" is Dormand and Prince's Runge-Kutta method of order 5. "stiff" is RODAS, a
        linearly implicit method of order 4.
    rtol, atol
        Each step's estimated error is at most `atol + rtol * abs(y)` in every entry. An `rtol`
        counts as at least twice the precision of y's type.
    max_steps
        The most steps to try, rejected ones included. By default, 100,000 and one for each time.
    matrix_free
        Whether "stiff" solves with the Jacobian by GMRES, and not by its LU factors. By default it
        does for over 512 unknowns, or an unknown number.
    on_error
        Whether a failure raises `ConvergenceError`, or gives NaN at the times not reached.

    Returns
    -------
    Tensor
        y, nested as `y0` is, with a first axis for the times. Its derivatives are those of the
        method's steps, whose choice counts as a constant.

    Examples
    --------
    >>> rate = tp.constant(2.0)
    >>> y = tp.solvers.ode(lambda t, y: -rate * y, 1.0, [0.0, 0.5])
    >>> [round(float(x), 5) for x in tp.Session().run([y[1], *tp.gradients(y[1], rate)])]
    [0.36788, -0.18394]
    """
    reporter = Reporter("ode", on_error)
    if not (isinstance(method, str) and method in ("explicit", "stiff")):
        raise ArgumentError(f"method must be 'explicit' or 'stiff', not {method!r}")
    field, start, packing = packed_problem(fn, y0, takes_time=True)
    moments = _checked_times(times, start)
    stepper: Stepper = DormandPrince()
    retracer = stepper
    if method == "stiff":
        solver = LinearSolver(method_for(start, matrix_free))
        stepper = Rodas(replace(solver, max_steps=_MOST_ITERATIONS), Reporter("ode", "nan"))
        retracer = Rodas(solver, reporter.of_derivative)
    control = Control(
        stepper,
        ops.maximum(tolerance(rtol, "rtol", start), 2 * epsilon(start)),
        tolerance(atol, "atol", start),
        _SPARE_STEPS + ops.size_of(moments, 0) if max_steps is None else step_limit(max_steps),
    )
    causes = _causes(method, max_steps)
    found = integrate(field, start, moments, control)
    ys, factor = found.ys, reporter.factor(start, found.status, causes, found.is_reached[:, None])

    varies_y0 = holds_tensors(flatten(y0)[0])
    if varies_y0 or holds_tensors(times) or field.captures:
        steps = steps_for_derivatives(field.quiet, start, moments, control, varies_y0=varies_y0)
        # Where the values failed too, their factor gives the NaN, and `where` can mask that one.
        is_valid = (steps.is_reached | ~found.is_reached)[:, None]
        own_factor = reporter.of_derivative.factor(start, steps.status, causes, is_valid)
        again = retraced(field.quiet, start, moments, retracer, steps)
        if on_error == "nan":
            # No step leads to a time that was not reached, so its NaN needs a way to the inputs.
            inputs = real_total([start, moments, *field.captures], start)
            again = again + ops.where(steps.is_reached & found.is_reached, 0, inputs)[:, None]
        ys = with_derivatives_of(again * own_factor, ys, reporter)
    return packing.unpack(ys * factor)


def _checked_times(times: ArrayLike, like: Tensor) -> Tensor:
    given = as_widened(times)
    if given.ndim != 1 or given.shape[0] == 0:
        raise ShapeError(
            f"times must be a vector that starts with the time of y0, not of shape {given.shape}"
        )
    if given.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"times must be real numbers, not {given.dtype}")
    exact = given if holds_tensors(times) else np.asarray(times)
    moments = as_type(exact, like.dtype)
    if like.dtype != FLOAT32 or exact.dtype == FLOAT32:
        return moments
    # Times far from 0, such as dates, might round to the same float32, and y would never move.
    signed = exact.astype(INT64) if exact.dtype.kind == "u" else exact
    elapsed = ops.stop_gradient(as_type(signed - signed[0], FLOAT32))
    is_lost = largest(moments - moments[0] - elapsed) > epsilon(like) ** 0.5 * largest(elapsed)
    message = (
        "t has the type of y, and float32 cannot tell these times apart well enough; "
        "count them from the first, or make y0 float64"
    )
    return ops.require(moments, ~is_lost, error="value", message=message)


def _causes(method: str, max_steps: int | None) -> Causes:
    limit = f"{_SPARE_STEPS:,}" if max_steps is None else f"max_steps={max_steps}"
    advice = "; if the equation is stiff, use method='stiff'" * (method == "explicit")
    return {
        OUT_OF_STEPS: f"it did not reach the last time in {limit} steps{advice}",
        NOT_FINITE: "the times, the solution or its slope have a NaN or an infinity",
        STALLED: "the step size became too small for t to resolve, so the solution blows up, or "
        "the tolerances are too tight for its type",
    }
