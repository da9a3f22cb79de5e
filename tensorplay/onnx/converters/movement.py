"""Ops that rearrange, cut and pad."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from tensorplay import arrays
from tensorplay.arrays.arguments import as_size, broadcast_size, larger, smaller
from tensorplay.graph.errors import AxisError, FileFormatError, ShapeError
from tensorplay.graph.shapes import as_axes, as_axis, is_known
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.converters.common import ceil_divide, choose, counted, is_dimension, scalar
from tensorplay.onnx.folding import is_size
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import converts
from tensorplay.registry import ops
from tensorplay.registry.attributes import Size

# Exporters write "to the end" as the largest int64.
_BEYOND = 2**63 - 1


@converts("Reshape")
def _reshape(node: Operation, x: Tensor, shape: Tensor) -> Tensor:
    sizes = node.sizes(shape)
    is_open = [isinstance(size, Tensor) and not is_size(size) for size in sizes]
    if not node.attrs.get("allowzero"):
        for axis, size in enumerate(sizes[: x.ndim]):
            if is_open[axis] or isinstance(size, int):
                sizes[axis] = choose(size == 0, ops.size_of(x, axis), size)
    if not any(is_open) or any(isinstance(size, int) and size == -1 for size in sizes):
        return arrays.reshape(x, sizes)
    # Only a run can tell which entry, if any, is -1.
    given = ops.product([abs(size) for size in sizes])
    rest = ops.product(ops.shape_of(x)) // larger(given, 1)
    pairs = zip(sizes, is_open, strict=True)
    return ops.reshape(x, shape=[choose(may and size == -1, rest, size) for size, may in pairs])


@converts("Flatten")
def _flatten(node: Operation, x: Tensor) -> Tensor:
    return as_matrix(x, node.attrs["axis"])


def as_matrix(x: Tensor, axis: int) -> Tensor:
    """x with the axes before `axis` as rows, and the others as columns."""
    if not -x.ndim <= axis <= x.ndim:
        raise AxisError(f"axis {axis} is out of range for {x.ndim} dimensions")
    sizes = ops.shape_of(x)
    return ops.reshape(x, shape=(ops.product(sizes[:axis]), ops.product(sizes[axis:])))


@converts("Squeeze")
def _squeeze(node: Operation, x: Tensor, axes: Tensor | None = None) -> Tensor:
    removed = node.integers("axes", axes)
    if removed is None and not is_known(x.shape):
        raise node.unsettled(f"which sizes of {x.shape} are 1", shape_of=x)
    return arrays.squeeze(x, removed)


@converts("Unsqueeze")
def _unsqueeze(node: Operation, x: Tensor, axes: Tensor | None = None) -> Tensor:
    return arrays.expand_dims(x, node.integers("axes", axes) or [])


@converts("Transpose")
def _transpose(node: Operation, x: Tensor) -> Tensor:
    return arrays.transpose(x, node.attrs.get("perm"))


@converts("Concat")
def _concat(node: Operation, *parts: Tensor) -> Tensor:
    return arrays.concat(parts, node.attrs["axis"])


@converts("Expand")
def _expand(node: Operation, x: Tensor, shape: Tensor) -> Tensor:
    sizes = node.sizes(shape)
    sizes[:0] = [1] * (x.ndim - len(sizes))
    for axis in range(-x.ndim, 0):
        if x.shape[axis] != 1 and not is_dimension(sizes[axis], x, axis % x.ndim):
            sizes[axis] = broadcast_size(sizes[axis], ops.size_of(x, axis))
    return ops.broadcast_to(x, shape=sizes)


@converts("Tile")
def _tile(node: Operation, x: Tensor, repeats: Tensor) -> Tensor:
    return arrays.tile(x, counted(node.sizes(repeats), x.ndim, "the repeats"))


@converts("Slice")
def _slice(
    node: Operation,
    x: Tensor,
    starts: Tensor,
    ends: Tensor,
    axes: Tensor | None = None,
    steps: Tensor | None = None,
) -> Tensor:
    first = node.sizes(starts, "the starts")
    columns = [
        as_axes(node.integers("axes", axes) or range(len(first)), x.ndim),
        node.sizes(ends, "the ends"),
        node.integers("steps", steps) or [1] * len(first),
    ]
    key = [slice(None)] * x.ndim
    for start, axis, end, step in zip(
        first, *(counted(column, len(first), "a slice's lists") for column in columns), strict=True
    ):
        key[axis] = _range(start, end, step, x, axis)
    return x[tuple(key)]


def _range(start: Any, end: Any, step: int, x: Tensor, axis: int) -> slice:
    """A bound that is left out keeps the axis's name."""
    if step < 0:
        # Unlike in NumPy, a start before the first element is the first element.
        return slice(larger(as_size(start), -ops.size_of(x, axis)), end, step)
    is_from_start = isinstance(start, int) and start == 0
    is_to_end = isinstance(end, int) and end == _BEYOND
    return slice(None if is_from_start else start, None if is_to_end else end, step)


