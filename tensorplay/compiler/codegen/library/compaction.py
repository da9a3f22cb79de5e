"""The positions at which each line of a mask holds.

One kernel counts them in each part of a line. Then every part knows where its own go.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

from tensorplay.compiler.codegen.library.calls import (
    KernelPart,
    LibraryCall,
    LibraryOp,
    Operand,
    real_sizes,
)
from tensorplay.compiler.codegen.library.grid import GridKernel, along_lanes, parts_on_gpus
from tensorplay.compiler.frontend.symbols import Extent
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import Polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.shapes import TensorSpec

_MASK, _POSITIONS, _COUNTS = range(3)


def _choose(inputs: Sequence[TensorSpec], target: Target, size: tuple[int]) -> str:
    *batch, length = real_sizes(inputs[0])
    # Few long lines are cut into parts, for the sake of more tasks.
    if target.has_vectors:
        return f"parts {16 if math.prod(batch) < 16 <= length // 2048 else 1}"
    # Each part also reads the counts of all the others, so no more are made than it has elements.
    longest = max(length, *size)
    return (
        f"parts {parts_on_gpus(math.prod(batch), longest, math.isqrt(longest) // 2 or 1, target)}"
    )


class _Part(GridKernel):
    """A kernel with a task for each part of each line."""

    def __init__(self, mask: Operand, positions: Operand, counts: Operand, target: Target) -> None:
        super().__init__([mask, positions, counts])
        self._parts, self._lanes = self.count(counts.shape[-1]), 8 if target.has_vectors else 1
        self._length, self._size = self.count(mask.shape[-1]), self.count(positions.shape[-1])
        self._lines = self.count(*mask.shape[:-1])
        self._line, self._part = self.tasks((self._lines, 1), (self._parts, 1))

    def _share(self, count: Polynomial) -> list[Polynomial]:
        """The start and the stop of this task's part of a range."""
        return [self.code.quotient(count * (self._part + i), self._parts) for i in (0, 1)]

    def _holds(self, first: Polynomial, lanes: int = 1) -> Number:
        at = self._line * self._length + first
        return self.code.load(_MASK, along_lanes(at, lanes), lanes).convert(INT64)

    def count_positions(self) -> KernelPart:
        start, stop = self._share(self._length)
        count = self.total(start, stop, self._lanes, INT64, self._holds)
        self.code.store(_COUNTS, self._line * self._parts + self._part, count)
        return self.finish(self._lines * self._length)

    def write_positions(self) -> KernelPart:
        code, row = self.code, self._line * self._size

        def found_in(parts: Polynomial) -> Polynomial:
            """How many places of the result the line's first parts fill."""
            first = self._line * self._parts
            count = self.total(first, first + parts, 1, INT64, lambda i, _: code.load(_COUNTS, i))
            return code.smaller(count.index, self._size)

        start, stop, end = map(found_in, (self._part, self._part + 1, self._parts))

        def write(i: Polynomial, state: Sequence[Number]) -> list[Number]:
            # A position that does not hold is overwritten by the next. That takes no branch.
            code.store(_POSITIONS, row + state[0].index, code.evaluate(i))
            place = state[0] + self._holds(i)
            return [place, place < code.evaluate(stop)]

        first, last = self._share(self._length)
        state = [code.evaluate(start), code.evaluate(start) < code.evaluate(stop)]
        code.loop(first, last, 1, state, write, goes_on=1)
        first, last = self._share(self._size)
        pad = self.each(last, start=first + end - code.smaller(first, end))
        pad(lambda i: code.store(_POSITIONS, row + i, code.literal(-1)))
        return self.finish(self._lines * (self._length + self._size) * 4)


@lru_cache(maxsize=256)
def _in_parts(mask: Operand, parts: int, *, target: Target, size: tuple[Extent]) -> LibraryCall:
    positions, counts = (Operand((*mask.shape[:-1], last), INT64) for last in (*size, parts))
    steps = (_Part.count_positions, _Part.write_positions)
    kernels = tuple(step(_Part(mask, positions, counts, target)) for step in steps)
    return LibraryCall(kernels, scratch=(counts,))


TRUE_POSITIONS = LibraryOp(_choose, {"parts": _in_parts})
