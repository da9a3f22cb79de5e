"""Checking what an edit is given, and taking back an edit that fails."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tensorplay.arrays.arguments import converted
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import current_graph
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.graph import default_graph, require_visible
from tensorplay.graph.nesting import Structure, flatten
from tensorplay.graph.shapes import may_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import GROUP, as_tensor, holds_tensors
from tensorplay.runtime.collector import collector_paused


def nested_tensors(nested: object, what: str) -> tuple[list[Tensor], Structure]:
    """The tensors of an argument that may nest, and its structure."""
    leaves, structure = flatten(nested)
    for leaf in leaves:
        if not isinstance(leaf, Tensor):
            hint = "; graph[name] finds one by its name" if isinstance(leaf, str) else ""
            raise ArgumentTypeError(f"{what} must be tensors, not {leaf!r}{hint}")
    return leaves, structure


def require_usable(tensors: Iterable[Tensor]) -> None:
    """Raise unless a node that is built here may read the tensors."""
    for tensor in tensors:
        require_visible(tensor, current_graph())


def matching(new: ArrayLike, old: Tensor) -> Tensor:
    """`new` as a tensor, if it may take the place of `old`. An array is converted as a feed is."""
    if not isinstance(new, Tensor):
        new = as_tensor(new) if holds_tensors(new) else converted(new, old.dtype)
    if (new.node.op == GROUP) != (old.node.op == GROUP):
        raise ArgumentTypeError(
            f"{new.name!r} cannot take the place of {old.name!r}, since one of them only runs "
            "things and has no value"
        )
    if new.dtype != old.dtype or not may_match(new.shape, old.shape):
        is_shape = new.dtype == old.dtype
        raise (ShapeError if is_shape else ArgumentTypeError)(
            f"{old.name!r} (built at {old.node.source}) is {old.spec}, so a {new.spec} cannot take "
            f"its place; {'reshape or broadcast it' if is_shape else 'convert it with tp.astype'}"
        )
    return new


def with_known_sizes(new: Tensor, old: Tensor) -> Tensor:
    """`new`, checked in each run for the sizes that only `old` knows. Its readers rely on those."""
    pairs = list(zip(new.shape, old.shape, strict=True))
    if all(isinstance(own, int) or not isinstance(size, int) for own, size in pairs):
        return new
    shape = [
        size if isinstance(size, int) else ops.size_of(new, axis)
        for axis, size in enumerate(old.shape)
    ]
    return ops.ensure_shape(new, shape=shape, what=f"what takes the place of {old.name!r}")


@contextmanager
def all_or_nothing() -> Iterator[None]:
    """Undo what `builds_nodes` does not: numbering streams, and adding variables from a body."""
    root = default_graph()
    with root._lock, collector_paused():  # Its passes would grow with the process.
        length, counts = len(root), root._counts.copy()
        try:
            yield
        except BaseException:
            root._truncate(length)
            root._counts = counts
            raise
