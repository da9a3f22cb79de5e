"""The sums of a convolution and of its kernel's gradient, over windows of padded images.

Channels are split by group. Images are (batch, *positions, groups, channels), and a kernel is
(*taps, channels, *phases, groups, features), where only a transposed convolution has phases.

Each group is a matrix product, whose vectors run along the features. Where those are too few to
fill a vector, as in a depthwise convolution, the groups go last and vectors run along them.
"""

from collections.abc import Sequence

from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.attributes import Size
from tensorplay.registry.ops.movement import moved

# So many features fill a vector.
_ENOUGH_FEATURES = 16


def correlate(x: Tensor, kernel: Tensor, stride: Sequence[int], dilation: Sequence[int]) -> Tensor:
    """Each window times the kernel, as (batch, *positions, *phases, groups, features)."""
    rank, shape = len(stride), ops.shape_of(kernel)
    taps, depth, (*phases, groups, features) = shape[:rank], shape[: rank + 1], shape[rank + 1 :]
    if runs_along_groups(groups, ops.product([*phases, features])):
        products = windows_by_channel(x, taps, stride, dilation, len(phases) + 1) * kernel.mT
        return ops.sum(products, axis=tuple(range(rank + 1, 2 * rank + 2)), keepdims=False).mT
    patches, places = _patches(x, taps, stride, dilation)
    columns = (groups, ops.product(depth), ops.product([*phases, features]))
    result = patches @ ops.reshape(moved(kernel, -2, 0), shape=columns)
    return moved(ops.reshape(result, shape=(groups, *places, *phases, features)), 0, -2)


def correlate_with_result(
    x: Tensor, y: Tensor, taps: Sequence[Size], stride: Sequence[int], dilation: Sequence[int]
) -> Tensor:
    """The sum of each window times its pixel of y, in the shape of a kernel."""
    (*places, groups, features), channels = ops.shape_of(y), ops.size_of(x, -1)
    if runs_along_groups(groups, features):
        found = windows_by_channel(x, taps, stride, dilation, 1)
        pixels = ops.reshape(y.mT, shape=(*places, *[1] * (len(taps) + 1), features, groups))
        return _sum_by_rows(found * pixels, len(places), ops.product([*taps, channels])).mT
    patches, _ = _patches(x, taps, stride, dilation)
    rows = ops.reshape(moved(y, -2, 0), shape=(groups, ops.product(places), features))
    return moved(ops.reshape(patches.mT @ rows, shape=(groups, *taps, channels, features)), 0, -2)


def runs_along_groups(groups: Size, features: Size) -> bool:
    """Whether groups with so many features each are summed side by side, and not as products."""
    if not (isinstance(groups, int) and isinstance(features, int)):
        return False
    return features < _ENOUGH_FEATURES and features <= groups


def _window_axes(rank: int) -> tuple[range, range]:
    """The axes of `ops.windows` that count positions, and those that count taps."""
    return range(1, 2 * rank, 2), range(2, 2 * rank + 1, 2)


def _patches(
    x: Tensor, taps: Sequence[Size], stride: Sequence[int], dilation: Sequence[int]
) -> tuple[Tensor, list[Size]]:
    """For each group, a matrix with a row for each window; and the shape that the rows fill."""
    found, (positions, tap_axes) = ops.windows(x, taps, stride, dilation), _window_axes(len(taps))
    *_, groups, channels = shape = ops.shape_of(found)
    places = [shape[axis] for axis in (0, *positions)]
    found = ops.permute_dims(found, axes=(found.ndim - 2, 0, *positions, *tap_axes, found.ndim - 1))
    matrix = (ops.product(places), ops.product([*taps, channels]))
    return ops.reshape(found, shape=(groups, *matrix)), places


def windows_by_channel(
    x: Tensor, taps: Sequence[Size], stride: Sequence[int], dilation: Sequence[int], units: int
) -> Tensor:
    """(batch, *positions, *taps, channels, groups), with `units` axes of 1 before the last."""
    found = ops.windows(x.mT, taps, stride, dilation)
    positions, tap_axes = _window_axes(len(taps))
    found = ops.permute_dims(found, axes=(0, *positions, *tap_axes, found.ndim - 2, found.ndim - 1))
    *leading, groups = ops.shape_of(found)
    return ops.reshape(found, shape=(*leading, *[1] * units, groups))


def _sum_by_rows(products: Tensor, count: int, weights: Size) -> Tensor:
    """The sum over the first `count` axes.

    Rows are summed first, so that each is in the cache for all the weights that it meets. Short
    rows are joined until their sums take no more memory than they do.
    """
    first = count - 1
    while first and _is_less(ops.product(ops.shape_of(products)[first:count]), weights):
        first -= 1
    rows = ops.sum(products, axis=tuple(range(first, count)), keepdims=False)
    return ops.sum(rows, axis=tuple(range(first)), keepdims=False) if first else rows


def _is_less(first: Size, second: Size) -> bool:
    return isinstance(first, int) and isinstance(second, int) and first < second
