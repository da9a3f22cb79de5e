"""The schedule for matrix products on processors with vector registers.

A task owns a block of the result. For each slab of the shared axis it copies its operands into
contiguous arrays, which is also where fused producers and any strides are dealt with, and then
accumulates small tiles in registers. Fused consumers run on the finished block, while it is cached.
"""

import math
from typing import NamedTuple

from tensorplay.compiler.kernels.builder import LANE, Number
from tensorplay.compiler.kernels.draft import (
    MAX_LANES,
    Draft,
    Evaluation,
    Point,
    Range,
    State,
    is_multiple,
    lanes_for,
)
from tensorplay.compiler.kernels.formula import Axis, Formula, nominal
from tensorplay.compiler.kernels.ir import Kernel
from tensorplay.compiler.kernels.polynomial import ZERO, Polynomial, atom
from tensorplay.compiler.kernels.target import Target

# A panel of the right operand stays in the first-level cache, and the other arrays in the second.
_SLAB_DEPTH = 256
# A block's rows, and the bytes in each. A shallow product spends much of its time on the result and
# on what is fused with it, and long rows let the processor prefetch those.
_DEEP_BLOCK = (144, 512)
_SHALLOW_BLOCK = (72, 2048)
# With every side this long, operands come from memory, and a larger block packs them less often.
_HUGE_SIDE, _HUGE_BLOCK, _HUGE_SLAB_BYTES = 1024, (288, 1024), 1024
# Up to this many bytes of multiply-adds, sharing a product costs more than it saves.
_SMALLEST_SHARED = 2**21

# An operand is not packed if its steps along the shared axis are at most this many bytes apart.
_COMPACT_STEP = 256
# Shorter runs of contiguous elements are gathered as quickly as they are copied.
_SHORTEST_STRETCH = 3


class _Span(NamedTuple):
    """Part of an axis as it lies in a packed array, which holds zeros or copies up to `padded`."""

    axis: Axis
    start: Polynomial
    stop: Polynomial
    padded: Polynomial | None
    stride: int


def tiled_product(formula: Formula, target: Target, parts: Axis | None = None) -> Kernel:
    """The kernel for a formula whose last axes are a product's rows, columns and shared axis.

    With `parts`, one of the other axes, each of its points sums over its own share of the last.
    """
    return _Tiles(formula, target).build(parts)


