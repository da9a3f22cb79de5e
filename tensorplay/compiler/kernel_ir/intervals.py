"""Interval analysis: the least and the greatest value of each scalar int64 register."""

import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensorplay.compiler.kernel_ir.instructions import Compute, Kernel, Loop, Register, Statement
from tensorplay.graph.dtypes import BOOL, INT64, DType


class Interval(NamedTuple):
    """The integers from `low` to `high`, both included."""

    low: int
    high: int

    @property
    def magnitude(self) -> int:
        """The greatest absolute value."""
        return max(-self.low, self.high)


ANY = Interval(-(2**63), 2**63 - 1)


class Intervals(dict[int, Interval]):
    """By the numbers of registers. Nothing is known of what is loaded, or carried by a loop."""

    def of(self, register: Register) -> Interval:
        """The values that a register may have."""
        return self.get(register.number, ANY)


def is_int64_scalar(register: Register) -> bool:
    """Whether a register has the type in which schedules compute indices."""
    return register.dtype == INT64 and register.lanes == 1


def intervals_of(kernel: Kernel, sizes: Sequence[int] | None) -> Intervals:
    """What holds in a launch with these sizes, or with None, in every launch."""
    found = Intervals()
    if sizes is not None or not kernel.sizes:
        for register, size in zip(kernel.sizes, sizes or (), strict=True):
            found[register.number] = Interval(size, size)
        found[kernel.task.number] = Interval(0, max(kernel.task_count(sizes or ()) - 1, 0))
    if kernel.item is not None:
        found[kernel.item.number] = Interval(0, kernel.work_group - 1)
    _analyse(kernel.body, found)
    return found


def _analyse(statements: Iterable[Statement], found: Intervals) -> None:
    for each in statements:
        if isinstance(each, Compute) and is_int64_scalar(each.result):
            interval = _result(each, *map(found.of, each.operands))
            if ANY.low <= interval.low and interval.high <= ANY.high:  # Otherwise it may wrap.
                found[each.result.number] = interval
        elif isinstance(each, Loop):
            low = found.of(each.start).low
            found[each.counter.number] = Interval(low, max(found.of(each.stop).high - 1, low))
            _analyse(each.body, found)


def _result(compute: Compute, *operands: Interval) -> Interval:
    match compute.op, operands:
        case "literal", _:
            value = int(np.frombuffer(compute.detail, INT64)[0])
            return Interval(value, value)
        case "convert", _:
            return _of_type(compute.operands[0].dtype)
        case "select", (_, a, b):
            return Interval(min(a.low, b.low), max(a.high, b.high))
        case "add", (a, b):
            return Interval(a.low + b.low, a.high + b.high)
        case "subtract", (a, b):
            return Interval(a.low - b.high, a.high - b.low)
        case "multiply", (a, b):
            return _over_corners(operator.mul, a, b)
        case "divide", (a, b) if b.low >= 0:
            return _over_corners(_truncated, a, Interval(max(b.low, 1), max(b.high, 1)))
        case "modulo", (a, b):
            most = min(a.magnitude, max(b.magnitude - 1, 0))
            return Interval(0 if a.low >= 0 else -most, most)
        case "shift_left" | "shift_right" as op, (a, b) if b.low >= 0 and b.high < 64:
            return _over_corners(operator.lshift if op == "shift_left" else operator.rshift, a, b)
        case "and", (a, b) if max(a.low, b.low) >= 0:
            return Interval(0, min(x.high for x in (a, b) if x.low >= 0))
        case "or" | "xor", (a, b) if min(a.low, b.low) >= 0:
            return Interval(0, (1 << max(a.high, b.high).bit_length()) - 1)
    return ANY


def _of_type(dtype: DType) -> Interval:
    if dtype == BOOL:
        return Interval(0, 1)
    return ANY if dtype.kind == "f" else Interval(np.iinfo(dtype).min, np.iinfo(dtype).max)


def _over_corners(function: Callable[[int, int], int], a: Interval, b: Interval) -> Interval:
    """The interval of a function that is monotonic in each operand."""
    values = [function(x, y) for x in a for y in b]
    return Interval(min(values), max(values))


def _truncated(dividend: int, divisor: int) -> int:
    return dividend // divisor if dividend >= 0 else -(-dividend // divisor)
