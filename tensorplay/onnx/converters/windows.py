"""Convolution and pooling, in any number of dimensions. They work with the channels last."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tensorplay import arrays
from tensorplay.arrays.arguments import larger, smaller
from tensorplay.graph.dtypes import BOOL, INT64, DType, extremes
from tensorplay.graph.errors import FileFormatError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.converters.common import ceil_divide, counted
from tensorplay.onnx.converters.reductions import p_norm
from tensorplay.onnx.errors import UnsupportedError
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import converts
from tensorplay.registry import ops
from tensorplay.registry.attributes import Size

_PADDINGS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")


@dataclass(frozen=True)
class _Axis:
    """How windows lie along one spatial axis."""

    size: Any
    taps: Any
    step: int
    dilation: int
    before: Any
    after: Any
    rounds_up: bool = False

    @property
    def count(self) -> Any:
        spare = self.size + self.before + self.after - ops.reach(self.taps, self.dilation)
        if not self.rounds_up:
            return spare // self.step + 1
        # No window starts in the padding at the end.
        most = ceil_divide(self.size + self.before, self.step)
        return smaller(ceil_divide(spare, self.step) + 1, most)

    @property
    def padded(self) -> Size:
        whole = self.size + self.before + self.after
        return whole + self.step - 1 if self.rounds_up else whole


def _spatial(node: Operation, name: str, count: int, default: int) -> Sequence[int]:
    """An attribute with numbers for the spatial axes, none below its default."""
    numbers = counted(node.attrs.get(name) or [default] * count, count, name)
    if min(numbers, default=default) < default:
        raise FileFormatError(f"{name} must be at least {default}, not {numbers}")
    return numbers


def _halves(total: Any, is_upper: bool) -> tuple[Any, Any]:
    return (total // 2, total - total // 2) if is_upper else (total - total // 2, total // 2)


def _axes(node: Operation, sizes: Sequence[Size], taps: Sequence[Size]) -> list[_Axis]:
    rank, mode = len(sizes), node.option("auto_pad", _PADDINGS)
    steps, dilations = _spatial(node, "strides", rank, 1), _spatial(node, "dilations", rank, 1)
    pads, rounds_up = _spatial(node, "pads", 2 * rank, 0), bool(node.attrs.get("ceil_mode"))
    axes = []
    for i, (size, count) in enumerate(zip(sizes, counted(taps, rank, "the kernel"), strict=True)):
        margins: tuple[Any, Any] = (pads[i], pads[rank + i]) if mode == "NOTSET" else (0, 0)
        if mode.startswith("SAME"):
            spare = (size - 1) % steps[i] if steps[i] > 1 else 0
            total = larger(ops.reach(count, dilations[i]) - 1 - spare, 0)
            margins = _halves(total, mode == "SAME_UPPER")
        is_ragged = rounds_up and mode == "NOTSET"
        axes.append(_Axis(size, count, steps[i], dilations[i], *margins, is_ragged))
    return axes


def _channels_last(x: Tensor) -> Tensor:
    if x.ndim < 3:
        raise ShapeError(f"expected a batch, channels and spatial axes, not shape {x.shape}")
    return arrays.moveaxis(x, 1, -1)


def _placed(x: Tensor, starts: Sequence[Size], sizes: Sequence[Size]) -> Tensor:
    """Images at `starts` in larger ones of zeros."""
    batch, *_, channels = ops.shape_of(x)
    return ops.pad(x, starts=(0, *starts, 0), steps=[1] * x.ndim, shape=(batch, *sizes, channels))


def _ones(sizes: Sequence[Size], dtype: DType) -> Tensor:
    return arrays.ones((1, *sizes, 1), dtype)


def _padded(x: Tensor, axes: Sequence[_Axis]) -> Tensor:
    margins = [margin for a in axes for margin in (a.before, a.after, a.rounds_up)]
    if all(isinstance(margin, int) and not margin for margin in margins):
        return x
    return _placed(x, [a.before for a in axes], [a.padded for a in axes])


def _filled_windows(x: Tensor, axes: Sequence[_Axis], fill: float) -> Tensor:
    """Windows with `fill` for their padding. Selecting it last spares a padded copy of x."""
    found = _windows(padded := _padded(x, axes), axes)
    if padded is x:
        return found
    is_inside = _windows(_padded(_ones([a.size for a in axes], BOOL), axes), axes)
    return ops.where(is_inside, found, x.dtype.type(fill))


def _windows(padded: Tensor, axes: Sequence[_Axis]) -> Tensor:
    """(batch, window, tap, window, tap, ..., channels)."""
    if all(isinstance(a.taps, int) and (a.taps, a.dilation) == (a.step, 1) for a in axes):
        # Windows that tile the image are a reshape, whose gradient needs no sum.
        batch, *_, channels = ops.shape_of(padded)
        covered = (batch, *(a.count * a.taps for a in axes), channels)
        tiles = ops.slice(padded, starts=[0] * padded.ndim, steps=[1] * padded.ndim, shape=covered)
        pairs = [size for a in axes for size in (a.count, a.taps)]
        return ops.reshape(tiles, shape=(batch, *pairs, channels))
    for i, a in enumerate(axes):
        padded = ops.sliding(padded, 1 + 2 * i, a.taps, a.step, a.dilation, a.count)
    return padded


def _taps_of(axes: Sequence[_Axis]) -> tuple[int, ...]:
    return tuple(range(2, 2 * len(axes) + 1, 2))


def _correlate(x: Tensor, kernel: Tensor, axes: Sequence[_Axis], groups: int) -> Tensor:
    """With the channels last, and a kernel of (taps..., channels / groups, features)."""
    if len(axes) == 1:
        images, flat = arrays.expand_dims(x, 1), _Axis(1, 1, 1, 1, 0, 0)
        return arrays.squeeze(_correlate(images, kernel[None], [flat, *axes], groups), 1)
    padding = [margin for a in axes for margin in (a.before, a.after)]
    if any(isinstance(margin, Tensor) for margin in padding):
        x, padding = _padded(x, axes), [0] * len(padding)
    # Integers stay integers, which the op would not let them.
    build = ops.conv_nd if x.dtype.kind == "f" else ops.expand_conv
    return build(x, kernel, padding=padding, **_spacing(axes), groups=groups)


def _spacing(axes: Sequence[_Axis]) -> dict[str, list[int]]:
    return {"stride": [a.step for a in axes], "dilation": [a.dilation for a in axes]}


def _finished(y: Tensor, bias: Tensor | None = None) -> Tensor:
    return arrays.moveaxis(y if bias is None else y + bias, -1, 1)


@converts("Conv")
def convolve(node: Operation, x: Tensor, weights: Tensor, bias: Tensor | None = None) -> Tensor:
    """The convolution that the node's attributes describe."""
    x, kernel = _channels_last(x), arrays.moveaxis(weights, (0, 1), (-1, -2))
    axes = _axes(node, ops.shape_of(x)[1:-1], ops.shape_of(kernel)[:-2])
    return _finished(_correlate(x, kernel, axes, node.attrs["group"]), bias)


