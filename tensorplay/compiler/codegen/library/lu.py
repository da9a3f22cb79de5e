"""LU factorisation with partial pivoting: the preparation of solves, inverses and determinants.

It never fails. A column without a pivot leaves a 0 on the diagonal of U, and the product of the
factors is still the matrix.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, reduce

import numpy as np

from tensorplay.compiler.codegen.library.calls import LibraryCall, Operand, real_sizes
from tensorplay.compiler.codegen.library.elements import Element, Line, Matrix, Strip
from tensorplay.compiler.codegen.library.fortran import FORTRAN_INTEGER, array, routine
from tensorplay.compiler.codegen.library.substitution import (
    LARGEST_WITHOUT_TILES,
    TILE_HEIGHT,
    Triangle,
    each_tile,
    has_tiles,
    less_known_rows,
    packed_rows,
    substitute,
)
from tensorplay.compiler.codegen.library.writer import MatrixKernel, lanes_along, working_type
from tensorplay.compiler.kernel_ir.builder import LANE, Builder, Number
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, atom
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.shapes import TensorSpec

ALGORITHMS = ("generated", "tiled", "lapack")

# One task factorises a whole matrix. Past these sides LAPACK is quicker: called directly where
# that is possible, and else on the host.
_LARGEST_IN_TILES = 512
_LARGEST_BESIDE_LAPACK = 16
_LARGEST_IN_SCALARS = 64


def choose_factorisation(inputs: Sequence[TensorSpec], target: Target, **_: object) -> str | None:
    """One of `ALGORITHMS` for the first input. It suits Cholesky's factorisation too."""
    side = real_sizes(inputs[0])[-1]
    if side == 0:  # A kernel cannot be given an empty input.
        return None
    if has_tiles(inputs[0].dtype, target) and side <= _LARGEST_IN_TILES:
        return "generated" if side <= LARGEST_WITHOUT_TILES else "tiled"
    if target.calls_c:
        return "generated" if side <= _LARGEST_BESIDE_LAPACK else "lapack"
    return "generated" if side <= _LARGEST_IN_SCALARS else None


@dataclass(frozen=True)
class Factors:
    """The results for one matrix. Row i of `L @ U` is its row `order[i]`."""

    # U, with L below its diagonal.
    matrix: Matrix
    order: Line
    # Whether the permutation is odd, and whether a pivot is 0.
    flags: Line

    @property
    def is_odd(self) -> Number:
        """Whether the permutation changes the determinant's sign."""
        return self.flags[0].differs(0)

    @property
    def is_singular(self) -> Number:
        """Whether U has a 0 on its diagonal."""
        return self.flags[1].differs(0)


def factors_in(kernel: MatrixKernel, algorithm: str, first: int = 0) -> Factors:
    """The task's factors, in three buffers from `first` on. LAPACK's are in Fortran's order."""
    matrix, order, flags = (kernel.matrix(first + i) for i in range(3))
    return Factors(matrix.transposed if algorithm == "lapack" else matrix, Line(order), Line(flags))


@lru_cache(maxsize=256)
def factorisation(algorithm: str, a: Operand, target: Target) -> LibraryCall:
    """The preparation. Its results are the buffers that `factors_in` reads."""
    *batch, _, side = a.shape
    wide = Operand(a.shape, working_type(a.dtype, target))
    results = (wide, Operand((*batch, 1, side), INT64), Operand((*batch, 1, 2), INT64))
    if algorithm == "lapack":
        return _by_lapack(a, results)
    work = _Elimination([a, *results], algorithm)
    work.start_order()
    if algorithm == "tiled":
        lanes = lanes_along(side, wide.dtype, target)
        swaps = work.in_tiles(work.kernel.packed_strip(packed_rows(side), lanes, wide.dtype))
    else:
        work.copy()
        swaps = work.kernel.fold(ZERO, work.side, work.kernel.code.literal(0), work.column)
    work.conclude(swaps)
    part = work.kernel.finish(work.side * work.side * (work.side + 32))
    return LibraryCall((part,), results=results)


