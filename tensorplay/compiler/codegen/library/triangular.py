"""Solving triangular systems by substitution. Only the named triangle is read.

A system's status is the number, from 1, of the first 0 on its diagonal.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial, reduce

import numpy as np

from tensorplay.compiler.codegen.library.calls import (
    KernelPart,
    LibraryCall,
    LibraryOp,
    Operand,
    RoutinePart,
)
from tensorplay.compiler.codegen.library.writer import (
    Element,
    Matrix,
    MatrixKernel,
    lanes_along,
    lanes_for_sums,
)
from tensorplay.compiler.kernel_ir.builder import LANE, Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, atom
from tensorplay.compiler.target import Target
from tensorplay.compiler.tensor_ir.emitter import broadcast
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.shapes import TensorSpec

_TRIANGLE, _RIGHT, _SOLUTION, _STATUS = range(4)
# Past this side the blocks of BLAS are quicker, where there are several right sides.
_LARGEST_BESIDE_BLAS = 32
# A work-item that has no vectors takes a whole column, and past this side the host is quicker.
_LARGEST_IN_SCALARS = 256
_BLAS_LETTERS = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


def _choose(inputs: Sequence[TensorSpec], target: Target, **_: object) -> str | None:
    (*own, side, _), (*others, _, columns) = (np.array(x.shape, int).tolist() for x in inputs)
    is_real = inputs[0].dtype.kind == "f"
    if not target.calls_c:
        is_quick = (target.has_vectors and is_real) or side <= _LARGEST_IN_SCALARS
        return "generated" if is_quick else None
    # The routine steps evenly through the batch, or stays at one triangle.
    is_regular = math.prod(own) in (1, math.prod(np.broadcast_shapes(own, others)))
    is_large = side > _LARGEST_BESIDE_BLAS and (columns > 1 or not is_real)
    return "blas" if is_large and is_regular else "generated"


@lru_cache(maxsize=256)
def _generated(
    a: Operand, b: Operand, *, target: Target, lower: bool, unit_diagonal: bool
) -> LibraryCall:
    """Vectors run across the right sides, or with only one, along the triangle's rows."""
    work = _Systems(a, b, target, unit_diagonal)
    kernel, side, triangle, solution = work.kernel, work.side, work.triangle, work.solution
    along_rows = lanes_for_sums(a.shape[-1], a.dtype, target) if b.shape[-1] == 1 else 1

    def term(i: Polynomial, j: Polynomial, lanes: int, mask: Number | None) -> Element:
        known = work.get(solution, j) if along_rows == 1 else solution.get(j, ZERO, lanes, mask)
        return triangle.get(i, j, lanes, mask).times(known)

    def row(count: Polynomial) -> None:
        i = count if lower else side - 1 - count
        start, stop = (ZERO, i) if lower else (i + 1, side)
        rest = kernel.less_products(
            work.get(work.right, i), start, stop, partial(term, i), along_rows
        )
        work.put(i, rest if unit_diagonal else rest.over(triangle.get(i, i)))

    kernel.each(ZERO, side, row)
    return LibraryCall((work.finish(side + 8),), work.status)


@lru_cache(maxsize=256)
def _by_blas(
    a: Operand, b: Operand, *, target: Target, lower: bool, unit_diagonal: bool
) -> LibraryCall:
    work = _Systems(a, b, target, unit_diagonal)
    work.kernel.each(ZERO, work.side, lambda i: work.put(i, work.get(work.right, i)))
    is_shared = all(extent == 1 for extent in a.shape[:-2])
    flags = [(int(flag),) for flag in (not is_shared, lower, unit_diagonal)]
    sizes = (work.batch, a.shape[-1:], b.shape[-1:], *flags)
    routine = RoutinePart(f"{_BLAS_LETTERS[a.dtype.name]}trsm", (_TRIANGLE, _SOLUTION), sizes)
    return LibraryCall((work.finish(4), routine), work.status)


class _Systems:
    """A kernel whose tasks each have one system, and one vector of its columns."""

    def __init__(self, a: Operand, b: Operand, target: Target, unit_diagonal: bool) -> None:
        self.batch = broadcast(a.shape[:-2], b.shape[:-2])
        self.status = None if unit_diagonal else self.batch
        buffers = [a, b, Operand((*self.batch, *b.shape[-2:]), a.dtype)]
        buffers += [] if self.status is None else [Operand(self.status, INT64)]
        width = b.shape[-1]
        self._lanes = lanes = lanes_along(width, a.dtype, target)
        self.kernel = kernel = MatrixKernel(buffers, self.batch, (width, lanes))
        self.side, self._width = kernel.extent(a.shape[-1]), kernel.extent(width)
        self.triangle, self.right, self.solution = map(
            kernel.matrix, (_TRIANGLE, _RIGHT, _SOLUTION)
        )
        self._columns = kernel.block_start + (atom(LANE) if lanes > 1 else ZERO)
        is_whole = lanes == 1 or (isinstance(width, int) and width % lanes == 0)
        remaining = self._width - kernel.block_start
        self._mask = None if is_whole else kernel.code.first_lanes(remaining, lanes)

    def get(self, matrix: Matrix, row: Polynomial) -> Element:
        """The task's columns of one row."""
        return matrix.get(row, self._columns, self._lanes, self._mask)

    def put(self, row: Polynomial, value: Element) -> None:
        """Store them in the solution."""
        self.solution.put(row, self._columns, value, self._lanes, self._mask)

    def finish(self, cost_per_element: Polynomial | int) -> KernelPart:
        """The kernel, in which each system's first task also writes its status."""
        code = self.kernel.code
        if self.status is not None:
            code.only_if(code.evaluate(self.kernel.block_start).equals(0), self._write_status)
        return self.kernel.finish(self.side * self._width * cost_per_element)

    def _write_status(self) -> None:
        kernel, code = self.kernel, self.kernel.code

        def visit(i: Polynomial, status: Number) -> Number:
            tests = (part.equals(0) for part in self.triangle.get(i, i).parts)
            is_first_zero = reduce(Number.__and__, tests, status.equals(0))
            return is_first_zero.select(code.evaluate(i + 1), status)

        code.store(_STATUS, kernel.position, kernel.fold(ZERO, self.side, code.literal(0), visit))


SOLVE_TRIANGULAR = LibraryOp(
    _choose,
    {"generated": _generated, "blas": _by_blas},
    lambda status: np.linalg.LinAlgError(
        f"singular matrix: resolution failed at diagonal {status - 1}"
    ),
)
