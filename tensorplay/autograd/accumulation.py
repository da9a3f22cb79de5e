"""`grad`, and gradients that add up in variables' `.grad`s, as in PyTorch."""

from collections.abc import Callable, Iterable
from typing import Any

from tensorplay.arrays.variables import group, trainable_behind, variables_of
from tensorplay.autograd.gradients import gradients, require_connected, tensor_list
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.scope import beside
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops


@builds_nodes
def grad(
    outputs: Tensor | Iterable[Tensor],
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """`tp.gradients` as a tuple. An input without a gradient raises, or if allowed, gives None.

    The result is always differentiable, so `retain_graph` and `create_graph` change nothing.
    """
    ys, xs = tensor_list(outputs, "outputs"), tensor_list(inputs, "inputs")
    found = gradients(ys, xs, grad_outputs)
    if not allow_unused:
        require_connected(ys, xs, found, "allow_unused=True")
    return tuple(found)


@builds_nodes
def backward(
    loss: Tensor | Iterable[Tensor], grad_tensors: Any = None, *, inputs: Any = None
) -> Tensor:
    """A fetch that adds the loss's gradient to the `.grad` of each trainable variable behind it.

    `inputs` names the variables instead.
    """
    ys = tensor_list(loss, "the loss")
    variables = trainable_behind(ys) if inputs is None else variables_of(inputs)
    pairs = zip(variables, gradients(ys, variables, grad_tensors), strict=True)
    changes = [_change(ops.add_to_grad, v.grad, term) for v, term in pairs if term is not None]
    if not changes:
        raise ArgumentError(
            "the loss has a gradient for no trainable variable; "
            "tp.inspect.explain_gradient(loss, variable) says why"
        )
    return group(changes)


@builds_nodes
def zero_grad(variables: Any) -> Tensor:
    """A fetch that sets the variables' `.grad`s to zero, before any `backward` of the same run."""
    accumulators = [variable.grad for variable in variables_of(variables)]
    return group([_change(ops.zero_grad, each) for each in accumulators if each is not None])


def _change(build: Callable[..., Tensor], accumulator: Any, *terms: Tensor) -> Tensor:
    with beside(accumulator.device):
        return build(accumulator, *terms)
