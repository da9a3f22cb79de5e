"""Determinants and their gradients, from the LU factors. None of them can fail."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

from tensorplay.compiler.codegen.library.calls import LibraryCall, LibraryOp, Operand, real_sizes
from tensorplay.compiler.codegen.library.elements import Element, Matrix, constant, is_in_range
from tensorplay.compiler.codegen.library.lu import (
    ALGORITHMS,
    choose_factorisation,
    factorisation,
    factors_in,
)
from tensorplay.compiler.codegen.library.tiny import choose_tiny, tiny_cofactors, tiny_det
from tensorplay.compiler.codegen.library.writer import MatrixKernel
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import BOOL, real_dtype
from tensorplay.graph.shapes import TensorSpec

_OUTPUT = 3
# The kernel multiplies pivots as they come. With more, a part of the product may well overflow.
_LARGEST_COFACTORS = 32


@lru_cache(maxsize=256)
def _det(algorithm: str, a: Operand, *, target: Target) -> LibraryCall:
    work = _Determinant(algorithm, a, target, [Operand((*a.shape[:-2], 1, 1), a.dtype)])
    size, is_exact = work.product()
    size = work.kernel.code.when(~is_exact, size, lambda: work.sum_of_logs().call("exp"))
    value = work.sign().scaled(size)
    work.kernel.matrix(_OUTPUT).put(0, 0, value.like(0).where(work.factors.is_singular, value))
    return work.finish(work.side * 32)


@lru_cache(maxsize=256)
def _slogdet(algorithm: str, a: Operand, *, target: Target) -> LibraryCall:
    outputs = [Operand((*a.shape[:-2], 1, 1), dtype) for dtype in (a.dtype, real_dtype(a.dtype))]
    work = _Determinant(algorithm, a, target, outputs)
    (size, is_exact), sign, is_singular = work.product(), work.sign(), work.factors.is_singular
    log = work.kernel.code.when(~is_exact, size.call("log"), work.sum_of_logs)
    work.kernel.matrix(_OUTPUT).put(0, 0, sign.like(0).where(is_singular, sign))
    work.kernel.matrix(_OUTPUT + 1).put(0, 0, Element((is_singular.select(-np.inf, log),)))
    return work.finish(work.side * 32 + 200)


def _choose(inputs: Sequence[TensorSpec], target: Target) -> str | None:
    return choose_tiny(inputs[0]) or choose_factorisation(inputs, target)


def _choose_cofactors(inputs: Sequence[TensorSpec], target: Target) -> str | None:
    """Only the first derivative, which has no directions, has a kernel."""
    is_small = len(inputs) == 1 and real_sizes(inputs[0])[-1] <= _LARGEST_COFACTORS
    return _choose(inputs, target) if is_small else None


@lru_cache(maxsize=256)
def _cofactors(algorithm: str, a: Operand, *, target: Target) -> LibraryCall:
    """The adjugate is `adj(U) @ inv(L)`, permuted. Nothing is divided, so any rank will do."""
    wide = factorisation(algorithm, a, target).results[0]
    work = _Determinant(algorithm, a, target, [a, wide])
    kernel, side, factors = work.kernel, work.side, work.factors
    result, adjugate = kernel.matrix(_OUTPUT), kernel.matrix(_OUTPUT + 1)
    work.start_adjugate(adjugate)
    is_finite = kernel.is_finite(factors.matrix, side, side)

    def row(i: Polynomial, earlier_pivots: Element) -> Element:
        def column(count: Polynomial) -> None:
            def step(k: Polynomial, rest: Element) -> Element:
                return rest.less_product(adjugate.get(i, k), factors.matrix.get(k, j))

            j = side - 1 - count
            value = kernel.fold_element(j + 1, side, adjugate.get(i, j), step)
            adjugate.put(i, j, value)
            cofactor = value.times(earlier_pivots).spoiled_if(~is_finite)
            result.put(factors.order[j].index, i, cofactor)

        kernel.each(ZERO, side, column)
        return earlier_pivots.times(factors.matrix.get(i, i))

    kernel.fold_element(ZERO, side, work.parity(), row)
    return work.finish(side * side * (side + 8) * 4, (wide,))


class _Determinant:
    """A kernel that reads one matrix's factors."""

    def __init__(self, algorithm: str, a: Operand, target: Target, own: Sequence[Operand]) -> None:
        self._lu = factorisation(algorithm, a, target)
        self.kernel = kernel = MatrixKernel([*self._lu.results, *own], a.shape[:-2])
        self.side, self.factors = kernel.extent(a.shape[-1]), factors_in(kernel, algorithm)
        self._one = constant(kernel.code, 1, self.factors.matrix.dtype)

    def parity(self) -> Element:
        """The determinant of the permutation."""
        return self._one.like(-1).where(self.factors.is_odd, self._one)

    def sign(self) -> Element:
        """The determinant over its size. As in NumPy, a real NaN counts as positive."""

        def visit(i: Polynomial, sign: Element) -> Element:
            pivot = self._pivot(i)
            if len(pivot.parts) == 1:
                return sign.scaled(-1).where(pivot.real < 0, sign)
            return sign.times(pivot.over(Element((pivot.modulus(),))))

        sign = self.kernel.fold_element(ZERO, self.side, self.parity(), visit)
        # Each factor's size is 1 only to rounding, and the product's drifts away from it.
        return sign if len(sign.parts) == 1 else sign.over(Element((sign.modulus(),)))

    def product(self) -> Sequence[Number]:
        """The product of the pivots' sizes, and whether it stayed in range all the way."""
        code = self.kernel.code

        def visit(i: Polynomial, now: Sequence[Number]) -> list[Number]:
            size = now[0] * self._pivot(i).modulus()
            return [size, now[1] & is_in_range(size)]

        return code.loop(ZERO, self.side, 1, [self._one.real, code.literal(True, BOOL)], visit)

    def sum_of_logs(self) -> Number:
        """The logarithm of that product, in any range."""

        def visit(i: Polynomial, total: Number) -> Number:
            return total + self._pivot(i).modulus().call("log")

        return self.kernel.fold(ZERO, self.side, self._one.real.like(0), visit)

    def start_adjugate(self, adjugate: Matrix) -> None:
        """Store the adjugate of U, with each row still to be multiplied by the pivots above it.

        This is back substitution on the identity, with each division by a pivot replaced by
        multiplying everything else by it.
        """
        kernel, upper, zero = self.kernel, self.factors.matrix, self._one.like(0)

        def column(count: Polynomial, later_pivots: Element) -> Element:
            def row(above: Polynomial) -> None:
                def step(back: Polynomial, total: Element) -> Element:
                    k = j - back
                    scaled = total.times(self._pivot(k))
                    return scaled.less_product(upper.get(i, k), adjugate.get(k, j))

                i = j - 1 - above
                adjugate.put(i, j, kernel.fold_element(ZERO, above + 1, zero, step))

            j = self.side - 1 - count
            adjugate.put(j, j, later_pivots)
            kernel.each(j + 1, self.side, lambda i: adjugate.put(i, j, zero))
            kernel.each(ZERO, j, row)
            return later_pivots.times(self._pivot(j))

        kernel.fold_element(ZERO, self.side, self._one, column)

    def finish(self, cost: Polynomial, scratch: tuple[Operand, ...] = ()) -> LibraryCall:
        """The call of this one kernel."""
        return LibraryCall((self.kernel.finish(cost),), scratch=scratch, preparation=self._lu)

    def _pivot(self, i: Polynomial) -> Element:
        return self.factors.matrix.get(i, i)


def _from_factors(build: Callable[..., LibraryCall]) -> dict[str, Callable[..., LibraryCall]]:
    return {name: partial(build, name) for name in ALGORITHMS}


DET = LibraryOp(_choose, _from_factors(_det) | {"tiny": tiny_det})
SLOGDET = LibraryOp(choose_factorisation, _from_factors(_slogdet))
COFACTORS = LibraryOp(_choose_cofactors, _from_factors(_cofactors) | {"tiny": tiny_cofactors})
