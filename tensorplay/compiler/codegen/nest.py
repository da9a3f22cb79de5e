"""The schedule for everything but matrix products.

Tasks divide the parallel axes, loops run over the serial ones, and the axis with the most
contiguous loads is vectorised.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from tensorplay.compiler.codegen.accumulators import Accumulators
from tensorplay.compiler.codegen.pairs import is_map_of_pairs, map_of_pairs
from tensorplay.compiler.codegen.seams import stretches
from tensorplay.compiler.codegen.streams import (
    half_loads,
    prefetch_ahead,
    prefetch_halves,
    streamed_loads,
)
from tensorplay.compiler.codegen.vector_axis import element_count, loads_of, vector_axis
from tensorplay.compiler.codegen.writer import (
    Evaluation,
    KernelWriter,
    Point,
    Range,
    State,
)
from tensorplay.compiler.kernel_ir.builder import LANE, Number
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import Axis, Formula, nominal
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, atom, polynomial, product
from tensorplay.compiler.target import Target
from tensorplay.compiler.traits import CONTRACTIONS, CUMULATIVES, REDUCTIONS

# Adding this many floats in a row loses only a few units in the last place.
_SUM_BLOCK = 32
_VECTORS_PER_TASK, _FEWEST_SHORT_ROWS = 64, 8
_VECTORS_PER_UPDATE = 4
# The rows of a transpose's tile; and the fewest elements that leave the cache without tiles.
_TILE_ROWS, _SMALLEST_TILED = 16, 2**14
# A matrix's columns are reduced in about this many strips, of at most so many vectors.
_STRIPS, _WIDEST_STRIP = 8, 64
# From memory, long runs of a row come fastest. So strips are wider, and each part has so many rows.
_SMALLEST_STREAMED, _WIDEST_SPLIT_STRIP, _FEWEST_ROWS = 2**22, 320, 128
# A processor fetches ahead in only so many rows at once.
_STRIP_ROWS = 8
# A part of a split reduction covers at least this many vectors.
_SMALLEST_PART = 512


class Split(NamedTuple):
    """A serial axis that is divided among tasks. The parallel axis `parts` numbers the shares."""

    serial: Axis
    parts: Axis


def vector_nest(formula: Formula, target: Target, split: Split | None = None) -> Kernel:
    """The kernel for a formula."""
    if is_map_of_pairs(formula):
        return map_of_pairs(formula, target)
    schedule = Nest
    if len(formula.writes) > 1 and is_scatter(formula):  # Only a compensated one has two.
        schedule = _ScatterByRows
    elif _strip_vectors(formula, target) > 1:
        schedule = _ColumnStrips
    return schedule(formula, target, split).build()


def _strip_vectors(formula: Formula, target: Target) -> int:
    """How many vectors wide a task's strip is, if the formula reduces a large matrix's columns."""
    serial = [axis for axis in formula.axes if axis.is_serial]
    if len(serial) != 1 or not any(formula.terms[n].op in REDUCTIONS for n in formula.needed()):
        return 1
    axis, lanes = vector_axis(formula, target)
    rows = nominal(serial[0].extent)
    if axis is None or axis.is_serial or rows <= _SUM_BLOCK:
        return 1
    columns = nominal(axis.extent)
    if _is_out_of_cache(formula):
        vectors = -(-columns // lanes)
        return -(-vectors // -(-vectors // _WIDEST_SPLIT_STRIP))
    is_large = rows * columns >= 4 * _SMALLEST_TILED
    return min(columns // lanes // _STRIPS, _WIDEST_STRIP) if is_large else 1


def _is_out_of_cache(formula: Formula) -> bool:
    """Whether a reduction is so large that its tasks had better share out rows than columns."""
    length = product(axis.extent for axis in formula.axes if axis.is_serial).constant
    points = product(axis.extent for axis in formula.axes).constant
    if half_loads(formula):
        # A 16-bit matrix is one of a large model's many, and so comes from memory at any size.
        return (length or 0) >= 2 * _FEWEST_ROWS and (points or 0) >= 4 * _SMALLEST_TILED
    return (length or 0) >= _STRIPS * _FEWEST_ROWS and (points or 0) >= _SMALLEST_STREAMED


def _transposed_axis(formula: Formula, vector: Axis) -> Axis | None:
    """In a map, another axis along which a large operand is contiguous."""
    if any(axis.is_serial for axis in formula.axes):
        return None
    for load in loads_of(formula):
        stride = load.address.stride(vector.term)
        if nominal(stride) >= _TILE_ROWS and element_count(formula, load) >= _SMALLEST_TILED:
            steps = {a: load.address.stride(a.term).constant for a in formula.axes}
            return next((a for a, step in steps.items() if step in (1, -1)), None)
    return None


def is_scatter(formula: Formula) -> bool:
    """Whether its serial axes are there only to keep the stores in order."""
    ops = {formula.terms[number].op for number in formula.needed()}
    return bool(formula.serial_axes) and not ops & (REDUCTIONS | CUMULATIVES | CONTRACTIONS)


def vector_parts(formula: Formula, target: Target) -> int:
    """Among how many tasks to share a reduction that has too few results to fill a device."""
    results = product(axis.extent for axis in formula.axes if not axis.is_serial).constant
    if results is None or not any(term.op in REDUCTIONS for term in formula.terms):
        return 1
    axis, lanes = vector_axis(formula, target)
    tasks = results if axis is None or axis.is_serial else -(-results // lanes)
    length = product(axis.extent for axis in formula.axes if axis.is_serial).constant
    if length is None:
        return target.parallel_tasks // tasks
    if _is_out_of_cache(formula) and (width := _strip_vectors(formula, target)) > 1:
        return min(target.parallel_tasks // -(-tasks // width), length // _FEWEST_ROWS)
    vectors = length // lanes if axis is not None and axis.is_serial else length
    return min(target.parallel_tasks // tasks, vectors // _SMALLEST_PART)


class Nest:
    """The loops of a formula. A GPU's schedules change a few of its steps."""

    def __init__(
        self, formula: Formula, target: Target, split: Split | None = None, work_group: int = 1
    ) -> None:
        self._writer, self._split = KernelWriter(formula, target, work_group), split
        self._vector, self._lanes = vector_axis(formula, target)
        self._parallel, self._serial = formula.parallel_axes, formula.serial_axes
        self._accumulators = Accumulators(self._writer, self._lanes)
        along = self._vector
        self._streamed = streamed_loads(formula, along) if along and along.is_serial else []
        extents = product(axis.extent for axis in self._serial)
        self._block = _SUM_BLOCK * self._serial_lanes * work_group
        is_long = extents.constant is None or extents.constant > self._block
        self._in_blocks = split is not None or (self._accumulators.has_float_sums and is_long)

    @property
    def _serial_lanes(self) -> int:
        return self._lanes if self._vector in self._serial else 1

    def build(self) -> Kernel:
        """The kernel."""
        writer, vector = self._writer, self._vector
        across = None if vector is None else _transposed_axis(writer.formula, vector)
        blocks = {across: _TILE_ROWS} if across else self._short_rows()
        point, ranges = self._task(blocks | {vector: self._lanes * self._task_vectors()})

        def tile(at: Point, _: State) -> None:
            """Going across at once uses the whole of each cache line that a lane has fetched."""
            assert across is not None
            writer.walk(at, across, ranges[across], 1, self._at_point)

        def row(at: Point, _: State) -> None:
            if vector is not None and not self._serial and not across:
                self._map(at, vector, ranges[vector])
            elif vector is not None and vector in ranges:
                visit = tile if across else self._at_point
                writer.walk(at, vector, ranges[vector], self._lanes, visit)
            else:
                self._at_point(at, ())

        if not across and (rows := next(iter(blocks), None)):
            writer.walk(point, rows, ranges[rows], 1, row)
        else:
            row(point, ())
        return writer.finish(len(writer.formula.needed()))

    def _short_rows(self) -> dict[Axis | None, int]:
        """How many rows a task takes, where finding one would cost as much as its few vectors."""
        if len(self._parallel) < 2 or self._vector != self._parallel[-1]:
            return {}
        *_, rows, vector = self._parallel
        length = nominal(product(axis.extent for axis in self._serial))
        count = _VECTORS_PER_TASK // (-(-nominal(vector.extent) // self._lanes) * length)
        is_large = nominal(product(axis.extent for axis in self._parallel)) >= 4 * _SMALLEST_TILED
        return {rows: count} if is_large and count >= _FEWEST_SHORT_ROWS else {}

    def _map(self, point: Point, axis: Axis, bounds: Range) -> None:
        """A task's part of a row: each stretch between seams by code of its own, and the rest."""
        writer, code, lanes, (start, stop) = self._writer, self._writer.code, self._lanes, bounds
        points = nominal(product(each.extent for each in self._parallel))
        found = stretches(writer.formula, axis, lanes, points)

        def elsewhere(at: Point, _: State) -> None:
            first = code.evaluate(at.coordinates[axis.term] - atom(LANE))
            outside = ((first < each.start) | (first >= each.stop) for each in found)
            code.only_if(reduce(Number.__and__, outside), lambda: self._at_point(at, ()))

        def within(stretch: range) -> None:
            def visit(first: Polynomial, _: State) -> None:
                inside = Point(point.coordinates, lanes, alike=(axis.term, stretch.start))
                self._at_point(inside.at(axis, first + atom(LANE)), ())

            low = start + stretch.start - code.smaller(start, polynomial(stretch.start))
            code.loop(low, code.smaller(stop, polynomial(stretch.stop)), lanes, (), visit)

        for stretch in found:
            within(stretch)
        writer.walk(point, axis, bounds, lanes, elsewhere if found else self._at_point)

    def _task_vectors(self) -> int:
        """How many vectors a task takes, so that starting it costs little beside them."""
        length = nominal(product(axis.extent for axis in self._serial))
        if not self._serial or is_scatter(self._writer.formula):
            return 1 if self._serial else _VECTORS_PER_TASK
        vectors = nominal(product(axis.extent for axis in self._parallel)) // self._lanes
        most = vectors // self._writer.target.parallel_tasks
        return max(min(_VECTORS_PER_TASK // length, most), 1)

    def _task(self, blocks: Mapping[Axis | None, int]) -> tuple[Point, dict[Axis, Range]]:
        """A task's first point and its ranges: a block of these axes, and one place of others."""
        found = self._writer.distribute([(axis, blocks.get(axis, 1)) for axis in self._parallel])
        ranges = dict(zip(self._parallel, found, strict=True))
        return Point({axis.term: start for axis, (start, _) in ranges.items()}), ranges

    def _at_point(self, point: Point, _: State) -> None:
        """For one point of the parallel axes: the serial loops, and then the epilogue."""
        state = self._serial_loops(point, self._accumulators.initial(self._in_blocks), self._serial)
        self._epilogue(point, self._accumulators.results(state, self._serial_lanes > 1))

    def _epilogue(self, point: Point, results: Sequence[tuple[int, Number]]) -> None:
        writes = [write for write in self._writer.formula.writes if write.is_final]
        Evaluation(self._writer, point, results).write(writes)

    def _serial_loops(self, point: Point, state: State, axes: Sequence[Axis]) -> State:
        writer = self._writer
        if not axes:
            return self._visit(point, state)
        axis, *inner = axes
        start, stop = bounds = self._bounds(axis, point)
        if inner:
            return writer.walk(
                point, axis, bounds, 1, lambda at, now: self._serial_loops(at, now, inner), state
            )
        if not self._in_blocks:
            return self._sweep(point, axis, bounds, state)

        def block(first: Polynomial, now: State) -> State:
            within = (first, writer.code.smaller(first + self._block, stop))
            partial = self._sweep(point, axis, within, self._accumulators.initial())
            return self._accumulators.absorb(now, partial)

        return writer.code.loop(start, stop, self._block, state, block)

    def _sweep(self, point: Point, axis: Axis, bounds: Range, state: State) -> State:
        return self._writer.walk(point, axis, bounds, self._serial_lanes, self._visit, state)

    def _bounds(self, axis: Axis, point: Point) -> Range:
        if self._split is None or axis != self._split.serial:
            return ZERO, self._writer.extent(axis)
        unit = self._lanes if axis == self._vector else 1
        return self._writer.share(axis, point, self._split.parts, unit)

    def _visit(self, point: Point, state: State) -> State:
        writer = self._writer
        here = Evaluation(writer, point)
        for load in self._streamed:
            prefetch_ahead(here, writer, load)
        is_first = None
        if any(term.op == "linear_recurrence" for term in writer.formula.terms):
            is_first = writer.code.evaluate(point.coordinates[self._serial[0].term]).equals(0)
        tail = point.active if self._serial_lanes > 1 else None
        following = self._accumulators.step(state, here, tail, is_first)
        here.write([write for write in writer.formula.writes if not write.is_final])
        return following


class _ScatterByRows(Nest):
    """A compensated scatter, in which a task updates several vectors of a row at a time.

    Each visit to a row is a cache miss, and the loop's body is too long for the processor to
    overlap many misses. So the time is proportional to the number of visits.
    """

    def build(self) -> Kernel:
        writer, vector = self._writer, self._vector
        if vector is None:
            return super().build()
        point, ranges = self._task({vector: self._lanes * _VECTORS_PER_UPDATE})
        self._columns = ranges[vector]
        self._at_point(point, ())
        return writer.finish(len(writer.formula.needed()))

    def _visit(self, point: Point, state: State) -> State:
        if self._vector is None:
            return super()._visit(point, state)
        return self._writer.walk(point, self._vector, self._columns, self._lanes, super()._visit)


class _ColumnStrips(Nest):
    """A task reduces a wide strip of columns, a block of rows at a time, into arrays.

    Walking one vector down all the rows would use only a line of each page that it touches.
    """

    def build(self) -> Kernel:
        writer, vector, lanes, (rows,) = self._writer, self._vector, self._lanes, self._serial
        assert vector is not None
        code, accumulators = writer.code, self._accumulators
        width = lanes * _strip_vectors(writer.formula, writer.target)
        corner, ranges = self._task({vector: width})
        initial = accumulators.initial(with_errors=True)
        arrays = [code.array(width, each.dtype) for each in initial]

        def place(point: Point) -> Polynomial:
            return point.coordinates[vector.term] - ranges[vector][0]

        def get(point: Point) -> State:
            return [code.load(array, place(point), lanes) for array in arrays]

        def put(point: Point, state: State) -> None:
            for array, value in zip(arrays, state, strict=True):
                code.store(array, place(point), value, lanes)

        def each_vector(visit: Callable[[Point], None]) -> None:
            writer.walk(corner, vector, ranges[vector], lanes, lambda point, _: visit(point))

        def block(first: Polynomial, _: State) -> None:
            within = (first, code.smaller(first + _STRIP_ROWS, stop))

            def add(point: Point) -> None:
                partial = self._sweep(point, rows, within, accumulators.initial())
                put(point, accumulators.absorb(get(point), partial))

            each_vector(add)

        start, stop = self._bounds(rows, corner)
        each_vector(lambda point: put(point, initial))
        code.loop(start, stop, _STRIP_ROWS, (), block)
        each_vector(lambda point: self._epilogue(point, accumulators.results(get(point), False)))
        return writer.finish(len(writer.formula.needed()))

    def _visit(self, point: Point, state: State) -> State:
        (rows,) = self._serial
        prefetch_halves(self._writer, point.at(rows, point.coordinates[rows.term] + _STRIP_ROWS))
        return super()._visit(point, state)
