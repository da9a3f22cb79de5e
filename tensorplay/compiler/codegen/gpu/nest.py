"""A GPU's schedules for all but matrix products. Neighbouring work-items touch neighbouring
elements, so that their accesses coalesce.

A map needs nothing special: it has a task for each element, numbered with the last axis fastest.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from tensorplay.compiler.codegen.nest import Nest, Split
from tensorplay.compiler.codegen.writer import Evaluation, Point, Range, State
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import Axis, Formula, Term, nominal
from tensorplay.compiler.loop_ir.polynomial import ZERO, atom, polynomial, product
from tensorplay.compiler.target import Target
from tensorplay.compiler.traits import CUMULATIVES, REDUCTIONS
from tensorplay.graph.dtypes import BOOL, INT64

# Hardware runs at least this many items in step, so a smaller work-group leaves some idle.
_WARP = 32
# How many totals one item combines between two barriers.
_FAN_IN = 8
# A part of a split reduction gives each item at least this many points.
_SMALLEST_SHARE = 64
_MOST_PARTS = 256
_MOST_OWNERS = 1024


def gpu_nest(formula: Formula, target: Target, split: Split | None = None) -> Kernel:
    """The kernel for a formula."""
    if (work_group := _work_group_size(formula, target)) > 1:
        return _WorkGroupReduction(formula, target, split, work_group).build()
    if (owners := _owner_count(formula, target)) > 1:
        return _OwnedScatter(_with_owners(formula, owners), target).build()
    return Nest(formula, target, split).build()


def gpu_parts(formula: Formula, target: Target) -> int:
    """Among how many tasks to share a reduction that has too few results to fill a GPU."""
    results = product(axis.extent for axis in formula.axes if not axis.is_serial).constant
    if results is None or not _count(formula, REDUCTIONS):
        return 1
    work_group = _work_group_size(formula, target)
    wanted = min(target.parallel_tasks // (results * work_group), _MOST_PARTS)
    length = product(axis.extent for axis in formula.axes if axis.is_serial).constant
    return wanted if length is None else min(wanted, length // (work_group * _SMALLEST_SHARE))


class _WorkGroupReduction(Nest):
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


def _count(formula: Formula, ops: frozenset[str]) -> int:
    return sum(formula.terms[number].op in ops for number in formula.needed())


def _power_of_two_within(limit: int) -> int:
    return 1 << max(limit.bit_length() - 1, 0)


def _work_group_size(formula: Formula, target: Target) -> int:
    """How many items share each result of a reduction: 1 where that coalesces by itself."""
    reductions = _count(formula, REDUCTIONS)
    if not reductions:
        return 1
    along = [axis for axis in formula.axes if axis.is_serial][-1]
    parallel = [axis for axis in formula.axes if not axis.is_serial]
    length, results = nominal(along.extent), nominal(product(axis.extent for axis in parallel))
    runs_across = results >= _WARP and (
        formula.contiguous_loads(parallel[-1]) > formula.contiguous_loads(along)
    )
    if length < _WARP or runs_across:
        return 1
    fitting = target.local_bytes // (8 * reductions)
    return _power_of_two_within(min(max(length // 4, _WARP), target.largest_work_group, fitting))


def _owner_count(formula: Formula, target: Target) -> int:
    """Among how many items to share the indexed axes of a scatter; 1 for any other formula."""
    if _count(formula, REDUCTIONS | CUMULATIVES):
        return 1
    updates, columns = (
        nominal(product(axis.extent for axis in formula.axes if axis.is_serial == is_serial))
        for is_serial in (True, False)
    )
    return _power_of_two_within(min(target.parallel_tasks // columns, updates // 4, _MOST_OWNERS))


def _with_owners(formula: Formula, count: int) -> Formula:
    """A scatter with an axis of `count` owners, whose writes are masked to the owner of the row.

    The first write is to the result. Any others go to memory that is that row's alone.
    """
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
