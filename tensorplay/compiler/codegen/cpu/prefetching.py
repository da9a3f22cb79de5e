"""Fetching a large operand before it is read. A network's weights are never in the cache.

A product's panel is short pieces of many rows, which a processor does not foresee. So tiles fetch
the next panel while they multiply the current one. A reduction reads in order, but a processor's
own prefetching stops at the end of each page.
"""

from dataclasses import dataclass

from tensorplay.compiler.codegen.cpu.blocking import Blocking
from tensorplay.compiler.codegen.vector_axis import element_count, loads_of
from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point
from tensorplay.compiler.kernel_ir.builder import LANE
from tensorplay.compiler.kernel_ir.instructions import CACHE_LINE
from tensorplay.compiler.loop_ir.formula import Access, Axis, Formula, nominal
from tensorplay.compiler.loop_ir.polynomial import ONE, Polynomial, atom, polynomial

# A smaller operand is likely to be in the cache.
_FEWEST_BYTES = 200_000
# With more rows, the wait is so small a part of the work that the hints cost more than they save.
_MOST_ROWS = 256
_BYTES_AHEAD = 4096


def streamed_loads(formula: Formula, axis: Axis) -> list[Access]:
    """The large operands that are contiguous along an axis."""
    return [
        load
        for load in loads_of(formula)
        if load.address.stride(axis.term) == ONE
        and element_count(formula, load) * formula.buffers[load.buffer].itemsize >= _FEWEST_BYTES
    ]


def prefetch_ahead(here: Evaluation, writer: KernelWriter, load: Access) -> None:
    """Fetch what lies some way after the vector that a load reads here."""
    ahead = _BYTES_AHEAD // writer.formula.buffers[load.buffer].itemsize
    writer.code.prefetch(load.buffer, here.index(load.address) - atom(LANE) + ahead)


@dataclass(frozen=True)
class Prefetcher:
    """For a right operand that is one load, contiguous along its columns or its depth."""

    writer: KernelWriter
    cut: Blocking
    access: Access

    @staticmethod
    def of(writer: KernelWriter, cut: Blocking, right: int) -> "Prefetcher | None":
        """One for this operand, if it is large and of that kind."""
        formula = writer.formula
        *_, rows, columns, depth = formula.axes
        if (rows.extent.constant or 0) > _MOST_ROWS:
            return None
        terms = [formula.terms[number] for number in formula.needed([right])]
        loads = [term for term in terms if term.op == "load"]
        if len(loads) != 1 or any(term.op == "quotient" for term in terms):
            return None
        (load,) = loads
        is_large = nominal(columns.extent * depth.extent) * load.dtype.itemsize >= _FEWEST_BYTES
        is_plain = ONE in (load.detail.address.stride(axis.term) for axis in (columns, depth))
        return Prefetcher(writer, cut, load.detail) if is_large and is_plain else None

    def step(self, corner: Point, k: Polynomial) -> None:
        """Step k's share of the tile's width that starts at `corner`. A slab's steps cover it."""
        writer, cut, access = self.writer, self.cut, self.access
        *_, columns, depth = writer.formula.axes
        column, start = (corner.coordinates[axis.term] for axis in (columns, depth))
        per_line = CACHE_LINE // writer.formula.buffers[access.buffer].itemsize
        for offset in range(0, cut.tile_columns, per_line):
            if access.address.stride(columns.term) == ONE:
                across, along = polynomial(offset), k
            else:
                rounds = writer.code.quotient(k, cut.tile_columns)
                across, along = k - rounds * cut.tile_columns, rounds * cut.tile_columns + offset
            at = corner.at(columns, column + across).at(depth, start + along)
            writer.code.prefetch(access.buffer, Evaluation(writer, at).index(access.address))