def _by_lapack(a: Operand, results: tuple[Operand, ...]) -> LibraryCall:
    *batch, _, side = a.shape
    pivots, info = (Operand((*batch, 1, size), FORTRAN_INTEGER) for size in (side, 1))
    before, after = (_Elimination([a, *results, pivots, info], "lapack") for _ in range(2))
    before.copy()
    arguments = (side, side, array(1, results[0]), side, array(4, pivots), array(5, info))
    getrf = routine("getrf", results[0].dtype, tuple(batch), *arguments)
    after.start_order()
    chosen = Line(after.kernel.matrix(4))

    def replay(j: Polynomial, swaps: Number) -> Number:
        return after.record_swap(j, chosen[j].convert(INT64).index - 1, swaps)

    after.conclude(after.kernel.fold(ZERO, after.side, after.kernel.code.literal(0), replay))
    first = before.kernel.finish(before.side * before.side * 8)
    parts = (first, getrf, after.kernel.finish(after.side * 32))
    return LibraryCall(parts, scratch=(pivots, info), results=results)


class _Elimination:
    """The steps for one matrix, written into one kernel."""

    def __init__(self, buffers: Sequence[Operand], algorithm: str) -> None:
        self.kernel = kernel = MatrixKernel(buffers, buffers[0].shape[:-2])
        self.side = kernel.extent(buffers[0].shape[-1])
        self._input, self._factors = kernel.matrix(0), factors_in(kernel, algorithm, first=1)

    def copy(self) -> None:
        """Start the factors as the input."""
        self.kernel.fill(self._factors.matrix, (self.side, self.side), self._input.get)

    def start_order(self) -> None:
        """Start with no rows exchanged."""

        def number(i: Polynomial) -> None:
            self._factors.order[i] = self.kernel.code.evaluate(i)

        self.kernel.each(ZERO, self.side, number)

    def record_swap(self, j: Polynomial, pivot: Polynomial, swaps: Number) -> Number:
        """Exchange two entries of the order, and count that unless they are the same."""
        self._factors.order.swap(j, pivot)
        return swaps + self.kernel.code.evaluate(pivot - j).differs(0).convert(INT64)

    def column(self, j: Polynomial, swaps: Number) -> Number:
        """Find one column of the factors from those to its left, an element at a time.

        Rounding decides whether a singular matrix has a pivot of exactly 0. So this rounds as
        OpenBLAS does for a small one: products are summed unfused before they are subtracted,
        and the pivot is inverted once.
        """
        kernel, matrix = self.kernel, self._factors.matrix

        def update(i: Polynomial, count: Polynomial) -> None:
            def add(k: Polynomial, total: Element) -> Element:
                return total.plus(matrix.get(i, k).times(matrix.get(k, j)))

            old = matrix.get(i, j)
            matrix.put(i, j, old.minus(kernel.fold_element(ZERO, count, old.like(0), add)))

        kernel.each(ONE, j, lambda i: update(i, i))
        kernel.each(j, self.side, lambda i: update(i, j))
        chosen = pivot_row(kernel.code, j, self.side, lambda i: matrix.get(i, j)).index
        kernel.each(ZERO, self.side, lambda k: Strip(matrix, k).swap(j, chosen))
        pivot, limits = nonzero_pivot(matrix.get(j, j)), np.finfo(matrix.dtype)
        # A subnormal pivot has no reciprocal, so then the column is scaled up first.
        scale = (pivot_size(pivot) < limits.tiny).select(pivot.real.like(1 / limits.eps), 1)
        reciprocal = pivot.like(1).over(pivot.scaled(scale))

        def divide(i: Polynomial) -> None:
            matrix.put(i, j, matrix.get(i, j).scaled(scale).times(reciprocal))

        kernel.each(j + 1, self.side, divide)
        return self.record_swap(j, chosen, swaps)

    def in_tiles(self, strip: Strip) -> Number:
        """Find the factors a strip at a time, each from all those to its left. Gives the swaps."""
        kernel, code, side, lanes = self.kernel, self.kernel.code, self.side, strip.lanes
        matrix, order = self._factors.matrix, self._factors.order

        def panel(first: Polynomial, state: Sequence[Number]) -> list[Number]:
            def given(i: Polynomial) -> Element:
                return source.get(order[i].index).convert(matrix.dtype)

            def below(rows: Sequence[Polynomial]) -> None:
                rests = less_known_rows(kernel, lower, strip, first, {i: given(i) for i in rows})
                for i, rest in zip(rows, rests, strict=True):
                    strip.put(i, rest)

            mask = code.first_lanes(side - first, lanes)
            source, destination = (Strip(x, first, lanes, mask) for x in (self._input, matrix))
            lower = Triangle(matrix, first, is_lower=True, has_unit_diagonal=True)
            substitute(kernel, lower, given, strip, TILE_HEIGHT)
            each_tile(kernel, first, side, TILE_HEIGHT, below)
            stop = code.smaller(first + lanes, side)
            swaps = kernel.fold(
                first, stop, state[0], lambda j, now: self._column_of(strip, first, j, now)
            )
            kernel.each(ZERO, side, lambda i: destination.put(i, strip.get(i)))
            return [swaps]

        return code.loop(ZERO, side, lanes, [code.literal(0)], panel)[0]

    def conclude(self, swaps: Number) -> None:
        """Write the flags."""
        kernel, matrix, flags = self.kernel, self._factors.matrix, self._factors.flags

        def visit(i: Polynomial, so_far: Number) -> Number:
            return so_far | matrix.get(i, i).is_zero().convert(INT64)

        flags[0], flags[1] = swaps & 1, kernel.fold(ZERO, self.side, kernel.code.literal(0), visit)

    def _column_of(self, strip: Strip, first: Polynomial, j: Polynomial, swaps: Number) -> Number:
        """Eliminate column j inside the strip that starts at `first`, a vector at a time."""
        code, lanes, lane, matrix = self.kernel.code, strip.lanes, j - first, self._factors.matrix
        chosen = pivot_row(code, j, self.side, lambda i: strip.matrix.get(i, lane)).index
        strip.swap(j, chosen)
        code.loop(ZERO, first, lanes, (), lambda k, _: Strip(matrix, k, lanes).swap(j, chosen))
        pivot, top = nonzero_pivot(strip.matrix.get(j, lane)), strip.get(j)
        beyond = code.evaluate(atom(LANE) - lane, lanes)
        is_later, is_own = beyond > 0, beyond.equals(0)

        def row(i: Polynomial) -> None:
            multiplier, old = strip.matrix.get(i, lane).over(pivot), strip.get(i)
            reduced = old.less_product(multiplier, top)
            strip.put(i, reduced.where(is_later, multiplier.where(is_own, old)))

        self.kernel.each(j + 1, self.side, row)
        return self.record_swap(j, chosen, swaps)


def pivot_row(
    code: Builder, start: Polynomial, stop: Polynomial, entry: Callable[[Polynomial], Element]
) -> Number:
    """The first row of a range with the largest entry."""

    def visit(i: Polynomial, best: Sequence[Number]) -> list[Number]:
        own = pivot_size(entry(i))
        wins = is_better_pivot(own, best[1])
        return [wins.select(code.evaluate(i), best[0]), wins.select(own, best[1])]

    return code.loop(start + 1, stop, 1, [code.evaluate(start), pivot_size(entry(start))], visit)[0]


def is_better_pivot(size: Number, best: Number) -> Number:
    """Whether it is larger than the best so far. A NaN counts as that, so that no 0 hides it."""
    return (size > best) | size.differs(size)


def pivot_size(x: Element) -> Number:
    """The sum of the parts' sizes, by which LAPACK chooses pivots."""
    return reduce(Number.__add__, map(abs, x.parts))


def nonzero_pivot(pivot: Element) -> Element:
    """Below a pivot of 0 the whole column is 0, and it must stay so."""
    return pivot.like(1).where(pivot.is_zero(), pivot)
