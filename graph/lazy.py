"""Names of a package that load on first use, so that importing it stays quick."""

import importlib
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any


def lazy_names(
    package: str,
    modules: Sequence[str],
    names_by_module: Mapping[str, Sequence[str]],
    hint: Callable[[str], str] = lambda name: "",
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """The package's `__getattr__` and `__dir__`. Modules are given relative to it.

    `hint` gives the end of the error's message for a name that the package lacks.
    Call it only when not `TYPE_CHECKING`: a checker would take every misspelling for a lazy name.
    """
    homes = {name: module for module, names in names_by_module.items() for name in names}

    def attribute(name: str) -> Any:
        if name in modules:
            return importlib.import_module(f"{package}.{name}")
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}{hint(name)}")
        value = getattr(importlib.import_module(f"{package}.{homes[name]}"), name)
        setattr(sys.modules[package], name, value)
        return value

    return attribute, lambda: sorted(sys.modules[package].__all__)
