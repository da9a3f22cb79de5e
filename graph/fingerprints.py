"""Keys for merging or caching work. They tell apart values that are equal and act differently."""

import dataclasses
import struct
from collections.abc import Hashable, Mapping

import numpy as np


def fingerprint(data: object) -> Hashable:
    """A key that differs for 1, 1.0 and True, and for 0.0 and -0.0, and that finds a NaN again."""
    kind: type = type(data)
    if kind is int or kind is str:  # Most are these, and every other key is a tuple.
        return data
    if isinstance(data, np.ndarray | np.generic):
        return kind, data.dtype, data.shape, data.tobytes()
    if isinstance(data, tuple | list):
        return kind, *map(fingerprint, data)
    if isinstance(data, dict | Mapping):
        return kind, *map(fingerprint, data.items())
    if isinstance(data, float | complex):
        return kind, struct.pack("dd", data.real, data.imag)
    if isinstance(data, frozenset):
        return kind, frozenset(map(fingerprint, data))
    if not isinstance(data, Hashable):
        return kind, repr(data)
    return kind, data, *map(fingerprint, _compared_fields(data))


def _compared_fields(data: object) -> list[object]:
    """What the `==` of a frozen dataclass looks at."""
    options = getattr(type(data), "__dataclass_params__", None)
    if not (options and options.eq and options.frozen and dataclasses.is_dataclass(data)):
        return []
    values = (getattr(data, field.name) for field in dataclasses.fields(data) if field.compare)
    return [value for value in values if isinstance(value, Hashable)]
