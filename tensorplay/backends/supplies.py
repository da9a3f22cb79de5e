"""The feeds that a session supplies by itself: the keys of random draws, and room for loops."""

import hashlib
import secrets
import struct
from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from tensorplay.backends.capacities import FIRST_CAPACITY, Capacities, Room
from tensorplay.compiler.program import Program, Supply
from tensorplay.graph.dtypes import Array
from tensorplay.registry import ops

Result = TypeVar("Result")


class Supplies:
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

    def feeds(self, program: Program, room: Room | None = None) -> list[Array]:
        """The values of the program's last feeds, for its next run."""
        return [self._value(supply, room or {}) for supply in program.supplies]

    def run(
        self,
        execute: Callable[[Program, Sequence[Array]], Result],
        program: Program,
        feeds: Sequence[Array],
    ) -> Result:
        """Run the program, and advance the streams that it drew from."""
        result = self.rehearse(execute, program, feeds)
        self._draws.update(
            s.number for s in program.supplies if s.op == ops.STREAM_KEY and s.is_live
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
            lambda room: execute(program, [*feeds, *self.feeds(program, room)]), program, feeds
        )

    def _value(self, supply: Supply, room: Room) -> Array:
        if supply.op == ops.LOOP_CAPACITY:
            return np.array(room.get(supply.number, FIRST_CAPACITY), "int64")
        state = struct.pack("<3Q", self._seed, supply.number, self._draws[supply.number])
        digest = hashlib.blake2b(state, digest_size=8).digest()
        return np.array(int.from_bytes(digest, "little"), "uint64")
