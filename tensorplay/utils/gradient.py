"""Gradients of models, Jacobians and Hessian diagonals, on tensors.

A `model` is a module or a list of variables. `requires_grad=False` stops gradients at the result.
"""

from collections.abc import Callable, Iterable
from typing import Any

from tensorplay.arrays import concat, identity, ravel
from tensorplay.arrays.variables import variables_of
from tensorplay.autograd import jacobians
from tensorplay.autograd.batching.vmap import vmap
from tensorplay.autograd.closures import graph_for
from tensorplay.autograd.grad_mode import differentiates
from tensorplay.autograd.gradients import gradients, tensor_list
from tensorplay.autograd.traced import as_floating
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.nesting import mapped
from tensorplay.graph.tensor import Tensor
from tensorplay.linalg.norms import vector_norm
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, holds_tensors

__all__ = [
    "compute_gradient",
    "compute_gradient_norm",
    "compute_jacobian",
    "compute_jacobian_v2",
    "gather_flat_grad",
    "hessian_diagonal",
]


@builds_nodes
def compute_gradient(output: Tensor, model: Any) -> list[Tensor]:
    """The gradient for each of the model's variables; zeros for one that is not used."""
    return gradients(output, variables_of(model), unconnected="zero")


@builds_nodes
def compute_gradient_norm(output: Tensor, model: Any) -> Tensor:
    """The L2 norm of all those gradients together."""
    return vector_norm(_joined([vector_norm(g) for g in compute_gradient(output, model)]))


def compute_jacobian(
    input: Any, fn: Callable[[Tensor], Tensor], is_batch: bool = True, requires_grad: bool = True
) -> Tensor:
    """The Jacobian of `fn` at each row of `input`, as (batch, out, in); or at `input` itself."""

    @differentiates
    def at(point: Tensor) -> Tensor:
        x = ops.identity(point)
        return jacobians.jacobian(as_tensor(fn(x)), x)

    with graph_for(fn, input):
        points = identity(input if holds_tensors(input) else as_floating(input))
        return _finished((vmap(at) if is_batch else at)(points), requires_grad)


@builds_nodes
def compute_jacobian_v2(
    output: Tensor, input: Tensor | Iterable[Tensor], requires_grad: bool = True
) -> Any:
    """`tp.jacobian(output, input)`; a list for an iterable of inputs."""
    return _finished(jacobians.jacobian(output, _listed(input)), requires_grad)


@builds_nodes
def hessian_diagonal(
    output: Tensor, input: Tensor | Iterable[Tensor], requires_grad: bool = True
) -> Any:
    """`tp.hessian_diagonal(output, input)`; a list for an iterable of inputs."""
    return _finished(jacobians.hessian_diagonal(output, _listed(input)), requires_grad)


def gather_flat_grad(params: Any) -> Tensor:
    """The variables' `.grad`s as one vector."""
    return _joined([v.grad for v in variables_of(params) if v.grad is not None])


def _joined(tensors: list[Tensor]) -> Tensor:
    if not tensors:
        raise ArgumentError("the model has no floating-point variable")
    return concat(list(map(ravel, tensors)))


def _listed(inputs: Any) -> Any:
    return inputs if isinstance(inputs, Tensor) else tensor_list(inputs, "input")


def _finished(result: Any, requires_grad: bool) -> Any:
    return result if requires_grad else mapped(ops.stop_gradient, result)
