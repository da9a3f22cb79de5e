"""The positions of each line's first elements in a stable order: by counting, by heaps or by radix.

Elements are compared by their keys, which are unsigned integers in the wanted order. An entry is a
key and a position, side by side. No two entries of a line are equal, so all algorithms agree.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from tensorplay.compiler.codegen.library.calls import (
    KernelPart,
    LibraryCall,
    LibraryOp,
    Operand,
    real_sizes,
)
from tensorplay.compiler.codegen.library.grid import (
    GridKernel,
    along_lanes,
    parts_on_gpus,
    power_of_four,
)
from tensorplay.compiler.codegen.writer import lanes_within
from tensorplay.compiler.frontend.symbols import Extent, Space
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import BOOL, INT64, DType
from tensorplay.graph.shapes import TensorSpec

_INPUT, _POSITIONS, _ENTRIES, _COUNTS, _TOTALS, _PASSES = range(6)
_DIGITS = 256
# Counting compares all pairs. In a short line that beats clearing and summing histograms, and in a
# very short one, a heap's unpredictable branches.
_LONGEST_COUNTED, _SHORTEST_SELECTED = 160, 80
# A position must fit the narrowest key.
_LONGEST = 2**31 - 1
# One work-item merges so many heaps at a time, of at most so many entries.
_MERGED_HEAPS, _LARGEST_HEAP_ON_GPUS = 16, 256


def _choose(
    inputs: Sequence[TensorSpec], target: Target, count: tuple[int], descending: bool
) -> str | None:
    ((x,), (wanted,)) = inputs, count
    *batch, length = real_sizes(x)
    if length > _LONGEST:
        return None
    parts = radix_parts(math.prod(batch), length, target)
    wants_few = length >= max(wanted * 4 * max(wanted.bit_length(), 2), _SHORTEST_SELECTED)
    if wants_few and target.has_vectors:
        # One task merges the parts' heaps, which should not take longer than filling one.
        return f"heaps {min(parts, power_of_four(math.isqrt(length // (16 * wanted))))}"
    if wants_few and wanted <= _LARGEST_HEAP_ON_GPUS:
        return f"heaps {min(parts, power_of_four(length // (16 * wanted)))}"
    return "counting" if length <= _LONGEST_COUNTED else f"radix {parts}"


def radix_parts(lines: int, length: int, target: Target) -> int:
    """Few long lines are cut into this many parts, for the sake of more tasks."""
    if target.has_vectors:
        return power_of_four(min(16 // lines, length // 16384))
    return parts_on_gpus(lines, length, 512, target)


def key_bytes(bound: int, length: int) -> int:
    """The narrowest elements for a line of so many numbers below a bound. Each byte is a pass."""
    return 8 if length > _LONGEST else np.min_scalar_type(bound - 1).itemsize


def key_type(dtype: DType) -> DType:
    """The type of the keys of such elements."""
    return np.dtype(f"u{max(dtype.itemsize, 4)}")


def key_of(x: Number) -> Number:
    """An unsigned integer of as many bits as x, which ascends as x does."""
    bits, unsigned = 8 * x.dtype.itemsize, key_type(x.dtype)
    signed = np.dtype(f"i{unsigned.itemsize}")
    if x.dtype.kind == "f":
        # Both zeros have one key, and all NaN have the last.
        largest, infinity = np.iinfo(signed).max, x.dtype.type(np.inf).view(signed)
        size = x.bitcast(signed) & largest
        x = (size > infinity).select(largest, (x.bitcast(signed) < 0).select(-size, size))
    if x.dtype.kind == "i":
        x = x.convert(signed).bitcast(unsigned) + (1 << bits - 1)
    return x.convert(unsigned)


class _Problem(NamedTuple):
    x: Operand
    # The shape of a line's result. It has as many axes as a line, which are the last of x.
    wanted: Space
    descending: bool
    target: Target
    parts: int = 1
    # The shapes of the scratch, whose elements are of the keys' type.
    shapes: tuple[Space, ...] = ()

    @property
    def scratch(self) -> tuple[Operand, ...]:
        return tuple(Operand(shape, key_type(self.x.dtype)) for shape in self.shapes)


class _Lines(GridKernel):
    """A kernel that reads the keys of a problem's lines."""

    def __init__(self, problem: _Problem) -> None:
        (shape, dtype), rank = problem.x, len(problem.wanted)
        batch, line = shape[:-rank], shape[-rank:]
        super().__init__([problem.x, Operand((*batch, *problem.wanted), INT64), *problem.scratch])
        self.problem, self.key_type = problem, key_type(dtype)
        self.lines, self.length = self.count(*batch), self.count(*line)
        self.wanted, self.elements = self.count(*problem.wanted), self.count(*shape)
        widest = problem.target.vector_bytes // self.key_type.itemsize
        self.lanes = lanes_within(widest, self.length.constant)

    def key(
        self, line: Polynomial, at: Polynomial, lanes: int = 1, mask: Number | None = None
    ) -> Number:
        """The key of an element, or those of some that follow each other."""
        x = self.code.load(_INPUT, along_lanes(line * self.length + at, lanes), lanes, mask)
        last = (1 << 8 * x.dtype.itemsize) - 1
        return key_of(x) ^ last if self.problem.descending else key_of(x)

    def position(self, at: Polynomial, lanes: int = 1) -> Number:
        """A position in the keys' type, or some that follow each other."""
        first = self.code.evaluate(at).convert(self.key_type)
        return (
            first + self.code.vector([first.like(i) for i in range(lanes)]) if lanes > 1 else first
        )

    def task_for_each_part(self) -> tuple[Polynomial, Polynomial, Polynomial, Polynomial]:
        """The task's line, its part's number among those of all lines, and the part's range."""
        parts = self.problem.parts
        line, part = self.tasks((self.lines, 1), (parts, 1))
        start, stop = (self.code.quotient(self.length * (part + i), parts) for i in (0, 1))
        return line, line * parts + part, start, stop


