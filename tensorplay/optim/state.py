"""Updating the state of layers without an optimiser."""

from typing import Any

from tensorplay.arrays.layer_state import statistic_updates
from tensorplay.arrays.variables import group
from tensorplay.autograd.gradients import tensor_list
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.tensor import Tensor


@builds_nodes
def state_updates(outputs: Any) -> Tensor:
    """A fetch that updates the state of the layers behind `outputs`, as a step does."""
    return group(statistic_updates(tensor_list(outputs, "outputs")))
