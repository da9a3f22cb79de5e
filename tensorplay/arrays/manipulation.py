"""Functions that rearrange elements."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

from tensorplay.arrays.arguments import as_sizes, larger, one_of, tensor_list
from tensorplay.graph.aliases import ArrayLike, Axes, DTypeLike, ShapeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import as_storage_dtype, is_half, widened
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.shapes import as_axes, as_axis, common_shape, may_be_equal
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, promote_operands
from tensorplay.registry.attributes import DIMENSION_SIZE, Size
from tensorplay.registry.op import Kind
from tensorplay.registry.promotion import to_common_storage
from tensorplay.registry.table import op_of

__all__ = [
    "broadcast_to", "concat", "expand_dims", "flip", "matrix_transpose", "moveaxis", "permute_dims",
    "ravel", "reshape", "shape", "squeeze", "stack", "swapaxes", "transpose",
]  # fmt: skip

# How many nodes `_origin` looks back. Without a limit, a chain of reshapes takes quadratic time.
_MOST_STEPS_BACK = 16


@builds_nodes
def shape(x: ArrayLike, /) -> tuple[Size, ...]:
    """The dimensions of x, including those that only a run can tell.

    Parameters
    ----------
    x
        A tensor or an array.

    Returns
    -------
    tuple of int or Tensor
        An int where the size is known, and else a scalar tensor. They are accepted wherever a shape
        is, and so is integer arithmetic on them.

    Examples
    --------
    >>> x = tp.placeholder("float64", (None, 3))
    >>> rows, columns = tp.shape(x)
    >>> tp.arange(rows * columns).eval({x: np.zeros((2, 3))})
    array([0, 1, 2, 3, 4, 5])
    """
    return ops.shape_of(as_tensor(x))


@builds_nodes
def reshape(
    x: ArrayLike, /, shape: ShapeLike, order: Literal["C", "F"] = "C", *, copy: bool | None = None
) -> Tensor:
    """The same elements in another shape.

    Parameters
    ----------
    x
        A tensor or an array.
    shape
        The sizes, which may include those from `tp.shape`. One may be -1, for whatever is left.
    order
        "C" if the last axis changes fastest as elements are read and placed, and "F" if the first
        does.
    copy
        Without effect, since tensors cannot change.

    Returns
    -------
    Tensor
        Of that shape.

    Examples
    --------
    >>> tp.reshape(tp.arange(6), (2, -1)).eval()
    array([[0, 1, 2],
           [3, 4, 5]])
    """
    x, sizes = as_tensor(x), list(as_sizes(shape))
    one_of(order, ("C", "F"), "order")
    if order == "F":
        return transpose(reshape(transpose(x), sizes[::-1]))
    missing = [axis for axis, size in enumerate(sizes) if isinstance(size, int) and size == -1]
    if len(missing) > 1:
        raise ShapeError("only one size can be -1")
    for axis in missing:
        sizes[axis] = _size_left(x, sizes[:axis] + sizes[axis + 1 :])
    return ops.reshape(x, shape=sizes)


def _size_left(x: Tensor, given: Sequence[Size]) -> Size:
    """`x.size / prod(given)`, cancelling first so that it is an int whenever it can be."""
    axes = list(range(x.ndim))
    unmatched = []
    for size in given:
        axis = next((axis for axis in axes if _is_dimension(size, x, axis)), None)
        if axis is None:
            unmatched.append(size)
        else:
            axes.remove(axis)
    known = math.prod([extent for axis in axes if isinstance(extent := x.shape[axis], int)])
    unknown = [ops.size_of(x, axis) for axis in axes if not isinstance(x.shape[axis], int)]
    divisor = ops.product(unmatched)
    if isinstance(divisor, Tensor):
        return ops.product([*unknown, known]) // larger(divisor, 1)
    if divisor <= 0 or (known % divisor and not unknown):
        raise ShapeError(f"no size in place of -1 fits {x.shape} to the others, {tuple(given)}")
    common = math.gcd(known, divisor)
    total = ops.product([*unknown, known // common])
    return total if divisor == common else total // (divisor // common)


def _is_dimension(size: Size, x: Tensor, axis: int) -> bool:
    if isinstance(size, int):
        return size > 0 and size == x.shape[axis]
    if size.node.op != DIMENSION_SIZE:
        return False
    (measured,), measured_axis = size.node.inputs, size.node.attrs["axis"]
    same_name = isinstance(x.shape[axis], str) and x.shape[axis] == measured.shape[measured_axis]
    return same_name or _origin(measured, measured_axis) == _origin(x, axis)


def _origin(x: Tensor, axis: int) -> tuple[int, int]:
    """The tensor, by its id, and the axis from which dense layers and maps have passed a size on.

    So a layer's result can be split into heads by the sizes of its input, and -1.
    """
    for _ in range(_MOST_STEPS_BACK):
        node, place = x.node, axis - x.ndim
        if node.op == "matmul" and place < -1:
            operands = node.inputs[: 1 if place == -2 else 2]
        else:
            operands = node.inputs if op_of(node).kind is Kind.ELEMENTWISE else ()
        sources = [y for y in operands if y.ndim >= -place and y.shape[place] != 1]
        if len(sources) != 1:
            break
        x, axis = sources[0], sources[0].ndim + place
    return id(x), axis


@builds_nodes
def ravel(x: ArrayLike, /, order: Literal["C", "F"] = "C") -> Tensor:
    """The elements in one dimension.

    Parameters
    ----------
    x
        A tensor or an array.
    order
        "C" to read row by row, or "F" to read column by column.

    Returns
    -------
    Tensor
        A vector.
    """
    return reshape(x, -1, order)


@builds_nodes
def expand_dims(x: ArrayLike, /, axis: int | Sequence[int] = 0) -> Tensor:
    """x with new axes of size 1.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        Their positions in the result.

    Returns
    -------
    Tensor
        The same elements.

    Examples
    --------
    >>> tp.expand_dims(tp.ones(3), (0, -1)).shape
    (1, 3, 1)
    """
    x = as_tensor(x)
    rank = x.ndim + np.size(axis)
    added, sizes = as_axes(axis, rank), iter(ops.shape_of(x))
    return ops.reshape(x, shape=[1 if a in added else next(sizes) for a in range(rank)])


@builds_nodes
def squeeze(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """x without axes of size 1.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axes to remove. By default, all whose size is known to be 1 before the run.

    Returns
    -------
    Tensor
        The same elements.
    """
    x = as_tensor(x)
    ones = [a for a, size in enumerate(x.shape) if size == 1]
    removed = as_axes(ones if axis is None else axis, x.ndim)
    if not all(may_be_equal(x.shape[a], 1) for a in removed):
        raise ShapeError(f"axes {removed} of shape {x.shape} do not all have size 1")
    sizes = [1 if a in removed else ops.size_of(x, a) for a in range(x.ndim)]
    if not set(removed) <= set(ones):
        x = ops.ensure_shape(x, shape=sizes, what="a tensor to squeeze")
    return ops.reshape(x, shape=[size for a, size in enumerate(sizes) if a not in removed])


@builds_nodes
def permute_dims(x: ArrayLike, /, axes: Sequence[int]) -> Tensor:
    """x with its axes in another order.

    Parameters
    ----------
    x
        A tensor or an array.
    axes
        For each axis of the result, the axis of x that it is.

    Returns
    -------
    Tensor
        The same elements.

    Examples
    --------
    >>> tp.permute_dims(tp.ones((2, 3, 4)), (2, 0, 1)).shape
    (4, 2, 3)
    """
    x = as_tensor(x)
    return ops.permute_dims(x, axes=as_axes(axes, x.ndim))


@builds_nodes
def transpose(x: ArrayLike, /, axes: Sequence[int] | None = None) -> Tensor:
    """x with its axes in another order, by default reversed.

    Parameters
    ----------
    x
        A tensor or an array.
    axes
        For each axis of the result, the axis of x that it is.

    Returns
    -------
    Tensor
        The same elements.
    """
    x = as_tensor(x)
    return permute_dims(x, range(x.ndim)[::-1] if axes is None else axes)


@builds_nodes
def swapaxes(x: ArrayLike, /, axis1: int, axis2: int) -> Tensor:
    """x with two axes exchanged.

    Parameters
    ----------
    x
        A tensor or an array.
    axis1, axis2
        The two axes.

    Returns
    -------
    Tensor
        The same elements.
    """
    x = as_tensor(x)
    first, second = as_axis(axis1, x.ndim), as_axis(axis2, x.ndim)
    swapped = {first: second, second: first}
    return ops.permute_dims(x, axes=[swapped.get(axis, axis) for axis in range(x.ndim)])


@builds_nodes
def matrix_transpose(x: ArrayLike, /) -> Tensor:
    """The transpose of each matrix, which is also `x.mT`.

    Parameters
    ----------
    x
        Matrices in the last two axes.

    Returns
    -------
    Tensor
        With those two axes exchanged.
    """
    return swapaxes(x, -2, -1)


@builds_nodes
def moveaxis(x: ArrayLike, source: int | Sequence[int], destination: int | Sequence[int]) -> Tensor:
    """x with some axes moved, and the others in their old order.

    Parameters
    ----------
    x
        A tensor or an array.
    source, destination
        The positions of those axes in x, and in the result.

    Returns
    -------
    Tensor
        The same elements.

    Examples
    --------
    >>> tp.moveaxis(tp.ones((2, 3, 4)), 0, -1).shape
    (3, 4, 2)
    """
    x = as_tensor(x)
    sources, destinations = as_axes(source, x.ndim), as_axes(destination, x.ndim)
    if len(sources) != len(destinations):
        raise ShapeError("source and destination must name equally many axes")
    moved = dict(zip(destinations, sources, strict=True))
    others = (axis for axis in range(x.ndim) if axis not in sources)
    axes = [moved[axis] if axis in moved else next(others) for axis in range(x.ndim)]
    return x if axes == sorted(axes) else ops.permute_dims(x, axes=axes)


@builds_nodes
def flip(x: ArrayLike, /, axis: Axes = None) -> Tensor:
    """x with its elements in reverse order along some axes.

    Parameters
    ----------
    x
        A tensor or an array.
    axis
        The axis or axes to reverse, by default all.

    Returns
    -------
    Tensor
        In the shape of x.
    """
    x = as_tensor(x)
    return ops.flip(x, axis=as_axes(axis, x.ndim))


@builds_nodes
def broadcast_to(x: ArrayLike, /, shape: ShapeLike) -> Tensor:
    """x repeated along its axes of size 1, and along new leading ones.

    Parameters
    ----------
    x
        A tensor, an array or a number.
    shape
        The result's sizes, which may include those from `tp.shape`.

    Returns
    -------
    Tensor
        An element's gradient is the sum of those of its copies.
    """
    return ops.broadcast_to(x, shape=as_sizes(shape))


def _in_one_type(arrays: object, dtype: DTypeLike | None) -> list[Tensor]:
    parts = promote_operands(tensor_list(arrays), to_common_storage)
    if dtype is None:
        return parts
    wanted = as_storage_dtype(dtype)
    if not np.can_cast(widened(parts[0].dtype), widened(wanted), "same_kind"):
        raise ArgumentTypeError(f"dtype={dtype} cannot hold {parts[0].dtype}; use tp.astype")
    return [as_type(part, wanted) for part in parts]


@builds_nodes
def concat(
    arrays: Iterable[ArrayLike], /, axis: int | None = 0, *, dtype: DTypeLike | None = None
) -> Tensor:
    """Tensors joined along an axis that they have.

    Parameters
    ----------
    arrays
        One or more tensors whose shapes differ only along that axis.
    axis
        The axis, or None to flatten them first.
    dtype
        The result's type, by default their common one.

    Returns
    -------
    Tensor
        As long along the axis as all of them together.

    Examples
    --------
    >>> tp.concat([tp.ones((2, 3)), tp.zeros((2, 1))], axis=1).shape
    (2, 4)
    """
    parts = _in_one_type(arrays, dtype)
    if axis is None:
        parts, axis = [ravel(part) for part in parts], 0
    return ops.concat(*parts, axis=as_axis(axis, parts[0].ndim))


@builds_nodes
def stack(
    arrays: Iterable[ArrayLike], /, axis: int = 0, *, dtype: DTypeLike | None = None
) -> Tensor:
    """Tensors joined along a new axis.

    Parameters
    ----------
    arrays
        One or more tensors of one shape.
    axis
        The position of the new axis in the result.
    dtype
        The result's type, by default their common one.

    Returns
    -------
    Tensor
        With one dimension more than each has.

    Examples
    --------
    >>> tp.stack([tp.ones(3), tp.zeros(3)], axis=1).shape
    (3, 2)
    """
    parts = _in_one_type(arrays, dtype)
    common_shape(*(part.shape for part in parts))
    return concat([expand_dims(part, axis) for part in parts], axis)


def with_rank(x: ArrayLike, rank: int) -> Tensor:
    """x with leading axes of size 1, if it has fewer than `rank`."""
    x = as_tensor(x)
    return expand_dims(x, range(rank - x.ndim)) if x.ndim < rank else x


def tensor_and_axis(x: ArrayLike, axis: int | None) -> tuple[Tensor, int]:
    """x and the axis counted from the front, or for None the flattened x and 0."""
    x = ravel(x) if axis is None else as_tensor(x)
    return x, as_axis(axis or 0, x.ndim)


def between(x: Tensor, axis: int, start: Size | None, stop: Size | None) -> Tensor:
    """The slice `start:stop` along an axis that is counted from the front."""
    return x[(*[slice(None)] * axis, slice(start, stop))]


def stored(x: Tensor) -> Tensor:
    """x, stored in memory, so that the loops that compute it are not fused with what reads it."""
    return x if is_half(x.dtype) else ops.accumulate(x)  # A sum would widen it.
