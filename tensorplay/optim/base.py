"""What all optimisers share: choosing variables, taking gradients, and keeping state."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ParamSpec

import numpy as np

from tensorplay.arrays.arguments import converted
from tensorplay.arrays.layer_state import statistic_updates
from tensorplay.arrays.variables import Variable, Variables, grouped, trainable_behind, variables_of
from tensorplay.autograd.gradients import gradients, require_connected, tensor_list
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes, is_misfit, rename_callee
from tensorplay.graph.dtypes import is_half, is_inexact, widened
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError, UnknownNameError
from tensorplay.graph.graph import Graph, first_free
from tensorplay.graph.keywords import add_our_spelling
from tensorplay.graph.scope import changed_scope, name_scope
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.optim.clipping import clip_by_global_norm
from tensorplay.optim.rates import Rate, checked_rate, in_precision_of
from tensorplay.optim.schedules import Schedule
from tensorplay.registry import ops
from tensorplay.registry.aggregations import Aggregation

# The new value of each variable that a step changes.
Changes = dict[Variable, Tensor]
Parameters = ParamSpec("Parameters")


class Step(Tensor):
    """One update of an optimiser. It fetches as None, and `step[v]` is v's new value."""

    __slots__ = ()

    def __getitem__(self, variable: object) -> Tensor:
        for update in self.node.inputs:
            if update.node.op == ops.ASSIGN and update.node.inputs[0] is variable:
                return update
        raise UnknownNameError(f"this step does not update {variable!r}")


def loss_gradients(
    loss: Tensor, variables: object, aggregation: str | Aggregation
) -> dict[Variable, Tensor]:
    """The gradient in each listed variable, or if that is None, in each trainable one with any."""
    if not (isinstance(loss, Tensor) and widened(loss.dtype).kind == "f"):
        raise ArgumentTypeError(f"the loss must be a real floating-point tensor, not {loss!r}")
    if loss.ndim:
        raise ShapeError(f"the loss must be a scalar, not of shape {loss.shape}; take tp.mean")
    chosen = trainable_behind([loss]) if variables is None else variables_of(variables)
    found = gradients(loss, chosen, aggregation=aggregation)
    if variables is not None:
        require_connected([loss], list(chosen), found, "only the others as variables")
    grads = {v: grad for v, grad in zip(chosen, found, strict=True) if grad is not None}
    if not grads:
        raise ArgumentError("the loss depends on no trainable variable")
    return grads


class Trainer(ABC):
    """What makes steps, from a loss or from gradients."""

    @builds_nodes
    def minimize(
        self,
        loss: Tensor,
        variables: Variables | None = None,
        name: str | None = None,
        *,
        aggregation: str | Aggregation = "add_n",
    ) -> Step:
        """Build a step that lowers a loss. Each run that fetches it makes one update.

        Parameters
        ----------
        loss
            A real scalar. The step also updates the state of the layers behind it, such as batch
            norm's running statistics.
        variables
            A variable, a module, or a list of those, each of which must have a gradient. By
            default, every trainable variable that has one.
        name
            The step's name in the graph.
        aggregation
            As for `tp.gradients`.

        Returns
        -------
        Step
            It fetches as None, and `step[v]` is v's new value.

        Examples
        --------
        >>> w = tp.Variable(3.0)
        >>> step, session = tp.optim.SGD(0.25).minimize(w**2), tp.Session()
        >>> for _ in range(2):
        ...     session.run(step)
        >>> float(session.run(w))
        0.75
        """
        return self._step(loss_gradients(loss, variables, aggregation), [loss], name)

    @builds_nodes
    def apply_gradients(
        self,
        pairs: Iterable[tuple[ArrayLike | None, Variable]],
        name: str | None = None,
        *,
        loss: Tensor | None = None,
    ) -> Step:
        """Build a step from gradients that you have computed or changed yourself.

        Parameters
        ----------
        pairs
            (gradient, variable) pairs. One whose gradient is None is passed over.
        name
            The step's name in the graph.
        loss
            The step updates the state of the layers behind this; by default, behind the gradients.

        Returns
        -------
        Step
            It fetches as None, and `step[v]` is v's new value.
        """
        grads: dict[Variable, Tensor] = {}
        for pair in pairs:
            if not (
                isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[1], Variable)
            ):
                raise ArgumentTypeError(f"expected a (gradient, variable) pair, not {pair!r}")
            grad, variable = pair
            if variable in grads or not is_inexact(variable.dtype):
                raise ArgumentError(f"{variable.name!r} is given twice, or is not floating")
            if grad is not None:
                what = f"the gradient for {variable.name!r}"
                grads[variable] = ops.shaped_like(converted(grad, variable.dtype), variable, what)
        if not grads:
            raise ArgumentError("there is no gradient to apply")
        forward = (node.gradient_of for node in ancestors(grads.values()))
        behind = [
            *grads.values(),
            *(y for node in forward if node and not node.graph.parent for y in node.outputs),
        ]
        return self._step(grads, behind if loss is None else tensor_list(loss, "the loss"), name)

    @abstractmethod
    def _step(
        self, grads: dict[Variable, Tensor], roots: Sequence[Tensor], name: str | None
    ) -> Step:
        """The step for these gradients, with the state of the layers behind `roots`."""


