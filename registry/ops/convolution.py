"""Convolution, its transpose, and its kernel's gradient. Each one's gradients are the other two.

Images are (batch, *positions, channels) and kernels (*taps, channels / groups, features), which in
two dimensions is NHWC and HWIO.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

from tensorplay.graph.errors import ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import Dimension, Shape, TensorSpec, may_be_equal, may_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.attributes import Size
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Draw, Kind, Sample, sample
from tensorplay.registry.ops.phases import transposed_by_phases
from tensorplay.registry.ops.window_sums import correlate, correlate_with_result
from tensorplay.registry.parameters import COUNT, COUNTS, SIZES
from tensorplay.registry.promotion import to_inexact_type

CONV, CONV_TRANSPOSE = "tensorplay.conv", "tensorplay.conv_transpose"
CONV_KERNEL_GRADIENT = "tensorplay.conv_kernel_gradient"

_Steps = Sequence[int]


def _by_group(x: Tensor, groups: int) -> Tensor:
    *leading, last = ops.shape_of(x)
    return ops.reshape(x, shape=(*leading, groups, last // groups))


def _whole(x: Tensor, channels: Size) -> Tensor:
    """The inverse of `_by_group`."""
    return ops.reshape(x, shape=(*ops.shape_of(x)[:-2], channels))


def expand_conv(
    x: Tensor, kernel: Tensor, stride: _Steps, padding: _Steps, dilation: _Steps, groups: int
) -> Tensor:
    """A convolution in simpler ops."""
    images = _by_group(ops.padded_images(x, padding), groups)
    y = correlate(images, _by_group(kernel, groups), stride, dilation)
    return _whole(y, ops.size_of(kernel, -1))


def expand_conv_transpose(y: Tensor, kernel: Tensor, groups: int, **attrs: Any) -> Tensor:
    """A transposed convolution in simpler ops."""
    x = transposed_by_phases(_by_group(y, groups), _by_group(kernel, groups), **attrs)
    return _whole(x, ops.size_of(kernel, -2) * groups)


def _expand_kernel_gradient(x: Tensor, y: Tensor, groups: int, **attrs: Any) -> Tensor:
    kernel = correlate_with_result(_by_group(x, groups), _by_group(y, groups), **attrs)
    return _whole(kernel, ops.size_of(y, -1))


def conv_nd(x: Tensor, kernel: Tensor, **attrs: Any) -> Tensor:
    """A convolution in any number of dimensions. In two it is `conv2d`, which files have held."""
    return (conv2d if x.ndim == 4 else conv)(x, kernel, **attrs)


def transposed_conv(
    y: Tensor,
    kernel: Tensor,
    starts: Sequence[Size],
    sizes: Sequence[Size],
    stride: _Steps,
    dilation: _Steps,
    groups: int,
) -> Tensor:
    """`conv_transpose`, whose `starts` only a run may tell."""
    build = conv_transpose if all(isinstance(start, int) for start in starts) else cut_from_whole
    attrs = {"stride": stride, "dilation": dilation, "groups": groups}
    return build(y, kernel, starts=starts, sizes=sizes, **attrs)


def cut_from_whole(
    y: Tensor, kernel: Tensor, starts: Sequence[Size], sizes: Sequence[Size], **attrs: Any
) -> Tensor:
    """`conv_transpose`, as a part of one that gives all that its windows span."""
    spans = _spans(y, kernel, attrs["stride"], attrs["dilation"])
    whole = conv_transpose(y, kernel, starts=[0] * len(spans), sizes=spans, **attrs)
    return ops.framed_images(whole, starts, sizes)


def _spans(y: Tensor, kernel: Tensor, stride: _Steps, dilation: _Steps) -> list[Size]:
    return list(map(ops.span, ops.shape_of(y)[1:-1], ops.shape_of(kernel), stride, dilation))


def conv_input_gradient(
    grad: Tensor, x: Tensor, kernel: Tensor, padding: _Steps, **attrs: Any
) -> Tensor:
    """The gradient of a convolution of x."""
    return conv_transpose(grad, kernel, starts=padding[::2], sizes=ops.shape_of(x)[1:-1], **attrs)


def conv_transpose_input_gradient(
    grad: Tensor, y: Tensor, kernel: Tensor, starts: _Steps, sizes: Shape, **attrs: Any
) -> Tensor:
    """The gradient of a transposed convolution of y."""
    if _has_no_pixels(y):
        return ops.filled_like(y, 0)
    whole = _uncut(grad, y, kernel, starts, attrs["stride"], attrs["dilation"])
    return conv_nd(whole, kernel, padding=[0] * (2 * len(sizes)), **attrs)


def _has_no_pixels(y: Tensor) -> bool:
    """No convolution has such a result, since its window must fit at least once."""
    return 0 in y.shape[1:-1]


def _uncut(
    x: Tensor, y: Tensor, kernel: Tensor, starts: _Steps, stride: _Steps, dilation: _Steps
) -> Tensor:
    """x, the result of a transposed convolution of y, in a frame of all that the windows span."""
    return ops.framed_images(x, [-start for start in starts], _spans(y, kernel, stride, dilation))


def _spacing(node: Node) -> dict[str, Any]:
    return {key: node.attrs[key] for key in ("stride", "dilation", "groups")}


def _conv_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    """The expansion's would store a gradient for every tap of every window, and then sum them."""
    x, kernel = node.inputs
    padded, taps = ops.padded_images(x, node.attrs["padding"]), ops.shape_of(kernel)[:-2]
    return [
        conv_input_gradient(grad, x, kernel, **node.attrs),
        conv_kernel_gradient(padded, grad, taps=taps, **_spacing(node)),
    ]


