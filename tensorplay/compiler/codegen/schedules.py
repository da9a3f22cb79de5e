"""Choosing the schedule for a formula."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tensorplay.compiler.codegen.cpu.blocking import depth_parts
from tensorplay.compiler.codegen.cpu.stencils import Stencil, is_stencil
from tensorplay.compiler.codegen.cpu.tiles import tiled_product
from tensorplay.compiler.codegen.gpu.nest import gpu_depth_parts, gpu_nest, gpu_parts
from tensorplay.compiler.codegen.gpu.scans import gpu_scan
from tensorplay.compiler.codegen.gpu.scatters import gpu_scatter
from tensorplay.compiler.codegen.gpu.tiles import gpu_product
from tensorplay.compiler.codegen.nest import Split, is_scatter, vector_nest, vector_parts
from tensorplay.compiler.codegen.parts import Kernels, PartCount, extents_of, with_parts
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import (
    Access,
    Axis,
    Formula,
    Term,
    Write,
    collapsed,
    nominal,
)
from tensorplay.compiler.loop_ir.nests import LoopNest
from tensorplay.compiler.loop_ir.polynomial import ZERO, atom
from tensorplay.compiler.target import Target
from tensorplay.compiler.traits import CONTRACTIONS, CUMULATIVES, REDUCTIONS

_COMBINING = REDUCTIONS | CONTRACTIONS


class _Schedules(NamedTuple):
    """How one kind of processor builds a kernel, and among how many parts it shares a long sum."""

    nest: Callable[[Formula, Target, Split | None], Kernel]
    nest_parts: Callable[[Formula, Target], int | PartCount]
    product: Callable[[Formula, Target, Axis | None], Kernel]
    product_parts: Callable[[Formula, Target], int | PartCount]


def _nest_or_stencil(formula: Formula, target: Target, split: Split | None) -> Kernel:
    if is_stencil(formula, target):
        return Stencil(formula, target, split).build()
    return vector_nest(formula, target, split)


_FOR_VECTORS = _Schedules(_nest_or_stencil, vector_parts, tiled_product, depth_parts)
_FOR_GPUS = _Schedules(gpu_nest, gpu_parts, gpu_product, gpu_depth_parts)


def generate_kernels(
    nests: Iterable[LoopNest], target_of: Callable[[str], Target]
) -> dict[LoopNest, Kernels]:
    """The kernels of each nest, for the device that it runs on."""
    return {nest: kernels_for(nest.bound.formula, target_of(nest.device)) for nest in nests}


@lru_cache(maxsize=2048)
def kernels_for(formula: Formula, target: Target) -> Kernels:
    """The kernels that compute `formula`. Equal formulas get the same objects."""
    schedules = _FOR_VECTORS if target.has_vectors else _FOR_GPUS
    is_product = _is_product(formula)
    formula = collapsed(formula, keep_last=2 * is_product)
    if not target.has_vectors and is_scatter(formula):
        return gpu_scatter(formula, target)
    if not target.has_vectors and any(term.op in CUMULATIVES for term in formula.terms):
        return gpu_scan(formula, target)
    parts = (schedules.product_parts if is_product else schedules.nest_parts)(formula, target)
    if isinstance(parts, PartCount) or parts > 1:
        return _split_reduction(formula, parts, target, schedules)
    return Kernels(((schedules.product if is_product else schedules.nest)(formula, target, None),))


def _is_product(formula: Formula) -> bool:
    return any(term.op in CONTRACTIONS for term in formula.terms)


def _split_reduction(
    formula: Formula, count: int | PartCount, target: Target, schedules: _Schedules
) -> Kernels:
    """A kernel that reduces `count` parts into scratch, and one that combines them."""
    parallel = formula.parallel_axes
    formula, parts = with_parts(formula, count)
    terms, address, shape = list(formula.terms), ZERO, extents_of(formula, formula.parallel_axes)
    for axis in formula.parallel_axes:
        address = address * axis.extent + atom(axis.term)

    reductions = [number for number in formula.needed() if terms[number].op in _COMBINING]
    slots = {n: Access(len(formula.buffers) + i, address) for i, n in enumerate(reductions)}
    scratch = tuple((shape, terms[number].dtype) for number in reductions)
    formula = replace(formula, buffers=(*formula.buffers, *(dtype for _, dtype in scratch)))
    partial = replace(
        formula,
        writes=(
            *(write for write in formula.writes if not write.is_final),
            *(Write(slot, number, is_final=True) for number, slot in slots.items()),
        ),
    )
    for number, slot in slots.items():
        op = "sum" if terms[number].op in CONTRACTIONS else terms[number].op
        terms[number] = terms[number]._replace(op=op, operands=(len(terms),))
        terms.append(Term("load", terms[number].dtype, detail=slot))
    total = replace(
        formula,
        terms=tuple(terms),
        axes=(parts._replace(is_serial=True), *parallel),
        writes=tuple(write for write in formula.writes if write.is_final),
    )
    if _is_product(formula):
        first = schedules.product(partial, target, parts)
    else:
        longest = max(formula.serial_axes, key=lambda axis: nominal(axis.extent))
        first = schedules.nest(partial, target, Split(longest, parts))
    return Kernels((first, schedules.nest(total, target, None)), scratch, count)
