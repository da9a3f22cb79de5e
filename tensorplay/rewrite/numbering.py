"""New numbers for the random streams and the loops of a graph that moves into another."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tensorplay.graph.node import Node
from tensorplay.graph.scope import changed_scope, current_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.rewrite.shapes import Parts


@dataclass(frozen=True)
class Renumbering:
    """By default it changes nothing, so that copies share their originals' streams."""

    # What is added to each number, by its kind.
    offsets: Mapping[str, int] = field(default_factory=dict)
    # The trip counters of the loops around the copies. Each trip must draw afresh.
    trips: tuple[Tensor, ...] = ()

    def applied(self, node: Node, parts: Parts) -> Parts:
        """The parts of a copy of `node`, with the new numbers."""
        if not self.offsets:
            return parts
        if kind := ops.NUMBERED.get(node.op):
            number = node.attrs[kind] + self.offsets[kind]
            return parts._replace(attrs={**parts.attrs, kind: number})
        if node.op == ops.REQUIRE and node.attrs["error"] == "capacity":
            *others, loop = parts.inputs  # The check reports which loop needs more storage.
            with _under(current_scope.get().prefix + node.name, node):
                return parts._replace(inputs=[*others, loop + self.offsets["loop"]])
        return parts

    def in_trips(self, stream: Node, stand_in: Callable[[Tensor], Tensor]) -> Tensor:
        """The key of a copied stream, in the current trip of each loop around the copies."""
        (key,) = stream.outputs
        with _under(stream.name, stream):
            for trip in self.trips:
                key = ops.random_bits(key, stand_in(trip))
        return key


def _under(folder: str, model: Node) -> changed_scope:
    """A name scope for extra nodes, so that they take no name that a later copy needs."""
    return changed_scope(prefix=f"{folder}/", model=model, device=model.device)
