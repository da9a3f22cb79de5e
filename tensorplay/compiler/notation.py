"""What the printers of all representations share: how types, attributes and lines are written."""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from enum import Enum

import numpy as np

from tensorplay.graph.dtypes import DType
from tensorplay.graph.text import printable

# A larger array is shown by its type alone.
_MOST_ELEMENTS = 8


class Names(dict[Hashable, str]):
    """Numbers things in the order in which they are first looked up."""

    def __init__(self, prefix: str) -> None:
        self._prefix = prefix

    def __missing__(self, key: Hashable) -> str:
        name = self[key] = f"{self._prefix}{len(self)}"
        return name

    def listed(self, keys: Iterable[Hashable]) -> str:
        """The names, with commas between them."""
        return ", ".join(self[key] for key in keys)


def type_text(dtype: DType, shape: Iterable[int | str | None]) -> str:
    """A tensor's type, such as `float32[n0,4]`. An unknown size without a name is `?`."""
    return f"{dtype.name}[{','.join('?' if size is None else str(size) for size in shape)}]"


def call_text(op: str, operands: Iterable[str], attrs: Mapping[str, object]) -> str:
    """An operation, written as a call with its attributes as keywords."""
    keywords = (f"{key}={_attribute_text(value)}" for key, value in attrs.items())
    return f"{op}({', '.join([*operands, *keywords])})"


def commented(line: str, *remarks: str) -> str:
    """A line with those of the remarks that are not empty."""
    comment = ", ".join(filter(None, remarks))
    return f"{line}  # {comment}" if comment else line


def indented(lines: Iterable[str]) -> Iterator[str]:
    """The lines, one level deeper."""
    return (f"  {line}" for line in lines)


def listing(lines: Iterable[str]) -> str:
    """The lines as one text. Control characters, which come from users' names, are escaped."""
    return "\n".join(map(printable, lines))


def _attribute_text(value: object) -> str:
    if isinstance(value, np.ndarray):
        if value.size > _MOST_ELEMENTS:
            return f"<{type_text(value.dtype, value.shape)}>"
        return _attribute_text(value[()] if value.ndim == 0 else tuple(value.flat))
    if isinstance(value, tuple | list):
        return f"[{','.join(map(_attribute_text, value))}]"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{k!r}: {_attribute_text(v)}" for k, v in value.items()) + "}"
    if isinstance(value, Enum):
        return value.name.lower()
    return repr(value) if isinstance(value, str) else str(value)
