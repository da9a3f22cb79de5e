"""Which values a value is computed from. A node's other inputs only lend it their shapes."""

from collections.abc import Iterable, Sequence

from tensorplay.graph.node import PARAMETER, Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.attributes import DIMENSION_SIZE, split_inputs
from tensorplay.registry.views import Cond, Loop, Scan, WhileLoop, is_loop, loop_view


def value_inputs(node: Node) -> Sequence[Tensor]:
    """The inputs whose values a node without a body reads."""
    if node.op == DIMENSION_SIZE:
        return ()
    return node.inputs[1:] if node.op == ops.ASSIGN else split_inputs(node)[0]


class Needs:
    """The tensors that a tensor's value is computed from, looking through bodies.

    Without `counts_trips`, what only decides how many trips a loop makes is left out.
    """

    def __init__(self, counts_trips: bool = True) -> None:
        self._counts_trips = counts_trips
        # For the outputs and parameters of each loop that has been entered.
        self._in_loops: dict[Tensor, list[Tensor]] = {}

    def __call__(self, tensor: Tensor) -> Iterable[Tensor]:
        node = tensor.node
        if node.op == PARAMETER:
            # A walk that starts inside a body ends at its parameters.
            return self._in_loops.get(tensor, ())
        if node.op == ops.CUSTOM_GRADIENT:
            return [node.inputs[tensor.position]]
        if not node.subgraphs:
            return value_inputs(node)
        if is_loop(node):
            if tensor not in self._in_loops:
                self._in_loops.update(_loop_needs(loop_view(node), self._counts_trips))
            return self._in_loops[tensor]
        results = [body.results[tensor.position] for body in node.subgraphs]
        return [Cond(node).predicate, *results] if node.op == ops.COND else results


def _loop_needs(loop: Loop, counts_trips: bool) -> dict[Tensor, list[Tensor]]:
    """What each of the loop's outputs and parameters is computed from."""
    trip_count: list[Tensor] = []
    if counts_trips and isinstance(loop, WhileLoop):
        trip_count = [loop.condition.initial, loop.condition.next]
    elif counts_trips and isinstance(loop, Scan) and loop.bound is not None:
        trip_count = [loop.bound]
    return {
        **{carry.parameter: [carry.initial, carry.next] for carry in loop.carries},
        **{sequence.parameter: [sequence.source] for sequence in loop.sequences},
        **{carry.output: [carry.parameter, *trip_count] for carry in loop.carries},
        **{stack.output: [stack.row, *trip_count] for stack in loop.stacks},
    }
