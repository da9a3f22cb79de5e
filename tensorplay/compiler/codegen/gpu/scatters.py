"""A GPU's schedules for scatters. None needs atomics, so the bits are the same in every run.

Updates that cannot collide are a map. A few that may are applied by the owners of their places.
Many come sorted by place, and each run of updates to one place is a work-item's.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from tensorplay.compiler.codegen.gpu.nest import power_of_two_within
from tensorplay.compiler.codegen.nest import Nest
from tensorplay.compiler.codegen.parts import Kernels, extents_of, part_count, with_parts
from tensorplay.compiler.codegen.writer import Evaluation, KernelWriter, Point, State, flattened
from tensorplay.compiler.frontend.summation import Collisions
from tensorplay.compiler.kernel_ir.arithmetic import elementwise
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import Axis, Formula, Term, nominal
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, atom, polynomial, product
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import BOOL, INT64, DType, extremes
from tensorplay.registry.ops.indexing import LONGEST_PLAIN_SUM

_MOST_OWNERS = 1024


def gpu_scatter(formula: Formula, target: Target) -> Kernels:
    """The kernels for a formula whose serial axes only keep its stores in order."""
    if formula.collisions is Collisions.NONE:
        axes = tuple(axis._replace(is_serial=False) for axis in formula.axes)
        return Kernels((Nest(replace(formula, axes=axes), target).build(),))
    if formula.collisions is Collisions.ANYWHERE:
        return Kernels((_by_owners(formula, target),))
    if _combination(formula) is None:
        return Kernels((_Runs(formula, target).last_of_each(),))
    count = part_count(formula, target.parallel_tasks, LONGEST_PLAIN_SUM)
    if count == 1:
        return Kernels((_Runs(formula, target).sums(),))
    dtype = formula.buffers[formula.writes[0].access.buffer]
    formula, parts = with_parts(replace(formula, buffers=(*formula.buffers, dtype)), count)
    kernels = _Runs(formula, target, parts).partial_sums(), _Runs(formula, target, parts).sums()
    return Kernels(kernels, ((extents_of(formula, formula.parallel_axes), dtype),), count)


def _combination(formula: Formula) -> Term | None:
    """The op of what a place holds and an update, unless the place is simply overwritten."""
    (write,) = formula.writes
    value = formula.terms[write.value]
    first = formula.terms[value.operands[0]] if value.operands else None
    return value if first and first.op == "load" and first.detail == write.access else None


def _identity(combiner: str, dtype: DType) -> object:
    lowest, highest = extremes(dtype)
    return {"add": -0.0, "multiply": 1, "maximum": lowest, "minimum": highest}[combiner]


class _Runs:
    """A kernel over updates that are sorted by place.

    A run's first work-item adds it up in order; a maximum or a product goes the same way. For the
    sake of long runs, the updates may be cut into parts. That item then stops at the first cut that
    is over LONGEST_PLAIN_SUM away, and goes on with a sum for each further part, which an earlier
    kernel has left in the last buffer.
    """

    def __init__(self, formula: Formula, target: Target, parts: Axis | None = None) -> None:
        self._writer = writer = KernelWriter(formula, target)
        self._code, self._parts, (self._write,) = writer.code, parts, formula.writes
        self._columns = [axis for axis in formula.parallel_axes if axis != parts]
        self._updates = flattened(formula.serial_axes)
        self._count, self._scratch = writer.extent(self._updates), len(formula.buffers) - 1
        self._step = formula.terms[self._write.value]
        self._is_compensated = formula.collisions is Collisions.ADJACENT_AND_MANY

    def last_of_each(self) -> Kernel:
        """The kernel that stores the last update of each run."""
        point, position = self._tasks(self._updates)
        is_last = ~self._is_at(self._place(point, position), point, position + 1)
        self._code.only_if(is_last, lambda: self._at(point, position).write([self._write]))
        return self._finish()

    def sums(self) -> Kernel:
        """The kernel that adds each run to its place."""
        code, buffer = self._code, self._write.access.buffer
        point, first = self._tasks(self._updates)
        place = self._place(point, first)

        def add_run() -> None:
            state = self._initial(code.load(buffer, place.index), code.literal(True, BOOL))
            if self._parts is None:
                state = self._add_updates(point, place, first, self._count, state)
            else:
                state = self._add_long_run(point, place, first, state)
            code.store(buffer, place.index, state[0])

        previous = first - code.smaller(first, polynomial(1))
        is_first = code.evaluate(first).equals(0) | self._place(point, previous).differs(place)
        code.only_if(is_first, add_run)
        return self._finish()

    def partial_sums(self) -> Kernel:
        """The kernel that adds up what each part has of a long run which began before it."""
        assert self._parts is not None
        code, dtype = self._code, self._writer.formula.buffers[self._scratch]
        point, part = self._tasks(self._parts)
        start, stop = self._writer.share(self._updates, point, self._parts)
        back = code.smaller(start, polynomial(LONGEST_PLAIN_SUM))
        place = self._place(point, start - back)
        is_long = code.evaluate(back).equals(LONGEST_PLAIN_SUM) & self._is_at(place, point, start)
        state = self._initial(code.literal(_identity(self._step.op, dtype), dtype), is_long)
        total = self._add_updates(point, place, start, stop, state)[0]
        code.store(self._scratch, self._partial_sum(point, part), total)
        return self._finish()

    def _tasks(self, axis: Axis) -> tuple[Point, Polynomial]:
        point = self._writer.task_for_each([axis, *self._columns])
        return point, point.coordinates[axis.term]

    def _finish(self) -> Kernel:
        return self._writer.finish(len(self._writer.formula.needed()))

    def _at(self, point: Point, position: Polynomial) -> Evaluation:
        writer = self._writer
        return Evaluation(writer, writer.unflat(point, writer.formula.serial_axes, position))

    def _place(self, point: Point, position: Polynomial) -> Number:
        """The address that an update goes to. Past the last update, it is the last one's."""
        here = self._at(point, self._code.smaller(position, self._count - 1))
        return self._code.evaluate(here.index(self._write.access.address))

    def _is_at(self, place: Number, point: Point, position: Polynomial) -> Number:
        """Whether there is such an update, and it goes to that place."""
        exists = self._code.evaluate(position) < self._code.evaluate(self._count)
        return exists & self._place(point, position).equals(place)

    def _partial_sum(self, point: Point, part: Polynomial) -> Polynomial:
        assert self._parts is not None
        return self._writer.flat(point.at(self._parts, part), [self._parts, *self._columns])

    def _initial(self, total: Number, goes_on: Number) -> State:
        """A sum's state: its total, Kahan's error if there is one, and whether the run goes on."""
        return [total, *[total.like(0)] * self._is_compensated, goes_on]

    def _added(self, state: State, value: Number) -> State:
        if not self._is_compensated:
            return [elementwise(self._step.op, [state[0], value], value.dtype, self._writer.target)]
        step = value - state[1]
        total = state[0] + step
        excess = (total - state[0]) - step
        # Beside an infinite total the excess is NaN, which must not reach the total.
        return [total, (abs(excess) < np.inf).select(excess, 0)]

    def _add_updates(
        self, point: Point, place: Number, start: Polynomial, stop: Polynomial, state: State
    ) -> State:
        def add(position: Polynomial, now: State) -> State:
            total = self._added(now, self._at(point, position).value(self._step.operands[1]))
            return [*total, self._is_at(place, point, position + 1)]

        return self._code.loop(start, stop, 1, state, add, goes_on=len(state) - 1)

    def _add_long_run(self, point: Point, place: Number, first: Polynomial, state: State) -> State:
        assert self._parts is not None
        code, parts = self._code, self._writer.extent(self._parts)
        length = self._writer.part_length(self._updates, self._parts)
        cut = code.quotient(first + LONGEST_PLAIN_SUM + length - 1, length)
        state = self._add_updates(
            point, place, first, code.smaller(cut * length, self._count), state
        )

        def add(part: Polynomial, now: State) -> State:
            total = self._added(now, code.load(self._scratch, self._partial_sum(point, part)))
            return [*total, self._is_at(place, point, (part + 1) * length)]

        return code.loop(cut, parts, 1, state, add, goes_on=len(state) - 1)


