"""Index-set splitting: the stretches of an axis in which no pad or concatenation has a seam.

Inside one, every test of the position has a known answer, so its loads need no masks.
"""

import itertools

from tensorplay.compiler.loop_ir.formula import Axis, Formula
from tensorplay.compiler.loop_ir.polynomial import atom

# Each stretch has its own copy of the loop's body, so only a few long ones of a large map get that.
_MOST_STRETCHES, _FEWEST_VECTORS, _FEWEST_POINTS = 3, 4, 2**12


def stretches(formula: Formula, axis: Axis, lanes: int, points: int) -> list[range]:
    """Those that are worth a copy of the body. They start and end at multiples of `lanes`."""
    seams, extent = _seams(formula, axis), axis.extent.constant
    if not seams or extent is None or points < _FEWEST_POINTS:
        return []
    ends = sorted({0, extent, *(seam for seam in seams if 0 < seam < extent)})
    found = [range(a + -a % lanes, b - b % lanes) for a, b in itertools.pairwise(ends)]
    long = [each for each in found if len(each) >= _FEWEST_VECTORS * lanes]
    return long if len(long) <= _MOST_STRETCHES else []


def _seams(formula: Formula, axis: Axis) -> set[int]:
    """Each coordinate at which a comparison of indices answers otherwise than at the one before."""
    found = set()
    for term in map(formula.terms.__getitem__, formula.needed()):
        sides = [formula.terms[number] for number in term.operands]
        if term.op != "less" or any(side.op != "index" for side in sides):
            continue
        gap = sides[1].detail - sides[0].detail
        if (rising := (gap - atom(axis.term)).constant) is not None:
            found.add(1 - rising)
        if (falling := (gap + atom(axis.term)).constant) is not None:
            found.add(falling)
    return found
