"""Splitting a call's arguments into arrays to feed, and a key that finds the call's trace.

This runs on every call of a compiled function, so it makes one pass and few function calls.
"""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np

from tensorplay.arrays.arguments import is_array
from tensorplay.arrays.sparse import is_sparse
from tensorplay.graph.dtypes import SUPPORTED_NAMES, Array, as_array
from tensorplay.graph.errors import ArgumentTypeError, NestingError
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.nesting import (
    MAX_DEPTH,
    TOO_DEEP,
    KeepWhole,
    Wrapper,
    attributes_of,
    flatten,
    is_record,
)
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.table import overrides_in_force

_FED_AS_THEY_ARE = frozenset(map(np.dtype, SUPPORTED_NAMES))
_PLAIN = frozenset({float, int, bool, str})


def split(
    items: Iterable[Any],
    key: list[Hashable],
    arrays: list[Array],
    others: list[Any],
    keep_whole: KeepWhole = None,
    depth: int = 0,
) -> None:
    """Add the leaves of `items` to `arrays` or `others`, in the order of `flatten`.

    `key` gains how they nest, and the arrays' shapes and types. It says nothing of the others.
    """
    if depth > MAX_DEPTH:
        raise NestingError(TOO_DEEP)
    for item in items:
        kind: type = type(item)
        if kind is np.ndarray and item.dtype in _FED_AS_THEY_ARE:
            key.append((item.shape, item.dtype))
            arrays.append(item)
        elif kind in _PLAIN:
            key.append(...)
            others.append(item)
        elif item is None:
            key.append(None)
        elif isinstance(item, list | tuple):
            key.append((kind, len(item)))
            split(item, key, arrays, others, keep_whole, depth + 1)
        elif isinstance(item, dict):
            key.append((kind, tuple([k if type(k) is str else fingerprint(k) for k in item])))
            split(item.values(), key, arrays, others, keep_whole, depth + 1)
        elif isinstance(item, Wrapper):
            leaves, structure = flatten(item)
            key.append(structure)
            others += leaves
        elif is_fed_array(item):
            array = as_array(item)
            key.append((array.shape, array.dtype))
            arrays.append(array)
        elif is_record(item) and not (keep_whole and keep_whole(item)):
            attributes = attributes_of(item)
            key.append((kind, tuple(attributes)))
            split(attributes.values(), key, arrays, others, keep_whole, depth + 1)
        else:
            key.append(...)
            others.append(item)


def is_fed_array(leaf: object) -> bool:
    """Whether a leaf is one that `split` puts among the arrays."""
    return is_array(leaf) and not isinstance(leaf, Tensor)


def has_tensor(leaves: Iterable[object]) -> bool:
    """Whether any of the leaves is a tensor."""
    return any(isinstance(leaf, Tensor) for leaf in leaves)


def trace_key(parts: list[Hashable]) -> Hashable:
    """The key of a call. A trace has its derivatives built in, so overrides of rules count too."""
    overrides = overrides_in_force()
    return (*parts, fingerprint(overrides)) if overrides else tuple(parts)


def static_key(leaf: object) -> Hashable:
    """What a trace depends on, of a value that the function sees as it is."""
    if type(leaf) is bool:
        return bool, leaf
    if not is_hashable(leaf):
        advice = (
            "let the function close over it, and to change its values pass its .data and "
            "rebuild it with tp.sparse.matrix(matrix, data)"
            if is_sparse(leaf)
            else "pass its arrays in a dict, a tuple or a dataclass, or let the function close "
            "over it"
        )
        raise ArgumentTypeError(
            f"a {type(leaf).__name__} cannot be hashed, so a change in it would go unseen; {advice}"
        )
    return fingerprint(leaf)


def is_hashable(value: object) -> bool:
    """Whether `hash` takes it. The type does not tell, as of a frozen dataclass with an array."""
    try:
        hash(value)
    except TypeError:
        return False
    return True
