"""Functions that make tensors from nothing, from shapes, or from arrays."""

import math
from collections.abc import Sequence
from typing import Any, Literal, overload

import numpy as np
from numpy.typing import DTypeLike

from tensorplay.arrays.arguments import (
    TensorLike,
    as_size,
    as_sizes,
    converted,
    inexact,
    larger,
    on_device,
)
from tensorplay.arrays.manipulation import moveaxis, with_rank
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.dtypes import FLOAT32, FLOAT64, INT64, as_array, as_storage_dtype, real_dtype
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.graph import root_of
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.shapes import as_shape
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
def placeholder(dtype: Any, shape: Any, name: str | None = None) -> Tensor:
    """A tensor whose value each run feeds.

    A dimension is an int, None, or a name. Equal names must be fed equal sizes.
    """
    if shape is None:
        raise ArgumentTypeError("the rank must be known; write a shape like (None, 3), or ()")
    with changed_scope(graph=root_of(current_graph())):
        return ops.placeholder(shape=as_shape(shape), dtype=as_storage_dtype(dtype), name=name)


@builds_nodes
def constant(value: Any, dtype: Any = None, name: str | None = None) -> Tensor:
    """A tensor that holds a copy of `value`."""
    return constant_node(as_array(value, None if dtype is None else as_storage_dtype(dtype)), name)


@builds_nodes
def asarray(
    obj: Any,
    /,
    dtype: Any = None,
    *,
    device: str | None = None,
    copy: bool | None = None,
    ndmin: int = 0,
) -> Tensor:
    """`obj` as a tensor: itself, a stack of the tensors that it lists, or a constant.

    Leading axes of size 1 bring its rank up to `ndmin`.
    """
    if copy is False and not isinstance(obj, Tensor):
        raise ArgumentError("a constant always copies its value; feed a placeholder to avoid that")
    with on_device(device):
        if not holds_tensors(obj):
            return with_rank(constant(obj, dtype), ndmin)
        x = with_rank(obj, ndmin)
        return x if dtype is None else as_type(x, as_storage_dtype(dtype))


