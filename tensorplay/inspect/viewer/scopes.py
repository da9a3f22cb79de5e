"""The boxes that each node is drawn in. They follow its name, except where that would mislead.

A weight goes into the layer that reads it, an optimiser's nodes are boxed by weight, and gradient
nodes by their forward node. A scope that is entered again gets a second box if one would not do.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from tensorplay.graph.node import PARAMETER, PLACEHOLDER, VARIABLE, Node
from tensorplay.inspect.viewer.labels import short_name
from tensorplay.inspect.viewer.origins import Origins
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT

Path: TypeAlias = tuple[str, ...]

_GRADIENTS = "gradients"
_DEEPEST_SCOPE = 32
# A forward node with fewer gradient nodes than this has no box for them.
_FEWEST_BOXED = 3


@dataclass(eq=False)
class Box:
    """A scope, or a node with its bodies. Its members are in the order in which they run."""

    label: str
    kind: str = "scope"
    members: "list[Box | Node]" = field(default_factory=list)


class Outline:
    """Sorts the nodes of one graph into boxes."""

    def __init__(self, origins: Origins, updates: Mapping[Node, Node | None]) -> None:
        self._origins, self._updates = origins, updates

    def members(self, nodes: Sequence[Node], owner: Node | None = None) -> list[Box | Node]:
        """The outermost boxes and loose nodes, of the top level or of a body of `owner`."""
        paths = {node: self._path(node, owner) for node in nodes}
        readers = defaultdict(list)
        for node in nodes:
            for x in node.inputs:
                readers[x.node].append(node)
        for node in nodes:
            if node.op in (VARIABLE, CONSTANT):
                paths[node] = self._path_of_value(node, readers[node], paths)
        self._box_gradients(paths, owner)
        # The sum for a weight that a layer uses twice goes with its terms.
        for node in nodes:
            if node.aggregates and node.gradient_of and node.gradient_of.op == VARIABLE:
                terms = _common([paths.get(x.node, ()) for x in node.inputs])
                paths[node] = max(paths[node], terms, key=len)
        return self._boxed(_in_order_of_use(nodes), paths, 0)

    def _path(self, node: Node, owner: Node | None) -> Path:
        copy = node.gradient_of
        # Each sweep inside a sweep adds "gradients" to the names, which tells a reader nothing.
        if copy and copy.graph is node.graph and copy.gradient_of is not None:
            is_nested = owner is not None or self._origins.original_of(copy) is not copy
            if is_nested:
                return self._path(copy, owner)
        path = _scopes(node)
        if owner is not None:
            path = path[len(_common([path, _scopes(owner)])) :]
        weight = self._updates.get(node)
        return (*path, weight.name) if weight else path

    def _path_of_value(self, node: Node, readers: list[Node], paths: dict[Node, Path]) -> Path:
        if node in self._updates:
            return _common([paths[reader] for reader in readers])
        places = [paths[n] for n in readers if n.gradient_of is None and n not in self._updates]
        if paths[node] or not places:
            return paths[node]
        # A weight that two layers share goes to the one that it is named after.
        named = (place for place in places if node.name.startswith(".".join((*place, ""))))
        return max([_common(places), *named], key=len)

    def _box_gradients(self, paths: dict[Node, Path], owner: Node | None) -> None:
        labels = {node: self._gradient_label(node, owner) for node in paths if node.gradient_of}
        sizes = Counter((paths[node], label) for node, label in labels.items())
        totals = Counter(paths.values())
        for node, label in labels.items():
            if label and _FEWEST_BOXED <= sizes[paths[node], label] < totals[paths[node]]:
                paths[node] += (label,)

    def _gradient_label(self, node: Node, owner: Node | None) -> str:
        if self._origins.original_of(node) is not node and owner is not None:
            return "computed again"
        forward = self._origins.forward_of(node)
        is_of_owner = owner is not None and forward is self._origins.forward_of(owner)
        return "" if forward is None or is_of_owner else f"∇ {short_name(forward)}"

    def _boxed(self, nodes: list[Node], paths: dict[Node, Path], depth: int) -> list[Box | Node]:
        members: list[Box | Node] = []
        calls: Counter[str] = Counter()
        for label, part in _calls(nodes, {node: paths[node][depth:][:1] for node in nodes}):
            if label is None:
                members.append(self._with_bodies(part[0]))
                continue
            calls[label] += 1
            title = label if calls[label] == 1 else f"{label} (call {calls[label]})"
            members.append(Box(title, members=self._boxed(part, paths, depth + 1)))
        return members

    def _with_bodies(self, node: Node) -> Box | Node:
        bodies = [self.members(body.nodes, node) for body in node.subgraphs]
        if node.op == ops.COND:
            sides = zip(("true", "false"), bodies, strict=True)
            bodies = [[Box(side, "branch", body) for side, body in sides if body]]
        return Box(short_name(node), "control", [*bodies[0], node]) if bodies else node


def _scopes(node: Node) -> Path:
    """The scopes in the node's name. Those in "gradients" are marked, to differ from the layers."""
    labels = node.name.split("/")[:-1][:_DEEPEST_SCOPE]
    start = labels.index(_GRADIENTS) if node.gradient_of and _GRADIENTS in labels else len(labels)
    marked = (label if label == _GRADIENTS else f"∇ {label}" for label in labels[start:])
    return (*labels[:start], *marked)


