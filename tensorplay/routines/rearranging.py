"""More ways to move elements, and to add or remove slices."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import as_sizes, converted, larger, required
from tensorplay.arrays.indexing import integer_indices
from tensorplay.arrays.manipulation import between, tensor_and_axis, with_rank
from tensorplay.arrays.masks import find
from tensorplay.graph.aliases import ArrayLike, ShapeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import BOOL, INT64, Array, as_array
from tensorplay.graph.errors import OutOfRangeError, ShapeError
from tensorplay.graph.shapes import as_axes, as_axis, as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, holds_tensors
from tensorplay.registry.attributes import Size

__all__ = ["delete", "diagflat", "fliplr", "flipud", "insert", "resize", "rollaxis", "rot90"]


@builds_nodes
def fliplr(m: ArrayLike) -> Tensor:
    """The columns in reverse order.

    Parameters
    ----------
    m
        A tensor of at least two dimensions.

    Returns
    -------
    Tensor
        `m[:, ::-1]`.
    """
    return arrays.flip(m, 1)


@builds_nodes
def flipud(m: ArrayLike) -> Tensor:
    """The rows in reverse order.

    Parameters
    ----------
    m
        A tensor of at least one dimension.

    Returns
    -------
    Tensor
        `m[::-1]`.
    """
    return arrays.flip(m, 0)


@builds_nodes
def rot90(m: ArrayLike, k: int = 1, axes: Sequence[int] = (0, 1)) -> Tensor:
    """A tensor turned by right angles.

    Parameters
    ----------
    m
        A tensor of at least two dimensions.
    k
        The number of quarter turns.
    axes
        The plane. The turn is from the first of these towards the second.

    Returns
    -------
    Tensor
        With those two sizes exchanged if k is odd.
    """
    m, turns = as_tensor(m), as_integer(k, "the number of turns") % 4
    plane = as_axes(axes, m.ndim)
    if len(plane) != 2:
        raise ShapeError(f"a plane has two axes, not {len(plane)}")
    swapped = arrays.swapaxes(m, *plane) if turns % 2 else m
    return arrays.flip(swapped, [(), plane[:1], plane, plane[1:]][turns])


@builds_nodes
def rollaxis(a: ArrayLike, axis: int, start: int = 0) -> Tensor:
    """A tensor with one axis moved. `moveaxis` is easier to follow.

    Parameters
    ----------
    a
        A tensor.
    axis
        The axis to move.
    start
        The axis that it is put in front of.

    Returns
    -------
    Tensor
        With the other axes in their old order.
    """
    a = as_tensor(a)
    axis, start = as_axis(axis, a.ndim), a.ndim if start == a.ndim else as_axis(start, a.ndim)
    return arrays.moveaxis(a, axis, start - (axis < start))


@builds_nodes
def resize(a: ArrayLike, new_shape: ShapeLike) -> Tensor:
    """A tensor of any shape, filled with the elements of `a` over and over.

    Parameters
    ----------
    a
        A tensor, which is flattened. If it is empty, the result is zeros.
    new_shape
        The result's shape.

    Returns
    -------
    Tensor
        Of the type of `a`.
    """
    flat, shape = arrays.ravel(a), as_sizes(new_shape)
    size, wanted = larger(ops.size_of(flat, 0), 1), ops.product(shape)
    copies = arrays.tile(ops.pad_along(flat, 0, 0, size), larger(-(-wanted // size), 0))
    return ops.reshape(copies[:wanted], shape=shape)


@builds_nodes
def diagflat(v: ArrayLike, k: int = 0) -> Tensor:
    """The matrix that has the flattened v as a diagonal.

    Parameters
    ----------
    v
        A tensor.
    k
        Which diagonal: above the main one if positive.

    Returns
    -------
    Tensor
        A square matrix.
    """
    return arrays.diag(arrays.ravel(v), k)


def _places(obj: ArrayLike | slice, size: Size, limit: Size) -> Tensor | Array:
    """The indices that `obj` names, counted from the front, each below `limit`.

    They are an array if they are known before the run.
    """
    if isinstance(obj, slice):
        if isinstance(size, int) and not holds_tensors([obj.start, obj.stop]):
            return np.arange(size)[obj]
        return ops.iota(shape=(size,))[obj]
    if not holds_tensors(obj) and (mask := as_array(obj)).dtype == BOOL:
        if mask.ndim != 1 or (isinstance(size, int) and size == limit != len(mask)):
            raise ShapeError(f"a mask of shape {mask.shape} does not fit the axis")
        obj = np.flatnonzero(mask)
    index = integer_indices(obj)
    if isinstance(index, Tensor) or isinstance(size, Tensor):
        index = ops.as_index(as_tensor(index))
        return ops.check_indices(
            ops.where(index < 0, index + size, index), limit, what="index", wrap=False
        )
    for outside in index[(index < -size) | (index >= limit)][:1]:
        raise OutOfRangeError(f"index {outside} is out of range for an axis of size {size}")
    return np.where(index < 0, index.astype(INT64) + size, index.astype(INT64))


def _all_but(places: Tensor, size: Size) -> Tensor:
    return ops.filled((size,), True, BOOL).at[places].set(False)


@builds_nodes
def delete(arr: ArrayLike, obj: ArrayLike | slice, axis: int | None = None) -> Tensor:
    """A tensor without some of its slices.

    Parameters
    ----------
    arr
        A tensor.
    obj
        Indices, a slice, or a mask that is an array. If only a run can tell the indices or the
        axis's size, naming a slice twice fails the run.
    axis
        The axis to remove them from. By default `arr` is flattened.

    Returns
    -------
    Tensor
        The other slices, in order.
    """
    x, axis = tensor_and_axis(arr, axis)
    size = ops.size_of(x, axis)
    places = _places(obj, size, size).ravel()
    if isinstance(places, Tensor) or isinstance(size, Tensor):
        places = as_tensor(places)
        is_kept, count = _all_but(places, size), size - ops.size_of(places, 0)
        is_kept = required(is_kept, arrays.sum(is_kept) == count, "an index to delete is repeated")
        return arrays.take(x, find(is_kept, count).positions, axis)
    if len(places) == 1:
        return arrays.concat(
            [between(x, axis, None, places[0]), between(x, axis, places[0] + 1, None)], axis
        )
    return arrays.take(x, np.delete(np.arange(size), places), axis)


@builds_nodes
def insert(
    arr: ArrayLike, obj: ArrayLike | slice, values: ArrayLike, axis: int | None = None
) -> Tensor:
    """A tensor with new slices among its own.

    Parameters
    ----------
    arr
        A tensor.
    obj
        The indices to insert before, or a slice of them. A single one may take several slices.
    values
        The new slices, which broadcast.
    axis
        The axis to extend. By default `arr` is flattened.

    Returns
    -------
    Tensor
        Of the type of `arr`.

    Examples
    --------
    >>> tp.insert([1, 2, 3], [1, 3], [10, 20]).eval()
    array([ 1, 10,  2,  3, 20])
    """
    x, axis = tensor_and_axis(arr, axis)
    size, new = ops.size_of(x, axis), with_rank(converted(values, x.dtype), x.ndim)
    places = _places(obj, size, size + 1)
    if places.ndim > 1:
        raise ShapeError(f"expected one index or a vector, not shape {places.shape}")
    new = new if places.ndim else arrays.moveaxis(new, 0, axis)
    count = ops.size_of(new, axis) if places.size == 1 else ops.size_of(as_tensor(places), 0)
    shape = [count if other == axis else ops.size_of(x, other) for other in range(x.ndim)]
    new = ops.broadcast_to(new, shape=shape)
    if places.size == 1 and not isinstance(places, Tensor):
        cut = places.item()
        return arrays.concat([between(x, axis, None, cut), new, between(x, axis, cut, None)], axis)
    # Each new slice moves up by the number of those that go in before it.
    places = arrays.broadcast_to(places, (count,))
    final = places + arrays.argsort(arrays.argsort(places))
    sources = arrays.cumsum(_all_but(final, size + count)) - 1
    sources = sources.at[final].set(size + ops.iota(shape=(count,)))
    return arrays.take(arrays.concat([x, new], axis), sources, axis)
