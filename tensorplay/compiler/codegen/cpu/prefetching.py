"""Fetching the next panel of a large right operand while tiles multiply the current one.

A panel is short pieces of many rows, which a processor does not foresee. Packing one that is not in
the cache would else wait for memory with nothing to compute, as a network's every layer does.
"""

from dataclasses import dataclass

from tensorplay.compiler.codegen.cpu.blocking import Blocking
from tensorplay.compiler.codegen.streams import UNCACHED_BYTES
from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point
from tensorplay.compiler.kernel_ir.instructions import CACHE_LINE
from tensorplay.compiler.loop_ir.formula import Access, nominal
from tensorplay.compiler.loop_ir.polynomial import ONE, Polynomial, polynomial

# With more rows, the wait is so small a part of the work that the hints cost more than they save.
_MOST_ROWS = 256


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
        is_large = nominal(columns.extent * depth.extent) * load.dtype.itemsize >= UNCACHED_BYTES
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
