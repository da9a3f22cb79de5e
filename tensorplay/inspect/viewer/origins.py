"""Which of the user's nodes a gradient node belongs to.

The gradient of a body builds the body again and differentiates that copy, so `gradient_of` leads to
a copy. A copy keeps the op, the source line and the order of its original, which finds it again.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache

from tensorplay.graph.graph import Graph
from tensorplay.graph.node import PARAMETER, Node
from tensorplay.graph.source import Source
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops


class Origins:
    """The originals of the copies among some nodes, which include those of their bodies."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        conds = (node for node in nodes if node.op == ops.COND)
        self._branch = {
            body.nodes[0].graph: side
            for node in conds
            for side, body in enumerate(node.subgraphs)
            if body.nodes
        }
        self._pairs, self._by_owner = cache(self._paired), cache(_by_owner)

    def forward_of(self, node: Node) -> Node | None:
        """The node whose gradient `node` is part of."""
        return node.gradient_of and self.original_of(node.gradient_of)

    def original_of(self, node: Node) -> Node:
        """The node that `node` computes again for a gradient, or else `node` itself."""
        owner = node.gradient_of
        if owner is None or not owner.subgraphs:
            return node
        if node.graph is owner.graph and owner.op != ops.CHECKPOINT:
            # A while_loop is differentiated as a scan of the same body.
            return self.original_of(owner) if _is_scan_of_while(node, owner) else node
        found = self._pairs(owner, node.graph).get(node)
        return node if found is None else self.original_of(found)

    def _paired(self, owner: Node, graph: Graph) -> dict[Node, Node]:
        bodies = self.original_of(owner).subgraphs
        if len(bodies) > 1 and graph in self._branch:
            bodies = (bodies[self._branch[graph]],)
        originals = _by_line(
            node for body in bodies for node in ancestors(body.results, cut=set(body.captures))
        )
        pairs: dict[Node, Node] = {}
        for line, copies in _by_line(self._by_owner(graph)[owner]).items():
            # The rule's own nodes come after the copies. If some are missing, order tells nothing.
            if len(copies) >= len(originals[line]):
                pairs.update(zip(copies, originals[line], strict=False))
        return pairs


def _is_scan_of_while(node: Node, owner: Node) -> bool:
    return (node.op, owner.op) == (ops.SCAN, ops.WHILE_LOOP)


def _by_owner(graph: Graph) -> dict[Node | None, list[Node]]:
    found = defaultdict(list)
    for node in graph.nodes:
        found[node.gradient_of].append(node)
    return found


def _by_line(nodes: Iterable[Node]) -> dict[tuple[str, Source], list[Node]]:
    """Without parameters and identities, of which a gradient makes its own before the copies."""
    found = defaultdict(list)
    for node in nodes:
        if node.op not in (PARAMETER, "identity"):
            found[node.op, node.source].append(node)
    return found