def _conv_transpose_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    (y, kernel, *_), attrs = node.inputs, node.attrs
    if _has_no_pixels(y):
        return [ops.filled_like(y, 0), ops.filled_like(kernel, 0)]
    whole = _uncut(grad, y, kernel, attrs["starts"], attrs["stride"], attrs["dilation"])
    return [
        conv_transpose_input_gradient(grad, y, kernel, **attrs),
        conv_kernel_gradient(whole, y, taps=ops.shape_of(kernel)[:-2], **_spacing(node)),
    ]


def _kernel_gradient_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    x, y, *_ = node.inputs
    attrs = {"padding": [0] * (2 * x.ndim - 4), **_spacing(node)}
    return [conv_input_gradient(y, x, grad, **attrs), conv_nd(x, grad, **attrs)]


def _require_spacing(
    shapes: Sequence[Shape], stride: _Steps, dilation: _Steps, groups: int
) -> None:
    if not stride or len(dilation) != len(stride) or min(*stride, *dilation, groups) < 1:
        raise ShapeError("the stride, the dilation and the groups must be at least 1")
    if any(len(shape) != len(stride) + 2 for shape in shapes):
        raise ShapeError(
            f"with {len(stride)} strides, images and kernels must have {len(stride) + 2} "
            f"dimensions, not shapes {' and '.join(map(str, shapes))}"
        )


def _infer_conv(
    x: TensorSpec,
    kernel: TensorSpec,
    stride: _Steps,
    padding: _Steps,
    dilation: _Steps,
    groups: int,
) -> TensorSpec:
    _require_spacing([x.shape, kernel.shape], stride, dilation, groups)
    if len(padding) != 2 * len(stride):
        raise ShapeError(f"the padding must have two numbers for each stride, not {padding}")
    *taps, channels, features = kernel.shape
    if not (may_be_equal(x.shape[-1], _times(channels, groups)) and _divides(groups, features)):
        raise ShapeError(
            f"images of shape {x.shape} (NHWC) do not fit a kernel of shape {kernel.shape} (HWIO) "
            f"in {groups} group{'s' * (groups > 1)}; channels come last"
        )
    margins = map(sum, zip(padding[::2], padding[1::2], strict=True))
    counts = map(_count, x.shape[1:-1], taps, margins, stride, dilation)
    return TensorSpec((x.shape[0], *counts, features), x.dtype)


def _infer_conv2d(x: TensorSpec, kernel: TensorSpec, **attrs: Any) -> TensorSpec:
    if (x.ndim, kernel.ndim) != (4, 4):
        raise ShapeError(
            f"expected images as NHWC and a kernel as HWIO, not {x.shape} and {kernel.shape}"
        )
    return _infer_conv(x, kernel, **attrs)


def _infer_conv_transpose(
    y: TensorSpec, kernel: TensorSpec, starts: _Steps, sizes: Shape, groups: int, **spacing: _Steps
) -> TensorSpec:
    _require_spacing([y.shape, kernel.shape], groups=groups, **spacing)
    if not len(starts) == len(sizes) == y.ndim - 2:
        raise ShapeError("expected a start and a size for each stride")
    *taps, channels, features = kernel.shape
    if 0 in taps or not (may_be_equal(y.shape[-1], features) and _divides(groups, features)):
        raise ShapeError(
            f"images of shape {y.shape} do not fit the transpose of a kernel of shape "
            f"{kernel.shape} in {groups} group{'s' * (groups > 1)}; channels come last in both"
        )
    return TensorSpec((y.shape[0], *sizes, _times(channels, groups)), y.dtype)


def _infer_kernel_gradient(x: TensorSpec, y: TensorSpec, taps: Shape, **attrs: Any) -> TensorSpec:
    _require_spacing([x.shape, y.shape], **attrs)
    channels = x.shape[-1] // attrs["groups"] if isinstance(x.shape[-1], int) else None
    kernel = TensorSpec((*taps, channels, y.shape[-1]), x.dtype)
    result = _infer_conv(x, kernel, padding=[0] * (2 * len(taps)), **attrs)
    if not may_match(result.shape, y.shape):
        raise ShapeError(f"the convolution of {x.shape} has shape {result.shape}, not {y.shape}")
    return kernel


