"""The state of layers, such as batch norm's statistics, as a step leaves it.

A layer's result passes through a `moving_average` node for each of its statistics. So the graph
itself says which layers a loss depends on, and in which order they were called.
"""

from collections.abc import Iterable, Sequence
from typing import Any

from tensorplay.arrays.control_flow import loop, row_specs
from tensorplay.arrays.variables import group
from tensorplay.autograd.gradients import tensor_list
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ShapeError, locate
from tensorplay.graph.node import Node, Subgraph, describe
from tensorplay.graph.scope import beside
from tensorplay.graph.subgraphs import call_in_place, copy_node, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, with_bodies
from tensorplay.registry import ops
from tensorplay.registry.attributes import symbolic_attrs

State = dict[Any, Tensor]


@builds_nodes
def state_updates(outputs: Any) -> Tensor:
    """A fetch that updates the state of the layers behind `outputs`, as a step does."""
    changes = moving_averages(tensor_list(outputs, "outputs"))
    return group([variable.assign(new) for variable, new in changes.items()])


def moving_averages(roots: Sequence[Tensor]) -> State:
    """The new value of each statistic of the layers behind `roots`."""
    nodes = ancestors(roots)
    return _after(nodes, {variable: variable for variable in _statistics(nodes)})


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