def _index(number: Number) -> Polynomial:
    return number.convert(INT64).index


@lru_cache(maxsize=256)
def _by_counting(
    x: Operand, *, target: Target, count: tuple[Extent], descending: bool
) -> LibraryCall:
    """An element's place is the number of those that precede it."""
    kernel = _Lines(_Problem(x, count, descending, target))
    code, lanes = kernel.code, kernel.lanes
    line, first = kernel.tasks((kernel.lines, 1), (kernel.length, lanes))
    own = kernel.position(first, lanes)
    exists = own < kernel.position(kernel.length)
    keys = kernel.key(line, first, lanes, exists if lanes > 1 else None)

    def counting(precedes: Callable[[Number, Polynomial], Number]) -> Callable[..., list[Number]]:
        return lambda j, now: [now[0] + precedes(kernel.key(line, j), j).convert(own.dtype)]

    def among(key: Number, j: Polynomial) -> Number:
        return (key < keys) | (key.equals(keys) & (kernel.position(j) < own))

    after = code.smaller(first + lanes, kernel.length)
    places: Sequence[Number] = [own.like(0).splat(lanes)]
    places = code.loop(ZERO, first, 1, places, counting(lambda key, _: key <= keys))
    places = code.loop(first, after, 1, places, counting(among))
    (place,) = code.loop(after, kernel.length, 1, places, counting(lambda key, _: key < keys))
    is_wanted = exists & (place < kernel.position(kernel.wanted))
    for lane in range(lanes):
        at = line * kernel.wanted + _index(place.lane(lane))
        code.store(_POSITIONS, at, code.evaluate(first + lane), 1, is_wanted.lane(lane))
    return LibraryCall((kernel.finish(kernel.elements * (kernel.length + 16)),))


class _Entry(NamedTuple):
    key: Number
    position: Number

    def precedes(self, other: "_Entry") -> Number:
        return (self.key < other.key) | (
            self.key.equals(other.key) & (self.position < other.position)
        )


def _entry(kernel: _Lines, at: Polynomial) -> _Entry:
    return _Entry(*(kernel.code.load(_ENTRIES, at * 2 + i) for i in (0, 1)))


def _put(kernel: _Lines, at: Polynomial, entry: _Entry) -> None:
    for i, number in enumerate(entry):
        kernel.code.store(_ENTRIES, at * 2 + i, number)


class _Heap:
    """The first entries that were offered so far, as a binary heap whose root is their last."""

    def __init__(self, kernel: _Lines, part: Polynomial) -> None:
        self._kernel, self._start = kernel, part * kernel.wanted
        # The key and the position of a vacant place, which any entry precedes.
        self.vacant = kernel.code.literal(np.iinfo(kernel.key_type).max, kernel.key_type)

    def clear(self) -> None:
        kernel, entry = self._kernel, _Entry(self.vacant, self.vacant)
        kernel.each(kernel.wanted)(lambda i: _put(kernel, self._start + i, entry))

    def root(self) -> _Entry:
        return _entry(self._kernel, self._start)

    def offer(self, entry: _Entry) -> None:
        self._kernel.code.only_if(entry.precedes(self.root()), lambda: self.replace_root(entry))

    def replace_root(self, entry: _Entry) -> None:
        kernel, code, start = self._kernel, self._kernel.code, self._start

        def sift(_: Polynomial, state: Sequence[Number]) -> list[Number]:
            hole, last = state[0].index, kernel.wanted - 1
            places = [code.smaller(hole * 2 + i, last) for i in (1, 2)]
            left, right = (_entry(kernel, start + place) for place in places)
            is_right = left.precedes(right)
            child = _Entry(*map(is_right.select, right, left))
            sinks = (code.evaluate(hole * 2) < code.evaluate(last)) & entry.precedes(child)
            _put(kernel, start + hole, _Entry(*map(sinks.select, child, entry)))
            return [is_right.select(*map(code.evaluate, places[::-1])), sinks]

        state = [code.literal(0), code.literal(True, BOOL)]
        levels = (kernel.wanted.constant or _LONGEST).bit_length()
        code.loop(ZERO, polynomial(levels), 1, state, sift, usual_length=4, goes_on=1)


