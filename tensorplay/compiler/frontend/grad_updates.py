"""Variables' `.grad`s within one run: zeroing comes first, every term adds, and reads come last."""

from collections import defaultdict
from collections.abc import Sequence

from tensorplay.graph.errors import ArgumentError, locate
from tensorplay.graph.node import Node, describe
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.subgraphs import Rebuild, Substitution, replay
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops


def join_accumulations(nodes: Sequence[Node], substitution: Substitution, rebuild: Rebuild) -> None:
    """Replace all the changes that `nodes` make to one `.grad` variable by one assignment."""
    changes: dict[Tensor, list[Node]] = defaultdict(list)
    for node in nodes:
        if node.op in (ops.ADD_TO_GRAD, ops.ZERO_GRAD):
            changes[node.inputs[0]].append(node)
    terms = [term for own in changes.values() for node in own for term in node.inputs[1:]]
    before = ancestors(terms, cut=substitution)
    _require_unread(before, changes)
    replay([*before, *(accumulator.node for accumulator in changes)], substitution, rebuild)
    for accumulator, own in changes.items():
        old = substitution[accumulator]
        addends = [substitution[term] for node in own for term in node.inputs[1:]]
        with changed_scope(origin=own[-1]):
            is_zeroed = any(node.op == ops.ZERO_GRAD for node in own)
            start = ops.filled_like(old, 0) if is_zeroed else old
            new = ops.assign(old, ops.add_n(start, *addends))
        substitution.update(dict.fromkeys([accumulator, *(node.outputs[0] for node in own)], new))


def _require_unread(nodes: Sequence[Node], changes: dict[Tensor, list[Node]]) -> None:
    for node in nodes:
        if node.outputs[0] in changes:
            change = changes[node.outputs[0]][0]
            error = ArgumentError(
                f"a gradient that this run accumulates depends on {node.name!r}, which the run "
                "also changes; split it into two runs"
            )
            raise locate(error, describe(change), change.source, final=True)