def depth_parts(formula: Formula, target: Target) -> int:
    """Among how many tasks to share a deep product whose result has too few blocks."""
    extents = [axis.extent.constant for axis in formula.axes]
    if None in extents:
        return 1
    *batch, rows, columns, depth = (nominal(axis.extent) for axis in formula.axes)
    tallest, widest = _DEEP_BLOCK
    row_bytes = columns * formula.terms[formula.product()].dtype.itemsize
    blocks = math.prod(batch) * -(-rows // tallest) * -(-row_bytes // widest)
    if not 0 < blocks <= 2:
        return 1
    count = min(target.parallel_tasks // (4 * blocks), depth // (2 * _SLAB_DEPTH))
    return max(count // 2 * 2, 1)


class _Tiles:
    def __init__(self, formula: Formula, target: Target) -> None:
        self.draft = Draft(formula, target)
        self.code = self.draft.code
        *self.batch, self.rows, self.columns, self.depth = formula.axes
        self.product = formula.product()
        self.left, self.right = formula.terms[self.product].operands
        self.dtype = formula.terms[self.product].dtype

        self.lanes = target.vector_bytes // self.dtype.itemsize
        self.tile_columns = _even_block(self.columns, 2 * self.lanes, self.lanes)
        self.tile_rows = _even_block(self.rows, 3 * target.vector_registers // 8, 1)
        tallest, widest = (
            _SHALLOW_BLOCK if nominal(self.depth.extent) <= _SLAB_DEPTH else _DEEP_BLOCK
        )
        deepest, sides = _SLAB_DEPTH, [axis.extent.constant or 0 for axis in formula.axes[-3:]]
        if min(sides) >= _HUGE_SIDE:
            (tallest, widest), deepest = _HUGE_BLOCK, _HUGE_SLAB_BYTES // self.dtype.itemsize
        widest //= self.dtype.itemsize
        is_small = 0 < math.prod(sides) * self.dtype.itemsize <= _SMALLEST_SHARED
        if not (self.batch or is_small) and nominal(self.rows.extent) <= tallest:
            # One block of rows would leave a narrow result with a single task.
            widest = min(widest, max(nominal(self.columns.extent) // 2, 2 * self.tile_columns))
        self.block_rows = _even_block(self.rows, tallest, self.tile_rows, in_pairs=True)
        self.block_columns = _even_block(self.columns, widest, self.tile_columns)
        self.slab = _even_block(self.depth, deepest, self.lanes)
        self.has_one_slab = (self.depth.extent.constant or self.slab + 1) <= self.slab

        self.packs_left = not self._is_compact(self.left, self.rows, 1)
        self.packs_right = not self._is_compact(self.right, self.columns, self.tile_columns)
        # The left block is packed the way that its source runs. An odd count of vectors between
        # its lines spreads them over the cache's sets.
        self.left_runs_down = formula.runs_along(self.left, self.rows)
        line = self.block_rows if self.left_runs_down else self.slab
        pitch = (-(-line // self.lanes) | 1) * self.lanes
        self.row_stride, self.depth_stride = (1, pitch) if self.left_runs_down else (pitch, 1)
        lines = self.slab if self.left_runs_down else self.block_rows
        self.left_block = self.code.array(lines * pitch, self.dtype)
        self.right_panel = self.code.array(self.slab * self.tile_columns, self.dtype)
        self.result_pitch = -(-self.block_columns // MAX_LANES) * MAX_LANES
        self.result = self.code.array(self.block_rows * self.result_pitch, self.dtype)

    def build(self, parts: Axis | None) -> Kernel:
        draft = self.draft
        blocks = [(self.rows, self.block_rows), (self.columns, self.block_columns)]
        *batch, rows, columns = draft.distribute([*((axis, 1) for axis in self.batch), *blocks])
        point = Point(
            {axis.term: start for axis, (start, _) in zip(self.batch, batch, strict=True)}
        )
        depth = draft.extent(self.depth)
        start, stop = ZERO, depth
        if parts is not None:
            # Shares are whole slabs, and none is empty, since there are more slabs than parts.
            slabs, part = -(-nominal(depth) // self.slab), point.coordinates[parts.term]
            start, stop = (
                self.code.quotient(each * slabs, parts.extent) * self.slab
                for each in (part, part + 1)
            )

        def slab(first: Polynomial, _: State) -> None:
            last = draft.block_end(first, self.slab, depth)
            self._slab(point, rows, columns, (first, last), first - start)

        self.code.loop(start, stop, self.slab, (), slab)
        self._consumers(point, rows, columns)
        return draft.finish(operations_per_point=1)

    def _is_compact(self, operand: int, edge: Axis, width: int) -> bool:
        """Whether a stored operand lies so closely that tiles read it as quickly as a packed copy.

        They read `width` elements at a time along `edge`.
        """
        term = self.draft.formula.terms[operand]
        if term.op != "load" or term.detail.mask is not None:
            return False
        address = term.detail.address
        if any(
            self.draft.formula.terms[number].op not in ("axis", "size") for number in address.atoms
        ):
            return False
        step, across = (address.stride(axis.term).constant for axis in (self.depth, edge))
        is_whole = width == 1 or (across == 1 and is_multiple(edge.extent, width))
        return is_whole and step is not None and 0 < step * self.dtype.itemsize <= _COMPACT_STEP

    def _slab(
        self, point: Point, rows: Range, columns: Range, depth: Range, done: Polynomial
    ) -> None:
        """Add a range of the shared axis to the block, which holds the sum of `done` steps."""
        code = self.code
        tiles = code.quotient(rows[1] - rows[0] + (self.tile_rows - 1), self.tile_rows)
        down = _Span(self.rows, *rows, rows[0] + tiles * self.tile_rows, self.row_stride)
        along = _Span(self.depth, *depth, None, self.depth_stride)
        outer, inner = (along, down) if self.left_runs_down else (down, along)
        if self.packs_left:
            self._pack(point, self.left, self.left_block, outer, inner, self.lanes)

        def panel(column: Polynomial, _: State) -> None:
            if self.packs_right:
                self._pack_panel(point, column, depth)
            code.loop(
                ZERO,
                rows[1] - rows[0],
                self.tile_rows,
                (),
                lambda row, _: self._tile(
                    point, (rows[0], row), (columns[0], column - columns[0]), depth, done
                ),
            )

        code.loop(*columns, self.tile_columns, (), panel)

    def _pack_panel(self, point: Point, column: Polynomial, depth: Range) -> None:
        width = self.tile_columns
        stop = self.draft.block_end(column, width, self.draft.extent(self.columns))
        across = _Span(self.columns, column, stop, column + width, 1)
        along = _Span(self.depth, *depth, None, width)
        if self.draft.formula.runs_along(self.right, self.columns):
            self._pack(point, self.right, self.right_panel, along, across, min(width, MAX_LANES))
        else:
            self._pack(point, self.right, self.right_panel, across, along, self.lanes)

    def _pack(
        self, point: Point, term: int, array: int, outer: _Span, inner: _Span, lanes: int
    ) -> None:
        """Evaluate an operand into an array, in vectors along `inner`."""
        draft, code = self.draft, self.code
        _, stretch = draft.formula.stretches(inner.axis, term)

        def line(position: Polynomial, _: State) -> None:
            def store(at: Point, _: State) -> None:
                value = Evaluation(draft, at).value(term)
                offset = (at.coordinates[inner.axis.term] - inner.start) * inner.stride
                index = (position - outer.start) * outer.stride + offset
                code.store(array, index, at.active.select(value, 0) if at.active else value, lanes)

            # Lines past the end repeat the last one. What is computed from them is never stored.
            is_exact = outer.padded in (None, outer.stop)
            source = point.at(
                outer.axis, position if is_exact else code.smaller(position, outer.stop - 1)
            )
            if stretch >= _SHORTEST_STRETCH and inner.stride == 1:
                origin = (position - outer.start) * outer.stride - inner.start
                self._pack_stretches(source, term, array, origin, inner, lanes)
            else:
                bounds = (inner.start, inner.stop)
                draft.walk(source, inner.axis, bounds, lanes, store, (), inner.padded)

        code.loop(outer.start, outer.padded or outer.stop, 1, (), line)

    def _pack_stretches(
        self, point: Point, term: int, array: int, origin: Polynomial, span: _Span, lanes: int
    ) -> None:
        """One line of an operand whose axis was merged from several, as a convolution's are.

        Within a stretch the outer coordinates are the same in all lanes, so loads are contiguous.
        """
        draft, code, axis = self.draft, self.code, span.axis
        quotients, length = draft.formula.stretches(axis, term)

        def stretch(first: Polynomial, _: State) -> None:
            shared = Evaluation(draft, point.at(axis, first))
            known = [(number, shared.value(number)) for number in quotients]

            def store(at: Point, _: State) -> None:
                value = Evaluation(draft, at, known).value(term)
                code.store(array, origin + at.coordinates[axis.term], value, lanes, at.active)

            if is_aligned:
                draft.walk(point, axis, (first, first + length), lanes, store)
            else:
                start = first + span.start - code.smaller(first, span.start)
                stop = code.smaller(first + length, span.stop)
                draft.walk(point, axis, (start, stop), lanes, store, (), stop)

        blocks = {
            self.rows: self.block_rows,
            self.columns: self.tile_columns,
            self.depth: self.slab,
        }
        # A whole stretch past the axis's end would read beyond the operand.
        ends = (blocks[axis], axis.extent.constant or 1)
        is_aligned = length % lanes == 0 and all(end % length == 0 for end in ends)
        code.loop(code.quotient(span.start, length) * length, span.stop, length, (), stretch)
        zero = code.literal(0, self.dtype)
        if span.padded is not None:
            code.loop(
                span.stop, span.padded, 1, (), lambda i, _: code.store(array, origin + i, zero)
            )

    def _tile(
        self, point: Point, down: Range, across: Range, depth: Range, done: Polynomial
    ) -> None:
        """One tile. Its rows and its columns are each a block's start and an offset from that."""
        draft, code, lanes = self.draft, self.code, self.lanes
        (_, row), (_, column) = down, across
        offsets = range(0, self.tile_columns, lanes)
        places = [(r, offset) for r in range(self.tile_rows) for offset in offsets]
        rows = [down[0] + row + r for r in range(self.tile_rows)]
        if not (self.packs_left or is_multiple(self.rows.extent, self.tile_rows)):
            rows = [code.smaller(each, draft.extent(self.rows) - 1) for each in rows]

        def left(r: int, k: Polynomial) -> Number:
            if self.packs_left:
                return code.load(
                    self.left_block, (row + r) * self.row_stride + k * self.depth_stride
                )
            at = point.at(self.rows, rows[r]).at(self.depth, depth[0] + k)
            return Evaluation(draft, at).value(self.left)

        def right(offset: Polynomial, k: Polynomial) -> Number:
            if self.packs_right:
                return code.load(self.right_panel, k * self.tile_columns + offset, lanes)
            at = point.at(self.columns, across[0] + column + offset).at(self.depth, depth[0] + k)
            return Evaluation(draft, Point(at.coordinates, lanes)).value(self.right)

        def step(k: Polynomial, totals: State) -> State:
            line = [right(atom(LANE) + offset, k) for offset in offsets]
            factors = (left(r, k) for r in range(self.tile_rows))
            pairs = ((a, b) for a in factors for b in line)
            return [a.fma(b, total) for (a, b), total in zip(pairs, totals, strict=True)]

        zero = code.literal(0, self.dtype).splat(lanes)
        totals = code.loop(ZERO, depth[1] - depth[0], 1, [zero] * len(places), step)
        for (r, offset), total in zip(places, totals, strict=True):
            index = (row + r) * self.result_pitch + column + offset + atom(LANE)
            if not self.has_one_slab:
                total = total + code.load(self.result, index, lanes, code.evaluate(done) > 0)
            code.store(self.result, index, total, lanes)

    def _consumers(self, point: Point, rows: Range, columns: Range) -> None:
        draft = self.draft
        lanes = lanes_for(draft.formula, self.columns.extent, draft.target)

        def finish(at: Point, _: State) -> None:
            row, column = (at.coordinates[axis.term] for axis in (self.rows, self.columns))
            index = (row - rows[0]) * self.result_pitch + column - columns[0]
            total = self.code.load(self.result, index, lanes, at.active)
            Evaluation(draft, at, [(self.product, total)]).write(draft.formula.writes)

        draft.walk(
            point,
            self.rows,
            rows,
            1,
            lambda at, _: draft.walk(at, self.columns, columns, lanes, finish),
        )


def _even_block(axis: Axis, largest: int, unit: int, in_pairs: bool = False) -> int:
    """A block length of whole units, near `largest`, that leaves no sliver at the axis's end.

    `in_pairs` makes the number of blocks even, so that the last does not leave a thread alone.
    """
    extent = axis.extent.constant
    if extent is None:
        return largest // unit * unit
    count = -(-extent // largest)
    count += count % 2 if in_pairs and count > 1 else 0
    share = -(-extent // count)
    return -(-share // unit) * unit
