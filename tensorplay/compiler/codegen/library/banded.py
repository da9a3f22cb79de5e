"""Banded systems, in time linear in their side. A singular one's status is 1.

The preparation is an LU factorisation with partial pivoting. As in LAPACK, a column of L is not
permuted by later exchanges, so it stays inside the band; and U gains `lower` further diagonals.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial, reduce

import numpy as np

from tensorplay.compiler.codegen.library.calls import (
    MOST_SERIAL_STEPS,
    LibraryCall,
    LibraryOp,
    Operand,
    real_sizes,
)
from tensorplay.compiler.codegen.library.elements import Element, Line, Strip, constant
from tensorplay.compiler.codegen.library.lu import (
    is_better_pivot,
    nonzero_pivot,
    pivot_row,
    pivot_size,
)
from tensorplay.compiler.codegen.library.substitution import Systems
from tensorplay.compiler.codegen.library.writer import MatrixKernel, lanes_along
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, polynomial
from tensorplay.compiler.target import Target
from tensorplay.compiler.tensor_ir.emitter import broadcast
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.shapes import TensorSpec

# With at most this many diagonals, the rows that are being eliminated stay in registers.
_MOST_IN_REGISTERS = 5
_RIGHT, _SOLUTION, _STATUS = 3, 4, 5


class _Factors:
    """A task's factors, in three buffers from `first` on."""

    def __init__(
        self, kernel: MatrixKernel, first: int, side: Polynomial, lower: int, upper: int
    ) -> None:
        self.kernel, self.side, self.lower, self.upper = kernel, side, lower, upper
        # How many diagonals U has above its main one.
        self.reach = lower + upper
        # Row i is stored from column `i - lower` on, whether or not the matrix has those columns.
        # This view takes the matrix's own indices.
        rows = kernel.matrix(first)
        self.matrix = replace(rows, start=rows.start + lower, steps=(rows.steps[0] - 1, ONE))
        self.pivots, self.is_singular = (Line(kernel.matrix(first + i)) for i in (1, 2))

    def end_below(self, j: Polynomial) -> Polynomial:
        """One past the last row that column j of L has."""
        return self.kernel.code.smaller(j + 1 + self.lower, self.side)


@lru_cache(maxsize=256)
def _factorisation(bands: Operand, lower: int, upper: int, target: Target) -> LibraryCall:
    *batch, _, n = bands.shape
    is_narrow = lower + upper < _MOST_IN_REGISTERS
    lanes = 1 if is_narrow else lanes_along(max(upper, 1), bands.dtype, target)
    # A row ends in zeros, so that its last vector needs no mask.
    rows = Operand((*batch, n, 2 * lower + upper + lanes), bands.dtype)
    results = (rows, Operand((*batch, 1, n), INT64), Operand((*batch, 1, 1), INT64))
    kernel = MatrixKernel([bands, *results], tuple(batch))
    factors = _Factors(kernel, 1, kernel.extent(n), lower, upper)
    factors.is_singular[0] = _in_registers(factors) if is_narrow else _in_memory(factors, lanes)
    cost = factors.side * ((lower + 2) * (lower + upper + 2) * 2 + 32)
    return LibraryCall((kernel.finish(cost),), results=results)


def _given(factors: _Factors, i: Polynomial, j: Polynomial) -> Element:
    """An element within the band, or 0 if it is outside the matrix."""
    code, bands = factors.kernel.code, factors.kernel.matrix(0)
    margins = (j + 1, factors.side - j, factors.side - i)
    is_inside = reduce(Number.__and__, (code.is_positive(margin, 1) for margin in margins))
    value = bands.get(i - j + factors.upper, is_inside.select(code.evaluate(j), 0).index)
    return value.where(is_inside, value.like(0))


