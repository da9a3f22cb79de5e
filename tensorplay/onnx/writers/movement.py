"""Rewrites of movement and indexing, down to the forms that the writers take."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import larger
from tensorplay.graph.dtypes import FLOAT32
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.converters.common import is_dimension
from tensorplay.onnx.writers.table import rewrites
from tensorplay.registry import ops
from tensorplay.registry.apply import constant_node
from tensorplay.registry.attributes import Size


def _has_shape(x: Tensor, shape: Sequence[Size]) -> bool:
    return len(shape) == x.ndim and all(is_dimension(n, x, axis) for axis, n in enumerate(shape))


@rewrites("reshape", "broadcast_to")
def _to_shape(x: Tensor, shape: Sequence[Any]) -> Tensor | None:
    """ONNX Runtime drops an Expand from 1 to a known 0, so what is empty becomes a constant."""
    if all(isinstance(size, int) for size in shape) and 0 in shape:
        return constant_node(np.zeros(shape, x.dtype))
    return x if _has_shape(x, shape) else None


@rewrites("ensure_shape")
def _ensure_shape(x: Tensor, shape: Sequence[Size], what: str) -> Tensor:
    for axis, size in enumerate(shape):
        if not is_dimension(size, x, axis):
            message = f"{what} has the wrong size along axis {axis}"
            holds = ops.equal(ops.size_of(x, axis), size)
            x = ops.require(x, holds, error="value", message=message)
    return x


@rewrites("iota")
def _iota(shape: Sequence[Size]) -> Tensor:
    return ops.reshape(ops.iota(shape=(ops.product(shape),)), shape=shape)


@rewrites("sum_to_shape")
def _sum_to_shape(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """An axis that only a run can tell to be broadcast is split into copies and what is kept."""
    parts: list[Size] = []
    summed = []
    for axis, kept in enumerate([1] * (x.ndim - len(shape)) + list(shape)):
        size = ops.size_of(x, axis)
        if not (is_dimension(kept, x, axis) or (isinstance(kept, int) and kept != 1)):
            summed.append(len(parts))
            parts.append(size if isinstance(kept, int) else ops.where(kept == 1, size, 1))
        if not (isinstance(kept, int) and kept == 1):
            parts.append(kept)
    total = ops.sum(ops.reshape(x, shape=parts), axis=summed, keepdims=False) if summed else x
    return ops.reshape(total, shape=shape)


@rewrites("pad")
def _pad(x: Tensor, starts: Sequence[Size], steps: Sequence[int], shape: Sequence[Size]) -> Tensor:
    for axis, step in enumerate(steps):
        if step > 1:
            sizes = list(ops.shape_of(x))
            spaced = ops.pad_along(arrays.expand_dims(x, axis + 1), axis + 1, 0, step)
            sizes[axis] = sizes[axis] * step
            count = larger(sizes[axis] - (step - 1), 0)
            x = ops.slice_along(ops.reshape(spaced, shape=sizes), axis, 0, count)
    return ops.pad(x, starts=starts, steps=[1] * x.ndim, shape=shape)


def _is_inside(index: Tensor) -> bool:
    """Whether the index is the output of a bounds check, and so is in range."""
    return index.node.op == ops.REQUIRE and index.node.attrs["error"] == "index"


def _by_one_index(x: Tensor, indices: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
    """x with the indexed axes as one, and the clamped indices as one into that."""
    sizes, flat = ops.shape_of(x), None
    for index, size in zip(indices, sizes, strict=False):
        inside = index if _is_inside(index) else ops.clip(index, 0, size - 1)
        flat = inside if flat is None else flat * size + inside
    assert flat is not None
    rows = ops.product(sizes[: len(indices)])
    return ops.reshape(x, shape=(rows, *sizes[len(indices) :])), flat


@rewrites("gather")
def _gather(x: Tensor, *indices: Tensor) -> Tensor:
    return ops.gather(*_by_one_index(x, indices))


def _by_one_vector(x: Tensor, updates: Tensor, indices: Sequence[Tensor]) -> list[Tensor]:
    rows, index = _by_one_index(x, indices)
    count = ops.product(ops.shape_of(index))
    shape = (count, *ops.shape_of(rows)[1:])
    return [rows, ops.reshape(updates, shape=shape), ops.reshape(index, shape=(count,))]


@rewrites("scatter_add")
def _scatter_add(x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
    return ops.reshape(ops.scatter_add(*_by_one_vector(x, updates, indices)), shape=ops.shape_of(x))


@rewrites("scatter_set")
def _scatter_set(x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
    """ONNX leaves open which of several writes stays, so each row looks up the last to reach it."""
    rows, updates, index = _by_one_vector(x, updates, indices)
    size, count = ops.size_of(rows, 0), ops.size_of(index, 0)
    sources = ops.scatter_set(ops.iota(shape=(size,)), ops.iota(shape=(count,)) + size, index)
    return ops.reshape(
        ops.gather(ops.concat(rows, updates, axis=0), sources), shape=ops.shape_of(x)
    )


def _skewed(count: Size, taps: Size, step: int, dilation: int) -> list[Tensor]:
    tap = ops.iota(shape=(taps,))
    return [ops.iota(shape=(count, 1)) * step + tap * dilation, tap]


@rewrites("skew_slice")
def _skew_slice(x: Tensor, axis: int, step: int, dilation: int, length: Sequence[Size]) -> Tensor:
    places = _skewed(length[0], ops.size_of(x, axis + 1), step, dilation)
    pair = (axis, axis + 1)
    return arrays.moveaxis(ops.gather(arrays.moveaxis(x, pair, (0, 1)), *places), (0, 1), pair)


@rewrites("skew_pad")
def _skew_pad(x: Tensor, axis: int, step: int, dilation: int, length: Sequence[Size]) -> Tensor:
    leading = arrays.moveaxis(x, (axis, axis + 1), (0, 1))
    count, taps, *rest = ops.shape_of(leading)
    zeros = ops.filled((*length, taps, *rest), 0, x.dtype)
    result = ops.scatter_add(zeros, leading, *_skewed(count, taps, step, dilation))
    return arrays.moveaxis(result, (0, 1), (axis, axis + 1))


@rewrites("conv2d")
def _conv(x: Tensor, kernel: Tensor, **attrs: Any) -> Tensor | None:
    """Runtimes convolve float32 alone."""
    return None if x.dtype == FLOAT32 else ops.expand_conv(x, kernel, **attrs)


@rewrites(ops.CONV_TRANSPOSE)
def _conv_transpose(y: Tensor, kernel: Tensor, **attrs: Any) -> Tensor:
    """The writer gives all that the windows span, since its attributes cannot hold a size."""
    rewrite = ops.cut_from_whole if y.dtype == FLOAT32 else ops.expand_conv_transpose
    return rewrite(y, kernel, **attrs)
