"""A loop of small kernels, with its branches and inner loops, as one kernel of one task.

A kernel cannot be interrupted, so a loop that may be long is written to be suspended. When its fuel
is spent, or a check has failed, it saves how far each loop has come, and asks to be launched again.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from enum import Enum
from functools import lru_cache, partial
from typing import NamedTuple, TypeAlias

from tensorplay.compiler.kernel_ir.accesses import accesses_of
from tensorplay.compiler.kernel_ir.builder import Builder, Number
from tensorplay.compiler.kernel_ir.inlining import inline
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, polynomial
from tensorplay.graph.dtypes import INT64, DType

# The record of a loop's progress is a vector of int64. It holds the number of launches asked for,
# the loop in which it is suspended or 0, and from there on the trips that each loop has done.
_LAUNCHES, _SUSPENDED_IN = 0, 1
# What a kernel costs beyond its arithmetic, in the units of `Kernel.cost`.
_OVERHEAD = 10


class Home(Enum):
    """Where a slot's elements are while the kernel runs."""

    ARGUMENT = "in its buffer"
    CACHED = "in a private array, copied from its buffer and back"
    PRIVATE = "in a private array alone"


class Slot(NamedTuple):
    """A buffer of the loop's. Its length matters only if it has a private array."""

    dtype: DType
    length: int
    home: Home


class Call(NamedTuple):
    """A kernel on some of the loop's slots and sizes, by their positions."""

    kernel: Kernel
    slots: tuple[int, ...]
    sizes: tuple[int, ...]


class Repeat(NamedTuple):
    """A loop. Its number of trips is a polynomial in the sizes, or else the slot that holds it."""

    trips: Polynomial | int
    body: tuple[Item, ...]
    is_branch: bool


Item: TypeAlias = Call | Repeat


class WholeLoop(NamedTuple):
    """All that decides the kernel's code."""

    loop: Repeat
    # Those that are not private come first, and are the kernel's buffers in that order.
    slots: tuple[Slot, ...]
    size_count: int
    # The slot of the run's failure record, if the loop has checks.
    failure: int | None
    # How much work one launch does, in the units of `Kernel.cost`.
    fuel: int


def bounded_cost(item: Item, fuel: int) -> int | None:
    """The most work that it can do, or None if that may pass `fuel`, and so it can be suspended."""
    if isinstance(item, Call):
        return (item.kernel.cost.constant or 0) + _OVERHEAD
    trips = 1 if item.is_branch else None if isinstance(item.trips, int) else item.trips.constant
    costs = [bounded_cost(inner, fuel) for inner in item.body]
    if trips is None or None in costs:
        return None
    total = trips * sum(filter(None, costs))
    return total if total <= fuel else None


def stretches(items: Iterable[Item], fuel: int) -> Iterator[Repeat | list[Item]]:
    """Each loop that can be suspended, and the runs of items between those."""
    for is_long, run in itertools.groupby(items, lambda item: bounded_cost(item, fuel) is None):
        if is_long:
            yield from (item for item in run if isinstance(item, Repeat))
        else:
            yield list(run)


def progress_length(whole: WholeLoop) -> int:
    """The length of the record of progress, which is the last buffer; or 0 if there is none."""
    count = _long_loop_count(whole.loop, whole.fuel)
    return count and _SUSPENDED_IN + 1 + count


@lru_cache(maxsize=64)
def starting_kernel(length: int) -> Kernel:
    """The kernel that fills a record of progress, and asks for the first launch."""
    code = Builder([INT64])
    task = code.register(INT64)
    for position in range(length):
        code.store(0, polynomial(position), code.literal(position == _LAUNCHES))
    return Kernel((INT64,), (), (), task.register, tuple(code.body), (), polynomial(length))


@lru_cache(maxsize=256)
def whole_loop_kernel(whole: WholeLoop) -> Kernel:
    """The kernel. Equal loops get the very same one."""
    return _Writer(whole).kernel()


def _long_loop_count(item: Item, fuel: int) -> int:
    if isinstance(item, Call) or bounded_cost(item, fuel) is not None:
        return 0
    return 1 + sum(_long_loop_count(inner, fuel) for inner in item.body)


