"""What `jit`, `grad` and `value_and_grad` share: a function's traces, compiled in one session."""

import functools
import inspect
import itertools
import sys
import warnings
from collections.abc import Callable, Hashable, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass
from enum import Enum
from types import MethodType
from typing import Any

from tensorplay.autograd.call_keys import is_fed_array
from tensorplay.autograd.traced import require_trained
from tensorplay.graph.graph import Graph, ScratchGraph, next_serial
from tensorplay.graph.locks import new_lock
from tensorplay.graph.modes import setting
from tensorplay.graph.nesting import flatten, mapped, unflatten
from tensorplay.graph.scope import checked_device_name, current_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.session import Session

MAX_TRACES = 64

# While a derivative traces a function in the user's own graph: the serial at which it began.
differentiating_since: ContextVar[int | None] = ContextVar("differentiating_since", default=None)
# Whether `jit` is tracing a function, whose later calls must see what the variables are by then.
under_jit: ContextVar[bool] = ContextVar("under_jit", default=False)

_NUMBERS = (bool, int, float, complex)
_clock = itertools.count()


@dataclass(slots=True)
class _Trace:
    run: Callable[..., Any]
    last_used: int


class CompiledFunction:
    """A transformed function that keeps its most recently used traces.

    It has the name and the docstring of the function, and binds as a method does.
    """

    __wrapped__: Callable[..., Any]

    def __init__(
        self, fn: Callable[..., Any], device: str, session: Session | None, seed: int | None = None
    ) -> None:
        checked_device_name(device)
        require_trained([], session)
        functools.update_wrapper(self, fn, updated=["__dict__"] if inspect.isfunction(fn) else [])
        self._device, self._given_session, self._seed = device, session, seed
        self._session = session
        self._traces: dict[Hashable, _Trace] = {}
        self._lock = new_lock()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError

    def __get__(self, instance: object, owner: type | None = None) -> Callable[..., Any]:
        return self if instance is None else MethodType(self, instance)

    def __reduce__(self) -> str | tuple[object, ...]:
        # A decorated function has lost its name to this object, so only that name can be pickled.
        name = getattr(self, "__qualname__", "")
        found: object = sys.modules.get(self.__module__)
        for part in name.split("."):
            found = getattr(found, part, None)
        return name if found is self else (type(self), self._arguments())

    def _arguments(self) -> tuple[object, ...]:
        """What makes another like it, which has no traces yet."""
        raise NotImplementedError

    def _find(self, key: Hashable) -> Callable[..., Any] | None:
        """The trace for a key. It takes no lock, so no call waits while another is traced."""
        trace = self._traces.get(key)
        if trace is None:
            return None
        trace.last_used = next(_clock)
        return trace.run

    def _keep(self, key: Hashable, run: Callable[..., Any]) -> Callable[..., Any]:
        """Store a trace, and drop the least recently used. The caller holds the lock."""
        self._traces[key] = _Trace(run, next(_clock))
        if len(self._traces) > MAX_TRACES:
            del self._traces[min(self._traces, key=lambda each: self._traces[each].last_used)]
        return run

    def _compile(
        self, results: Any, feeds: Sequence[Tensor], static: Sequence[object]
    ) -> Callable[..., Any]:
        """The function from an array for each feed to `results`, with arrays for their tensors.

        Texts, functions and the `static` arguments among the results are handed back as they are.
        """
        leaves, structure = flatten(results)
        given = set(map(id, static))
        kept = {i: x for i, x in enumerate(leaves) if _is_label(x) or id(x) in given}
        require_trained([x for x in leaves if isinstance(x, Tensor)], self._given_session)
        self._session = self._session or Session(Graph(), self._device, seed=self._seed)
        if not kept:
            return self._session.compile(results, feeds)
        run = self._session.compile([None if i in kept else x for i, x in enumerate(leaves)], feeds)
        return lambda *arrays: unflatten(
            structure, [kept.get(i, x) for i, x in enumerate(run(*arrays))]
        )


def differentiating() -> AbstractContextManager[None]:
    """A context in which a function is traced for its derivative. The outermost one counts."""
    since = differentiating_since.get()
    return setting(differentiating_since, next_serial() if since is None else since)


def is_tracing() -> bool:
    """Whether a function is being traced: a body, or one under `jit`, `grad` or the like."""
    graph = current_scope.get().graph
    return graph is not None and (is_trace(graph) or differentiating_since.get() is not None)


def is_trace(graph: Graph) -> bool:
    """Whether the graph holds a traced function, and is not one of the user's."""
    return graph.parent is not None or isinstance(graph, ScratchGraph)


def with_tensors(results: Any) -> Any:
    """What a function returned, with constants for its numbers and arrays."""
    return mapped(
        lambda x: as_tensor(x) if is_fed_array(x) or type(x) in _NUMBERS else x,
        results,
    )


def tensors_in(nested: Any) -> list[Tensor]:
    """The leaves that are tensors."""
    return [leaf for leaf in flatten(nested)[0] if isinstance(leaf, Tensor)]


def warn_of_lost_assignments(graph: Graph, results: Any) -> None:
    """Warn of an assignment in the trace that no result needs, since it will never be made."""
    needed = set(ancestors(tensors_in(results)))
    for node in graph.nodes:
        if node.op == ops.ASSIGN and node not in needed:
            text = (
                f"the assignment to {node.inputs[0].name!r} is never made, since the function "
                "does not return it; return it, or the optimiser's step, with the other results"
            )
            warnings.warn_explicit(text, UserWarning, *node.source)
            return


def _is_label(leaf: object) -> bool:
    return isinstance(leaf, str | bytes | Enum) or callable(leaf)
