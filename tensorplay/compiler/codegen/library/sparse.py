"""The product of a sparse matrix and a dense one.

A task computes some rows of the result, and a transpose is the same walk over the entries by
column. That walk reads the values out of order. So on a processor, a transpose times a vector goes
by rows after all, and adds into a few partial results. Their number follows from the sizes alone,
so the bits never depend on the number of threads.

On a GPU a work-item computes one element. A row may hold most of the entries, so they are cut into
equal parts whatever their rows, and an earlier kernel adds up what each part has of its first row.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial, reduce

import numpy as np

from tensorplay.compiler.codegen.library.calls import (
    KernelPart,
    LibraryCall,
    LibraryOp,
    Operand,
    real_sizes,
)
from tensorplay.compiler.codegen.library.elements import Element, Matrix, Strip, constant
from tensorplay.compiler.codegen.library.grid import parts_on_gpus
from tensorplay.compiler.codegen.library.writer import MatrixKernel, lanes_along
from tensorplay.compiler.frontend.symbols import Space
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, polynomial
from tensorplay.compiler.target import Target
from tensorplay.compiler.tensor_ir.emitter import broadcast
from tensorplay.graph.dtypes import FLOAT64, INT64, is_inexact
from tensorplay.graph.shapes import TensorSpec
from tensorplay.registry.ops import (
    COLUMNS,
    ROWS,
    SORTED_POSITIONS,
    SORTED_ROWS,
    is_long_sum,
    oriented,
)

_VALUES, _X, _ROW_STARTS, _COLUMN_STARTS, _ENTRIES, _RESULT, _PARTS = range(7)
_ROWS_PER_TASK = 64
# Entries of one trip of the innermost loop, for a vector. Their sum waits for no earlier one.
_UNROLLED = 4
# In single precision a long row is added in blocks of this many, and then those totals are.
_BLOCK, _SUMS_IN_BLOCK = 512, 128
# The cost of reading an entry and its indices, in scalar operations.
_ENTRY_COST = 8
# Fewer values than this stay in a core's cache, in whatever order they are read.
_MOST_CACHED = 16_000
# A partial result must be cleared and added, so there is one for this many entries of a column.
_ENTRIES_PER_PART, _MOST_PARTS = 4, 8
# On a GPU, the fewest entries of a part.
_SHORTEST_PART = 1024


@dataclass(frozen=True)
class _Rows:
    """Reads the rows of the task's sparse matrix. Every index is clamped to its buffer."""

    kernel: MatrixKernel
    values: Matrix
    count: Polynomial
    width: int
    transposed: bool

    def bounds(self, row: Polynomial) -> list[Polynomial]:
        """Where a row's entries start and stop."""
        starts = _COLUMN_STARTS if self.transposed else _ROW_STARTS
        return [self._index(starts, row + offset, self.count) for offset in (0, 1)]

    def row_of(self, number: Polynomial, height: int) -> Polynomial:
        """The row that an entry is in."""
        line = COLUMNS if self.transposed else ROWS
        return self._index(
            _ENTRIES, self.count * line + self._position(number), polynomial(height - 1)
        )

    def entry(self, number: Polynomial) -> tuple[Element, Polynomial]:
        """An entry's value and its column."""
        line, position = SORTED_ROWS if self.transposed else COLUMNS, self._position(number)
        column = self._index(_ENTRIES, self.count * line + number, polynomial(self.width - 1))
        return self.values.get(0, position), column

    def times(self, x: Strip, start: Polynomial, stop: Polynomial, unrolled: int) -> Element:
        """The sum of some entries, each times its row of x."""
        code = self.kernel.code

        def add(count: int, first: Polynomial, now: Sequence[Number]) -> Sequence[Number]:
            entries = (self.entry(first + offset) for offset in range(count))
            terms = reduce(Element.plus, (value.times(x.get(column)) for value, column in entries))
            return Element(tuple(now)).plus(terms).parts

        total: Sequence[Number] = self._zero(x).parts
        if unrolled > 1:
            # It is a power of two. Neither loop runs if the start is past the stop.
            length = code.evaluate(stop - code.smaller(start, stop))
            rest = (code.evaluate(stop) - (length & (unrolled - 1))).index
            total, start = code.loop(start, rest, unrolled, total, partial(add, unrolled)), rest
        return Element(tuple(code.loop(start, stop, 1, total, partial(add, 1))))

    def in_blocks(self, x: Strip, start: Polynomial, stop: Polynomial, unrolled: int) -> Element:
        """`times`, with the rounding of a much shorter sum."""
        code = self.kernel.code

        def add(first: Polynomial, now: Sequence[Number]) -> Sequence[Number]:
            block = self.times(x, first, code.smaller(first + _BLOCK, stop), unrolled)
            return Element(tuple(now)).plus(block).parts

        return Element(tuple(code.loop(start, stop, _BLOCK, self._zero(x).parts, add)))

    def _position(self, number: Polynomial) -> Polynomial:
        """Where an entry's value is."""
        if not self.transposed:
            return number
        return self._index(_ENTRIES, self.count * SORTED_POSITIONS + number, self.count - 1)

    def _zero(self, x: Strip) -> Element:
        return constant(self.kernel.code, 0, self.values.dtype).map(lambda n: n.splat(x.lanes))

    def _index(self, buffer: int, place: Polynomial, most: Polynomial) -> Polynomial:
        index = self.kernel.code.load(buffer, place).convert(INT64).index
        return self.kernel.code.smaller(index, most)


