"""Medians and quantiles. Each selects or sorts, and then reads only the elements that it needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeAlias

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import converted, inexact, one_of, required
from tensorplay.arrays.masks import never_empty
from tensorplay.graph.aliases import ArrayLike, Axes
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT64, INT64, Array, as_array, is_inexact
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.shapes import as_axes
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, holds_tensors, promote_operands
from tensorplay.registry.attributes import Size
from tensorplay.registry.promotion import to_real_float_type
from tensorplay.routines.ordering import is_selected_from, position_of_rank
from tensorplay.routines.statistics import weights_for

__all__ = ["median", "nanmedian", "nanpercentile", "nanquantile", "percentile", "quantile"]

# Ranks are worked out by NumPy where all is known, in float64 on any device, and else in the graph.
# The same code does both, since NumPy's functions take tensors.
_Numbers: TypeAlias = Tensor | Array

# Hyndman and Fan's continuous definitions, by their plotting parameters alpha and beta.
_CONTINUOUS = {
    "interpolated_inverted_cdf": (0, 1),
    "hazen": (1 / 2, 1 / 2),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
}
# The rank, counted from 0, of the quantile q of n elements. These methods give one of the elements.
_CHOOSING: dict[str, Callable[[_Numbers, _Numbers], _Numbers]] = {
    "lower": lambda n, q: np.floor((n - 1) * q),
    "higher": lambda n, q: np.ceil((n - 1) * q),
    "nearest": lambda n, q: np.rint((n - 1) * q),
    "inverted_cdf": lambda n, q: np.ceil(n * q) - 1,
    "closest_observation": lambda n, q: np.rint(n * q) - 1,
}
# These may fall between two.
_INTERPOLATING: dict[str, Callable[[_Numbers, _Numbers], _Numbers]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: (np.floor((n - 1) * q) + np.ceil((n - 1) * q)) / 2,
    "averaged_inverted_cdf": lambda n, q: (np.ceil(n * q) - 1 + np.floor(n * q)) / 2,
}


def _rank(method: str, n: _Numbers, q: _Numbers) -> _Numbers:
    if method not in _CONTINUOUS:
        return (_CHOOSING | _INTERPOLATING)[method](n, q)
    alpha, beta = _CONTINUOUS[method]
    return n * q + (alpha + q * (1 - alpha - beta)) - 1


def _as_lines(x: Tensor, axes: Sequence[int]) -> Tensor:
    """x with these axes as one, which is the last."""
    sizes = ops.shape_of(x)
    others = [size for axis, size in enumerate(sizes) if axis not in axes]
    length = ops.product([sizes[axis] for axis in axes])
    return ops.reshape(arrays.moveaxis(x, axes, range(-len(axes), 0)), shape=(*others, length))


class _Sorted:
    """The lines of a tensor along some axes, and their order."""

    def __init__(self, x: Tensor, axis: Axes, skips_nan: bool) -> None:
        self.axes, self.rank = as_axes(axis, x.ndim), x.ndim
        self.lines = _as_lines(x, self.axes)
        self.skips_nan = skips_nan and is_inexact(x.dtype)
        # How many elements of each line count. NaN sorts last, so those are the first.
        self.count = ops.size_of(self.lines, -1)
        if self.skips_nan:
            self.count = arrays.sum(~ops.isnan(self.lines), -1)

    @cached_property
    def order(self) -> Tensor:
        """The positions that sort each line."""
        return ops.argsort(self.lines)

    def at(self, rank: Size) -> Tensor:
        """The element of each line that has this rank, or the nearest that there is."""
        last = self.lines.ndim - 1
        rows = [ops.positions_along(self.lines, axis)[..., 0] for axis in range(last)]
        rank = ops.maximum(ops.minimum(rank, self.count - 1), 0)
        # One sort serves several levels, which have axes of their own.
        if rank.ndim <= last and is_selected_from(self.lines):
            position = position_of_rank(self.lines, rank)
        else:
            position = ops.gather(never_empty(self.order, last), *rows, rank)
        return ops.gather(never_empty(self.lines, last), *rows, position)

    def finished(self, result: Tensor, keepdims: bool) -> Tensor:
        """The result, but NaN for a line that is empty or that has a NaN which counts."""
        if is_inexact(result.dtype):
            is_undefined = self.count == 0
            if not self.skips_nan:
                is_undefined |= arrays.any(ops.isnan(self.lines), -1)
            result = ops.where(is_undefined, np.nan, result)
        else:
            result = required(result, self.count > 0, "there are no elements to choose from")
        kept = [axis - self.rank for axis in self.axes]
        return arrays.expand_dims(result, kept) if keepdims else result


def _median(a: ArrayLike, axis: Axes, keepdims: bool, skips_nan: bool) -> Tensor:
    data = _Sorted(as_tensor(a), axis, skips_nan)
    low, high = inexact(data.at((data.count - 1) // 2), data.at(data.count // 2))
    total = low + high
    return data.finished(ops.where(ops.isinf(total), low / 2 + high / 2, total / 2), keepdims)


def _between_neighbours(low: Tensor, high: Tensor, weight: Tensor) -> Tensor:
    """Exactly one of the two at a weight of 0 or 1, even if the other is infinite."""
    gap = high - low
    line = ops.where(weight < 0.5, low + gap * weight, high - gap * (1 - weight))
    mixed = ops.where(weight == 1, high, low * (1 - weight) + high * weight)
    return ops.where(ops.isfinite(gap), line, ops.where(weight == 0, low, mixed))


def _weighted_rank(data: _Sorted, weights: Tensor, q: Tensor) -> Tensor:
    """The first rank at which the share of the weight so far reaches q, and is not 0."""
    message = "the weights must be finite, none negative, and not all 0"
    weights = required(weights, ops.isfinite(weights) & (weights >= 0), message)
    if data.skips_nan:
        weights = ops.where(ops.isnan(data.lines), 0, weights)
    totals = arrays.cumsum(arrays.take_along_axis(weights, data.order), -1)
    totals = required(totals, (arrays.sum(weights, -1) > 0) | (data.count == 0), message)
    shares = totals / totals[..., -1:]
    return arrays.sum((shares < as_type(q, shares.dtype)[..., None]) | (shares == 0), -1)


def _levels(q: ArrayLike, whole: int) -> _Numbers:
    """q as shares of 1, checked."""
    message = f"q must lie between 0 and {whole}"
    if holds_tensors(q):
        (levels,) = promote_operands(inexact(q), to_real_float_type)
        return required(levels, (levels >= 0) & (levels <= whole), message) / whole
    known = as_array(q, FLOAT64)
    if not np.all((known >= 0) & (known <= whole)):
        raise ArgumentError(message)
    return np.asarray(known / whole)


def _quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes,
    method: str,
    keepdims: bool,
    weights: ArrayLike | None,
    *,
    whole: int,
    skips_nan: bool,
) -> Tensor:
    one_of(method, [*_INTERPOLATING, *_CHOOSING, *_CONTINUOUS], "method")
    a, levels = as_tensor(a), _levels(q, whole)
    if a.dtype.kind == "c":
        raise ArgumentTypeError(f"expected real numbers, not {a.dtype}")
    data = _Sorted(a, axis, skips_nan)
    levels = levels[(..., *[None] * (data.lines.ndim - 1))]
    dtype = inexact(a, levels if isinstance(levels, Tensor) else 0.0)[0].dtype
    if weights is not None:
        if method != "inverted_cdf":
            raise ArgumentError("weights need method='inverted_cdf'")
        lines = _as_lines(
            arrays.broadcast_to(weights_for(a, weights, axis), ops.shape_of(a)), data.axes
        )
        rank = _weighted_rank(data, inexact(lines, as_type(0, dtype))[0], converted(levels, dtype))
        return data.finished(data.at(rank), keepdims)
    n: _Numbers
    if isinstance(data.count, int) and not isinstance(levels, Tensor):
        n = np.asarray(data.count, FLOAT64)
    else:
        n, levels = as_type(data.count, dtype), converted(levels, dtype)
    exact = _rank(method, n, levels)
    if method in _CHOOSING:
        return data.finished(data.at(arrays.astype(exact, INT64)), keepdims)
    # The last element is the end of the last piece, whose slope it then has.
    start = np.maximum(np.minimum(np.floor(exact), n - 2), 0)
    weight, rank = (
        converted(np.clip(exact - start, 0, 1), dtype),
        converted(np.astype(start, INT64), INT64),
    )
    low, high = as_type(data.at(rank), dtype), as_type(data.at(rank + 1), dtype)
    return data.finished(_between_neighbours(low, high, weight), keepdims)


@builds_nodes
def median(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The middle element, or the mean of the middle two.

    Parameters
    ----------
    a
        Numbers.
    axis
        The axes to reduce, by default all.
    keepdims
        Whether they stay, with size 1.

    Returns
    -------
    Tensor
        NaN, with gradient 0, for a slice that has one or is empty. The gradient goes to the one or
        two elements that are read. Equal elements rank in their order.
    """
    return _median(a, axis, keepdims, skips_nan=False)


