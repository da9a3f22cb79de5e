"""Which values a value is computed from. A node's other inputs only lend it their shapes."""

from collections.abc import Iterable, Iterator, Sequence

from tensorplay.graph.node import PARAMETER, Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.attributes import DIMENSION_SIZE, split_inputs


def value_inputs(node: Node) -> Sequence[Tensor]:
    """The inputs whose values a node without a body reads."""
    if node.op == DIMENSION_SIZE:
        return ()
    return node.inputs[1:] if node.op == ops.ASSIGN else split_inputs(node)[0]


class Needs:
    """The tensors that a tensor's value is computed from, looking through bodies."""

    def __init__(self) -> None:
        self._owners: dict[Tensor, tuple[Node, int]] = {}

    def __call__(self, tensor: Tensor) -> Iterable[Tensor]:
        node = tensor.node
        if node.op == PARAMETER:
            # A walk that starts inside a body ends at its parameters.
            return self._of_parameter(*self._owners[tensor]) if tensor in self._owners else ()
        if node.op == ops.CUSTOM_GRADIENT:
            return [node.inputs[tensor.position]]
        if not node.subgraphs:
            return value_inputs(node)
        if node.op in (ops.COND, ops.CHECKPOINT):
            results = (body.results[tensor.position] for body in node.subgraphs)
            return [*split_inputs(node)[0], *results]
        (body,) = node.subgraphs
        if body.parameters[0] not in self._owners:
            self._owners.update((p, (node, i)) for i, p in enumerate(body.parameters))
        is_carry = tensor.position < node.attrs["carries"]
        own = (body.parameters if is_carry else body.results)[tensor.position]
        if node.op == ops.WHILE_LOOP:
            return [own, node.inputs[ops.GOES_ON], body.results[ops.GOES_ON]]
        return [own, *node.inputs[len(body.parameters) :][: node.attrs["bounded"]]]

    @staticmethod
    def _of_parameter(node: Node, position: int) -> Iterator[Tensor]:
        yield node.inputs[position]
        if position < node.attrs["carries"]:
            yield node.subgraphs[0].results[position]