@converts("ConvTranspose")
def _conv_transpose(
    node: Operation, x: Tensor, weights: Tensor, bias: Tensor | None = None
) -> Tensor:
    x, kernel = _channels_last(x), arrays.moveaxis(weights, (0, 1), (-1, -2))
    axes = _axes(node, ops.shape_of(x)[1:-1], ops.shape_of(kernel)[:-2])
    starts, sizes = zip(*_transposed_extents(node, axes), strict=True)
    attrs = {**_spacing(axes), "groups": node.attrs["group"]}
    return _finished(ops.transposed_conv(x, kernel, starts, sizes, **attrs), bias)


def _transposed_extents(node: Operation, axes: Sequence[_Axis]) -> list[tuple[Any, Any]]:
    """For each axis, how much of the whole result is cut from its front, and how much is kept."""
    mode, wanted = node.attrs["auto_pad"], node.attrs.get("output_shape")
    extents, extra = [], _spatial(node, "output_padding", len(axes), 0)
    for i, a in enumerate(axes):
        whole = ops.span(a.size, a.taps, a.step, a.dilation) + extra[i]
        if wanted or mode.startswith("SAME"):
            size = wanted[i - len(axes)] if wanted else a.size * a.step
            extents.append((_halves(larger(whole - size, 0), mode == "SAME_UPPER")[0], size))
        else:
            extents.append((a.before, whole - a.before - a.after))
    return extents


def _pooling(node: Operation, x: Tensor) -> tuple[Tensor, list[_Axis]]:
    x = _channels_last(x)
    return x, _axes(node, ops.shape_of(x)[1:-1], _spatial(node, "kernel_shape", x.ndim - 2, 1))


@converts("MaxPool")
def _max_pool(node: Operation, images: Tensor) -> list[Tensor]:
    x, axes = _pooling(node, images)
    found, taps = _filled_windows(x, axes, extremes(x.dtype)[0]), _taps_of(axes)
    largest = arrays.max(found, taps)
    if node.output_count == 1:
        return [_finished(largest)]
    nowhere, shape = extremes(INT64)[1], ops.shape_of(images)
    places = _filled_windows(_channels_last(ops.iota(shape=shape)), axes, nowhere)
    is_largest = (found == arrays.expand_dims(largest, taps)) | ops.isnan(found)
    first = arrays.min(ops.where(is_largest, places, nowhere), taps)
    if node.attrs["storage_order"]:
        by_column = ops.iota(shape=(*shape[:2], *shape[:1:-1]))
        order = (0, 1, *range(images.ndim - 1, 1, -1))
        first = ops.gather(arrays.ravel(arrays.permute_dims(by_column, order)), first)
    return [_finished(largest), _finished(first)]


@converts("AveragePool")
def _average_pool(node: Operation, images: Tensor) -> Tensor:
    x, axes = _pooling(node, images)
    if node.attrs["count_include_pad"]:
        if any(a.rounds_up and a.dilation > 1 for a in axes):
            # Without dilation this follows PyTorch: padding from ceil_mode is not counted.
            raise UnsupportedError(
                "with dilations, ceil_mode and count_include_pad together, the standard's "
                "reference and ONNX Runtime divide by different counts"
            )
        declared = _ones([a.size + a.before + a.after for a in axes], x.dtype)
        present = _placed(declared, [0] * len(axes), [a.padded for a in axes])
    else:
        present = _padded(_ones([a.size for a in axes], x.dtype), axes)
    total, count = (
        arrays.sum(_windows(t, axes), _taps_of(axes)) for t in (_padded(x, axes), present)
    )
    return _finished(total / count)


@converts("LpPool")
def _lp_pool(node: Operation, images: Tensor) -> Tensor:
    x, axes = _pooling(node, images)
    found = _windows(_padded(x, axes), axes)
    return _finished(p_norm(found, node.attrs["p"], axis=_taps_of(axes), keepdims=False))
