"""Mutual exclusion for a session's device."""

from collections.abc import Callable
from typing import Any

from tensorplay.graph.errors import StateError
from tensorplay.graph.locks import new_lock
from tensorplay.runtime.float_mode import default_float_mode, is_default_float_mode


class Guard:
    """Lets one action at a time reach the device, and none once the session is closed.

    The lock is re-entrant and is freed by a fork, so `is_running` is what stops a host op that
    calls its own session, and a child that inherited half a run.
    """

    def __init__(self) -> None:
        self.lock = new_lock()
        self.is_running = self.is_closed = False

    def exclusively(self, action: Callable[..., Any], *arguments: Any) -> Any:
        """`action(*arguments)`, as the session's only work, in the default floating-point mode."""
        with self.lock:
            if self.is_closed or self.is_running:
                self.require_open()
                raise StateError(
                    "the session is in the middle of a run, or was at a fork; use another one"
                )
            try:
                self.is_running = True
                if is_default_float_mode():
                    return action(*arguments)
                with default_float_mode():
                    return action(*arguments)
            finally:
                self.is_running = False

    def require_open(self) -> None:
        """Raise if the session is closed."""
        if self.is_closed:
            raise StateError(
                "the session is closed; run inside its `with` block, or make a new one"
            )
