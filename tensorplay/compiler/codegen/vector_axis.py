"""Choosing the axis of a loop nest that vectors run along."""

import math

from tensorplay.compiler.codegen.writer import lanes_for
from tensorplay.compiler.loop_ir.formula import Access, Axis, Formula, nominal
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, product
from tensorplay.compiler.target import Target
from tensorplay.compiler.traits import REDUCTIONS, TRAITS

# A reduction over at most this many points may be computed for several results at once instead.
_SHORT_REDUCTION = 32
# In simple instructions: a function such as exp, and starting a task.
_FUNCTION_COST, _TASK_COST = 25, 4


def vector_axis(formula: Formula, target: Target) -> tuple[Axis | None, int]:
    """The axis, and the vectors' lanes; or None and 1."""
    if _is_tiny_with_seams(formula):
        return None, 1
    reductions = [n for n in formula.needed() if formula.terms[n].op in REDUCTIONS]
    last = {axis.is_serial: axis for axis in formula.axes}
    candidates = [
        axis
        for axis in formula.axes[::-1]
        if axis in last.values()
        and (reductions or not axis.is_serial)
        and all(
            write.access.address.stride(axis.term) == ONE
            for write in formula.writes
            if not (write.is_final and axis.is_serial)
        )
    ]
    axis = max(candidates, key=lambda each: _contiguous_elements(formula, each), default=None)
    is_along_line = axis is None or axis.is_serial
    if reductions and is_along_line and False in last:
        axis = last[False] if _is_quicker_across(formula, reductions, last, target) else axis
    lanes = 1 if axis is None else lanes_for(formula, axis.extent, target)
    return (axis, lanes) if lanes > 1 else (None, 1)


def _is_tiny_with_seams(formula: Formula) -> bool:
    """Whether it joins a few scalars, which is quicker one by one than through masks."""
    points = product(axis.extent for axis in formula.axes).constant
    is_tiny = points is not None and points <= 4
    return is_tiny and any(load.mask is not None for load in loads_of(formula))


def loads_of(formula: Formula, roots: list[int] | None = None) -> list[Access]:
    """What `roots`, by default the stores, read."""
    terms = (formula.terms[number] for number in formula.needed(roots))
    return [term.detail for term in terms if term.op == "load"]


def element_count(formula: Formula, access: Access) -> int:
    """About how many different elements an access touches."""
    atoms = formula.needed(access.address.atoms)
    return math.prod(nominal(axis.extent) for axis in formula.axes if axis.term in atoms)


def _contiguous_elements(formula: Formula, axis: Axis) -> int:
    """A matrix that is read along its rows matters more than a vector beside it."""
    along = (load for load in loads_of(formula) if load.address.stride(axis.term) == ONE)
    return sum(element_count(formula, load) for load in along)


def _is_quicker_across(
    formula: Formula, reductions: list[int], last: dict[bool, Axis], target: Target
) -> bool:
    """Whether a short reduction is better done with a lane for each result.

    Its operands are then read a lane at a time, but no lanes are wasted or summed, and what is
    computed from the results is in vectors too.
    """
    length = product(axis.extent for axis in formula.axes if axis.is_serial).constant
    if length is None or length > _SHORT_REDUCTION:
        return False
    writes = [write for write in formula.writes if not write.is_final]
    inner = [*reductions, *(write.value for write in writes)]
    body = _cost(formula, formula.needed(inner))
    epilogue = _cost(formula, formula.needed()) - body
    along, across = (lanes_for(formula, last[kind].extent, target, 1) for kind in (True, False))
    accesses = [*loads_of(formula, inner), *(write.access for write in writes)]
    strided = sum(each.address.stride(last[False].term) not in (ZERO, ONE) for each in accesses)
    folding = 2 * len(reductions) * math.log2(along)
    as_line = -(-length // along) * body + folding + epilogue + _TASK_COST
    as_lanes = (length * body + epilogue + _TASK_COST) / across + 2 * length * strided
    # A processor overlaps the lines of several results, so only a clear gain counts.
    return 1.5 * as_lanes < as_line


def _cost(formula: Formula, numbers: list[int]) -> int:
    ops = (formula.terms[number].op for number in numbers)
    computed = [op for op in ops if op not in ("axis", "size", "literal", "index")]
    return sum(_FUNCTION_COST if op in TRAITS and TRAITS[op].c_function else 1 for op in computed)
