"""Joining several assignments to one variable, which a run would otherwise refuse.

Two training steps that share a layer both update its running statistics, for example.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Self

from tensorplay.graph.graph import ScratchGraph
from tensorplay.graph.modes import setting
from tensorplay.graph.node import Node
from tensorplay.graph.scope import Scope, current_scope
from tensorplay.graph.subgraphs import Rebuild, Substitution, replay
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops


class SharedUpdate(Tensor):
    """The output of an `assign` that a run joins with others of its class to one variable."""

    __slots__ = ()

    @classmethod
    def joined(cls, updates: Mapping[Tensor, Sequence[Self]]) -> Mapping[Tensor, Tensor]:
        """For each variable, one assignment that stands for all of its updates."""
        raise NotImplementedError

    def _blank_twin(self) -> Tensor:
        """A module's copy gets a plain tensor, since this one refers to the original's nodes."""
        return object.__new__(Tensor)


def replay_joined(nodes: Sequence[Node], substitution: Substitution, rebuild: Rebuild) -> None:
    """`replay`, with one assignment in place of the shared updates of each variable."""
    stand_ins = _stand_ins(nodes)
    if stand_ins:
        before = ancestors(stand_ins.values(), cut=substitution)
        waiting = _computed_from(stand_ins, nodes)
        # An update that depends on another cannot be joined with it, and is reported as a conflict.
        if waiting.isdisjoint(before):
            # The user's nodes keep their order, which is that of their effects.
            replay([*(n for n in nodes if n not in waiting), *before], substitution, rebuild)
            substitution.update({old: substitution[new] for old, new in stand_ins.items()})
    replay(nodes, substitution, rebuild)


def _stand_ins(nodes: Sequence[Node]) -> dict[Tensor, Tensor]:
    """The assignment that replaces each shared update that is not its variable's only one."""
    updates: dict[Tensor, list[SharedUpdate]] = defaultdict(list)
    for node in nodes:
        if node.op == ops.ASSIGN and isinstance(update := node.outputs[0], SharedUpdate):
            updates[node.inputs[0]].append(update)
    several = {variable: own for variable, own in updates.items() if len(own) > 1}
    if not several:
        return {}
    (first, *_), *_ = several.values()
    with setting(current_scope, Scope(ScratchGraph(), device=first.device, model=first.node)):
        joined = first.joined(several)
    return {x: joined[v] for v, own in several.items() for x in own if x is not joined[v]}


def _computed_from(tensors: Collection[Tensor], nodes: Sequence[Node]) -> set[Node]:
    """The tensors' own nodes, and those that follow from them."""
    found = {tensor.node for tensor in tensors}
    for node in nodes:
        if any(x.node in found for x in node.inputs):
            found.add(node)
    return found
