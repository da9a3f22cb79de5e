"""Dependence through loops.

A scan of known length is followed trip by trip. If it is long, and no trip indexes or selects
differently from another, its body is read once and the result applied to each trip. Any other
loop may make any number of trips, so each carry depends on all that it does in some trip.
"""

import math
from collections.abc import Callable, Container, Mapping, Sequence

import numpy as np

from tensorplay.graph.dtypes import INT64, Array, is_inexact
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors, with_bodies
from tensorplay.registry.views import Loop, Scan, Stack
from tensorplay.sparse.facts import Facts, facts_for, merged_shape, reduced, unknown
from tensorplay.sparse.sets import FIXED, Sets

# Visiting this many nodes takes a fraction of a second.
_MOST_VISITS = 5000

# From the facts of the body's parameters to those of its results.
Trip = Callable[[Sequence[Facts]], list[Facts]]


def through_loop(
    sets: Sets, loop: Loop, facts: Mapping[Tensor, Facts], read: Container[Tensor], trip: Trip
) -> list[Facts]:
    """The facts of a loop's outputs. Those of a stack that nothing reads are not worked out."""
    carries = [facts[carry.initial] for carry in loop.carries]
    sequences = [facts[sequence.source] for sequence in loop.sequences]
    stacks = [stack for stack in loop.stacks if stack.output in read]
    length = loop.length if isinstance(loop, Scan) and loop.bound is None else None
    if not (isinstance(loop, Scan) and isinstance(length, int)):
        found = _any_number_of_trips(sets, loop, carries, sequences, stacks, trip)
    elif not length:
        found = [*carries, *(unknown(stack.output) for stack in stacks)]
    else:
        is_short = length * sum(1 for _ in with_bodies(loop.body.nodes)) <= _MOST_VISITS
        follow = _trip_by_trip if is_short or _trips_differ(loop, facts) else _by_summary
        found = follow(sets, loop, range(length), carries, sequences, stacks, trip)
    outputs = [*(carry.output for carry in loop.carries), *(stack.output for stack in stacks)]
    by_output = dict(zip(outputs, found, strict=True))
    return [by_output.get(y) or unknown(y) for y in loop.node.outputs]


def _trips_differ(scan: Scan, facts: Mapping[Tensor, Facts]) -> bool:
    """Whether some index or condition comes from a counter, or from a constant sequence."""
    known = {s.parameter for s in scan.sequences if facts[s.source].value is not None}
    known |= {
        carry.parameter
        for carry in scan.carries
        if facts[carry.initial].value is not None and not is_inexact(carry.initial.dtype)
    }
    selectors = [
        x
        for node in scan.body.nodes
        if node.op != "cast" and any(is_inexact(y.dtype) for y in node.outputs)
        for x in node.inputs
        if not is_inexact(x.dtype)
    ]
    behind = ancestors(selectors, cut=set(scan.captures))
    return any(node.outputs[0] in known for node in behind)


def _any_number_of_trips(
    sets: Sets,
    loop: Loop,
    carries: list[Facts],
    sequences: list[Facts],
    stacks: list[Stack],
    trip: Trip,
) -> list[Facts]:
    """Each element of a carry is a hub, for its first value and for what the body makes of it."""
    hubs = [_fresh(sets, carry.parameter) for carry in loop.carries]
    rows = [
        facts_for(sets, sequence.parameter, Facts(reduced(sets, each.names, [0])))
        for sequence, each in zip(loop.sequences, sequences, strict=True)
    ]
    results = trip([*hubs, *rows])
    for carry, hub, *sources in zip(loop.carries, hubs, carries, results, strict=False):
        for source in sources if is_inexact(carry.parameter.dtype) else ():
            sets.include(hub.names, facts_for(sets, carry.parameter, source).names)
    return [*hubs, *(Facts(results[stack.output.position].names) for stack in stacks)]


