"""Loads from padded images without their masks, at points that are all away from the border."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import reduce

from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point, State
from tensorplay.compiler.kernel_ir.builder import LANE, Number
from tensorplay.compiler.loop_ir.formula import Formula, Term
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial
from tensorplay.graph.dtypes import BOOL, INT64

_TRUE = Term("literal", BOOL, detail=BOOL.type(True).tobytes())


class Border:
    """The comparisons of indices that mask the loads under some terms."""

    def __init__(self, writer: KernelWriter, roots: Sequence[int]) -> None:
        formula, terms = writer.formula, list(writer.formula.terms)
        # Each is positive where its comparison holds.
        self._gaps: list[Polynomial] = []
        for number in formula.needed(roots):
            access = terms[number].detail
            if terms[number].op == "load" and (tests := _tests(formula, access.mask)):
                terms[number] = terms[number]._replace(detail=access._replace(mask=None))
                for test in tests:
                    low, high = (formula.terms[n].detail for n in formula.terms[test].operands)
                    self._gaps.append(high - low)
                    terms[test] = _TRUE
        # The second writer adds to the same kernel.
        self._writer, self._inside = writer, copy.copy(writer)
        self._inside.formula = replace(formula, terms=tuple(terms))

    def avoided(
        self, points: Sequence[Point], state: State, step: Callable[[KernelWriter, State], State]
    ) -> State:
        """`step(writer, state)`, with a formula that has no masks if all the points allow it."""
        writer, code = self._writer, self._writer.code
        gaps = {Evaluation(writer, at).index(gap): None for gap in self._gaps for at in points}
        if not gaps or any(LANE in gap.atoms for gap in gaps):
            return step(writer, state)
        # Of the gaps that differ by a constant, only the least can fail first.
        least: dict[Polynomial, int] = {}
        for gap in gaps:
            constant = gap.evaluated(lambda _: 0)
            least[gap - constant] = min(constant, least.get(gap - constant, constant))
        tests = (code.is_positive(rest + constant, 1) for rest, constant in least.items())
        inside = reduce(Number.__and__, tests).convert(INT64).index
        state = code.loop(ZERO, inside, 1, state, lambda _, now: step(self._inside, now), 1)
        return code.loop(inside, ONE, 1, state, lambda _, now: step(writer, now), 1)


def _tests(formula: Formula, mask: int | None) -> list[int]:
    """The comparisons of coordinates whose conjunction is the mask; none if it is anything else."""
    if mask is None:
        return []
    needed = {number: formula.terms[number].op for number in formula.needed([mask])}
    if not set(needed.values()) <= {"bitwise_and", "less", "index", "axis", "size"}:
        return []
    return [number for number, op in needed.items() if op == "less"]
