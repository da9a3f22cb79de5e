"""A session's state as a safetensors file."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from tensorplay.graph.atomic import as_path, file_errors, write_atomically
from tensorplay.graph.dtypes import Array, as_array
from tensorplay.graph.errors import FileFormatError, TensorPlayError
from tensorplay.graph.tensor import Tensor

VERSION = 1

_KEY = "tensorplay"
_MOST_NAMES = 20


class RandomState(NamedTuple):
    """A session's seed, and how often each stream has advanced."""

    seed: int
    draws: dict[int, int]


def save_checkpoint(path: Any, values: Mapping[Tensor, Array], random: RandomState) -> None:
    """Write the file atomically. Complex numbers are pairs along a last axis."""
    stored = {
        variable.name: np.stack([a.real, a.imag], axis=-1) if a.dtype.kind == "c" else a
        for variable, a in values.items()
    }
    pairs = [variable.name for variable in values if variable.dtype.kind == "c"]
    own = {"version": VERSION, "seed": random.seed, "draws": random.draws, "complex": pairs}
    try:
        if "__metadata__" in stored:
            raise ValueError("it keeps the name '__metadata__' for itself")
        content = safetensors.numpy.save(stored, {_KEY: json.dumps(own)})
    except (safetensors.SafetensorError, TypeError, ValueError) as error:
        raise FileFormatError(f"safetensors cannot hold these variables: {error}") from None
    write_atomically(path, [content])


def load_checkpoint(
    path: Any, wanted: Mapping[str, Tensor], is_whole: bool
) -> tuple[dict[Tensor, Array], RandomState | None]:
    """The values of the variables, by their names in the file; with `is_whole` it has no others."""
    path = as_path(path)
    with file_errors("read", path), open(path, "rb"):
        pass
    try:
        with safetensors.safe_open(path, "np") as file:
            random, pairs = _own_metadata((file.metadata() or {}).get(_KEY))
            names = set(file.keys())
            found = {name: _read(file, name, name in pairs) for name in wanted if name in names}
    except (safetensors.SafetensorError, OSError) as error:
        raise FileFormatError(
            f"{str(path)!r} is truncated, damaged or not a safetensors file: {error}"
        ) from None
    except FileFormatError as error:
        raise FileFormatError(f"{str(path)!r} {error.args[0]}") from None
    values, unfit = _converted(found, wanted)
    problems = {
        "missing from the file": [repr(name) for name in wanted if name not in names],
        "extra in the file": sorted(map(repr, names - set(wanted))) if is_whole else [],
        "misshapen": unfit,
    }
    if any(problems.values()):
        lines = (f"  {kind}: {_listed(items)}" for kind, items in problems.items() if items)
        heading = f"{str(path)!r} does not match, so nothing is restored; variables= reads a part"
        raise FileFormatError("\n".join([heading, *lines]))
    return values, random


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


def _read(file: Any, name: str, is_complex: bool) -> Array:
    try:
        array: Array = file.get_tensor(name)
    except (AttributeError, TypeError):
        kind = file.get_slice(name).get_dtype()
        raise FileFormatError(
            f"has {name!r} as {kind}, which NumPy lacks; convert it to float32"
        ) from None
    if is_complex and array.shape[-1:] == (2,) and array.dtype in ("float32", "float64"):
        return array.view(np.result_type(array.dtype, 1j))[..., 0]
    return array


def _converted(
    found: Mapping[str, Array], wanted: Mapping[str, Tensor]
) -> tuple[dict[Tensor, Array], list[str]]:
    values, unfit = {}, []
    for name, array in found.items():
        variable = wanted[name]
        try:
            if array.shape == variable.shape:
                values[variable] = as_array(array, variable.dtype)
        except TensorPlayError:
            pass
        if variable not in values:
            unfit.append(f"{name!r} is {array.dtype}{array.shape}, not {variable.spec}")
    return values, unfit


def _listed(items: list[str]) -> str:
    rest = len(items) - _MOST_NAMES
    return ", ".join(items[:_MOST_NAMES]) + f", and {rest} more" * (rest > 0)
