"""The schedule for sums of sliding windows times weights, as in a depthwise convolution.

Vectors run along the channels. A tile of neighbouring results is accumulated in registers, a few
taps at a time (unroll-and-jam), so a pixel or a weight that several of them use is loaded once.
"""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from tensorplay.compiler.codegen.cpu.borders import Border
from tensorplay.compiler.codegen.nest import Nest, Split
from tensorplay.compiler.codegen.vector_axis import loads_of, vector_axis
from tensorplay.compiler.codegen.writer import (
    Evaluation,
    KernelWriter,
    Point,
    Range,
    State,
    lanes_for,
)
from tensorplay.compiler.kernel_ir.builder import LANE, Number
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import Access, Axis, Formula, nominal
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, atom, product
from tensorplay.compiler.target import Target
from tensorplay.compiler.traits import REDUCTIONS

# A loop of at most this many taps is unrolled whole, and a longer one by fewer.
_MOST_UNROLLED, _UNROLLED_OF_LONG = 7, 4
# As in a matrix product, so many terms are added in a row.
_SUM_BLOCK = 256
_VECTORS_PER_TASK, _SHORTEST_TILE = 64, 5
# With fewer multiply-adds, the longer code would take more time to compile than it ever saves.
_FEWEST_POINTS = 2**11


def is_stencil(formula: Formula, target: Target) -> bool:
    """Whether all that it reduces are sums of products, in which windows overlap."""
    terms = formula.terms
    sums = [number for number in formula.needed() if terms[number].op in REDUCTIONS]
    if not sums or nominal(product(axis.extent for axis in formula.axes)) < _FEWEST_POINTS:
        return False
    if not all(write.is_final for write in formula.writes):
        return False
    for number in sums:
        if _product_in(formula, number) is None or not _overlaps(formula, number):
            return False
    axis, _ = vector_axis(formula, target)
    return axis is not None and not axis.is_serial


class _Product(NamedTuple):
    """The terms of a sum's factors, and of the condition without which it adds nothing."""

    first: int
    second: int
    condition: int | None


def _product_in(formula: Formula, total: int) -> _Product | None:
    terms, condition = formula.terms, None
    term = terms[terms[total].operands[0]]
    if term.op == "where" and (otherwise := terms[term.operands[2]]).op == "literal":
        if any(otherwise.detail):
            return None
        condition, term = term.operands[0], terms[term.operands[1]]
    if (terms[total].op, term.op, term.dtype.kind) != ("sum", "multiply", "f"):
        return None
    return _Product(term.operands[0], term.operands[1], condition)


def _overlaps(formula: Formula, total: int) -> list[tuple[Axis, Axis]]:
    """Each serial axis with a parallel one, such that steps along both cover the same addresses."""

    def reaches(load: Access, axis: Axis, other: Axis) -> bool:
        step, wanted = (abs(nominal(load.address.stride(each.term))) for each in (axis, other))
        return 0 < wanted < step * nominal(axis.extent)

    loads = loads_of(formula, [total])
    return [
        (a, b)
        for a, b in itertools.permutations(formula.axes, 2)
        if a.is_serial > b.is_serial and any(reaches(x, a, b) and reaches(x, b, a) for x in loads)
    ]


