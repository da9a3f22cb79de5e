"""Cholesky's factorisation, with the meaning of the op's NumPy function.

It factorises the Hermitian part, in double precision if the device has it, as NumPy does. A matrix
that is not finite gives NaN. One that is not positive definite has the number of the first column
that fails as its status.
"""

from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np

from tensorplay.compiler.codegen.library.calls import LibraryCall, LibraryOp, Operand, RoutinePart
from tensorplay.compiler.codegen.library.writer import Element, MatrixKernel, lanes_for_sums
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import BOOL, FLOAT64, INT64, real_dtype
from tensorplay.graph.shapes import TensorSpec

_INPUT, _FACTOR, _STATUS, _WIDE = range(4)
# One task factorises a whole matrix. Past these sides LAPACK's blocks are quicker: called directly
# where that is possible, and else on the host.
_LARGEST_BESIDE_LAPACK = 32
_LARGEST_IN_VECTORS = 512
_LARGEST_IN_SCALARS = 64


def _choose(inputs: Sequence[TensorSpec], target: Target, **_: object) -> str | None:
    ((*_, side),), is_real = (x.shape for x in inputs), inputs[0].dtype.kind == "f"
    assert isinstance(side, int)
    if target.calls_c:
        return "generated" if side <= _LARGEST_BESIDE_LAPACK else "lapack"
    largest = _LARGEST_IN_VECTORS if target.has_vectors and is_real else _LARGEST_IN_SCALARS
    return "generated" if side <= largest else None


@lru_cache(maxsize=256)
def _generated(a: Operand, *, target: Target) -> LibraryCall:
    work = _Factorisation(a, target)
    is_finite = work.copy_hermitian_part()
    work.conclude(is_finite, work.factorise())
    part = work.kernel.finish(work.side * work.side * (work.side + 16))
    return LibraryCall((part,), a.shape[:-2], work.scratch)


@lru_cache(maxsize=256)
def _by_lapack(a: Operand, *, target: Target) -> LibraryCall:
    before, after = _Factorisation(a, target), _Factorisation(a, target)
    before.copy_hermitian_part()
    after.conclude(after.is_finite(), after.kernel.code.load(_STATUS, after.kernel.position))
    name = "zpotrf" if a.dtype.kind == "c" else "dpotrf"
    routine = RoutinePart(name, (before.work.buffer, _STATUS), (a.shape[:-2], a.shape[-1:]))
    first, last = (each.kernel.finish(each.side * each.side * 8) for each in (before, after))
    return LibraryCall((first, routine, last), a.shape[:-2], before.scratch)


class _Factorisation:
    """The steps for one matrix, written into one kernel."""

    def __init__(self, a: Operand, target: Target) -> None:
        wide = np.promote_types(a.dtype, FLOAT64) if target.has_float64 else a.dtype
        self.scratch = () if wide == a.dtype else (Operand(a.shape, wide),)
        status = Operand(a.shape[:-2], INT64)
        self.kernel = kernel = MatrixKernel([a, a, status, *self.scratch], a.shape[:-2])
        self.side, self._lanes = (
            kernel.extent(a.shape[-1]),
            lanes_for_sums(a.shape[-1], wide, target),
        )
        self._input, self._factor = kernel.matrix(_INPUT), kernel.matrix(_FACTOR)
        self.work = kernel.matrix(_WIDE) if self.scratch else self._factor

    def copy_hermitian_part(self) -> Number:
        """Fill the lower triangle of the working matrix, and tell whether the input is finite."""
        return self._over_lower_triangle(copies=True)

    def is_finite(self) -> Number:
        """Whether the input is."""
        return self._over_lower_triangle(copies=False)

    def factorise(self) -> Number:
        """Turn the lower triangle into its factor, a column at a time, and give the status."""
        kernel, work = self.kernel, self.work

        def reduced(i: Polynomial, j: Polynomial) -> Element:
            def term(k: Polynomial, lanes: int, mask: Number | None) -> Element:
                return work.get(i, k, lanes, mask).times(work.get(j, k, lanes, mask).conjugate())

            return kernel.less_products(work.get(i, j), ZERO, j, term, self._lanes)

        def column(j: Polynomial, status: Number) -> Number:
            square, *imaginary = reduced(j, j).parts
            root = square.call("sqrt")
            work.put(j, j, Element((root, *(part.like(0) for part in imaginary))))
            kernel.each(
                j + 1, self.side, lambda i: work.put(i, j, reduced(i, j).over(Element((root,))))
            )
            is_first_failure = status.equals(0) & ~(square > 0)
            return is_first_failure.select(kernel.code.evaluate(j + 1), status)

        return kernel.fold(ZERO, self.side, kernel.code.literal(0), column)

    def conclude(self, is_finite: Number, status: Number) -> None:
        """Write the result, with zeros above its diagonal, and the status."""
        kernel, code, factor = self.kernel, self.kernel.code, self._factor
        zero = code.literal(0, real_dtype(self.work.dtype))
        zeros = Element((zero,) * (1 + (factor.dtype.kind == "c")))

        def put(i: Polynomial, j: Polynomial, value: Element) -> None:
            real, *imaginary = value.parts
            parts = (is_finite.select(real, np.nan), *(is_finite.select(x, 0) for x in imaginary))
            factor.put(i, j, Element(parts))

        def row(i: Polynomial) -> None:
            kernel.each(ZERO, i + 1, lambda j: put(i, j, self.work.get(i, j)))
            kernel.each(i + 1, self.side, lambda j: put(i, j, zeros))

        kernel.each(ZERO, self.side, row)
        code.store(_STATUS, kernel.position, is_finite.select(status, 0))

    def _over_lower_triangle(self, copies: bool) -> Number:
        kernel, precision = self.kernel, real_dtype(self.work.dtype)

        def visit(i: Polynomial, j: Polynomial, so_far: Number) -> Number:
            below, above = self._input.get(i, j), self._input.get(j, i).conjugate()
            if copies:
                mean = below.map(lambda x, y: (x * 0.5 + y * 0.5).convert(precision), above)
                self.work.put(i, j, mean)
            tests = (abs(part) < np.inf for part in (*below.parts, *above.parts))
            return reduce(Number.__and__, tests, so_far)

        def row(i: Polynomial, so_far: Number) -> Number:
            return kernel.fold(ZERO, i + 1, so_far, lambda j, now: visit(i, j, now))

        return kernel.fold(ZERO, self.side, kernel.code.literal(True, BOOL), row)


CHOLESKY = LibraryOp(
    _choose,
    {"generated": _generated, "lapack": _by_lapack},
    lambda _: np.linalg.LinAlgError("Matrix is not positive definite"),
)
