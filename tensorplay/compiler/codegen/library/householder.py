"""Householder reflections `I - tau v v'`, with LAPACK's signs and LAPACK's way of storing them."""

import operator
from dataclasses import dataclass
from functools import reduce

from tensorplay.compiler.codegen.library.elements import (
    Element,
    Matrix,
    constant,
    is_in_range,
    length,
)
from tensorplay.compiler.codegen.library.writer import MatrixKernel
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial


@dataclass(frozen=True)
class Reflections:
    """One for each column k of a matrix, which clears it below the row `k + shift`.

    The vector v starts with a 1 in that row, and its other elements take the cleared places.
    """

    kernel: MatrixKernel
    matrix: Matrix
    rows: Polynomial
    # The first row holds each reflection's tau.
    taus: Matrix
    shift: int

    def make(self, k: Polynomial) -> Element:
        """Reflect column k onto its top element, which becomes real, and give tau."""
        kernel, matrix, top = self.kernel, self.matrix, k + self.shift
        alpha, tail = matrix.get(top, k), self._norm_below(top, k)
        is_needed = reduce(operator.or_, (x.differs(0) for x in (tail, *alpha.parts[1:])))
        beta = -length(alpha.modulus(), tail).call("copysign", alpha.real)
        gap = alpha.minus(alpha.like(beta))
        tau = gap.over(Element((-beta,))).where(is_needed, alpha.like(0))
        self.taus.put(0, k, tau)

        def store() -> None:
            matrix.put(top, k, alpha.like(beta))
            kernel.each(top + 1, self.rows, lambda i: matrix.put(i, k, matrix.get(i, k).over(gap)))

        kernel.code.only_if(is_needed, store)
        return tau

    def apply(
        self, k: Polynomial, tau: Element, target: Matrix, start: Polynomial, stop: Polynomial
    ) -> None:
        """Reflect a range of another matrix's columns, or of this one's later columns."""
        kernel, matrix, top = self.kernel, self.matrix, k + self.shift

        def column(j: Polynomial) -> None:
            def add(i: Polynomial, total: Element) -> Element:
                return total.plus(matrix.get(i, k).conjugate().times(target.get(i, j)))

            def subtract(i: Polynomial) -> None:
                target.put(i, j, target.get(i, j).less_product(matrix.get(i, k), weight))

            first = target.get(top, j)
            weight = kernel.fold_element(top + 1, self.rows, first, add).times(tau)
            target.put(top, j, first.minus(weight))
            kernel.each(top + 1, self.rows, subtract)

        kernel.code.only_if(~tau.is_zero(), lambda: kernel.each(start, stop, column))

    def multiply_out(self, product: Matrix, columns: Polynomial) -> None:
        """Store the first columns of the product of all the reflections."""
        code, count = self.kernel.code, columns - self.shift
        one, zero = (constant(code, value, product.dtype) for value in (1, 0))

        def identity(i: Polynomial, j: Polynomial) -> Element:
            return one.where(code.evaluate(i - j).equals(0), zero)

        def step(back: Polynomial) -> None:
            k = count - 1 - back
            self.apply(k, self.taus.get(0, k), product, k + self.shift, columns)

        self.kernel.fill(product, (self.rows, columns), identity)
        self.kernel.each(ZERO, count, step)

    def _norm_below(self, top: Polynomial, k: Polynomial) -> Number:
        kernel, matrix = self.kernel, self.matrix
        zero = constant(kernel.code, 0, matrix.dtype).real

        def add(i: Polynomial, total: Number) -> Number:
            return reduce(lambda so_far, x: x.fma(x, so_far), matrix.get(i, k).parts, total)

        def add_safely(i: Polynomial, total: Number) -> Number:
            return total.call("hypot", matrix.get(i, k).modulus())

        squares = kernel.fold(top + 1, self.rows, zero, add)
        return kernel.code.when(
            ~is_in_range(squares),
            squares.call("sqrt"),
            lambda: kernel.fold(top + 1, self.rows, zero, add_safely),
        )
