"""Edits within one graph, which copy only the nodes that change and share the rest."""

from collections.abc import Sequence
from dataclasses import dataclass

from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import with_bodies
from tensorplay.rewrite.copying import Copier, with_own_variable


@dataclass(eq=False)
class SharingCopier(Copier):
    """A copier whose copies join their originals' graph."""

    # How many of the user's tensors have been put in. It shows whether a body has changed.
    changes: int = 0
    # Nodes whose serial is below this cannot change.
    since: int = 0

    def is_kept(self, x: Tensor) -> bool:
        return x.node.serial < self.since or super().is_kept(x)

    def adopt(self, new: Tensor, old: Tensor) -> Tensor:
        self.changes += 1
        return super().adopt(new, old)

    def without_variable(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        return self.copy(node, with_own_variable(node, inputs))

    def may_edit_bodies(self, node: Node) -> bool:
        """Whether the node's bodies may change even if their captures do not."""
        return bool(node.subgraphs)

    def shared_or_copied(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        """The node's own outputs if nothing that it reads or holds changes, and else a copy's."""
        pairs = zip(with_own_variable(node, inputs), node.inputs, strict=True)
        hidden = self.dependencies.hidden_inputs(node)
        is_same = all(new is old for new, old in pairs) and all(map(self.is_kept, hidden))
        if is_same and not self.may_edit_bodies(node):
            return node.outputs
        changes = self.changes
        bodies = self.bodies_for(node, inputs)
        if not is_same or self.changes > changes:
            return self.copy_with(node, inputs, bodies)
        for unused in with_bodies([node]):
            self.copies.pop(unused, None)
        return node.outputs
