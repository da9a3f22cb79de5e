"""The LU factors as SciPy gives them, and the permutation that their pivots stand for."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from tensorplay.compiler.codegen.library.calls import (
    MOST_SERIAL_STEPS,
    LibraryCall,
    LibraryOp,
    Operand,
    real_sizes,
)
from tensorplay.compiler.codegen.library.elements import Line
from tensorplay.compiler.codegen.library.lu import (
    ALGORITHMS,
    choose_factorisation,
    factorisation,
    factors_in,
)
from tensorplay.compiler.codegen.library.writer import MatrixKernel
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.shapes import TensorSpec


@lru_cache(maxsize=256)
def _lu_factor(algorithm: str, a: Operand, *, target: Target) -> LibraryCall:
    (*batch, _, n), lu = a.shape, factorisation(algorithm, a, target)
    buffers = [*lu.results, a, Operand((*batch, 1, n), np.dtype("int32"))]
    kernel = MatrixKernel(buffers, tuple(batch))
    factors, side = factors_in(kernel, algorithm), kernel.extent(n)
    pivots = Line(kernel.matrix(len(buffers) - 1))
    kernel.fill(kernel.matrix(len(buffers) - 2), (side, side), factors.matrix.get)

    def follow(k: Polynomial, place: Number) -> Number:
        """A row that is yet to be chosen moves only when it is in the way of another."""
        return place.equals(kernel.code.evaluate(k)).select(pivots[k].convert(INT64), place)

    def record(j: Polynomial) -> None:
        pivots[j] = kernel.fold(ZERO, j, factors.order[j], follow)

    kernel.each(ZERO, side, record)
    return LibraryCall((kernel.finish(side * side * 4),), preparation=lu)


@lru_cache(maxsize=256)
def _pivot_order(given: Operand, *, target: Target, inverse: bool) -> LibraryCall:
    *batch, n = given.shape
    buffers = [Operand((*batch, 1, n), dtype) for dtype in (given.dtype, INT64)]
    kernel = MatrixKernel(buffers, tuple(batch))
    pivots, order, side = Line(kernel.matrix(0)), Line(kernel.matrix(1)), kernel.extent(n)

    def number(i: Polynomial) -> None:
        order[i] = kernel.code.evaluate(i)

    def exchange(count: Polynomial) -> None:
        j = side - 1 - count if inverse else count
        other = pivots[j].convert(INT64)
        # Clamped, so that no graph makes the kernel leave its buffers.
        order.swap(j, kernel.code.smaller((other < 0).select(0, other).index, side - 1))

    kernel.each(ZERO, side, number)
    kernel.each(ZERO, side, exchange)
    return LibraryCall((kernel.finish(side * 16),))


def _choose_order(inputs: Sequence[TensorSpec], target: Target, inverse: bool) -> str | None:
    is_short = real_sizes(inputs[0])[-1] <= MOST_SERIAL_STEPS
    return "generated" if target.has_vectors or is_short else None


LU_FACTOR = LibraryOp(
    choose_factorisation, {name: partial(_lu_factor, name) for name in ALGORITHMS}
)
PIVOT_ORDER = LibraryOp(_choose_order, {"generated": _pivot_order})