def _in_registers(factors: _Factors) -> Number:
    """Eliminate with a window that slides down the band. Gives 1 if a pivot is 0."""
    code, matrix, reach = factors.kernel.code, factors.matrix, factors.reach
    zero = constant(code, 0, matrix.dtype)

    def column(j: Polynomial, state: Sequence[Number]) -> list[Number]:
        parts = iter(state[1:])
        held = [[zero.map(lambda _: next(parts)) for _ in range(reach)] for _ in start]
        rows = [[*row, zero] for row in held]
        rows.append([_given(factors, j + factors.lower, j + k) for k in range(reach + 1)])
        chosen, top = code.literal(0), rows[0]
        # The window slides past the last row. What is there may be NaN, and must not be chosen.
        exists = [code.is_positive(factors.side - j - i, 1) for i in range(len(rows))]
        for i, row in enumerate(rows[1:], 1):
            wins = exists[i] & is_better_pivot(pivot_size(row[0]), pivot_size(top[0]))
            chosen, top = wins.select(code.literal(i), chosen), _either(wins, row, top)
        factors.pivots[j] = code.evaluate(j) + chosen
        for k, value in enumerate(top):
            matrix.put(j, j + k, value)
        following = [state[0] | top[0].is_zero().convert(INT64)]
        for i, row in enumerate(rows[1:], 1):
            first, *rest = _either(chosen.equals(i), rows[0], row)
            multiplier = first.over(nonzero_pivot(top[0]))
            code.only_if(exists[i], partial(matrix.put, j + i, j, multiplier))
            for own, above in zip(rest, top[1:], strict=True):
                following += _less_multiple(own, multiplier, above).parts
        return following

    start = [
        [
            _given(factors, polynomial(i), polynomial(k)) if k <= i + factors.upper else zero
            for k in range(reach)
        ]
        for i in range(factors.lower)
    ]
    initial = [code.literal(0), *(part for row in start for x in row for part in x.parts)]
    return code.loop(ZERO, factors.side, 1, initial, column)[0]


def _either(condition: Number, row: list[Element], other: list[Element]) -> list[Element]:
    return [x.where(condition, y) for x, y in zip(row, other, strict=True)]


def _less_multiple(own: Element, multiplier: Element, above: Element) -> Element:
    """Unfused, so that two equal rows leave exactly 0."""
    return own.minus(multiplier.times(above))


def _in_memory(factors: _Factors, lanes: int) -> Number:
    """Eliminate in a copy, `lanes` columns at a time. Gives 1 if a pivot is 0."""
    kernel, code, matrix = factors.kernel, factors.kernel.code, factors.matrix

    def copy(i: Polynomial) -> None:
        end, zero = i + factors.upper + 1, constant(code, 0, matrix.dtype)
        kernel.each(i - factors.lower, end, lambda j: matrix.put(i, j, _given(factors, i, j)))
        kernel.each(end, i + factors.reach + lanes, lambda j: matrix.put(i, j, zero))

    def column(j: Polynomial, state: Sequence[Number]) -> list[Number]:
        def exchange() -> None:
            kernel.each(j, end.index, lambda k: Strip(matrix, k).swap(j, chosen.index))

        def eliminate(i: Polynomial) -> None:
            def update(k: Polynomial, _: object) -> None:
                strip = Strip(matrix, k, lanes)
                strip.put(i, _less_multiple(strip.get(i), multiplier, strip.get(j)))

            multiplier = matrix.get(i, j).over(nonzero_pivot(pivot))
            matrix.put(i, j, multiplier)
            code.loop(j + 1, end.index, lanes, (), update)

        below = factors.end_below(j)
        factors.pivots[j] = chosen = pivot_row(code, j, below, lambda i: matrix.get(i, j))
        # Rows are 0 from here on, so without exchanges the further diagonals cost nothing.
        end = chosen + (factors.upper + 1)
        end = (end > state[1]).select(end, state[1])
        code.only_if(chosen.differs(code.evaluate(j)), exchange)
        pivot = matrix.get(j, j)
        kernel.each(j + 1, below, eliminate)
        return [state[0] | pivot.is_zero().convert(INT64), end]

    kernel.each(ZERO, factors.side, copy)
    return code.loop(ZERO, factors.side, 1, [code.literal(0)] * 2, column)[0]


