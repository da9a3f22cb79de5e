"""Gradients of models, Jacobians and Hessian diagonals, on tensors."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tensorplay.arrays import concat, ravel
from tensorplay.arrays.variables import Variables, variables_of
from tensorplay.autograd import jacobians
from tensorplay.autograd.batching.vmap import vmap
from tensorplay.autograd.closures import graph_for
from tensorplay.autograd.grad_mode import differentiates
from tensorplay.autograd.gradients import Tensors, gradients, tensor_list
from tensorplay.autograd.traced import as_floating
from tensorplay.graph.aliases import ArrayLike, Nested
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
def compute_gradient(output: Tensor, model: Variables) -> list[Tensor]:
    """The gradient of a tensor's sum in each of a model's parameters.

    Parameters
    ----------
    output
        The tensor.
    model
        A module or a list of variables.

    Returns
    -------
    list
        In the order of `model.parameters()`, with zeros for one that is not used.
    """
    return gradients(output, variables_of(model), unconnected="zero")


@builds_nodes
def compute_gradient_norm(output: Tensor, model: Variables) -> Tensor:
    """The Euclidean norm of all the gradients of `compute_gradient` together.

    Parameters
    ----------
    output, model
        As for `compute_gradient`.

    Returns
    -------
    Tensor
        A scalar, which can be differentiated again. Where it is 0, so is its slope.
    """
    return vector_norm(_joined([vector_norm(g) for g in compute_gradient(output, model)]))


def compute_jacobian(
    input: ArrayLike,
    fn: Callable[[Tensor], Tensor],
    is_batch: bool = True,
    requires_grad: bool = True,
) -> Tensor:
    """The Jacobian of a function at each of several points.

    Parameters
    ----------
    input
        The points as rows, or just one.
    fn
        A function of one point.
    is_batch
        Whether `input` has rows, and is not one point.
    requires_grad
        Whether gradients pass through the result.

    Returns
    -------
    Tensor
        Of shape (batch, *output shape, *point shape), or without the batch.
    """

    @differentiates
    def at(point: Tensor) -> Tensor:
        x = ops.identity(point)
        return jacobians.jacobian(as_tensor(fn(x)), x)

    with graph_for(fn, input):
        points = ops.identity(input if holds_tensors(input) else as_floating(input))
        return _finished((vmap(at) if is_batch else at)(points), requires_grad)


@builds_nodes
def compute_jacobian_v2(output: Tensor, input: Tensors, requires_grad: bool = True) -> Nested:
    """`tp.jacobian(output, input)`.

    Parameters
    ----------
    output
        A tensor.
    input
        A tensor or several, such as `model.parameters()`.
    requires_grad
        Whether gradients pass through the result.

    Returns
    -------
    Tensor or list
        Of shape `output.shape + input.shape`; a list for several inputs.
    """
    return _finished(jacobians.jacobian(output, _listed(input)), requires_grad)


@builds_nodes
def hessian_diagonal(output: Tensor, input: Tensors, requires_grad: bool = True) -> Nested:
    """`tp.hessian_diagonal(output, input)`.

    Parameters
    ----------
    output, input, requires_grad
        As for `compute_jacobian_v2`.

    Returns
    -------
    Tensor or list
        Of the input's shape; a list for several inputs.
    """
    return _finished(jacobians.hessian_diagonal(output, _listed(input)), requires_grad)


def gather_flat_grad(params: Variables) -> Tensor:
    """The `.grad`s of variables as one vector.

    Parameters
    ----------
    params
        A module or a list of variables. Those that are not floating are left out.

    Returns
    -------
    Tensor
        Each one flattened, in that order.
    """
    return _joined([v.grad for v in variables_of(params) if v.grad is not None])


def _joined(tensors: list[Tensor]) -> Tensor:
    if not tensors:
        raise ArgumentError("the model has no floating-point variable")
    return concat(list(map(ravel, tensors)))


def _listed(inputs: Any) -> Any:
    return inputs if isinstance(inputs, Tensor) else tensor_list(inputs, "input")


def _finished(result: Any, requires_grad: bool) -> Any:
    return result if requires_grad else mapped(ops.stop_gradient, result)
