"""Sliding windows, and convolution, which is windows and then a matrix product.

Images are NHWC and kernels HWIO.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import Dimension, TensorSpec, may_be_equal
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.attributes import Size, symbolic_attrs
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Draw, Kind, Sample, sample
from tensorplay.registry.parameters import COUNT, COUNTS, SIZES
from tensorplay.registry.promotion import to_inexact_type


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


def windows(
    x: Tensor, taps: Sequence[Size], stride: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """The windows of images, as (N, rows, tap of the row, columns, tap of the column, C)."""
    for axis, count, step, gap in zip((1, 3), taps, stride, dilation, strict=True):
        before, after = ops.shape_of(x)[: axis + 1], ops.shape_of(x)[axis + 1 :]
        repeated = ops.broadcast_to(
            ops.reshape(x, shape=(*before, 1, *after)), shape=(*before, count, *after)
        )
        length = (window_count(before[-1], count, step, gap),)
        x = skew_slice(repeated, axis=axis, step=step, dilation=gap, length=length)
    return x


def padded_images(x: Tensor, padding: Sequence[Size]) -> Tensor:
    """Images with zeros around them: above, below, left and right."""
    if all(isinstance(count, int) and not count for count in padding):
        return x
    (batch, height, width, channels), (above, below, left, right) = ops.shape_of(x), padding
    shape = (batch, height + (above + below), width + (left + right), channels)
    return ops.pad(x, starts=(0, above, left, 0), steps=(1, 1, 1, 1), shape=shape)


def _patches(
    x: Tensor, kernel: Tensor, stride: Any, padding: Any, dilation: Any, groups: int
) -> tuple[Tensor, list[Size]]:
    """For each group, a matrix with a row for each window; and the shape that the rows fill."""
    *taps, channels, _ = ops.shape_of(kernel)
    found = windows(padded_images(x, padding), taps, stride, dilation)
    batch, rows, _, columns, *_ = sizes = ops.shape_of(found)
    found = ops.reshape(found, shape=(*sizes[:-1], groups, channels))
    matrix = (ops.product([batch, rows, columns]), ops.product([*taps, channels]))
    found = ops.permute_dims(found, axes=(5, 0, 1, 3, 2, 4, 6))
    return ops.reshape(found, shape=(groups, *matrix)), [batch, rows, columns]


def _by_group(x: Tensor, groups: int) -> Tensor:
    """(groups, everything but the last axis, that axis's share)."""
    *leading, last = ops.shape_of(x)
    return ops.permute_dims(
        ops.reshape(x, shape=(ops.product(leading), groups, last // groups)), axes=(1, 0, 2)
    )


def _joined(x: Tensor, shape: Sequence[Size]) -> Tensor:
    """The inverse of `_by_group`."""
    return ops.reshape(ops.permute_dims(x, axes=(1, 0, 2)), shape=tuple(shape))


def _expand_conv(x: Tensor, kernel: Tensor, **attrs: Any) -> Tensor:
    patches, shape = _patches(x, kernel, **attrs)
    return _joined(patches @ _by_group(kernel, attrs["groups"]), [*shape, ops.size_of(kernel, 3)])


def transposed_conv(
    y: Tensor,
    kernel: Tensor,
    size: Sequence[Size],
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> Tensor:
    """The transpose of `conv2d` on images of this size: a convolution of y, spread out."""
    (batch, *_, features), (*taps, channels, _) = ops.shape_of(y), ops.shape_of(kernel)
    margins = [reach(count, gap) - 1 for count, gap in zip(taps, dilation, strict=True)]
    needed = [n + margin for n, margin in zip(size, margins, strict=True)]
    whole = [n + padding[2 * axis] + padding[2 * axis + 1] for axis, n in enumerate(needed)]
    spread = ops.pad(
        y, starts=(0, *margins, 0), steps=(1, *stride, 1), shape=(batch, *whole, features)
    )
    spread = ops.slice(
        spread, starts=(0, *padding[::2], 0), steps=(1, 1, 1, 1), shape=(batch, *needed, features)
    )
    turned = ops.reshape(
        ops.flip(kernel, axis=(0, 1)), shape=(*taps, channels, groups, features // groups)
    )
    turned = ops.reshape(
        ops.permute_dims(turned, axes=(0, 1, 4, 3, 2)),
        shape=(*taps, features // groups, groups * channels),
    )
    return conv2d(
        spread, turned, stride=(1, 1), padding=(0, 0, 0, 0), dilation=dilation, groups=groups
    )


def _conv_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    """The expansion's would store a gradient for every tap of every window, and then sum them."""
    (x, kernel), attrs = node.inputs, node.attrs
    patches, _ = _patches(x, kernel, **attrs)
    return [
        transposed_conv(grad, kernel, ops.shape_of(x)[1:3], **attrs),
        _joined(patches.mT @ _by_group(grad, attrs["groups"]), ops.shape_of(kernel)),
    ]


def _infer_conv(
    x: TensorSpec, kernel: TensorSpec, stride: Any, padding: Any, dilation: Any, groups: int
) -> TensorSpec:
    if (x.ndim, kernel.ndim) != (4, 4):
        raise ShapeError(
            f"expected images as NHWC and a kernel as HWIO, not {x.shape} and {kernel.shape}"
        )
    lengths = (len(stride), len(padding), len(dilation))
    if lengths != (2, 4, 2) or min(*stride, *dilation, groups) < 1:
        raise ShapeError("the stride, the dilation and the groups must be at least 1")
    *taps, channels, features = kernel.shape
    total = channels * groups if isinstance(channels, int) else None
    if not may_be_equal(x.shape[3], total) or (isinstance(features, int) and features % groups):
        raise ShapeError(
            f"images of shape {x.shape} (NHWC) do not fit a kernel of shape {kernel.shape} (HWIO) "
            f"in {groups} group{'s' * (groups > 1)}; channels come last"
        )
    counts = [
        _count(
            x.shape[1 + axis],
            taps[axis],
            sum(padding[2 * axis :][:2]),
            stride[axis],
            dilation[axis],
        )
        for axis in range(2)
    ]
    return TensorSpec((x.shape[0], *counts, features), x.dtype)


def _count(size: Dimension, taps: Dimension, padding: int, step: int, dilation: int) -> Dimension:
    if not (isinstance(size, int) and isinstance(taps, int)):
        return None
    if not 0 < reach(taps, dilation) <= size + padding:
        raise ShapeError(
            f"a window of {reach(taps, dilation)} does not fit a padded size of {size + padding}"
        )
    return int(window_count(size + padding, taps, step, dilation))


def _conv_samples(draw: Draw) -> list[Sample]:
    plain = {"stride": (1, 1), "padding": (0, 0, 0, 0), "dilation": (1, 1), "groups": 1}
    return [
        sample(draw(2, 4, 5, 3), draw(3, 2, 3, 4), **plain),
        sample(
            draw(1, 6, 5, 4),
            draw(2, 2, 2, 6),
            stride=(2, 3),
            padding=(1, 0, 2, 3),
            dilation=(2, 1),
            groups=2,
        ),
        sample(draw(0, 2, 2, 1), draw(1, 1, 1, 2), **plain),
    ]


conv2d: Builder = built_in(
    "conv2d",
    Kind.OPAQUE,
    operands="x kernel",
    attrs={"stride": COUNTS, "padding": COUNTS, "dilation": COUNTS, "groups": COUNT},
    infer=_infer_conv,
    expand=_expand_conv,
    promote=to_inexact_type,
    gradient=_conv_gradient,
    samples=_conv_samples,
)
