"""Derivatives by the implicit function theorem, as custom gradients.

The gradient of a solution is a linear solve, and that of a linear solve is one with the transpose.
So three rules that refer to each other give every order, and a saved graph holds them all. Each
reads only its node's inputs, and none reads the loop that found the solution.
"""

import functools
from collections.abc import Callable, Sequence

from tensorplay.autograd.custom import custom_node, in_current_scope, traced_once
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.subgraphs import trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.op import BUILT_IN
from tensorplay.solvers.closures import Closure, pulled, transposed
from tensorplay.solvers.failures import Reporter
from tensorplay.solvers.systems import LinearSolver

# From the value, its gradient and the arguments, to a term or None for each argument.
Terms = Callable[[Tensor, Tensor, Sequence[Tensor]], Sequence[Tensor | None]]
Rule = Callable[[Tensor, Sequence[Tensor]], Tensor]


def with_implicit_derivatives(
    residual: Closure, x: Tensor, solver: LinearSolver, reporter: Reporter
) -> Tensor:
    """x, as the function of the residual's captures that keeps the residual 0."""

    def terms(x: Tensor, grad: Tensor, captures: Sequence[Tensor]) -> list[Tensor | None]:
        adjoint = transposed(residual.over(captures), x)
        weights = linear_solution(adjoint, grad, solver, reporter.of_derivative, "Jacobian")
        return _terms_of_captures(residual.over(captures), x, weights)

    return _rule(terms, x, residual.captures, reporter)(x, residual.captures)


def linear_solution(
    matvec: Closure, b: Tensor, solver: LinearSolver, reporter: Reporter, matrix: str
) -> Tensor:
    """The x for which `matvec(x)` is b. Errors describe the matrix as `matrix`."""
    x = _solved(matvec, b, solver, reporter, matrix)
    return with_linear_derivatives(matvec, b, x, solver, reporter, matrix)


def with_linear_derivatives(
    matvec: Closure, b: Tensor, x: Tensor, solver: LinearSolver, reporter: Reporter, matrix: str
) -> Tensor:
    """x, as the function of b and the captures that keeps `matvec(x)` equal to b."""

    def product(captures: Sequence[Tensor], like: Tensor, is_transposed: bool) -> Closure:
        own = matvec.over(captures)
        return transposed(own, ops.filled_like(like, 0)) if is_transposed else own

    def terms(
        is_transposed: bool, x: Tensor, grad: Tensor, arguments: Sequence[Tensor]
    ) -> list[Tensor | None]:
        captures, other = arguments[1:], not is_transposed
        found = _solved(product(captures, x, other), grad, solver, reporter.of_derivative, matrix)
        weights = rules[other](found, [grad, *captures])
        # `weights @ A.T @ x` is `x @ A @ weights`.
        right, left = (weights, x) if is_transposed else (x, weights)
        return [weights, *_terms_of_captures(matvec.over(captures), right, left)]

    arguments = [b, *matvec.captures]
    rules = [_rule(functools.partial(terms, way), b, arguments, reporter) for way in (False, True)]
    return rules[False](x, arguments)


def with_derivatives_of(other: Tensor, value: Tensor, reporter: Reporter) -> Tensor:
    """`value`, but with the derivatives of `other`, which a run computes only for those."""
    return _rule(lambda _, grad, __: [grad], value, [other], reporter)(value, [other])


def _solved(
    matvec: Closure, b: Tensor, solver: LinearSolver, reporter: Reporter, matrix: str
) -> Tensor:
    x, status = solver(matvec, b)
    return x * reporter.factor(x, status, solver.causes(matrix))


def _terms_of_captures(function: Closure, x: Tensor, weights: Tensor) -> list[Tensor | None]:
    return pulled(lambda *captures: function.over(captures)(x), function.captures, -weights)


def _rule(terms: Terms, like: Tensor, arguments: Sequence[Tensor], reporter: Reporter) -> Rule:
    """A function that gives a value these terms as its gradient. All its nodes share one rule."""
    specs = [like.spec, *(x.spec for x in arguments), like.spec]
    # The rule is traced later, and its errors are to name the line that called the solver.
    caller = ops.identity(like).node

    @traced_once
    @in_current_scope()
    def backward() -> ops.Backward:
        found: dict[int, Tensor] = {}

        def present(value: Tensor, *others: Tensor) -> list[Tensor]:
            with changed_scope(model=caller):
                numbered = enumerate(terms(value, others[-1], others[:-1]), start=1)
            found.update((position, term) for position, term in numbered if term is not None)
            return list(found.values())

        return ops.Backward(trace(present, specs), tuple(found))

    def apply(value: Tensor, arguments: Sequence[Tensor]) -> Tensor:
        inputs = ops.CustomInputs([value], arguments, [], [])
        return custom_node(inputs, backward, f"tp.solvers.{reporter.name}", BUILT_IN)[0]

    return apply
