"""`tp.inspect.diff`."""

from __future__ import annotations

import difflib
import hashlib
import re
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorplay.graph.graph import Graph
from tensorplay.graph.node import PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.text import printable
from tensorplay.inspect.formulas import attribute_text
from tensorplay.inspect.nodes import Placed, node_text, nodes_of, placed, specs_text

# Aligning takes time in proportion to this product of lengths. Past it, names decide.
_MOST_PAIRS = 2_000_000


@dataclass(frozen=True, repr=False)
class Diff:
    """How a second graph differs from a first. It is false if they do not, and prints as a list."""

    # By name: each node as an expression, or for one that changed, what did.
    removed: dict[str, str]
    added: dict[str, str]
    changed: dict[str, list[str]]

    def __bool__(self) -> bool:
        return bool(self.removed or self.added or self.changed)

    def __repr__(self) -> str:
        lines = [f"- {name} = {text}" for name, text in self.removed.items()]
        lines += [f"+ {name} = {text}" for name, text in self.added.items()]
        lines += [f"~ {name}: {'; '.join(changes)}" for name, changes in self.changed.items()]
        counts = (
            f"{len(self.removed)} removed, {len(self.added)} added, {len(self.changed)} changed"
        )
        return "\n".join(map(printable, [*lines, counts if self else "The graphs are the same."]))


def diff(first: Graph, second: Graph) -> Diff:
    """The nodes that were removed, added or changed between two graphs, bodies included.

    Nodes are matched by what they compute, so the numbers in automatic names, which an insertion
    shifts, make no difference. Nor do source lines.

    Parameters
    ----------
    first, second
        The old graph and the new.

    Returns
    -------
    Diff
        It has the dicts `removed`, `added` and `changed` by node name, and prints as a list. It is
        false if the graphs are the same.

    Examples
    --------
    >>> with tp.Graph() as first:
    ...     x = tp.placeholder("float32", (), name="x")
    >>> with tp.Graph() as second:
    ...     y = tp.sin(tp.placeholder("float32", (), name="x"), name="y")
    >>> list(tp.inspect.diff(first, second).added)
    ['y']
    """
    old, new = (list(placed(nodes_of(graph))) for graph in (first, second))
    traits = {item.node: _traits(item.node) for item in (*old, *new)}
    local = {node: hash(tuple(own.items())) for node, own in traits.items()}
    deep: dict[Node, int] = {}
    for node in traits:
        deep[node] = hash((local[node], *((deep[x.node], x.position) for x in node.inputs)))

    matches: dict[Node, Node] = {}
    _match_by(lambda item: (deep[item.node], *map(_stem, item.path)), old, new, matches)
    _align(local, old, new, matches)
    _match_by(lambda item: item.key, old, new, matches)
    kept = set(matches.values())
    changes = {
        i.key: list(_changes(matches[i.node], i.node, traits, matches))
        for i in new
        if i.node in matches
    }
    return Diff(
        removed={item.key: _line(item.node) for item in old if item.node not in kept},
        added={item.key: _line(item.node) for item in new if item.node not in matches},
        changed={key: found for key, found in changes.items() if found},
    )


def _line(node: Node) -> str:
    return f"{node_text(node)}  {specs_text(node)}"


def _stem(name: str) -> str:
    return re.sub(r"_\d+$", "", name)


def _traits(node: Node) -> dict[str, Hashable]:
    is_input = node.op in (PLACEHOLDER, VARIABLE)
    is_automatic = not is_input and _stem(node.name).rpartition("/")[2] == node.op
    return {
        "op": node.op,
        "name": _stem(node.name) if is_automatic else node.name,
        "outputs": specs_text(node),
        "device": node.device,
        "no_grad": node.no_grad,
        **{
            f"attribute {key}": _fingerprint(value)
            for key, value in sorted(node.attrs.items())
            if key != "defined_at"
        },
    }


def _fingerprint(value: Any) -> str:
    if isinstance(value, np.ndarray):
        digest = hashlib.sha256(f"{value.dtype}{value.shape}".encode() + value.tobytes())
        return f"{attribute_text(value)} #{digest.hexdigest()[:12]}"
    if isinstance(value, Mapping):
        return str({key: _fingerprint(item) for key, item in sorted(value.items())})
    if isinstance(value, tuple):
        return f"({', '.join(map(_fingerprint, value))})"
    return attribute_text(value)


def _unmatched(
    old: Sequence[Placed], new: Sequence[Placed], matches: dict[Node, Node]
) -> tuple[list[Placed], list[Placed]]:
    kept = set(matches.values())
    return [i for i in old if i.node not in kept], [i for i in new if i.node not in matches]


def _match_by(
    key: Callable[[Placed], Hashable],
    old: Sequence[Placed],
    new: Sequence[Placed],
    matches: dict[Node, Node],
) -> None:
    before, after = _unmatched(old, new, matches)
    waiting: dict[Hashable, deque[Node]] = defaultdict(deque)
    for item in before:
        waiting[key(item)].append(item.node)
    matches.update(
        (item.node, waiting[key(item)].popleft()) for item in after if waiting[key(item)]
    )


def _align(
    local: dict[Node, int], old: Sequence[Placed], new: Sequence[Placed], matches: dict[Node, Node]
) -> None:
    """Match what lies behind a change: nodes that are alike, and in the same order."""
    before, after = _unmatched(old, new, matches)
    while before and after and local[before[-1].node] == local[after[-1].node]:
        matches[after.pop().node] = before.pop().node
    if len(before) * len(after) <= _MOST_PAIRS:
        first, second = ([local[item.node] for item in items] for items in (before, after))
        matcher = difflib.SequenceMatcher(None, first, second, autojunk=False)
        for i, j, count in matcher.get_matching_blocks():
            matches.update((after[j + k].node, before[i + k].node) for k in range(count))


def _changes(
    old: Node, new: Node, traits: dict[Node, dict[str, Hashable]], matches: dict[Node, Node]
) -> Iterator[str]:
    for key in traits[old] | traits[new]:
        if (before := traits[old].get(key)) != (after := traits[new].get(key)):
            yield f"{key} {before} -> {after}"
    links = [(old.inputs, new.inputs, "inputs")]
    links += [
        (a.results, b.results, "results")
        for a, b in zip(old.subgraphs, new.subgraphs, strict=False)
    ]
    for earlier, later, what in links:
        if [(x.node, x.position) for x in earlier] != [
            (matches.get(x.node), x.position) for x in later
        ]:
            names = [", ".join(x.name for x in each) for each in (earlier, later)]
            if names[0] == names[1]:  # The same names have come to mean other nodes.
                names = [", ".join(node_text(x.node) for x in each) for each in (earlier, later)]
            yield "{} ({}) -> ({})".format(what, *names)
