"""NumPy's functions that write into an array. Here each gives an updated copy."""

from __future__ import annotations

from tensorplay import arrays
from tensorplay.arrays.arguments import converted, required
from tensorplay.arrays.indexing import in_mode, integer_indices
from tensorplay.arrays.manipulation import tensor_and_axis
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import BOOL, DType
from tensorplay.graph.errors import ImmutableError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.routines.triangles import diag_indices_from

__all__ = ["fill_diagonal", "place", "put", "put_along_axis"]


def _copy_of(x: ArrayLike, inplace: bool, name: str) -> Tensor:
    """A call that is written for NumPy drops its result, and so must not pass in silence."""
    if inplace:
        raise ImmutableError(
            f"a tensor cannot be changed; write x = tp.{name}(x, ..., inplace=False)"
        )
    return as_tensor(x)


def _cycled(values: ArrayLike, steps: Tensor, dtype: DType) -> Tensor:
    """For each step, the value that is reached by going through them over and over."""
    flat = arrays.ravel(converted(values, dtype))
    size = ops.size_of(flat, 0)
    suffices = (size > 0) | (ops.product(ops.shape_of(steps)) == 0)
    return ops.gather(required(flat, suffices, "there must be at least one value"), steps % size)


@builds_nodes
def put(
    a: ArrayLike, ind: ArrayLike, v: ArrayLike, mode: str = "raise", *, inplace: bool = True
) -> Tensor:
    """A copy with values at some positions of the flattened tensor.

    Parameters
    ----------
    a
        A tensor.
    ind
        The positions.
    v
        The values, which are repeated if there are too few.
    mode
        A position out of range fails the run, unless this is "wrap" or "clip".
    inplace
        Must be given as False, since a tensor cannot be changed.

    Returns
    -------
    Tensor
        Of the shape and type of `a`. Of several writes to one place, the last wins. What was
        overwritten has gradient 0.

    Examples
    --------
    >>> tp.put(tp.zeros(3), [0, 2], [7, 8], inplace=False).eval()
    array([7., 0., 8.])
    """
    x = _copy_of(a, inplace, "put")
    flat = arrays.ravel(x)
    places = arrays.ravel(in_mode(ind, ops.size_of(flat, 0), mode))
    values = _cycled(v, ops.positions_along(places, 0), x.dtype)
    return ops.reshape(flat.at[places].set(values), shape=ops.shape_of(x))


@builds_nodes
def place(arr: ArrayLike, mask: ArrayLike, vals: ArrayLike, *, inplace: bool = True) -> Tensor:
    """A copy with values, one after another, at the places where a mask holds.

    Parameters
    ----------
    arr
        A tensor.
    mask
        With as many elements.
    vals
        The values, which are repeated if there are too few.
    inplace
        Must be given as False, since a tensor cannot be changed.

    Returns
    -------
    Tensor
        Of the shape and type of `arr`. What was overwritten has gradient 0.
    """
    x = _copy_of(arr, inplace, "place")
    holds = ops.reshape(as_type(as_tensor(mask), BOOL), shape=ops.shape_of(x))
    steps = ops.reshape(arrays.cumsum(holds) - 1, shape=ops.shape_of(x))
    return ops.where(holds, _cycled(vals, steps, x.dtype), x)


@builds_nodes
def put_along_axis(
    arr: ArrayLike,
    indices: ArrayLike,
    values: ArrayLike,
    axis: int | None,
    *,
    inplace: bool = True,
) -> Tensor:
    """A copy with values at the places that `take_along_axis` would read.

    Parameters
    ----------
    arr
        A tensor.
    indices
        For each line along the axis, the positions in it.
    values
        They broadcast to the shape of the indices.
    axis
        The axis, or None for the flattened tensor.
    inplace
        Must be given as False, since a tensor cannot be changed.

    Returns
    -------
    Tensor
        Of the shape and type of `arr`. Of several writes to one place, the last wins. What was
        overwritten has gradient 0.
    """
    whole, index = _copy_of(arr, inplace, "put_along_axis"), as_tensor(integer_indices(indices))
    x, chosen = tensor_and_axis(whole, axis)
    if index.ndim != x.ndim:
        raise ShapeError(f"the indices must have {x.ndim} dimensions, not {index.ndim}")
    key = tuple(index if each == chosen else ops.positions_along(x, each) for each in range(x.ndim))
    return ops.reshape(x.at[key].set(values), shape=ops.shape_of(whole))


@builds_nodes
def fill_diagonal(
    a: ArrayLike, val: ArrayLike, wrap: bool = False, *, inplace: bool = True
) -> Tensor:
    """A copy with values on the main diagonal.

    Parameters
    ----------
    a
        A matrix, or a tensor of more dimensions that all have one size.
    val
        The values, which are repeated if there are too few.
    wrap
        Whether in a tall matrix the diagonal starts again, after skipping a row.
    inplace
        Must be given as False, since a tensor cannot be changed.

    Returns
    -------
    Tensor
        Of the shape and type of `a`. What was overwritten has gradient 0.
    """
    x = _copy_of(a, inplace, "fill_diagonal")
    if x.ndim != 2:
        key = diag_indices_from(x)
        return x.at[key].set(_cycled(val, key[0], x.dtype))
    rows, columns, width = ops.positions_along(x, 0), ops.positions_along(x, 1), ops.size_of(x, 1)
    rounds, rows = divmod(rows, width + 1) if wrap else (0, rows)
    return ops.where(rows == columns, _cycled(val, rounds * width + rows, x.dtype), x)
