"""The QR factorisation of a square or tall matrix, by Householder reflections. It cannot fail."""

from collections.abc import Sequence
from functools import lru_cache

from tensorplay.compiler.codegen.library.calls import LibraryCall, LibraryOp, Operand, real_sizes
from tensorplay.compiler.codegen.library.elements import Matrix, constant
from tensorplay.compiler.codegen.library.fortran import FORTRAN_INTEGER, array, routine
from tensorplay.compiler.codegen.library.householder import Reflections
from tensorplay.compiler.codegen.library.writer import MatrixKernel, working_type
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.shapes import TensorSpec

_INPUT, _Q, _R, _WORK, _TAUS, _SPARE, _INFO = range(7)
# Past these values of rows * columns ** 2 LAPACK is quicker: called directly, or on the host.
_LARGEST_BESIDE_LAPACK, _LARGEST_BESIDE_HOST = 16**3, 32**3
# LAPACK's workspace for each column: twice its usual block of reflections.
_BLOCK = 64


def _choose(inputs: Sequence[TensorSpec], target: Target) -> str | None:
    rows, columns = real_sizes(inputs[0])[-2:]
    if target.calls_c:
        return "generated" if rows * columns**2 <= _LARGEST_BESIDE_LAPACK else "lapack"
    return "generated" if rows * columns**2 <= _LARGEST_BESIDE_HOST else None


@lru_cache(maxsize=256)
def _generated(a: Operand, *, target: Target) -> LibraryCall:
    wide = Operand(a.shape, working_type(a.dtype, target))
    step = _Step(a, target, () if wide == a else (wide,))
    kernel, (rows, columns) = step.kernel, step.shape
    reflections = Reflections(kernel, step.work, rows, kernel.matrix(_TAUS), shift=0)

    def column(k: Polynomial) -> None:
        reflections.apply(k, reflections.make(k).conjugate(), step.work, k + 1, columns)

    step.read()
    kernel.each(ZERO, columns, column)
    step.write_r()
    q = kernel.matrix(_Q if wide == a else _SPARE)
    reflections.multiply_out(q, columns)
    if wide != a:
        step.write_q(q)
    return LibraryCall((kernel.finish(rows * columns * (columns + 8) * 12),), None, step.scratch)


@lru_cache(maxsize=256)
def _by_lapack(a: Operand, *, target: Target) -> LibraryCall:
    (*_, rows, columns), batch, dtype = a.shape, a.shape[:-2], working_type(a.dtype, target)
    spare, info = Operand((columns, _BLOCK), dtype), Operand((1, 1), FORTRAN_INTEGER)
    steps = before, between, after = [_Step(a, target, (spare, info)) for _ in range(3)]
    before.read()
    between.write_r()
    after.write_q(after.work)
    work, taus, *_ = before.scratch
    shared = (array(_WORK, work), rows, array(_TAUS, taus), array(_SPARE, spare), spare.shape)
    arguments = (*shared, array(_INFO, info))
    geqrf = routine("geqrf", dtype, batch, rows, columns, *arguments)
    family = "ungqr" if dtype.kind == "c" else "orgqr"
    orgqr = routine(family, dtype, batch, rows, columns, columns, *arguments)
    first, second, last = (x.kernel.finish(x.shape[0] * x.shape[1] * 8) for x in steps)
    return LibraryCall((first, geqrf, second, orgqr, last), None, before.scratch)


class _Step:
    """A kernel with a task for each matrix. The working matrix is in Fortran's order."""

    def __init__(self, a: Operand, target: Target, more_scratch: tuple[Operand, ...]) -> None:
        (*batch, rows, columns), dtype = a.shape, working_type(a.dtype, target)
        work, taus = Operand((*batch, columns, rows), dtype), Operand((*batch, 1, columns), dtype)
        self.scratch = (work, taus, *more_scratch)
        r = Operand((*batch, columns, columns), a.dtype)
        self.kernel = kernel = MatrixKernel([a, a, r, *self.scratch], tuple(batch))
        self.shape = kernel.extent(rows), kernel.extent(columns)
        self.work = kernel.matrix(_WORK).transposed

    def read(self) -> None:
        """Copy the input."""
        self.kernel.fill(self.work, self.shape, self.kernel.matrix(_INPUT).get)

    def write_r(self) -> None:
        """Store the upper triangle of the working matrix."""
        kernel, columns = self.kernel, self.shape[1]
        r, zero = kernel.matrix(_R), constant(kernel.code, 0, self.work.dtype)

        def row(i: Polynomial) -> None:
            kernel.each(ZERO, i, lambda j: r.put(i, j, zero))
            kernel.each(i, columns, lambda j: r.put(i, j, self.work.get(i, j)))

        kernel.each(ZERO, columns, row)

    def write_q(self, q: Matrix) -> None:
        """Store Q."""
        self.kernel.fill(self.kernel.matrix(_Q), self.shape, q.get)


QR = LibraryOp(_choose, {"generated": _generated, "lapack": _by_lapack})
