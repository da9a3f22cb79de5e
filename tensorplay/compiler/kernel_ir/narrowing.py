"""Computing a kernel's indices in 32 bits wherever that changes nothing.

Schedules write indices as int64, for which a GPU needs twice the registers and several times the
instructions. An instruction can work in int32 for either of two reasons:

- Its operands and its result are known to fit, by interval analysis with the launch's real sizes.
- Only the low 32 bits of its result matter, and they follow from the low bits of its operands. That
  is so for the sums and products of an address in a buffer of under 2**31 elements: they may wrap
  on the way, since the address itself fits.

The instructions that are left are the wide ones. Launches with the same wide instructions share one
kernel, so new sizes give a new kernel only where one of them crosses the limit.
"""

import itertools
import weakref
from collections import ChainMap
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from tensorplay.compiler.kernel_ir.instructions import (
    NEVER_WRAPS,
    Compute,
    Kernel,
    Load,
    Loop,
    Prefetch,
    Register,
    Statement,
    Store,
    each_statement,
)
from tensorplay.compiler.kernel_ir.intervals import Intervals, intervals_of, is_int64_scalar
from tensorplay.graph.dtypes import INT64, DType

_NARROW = np.dtype("int32")
_ARITHMETIC = frozenset({"add", "subtract", "multiply"})
# The low bits of their results depend only on the low bits of their operands.
_MODULAR = _ARITHMETIC | {"literal", "and", "or", "xor", "select"}
_SHIFTS = frozenset({"shift_left", "shift_right"})
_EXACT = _SHIFTS | {"divide", "modulo", "equal", "not_equal", "less", "less_equal"}

_kernels: weakref.WeakKeyDictionary[Kernel, dict[frozenset[int], Kernel]]
_kernels = weakref.WeakKeyDictionary()


def narrowed(kernel: Kernel, sizes: Sequence[int], lengths: Sequence[int]) -> Kernel:
    """A kernel that does the same in a launch with these sizes, and buffers of these lengths."""
    arrays = (length for length, _ in kernel.arrays)
    long_buffers = frozenset(i for i, n in enumerate([*lengths, *arrays]) if n > _largest())
    wide = _wide_instructions(kernel, tuple(sizes), long_buffers)
    known = _kernels.setdefault(kernel, {})
    if wide not in known:
        body = _Rewriter(kernel, wide).statements(kernel.body)
        known.setdefault(wide, replace(kernel, body=tuple(body), variants=()))
    return known[wide]


def _largest() -> int:
    return (1 << 8 * _NARROW.itemsize - 1) - 1


def _fit(intervals: Intervals, *registers: Register) -> bool:
    return all(intervals.of(register).magnitude <= _largest() for register in registers)


def _is_candidate(compute: Compute) -> bool:
    """Whether the instruction works on int64 scalars, and has a form for narrower ones."""
    if compute.op in _EXACT:
        return is_int64_scalar(compute.operands[0])
    is_widening = compute.op == "convert" and compute.operands[0].dtype.kind != "f"
    return (compute.op in _MODULAR or is_widening) and is_int64_scalar(compute.result)


@lru_cache(maxsize=1024)
def _wide_instructions(
    kernel: Kernel, sizes: tuple[int, ...], long_buffers: frozenset[int]
) -> frozenset[int]:
    """The candidates and the loops that need 64 bits, by their results' and counters' numbers."""
    intervals = intervals_of(kernel, sizes)
    statements = list(each_statement(kernel.body))
    # The registers of which more than the low bits matter. Users come after what they use.
    whole = {register.number for each in statements for register in _kept(each, long_buffers)}
    wide = set()
    for each in reversed(statements):
        if isinstance(each, Loop):
            passes_limit = intervals.of(each.stop).high + each.step > _largest()
            if passes_limit or not _fit(intervals, each.start, each.stop):
                wide.add(each.counter.number)
        elif isinstance(each, Compute):
            is_candidate = _is_candidate(each)
            is_wide = not is_candidate or _needs_64_bits(each, intervals, whole)
            if is_wide or each.op in _EXACT:
                whole.update(operand.number for operand in each.operands)
            if is_wide and is_candidate:
                wide.add(each.result.number)
    return frozenset(wide)


def _kept(statement: Statement, long_buffers: frozenset[int]) -> Iterable[Register]:
    """The registers whose true values a loop or an access needs."""
    if isinstance(statement, Loop):
        yield from (statement.start, statement.stop, *itertools.chain(*statement.carried))
    if isinstance(statement, Store):
        yield statement.value
    if isinstance(statement, Load | Store | Prefetch) and statement.buffer in long_buffers:
        yield statement.position


