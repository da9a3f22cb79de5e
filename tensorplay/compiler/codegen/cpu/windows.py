"""Reading a convolution's windows where they lie, as the left operand of a tiled product.

Packing would copy each pixel once for every tap. That is repaid only in a block of many columns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point, Range, State
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.formula import Access, Axis, Formula, nominal
from tensorplay.compiler.loop_ir.polynomial import Polynomial, polynomial

# The operand's element in a row of the tile, so many steps into a slab.
Factor: TypeAlias = Callable[[int, Polynomial], Number]

_MOST_COLUMNS = 64
# In a shorter run, finding each row's address would take longer than the multiply-adds.
_SHORTEST_RUN = 3


class _Runs(NamedTuple):
    """Along an axis, an operand's elements are `stride` apart within each run of this length."""

    length: int
    stride: int


def _runs(formula: Formula, load: int, axis: Axis) -> _Runs:
    """The length is 0 if there are no such runs."""
    address, (quotients, length) = formula.terms[load].detail.address, formula.segments(axis, load)
    others = set(address.atoms) - {axis.term, *quotients}
    stride = address.stride(axis.term).constant
    is_even = stride is not None and axis.term not in formula.needed(others)
    return _Runs(length, stride or 0) if is_even else _Runs(0, 0)


@dataclass(frozen=True)
class Windows:
    """An operand that is one load, and how it lies along the rows and the contracted axis."""

    writer: KernelWriter
    access: Access
    rows: _Runs
    depth: _Runs

    @staticmethod
    def unpacked(writer: KernelWriter, operand: int, has_panels: bool) -> Windows | None:
        """The operand, if it has that form and is better not packed.

        `has_panels` says that the other operand lies in panels already.
        """
        formula = writer.formula
        (*_, rows, columns, depth), term = formula.axes, formula.terms[operand]
        if term.op != "load" or term.detail.mask is not None:
            return None
        down, along = (_runs(formula, operand, axis) for axis in (rows, depth))
        is_narrow = nominal(columns.extent) <= _MOST_COLUMNS or has_panels
        is_quicker = along.length >= _SHORTEST_RUN and is_narrow
        return Windows(writer, term.detail, down, along) if is_quicker else None

    def sum_along(
        self,
        rows: Sequence[Point],
        slab: Range,
        totals: State,
        step: Callable[[Polynomial, State, Factor], State],
    ) -> State:
        """A tile's totals, after `step` for each point of the slab."""
        writer, code, depth = self.writer, self.writer.code, self.writer.formula.axes[-1]
        (start, stop), (length, stride) = slab, self.depth

        def address(row: Point, position: Polynomial) -> Polynomial:
            return Evaluation(writer, row.at(depth, position)).index(self.access.address)

        # A row's address is a part that the row sets, plus one that the run sets.
        if self.rows.length and self.rows.length % len(rows) == 0:
            offsets = [polynomial(i * self.rows.stride) for i in range(len(rows))]
        else:
            corner = address(rows[0], start)
            offsets = [code.evaluate(address(row, start) - corner).index for row in rows]

        def run(first: Polynomial, state: State) -> State:
            origin = code.evaluate(address(rows[0], first) - (first - start) * stride).index

            def factor(row: int, k: Polynomial) -> Number:
                return code.load(self.access.buffer, offsets[row] + origin + k * stride)

            low = first - code.smaller(first, start)
            high = code.smaller(first + length, stop) - start
            return code.loop(low, high, 1, state, lambda k, now: step(k, now, factor), length)

        return code.loop(code.quotient(start, length) * length, stop, length, totals, run)
