"""The converters by domain and op type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.registry import reserved
from tensorplay.registry.plugins import (
    LIBRARY,
    Registration,
    load_plugins,
    registration,
    revertible,
)
from tensorplay.registry.table import checked_callable

# `(operation, *inputs)` to a tensor, or to a list with one for each output.
Converter: TypeAlias = Callable[..., Any]
Function = TypeVar("Function", bound=Converter)

# The library's converters follow each op's definitions from the first of these to the second.
OLDEST_OPSET, NEWEST_OPSET = 11, 29

BUILT_IN: dict[str, Converter] = {}
_registered: dict[str, Registration[Converter]] = revertible({})


def plain_domain(domain: str) -> str:
    """The standard's domain has two spellings."""
    return "" if domain == "ai.onnx" else domain


def full_name(op_type: str, domain: str) -> str:
    """An op as tables and messages name it."""
    return f"{domain}::{op_type}" if plain_domain(domain) else str(op_type)


def register_converter(op_type: str, domain: str = "") -> Callable[[Function], Function]:
    """A decorator that teaches `load` an ONNX op.

    The converter is called as `converter(operation, *inputs)`, with a `tp.onnx.Operation` and a
    tensor for each input, or None for one that is left out. It returns a tensor, or a list with one
    for each output. The op's gradient is that of the nodes that it builds.

    Parameters
    ----------
    op_type
        The op's name in its domain.
    domain
        By default the standard's.

    Returns
    -------
    callable
        It registers a converter and returns it. Registering again from the same module replaces the
        converter.
    """
    if not (isinstance(op_type, str) and isinstance(domain, str)):
        raise ArgumentTypeError(f"expected an op type and a domain, not {op_type!r}, {domain!r}")
    name = full_name(op_type, domain)

    def register(converter: Function) -> Function:
        load_plugins()
        old = _registered.get(name)
        if name in reserved.ONNX_CONVERTERS or (old and not old.may_be_replaced()):
            holder = old.holder if old else LIBRARY
            raise ArgumentError(f"the ONNX op {name!r} has a converter already, from {holder}")
        _registered[name] = registration(checked_callable(converter, "a converter"))
        return converter

    return register


def converts(*op_types: str) -> Callable[[Function], Function]:
    """`register_converter`, for the library's own."""

    def register(converter: Function) -> Function:
        BUILT_IN.update(dict.fromkeys(op_types, converter))
        return converter

    return register


def registered_converter(name: str) -> Converter | None:
    """The converter that a plugin or the user gave the op with this full name."""
    load_plugins()
    return _registered[name].value if name in _registered else None


def find_converter(name: str) -> Converter | None:
    """The converter for the op with this full name. A user's wins over a later built-in."""
    own = None if name in reserved.ONNX_CONVERTERS else registered_converter(name)
    return own or BUILT_IN.get(name)
