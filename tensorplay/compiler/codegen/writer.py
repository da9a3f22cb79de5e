"""What every schedule does: split a space into tasks, loop over axes, and evaluate terms."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeAlias

from tensorplay.compiler.kernel_ir.arithmetic import elementwise
from tensorplay.compiler.kernel_ir.builder import LANE, Builder, Number
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import Access, Axis, Formula, Term, Write, dependencies
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, atom, polynomial, product
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.traversal import post_order

# The widest vector that OpenCL has.
MAX_LANES = 16

Range: TypeAlias = tuple[Polynomial, Polynomial]
State: TypeAlias = Sequence[Number]
Visit: TypeAlias = Callable[["Point", State], State | None]


@dataclass(frozen=True)
class Point:
    """A point of the formula's space, or with several lanes, consecutive ones along an axis."""

    coordinates: Mapping[int, Polynomial] = field(default_factory=dict)
    lanes: int = 1
    # In the last, partial vector of a loop: the lanes that are inside the space.
    active: Number | None = None
    # An axis's term, and a coordinate at which each test of a seam along it has the same answer.
    alike: tuple[int, int] | None = None

    def at(self, axis: Axis, coordinate: Polynomial) -> Point:
        """The point with one more coordinate."""
        return replace(self, coordinates={**self.coordinates, axis.term: coordinate})


class KernelWriter:
    """A kernel under construction for one formula."""

    def __init__(self, formula: Formula, target: Target, work_group: int = 1) -> None:
        self.formula, self.target, self.work_group = formula, target, work_group
        self.code = Builder(formula.buffers)
        # Being first, these registers have the numbers of the sizes' positions.
        self._sizes = [self.code.register(INT64) for _ in range(formula.size_count)]
        self._task = self.code.register(INT64)
        self.item = self.code.register(INT64)
        self._grid: list[tuple[Polynomial, int]] = []

    def extent(self, axis: Axis) -> Polynomial:
        """The axis's extent in registers."""
        return axis.extent.substituted(lambda term: atom(self.formula.terms[term].detail))

    def distribute(self, blocks: Sequence[tuple[Axis, int]]) -> list[Range]:
        """Make a task of each block of these axes, and give this task's range along each."""
        self._grid = [(self.extent(axis), block) for axis, block in blocks]
        rest, ranges = self._task.index, []
        for position, (extent, block) in reversed(list(enumerate(self._grid))):
            count = self.code.quotient(extent + (block - 1), block)
            outer = self.code.quotient(rest, count) if position else ZERO
            start = ZERO if count == ONE else (rest - outer * count) * block
            rest = outer
            ranges.append((start, self.block_end(start, block, extent)))
        return ranges[::-1]

    def task_for_each(self, axes: Sequence[Axis]) -> Point:
        """Make a task of each point of these axes, and give this task's."""
        ranges = self.distribute([(axis, 1) for axis in axes])
        return Point({axis.term: start for axis, (start, _) in zip(axes, ranges, strict=True)})

    def part_length(self, axis: Axis, parts: Axis, unit: int = 1) -> Polynomial:
        """The least multiple of `unit` for which so many parts cover an axis."""
        per_round = self.extent(parts) * unit
        return self.code.quotient(self.extent(axis) + per_round - 1, per_round) * unit

    def share(self, axis: Axis, point: Point, parts: Axis, unit: int = 1) -> Range:
        """The range of an axis that is a point's part. The last ones may start after they stop."""
        length = self.part_length(axis, parts, unit)
        start = point.coordinates[parts.term] * length
        return start, self.code.smaller(start + length, self.extent(axis))

    def flat(self, point: Point, axes: Sequence[Axis]) -> Polynomial:
        """A point's position among those of some axes, in row-major order."""
        position = ZERO
        for axis in axes:
            position = position * self.extent(axis) + point.coordinates[axis.term]
        return position

    def unflat(self, point: Point, axes: Sequence[Axis], position: Polynomial) -> Point:
        """The point with coordinates along these axes, for which `flat` gives that position."""
        for axis in axes[:0:-1]:
            position, coordinate = self.code.divided(position, self.extent(axis))
            point = point.at(axis, coordinate)
        return point.at(axes[0], position)

    def block_end(self, start: Polynomial, block: int, stop: Polynomial) -> Polynomial:
        """The end of a block that starts at a multiple of its length, and is cut off at `stop`."""
        return start + block if is_multiple(stop, block) else self.code.smaller(start + block, stop)

    def walk(
        self,
        point: Point,
        axis: Axis,
        bounds: Range,
        lanes: int,
        visit: Visit,
        state: State = (),
        padded_stop: Polynomial | None = None,
    ) -> State:
        """Visit a range of an axis, `lanes` points at a time. It starts at a multiple of that.

        With `padded_stop`, partial vectors go on to there, even if none of their lanes is active.
        """
        code, (start, stop) = self.code, bounds
        if lanes == 1:
            return code.loop(start, stop, 1, state, lambda i, now: visit(point.at(axis, i), now))

        def vectors(is_partial: bool) -> Callable[[Polynomial, State], State | None]:
            def body(first: Polynomial, now: State) -> State | None:
                coordinates = {**point.coordinates, axis.term: first + atom(LANE)}
                active = code.first_lanes(stop - first, lanes) if is_partial else None
                return visit(Point(coordinates, lanes, active), now)

            return body

        is_whole = is_multiple(self.extent(axis), lanes) and padded_stop is None
        whole_stop = stop if is_whole else start + code.quotient(stop - start, lanes) * lanes
        state = code.loop(start, whole_stop, lanes, state, vectors(False))
        return code.loop(whole_stop, padded_stop or stop, lanes, state, vectors(True))

    def finish(self, operations_per_point: int) -> Kernel:
        """The kernel."""
        code = self.code
        cost = product(map(self.extent, self.formula.axes)) * operations_per_point
        sizes = tuple(size.register for size in self._sizes)
        return Kernel(
            self.formula.buffers,
            tuple(code.arrays),
            sizes,
            self._task.register,
            tuple(code.body),
            tuple(self._grid),
            cost,
            self.work_group,
            self.item.register,
        )


