"""Choosing elements by conditions. What is not chosen adds exactly 0 to a gradient."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tensorplay import arrays
from tensorplay.arrays.arguments import converted, is_sequence, required, tensor_list
from tensorplay.arrays.indexing import in_mode
from tensorplay.arrays.masks import find_nonzero, unravelled
from tensorplay.graph.aliases import ArrayLike, SizeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import BOOL, INT64
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened, promote_operands
from tensorplay.registry.promotion import to_common_storage

__all__ = ["argwhere", "choose", "compress", "extract", "flatnonzero", "piecewise", "select"]


@builds_nodes
def select(
    condlist: Sequence[ArrayLike], choicelist: Sequence[ArrayLike], default: ArrayLike = 0
) -> Tensor:
    """For each element, the choice that goes with the first condition that holds.

    Parameters
    ----------
    condlist
        Boolean tensors.
    choicelist
        A tensor for each of them.
    default
        The value where none holds.

    Returns
    -------
    Tensor
        In the shape that all broadcast to. What is not chosen adds exactly 0 to a gradient, even if
        it is NaN.

    Examples
    --------
    >>> x = tp.arange(4)
    >>> tp.select([x < 1, x < 3], [-1, 10 * x], default=99).eval()
    array([-1, 10, 20, 99])
    """
    conditions, choices = list(map(as_tensor, tensor_list(condlist))), tensor_list(choicelist)
    if len(conditions) != len(choices):
        raise ShapeError(f"there are {len(conditions)} conditions for {len(choices)} choices")
    if any(condition.dtype != BOOL for condition in conditions):
        raise ArgumentTypeError("the conditions must be boolean")
    result, *values = promote_operands([default, *choices], to_common_storage)
    for condition, value in zip(conditions[::-1], values[::-1], strict=True):
        result = ops.where(condition, value, result)
    return result


@builds_nodes
def piecewise(
    x: ArrayLike,
    condlist: ArrayLike,
    funclist: Sequence[Callable[..., ArrayLike] | ArrayLike],
    *args: object,
    **kw: object,
) -> Tensor:
    """A function that is defined piece by piece.

    Parameters
    ----------
    x
        Where to evaluate it.
    condlist
        A mask for each piece. Where several hold, the last counts.
    funclist
        A number or an elementwise function for each piece, and perhaps one more for everywhere
        else, which is otherwise 0. Each function is given the whole of x.
    *args, **kw
        Passed on to the functions.

    Returns
    -------
    Tensor
        Of x's shape and type. What is not chosen adds exactly 0 to a gradient, even if it is NaN.

    Examples
    --------
    >>> x = tp.constant([-2.0, 4.0])
    >>> tp.piecewise(x, [x > 0], [tp.sqrt, tp.negative]).eval()
    array([2., 2.])
    """
    x, masks = (
        as_widened(x),
        condlist if isinstance(condlist, list | tuple) else as_tensor(condlist),
    )
    is_single = (
        masks.ndim <= x.ndim
        if isinstance(masks, Tensor)
        else x.ndim > 0 and not any(map(is_sequence, masks))
    )
    conditions = [masks] if is_single else list(masks)
    if len(funclist) - len(conditions) not in (0, 1):
        raise ShapeError(f"{len(conditions)} conditions need as many functions, or one more")
    pieces = [arrays.astype(f(x, *args, **kw) if callable(f) else f, x.dtype) for f in funclist]
    result = pieces.pop() if len(pieces) > len(conditions) else as_type(0, x.dtype)
    for condition, piece in zip(conditions, pieces, strict=True):
        result = ops.where(condition, piece, result)
    return ops.broadcast_to(result, shape=ops.shape_of(x))


@builds_nodes
def choose(a: ArrayLike, choices: Sequence[ArrayLike] | Tensor, *, mode: str = "raise") -> Tensor:
    """For each element, that of the choice whose number `a` gives.

    Parameters
    ----------
    a
        Integers.
    choices
        Tensors that broadcast with `a`, or one with the choices along its first axis.
    mode
        A number out of range fails the run, unless this is "wrap" or "clip".

    Returns
    -------
    Tensor
        In the shape that all broadcast to. What is not chosen has gradient 0.
    """
    a = as_tensor(a)
    if isinstance(choices, list | tuple):
        parts = promote_operands(tensor_list(choices), to_common_storage)
        choices = arrays.stack(arrays.broadcast_arrays(*parts))
    table = as_tensor(choices)
    count = ops.size_of(table, as_axis(0, table.ndim))
    numbers = in_mode(as_type(a, INT64) if a.dtype == BOOL else a, count, mode)
    numbers = ops.check_indices(numbers, count, what="choice", wrap=False)
    return ops.gather(
        table, numbers, *(ops.positions_along(table, axis) for axis in range(1, table.ndim))
    )


@builds_nodes
def flatnonzero(a: ArrayLike, *, size: SizeLike | None = None, fill_value: ArrayLike = 0) -> Tensor:
    """The positions of the first `size` non-zero elements of the flattened tensor.

    Parameters
    ----------
    a
        A tensor.
    size
        The result's length, which a tensor needs since shapes cannot depend on its values.
    fill_value
        What pads the result.

    Returns
    -------
    Tensor
        int64. It has no gradient.
    """
    found = find_nonzero(a, size, "flatnonzero")
    return ops.where(found.is_real, found.positions, converted(fill_value, INT64))


@builds_nodes
def argwhere(a: ArrayLike, *, size: SizeLike | None = None, fill_value: ArrayLike = 0) -> Tensor:
    """The coordinates of the first `size` non-zero elements.

    Parameters
    ----------
    a, size, fill_value
        As for `nonzero`.

    Returns
    -------
    Tensor
        int64, with a row for each element. It has no gradient.
    """
    found, x = find_nonzero(a, size, "argwhere"), as_tensor(a)
    rows = arrays.stack(unravelled(found.positions, ops.shape_of(x) or (1,)), 1)[:, : x.ndim]
    return ops.where(found.is_real[:, None], rows, converted(fill_value, INT64))


def _kept(
    condition: ArrayLike, rows: Tensor, size: SizeLike | None, fill_value: ArrayLike, name: str
) -> Tensor:
    found = find_nonzero(condition, size, name)
    is_outside = arrays.ravel(condition)[ops.size_of(rows, 0) :] != 0
    return found.read(required(rows, ~is_outside, "the condition holds beyond the end"), fill_value)


@builds_nodes
def compress(
    condition: ArrayLike,
    a: ArrayLike,
    axis: int | None = None,
    *,
    size: SizeLike | None = None,
    fill_value: ArrayLike = 0,
) -> Tensor:
    """The slices at which a condition holds.

    Parameters
    ----------
    condition
        A vector. If it is shorter than the axis, the rest is left out.
    a
        A tensor.
    axis
        The axis to choose along. By default `a` is flattened.
    size
        How many slices to give, which is needed if the condition is a tensor.
    fill_value
        What pads the result.

    Returns
    -------
    Tensor
        Of the type of `a`. What is not chosen has gradient 0.
    """
    if as_tensor(condition).ndim != 1:
        raise ShapeError("the condition must be a vector")
    rows = arrays.ravel(a) if axis is None else arrays.moveaxis(a, axis, 0)
    return arrays.moveaxis(_kept(condition, rows, size, fill_value, "compress"), 0, axis or 0)


@builds_nodes
def extract(
    condition: ArrayLike, arr: ArrayLike, *, size: SizeLike | None = None, fill_value: ArrayLike = 0
) -> Tensor:
    """The elements at which a condition holds, as `arr[condition]` would give them.

    Parameters
    ----------
    condition, arr
        Tensors, which are flattened.
    size
        How many elements to give, which is needed if the condition is a tensor.
    fill_value
        What pads the result.

    Returns
    -------
    Tensor
        A vector. What is not chosen has gradient 0.

    Examples
    --------
    >>> x = tp.constant([3, -1, 4])
    >>> tp.extract(x > 0, x, size=3).eval()
    array([3, 4, 0])
    """
    return _kept(condition, arrays.ravel(arr), size, fill_value, "extract")