class _Writer:
    """Slots that have private arrays end up in registers, once the compiler has optimised them.

    While the kernel runs, its record's `_SUSPENDED_IN` is 0 in the usual course, the loop's number
    on the way back into that loop, and the negative of that on the way out.
    """

    def __init__(self, whole: WholeLoop) -> None:
        self._whole, self._slots = whole, list(whole.slots)
        self._arguments = [i for i, slot in enumerate(whole.slots) if slot.home is not Home.PRIVATE]
        if length := progress_length(whole):
            self._arguments.append(len(self._slots))
            self._slots.append(Slot(INT64, length, Home.CACHED))
        self._types = tuple(self._slots[i].dtype for i in self._arguments)
        self._code = code = Builder(self._types)
        # Being first, these registers have the numbers of the sizes' positions.
        self._sizes = [code.register(INT64) for _ in range(whole.size_count)]
        self._task = code.register(INT64)
        self._buffers = [
            i if slot.home is Home.ARGUMENT else code.array(slot.length, slot.dtype)
            for i, slot in enumerate(self._slots)
        ]
        self._progress, self._fuel = self._buffers[-1], code.array(1, INT64)
        self._arrays: dict[Kernel, list[int]] = {}
        self._written = {self._progress} if length else set()
        self._numbers = itertools.count(1)

    def kernel(self) -> Kernel:
        code, whole = self._code, self._whole
        cached = [
            (argument, self._buffers[i], self._slots[i].length)
            for argument, i in enumerate(self._arguments)
            if self._slots[i].home is Home.CACHED
        ]
        for argument, array, length in cached:
            self._copy(argument, array, length)
        cost = bounded_cost(whole.loop, whole.fuel)
        if cost is None:
            self._until_suspended()
        else:
            self._straight([whole.loop])
        for argument, array, length in cached:
            if array in self._written:
                self._copy(array, argument, length)
        return Kernel(
            buffers=self._types,
            arrays=tuple(code.arrays),
            sizes=tuple(size.register for size in self._sizes),
            task=self._task.register,
            body=tuple(code.body),
            grid=(),
            cost=polynomial(cost or whole.fuel),
            is_whole_loop=True,
        )

    def _copy(self, source: int, destination: int, length: int) -> None:
        code = self._code
        code.loop(
            ZERO,
            polynomial(length),
            1,
            (),
            lambda i, _: code.store(destination, i, code.load(source, i)),
        )

    def _get(self, position: int) -> Number:
        return self._code.load(self._progress, polynomial(position))

    def _set(self, position: int, value: Number, mask: Number | None = None) -> None:
        self._code.store(self._progress, polynomial(position), value, mask=mask)

    def _trips(self, loop: Repeat) -> Number:
        if isinstance(loop.trips, int):
            return self._code.load(self._buffers[loop.trips], ZERO)
        return self._code.evaluate(loop.trips)

    def _straight(self, items: Iterable[Item]) -> None:
        code = self._code
        for item in items:
            if isinstance(item, Call):
                self._call(item)
                continue
            stop = self._trips(item).index if isinstance(item.trips, int) else item.trips
            code.loop(ZERO, stop, 1, (), partial(self._trip, item), 1 if item.is_branch else None)

    def _trip(self, loop: Repeat, *_: object) -> None:
        self._straight(loop.body)

    def _call(self, call: Call) -> None:
        code, kernel = self._code, call.kernel
        if kernel not in self._arrays:
            self._arrays[kernel] = [code.array(*array) for array in kernel.arrays]
        buffers = [*(self._buffers[slot] for slot in call.slots), *self._arrays[kernel]]
        self._written.update(buffers[i] for i in accesses_of(kernel).stored)
        inline(code, kernel, buffers, [self._sizes[i] for i in call.sizes])

    def _until_suspended(self) -> None:
        code = self._code
        code.store(self._fuel, ZERO, code.literal(self._whole.fuel))
        self._long_loop(self._whole.loop)
        place = self._get(_SUSPENDED_IN)
        self._set(_SUSPENDED_IN, -place)
        self._set(_LAUNCHES, self._get(_LAUNCHES) + place.differs(0).convert(INT64))

    def _long_loop(self, loop: Repeat) -> None:
        code, fuel, number = self._code, self._whole.fuel, next(self._numbers)
        done, place = _SUSPENDED_IN + number, self._get(_SUSPENDED_IN)
        is_within = (place >= number) & (place < number + _long_loop_count(loop, fuel))
        self._set(done, place.equals(0).select(0, self._get(done)))
        self._set(_SUSPENDED_IN, place.equals(number).select(0, place))

        def has_trips_left() -> Number:
            return self._get(done) < self._trips(loop)

        def trip(_: Polynomial, __: Sequence[Number]) -> list[Number]:
            self._long_trip(loop, number)
            return [self._get(_SUSPENDED_IN).equals(0) & has_trips_left()]

        goes_on = (place.equals(0) | is_within) & has_trips_left()
        code.loop(ZERO, polynomial(fuel), 1, [goes_on], trip, goes_on=0)

    def _long_trip(self, loop: Repeat, number: int) -> None:
        """One trip, or what is left of it. A loop is suspended only between two of its trips."""
        code, whole, cost = self._code, self._whole, _OVERHEAD
        parts = list(stretches(loop.body, whole.fuel))
        for part in parts:
            if isinstance(part, Repeat):
                self._long_loop(part)
                continue
            cost += sum(bounded_cost(item, whole.fuel) or 0 for item in part)
            if len(parts) == 1:
                self._straight(part)
            else:
                code.only_if(self._get(_SUSPENDED_IN).equals(0), partial(self._straight, part))
        place, left = self._get(_SUSPENDED_IN), code.load(self._fuel, ZERO) - cost
        code.store(self._fuel, ZERO, left)
        stops = left < 0
        if whole.failure is not None:
            stops |= code.load(self._buffers[whole.failure], ZERO).differs(0)
        done = _SUSPENDED_IN + number
        self._set(done, self._get(done) + place.equals(0).convert(INT64))
        self._set(_SUSPENDED_IN, (place.equals(0) & stops).select(-number, place))
