"""A block of attention's scores on a processor with vectors, and the products around it.

The block has a row for each key, and its vectors run along the queries. So the softmax never
combines lanes, keys and values are read where they lie, and any number of features fills the lanes.
Only the queries are transposed, once for all the keys.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from tensorplay.compiler.codegen.cpu.packing import transposed_square
from tensorplay.compiler.codegen.library.attention_writer import (
    AttentionKernel,
    Index,
    Problem,
    Table,
    biased,
)
from tensorplay.compiler.frontend.symbols import Extent
from tensorplay.compiler.kernel_ir.builder import LANE, Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, atom, polynomial
from tensorplay.graph.dtypes import BOOL

# The keys of a block: whole tiles and whole vectors, and few enough for the first-level cache.
KEYS = 48
_TALLEST_TILE = 8

# Takes a vector of a product: its row, its columns, its value, and its lanes unless all count.
Sink = Callable[[Polynomial, Polynomial, Number, Number | None], None]


class Span(NamedTuple):
    """Consecutive queries or keys."""

    first: Polynomial
    length: Polynomial


class BlockKernel(AttentionKernel):
    """A kernel that takes `width` queries and `KEYS` keys at a time."""

    def __init__(self, problem: Problem, width: int, blocks: tuple[Extent, int]) -> None:
        super().__init__(problem, blocks)
        self.width = width
        self.columns = [atom(LANE) + offset for offset in range(0, width, self.lanes)]

    @cached_property
    def scores(self) -> Table:
        """A block of scores, with a row for each key. A kernel of no width has none."""
        return self.array(KEYS, self.width)

    def query_block(self, skipped: Polynomial) -> Span:
        """The block that ends so far before the last query.

        That makes the first block the ragged one, which under a causal mask has the fewest keys.
        """
        stop = self.queries - skipped
        length = self.code.smaller(stop, polynomial(self.width))
        return Span(self.code.evaluate(stop - length).index, length)

    def each_block(
        self, queries: Span, query_columns: Table
    ) -> Callable[[Callable[[Span], None]], None]:
        """A decorator that calls its function with each block's keys, when `scores` has that block.

        A hidden pair's score is -inf, and blocks that are wholly hidden are skipped.
        """
        key, stop = self.table("key"), self.keys_before(queries.first + queries.length)

        def write(act: Callable[[Span], None]) -> None:
            @self.over(stop, KEYS)
            def _(first: Polynomial) -> None:
                keys = Span(first, self.code.smaller(stop - first, polynomial(KEYS)))

                def with_scores(bias: Table | None = None) -> None:
                    shape = keys.length, self.problem.features, self.width
                    self.multiply(key.corner(first), query_columns, shape, self.scores.put)
                    if bias is not None:
                        self._add(bias, keys)
                    if self.problem.is_causal:
                        self._hide_future(queries, keys)
                    act(keys)

                if self.has_mask:
                    bias, is_needed = self._bias(queries, keys)
                    self.code.only_if(is_needed, partial(with_scores, bias))
                else:
                    with_scores()

        return write

    def vectors(self, count: int, start: int = 0) -> Iterator[tuple[Polynomial, Number | None]]:
        """The columns of each vector of a row, and a mask if it is a last, partial one."""
        for first in range(start, count, self.lanes):
            rest, is_whole = polynomial(count - first), first + self.lanes <= count
            yield atom(LANE) + first, None if is_whole else self.code.first_lanes(rest, self.lanes)

    def each_vector(self, count: int, act: Callable[[Polynomial, Number | None], None]) -> None:
        """`act(columns, mask)` for each of `vectors`, in a loop."""
        whole = count - count % self.lanes
        self.over(whole, self.lanes)(lambda first: act(first + atom(LANE), None))
        for columns, mask in self.vectors(count, whole):
            act(columns, mask)

    def clear(self, table: Table, rows: Index, columns: int) -> None:
        """Fill with zeros."""

        @self.over(rows)
        def _(i: Polynomial) -> None:
            self.each_vector(columns, lambda j, mask: table.put(i, j, self.number(0), mask))

    def copy(
        self,
        source: Table,
        target: Table,
        shape: tuple[Index, int],
        change: Callable[[Number], Number] = lambda x: x,
    ) -> None:
        """Copy rows, with each vector changed."""

        @self.over(shape[0])
        def _(i: Polynomial) -> None:
            self.each_vector(
                shape[1], lambda j, mask: target.put(i, j, change(source.get(i, j, mask)), mask)
            )

    def pack(self, name: str, queries: Span, features: int) -> tuple[Table, Table]:
        """Some queries' rows of a buffer, and their transpose. Zeros fill both up."""
        source, padded = self.table(name).corner(queries.first), self.padded(features)
        rows, columns = self.array(self.width, features), self.array(padded, self.width)

        @self.over(queries.length)
        def _(i: Polynomial) -> None:
            self.each_vector(features, lambda j, mask: rows.put(i, j, source.get(i, j, mask)))

        self.clear(rows.corner(queries.length), polynomial(self.width) - queries.length, padded)
        self.transpose(rows, columns, (self.width, padded))
        return rows, columns

    def unpack(self, columns: Table, name: str, queries: Span, features: int) -> None:
        """Store a transpose, of the kind that `pack` gives, as some queries' rows of a buffer."""
        rows = self.array(self.width, features)
        self.transpose(columns, rows, (self.padded(features), self.width))
        self.copy(rows, self.table(name).corner(queries.first), (queries.length, features))

    def query_vectors(self, queries: Span) -> list[tuple[Polynomial, Number]]:
        """The queries of each of a block's vectors, and which of them exist."""
        counts = (queries.length - offset for offset in range(0, self.width, self.lanes))
        masks = [self.code.first_lanes(count, self.lanes) for count in counts]
        return list(zip(self.columns, masks, strict=True))

    def transpose(self, source: Table, target: Table, shape: tuple[int, int]) -> None:
        """For arrays whose sides are whole vectors."""

        @self.over(shape[0], self.lanes)
        def _(i: Polynomial) -> None:
            @self.over(shape[1], self.lanes)
            def _(j: Polynomial) -> None:
                square = [source[i + row, j + atom(LANE)] for row in range(self.lanes)]
                for row, vector in enumerate(transposed_square(square)):
                    target[j + row, i + atom(LANE)] = vector

    def multiply(
        self, left: Table, right: Table, shape: tuple[Index, Index, int], sink: Sink
    ) -> None:
        """Give `left @ right` to the sink, by tiles. `shape` has its rows, depth and columns.

        The right side's rows are whole vectors. Each sum takes its terms in order, so the scores
        have the same bits in every kernel.
        """
        rows, depth, columns = polynomial(shape[0]), polynomial(shape[1]), shape[2]
        registers = self.problem.target.vector_registers
        widest = registers // 8 * self.lanes

        def tile(width: int, column: Polynomial, height: int, row: Polynomial) -> None:
            offsets = range(0, width, self.lanes)
            a, b = left.corner(row), right.corner(0, column + atom(LANE))

            def step(k: Polynomial, sums: Sequence[Number]) -> list[Number]:
                line = [b[k, offset] for offset in offsets]
                pairs = ((x, y) for x in (a[i, k] for i in range(height)) for y in line)
                return [x.fma(y, total) for (x, y), total in zip(pairs, sums, strict=True)]

            zeros = [self.number(0).splat(self.lanes)] * (height * len(offsets))
            sums = iter(self.code.loop(ZERO, depth, 1, zeros, step, usual_length=KEYS))
            for i in range(height):
                for offsets_in_tile, mask in self.vectors(width):
                    sink(row + i, column + offsets_in_tile, next(sums), mask)

        def strip(width: int, column: Polynomial) -> None:
            height = min(registers * 3 // 4 // -(-width // self.lanes), _TALLEST_TILE)
            whole = self.code.quotient(rows, height) * height
            self.over(whole, height)(partial(tile, width, column, height))
            last = (rows - whole).constant or 1
            self.over(rows, last, whole)(partial(tile, width, column, last))

        self.over(columns - columns % widest, widest)(partial(strip, widest))
        if columns % widest:
            strip(columns % widest, polynomial(columns - columns % widest))

    def _bias(self, queries: Span, keys: Span) -> tuple[Table, Number]:
        """A block of the mask as biases, with a row for each query; and whether it allows any."""
        code, mask = self.code, self.table("mask").corner(queries.first, keys.first)
        height = 1 if self._is_mask_shared() else self.width
        bias, offsets = self.array(height, KEYS), range(0, KEYS, self.lanes)
        inside = [code.first_lanes(keys.length - offset, self.lanes) for offset in offsets]

        def row(i: Polynomial, allows: Number) -> Number:
            source = code.smaller(i, queries.length - 1)
            for offset, lanes in zip(offsets, inside, strict=True):
                vector = self.as_bias(mask.get(source, atom(LANE) + offset, lanes))
                bias[i, atom(LANE) + offset] = vector
                allows |= lanes & vector.differs(-np.inf)
            return allows

        nowhere = code.literal(False, BOOL).splat(self.lanes)
        return bias, self.fold(ZERO, polynomial(height), nowhere, row).any()

    def _is_mask_shared(self) -> bool:
        return self.problem.buffers["mask"].shape[-2] == 1

    def _add(self, bias: Table, keys: Span) -> None:
        by_key = self.array(KEYS, self.width) if not self._is_mask_shared() else None
        if by_key is not None:
            self.transpose(bias, by_key, (self.width, KEYS))

        @self.over(keys.length)
        def _(j: Polynomial) -> None:
            for i in self.columns:
                added = bias[0, j] if by_key is None else by_key[j, i]
                self.scores[j, i] = biased(self.scores[j, i], added)

    def _hide_future(self, queries: Span, keys: Span) -> None:
        """Only the keys after the first query are hidden from any."""
        past = queries.first - keys.first + 1

        @self.over(keys.length, 1, past - self.code.smaller(past, ZERO))
        def _(j: Polynomial) -> None:
            earlier = self.code.evaluate(keys.first + j - queries.first).convert(np.dtype("int32"))
            for i in self.columns:
                positions = self.code.evaluate(i, self.lanes).convert(earlier.dtype)
                self.scores[j, i] = (positions < earlier).select(-np.inf, self.scores[j, i])
