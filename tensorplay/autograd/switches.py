"""Modes as PyTorch's users expect them: context managers that also decorate."""

from __future__ import annotations

import functools
from collections.abc import Callable
from contextvars import ContextVar
from typing import ParamSpec, TypeVar

from tensorplay.graph.modes import setting
from tensorplay.registry.table import checked_callable

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class Switch:
    """Gives a mode a value inside a `with` block, or inside each call of a function."""

    def __init__(self, mode: ContextVar[bool], value: bool) -> None:
        self._mode, self._value = mode, value
        self._earlier: list[bool] = []

    def __enter__(self) -> None:
        self._earlier.append(self._mode.get())
        self._mode.set(self._value)

    def __exit__(self, *_: object) -> None:
        self._mode.set(self._earlier.pop())

    def __call__(self, function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        @functools.wraps(checked_callable(function, "what a mode decorates"))
        def wrapper(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
            with setting(self._mode, self._value):
                return function(*args, **kwargs)

        return wrapper


class Immediate(Switch):
    """Sets the mode when constructed. As a context manager or decorator, it restores it later."""

    def __init__(self, mode: ContextVar[bool], value: bool) -> None:
        super().__init__(mode, value)
        self._before = [mode.get()]
        mode.set(value)

    def __enter__(self) -> None:
        self._undo()
        super().__enter__()

    def __call__(self, function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
        self._undo()
        return super().__call__(function)

    def _undo(self) -> None:
        """Take back the constructor's change, the first time that this is called."""
        if self._before:
            self._mode.set(self._before.pop())
