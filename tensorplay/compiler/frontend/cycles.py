"""Adding optional edges to a dependency graph without closing a cycle."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TypeVar

Item = TypeVar("Item", bound=Hashable)
Key = TypeVar("Key", bound=Hashable)


def acyclic_choice(
    items: Iterable[Item],
    needs: Callable[[Item], Iterable[Item]],
    options: Mapping[Key, Iterable[tuple[Item, Item]]],
) -> list[Key]:
    """The options that can be taken together. Each is a set of edges (earlier, later)."""
    fixed = {item: list(needs(item)) for item in items} if options else {}
    chosen = {key: dict.fromkeys(edges) for key, edges in options.items()}
    while any(chosen.values()):
        sorter = TopologicalSorter(fixed)
        for edges in chosen.values():
            for earlier, later in edges:
                sorter.add(later, earlier)
        try:
            sorter.prepare()
            break
        except CycleError as error:
            cycle = set(pairwise(error.args[1]))
            del chosen[next(key for key, edges in chosen.items() if not cycle.isdisjoint(edges))]
    return list(chosen)
