"""`implicit`, `root`, `fixed_point` and `linear`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal, overload

from tensorplay.autograd.closures import builds_around
from tensorplay.graph.aliases import Leaf, Nested
from tensorplay.graph.scope import name_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.solvers.closures import closure_of
from tensorplay.solvers.failures import (
    NOT_FINITE,
    OUT_OF_STEPS,
    SINGULAR,
    SOLVED,
    STALLED,
    Reporter,
)
from tensorplay.solvers.nonlinear import is_simple_root, iteration, newton
from tensorplay.solvers.options import step_limit, tolerance
from tensorplay.solvers.rules import with_implicit_derivatives, with_linear_derivatives
from tensorplay.solvers.systems import LinearSolver, Method, method_for
from tensorplay.solvers.vectors import packed_problem

# However loose `tol` is, a derivative's residual must fall to this share of its right side.
_LOOSEST_DERIVATIVE = 1e-3


@overload
def implicit(
    residual: Callable[[Nested], Nested],
    solution: Leaf,
    *,
    matrix_free: bool | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Tensor: ...
@overload
def implicit(
    residual: Callable[[Nested], Nested],
    solution: object,
    *,
    matrix_free: bool | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Nested: ...
@builds_around
@name_scope("implicit")
def implicit(
    residual: Callable[[Nested], Nested],
    solution: Nested,
    *,
    matrix_free: bool | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Nested:
    """`solution`, however it was found, with the derivatives of a root of `residual`.

    Parameters
    ----------
    residual
        Gives as many equations as there are unknowns. The result is differentiable in every tensor
        that this closes over.
    solution
        An array or a nest of them. It is taken on trust, and its own derivatives are not used.
    matrix_free
        Whether derivatives solve with the Jacobian by GMRES, and not by its LU factors. By default
        they do for over 512 unknowns, or an unknown number.
    on_error
        Whether a derivative that cannot be found, as at a singular Jacobian, raises
        `ConvergenceError` or is NaN.

    Returns
    -------
    Tensor
        The values of `solution`, nested as it is. With r the residual, its derivative in a tensor p
        is `-solve(dr/dx, dr/dp)` at the solution, where a complex number counts as two real ones.

    Examples
    --------
    >>> a = tp.constant(4.0)
    >>> x = tp.solvers.implicit(lambda x: x * x - a, 2.0)
    >>> float(tp.Session().run(tp.gradients(x, a)[0]))
    0.25
    """
    reporter = Reporter("implicit", on_error)
    function, x, packing = packed_problem(residual, solution, is_residual=True)
    solver = LinearSolver(method_for(x, matrix_free))
    return packing.unpack(with_implicit_derivatives(function, x, solver, reporter))


@overload
def root(
    fn: Callable[[Nested], Nested],
    x0: Leaf,
    *,
    tol: float | Tensor | None = None,
    max_steps: int = 100,
    matrix_free: bool | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Tensor: ...
@overload
def root(
    fn: Callable[[Nested], Nested],
    x0: object,
    *,
    tol: float | Tensor | None = None,
    max_steps: int = 100,
    matrix_free: bool | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Nested: ...
@builds_around
@name_scope("root")
def root(
    fn: Callable[[Nested], Nested],
    x0: Nested,
    *,
    tol: float | Tensor | None = None,
    max_steps: int = 100,
    matrix_free: bool | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Nested:
    """An x for which `fn(x)` is 0, by a damped Newton's method.

    Parameters
    ----------
    fn
        Gives as many equations as there are unknowns. The root is differentiable in every tensor
        that this closes over, as with `implicit`.
    x0
        The first guess: an array or a nest of them.
    tol
        The most that any entry of `fn(x)` may differ from 0. By default it goes on until Newton's
        step is lost in the last quarter of x's digits, whatever the scale of `fn`.
    max_steps
        The most steps to take.
    matrix_free
        Whether to solve with the Jacobian by GMRES, and not by its LU factors. By default it does
        for over 512 unknowns, or an unknown number.
    on_error
        Whether a failure to converge raises `ConvergenceError` or gives NaN.

    Returns
    -------
    Tensor
        The root, nested as `x0` is. Its derivatives do not go through the steps, or to `x0`.

    Examples
    --------
    >>> x = tp.solvers.root(lambda x: tp.cos(x) - x, 1.0)
    >>> round(float(tp.Session().run(x)), 6)
    0.739085
    """
    reporter, limit = Reporter("root", on_error), step_limit(max_steps)
    function, start, packing = packed_problem(fn, x0, is_residual=True)
    method = method_for(start, matrix_free)
    bound = None if tol is None else tolerance(tol, "tol", start)
    found = newton(function, start, method, bound, limit)
    singular = "the Jacobian is singular" + (
        "" if method is Method.LU else ", or too ill-conditioned for GMRES (try matrix_free=False)"
    )
    causes = {
        NOT_FINITE: "the function or its Jacobian has a NaN or an infinity",
        OUT_OF_STEPS: f"Newton's method did not converge in max_steps={limit} steps",
        SINGULAR: f"{singular}, so Newton's method cannot converge; try another x0",
        STALLED: "Newton's method stalled before it could converge: no step reduces the residual; "
        "there may be no root near x0, the Jacobian may be singular, or tol may be too small",
    }
    is_solved = found.status == SOLVED
    x = ops.where(is_solved, found.x + found.step, found.x) if tol is None else found.x
    # At a multiple root the Jacobian is made 0, so that a derivative fails as it should. After a
    # failure it is made the identity, so that a row which `where` drops spoils no other.
    is_regular = is_solved & is_simple_root(function, found)
    residual = closure_of(
        lambda x: function(_fixed_unless(is_regular, x)) + ops.where(is_solved, 0, x), x
    )
    x = with_implicit_derivatives(residual, x, LinearSolver(method), reporter)
    return packing.unpack(x * reporter.factor(x, found.status, causes))


@overload
def fixed_point(
    fn: Callable[[Nested], Nested],
    x0: Leaf,
    *,
    tol: float | Tensor | None = None,
    max_steps: int = 10_000,
    matrix_free: bool | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Tensor: ...
@overload
def fixed_point(
    fn: Callable[[Nested], Nested],
    x0: object,
    *,
    tol: float | Tensor | None = None,
    max_steps: int = 10_000,
    matrix_free: bool | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Nested: ...
@builds_around
@name_scope("fixed_point")
def fixed_point(
    fn: Callable[[Nested], Nested],
    x0: Nested,
    *,
    tol: float | Tensor | None = None,
    max_steps: int = 10_000,
    matrix_free: bool | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Nested:
    """An x for which `fn(x)` is x, by repeating `x = fn(x)`.

    Parameters
    ----------
    fn
        Gives a result like its argument. The fixed point is differentiable in every tensor that
        this closes over, as with `implicit`.
    x0
        The first guess: an array or a nest of them.
    tol
        The most that any entry of `fn(x) - x` may differ from 0. By default, 2e-12 of that entry
        of x in float64, and 6e-6 in float32; or where it can get no further, of x's largest.
    max_steps
        The most iterations to make.
    matrix_free
        As for `implicit`.
    on_error
        Whether a failure to converge raises `ConvergenceError` or gives NaN.

    Returns
    -------
    Tensor
        The fixed point, nested as `x0` is. Its derivatives do not go through the steps, or to `x0`.

    Examples
    --------
    >>> round(float(tp.solvers.fixed_point(lambda x: 1 + x / 4, 0.0).eval()), 6)
    1.333333
    """
    reporter, limit = Reporter("fixed_point", on_error), step_limit(max_steps)
    function, start, packing = packed_problem(fn, x0)
    bound = None if tol is None else tolerance(tol, "tol", start)
    x, status = iteration(function, start, bound, limit)
    causes = {
        NOT_FINITE: "the iteration did not converge, but reached a NaN or an infinity",
        OUT_OF_STEPS: f"the iteration did not converge in max_steps={limit} steps; "
        "tp.solvers.root can find a fixed point that attracts slowly or not at all",
    }
    # After a failure x and the Jacobian are harmless, as in `root`.
    is_solved = status == SOLVED
    x = ops.where(is_solved, x, start)
    residual = closure_of(lambda x: function(_fixed_unless(is_solved, x)) - x, x)
    x = with_implicit_derivatives(residual, x, LinearSolver(method_for(x, matrix_free)), reporter)
    return packing.unpack(x * reporter.factor(x, status, causes))


@overload
def linear(
    matvec: Callable[[Nested], Nested],
    b: Leaf,
    *,
    positive_definite: bool = False,
    tol: float | Tensor | None = None,
    max_steps: int | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Tensor: ...
@overload
def linear(
    matvec: Callable[[Nested], Nested],
    b: object,
    *,
    positive_definite: bool = False,
    tol: float | Tensor | None = None,
    max_steps: int | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Nested: ...
@builds_around
@name_scope("linear")
def linear(
    matvec: Callable[[Nested], Nested],
    b: Nested,
    *,
    positive_definite: bool = False,
    tol: float | Tensor | None = None,
    max_steps: int | None = None,
    on_error: Literal["raise", "nan"] = "raise",
) -> Nested:
    """The x for which `matvec(x)` is b, without forming the matrix.

    Parameters
    ----------
    matvec
        A linear function, whose result is like its argument. The solution is differentiable in
        every tensor that this closes over.
    b
        The right side: an array or a nest of them.
    positive_definite
        Whether the matrix is symmetric, or Hermitian, and positive definite. The method is then
        conjugate gradients, and otherwise restarted GMRES.
    tol
        The most that any entry of `matvec(x) - b` may differ from 0. By default it aims at 2e-12 of
        b's largest entry in float64 and 6e-6 in float32, and where it can get no further, it
        settles for half of the type's digits.
    max_steps
        The most iterations of this solve, and of each that a derivative makes. By default, 1,000
        and ten for each unknown.
    on_error
        Whether a failure to converge raises `ConvergenceError` or gives NaN.

    Returns
    -------
    Tensor
        The solution, nested as `b` is. Its derivatives do not go through the steps: the gradient of
        b is a solve with the adjoint matrix, and the other gradients follow from that one.

    Examples
    --------
    >>> x = tp.solvers.linear(lambda v: 3 * v - tp.roll(v, 1), np.array([4.0, 4.0]))
    >>> tp.Session().run(x).round(9).tolist()
    [2.0, 2.0]
    """
    reporter = Reporter("linear", on_error)
    function, right, packing = packed_problem(matvec, b)
    bound = None if tol is None else tolerance(tol, "tol", right)
    solver = LinearSolver(
        Method.CG if positive_definite else Method.GMRES,
        None if max_steps is None else step_limit(max_steps),
        enough=0.0 if tol is None or isinstance(tol, Tensor) else min(tol, _LOOSEST_DERIVATIVE),
    )
    x, status = solver(function, right, bound)
    x = ops.where(status == SOLVED, x, 0)
    x = with_linear_derivatives(function, right, x, solver, reporter, "matrix")
    return packing.unpack(x * reporter.factor(x, status, solver.causes("matrix")))


def _fixed_unless(varies: Tensor, x: Tensor) -> Tensor:
    return ops.where(varies, x, ops.stop_gradient(x))
