"""A session's state as a safetensors file, and published weights in one such file or several."""

import itertools
import json
import os
import warnings
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from tensorplay.files.attributes import little_endian_bytes
from tensorplay.files.copies import has_numbered_copy, unread_copies
from tensorplay.files.kinds import HEAD_BYTES, SAFETENSORS, other_kind
from tensorplay.files.safetensors import (
    Entry,
    Header,
    header_bytes,
    lay_out,
    read_chunks,
    read_header,
)
from tensorplay.files.shards import read_index
from tensorplay.graph.atomic import as_path, file_errors, write_atomically
from tensorplay.graph.dtypes import Array, DType, as_array, real_dtype
from tensorplay.graph.errors import ConversionError, FileFormatError
from tensorplay.graph.graph import Graph
from tensorplay.graph.source import user_source
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.text import abridged

VERSION = 1

_KEY = "tensorplay"
# The complex type whose parts have each real type.
_COMPLEX_CODES = {"F32": "C64", "F64": "C128"}
_ABOUT_COPIES = (
    "a model that is built again in one graph gets names that end in _1, _2 and so on; build it "
    "in a new tp.Graph(), or choose a copy with variables={name in the file: variable}"
)


class RandomState(NamedTuple):
    """A session's seed, and how often each stream has advanced."""

    seed: int
    draws: dict[int, int]


@dataclass(frozen=True)
class Checkpoint:
    """What was read from a file."""

    path: Path
    # New arrays, which nothing else refers to.
    values: dict[Tensor, Array]
    random: RandomState | None
    # Of every tensor in the file, whether it was read or not.
    shapes: dict[str, tuple[int, ...]]


def save_checkpoint(
    path: str | os.PathLike[str],
    by_name: Mapping[str, Tensor],
    read: Callable[[Tensor], Array],
    random: RandomState,
) -> None:
    """Write the file atomically. Each variable is read in its turn, so only one is held at once."""
    pairs = [name for name, variable in by_name.items() if variable.dtype.kind == "c"]
    own = {"version": VERSION, "seed": random.seed, "draws": random.draws, "complex": pairs}
    entries = lay_out({name: _stored_spec(variable) for name, variable in by_name.items()})
    try:
        header = header_bytes(entries, {_KEY: json.dumps(own)})
    except ValueError as error:
        raise FileFormatError(f"safetensors cannot hold these variables: {error}") from None
    data = (little_endian_bytes(read(by_name[name])) for name in entries)
    write_atomically(path, itertools.chain([header], data))


def load_checkpoint(
    path: str | os.PathLike[str],
    wanted: Mapping[str, Tensor],
    is_whole: bool,
    transposed: Container[Tensor] = (),
) -> Checkpoint:
    """Read the variables that the file has by these names. With `is_whole` it may have no more.

    The file may be an index of shards. It has the `transposed` variables in PyTorch's layout.
    """
    path = as_path(path)
    shards = read_index(path)
    values: dict[Tensor, Array] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    unfit, random = [], None
    for part in [path] if shards is None else shards:
        try:
            with file_errors("read", part), open(part, "rb") as file:
                header, state = _read_description(file)
                if shards is None:
                    random = state
                else:
                    listed = {n: e for n, e in header.entries.items() if n in shards[part]}
                    header = replace(header, entries=listed)
                found, mismatches = _read_values(file, header, wanted, transposed)
        except FileFormatError as error:
            raise FileFormatError(f"{str(part)!r} {error.args[0]}") from None
        values |= found
        unfit += mismatches
        shapes |= {name: entry.shape for name, entry in header.entries.items()}
    missing = [name for name in wanted if name not in shapes]
    extra = sorted(name for name in shapes if name not in wanted)
    problems = {
        "missing from the file": list(map(repr, missing)),
        "extra in the file": list(map(repr, extra)) if is_whole else [],
        "misshapen": unfit,
    }
    if any(problems.values()):
        lines = [f"  {kind}: {abridged(items)}" for kind, items in problems.items() if items]
        if has_numbered_copy(missing, shapes) or has_numbered_copy(extra, wanted):
            lines.append(f"  {_ABOUT_COPIES}")
        heading = f"{str(path)!r} does not match, so nothing is restored; variables= reads a part"
        raise FileFormatError("\n".join([heading, *lines]))
    return Checkpoint(path, values, random, shapes)


