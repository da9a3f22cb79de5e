"""The graph that an export writes: what `flattening` makes, and what `builder` reads."""

from dataclasses import dataclass

from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import with_bodies


@dataclass(frozen=True)
class FlatGraph:
    """A pruned, expanded and rewritten copy of a graph. Each node's `origin` is the user's node."""

    nodes: list[Node]
    inputs: list[Tensor]
    outputs: list[Tensor]
    live: set[Tensor]
    # Tensors that have the value of an earlier one.
    aliases: dict[Tensor, Tensor]

    def live_nodes(self) -> list[Node]:
        """The nodes that are written, those of bodies included."""
        return [node for node in with_bodies(self.nodes) if not self.live.isdisjoint(node.outputs)]
