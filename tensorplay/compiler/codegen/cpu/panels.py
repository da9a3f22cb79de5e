"""Reading a right operand that lies in panels already, as packed weights do."""

from __future__ import annotations

from dataclasses import dataclass, replace

from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.instructions import CACHE_LINE
from tensorplay.compiler.loop_ir.formula import Access, Formula
from tensorplay.compiler.loop_ir.polynomial import ONE, Polynomial, polynomial
from tensorplay.compiler.target import Target


def is_in_panels(formula: Formula, target: Target) -> bool:
    """Whether a product's right operand is a view of (panels, depth, columns of a panel).

    Tiles may then read past its last column, since the stored panel is whole.
    """
    *_, columns, depth = formula.axes
    right = formula.terms[formula.product()].operands[1]
    term = formula.terms[right]
    if term.op != "load" or term.detail.mask is not None or not columns.extent.constant:
        return False
    address = term.detail.address
    width = target.panel_width(columns.extent.constant, term.dtype.itemsize)
    quotients, length = formula.segments(columns, right)
    others = formula.needed(set(address.atoms) - {columns.term, depth.term, *quotients})
    return (
        (length or columns.extent.constant) == width == address.stride(depth.term).constant
        and address.stride(columns.term) == ONE
        and not {columns.term, depth.term}.intersection(others)
    )


@dataclass(frozen=True)
class Panel:
    """One slab of one panel of such an operand."""

    writer: KernelWriter
    buffer: int
    origin: Polynomial
    width: int

    @staticmethod
    def at(writer: KernelWriter, access: Access, corner: Point) -> Panel:
        """The one whose first element is at `corner`."""
        origin = writer.code.evaluate(Evaluation(writer, corner).index(access.address)).index
        width = access.address.stride(writer.formula.axes[-1].term).constant
        assert width is not None
        return Panel(writer, access.buffer, origin, width)

    def load(self, k: Polynomial, offset: Polynomial, lanes: int) -> Number:
        """A vector of its row k."""
        return self.writer.code.load(self.buffer, self.origin + k * self.width + offset, lanes)

    def share(self, strip: Polynomial, rows: int) -> Panel:
        """The part of its rows that one strip prefetches, which has a cache line for each step."""
        code, per_line = self.writer.code, self._per_line()
        part = code.smaller(strip, polynomial(max(self.width // per_line - 1, 0)))
        return replace(self, origin=code.evaluate(self.origin + part * rows * per_line).index)

    def prefetch(self, k: Polynomial) -> None:
        """Start to bring its kth cache line in. More in one step would outrun the memory."""
        self.writer.code.prefetch(self.buffer, self.origin + k * self._per_line())

    def _per_line(self) -> int:
        return CACHE_LINE // self.writer.formula.buffers[self.buffer].itemsize
