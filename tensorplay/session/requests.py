"""From a choice of fetches and feeds to the program that computes it."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorplay.compiler.frontend.program import Program, make_program
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.graph import Graph, ScratchGraph, require_visible
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.apply import GROUP
from tensorplay.runtime.backend import Backend
from tensorplay.runtime.collector import collector_paused
from tensorplay.runtime.float_mode import default_float_mode
from tensorplay.session.guard import Guard

_MAX_PROGRAMS = 256


@dataclass(frozen=True, eq=False)
class Request:
    """A choice of fetches and feeds, resolved."""

    program: Program
    fetches: list[Tensor]
    feeds: list[Tensor]
    # The positions of the fetches that only run things, as `tp.group` does. They give None.
    valueless: list[int]


class Requests:
    """A session's most recently used requests."""

    def __init__(self, graph: Graph, guard: Guard, backend: Backend) -> None:
        self._graph, self._guard, self._backend = graph, guard, backend
        self._known: OrderedDict[Hashable, Request] = OrderedDict()

    def tensor(self, key: Any) -> Tensor:
        """The tensor that a fetch or a feed's key is, or names."""
        if isinstance(key, str):
            return self._graph[key]
        if not isinstance(key, Tensor):
            raise ArgumentTypeError(f"expected a tensor or its name, not {key!r}")
        if key.graph is not self._graph and not isinstance(key.graph, ScratchGraph):
            require_visible(key, self._graph)
        return key

    def find(
        self, fetch_keys: Sequence[Any], feed_keys: Sequence[Any], must_be_finite: bool = False
    ) -> Request:
        """The request for these tensors or names, made if it is new."""
        fetches, feeds = list(map(self.tensor, fetch_keys)), list(map(self.tensor, feed_keys))
        key = (must_be_finite, *fetches, None, *feeds)
        with self._guard.lock:
            self._guard.require_open()
            if key not in self._known:
                self._known[key] = self._prepare(fetches, feeds, must_be_finite)
                if len(self._known) > _MAX_PROGRAMS:
                    self._known.popitem(last=False)
            self._known.move_to_end(key)
            return self._known[key]

    def clear(self) -> None:
        """Let go of every program."""
        self._known.clear()

    def _prepare(self, fetches: list[Tensor], feeds: list[Tensor], must_be_finite: bool) -> Request:
        seen = set()
        for feed in feeds:
            if feed in seen or feed.node.op == GROUP:
                problem = "is fed twice" if feed in seen else "has no value, and cannot be fed"
                raise ArgumentError(f"{feed.name!r} {problem}")
            seen.add(feed)
        with default_float_mode(), collector_paused():  # Expansions round their constants.
            inlines, uses_kernels = self._backend.should_inline, self._backend.uses_kernels
            program = make_program(
                fetches, feeds, inlines, must_be_finite, uses_kernels, self._backend.lacks_float64
            )
        valueless = [i for i, x in enumerate(fetches) if x.node.op == GROUP]
        return Request(program, fetches, feeds, valueless)
