"""Where in the user's program something was built."""

import inspect
import sys
from functools import lru_cache
from types import FrameType
from typing import Any, NamedTuple

# NumPy and contextlib call back into the library, so their frames are not the user's either.
_NOT_THE_USER = frozenset({"tensorplay", "numpy", "contextlib"})


class Source(NamedTuple):
    """A line of a file. A place that has no lines, such as an ONNX node, is all in `file`."""

    file: str
    line: int

    def __str__(self) -> str:
        return f"{self.file}:{self.line}" if self.line else self.file


def user_source() -> Source:
    """The innermost line on the stack that is outside the library."""
    frame = _user_frame()
    return Source(frame.f_code.co_filename, frame.f_lineno)


def module_source() -> Source:
    """The innermost line on the stack that is at the top level of a module."""
    frame: FrameType = sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_name != "<module>":
        frame = frame.f_back
    return Source(frame.f_code.co_filename, frame.f_lineno)


def user_package() -> str:
    """The top-level package of `user_source`."""
    return _package_of(_user_frame().f_globals.get("__name__"))


def user_module() -> str:
    """The name of the module of `user_source`. In a notebook that is "__main__" for every cell."""
    return str(_user_frame().f_globals.get("__name__"))


def definition_of(function: Any) -> Source | None:
    """Where a function was written, looking through decorators and `partial`."""
    function = inspect.unwrap(getattr(function, "func", function))
    code = getattr(function, "__code__", None) or getattr(type(function).__call__, "__code__", None)
    return code and Source(code.co_filename, code.co_firstlineno)


def _user_frame() -> FrameType:
    frame: FrameType = sys._getframe(1)
    while _is_library(frame.f_globals.get("__name__")) and (outer := frame.f_back) is not None:
        frame = outer
    return frame


@lru_cache(maxsize=1024)
def _is_library(module: Any) -> bool:
    return _package_of(module) in _NOT_THE_USER


def _package_of(module: Any) -> str:
    return str(module).partition(".")[0]
