"""Solving triangular systems by substitution. Only the named triangle is read.

A system's status is the number, from 1, of the first 0 on its diagonal.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from tensorplay.compiler.codegen.library.calls import LibraryCall, LibraryOp, Operand, real_sizes
from tensorplay.compiler.codegen.library.elements import Element
from tensorplay.compiler.codegen.library.fortran import array
from tensorplay.compiler.codegen.library.substitution import (
    LARGEST_WITHOUT_TILES,
    MOST_PACKED_ROWS,
    Systems,
    Triangle,
    has_tiles,
    is_regular,
    trsm,
)
from tensorplay.compiler.codegen.library.writer import MatrixKernel
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial
from tensorplay.compiler.target import Target
from tensorplay.compiler.tensor_ir.emitter import broadcast
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.shapes import TensorSpec

_TRIANGLE, _RIGHT, _SOLUTION, _STATUS = range(4)
# Past this side BLAS is quicker than a kernel that has no vectors.
_LARGEST_BESIDE_BLAS = 32
# A work-item that has no vectors takes a whole column, and past this side the host is quicker.
_LARGEST_IN_SCALARS = 256


def _choose(inputs: Sequence[TensorSpec], target: Target, **_: object) -> str | None:
    side, columns = real_sizes(inputs[1])[-2:]
    has_vectors = has_tiles(inputs[0].dtype, target)
    if has_vectors and (columns == 1 or side <= LARGEST_WITHOUT_TILES):
        return "generated"
    if has_vectors and side <= MOST_PACKED_ROWS:
        return "tiled"
    if target.calls_c:
        return "blas" if side > _LARGEST_BESIDE_BLAS and is_regular(inputs) else "generated"
    return "generated" if has_vectors or side <= _LARGEST_IN_SCALARS else None


@lru_cache(maxsize=256)
def _call(
    algorithm: str,
    a: Operand,
    b: Operand,
    *,
    target: Target,
    lower: bool,
    unit_diagonal: bool,
    on_error: str,
) -> LibraryCall:
    batch = broadcast(a.shape[:-2], b.shape[:-2])
    result = Operand((*batch, *b.shape[-2:]), a.dtype)
    status = batch if on_error == "raise" and not unit_diagonal else None
    buffers = [a, b, result, *([] if status is None else [Operand(status, INT64)])]
    systems = Systems(buffers, result, target, algorithm == "tiled")
    triangle = Triangle(systems.kernel.matrix(_TRIANGLE), systems.side, lower, unit_diagonal)
    given, solution = systems.strip(_RIGHT), systems.strip(_SOLUTION)
    first_zero = partial(_first_zero, systems.kernel, triangle)
    is_singular = first_zero().differs(0) if on_error == "nan" and not unit_diagonal else None

    def right(i: Polynomial) -> Element:
        return given.get(i) if is_singular is None else given.get(i).spoiled_if(is_singular)

    if status is not None:
        systems.write_status(_STATUS, first_zero)
    if algorithm == "blas":
        systems.copy(right, solution)
        routine = trsm(triangle, array(_TRIANGLE, a), array(_SOLUTION, result), result, True)
        return LibraryCall((systems.finish(4), routine), status)
    systems.solve(triangle, right, systems.packed or solution)
    if systems.packed:
        systems.copy(systems.packed.get, solution)
    return LibraryCall((systems.finish(systems.side + 8),), status)


def _first_zero(kernel: MatrixKernel, triangle: Triangle) -> Number:
    def visit(i: Polynomial, status: Number) -> Number:
        is_first_zero = triangle.matrix.get(i, i).is_zero() & status.equals(0)
        return is_first_zero.select(kernel.code.evaluate(i + 1), status)

    return kernel.fold(ZERO, triangle.side, kernel.code.literal(0), visit)


SOLVE_TRIANGULAR = LibraryOp(
    _choose,
    {name: partial(_call, name) for name in ("generated", "tiled", "blas")},
    lambda status: np.linalg.LinAlgError(
        f"singular matrix: resolution failed at diagonal {status - 1}"
    ),
)
