"""The order in which a block's fusion groups run, chosen for low memory."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping

from tensorplay.compiler.frontend.symbols import nominal_count, squeezed
from tensorplay.compiler.fusion.grouping import FusionGroup
from tensorplay.compiler.fusion.merging import FusionGraph
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import CALLS
from tensorplay.graph.traversal import post_order


def can_overwrite(group: FusionGroup, old: Value, new: Value) -> bool:
    """Whether the group's kernel can store `new` where `old` is: it reads each element first."""
    return old.dtype == new.dtype and group.reads.get(old, set()) <= {squeezed(new.shape)}


def commit_groups(
    graph: FusionGraph, assignments: dict[Value, Value]
) -> tuple[list[FusionGroup], dict[Value, Value]]:
    """The groups that run last, in order, and the state that each new value overwrites there.

    A group qualifies if no other needs it. It overwrites a state once no other group that is still
    to run reads that state. Where groups wait for each other, one runs earlier, into a temporary.
    """
    waiting: dict[FusionGroup, dict[Value, Value]] = defaultdict(dict)
    for state, value in assignments.items():
        group = graph.owner[value]
        is_last = not graph.after[group] and group.anchor.op not in CALLS
        if is_last and can_overwrite(group, state, value):
            waiting[group][value] = state
    readers = _readers(waiting)
    order: list[FusionGroup] = []
    in_place: dict[Value, Value] = {}
    while waiting:
        free = [g for g, own in waiting.items() if all(readers[s] <= {g} for s in own.values())]
        for group in free:
            order.append(group)
            in_place |= waiting[group]
        for group in free or [next(iter(waiting))]:
            del waiting[group]
            for value in group.reads:
                readers[value].discard(group)
    return order, in_place


def order_groups(
    graph: FusionGraph,
    roots: Iterable[Value],
    stored: Collection[Value],
    last: Collection[FusionGroup],
    symbols: Mapping[str, int] | None = None,
) -> list[FusionGroup]:
    """Every group but `last`: each as late as it can be, unless it frees more than it takes.

    What a group needs is computed in the order in which it was built, or with `symbols`, in the
    order that suits those sizes.
    """

    def byte_total(values: Iterable[Value]) -> int:
        return sum(_byte_count(value, symbols or {}) for value in values)

    def result_bytes(group: FusionGroup) -> int:
        return byte_total(value for value in group.members if value in stored)

    readers = _readers(graph.position)
    unmet = {group: len(before) for group, before in graph.before.items()}
    done: dict[FusionGroup, None] = {}

    def frees_memory(group: FusionGroup) -> bool:
        freed = [v for v in group.reads if v in graph.owner and len(readers[v]) == 1]
        return byte_total(freed) >= result_bytes(group)

    starts = [graph.owner[root] for root in roots if root in graph.owner]
    arrange: Callable[[Iterable[FusionGroup]], list[FusionGroup]] = graph.in_order
    if symbols is not None:
        arrange = _sethi_ullman_order(graph, result_bytes, lambda group: byte_total(group.reads))
        # The additions of `accumulate_n` stay first and in their order; `roots_of` says why.
        sums = [g for g in starts if any(member.op == "accumulate" for member in g.members)]
        starts = [*sums, *arrange(starts)]
    for needed in post_order(starts, lambda group: arrange(graph.before[group])):
        pending = [needed]
        while pending:
            group = pending.pop()
            if group in done or group in last or unmet[group]:
                continue
            if group is not needed and not frees_memory(group):
                continue
            done[group] = None
            affected = set(graph.after[group])
            for follower in affected:
                unmet[follower] -= 1
            for value in group.reads:
                readers[value].discard(group)
                if len(readers[value]) == 1:
                    affected |= readers[value]
            pending += graph.in_order(affected)[::-1]
    return list(done)


def _sethi_ullman_order(
    graph: FusionGraph,
    result_bytes: Callable[[FusionGroup], int],
    read_bytes: Callable[[FusionGroup], int],
) -> Callable[[Iterable[FusionGroup]], list[FusionGroup]]:
    """A sort that puts first the group whose peak memory most exceeds the size of its results."""
    peak: dict[FusionGroup, int] = {}

    def arrange(groups: Iterable[FusionGroup]) -> list[FusionGroup]:
        return sorted(graph.in_order(groups), key=lambda group: result_bytes(group) - peak[group])

    for group in graph.in_order(graph.position):
        held, peak[group] = 0, read_bytes(group) + result_bytes(group)
        for earlier in arrange(graph.before[group]):
            peak[group] = max(peak[group], held + peak[earlier])
            held += result_bytes(earlier)
    return arrange


def _readers(groups: Iterable[FusionGroup]) -> dict[Value, set[FusionGroup]]:
    readers: dict[Value, set[FusionGroup]] = defaultdict(set)
    for group in groups:
        for value in group.reads:
            readers[value].add(group)
    return readers


def _byte_count(value: Value, symbols: Mapping[str, int]) -> int:
    extents = tuple(symbols.get(e, e) if isinstance(e, str) else e for e in value.shape)
    return nominal_count(extents) * value.dtype.itemsize
