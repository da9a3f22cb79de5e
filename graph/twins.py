"""Deep copies of tensors.

What a module holds gets a twin in its own graph, so that the module and its copy can be called on
one input. Any other tensor is copied with its whole graph. A deep copy may meet that graph after
some modules, and then their twins move to the graph's copy: the order makes no difference.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TypeAlias, cast

from tensorplay.graph.graph import Graph, append_node
from tensorplay.graph.modes import setting
from tensorplay.graph.node import PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.scope import Scope, current_scope
from tensorplay.graph.subgraphs import Substitution, copy_node
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors

# What `copy.deepcopy` has made so far, by the identity of each original.
Memo: TypeAlias = dict[int, object]


@dataclass(frozen=True)
class _Twins:
    """Those of one call of `copy.deepcopy`."""

    of: Substitution = field(default_factory=dict)
    # The originals whose twins have no node yet: it depends on which variables are copied.
    waiting: list[Tensor] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    # The modules that are being copied, the outermost first.
    holders: list[object] = field(default_factory=list)


def deep_copy_of(tensor: Tensor, memo: Memo) -> Tensor:
    """The tensor's twin, or the same tensor in a copy of its graph."""
    twins, graph = _twins(memo), tensor.graph
    if not tensor._is_named():
        return tensor  # It belongs to one body, which is not copied.
    if twins.holders and id(graph) not in memo and not graph._finalized:
        made = twins.of[tensor] = tensor._blank_twin()
        made._attach(tensor.node, tensor.position, tensor.spec)
        twins.waiting.append(tensor)
    else:
        made = copy.deepcopy(graph, memo)[tensor.name]
    memo[id(tensor)] = made
    made.__setstate__(copy.deepcopy(tensor.__getstate__(), memo))
    return made


@contextmanager
def making_twins(holder: object, memo: Memo) -> Iterator[list[Tensor]]:
    """Give twins to the tensors that are copied inside. The outermost block then lists them."""
    twins = _twins(memo)
    made: list[Tensor] = []
    twins.holders.append(holder)
    try:
        yield made
    finally:
        twins.holders.pop()
    if not twins.holders:
        for graph in dict.fromkeys(x.graph for x in twins.waiting):
            with graph._lock:
                length = len(graph)
                _build([x for x in twins.waiting if x.graph is graph], twins.of)
                twins.nodes.extend(graph._nodes_from(length))
        made += [twins.of[x] for x in twins.waiting]
        twins.waiting.clear()


def withdraw_twins(graph: Graph, memo: Memo) -> Substitution:
    """Take the twins out of a graph that is being copied. Its copy will have them as outputs."""
    twins = _twins(memo)
    graph._forget([node for node in twins.nodes if node.graph is graph])
    twins.nodes[:] = [node for node in twins.nodes if node.graph is not graph]
    twins.waiting[:] = [x for x in twins.waiting if x.graph is not graph]
    return {x: twins.of.pop(x) for x in list(twins.of) if x.graph is graph}


def _twins(memo: Memo) -> _Twins:
    return cast(_Twins, memo.setdefault(id(_Twins), _Twins()))


def _build(originals: Sequence[Tensor], twin_of: Substitution) -> None:
    """Give the twins nodes. What follows from a twin is built again, and the rest is shared."""
    waiting, stand_ins = set(originals), dict(twin_of)
    prefix = current_scope.get().prefix
    for node in ancestors(originals, cut=twin_of.keys() - waiting):
        inputs = [stand_ins.get(x, x) for x in node.inputs]
        with setting(current_scope, Scope(node.graph, prefix, node.device)):
            if _is_made_again(node, waiting):
                _append(node.op, inputs, node, [twin_of[y] for y in node.outputs])
                continue
            is_changed = any(x in stand_ins for x in node.inputs)
            outputs = copy_node(node, inputs) if is_changed else node.outputs
            for old, new in zip(node.outputs, outputs, strict=True):
                if old in waiting:
                    _append("identity", [new], node, [twin_of[old]])
                elif is_changed:
                    stand_ins.setdefault(old, new)


def _is_made_again(node: Node, waiting: set[Tensor]) -> bool:
    """Whether twins are the outputs of a node like this. If not, they pass a value on.

    So a placeholder's twin needs no feed of its own.
    """
    return node.op != PLACEHOLDER and not node.subgraphs and waiting.issuperset(node.outputs)


def _append(op: str, inputs: Sequence[Tensor], model: Node, outputs: Sequence[Tensor]) -> None:
    attrs, specs = model.attrs if op == model.op else {}, [y.spec for y in outputs]
    node = append_node(model.graph, op, inputs, specs, attrs, outputs=outputs, model=model)
    if op == VARIABLE:
        model.graph._rename(node, current_scope.get().prefix + model.name)
