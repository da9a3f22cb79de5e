"""Reading images between their pixels: resizing, and sampling on a grid."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import larger
from tensorplay.graph.dtypes import FLOAT32, INT64
from tensorplay.graph.errors import FileFormatError, ShapeError
from tensorplay.graph.shapes import as_axes
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.converters.common import along, choose, counted, is_dimension
from tensorplay.onnx.errors import UnsupportedError
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import converts
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type
from tensorplay.registry.attributes import Size

_CROP = "tf_crop_and_resize"
_TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn"),
    *("align_corners", "asymmetric", _CROP),
)
_ROUNDINGS: dict[str, Callable[[Tensor], Tensor]] = {
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}
# How many pixels to each side a filter reaches.
_REACH = {"linear": 1, "cubic": 2}


@dataclass(frozen=True)
class _Resizing:
    """What happens to one axis. `extent` is the new size before it is rounded."""

    size: Size
    new_size: Size
    scale: Any
    extent: Any


def _real(size: Any) -> Any:
    """Sizes and scales meet in float32, which is how runtimes round them."""
    return as_type(size, FLOAT32) if isinstance(size, Tensor) else np.float32(size)


def _whole(number: Any) -> Size:
    return as_type(number, INT64) if isinstance(number, Tensor) else int(number)


def _weights(distance: Tensor, mode: str, a: float) -> Tensor:
    """The filter at signed distances from its centre."""
    # Not `abs`, whose slope of 0 at a pixel's centre would lose half of the gradient there.
    d = ops.where(distance > 0, distance, -distance)
    if mode == "linear":
        return ops.where(d <= 1, 1 - d, 0)
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return ops.where(d <= 1, near, ops.where(d < 2, far, 0))


@converts("Resize")
def _resize(
    node: Operation, x: Tensor, roi: Any = None, scales: Any = None, sizes: Any = None
) -> Tensor:
    mode = node.option("mode", ("nearest", *_REACH))
    transform = node.option("coordinate_transformation_mode", _TRANSFORMS)
    if mode != "nearest" and x.dtype.kind != "f":
        raise UnsupportedError(f"{x.dtype} images are resized only by the nearest pixel")
    axes = as_axes(node.attrs.get("axes"), x.ndim)
    region = counted(node.sizes(roi), 2 * len(axes), "the region") if transform == _CROP else None
    outside = []
    for i, (axis, plan) in enumerate(
        zip(axes, _resizings(node, x, axes, scales, sizes), strict=True)
    ):
        if region is None and not isinstance(plan.scale, Tensor) and plan.scale == 1:
            continue
        places = _sources(transform, plan, region and region[i :: len(axes)])
        if region is not None:
            outside.append(along((places < 0) | (places > _real(plan.size - 1)), axis, x.ndim))
        x = _resampled(node, x, axis, places, plan)
    for mask in outside:
        x = ops.where(mask, x.dtype.type(node.attrs["extrapolation_value"]), x)
    return x


def _resizings(
    node: Operation, x: Tensor, axes: Sequence[int], scales: Any, sizes: Any
) -> list[_Resizing]:
    old, what = [ops.size_of(x, axis) for axis in axes], "the scales or sizes"
    factors, new = ([] if t is None else node.sizes(t, what) for t in (scales, sizes))
    if bool(factors) == bool(new):
        raise FileFormatError("expected either scales or sizes")
    counted(factors or new, len(axes), what)
    if factors:
        pairs = zip(old, map(_real, factors), strict=True)
        return [_Resizing(n, _whole(_real(n) * s), s, _real(n) * s) for n, s in pairs]
    factors = [
        _real(1) if is_dimension(size, x, axis) else _real(size) / _real(larger(n, 1))
        for axis, n, size in zip(axes, old, new, strict=True)
    ]
    policies = {"stretch": None, "not_larger": np.minimum, "not_smaller": np.maximum}
    if node.opset >= 18 and (pick := policies[node.option("keep_aspect_ratio_policy", policies)]):
        scale = functools.reduce(pick, factors)
        return [_Resizing(n, _whole(_real(n) * scale + 0.5), scale, _real(n) * scale) for n in old]
    triples = zip(old, new, factors, strict=True)
    return [_Resizing(n, size, scale, _real(size)) for n, size, scale in triples]


def _sources(transform: str, plan: _Resizing, region: Any) -> Tensor:
    """For each new pixel, where it lies among the old ones."""
    places, last = as_type(ops.iota(shape=(plan.new_size,)), FLOAT32), _real(plan.size - 1)
    if transform == "asymmetric":
        return places / plan.scale
    if transform in ("align_corners", _CROP):
        is_single = plan.new_size <= 1
        aligned = places * last / _real(larger(plan.new_size - 1, 1))
        if transform == "align_corners":
            return aligned
        start, end = map(_real, region)
        return aligned * (end - start) + choose(is_single, (start + end) / 2, start) * last
    centres = (places + 0.5) / plan.scale
    if transform == "half_pixel_symmetric":
        return centres - 0.5 + _real(plan.size) / 2 * (1 - _real(plan.new_size) / plan.extent)
    if transform == "pytorch_half_pixel":
        return choose(plan.new_size > 1, centres - 0.5, places)
    return centres - 0.5 if transform == "half_pixel" else centres


def _clamped_take(x: Tensor, places: Tensor, axis: int) -> Tensor:
    rows = ops.gather(arrays.moveaxis(x, axis, 0), as_type(places, INT64))
    return arrays.moveaxis(rows, range(places.ndim), range(axis, axis + places.ndim))


def _resampled(node: Operation, x: Tensor, axis: int, places: Tensor, plan: _Resizing) -> Tensor:
    attrs, mode = node.attrs, node.attrs["mode"]
    if mode == "nearest":
        return _clamped_take(x, _ROUNDINGS[node.option("nearest_mode", _ROUNDINGS)](places), axis)
    squeeze = np.minimum(plan.scale, _real(1)) if attrs.get("antialias") else _real(1)
    reach = _whole(np.ceil(_REACH[mode] / squeeze))
    offsets = as_type(ops.iota(shape=(2 * reach,)) - (reach - 1), FLOAT32)
    taps = ops.floor(places)[:, None] + offsets
    distances = as_type((taps - places[:, None]) * squeeze, x.dtype)
    weights = _weights(distances, mode, attrs["cubic_coeff_a"])
    if attrs["exclude_outside"]:
        weights = ops.where((taps < 0) | (taps >= _real(plan.size)), 0, weights)
    if attrs["exclude_outside"] or attrs.get("antialias"):
        weights = weights / arrays.sum(weights, 1, keepdims=True)
    return arrays.sum(_clamped_take(x, taps, axis) * along(weights, axis, x.ndim + 1), axis + 1)


@converts("GridSample")
def _grid_sample(node: Operation, x: Tensor, grid: Tensor) -> Tensor:
    """Each spatial axis has its taps along an axis of its own, after those of the grid."""
    rank = x.ndim - 2
    if rank < 1 or grid.ndim != x.ndim or grid.shape[-1] not in (rank, None):
        raise ShapeError(f"a grid of shape {grid.shape} does not suit images of shape {x.shape}")
    if x.dtype.kind != "f":
        raise UnsupportedError(f"{x.dtype} images cannot be sampled on a grid")
    grid = ops.ensure_shape(
        grid, shape=(ops.size_of(x, 0), *ops.shape_of(grid)[1:-1], rank), what="the grid"
    )
    indices, weights = [], []
    for axis, size in enumerate(ops.shape_of(x)[2:]):
        taps = _grid_taps(node, as_type(grid[..., rank - 1 - axis], x.dtype), size)
        others = [rank + 1 + other for other in range(rank) if other != axis]
        indices.append(arrays.expand_dims(as_type(taps[0], INT64), others))
        weights.append(arrays.expand_dims(taps[1], others))
    pixels = ops.gather(arrays.moveaxis(x, 1, -1), ops.positions_along(indices[0], 0), *indices)
    weighted = pixels * functools.reduce(ops.multiply, weights)[..., None]
    return arrays.moveaxis(arrays.sum(weighted, range(rank + 1, 2 * rank + 1)), -1, 1)


def _grid_taps(node: Operation, coordinates: Tensor, size: Size) -> tuple[Tensor, Tensor]:
    """The pixels that each coordinate reads along one axis, and their weights."""
    mode = node.option("mode", ("nearest", "bilinear", "bicubic", *_REACH)).removeprefix("bi")
    padding = node.option("padding_mode", ("zeros", "border", "reflection"))
    last = arrays.astype(size - 1, coordinates.dtype)
    margin = 0 if node.attrs["align_corners"] else 0.5
    span = last + 2 * margin
    places = ((coordinates + 1) / 2 * span - margin)[..., None]

    def folded(x: Tensor) -> Tensor:
        if padding == "reflection":
            x = span - abs((x + margin) % ops.maximum(2 * span, 1) - span) - margin
        return x if padding == "zeros" else arrays.clip(x, 0, last)

    places = places if mode == "cubic" else folded(places)
    if mode == "nearest":
        taps, weights = ops.round(places), ops.filled_like(places, 1)
    else:
        taps = ops.floor(places) + np.arange(1 - _REACH[mode], 1 + _REACH[mode], dtype=places.dtype)
        weights = _weights(taps - places, mode, -0.75)
    taps = ops.round(folded(taps))
    return taps, ops.where((taps < 0) | (taps > last), 0, weights)
