"""Fusing a block and the bodies of its loops: the fusion groups in order, and what is stored."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tensorplay.compiler.fusion.grouping import FusionGroup, form_groups, live_out_values, roots_of
from tensorplay.compiler.fusion.in_place import find_chains
from tensorplay.compiler.fusion.merging import merge_groups
from tensorplay.compiler.fusion.ordering import can_overwrite, commit_groups, order_groups
from tensorplay.compiler.tensor_ir.values import Block, Value
from tensorplay.compiler.traits import CALLS, STORED_SOURCES
from tensorplay.graph.traversal import post_order


@dataclass(frozen=True, eq=False)
class FusedBlock:
    """A block as fusion groups."""

    block: Block
    # In the order in which they run.
    groups: Sequence[FusionGroup]
    # The groups that run last, and write states in place.
    commit: Sequence[FusionGroup]
    # After those, each (new value, state) that is left is copied.
    copies: Sequence[tuple[Value, Value]]
    # The values that have a buffer.
    stored: set[Value]
    # For a value that is computed in place, the one whose buffer it takes.
    overwrites: Mapping[Value, Value]
    bodies: Mapping[Block, FusedBlock]

    def written(self, group: FusionGroup) -> list[Value]:
        """The members that the group's kernel stores."""
        return [member for member in group.members if member in self.stored]

    def is_in_place_copy(self, group: FusionGroup) -> bool:
        """Whether all that the group does is to copy a value onto itself, which needs no kernel."""
        copy, *others = group.members
        is_copy = copy.op in ("copy", "reshape") and not others
        return is_copy and self.overwrites.get(copy) is copy.inputs[0]

    def with_bodies(self) -> Iterator[FusedBlock]:
        """This block, and those inside it at any depth."""
        yield self
        for body in self.bodies.values():
            yield from body.with_bodies()


def fuse(
    block: Block, save_memory_at: Mapping[str, int] | None = None, is_body: bool = False
) -> FusedBlock:
    """Form groups, merge them, order them, and find what can be computed in place."""
    roots = roots_of(block)
    values = list(post_order(roots, lambda value: value.prerequisites))
    chains = find_chains(block, values, is_body)
    if chains.waits:
        values = list(post_order(roots, lambda v: (*v.prerequisites, *chains.waits.get(v, ()))))
    live_out = live_out_values(block, values).union(*chains.waits.values())
    unmerged = form_groups(values, live_out)
    for group in unmerged:
        group.after.update(chains.waits.get(group.anchor, ()))
    assignments = {s: new for s, new in block.assignments.items() if s not in chains.states}
    graph = merge_groups(unmerged, values, set(assignments.values()), chains.overwrites)
    readers = Counter(value for group in graph.position for value in group.reads)
    stored = live_out | set(readers)
    commit, in_place = commit_groups(graph, assignments)
    groups = order_groups(graph, roots, stored, set(commit), save_memory_at)
    copies = [(new, state) for state, new in assignments.items() if new not in in_place]
    kept = live_out.union(chains.overwrites.values())
    overwrites = in_place | _reused_buffers(groups, readers, stored, kept) | dict(chains.overwrites)
    loops = (group.anchor.attrs["loop"] for group in groups if group.anchor.op == "loop")
    bodies = {body: fuse(body, save_memory_at, True) for loop in loops for body, _ in loop.bodies}
    return FusedBlock(block, groups, commit, copies, stored, overwrites, bodies)


def _reused_buffers(
    groups: Sequence[FusionGroup], readers: Counter[Value], stored: set[Value], live_out: set[Value]
) -> dict[Value, Value]:
    """Liveness: a new value takes the buffer of one that is dead once its group has read it."""
    overwrites = {}
    for group in groups:
        readers.subtract(list(group.reads))
        if group.anchor.op in CALLS:
            continue
        dead = (value for value in group.reads if not readers[value] and value not in live_out)
        free = [value for value in dead if value.op not in STORED_SOURCES]
        for new in filter(stored.__contains__, group.members):
            old = next((old for old in free if can_overwrite(group, old, new)), None)
            if old is not None:
                free.remove(old)
                overwrites[new] = old
    return overwrites