@builds_nodes
def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A constant with the value of any array that DLPack can share with the host."""
    if not (isinstance(x, Tensor) or hasattr(x, "__dlpack__")):
        raise ArgumentTypeError(f"a {type(x).__name__} does not support DLPack; use tp.asarray")
    return asarray(x if isinstance(x, Tensor) else np.from_dlpack(x), device=device, copy=copy)


@builds_nodes
def full(shape: Any, fill_value: Any, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """A tensor with `fill_value` everywhere."""
    with on_device(device):
        value = (
            as_tensor(fill_value)
            if dtype is None
            else converted(fill_value, as_storage_dtype(dtype))
        )
        return ops.broadcast_to(value, shape=as_sizes(shape))


@builds_nodes
def zeros(shape: Any, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """Zeros, by default float64."""
    return full(shape, 0, FLOAT64 if dtype is None else dtype, device=device)


@builds_nodes
def ones(shape: Any, dtype: Any = None, *, device: str | None = None) -> Tensor:
    """Ones, by default float64."""
    return full(shape, 1, FLOAT64 if dtype is None else dtype, device=device)


@builds_nodes
def full_like(
    x: Any,
    /,
    fill_value: Any,
    dtype: Any = None,
    *,
    device: str | None = None,
    shape: Size | Sequence[Size] | None = None,
) -> Tensor:
    """`fill_value` in the shape and the type of x, unless others are given."""
    x = as_tensor(x)
    sizes = ops.shape_of(x) if shape is None else shape
    return full(sizes, fill_value, x.dtype if dtype is None else dtype, device=device)


@builds_nodes
def zeros_like(
    x: Any,
    /,
    dtype: Any = None,
    *,
    device: str | None = None,
    shape: Size | Sequence[Size] | None = None,
) -> Tensor:
    """Zeros in the shape and the type of x, unless others are given."""
    return full_like(x, 0, dtype, device=device, shape=shape)


@builds_nodes
def ones_like(
    x: Any,
    /,
    dtype: Any = None,
    *,
    device: str | None = None,
    shape: Size | Sequence[Size] | None = None,
) -> Tensor:
    """Ones in the shape and the type of x, unless others are given."""
    return full_like(x, 1, dtype, device=device, shape=shape)


# Zeros are never stored unless they are fetched, so there is nothing to save by leaving them out.
empty, empty_like = zeros, zeros_like


@builds_nodes
def arange(
    start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: str | None = None
) -> Tensor:
    """Evenly spaced values in [start, stop). The bounds may be sizes from `tp.shape`."""
    if stop is None:
        start, stop = 0, start
    if isinstance(step, Tensor) or as_array(step).ndim or step == 0:
        raise ArgumentError(f"the step must be a number other than 0, not {step!r}")
    if holds_tensors([start, stop]):
        start, stop, step = as_size(start), as_size(stop), as_size(step)
        is_plain = isinstance(start, int) and (start, step) == (0, 1)
        count = larger(stop if is_plain else -((start - stop) // step), 0)
        natural = INT64
    else:
        start, stop, step = (as_array(bound).item() for bound in (start, stop, step))
        natural = as_array([start, stop, step]).dtype
        count = _count(start, stop, step)
    with on_device(device):
        if natural.kind == "f" and isinstance(count, int) and _is_listed(count, dtype):
            return constant((start + np.arange(count) * step).astype(FLOAT32))
        values = start + as_type(ops.iota(shape=(count,)), natural) * step
        return values if dtype is None else as_type(values, as_storage_dtype(dtype))


@overload
def linspace(
    start: TensorLike,
    stop: TensorLike,
    /,
    num: Size = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    retstep: Literal[False] = False,
    axis: int = 0,
) -> Tensor: ...
@overload
def linspace(
    start: TensorLike,
    stop: TensorLike,
    /,
    num: Size = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    retstep: Literal[True],
    axis: int = 0,
) -> tuple[Tensor, Tensor]: ...
@builds_nodes
def linspace(
    start: TensorLike,
    stop: TensorLike,
    /,
    num: Size = 50,
    endpoint: bool = True,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    retstep: bool = False,
    axis: int = 0,
) -> Tensor | tuple[Tensor, Tensor]:
    """`num` evenly spaced values from start to stop, along a new `axis` if those have any.

    With `retstep`, also the distance between neighbours.
    """
    with on_device(device):
        values = moveaxis(_spaced(start, stop, as_size(num), bool(endpoint), dtype), 0, axis)
        if not retstep:
            return values
        start, stop = inexact(start, stop)
        steps = as_type(as_size(num) - bool(endpoint), real_dtype(start.dtype))
        return values, ops.where(steps > 0, (stop - start) / steps, np.nan)


def _spaced(
    start: TensorLike, stop: TensorLike, count: Size, endpoint: bool, dtype: DTypeLike | None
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
    n_rows: Any, n_cols: Any = None, /, k: int = 0, dtype: Any = None, *, device: str | None = None
) -> Tensor:
    """A matrix with ones on its k-th diagonal, by default float64."""
    with on_device(device):
        rows = ops.iota(shape=(as_size(n_rows), 1))
        columns = ops.iota(shape=(as_size(n_rows if n_cols is None else n_cols),))
        return as_type(
            rows + as_size(k) == columns, FLOAT64 if dtype is None else as_storage_dtype(dtype)
        )


def _is_listed(count: int, dtype: Any) -> bool:
    """Whether a float32 range is made a constant. It needs float64, which some devices lack."""
    return 0 <= count <= 2**20 and dtype is not None and as_storage_dtype(dtype) == FLOAT32


def _count(start: Any, stop: Any, step: Any) -> int:
    if all(isinstance(bound, int) for bound in (start, stop, step)):
        return max(-int((start - stop) // step), 0)
    steps = (stop - start) / step
    if isinstance(steps, complex) or not np.isfinite(steps):
        raise ArgumentError(f"cannot count from {start} to {stop} in steps of {step}")
    return max(math.ceil(steps), 0)
