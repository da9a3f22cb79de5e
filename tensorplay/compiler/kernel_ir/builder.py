"""Writing kernel IR with Python's operators."""

from __future__ import annotations

import functools
from collections import ChainMap
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorplay.compiler.kernel_ir.instructions import (
    Barrier,
    Carried,
    Compute,
    Load,
    Loop,
    Prefetch,
    Register,
    Statement,
    Store,
)
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, atom, polynomial
from tensorplay.graph.dtypes import BOOL, INT64, DType

# In the builder's polynomials an atom is an int64 register, or this: a vector's own lane numbers.
LANE = -1
_INT32 = np.dtype("int32")

COMPARISONS = frozenset({"equal", "not_equal", "less", "less_equal"})


def _operator(op: str, reflected: bool = False) -> Callable[[Number, Any], Number]:
    if reflected:
        return lambda self, other: self.code.apply(op, self.like(other), self)
    return lambda self, other: self.code.apply(op, self, self.like(other))


@dataclass(frozen=True, eq=False, slots=True)
class Number:
    """A register. Its operators emit instructions, and take Python numbers as its own type."""

    code: Builder
    register: Register

    @property
    def dtype(self) -> DType:
        """The type of each lane."""
        return self.register.dtype

    @property
    def lanes(self) -> int:
        """1 for a scalar."""
        return self.register.lanes

    @property
    def index(self) -> Polynomial:
        """An int64 register as a polynomial."""
        return atom(self.register.number)

    @property
    def constant(self) -> float | None:
        """The value of a float literal, and None for any other register."""
        return self.code.float_literals.get(self.register)

    def like(self, other: Any) -> Number:
        """`other` as a register, of this type if it is a Python number."""
        return other if isinstance(other, Number) else self.code.literal(other, self.dtype)

    def equals(self, other: Any) -> Number:
        """`self == other`."""
        return self.code.apply("equal", self, self.like(other))

    def differs(self, other: Any) -> Number:
        """`self != other`, which is true if either is NaN."""
        return self.code.apply("not_equal", self, self.like(other))

    def select(self, if_true: Any, if_false: Any) -> Number:
        """One of two by this condition. At least one of them must be a register."""
        model = if_true if isinstance(if_true, Number) else if_false
        return self.code.apply("select", self, model.like(if_true), model.like(if_false))

    def fma(self, factor: Any, addend: Any) -> Number:
        """`self * factor + addend`, rounded once if the processor can."""
        return self.code.apply("fma", self, self.like(factor), self.like(addend))

    def call(self, function: str, *others: Any) -> Number:
        """A function of C's math library."""
        return self.code.apply("call", self, *map(self.like, others), detail=function)

    def convert(self, dtype: DType) -> Number:
        """The same number in another type."""
        return self if dtype == self.dtype else self.code.emit("convert", dtype, self.lanes, self)

    def bitcast(self, dtype: DType) -> Number:
        """The same bits as another type."""
        return self.code.emit("bitcast", dtype, self.lanes, self)

    def splat(self, lanes: int) -> Number:
        """A vector itself; a scalar in every lane."""
        return self if self.lanes == lanes else self.code.emit("splat", self.dtype, lanes, self)

    def lane(self, position: int) -> Number:
        """One lane of a vector; a scalar itself."""
        return (
            self
            if self.lanes == 1
            else self.code.emit("extract", self.dtype, 1, self, detail=position)
        )

    def halves(self) -> list[Number]:
        """The lower and the upper lanes."""
        if self.lanes == 2:
            return [self.lane(0), self.lane(1)]
        half = self.lanes // 2
        return [self.shuffle(self, range(start, start + half)) for start in (0, half)]

    def sum_of_lanes(self) -> Number:
        """The lanes added up, half to half."""
        return self if self.lanes == 1 else Number.__add__(*self.halves()).sum_of_lanes()

    def shuffle(self, other: Number, lanes: Iterable[int]) -> Number:
        """A vector of these lanes, from this one and an equally long `other` side by side."""
        picked = tuple(lanes)
        return self.code.emit("shuffle", self.dtype, len(picked), self, other, detail=picked)

    def any(self) -> Number:
        """Whether some lane is true."""
        return self if self.lanes == 1 else self.code.emit("any", BOOL, 1, self)

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __rmul__ = _operator("multiply"), _operator("multiply", reflected=True)
    __truediv__, __rtruediv__ = _operator("divide"), _operator("divide", reflected=True)
    __mod__ = _operator("modulo")
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shift_left"), _operator("shift_right")
    __lt__, __gt__ = _operator("less"), _operator("less", reflected=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", reflected=True)

    def __neg__(self) -> Number:
        return self.code.apply("negative", self) if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Number:
        return self ^ ~self.dtype.type(0)

    def __abs__(self) -> Number:
        return self.call("fabs") if self.dtype.kind == "f" else (self < 0).select(-self, self)


class Builder:
    """The statements of one kernel. An operation that is in scope is reused (CSE)."""

    def __init__(self, buffers: Sequence[DType]) -> None:
        self.body: list[Statement] = []
        self.arrays: list[tuple[int, DType]] = []
        self.float_literals: dict[Register, float] = {}
        self._types = list(buffers)
        self._registers: list[Number] = []
        self._known: ChainMap[Hashable, Number] = ChainMap()

    def register(self, dtype: DType, lanes: int = 1) -> Number:
        """A new register."""
        self._registers.append(Number(self, Register(len(self._registers), dtype, lanes)))
        return self._registers[-1]

    def array(self, length: int, dtype: DType) -> int:
        """A new array of the task's own, as a buffer number."""
        self.arrays.append((length, dtype))
        self._types.append(dtype)
        return len(self._types) - 1

    def emit(
        self, op: str, dtype: DType, lanes: int, *operands: Number, detail: Any = None
    ) -> Number:
        """The result of one instruction."""
        registers = tuple(operand.register for operand in operands)
        key = (op, dtype, lanes, registers, detail)
        for scope in self._known.maps:
            if key in scope:
                return scope[key]
        result = self._known[key] = self.register(dtype, lanes)
        self.body.append(Compute(result.register, op, registers, detail))
        if op == "literal" and dtype.kind == "f":
            self.float_literals[result.register] = float(np.frombuffer(detail, dtype)[0])
        return result

    def apply(self, op: str, *operands: Number, detail: Any = None) -> Number:
        """A lane-wise instruction. Scalars among vectors are repeated in every lane."""
        lanes = max(operand.lanes for operand in operands)
        dtype = BOOL if op in COMPARISONS else operands[-1].dtype
        return self.emit(op, dtype, lanes, *(x.splat(lanes) for x in operands), detail=detail)

    def literal(self, number: Any, dtype: DType = INT64) -> Number:
        """A scalar constant."""
        return self.emit("literal", dtype, 1, detail=dtype.type(number).tobytes())

    def vector(self, scalars: Sequence[Number]) -> Number:
        """Scalars side by side."""
        if len(scalars) == 1:
            return scalars[0]
        return self.emit("vector", scalars[0].dtype, len(scalars), *scalars)

    def evaluate(self, index: Polynomial, lanes: int = 1) -> Number:
        """A polynomial's value. Older registers come first, so CSE finds loop-invariant parts."""

        def factor(number: int) -> Number:
            if number == LANE:
                return self.vector([self.literal(lane) for lane in range(lanes)])
            return self._registers[number]

        def age(term: tuple[tuple[int, ...], int]) -> tuple[bool, bool, int]:
            return LANE in term[0], not term[0], max(term[0], default=0)

        parts = []
        for monomial, coefficient in sorted(index.terms, key=age):
            factors = [self.literal(coefficient)] * (coefficient != 1 or not monomial)
            parts.append(functools.reduce(Number.__mul__, [*factors, *map(factor, monomial)]))
        return functools.reduce(Number.__add__, parts) if parts else self.literal(0)

    def first_lanes(self, count: Polynomial, lanes: int) -> Number:
        """A mask that is true in its first `count` lanes."""
        if count.constant is not None:
            return self.vector([self.literal(lane < count.constant, BOOL) for lane in range(lanes)])
        # Lanes of 32 bits take half the registers.
        whole = self.evaluate(count)
        limited = (whole < 0).select(0, (whole > lanes).select(lanes, whole)).convert(_INT32)
        return self.vector([self.literal(lane, _INT32) for lane in range(lanes)]) < limited

    def is_positive(self, index: Polynomial, lanes: int) -> Number:
        """`index > 0`, in few instructions where it steps by 1 from lane to lane."""
        if index.constant is not None:
            return self.literal(index.constant > 0, BOOL)
        step = None if self._has_vector_atoms(index) else index.stride(LANE).constant
        if step == -1:
            return self.first_lanes(_in_lane(index, 0), lanes)
        if step == 1:
            return ~self.first_lanes(ONE - _in_lane(index, 0), lanes)
        return self.evaluate(index, lanes) > 0

    def quotient(self, dividend: Polynomial, divisor: Polynomial | int) -> Polynomial:
        """`dividend // divisor`, of scalars that are not negative."""
        divisor = polynomial(divisor)
        if dividend.constant is not None and divisor.constant is not None:
            return polynomial(dividend.constant // divisor.constant)
        return (
            dividend if divisor == ONE else (self.evaluate(dividend) / self.evaluate(divisor)).index
        )

    def divided(
        self, dividend: Polynomial, divisor: Polynomial | int
    ) -> tuple[Polynomial, Polynomial]:
        """The `quotient`, and the remainder."""
        quotient = self.quotient(dividend, divisor)
        return quotient, dividend - quotient * divisor

    def smaller(self, first: Polynomial, second: Polynomial) -> Polynomial:
        """The smaller of two scalars."""
        difference = (first - second).constant
        if difference is not None:
            return first if difference <= 0 else second
        a, b = self.evaluate(first), self.evaluate(second)
        return (a < b).select(a, b).index

    def load(
        self,
        buffer: int,
        index: Polynomial,
        lanes: int = 1,
        mask: Number | None = None,
        is_wild: bool = False,
    ) -> Number:
        """The elements at `index`: a scalar if that is the same in every lane.

        Where the mask is false the index may be anything, and so may the result. `is_wild` says
        that it is often far outside the buffer, where some processors' masked loads are very slow.
        """
        step = None if self._has_vector_atoms(index) else index.stride(LANE).constant
        if step == 1:
            first = self.evaluate(index - atom(LANE))
            first = mask.any().select(first, 0) if mask is not None and is_wild else first
            return self._load(buffer, first, lanes, mask)
        if step == 2 and mask is None and lanes > 2:
            # The second vector ends at the last element that is wanted, and not beyond it.
            starts = (_in_lane(index, 0) + offset for offset in (0, lanes - 1))
            low, high = (self._load(buffer, self.evaluate(at), lanes, None) for at in starts)
            return low.shuffle(high, (2 * i + (2 * i >= lanes) for i in range(lanes)))
        if LANE not in index.atoms and not self._has_vector_atoms(index):
            lanes, mask = 1, mask and mask.any()
        if mask is None and not self._has_vector_atoms(index):
            positions = [self.evaluate(_in_lane(index, lane)) for lane in range(lanes)]
        else:
            # No buffer that a kernel reads is empty, so its first element is always there to read.
            whole = self.evaluate(index, lanes)
            safe = whole if mask is None else mask.select(whole, 0)
            positions = [safe.lane(lane) for lane in range(lanes)]
        return self.vector([self._load(buffer, position, 1, None) for position in positions])

    def store(
        self,
        buffer: int,
        index: Polynomial,
        value: Number,
        lanes: int = 1,
        mask: Number | None = None,
    ) -> None:
        """Write each lane of `value` at its index."""
        assert not self._has_vector_atoms(index)
        if lanes == 1 or index.stride(LANE) == ONE:
            first = self.evaluate(_in_lane(index, 0)).register
            guard = None if mask is None else mask.splat(lanes).register
            self.body.append(Store(buffer, first, value.splat(lanes).register, guard))
            return
        for lane in range(lanes):
            self.store(buffer, _in_lane(index, lane), value.lane(lane), 1, mask and mask.lane(lane))

    def load_aligned(self, buffer: int, first: Polynomial, lanes: int) -> Number:
        """Consecutive elements, from a position that is a multiple of their number."""
        position, result = self.evaluate(first), self.register(self._types[buffer], lanes)
        self.body.append(Load(result.register, buffer, position.register, None, is_aligned=True))
        return result

    def store_aligned(self, buffer: int, first: Polynomial, value: Number) -> None:
        """Write a vector, from a position that is a multiple of its lanes."""
        position = self.evaluate(first)
        self.body.append(Store(buffer, position.register, value.register, None, is_aligned=True))

    def prefetch(self, buffer: int, index: Polynomial) -> None:
        """Start to bring an element into the cache: the first lane's, if the index has several."""
        self.body.append(Prefetch(buffer, self.evaluate(index).lane(0).register))

    def loop(
        self,
        start: Polynomial,
        stop: Polynomial,
        step: int,
        initial: Sequence[Number],
        body: Callable[[Polynomial, Sequence[Number]], Sequence[Number] | None],
        usual_length: int | None = None,
        goes_on: int | None = None,
    ) -> Sequence[Number]:
        """The state after `state = body(counter, state)` for each counter in the range.

        With `goes_on`, the loop ends early once the state's entry at that position is false.
        """
        length = (stop - start).constant if goes_on is None else None
        if length is not None and length <= step:
            return (body(start, initial) or ()) if length > 0 else initial
        bounds = self.evaluate(start).register, self.evaluate(stop).register
        counter = self.register(INT64)
        state = [self.register(value.dtype, value.lanes) for value in initial]
        outer, self.body, self._known = self.body, [], self._known.new_child()
        following = body(counter.index, state) or ()
        carried = tuple(
            Carried(now.register, first.register, then.splat(now.lanes).register)
            for now, first, then in zip(state, initial, following, strict=True)
        )
        length = length or usual_length
        trips = length and -(-length // step)
        test = None if goes_on is None else state[goes_on].register
        inner = tuple(self.body)
        outer.append(Loop(counter.register, *bounds, step, carried, inner, trips, test))
        self.body, self._known = outer, self._known.parents
        return state

    def when(self, condition: Number, otherwise: Number, compute: Callable[[], Number]) -> Number:
        """`compute()` if a scalar condition holds, as a loop of no trips or one."""
        trips = condition.convert(INT64).index
        return self.loop(ZERO, trips, 1, [otherwise], lambda _, state: [compute()], 1)[0]

    def only_if(self, condition: Number, act: Callable[[], None]) -> None:
        """`act()` if a scalar condition holds. Unlike a mask, that keeps it from reading too."""
        self.loop(ZERO, condition.convert(INT64).index, 1, (), lambda *_: act(), 1)

    def barrier(self) -> None:
        """Wait for the rest of the work-group. All its items must come here equally often."""
        self.body.append(Barrier())

    def _has_vector_atoms(self, index: Polynomial) -> bool:
        return any(number != LANE and self._registers[number].lanes > 1 for number in index.atoms)

    def _load(self, buffer: int, index: Number, lanes: int, mask: Number | None) -> Number:
        guard = None if mask is None else mask.splat(lanes).register
        result = self.register(self._types[buffer], lanes)
        self.body.append(Load(result.register, buffer, index.register, guard))
        return result


def _in_lane(index: Polynomial, lane: int) -> Polynomial:
    return index + index.stride(LANE) * (polynomial(lane) - atom(LANE))