def _buffers(operands: Sequence[Operand], height: int) -> tuple[list[Operand], Space]:
    """The operands and the result, all but the pattern as stacks of matrices; and the batch."""
    values, x, *pattern = operands
    x = x if x.shape[1:] else Operand((*x.shape, 1), x.dtype)
    batch = broadcast(values.shape[:-1], x.shape[:-2])
    stack = Operand((*values.shape[:-1], 1, values.shape[-1]), values.dtype)
    return [stack, x, *pattern, Operand((*batch, height, x.shape[-1]), x.dtype)], batch


def _by_rows(
    *operands: Operand, target: Target, shape: tuple[int, int], transposed: bool, is_long: bool
) -> LibraryCall:
    height, width = oriented(shape, transposed)
    buffers, batch = _buffers(operands, height)
    values, x = buffers[_VALUES], buffers[_X]
    kernel = MatrixKernel(buffers, batch, (height, _ROWS_PER_TASK))
    code, dense, result = kernel.code, kernel.matrix(_X), kernel.matrix(_RESULT)
    count, columns = kernel.extent(values.shape[-1]), kernel.extent(x.shape[-1])
    rows = _Rows(kernel, kernel.matrix(_VALUES), count, width, transposed)
    lanes = lanes_along(x.shape[-1], x.dtype, target)

    def compute_row(row: Polynomial) -> None:
        times = rows.in_blocks if is_long else rows.times
        start, stop = rows.bounds(row)

        def compute_strip(first: Polynomial, _: Sequence[Number], is_partial: bool) -> None:
            mask = code.first_lanes(columns - first, lanes) if is_partial else None
            strip = Strip(dense, first, lanes, mask)
            total = times(strip, start, stop, _UNROLLED if lanes == 1 else 1)
            Strip(result, first, lanes, mask).put(row, total)

        whole = code.quotient(columns, lanes) * lanes
        code.loop(ZERO, whole, lanes, (), partial(compute_strip, is_partial=False))
        code.loop(whole, columns, lanes, (), partial(compute_strip, is_partial=True))

    first = kernel.block_start
    kernel.each(first, code.smaller(first + _ROWS_PER_TASK, polynomial(height)), compute_row)
    return LibraryCall((kernel.finish((count + height) * (columns + _ENTRY_COST)),))


class _Elements:
    """A GPU's kernel with a task for each column of x, and each of `count` rows or parts."""

    def __init__(
        self, buffers: list[Operand], batch: Space, count: int, width: int, transposed: bool
    ) -> None:
        self.kernel = kernel = MatrixKernel(buffers, batch, (buffers[_X].shape[-1], 1), count)
        entries, columns = (kernel.extent(buffers[i].shape[-1]) for i in (_VALUES, _X))
        self.rows = _Rows(kernel, kernel.matrix(_VALUES), entries, width, transposed)
        self.own, self._column = kernel.code.divided(kernel.block_start, columns)
        self._cost = (entries + count) * columns * _ENTRY_COST

    def column(self, buffer: int) -> Strip:
        return Strip(self.kernel.matrix(buffer), self._column)

    def part_length(self, parts: int) -> Polynomial:
        return self.kernel.code.quotient(self.rows.count + (parts - 1), parts)

    def total(self, start: Polynomial, stop: Polynomial) -> Element:
        return self.rows.in_blocks(self.column(_X), start, stop, _UNROLLED)

    def finish(self, buffer: int, element: Element) -> KernelPart:
        self.column(buffer).put(self.own, element)
        return self.kernel.finish(self._cost)


def _by_elements(
    values: Operand,
    x: Operand,
    row_starts: Operand,
    column_starts: Operand,
    entries: Operand,
    parts: int,
    *,
    target: Target,
    shape: tuple[int, int],
    transposed: bool,
) -> LibraryCall:
    height, width = oriented(shape, transposed)
    buffers, batch = _buffers([values, x, row_starts, column_starts, entries], height)
    if parts == 1:
        whole = _Elements(buffers, batch, height, width, transposed)
        return LibraryCall((whole.finish(_RESULT, whole.total(*whole.rows.bounds(whole.own))),))
    sums = Operand((*batch, parts, buffers[_X].shape[-1]), x.dtype)
    first, second = (
        _Elements([*buffers, sums], batch, count, width, transposed) for count in (parts, height)
    )
    kernels = _sums_of_parts(first, parts, height), _sums_of_rows(second, parts)
    return LibraryCall(kernels, scratch=(sums,))


