"""Updating the state of layers without an optimiser."""

from __future__ import annotations

from tensorplay.arrays.layer_state import statistic_updates
from tensorplay.arrays.variables import group
from tensorplay.autograd.gradients import Tensors, tensor_list
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.tensor import Tensor


@builds_nodes
def state_updates(outputs: Tensors) -> Tensor:
    """Update the state of the layers behind some tensors, as an optimiser's step does.

    Parameters
    ----------
    outputs
        A tensor or several, such as a model's result in training mode.

    Returns
    -------
    Tensor
        A fetch that moves the running statistics of those layers, and gives None.
    """
    return group(statistic_updates(tensor_list(outputs, "outputs")))
