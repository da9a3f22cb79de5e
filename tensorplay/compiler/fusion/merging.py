"""Merging fusion groups that have the same iteration space.

Siblings then share their loads (horizontal fusion), and a reduction or a matrix product computes
its consumers as an epilogue.
"""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence

from tensorplay.compiler.frontend.symbols import Extent, nominal_count, squeezed
from tensorplay.compiler.fusion.grouping import FusionGroup, iteration_space
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import (
    CALLS,
    CHECKS,
    CONTRACTIONS,
    CUMULATIVES,
    KEPT,
    REDUCTIONS,
    SCATTERS,
)

_MAX_WEIGHT = 192
_MAX_BUFFERS = 32
# Reductions of up to this many elements merge even if they share no operand.
_LARGEST_UNRELATED = 1000
# The most groups that one check for a cycle may visit. Past it, the groups stay apart.
_MAX_SEARCH = 128

_NEVER_MERGED = CALLS | CUMULATIVES | SCATTERS | CHECKS | KEPT


class FusionGraph:
    """The dependency graph of fusion groups, with a topological order that merging maintains."""

    def __init__(self, groups: Sequence[FusionGroup]) -> None:
        self.owner = {member: group for group in groups for member in group.members}
        self.position = {group: position for position, group in enumerate(groups)}
        self.before: dict[FusionGroup, set[FusionGroup]] = {group: set() for group in groups}
        self.after: dict[FusionGroup, set[FusionGroup]] = {group: set() for group in groups}
        for group in groups:
            for value in (*group.reads, *group.after):
                if value in self.owner:
                    self.before[group].add(self.owner[value])
                    self.after[self.owner[value]].add(group)

    def in_order(self, groups: Iterable[FusionGroup]) -> list[FusionGroup]:
        """`groups` sorted so that each follows those it needs."""
        return sorted(groups, key=self.position.__getitem__)

    def merge(self, group: FusionGroup, other: FusionGroup) -> bool:
        """Make `other` part of `group`, unless a third group must run between them."""
        early, late = self.in_order([group, other])
        followers = self._between(early, late, self.after, lambda p: p < self.position[late])
        leaders = self._between(late, early, self.before, lambda p: p > self.position[early])
        if followers is None or leaders is None:
            return False
        # Pearce and Kelly's incremental topological sort: only the groups found are reordered.
        places = sorted(self.position[item] for item in (*leaders, early, late, *followers))
        del places[len(leaders)], self.position[other]
        self.position.update(zip([*leaders, group, *followers], places, strict=True))
        for near, far in ((self.before, self.after), (self.after, self.before)):
            for neighbour in near.pop(other) - {group}:
                near[group].add(neighbour)
                far[neighbour].remove(other)
                far[neighbour].add(group)
            near[group].discard(other)
        self.owner.update(dict.fromkeys(other.members, group))
        _absorb(group, other)
        return True

    def _between(
        self,
        start: FusionGroup,
        end: FusionGroup,
        edges: dict[FusionGroup, set[FusionGroup]],
        fits: Callable[[int], bool],
    ) -> list[FusionGroup] | None:
        """The groups that `start` leads to before `end`'s place; None if one leads to `end`."""
        found: set[FusionGroup] = set()
        pending = [start]
        while pending:
            group = pending.pop()
            if (group is not start and end in edges[group]) or len(edges[group]) > _MAX_SEARCH:
                return None
            fresh = {item for item in edges[group] if fits(self.position[item])} - found
            found |= fresh
            pending += fresh
            if len(found) > _MAX_SEARCH:
                return None
        return self.in_order(found)


