"""A GPU's schedules for maps and reductions. Neighbouring work-items touch neighbouring elements,
so that their accesses coalesce.

A map needs nothing special: it has a task for each element, numbered with the last axis fastest.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

from tensorplay.compiler.codegen.nest import Nest, Split
from tensorplay.compiler.codegen.parts import PartCount, part_count
from tensorplay.compiler.codegen.writer import Point, Range, State, flattened
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import Axis, Formula, nominal
from tensorplay.compiler.loop_ir.polynomial import product
from tensorplay.compiler.target import Target
from tensorplay.compiler.traits import REDUCTIONS

# Hardware runs at least this many items in step, so a smaller work-group leaves some idle.
_WARP = 32
# How many totals one item combines between two barriers.
_FAN_IN = 8
# A part of a split reduction gives each item at least this many points.
_SMALLEST_SHARE = 64
# Up to this many points, several serial axes stay nested loops, which need no divisions.
_LONGEST_NESTED = 4096
# A part of a split product is at least this deep. One work-item has about so many of its results.
_SMALLEST_DEPTH, _RESULTS_PER_ITEM = 256, 16


def gpu_nest(formula: Formula, target: Target, split: Split | None = None) -> Kernel:
    """The kernel for a map or a reduction."""
    if not formula.serial_axes:
        return Nest(formula, target).build()
    # The number of parts was chosen for the work-group that the whole reduction would have.
    whole = tuple(axis for axis in formula.axes if split is None or axis != split.parts)
    work_group = _work_group_size(replace(formula, axes=whole), target)
    schedule = _WorkGroupReduction if work_group > 1 else _Reduction
    return schedule(formula, target, split, work_group).build()


def gpu_parts(formula: Formula, target: Target) -> int | PartCount:
    """Among how many tasks to share a reduction that has too few results to fill a GPU."""
    if not formula.serial_axes:
        return 1
    work_group = _work_group_size(formula, target)
    return part_count(formula, target.parallel_tasks, _SMALLEST_SHARE, work_group)


def gpu_depth_parts(formula: Formula, target: Target) -> int | PartCount:
    """The same for a deep product. The shape of its tiles has no say, and so changes no bit."""
    return part_count(formula, target.parallel_tasks * _RESULTS_PER_ITEM, _SMALLEST_DEPTH)


def is_coalesced_across(formula: Formula) -> bool:
    """Whether neighbouring items read neighbouring elements if each has a line to itself."""
    lines, along = formula.parallel_axes, formula.serial_axes[-1]
    return nominal(product(axis.extent for axis in lines)) >= _WARP and (
        formula.contiguous_loads(lines[-1]) > formula.contiguous_loads(along)
    )


def power_of_two_within(limit: int) -> int:
    """The largest that is no greater, or else 1."""
    return 1 << max(limit.bit_length() - 1, 0)


class _Reduction(Nest):
    """Long serial axes are walked as one, so that they can be shared out whichever is longest."""

    def __init__(
        self, formula: Formula, target: Target, split: Split | None, work_group: int
    ) -> None:
        super().__init__(formula, target, split, work_group)
        self._as_one = self._serial if split else _walked_as_one(formula)
        self._serial = [*self._serial[: -len(self._as_one)], flattened(self._as_one)]
        self._split = split and split._replace(serial=self._serial[-1])

    def _visit(self, point: Point, state: State) -> State:
        position = point.coordinates[self._serial[-1].term]
        return super()._visit(self._writer.unflat(point, self._as_one, position), state)


class _WorkGroupReduction(_Reduction):
    """A work-group for each result. Its items take turns along the last serial axis, and then
    combine their totals in local memory, in a tree that is the same in every run."""

    def _sweep(self, point: Point, axis: Axis, bounds: Range, state: State) -> State:
        writer, (start, stop) = self._writer, bounds
        return writer.code.loop(
            start + writer.item.index,
            stop,
            writer.work_group,
            state,
            lambda i, now: self._visit(point.at(axis, i), now),
        )

    def _epilogue(self, point: Point, results: Sequence[tuple[int, Number]]) -> None:
        code, item, width = self._writer.code, self._writer.item, self._writer.work_group
        numbers, totals = zip(*results, strict=True)
        arrays = [code.array(width, total.dtype) for total in totals]

        def share(totals: State) -> None:
            for array, total in zip(arrays, totals, strict=True):
                code.store(array, item.index, total)

        def narrow(width: int, remaining: int) -> None:
            places = (item.index + offset for offset in range(0, width, remaining))
            parts = ([code.load(array, place) for array in arrays] for place in places)
            totals = reduce(self._accumulators.combined, parts)
            if remaining > 1:
                share(totals)
            else:
                Nest._epilogue(self, point, list(zip(numbers, totals, strict=True)))

        share(totals)
        while width > 1:
            remaining = max(width // _FAN_IN, 1)
            code.barrier()
            code.only_if(item < remaining, partial(narrow, width, remaining))
            width = remaining


def _walked_as_one(formula: Formula) -> Sequence[Axis]:
    length = flattened(formula.serial_axes).extent.constant
    is_long = length is None or length > _LONGEST_NESTED
    return formula.serial_axes if is_long else formula.serial_axes[-1:]


def _work_group_size(formula: Formula, target: Target) -> int:
    """How many items share each result of a reduction: 1 where that coalesces by itself."""
    extent = flattened(_walked_as_one(formula)).extent
    length = nominal(extent)
    if length < _WARP or is_coalesced_across(formula):
        return 1
    reductions = sum(formula.terms[number].op in REDUCTIONS for number in formula.needed())
    fitting = target.local_bytes // (8 * max(reductions, 1))
    # Lines of unknown length may be short. If they are long after all, they are cut into parts.
    wanted = _WARP if extent.constant is None and formula.parallel_axes else max(length // 4, _WARP)
    return power_of_two_within(min(wanted, target.largest_work_group, fitting))
