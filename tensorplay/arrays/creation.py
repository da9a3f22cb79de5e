"""Functions that make tensors from nothing, from shapes, or from arrays."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, Literal, overload

import numpy as np

from tensorplay.arrays.arguments import (
    as_size,
    as_sizes,
    converted,
    inexact,
    larger,
    on_device,
)
from tensorplay.arrays.manipulation import moveaxis, with_rank
from tensorplay.graph.aliases import ArrayLike, DTypeLike, ShapeLike, SizeLike
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.dtypes import FLOAT32, FLOAT64, INT64, as_array, as_storage_dtype, real_dtype
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.graph import root_of
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.shapes import Dimension, as_shape
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import (
    as_tensor,
    as_type,
    constant_node,
    holds_tensors,
)
from tensorplay.registry.attributes import Size

__all__ = [
    "arange", "asarray", "constant", "empty", "empty_like", "eye", "from_dlpack", "full",
    "full_like", "linspace", "ones", "ones_like", "placeholder", "zeros", "zeros_like",
]  # fmt: skip


@builds_nodes
def placeholder(
    dtype: DTypeLike, shape: Iterable[Dimension] | int, name: str | None = None
) -> Tensor:
    """A tensor whose value each run feeds.

    Parameters
    ----------
    dtype
        Its type. A fed value is converted to it, unless that would change the value's meaning.
    shape
        For each dimension an int, None for any size, or a name. Equal names must be fed equal
        sizes. A scalar has the shape ().
    name
        A name that it can also be fed by.

    Returns
    -------
    Tensor
        It has a value only in a run that feeds it.

    Examples
    --------
    >>> x = tp.placeholder("float32", (None, 2))
    >>> x.sum(axis=0).eval({x: [[1, 2], [3, 4]]})
    array([4., 6.], dtype=float32)
    """
    if shape is None:
        raise ArgumentTypeError("the rank must be known; write a shape like (None, 3), or ()")
    with changed_scope(graph=root_of(current_graph())):
        return ops.placeholder(shape=as_shape(shape), dtype=as_storage_dtype(dtype), name=name)


@builds_nodes
def constant(value: ArrayLike, dtype: DTypeLike | None = None, name: str | None = None) -> Tensor:
    """A tensor with a fixed value.

    Parameters
    ----------
    value
        An array, a number, or nested lists of numbers. It is copied.
    dtype
        The type to convert it to, by default the one that NumPy gives it.
    name
        The new tensor's name.

    Returns
    -------
    Tensor
        `tp.gradients` can differentiate by it, as by any other tensor.
    """
    return constant_node(as_array(value, None if dtype is None else as_storage_dtype(dtype)), name)


@builds_nodes
def asarray(
    obj: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
    ndmin: int = 0,
) -> Tensor:
    """Anything array-like as a tensor.

    Parameters
    ----------
    obj
        A tensor, which is passed through; nested lists with tensors in them, which are stacked; or
        anything else, which becomes a constant.
    dtype
        The result's type, by default that of `obj`.
    device
        The device to mark any new node for, as `tp.device` does.
    copy
        False is refused unless `obj` is a tensor, since a constant copies its value.
    ndmin
        The least rank of the result. Leading axes of size 1 make it up.

    Returns
    -------
    Tensor
        Gradients pass to the tensors in `obj`.

    Examples
    --------
    >>> x = tp.constant(2.0)
    >>> tp.asarray([[1, x], [x, 0]]).eval()
    array([[1., 2.],
           [2., 0.]])
    """
    if copy is False and not isinstance(obj, Tensor):
        raise ArgumentError("a constant always copies its value; feed a placeholder to avoid that")
    with on_device(device):
        if not holds_tensors(obj):
            return with_rank(constant(obj, dtype), ndmin)
        x = with_rank(obj, ndmin)
        return x if dtype is None else as_type(x, as_storage_dtype(dtype))


@builds_nodes
def from_dlpack(x: object, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A constant with the value of another library's array.

    Parameters
    ----------
    x
        Anything that DLPack can share with the host. A tensor is passed through.
    device, copy
        As for `asarray`.

    Returns
    -------
    Tensor
        Of the shape and type of x.
    """
    if not (isinstance(x, Tensor) or hasattr(x, "__dlpack__")):
        raise ArgumentTypeError(f"a {type(x).__name__} does not support DLPack; use tp.asarray")
    return asarray(x if isinstance(x, Tensor) else np.from_dlpack(x), device=device, copy=copy)


