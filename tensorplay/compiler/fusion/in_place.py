"""Updating a large state in its own buffer, so that a trip costs only what it touches.

A chain leads from a state to its next value through scatters, and through inner loops and branches
that carry it. All its values can share the state's buffer, if whatever else reads one of them is
stored before the next is written.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tensorplay.compiler.frontend.cycles import acyclic_choice
from tensorplay.compiler.frontend.symbols import nominal_count
from tensorplay.compiler.tensor_ir.values import Block, Value
from tensorplay.compiler.traits import SCATTERS, VIEWS, traits_of
from tensorplay.graph.traversal import post_order
from tensorplay.registry.ops.indexing import SMALLEST_TABLE, is_small_part


@dataclass(frozen=True)
class Chains:
    """A block's updates in place."""

    # Each scatter, or copy that starts an inner loop's state, and the value that it overwrites.
    overwrites: Mapping[Value, Value]
    # The states whose next values these leave in place.
    states: frozenset[Value]
    # The readers that each update waits for.
    waits: Mapping[Value, Sequence[Value]]


def find_chains(block: Block, values: Sequence[Value], is_body: bool) -> Chains:
    """The chains among a block's live values.

    Only the commit may write a variable. So at the top level this finds just the reads that a
    single scatter is computed from, and leaves the overwriting to the commit.
    """
    links = {
        state: chain
        for state, new in block.assignments.items()
        if nominal_count(state.shape) >= SMALLEST_TABLE
        and (chain := _chain(state, new))
        and (is_body or (chain == [new] and new.op in SCATTERS))
    }
    readers, roots = _readers(values if links else ()), set(block.roots())
    edges = {
        state: [(reader, link) for link in chain for reader in _awaited(link, readers, roots)]
        for state, chain in links.items()
        if roots.isdisjoint(link.inputs[0] for link in chain)
    }
    if not is_body:
        needed = {new: set(post_order([new], lambda v: v.inputs)) for (new,) in links.values()}
        edges = {s: [(r, new) for r, new in own if r in needed[new]] for s, own in edges.items()}
    states = acyclic_choice(values, lambda value: value.prerequisites, edges)
    waits = defaultdict(list)
    for state in states:
        for reader, link in edges[state]:
            waits[link].append(reader)
    if not is_body:
        return Chains({}, frozenset(), dict(waits))
    overwrites = {link: link.inputs[0] for state in states for link in links[state]}
    return Chains(overwrites, frozenset(states), dict(waits))


def start_of(value: Value) -> Value | None:
    """If `value` is a loop's result, the copy that the loop began with and has overwritten."""
    if value.op != "output" or "state" not in value.attrs:
        return None
    start: Value | None = value.inputs[0].attrs["loop"].states[value.attrs["state"]]
    return start


def _chain(state: Value, new: Value) -> list[Value]:
    """The updates that lead from `state` to `new`, the last first; or none if there is no way."""
    chain = []
    while new is not state:
        link = new if new.op in SCATTERS else start_of(new)
        if link is None:
            return []
        chain.append(link)
        new = link.inputs[0]
    return chain


def _readers(values: Iterable[Value]) -> dict[Value, list[Value]]:
    """The readers of each value, once for each time that they have it as an operand."""
    readers = defaultdict(list)
    for value in values:
        for operand in value.prerequisites:
            readers[operand].append(value)
    return readers


def _awaited(link: Value, readers: Mapping[Value, list[Value]], roots: set[Value]) -> list[Value]:
    """What holds all else that is read from the link's operand: the first values worth storing."""
    table = link.inputs[0]
    pending, seen, found = list(readers[table]), set(), []
    pending.remove(link)
    while pending:
        value = pending.pop()
        if value in seen:
            continue
        seen.add(value)
        # A view is computed in its reader at no cost, and what that gives may be smaller still.
        is_smaller = nominal_count(value.shape) < nominal_count(table.shape)
        is_smaller &= value.op not in VIEWS or is_small_part(value.shape, table.shape)
        if is_smaller or value in roots or traits_of(value.op).is_stored:
            found.append(value)
        else:
            pending += readers[value]
    return found
