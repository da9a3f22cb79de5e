"""`grad`, and gradients that add up in variables' `.grad`s, as in PyTorch."""

from __future__ import annotations

from collections.abc import Callable

from tensorplay.arrays.variables import Variables, group, trainable_behind, variables_of
from tensorplay.autograd.gradients import (
    ForEach,
    TensorOrNone,
    Tensors,
    gradients,
    require_connected,
    tensor_list,
)
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.scope import beside
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops


@builds_nodes
def grad(
    outputs: Tensors,
    inputs: Tensors,
    grad_outputs: ForEach | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    *,
    allow_unused: bool = False,
) -> tuple[TensorOrNone, ...]:
    """`tp.gradients` in PyTorch's spelling.

    Parameters
    ----------
    outputs, inputs
        A tensor or several: what is summed and differentiated, and by what.
    grad_outputs
        For each output, a weight for each of its elements; by default 1.
    retain_graph, create_graph
        Without effect, since the graph always stays and a gradient is always differentiable.
    allow_unused
        Whether an input without a gradient gives None. By default it raises, and says why.

    Returns
    -------
    tuple
        A gradient for each input.
    """
    ys, xs = tensor_list(outputs, "outputs"), tensor_list(inputs, "inputs")
    found = gradients(ys, xs, grad_outputs)
    if not allow_unused:
        require_connected(ys, xs, found, "allow_unused=True")
    return tuple(found)


@builds_nodes
def backward(
    loss: Tensors, grad_tensors: ForEach | None = None, *, inputs: Variables | None = None
) -> Tensor:
    """Add a loss's gradients to the `.grad`s of variables, in each run that fetches the result.

    Parameters
    ----------
    loss
        A tensor or several, whose sum is differentiated.
    grad_tensors
        For each of those, a weight for each of its elements; by default 1.
    inputs
        A variable, a module, or a list of those. By default, every trainable variable behind the
        loss.

    Returns
    -------
    Tensor
        A fetch that gives None. A `.grad` that is read in the same run includes what it adds.

    Examples
    --------
    >>> w, session = tp.Variable(3.0), tp.Session()
    >>> add = tp.autograd.backward(w**2)
    >>> [float(session.run([w.grad, add])[0]) for _ in range(2)]
    [6.0, 12.0]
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
def zero_grad(variables: Variables) -> Tensor:
    """Set the `.grad`s of variables to 0, in each run that fetches the result.

    Parameters
    ----------
    variables
        A variable, a module, or a list of those.

    Returns
    -------
    Tensor
        A fetch that gives None. It takes effect before any `backward` of the same run.
    """
    accumulators = [variable.grad for variable in variables_of(variables)]
    return group([_change(ops.zero_grad, each) for each in accumulators if each is not None])


def _change(build: Callable[..., Tensor], accumulator: Tensor, *terms: Tensor) -> Tensor:
    with beside(accumulator.device):
        return build(accumulator, *terms)
