"""What all optimisers share: choosing variables, taking gradients, and keeping state."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorplay.arrays.variables import Variable, grouped, trainable_behind, variables_of
from tensorplay.autograd.gradients import gradients
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import DType, as_array, real_dtype
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError, UnknownNameError
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.aggregations import Aggregation
from tensorplay.registry.apply import as_type


class Step(Tensor):
    """One update of an optimiser. It fetches as None, and `step[v]` is v's new value."""

    __slots__ = ()

    def __getitem__(self, variable: Any) -> Tensor:
        for update in self.node.inputs:
            if update.node.op == ops.ASSIGN and update.node.inputs[0] is variable:
                return update
        raise UnknownNameError(f"this step does not update {variable!r}")


class Optimizer(ABC):
    """The learning rate is a number, or a scalar tensor that is cast to each variable's type."""

    def __init__(self, learning_rate: Any) -> None:
        self.learning_rate = checked_rate(learning_rate, "the learning rate")
        self._slots: dict[tuple[Tensor, str], Variable] = {}

    @builds_nodes
    def minimize(
        self,
        loss: Tensor,
        variables: Iterable[Variable] | None = None,
        name: str | None = None,
        *,
        aggregation: str | Aggregation = "add_n",
    ) -> Step:
        """A step that lowers a scalar loss.

        By default it updates every trainable variable that the loss has a gradient for. A variable
        that is listed must have one.
        """
        if not (isinstance(loss, Tensor) and loss.dtype.kind == "f"):
            raise ArgumentTypeError(f"the loss must be a real floating-point tensor, not {loss!r}")
        if loss.ndim:
            raise ShapeError(f"the loss must be a scalar, not of shape {loss.shape}; take tp.mean")
        chosen = trainable_behind([loss]) if variables is None else variables_of(variables)
        unconnected = "none" if variables is None else "raise"
        grads = gradients(loss, chosen, aggregation=aggregation, unconnected=unconnected)
        pairs = [(v, grad) for v, grad in zip(chosen, grads, strict=True) if grad is not None]
        if not pairs:
            raise ArgumentError("the loss depends on no trainable variable")
        earlier = dict(self._slots)
        try:
            updates = [new for variable, grad in pairs for new in self._updates(variable, grad)]
            return grouped(updates, name, Step)
        except BaseException:
            self._slots = earlier  # The graph takes the new ones back too.
            raise

    @abstractmethod
    def _updates(self, variable: Variable, grad: Tensor) -> Sequence[Tensor]:
        """The assignments that update one variable and its state."""

    def _slot(self, variable: Variable, role: str, like: Any = None) -> Variable:
        """State that starts as zeros, by default like the variable, and is named after it."""
        if (variable, role) not in self._slots:
            zeros = np.zeros_like(variable.node.attrs["value"] if like is None else like)
            base = name = f"{variable.name}/{type(self).__name__.lower()}/{role}"
            while name in variable.graph:
                name = f"{base}_{len(variable.graph)}"
            with changed_scope(prefix=""):
                self._slots[variable, role] = Variable(zeros, name, trainable=False)
        return self._slots[variable, role]


def checked_rate(rate: Any, what: str, below: float = np.inf) -> Any:
    """A scalar tensor, or a Python number in [0, below)."""
    value = rate if isinstance(rate, Tensor) else as_array(rate)
    if value.ndim or value.dtype.kind not in "iuf":
        raise ArgumentTypeError(f"{what} must be a real number or a scalar tensor, not {rate!r}")
    if isinstance(value, Tensor):
        return value
    if not 0 <= value < below:
        raise ArgumentError(f"{what} must be at least 0 and below {below}, not {rate}")
    return float(value)


def in_precision_of(rate: Any, dtype: DType) -> Tensor:
    """A rate as a real tensor that does not widen `dtype`."""
    return as_type(rate, real_dtype(dtype))