def merge_groups(
    groups: Sequence[FusionGroup],
    values: Sequence[Value],
    final: set[Value],
    apart: Container[Value],
) -> FusionGraph:
    """Merge each group with its producers and siblings.

    `final` are the states' next values, and the values that are `apart` keep groups of their own.
    """
    graph = FusionGraph(groups)
    step = _accumulation_steps(values)
    # The anchors of the groups that read each value. Those that compute a state's next value are
    # listed separately, since only a kernel that nothing follows can write a state in place.
    readers: dict[tuple[Value | None, bool], list[Value]] = defaultdict(list)
    for group in groups:
        anchor = group.anchor
        if anchor in apart:
            continue
        aligned = [value for value, spaces in group.reads.items() if spaces != {None}]
        producers = graph.in_order({graph.owner[v] for v in aligned if v in graph.owner})[::-1]
        # Scalars cost only their launch, so all of them are siblings.
        shared = [*aligned, *([] if iteration_space(anchor) else [None])]
        siblings = [readers[value, anchor in final] for value in shared]
        neighbours = [producer.anchor for producer in producers if producer.anchor not in apart]
        for neighbour in neighbours + [reader for known in siblings for reader in known[-2:]]:
            own, other = graph.owner[anchor], graph.owner[neighbour]
            if own is not other and step[anchor] == step[neighbour] and _can_merge(other, own):
                graph.merge(other, own)
        for known in siblings:
            known.append(anchor)
    return graph


def _accumulation_steps(values: Sequence[Value]) -> dict[Value, int]:
    """Which addition of an `accumulate_n` each value belongs to. Groups of two never merge.

    That is the addition that first needs the value, or else the latest that it depends on.
    """
    steps = sum(value.op == "accumulate" for value in values)
    step: dict[Value, int] = {}
    taken = 0
    for value in values:
        step[value] = (
            taken if taken < steps else max(map(step.__getitem__, value.inputs), default=0)
        )
        taken += value.op == "accumulate"
    return step


def _is_map(group: FusionGroup) -> bool:
    return group.anchor.op not in REDUCTIONS and group.anchor.op not in CONTRACTIONS


def _can_merge(first: FusionGroup, second: FusionGroup) -> bool:
    if first.anchor.op in _NEVER_MERGED or second.anchor.op in _NEVER_MERGED:
        return False
    if first.anchor.device != second.anchor.device:
        return False
    buffers = len({*first.reads, *first.members, *second.reads, *second.members})
    if first.weight + second.weight > _MAX_WEIGHT or buffers > _MAX_BUFFERS:
        return False
    return _share_loops(first, second) and _is_local(first, second) and _is_local(second, first)


def _share_loops(first: FusionGroup, second: FusionGroup) -> bool:
    if _is_map(first) or _is_map(second):
        plain, other = (first, second) if _is_map(first) else (second, first)
        spaces = (squeezed(other.anchor.shape), iteration_space(other.anchor))
        return squeezed(plain.anchor.shape) in spaces
    are_reductions = first.anchor.op in REDUCTIONS and second.anchor.op in REDUCTIONS
    if not are_reductions or _loops(first.anchor) != _loops(second.anchor):
        return False
    # Large reductions that share nothing would, if merged, need all their operands at once.
    is_small = nominal_count(iteration_space(first.anchor)) <= _LARGEST_UNRELATED
    own, others = ({*group.reads, *group.members} for group in (first, second))
    return is_small or not own.isdisjoint(others)


def _loops(reduction: Value) -> list[tuple[Extent, bool]]:
    """The extent of each loop, and whether it is reduced."""
    extents = enumerate(reduction.inputs[0].shape)
    return [(extent, axis in reduction.attrs["axis"]) for axis, extent in extents if extent != 1]


def _is_local(writer: FusionGroup, reader: FusionGroup) -> bool:
    """Whether `reader` needs each of `writer`'s values only at the point that computes it."""
    shared = (member for member in writer.members if member in reader.reads)
    return all(reader.reads[member] == {squeezed(member.shape)} for member in shared)


def _absorb(group: FusionGroup, other: FusionGroup) -> None:
    if _is_map(group) and not _is_map(other):
        group.anchor = other.anchor
    group.members = sorted(group.members + other.members, key=lambda member: member.serial)
    group.weight += other.weight
    group.computed += other.computed
    for value, spaces in other.reads.items():
        group.reads.setdefault(value, set()).update(spaces)
    for member in group.members:
        group.reads.pop(member, None)
