"""Parameter groups: several optimisers behind one backward pass."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Protocol

from tensorplay.arrays.variables import Variable, Variables, grouped, variables_of
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.tensor import Tensor
from tensorplay.optim.base import Step, Trainer, loss_gradients
from tensorplay.registry.aggregations import Aggregation


class Groups(Protocol):
    """A dict of variables by optimiser. A `Mapping` would refuse one of a single kind of key."""

    def items(self) -> Iterable[tuple[Trainer, Variables]]: ...


@builds_nodes
def minimize(
    loss: Tensor,
    groups: Groups,
    name: str | None = None,
    *,
    aggregation: str | Aggregation = "add_n",
) -> Step:
    """One step in which each optimiser updates its own variables, from one backward pass.

    Parameters
    ----------
    loss
        A real scalar. The step also updates the state of the layers behind it, once.
    groups
        For each optimiser a variable, a module, or a list of those, which may be empty. Each
        variable must have a gradient, and only one group. `clip_norm` bounds its optimiser's group.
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
    >>> w, b = tp.Variable(1.0), tp.Variable(1.0)
    >>> step = tp.optim.minimize(w + b, {tp.optim.SGD(0.5): w, tp.optim.SGD(0.25): b})
    >>> [float(new) for new in tp.Session().run([step[w], step[b]])]
    [0.5, 0.75]
    """
    if not (isinstance(groups, Mapping) and all(isinstance(key, Trainer) for key in groups)):
        raise ArgumentTypeError("groups must be a dict from optimisers to their variables")
    owners: dict[Variable, Trainer] = {}
    for optimizer, members in groups.items():
        for variable in variables_of(members):
            if owners.setdefault(variable, optimizer) is not optimizer:
                raise ArgumentError(f"{variable.name!r} is in two groups")
    grads = loss_gradients(loss, list(owners), aggregation)
    updates: list[Tensor] = []
    for optimizer in dict.fromkeys(owners.values()):
        own = {v: grad for v, grad in grads.items() if owners[v] is optimizer}
        updates += optimizer._step(own, [] if updates else [loss], None).node.inputs
    return grouped(updates, name, Step)
