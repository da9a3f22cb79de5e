"""The outside of a graph file, which every version keeps: lengths, a version and checksums."""

import hashlib
import io
import os
import struct
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from tensorplay.files.kinds import GRAPH, HEAD_BYTES, other_kind
from tensorplay.graph.atomic import file_errors
from tensorplay.graph.errors import FileFormatError

VERSION = 1
MAX_TEXT_BYTES = 2**30

# As in PNG, the high bit and the line ends show if the file was handled as text.
_MAGIC = b"\x89TPG\r\n\x1a\n"
_FIELDS = struct.Struct("<8sIQQ")
_HEADER_BYTES = _FIELDS.size + 4
_DIGEST_BYTES = hashlib.sha256().digest_size


def sealed(text: bytes, data: Sequence[Any], version: int = VERSION) -> Iterator[Any]:
    """The pieces of a file that holds a description and its arrays' bytes."""
    fields = _FIELDS.pack(_MAGIC, version, len(text), sum(map(len, data)))
    digest = hashlib.sha256()
    for piece in (fields, _checksum(fields), text, *data):
        digest.update(piece)
        yield piece
    yield digest.digest()


def unsealed(path: Path) -> tuple[bytes, bytes]:
    """The description and the arrays' bytes, if the file is whole and of a known version."""
    with file_errors("read", path), open(path, "rb") as file:
        header = file.read(_HEADER_BYTES)
        if not _is_ours(header):
            kind = other_kind(header + file.read(HEAD_BYTES), GRAPH)
            reason = f": {kind}" if kind else "; graph.save(path) writes those"
            raise FileFormatError(f"is not a TensorPlay graph file{reason}")
        # A pipe has no size until it has been read, which is not worth it for a damaged file.
        is_piped = not file.seekable() and header.startswith(_MAGIC)
        stream = io.BytesIO(rest := file.read()) if is_piped else file
        size = len(header) + len(rest) if is_piped else os.fstat(file.fileno()).st_size
        return _contents(header, stream, size)


def unsealed_bytes(content: bytes) -> tuple[bytes, bytes]:
    """`unsealed`, of a file that is in memory."""
    stream = io.BytesIO(content)
    return _contents(stream.read(_HEADER_BYTES), stream, len(content))


def _contents(header: bytes, rest: BinaryIO, size: int) -> tuple[bytes, bytes]:
    text, data, stated = (rest.read(length) for length in (*_lengths(header, size), _DIGEST_BYTES))
    digest = hashlib.sha256(header)
    digest.update(text)
    digest.update(data)
    if digest.digest() != stated:
        raise FileFormatError("has been altered or damaged: its checksum does not match")
    return text, data


def _checksum(fields: bytes) -> bytes:
    return zlib.crc32(fields).to_bytes(4, "little")


def _is_ours(header: bytes) -> bool:
    """Whether it begins a graph file, even one that is truncated or damaged."""
    fields, checksum = header[: _FIELDS.size], header[_FIELDS.size :]
    is_marked = b"TPG" in header[:8] or (bool(header) and _MAGIC.startswith(header))
    # If the rest of the header is intact, it is a graph file whose first bytes were changed.
    return is_marked or _checksum(_MAGIC + fields[len(_MAGIC) :]) == checksum


def _lengths(header: bytes, size: int) -> tuple[int, int]:
    fields, checksum = header[: _FIELDS.size], header[_FIELDS.size :]
    if len(header) < _HEADER_BYTES and _MAGIC.startswith(header[: len(_MAGIC)]):
        raise FileFormatError(f"is truncated: it has only {len(header)} bytes")
    if _checksum(fields) != checksum:
        raise FileFormatError("has been altered or damaged: its header does not match its checksum")
    _, version, text_bytes, data_bytes = _FIELDS.unpack(fields)
    if version > VERSION:
        raise FileFormatError(
            f"has the newer format {version}, and this TensorPlay reads up to {VERSION}; upgrade it"
        )
    expected = _HEADER_BYTES + text_bytes + data_bytes + _DIGEST_BYTES
    if size != expected:
        what = "is truncated" if size < expected else "has been altered"
        raise FileFormatError(f"{what}: it has {size:,} bytes, and was written with {expected:,}")
    if text_bytes > MAX_TEXT_BYTES:
        raise FileFormatError("describes its nodes in more than the limit of 1 GiB")
    return text_bytes, data_bytes
