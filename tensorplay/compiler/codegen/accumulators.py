"""Combining values along serial axes: reductions, and cumulative sums and products."""

from collections.abc import Sequence

from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, State
from tensorplay.compiler.kernel_ir.arithmetic import elementwise
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.formula import Term
from tensorplay.compiler.tensor_ir.simplify import identity_of
from tensorplay.compiler.traits import CUMULATIVES, REDUCTIONS, combiner_of


class Accumulators:
    """A register for each of a formula's terms that combines along the serial axes.

    A long float sum adds short blocks, and adds their totals with compensation. Its state is then
    the totals followed by the rounding errors that they have dropped.
    """

    def __init__(self, writer: KernelWriter, lanes: int) -> None:
        terms = writer.formula.terms
        self.numbers = [
            n for n in writer.formula.needed() if terms[n].op in REDUCTIONS | CUMULATIVES
        ]
        self._terms = [terms[number] for number in self.numbers]
        self._compensated = [
            i for i, term in enumerate(self._terms) if term.op == "sum" and term.dtype.kind == "f"
        ]
        self._writer, self._lanes = writer, lanes

    @property
    def has_float_sums(self) -> bool:
        """Whether a long loop needs blocks to stay accurate."""
        return bool(self._compensated)

    def initial(self, with_errors: bool = False) -> list[Number]:
        """The state before the first point."""
        totals = [self._identity(term).splat(self._lanes) for term in self._terms]
        return totals + [totals[i] for i in self._compensated if with_errors]

    def step(
        self, state: State, here: Evaluation, tail: Number | None, is_first: Number | None
    ) -> list[Number]:
        """The state after one more point. Only the lanes of `tail`, if it is given, count."""
        result = []
        for number, term, total in zip(self.numbers, self._terms, state, strict=True):
            *factor, value = map(here.value, term.operands)
            if is_first is not None and factor:
                following = is_first.select(
                    value, self._apply("add", value, self._apply("multiply", *factor, total))
                )
            else:
                following = self._combine(term, total, value)
            result.append(following if tail is None else tail.select(following, total))
            if term.op in CUMULATIVES:
                here.known[number] = following
        return result

    def combined(self, first: State, second: State) -> list[Number]:
        """The totals of two parts together."""
        return list(map(self._combine, self._terms, first, second))

    def absorb(self, state: State, block: State) -> list[Number]:
        """The compensated state after a block, which was accumulated from `initial()`."""
        totals = self.combined(state, block)
        errors = []
        for i, error in zip(self._compensated, state[len(block) :], strict=True):
            # Knuth's two-sum: exactly what rounding dropped from the new total.
            received = totals[i] - state[i]
            errors.append(error + ((state[i] - (totals[i] - received)) + (block[i] - received)))
        return totals + errors

    def results(self, state: State, across_lanes: bool) -> Sequence[tuple[int, Number]]:
        """Each term's final value."""
        totals = list(state[: len(self._terms)])
        for i, error in zip(self._compensated, state[len(totals) :], strict=False):
            # Beside an infinite total the error is NaN.
            totals[i] = error.equals(error).select(totals[i] + error, totals[i])
        for i, term in enumerate(self._terms):
            while across_lanes and totals[i].lanes > 1:
                totals[i] = self._combine(term, *totals[i].halves())
        return list(zip(self.numbers, totals, strict=True))

    def _identity(self, term: Term) -> Number:
        if term.op in REDUCTIONS:
            return self._writer.code.literal(identity_of(term.op, term.dtype), term.dtype)
        return self._writer.code.literal(1 if term.op == "cumulative_prod" else -0.0, term.dtype)

    def _combine(self, term: Term, total: Number, value: Number) -> Number:
        return self._apply(combiner_of(term.op), total, value)

    def _apply(self, op: str, *operands: Number) -> Number:
        return elementwise(op, list(operands), operands[0].dtype, self._writer.target)
