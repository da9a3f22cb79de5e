"""The ambient settings under which nodes are built. Each thread and task has its own."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple

from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, DeviceError, StateError

if TYPE_CHECKING:
    from tensorplay.graph.graph import Graph
    from tensorplay.graph.node import Node
    from tensorplay.graph.source import Source
    from tensorplay.graph.tensor import Tensor


class Scope(NamedTuple):
    """Where a new node goes, and what it is marked with."""

    graph: Graph | None = None
    prefix: str = ""
    device: str | None = None
    gradient_of: Node | None = None
    aggregates: bool = False
    origin: Node | None = None
    # The node that new ones are made in place of. They take its line and its grad mode.
    model: Node | None = None
    # Where new nodes come from, if that is a model's file and not the user's line.
    source: Source | None = None
    # The trip counters of the loops whose bodies are being built, outermost first.
    trips: tuple[Tensor, ...] = ()
    is_expansion: bool = False
    # What leaving a `with graph:` block goes back to.
    outer: Scope | None = None


current_scope: ContextVar[Scope] = ContextVar("scope", default=Scope())  # noqa: B039 (immutable)


class changed_scope:
    """Build with some fields of the scope replaced. A class is entered faster than a generator."""

    def __init__(self, **changes: Any) -> None:
        self._changes = changes

    def __enter__(self) -> None:
        self._token = current_scope.set(current_scope.get()._replace(**self._changes))

    def __exit__(self, *_: object) -> None:
        current_scope.reset(self._token)


@contextmanager
def name_scope(name: str) -> Iterator[None]:
    """Put a prefix before the names of the nodes that are built in a `with` block.

    Parameters
    ----------
    name
        The prefix, which a "/" follows. Scopes nest.

    Returns
    -------
    context manager
        For the `with` statement. It also serves as a decorator.

    Examples
    --------
    >>> with tp.name_scope("layer"):
    ...     tp.Variable(0.0, name="bias").name
    'layer/bias'
    """
    with changed_scope(prefix=f"{current_scope.get().prefix}{checked_name(name)}/"):
        yield


def device(name: str) -> AbstractContextManager[None]:
    """Mark the nodes that are built in a `with` block for a device.

    A run computes them there, and copies values between devices as needed. Other nodes run on the
    session's device. The block cannot be inside the body of a branch or a loop.

    Parameters
    ----------
    name
        "cpu", "opencl", "opencl:N" or "reference". `tp.devices()` lists those that are present.

    Returns
    -------
    context manager
        For the `with` statement.

    Examples
    --------
    >>> with tp.device("cpu"):
    ...     tp.ones(3).device
    'cpu'
    """
    graph = current_scope.get().graph
    if graph is not None and graph.parent is not None:
        raise StateError("tp.device works at the top level only; put it around the control flow")
    return changed_scope(device=checked_device_name(name))


def checked_name(name: object) -> str:
    """`name`, if a node can have it."""
    if not isinstance(name, str):
        raise ArgumentTypeError(f"a name must be a string, not {name!r}")
    if not name or ":" in name:
        raise ArgumentError(f"{name!r} cannot be a name: use some text without ':'")
    return name


def beside(device: str | None) -> AbstractContextManager[None]:
    """Put the library's nodes with the tensor that they work on, if that is marked for a device."""
    return changed_scope(device=device or current_scope.get().device)


def checked_device_name(name: object) -> str:
    """`name`, if it is spelled like a device."""
    if not (isinstance(name, str) and re.fullmatch(r"cpu|reference|opencl(:[0-9]{1,9})?", name)):
        raise DeviceError(
            f"unknown device {name!r}; use 'cpu', 'opencl', 'opencl:N' or 'reference' "
            "(tp.devices() lists those present)"
        )
    return name