@lru_cache(maxsize=256)
def _by_heaps(
    x: Operand, parts: int, *, target: Target, count: tuple[Extent], descending: bool
) -> LibraryCall:
    """Each part of a line keeps its first entries in a heap, and then the heaps are merged."""
    shapes = ((*x.shape[:-1], parts, *count, 2),)
    problem = _Problem(x, count, descending, target, parts, shapes)
    kernels, apart = [_fill_heaps(_Lines(problem))], 1
    while apart < parts or len(kernels) == 1:
        kernels.append(_merge_heaps(_Lines(problem), apart))
        apart *= _MERGED_HEAPS
    return LibraryCall(tuple(kernels), scratch=problem.scratch)


def _fill_heaps(kernel: _Lines) -> KernelPart:
    line, part, start, stop = kernel.task_for_each_part()
    code, lanes, heap = kernel.code, kernel.lanes, _Heap(kernel, part)
    heap.clear()

    def offer_all(first: Polynomial, end: Polynomial) -> None:
        offer = kernel.each(end, start=first)
        offer(lambda i: heap.offer(_Entry(kernel.key(line, i), kernel.position(i))))

    whole = start if lanes == 1 else start + code.quotient(stop - start, lanes) * lanes

    @kernel.each(whole, lanes, start)
    def _(first: Polynomial) -> None:
        # Positions rise, so only a smaller key displaces an entry. Most vectors have none.
        root = heap.root()
        has_any = (kernel.key(line, first, lanes) < root.key).any()
        code.only_if(
            has_any | root.position.equals(heap.vacant), lambda: offer_all(first, first + lanes)
        )

    offer_all(whole, stop)
    return kernel.finish(kernel.elements * 2 + kernel.lines * kernel.wanted * 1000)


