"""A run is a few consecutive points along an axis, whose elements one work-item moves as a vector.

A GPU loads or stores up to 16 bytes in one instruction, if their address is a multiple of that. The
arithmetic between stays scalar, so its bits do not depend on the length of a run.
"""

from collections.abc import Iterable, Sequence

from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point, is_multiple
from tensorplay.compiler.loop_ir.formula import Access, Axis, Formula, Write, dependencies
from tensorplay.compiler.loop_ir.polynomial import atom
from tensorplay.compiler.traits import CONTRACTIONS
from tensorplay.graph.traversal import post_order

VECTOR_BYTES = 16


class Runs:
    """The runs of `length` points that start at its multiples, for the terms that `roots` need."""

    def __init__(self, formula: Formula, axis: Axis, roots: Sequence[int], length: int) -> None:
        self.length, self._axis = length, axis

        def inputs(number: int) -> list[int]:
            term = formula.terms[number]
            return [] if term.op in CONTRACTIONS else dependencies(term)

        # Where the axis is a reshape of several, the outer ones stay the same within a segment.
        steady: set[int] = set()
        for root in roots:
            quotients, segment = formula.segments(axis, root)
            steady.update(quotients if segment % length == 0 else ())
        self._varying, needed = {axis.term}, list(post_order(roots, inputs))
        for number in needed:
            is_product = formula.terms[number].op in CONTRACTIONS
            if is_product or (number not in steady and self._varying.intersection(inputs(number))):
                self._varying.add(number)
        # The loads that are one vector for each run.
        self.vector_loads = [
            number
            for number in needed
            if formula.terms[number].op == "load" and self.is_vector(formula.terms[number].detail)
        ]

    def is_vector(self, access: Access) -> bool:
        """Whether each run's elements are neighbours, aligned, and all masked alike."""
        rest = access.address - atom(self._axis.term)
        return (
            self.length > 1
            and is_multiple(self._axis.extent, self.length)
            and is_multiple(rest, self.length)
            and self._varying.isdisjoint([*rest.atoms, access.mask])
        )

    def evaluations(self, writer: KernelWriter, start: Point) -> list[Evaluation]:
        """One for each point of the run from `start`, with the vectors already loaded."""
        code, first = writer.code, Evaluation(writer, start)
        vectors = {}
        for number in self.vector_loads:
            access = writer.formula.terms[number].detail
            position = code.evaluate(first.index(access.address))
            if access.mask is not None:  # Every buffer is padded to a vector's size at least.
                position = first.value(access.mask).select(position, 0)
            vectors[number] = code.load_aligned(access.buffer, position.index, self.length)
        shared = [pair for pair in first.known.items() if pair[0] not in self._varying]

        def evaluation(lane: int) -> Evaluation:
            point = start.at(self._axis, start.coordinates[self._axis.term] + lane)
            loaded = [(number, vector.lane(lane)) for number, vector in vectors.items()]
            return Evaluation(writer, point, [*shared, *loaded])

        return list(map(evaluation, range(self.length)))


def loaded_runs(formula: Formula, axis: Axis, root: int, longest: int) -> Runs:
    """The longest runs in which `root` loads a vector; or else single points."""
    options = (Runs(formula, axis, [root], length) for length in _halving(longest))
    return next(runs for runs in options if runs.vector_loads or runs.length == 1)


def stored_runs(formula: Formula, axis: Axis, longest: int) -> Runs:
    """The longest runs in which every store is of a vector; or else single points."""
    accesses = [write.access for write in formula.writes]
    roots = [write.value for write in formula.writes]
    roots += [number for access in accesses for number in access.address.atoms]
    options = (Runs(formula, axis, roots, length) for length in _halving(longest))
    return next(
        runs
        for runs in options
        if runs.length == 1 or all(each.mask is None and runs.is_vector(each) for each in accesses)
    )


def write_run(writer: KernelWriter, run: Sequence[Evaluation], writes: Sequence[Write]) -> None:
    """Do the stores of one of the `stored_runs`, after all their loads."""
    if len(run) == 1:
        run[0].write(writes)
        return
    pending = [
        (write, writer.code.vector([here.value(write.value) for here in run])) for write in writes
    ]
    for write, vector in pending:
        writer.code.store_aligned(write.access.buffer, run[0].index(write.access.address), vector)


def _halving(power_of_two: int) -> Iterable[int]:
    return (power_of_two >> shift for shift in range(power_of_two.bit_length()))
