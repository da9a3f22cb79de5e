"""Reading the Hermitian part of a matrix, which is what `cholesky` and `eigh` factorise."""

from tensorplay.compiler.codegen.library.elements import Matrix
from tensorplay.compiler.codegen.library.writer import MatrixKernel
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial
from tensorplay.graph.dtypes import BOOL


def read_hermitian_part(
    kernel: MatrixKernel, source: Matrix, side: Polynomial, lower: Matrix | None = None
) -> Number:
    """Tell whether a matrix is finite, and fill the lower triangle of `lower` if that is given."""

    def visit(i: Polynomial, j: Polynomial, so_far: Number) -> Number:
        mean = source.get(i, j).scaled(0.5).plus(source.get(j, i).conjugate().scaled(0.5))
        if lower is not None:
            lower.put(i, j, mean)
        return so_far & mean.is_finite()

    def row(i: Polynomial, so_far: Number) -> Number:
        return kernel.fold(ZERO, i + 1, so_far, lambda j, now: visit(i, j, now))

    return kernel.fold(ZERO, side, kernel.code.literal(True, BOOL), row)
