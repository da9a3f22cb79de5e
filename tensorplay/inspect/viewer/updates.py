"""Which nodes are an optimiser's. The graph does not mark them, so they are told by their work."""

from collections.abc import Sequence

from tensorplay.graph.node import PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.apply import GROUP

_ON_STATE = (ops.ASSIGN, GROUP)


def updates_in(nodes: Sequence[Node]) -> dict[Node, Node | None]:
    """The top-level nodes that turn gradients into assignments, and the state that only they read.

    Each comes with the weight that it serves, or None if it serves several.
    """
    gradients = [node for node in nodes if node.gradient_of is not None]
    after = set(gradients)
    for node in nodes:
        if any(x.node in after for x in node.inputs):
            after.add(node)
    ends = [*gradients, *(node.gradient_of for node in gradients if node.gradient_of)]
    model = set(ancestors(y for node in ends for y in node.outputs))
    steps = (node.outputs[0] for node in nodes if node in after and node.op in _ON_STATE)
    own = [node for node in ancestors(steps) if node not in model and node.op != PLACEHOLDER]
    return _weights_served(own, {node.name: node for node in model if node.op == VARIABLE})


def _weights_served(nodes: Sequence[Node], weights: dict[str, Node]) -> dict[Node, Node | None]:
    served: dict[Node, set[Node | None]] = {node: set() for node in nodes}
    for node in reversed(nodes):
        if node.op == ops.ASSIGN:
            # An optimiser names its state after the weight, like "head.bias/adam/first".
            name = node.inputs[0].name
            served[node] = {weights.get(name) or weights.get(name.rsplit("/", 2)[0])}
        if len(served[node]) != 1:
            served[node] = {None}
        for x in node.inputs:
            served.get(x.node, set()).update(served[node])
    return {node: weight for node, (weight,) in served.items()}