def _sums_of_parts(task: _Elements, parts: int, height: int) -> KernelPart:
    code, rows, length = task.kernel.code, task.rows, task.part_length(parts)
    start = task.own * length
    _, stop = rows.bounds(rows.row_of(code.smaller(start, rows.count - 1), height))
    return task.finish(_PARTS, task.total(start, code.smaller(start + length, stop)))


def _sums_of_rows(task: _Elements, parts: int) -> KernelPart:
    """A row's entries before its first cut, and then the sum that starts at each cut."""
    kernel, length, bounds = task.kernel, task.part_length(parts), task.rows.bounds(task.own)
    first, end = (kernel.code.quotient(bound + length - 1, length) for bound in bounds)
    total = task.total(bounds[0], kernel.code.smaller(first * length, bounds[1]))

    def block(start: Polynomial, now: Sequence[Number]) -> Sequence[Number]:
        stop, sums = kernel.code.smaller(start + _SUMS_IN_BLOCK, end), task.column(_PARTS)
        own = kernel.fold_element(start, stop, total.like(0), lambda i, s: s.plus(sums.get(i)))
        return Element(tuple(now)).plus(own).parts

    whole = kernel.code.loop(first, end, _SUMS_IN_BLOCK, total.parts, block)
    return task.finish(_RESULT, Element(tuple(whole)))


def _scattered(
    values: Operand,
    x: Operand,
    row_starts: Operand,
    column_starts: Operand,
    entries: Operand,
    count: int,
    *,
    target: Target,
    shape: tuple[int, int],
    transposed: bool,
) -> LibraryCall:
    """The transpose times a vector. A column may be long, so its sum has double precision."""
    buffers, batch = _buffers([values, x, row_starts, column_starts, entries], shape[1])
    dtype = np.promote_types(x.dtype, FLOAT64) if is_inexact(x.dtype) else x.dtype
    parts = Operand((*batch, count, shape[1]), dtype)
    steps = (step([*buffers, parts], batch, shape, count) for step in (_add_rows, _add_parts))
    return LibraryCall(tuple(steps), scratch=(parts,))


def _add_rows(
    buffers: list[Operand], batch: Space, shape: tuple[int, int], count: int
) -> KernelPart:
    """Each task adds its share of the rows, times their elements of x, into a part of its own."""
    (height, width), kernel = shape, MatrixKernel(buffers, batch, (count, 1))
    code, x, parts, own = kernel.code, kernel.matrix(_X), kernel.matrix(_PARTS), kernel.block_start
    entries = kernel.extent(buffers[_VALUES].shape[-1])
    rows = _Rows(kernel, kernel.matrix(_VALUES), entries, width, transposed=False)

    def add_row(row: Polynomial) -> None:
        factor = x.get(row, 0)

        def add(number: Polynomial) -> None:
            value, column = rows.entry(number)
            term = value.times(factor).convert(parts.dtype)
            parts.put(own, column, parts.get(own, column).plus(term))

        start, stop = rows.bounds(row)
        kernel.each(start, stop, add)

    zero = constant(code, 0, parts.dtype)
    kernel.each(ZERO, polynomial(width), lambda column: parts.put(own, column, zero))
    first, end = (code.quotient((own + offset) * height, count) for offset in (0, 1))
    kernel.each(first, end, add_row)
    return kernel.finish((entries + height) * _ENTRY_COST)


def _add_parts(
    buffers: list[Operand], batch: Space, shape: tuple[int, int], count: int
) -> KernelPart:
    kernel = MatrixKernel(buffers, batch, (shape[1], _BLOCK))
    parts, result, first = kernel.matrix(_PARTS), kernel.matrix(_RESULT), kernel.block_start

    def add(column: Polynomial) -> None:
        result.put(column, 0, reduce(Element.plus, (parts.get(i, column) for i in range(count))))

    kernel.each(first, kernel.code.smaller(first + _BLOCK, polynomial(shape[1])), add)
    return kernel.finish(polynomial(4 * count * shape[1]))


def _choose(
    inputs: Sequence[TensorSpec], target: Target, shape: tuple[int, int], transposed: bool
) -> str:
    count, x = real_sizes(inputs[_VALUES])[-1], inputs[_X]
    if not target.has_vectors:
        return f"elements {parts_on_gpus(1, count, _SHORTEST_PART, target)}"
    is_vector = x.ndim == 1 or x.shape[-1] == 1
    if transposed and target.has_float64 and is_vector and count > _MOST_CACHED:
        return f"scattered {min(max(count // (_ENTRIES_PER_PART * shape[1]), 2), _MOST_PARTS)}"
    longest = min(count, oriented(shape, transposed)[1])
    return "blocks" if is_long_sum(x.dtype, longest) else "rows"


SPARSE_MATMUL = LibraryOp(
    _choose,
    {
        "rows": partial(_by_rows, is_long=False),
        "blocks": partial(_by_rows, is_long=True),
        "scattered": _scattered,
        "elements": _by_elements,
    },
)