def _fresh(sets: Sets, x: Tensor) -> Facts:
    return Facts(sets.atoms(merged_shape(x))) if is_inexact(x.dtype) else unknown(x)


def _trip_by_trip(
    sets: Sets,
    scan: Scan,
    trips: range,
    carries: list[Facts],
    sequences: list[Facts],
    stacks: list[Stack],
    trip: Trip,
) -> list[Facts]:
    rows: dict[int, list[Facts]] = {}
    for i in reversed(trips) if scan.reverse else trips:
        pairs = zip(scan.body.parameters, [*carries, *(_row(s, i) for s in sequences)], strict=True)
        results = trip([facts_for(sets, *pair) for pair in pairs])
        carries, rows[i] = results[: len(carries)], [results[s.output.position] for s in stacks]
    return [*carries, *map(_stacked, zip(*map(rows.__getitem__, trips), strict=True))]


def _row(sequence: Facts, i: int) -> Facts:
    names, value = sequence
    return Facts(names[min(i, len(names) - 1), ...], None if value is None else value[i, ...])


def _stacked(rows: Sequence[Facts]) -> Facts:
    values = [row.value for row in rows if row.value is not None]
    names = np.stack([row.names for row in rows])
    return Facts(names, np.stack(values) if len(values) == len(rows) else None)


def _by_summary(
    sets: Sets,
    scan: Scan,
    trips: range,
    carries: list[Facts],
    sequences: list[Facts],
    stacks: list[Stack],
    trip: Trip,
) -> list[Facts]:
    """The body is visited with an atom for each element of its parameters, to be substituted."""
    first = len(sets)
    parameters = [Facts(sets.atoms(merged_shape(x))) for x in scan.body.parameters]
    atoms = range(first, len(sets))
    results = trip(parameters)
    shapes = [each.names.shape for each in parameters[: len(carries)]]

    def flat(parts: Sequence[Facts]) -> Array:
        pairs = zip(scan.carries, parts, strict=False)
        return _side_by_side([facts_for(sets, c.parameter, f).names[None] for c, f in pairs], 1)

    state, advance = flat(carries), _substitution(sets, flat(results)[0], atoms)
    before = np.zeros((len(trips), state.size), INT64)
    arguments = _side_by_side([before, *(each.names for each in sequences)], len(trips))
    for i in () if not state.size else reversed(trips) if scan.reverse else trips:
        arguments[i, : state.size] = state
        state = advance(arguments[i : i + 1])
    bounds = np.cumsum([math.prod(shape) for shape in shapes], dtype=INT64)
    parts = zip(np.split(state[0], bounds), shapes, strict=False)
    found = [Facts(part.reshape(shape)) for part, shape in parts]
    for row in (results[stack.output.position].names for stack in stacks):
        names = _substitution(sets, row.ravel(), atoms)(arguments)
        found.append(Facts(names.reshape(len(trips), *row.shape)))
    return found


def _side_by_side(parts: Sequence[Array], count: int) -> Array:
    """A matrix of `count` rows, with a column for each element of each part's rows."""
    flat = (part.reshape(len(part), math.prod(part.shape[1:])) for part in parts)
    whole = [np.broadcast_to(part, (count, part.shape[1])) for part in flat]
    return np.concatenate([np.zeros((count, 0), INT64), *whole], axis=1)


def _substitution(sets: Sets, names: Array, atoms: range) -> Callable[[Array], Array]:
    """A function that gives these sets for each row of names that stand in for the atoms."""
    owners, members = (
        each.astype(INT64) for each in sets.expanded(names, atoms.stop)[:, : atoms.stop].nonzero()
    )
    is_replaced = members >= atoms.start
    replaced = members[is_replaced] - atoms.start

    def substituted(arguments: Array) -> Array:
        rows = np.repeat(members[:, None], len(arguments), axis=1)
        rows[is_replaced] = arguments[:, replaced].T
        return np.maximum(sets.union_of_rows(owners, rows, len(names)).T, FIXED)

    return substituted
