"""The positions at which a mask holds, in a result whose size the caller fixes."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tensorplay.arrays.arguments import as_size, converted
from tensorplay.arrays.manipulation import ravel
from tensorplay.graph.aliases import ArrayLike, SizeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import BOOL, INT64, as_array
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, holds_tensors
from tensorplay.registry.attributes import Size

__all__ = ["nonzero"]


class Found(NamedTuple):
    """A fixed number of positions in a vector, of which only the first few may be real."""

    # 0 where it is padding.
    positions: Tensor
    is_real: Tensor

    def read(self, x: Tensor, fill_value: ArrayLike) -> Tensor:
        """The rows of x at the positions, and `fill_value` for the padding."""
        is_real = self.is_real[(..., *[None] * (x.ndim - 1))]
        rows = ops.gather(never_empty(x, 0), self.positions)
        return ops.where(is_real, rows, converted(fill_value, x.dtype))


def never_empty(x: Tensor, axis: int) -> Tensor:
    """x, with a 0 after its last element along an axis if that may have none to gather."""
    size = ops.size_of(x, axis)
    return x if isinstance(size, int) and size else ops.pad_along(x, axis, 0, size + 1)


def find(mask: Tensor, size: Size) -> Found:
    """The first `size` positions at which a boolean vector holds."""
    positions = ops.true_positions(mask, size=(size,))
    return Found(ops.maximum(positions, 0), positions >= 0)


def fixed_size(size: SizeLike | None, name: str) -> Size:
    """The `size=` of a function whose result would otherwise have a size that depends on values."""
    if size is None:
        raise ArgumentTypeError(
            f"{name} would give a shape that depends on values, and a graph's shapes are fixed "
            f"before it runs; write tp.{name}(..., size=n), which cuts or pads the result to n"
        )
    size = as_size(size)
    if isinstance(size, int) and size < 0:
        raise ShapeError(f"the size cannot be negative, as {size} is")
    return size


def find_nonzero(a: ArrayLike, size: SizeLike | None, name: str) -> Found:
    """`find` for the non-zero elements of the flattened `a`. An array tells its own size."""
    if size is None and not holds_tensors(a):
        positions = as_tensor(np.flatnonzero(as_array(a)))
        return Found(positions, ops.filled(ops.shape_of(positions), True, BOOL))
    return find(as_type(ravel(a), BOOL), fixed_size(size, name))


def unravelled(flat: Tensor, shape: tuple[Size, ...]) -> tuple[Tensor, ...]:
    """The coordinates of positions in a flattened tensor of this shape."""
    coordinates = []
    for size in shape[:0:-1]:
        flat, last = divmod(flat, size)
        coordinates.append(last)
    return (flat, *coordinates[::-1]) if shape else ()


@builds_nodes
def nonzero(
    a: ArrayLike, *, size: SizeLike | None = None, fill_value: ArrayLike | None = None
) -> tuple[Tensor, ...]:
    """The coordinates of the first `size` non-zero elements, row by row.

    Parameters
    ----------
    a
        A tensor of at least one dimension.
    size
        The length of each result, which a tensor needs since shapes cannot depend on its values.
    fill_value
        What pads the results: one integer, or one for each axis. By default 0.

    Returns
    -------
    tuple of Tensor
        An int64 vector for each axis. Being integers, they have no gradient.

    Examples
    --------
    >>> tp.nonzero(tp.constant([0, 7, 0, 7]), size=3, fill_value=-1)[0].eval()
    array([ 1,  3, -1])
    """
    found, x = find_nonzero(a, size, "nonzero"), as_tensor(a)
    if not x.ndim:
        raise ShapeError("a scalar has no coordinates; use tp.atleast_1d")
    coordinates = unravelled(found.positions, ops.shape_of(x))
    if fill_value is None:
        return coordinates
    fills = ops.broadcast_to(converted(fill_value, INT64), shape=(x.ndim,))
    return tuple(ops.where(found.is_real, *pair) for pair in zip(coordinates, fills, strict=True))
