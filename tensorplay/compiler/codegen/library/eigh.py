"""The eigenvalues and eigenvectors of a matrix's Hermitian part.

A matrix that is not finite gives NaN. One whose iteration does not converge has 1 as its status.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from tensorplay.compiler.codegen.library.calls import LibraryCall, LibraryOp, Operand, real_sizes
from tensorplay.compiler.codegen.library.elements import Element, Line, Matrix, constant
from tensorplay.compiler.codegen.library.fortran import FORTRAN_INTEGER, Array, array, routine
from tensorplay.compiler.codegen.library.hermitian import read_hermitian_part
from tensorplay.compiler.codegen.library.householder import Reflections
from tensorplay.compiler.codegen.library.tridiagonal import Tridiagonal
from tensorplay.compiler.codegen.library.writer import MatrixKernel, working_type
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import INT64, real_dtype
from tensorplay.graph.shapes import TensorSpec

_INPUT, _VALUES, _VECTORS, _STATUS, _WORK, _DIAGONAL, _MORE_SCRATCH = range(7)
# Past this side LAPACK changes to a quicker algorithm, whose vectors have other signs.
_LARGEST_GENERATED = 25
# LAPACK's workspace for each row, without vectors: two blocks of reflections, and two lines.
_BLOCK = 66


def _choose(inputs: Sequence[TensorSpec], target: Target) -> str | None:
    side = real_sizes(inputs[0])[-1]
    if side <= _LARGEST_GENERATED:
        return "generated"
    is_workspace_countable = 3 * side * side <= np.iinfo(FORTRAN_INTEGER).max
    return "lapack" if target.calls_c and is_workspace_countable else None


@lru_cache(maxsize=256)
def _generated(has_vectors: bool, a: Operand, *, target: Target) -> LibraryCall:
    (*batch, _, n), dtype = a.shape, working_type(a.dtype, target)
    # The couplings take one place more than a row has, and so two rows.
    couplings, lines = Operand((*batch, 2, n), real_dtype(dtype)), Operand((*batch, 2, n), dtype)
    step = _Step(a, target, (couplings, lines, *[Operand(a.shape, dtype)] * has_vectors))
    kernel, side = step.kernel, step.side
    is_finite = step.read()
    reflections = Reflections(kernel, step.work, side, kernel.matrix(_MORE_SCRATCH + 1), shift=1)
    vectors = kernel.matrix(_MORE_SCRATCH + 2).transposed if has_vectors else None
    matrix = Tridiagonal(kernel, side, step.diagonal, Line(kernel.matrix(_MORE_SCRATCH)), vectors)
    _tridiagonalise(reflections, matrix)
    if vectors is not None:
        reflections.multiply_out(vectors, side)
    step.write(vectors, is_finite, matrix.diagonalise())
    part = kernel.finish(side * side * (side * (30 if has_vectors else 6) + 150))
    return LibraryCall((part,), tuple(batch), step.scratch)


def _tridiagonalise(reflections: Reflections, result: Tridiagonal) -> None:
    kernel, work, side = reflections.kernel, reflections.matrix, reflections.rows

    def column(k: Polynomial) -> None:
        tau = reflections.make(k)
        result.couplings[k + 1] = work.get(k + 1, k).real
        work.put(k + 1, k, tau.like(1))
        kernel.code.only_if(~tau.is_zero(), lambda: _reflect_both_sides(reflections, k, tau))

    def copy(i: Polynomial) -> None:
        result.diagonal[i] = work.get(i, i).real

    result.couplings[0] = constant(kernel.code, 0, work.dtype).real
    kernel.each(ZERO, side - 1, column)
    kernel.each(ZERO, side, copy)


def _reflect_both_sides(reflections: Reflections, k: Polynomial, tau: Element) -> None:
    """Subtract `v w' + w v'` from the lower triangle beyond k. The row below the taus holds w."""
    kernel, work, side = reflections.kernel, reflections.matrix, reflections.rows
    lines, zero, top = reflections.taus, tau.like(0), k + 1

    def start_w(i: Polynomial, along_v: Element) -> Element:
        def left(j: Polynomial, total: Element) -> Element:
            return total.plus(work.get(i, j).times(work.get(j, k)))

        def right(j: Polynomial, total: Element) -> Element:
            return total.plus(work.get(j, i).conjugate().times(work.get(j, k)))

        w = kernel.fold_element(i, side, kernel.fold_element(top, i, zero, left), right).times(tau)
        lines.put(1, i, w)
        return along_v.plus(w.conjugate().times(work.get(i, k)))

    excess = kernel.fold_element(top, side, zero, start_w).times(tau).scaled(0.5)

    def row(i: Polynomial) -> None:
        def update(j: Polynomial) -> None:
            rest = work.get(i, j).less_product(v, lines.get(1, j).conjugate())
            work.put(i, j, rest.less_product(w, work.get(j, k).conjugate()))

        v = work.get(i, k)
        w = lines.get(1, i).less_product(excess, v)
        lines.put(1, i, w)
        kernel.each(top, i + 1, update)

    kernel.each(top, side, row)


@lru_cache(maxsize=256)
def _by_lapack(has_vectors: bool, a: Operand, *, target: Target) -> LibraryCall:
    (*batch, _, n), dtype = a.shape, working_type(a.dtype, target)
    # With vectors LAPACK asks for 2 n^2 + 6 n + 1 numbers, and 5 n + 3 integers.
    room = (3, n, n) if has_vectors else (_BLOCK, n)
    types = (dtype, real_dtype(dtype)) if dtype.kind == "c" else (dtype,)
    spaces = [*(Operand(room, each) for each in types), Operand((6, n), FORTRAN_INTEGER)]
    info = Operand((*batch, 1, 1), FORTRAN_INTEGER)
    before, after = (_Step(a, target, (info, *spaces)) for _ in range(2))
    before.read()
    work, diagonal, *_ = before.scratch
    arguments = [
        *(b"V" if has_vectors else b"N", b"L", n, array(_WORK, work), n),
        array(_DIAGONAL, diagonal),
        *(x for i, s in enumerate(spaces, _MORE_SCRATCH + 1) for x in (Array(i, (0,)), s.shape)),
        array(_MORE_SCRATCH, info),
    ]
    solver = routine("heevd" if dtype.kind == "c" else "syevd", dtype, tuple(batch), *arguments)
    is_finite = read_hermitian_part(after.kernel, after.kernel.matrix(_INPUT), after.side)
    has_failed = Line(after.kernel.matrix(_MORE_SCRATCH))[0].differs(0)
    after.write(after.work if has_vectors else None, is_finite, has_failed)
    first, last = (each.kernel.finish(each.side * each.side * 8) for each in (before, after))
    return LibraryCall((first, solver, last), tuple(batch), before.scratch)


class _Step:
    """A kernel with a task for each matrix. The working matrix is in Fortran's order."""

    def __init__(self, a: Operand, target: Target, more_scratch: tuple[Operand, ...]) -> None:
        (*batch, _, side), dtype = a.shape, working_type(a.dtype, target)
        values, diagonal = (Operand((*batch, 1, side), real_dtype(t)) for t in (a.dtype, dtype))
        self.scratch = (Operand(a.shape, dtype), diagonal, *more_scratch)
        buffers = [a, values, a, Operand(tuple(batch), INT64), *self.scratch]
        self.kernel = kernel = MatrixKernel(buffers, tuple(batch))
        self.side = kernel.extent(side)
        self.work, self.diagonal = kernel.matrix(_WORK).transposed, Line(kernel.matrix(_DIAGONAL))

    def read(self) -> Number:
        """Copy the Hermitian part, and tell whether it is finite. If not, zeros stand in for it."""
        kernel, square = self.kernel, (self.side, self.side)
        is_finite = read_hermitian_part(kernel, kernel.matrix(_INPUT), self.side, self.work)
        zero = constant(kernel.code, 0, self.work.dtype)
        kernel.code.only_if(~is_finite, lambda: kernel.fill(self.work, square, lambda *_: zero))
        return is_finite

    def write(self, vectors: Matrix | None, is_finite: Number, has_failed: Number) -> None:
        """Store the results and the status."""
        kernel = self.kernel

        def copy(source: Matrix, buffer: int, rows: Polynomial) -> None:
            nan = constant(kernel.code, np.nan, source.dtype)
            shape, destination = (rows, self.side), kernel.matrix(buffer)
            kernel.fill(destination, shape, lambda i, j: source.get(i, j).where(is_finite, nan))

        copy(self.diagonal.matrix, _VALUES, ONE)
        if vectors is not None:
            copy(vectors, _VECTORS, self.side)
        kernel.code.store(_STATUS, kernel.position, has_failed.convert(INT64))


EIGH = LibraryOp(
    _choose,
    {
        "generated": partial(_generated, True),
        "generated_values": partial(_generated, False),
        "lapack": partial(_by_lapack, True),
        "lapack_values": partial(_by_lapack, False),
    },
    lambda _: np.linalg.LinAlgError("Eigenvalues did not converge"),
    for_one_output={0: {"generated": "generated_values", "lapack": "lapack_values"}},
)
