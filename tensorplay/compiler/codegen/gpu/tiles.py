"""A GPU's tiled schedule for matrix products.

A square work-group owns a tile of the result. For each slab (a range of the contracted axis) its
items evaluate the operands into local memory, fused producers included, and then each accumulates
its own small grid of results in registers. An item's rows and columns lie a work-group's side
apart, so neighbouring items read different banks and write neighbouring elements. The epilogue (the
fused consumers) runs on the registers.
"""

import math
from typing import NamedTuple

from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point, State, is_multiple
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import Axis, Formula, nominal
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, polynomial
from tensorplay.compiler.target import Target

_SIDE = 8
_SLAB = 16
# Sums start afresh this often, or a deep product's rounding would grow with its depth.
_BLOCK = 128
# From this many rows on, an item has 8 rows of float32 results, and otherwise at most 4 by 4.
_LARGE = 512
# A part of a split product is at least this deep.
_SMALLEST_DEPTH = 256
_MOST_PARTS = 64


class _Edge(NamedTuple):
    """The rows or the columns of a tile, and the operand that varies along them."""

    axis: Axis
    operand: int
    start: Polynomial
    # This item's place among its neighbours, and how many results it has.
    place: Polynomial
    results: int
    # Local memory: a line of `pitch` elements for each step of the slab.
    array: int
    pitch: int


def gpu_product(formula: Formula, target: Target, parts: Axis | None = None) -> Kernel:
    """The kernel for a formula whose last axes are a product's rows, columns and contracted axis.

    With `parts`, one of the other axes, each of its points sums over its own share of the last.
    """
    return _WorkGroupTiles(formula, target).build(parts)