def checks_options(init: Callable[Parameters, None]) -> Callable[Parameters, None]:
    """Make an optimiser's `__init__` say what to write when a call does not fit it."""

    @functools.wraps(init)
    def checked(*args: Parameters.args, **kwargs: Parameters.kwargs) -> None:
        try:
            init(*args, **kwargs)
        except TypeError as error:
            if not is_misfit(error):
                raise
            rename_callee(error, type(args[0]).__name__)
            add_our_spelling(error, init, kwargs)
            has_variables = "params" in kwargs or any(isinstance(x, list) for x in args)
            advice = "; the variables go to minimize(loss, variables)" * has_variables
            raise ArgumentTypeError(f"{error}{advice}") from None

    return checked


class Optimizer(Trainer):
    """An update rule, with the options that all of them have."""

    def __init__(
        self, learning_rate: Rate | Schedule, *, clip_norm: Rate | None = None, accumulate: int = 1
    ) -> None:
        is_schedule = callable(learning_rate)
        self.learning_rate = (
            learning_rate if is_schedule else checked_rate(learning_rate, "the learning rate")
        )
        self.clip_norm = clip_norm if clip_norm is None else checked_rate(clip_norm, "clip_norm")
        self.accumulate = as_integer(accumulate, "accumulate")
        if self.accumulate < 1:
            raise ArgumentError(f"accumulate must be at least 1, not {accumulate}")
        self._slots: dict[tuple[Any, str], Variable] = {}

    @abstractmethod
    def _changes(self, variable: Variable, grad: Tensor, rate: Tensor) -> Changes:
        """The new values of one variable and its state."""

    def _step(
        self, grads: dict[Variable, Tensor], roots: Sequence[Tensor], name: str | None
    ) -> Step:
        if halves := [variable for variable in grads if is_half(variable.dtype)]:
            raise ArgumentTypeError(
                f"{halves[0].name!r} is {halves[0].dtype}, in which small steps would round away; "
                "train it in float32, or leave it out with trainable=False or variables="
            )
        with name_scope(type(self).__name__.lower()):
            changes = self._accumulated(grads) if self.accumulate > 1 else self._updated(grads)
            assignments = statistic_updates(roots, besides=changes)
            assignments += [variable.assign(new) for variable, new in changes.items()]
        return grouped(assignments, name, Step)

    def _updated(self, grads: dict[Variable, Tensor]) -> Changes:
        changes: Changes = {}
        rate = self.learning_rate
        if callable(rate):
            count = self._counter(grads, "updates")
            rate, changes[count] = checked_rate(rate(count), "a schedule's result"), count + 1
        if self.clip_norm is not None:
            clipped, _ = clip_by_global_norm(list(grads.values()), self.clip_norm)
            grads = dict(zip(grads, clipped, strict=True))
        for variable, grad in grads.items():
            with changed_scope(device=variable.device):
                changes |= self._changes(variable, grad, in_precision_of(rate, variable.dtype))
        return changes

    def _accumulated(self, grads: dict[Variable, Tensor]) -> Changes:
        runs = self._counter(grads, "runs")
        is_due = runs + 1 >= self.accumulate
        variables = frozenset(grads)
        held = {v: self._slot(v, "total", variables=variables) for v in grads}
        changes, means = {runs: ops.where(is_due, 0, runs + 1)}, {}
        for variable, grad in grads.items():
            with changed_scope(device=variable.device):
                total = held[variable] + grad
                changes[held[variable]] = ops.where(is_due, 0, total)
                means[variable] = total / self.accumulate
        for variable, new in self._updated(means).items():
            with changed_scope(device=variable.device):
                changes[variable] = ops.where(is_due, new, variable)
        return changes

    def _slot(
        self, variable: Variable, role: str, like: Any = None, variables: Any = None
    ) -> Variable:
        """State that starts as zeros, by default like the variable, and is named after it."""
        like = variable.node.attrs["value"] if like is None else like
        name = f"{variable.name}/{type(self).__name__.lower()}/{role}"
        with changed_scope(device=variable.device):
            return self._state(variable.graph, (variable, variables), name, like)

    def _counter(self, variables: Changes, role: str) -> Variable:
        """A count that steps share only if they update the same variables."""
        name = f"{type(self).__name__.lower()}/{role}"
        return self._state(next(iter(variables)).graph, frozenset(variables), name, np.int64(0))

    def _state(self, graph: Graph, owner: Any, name: str, like: Any) -> Variable:
        key = (owner, name.rpartition("/")[2])
        # A graph drops the nodes of a failed call, the new state variables among them.
        held = self._slots.get(key)
        if held is None or held.name not in graph or graph[held.name] is not held:
            # Under `jit` the current graph is one trace's, and the state must outlast that.
            with graph, changed_scope(prefix=""):
                free = first_free(name, graph.__contains__)
                self._slots[key] = Variable(np.zeros_like(like), free, trainable=False)
        return self._slots[key]
