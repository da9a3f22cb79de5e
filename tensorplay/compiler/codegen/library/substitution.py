"""Forward and back substitution, for triangular systems and for the factorisations.

A tiled kernel keeps a strip of columns in an array of its own, and several rows of that in
registers, as a matrix product does.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tensorplay.compiler.codegen.library.calls import KernelPart, Operand, RoutinePart, real_sizes
from tensorplay.compiler.codegen.library.elements import Element, Matrix, Strip
from tensorplay.compiler.codegen.library.fortran import Array, routine
from tensorplay.compiler.codegen.library.writer import MatrixKernel, lanes_along, lanes_for_sums
from tensorplay.compiler.frontend.symbols import Extent
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import DType
from tensorplay.graph.shapes import TensorSpec

# Two vectors for each of these rows are enough sums to keep the multipliers busy.
TILE_HEIGHT = 4
# Up to this side, tiles would cost more in edges and in time to compile than they save.
LARGEST_WITHOUT_TILES = 16
# The rows of a packed strip whose side only a run can tell.
MOST_PACKED_ROWS = 2048


def has_tiles(dtype: DType, target: Target) -> bool:
    """Whether there are tiled kernels for a type."""
    return target.has_vectors and dtype.kind == "f"


def is_regular(inputs: Sequence[TensorSpec]) -> bool:
    """Whether a routine can step evenly through the first input's batch, or stay at one matrix."""
    batches = [real_sizes(x)[:-2] for x in inputs]
    return math.prod(batches[0]) in (1, math.prod(np.broadcast_shapes(*batches)))


def packed_rows(side: Extent) -> int:
    """How many rows a packed strip needs."""
    return side if isinstance(side, int) else MOST_PACKED_ROWS


@dataclass(frozen=True)
class Triangle:
    """One triangle of a matrix. The other is never read."""

    matrix: Matrix
    side: Polynomial
    is_lower: bool
    has_unit_diagonal: bool

    @property
    def transposed(self) -> "Triangle":
        """A view of the same elements."""
        return replace(self, matrix=self.matrix.transposed, is_lower=not self.is_lower)

    def row(self, count: Polynomial) -> Polynomial:
        """The row that is solved after so many others."""
        return count if self.is_lower else self.side - 1 - count

    def divided(self, rest: Element, row: Polynomial) -> Element:
        """`rest` over an element of the diagonal."""
        return rest if self.has_unit_diagonal else rest.over(self.matrix.get(row, row))


def each_tile(
    kernel: MatrixKernel,
    start: Polynomial,
    stop: Polynomial,
    height: int,
    act: Callable[[Sequence[Polynomial]], None],
) -> None:
    """`act(rows)` on `height` rows of a range at a time, and then on each that is left."""
    whole = start
    if height > 1:
        whole += kernel.code.quotient(stop - start, height) * height
        kernel.code.loop(start, whole, height, (), lambda i, _: act([i + k for k in range(height)]))
    kernel.each(whole, stop, lambda i: act([i]))


def less_known_rows(
    kernel: MatrixKernel,
    triangle: Triangle,
    known: Strip,
    count: Polynomial,
    rights: dict[Polynomial, Element],
) -> list[Element]:
    """The right sides of some rows, less the terms in the first `count` rows that were solved."""
    width = len(next(iter(rights.values())).parts)

    def elements(parts: Sequence[Number]) -> list[Element]:
        return [Element(tuple(parts[i : i + width])) for i in range(0, len(parts), width)]

    def step(solved: Polynomial, now: Sequence[Number]) -> list[Number]:
        k = triangle.row(solved)
        row, pairs = known.get(k), zip(rights, elements(now), strict=True)
        rests = (rest.less_product(triangle.matrix.get(i, k), row) for i, rest in pairs)
        return [part for rest in rests for part in rest.parts]

    initial = [part.splat(known.lanes) for right in rights.values() for part in right.parts]
    return elements(kernel.code.loop(ZERO, count, 1, initial, step))


