"""`tp.rewrite.replace`."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.graph import default_graph, is_visible, root_of
from tensorplay.graph.nesting import unflatten
from tensorplay.graph.node import Node
from tensorplay.graph.subgraphs import Substitution
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order, with_bodies
from tensorplay.rewrite.arguments import all_or_nothing, matching, nested_tensors, require_usable
from tensorplay.rewrite.sharing import SharingCopier

Outputs = TypeVar("Outputs")


@builds_nodes
def replace(outputs: Outputs, replacements: Mapping[Tensor, ArrayLike]) -> Outputs:
    """The outputs, computed with other tensors in the place of some, inside bodies too.

    Parameters
    ----------
    outputs
        A tensor, or several nested in lists, tuples and dicts.
    replacements
        `{old: new}`. Each `new` has the type and shape of its `old`, or is an array that converts
        as a feed would. It may be computed from its `old`. If one `old` is computed from another,
        its `new` sees that earlier replacement; otherwise they happen at once, so two can swap.

    Returns
    -------
    Tensors
        Nested as `outputs` is. Only what depends on an `old` is copied. Variables and random
        streams are shared.

    Examples
    --------
    >>> w = tp.Variable([1.0, 2.0])
    >>> halved = tp.rewrite.replace(tp.sum(w**2), {w: w / 2})
    >>> float(halved.eval())
    1.25
    """
    leaves, structure = nested_tensors(outputs, "the outputs")
    require_usable(leaves)
    with all_or_nothing():
        pairs = _checked(replacements)
        edit = _Replacer()
        if pairs:
            edit.since = edit.dependencies.earliest_reader(pairs, [*leaves, *pairs.values()])
            edit.put_in(pairs, leaves)
            edit.rebuild(leaves)
    return unflatten(structure, map(edit.stand_in, leaves))


def _checked(replacements: Mapping[Tensor, ArrayLike]) -> Substitution:
    if not isinstance(replacements, Mapping):
        raise ArgumentTypeError(f"expected a dict from old tensors to new, not {replacements!r}")
    for old in replacements:
        if not isinstance(old, Tensor):
            raise ArgumentTypeError(f"only a tensor can be replaced, not {old!r}")
    pairs = {old: matching(new, old) for old, new in replacements.items() if new is not old}
    for old, new in pairs.items():
        if root_of(old.graph) is not default_graph():
            require_usable([old])
        if not is_visible(new, old.graph):
            require_usable([new])
    return pairs


@dataclass(eq=False)
class _Replacer(SharingCopier):
    # The replacements of tensors that lie in bodies, which are made as those are copied.
    inner: Substitution = field(default_factory=dict)
    # The outputs of each node on the stand-ins of its inputs, before any of them is replaced.
    rebuilt: dict[Node, Sequence[Tensor]] = field(default_factory=dict)

    def put_in(self, pairs: Substitution, outputs: Sequence[Tensor]) -> None:
        """Give each old tensor its stand-in, from the earliest to the latest."""
        self.inner = {x: new for x, new in pairs.items() if not is_visible(x, current_graph())}
        reached = set(self.dependencies.ancestors(outputs, since=self.since))
        olds = [x for x in pairs if x.node in reached]
        olds.sort(key=lambda x: x.node.serial)
        # A custom gradient may read a later tensor, so each needs some stand-in from the start.
        self.stand_ins.update({old: pairs[old] for old in olds})
        upstream = _Upstream(self, olds, [pairs[old] for old in olds if old.node.inputs])
        for old in olds:
            # A custom gradient that reads its own result does not put that result before itself.
            earlier = upstream.of[old.node] & ~upstream.bits[old]
            self.stand_ins[old] = self.adopt(self._with_earlier(pairs[old], upstream, earlier), old)

    def rebuild(self, tensors: Iterable[Tensor]) -> None:
        """Find the stand-ins of the tensors, and of all that they need."""
        for node in self.dependencies.ancestors(tensors, cut=self.stand_ins, since=self.since):
            for old, new in zip(node.outputs, self._outputs_of(node), strict=True):
                self.stand_ins.setdefault(old, new)

    def may_edit_bodies(self, node: Node) -> bool:
        return bool(self.inner_olds(node))

    def inner_olds(self, node: Node) -> list[Tensor]:
        """The tensors in the node's bodies that are replaced."""
        if not (self.inner and node.subgraphs):
            return []
        return [y for each in with_bodies([node]) for y in each.outputs if y in self.inner]

    def in_body(self, node: Node, known: Substitution) -> Sequence[Tensor]:
        pairs = zip(node.outputs, super().in_body(node, known), strict=True)
        return [self._inner(old, known) if old in self.inner else own for old, own in pairs]

    def _inner(self, old: Tensor, known: Substitution) -> Tensor:
        new = self.inner[old]
        if new not in known and not is_visible(new, current_graph()):
            raise ArgumentError(
                f"{new.name!r} (built at {new.node.source}) is not among what the body has when it "
                f"comes to {old.name!r}; build new nodes inside a body with tp.rewrite.transform"
            )
        return self.adopt(known.get(new, new), old)

    def _outputs_of(self, node: Node) -> Sequence[Tensor]:
        if node not in self.rebuilt:
            self.rebuilt[node] = self.shared_or_copied(node, self.inputs_for(node))
        return self.rebuilt[node]

    def _with_earlier(self, new: Tensor, upstream: _Upstream, earlier: int) -> Tensor:
        """`new`, computed with the replacements in the set `earlier` and with no others."""

        def operands(x: Tensor) -> Sequence[Tensor]:
            """The inputs of a node that other replacements reach too, so `new` needs its own."""
            behind = upstream.of[x.node]
            is_private = behind & earlier and behind & ~earlier
            return x.node.inputs if is_private and not upstream.bits[x] & earlier else ()

        found: Substitution = {}
        for x in post_order([new], operands):
            node = x.node
            if upstream.bits[x] & earlier:
                found[x] = self.stand_ins[x]
            elif not upstream.of[node] & earlier:
                found[x] = x
            elif not operands(x):
                self.rebuild([*node.inputs, *self.dependencies.hidden_inputs(node)])
                found[x] = self._outputs_of(node)[x.position]
            elif x not in found:
                copied = self.shared_or_copied(node, [found[each] for each in node.inputs])
                for old, own in zip(node.outputs, copied, strict=True):
                    found.setdefault(old, own)
        return found[new]


