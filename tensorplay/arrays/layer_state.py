"""The state of layers, such as batch norm's statistics, as a step leaves it.

A layer's result passes through a `moving_average` node for each of its statistics. So the graph
itself says which layers a loss depends on, and in which order they were called.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import partial
from typing import Self

from tensorplay.arrays.variables import require_top_level
from tensorplay.compiler.frontend.shared_updates import SharedUpdate
from tensorplay.graph.building import current_graph
from tensorplay.graph.errors import ShapeError, locate
from tensorplay.graph.graph import append_node
from tensorplay.graph.node import Node, Subgraph, describe
from tensorplay.graph.scope import beside
from tensorplay.graph.subgraphs import call_in_place, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, with_bodies
from tensorplay.registry import ops
from tensorplay.registry.table import find_op
from tensorplay.registry.views import Cond, Loop, build_cond, loop_view, trace_step

State = dict[Tensor, Tensor]
# For each statistic, the top-level nodes that update it: `moving_average`s, perhaps in a body.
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
    """Whether each of the nodes is at the top level, and updates the statistic."""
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


def _recording(made: list[Node], node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
    """Copy a node, and append the copy to `made`."""
    outputs = ops.recomputed(node, inputs)
    made.append(outputs[0].node)
    return outputs


def _after_body(body: Subgraph, state: State) -> list[Tensor]:
    """The state after a body without parameters, which is built again here."""
    made: list[Node] = []
    call_in_place(body, [], partial(_recording, made))
    return list(_after(made, state).values())


def _through(node: Node, state: State) -> Sequence[Tensor]:
    """The state after a node with bodies, by a copy of it that carries the state."""
    if node.op == ops.CHECKPOINT:
        return _after_body(node.subgraphs[0], state)
    if node.op == ops.COND:
        cond = Cond(node)
        branches = [trace(partial(_after_body, body, state), []) for body in cond.branches]
        return build_cond(cond.predicate, *branches)
    return _through_loop(loop_view(node), state)


def _through_loop(loop: Loop, state: State) -> list[Tensor]:
    count, outer = len(loop.carries), {x: x for x in loop.captures}
    initial = [*(carry.initial for carry in loop.carries), *state.values()]
    sequences = [sequence.source for sequence in loop.sequences]

    def step(given: Sequence[Tensor], rows: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        made: list[Node] = []
        results = loop.call_body(given[:count], rows, outer, partial(_recording, made))
        after = _after(made, dict(zip(state, given[count:], strict=True)))
        return [*(results[carry.next] for carry in loop.carries), *after.values()], []

    extended = loop.with_body(trace_step(step, initial, sequences), initial, sequences)
    return [carry.output for carry in extended.carries[count:]]
