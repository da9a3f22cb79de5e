"""Values that outlast a run, such as packed weights, and when they must be computed again."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from weakref import WeakSet, WeakValueDictionary

from tensorplay.compiler.plan.steps import Buffer, Launch
from tensorplay.graph.dtypes import Array
from tensorplay.graph.tensor import Tensor
from tensorplay.runtime.allocator import Allocation
from tensorplay.runtime.device import Layout, Runner


@dataclass(eq=False)
class KeptValue:
    """One such value. It lives for as long as a runner reads it."""

    # The variable, or the constant's array, that it is computed from.
    source: Tensor | Array
    allocation: Allocation
    compute: Runner
    is_current: bool = False


class KeptValues:
    """Those of one session. Plans that keep the same function of a variable share its memory."""

    def __init__(self) -> None:
        self._values: WeakValueDictionary[Hashable, KeptValue] = WeakValueDictionary()
        self._current: dict[Tensor, WeakSet[KeptValue]] = {}

    def find(self, layout: Layout) -> dict[Buffer, KeptValue]:
        """The values that the layout keeps and that exist already."""
        found = ((b, self._values.get(_key(layout, x))) for b, x in layout.plan.kept.items())
        return {buffer: value for buffer, value in found if value is not None}

    def add(
        self, layout: Layout, launch: Launch, allocation: Allocation, compute: Runner
    ) -> KeptValue:
        """A new value, which the first run that reads it computes."""
        value = KeptValue(layout.owner(launch.buffers[0]), allocation, compute)
        self._values[_key(layout, launch)] = value
        return value

    def invalidate(self, variables: Iterable[Tensor]) -> None:
        """Note that these are about to be assigned."""
        for variable in self._current.keys() & variables:
            for value in self._current[variable]:
                value.is_current = False
            del self._current[variable]

    def wrapped(
        self, runner: Runner, reads: Collection[KeptValue], assigns: Collection[Tensor]
    ) -> Runner:
        """A runner that first brings what it reads up to date, and invalidates what it assigns."""
        current, assigned = self._current, frozenset(assigns)

        def run(feeds: Sequence[Array]) -> list[Array]:
            for value in reads:
                if not value.is_current:
                    self._compute(value)
            if current:
                self.invalidate(assigned)
            return runner(feeds)

        return run if reads or assigns else runner

    def _compute(self, value: KeptValue) -> None:
        if isinstance(value.source, Tensor):
            self._current.setdefault(value.source, WeakSet()).add(value)
        value.compute(())
        value.is_current = True


def _key(layout: Layout, launch: Launch) -> Hashable:
    # A value holds its source, so the id cannot be another's while the entry lasts.
    return launch.kernel, launch.device, id(layout.owner(launch.buffers[0]))
