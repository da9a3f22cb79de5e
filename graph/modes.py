"""Switches that outlast a `with graph:` block. Each thread and task has its own."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Setting = TypeVar("Setting")

# Whether the nodes being built let derivatives through.
grad_enabled: ContextVar[bool] = ContextVar("grad_enabled", default=True)
# Whether runs refuse to give or assign NaN and infinity.
anomalies_detected: ContextVar[bool] = ContextVar("anomalies_detected", default=False)


@contextmanager
def setting(variable: ContextVar[Setting], value: Setting) -> Iterator[None]:
    """Give a context variable a value for the length of a block."""
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)