def _needs_64_bits(compute: Compute, intervals: Intervals, whole: set[int]) -> bool:
    result, op, operands, _ = compute
    if op not in _EXACT:
        return result.number in whole and not _fit(intervals, result)
    if op in _SHIFTS and intervals.of(operands[1]).magnitude >= 8 * _NARROW.itemsize:
        return True
    return not _fit(intervals, *filter(is_int64_scalar, (result, *operands)))


class _Rewriter:
    """Gives registers their new types, and converts one where its user wants the other."""

    def __init__(self, kernel: Kernel, wide: frozenset[int]) -> None:
        self._wide, self._in_any_launch = wide, intervals_of(kernel, None)
        self._numbers = itertools.count(1 + max(each.number for each in _defined(kernel)))
        self._narrow: dict[int, Register] = {}
        self._literals: dict[int, bytes] = {}
        self._converted: ChainMap[int, Register] = ChainMap()
        self._body: list[Statement] = []

    def statements(self, statements: Iterable[Statement]) -> list[Statement]:
        for each in statements:
            new = self._statement(each)
            self._body.append(new)
        return self._body

    def _statement(self, each: Statement) -> Statement:
        if isinstance(each, Compute):
            return self._compute(each)
        if isinstance(each, Loop):
            return self._loop(each)
        if isinstance(each, Store):
            each = each._replace(value=self._as(INT64, each.value))
        if isinstance(each, Load | Store | Prefetch):
            return each._replace(position=self._current(each.position))
        return each

    def _compute(self, compute: Compute) -> Compute:
        result, op, operands, detail = compute
        is_narrow = _is_candidate(compute) and result.number not in self._wide
        if op == "convert":
            new_operands = tuple(map(self._current, operands))
        else:
            new_operands = tuple(self._as(_NARROW if is_narrow else INT64, x) for x in operands)
        if op == "literal" and result.dtype == INT64:
            self._literals[result.number] = detail
            detail = _literal_as(_NARROW, detail) if is_narrow else detail
        if is_narrow and op in _ARITHMETIC and _fit(self._in_any_launch, result, *operands):
            detail = NEVER_WRAPS
        return Compute(self._retyped(result) if is_narrow else result, op, new_operands, detail)

    def _loop(self, loop: Loop) -> Loop:
        is_wide = loop.counter.number in self._wide
        counter = loop.counter if is_wide else self._retyped(loop.counter)
        start, stop = (self._as(counter.dtype, bound) for bound in (loop.start, loop.stop))
        carried = [each._replace(initial=self._as(INT64, each.initial)) for each in loop.carried]
        outer, self._body, self._converted = self._body, [], self._converted.new_child()
        self.statements(loop.body)
        carried = [each._replace(following=self._as(INT64, each.following)) for each in carried]
        body, self._body, self._converted = tuple(self._body), outer, self._converted.parents
        return loop._replace(
            counter=counter, start=start, stop=stop, carried=tuple(carried), body=body
        )

    def _retyped(self, register: Register) -> Register:
        if is_int64_scalar(register):
            self._narrow[register.number] = Register(register.number, _NARROW)
        return self._current(register)

    def _current(self, register: Register) -> Register:
        return self._narrow.get(register.number, register)

    def _as(self, dtype: DType, register: Register) -> Register:
        """What was an int64 scalar in this type, and any other register as it is."""
        current, number = self._current(register), register.number
        if not is_int64_scalar(register) or current.dtype == dtype:
            return current
        if number not in self._converted:
            other = self._converted[number] = Register(next(self._numbers), dtype)
            self._body.append(
                Compute(other, "literal", (), _literal_as(dtype, self._literals[number]))
                if number in self._literals
                else Compute(other, "convert", (current,), None)
            )
        return self._converted[number]


def _literal_as(dtype: DType, data: bytes) -> bytes:
    return np.frombuffer(data, INT64).astype(dtype).tobytes()


def _defined(kernel: Kernel) -> Iterable[Register]:
    yield from (*kernel.sizes, kernel.task, kernel.item or kernel.task)
    for each in each_statement(kernel.body):
        if isinstance(each, Compute | Load):
            yield each.result
        elif isinstance(each, Loop):
            yield from (each.counter, *(carried.register for carried in each.carried))
