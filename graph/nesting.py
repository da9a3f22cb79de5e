"""Values nested in lists, tuples, dicts and dataclasses."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import cached_property, lru_cache, partial
from operator import itemgetter
from typing import Any, TypeAlias

from tensorplay.graph.errors import NestingError

# A leaf is `...`, an absent value None, and a container (its type, its keys, its children).
Structure: TypeAlias = Hashable
# Asked of each dataclass instance, to learn whether it is a leaf after all.
KeepWhole: TypeAlias = Callable[[Any], bool] | None

MAX_DEPTH = 64
TOO_DEEP = f"values nest deeper than the limit of {MAX_DEPTH} levels"

_CONTAINERS = (list, tuple, dict)
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__")


class Wrapper:
    """An object around one leaf, as a sparse matrix is around its values.

    In a structure, the function that wraps another leaf stands in the place of its type.
    """

    __slots__ = ()

    def _unwrapped(self) -> tuple[Callable[[list[Any]], object], object]:
        """What makes another such object from a list of one leaf, and this one's leaf."""
        raise NotImplementedError


def flatten(nested: Any, keep_whole: KeepWhole = None) -> tuple[list[Any], Structure]:
    """The leaves in order, and the structure that puts them back. None holds no leaf."""
    leaves: list[Any] = []
    return leaves, _flatten(nested, leaves, keep_whole, 0)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The inverse of `flatten`."""
    return _unflatten(structure, iter(leaves))


def mapped(function: Callable[[Any], Any], nested: Any, keep_whole: KeepWhole = None) -> Any:
    """`nested` with `function` applied to each leaf."""
    leaves, structure = flatten(nested, keep_whole)
    return unflatten(structure, list(map(function, leaves)))


def is_record(value: object) -> bool:
    """Whether `value` is a dataclass instance that nests.

    One that converts to an array does not, nor one whose class sets `_nests = False`.
    """
    kind: type = type(value)
    return hasattr(kind, "__dataclass_fields__") and _is_record_type(kind)


def attributes_of(record: Any) -> dict[str, Any]:
    """A record's fields, and whatever else its `__post_init__` has stored on it."""
    kind: type = type(record)
    found = {name: getattr(record, name) for name in _field_names(kind) if hasattr(record, name)}
    for name in sorted(getattr(record, "__dict__", {}).keys() - found):
        # Python leaves `__orig_class__` on an instance of a generic class.
        if name != "__orig_class__" and not isinstance(getattr(kind, name, None), cached_property):
            found[name] = getattr(record, name)
    return found


def rebuilder(structure: Any) -> Callable[[list[Any]], Any]:
    """`unflatten` for one structure, to be called often. A flat one needs no Python code."""
    if structure is ...:
        return itemgetter(0)
    is_flat = structure is not None and all(child is ... for child in structure[2])
    if is_flat and structure[0] in (list, tuple):
        return list if structure[0] is list else tuple
    return partial(unflatten, structure)


def leaves_like(structure: Any, nested: Any) -> list[Any] | None:
    """The leaves of `nested` in the order of `structure`, or None if it is nested differently.

    Lists and tuples count as alike, and so do dicts whose keys come in another order.
    """
    if structure is ... or structure is None:
        leaves, found = flatten(nested)
        return leaves if found is structure else None
    container, keys, children = structure
    if not isinstance(container, type):
        leaves, found = flatten(nested)
        return leaves if found == structure else None
    if not issubclass(container, _CONTAINERS):
        nested = attributes_of(nested) if type(nested) is container else None
    if keys is None and isinstance(nested, list | tuple) and len(nested) == len(children):
        items = list(nested)
    elif keys is not None and isinstance(nested, dict) and set(nested) == set(keys):
        items = [nested[key] for key in keys]
    else:
        return None
    parts = list(map(leaves_like, children, items))
    if any(part is None for part in parts):
        return None
    return [leaf for part in parts for leaf in part or ()]


@lru_cache(maxsize=256)
def _is_record_type(kind: type) -> bool:
    is_array = any(hasattr(kind, name) for name in _ARRAY_PROTOCOLS)
    return getattr(kind, "_nests", True) and not (is_array or issubclass(kind, _CONTAINERS))


@lru_cache(maxsize=256)
def _field_names(kind: type) -> tuple[str, ...]:
    return tuple(field.name for field in dataclasses.fields(kind))


def _flatten(nested: Any, leaves: list[Any], keep_whole: KeepWhole, depth: int) -> Structure:
    if nested is None:
        return None
    if isinstance(nested, _CONTAINERS):
        held = nested
    elif is_record(nested) and not (keep_whole and keep_whole(nested)):
        held = attributes_of(nested)
    elif isinstance(nested, Wrapper):
        wrap, leaf = nested._unwrapped()
        leaves.append(leaf)
        return wrap, None, (...,)
    else:
        leaves.append(nested)
        return ...
    if depth == MAX_DEPTH:
        raise NestingError(TOO_DEEP)
    keys, items = (tuple(held), held.values()) if isinstance(held, dict) else (None, held)
    kind: type = type(nested)
    return kind, keys, tuple([_flatten(x, leaves, keep_whole, depth + 1) for x in items])


def _unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is ...:
        return next(leaves)
    if structure is None:
        return None
    container, keys, children = structure
    items = [next(leaves) if child is ... else _unflatten(child, leaves) for child in children]
    if keys is None:
        return container(*items) if hasattr(container, "_fields") else container(items)
    if issubclass(container, dict):
        return dict(zip(keys, items, strict=True))
    # `__init__` is not run: it may check or convert numbers, and a tensor has none yet.
    record: object = object.__new__(container)
    for name, item in zip(keys, items, strict=True):
        object.__setattr__(record, name, item)
    return record
