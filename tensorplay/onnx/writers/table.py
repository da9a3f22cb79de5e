"""How each op is exported: written as ONNX nodes, and perhaps first rewritten in other ops."""

from collections.abc import Callable
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

# `rewrite(*operands, **attrs)` builds the same in other ops, or gives None to leave the node. What
# it builds is rewritten in turn, except nodes of its own op, which must suit the op's writer.
REWRITES: dict[str, Callable[..., Any]] = {}
# `write(builder, *operands, **attrs)` adds ONNX nodes, and gives the name of the result. Sizes in
# attributes are ints or tensors.
WRITERS: dict[str, Callable[..., str]] = {}


def _entering(table: dict[str, Any], ops: tuple[str, ...]) -> Callable[[Function], Function]:
    def enter(function: Function) -> Function:
        table.update(dict.fromkeys(ops, function))
        return function

    return enter


def rewrites(*ops: str) -> Callable[[Function], Function]:
    """A decorator that enters the rewrite of some ops."""
    return _entering(REWRITES, ops)


def writes(*ops: str) -> Callable[[Function], Function]:
    """A decorator that enters the writer of some ops."""
    return _entering(WRITERS, ops)
