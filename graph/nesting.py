"""Values nested in lists, tuples and dicts."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from functools import partial
from operator import itemgetter
from typing import Any, TypeAlias

from tensorplay.graph.errors import NestingError

# A leaf is `...`, an absent value None, and a container (its type, its keys, its children).
Structure: TypeAlias = Hashable

MAX_DEPTH = 64


def flatten(nested: Any) -> tuple[list[Any], Structure]:
    """The leaves in order, and the structure that puts them back. None holds no leaf."""
    leaves: list[Any] = []
    return leaves, _flatten(nested, leaves, 0)


def unflatten(structure: Structure, leaves: Iterable[Any]) -> Any:
    """The inverse of `flatten`."""
    return _unflatten(structure, iter(leaves))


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
    _, keys, children = structure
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


def _flatten(nested: Any, leaves: list[Any], depth: int) -> Structure:
    if nested is None:
        return None
    if not isinstance(nested, list | tuple | dict):
        leaves.append(nested)
        return ...
    if depth == MAX_DEPTH:
        raise NestingError(f"values nest deeper than the limit of {MAX_DEPTH} levels")
    keys, items = (tuple(nested), nested.values()) if isinstance(nested, dict) else (None, nested)
    return type(nested), keys, tuple([_flatten(item, leaves, depth + 1) for item in items])


def _unflatten(structure: Any, leaves: Iterator[Any]) -> Any:
    if structure is ...:
        return next(leaves)
    if structure is None:
        return None
    container, keys, children = structure
    items = [_unflatten(child, leaves) for child in children]
    if keys is not None:
        return dict(zip(keys, items, strict=True))
    return container(*items) if hasattr(container, "_fields") else container(items)


def mapped(function: Callable[[Any], Any], nested: Any) -> Any:
    """`nested` with `function` applied to each leaf."""
    leaves, structure = flatten(nested)
    return unflatten(structure, list(map(function, leaves)))
