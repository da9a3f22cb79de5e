"""A GPU's schedule for cumulative ops: a parallel scan.

A line is cut into parts. One kernel finds the total of each part, and a second scans each part,
after the totals of those before it. Where a line is contiguous a work-group shares a part, and
takes it a tile at a time: each item scans a short run of the tile in local memory. A short line
gets one work-item. If only a run can tell that it is short, it has no parts, and a third kernel
scans it.

Every level is scanned in order and from nothing, and a result joins the levels from the innermost
outwards. So a run, a tile or a part starts from the very bits that the one before it ended with,
and a running sum of terms that are not negative never falls.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

from tensorplay.compiler.codegen.gpu.nest import is_coalesced_across, power_of_two_within
from tensorplay.compiler.codegen.gpu.summaries import summaries_for
from tensorplay.compiler.codegen.nest import Nest
from tensorplay.compiler.codegen.parts import Kernels, extents_of, part_count, with_parts
from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point, State
from tensorplay.compiler.kernel_ir.builder import Builder
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import Axis, Formula, nominal
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, polynomial
from tensorplay.compiler.target import Target
from tensorplay.compiler.traits import CUMULATIVES

# The length of an item's run. Being odd, it puts the items' elements in different banks.
_RUN = 9
# Each item joins the totals of all the group's runs, so a larger group would do more work.
_LARGEST_GROUP = 64
# At most two operands for each element of a run, and four numbers for its total.
_LOCAL_BYTES_PER_ITEM = 8 * (2 * _RUN + 4)
# A part gives each work-item at least this many elements.
_SMALLEST_SHARE = 128
# A shorter line would leave most of a work-group idle.
_SHORTEST_SHARED = 256


def gpu_scan(formula: Formula, target: Target) -> Kernels:
    """The kernels for a formula with a cumulative op."""
    (along,), work_group = formula.serial_axes, 1
    if nominal(along.extent) >= _SHORTEST_SHARED and not is_coalesced_across(formula):
        fitting = target.local_bytes // _LOCAL_BYTES_PER_ITEM
        work_group = power_of_two_within(min(_LARGEST_GROUP, target.largest_work_group, fitting))
    least_length = _SHORTEST_SHARED if work_group > 1 and along.extent.constant is None else 0
    count = part_count(formula, target.parallel_tasks, _SMALLEST_SHARE, work_group, least_length)
    if count == 1 and work_group == 1:
        return Kernels((Nest(formula, target).build(),))
    if count == 1:
        return Kernels((_Scan(formula, target, work_group).results(),))
    term = formula.terms[_scanned(formula)]
    types = [number.dtype for number in summaries_for(term, Builder(()), target).empty]
    formula, parts = with_parts(replace(formula, buffers=(*formula.buffers, *types)), count)
    totals, results = (_Scan(formula, target, work_group, parts) for _ in range(2))
    scratch = tuple((extents_of(formula, formula.parallel_axes), dtype) for dtype in types)
    kernels = [totals.totals(), results.results()]
    if least_length:
        kernels.append(_Scan(replace(formula, axes=formula.axes[1:]), target, 1).short_lines())
    return Kernels(tuple(kernels), scratch, count)


def _scanned(formula: Formula) -> int:
    return next(number for number in formula.needed() if formula.terms[number].op in CUMULATIVES)


class _Scan:
    """A kernel with a task for each part of each line. The last buffers hold the parts' totals."""

    def __init__(
        self, formula: Formula, target: Target, work_group: int, parts: Axis | None = None
    ) -> None:
        self._writer = writer = KernelWriter(formula, target, work_group)
        self._code, self._parts, self._number = writer.code, parts, _scanned(formula)
        self._term, (self._along,) = formula.terms[self._number], formula.serial_axes
        self._summaries = summaries_for(self._term, writer.code, target)
        self._tile = work_group * _RUN if work_group > 1 else 1
        self._point = Point()

    def totals(self) -> Kernel:
        """The kernel that stores each part's total. The last needs none, and so has no task."""
        writer, code, parts = self._writer, self._code, self._parts
        assert parts is not None
        lines = writer.formula.parallel_axes[1:]
        self._point = writer.task_for_each([parts._replace(extent=parts.extent - 1), *lines])
        total = self._scan(None)
        buffers, place = self._total_of(self._point.coordinates[parts.term])
        is_first = writer.item.equals(0) if writer.work_group > 1 else None
        for buffer, number in zip(buffers, total, strict=True):
            code.store(buffer, place, number, 1, is_first)
        return writer.finish(len(writer.formula.needed()))

    def results(self) -> Kernel:
        """The kernel that stores the results."""

        def take_in(part: Polynomial, now: State) -> State:
            return self._summaries.joined(now, self._loaded(*self._total_of(part)))

        self._point = self._writer.task_for_each(self._writer.formula.parallel_axes)
        part = ZERO if self._parts is None else self._point.coordinates[self._parts.term]
        self._scan(self._code.loop(ZERO, part, 1, self._summaries.empty, take_in))
        return self._writer.finish(len(self._writer.formula.needed()))

    def short_lines(self) -> Kernel:
        """The kernel that stores the results if the lines have no parts, and otherwise nothing."""
        writer, code = self._writer, self._code
        self._point = writer.task_for_each(writer.formula.parallel_axes)
        length = code.evaluate(writer.extent(self._along))
        stop = (length < _SHORTEST_SHARED).select(length, 0).index
        self._scan(self._summaries.empty, code.smaller(stop, polynomial(_SHORTEST_SHARED)))
        return writer.finish(len(writer.formula.needed()))

    def _total_of(self, part: Polynomial) -> tuple[range, Polynomial]:
        """The buffers of a part's total, and its place in them."""
        assert self._parts is not None
        formula, count = self._writer.formula, len(self._summaries.empty)
        place = self._writer.flat(self._point.at(self._parts, part), formula.parallel_axes)
        return range(len(formula.buffers))[-count:], place

    def _loaded(self, buffers: Sequence[int], place: Polynomial) -> State:
        return [self._code.load(buffer, place) for buffer in buffers]

    def _operands(self, position: Polynomial) -> State:
        here = Evaluation(self._writer, self._point.at(self._along, position))
        return list(map(here.value, self._term.operands))

    def _result(self, *levels: State) -> State:
        summaries = self._summaries
        whole = reduce(lambda inner, outer: summaries.joined(outer, inner), reversed(levels))
        return [summaries.value(whole)]

    def _store(self, position: Polynomial, result: State) -> None:
        at, known = self._point.at(self._along, position), [(self._number, result[0])]
        Evaluation(self._writer, at, known).write(self._writer.formula.writes)

    def _scan(self, before: State | None, length: Polynomial | None = None) -> State:
        """The part's total. Given the total of those before it, this stores its results too."""
        writer, summaries = self._writer, self._summaries
        start, stop = ZERO, writer.extent(self._along) if length is None else length
        if self._parts is not None:
            start, stop = writer.share(self._along, self._point, self._parts, self._tile)

        def element(position: Polynomial, now: State) -> State:
            now = summaries.joined(now, summaries.of(*self._operands(position)))
            if before is not None:
                self._store(position, self._result(before, now))
            return now

        def tile(first: Polynomial, now: State) -> State:
            levels = [] if before is None else [before, now]
            count = self._code.smaller(polynomial(self._tile), stop - first)
            return summaries.joined(now, self._scan_tile(first, count, levels))

        visit = tile if self._tile > 1 else element
        return self._code.loop(start, stop, self._tile, summaries.empty, visit)

    def _scan_tile(self, first: Polynomial, count: Polynomial, levels: Sequence[State]) -> State:
        """A tile's total. Given the totals of what is before it, this stores its results too."""
        code, item, summaries = self._code, self._writer.item, self._summaries
        width = self._writer.work_group
        staged = [code.array(self._tile, self._term.dtype) for _ in self._term.operands]
        totals = [code.array(width, number.dtype) for number in summaries.empty]
        run = item.index * _RUN, code.smaller((item.index + 1) * _RUN, count)

        def put(arrays: Sequence[int], place: Polynomial, numbers: State) -> None:
            for array, number in zip(arrays, numbers, strict=True):
                code.store(array, place, number)

        def take_in(i: Polynomial, now: State) -> State:
            return summaries.joined(now, summaries.of(*self._loaded(staged, i)))

        def take_in_run(other: Polynomial, state: State) -> State:
            now, before = state[: len(totals)], state[len(totals) :]
            before = list(map(code.evaluate(other).equals(item).select, now, before))
            return [*summaries.joined(now, self._loaded(totals, other)), *before]

        def finish(i: Polynomial, now: State) -> State:
            now = take_in(i, now)
            put(staged[:1], i, self._result(*levels, state[len(totals) :], now))
            return now

        def store(i: Polynomial, _: State) -> None:
            self._store(first + i, self._loaded(staged[:1], i))

        code.loop(
            item.index, count, width, (), lambda i, _: put(staged, i, self._operands(first + i))
        )
        code.barrier()
        put(totals, item.index, code.loop(*run, 1, summaries.empty, take_in))
        code.barrier()
        runs = code.quotient(count + (_RUN - 1), _RUN)
        state = code.loop(ZERO, runs, 1, [*summaries.empty] * 2, take_in_run)
        if levels:
            code.loop(*run, 1, summaries.empty, finish)
            code.barrier()
            # An item reads the very places that it fills for the next tile, so no barrier follows.
            code.loop(item.index, count, width, (), store)
        return state[: len(totals)]
