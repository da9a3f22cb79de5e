"""The names that a function's code mentions, read from its instructions."""

import dis
import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from types import CodeType

_ATTRIBUTE_LOADS = ("LOAD_ATTR", "LOAD_METHOD", "LOAD_SUPER_ATTR")
_CONSTANT_LOADS = ("LOAD_CONST", "LOAD_SMALL_INT")
_STORES = ("STORE_ATTR", "STORE_DEREF", "STORE_GLOBAL")


@dataclass(frozen=True)
class Mentions:
    """Those of the functions and comprehensions inside the code count too."""

    global_names: tuple[str, ...]
    attributes: tuple[str, ...]
    # Any text may be a dict's key, or be given to `getattr`.
    texts: tuple[str, ...]
    # `tape[-1]` and `self.tape.pop()` are both ("tape", -1).
    subscripts: tuple[tuple[str, int], ...]
    assigned: tuple[str, ...]


@lru_cache(maxsize=1024)
def mentions_of(code: CodeType) -> Mentions:
    """What `code` reads and assigns."""
    steps = [
        step
        for each in _with_nested(code)
        for step in dis.get_instructions(each)
        if step.opname != "EXTENDED_ARG"
    ]

    def arguments(*opnames: str) -> tuple[str, ...]:
        found = (step.argval for step in steps if step.opname in opnames)
        return tuple(dict.fromkeys(each for each in found if isinstance(each, str)))

    return Mentions(
        global_names=arguments("LOAD_GLOBAL", "LOAD_NAME"),
        attributes=arguments(*_ATTRIBUTE_LOADS),
        texts=arguments(*_CONSTANT_LOADS),
        subscripts=tuple(_subscripts(steps)),
        assigned=arguments(*_STORES),
    )


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _with_nested(constant)


def _subscripts(steps: list[dis.Instruction]) -> Iterator[tuple[str, int]]:
    for (holder, key), action in zip(itertools.pairwise(steps), steps[2:], strict=False):
        if not isinstance(holder.argval, str):
            continue
        is_subscript = action.opname == "BINARY_SUBSCR" or action.argrepr == "[]"
        if is_subscript and key.opname in _CONSTANT_LOADS and isinstance(key.argval, int):
            yield holder.argval, key.argval
        elif key.opname in _ATTRIBUTE_LOADS and key.argval == "pop":
            yield holder.argval, -1
