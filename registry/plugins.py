"""Packages that add to the registry through the `tensorplay.plugins` entry point.

They load when the registry is first listed, added to, or asked for a name that it lacks. So a
program that uses only built-in ops never pays for the search.
"""

from __future__ import annotations

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from tensorplay.graph.errors import UnknownNameError
from tensorplay.graph.locks import new_lock
from tensorplay.graph.modes import setting
from tensorplay.graph.source import Source, user_module, user_package, user_source

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "tensorplay.plugins"

Table = TypeVar("Table", bound=dict[Any, Any])
Value = TypeVar("Value")

# Who holds the names of the library's own ops, rules and methods.
LIBRARY = "TensorPlay"

_lock = new_lock()
_tables: list[dict[Any, Any]] = []
# The entry points that are still to load, once they have been looked for.
_waiting: list[list[EntryPoint]] = []
# The top-level packages of all entry points.
_packages: set[str] = set()
_loading: ContextVar[str | None] = ContextVar("loading", default=None)


def revertible(table: Table) -> Table:
    """`table`, in which what a failing plugin changed is undone. Its values must be immutable."""
    _tables.append(table)
    return table


def current_provider() -> str:
    """Who is registering something now: a plugin's distribution, or else the caller's package."""
    return _loading.get() or user_package()


def holder(provider: str, source: Source) -> str:
    """Who holds a name, for a message."""
    return f"{provider!r} (at {source})"


@dataclass(frozen=True)
class Registration(Generic[Value]):
    """A rule, a kernel, an aggregation method or a converter, and who registered it."""

    value: Value
    holder: str = LIBRARY
    provider: str | None = None
    module: str | None = None

    def may_be_replaced(self) -> bool:
        """Whether what is being registered now may take its place."""
        return is_same_module(self.provider, self.module)


def registration(value: Value) -> Registration[Value]:
    """`value`, as registered by the caller."""
    provider = current_provider()
    return Registration(value, holder(provider, user_source()), provider, user_module())


def is_same_module(provider: str | None, module: str | None) -> bool:
    """Whether the caller is that module again. Two plugins that share a helper module are not."""
    return module == user_module() and _loading.get() in (None, provider)


def is_plugin() -> bool:
    """Whether the caller is a plugin: one that is loading, or that the program has imported."""
    return is_loading() or user_package() in _packages


def is_loading() -> bool:
    """Whether a plugin's function is running."""
    return _loading.get() is not None


def load_plugins() -> None:
    """Run each plugin's function, once. One that fails gives a warning, and leaves nothing."""
    if is_loading():
        return
    with _lock:
        if not _waiting:
            _waiting.append(_entry_points())
            _packages.update(_module_of(entry).partition(".")[0] for entry in _waiting[0])
        (waiting,) = _waiting
        for entry in list(waiting):
            # A plugin that is being imported may have got here before defining its function.
            if entry in waiting and not _is_being_imported(_module_of(entry)):
                waiting.remove(entry)
                _load(entry)


def _entry_points() -> list[EntryPoint]:
    from importlib.metadata import entry_points

    try:
        found = entry_points(group=ENTRY_POINT_GROUP)
    except (OSError, TypeError, ValueError) as error:
        message = f"no plugin is loaded, as some package's entry points cannot be read: {error}"
        warnings.warn_explicit(message, RuntimeWarning, *user_source())
        return []
    return sorted(found, key=lambda entry: (entry.name, entry.value))


def _module_of(entry: EntryPoint) -> str:
    return entry.value.partition(":")[0].strip()


def _is_being_imported(module: str) -> bool:
    parts = module.split(".")
    loaded = (sys.modules.get(".".join(parts[: end + 1])) for end in range(len(parts)))
    return any(getattr(getattr(each, "__spec__", None), "_initializing", False) for each in loaded)


def _load(entry: EntryPoint) -> None:
    provider = getattr(entry.dist, "name", None) or entry.name
    try:
        with _all_or_nothing(), setting(_loading, provider):
            entry.load()()
    except (Exception, SystemExit) as error:
        message = (
            f"the plugin {entry.name!r} of {provider!r} ({entry.value}) failed to load, and what "
            f"it registered in loading is removed: {type(error).__name__}: {error}"
        )
        if isinstance(error, UnknownNameError):
            message += " (plugins load in the order of their entry points' names)"
        warnings.warn_explicit(message, RuntimeWarning, *user_source())


@contextmanager
def _all_or_nothing() -> Iterator[None]:
    before = [dict(table) for table in _tables]
    try:
        yield
    except BaseException:
        # A table that the plugin's imports made was empty before.
        before += [{}] * (len(_tables) - len(before))
        for table, entries in zip(_tables, before, strict=True):
            table.update(entries)
            for key in table.keys() - entries.keys():
                del table[key]
        raise
