"""A GPU's tiled schedule for matrix products.

A square work-group owns a tile of the result. For each slab (a range of the contracted axis) its
items evaluate the operands into local memory, fused producers included, and then each accumulates
its own small grid of results in registers. An item's rows and columns come in runs, which it reads
as vectors, and its neighbours have the runs between, so they read different banks and write
neighbouring elements. The epilogue (the fused consumers) runs on the registers.

Each result is summed by one item, in an order that only `_SLAB` and `_BLOCK` decide. So every shape
of tile gives the same bits, and the device is free to choose among them.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from tensorplay.compiler.codegen.gpu.runs import VECTOR_BYTES, loaded_runs, stored_runs, write_run
from tensorplay.compiler.codegen.writer import KernelWriter, Point, State, is_multiple
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import Axis, Formula, nominal
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, polynomial
from tensorplay.compiler.target import Target

_SLAB = 16
# Sums start afresh this often, or a deep product's rounding would grow with its depth.
_BLOCK = 128
# An item holds each result twice, as a block's sum and as the total. More would spill registers.
_RESULT_BYTES = 256


class Tile(NamedTuple):
    """A work-group of `side` by `side` items, each of which has `rows` by `columns` results."""

    side: int
    rows: int
    columns: int
    # Steps of a slab in one trip of its loop, so that one's loads overlap another's arithmetic.
    # That matters where few work-groups fit in a compute unit, and others cannot hide the wait.
    unrolled: int = 1


# A larger tile loads less for each multiply-add, but leaves fewer work-groups to fill the device.
TILES = (Tile(8, 4, 4), Tile(8, 8, 4, 4), Tile(16, 4, 4, 4), Tile(16, 8, 4, 4), Tile(16, 8, 8, 4))


class _Edge(NamedTuple):
    """The rows or the columns of a tile, and the operand that varies along them."""

    axis: Axis
    operand: int
    start: Polynomial
    # This item's place among its neighbours, how many results it has, and how many make a run.
    place: Polynomial
    results: int
    run: int
    # Local memory: a line of `pitch` elements for each step of the slab.
    array: int
    pitch: int


def gpu_product(formula: Formula, target: Target, parts: Axis | None = None) -> Kernel:
    """The kernel for a formula whose last axes are a product's rows, columns and contracted axis.

    It has the smallest tile, and a variant for each other that suits the formula and the device.
    With `parts`, one of the other axes, each of its points sums over its own share of the last.
    """
    larger = (tile for tile in TILES[1:] if _suits(tile, formula, target))
    tiles = (_smallest_tile(formula, target), *larger)
    smallest, *variants = (_WorkGroupTiles(formula, target, tile).build(parts) for tile in tiles)
    return replace(smallest, variants=tuple(variants))


def _smallest_tile(formula: Formula, target: Target) -> Tile:
    """The first of the tiles, cut down to the device's work-groups and to the product's sizes."""
    most = TILES[0]
    side = min(1 << (math.isqrt(target.largest_work_group).bit_length() - 1), most.side)
    rows, columns = (-(-nominal(axis.extent) // side) for axis in formula.axes[-3:-1])
    return Tile(side, min(rows, most.rows), min(columns, most.columns))


def _suits(tile: Tile, formula: Formula, target: Target) -> bool:
    itemsize = formula.terms[formula.product()].dtype.itemsize
    lengths = tile.side * tile.rows, tile.side * tile.columns
    return (
        tile.side**2 <= target.largest_work_group
        and _SLAB * (sum(lengths) * itemsize + 2 * VECTOR_BYTES) <= target.local_bytes
        and tile.rows * tile.columns * itemsize <= _RESULT_BYTES
        and all(n <= nominal(a.extent) for n, a in zip(lengths, formula.axes[-3:-1], strict=True))
    )


class _WorkGroupTiles:
    def __init__(self, formula: Formula, target: Target, tile: Tile) -> None:
        self.side = side = tile.side
        self.unrolled = tile.unrolled
        self.writer = writer = KernelWriter(formula, target, side**2)
        self.code = code = writer.code
        *batch, rows, columns, self.depth = formula.axes
        self.product = formula.product()
        _, self.dtype, operands, _ = formula.terms[self.product]
        # A group of one has private arrays, which are not aligned.
        self.lanes = VECTOR_BYTES // self.dtype.itemsize if side > 1 else 1

        counts = {rows: tile.rows, columns: tile.columns}
        blocks = [
            (axis, side * counts[axis] if axis in counts else 1) for axis in formula.axes[:-1]
        ]
        ranges = dict(zip(formula.axes, writer.distribute(blocks), strict=False))
        self.point = Point({axis.term: ranges[axis][0] for axis in batch})
        self.item = writer.item.index if side > 1 else ZERO

        def edge(axis: Axis, operand: int, place: Polynomial) -> _Edge:
            count = counts[axis]
            # One more vector keeps the lines aligned, and spreads a column over several banks.
            pitch = side * count + math.gcd(side * count, self.lanes)
            array, run = code.array(_SLAB * pitch, self.dtype), math.gcd(count, self.lanes)
            return _Edge(axis, operand, ranges[axis][0], place, count, run, array, pitch)

        self.edges = list(map(edge, (rows, columns), operands, code.divided(self.item, side)))

    def build(self, parts: Axis | None) -> Kernel:
        code, (rows, columns) = self.code, self.edges
        start, stop = ZERO, self.writer.extent(self.depth)
        if parts is not None:
            start, stop = self.writer.share(self.depth, self.point, parts, _SLAB)
        zeros = [code.literal(0, self.dtype)] * (rows.results * columns.results)

        def block(first: Polynomial, totals: State) -> State:
            part = code.loop(first, code.smaller(first + _BLOCK, stop), _SLAB, zeros, self._slab)
            return [total + addend for total, addend in zip(totals, part, strict=True)]

        totals = code.loop(start, stop, _BLOCK, zeros, block)
        self._epilogue(totals)
        return self.writer.finish(operations_per_point=1)

    def _offset(self, edge: _Edge, result: Polynomial) -> Polynomial:
        """Where one of this item's results lies along an edge of the tile."""
        run, within = self.code.divided(result, edge.run)
        return (run * self.side + edge.place) * edge.run + within

    def _slab(self, first: Polynomial, totals: State) -> State:
        for edge in self.edges:
            self._stage(edge, first)
        self.code.barrier()
        totals = self.code.loop(ZERO, polynomial(_SLAB), self.unrolled, totals, self._steps)
        self.code.barrier()
        return totals

    def _stage(self, edge: _Edge, first: Polynomial) -> None:
        """Evaluate an operand's part of a slab, with the items along its contiguous axis."""
        writer, code, length = self.writer, self.code, self.side * edge.results
        is_along_edge = writer.formula.runs_along(edge.operand, edge.axis)
        axis, line = (edge.axis, length) if is_along_edge else (self.depth, _SLAB)
        runs = loaded_runs(writer.formula, axis, edge.operand, math.gcd(line, self.lanes))
        across, down = (runs.length, 1) if is_along_edge else (1, runs.length)
        depth, count = writer.extent(self.depth), length * _SLAB // runs.length

        def stage(number: Polynomial) -> None:
            slow, fast = code.divided(number, line // runs.length)
            step, offset = (slow, fast * across) if is_along_edge else (fast * down, slow)
            # Past an edge's end the last run is repeated, and what comes of it is never stored.
            at = self._clamped(self.point, edge.axis, edge.start + offset, length, across)
            at = self._clamped(at, self.depth, first + step, _SLAB, down)
            values = [here.value(edge.operand) for here in runs.evaluations(writer, at)]
            if not is_multiple(depth, _SLAB):
                is_inside = code.evaluate(first + step) < code.evaluate(depth)
                values = [is_inside.select(value, 0) for value in values]
            for i, value in enumerate([code.vector(values)] if is_along_edge else values):
                code.store_aligned(edge.array, (step + i) * edge.pitch + offset, value)

        def one_round(base: Polynomial, _: State) -> None:
            number = base + self.item
            if count % writer.work_group:
                code.only_if(code.evaluate(number) < count, lambda: stage(number))
            else:
                stage(number)

        code.loop(ZERO, polynomial(count), writer.work_group, (), one_round)

    def _clamped(self, point: Point, axis: Axis, place: Polynomial, block: int, run: int) -> Point:
        """The point at a place in a block of an axis, or past its end, at the last run."""
        extent = self.writer.extent(axis)
        is_inside = is_multiple(extent, block)
        return point.at(axis, place if is_inside else self.code.smaller(place, extent - run))

    def _steps(self, first: Polynomial, totals: State) -> State:
        for i in range(self.unrolled):
            totals = self._step(first + i, totals)
        return totals

    def _step(self, step: Polynomial, totals: State) -> State:
        def line(edge: _Edge) -> list[Number]:
            starts = (self._offset(edge, polynomial(i)) for i in range(0, edge.results, edge.run))
            places = (step * edge.pitch + start for start in starts)
            vectors = [self.code.load_aligned(edge.array, place, edge.run) for place in places]
            return [vector.lane(i) for vector in vectors for i in range(edge.run)]

        left, right = map(line, self.edges)
        pairs = ((a, b) for a in left for b in right)
        return [a.fma(b, total) for (a, b), total in zip(pairs, totals, strict=True)]

    def _epilogue(self, totals: State) -> None:
        writer, code, columns = self.writer, self.code, self.edges[1]
        runs = stored_runs(writer.formula, columns.axis, columns.run)

        def write(at: Point, products: State) -> None:
            run = runs.evaluations(writer, at)
            for here, product in zip(run, products, strict=True):
                here.known[self.product] = product
            write_run(writer, run, writer.formula.writes)

        def finish_first(number: Polynomial, totals: State) -> State:
            """Finish the first run of totals, and rotate the rest: registers cannot be indexed."""
            at, is_inside = self.point, []
            for edge, i in zip(self.edges, code.divided(number, columns.results), strict=True):
                place = edge.start + self._offset(edge, i)
                is_inside.append(code.evaluate(place) < code.evaluate(writer.extent(edge.axis)))
                at = at.at(edge.axis, place)
            done, rest = totals[: runs.length], totals[runs.length :]
            code.only_if(is_inside[0] & is_inside[1], lambda: write(at, done))
            return [*rest, *done]

        code.loop(ZERO, polynomial(len(totals)), runs.length, totals, finish_first)
