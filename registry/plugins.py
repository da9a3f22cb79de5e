"""Packages that add to the registry through the `tensorplay.plugins` entry point.

They load when the registry is first listed, added to, or asked for a name that it lacks. So a
program that uses only built-in ops never pays for the search.
"""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

from tensorplay.graph.errors import UnknownNameError
from tensorplay.graph.locks import new_lock
from tensorplay.graph.modes import setting
from tensorplay.graph.source import Source, user_package, user_source

ENTRY_POINT_GROUP = "tensorplay.plugins"

Table = TypeVar("Table", bound=dict[str, Any])

_lock = new_lock()
_tables: list[dict[str, Any]] = []
# The entry points that are still to load, once they have been looked for.
_waiting: list[list[Any]] = []
_loading: ContextVar[str | None] = ContextVar("loading", default=None)


def revertible(table: Table) -> Table:
    """`table`, from which what a failing plugin added is taken out again."""
    _tables.append(table)
    return table


def current_provider() -> str:
    """Who is registering something now: a plugin's distribution, or else the caller's package."""
    return _loading.get() or user_package()


def holder(provider: str, source: Source) -> str:
    """Who holds a name, for a message."""
    return f"{provider!r} (at {source})"


def current_holder() -> str:
    """`holder` for what is being registered now."""
    return holder(current_provider(), user_source())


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
        (waiting,) = _waiting
        for entry in list(waiting):
            # A plugin that is being imported may have got here before defining its function.
            if entry in waiting and not _is_being_imported(entry.value.partition(":")[0].strip()):
                waiting.remove(entry)
                _load(entry)


def _entry_points() -> list[Any]:
    from importlib.metadata import entry_points

    try:
        found = entry_points(group=ENTRY_POINT_GROUP)
    except (OSError, TypeError, ValueError) as error:
        message = f"no plugin is loaded, as some package's entry points cannot be read: {error}"
        warnings.warn_explicit(message, RuntimeWarning, *user_source())
        return []
    return sorted(found, key=lambda entry: (entry.name, entry.value))


def _is_being_imported(module: str) -> bool:
    parts = module.split(".")
    loaded = (sys.modules.get(".".join(parts[: end + 1])) for end in range(len(parts)))
    return any(getattr(getattr(each, "__spec__", None), "_initializing", False) for each in loaded)


def _load(entry: Any) -> None:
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
    before = [set(table) for table in _tables]
    try:
        yield
    except BaseException:
        # A table that the plugin's imports made was empty before.
        before += [set()] * (len(_tables) - len(before))
        for table, names in zip(_tables, before, strict=True):
            for name in set(table) - names:
                del table[name]
        raise