@builds_nodes
def nanmedian(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The median of the elements that are not NaN.

    Parameters
    ----------
    a, axis, keepdims
        As for `median`.

    Returns
    -------
    Tensor
        NaN where all are. The gradient goes to the one or two elements that are read, and a NaN
        gets none.
    """
    return _median(a, axis, keepdims, skips_nan=True)


@builds_nodes
def quantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: ArrayLike | None = None,
) -> Tensor:
    """The value that a share q of the elements lie below.

    Parameters
    ----------
    a
        Real numbers.
    q
        One share or several, between 0 and 1.
    axis
        The axes to reduce, by default all.
    method
        Any of the thirteen that `numpy.quantile` has.
    keepdims
        Whether the reduced axes stay, with size 1.
    weights
        For the method "inverted_cdf", as for `average`.

    Returns
    -------
    Tensor
        With the axes of q first. NaN, with gradient 0, for a slice that has one or is empty. The
        gradient goes to the one or two elements that are read. Equal elements rank in their order.
        At a kink the slope in q is that to its right, and at the last element that to its left. A
        method that is piecewise constant in q, such as "lower" or "midpoint", gives q no gradient,
        and the weights never get one.

    Examples
    --------
    >>> tp.quantile([0, 10, 20, 30], [0.5, 0.9]).eval()
    array([15., 27.])
    """
    return _quantile(a, q, axis, method, keepdims, weights, whole=1, skips_nan=False)


@builds_nodes
def percentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: ArrayLike | None = None,
) -> Tensor:
    """The value that q per cent of the elements lie below.

    Parameters
    ----------
    a, q, axis, method, keepdims, weights
        As for `quantile`, but q is between 0 and 100.

    Returns
    -------
    Tensor
        With the axes of q first. Its gradient follows the conventions of `quantile`.
    """
    return _quantile(a, q, axis, method, keepdims, weights, whole=100, skips_nan=False)


@builds_nodes
def nanquantile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: ArrayLike | None = None,
) -> Tensor:
    """A quantile of the elements that are not NaN.

    Parameters
    ----------
    a, q, axis, method, keepdims, weights
        As for `quantile`.

    Returns
    -------
    Tensor
        With the axes of q first. NaN where all are. Its gradient follows the conventions of
        `quantile`, and a NaN gets none.
    """
    return _quantile(a, q, axis, method, keepdims, weights, whole=1, skips_nan=True)


@builds_nodes
def nanpercentile(
    a: ArrayLike,
    q: ArrayLike,
    axis: Axes = None,
    *,
    method: str = "linear",
    keepdims: bool = False,
    weights: ArrayLike | None = None,
) -> Tensor:
    """A percentile of the elements that are not NaN.

    Parameters
    ----------
    a, q, axis, method, keepdims, weights
        As for `percentile`.

    Returns
    -------
    Tensor
        With the axes of q first. NaN where all are. Its gradient follows the conventions of
        `quantile`, and a NaN gets none.
    """
    return _quantile(a, q, axis, method, keepdims, weights, whole=100, skips_nan=True)
