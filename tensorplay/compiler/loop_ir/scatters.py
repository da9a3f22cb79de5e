"""The formulas that apply a scatter's updates to its result, which holds its operand by then."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

from tensorplay.compiler.frontend.summation import Collisions, Summation
from tensorplay.compiler.frontend.symbols import Space
from tensorplay.compiler.loop_ir.builder import BoundFormula, FormulaBuilder, Index
from tensorplay.compiler.loop_ir.formula import Write
from tensorplay.compiler.loop_ir.polynomial import ZERO, atom
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.graph.dtypes import BOOL, INT64, DType


class Operands(Protocol):
    """A scatter's inputs, as terms of one formula."""

    terms: FormulaBuilder

    def at(self, value: Value, index: Index) -> int:
        """One element of an input."""

    def place(self, position: Index) -> Index:
        """The leading coordinates of the row that the update at `position` goes to."""


@dataclass(frozen=True)
class _Collisions:
    """Scratch for finding which updates go to the same row. Both have an element for each update.

    The search marks each updated row with the number of its first update. A mark is written over
    the row's first element, which is restored afterwards, so no memory grows with the table.
    """

    # What the update's mark overwrote.
    saved: Value
    # The flat position of the first update at its place.
    firsts: Value


def scatter_formulas(scatter: Value, new: Callable[[], Operands]) -> list[BoundFormula]:
    """The formulas in the order in which they run. `new` starts one."""
    if (known := scatter.attrs.get("collisions", Collisions.ANYWHERE)) is not Collisions.ANYWHERE:
        plain = _plain(scatter, new())  # A sum of adjacent updates keeps its error in a register.
        return [plain._replace(formula=replace(plain.formula, collisions=known))]
    summation = scatter.attrs.get("summation", Summation.PLAIN)
    if summation is Summation.PLAIN:
        return [_plain(scatter, new())]
    if summation is Summation.ERRORS_BY_PLACE:
        errors = _scratch(scatter, scatter.shape, scatter.dtype)
        return [_zeroed(errors), _compensated(scatter, new(), errors, None)]
    shape = _positions(scatter)
    collisions = _Collisions(
        _scratch(scatter, shape, scatter.dtype), _scratch(scatter, shape, INT64)
    )
    errors = _scratch(scatter, scatter.inputs[1].shape, scatter.dtype)
    search = [step(scatter, new(), collisions) for step in (_marked, _marks_read, _unmarked)]
    return [*search, _zeroed(errors), _compensated(scatter, new(), errors, collisions.firsts)]


def _positions(scatter: Value) -> Space:
    """The shape that the indices broadcast to."""
    _, updates, *indices = scatter.inputs
    return updates.shape[: len(updates.shape) - len(scatter.shape) + len(indices)]


def _scratch(scatter: Value, shape: Space, dtype: DType) -> Value:
    return replace(scatter, op="scratch", inputs=(), shape=shape, dtype=dtype, attrs={})


def _each_update(scatter: Value, operands: Operands) -> tuple[Index, Index, Index, int]:
    """Loop over the updates in order: the position, the column, the destination and the value."""
    updates, rank = scatter.inputs[1], len(_positions(scatter))
    point = operands.terms.loop_over(updates.shape, serial=range(rank))
    position, column = point[:rank], point[rank:]
    return position, column, operands.place(position) + column, operands.at(updates, point)


def _plain(scatter: Value, operands: Operands) -> BoundFormula:
    terms = operands.terms
    *_, place, value = _each_update(scatter, operands)
    if combiner := "add" if scatter.op == "scatter_add" else scatter.attrs.get("combiner"):
        value = terms.add(combiner, scatter.dtype, terms.load(scatter, place), value)
    return terms.finish([Write(terms.access(scatter, place), value)])


def _zeroed(errors: Value) -> BoundFormula:
    terms = FormulaBuilder()
    everywhere = terms.access(errors, terms.loop_over(errors.shape))
    return terms.finish([Write(everywhere, terms.literal(0, errors.dtype))])


def _compensated(
    scatter: Value, operands: Operands, errors: Value, firsts: Value | None
) -> BoundFormula:
    """Kahan's sum. With `firsts`, a place keeps its error in the row of its first update.

    Each error is subtracted from the next update. A separate sum of the errors would itself lose
    digits as it grew.
    """
    terms, dtype = operands.terms, scatter.dtype
    position, column, place, value = _each_update(scatter, operands)
    error_index = place
    if firsts is not None:
        error_index = terms.unflat(atom(terms.load(firsts, position)), firsts.shape) + column
    old = terms.load(scatter, place)
    step = terms.add("subtract", dtype, value, terms.load(errors, error_index))
    total = terms.add("add", dtype, old, step)
    excess = terms.add("subtract", dtype, terms.add("subtract", dtype, total, old), step)
    # Beside an infinite total the excess is NaN, which must not reach the total.
    is_finite = terms.add("isfinite", BOOL, excess)
    error = terms.add("where", dtype, is_finite, excess, terms.literal(0, dtype))
    return terms.finish(
        [
            Write(terms.access(scatter, place), total),
            Write(terms.access(errors, error_index), error),
        ]
    )


def _marked(scatter: Value, operands: Operands, collisions: _Collisions) -> BoundFormula:
    """Mark each update's row with its number, from last to first, so that the first's stays."""
    terms, shape = operands.terms, _positions(scatter)
    point = terms.loop_over(shape, serial=range(len(shape)))
    position = tuple(terms.extent(n) - 1 - i for n, i in zip(shape, point, strict=True))
    start = _row_start(scatter, operands, position)
    number = terms.add("cast", scatter.dtype, terms.index(terms.flat(position, shape)))
    save = Write(terms.access(collisions.saved, position), terms.load(scatter, start))
    return terms.finish([Write(terms.access(scatter, start), number), save])


def _marks_read(scatter: Value, operands: Operands, collisions: _Collisions) -> BoundFormula:
    terms = operands.terms
    position = terms.loop_over(_positions(scatter))
    first = terms.add("cast", INT64, terms.load(scatter, _row_start(scatter, operands, position)))
    return terms.finish([Write(terms.access(collisions.firsts, position), first)])


def _unmarked(scatter: Value, operands: Operands, collisions: _Collisions) -> BoundFormula:
    """Undo the marks, in the opposite order."""
    terms, shape = operands.terms, _positions(scatter)
    position = terms.loop_over(shape, serial=range(len(shape)))
    start = terms.access(scatter, _row_start(scatter, operands, position))
    return terms.finish([Write(start, terms.load(collisions.saved, position))])


def _row_start(scatter: Value, operands: Operands, position: Index) -> Index:
    """The first element of the row that an update goes to."""
    row = operands.place(position)
    return row + (ZERO,) * (len(scatter.shape) - len(row))