def gpu_depth_parts(formula: Formula, target: Target) -> int:
    """Among how many work-groups to share a deep product whose result has too few tiles."""
    *others, depth = formula.axes
    if any(axis.extent.constant is None for axis in others):
        return 1
    side, (*batch, rows, columns) = _side(target), others
    tiles = math.prod(nominal(axis.extent) for axis in batch) * math.prod(
        -(-nominal(axis.extent) // (side * _count(formula, axis, side))) for axis in (rows, columns)
    )
    wanted = min(target.parallel_tasks // (tiles * side**2), _MOST_PARTS)
    return min(wanted, nominal(depth.extent) // _SMALLEST_DEPTH)


def _side(target: Target) -> int:
    return min(1 << (math.isqrt(target.largest_work_group).bit_length() - 1), _SIDE)


def _count(formula: Formula, axis: Axis, side: int) -> int:
    is_large = axis == formula.axes[-3] and (axis.extent.constant or 0) >= _LARGE
    most = 8 if is_large and formula.terms[formula.product()].dtype.itemsize == 4 else 4
    return min(-(-nominal(axis.extent) // side), most)


class _WorkGroupTiles:
    def __init__(self, formula: Formula, target: Target) -> None:
        self.side = side = _side(target)
        self.writer = writer = KernelWriter(formula, target, side**2)
        self.code = code = writer.code
        *batch, rows, columns, self.depth = formula.axes
        self.product = formula.product()
        _, self.dtype, operands, _ = formula.terms[self.product]

        counts = {axis: _count(formula, axis, side) for axis in (rows, columns)}
        blocks = [
            (axis, side * counts[axis] if axis in counts else 1) for axis in formula.axes[:-1]
        ]
        ranges = dict(zip(formula.axes, writer.distribute(blocks), strict=False))
        self.point = Point({axis.term: ranges[axis][0] for axis in batch})
        item = writer.item.index if side > 1 else ZERO
        down = code.quotient(item, side)

        def edge(axis: Axis, operand: int, place: Polynomial) -> _Edge:
            # With an odd pitch, the elements of a column fall into different banks.
            pitch = side * counts[axis] | 1
            array = code.array(_SLAB * pitch, self.dtype)
            return _Edge(axis, operand, ranges[axis][0], place, counts[axis], array, pitch)

        self.item = item
        self.edges = list(map(edge, (rows, columns), operands, (down, item - down * side)))

    def build(self, parts: Axis | None) -> Kernel:
        code, (rows, columns) = self.code, self.edges
        start, stop = ZERO, self.writer.extent(self.depth)
        if parts is not None:
            per_round = _SLAB * nominal(parts.extent)
            share = code.quotient(stop + (per_round - 1), per_round) * _SLAB
            start = self.point.coordinates[parts.term] * share
            stop = code.smaller(start + share, stop)
        zeros = [code.literal(0, self.dtype)] * (rows.results * columns.results)

        def block(first: Polynomial, totals: State) -> State:
            part = code.loop(first, code.smaller(first + _BLOCK, stop), _SLAB, zeros, self._slab)
            return [total + addend for total, addend in zip(totals, part, strict=True)]

        totals = code.loop(start, stop, _BLOCK, zeros, block)
        code.loop(ZERO, polynomial(len(totals)), 1, totals, self._epilogue)
        return self.writer.finish(operations_per_point=1)

    def _slab(self, first: Polynomial, totals: State) -> State:
        for edge in self.edges:
            self._stage(edge, first)
        self.code.barrier()
        totals = self.code.loop(ZERO, polynomial(_SLAB), 1, totals, self._step)
        self.code.barrier()
        return totals

    def _stage(self, edge: _Edge, first: Polynomial) -> None:
        """Evaluate an operand's part of a slab, with the items along its contiguous axis."""
        writer, code, length = self.writer, self.code, self.side * edge.results
        runs_along_edge = writer.formula.runs_along(edge.operand, edge.axis)
        depth = writer.extent(self.depth)

        def element(base: Polynomial, _: State) -> None:
            flat, line = base + self.item, length if runs_along_edge else _SLAB
            slow = code.quotient(flat, line)
            step, offset = (slow, flat - slow * line)[:: 1 if runs_along_edge else -1]
            # Past an edge's end the last line is repeated, and what comes of it is never stored.
            at = self.point.at(edge.axis, self._clamped(edge.start + offset, edge.axis, length))
            at = at.at(self.depth, self._clamped(first + step, self.depth, _SLAB))
            value = Evaluation(writer, at).value(edge.operand)
            if not is_multiple(depth, _SLAB):
                value = (code.evaluate(first + step) < code.evaluate(depth)).select(value, 0)
            code.store(edge.array, step * edge.pitch + offset, value)

        code.loop(ZERO, polynomial(length * _SLAB), writer.work_group, (), element)

    def _clamped(self, coordinate: Polynomial, axis: Axis, block: int) -> Polynomial:
        extent = self.writer.extent(axis)
        return (
            coordinate if is_multiple(extent, block) else self.code.smaller(coordinate, extent - 1)
        )

    def _step(self, step: Polynomial, totals: State) -> State:
        def line(edge: _Edge) -> list[Number]:
            first = step * edge.pitch + edge.place
            return [self.code.load(edge.array, first + i * self.side) for i in range(edge.results)]

        left, right = map(line, self.edges)
        pairs = ((a, b) for a in left for b in right)
        return [a.fma(b, total) for (a, b), total in zip(pairs, totals, strict=True)]

    def _epilogue(self, number: Polynomial, totals: State) -> State:
        """Finish the first total, and rotate the rest: registers cannot be indexed."""
        writer, code, at = self.writer, self.code, self.point
        row = code.quotient(number, self.edges[1].results)
        is_inside = []
        for edge, i in zip(self.edges, (row, number - row * self.edges[1].results), strict=True):
            coordinate = edge.start + edge.place + i * self.side
            is_inside.append(code.evaluate(coordinate) < code.evaluate(writer.extent(edge.axis)))
            at = at.at(edge.axis, coordinate)
        here = Evaluation(writer, at, [(self.product, totals[0])])
        code.only_if(is_inside[0] & is_inside[1], lambda: here.write(writer.formula.writes))
        return [*totals[1:], totals[0]]
