"""Convolution and pooling. Channels come last: images are NHWC, and kernels HWIO."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

from tensorplay import arrays
from tensorplay.arrays.arguments import larger
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import extremes
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_widened, promote_operands
from tensorplay.registry.attributes import Size
from tensorplay.registry.promotion import to_inexact_type

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "conv1d",
    "conv2d",
    "conv_transpose1d",
    "conv_transpose2d",
    "max_pool1d",
    "max_pool2d",
]

# One int for all spatial axes, or one for each.
PerAxis: TypeAlias = int | Sequence[int]
Padding: TypeAlias = Literal["valid", "same"] | int | Sequence[PerAxis]


@builds_nodes
def conv2d(
    x: ArrayLike,
    kernel: ArrayLike,
    stride: PerAxis = 1,
    padding: Padding = "valid",
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    bias: ArrayLike | None = None,
) -> Tensor:
    """Slide a kernel over images, and sum its products with each window.

    As is usual in neural networks, the kernel is not flipped: this is a cross-correlation.

    Parameters
    ----------
    x
        Of shape (batch, height, width, channels).
    kernel
        Of shape (height, width, channels / groups, features).
    stride
        The distance between windows: an int, or one for each spatial axis.
    padding
        The zeros around each image. "valid" is none. "same" is enough for a result of
        `size / stride`, rounded up, with an odd zero last. Else an int, or for each axis an int or
        a (before, after) pair.
    dilation
        The distance between the pixels of a window, given as `stride` is.
    groups
        The channels and the features are each cut into this many blocks, and a block of features
        reads only its own block of channels.
    bias
        An offset for each feature.

    Returns
    -------
    Tensor
        Of shape (batch, height, width, features). Each spatial size is `(padded size - dilation *
        (kernel size - 1) - 1) // stride + 1`.

    Examples
    --------
    >>> images, kernel = tp.ones((8, 28, 28, 3)), tp.ones((5, 5, 3, 16))
    >>> tp.nn.conv2d(images, kernel).shape, tp.nn.conv2d(images, kernel, 2, "same").shape
    ((8, 24, 24, 16), (8, 14, 14, 16))
    """
    return _conv(2, x, kernel, stride, padding, dilation, groups, bias)


@builds_nodes
def conv1d(
    x: ArrayLike,
    kernel: ArrayLike,
    stride: PerAxis = 1,
    padding: Padding = "valid",
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    bias: ArrayLike | None = None,
) -> Tensor:
    """Slide a kernel along sequences, and sum its products with each window.

    Parameters
    ----------
    x
        Of shape (batch, length, channels).
    kernel
        Of shape (length, channels / groups, features). It is not flipped.
    stride, padding, dilation, groups, bias
        As for `conv2d`. A padding of `[(kernel length - 1, 0)]` makes it causal.

    Returns
    -------
    Tensor
        Of shape (batch, length, features), with the length that `conv2d` gives.

    Examples
    --------
    >>> x, difference = np.array([1.0, 4.0, 9.0]), np.array([-1.0, 1.0])
    >>> tp.nn.conv1d(x[None, :, None], difference[:, None, None]).eval().ravel()
    array([3., 5.])
    """
    return _conv(1, x, kernel, stride, padding, dilation, groups, bias)


@builds_nodes
def conv_transpose2d(
    x: ArrayLike,
    kernel: ArrayLike,
    stride: PerAxis = 1,
    padding: Padding = "valid",
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    output_padding: PerAxis = 0,
    bias: ArrayLike | None = None,
) -> Tensor:
    """The transpose of `conv2d`: each pixel adds its multiple of the kernel to a window.

    Parameters
    ----------
    x
        Of shape (batch, height, width, channels).
    kernel
        Of shape (height, width, features / groups, channels).
    stride, padding, dilation, groups
        Those of the `conv2d` that is transposed. So a stride enlarges, and padding is cut off.
    output_padding
        It is added to each size at its end, since with a stride several sizes have one `conv2d`.
    bias
        An offset for each feature.

    Returns
    -------
    Tensor
        Of shape (batch, height, width, features). Before `output_padding`, each spatial size is
        `size * stride` for "same", and otherwise `(size - 1) * stride + dilation * (kernel size -
        1) + 1`, less the padding.

    Examples
    --------
    >>> tp.nn.conv_transpose2d(tp.ones((8, 7, 7, 16)), tp.ones((3, 3, 4, 16)), 2, "same").shape
    (8, 14, 14, 4)
    """
    return _conv_transpose(2, x, kernel, stride, padding, dilation, groups, output_padding, bias)


@builds_nodes
def conv_transpose1d(
    x: ArrayLike,
    kernel: ArrayLike,
    stride: PerAxis = 1,
    padding: Padding = "valid",
    dilation: PerAxis = 1,
    groups: int = 1,
    *,
    output_padding: PerAxis = 0,
    bias: ArrayLike | None = None,
) -> Tensor:
    """The transpose of `conv1d`: each element adds its multiple of the kernel to a window.

    Parameters
    ----------
    x
        Of shape (batch, length, channels).
    kernel
        Of shape (length, features / groups, channels).
    stride, padding, dilation, groups, output_padding, bias
        As for `conv_transpose2d`.

    Returns
    -------
    Tensor
        Of shape (batch, length, features), with the length that `conv_transpose2d` gives.
    """
    return _conv_transpose(1, x, kernel, stride, padding, dilation, groups, output_padding, bias)


@builds_nodes
def max_pool2d(
    x: ArrayLike, size: PerAxis, stride: PerAxis | None = None, padding: Padding = "valid"
) -> Tensor:
    """The largest value in each window of an image, channel by channel.

    Parameters
    ----------
    x
        Of shape (batch, height, width, channels).
    size
        That of a window: an int, or one for each spatial axis.
    stride
        The distance between windows. By default their size, so that they do not overlap.
    padding
        As for `conv2d`, but with the lowest value of the type in place of zeros.

    Returns
    -------
    Tensor
        Of shape (batch, height, width, channels), with the sizes that `conv2d` gives. Values that
        tie for the largest share the gradient equally.

    Examples
    --------
    >>> tp.nn.max_pool2d(np.arange(16.0).reshape(1, 4, 4, 1), 2).eval().ravel()
    array([ 5.,  7., 13., 15.])
    """
    return _pool(2, arrays.max, x, size, stride, padding)


@builds_nodes
def max_pool1d(
    x: ArrayLike, size: PerAxis, stride: PerAxis | None = None, padding: Padding = "valid"
) -> Tensor:
    """The largest value in each window of a sequence, channel by channel.

    Parameters
    ----------
    x
        Of shape (batch, length, channels).
    size, stride, padding
        As for `max_pool2d`.

    Returns
    -------
    Tensor
        Of shape (batch, windows, channels). Values that tie share the gradient equally.
    """
    return _pool(1, arrays.max, x, size, stride, padding)


@builds_nodes
def avg_pool2d(
    x: ArrayLike, size: PerAxis, stride: PerAxis | None = None, padding: Padding = "valid"
) -> Tensor:
    """The mean of each window of an image, channel by channel.

    Parameters
    ----------
    x
        Of shape (batch, height, width, channels).
    size, stride
        As for `max_pool2d`.
    padding
        As for `conv2d`. Its zeros count in the mean.

    Returns
    -------
    Tensor
        Of shape (batch, height, width, channels), with the sizes that `conv2d` gives.
    """
    return _pool(2, arrays.mean, x, size, stride, padding)


@builds_nodes
def avg_pool1d(
    x: ArrayLike, size: PerAxis, stride: PerAxis | None = None, padding: Padding = "valid"
) -> Tensor:
    """The mean of each window of a sequence, channel by channel.

    Parameters
    ----------
    x
        Of shape (batch, length, channels).
    size, stride, padding
        As for `avg_pool2d`.

    Returns
    -------
    Tensor
        Of shape (batch, windows, channels).
    """
    return _pool(1, arrays.mean, x, size, stride, padding)


def per_axis(value: object, rank: int, what: str, lowest: int = 1) -> tuple[int, ...]:
    """An int for each spatial axis."""
    items = list(value) if isinstance(value, list | tuple) else [value] * rank
    numbers = tuple(as_integer(item, what) for item in items)
    if len(numbers) != rank or min(numbers) < lowest:
        raise ArgumentError(
            f"{what} must be an int of at least {lowest}, or {rank} of them, not {value!r}"
        )
    return numbers


def _in_two(value: object, rank: int, what: str, lowest: int = 1) -> tuple[int, ...]:
    """An int for each of two axes, since a sequence is computed as an image of height 1."""
    return (lowest,) * (2 - rank) + per_axis(value, rank, what, lowest)


def _images(x: Tensor, rank: int, axis: int, what: str) -> Tensor:
    if x.ndim != rank + 2:
        raise ShapeError(
            f"{what} must have {rank + 2} dimensions, with channels last, not shape {x.shape}"
        )
    return x if rank == 2 else arrays.expand_dims(x, axis)


def _finished(y: Tensor, rank: int, bias: ArrayLike | None = None) -> Tensor:
    y = y if rank == 2 else arrays.squeeze(y, 1)
    return y if bias is None else y + bias


def _padding(
    padding: Padding, rank: int, sizes: Sequence[Size], spans: Sequence[Size], stride: Sequence[int]
) -> Sequence[Size]:
    """Above, below, left and right."""
    if isinstance(padding, str):
        if padding not in ("valid", "same"):
            raise ArgumentError(f"padding must be 'valid', 'same' or numbers, not {padding!r}")
        triples = zip(sizes, spans, stride, strict=True)
        totals = [
            larger(span - 1 - ((n - 1) % step if step > 1 else 0), 0) for n, span, step in triples
        ]
        return (
            [0] * 4
            if padding == "valid"
            else [part for t in totals for part in (t // 2, t - t // 2)]
        )
    items = list(padding) if isinstance(padding, list | tuple) else [padding] * rank
    if len(items) != rank:
        raise ArgumentError(
            f"padding needs an int or a pair for each of {rank} axes, not {padding!r}"
        )
    return [0, 0] * (2 - rank) + [n for item in items for n in per_axis(item, 2, "padding", 0)]


def _operands(
    rank: int, x: ArrayLike, kernel: ArrayLike, dilation: Sequence[int]
) -> tuple[Tensor, Tensor, list[Size]]:
    x, kernel = promote_operands([x, kernel], to_inexact_type)
    x, kernel = _images(x, rank, 1, "the input"), _images(kernel, rank, 0, "the kernel")
    return x, kernel, list(map(ops.reach, ops.shape_of(kernel)[:2], dilation))


def _conv(
    rank: int,
    x: ArrayLike,
    kernel: ArrayLike,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    bias: ArrayLike | None,
) -> Tensor:
    stride, dilation = _in_two(stride, rank, "stride"), _in_two(dilation, rank, "dilation")
    x, kernel, spans = _operands(rank, x, kernel, dilation)
    margins = _padding(padding, rank, ops.shape_of(x)[1:3], spans, stride)
    if any(isinstance(margin, Tensor) for margin in margins):
        x, margins = ops.padded_images(x, margins), [0] * 4
    groups = as_integer(groups, "groups")
    return _finished(
        ops.conv2d(x, kernel, stride=stride, padding=margins, dilation=dilation, groups=groups),
        rank,
        bias,
    )


def _conv_transpose(
    rank: int,
    x: ArrayLike,
    kernel: ArrayLike,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
    output_padding: PerAxis,
    bias: ArrayLike | None,
) -> Tensor:
    stride, dilation = _in_two(stride, rank, "stride"), _in_two(dilation, rank, "dilation")
    x, kernel, spans = _operands(rank, x, kernel, dilation)
    (groups,) = per_axis(groups, 1, "groups")
    extra = _in_two(output_padding, rank, "output_padding", 0)
    what = "the input, with the kernel's last size as its channels,"
    x = ops.ensure_shape(x, shape=(*ops.shape_of(x)[:3], ops.size_of(kernel, 3)), what=what)
    counts = ops.shape_of(x)[1:3]
    sizes = [count * step for count, step in zip(counts, stride, strict=True)]
    margins = _padding(padding, rank, sizes, spans, stride)
    if not (isinstance(padding, str) and padding == "same"):
        sizes = [
            sizes[i] - stride[i] + spans[i] - margins[2 * i] - margins[2 * i + 1] for i in range(2)
        ]
    sizes = [size + more for size, more in zip(sizes, extra, strict=True)]
    y = ops.transposed_conv(x, kernel, margins[::2], sizes, stride, dilation, groups)
    return _finished(y, rank, bias)


def _pool(
    rank: int,
    reduce: Callable[..., Tensor],
    x: ArrayLike,
    size: PerAxis,
    stride: PerAxis | None,
    padding: Padding,
) -> Tensor:
    x, taps = _images(as_widened(x), rank, 1, "the input"), _in_two(size, rank, "size")
    stride = taps if stride is None else _in_two(stride, rank, "stride")
    margins = _padding(padding, rank, ops.shape_of(x)[1:3], taps, stride)
    padded = ops.padded_images(x, margins)
    if reduce is arrays.max and padded is not x:
        is_inside = ops.padded_images(arrays.ones((1, *ops.shape_of(x)[1:3], 1), "bool"), margins)
        padded = ops.where(is_inside, padded, x.dtype.type(extremes(x.dtype)[0]))
    batch, height, width, channels = ops.shape_of(padded)
    if any(
        isinstance(n, int) and n < count for n, count in zip((height, width), taps, strict=True)
    ):
        raise ShapeError(
            f"a window of {size} does not fit an input of shape {x.shape}; channels come last"
        )
    if stride != taps:
        return _finished(reduce(ops.windows(padded, taps, stride, (1, 1)), axis=(2, 4)), rank)
    # Windows that tile the image are a reshape, whose gradient needs no sum.
    rows, columns = height // taps[0], width // taps[1]
    covered = (batch, rows * taps[0], columns * taps[1], channels)
    tiles = ops.slice(padded, starts=(0,) * 4, steps=(1,) * 4, shape=covered)
    return _finished(
        reduce(tiles.reshape(batch, rows, taps[0], columns, taps[1], channels), axis=(2, 4)), rank
    )
