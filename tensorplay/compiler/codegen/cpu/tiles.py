"""The tiled schedule for matrix products on processors with vector registers.

A task computes a block of the result; blocking.py defines the terms. For each slab it packs its
operands, the right one a panel at a time, and accumulates tiles in registers. A strip is a row of
tiles. The epilogue (the fused consumers) runs on the finished block while that is in the cache, or
on each strip if one slab and one panel complete it.
"""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from tensorplay.compiler.codegen.cpu.blocking import blocking_for, has_cached_right
from tensorplay.compiler.codegen.cpu.packing import Packer, Span, is_plain_along
from tensorplay.compiler.codegen.cpu.panels import Panel, is_in_panels
from tensorplay.compiler.codegen.cpu.prefetching import Prefetcher
from tensorplay.compiler.codegen.cpu.windows import Factor, Windows
from tensorplay.compiler.codegen.writer import (
    MAX_LANES,
    Evaluation,
    KernelWriter,
    Point,
    Range,
    State,
    is_multiple,
    lanes_for,
)
from tensorplay.compiler.kernel_ir.builder import LANE, Number
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import Axis, Formula, nominal
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, atom
from tensorplay.compiler.target import Target

# An operand is not packed if its steps along the contracted axis are at most this many bytes apart.
_COMPACT_STEP = 256
# Where the number of rows is unknown, so few get code of their own, as a small batch needs.
_LOW_ROWS = 4


class _Slab(NamedTuple):
    """A task's block, and a range of the contracted axis."""

    point: Point
    rows: Range
    columns: Range
    depth: Range
    # How many steps of the contracted axis the block has summed before.
    done: Polynomial


def tiled_product(formula: Formula, target: Target, parts: Axis | None = None) -> Kernel:
    """The kernel for a formula whose last axes are a product's rows, columns and contracted axis.

    With `parts`, one of the other axes, each of its points sums over its own share of the last.
    """
    return _Tiles(formula, target).build(parts)