class Stencil(Nest):
    """The loops of a formula for which `is_stencil` holds."""

    def __init__(self, formula: Formula, target: Target, split: Split | None) -> None:
        super().__init__(formula, target, split)
        assert self._vector is not None
        self._channels = self._vector
        self._lanes = lanes_for(formula, self._channels.extent, target, registers=1)
        self._sums = self._accumulators.numbers
        self._products = [each for n in self._sums if (each := _product_in(formula, n))]
        self._border = Border(self._writer, self._sums)
        # The taps of a column are unrolled, for a tile that is a column too: its rows are then
        # read and written in order, which lets the processor fetch ahead.
        overlaps = _overlaps(formula, self._sums[0])
        short = (pair for pair in overlaps if nominal(pair[0].extent) <= _MOST_UNROLLED)
        taps, sliding = next(short, overlaps[-1])
        self._serial.sort(key=taps.__eq__)
        self._tile = self._tile_shape(taps, sliding)

    def build(self) -> Kernel:
        """The kernel."""
        writer, channels = self._writer, self._channels
        others = (axis for axis in self._parallel if axis != channels)
        tiles = math.prod(-(-nominal(axis.extent) // self._tile.get(axis, 1)) for axis in others)
        vectors = _VECTORS_PER_TASK if tiles >= writer.target.parallel_tasks else 1
        corner, ranges = self._task(dict([*self._tile.items(), (channels, vectors * self._lanes)]))
        for axis, length in self._tile.items():
            # The last tile moves back to end with the axis, and stores only its own results.
            if (axis.extent.constant or 0) % length:
                start = writer.code.smaller(ranges[axis][0], axis.extent - length)
                corner = corner.at(axis, start)
        length = math.prod(self._tile.values()) * self._lanes
        arrays = [writer.code.array(length, writer.formula.terms[n].dtype) for n in self._sums]

        def visit(point: Point, _: State) -> None:
            totals = iter(self._sum_along(point, self._zeros(), self._serial))
            for place, array in itertools.product(range(0, length, self._lanes), arrays):
                writer.code.store(array, atom(LANE) + place, next(totals), self._lanes)
            self._finish(point, ranges, list(self._tile), ZERO, arrays)

        writer.walk(corner, channels, ranges[channels], self._lanes, visit)
        return writer.finish(operations_per_point=2)

    def _tile_shape(self, taps: Axis, sliding: Axis) -> dict[Axis, int]:
        """Lengths along axes on which one factor stays the same. `sliding` is the windows'."""
        formula, registers = self._writer.formula, self._writer.target.vector_registers
        first, second = (set(formula.needed([factor])) for factor in self._products[0][:2])
        windows, weights = (first, second) if sliding.term in first else (second, first)

        def lengths(terms: set[int], room: int) -> dict[Axis, int]:
            axes = [a for a in self._parallel[::-1] if a.term in terms and a != self._channels]
            found = {}
            for axis in sorted(axes, key=sliding.__ne__):
                extent = nominal(axis.extent)
                found[axis] = -(-extent // -(-extent // max(room, 1)))
                room //= found[axis]
            return {axis: length for axis, length in found.items() if length > 1}

        across = lengths(weights - windows, registers // 8)
        width = math.prod(across.values()) * len(self._sums)
        # A tile much longer than a window saves few more loads, and has too many rows to fetch.
        useful = min(max(2 * nominal(taps.extent) - 1, _SHORTEST_TILE), 3 * registers // 8)
        return lengths(windows - weights, min(5 * registers // 8 // width, useful)) | across

    def _zeros(self) -> list[Number]:
        code, terms = self._writer.code, self._writer.formula.terms
        zeros = [code.literal(0, terms[n].dtype).splat(self._lanes) for n in self._sums]
        return zeros * math.prod(self._tile.values())

    def _sum_along(self, corner: Point, totals: State, axes: Sequence[Axis]) -> State:
        """The totals, after the points of these serial axes."""
        writer, (axis, *inner) = self._writer, axes
        start, stop = bounds = self._bounds(axis, corner)
        if inner:
            return writer.walk(
                corner, axis, bounds, 1, lambda at, now: self._sum_along(at, now, inner), totals
            )
        if nominal(product(each.extent for each in self._serial)) <= _SUM_BLOCK:
            return self._sweep(corner, axis, bounds, totals)

        def block(first: Polynomial, now: State) -> State:
            within = (first, writer.code.smaller(first + _SUM_BLOCK, stop))
            partial = self._sweep(corner, axis, within, self._zeros())
            return [a + b for a, b in zip(now, partial, strict=True)]

        return writer.code.loop(start, stop, _SUM_BLOCK, totals, block)

    def _sweep(self, point: Point, axis: Axis, bounds: Range, state: State) -> State:
        code, (start, stop) = self._writer.code, bounds
        length = (stop - start).constant
        count = length if length and length <= _MOST_UNROLLED else _UNROLLED_OF_LONG
        whole = start + code.quotient(stop - start, count) * count

        def taps(first: Polynomial, now: State, count: int) -> State:
            return self._add([point.at(axis, first + i) for i in range(count)], now)

        state = code.loop(start, whole, count, state, lambda i, now: taps(i, now, count))
        return code.loop(whole, stop, 1, state, lambda i, now: taps(i, now, 1))

    def _add(self, corners: Sequence[Point], totals: State) -> State:
        """The totals, after the products of the tile at each of these points."""
        points = [point for corner in corners for point in self._tile_points(corner)]

        def add(writer: KernelWriter, state: State) -> State:
            loads: dict[object, Number] = {}
            sums = list(state)
            for i, (point, term) in enumerate(itertools.product(points, self._products)):
                here, total = Evaluation(writer, point, loads=loads), sums[i % len(sums)]
                result = here.value(term.first).fma(here.value(term.second), total)
                if term.condition is not None:
                    result = here.value(term.condition).select(result, total)
                sums[i % len(sums)] = result
            return sums

        return self._border.avoided(points, totals, add)

    def _tile_points(self, corner: Point) -> list[Point]:
        """In row-major order. Past the end of an axis of unknown size, its last point repeats."""
        points = [corner]
        for axis, length in self._tile.items():
            places = [corner.coordinates[axis.term] + i for i in range(length)]
            if axis.extent.constant is None:
                last = self._writer.extent(axis) - 1
                places = [self._writer.code.smaller(place, last) for place in places]
            points = [point.at(axis, place) for point in points for place in places]
        return points

    def _finish(
        self,
        point: Point,
        ranges: dict[Axis, Range],
        axes: Sequence[Axis],
        place: Polynomial,
        arrays: Sequence[int],
    ) -> None:
        """The epilogue for the rest of the tile's axes. It is in a loop, since it may be long."""
        code = self._writer.code
        if not axes:
            index = place * self._lanes + atom(LANE)
            totals = [code.load(array, index, self._lanes) for array in arrays]
            self._epilogue(point, list(zip(self._sums, totals, strict=True)))
            return
        axis, *inner = axes
        origin = place * self._tile[axis] - point.coordinates[axis.term]

        def visit(i: Polynomial, _: State) -> None:
            self._finish(point.at(axis, i), ranges, inner, origin + i, arrays)

        code.loop(*ranges[axis], 1, (), visit)
