"""The safetensors format: the length of a JSON header, the header, and then the tensors' bytes.

The `safetensors` package is not used, since it holds several copies of a whole file, and aborts the
process when memory runs out.
"""

import io
import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from tensorplay.graph.dtypes import Array, DType
from tensorplay.graph.errors import FileFormatError

_LENGTH_BYTES = 8
# Other readers refuse a longer header.
_MAX_HEADER_BYTES = 100_000_000
_METADATA = "__metadata__"
_CHUNK_BYTES = 2**20

# Tensors are written in this order of types, widest first, so that each one is aligned.
_TYPE_NAMES = {
    "C128": "complex128",  # Not in the format: for a caller that reads pairs of F64 as one.
    "U64": "uint64",
    "I64": "int64",
    "F64": "float64",
    "C64": "complex64",
    "F32": "float32",
    "U32": "uint32",
    "I32": "int32",
    "BF16": "bfloat16",
    "F16": "float16",
    "U16": "uint16",
    "I16": "int16",
    "I8": "int8",
    "U8": "uint8",
    "BOOL": "bool",
}
_CODES = {name: code for code, name in _TYPE_NAMES.items()}
# The type in which each is read. Two are read as plain integers, and then decoded.
_STORED: dict[str, DType] = {
    code: np.dtype(name).newbyteorder("<")
    for code, name in (_TYPE_NAMES | {"BF16": "uint16", "BOOL": "uint8"}).items()
}


@dataclass(frozen=True)
class Entry:
    """One tensor of a file. `begin` and `end` count bytes from the end of the header."""

    code: str
    shape: tuple[int, ...]
    begin: int
    end: int

    @property
    def is_readable(self) -> bool:
        """Whether `read_chunks` can decode its type."""
        return self.code in _STORED

    @property
    def type_name(self) -> str:
        """The usual name of its type, such as float32."""
        return _TYPE_NAMES.get(self.code, self.code)


@dataclass(frozen=True)
class Header:
    """A file's tensors by name, its metadata, and the position at which its data begins."""

    entries: Mapping[str, Entry]
    metadata: Mapping[str, str]
    data_start: int


def lay_out(specs: Mapping[str, tuple[DType, tuple[int, ...]]]) -> dict[str, Entry]:
    """Entries for tensors of these types and shapes, in the order in which to write their bytes."""
    order = list(_CODES)
    entries, end = {}, 0
    for name in sorted(specs, key=lambda name: (order.index(specs[name][0].name), name)):
        dtype, shape = specs[name]
        begin, end = end, end + math.prod(shape) * dtype.itemsize
        entries[name] = Entry(_CODES[dtype.name], shape, begin, end)
    return entries


def header_bytes(entries: Mapping[str, Entry], metadata: Mapping[str, str]) -> bytes:
    """All of a file that comes before its data. Raises ValueError if the format cannot hold it."""
    if _METADATA in entries:
        raise ValueError(f"it keeps the name {_METADATA!r} for itself")
    records = {
        name: {"dtype": entry.code, "shape": entry.shape, "data_offsets": (entry.begin, entry.end)}
        for name, entry in entries.items()
    }
    text = json.dumps({_METADATA: metadata, **records}, separators=(",", ":"), ensure_ascii=False)
    encoded = text.encode()
    encoded += b" " * (-len(encoded) % 8)  # Aligns the data.
    if len(encoded) > _MAX_HEADER_BYTES:
        raise ValueError(f"their names and shapes take more than {_MAX_HEADER_BYTES:,} bytes")
    return len(encoded).to_bytes(_LENGTH_BYTES, "little") + encoded


def read_header(file: BinaryIO) -> Header:
    """The header, once it is known to account for every byte of the file.

    Raises ValueError, with the reason, if it does not.
    """
    size = file.seek(0, io.SEEK_END)
    file.seek(0)
    length = int.from_bytes(file.read(_LENGTH_BYTES), "little")
    data_start = _LENGTH_BYTES + length
    if length > _MAX_HEADER_BYTES or data_start > size:
        raise ValueError("it does not begin with a whole header")
    try:
        records = json.loads(file.read(length).decode())
        metadata = records.pop(_METADATA, None) or {}
        entries = {name: _entry(record) for name, record in records.items()}
        if not all(isinstance(text, str) for text in metadata.values()):
            raise TypeError
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise ValueError("its header is not a JSON description of tensors") from None
    if (expected := data_start + _data_length(entries)) != size:
        raise ValueError(f"it has {size:,} bytes, and its header describes {expected:,}")
    return Header(entries, metadata, data_start)


def read_chunks(file: BinaryIO, header: Header, name: str, wanted: DType) -> Iterator[Array]:
    """A tensor's elements in C order, as vectors of at most a mebibyte of the file each.

    bfloat16 comes as float32, unless it is the `wanted` type.
    """
    entry = header.entries[name]
    file.seek(header.data_start + entry.begin)
    for begin in range(entry.begin, entry.end, _CHUNK_BYTES):
        length = min(_CHUNK_BYTES, entry.end - begin)
        if len(data := file.read(length)) < length:
            raise FileFormatError("was truncated while it was being read")
        yield _decoded(np.frombuffer(data, _STORED[entry.code]), entry.code, wanted)


def _decoded(stored: Array, code: str, wanted: DType) -> Array:
    if code == "BF16" and wanted.name == "bfloat16":
        return stored.astype("uint16", copy=False).view(wanted)
    if code == "BF16":  # A bfloat16 is the upper half of the float32 of the same value.
        return (stored.astype("uint32") << 16).view("float32")
    # Kernels take a bool to be 0 or 1, and a file may have any byte.
    return stored != 0 if code == "BOOL" else stored


def _entry(record: object) -> Entry:
    match record:
        case {"dtype": str(code), "shape": list(shape), "data_offsets": [begin, end]} if all(
            type(n) is int and 0 <= n < 2**64 for n in (*shape, begin, end)
        ):
            return Entry(code, tuple(shape), begin, end)
    raise TypeError


def _data_length(entries: Mapping[str, Entry]) -> int:
    """The format asks that the tensors follow one another, with no gap and no overlap."""
    end = 0
    for name, entry in sorted(entries.items(), key=lambda item: (item[1].begin, item[1].end)):
        length = entry.end - entry.begin
        if entry.begin != end or length < 0:
            raise ValueError(f"the bytes of {name!r} do not follow those of the tensor before it")
        if entry.is_readable and length != math.prod(entry.shape) * _STORED[entry.code].itemsize:
            raise ValueError(f"the {length:,} bytes of {name!r} do not match its type and shape")
        end = entry.end
    return end
