"""The singular value decomposition, by the routine that NumPy calls, so the vectors are NumPy's.

A matrix that is not finite gives NaN. One whose iteration does not converge has 1 as its status.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from tensorplay.compiler.codegen.library.calls import (
    KernelPart,
    LibraryCall,
    LibraryOp,
    Operand,
    real_sizes,
)
from tensorplay.compiler.codegen.library.elements import Line, Matrix, constant
from tensorplay.compiler.codegen.library.fortran import FORTRAN_INTEGER, Array, array, routine
from tensorplay.compiler.codegen.library.writer import MatrixKernel, working_type
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import INT64, real_dtype
from tensorplay.graph.shapes import TensorSpec

# LAPACK's own matrices, from `_WORK` on, are in Fortran's order and in the working type.
_INPUT, _U, _VALUES, _VH, _STATUS, _WORK, _OWN_VALUES, _OWN_U, _OWN_VH, _INFO, _SPACES = range(11)


def _choose(inputs: Sequence[TensorSpec], target: Target) -> str | None:
    """The name tells whether the matrix is tall, and the workspace without vectors and with them.

    Those lengths are given as powers of two, so that one plan serves many sizes.
    """
    rows, columns = real_sizes(inputs[0])[-2:]
    rank, longer = sorted((rows, columns))
    # Each covers both of a complex matrix's workspaces, and blocks of 32 reflections.
    small, large = ((longer + rank * (200 + more)).bit_length() for more in (0, 6 * rank))
    fits = target.calls_c and 2**large <= np.iinfo(FORTRAN_INTEGER).max
    return f"lapack {int(rank == columns)} {small} {large}" if fits else None


@lru_cache(maxsize=256)
def _by_lapack(
    has_vectors: bool, a: Operand, is_tall: int, small: int, large: int, *, target: Target
) -> LibraryCall:
    batch, (rows, columns), wide = a.shape[:-2], a.shape[-2:], working_type(a.dtype, target)
    rank, room = columns if is_tall else rows, 2 ** (large if has_vectors else small)
    outputs = [
        Operand((*batch, rows, rank), a.dtype),
        Operand((*batch, 1, rank), real_dtype(a.dtype)),
        Operand((*batch, rank, columns), a.dtype),
    ]
    matrices = (
        Operand((*batch, columns, rows), wide),
        Operand((*batch, 1, rank), real_dtype(wide)),
        Operand((*batch, rank, rows) if has_vectors else (1, 1), wide),
        Operand((*batch, columns, rank) if has_vectors else (1, 1), wide),
        Operand((*batch, 1, 1), FORTRAN_INTEGER),
    )
    types = dict.fromkeys((wide, real_dtype(wide)))
    spaces = (*(Operand((room,), t) for t in types), Operand((8, rank), FORTRAN_INTEGER))
    buffers = [a, *outputs, Operand(batch, INT64), *matrices, *spaces]
    work, values, u, vh, info = (array(i, each) for i, each in enumerate(matrices, _WORK))
    space, *more = (Array(i, (0,)) for i in range(_SPACES, len(buffers)))
    gesdd = routine(
        "gesdd",
        wide,
        batch,
        *(b"S" if has_vectors else b"N", rows, columns, work, rows, values),
        *(u, rows, vh, rank, space, room, *more, info),
    )
    parts = (_reading(buffers), gesdd, _writing(buffers, has_vectors))
    return LibraryCall(parts, batch, (*matrices, *spaces))


def _reading(buffers: Sequence[Operand]) -> KernelPart:
    """Zeros stand in for a matrix that is not finite, on which LAPACK may hang."""
    kernel = MatrixKernel(buffers, buffers[_INPUT].shape[:-2])
    rows, columns = map(kernel.extent, buffers[_INPUT].shape[-2:])
    given = kernel.matrix(_INPUT)
    is_finite, zero = kernel.is_finite(given, rows, columns), constant(kernel.code, 0, given.dtype)
    work = kernel.matrix(_WORK).transposed
    kernel.fill(work, (rows, columns), lambda i, j: given.get(i, j).where(is_finite, zero))
    return kernel.finish(rows * columns * 8)


def _writing(buffers: Sequence[Operand], has_vectors: bool) -> KernelPart:
    kernel = MatrixKernel(buffers, buffers[_INPUT].shape[:-2])
    rows, columns = map(kernel.extent, buffers[_INPUT].shape[-2:])
    is_finite = kernel.is_finite(kernel.matrix(_INPUT), rows, columns)

    def copy(source: Matrix, buffer: int) -> None:
        height, width = map(kernel.extent, buffers[buffer].shape[-2:])
        nan, destination = constant(kernel.code, np.nan, source.dtype), kernel.matrix(buffer)
        kernel.fill(
            destination, (height, width), lambda i, j: source.get(i, j).where(is_finite, nan)
        )

    copy(kernel.matrix(_OWN_VALUES), _VALUES)
    if has_vectors:
        copy(kernel.matrix(_OWN_U).transposed, _U)
        copy(kernel.matrix(_OWN_VH).transposed, _VH)
    has_failed = Line(kernel.matrix(_INFO))[0].differs(0)
    kernel.code.store(_STATUS, kernel.position, has_failed.convert(INT64))
    return kernel.finish(rows * columns * 8)


SVD = LibraryOp(
    _choose,
    {"lapack": partial(_by_lapack, True), "lapack_values": partial(_by_lapack, False)},
    lambda _: np.linalg.LinAlgError("SVD did not converge"),
    for_one_output={1: {"lapack": "lapack_values"}},
)
