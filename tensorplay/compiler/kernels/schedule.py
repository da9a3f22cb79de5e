"""Choosing the schedule for a formula."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import NamedTuple

from tensorplay.compiler.kernels.formula import (
    Access,
    Axis,
    Formula,
    Term,
    Write,
    collapsed,
    nominal,
)
from tensorplay.compiler.kernels.ir import Kernel
from tensorplay.compiler.kernels.nest import Split, nest, vector_axis
from tensorplay.compiler.kernels.polynomial import ZERO, atom, polynomial, product
from tensorplay.compiler.kernels.target import Target
from tensorplay.compiler.kernels.tiles import depth_parts, tiled_product
from tensorplay.compiler.values import REDUCTIONS
from tensorplay.graph.dtypes import INT64, DType

# A part of a split reduction covers at least this many vectors.
_SMALLEST_PART = 512
_COMBINING = REDUCTIONS | {"matmul"}


class Kernels(NamedTuple):
    """Kernels that run one after the other. Their last buffers are scratch, of (length, type)."""

    kernels: tuple[Kernel, ...]
    scratch: tuple[tuple[int, DType], ...] = ()


@lru_cache(maxsize=2048)
def kernels_for(formula: Formula, target: Target) -> Kernels:
    """The kernels that compute `formula`. Equal formulas get the very same ones."""
    whole: Callable[[Formula, Target], Kernel]
    if _is_product(formula):
        formula, whole = collapsed(formula, keep_last=2), tiled_product
        parts = depth_parts(formula, target)
    else:
        formula, whole = collapsed(formula), nest
        parts = _part_count(formula, target)
    if parts > 1:
        return _in_two_stages(formula, parts, target)
    return Kernels((whole(formula, target),))


def _is_product(formula: Formula) -> bool:
    return any(term.op == "matmul" for term in formula.terms)


def _part_count(formula: Formula, target: Target) -> int:
    """Among how many tasks to share a reduction that has too few results to fill a device."""
    results = product(axis.extent for axis in formula.axes if not axis.is_serial).constant
    if results is None or not any(term.op in REDUCTIONS for term in formula.terms):
        return 1
    axis, lanes = vector_axis(formula, target)
    tasks = results if axis is None or axis.is_serial else -(-results // lanes)
    length = product(axis.extent for axis in formula.axes if axis.is_serial).constant
    if length is None:
        return target.parallel_tasks // tasks
    vectors = length // lanes if axis is not None and axis.is_serial else length
    return min(target.parallel_tasks // tasks, vectors // _SMALLEST_PART)


def _in_two_stages(formula: Formula, count: int, target: Target) -> Kernels:
    """A kernel that reduces `count` parts into scratch, and one that combines them."""
    parallel = [axis for axis in formula.axes if not axis.is_serial]
    parts = Axis(len(formula.terms), polynomial(count))
    terms = [*formula.terms, Term("axis", INT64, detail=len(formula.axes))]
    address, length = ZERO, 1
    for axis in (parts, *parallel):
        address, length = address * axis.extent + atom(axis.term), length * nominal(axis.extent)

    reductions = [number for number in formula.needed() if terms[number].op in _COMBINING]
    slots = {n: Access(len(formula.buffers) + i, address) for i, n in enumerate(reductions)}
    scratch = tuple((length, terms[number].dtype) for number in reductions)
    formula = replace(formula, buffers=(*formula.buffers, *(dtype for _, dtype in scratch)))
    partial = replace(
        formula,
        terms=tuple(terms),
        axes=(parts, *formula.axes),
        writes=(
            *(write for write in formula.writes if not write.is_final),
            *(Write(slot, number, is_final=True) for number, slot in slots.items()),
        ),
    )
    for number, slot in slots.items():
        op = "sum" if terms[number].op == "matmul" else terms[number].op
        terms[number] = terms[number]._replace(op=op, operands=(len(terms),))
        terms.append(Term("load", terms[number].dtype, detail=slot))
    total = replace(
        formula,
        terms=tuple(terms),
        axes=(parts._replace(is_serial=True), *parallel),
        writes=tuple(write for write in formula.writes if write.is_final),
    )
    if _is_product(formula):
        return Kernels((tiled_product(partial, target, parts), nest(total, target)), scratch)
    longest = max(
        (axis for axis in formula.axes if axis.is_serial), key=lambda a: nominal(a.extent)
    )
    return Kernels((nest(partial, target, Split(longest, parts)), nest(total, target)), scratch)
