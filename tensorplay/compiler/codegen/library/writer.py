"""Writing a library kernel over matrices of real or complex numbers."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from tensorplay.compiler.codegen.library.calls import KernelPart, Operand
from tensorplay.compiler.codegen.library.elements import Element, Matrix, Strip
from tensorplay.compiler.codegen.library.kernel import LibraryKernel
from tensorplay.compiler.codegen.writer import lanes_within
from tensorplay.compiler.frontend.symbols import Extent, Space
from tensorplay.compiler.kernel_ir.builder import LANE, Number
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, atom, polynomial, product
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import BOOL, FLOAT64, DType

# A shorter row is summed in scalars: its vectors would be mostly masked, and wait for fresh stores.
_SHORTEST_VECTOR_ROW = 24


class MatrixKernel(LibraryKernel):
    """A kernel with a task for each matrix of a batch, and for each block of some further axis."""

    def __init__(
        self,
        buffers: Sequence[Operand],
        batch: Space,
        blocks: tuple[Extent, int] = (1, 1),
        repeats: int = 1,
    ) -> None:
        """With `repeats`, the further axis is so many times as long."""
        super().__init__(buffers)
        self._buffers = buffers
        self._batch, (length, block) = [self.extent(e) for e in batch], blocks
        self._grid = ((product(self._batch), 1), (self.extent(length) * repeats, block))
        count = self.code.quotient(self._grid[1][0] + (block - 1), block)
        # The task's flat position in the batch, and where its block starts.
        self.position, number = self.code.divided(self._task.index, count)
        self.block_start = number * block

    def matrix(self, buffer: int) -> Matrix:
        """The task's matrix in a buffer, whose batch axes broadcast to the kernel's."""
        (*own, rows, columns), dtype = self._buffers[buffer]
        rest, position, stride = self.position, ZERO, self.extent(rows) * self.extent(columns)
        for extent, whole in zip(own[::-1], self._batch[::-1], strict=False):
            outer = self.code.quotient(rest, whole)
            if extent != 1:
                position, stride = position + (rest - outer * whole) * stride, stride * whole
            rest = outer
        return Matrix(self.code, buffer, position, (self.extent(columns), ONE), dtype)

    def packed_strip(self, rows: int, lanes: int, dtype: DType) -> Strip:
        """An array of the task's own, with a vector for each row. Its rows share no cache set."""
        array = self.code.array(rows * lanes, dtype)
        return Strip(Matrix(self.code, array, ZERO, (polynomial(lanes), ONE), dtype), ZERO, lanes)

    def fill(
        self,
        matrix: Matrix,
        shape: tuple[Polynomial, Polynomial],
        element: Callable[[Polynomial, Polynomial], Element],
    ) -> None:
        """Store `element(i, j)` at each place."""
        rows, columns = shape
        self.each(
            ZERO,
            rows,
            lambda i: self.each(ZERO, columns, lambda j: matrix.put(i, j, element(i, j))),
        )

    def is_finite(self, matrix: Matrix, rows: Polynomial, columns: Polynomial) -> Number:
        """Whether every element is."""

        def row(i: Polynomial, so_far: Number) -> Number:
            return self.fold(
                ZERO, columns, so_far, lambda j, now: now & matrix.get(i, j).is_finite()
            )

        return self.fold(ZERO, rows, self.code.literal(True, BOOL), row)

    def each(self, start: Polynomial, stop: Polynomial, act: Callable[[Polynomial], None]) -> None:
        """`act(i)` for each i in a range."""
        self.code.loop(start, stop, 1, (), lambda i, _: act(i))

    def fold(
        self,
        start: Polynomial,
        stop: Polynomial,
        initial: Number,
        step: Callable[[Polynomial, Number], Number],
    ) -> Number:
        """The last of `value = step(i, value)` over a range."""
        return self.code.loop(start, stop, 1, [initial], lambda i, now: [step(i, now[0])])[0]

    def fold_element(
        self,
        start: Polynomial,
        stop: Polynomial,
        initial: Element,
        step: Callable[[Polynomial, Element], Element],
    ) -> Element:
        """`fold`, of a number that may be complex."""
        parts = self.code.loop(
            start, stop, 1, initial.parts, lambda i, now: step(i, Element(tuple(now))).parts
        )
        return Element(tuple(parts))

    def less_products(
        self,
        total: Element,
        start: Polynomial,
        stop: Polynomial,
        term: Callable[[Polynomial, int, Number | None], Element],
        lanes: int,
    ) -> Element:
        """A real `total` less the sum of `term(index, lanes, mask)` over a range, in vectors."""
        code = self.code

        def add(first: Polynomial, now: Sequence[Number], is_partial: bool) -> list[Number]:
            mask = code.first_lanes(stop - first, lanes) if is_partial else None
            products = term(first + atom(LANE), lanes, mask).real
            return [now[0] + (products if mask is None else mask.select(products, 0))]

        whole = start + code.quotient(stop - start, lanes) * lanes
        sums: Sequence[Number] = [total.real.like(0).splat(lanes)]
        sums = code.loop(start, whole, lanes, sums, functools.partial(add, is_partial=False))
        (added,) = code.loop(whole, stop, lanes, sums, functools.partial(add, is_partial=True))
        return Element((total.real - added.sum_of_lanes(),))

    def finish(self, cost_per_matrix: Polynomial) -> KernelPart:
        """The kernel, with the symbols that it takes."""
        return self._kernel_part(product(self._batch) * cost_per_matrix)


def working_type(dtype: DType, target: Target) -> DType:
    """Factorisations work in double precision if the device has it, as NumPy's do."""
    return np.promote_types(dtype, FLOAT64) if target.has_float64 else dtype


def lanes_along(extent: Extent, dtype: DType, target: Target) -> int:
    """How many elements of a row to take at once. Complex numbers are taken singly."""
    return (
        1 if dtype.kind == "c" else lanes_within(2 * target.vector_bytes // dtype.itemsize, extent)
    )


def lanes_for_sums(extent: Extent, dtype: DType, target: Target) -> int:
    """`lanes_along`, for sums over parts of a row."""
    is_short = isinstance(extent, int) and extent < _SHORTEST_VECTOR_ROW
    return 1 if is_short else lanes_along(extent, dtype, target)
