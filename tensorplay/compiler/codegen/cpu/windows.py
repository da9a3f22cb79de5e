"""Reading a convolution's windows where they lie, as the left operand of a tiled product.

Packing would copy each pixel once for every tap. That is repaid only by many columns.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point, Range, State
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.formula import Access, nominal
from tensorplay.compiler.loop_ir.polynomial import Polynomial

# The operand's element in a row of the tile, so many steps into a slab.
Factor: TypeAlias = Callable[[int, Polynomial], Number]

_MOST_COLUMNS = 64
# In a shorter segment, finding each row's address would take longer than the multiply-adds.
_SHORTEST_SEGMENT = 3


@dataclass(frozen=True)
class Windows:
    """An operand whose elements are `stride` apart within each segment of the contracted axis."""

    writer: KernelWriter
    access: Access
    segment: int
    stride: int

    @staticmethod
    def unpacked(writer: KernelWriter, operand: int) -> Windows | None:
        """The operand, if it has that form and is better not packed."""
        formula = writer.formula
        (*_, columns, depth), term = formula.axes, formula.terms[operand]
        if term.op != "load" or term.detail.mask is not None:
            return None
        address, (quotients, segment) = term.detail.address, formula.segments(depth, operand)
        others = set(address.atoms) - {depth.term, *quotients}
        stride = address.stride(depth.term).constant
        if not stride or depth.term in formula.needed(others):
            return None
        is_quicker = segment >= _SHORTEST_SEGMENT and nominal(columns.extent) <= _MOST_COLUMNS
        return Windows(writer, term.detail, segment, stride) if is_quicker else None

    def sum_along(
        self,
        rows: Sequence[Point],
        slab: Range,
        totals: State,
        step: Callable[[Polynomial, State, Factor], State],
    ) -> State:
        """A tile's totals, after `step` for each point of the slab."""
        writer, code, depth = self.writer, self.writer.code, self.writer.formula.axes[-1]
        start, stop = slab

        def address(row: Point, position: Polynomial) -> Polynomial:
            return Evaluation(writer, row.at(depth, position)).index(self.access.address)

        # A row's address is a part that the row sets, plus one that the segment sets.
        corner = address(rows[0], start)
        offsets = [code.evaluate(address(row, start) - corner).index for row in rows]

        def segment(first: Polynomial, state: State) -> State:
            origin = code.evaluate(address(rows[0], first) - (first - start) * self.stride).index

            def factor(row: int, k: Polynomial) -> Number:
                return code.load(self.access.buffer, offsets[row] + origin + k * self.stride)

            low = first - code.smaller(first, start)
            high = code.smaller(first + self.segment, stop) - start
            return code.loop(low, high, 1, state, lambda k, now: step(k, now, factor), self.segment)

        first = code.quotient(start, self.segment) * self.segment
        return code.loop(first, stop, self.segment, totals, segment)
