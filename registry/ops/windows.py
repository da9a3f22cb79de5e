"""Sliding windows over images, whose axes are the batch, any spatial ones, and the channels."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.attributes import Size, symbolic_attrs
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Draw, Kind, Sample, sample
from tensorplay.registry.parameters import COUNT, SIZES


def _infer_skew(
    x: TensorSpec, axis: int, step: int, dilation: int, length: Any, is_slice: bool
) -> TensorSpec:
    if axis + 2 > x.ndim or min(step, dilation) < 1 or len(length) != 1:
        raise ShapeError("expected an axis with another after it, and a positive step and dilation")
    count, size = (length[0], x.shape[axis]) if is_slice else (x.shape[axis], length[0])
    taps: Any = x.shape[axis + 1]
    is_known = all(isinstance(n, int) for n in (count, size, taps))
    if is_known and count and taps and (count - 1) * step + (taps - 1) * dilation >= size:  # type: ignore[operator]
        raise ShapeError(f"{count} windows of {taps} do not fit an axis of size {size}")
    return TensorSpec((*x.shape[:axis], *length, *x.shape[axis + 1 :]), x.dtype)


def _places(axis: int, count: int, taps: int, step: int, dilation: int) -> tuple[Any, ...]:
    starts, tap = np.ogrid[:count, :taps]
    return (*[np.s_[:]] * axis, starts * step + tap * dilation, tap)


def _skew_pad(x: Array, axis: int, step: int, dilation: int, length: tuple[int]) -> Array:
    result = np.zeros((*x.shape[:axis], *length, *x.shape[axis + 1 :]), x.dtype)
    result[_places(axis, x.shape[axis], x.shape[axis + 1], step, dilation)] = x
    return result


def _back(node: Node) -> dict[str, Any]:
    return symbolic_attrs(node) | {"length": (ops.size_of(node.inputs[0], node.attrs["axis"]),)}


def _skew_samples(draw: Draw, is_slice: bool) -> list[Sample]:
    cases = [((2,), 3, 9, (3, 19), 2, 2), ((), 4, 5, (2,), 1, 1), ((0,), 1, 4, (3,), 3, 1)]
    return [
        sample(
            draw(*before, size if is_slice else count, *after),
            axis=len(before),
            step=step,
            dilation=dilation,
            length=(count if is_slice else size,),
        )
        for before, count, size, after, step, dilation in cases
    ]


_SKEW = {"axis": COUNT, "step": COUNT, "dilation": COUNT, "length": SIZES}

# Over `axis` and the next: y[i, k] = x[i * step + k * dilation, k], for `length` values of i.
skew_slice: Builder = built_in(
    "skew_slice",
    Kind.MOVEMENT,
    attrs=_SKEW,
    compute=lambda x, axis, step, dilation, length: x[
        _places(axis, length[0], x.shape[axis + 1], step, dilation)
    ],
    infer=lambda x, **attrs: _infer_skew(x, is_slice=True, **attrs),
    gradient=lambda node, grad: [skew_pad(grad, **_back(node))],
    samples=lambda draw: _skew_samples(draw, is_slice=True),
)
# Zeros, with each element back where `skew_slice` takes it from.
skew_pad: Builder = built_in(
    "skew_pad",
    Kind.MOVEMENT,
    attrs=_SKEW,
    compute=_skew_pad,
    infer=lambda x, **attrs: _infer_skew(x, is_slice=False, **attrs),
    gradient=lambda node, grad: [skew_slice(grad, **_back(node))],
    samples=lambda draw: _skew_samples(draw, is_slice=False),
)


def reach(taps: Any, dilation: int) -> Any:
    """How many positions a window spans."""
    return (taps - 1) * dilation + 1


def window_count(size: Any, taps: Any, step: int, dilation: int) -> Any:
    """How many windows fit an axis."""
    return (size - reach(taps, dilation)) // step + 1


def span(count: Any, taps: Any, step: int, dilation: int) -> Any:
    """How many positions so many windows span."""
    return (count - 1) * step + reach(taps, dilation)


def sliding(x: Tensor, axis: int, taps: Size, step: int, dilation: int, count: Size) -> Tensor:
    """`count` windows along an axis, with their taps in a new axis after it."""
    before, after = ops.shape_of(x)[: axis + 1], ops.shape_of(x)[axis + 1 :]
    x = ops.reshape(x, shape=(*before, 1, *after))
    if isinstance(taps, int) and taps == 1:
        steps = [step if other == axis else 1 for other in range(x.ndim)]
        return ops.slice(
            x, starts=[0] * x.ndim, steps=steps, shape=(*before[:-1], count, 1, *after)
        )
    repeated = ops.broadcast_to(x, shape=(*before, taps, *after))
    return skew_slice(repeated, axis=axis, step=step, dilation=dilation, length=(count,))


def windows(
    x: Tensor, taps: Sequence[Size], stride: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """The windows of images, as (batch, row, tap of the row, column, tap of the column, ...)."""
    for i, lengths in enumerate(zip(taps, stride, dilation, strict=True)):
        axis = 1 + 2 * i
        x = sliding(x, axis, *lengths, window_count(ops.size_of(x, axis), *lengths))
    return x


def padded_images(x: Tensor, padding: Sequence[Size]) -> Tensor:
    """Images with zeros around them: before and after the first spatial axis, and so on."""
    if all(isinstance(count, int) and not count for count in padding):
        return x
    (batch, *sizes), rank = ops.shape_of(x), len(padding) // 2
    for i in range(rank):
        sizes[i] = sizes[i] + (padding[2 * i] + padding[2 * i + 1])
    starts = (0, *padding[::2], *[0] * (len(sizes) - rank))
    return ops.pad(x, starts=starts, steps=[1] * x.ndim, shape=(batch, *sizes))


def framed_images(x: Tensor, starts: Sequence[Size], sizes: Sequence[Size]) -> Tensor:
    """A frame of `sizes` at `starts`, which may be negative. Outside the images it has zeros."""
    (batch, *given), rank = ops.shape_of(x), len(sizes)
    padding = [
        at_least(margin, 0)
        for start, size, length in zip(starts, sizes, given[:rank], strict=True)
        for margin in (-start, start + size - length)
    ]
    corner = (0, *(at_least(start, 0) for start in starts), *[0] * (len(given) - rank))
    shape = (batch, *sizes, *given[rank:])
    return ops.slice(padded_images(x, padding), starts=corner, steps=[1] * x.ndim, shape=shape)


def at_least(size: Size, lowest: int) -> Size:
    """A size, or `lowest` if that is larger."""
    return max(size, lowest) if isinstance(size, int) else ops.maximum(size, lowest)
