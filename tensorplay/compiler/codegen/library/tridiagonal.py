"""The eigenvalues of a real symmetric tridiagonal matrix, by implicitly shifted QL iteration.

It makes the same choices as LAPACK's `steqr`, since they decide the signs of the
vectors: each block is worked from its smaller end, and a block of two is solved directly.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorplay.compiler.codegen.library.elements import Line, Matrix, Strip, length
from tensorplay.compiler.codegen.library.writer import MatrixKernel
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.elementary.floats import bits_type
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial
from tensorplay.graph.dtypes import BOOL, INT64

_MOST_SWEEPS_PER_VALUE = 30


class _Direction(NamedTuple):
    """Up or down the diagonal."""

    step: Polynomial
    # Added to a position, this gives that of its coupling to the next one: 1 or 0.
    offset: Polynomial


@dataclass(frozen=True)
class Tridiagonal:
    """A matrix that is diagonalised in place."""

    kernel: MatrixKernel
    side: Polynomial
    diagonal: Line
    # Entry i couples the positions i - 1 and i. There is a spare entry at each end.
    couplings: Line
    # If there is such a matrix, its columns are rotated along.
    vectors: Matrix | None

    def diagonalise(self) -> Number:
        """Leave the eigenvalues on the diagonal, ascending. Tells whether that failed."""
        code, scale = self.kernel.code, self._power_of_two()
        self._scale(1 / scale)

        def block(_: Polynomial, state: Sequence[Number]) -> list[Number]:
            first, has_failed = state[1].index, state[2]
            last = first + self._coupled(first, self.side - 1 - first, _Direction(ONE, ONE))
            has_failed |= self._diagonalise_block(first, last)
            following = code.evaluate(last + 1)
            return [following < code.evaluate(self.side), following, has_failed]

        initial = [code.literal(True, BOOL), code.literal(0), code.literal(False, BOOL)]
        has_failed = code.loop(ZERO, self.side, 1, initial, block, goes_on=0)[2]
        self._scale(scale)
        self.kernel.each(ZERO, self.side - 1, self._bring_smallest_to)
        return has_failed

    def _power_of_two(self) -> Number:
        """About the largest entry. Dividing by it is exact, and keeps squares in range."""

        def visit(i: Polynomial, largest: Number) -> Number:
            return _larger(largest, _larger(abs(self.diagonal[i]), abs(self.couplings[i])))

        first = abs(self.diagonal[0])
        dtype, bits = first.dtype, bits_type(first.dtype)
        least = _larger(first, first.like(np.finfo(dtype).tiny))
        largest = self.kernel.fold(ONE, self.side, least, visit)
        exponent = largest.like(np.inf).bitcast(bits)
        return (largest.bitcast(bits) & exponent).bitcast(dtype)

    def _scale(self, factor: Number) -> None:
        def visit(i: Polynomial) -> None:
            self.diagonal[i] *= factor
            self.couplings[i] *= factor

        self.kernel.each(ZERO, self.side, visit)

    def _coupled(self, start: Polynomial, most: Polynomial, way: _Direction) -> Polynomial:
        """How many steps lead from `start` to the first coupling that is negligible."""
        code = self.kernel.code

        def visit(count: Polynomial, state: Sequence[Number]) -> list[Number]:
            i = start + count * way.step
            coupling = self.couplings[i + way.offset]
            limits, beside = (
                np.finfo(coupling.dtype),
                self.diagonal[i] * self.diagonal[i + way.step],
            )
            matters = coupling * coupling > abs(beside) * (limits.eps / 2) ** 2 + limits.tiny
            return [matters, state[1] + matters.convert(INT64)]

        initial = [code.literal(True, BOOL), code.literal(0)]
        return code.loop(ZERO, most, 1, initial, visit, goes_on=0)[1].index

    def _diagonalise_block(self, first: Polynomial, last: Polynomial) -> Number:
        """Tells whether the sweeps ran out."""
        code = self.kernel.code
        is_reversed = abs(self.diagonal[last]) < abs(self.diagonal[first])
        offset = (~is_reversed).convert(INT64).index
        way = _Direction(code.evaluate(offset * 2 - 1).index, offset)
        end = is_reversed.select(code.evaluate(first), code.evaluate(last)).index

        def iterate(_: Polynomial, state: Sequence[Number]) -> list[Number]:
            remaining = state[1].index
            start = code.evaluate(end - remaining * way.step).index
            count = self._coupled(start, remaining, way)
            steps = code.evaluate(count)
            code.only_if(steps.equals(1), lambda: self._solve_pair(start + offset - 1))
            code.only_if(steps > 1, lambda: self._sweep(start, count, way))
            self.couplings[start + count * way.step + offset] = self.diagonal[start].like(0)
            left = state[1] - (steps > 1).select(0, steps + 1)
            return [left > 0, left]

        span = code.evaluate(last - first)
        most = self.side * _MOST_SWEEPS_PER_VALUE
        return code.loop(ZERO, most, 1, [span > 0, span], iterate, goes_on=0)[0]

    def _sweep(self, start: Polynomial, count: Polynomial, way: _Direction) -> None:
        """Chase the bulge that Wilkinson's shift makes, from the block's far end to `start`."""
        code, diagonal, couplings = self.kernel.code, self.diagonal, self.couplings
        far, near, coupling = (
            start + count * way.step,
            diagonal[start],
            couplings[start + way.offset],
        )
        ratio = (diagonal[start + way.step] - near) / (2 * coupling)
        root = length(ratio, ratio.like(1)).call("copysign", ratio)
        shifted = diagonal[far] - near + coupling / (ratio + root)

        def chase(back: Polynomial, state: Sequence[Number]) -> list[Number]:
            cosine, sine, change, lead = state
            outer = code.evaluate(far - back * way.step).index
            inner = outer - way.step
            link = couplings[inner + way.offset]
            kept = cosine * link
            cosine, sine, couplings[outer + way.offset] = _rotation(lead, sine * link)
            rest = diagonal[outer] - change
            turned = (diagonal[inner] - rest) * sine + 2 * cosine * kept
            diagonal[outer] = rest + sine * turned
            self._rotate(outer, inner, cosine, sine)
            return [cosine, sine, sine * turned, cosine * turned - kept]

        initial = [near.like(1), near.like(1), near.like(0), shifted]
        _, _, change, lead = code.loop(ZERO, count, 1, initial, chase)
        diagonal[start], couplings[start + way.offset] = near - change, lead

    def _solve_pair(self, i: Polynomial) -> None:
        """Diagonalise the positions i and i + 1. The value of the larger size comes first."""
        a, b, c = self.diagonal[i], self.couplings[i + 1], self.diagonal[i + 1]
        total, difference, twice = a + c, a - c, b + b
        root = length(difference, twice)
        larger = 0.5 * (total + (total < 0).select(-root, root))
        is_first = abs(a) > abs(c)
        smaller = is_first.select(a, c) / larger * is_first.select(c, a) - b / larger * b
        self.diagonal[i], self.diagonal[i + 1] = larger, total.equals(0).select(-larger, smaller)
        if self.vectors is None:
            return
        gap = difference + (difference < 0).select(-root, root)
        is_steep = abs(gap) > abs(twice)
        slope = -is_steep.select(twice, gap) / is_steep.select(gap, twice)
        unit = 1 / (1 + slope * slope).call("sqrt")
        x, y = is_steep.select(slope * unit, unit), is_steep.select(unit, slope * unit)
        is_other = (total < 0) ^ (difference < 0)
        self._rotate(i, i + 1, is_other.select(x, -y), is_other.select(y, x))

    def _rotate(self, j: Polynomial, k: Polynomial, cosine: Number, sine: Number) -> None:
        if (vectors := self.vectors) is None:
            return

        def row(i: Polynomial) -> None:
            x, y = vectors.get(i, j), vectors.get(i, k)
            vectors.put(i, j, x.scaled(cosine).plus(y.scaled(sine)))
            vectors.put(i, k, y.scaled(cosine).minus(x.scaled(sine)))

        self.kernel.each(ZERO, self.side, row)

    def _bring_smallest_to(self, j: Polynomial) -> None:
        kernel, code = self.kernel, self.kernel.code

        def visit(i: Polynomial, best: Sequence[Number]) -> list[Number]:
            value = self.diagonal[i]
            wins = value < best[1]
            return [wins.select(code.evaluate(i), best[0]), wins.select(value, best[1])]

        k = code.loop(j + 1, self.side, 1, [code.evaluate(j), self.diagonal[j]], visit)[0].index
        self.diagonal.swap(j, k)
        if (vectors := self.vectors) is not None:
            kernel.each(ZERO, self.side, lambda i: Strip(vectors.transposed, i).swap(j, k))


def _larger(x: Number, y: Number) -> Number:
    return (x < y).select(y, x)


def _rotation(x: Number, y: Number) -> tuple[Number, Number, Number]:
    """The cosine, which is not negative, and the sine that turn (x, y) to (r, 0); and r."""
    size = length(x, y)
    signed, is_turned = (x < 0).select(-size, size), y.differs(0)
    return is_turned.select(x / signed, 1), is_turned.select(y / signed, 0), signed
