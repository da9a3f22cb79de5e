"""Prefetching what a reduction reads in order. A processor's own stops at the end of each page."""

from tensorplay.compiler.codegen.vector_axis import element_count, loads_of
from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter
from tensorplay.compiler.kernel_ir.builder import LANE
from tensorplay.compiler.loop_ir.formula import Access, Axis, Formula
from tensorplay.compiler.loop_ir.polynomial import ONE, atom

# A smaller operand is likely to be in the cache.
UNCACHED_BYTES = 200_000
_BYTES_AHEAD = 4096


def streamed_loads(formula: Formula, axis: Axis) -> list[Access]:
    """The large operands that are contiguous along an axis."""
    return [
        load
        for load in loads_of(formula)
        if load.address.stride(axis.term) == ONE
        and element_count(formula, load) * formula.buffers[load.buffer].itemsize >= UNCACHED_BYTES
    ]


def prefetch_ahead(here: Evaluation, writer: KernelWriter, load: Access) -> None:
    """Fetch what lies some way after the vector that a load reads here."""
    ahead = _BYTES_AHEAD // writer.formula.buffers[load.buffer].itemsize
    writer.code.prefetch(load.buffer, here.index(load.address) - atom(LANE) + ahead)
