"""A block of attention's scores in a GPU's work-group, and the products around it.

A square work-group owns some queries, or some keys, and meets the rows of the other side a block at
a time. Each item has a few of the block's scores, and a few features of its rows' sums, in
registers. Operands pass through local memory a slab at a time, so wide heads need no more of it.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import NamedTuple, TypeVar

import numpy as np

from tensorplay.compiler.codegen.gpu.runs import VECTOR_BYTES
from tensorplay.compiler.codegen.library.attention_writer import (
    AttentionKernel,
    Problem,
    Table,
    biased,
)
from tensorplay.compiler.codegen.library.calls import KernelPart
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import INT64

# The features in a slab, for the scores.
_SLAB = 16
# An item's sums take at most this much, unless it has only one row. More would spill registers.
_SUM_BYTES = 256

# Numbers in an item's registers: all those of its first row, then those of the next, and so on.
Share = Sequence[Number]
_T = TypeVar("_T")


class Group(NamedTuple):
    """A work-group of `side` by `side` items, each of which has `rows` by `rows` scores."""

    side: int
    rows: int
    # The rows of the other side in a slab, for the sums.
    depth: int

    @property
    def block(self) -> int:
        """How many queries a block has, and how many keys."""
        return self.side * self.rows

    def columns(self, features: int) -> int:
        """How many of a row's features each item has."""
        return -(-features // self.side)

    def run(self, itemsize: int) -> int:
        """How many numbers an item loads from local memory at once."""
        return math.gcd(VECTOR_BYTES // itemsize, self.side, self.depth)

    def array_lengths(self, widest: int, itemsize: int) -> tuple[int, int]:
        """For the slabs, and for a block. One more run in each row spreads a column over banks."""
        run, width = self.run(itemsize), self.side * self.columns(widest)
        slabs = max(2 * self.block * (_SLAB + run), self.depth * width)
        return slabs, self.block * (self.block + run)


def group_for(widths: Sequence[int], length: int, itemsize: int, target: Target) -> Group | None:
    """The largest that suits the device, these numbers of features, and a sequence's length."""

    def suits(group: Group) -> bool:
        sum_bytes = group.rows * sum(map(group.columns, widths)) * itemsize
        return (
            group.side**2 <= target.largest_work_group
            and group.depth <= group.block
            and sum(group.array_lengths(max(widths), itemsize)) * itemsize <= target.local_bytes
            and (group.rows == 1 or (sum_bytes <= _SUM_BYTES and group.block < 2 * length))
        )

    groups = map(Group._make, product((16, 8, 4, 2), (4, 2, 1), (16, 4, 2)))
    return next(filter(suits, groups), None)


class Pair(NamedTuple):
    """A query and a key."""

    query: Polynomial
    key: Polynomial
    # Whether both exist, and causality allows them.
    is_possible: Number


class GroupKernel(AttentionKernel):
    """A kernel with a work-group for each block of queries of each head, or each block of keys.

    A method that uses local memory ends with a barrier, so that the next may overwrite it.
    """

    def __init__(self, problem: Problem, group: Group, owns_keys: bool = False) -> None:
        super().__init__(problem, (problem.keys if owns_keys else problem.queries, group.block))
        self.group, self._owns_keys, self._item = group, owns_keys, self.code.register(INT64)
        self._own_count, self._other_count = self._in_order(self.queries, self.keys)
        row, self._column = self.code.divided(self._item.index, group.side)
        # The item's rows of a block. Its neighbours have the same, and the columns between its own.
        self._rows = [row * group.rows + i for i in range(group.rows)]
        self._run = group.run(problem.dtype.itemsize)
        lengths = group.array_lengths(max(problem.widths), problem.dtype.itemsize)
        self._slabs, block = (self.code.array(length, problem.dtype) for length in lengths)
        self._block = self._local(block, group.block + self._run)

    def zeros(self, features: int) -> Share:
        """The item's share of sums with so many features."""
        return [self.number(0)] * (self.group.rows * self.group.columns(features))

    def by_row(self, share: Share) -> list[Share]:
        """The numbers of each of the item's rows."""
        width = len(share) // self.group.rows
        return [share[first : first + width] for first in range(0, len(share), width)]

    def with_rows(self, share: Share, of_rows: Share) -> list[tuple[Number, Number]]:
        """Each number of a share, with the one that belongs to its row."""
        rows = zip(self.by_row(share), of_rows, strict=True)
        return [(x, of_row) for row, of_row in rows for x in row]

    def over_blocks(self, initial: Share, step: Callable[[Polynomial, Share], Share]) -> Share:
        """The last of `state = step(first, state)`, over the blocks that causality leaves."""
        if self._owns_keys:
            start, stop = self.block_start if self.problem.is_causal else ZERO, self.queries
        else:
            start, stop = ZERO, self.keys_before(self.block_start + self.group.block)
        return self.code.loop(start, stop, self.group.block, initial, step)

    def pairs(self, first: Polynomial) -> list[Pair]:
        """The item's share of the block that starts at this row of the other side."""

        def pair(row: Polynomial, column: Polynomial) -> Pair:
            i, j = self._in_order(self.block_start + row, first + column)
            exists = self._is_below(i, self.queries) & self._is_below(j, self.keys)
            is_causal = self.problem.is_causal
            return Pair(i, j, exists & self._is_below(j, i + 1) if is_causal else exists)

        return [pair(*at) for at in product(self._rows, self._columns(self.group.block))]

    def scores(self, first: Polynomial) -> Share:
        """The score of each of `pairs`, which is -inf if it is hidden."""

        def masked(score: Number, pair: Pair) -> Number:
            if self.has_mask:
                score = biased(score, self.as_bias(self.table("mask").get(*pair)))
            return pair.is_possible.select(score, -np.inf)

        products = self.products("query", "key", first, self.problem.features)
        return list(map(masked, products, self.pairs(first)))

    def products(self, of_queries: str, of_keys: str, first: Polynomial, features: int) -> Share:
        """For each of `pairs`, the product of its rows in two buffers.

        Each sum takes its terms in order, so the scores have the same bits in every kernel.
        """
        block, slab = self.group.block, min(_SLAB, -(-features // self._run) * self._run)
        own, other = map(self.table, self._in_order(of_queries, of_keys))
        left = self._local(self._slabs, _SLAB + self._run)
        right = left.corner(block)

        def steps(d: Polynomial, sums: Share) -> Share:
            rows = [self._load_run(left, i, d) for i in self._rows]
            columns = [self._load_run(right, j, d) for j in self._columns(block)]
            for lane in range(self._run):
                terms = zip(product(rows, columns), sums, strict=True)
                sums = [a[lane].fma(b[lane], total) for (a, b), total in terms]
            return sums

        def one_slab(d: Polynomial, sums: Share) -> Share:
            for source, start, count, copy in (
                (own, self.block_start, self._own_count, left),
                (other, first, self._other_count, right),
            ):
                inside = count - start, polynomial(features) - d
                self._stage(source.corner(start, d), inside, copy, (block, slab))
            return self._between_barriers(slab, self._run, sums, steps)

        return self.code.loop(ZERO, polynomial(features), slab, self.zeros(block), one_slab)

    def accumulated(
        self,
        sums: Share,
        factors: Share,
        name: str,
        first: Polynomial,
        add: Callable[[Number, Number, Number], Number] = Number.fma,
        change: Callable[[Number], Number] = lambda x: x,
    ) -> Share:
        """The sums after `sum = add(factor, change(element), sum)` for a block's rows of a buffer.

        There is a factor for each of `pairs`.
        """
        features = self.extent(self.problem.buffers[name].shape[-1])
        block, depth = self.group.block, self.group.depth
        width = len(sums) // self.group.rows * self.group.side
        copy = self._local(self._slabs, width)
        self._publish(factors)

        def one_slab(start: Polynomial, sums: Share) -> Share:
            def steps(j: Polynomial, sums: Share) -> Share:
                rows = [self._load_run(self._block, i, start + j) for i in self._rows]
                for lane in range(self._run):
                    line = [copy[j + lane, d] for d in self._columns(width)]
                    terms = zip(product(rows, line), sums, strict=True)
                    sums = [add(row[lane], x, total) for (row, x), total in terms]
                return sums

            source, rest = self.table(name).corner(first + start), self._other_count - first - start
            self._stage(source, (rest, features), copy, (depth, width), change)
            return self._between_barriers(depth, self._run, sums, steps)

        return self.code.loop(ZERO, polynomial(block), depth, sums, one_slab)

    def across(
        self, parts: Share, initial: Share, combine: Callable[[Number, Number], Number]
    ) -> Share:
        """For each row, `initial` combined in order with the part of each item that shares it."""

        def steps(j: Polynomial, so_far: Share) -> Share:
            runs = (self._load_run(self._block, i, j) for i in self._rows)
            return [reduce(combine, run, x) for run, x in zip(runs, so_far, strict=True)]

        self._publish(parts)
        return self._between_barriers(self.group.side, self._run, initial, steps)

    def store(self, name: str, share: Share) -> None:
        """Write the item's share of the group's rows of a buffer."""
        features = self.extent(self.problem.buffers[name].shape[-1])
        for (i, d), x in zip(self._places(share), share, strict=True):
            row = self.block_start + i
            exists = self._is_below(row, self._own_count) & self._is_below(d, features)
            self.table(name).put(row, d, x, exists)

    def finished(self, products: int) -> KernelPart:
        """The kernel, with its work-group."""
        kernel, sizes = super().finished(products)
        items = self.group.side**2
        return KernelPart(replace(kernel, work_group=items, item=self._item.register), sizes)

    def _in_order(self, a: _T, b: _T) -> tuple[_T, _T]:
        """From the queries' and the keys' to the group's own and the other side's, or back."""
        return (b, a) if self._owns_keys else (a, b)

    def _is_below(self, index: Polynomial, stop: Polynomial) -> Number:
        return self.code.evaluate(index) < self.code.evaluate(stop)

    def _columns(self, width: int) -> list[Polynomial]:
        return [self._column + offset for offset in range(0, width, self.group.side)]

    def _places(self, share: Share) -> list[tuple[Polynomial, Polynomial]]:
        width = len(share) // self.group.rows * self.group.side
        return list(product(self._rows, self._columns(width)))

    def _local(self, array: int, pitch: int) -> Table:
        return Table(self.code, array, ZERO, (polynomial(pitch), ONE), 1)

    def _load_run(self, table: Table, row: Polynomial, column: Polynomial) -> Share:
        run = self.code.load_aligned(table.buffer, table.corner(row, column).start, self._run)
        return [run.lane(lane) for lane in range(self._run)]

    def _publish(self, share: Share) -> None:
        """Put a share where the other items find it after a barrier."""
        for at, x in zip(self._places(share), share, strict=True):
            self._block[at] = x

    def _stage(
        self,
        source: Table,
        inside: tuple[Polynomial, Polynomial],
        copy: Table,
        shape: tuple[int, int],
        change: Callable[[Number], Number] = lambda x: x,
    ) -> None:
        """Copy a slab to local memory. Past the rows and columns that are `inside`, it has 0."""

        @self.over(math.prod(shape), self.group.side**2)
        def _(base: Polynomial) -> None:
            i, j = self.code.divided(base + self._item.index, shape[1])
            exists = self._is_below(i, inside[0]) & self._is_below(j, inside[1])
            element = exists.select(change(source.get(i, j, exists)), 0)
            is_ragged = math.prod(shape) % self.group.side**2
            copy.put(i, j, element, self._is_below(i, polynomial(shape[0])) if is_ragged else None)

    def _between_barriers(
        self, stop: int, step: int, initial: Share, body: Callable[[Polynomial, Share], Share]
    ) -> Share:
        """A loop that reads what the whole group has put in local memory."""
        self.code.barrier()
        result = self.code.loop(ZERO, polynomial(stop), step, initial, body)
        self.code.barrier()
        return result
