"""What every view of a graph says about a node."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.graph import Graph
from tensorplay.graph.node import PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.tensor import Tensor
from tensorplay.inspect.formulas import call_text
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT

COLOURS = {
    "input": "#d9f0d3",
    "constant": "#eeeeee",
    "forward": "#d6e6f7",
    "gradient": "#fde0c0",
    "aggregation": "#e4d4f4",
}


class Placed(NamedTuple):
    """A node, and where it lies among bodies."""

    node: Node
    # The name of each node around it, each followed by that of the body.
    path: tuple[str, ...]

    @property
    def key(self) -> str:
        """Its name, made unique among all bodies. No name has a colon."""
        return ":".join((*self.path, self.node.name))


def nodes_of(graph: object) -> list[Node]:
    """The top-level nodes of an argument that must be a graph."""
    if not isinstance(graph, Graph):
        raise ArgumentTypeError(f"expected a tp.Graph, not {graph!r}; a tensor has its .graph")
    return graph._all_nodes()


def placed(nodes: Sequence[Node], path: tuple[str, ...] = ()) -> Iterator[Placed]:
    """The nodes and all that their bodies hold, each body before the node that owns it."""
    for node in nodes:
        labels = ("true", "false") if node.op == ops.COND else ("body",)
        for label, body in zip(labels, node.subgraphs, strict=False):
            yield from placed(body.nodes, (*path, node.name, label))
        yield Placed(node, path)


def role_of(node: Node) -> str:
    """One of the keys of `COLOURS`."""
    if node.op in (PLACEHOLDER, VARIABLE):
        return "input"
    if node.gradient_of is not None:
        return "aggregation" if node.aggregates else "gradient"
    return "constant" if node.op == CONSTANT else "forward"


def specs_text(node: Node) -> str:
    """The shapes and types of the node's outputs."""
    return ", ".join(str(y.spec) for y in node.outputs)


def node_text(node: Node, name_of: Callable[[Tensor], str] = lambda x: x.name) -> str:
    """The node as an expression in its inputs' names, with single numbers written out."""
    names = {x: name_of(x) for x in node.inputs}
    names |= {x: call_text(x.node, {}) for x in node.inputs if x.node.op == CONSTANT and not x.ndim}
    return call_text(node, names)
