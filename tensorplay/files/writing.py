"""`graph.save`."""

import json
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from tensorplay.arrays.layer_state import StatisticUpdate
from tensorplay.files.attributes import Encoder
from tensorplay.files.envelope import MAX_TEXT_BYTES, sealed
from tensorplay.graph.atomic import write_atomically
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.graph import Graph
from tensorplay.graph.nesting import MAX_DEPTH
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.source import user_source
from tensorplay.graph.subgraphs import explicit_inputs
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.backwards import Traced, traced_gradients
from tensorplay.registry.op import Op
from tensorplay.registry.table import op_of


def save_graph(graph: Graph, path: object) -> None:
    """Write the graph to one file."""
    pieces, used = graph_pieces(graph)
    warn_of_merged_declarations((op.name, op.declaration) for op in used)
    write_atomically(path, pieces)


def warn_of_merged_declarations(declarations: Iterable[tuple[str, str]]) -> None:
    """Warn if a name is paired with several declarations, which a file cannot keep apart."""
    counts = Counter(name for name, _ in set(declarations))
    for name in sorted(name for name, count in counts.items() if count > 1):
        message = (
            f"the graph has nodes from several declarations of {name!r}, and once it is loaded "
            "they will all use the one that is in force; build it again in a new tp.Graph()"
        )
        warnings.warn_explicit(message, UserWarning, *user_source())


def graph_pieces(graph: Graph) -> tuple[Iterator[bytes], list[Op]]:
    """The bytes of the graph's file, in order, and the op of each node by its number there."""
    if graph.parent is not None:
        raise ArgumentError("a body cannot be saved by itself; save the graph around it")
    if _depth(graph.nodes) > MAX_DEPTH:
        raise ArgumentError(f"the graph's bodies nest deeper than a file's limit of {MAX_DEPTH}")
    with graph._lock:
        writer = _Writer(traced_gradients(graph.nodes, _warn_of_unsaved))
        description = writer.description(graph)
    text = json.dumps(description, separators=(",", ":")).encode()
    if len(text) > MAX_TEXT_BYTES:
        raise ArgumentError("the graph's nodes take more than the limit of 1 GiB to describe")
    return sealed(text, writer.encode.data), writer.ops


def _depth(nodes: Iterable[Node]) -> int:
    return max((1 + _depth(body.nodes) for node in nodes for body in node.subgraphs), default=0)


def _warn_of_unsaved(node: Node, error: ops.UnsavedGradientError) -> None:
    message = f"the gradient of {node.attrs['function']} is not saved: {error.reason}"
    warnings.warn_explicit(message, UserWarning, *user_source())


class _Writer:
    """Numbers nodes in the order in which a reader makes them: bodies before their owners."""

    def __init__(self, traced: Traced) -> None:
        self.encode = Encoder()
        self.ops: list[Op] = []
        self._traced = traced
        self._gradients = {backward: number for number, backward in enumerate(traced)}
        self._numbers: dict[Node, int] = {}
        self._files: dict[str, int] = {}
        self._providers: dict[str, str] = {}

    def description(self, graph: Graph) -> dict[str, Any]:
        nodes = list(map(self._node, graph._all_nodes()))
        gradients = [
            {"absent": found.reason}
            if isinstance(found, ops.UnsavedGradientError)
            else self._body(found.body) | {"positions": found.positions}
            for found in self._traced.values()
        ]
        # A call takes back the nodes that it has no use for, and all of them if it fails.
        pairs = [pair for pair in graph._gradients if all(x.node in self._numbers for x in pair)]
        return {
            "ops": self._providers,
            "files": list(self._files),
            "nodes": nodes,
            "custom_gradients": gradients,
            "gradients": list(map(self._references, pairs)),
        }

    def _node(self, node: Node) -> dict[str, Any]:
        self._providers[node.op] = op_of(node).provider
        attrs = dict(node.attrs)
        if node.op == ops.CUSTOM_GRADIENT:
            attrs["backward"] = self._gradients[attrs["backward"]]
        optional = {
            "bodies": list(map(self._body, node.subgraphs)),
            "inputs": self._references(explicit_inputs(node)),
            "attrs": {key: self.encode(value) for key, value in attrs.items()},
            "device": node.device,
            "no_grad": node.no_grad,
            "aggregates": node.aggregates,
        }
        record = self._identity(node) | {key: value for key, value in optional.items() if value}
        record["outputs"] = [[y.dtype.name, y.shape] for y in node.outputs]
        if node.op == ops.ASSIGN and isinstance(update := node.outputs[0], StatisticUpdate):
            record["calls"] = sorted(self._numbers[call] for call in update.calls)
        if forward := node.gradient_of:
            # A forward node that nothing needed may have been left out of a batched body.
            is_written = forward in self._numbers
            record["gradient_of"] = (
                self._numbers[forward] if is_written else self._identity(forward)
            )
        self._numbers[node] = len(self.ops)
        self.ops.append(op_of(node))
        return record

    def _identity(self, node: Node) -> dict[str, Any]:
        file = self._files.setdefault(node.source.file, len(self._files))
        return {"op": node.op, "name": node.name, "source": [file, node.source.line]}

    def _body(self, body: Subgraph) -> dict[str, Any]:
        return {
            "nodes": list(map(self._node, body.nodes)),
            "parameters": self._references(body.parameters),
            "captures": self._references(body.captures),
            "results": self._references(body.results),
        }

    def _references(self, tensors: Iterable[Tensor]) -> list[tuple[int, int]]:
        return [(self._numbers[x.node], x.position) for x in tensors]
