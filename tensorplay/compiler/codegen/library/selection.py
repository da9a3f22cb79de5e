"""The position of the element that has a given rank in each line, mostly found without sorting.

The element's key is fixed bit by bit from the highest, each by a count of the smaller keys. A count
is one pass of vector comparisons without branches, so this suits lines that fit in the cache.
On a GPU one work-item would make all those passes, so there a long line is sorted after all.
"""

import math
from collections.abc import Callable, Sequence
from functools import lru_cache

from tensorplay.compiler.codegen.library.calls import (
    KernelPart,
    LibraryCall,
    LibraryOp,
    Operand,
    real_sizes,
)
from tensorplay.compiler.codegen.library.grid import GridKernel, along_lanes
from tensorplay.compiler.codegen.library.sorting import key_of, key_type, ordering, radix_parts
from tensorplay.compiler.codegen.writer import lanes_within
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import BOOL, INT64
from tensorplay.graph.shapes import TensorSpec

_INPUT, _RANKS, _POSITIONS, _KEYS = range(4)
_LONGEST_ON_GPUS = 512


def _choose(inputs: Sequence[TensorSpec], target: Target) -> str:
    *batch, length = real_sizes(inputs[0])
    if target.has_vectors or length <= _LONGEST_ON_GPUS:
        return "bisection"
    return f"sorting {radix_parts(math.prod(batch), length, target)}"


def _rank(kernel: GridKernel, line: Polynomial, length: Polynomial) -> Number:
    """A line's rank, clamped into it."""
    rank, last = kernel.code.load(_RANKS, line), kernel.code.evaluate(length - 1)
    return (rank < 0).select(0, (rank > last).select(last, rank))


class _Line(GridKernel):
    """A kernel with a task for each line."""

    def __init__(self, x: Operand, ranks: Operand, keys: Operand, target: Target) -> None:
        super().__init__([x, ranks, ranks, keys])
        self._bits, self._zero = 8 * x.dtype.itemsize, self.code.literal(0, keys.dtype)
        self._lanes = lanes_within(target.vector_bytes // keys.dtype.itemsize)
        self._elements, self._length = self.count(*x.shape), self.count(x.shape[-1])
        (self._line,) = self.tasks((self.count(*ranks.shape), 1))
        # What is left after the whole vectors is taken one by one.
        self._whole = self.code.quotient(self._length, self._lanes) * self._lanes

    def build(self) -> KernelPart:
        self._store_keys(ZERO, self._whole, self._lanes)
        self._store_keys(self._whole, self._length, 1)
        rank = _rank(self, self._line, self._length).convert(self._zero.dtype)
        low, span, below = self._narrow(rank)
        position = self._find(lambda key: key - low <= span, rank - below)
        self.code.store(_POSITIONS, self._line, position)
        return self.finish(self._elements * self._bits)

    def _at(self, first: Polynomial, lanes: int) -> Polynomial:
        return along_lanes(self._line * self._length + first, lanes)

    def _keys(self, first: Polynomial, lanes: int) -> Number:
        return self.code.load(_KEYS, self._at(first, lanes), lanes)

    def _store_keys(self, start: Polynomial, stop: Polynomial, lanes: int) -> None:
        @self.each(stop, lanes, start)
        def _(first: Polynomial) -> None:
            at = self._at(first, lanes)
            self.code.store(_KEYS, at, key_of(self.code.load(_INPUT, at, lanes)), lanes)

    def _count_below(self, bound: Number) -> Number:
        def is_below(first: Polynomial, lanes: int) -> Number:
            return (self._keys(first, lanes) < bound).convert(bound.dtype)

        return self.total(ZERO, self._length, self._lanes, bound.dtype, is_below)

    def _narrow(self, rank: Number) -> Sequence[Number]:
        """Keys from `low` to `low + span` that hold the rank, and how many elements lie `below`.

        The range is halved until it has one element, or one key.
        """

        def halve(_: Polynomial, state: Sequence[Number]) -> list[Number]:
            low, span, below, through, _goes_on = state
            middle = low + (span >> 1) + 1
            count = self._count_below(middle)
            is_above = count <= rank
            below, through = is_above.select(count, below), is_above.select(through, count)
            return [is_above.select(middle, low), span >> 1, below, through, through - below > 1]

        code, zero = self.code, self._zero
        length = code.evaluate(self._length).convert(zero.dtype)
        state = [zero, zero.like(2**self._bits - 1), zero, length, code.literal(True, BOOL)]
        return code.loop(ZERO, polynomial(self._bits), 1, state, halve, goes_on=4)[:3]

    def _find(self, matches: Callable[[Number], Number], skipped: Number) -> Number:
        """The position of the key that matches after `skipped` others have."""
        code, lanes = self.code, self._lanes

        def visit(i: Polynomial, state: Sequence[Number]) -> list[Number]:
            (seen, position), is_match = state, matches(self._keys(i, 1))
            position = (is_match & seen.equals(skipped)).select(code.evaluate(i), position)
            return [seen + is_match.convert(seen.dtype), position]

        def visit_vector(first: Polynomial, state: Sequence[Number]) -> Sequence[Number]:
            count = matches(self._keys(first, lanes)).any().convert(INT64).index * lanes
            return code.loop(first, first + count, 1, state, visit)

        state = code.loop(ZERO, self._whole, lanes, [self._zero, code.literal(0)], visit_vector)
        return code.loop(self._whole, self._length, 1, state, visit)[1]


@lru_cache(maxsize=256)
def _by_bisection(x: Operand, ranks: Operand, *, target: Target) -> LibraryCall:
    keys = Operand(x.shape, key_type(x.dtype))
    return LibraryCall((_Line(x, ranks, keys, target).build(),), scratch=(keys,))


@lru_cache(maxsize=256)
def _by_sorting(x: Operand, ranks: Operand, parts: int, *, target: Target) -> LibraryCall:
    kernel = GridKernel([Operand(x.shape, INT64), ranks, ranks])
    lines, length = kernel.count(*ranks.shape), kernel.count(x.shape[-1])
    (line,) = kernel.tasks((lines, 1))
    position = kernel.code.load(_INPUT, line * length + _rank(kernel, line, length).index)
    kernel.code.store(_POSITIONS, line, position)
    return LibraryCall((kernel.finish(lines * 8),), preparation=ordering(x, 1, parts, target))


POSITION_OF_RANK = LibraryOp(_choose, {"bisection": _by_bisection, "sorting": _by_sorting})
