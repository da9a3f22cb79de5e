"""Telling that two tensors were built alike, as by calling one function twice."""

from collections.abc import Hashable, Sequence

from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.node import PARAMETER, PLACEHOLDER, VARIABLE
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order
from tensorplay.registry.table import op_of


class ValueNumbering:
    """It numbers only as much of a graph as it is asked about."""

    def __init__(self) -> None:
        self._first: dict[Tensor, Tensor] = {}
        self._by_recipe: dict[Hashable, Tensor] = {}

    def are_alike(self, a: Tensor, b: Tensor) -> bool:
        """Whether the same ops make two tensors from the same ones."""
        return a is b or (a.node.op == b.node.op and self._first_like(a) is self._first_like(b))

    def _first_like(self, tensor: Tensor) -> Tensor:
        """One tensor that stands for all those that were built like this one."""
        for each in post_order([tensor], self._unnumbered_inputs):
            if each not in self._first:
                self._first[each] = self._by_recipe.setdefault(self._recipe(each), each)
        return self._first[tensor]

    def _unnumbered_inputs(self, tensor: Tensor) -> Sequence[Tensor]:
        return () if tensor in self._first or _is_unique(tensor) else tensor.node.inputs

    def _recipe(self, tensor: Tensor) -> Hashable:
        if _is_unique(tensor):
            return id(tensor)
        node = tensor.node
        # By identity, since `==` on tensors builds a node.
        inputs = tuple(id(self._first[x]) for x in node.inputs)
        attrs = fingerprint(node.attrs)
        return op_of(node), tensor.position, tensor.spec, inputs, node.no_grad, attrs


def _is_unique(tensor: Tensor) -> bool:
    node = tensor.node
    is_given = node.op in (PLACEHOLDER, VARIABLE, PARAMETER)
    return is_given or bool(node.subgraphs) or op_of(node).ordered