def _substitute(factors: _Factors, x: Strip) -> None:
    """Turn the right sides into the solution."""
    kernel, matrix, side = factors.kernel, factors.matrix, factors.side

    def forward(j: Polynomial) -> None:
        x.swap(j, factors.pivots[j].index)
        known = x.get(j)
        kernel.each(
            j + 1,
            factors.end_below(j),
            lambda i: x.put(i, x.get(i).less_product(matrix.get(i, j), known)),
        )

    def back(i: Polynomial) -> None:
        end = kernel.code.smaller(i + 1 + factors.reach, side)
        rest = _less_known(kernel, x, i, i + 1, end, lambda k: matrix.get(i, k))
        x.put(i, rest.over(matrix.get(i, i)))

    kernel.each(ZERO, side, forward)
    kernel.each(ZERO, side, lambda count: back(side - 1 - count))


def _substitute_transposed(factors: _Factors, x: Strip) -> None:
    """The transposes of `_substitute`'s steps, from the last to the first."""
    kernel, matrix, side = factors.kernel, factors.matrix, factors.side

    def forward(i: Polynomial) -> None:
        start = i - kernel.code.smaller(i, polynomial(factors.reach))
        rest = _less_known(kernel, x, i, start, i, lambda k: matrix.get(k, i))
        x.put(i, rest.over(matrix.get(i, i)))

    def back(j: Polynomial) -> None:
        x.put(j, _less_known(kernel, x, j, j + 1, factors.end_below(j), lambda i: matrix.get(i, j)))
        x.swap(j, factors.pivots[j].index)

    kernel.each(ZERO, side, forward)
    kernel.each(ZERO, side, lambda count: back(side - 1 - count))


def _less_known(
    kernel: MatrixKernel,
    x: Strip,
    row: Polynomial,
    start: Polynomial,
    stop: Polynomial,
    coefficient: Callable[[Polynomial], Element],
) -> Element:
    """One row of x, less multiples of a range of others."""
    return kernel.fold_element(
        start, stop, x.get(row), lambda k, rest: rest.less_product(coefficient(k), x.get(k))
    )


@lru_cache(maxsize=256)
def _call(
    bands: Operand,
    b: Operand,
    *,
    target: Target,
    lower: int,
    upper: int,
    transposed: bool,
    on_error: str,
) -> LibraryCall:
    lu = _factorisation(bands, lower, upper, target)
    batch = broadcast(bands.shape[:-2], b.shape[:-2])
    result = Operand((*batch, *b.shape[-2:]), b.dtype)
    status = batch if on_error == "raise" else None
    buffers = [*lu.results, b, result, *([] if status is None else [Operand(status, INT64)])]
    systems = Systems(buffers, result, target, is_tiled=False)
    factors = _Factors(systems.kernel, 0, systems.side, lower, upper)
    given, solution = systems.strip(_RIGHT), systems.strip(_SOLUTION)
    if status is None:
        is_singular = factors.is_singular[0].differs(0)
        systems.copy(lambda i: given.get(i).spoiled_if(is_singular), solution)
    else:
        systems.write_status(_STATUS, lambda: factors.is_singular[0])
        systems.copy(given.get, solution)
    (_substitute_transposed if transposed else _substitute)(factors, solution)
    return LibraryCall((systems.finish(4 * lower + 2 * upper + 24),), status, preparation=lu)


def _choose(
    inputs: Sequence[TensorSpec], target: Target, lower: int, upper: int, **_: object
) -> str | None:
    steps = real_sizes(inputs[0])[-1] * (lower + 1) * (lower + upper + 1)
    return "generated" if target.has_vectors or steps <= MOST_SERIAL_STEPS else None


SOLVE_BANDED = LibraryOp(
    _choose,
    {"generated": _call},
    lambda _: np.linalg.LinAlgError("singular matrix"),
)
