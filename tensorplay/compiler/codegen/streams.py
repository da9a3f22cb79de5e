"""Prefetching what a reduction reads in order. A processor's own stops at the end of each page."""

from tensorplay.compiler.codegen.vector_axis import element_count, loads_of
from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point
from tensorplay.compiler.kernel_ir.builder import LANE
from tensorplay.compiler.loop_ir.formula import Access, Axis, Formula
from tensorplay.compiler.loop_ir.polynomial import ONE, atom
from tensorplay.compiler.traits import TRAITS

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


def half_loads(formula: Formula) -> list[Access]:
    """The loads of 16-bit floats, at addresses that follow from the coordinates alone."""
    terms = formula.terms
    widenings = [
        n for n in formula.needed() if terms[n].op in TRAITS and TRAITS[terms[n].op].widens
    ]
    return [
        load
        for load in loads_of(formula, widenings)
        if all(terms[n].op in ("axis", "size", "index") for n in formula.needed(load.address.atoms))
    ]


def prefetch_halves(writer: KernelWriter, point: Point) -> None:
    """Fetch the vectors of 16-bit floats that a later point will read.

    Several rows of those share a page, in which a processor does not foresee them all.
    """
    there = Evaluation(writer, point)
    for load in half_loads(writer.formula):
        if (index := there.index(load.address)).stride(LANE) == ONE:
            writer.code.prefetch(load.buffer, index - atom(LANE))
