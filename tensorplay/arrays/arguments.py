"""Arguments that several array functions share: shapes, and values bound for a fixed type."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import BOOL, DType, as_array, extremes, is_inexact
from tensorplay.graph.errors import ArgumentError, ConversionError
from tensorplay.graph.graph import require_capacity
from tensorplay.graph.scope import current_scope, device
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import (
    as_tensor,
    as_type,
    as_widened,
    constant_node,
    holds_tensors,
    promote_operands,
)
from tensorplay.registry.attributes import Size
from tensorplay.registry.promotion import to_linear_algebra_type


def is_sequence(value: Any) -> bool:
    """Whether `value` has entries, as a scalar array or tensor has not."""
    return isinstance(value, Iterable) and getattr(value, "shape", None) != ()


def is_array(value: Any) -> bool:
    """Whether `value` is a tensor, or an array or scalar of NumPy's or of a library like it."""
    return hasattr(value, "__array__") and not isinstance(value, type | str)


def as_size(size: Any) -> Size:
    """An int, or a scalar integer tensor as int64."""
    if isinstance(size, Tensor):
        return ops.as_index(size) if size.dtype.kind in "iu" else size
    return as_integer(size, "a size (tp.shape gives those that are unknown)")


def as_sizes(shape: Any) -> tuple[Size, ...]:
    """A shape argument: one size, or several."""
    return tuple(map(as_size, shape if is_sequence(shape) else [shape]))


def as_order(order: int) -> int:
    """How many times a step is repeated, where each time adds nodes to the graph."""
    order = as_integer(order, "the order")
    if order < 0:
        raise ArgumentError(f"the order cannot be negative, as {order} is")
    require_capacity(current_graph(), order)
    return order


def larger(first: Size, second: Size) -> Size:
    """The larger of two sizes."""
    if isinstance(first, int) and isinstance(second, int):
        return max(first, second)
    return ops.maximum(first, second)


def smaller(first: Size, second: Size) -> Size:
    """The smaller of two sizes."""
    if isinstance(first, int) and isinstance(second, int):
        return min(first, second)
    return ops.minimum(first, second)


def broadcast_size(first: Size, second: Size) -> Size:
    """The size that two broadcast to, if they do."""
    if isinstance(first, int):
        return second if first == 1 else first
    if isinstance(second, int):
        return first if second == 1 else second
    return ops.where(first == 1, second, first)


def broadcast_sizes(*tensors: Tensor) -> tuple[Size, ...]:
    """The shape that tensors broadcast to: that of their `or`, which is never computed."""
    return ops.shape_of(functools.reduce(ops.bitwise_or, (as_type(x, BOOL) for x in tensors)))


def on_device(name: str | None) -> AbstractContextManager[None]:
    """What a `device=` argument asks for: `tp.device(name)`, or nothing for None."""
    return nullcontext() if name in (None, current_scope.get().device) else device(name)


def tensor_list(tensors: Any) -> Sequence[Any]:
    """An argument that must be a non-empty sequence of tensors or arrays."""
    items = list(tensors) if isinstance(tensors, Iterable) else []
    if not items:
        raise ArgumentError(f"expected a list of at least one tensor, not {tensors!r}")
    return items


def inexact(*values: ArrayLike) -> list[Tensor]:
    """The values in their common floating or complex type. Integers count as float64."""
    return promote_operands(values, to_linear_algebra_type)


def required(x: Tensor, holds: Tensor | bool, message: str) -> Tensor:
    """x, or an error unless the condition holds everywhere: now if that is known, else in a run."""
    if isinstance(holds, Tensor):
        return ops.require(x, holds, error="value", message=message)
    if not holds:
        raise ArgumentError(message)
    return x


def one_of(value: object, choices: Iterable[str], what: str) -> None:
    """Refuse an option that is not among its choices."""
    if not (isinstance(value, str) and value in choices):
        raise ArgumentError(f"{what} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def converted(value: Any, dtype: DType) -> Tensor:
    """`value` as a tensor of `dtype`, refused as a feed is where that would change its meaning.

    An array is checked now, and a tensor in each run.
    """
    if not holds_tensors(value):
        return constant_node(as_array(value, dtype))
    x = as_tensor(value)
    if x.dtype.kind == "c" and dtype.kind != "c":
        raise ConversionError(f"{x.dtype} cannot become {dtype}; take tp.real or tp.abs first")
    x = x if x.dtype == dtype else as_widened(x)
    result = as_type(x, dtype)
    holds_any_integer = is_inexact(dtype) and dtype != np.float16
    if np.can_cast(x.dtype, dtype) or (holds_any_integer and not is_inexact(x.dtype)):
        return result
    if is_inexact(dtype):
        kept, reason = ops.isfinite(result) | ~ops.isfinite(x), "is too large"
    else:
        kept, reason = _survives(x, result), "is out of range or not whole"
    message = f"a {x.dtype} value {reason}, and cannot become {dtype}; use tp.astype if it is meant"
    return ops.require(result, kept, error="conversion", message=message)


def _survives(x: Tensor, result: Tensor) -> Tensor:
    kept = (as_type(result, x.dtype) == x) & ((result < 0) == (x < 0))
    if x.dtype.kind == "f":
        # The largest integer can round up to the float that saturated to it.
        kept &= x < float(extremes(result.dtype)[1] + 1)
    return kept
