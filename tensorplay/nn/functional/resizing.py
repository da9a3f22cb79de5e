"""Resizing images. Where a new pixel lies among the old ones is worked out exactly, in integers."""

from __future__ import annotations

import math
import numbers
from collections.abc import Sequence
from fractions import Fraction
from functools import reduce
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import larger
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import is_inexact, real_dtype
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.nn.functional.spatial import per_axis
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened
from tensorplay.registry.attributes import Size

__all__ = ["interpolate"]

Interpolation: TypeAlias = Literal["nearest", "linear", "bilinear", "trilinear"]

_LINEAR_MODES = ("linear", "bilinear", "trilinear")
_LARGEST_DENOMINATOR = 2**20
_LEAST_FACTOR = 1 / _LARGEST_DENOMINATOR


class _Resizing(NamedTuple):
    """An axis gets this size, with `new` pixels for every `old` that it had."""

    size: Size
    old: Size
    new: Size


@builds_nodes
def interpolate(
    x: ArrayLike,
    size: int | Tensor | Sequence[int | Tensor] | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: Interpolation = "nearest",
    align_corners: bool = False,
) -> Tensor:
    """Resize the axes between the batch and the channels, as PyTorch's function does.

    Parameters
    ----------
    x
        Of shape (batch, *spatial, channels).
    size, scale_factor
        Either the new sizes, or what the old ones are multiplied by before rounding down: one for
        all spatial axes, or one for each. A size may be one of `tp.shape`'s.
    mode
        "nearest", or for linear interpolation along each axis "linear", "bilinear" or "trilinear".
        Nothing is smoothed before it is shrunk.
    align_corners
        Whether linear interpolation keeps the centres of the corner pixels in place, and not their
        outer edges.

    Returns
    -------
    Tensor
        Of shape (batch, *size, channels). With "nearest", a pixel's gradient is the sum over its
        copies, and 0 if it was skipped.

    Examples
    --------
    >>> tp.nn.interpolate([[[0.0], [4.0]]], scale_factor=2, mode="linear").eval().ravel()
    array([0., 1., 3., 4.])
    """
    x = as_tensor(x) if mode == "nearest" else as_widened(x)
    if x.ndim < 3:
        raise ShapeError(f"expected a batch, spatial axes and channels, not shape {x.shape}")
    if mode not in ("nearest", *_LINEAR_MODES):
        raise ArgumentError(f"mode must be 'nearest' or one of {_LINEAR_MODES}, not {mode!r}")
    if mode == "nearest" and align_corners:
        raise ArgumentError("align_corners is only for the linear modes")
    if mode != "nearest" and not is_inexact(x.dtype):
        raise ArgumentTypeError(f"{x.dtype} images are resized only by the nearest pixel")
    if (size is None) == (scale_factor is None):
        raise ArgumentError("give either size or scale_factor")
    sizes = ops.shape_of(x)[1:-1]
    plans = _scaled(sizes, scale_factor) if size is None else _sized(sizes, size)
    even = [factor for factor in map(_whole_factor, plans) if factor and factor % 2 == 0]
    has_channels = isinstance(x.shape[-1], int) and 0 not in x.shape
    if mode != "nearest" and not align_corners and len(even) == len(plans) and has_channels:
        return _convolved(x, even)
    for axis, plan in enumerate(plans, start=1):
        x = _nearest(x, axis, plan) if mode == "nearest" else _linear(x, axis, plan, align_corners)
    return x


def _for_each_axis(value: object, rank: int, what: str) -> list[object]:
    items = list(value) if isinstance(value, list | tuple) else [value] * rank
    if len(items) != rank:
        raise ArgumentError(f"{what} must be one number, or one for each of {rank} axes")
    return items


def _sized(sizes: Sequence[Size], size: object) -> list[_Resizing]:
    given = _for_each_axis(size, len(sizes), "size")
    new = [n if isinstance(n, Tensor) else per_axis(n, 1, "size")[0] for n in given]
    return list(map(_Resizing, new, sizes, new))


def _scaled(sizes: Sequence[Size], factors: object) -> list[_Resizing]:
    plans = []
    for size, factor in zip(
        sizes, _for_each_axis(factors, len(sizes), "scale_factor"), strict=True
    ):
        if not (isinstance(factor, numbers.Real) and _LEAST_FACTOR < float(factor) < math.inf):
            raise ArgumentError(f"scale_factor must be a positive number, not {factor!r}")
        new, old = (
            Fraction(float(factor)).limit_denominator(_LARGEST_DENOMINATOR).as_integer_ratio()
        )
        plans.append(_Resizing(size * new // old, old, new))
    return plans


def _whole_factor(plan: _Resizing) -> int | None:
    """An enlargement by a whole factor needs only views, whose gradients scatter nothing."""
    old, new = plan.old, plan.new
    is_whole = isinstance(old, int) and isinstance(new, int) and old and not new % old
    return int(new // old) if is_whole else None


def _nearest(x: Tensor, axis: int, plan: _Resizing) -> Tensor:
    if factor := _whole_factor(plan):
        return arrays.repeat(x, factor, axis)
    return arrays.take(x, ops.iota(shape=(plan.size,)) * plan.old // plan.new, axis)


def _linear(x: Tensor, axis: int, plan: _Resizing, align_corners: bool) -> Tensor:
    pixels, last = ops.iota(shape=(plan.size,)), ops.size_of(x, axis) - 1
    if align_corners:
        places, unit = pixels * last, larger(plan.size - 1, 1)
    else:
        places, unit = ops.maximum((2 * pixels + 1) * plan.old - plan.new, 0), 2 * plan.new
    before = ops.minimum(places // unit, last)
    real = real_dtype(x.dtype)
    share = (as_type(places % unit, real) / as_type(unit, real)).reshape(
        plan.size, *[1] * (x.ndim - 1 - axis)
    )
    first, second = (arrays.take(x, i, axis) for i in (before, ops.minimum(before + 1, last)))
    return (1 - share) * first + share * second


def _convolved(x: Tensor, factors: Sequence[int]) -> Tensor:
    """Linear enlargement by even factors, as a depthwise transposed convolution with triangles.

    That writes the result once, and its gradient scatters nothing.
    """
    sizes, channels = ops.shape_of(x)[1:-1], x.shape[-1]
    triangles = [1 - abs((np.arange(2 * factor) + 0.5) / factor - 1) for factor in factors]
    taps = reduce(np.multiply.outer, triangles).astype(x.dtype)
    return ops.conv_transpose(
        arrays.pad(x, [(0, 0), *[(1, 1)] * len(sizes), (0, 0)], mode="edge"),
        np.repeat(taps[..., None, None], channels, axis=-1),
        starts=[factor + factor // 2 for factor in factors],
        sizes=[size * factor for size, factor in zip(sizes, factors, strict=True)],
        stride=factors,
        dilation=[1] * len(sizes),
        groups=channels,
    )