def _by_owners(formula: Formula, target: Target) -> Kernel:
    updates, columns = (
        nominal(flattened(axes).extent) if axes else 1
        for axes in (formula.serial_axes, formula.parallel_axes)
    )
    count = power_of_two_within(min(target.parallel_tasks // columns, updates // 4, _MOST_OWNERS))
    if count == 1:
        return Nest(formula, target).build()
    return _OwnedScatter(_with_owners(formula, count), target).build()


class _OwnedScatter(Nest):
    """Each place of the result has one owner, which reads all the indices and applies its own
    updates in their order. So no atomics are needed, and the bits are those of a serial loop."""

    def _visit(self, point: Point, state: State) -> State:
        writes = self._writer.formula.writes
        is_mine = writes[0].access.mask
        assert is_mine is not None
        here = Evaluation(self._writer, point)
        self._writer.code.only_if(here.value(is_mine), partial(here.write, writes))
        return state


def _with_owners(formula: Formula, count: int) -> Formula:
    """A scatter with an axis of `count` owners, whose write is masked to the owner of the row."""
    address, terms = formula.writes[0].access.address, list(formula.terms)
    columns = {axis.term: axis.extent for axis in formula.axes if not axis.is_serial}

    def add(op: str, *operands: int, detail: object = None) -> int:
        terms.append(Term(op, BOOL if op == "equal" else INT64, operands, detail))
        return len(terms) - 1

    owners = Axis(add("axis", detail=len(formula.axes)), polynomial(count))
    start = address.substituted(lambda term: ZERO if term in columns else atom(term))
    row = add(
        "quotient", add("index", detail=start), add("index", detail=product(columns.values()))
    )
    owner = add("bitwise_and", row, add("literal", detail=np.int64(count - 1).tobytes()))
    is_mine = add("equal", owner, add("index", detail=atom(owners.term)))
    masked = tuple(w._replace(access=w.access._replace(mask=is_mine)) for w in formula.writes)
    return replace(formula, terms=tuple(terms), axes=(owners, *formula.axes), writes=masked)
