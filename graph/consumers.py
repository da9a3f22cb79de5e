"""The edges of a graph in the other direction: from a tensor to the nodes that read it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tensorplay.graph.node import Node
    from tensorplay.graph.tensor import Tensor


class Consumers:
    """An index of a graph's first `count` nodes. It is filled on demand, not in building."""

    def __init__(self) -> None:
        self.count = 0
        self.of: dict[Tensor, list[Node]] = {}

    def add(self, nodes: Iterable[Node]) -> None:
        """Enter the graph's next nodes."""
        for node in nodes:
            for tensor in dict.fromkeys(node.inputs):
                self.of.setdefault(tensor, []).append(node)
            self.count += 1