def warn_of_unread_copies(checkpoint: Checkpoint, graph: Graph) -> None:
    """Warn if the file holds the restored model more than once, and the graph does not."""
    wanted = {variable.name: variable.shape for variable in checkpoint.values}
    in_graph = {variable.name for variable in graph.variables}
    if copies := unread_copies(checkpoint.shapes, wanted, in_graph):
        message = (
            f"{str(checkpoint.path)!r} also holds {abridged(list(map(repr, copies)))}, which are "
            f"not restored and may be the trained values: {_ABOUT_COPIES}"
        )
        warnings.warn_explicit(message, UserWarning, *user_source())


def _stored_spec(variable: Tensor) -> tuple[DType, tuple[int, ...]]:
    """Complex numbers are stored as pairs along a last axis, which is how they lie in memory."""
    initial: Array = variable.node.attrs["value"]
    return real_dtype(initial.dtype), initial.shape + (2,) * (initial.dtype.kind == "c")


def _read_description(file: BinaryIO) -> tuple[Header, RandomState | None]:
    """The header, in which stored pairs are complex entries again, and the random state."""
    try:
        header = read_header(file)
    except ValueError as error:
        file.seek(0)
        if kind := other_kind(file.read(HEAD_BYTES), SAFETENSORS):
            raise FileFormatError(f"is not a safetensors file: {kind}") from None
        raise FileFormatError(f"is truncated, damaged or not a safetensors file: {error}") from None
    random, pairs = _own_metadata(header.metadata.get(_KEY))
    entries = {
        name: _as_complex(entry) if name in pairs else entry
        for name, entry in header.entries.items()
    }
    return replace(header, entries=entries), random


def _as_complex(entry: Entry) -> Entry:
    if entry.shape[-1:] != (2,) or entry.code not in _COMPLEX_CODES:
        return entry
    return replace(entry, code=_COMPLEX_CODES[entry.code], shape=entry.shape[:-1])


def _own_metadata(text: str | None) -> tuple[RandomState | None, set[str]]:
    if text is None:
        return None, set()
    try:
        own = json.loads(text)
        if own["version"] > VERSION:
            raise FileFormatError(f"has the newer format {own['version']}; upgrade TensorPlay")
        draws = {int(stream): count for stream, count in own["draws"].items()}
        if not all(
            type(n) is int and 0 <= n < 2**64 for n in (own["seed"], *draws, *draws.values())
        ):
            raise ValueError
        return RandomState(own["seed"], draws), set(own["complex"])
    except FileFormatError:
        raise
    except (AttributeError, LookupError, RecursionError, TypeError, ValueError):
        raise FileFormatError("has damaged metadata") from None


def _read_values(
    file: BinaryIO, header: Header, wanted: Mapping[str, Tensor], transposed: Container[Tensor]
) -> tuple[dict[Tensor, Array], list[str]]:
    """The values that fit their variables, and what is wrong with each of the others."""
    values, unfit = {}, []
    for name, variable in wanted.items():
        if (entry := header.entries.get(name)) is None:
            continue
        if not entry.is_readable:
            raise FileFormatError(
                f"has {name!r} as {entry.code}, which NumPy lacks; convert it to float32"
            )
        axes = list(range(len(entry.shape)))
        mismatch = f"{name!r} is {entry.type_name}{entry.shape}, not {variable.spec}"
        if variable in transposed:  # From (out, in, *window) to (*window, in, out).
            axes, mismatch = axes[2:] + axes[1::-1], f"{mismatch} in PyTorch's layout"
        if tuple(entry.shape[axis] for axis in axes) != variable.shape:
            unfit.append(mismatch)
            continue
        try:
            array = _read_as(file, header, name, variable.dtype)
            values[variable] = np.asarray(array.transpose(axes), order="C")
        except ConversionError as error:
            unfit.append(f"{mismatch} ({error.args[0]})")
    return values, unfit


def _read_as(file: BinaryIO, header: Header, name: str, dtype: DType) -> Array:
    """Converting chunk by chunk needs no second array of the whole size."""
    array = np.empty(header.entries[name].shape, dtype)
    unfilled = array.reshape(-1)
    for chunk in read_chunks(file, header, name, dtype):
        unfilled[: chunk.size] = as_array(chunk, dtype)
        unfilled = unfilled[chunk.size :]
    return array
