"""Attributes as JSON. What that cannot hold exactly is an object whose one key names its kind."""

import math
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import (
    HALF_NAMES,
    SUPPORTED_NAMES,
    Array,
    DType,
    as_storage_dtype,
    frozen_copy,
)
from tensorplay.graph.shapes import as_shape, is_known


class Encoder:
    """Encodes attributes, and gathers their arrays' bytes, each array once."""

    def __init__(self) -> None:
        self.data: list[Array] = []
        self._size = 0
        # Holding each array keeps its identity from being used again.
        self._seen: dict[int, tuple[Array, dict[str, Any]]] = {}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return list(map(self, value))
        if isinstance(value, Mapping):
            return {"mapping": {key: self(item) for key, item in value.items()}}
        if isinstance(value, float):
            return {"float": value.hex()}
        if isinstance(value, complex):
            return {"complex": [value.real.hex(), value.imag.hex()]}
        if isinstance(value, bytes):
            return {"bytes": value.hex()}
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        return {"array": self._array(value)} if isinstance(value, np.ndarray) else value

    def _array(self, array: Array) -> dict[str, Any]:
        if id(array) not in self._seen:
            record = {"dtype": array.dtype.name, "shape": array.shape, "offset": self._size}
            self._seen[id(array)] = array, record
            self.data.append(little_endian_bytes(array))
            self._size += array.nbytes
        return self._seen[id(array)][1]


class Decoder:
    """The inverse of `Encoder`."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._arrays: dict[tuple[Any, ...], Array] = {}
        self._size = 0

    def __call__(self, value: Any) -> Any:
        match value:
            case None | bool() | int() | str():
                return value
            case list():
                return tuple(map(self, value))
            case {"mapping": dict(items)}:
                return MappingProxyType({key: self(item) for key, item in items.items()})
            case {"float": str(text)}:
                return float.fromhex(text)
            case {"complex": [str(real), str(imag)]}:
                return complex(float.fromhex(real), float.fromhex(imag))
            case {"bytes": str(text)}:
                return bytes.fromhex(text)
            case {"dtype": name}:
                return dtype_named(name)
            case {"array": {"dtype": name, "shape": list(shape), "offset": int(offset)}}:
                return self._array(dtype_named(name), as_shape(shape), offset)
        raise ValueError(f"{str(value)[:60]} is not an attribute")

    def _array(self, dtype: DType, shape: tuple[Any, ...], offset: int) -> Array:
        key = (dtype, shape, offset)
        if key not in self._arrays:
            if not is_known(shape):  # The product would repeat a name, to any length.
                raise ValueError("an array's dimensions must be integers")
            count = math.prod(shape)
            # Arrays do not overlap, so a small file cannot ask for much memory.
            self._size += count * dtype.itemsize
            if self._size > len(self._data):
                raise ValueError("its arrays need more bytes than the file has")
            stored = np.frombuffer(self._data, dtype.newbyteorder("<"), count, offset)
            if dtype.kind == "b" and stored.view("uint8").max(initial=0) > 1:
                raise ValueError("a boolean is neither 0 nor 1")
            self._arrays[key] = frozen_copy(stored.astype(dtype, copy=False).reshape(shape))
        return self._arrays[key]


def little_endian_bytes(array: Array) -> Array:
    """An array's bytes as files hold them. It is a view, unless they lie otherwise in memory."""
    return np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view("uint8")


def dtype_named(name: Any) -> DType:
    """A type by its exact name."""
    if name not in (*SUPPORTED_NAMES, *HALF_NAMES):
        raise ValueError(f"{name!r} is not a supported type")
    return as_storage_dtype(name)
