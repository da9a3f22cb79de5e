"""Tracing a Python function into a body, and building a body's nodes again elsewhere."""

from collections.abc import Callable, Iterable, MutableMapping, Sequence
from typing import Any

from tensorplay.graph.building import current_graph
from tensorplay.graph.errors import NestingError
from tensorplay.graph.graph import Graph, append_node, require_visible
from tensorplay.graph.nesting import MAX_DEPTH, flatten
from tensorplay.graph.node import PARAMETER, Node, Subgraph
from tensorplay.graph.scope import changed_scope, current_scope
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors

Substitution = dict[Tensor, Tensor]
# Builds a node's stand-in from the stand-ins of its inputs, and returns its outputs.
Rebuild = Callable[[Node, list[Tensor]], Sequence[Tensor]]


def trace(function: Callable[..., Sequence[Tensor]], specs: Sequence[TensorSpec]) -> Subgraph:
    """The body that `function` builds from parameters like `specs`."""
    body = Graph()
    body.parent = current_graph()
    _require_shallow(body)
    with changed_scope(graph=body):
        parameters = [append_node(body, PARAMETER, (), [spec], {}).outputs[0] for spec in specs]
        results = tuple(function(*parameters))
    for result in results:
        require_visible(result, body)
    body.finalize()
    used = [*(tensor for node in body.nodes for tensor in node.inputs), *results]
    captures = dict.fromkeys(tensor for tensor in used if tensor.graph is not body)
    return Subgraph(tuple(body.nodes), tuple(parameters), tuple(captures), results)


def captures_of(bodies: Iterable[Subgraph]) -> list[Tensor]:
    """The trailing inputs of a node that holds `bodies`."""
    return list(dict.fromkeys(tensor for body in bodies for tensor in body.captures))


def explicit_inputs(node: Node) -> tuple[Tensor, ...]:
    """The node's inputs without those that its bodies close over."""
    return node.inputs[: len(node.inputs) - len(captures_of(node.subgraphs))]


def replay(
    nodes: Iterable[Node], substitution: MutableMapping[Tensor, Tensor], rebuild: Rebuild
) -> None:
    """Rebuild `nodes` in the current graph, and add their outputs to `substitution`.

    A tensor that already has a stand-in keeps it.
    """
    for node in nodes:
        if all(output in substitution for output in node.outputs):
            continue
        outputs = rebuild(node, [substitution[tensor] for tensor in node.inputs])
        for old, new in zip(node.outputs, outputs, strict=True):
            substitution.setdefault(old, new)


def copy_node(node: Node, inputs: list[Tensor], rebuild: Rebuild | None = None) -> Sequence[Tensor]:
    """A node like `node` on other inputs. The nodes of its bodies go through `rebuild`."""
    bodies = []
    if node.subgraphs:
        outer = dict(zip(node.inputs, inputs, strict=True))
        bodies = [_copy_body(body, outer, rebuild or copy_node) for body in node.subgraphs]
        inputs = inputs[: len(explicit_inputs(node))] + captures_of(bodies)
    specs = [output.spec for output in node.outputs]
    graph = current_graph()
    return append_node(
        graph, node.op, inputs, specs, node.attrs, subgraphs=bodies, model=node
    ).outputs


def call(
    body: Subgraph, arguments: Sequence[Tensor], outer: Substitution, rebuild: Rebuild = copy_node
) -> list[Tensor]:
    """The body's results for `arguments`, and no node that they do not need, in the current graph.

    `outer` holds a stand-in for each capture.
    """
    substitution = outer | dict(zip(body.parameters, arguments, strict=True))
    replay(ancestors(body.results, cut=set(body.captures)), substitution, rebuild)
    return [substitution[result] for result in body.results]


def call_in_place(
    body: Subgraph, arguments: Sequence[Tensor] = (), rebuild: Rebuild = copy_node
) -> list[Tensor]:
    """`call`, where the tensors that the body closes over are still to be had."""
    return call(body, arguments, {tensor: tensor for tensor in body.captures}, rebuild)


def trace_nested(function: Callable[..., Any], specs: Sequence[TensorSpec]) -> tuple[Subgraph, Any]:
    """`trace` for a function whose tensors nest, and the structure that they have."""
    structures = []

    def flat(*parameters: Tensor) -> list[Tensor]:
        leaves, structure = flatten(function(*parameters))
        structures.append(structure)
        return leaves

    return trace(flat, specs), structures[0]


def _require_shallow(body: Graph) -> None:
    """Only the user's bodies count. An expansion or a gradient may need a level or two more."""
    scope, depth = current_scope.get(), 0
    while body.parent is not None:
        body, depth = body.parent, depth + 1
    if depth > MAX_DEPTH and not (scope.origin or scope.gradient_of or scope.is_expansion):
        raise NestingError(
            f"bodies nest deeper than the limit of {MAX_DEPTH}; a body is traced whether or not "
            "it will run, so write recursion as tp.while_loop"
        )


def _copy_body(body: Subgraph, outer: Substitution, rebuild: Rebuild) -> Subgraph:
    specs = [parameter.spec for parameter in body.parameters]
    return trace(lambda *arguments: call(body, arguments, outer, rebuild), specs)
