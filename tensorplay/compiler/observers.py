"""Watching the compiler's stages, for `tensorplay inspect --stage` and for the verifiers."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import TypeAlias, TypeVar

from tensorplay.graph.modes import setting

Result = TypeVar("Result")
# It is called with the name of each stage, and what that made.
Observer: TypeAlias = Callable[[str, object], None]

_observers: ContextVar[tuple[Observer, ...]] = ContextVar("observers", default=())


def observing(observer: Observer) -> AbstractContextManager[None]:
    """Show `observer` each stage of what is compiled inside the block."""
    return setting(_observers, (*_observers.get(), observer))


def is_observed() -> bool:
    """Whether something waits to see the stages, so that no cached plan may stand in for them."""
    return bool(_observers.get())


def stage(name: str, result: Result) -> Result:
    """`result`, once every observer has seen it."""
    for observer in _observers.get():
        observer(name, result)
    return result