def _common(paths: Sequence[Path]) -> Path:
    levels = itertools.takewhile(lambda labels: len(set(labels)) == 1, zip(*paths, strict=False))
    return tuple(labels[0] for labels in levels)


def _in_order_of_use(nodes: Sequence[Node]) -> list[Node]:
    """The nodes, with each variable and constant moved down to just before its first reader."""
    read = {x.node for node in nodes for x in node.inputs}
    waiting = {node for node in nodes if node.op in (VARIABLE, CONSTANT) and node in read}
    ordered = dict.fromkeys(node for node in nodes if node.op in (PLACEHOLDER, PARAMETER))
    for node in nodes:
        if node not in waiting:
            ordered |= dict.fromkeys([*(x.node for x in node.inputs if x.node in waiting), node])
    return list(ordered)


def _calls(nodes: list[Node], scopes: dict[Node, Path]) -> list[tuple[str | None, list[Node]]]:
    """The nodes by scope, and each that has none alone.

    A stretch of a scope joins the one before, unless it reads what was computed from that one
    elsewhere. One box for both would then be above and below the same node.
    """
    stretches = list(_stretches(nodes, scopes))
    repeated = Counter(label for label, _ in stretches)
    parts: list[tuple[str | None, list[Node]]] = []
    # Sets of parts are bit masks. Only the scopes that are entered again need a bit.
    bits: list[int] = []
    upstream: list[int] = []
    latest: dict[str | None, int] = {}
    part_of: dict[Node, int] = {}
    next_bit = 1
    for label, stretch in stretches:
        number, behind = None if label is None else latest.get(label), 0
        for source in {part_of.get(x.node) for node in stretch for x in node.inputs}:
            if source is not None and source != number:
                behind |= upstream[source] | bits[source]
        if number is None or behind & bits[number]:
            number = latest[label] = len(parts)
            needs_bit = label is not None and repeated[label] > 1
            parts.append((label, []))
            upstream.append(0)
            bits.append(next_bit * needs_bit)
            next_bit <<= needs_bit
        parts[number][1].extend(stretch)
        upstream[number] |= behind
        part_of.update(dict.fromkeys(stretch, number))
    return parts


def _stretches(
    nodes: list[Node], scopes: dict[Node, Path]
) -> Iterator[tuple[str | None, list[Node]]]:
    for scope, stretch in itertools.groupby(nodes, scopes.__getitem__):
        if scope:
            yield scope[0], list(stretch)
        else:
            yield from ((None, [node]) for node in stretch)
