"""Borders around a tensor."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorplay.arrays import reductions
from tensorplay.arrays.arguments import (
    as_sizes,
    converted,
    inexact,
    is_sequence,
    larger,
    one_of,
)
from tensorplay.arrays.indexing import take
from tensorplay.arrays.manipulation import between
from tensorplay.arrays.sorting import sort
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import is_inexact, real_dtype
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened
from tensorplay.registry.attributes import Size

__all__ = ["pad"]


def _median(x: Tensor, axis: int, keepdims: bool) -> Tensor:
    size = ops.size_of(x, axis)
    middle = between(sort(x, axis), axis, (size - 1) // 2, size // 2 + 1)
    result = reductions.mean(middle, axis, keepdims=keepdims)
    return ops.where(reductions.any(ops.isnan(x), axis, keepdims=keepdims), float("nan"), result)


_STATISTICS: dict[str, Callable[..., Tensor]] = {
    "maximum": reductions.max,
    "minimum": reductions.min,
    "mean": reductions.mean,
    "median": _median,
}
_COPYING = ("edge", "reflect", "symmetric", "wrap")


@builds_nodes
def pad(
    x: ArrayLike,
    pad_width: ArrayLike | Mapping[int, ArrayLike],
    mode: str = "constant",
    *,
    constant_values: ArrayLike = 0,
    stat_length: ArrayLike | None = None,
    end_values: ArrayLike = 0,
    reflect_type: str = "even",
) -> Tensor:
    """x with borders.

    Parameters
    ----------
    x
        A tensor or an array.
    pad_width
        One number, (before, after), or such a pair for each axis; or a dict from axes to widths.
    mode
        "constant" or "empty"; x's own elements, by "edge", "reflect", "symmetric" or "wrap"; their
        "maximum", "minimum", "mean" or "median"; or "linear_ramp".
    constant_values, stat_length, end_values
        The constants; how many elements at an end go into its statistic, by default all; and where
        the ramps end. Each is a number or pairs, as `pad_width` is.
    reflect_type
        "odd" also mirrors the values of "reflect" and "symmetric", about the one at the edge.

    Returns
    -------
    Tensor
        Of x's type. A border's gradient goes to the elements or the constants that it is made of.
        Ties for a "maximum" or a "minimum" share it equally.

    Examples
    --------
    >>> tp.pad([1, 2, 3], (2, 1), mode="reflect").eval()
    array([3, 2, 1, 2, 3, 2])
    """
    if mode not in ("constant", "empty", "linear_ramp", *_COPYING, *_STATISTICS):
        raise ArgumentError(f"unknown mode {mode!r}; see help(tp.pad)")
    one_of(reflect_type, ("even", "odd"), "reflect_type")
    computes = mode in ("linear_ramp", *_STATISTICS) or reflect_type == "odd"
    x = as_widened(x) if computes else as_tensor(x)
    if isinstance(pad_width, Mapping):
        by_axis = {as_axis(axis, x.ndim): _pairs(width, 1)[0] for axis, width in pad_width.items()}
        pad_width = [by_axis.get(axis, (0, 0)) for axis in range(x.ndim)]
    option = end_values if mode == "linear_ramp" else constant_values
    options = _pairs(stat_length if mode in _STATISTICS else option, x.ndim)
    for axis, (widths, pair) in enumerate(zip(_pairs(pad_width, x.ndim), options, strict=True)):
        before, after = as_sizes(widths)
        if any(isinstance(width, int) and width < 0 for width in (before, after)):
            raise ArgumentError(f"a width cannot be negative, as in {widths}")
        if all(isinstance(width, int) and width == 0 for width in (before, after)):
            continue
        if mode in _COPYING:
            x = _with_copies(x, axis, before, after, mode, is_odd=reflect_type == "odd")
        elif mode == "linear_ramp":
            x = _with_ramps(x, axis, before, after, *pair)
        else:
            values = _statistics(x, axis, mode, *pair) if mode in _STATISTICS else pair
            x = _with_values(x, axis, before, after, *values)
    return x


def _with_values(
    x: Tensor, axis: int, before: Size, after: Size, first: ArrayLike, last: ArrayLike
) -> Tensor:
    size = ops.size_of(x, axis)
    x = ops.pad_along(x, axis, before, before + size + after)
    if all(isinstance(value, int) and value == 0 for value in (first, last)):
        return x
    positions = ops.positions_along(x, axis) - before
    x = ops.where(positions < 0, converted(first, x.dtype), x)
    return ops.where(positions >= size, converted(last, x.dtype), x)


def _statistics(
    x: Tensor, axis: int, mode: str, first: Size | None, last: Size | None
) -> list[Tensor]:
    ends = between(x, axis, None, first), between(ops.flip(x, axis=(axis,)), axis, None, last)
    found = [_STATISTICS[mode](end, axis, keepdims=True) for end in ends]
    is_rounded = is_inexact(found[0].dtype) and not is_inexact(x.dtype)
    return [as_type(ops.round(y) if is_rounded else y, x.dtype) for y in found]


def _with_ramps(
    x: Tensor, axis: int, before: Size, after: Size, first: ArrayLike, last: ArrayLike
) -> Tensor:
    def ramp(edge: Tensor, end: ArrayLike, width: Size) -> Tensor:
        """From the outer end up to the edge."""
        edge, end = inexact(edge, converted(end, x.dtype))
        steps, real = ops.iota(shape=(width, *(1,) * (x.ndim - 1 - axis))), real_dtype(edge.dtype)
        values = end + as_type(steps, real) * ((edge - end) / as_type(larger(width, 1), real))
        return values if is_inexact(x.dtype) else as_type(ops.floor(values), x.dtype)

    rising = ramp(between(x, axis, None, 1), first, before)
    falling = ops.flip(ramp(between(x, axis, -1, None), last, after), axis=(axis,))
    return ops.concat(rising, x, falling, axis=axis)


def _with_copies(
    x: Tensor, axis: int, before: Size, after: Size, mode: str, is_odd: bool
) -> Tensor:
    length = ops.size_of(x, axis)
    positions, size = ops.iota(shape=(before + length + after,)) - before, larger(length, 1)
    if mode == "edge":
        return take(x, ops.clip(positions, 0, size - 1), axis)
    if mode == "wrap":
        return take(x, positions % size, axis)
    # A mirror lies on the edge's element, or just beyond it.
    beyond = int(mode == "symmetric")
    period = 2 * (size - 1 + beyond)
    phase = positions % larger(period, 1)
    copies = take(x, ops.where(phase < size, phase, period - beyond - phase), axis)
    if not is_odd:
        return copies
    # Each period then lies higher than the one before it, by twice the rise from end to end.
    first, last = between(x, axis, None, 1), between(x, axis, -1, None)
    positions = ops.positions_along(copies, axis) - before
    turns, phase = divmod(positions, larger(period, 1))
    copies = ops.where(phase < size, copies, 2 * last - copies)
    return ops.where(turns == 0, copies, copies + as_type(2 * turns, x.dtype) * (last - first))


def _pairs(setting: Any, rank: int) -> list[Sequence[Any]]:
    """A number, a pair, or pairs, as a pair for each axis."""

    def entries(value: Any) -> list[Any] | None:
        return list(value) if is_sequence(value) else None

    outer = entries(setting) or [setting]
    rows = [entries(row) for row in outer]
    pairs = [outer] if rows[0] is None else [row or [] for row in rows]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise ShapeError(f"expected a number, (before, after), or {rank} such pairs")
    return [(pair * 2)[:2] for pair in (pairs * rank)[:rank]]