def _times(size: Dimension, groups: int) -> Dimension:
    return size * groups if isinstance(size, int) else None


def _divides(groups: int, size: Dimension) -> bool:
    return not isinstance(size, int) or size % groups == 0


def _count(size: Dimension, taps: Dimension, padding: int, step: int, dilation: int) -> Dimension:
    if not (isinstance(size, int) and isinstance(taps, int)):
        return None
    if not 0 < (reach := ops.reach(taps, dilation)) <= size + padding:
        raise ShapeError(f"a window of {reach} does not fit a padded size of {size + padding}")
    return int(ops.window_count(size + padding, taps, step, dilation))


_PLAIN = {"stride": (1, 1), "dilation": (1, 1), "groups": 1}
_SPREAD = {"stride": (2, 3), "dilation": (2, 1), "groups": 2}
_DEPTHWISE = {"stride": (2,), "dilation": (1,), "groups": 3}


def _conv2d_samples(draw: Draw) -> list[Sample]:
    return [
        sample(draw(2, 4, 5, 3), draw(3, 2, 3, 4), padding=(0, 0, 0, 0), **_PLAIN),
        sample(draw(1, 6, 5, 4), draw(2, 2, 2, 6), padding=(1, 0, 2, 3), **_SPREAD),
        sample(draw(0, 2, 2, 1), draw(1, 1, 1, 2), padding=(0, 0, 0, 0), **_PLAIN),
    ]


def _conv_samples(draw: Draw) -> list[Sample]:
    solid = {"stride": (1, 2, 1), "dilation": (1, 1, 1), "groups": 1}
    return [
        sample(draw(2, 6, 3), draw(3, 1, 3), padding=(1, 0), **_DEPTHWISE),
        sample(draw(1, 3, 4, 2, 2), draw(2, 2, 1, 2, 3), padding=(0, 1, 0, 0, 1, 0), **solid),
        sample(draw(0, 3, 3), draw(3, 1, 3), padding=(0, 0), **_DEPTHWISE),
    ]


def _conv_transpose_samples(draw: Draw) -> list[Sample]:
    return [
        sample(draw(2, 3, 3), draw(3, 1, 3), starts=(1,), sizes=(7,), **_DEPTHWISE),
        sample(draw(1, 3, 2, 6), draw(2, 2, 2, 6), starts=(1, 2), sizes=(5, 3), **_SPREAD),
        sample(draw(0, 2, 2, 2), draw(1, 1, 1, 2), starts=(0, 0), sizes=(2, 2), **_PLAIN),
    ]


def _kernel_gradient_samples(draw: Draw) -> list[Sample]:
    return [
        sample(draw(2, 8, 3), draw(2, 3, 3), taps=(3,), **_DEPTHWISE),
        sample(draw(1, 6, 5, 4), draw(1, 2, 2, 6), taps=(2, 2), **_SPREAD),
        sample(draw(0, 2, 2, 1), draw(0, 2, 2, 2), taps=(1, 1), **_PLAIN),
    ]


_SPACING = {"stride": COUNTS, "dilation": COUNTS, "groups": COUNT}
_declare = partial(built_in, kind=Kind.OPAQUE, promote=to_inexact_type)
_declare_conv = partial(
    _declare,
    operands="x kernel",
    attrs={"stride": COUNTS, "padding": COUNTS, "dilation": COUNTS, "groups": COUNT},
    expand=expand_conv,
    gradient=_conv_gradient,
)

conv2d: Builder = _declare_conv("conv2d", infer=_infer_conv2d, samples=_conv2d_samples)
conv: Builder = _declare_conv("conv", infer=_infer_conv, samples=_conv_samples)
# Each pixel of y adds a window to the result, of which `sizes` positions from `starts` are given.
conv_transpose: Builder = _declare(
    "conv_transpose",
    operands="y kernel",
    attrs={"starts": COUNTS, "sizes": SIZES, **_SPACING},
    infer=_infer_conv_transpose,
    expand=expand_conv_transpose,
    gradient=_conv_transpose_gradient,
    samples=_conv_transpose_samples,
)
# The gradient of the kernel of a convolution of x, with no padding, whose result has gradient y.
conv_kernel_gradient: Builder = _declare(
    "conv_kernel_gradient",
    operands="x y",
    attrs={"taps": SIZES, **_SPACING},
    infer=_infer_kernel_gradient,
    expand=_expand_kernel_gradient,
    gradient=_kernel_gradient_gradient,
    samples=_kernel_gradient_samples,
)