@builds_nodes
def full(
    shape: ShapeLike,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """A tensor with one value everywhere.

    Parameters
    ----------
    shape
        The sizes, which may include those from `tp.shape`.
    fill_value
        A number, or a tensor that broadcasts to the shape.
    dtype
        The result's type, by default that of `fill_value`.
    device
        The device to mark the result for, as `tp.device` does.

    Returns
    -------
    Tensor
        Gradients pass to `fill_value`.
    """
    with on_device(device):
        value = (
            as_tensor(fill_value)
            if dtype is None
            else converted(fill_value, as_storage_dtype(dtype))
        )
        return ops.broadcast_to(value, shape=as_sizes(shape))


@builds_nodes
def zeros(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor of zeros. `empty` is the same function.

    Parameters
    ----------
    shape
        The sizes, which may include those from `tp.shape`.
    dtype
        The result's type, by default float64.
    device
        The device to mark the result for, as `tp.device` does.

    Returns
    -------
    Tensor
        Of that shape.

    Examples
    --------
    >>> x = tp.placeholder("float32", (None, 3))
    >>> tp.zeros((tp.shape(x)[0], 2)).shape
    (None, 2)
    """
    return full(shape, 0, FLOAT64 if dtype is None else dtype, device=device)


@builds_nodes
def ones(shape: ShapeLike, dtype: DTypeLike | None = None, *, device: str | None = None) -> Tensor:
    """A tensor of ones.

    Parameters
    ----------
    shape
        The sizes, which may include those from `tp.shape`.
    dtype
        The result's type, by default float64.
    device
        The device to mark the result for, as `tp.device` does.

    Returns
    -------
    Tensor
        Of that shape.
    """
    return full(shape, 1, FLOAT64 if dtype is None else dtype, device=device)


@builds_nodes
def full_like(
    x: ArrayLike,
    /,
    fill_value: ArrayLike,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    shape: ShapeLike | None = None,
) -> Tensor:
    """A tensor like x, with one value everywhere.

    Parameters
    ----------
    x
        A tensor or an array. Only its shape and type are used.
    fill_value
        A number, or a tensor that broadcasts to the shape.
    dtype, shape
        What to use in place of those of x.
    device
        The device to mark the result for, as `tp.device` does.

    Returns
    -------
    Tensor
        Gradients pass to `fill_value`, and not to x.
    """
    x = as_tensor(x)
    sizes = ops.shape_of(x) if shape is None else shape
    return full(sizes, fill_value, x.dtype if dtype is None else dtype, device=device)


@builds_nodes
def zeros_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    shape: ShapeLike | None = None,
) -> Tensor:
    """A tensor of zeros like x. `empty_like` is the same function.

    Parameters
    ----------
    x
        A tensor or an array. Only its shape and type are used.
    dtype, shape
        What to use in place of those of x.
    device
        The device to mark the result for, as `tp.device` does.

    Returns
    -------
    Tensor
        It passes no gradient to x.
    """
    return full_like(x, 0, dtype, device=device, shape=shape)


@builds_nodes
def ones_like(
    x: ArrayLike,
    /,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
    shape: ShapeLike | None = None,
) -> Tensor:
    """A tensor of ones like x.

    Parameters
    ----------
    x
        A tensor or an array. Only its shape and type are used.
    dtype, shape
        What to use in place of those of x.
    device
        The device to mark the result for, as `tp.device` does.

    Returns
    -------
    Tensor
        It passes no gradient to x.
    """
    return full_like(x, 1, dtype, device=device, shape=shape)


# Zeros are never stored unless they are fetched, so there is nothing to save by leaving them out.
empty, empty_like = zeros, zeros_like


@builds_nodes
def arange(
    start: float | Tensor | np.number,
    /,
    stop: float | Tensor | np.number | None = None,
    step: float | np.number = 1,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """Values a fixed step apart, from start up to but not including stop.

    Parameters
    ----------
    start, stop
        Numbers, or scalar integer tensors such as the sizes from `tp.shape`. One alone is the stop,
        and the start is then 0.
    step
        A number other than 0. It must be an integer if a bound is a tensor.
    dtype
        The result's type: by default int64 if all three are integers, and else float64.
    device
        The device to mark the result for, as `tp.device` does.

    Returns
    -------
    Tensor
        A vector. It has no gradient; for one in the bounds, use `linspace`.

    Examples
    --------
    >>> tp.arange(2, 11, 3).eval()
    array([2, 5, 8])
    """
    if stop is None:
        start, stop = 0, start
    if isinstance(step, Tensor) or as_array(step).ndim or step == 0:
        raise ArgumentError(f"the step must be a number other than 0, not {step!r}")
    if holds_tensors([start, stop]):
        first, end, stride = as_size(start), as_size(stop), as_size(step)
        is_plain = isinstance(first, int) and (first, stride) == (0, 1)
        count = larger(end if is_plain else -((first - end) // stride), 0)
        natural = INT64
    else:
        first, end, stride = (as_array(bound).item() for bound in (start, stop, step))
        natural = as_array([first, end, stride]).dtype
        count = _count(first, end, stride)
    with on_device(device):
        if natural.kind == "f" and isinstance(count, int) and _is_listed(count, dtype):
            return constant((first + np.arange(count) * stride).astype(FLOAT32))
        values = first + as_type(ops.iota(shape=(count,)), natural) * stride
        return values if dtype is None else as_type(values, as_storage_dtype(dtype))


@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    /,
    num: SizeLike = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    retstep: Literal[False] = False,
    axis: int = 0,
) -> Tensor: ...
@overload
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    /,
    num: SizeLike = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    retstep: Literal[True],
    axis: int = 0,
) -> tuple[Tensor, Tensor]: ...
@builds_nodes
def linspace(
    start: ArrayLike,
    stop: ArrayLike,
    /,
    num: SizeLike = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    retstep: bool = False,
    axis: int = 0,
) -> Tensor | tuple[Tensor, Tensor]:
    """A given number of evenly spaced values from start to stop.

    Parameters
    ----------
    start, stop
        Numbers, or tensors that broadcast together.
    num
        How many values to give.
    endpoint
        Whether the last is `stop`, or else one step short of it.
    dtype
        The result's type, by default floating point. For an integer type the values are rounded
        down.
    device
        The device to mark the result for, as `tp.device` does.
    retstep
        Whether to give also the distance between neighbours.
    axis
        Where the new axis goes among those of the bounds.

    Returns
    -------
    Tensor, or a pair of them with `retstep`
        Gradients pass to both bounds.

    Examples
    --------
    >>> tp.linspace(0, 1, 5).eval()
    array([0.  , 0.25, 0.5 , 0.75, 1.  ])
    """
    with on_device(device):
        values = moveaxis(_spaced(start, stop, as_size(num), bool(endpoint), dtype), 0, axis)
        if not retstep:
            return values
        start, stop = inexact(start, stop)
        steps = as_type(as_size(num) - bool(endpoint), real_dtype(start.dtype))
        return values, ops.where(steps > 0, (stop - start) / steps, np.nan)


def _spaced(
    start: ArrayLike, stop: ArrayLike, count: Size, endpoint: bool, dtype: DTypeLike | None
) -> Tensor:
    are_numbers = all(type(bound) in (int, float) for bound in (start, stop))
    if are_numbers and isinstance(count, int) and _is_listed(count, dtype):
        with np.errstate(all="ignore"):
            bounds = as_array([start, stop], FLOAT64)
            return constant(np.linspace(bounds[0], bounds[1], count, endpoint).astype(FLOAT32))
    start, stop = inexact(start, stop)
    steps = ops.iota(shape=(count, *(1,) * max(start.ndim, stop.ndim)))
    divisor, real = larger(count - endpoint, 1), real_dtype(start.dtype)
    values = start + as_type(steps, real) * ((stop - start) / as_type(divisor, real))
    values = ops.where(steps == divisor, stop, values)
    if dtype is None:
        return values
    dtype = as_storage_dtype(dtype)
    return as_type(ops.floor(values) if dtype.kind in "iu" else values, dtype)


@builds_nodes
def eye(
    n_rows: SizeLike,
    n_cols: SizeLike | None = None,
    /,
    k: SizeLike = 0,
    dtype: DTypeLike | None = None,
    *,
    device: str | None = None,
) -> Tensor:
    """A matrix with ones on a diagonal, and zeros elsewhere.

    Parameters
    ----------
    n_rows, n_cols
        Its sizes. By default it is square.
    k
        Which diagonal: above the main one if positive.
    dtype
        The result's type, by default float64.
    device
        The device to mark the result for, as `tp.device` does.

    Returns
    -------
    Tensor
        Of shape (n_rows, n_cols).
    """
    with on_device(device):
        rows = ops.iota(shape=(as_size(n_rows), 1))
        columns = ops.iota(shape=(as_size(n_rows if n_cols is None else n_cols),))
        return as_type(
            rows + as_size(k) == columns, FLOAT64 if dtype is None else as_storage_dtype(dtype)
        )


def _is_listed(count: int, dtype: DTypeLike | None) -> bool:
    """Whether a float32 range is made a constant. It needs float64, which some devices lack."""
    return 0 <= count <= 2**20 and dtype is not None and as_storage_dtype(dtype) == FLOAT32


def _count(start: Any, stop: Any, step: Any) -> int:
    if all(isinstance(bound, int) for bound in (start, stop, step)):
        return max(-int((start - stop) // step), 0)
    steps = (stop - start) / step
    if isinstance(steps, complex) or not np.isfinite(steps):
        raise ArgumentError(f"cannot count from {start} to {stop} in steps of {step}")
    return max(math.ceil(steps), 0)
