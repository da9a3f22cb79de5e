"""The feeds that a session adds by itself: the keys of random draws, and loops' capacities."""

import hashlib
import secrets
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from tensorplay.compiler.frontend.program import ImplicitFeed, Program
from tensorplay.graph.dtypes import Array
from tensorplay.registry import ops
from tensorplay.runtime.capacities import FIRST_CAPACITY, Capacities, TripCapacity

Result = TypeVar("Result")


class ImplicitFeeds:
    """One session's seed, how far each stream has advanced, and each loop's capacity."""

    def __init__(self, seed: int | None) -> None:
        self._seed = secrets.randbits(64) if seed is None else seed
        self._draws: Counter[int] = Counter()
        self.capacities = Capacities()

    @property
    def random_state(self) -> tuple[int, dict[int, int]]:
        """The seed, and how often each stream has advanced."""
        return self._seed, dict(self._draws)

    @random_state.setter
    def random_state(self, state: tuple[int, dict[int, int]]) -> None:
        self._seed, self._draws = state[0], Counter(state[1])

    def feeds(self, program: Program, capacity: TripCapacity | None = None) -> list[Array]:
        """The values of the program's last feeds, for its next run."""
        return [self._value(implicit, capacity or {}) for implicit in program.implicit_feeds]

    def run(
        self,
        execute: Callable[[Program, Sequence[Array]], Result],
        program: Program,
        feeds: Sequence[Array],
    ) -> Result:
        """Run the program, and advance the streams that it drew from."""
        result = self.rehearse(execute, program, feeds)
        self._draws.update(
            s.number for s in program.implicit_feeds if s.op == ops.STREAM_KEY and s.is_live
        )
        return result

    def rehearse(
        self,
        execute: Callable[[Program, Sequence[Array]], Result],
        program: Program,
        feeds: Sequence[Array],
    ) -> Result:
        """Run the program, and advance no stream."""
        return self.capacities.fit(
            lambda capacity: execute(program, [*feeds, *self.feeds(program, capacity)]),
            program,
            feeds,
        )

    def _value(self, implicit: ImplicitFeed, capacity: TripCapacity) -> Array:
        if implicit.op == ops.LOOP_CAPACITY:
            return np.array(capacity.get(implicit.number, FIRST_CAPACITY), "int64")
        state = struct.pack("<3Q", self._seed, implicit.number, self._draws[implicit.number])
        digest = hashlib.blake2b(state, digest_size=8).digest()
        return np.array(int.from_bytes(digest, "little"), "uint64")