class _Tiles:
    def __init__(self, formula: Formula, target: Target) -> None:
        self.writer = writer = KernelWriter(formula, target)
        self.code = code = writer.code
        *self.batch, self.rows, self.columns, self.depth = formula.axes
        self.product = formula.product()
        left, right = formula.terms[self.product].operands
        self.dtype = dtype = formula.terms[self.product].dtype
        self.has_panels = is_in_panels(formula, target)
        self.windows = Windows.unpacked(writer, left, self.has_panels)
        run = self.windows.rows.length if self.windows else 0
        self.packs_left = not (self.windows or self._is_compact(left, self.rows, 1))
        self.cut = cut = blocking_for(formula, target, run, self.packs_left, self.has_panels)
        self.has_one_slab = (self.depth.extent.constant or cut.slab + 1) <= cut.slab

        # One strip reads each element once, so for it packing only pays if that is from memory.
        suits_one_strip = has_cached_right(formula) and self._is_compact(
            right, self.columns, cut.tile_columns, math.inf
        )
        self.packs_right = not (
            self.has_panels
            or (suits_one_strip and nominal(self.rows.extent) <= cut.tile_rows)
            or self._is_compact(right, self.columns, cut.tile_columns)
        )
        self.may_be_low = self.packs_right and suits_one_strip and self.rows.extent.constant is None
        self.prefetcher = Prefetcher.of(writer, cut, right) if self.packs_right else None
        self.left_runs_down = formula.runs_along(left, self.rows)
        self.packs_strips = self.left_runs_down and is_plain_along(formula, left, self.rows)
        length, self.strip_stride, self.row_stride, self.depth_stride = self._left_layout()
        self.left = Packer(writer, left, code.array(length, dtype))
        self.right = Packer(writer, right, code.array(cut.slab * cut.panel_columns, dtype))
        # An epilogue over part of a row would be slow, since only long rows are prefetched.
        self.has_strip_epilogue = self.has_one_slab and cut.panel_columns == cut.block_columns
        height = cut.tile_rows if self.has_strip_epilogue else cut.block_rows
        self.result = code.array(height * cut.block_columns, dtype)

    def build(self, parts: Axis | None) -> Kernel:
        writer, cut = self.writer, self.cut
        blocks = [(self.rows, cut.block_rows), (self.columns, cut.block_columns)]
        *batch, rows, columns = writer.distribute([*((axis, 1) for axis in self.batch), *blocks])
        point = Point(
            {axis.term: start for axis, (start, _) in zip(self.batch, batch, strict=True)}
        )
        depth = writer.extent(self.depth)
        start, stop = ZERO, depth
        if parts is not None:
            # Shares are whole slabs, and none is empty, since there are more slabs than parts.
            slabs, part = -(-nominal(depth) // cut.slab), point.coordinates[parts.term]
            start, stop = (
                self.code.quotient(each * slabs, parts.extent) * cut.slab
                for each in (part, part + 1)
            )

        def slab(first: Polynomial, _: State) -> None:
            last = writer.block_end(first, cut.slab, depth)
            self._slab(_Slab(point, rows, columns, (first, last), first - start))

        self.code.loop(start, stop, cut.slab, (), slab)
        if not self.has_strip_epilogue:
            self._epilogue(point, rows, columns)
        return writer.finish(operations_per_point=1)

    def _is_compact(
        self, operand: int, edge: Axis, width: int, longest_step: float = _COMPACT_STEP
    ) -> bool:
        """Whether a stored operand lies so closely that tiles read it as quickly as a packed copy.

        They read `width` elements at a time along `edge`.
        """
        terms = self.writer.formula.terms
        term = terms[operand]
        if term.op != "load" or term.detail.mask is not None:
            return False
        address = term.detail.address
        # The coordinate of an axis that was collapsed is an index term that equals 0.
        if any(
            terms[n].op not in ("axis", "size") and terms[n].detail != ZERO for n in address.atoms
        ):
            return False
        step, across = (address.stride(axis.term).constant for axis in (self.depth, edge))
        is_whole = width == 1 or (across == 1 and is_multiple(edge.extent, width))
        return is_whole and step is not None and 0 < step * self.dtype.itemsize <= longest_step

    def _left_layout(self) -> tuple[int, int, int, int]:
        """The packed left block's length, and its strides by strip, by row and along the depth.

        It is packed in the order in which its source is contiguous. With an odd count of vectors
        between its lines, those fall into different sets of the cache.
        """
        cut = self.cut
        if self.packs_strips:
            pitch = cut.slab * cut.tile_rows + MAX_LANES
            return pitch * cut.block_rows // cut.tile_rows, pitch, 1, cut.tile_rows
        if self.left_runs_down:
            pitch = (-(-cut.block_rows // cut.lanes) | 1) * cut.lanes
            return pitch * cut.slab, cut.tile_rows, 1, pitch
        pitch = (cut.slab // cut.lanes | 1) * cut.lanes
        return pitch * cut.block_rows, pitch * cut.tile_rows, pitch, 1

    def _slab(self, slab: _Slab) -> None:
        code, cut = self.code, self.cut
        strips = code.quotient(slab.rows[1] - slab.rows[0] + (cut.tile_rows - 1), cut.tile_rows)
        if self.packs_left:
            self._pack_left(slab, slab.rows[0] + strips * cut.tile_rows)
        if not self.may_be_low:
            self._panels(slab, strips)
            return
        # It adds the same terms in the same order, so the bits do not depend on the batch.
        low, is_low = copy.copy(self), code.evaluate(self.writer.extent(self.rows)) <= _LOW_ROWS
        low.cut, low.packs_right, low.prefetcher = cut._replace(tile_rows=_LOW_ROWS), False, None
        code.only_if(is_low, lambda: low._panels(slab, ONE))
        code.only_if(~is_low, lambda: self._panels(slab, strips))

    def _panels(self, slab: _Slab, strips: Polynomial) -> None:
        code, cut = self.code, self.cut

        def panel(first: Polynomial, _: State) -> None:
            columns = (
                first,
                self.writer.block_end(first, cut.panel_columns, self.writer.extent(self.columns)),
            )
            if self.packs_right:
                self._pack_right(slab, columns)
            code.loop(ZERO, strips, 1, (), lambda strip, _: self._strip(slab, strip, columns))

        code.loop(*slab.columns, cut.panel_columns, (), panel)

    def _pack_left(self, slab: _Slab, padded: Polynomial) -> None:
        cut = self.cut
        down = Span(self.rows, cut.block_rows, *slab.rows, padded, self.row_stride)
        along = Span(self.depth, cut.slab, *slab.depth, None, self.depth_stride)
        if self.packs_strips:
            self.left.strips(slab.point, along, down, cut.tile_rows, self.strip_stride)
        elif self.left_runs_down:
            self.left.lines(slab.point, along, down, cut.lanes)
        else:
            self.left.lines(slab.point, down, along, cut.lanes)

    def _pack_right(self, slab: _Slab, columns: Range) -> None:
        cut = self.cut
        across = Span(self.columns, cut.panel_columns, *columns, columns[0] + cut.panel_columns, 1)
        along = Span(self.depth, cut.slab, *slab.depth, None, cut.panel_columns)
        if self.writer.formula.runs_along(self.right.term, self.columns):
            self.right.lines(slab.point, along, across, min(cut.tile_columns, MAX_LANES))
        elif is_plain_along(self.writer.formula, self.right.term, self.depth):
            self.right.squares(slab.point, across, along, cut.lanes)
        else:
            self.right.lines(slab.point, across, along, cut.lanes)

    def _strip(self, slab: _Slab, strip: Polynomial, panel: Range) -> None:
        """The tiles across one panel."""
        writer, code, cut = self.writer, self.code, self.cut
        top = ZERO if self.has_strip_epilogue else strip * cut.tile_rows

        def tile(column: Polynomial, _: State) -> None:
            corner = top * cut.block_columns + column - slab.columns[0] + atom(LANE)
            totals = self._tile(slab, strip, column, column - panel[0])
            for position, total in enumerate(totals):
                row, offset = divmod(position * cut.lanes, cut.tile_columns)
                index = corner + row * cut.block_columns + offset
                if not self.has_one_slab:
                    is_begun = code.evaluate(slab.done) > 0
                    total = total + code.load(self.result, index, cut.lanes, is_begun)
                code.store(self.result, index, total, cut.lanes)

        code.loop(*panel, cut.tile_columns, (), tile)
        if self.has_strip_epilogue:
            first = slab.rows[0] + strip * cut.tile_rows
            rows = (first, writer.block_end(first, cut.tile_rows, writer.extent(self.rows)))
            self._epilogue(slab.point, rows, slab.columns)

    def _tile(
        self, slab: _Slab, strip: Polynomial, column: Polynomial, in_panel: Polynomial
    ) -> State:
        """One tile's sums over the slab, as vectors, row by row."""
        writer, code, cut, lanes = self.writer, self.code, self.cut, self.cut.lanes
        (start, stop), offsets = slab.depth, range(0, cut.tile_columns, lanes)
        rows = [slab.rows[0] + strip * cut.tile_rows + r for r in range(cut.tile_rows)]
        if not (self.packs_left or is_multiple(self.rows.extent, cut.tile_rows)):
            rows = [code.smaller(each, writer.extent(self.rows) - 1) for each in rows]

        read_right, prefetch = self._right_reader(slab, strip, column, in_panel)

        def left(r: int, k: Polynomial) -> Number:
            if self.packs_left:
                index = strip * self.strip_stride + r * self.row_stride + k * self.depth_stride
                return code.load(self.left.array, index)
            at = slab.point.at(self.rows, rows[r]).at(self.depth, start + k)
            return Evaluation(writer, at).value(self.left.term)

        def step(k: Polynomial, totals: State, left: Factor = left) -> State:
            prefetch(k)
            line = [read_right(k, atom(LANE) + offset) for offset in offsets]
            factors = (left(r, k) for r in range(cut.tile_rows))
            pairs = ((a, b) for a in factors for b in line)
            return [a.fma(b, total) for (a, b), total in zip(pairs, totals, strict=True)]

        zeros = [code.literal(0, self.dtype).splat(lanes)] * (cut.tile_rows * len(offsets))
        if self.windows:
            points = [slab.point.at(self.rows, row) for row in rows]
            return self.windows.sum_along(points, slab.depth, zeros, step)
        return code.loop(ZERO, stop - start, 1, zeros, step, usual_length=cut.slab)

    def _right_reader(
        self, slab: _Slab, strip: Polynomial, column: Polynomial, in_panel: Polynomial
    ) -> tuple[Callable[[Polynomial, Polynomial], Number], Callable[[Polynomial], None]]:
        """What gives a tile its vector of the right operand at step k, and what prefetches then."""
        writer, cut, start = self.writer, self.cut, slab.depth[0]
        if self.has_panels:
            access = writer.formula.terms[self.right.term].detail
            here = Panel.at(
                writer, access, slab.point.at(self.columns, column).at(self.depth, start)
            )
            read = partial(here.load, lanes=cut.lanes)
            is_one_panel = cut.tile_columns == nominal(self.columns.extent)
            if is_one_panel and has_cached_right(writer.formula):
                return read, lambda _: None
            following = Panel.at(writer, access, self._next_panel(slab, column, in_panel))
            return read, following.share(strip, cut.slab).prefetch

        def vector(k: Polynomial, offset: Polynomial) -> Number:
            if self.packs_right:
                index = k * cut.panel_columns + in_panel + offset
                return self.code.load(self.right.array, index, cut.lanes)
            at = slab.point.at(self.columns, column + offset).at(self.depth, start + k)
            return Evaluation(writer, Point(at.coordinates, cut.lanes)).value(self.right.term)

        if self.prefetcher is None:
            return vector, lambda _: None
        return vector, partial(self.prefetcher.step, self._next_panel(slab, column, in_panel))

    def _next_panel(self, slab: _Slab, column: Polynomial, in_panel: Polynomial) -> Point:
        """The corner of the same tile in the next panel: of this slab, the next, or a new block."""
        code, following = self.code, column + self.cut.panel_columns
        is_last = code.evaluate(following - slab.columns[1]) >= 0
        goes_down = is_last & (code.evaluate(self.writer.extent(self.depth) - slab.depth[1]) > 0)
        across = goes_down.select(
            code.evaluate(slab.columns[0] + in_panel), code.evaluate(following)
        )
        start = is_last.select(0, code.evaluate(slab.depth[0]))
        along = goes_down.select(code.evaluate(slab.depth[1]), start)
        return slab.point.at(self.columns, across.index).at(self.depth, along.index)

    def _epilogue(self, point: Point, rows: Range, columns: Range) -> None:
        writer, cut = self.writer, self.cut
        # A block is whole tiles, so it is then whole vectors too.
        widest = lanes_for(writer.formula, self.columns.extent, writer.target)
        lanes = math.gcd(widest, cut.tile_columns)

        def finish(at: Point, _: State) -> None:
            row, column = (at.coordinates[axis.term] for axis in (self.rows, self.columns))
            index = (row - rows[0]) * cut.block_columns + column - columns[0]
            total = self.code.load(self.result, index, lanes, at.active)
            Evaluation(writer, at, [(self.product, total)]).write(writer.formula.writes)

        writer.walk(
            point,
            self.rows,
            rows,
            1,
            lambda at, _: writer.walk(at, self.columns, columns, lanes, finish),
        )