def _merge_heaps(kernel: _Lines, apart: int) -> KernelPart:
    """Merge heaps that lie so far apart into the first. If that leaves one, it is the result."""
    code, wanted, parts = kernel.code, kernel.wanted, kernel.problem.parts
    span = min(apart * _MERGED_HEAPS, parts)
    (group,) = kernel.tasks((kernel.lines * (parts // span), 1))
    heap = _Heap(kernel, group * span)

    @kernel.each(polynomial(span), apart, polynomial(apart))
    def _(other: Polynomial) -> None:
        kernel.each(wanted)(
            lambda i: heap.offer(_entry(kernel, (group * span + other) * wanted + i))
        )

    def take_last(i: Polynomial) -> None:
        code.store(_POSITIONS, (group + 1) * wanted - 1 - i, heap.root().position.convert(INT64))
        heap.replace_root(_Entry(heap.vacant.like(0), heap.vacant.like(0)))

    if span == parts:
        kernel.each(wanted)(take_last)
    return kernel.finish(kernel.lines * wanted * (parts // apart * 200))


@lru_cache(maxsize=256)
def _by_radix(
    x: Operand, parts: int, *, target: Target, count: Space, descending: bool
) -> LibraryCall:
    """A stable counting sort by each byte of the keys, from the lowest.

    Entries move between two halves of the scratch. Each line's number of passes so far is in the
    scratch too, so that all passes have the same kernels.
    """
    batch = x.shape[: -len(count)]
    shapes = ((2, *x.shape, 2), (*batch, parts, _DIGITS), (*batch, _DIGITS), batch)
    problem = _Problem(x, count, descending, target, parts, shapes)
    steps = (_make_entries, _count_digits, _sum_counts, _move_entries, _take_positions)
    first, *one_pass, last = (step(_Lines(problem)) for step in steps)
    return LibraryCall((first, *one_pass * x.dtype.itemsize, last), scratch=problem.scratch)


@lru_cache(maxsize=256)
def ordering(x: Operand, rank: int, parts: int, target: Target) -> LibraryCall:
    """A preparation that gives the flat positions which sort the last `rank` axes as one line."""
    sort = _by_radix(x, parts, target=target, count=x.shape[-rank:], descending=False)
    return replace(sort, results=(Operand(x.shape, INT64),))


def _first_entry(kernel: _Lines, line: Polynomial, passes: Number) -> Polynomial:
    """Where a line's entries start after some passes."""
    return _index(passes & 1) * kernel.elements + line * kernel.length


def _digit(key: Number, passes: Number) -> Polynomial:
    return _index(key >> passes * 8 & _DIGITS - 1)


def _make_entries(kernel: _Lines) -> KernelPart:
    line, _part, start, stop = kernel.task_for_each_part()
    code = kernel.code
    is_first = code.evaluate(start).equals(0)
    code.store(_PASSES, line, code.literal(0, kernel.key_type), 1, is_first)

    @kernel.each(stop, start=start)
    def _(i: Polynomial) -> None:
        _put(kernel, line * kernel.length + i, _Entry(kernel.key(line, i), kernel.position(i)))

    return kernel.finish(kernel.elements * 10)


def _count_digits(kernel: _Lines) -> KernelPart:
    line, part, start, stop = kernel.task_for_each_part()
    code, lanes, passes = kernel.code, kernel.lanes, kernel.code.load(_PASSES, line)
    counts, entries = part * _DIGITS, _first_entry(kernel, line, passes)
    clear = kernel.each(_DIGITS, lanes)
    clear(
        lambda digit: code.store(_COUNTS, along_lanes(counts + digit, lanes), passes.like(0), lanes)
    )

    @kernel.each(stop, start=start)
    def _(i: Polynomial) -> None:
        at = counts + _digit(code.load(_ENTRIES, (entries + i) * 2), passes)
        code.store(_COUNTS, at, code.load(_COUNTS, at) + 1)

    return kernel.finish(kernel.elements * 10)


def _sum_counts(kernel: _Lines) -> KernelPart:
    """Replace each part's count of a digit by that of the parts before it, and keep the total."""
    code, lanes, parts = kernel.code, kernel.lanes, kernel.problem.parts
    line, first = kernel.tasks((kernel.lines, 1), (_DIGITS, lanes))
    digits = along_lanes(first, lanes)

    def add(part: Polynomial, now: Sequence[Number]) -> list[Number]:
        at = (line * parts + part) * _DIGITS + digits
        own = code.load(_COUNTS, at, lanes)
        code.store(_COUNTS, at, now[0], lanes)
        return [now[0] + own]

    zero = code.literal(0, kernel.key_type).splat(lanes)
    (total,) = code.loop(ZERO, polynomial(parts), 1, [zero], add)
    code.store(_TOTALS, line * _DIGITS + digits, total, lanes)
    code.only_if(
        code.evaluate(first).equals(0),
        lambda: code.store(_PASSES, line, code.load(_PASSES, line) + 1),
    )
    return kernel.finish(kernel.lines * (parts * _DIGITS * 2))


def _move_entries(kernel: _Lines) -> KernelPart:
    line, part, start, stop = kernel.task_for_each_part()
    code, counts, passes = kernel.code, part * _DIGITS, kernel.code.load(_PASSES, line)
    source, destination = (_first_entry(kernel, line, n) for n in (passes - 1, passes))

    def add(digit: Polynomial, now: Sequence[Number]) -> list[Number]:
        code.store(_COUNTS, counts + digit, code.load(_COUNTS, counts + digit) + now[0])
        return [now[0] + code.load(_TOTALS, line * _DIGITS + digit)]

    code.loop(ZERO, polynomial(_DIGITS), 1, [passes.like(0)], add)

    @kernel.each(stop, start=start)
    def _(i: Polynomial) -> None:
        entry = _entry(kernel, source + i)
        at = counts + _digit(entry.key, passes - 1)
        place = code.load(_COUNTS, at)
        code.store(_COUNTS, at, place + 1)
        _put(kernel, destination + _index(place), entry)

    return kernel.finish(kernel.elements * 20)


def _take_positions(kernel: _Lines) -> KernelPart:
    code, block = kernel.code, 1024 if kernel.problem.target.has_vectors else 1
    line, first = kernel.tasks((kernel.lines, 1), (kernel.wanted, block))
    entries = _first_entry(kernel, line, code.load(_PASSES, line))

    @kernel.each(code.smaller(first + block, kernel.wanted), start=first)
    def _(i: Polynomial) -> None:
        position = code.load(_ENTRIES, (entries + i) * 2 + 1)
        code.store(_POSITIONS, line * kernel.wanted + i, position.convert(INT64))

    return kernel.finish(kernel.lines * kernel.wanted * 5)


FIRST_IN_ORDER = LibraryOp(
    _choose, {"counting": _by_counting, "heaps": _by_heaps, "radix": _by_radix}
)
