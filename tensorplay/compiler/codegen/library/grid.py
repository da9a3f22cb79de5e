"""Writing a library kernel whose tasks are the blocks of a grid."""

import functools
from collections.abc import Callable

from tensorplay.compiler.codegen.library.calls import KernelPart
from tensorplay.compiler.codegen.library.kernel import LibraryKernel
from tensorplay.compiler.kernel_ir.builder import LANE, Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, atom, polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import DType

Length = Polynomial | int


def power_of_four(limit: int) -> int:
    """The largest up to a limit, or else 1, so that a few sets of kernels serve all lengths."""
    return 1 << (max(limit, 1).bit_length() - 1) // 2 * 2


def parts_on_gpus(lines: int, length: int, shortest: int, target: Target) -> int:
    """Enough parts of each line to fill a GPU, and few enough for one work-item to add up."""
    wanted = 2 * target.parallel_tasks // lines
    return power_of_four(min(wanted, length // shortest, target.parallel_tasks // 2))


def along_lanes(first: Polynomial, lanes: int) -> Polynomial:
    """The index of the elements that follow each other from `first`, one in each lane."""
    return first + atom(LANE) if lanes > 1 else first


class GridKernel(LibraryKernel):
    """A kernel with a task for each block of the axes that `tasks` is given."""

    def tasks(self, *axes: tuple[Length, int]) -> list[Polynomial]:
        """Give each block of these (extent, block) axes a task. Returns where it starts on each."""
        self._grid = tuple((polynomial(extent), block) for extent, block in axes)
        rest, starts = self._task.index, []
        for extent, block in self._grid[:0:-1]:
            count = self.code.quotient(extent + (block - 1), block)
            rest, number = self.code.divided(rest, count)
            starts.append(self.code.evaluate(number * block).index)
        return [rest * self._grid[0][1], *starts[::-1]]

    def each(
        self, stop: Length, step: int = 1, start: Polynomial = ZERO
    ) -> Callable[[Callable[[Polynomial], None]], None]:
        """A decorator that writes its function as the body of a loop."""
        return functools.partial(self._loop, start, polynomial(stop), step)

    def total(
        self,
        start: Polynomial,
        stop: Polynomial,
        lanes: int,
        dtype: DType,
        terms: Callable[[Polynomial, int], Number],
    ) -> Number:
        """The sum of `terms(first, lanes)` over a range: whole vectors, and then one by one."""
        code, zero = self.code, self.code.literal(0, dtype)
        whole = start + code.quotient(stop - start, lanes) * lanes
        state = [zero.splat(lanes)]
        (total,) = code.loop(start, whole, lanes, state, lambda i, now: [now[0] + terms(i, lanes)])
        total = total.sum_of_lanes()
        return code.loop(whole, stop, 1, [total], lambda i, now: [now[0] + terms(i, 1)])[0]

    def finish(self, cost: Polynomial) -> KernelPart:
        """The kernel, with the symbols that it takes."""
        return self._kernel_part(cost)

    def _loop(
        self, start: Polynomial, stop: Polynomial, step: int, act: Callable[[Polynomial], None]
    ) -> None:
        self.code.loop(start, stop, step, (), lambda i, _: act(i))