class _Upstream:
    """Which of the replaced tensors each node is computed from, as a set with a bit for each."""

    def __init__(self, edit: _Replacer, olds: Sequence[Tensor], news: Sequence[Tensor]) -> None:
        self.bits = defaultdict(int, {x: 1 << i for i, x in enumerate([*olds, *edit.inner])})
        self.of: dict[Node, int] = defaultdict(int)
        wanted = [*(old for old in olds if old.node.inputs), *news]
        nodes = edit.dependencies.ancestors(wanted, since=edit.since)
        hidden = edit.dependencies.hidden_inputs
        reads = {node: [*node.inputs, *hidden(node), *edit.inner_olds(node)] for node in nodes}
        # What a custom gradient reads of later nodes is known only to a further pass.
        reads_later = any(x.node.serial > node.serial for node in nodes for x in hidden(node))
        while self._spread(reads) and reads_later:
            pass

    def _spread(self, reads: Mapping[Node, Sequence[Tensor]]) -> bool:
        """Give each node the sets of the tensors that it reads, and tell whether any grew."""
        has_grown = False
        for node, read in reads.items():
            parts = [part for x in read for part in (self.bits[x], self.of[x.node]) if part]
            found = functools.reduce(operator.or_, parts) if parts else 0
            has_grown = has_grown or found != self.of[node]
            self.of[node] = found
        return has_grown
