"""A private copy of what the outputs need, in ops that have writers where that can be."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from tensorplay.graph.graph import Graph, append_node
from tensorplay.graph.modes import setting
from tensorplay.graph.node import PARAMETER, PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.scope import Scope, changed_scope, current_scope
from tensorplay.graph.subgraphs import copy_node, replay, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, post_order, with_bodies
from tensorplay.onnx.writers import arithmetic, complex_parts, functions, movement, primitives  # noqa: F401
from tensorplay.onnx.writers.flat_graph import FlatGraph
from tensorplay.onnx.writers.table import REWRITES, WRITERS
from tensorplay.registry import ops
from tensorplay.registry.apply import GROUP
from tensorplay.registry.attributes import DIMENSION_SIZE, fill_dynamic_sizes, split_inputs
from tensorplay.registry.declare import expand_node
from tensorplay.registry.needs import Needs
from tensorplay.registry.op import BUILT_IN
from tensorplay.registry.table import op_of
from tensorplay.registry.views import Scan

_STRUCTURE = {PLACEHOLDER, VARIABLE, PARAMETER, ops.COND, ops.SCAN, ops.WHILE_LOOP}
_EFFECTS = {ops.ASSIGN, GROUP, ops.ADD_TO_GRAD, ops.ZERO_GRAD}


def flat_copy(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> FlatGraph:
    """Prune, expand and rewrite."""
    graph = Graph()
    with setting(current_scope, Scope(graph)):
        substitution = {x: _stand_in(x, graph) for x in inputs}
        own_inputs = list(substitution.values())
        measured = _measured(own_inputs)
        replay(ancestors(outputs, cut=substitution), substitution, _rebuild)
    own_outputs, aliases = [substitution[x] for x in outputs], _aliases(graph.nodes, measured)
    live = set(post_order(own_outputs, partial(_needs, Needs(), aliases)))
    return FlatGraph(graph.nodes, own_inputs, own_outputs, live, aliases)


def obstacle_of(node: Node, flat: FlatGraph) -> str | None:
    """What ONNX cannot express of a node of the copy, if anything."""
    if node.op in _EFFECTS:
        return f"{node.op}, as a model changes no variable: export the value to assign"
    if node.op not in WRITERS and node.op not in _STRUCTURE and node.outputs[0] not in flat.aliases:
        if op_of(node).provider != BUILT_IN:
            return f"{node.op}, which would need to be declared with expand="
        if node.op not in REWRITES and not _follows_from_another(node):
            return node.op
    live = [x for x in node.outputs if x in flat.live]
    if node.op == "complex" and any(x.node is node for x in flat.outputs):
        return "a complex output: export its real and imaginary parts"
    is_complex = any(x.dtype.kind == "c" for x in (*split_inputs(node)[0], *live))
    if is_complex and node.op not in complex_parts.WRITTEN and not _follows_from_another(node):
        return f"{node.op} of complex numbers"
    return None


def _follows_from_another(node: Node) -> bool:
    """Whether the node is left as it is only since an obstacle gave it a complex input."""
    inputs = split_inputs(node)[0]
    is_blocked = any(x.dtype.kind == "c" and x.node.op != "complex" for x in inputs)
    return is_blocked and complex_parts.has_rule(node.op)


def _stand_in(x: Tensor, graph: Graph) -> Tensor:
    with changed_scope(origin=x.node):
        return append_node(graph, PLACEHOLDER, (), [x.spec], {}).outputs[0]


def _measured(inputs: Iterable[Tensor]) -> dict[str, Tensor]:
    """For each named dimension, a tensor that reads its size from an input."""
    return {
        name: ops.dimension_size(x, axis=axis)
        for x in inputs
        for axis, name in enumerate(x.shape)
        if isinstance(name, str)
    }


def _aliases(nodes: Sequence[Node], measured: dict[str, Tensor]) -> dict[Tensor, Tensor]:
    aliases = {}
    for node in with_bodies(nodes):
        if node.op == DIMENSION_SIZE:
            size = measured.get(node.inputs[0].shape[node.attrs["axis"]])
            if size is not None and size.node is not node:
                aliases[node.outputs[0]] = size
        elif node.op == "less_equal" and node.inputs[1].node.op == ops.LOOP_CAPACITY:
            # In ONNX a shape may depend on values, so a loop's capacity is its trip count.
            trips, capacity = node.inputs
            if not trips.ndim and trips.node.serial < capacity.node.serial:
                aliases[capacity] = trips
    return aliases


def _needs(values: Needs, aliases: dict[Tensor, Tensor], x: Tensor) -> Iterable[Tensor]:
    """Sizes are values like any other, and a tensor must be computed to be measured."""
    if x in aliases:
        return [aliases[x]]
    node = x.node
    if node.op == DIMENSION_SIZE:
        return node.inputs
    if not node.subgraphs:
        return [*values(x), *split_inputs(node)[1]]
    length = Scan(node).length if node.op == ops.SCAN else None
    return [*values(x), length] if isinstance(length, Tensor) else values(x)


def _rebuild(node: Node, inputs: list[Tensor], is_final: bool = False) -> Sequence[Tensor]:
    with changed_scope(origin=node.origin or node):
        for build, last_op in [] if is_final else _replacements(node, inputs):
            body = trace(partial(_as_list, build), [])
            if body.results:
                substitution = {x: x for x in body.captures}
                replay(body.nodes, substitution, partial(_rebuild_unless, last_op))
                return [substitution[result] for result in body.results]
        return copy_node(node, inputs, _rebuild)


def _rebuild_unless(last_op: str | None, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
    return _rebuild(node, inputs, node.op == last_op)


def _replacements(node: Node, inputs: list[Tensor]) -> list[tuple[Callable[[], Any], str | None]]:
    """Ways to build the node in other ops, each with the op whose nodes it leaves as they are."""
    op, count = op_of(node), len(split_inputs(node)[0])
    if op.is_composite and node.op not in REWRITES and node.op not in WRITERS:
        return [(partial(expand_node, node, inputs), None)]
    if node.subgraphs:
        return []
    operands, attrs = inputs[:count], fill_dynamic_sizes(node, inputs[count:])
    if any(x.dtype.kind == "c" for x in (*operands, *node.outputs)):
        last_op = node.op if node.op in ("complex", "fft") else None
        return [(partial(complex_parts.in_parts, op, operands, attrs), last_op)]
    widenings = (arithmetic.in_float32, arithmetic.widened)
    found: list[Any] = [(partial(widen, op, operands, attrs), None) for widen in widenings]
    if node.op in REWRITES:
        found.append((partial(REWRITES[node.op], *operands, **attrs), node.op))
    return found


def _as_list(build: Callable[[], Any]) -> list[Tensor]:
    result = build()
    return [] if result is None else [result] if isinstance(result, Tensor) else list(result)