def substitute(
    kernel: MatrixKernel,
    triangle: Triangle,
    right: Callable[[Polynomial], Element],
    solution: Strip,
    height: int,
) -> None:
    """Solve for a strip of columns, `height` rows at a time."""

    def tile(counts: Sequence[Polynomial]) -> None:
        rights = {i: right(i) for i in map(triangle.row, counts)}
        rests = less_known_rows(kernel, triangle, solution, counts[0], rights)
        solved: dict[Polynomial, Element] = {}
        for i, start in zip(rights, rests, strict=True):
            rest = start
            for k, known in solved.items():
                rest = rest.less_product(triangle.matrix.get(i, k), known)
            solved[i] = triangle.divided(rest, i)
            solution.put(i, solved[i])

    each_tile(kernel, ZERO, triangle.side, height, tile)


def trsm(
    triangle: Triangle, matrices: Array, solutions: Array, solution: Operand, is_in_c_order: bool
) -> RoutinePart:
    """BLAS's substitution in place. To Fortran the unknowns are on the left of the triangle."""
    *batch, side, columns = solution.shape
    half = b"U" if triangle.is_lower == is_in_c_order else b"L"
    diagonal = b"U" if triangle.has_unit_diagonal else b"N"
    letters = (b"R", half, b"N" if is_in_c_order else b"T", diagonal)
    arguments = (*letters, columns, side, matrices, side, solutions, columns)
    return routine("trsm", solution.dtype, tuple(batch), *arguments)


class Systems:
    """A kernel whose tasks each have one system, and one vector of its columns.

    Vectors run across the right sides, or with only one, along the triangle's rows.
    """

    def __init__(
        self, buffers: Sequence[Operand], solution: Operand, target: Target, is_tiled: bool
    ) -> None:
        """`solution` has the shape of the unknowns, and the type in which they are found."""
        (*batch, side, width), dtype = solution
        self.lanes = lanes = lanes_along(width, dtype, target)
        self.kernel = kernel = MatrixKernel(buffers, tuple(batch), (width, lanes))
        self.side, self._width = kernel.extent(side), kernel.extent(width)
        is_whole = lanes == 1 or (isinstance(width, int) and width % lanes == 0)
        remaining = self._width - kernel.block_start
        self._mask = None if is_whole else kernel.code.first_lanes(remaining, lanes)
        self._along_rows = lanes_for_sums(side, dtype, target) if width == 1 else 1
        self._height = TILE_HEIGHT if is_tiled else 1
        is_packed = is_tiled and lanes > 1
        self.packed = kernel.packed_strip(packed_rows(side), lanes, dtype) if is_packed else None

    def strip(self, buffer: int) -> Strip:
        """The task's columns of a matrix."""
        return Strip(self.kernel.matrix(buffer), self.kernel.block_start, self.lanes, self._mask)

    def copy(self, source: Callable[[Polynomial], Element], destination: Strip) -> None:
        """Store `source(i)` in each row."""
        self.kernel.each(ZERO, self.side, lambda i: destination.put(i, source(i)))

    def solve(
        self, triangle: Triangle, right: Callable[[Polynomial], Element], solution: Strip
    ) -> None:
        """Store the solution of `triangle @ solution = right`."""
        matrix = triangle.matrix
        if self._along_rows == 1 or matrix.steps[1] != ONE:
            substitute(self.kernel, triangle, right, solution, self._height)
            return

        def row(count: Polynomial) -> None:
            def term(k: Polynomial, lanes: int, mask: Number | None) -> Element:
                known = solution.matrix.get(k, ZERO, lanes, mask)
                return matrix.get(i, k, lanes, mask).times(known)

            i = triangle.row(count)
            start, stop = (ZERO, i) if triangle.is_lower else (i + 1, self.side)
            rest = self.kernel.less_products(right(i), start, stop, term, self._along_rows)
            solution.put(i, triangle.divided(rest, i))

        self.kernel.each(ZERO, self.side, row)

    def write_status(self, buffer: int, status: Callable[[], Number]) -> None:
        """Let each system's first task store its status."""
        kernel, code = self.kernel, self.kernel.code
        is_first = code.evaluate(kernel.block_start).equals(0)
        code.only_if(is_first, lambda: code.store(buffer, kernel.position, status()))

    def finish(self, cost_per_element: Polynomial | int) -> KernelPart:
        """The kernel."""
        return self.kernel.finish(self.side * self._width * cost_per_element)
