"""How many trips the gradient of each `while_loop` can store, which only a run can find out."""

import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeAlias, TypeVar

from tensorplay.compiler.frontend.program import Program
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import LoopCapacityError
from tensorplay.registry import ops

Result = TypeVar("Result")
# A number of trips for each loop, by the loop's own number.
TripCapacity: TypeAlias = Mapping[int, int]

FIRST_CAPACITY = 8
# A size of 1 would get kernels of its own, whose results may differ in their last bits.
_LEAST_CAPACITY = 2
_MAX_REMEMBERED = 1024


class Capacities:
    """What recent runs needed. One kind of run never pays for another's long loops."""

    def __init__(self) -> None:
        self._known: OrderedDict[Hashable, TripCapacity] = OrderedDict()

    def capacity(self, program: Program, feeds: Sequence[Array]) -> TripCapacity:
        """What a run with these feeds would start with."""
        return self._known.get(_kind_of_run(program, feeds)) or _uniform(program, FIRST_CAPACITY)

    def fit(
        self, attempt: Callable[[TripCapacity], Result], program: Program, feeds: Sequence[Array]
    ) -> Result:
        """The result of the first attempt whose capacities suffice and fit in memory.

        An attempt that fails has changed nothing, so it is simply made again.
        """
        needed = _uniform(program, _LEAST_CAPACITY)
        if not needed:
            return attempt({})
        capacity, key = self.capacity(program, feeds), _kind_of_run(program, feeds)
        transcript = ops.Transcript()
        while True:
            self._remember(key, capacity)
            try:
                with transcript.attempt():
                    return attempt(capacity)
            except LoopCapacityError as error:
                trips, loop = error.details
                needed[loop], capacity = trips, {**capacity, loop: _rounded_up(trips)}
            except MemoryError:
                if capacity == needed:
                    del self._known[key]  # Later runs may have shorter loops.
                    raise
                capacity = dict(needed)

    def _remember(self, key: Hashable, capacity: TripCapacity) -> None:
        self._known[key] = capacity
        self._known.move_to_end(key)
        if len(self._known) > _MAX_REMEMBERED:
            self._known.popitem(last=False)


def _kind_of_run(program: Program, feeds: Sequence[Array]) -> Hashable:
    """What decides the bytes that a trip takes."""
    # Ranks whose feeds differ in shape must still repeat the same runs, or their collectives part.
    if program.has_ordered_ops:
        return weakref.ref(program)
    sizes = (feeds[i].tobytes() for i in program.size_feeds if i < len(feeds))
    return (weakref.ref(program), *(feed.shape for feed in feeds), *sizes)


def _uniform(program: Program, trips: int) -> dict[int, int]:
    return {
        implicit.number: trips
        for implicit in program.implicit_feeds
        if implicit.op == ops.LOOP_CAPACITY
    }


def _rounded_up(trips: int) -> int:
    """A power of two, so that loops that keep getting longer are seldom run again."""
    return 1 << (trips - 1).bit_length()
