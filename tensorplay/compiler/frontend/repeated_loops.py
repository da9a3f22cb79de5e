"""Finding the loops and branches whose results a later one computes too.

Forward mode builds a loop again with tangents beside its carries, and a gradient may build it again
to store residuals. If both are needed, the later one can stand for the first.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

from tensorplay.compiler.frontend.cycles import acyclic_choice
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.node import PARAMETER, PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order
from tensorplay.registry import ops
from tensorplay.registry.attributes import split_inputs
from tensorplay.registry.needs import Needs
from tensorplay.registry.table import op_of
from tensorplay.registry.views import Scan, is_loop

# How many later nodes each one is compared with.
_MOST_TRIED = 4
_ALIASES = ("identity", "stop_gradient")
# These equal only themselves. A barrier is there so that what follows it is computed again.
_UNIQUE = (PLACEHOLDER, VARIABLE, ops.BARRIER)


class Replacement(NamedTuple):
    """A later node, and its output for each of the earlier one's that is needed."""

    node: Node
    outputs: Mapping[Tensor, Tensor]


def find_replacements(
    nodes: Sequence[Node], live: set[Tensor], needs: Callable[[Tensor], Iterable[Tensor]]
) -> dict[Node, Replacement]:
    """The replacements in a block and its bodies. What they newly need is added to `live`."""
    found = _within(nodes, live, needs)
    # One replacement may need a further output of a node that another was to replace.
    return {
        node: other
        for node, other in found.items()
        if all(other.outputs.get(y) in live for y in node.outputs if y in live)
    }


def _within(
    nodes: Sequence[Node], live: set[Tensor], needs: Callable[[Tensor], Iterable[Tensor]]
) -> dict[Node, Replacement]:
    control = [
        node
        for node in nodes
        if (is_loop(node) or node.op == ops.COND) and not live.isdisjoint(node.outputs)
    ]
    found, own = _candidates(control, live), set(nodes) if control else set()
    edges = {node: [(other.node, node)] for node, other in found.items()}
    chosen = acyclic_choice(
        nodes, lambda node: (x.node for x in node.inputs if x.node in own), edges
    )
    replacements = {node: found[node] for node in chosen}
    for replacement in replacements.values():
        wanted = [new for old, new in replacement.outputs.items() if old in live]
        live.update(list(post_order(wanted, lambda x: () if x in live else needs(x))))
    for node in control:
        for body in () if node in replacements else node.subgraphs:
            replacements |= _within(body.nodes, live, needs)
    return replacements


def _candidates(control: Sequence[Node], live: set[Tensor]) -> dict[Node, Replacement]:
    """A node that is built again keeps its first input, which is how its copies are found."""
    families: dict[Hashable, list[Node]] = defaultdict(list)
    for node in control:
        if node.inputs:
            first = _behind(node.inputs[0], (*_ALIASES, "broadcast_to", "permute_dims"))
            families[node.op, (node.origin or node).device, id(first)].append(node)
    found, inherited = {}, set[Tensor]()
    for family in families.values():
        for position, node in enumerate(family, 1):
            wanted = [y for y in node.outputs if y in live or y in inherited]
            for other in family[position : position + _MOST_TRIED]:
                pairs = _counterparts(node, other)
                if all(y in pairs for y in wanted) and _are_equal((y, pairs[y]) for y in wanted):
                    found[node] = Replacement(other, {y: pairs[y] for y in wanted})
                    inherited.update(found[node].outputs.values())
                    break
    return found


def _counterparts(node: Node, other: Node) -> dict[Tensor, Tensor]:
    """The outputs that correspond, if `other` has each kind of `node`'s outputs first."""

    def kinds(each: Node) -> list[Sequence[Tensor]]:
        if each.op != ops.SCAN:
            return [each.outputs]
        scan = Scan(each)
        return [[x.output for x in part] for part in (scan.carries, scan.own_stacks, scan.history)]

    parts = zip(kinds(node), kinds(other), strict=True)
    return {old: new for olds, news in parts for old, new in zip(olds, news, strict=False)}


def _behind(x: Tensor, passed: Sequence[str]) -> Tensor:
    while x.node.op in passed:
        x = x.node.inputs[0]
    return x


def _are_equal(pairs: Iterable[tuple[Tensor, Tensor]]) -> bool:
    """Whether the tensors of each pair are computed in the same way (a bisimulation).

    A pair that comes up again is taken to be equal, which is an induction over a loop's trips.
    """
    needs, pending, seen = Needs(), list(pairs), set()

    def sources(x: Tensor) -> list[Tensor]:
        if x.node.op == PARAMETER or x.node.subgraphs:
            return [*needs(x), *split_inputs(x.node)[1]] if x.node.subgraphs else list(needs(x))
        return list(x.node.inputs)

    while pending:
        a, b = (_behind(x, _ALIASES) for x in pending.pop())
        if a is b or (id(a), id(b)) in seen:
            continue
        seen.add((id(a), id(b)))
        if not _are_alike(a, b):
            return False
        first, second = sources(a), sources(b)
        # A parameter has no sources if its loop lies around both nodes.
        if len(first) != len(second) or (a.node.op == PARAMETER and not first):
            return False
        pending += zip(first, second, strict=True)
    return True


def _are_alike(a: Tensor, b: Tensor) -> bool:
    """Whether two tensors are equal if their sources are."""
    first, second = a.node, b.node
    if first.op != second.op or first.op in _UNIQUE or a.spec != b.spec:
        return False
    if first.op == PARAMETER or first.subgraphs:
        # At equal depths, two parameters are those of loops that the comparison entered together.
        return _depth(a) == _depth(b) and _role(a) == _role(b)
    return (
        op_of(first) is op_of(second)
        and a.position == b.position
        and first.attrs.keys() == second.attrs.keys()
        and all(
            own is second.attrs[key] or fingerprint(own) == fingerprint(second.attrs[key])
            for key, own in first.attrs.items()
        )
    )


def _role(x: Tensor) -> object:
    """For a loop's output, how the loop runs, and whether the output is a carry."""
    if not is_loop(x.node):
        return None
    attrs = dict(x.node.attrs)
    return x.position < attrs.pop("carries"), attrs


def _depth(x: Tensor) -> int:
    graph, depth = x.graph, 0
    while graph.parent is not None:
        graph, depth = graph.parent, depth + 1
    return depth