@converts("Split")
def _split(node: Operation, x: Tensor, split: Tensor | None = None) -> list[Tensor]:
    axis, count = as_axis(node.attrs["axis"], x.ndim), node.output_count
    lengths = node.attrs.get("split") if split is None else node.sizes(split, "the lengths")
    if lengths:
        return pieces(x, axis, counted(lengths, count, "the lengths"))
    if "num_outputs" not in node.attrs:
        return arrays.split(x, count, axis)
    if node.attrs["num_outputs"] != count:
        raise FileFormatError(f"num_outputs is {node.attrs['num_outputs']}, for {count} outputs")
    size = ops.size_of(x, axis)
    share = ceil_divide(size, count)
    return pieces(x, axis, [*[share] * (count - 1), size - share * (count - 1)])


def pieces(x: Tensor, axis: int, lengths: Sequence[Size]) -> list[Tensor]:
    """x cut into these lengths, which must add up to its axis."""
    *starts, total = itertools.accumulate(lengths, initial=0)
    shape = [total if other == axis else ops.size_of(x, other) for other in range(x.ndim)]
    x = ops.ensure_shape(x, shape=shape, what="a tensor to split in these lengths")
    return [ops.slice_along(x, axis, *piece) for piece in zip(starts, lengths, strict=True)]


@converts("Pad")
def _pad(
    node: Operation, x: Tensor, pads: Tensor, value: Any = None, axes: Tensor | None = None
) -> Tensor:
    mode = node.option("mode", ("constant", "edge", "reflect", "wrap"))
    chosen = as_axes(node.integers("axes", axes), x.ndim)
    widths = counted(node.sizes(pads, "the pads"), 2 * len(chosen), "the pads")
    pairs = dict(zip(chosen, zip(widths, widths[len(chosen) :], strict=False), strict=True))
    cut = {axis: pair for axis, pair in pairs.items() if not all(map(is_size, pair))}
    added = pairs | {axis: (larger(pair[0], 0), larger(pair[1], 0)) for axis, pair in cut.items()}
    if not added:
        return x
    if mode != "constant":
        return arrays.pad(_cropped(x, cut), added, mode)
    is_zero = value is None or ((known := node.known(value)) is not None and not known.any())
    return _cropped(arrays.pad(x, added, constant_values=0 if is_zero else scalar(value)), cut)


def _cropped(x: Tensor, widths: Mapping[int, tuple[Any, Any]]) -> Tensor:
    """x without what the negative widths remove."""
    for axis, (before, after) in widths.items():
        start, end = larger(-before, 0), ops.size_of(x, axis) + smaller(after, 0)
        x = ops.slice_along(x, axis, start, end - start)
    return x


@converts("Trilu")
def _trilu(node: Operation, x: Tensor, k: Tensor | None = None) -> Tensor:
    if x.ndim < 2:
        raise ShapeError(f"expected a matrix, or a stack of them, not shape {x.shape}")
    offsets = ops.positions_along(x, -1) - ops.positions_along(x, -2)
    edge = 0 if k is None else scalar(k)
    return ops.where(
        offsets >= edge if node.attrs["upper"] else offsets <= edge, x, x.dtype.type(0)
    )


def _blocks(node: Operation, x: Tensor) -> tuple[Any, ...]:
    is_depth_first = "mode" not in node.attrs or node.option("mode", ("DCR", "CRD")) == "DCR"
    if node.attrs["blocksize"] < 1:
        raise FileFormatError("the block size must be at least 1")
    return is_depth_first, node.attrs["blocksize"], *counted(ops.shape_of(x), 4, "an image's shape")


@converts("DepthToSpace")
def _depth_to_space(node: Operation, x: Tensor) -> Tensor:
    is_depth_first, block, batch, channels, height, width = _blocks(node, x)
    depth = channels // block**2
    parts = (block, block, depth) if is_depth_first else (depth, block, block)
    order = (0, 3, 4, 1, 5, 2) if is_depth_first else (0, 1, 4, 2, 5, 3)
    moved = arrays.permute_dims(ops.reshape(x, shape=(batch, *parts, height, width)), order)
    return ops.reshape(moved, shape=(batch, depth, height * block, width * block))


@converts("SpaceToDepth")
def _space_to_depth(node: Operation, x: Tensor) -> Tensor:
    is_depth_first, block, batch, channels, height, width = _blocks(node, x)
    rows, columns = height // block, width // block
    tiles = ops.reshape(x, shape=(batch, channels, rows, block, columns, block))
    moved = arrays.permute_dims(tiles, (0, 3, 5, 1, 2, 4) if is_depth_first else (0, 1, 3, 5, 2, 4))
    return ops.reshape(moved, shape=(batch, channels * block**2, rows, columns))