class Evaluation:
    """The formula's terms at one point. `known` starts with those that a schedule has combined."""

    def __init__(
        self,
        writer: KernelWriter,
        point: Point,
        known: Iterable[tuple[int, Number]] = (),
        loads: dict[object, Number] | None = None,
    ) -> None:
        self.known = dict(known)
        # Evaluations with no store between them may share what they have loaded.
        self._loads = {} if loads is None else loads
        self._writer, self._point, self._terms = writer, point, writer.formula.terms

    def value(self, root: int) -> Number:
        """One term's value."""
        for number in post_order([root], self._unknown_dependencies):
            if number not in self.known and not self._is_coordinate(number):
                self.known[number] = self._compute(number)
        return self.known[root]

    def write(self, writes: Sequence[Write]) -> None:
        """Do the stores. Every load comes before them, so that a kernel can work in place."""
        pending = [
            (w.access.buffer, self.value(w.value), *self._resolved(w.access)) for w in writes
        ]
        for buffer, value, index, mask in pending:
            self._writer.code.store(buffer, index, value, self._point.lanes, mask)

    def _is_coordinate(self, number: int) -> bool:
        term = self._terms[number]
        return term.op in ("axis", "size")

    def _unknown_dependencies(self, number: int) -> list[int]:
        term = self._terms[number]
        if number in self.known or self._gap(term) is not None:
            return []
        return dependencies(term) if (chosen := self._chosen(term)) is None else [chosen]

    def _gap(self, term: Term) -> Polynomial | None:
        """For `a < b` of two indices that are made of coordinates alone, `b - a`."""
        sides = [self._terms[number] for number in term.operands]
        if term.op != "less" or any(side.op != "index" for side in sides):
            return None
        gap: Polynomial = sides[1].detail - sides[0].detail
        alike = self._point.alike
        if alike and gap.atoms == [alike[0]] and gap.stride(alike[0]).constant in (1, -1):
            return polynomial(gap.evaluated(lambda _: alike[1]))
        return self.index(gap) if all(map(self._is_coordinate, gap.atoms)) else None

    def _chosen(self, term: Term) -> int | None:
        """The operand that a selection takes, if its place alone tells."""
        gap = self._gap(self._terms[term.operands[0]]) if term.op == "where" else None
        if gap is None or gap.constant is None:
            return None
        return term.operands[1 if gap.constant > 0 else 2]

    def _meaning(self, number: int) -> Polynomial:
        term = self._terms[number]
        if term.op == "axis":
            return self._point.coordinates[number]
        if term.op == "index":
            return self.index(term.detail)
        return atom(term.detail) if term.op == "size" else self.value(number).index

    def index(self, index: Polynomial) -> Polynomial:
        """A polynomial of the formula's terms, as one of registers."""
        return index.substituted(self._meaning)

    def _is_true(self, number: int) -> bool:
        gap = self._gap(self._terms[number])
        return gap is not None and (gap.constant or 0) > 0

    def _resolved(self, access: Access) -> tuple[Polynomial, Number | None]:
        mask = self._point.active
        if access.mask is not None and not self._is_true(access.mask):
            mask = self.value(access.mask) if mask is None else mask & self.value(access.mask)
        return self.index(access.address), mask

    def _compute(self, number: int) -> Number:
        term, code, lanes = self._terms[number], self._writer.code, self._point.lanes
        if term.op == "literal":
            return code.emit("literal", term.dtype, 1, detail=term.detail)
        if term.op == "index":
            return code.evaluate(self.index(term.detail), lanes)
        if term.op == "load":
            index, mask = self._resolved(term.detail)
            key, is_wild = (term.detail.buffer, index, mask), mask is not self._point.active
            if key not in self._loads:
                self._loads[key] = code.load(term.detail.buffer, index, lanes, mask, is_wild)
            return self._loads[key]
        if (gap := self._gap(term)) is not None:
            return code.is_positive(gap, lanes)
        if (chosen := self._chosen(term)) is not None:
            return self.value(chosen)
        operands = [self.known[operand] for operand in term.operands]
        return elementwise(term.op, operands, term.dtype, self._writer.target)


def lanes_for(formula: Formula, extent: Polynomial, target: Target, registers: int = 2) -> int:
    """How many points to compute at once along an axis. Two registers' worth hides latency."""
    terms = [formula.terms[number] for number in formula.needed()]
    data = [term.dtype for term in terms if term.dtype.kind == "f"] or formula.buffers
    width = max(4, *(dtype.itemsize for dtype in data))
    return lanes_within(registers * target.vector_bytes // width, extent.constant)


def lanes_within(wanted: int, extent: int | str | None = None) -> int:
    """`wanted`, a power of two or 0, cut down to MAX_LANES and to what a known extent needs."""
    lanes = min(max(wanted, 1), MAX_LANES)
    while isinstance(extent, int) and 0 < 2 * extent <= lanes:
        lanes //= 2
    return lanes


def flattened(axes: Sequence[Axis]) -> Axis:
    """One axis through all the points of several. It takes the last one's term."""
    return axes[-1]._replace(extent=product(axis.extent for axis in axes))


def is_multiple(extent: Polynomial, unit: int) -> bool:
    """Whether `unit` divides the extent, whatever its atoms are."""
    return all(factor % unit == 0 for _, factor in extent.terms)
