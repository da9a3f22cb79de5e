"""What a copy of a node needs besides the node's inputs."""

from collections.abc import Collection, Container, Iterable

from tensorplay.arrays.layer_state import StatisticUpdate
from tensorplay.graph.graph import default_graph, root_of
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.backwards import traced_gradients


class Dependencies:
    """Finds each node's hidden inputs once, since that may mean tracing a gradient."""

    def __init__(self) -> None:
        self._hidden: dict[Node, list[Tensor]] = {}

    def hidden_inputs(self, node: Node) -> list[Tensor]:
        """The top-level tensors that a node refers to, but that are not among its inputs.

        A custom gradient may close over some, even ones that were built after its node. The update
        of a layer's statistic names the calls of the layer that it counts.
        """
        if node.op == ops.ASSIGN and isinstance(update := node.outputs[0], StatisticUpdate):
            return [call.outputs[0] for call in update.calls]
        if not (node.subgraphs or node.op == ops.CUSTOM_GRADIENT):
            return []
        if node not in self._hidden:
            traced = traced_gradients([node]).values()
            bodies = [each.body for each in traced if isinstance(each, ops.Backward)]
            self._hidden[node] = list(dict.fromkeys(x for body in bodies for x in body.captures))
        return self._hidden[node]

    def ancestors(
        self, tensors: Iterable[Tensor], *, cut: Container[Tensor] = (), since: int = 0
    ) -> list[Node]:
        """`traversal.ancestors`, through hidden inputs too."""
        return ancestors(tensors, cut=cut, since=since, also=self.hidden_inputs)

    def earliest_reader(self, olds: Collection[Tensor], tensors: Iterable[Tensor]) -> int:
        """A serial below which no node behind `tensors` depends on any of `olds`.

        Only a custom gradient can make a node depend on a later one.
        """
        since = min(old.node.serial for old in olds)
        roots = {default_graph(), *(root_of(old.graph) for old in olds)}
        firsts = (root._first_custom_gradient for root in roots)
        first = min((serial for serial in firsts if serial is not None), default=since)
        for node in reversed(self.ancestors(tensors, since=first)) if first < since else ():
            if any(x.node.serial >= since for x in self.hidden_inputs(node)):
                since = min(since, node.serial)
        return since
