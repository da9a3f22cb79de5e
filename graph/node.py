"""The immutable parts of a graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tensorplay.graph.source import Source

if TYPE_CHECKING:
    from tensorplay.graph.graph import Graph
    from tensorplay.graph.tensor import Tensor

# The ops whose value comes from outside the graph: a feed, a session, the enclosing node.
PLACEHOLDER = "placeholder"
VARIABLE = "variable"
PARAMETER = "parameter"
# The op that may refer to tensors that were built after its node.
CUSTOM_GRADIENT = "custom_gradient"


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Node:
    """One application of an op. Functions such as `tp.add` build nodes, and none ever changes.

    Attributes
    ----------
    op, attrs
        The op's name, and its attributes by name.
    name, graph
        `graph[name]` is its first output.
    inputs, outputs
        Tuples of tensors. The last inputs may be unknown sizes, and then what bodies close over.
    subgraphs
        The bodies of a branch, a loop or a checkpoint.
    device, no_grad
        The device that it is marked for, if any, and whether it was built under `no_grad`.
    gradient_of
        The node whose derivative it is a part of, if any.
    source
        The user's line that built it, as `.file` and `.line`.
    """

    op: str
    name: str
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    attrs: Mapping[str, Any]
    subgraphs: tuple[Subgraph, ...]
    device: str | None
    gradient_of: Node | None
    # Whether it sums the terms that reach `gradient_of`'s output.
    aggregates: bool
    source: Source
    # Whether it was built under `no_grad`, so that no derivative passes through it.
    no_grad: bool
    graph: Graph
    # Rises with time across all graphs, so sorting by it is a topological order.
    serial: int
    # In a session's private copy of a graph, the user's node that this one stands for.
    origin: Node | None
    # The registry's record of the op, since `op` may name another by now. The library's own nodes
    # may do without.
    _declaration: object = None
    _nests = False

    def __reduce__(self) -> tuple[object, ...]:
        return getattr, (self.outputs[0], "node")

    def __repr__(self) -> str:
        return f"<Node {self.name!r} op={self.op}>"


@dataclass(frozen=True, eq=False)
class Subgraph:
    """The body of a control-flow node.

    Its nodes refer directly to the outer tensors that they close over. Those are the `captures`,
    and the node that holds the body lists them last among its inputs.
    """

    nodes: tuple[Node, ...]
    parameters: tuple[Tensor, ...]
    captures: tuple[Tensor, ...]
    results: tuple[Tensor, ...]


def detached_node(
    op: str,
    name: str,
    source: Source,
    graph: Graph,
    *,
    gradient_of: Node | None,
    no_grad: bool,
    aggregates: bool,
) -> Node:
    """What is known of a node that is in no graph: enough to name it, or to be a copy's model."""
    return Node(
        op=op,
        name=name,
        inputs=(),
        outputs=(),
        attrs={},
        subgraphs=(),
        device=None,
        gradient_of=gradient_of,
        aggregates=aggregates,
        source=source,
        no_grad=no_grad,
        graph=graph,
        serial=-1,
        origin=None,
    )


def op_label(node: Node) -> str:
    """The node's op, or the user's function that it gives a gradient to."""
    return str(node.attrs["function"]) if "defined_at" in node.attrs else node.op


def describe(node: Node) -> str:
    """The node as an error message names it."""
    node = node.origin or node
    arguments = ", ".join(str(tensor.spec) for tensor in node.inputs[:8])
    more = ", ..." if len(node.inputs) > 8 else ""
    text = f"node {node.name!r} = {op_label(node)}({arguments}{more})"
    forward = node.gradient_of
    return f"{text}, for the gradient of {forward.name!r} ({forward.source})" if forward else text
