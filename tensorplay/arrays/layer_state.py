"""The state of layers, such as batch norm's statistics, as a step leaves it.

A layer's result passes through a `moving_average` node for each of its statistics. So the graph
itself says which layers a loss depends on, and in which order they were called.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Self

from tensorplay.arrays.control_flow import loop, row_specs
from tensorplay.arrays.variables import require_top_level
from tensorplay.compiler.frontend.shared_updates import SharedUpdate
from tensorplay.graph.building import current_graph
from tensorplay.graph.errors import ShapeError, locate
from tensorplay.graph.graph import append_node
from tensorplay.graph.node import Node, Subgraph, describe
from tensorplay.graph.scope import beside
from tensorplay.graph.subgraphs import call_in_place, copy_node, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, with_bodies
from tensorplay.registry import ops
from tensorplay.registry.attributes import symbolic_attrs
from tensorplay.registry.table import find_op

State = dict[Tensor, Tensor]
# For each statistic, the top-level nodes that move it: `moving_average`s, or bodies that hold them.
_Calls = Mapping[Tensor, frozenset[Node]]


class StatisticUpdate(SharedUpdate):
    """A statistic's new value after some calls of its layer. A run counts each call once."""

    __slots__ = ("calls",)
    calls: frozenset[Node]

    @classmethod
    def joined(cls, updates: Mapping[Tensor, Sequence[Self]]) -> Mapping[Tensor, Tensor]:
        calls = {v: frozenset(n for x in own for n in x.calls) for v, own in updates.items()}
        whole = {v: x for v, own in updates.items() for x in own if x.calls == calls[v]}
        return {**whole, **_updates({v: own for v, own in calls.items() if v not in whole})}


def statistic_updates(roots: Sequence[Tensor], besides: Container[Tensor] = ()) -> list[Tensor]:
    """An assignment to each statistic of the layers behind `roots`, but for those in `besides`."""
    calls: dict[Tensor, set[Node]] = {}
    for node in ancestors(roots):
        for variable in _statistics([node]):
            calls.setdefault(variable, set()).add(node)
    chosen = {v: frozenset(own) for v, own in calls.items() if v not in besides}
    return list(_updates(chosen).values())


def are_calls_of(variable: Tensor, nodes: Iterable[Node]) -> bool:
    """Whether each of the nodes is at the top level, and moves the statistic."""
    return all(n.graph.parent is None and variable in set(_statistics([n])) for n in nodes)


def _updates(calls: _Calls) -> State:
    state = {variable: variable for variable in calls}
    for node in sorted({n for own in calls.values() for n in own}, key=lambda n: n.serial):
        after = _after([node], {v: state.get(v, v) for v in _statistics([node])})
        state |= {v: new for v, new in after.items() if node in calls.get(v, ())}
    return {v: _assigned(v, new, calls[v]) for v, new in state.items()}


def _assigned(variable: Tensor, new: Tensor, calls: frozenset[Node]) -> Tensor:
    require_top_level()
    update = object.__new__(StatisticUpdate)
    update.calls = calls
    spec = find_op(ops.ASSIGN).infer(variable.spec, new.spec)
    append_node(current_graph(), ops.ASSIGN, [variable, new], [spec], {}, outputs=[update])
    return update


def _statistics(nodes: Iterable[Node]) -> list[Tensor]:
    # A derivative's copy of a layer is not another call of it.
    found = (
        n
        for n in with_bodies(n for n in nodes if n.gradient_of is None)
        if n.op == ops.MOVING_AVERAGE
    )
    return list(dict.fromkeys(node.inputs[1] for node in found))


def _after(nodes: Iterable[Node], state: State) -> State:
    state = dict(state)
    for node in nodes:
        if not (own := _statistics([node])):
            continue
        if node.op == ops.MOVING_AVERAGE:
            state[own[0]] = _averaged(node, state[own[0]])
        else:
            state |= dict(zip(own, _through(node, {v: state[v] for v in own}), strict=True))
    return state


def _averaged(node: Node, old: Tensor) -> Tensor:
    _, _, value, rate = node.inputs
    if value.ndim != old.ndim:
        error = ShapeError("under vmap a layer has statistics for each row; build it in eval mode")
        raise locate(error, describe(node), node.source, final=True)
    with beside(node.inputs[1].device):
        return ops.where(rate == 0, old, old + rate * (value - old))


def _in_body(
    body: Subgraph, arguments: Sequence[Tensor], state: State
) -> tuple[list[Tensor], list[Tensor]]:
    """The body's results, built again here, and the state after it."""
    made: list[Node] = []

    def rebuild(node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        outputs = copy_node(node, inputs)
        made.append(outputs[0].node)
        return outputs

    results = call_in_place(body, arguments, rebuild)
    return results, list(_after(made, state).values())


def _through(node: Node, state: State) -> Sequence[Tensor]:
    """The state after a node with bodies, by a copy of it that carries the state."""
    if node.op == ops.CHECKPOINT:
        return _in_body(node.subgraphs[0], [], state)[1]
    if node.op == ops.COND:
        bodies = [
            trace(lambda body=body: _in_body(body, [], state)[1], []) for body in node.subgraphs
        ]
        return ops.control_node(ops.COND, node.inputs[:1], bodies)
    (body,), attrs = node.subgraphs, symbolic_attrs(node)
    count, total = attrs["carries"], attrs["carries"] + len(state)
    starts = [*node.inputs[:count], *state.values()]
    rows = node.inputs[count : len(body.parameters)]

    def step(*given: Tensor) -> list[Tensor]:
        before = dict(zip(state, given[count:total], strict=True))
        results, after = _in_body(body, [*given[:count], *given[total:]], before)
        return [*results[:count], *after]

    carrying = trace(step, [*(start.spec for start in starts), *row_specs(rows)])
    if node.op == ops.WHILE_LOOP:
        return ops.control_node(node.op, starts, [carrying], **attrs | {"carries": total})[count:]
    bound = node.inputs[len(body.parameters) :][: attrs["bounded"]]
    return loop(carrying, starts, rows, attrs["length"][0], attrs["reverse"], bound)[0][count:]
