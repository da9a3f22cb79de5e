"""Counting into bins. The results are differentiable in the weights."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import as_size, inexact, is_sequence, larger, required
from tensorplay.arrays.indexing import integer_indices
from tensorplay.arrays.manipulation import with_rank
from tensorplay.arrays.masks import fixed_size
from tensorplay.graph.aliases import ArrayLike, SizeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import BOOL, FLOAT64, INT64, Array, as_array, is_inexact
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import (
    as_tensor,
    as_type,
    as_widened,
    holds_tensors,
    promote_operands,
)
from tensorplay.registry.attributes import Size

__all__ = [
    "bincount", "digitize", "histogram", "histogram2d", "histogram_bin_edges", "histogramdd",
]  # fmt: skip

Range: TypeAlias = Sequence[ArrayLike] | Tensor | Array | None


def _totals(bins: Tensor, weights: Tensor | None, count: Size) -> Tensor:
    """The total in each of `count` bins. What has the number `count` is dropped."""
    if weights is None:
        terms = ops.filled(ops.shape_of(bins), 1, INT64)
    else:
        # The mask keeps a dropped NaN out of the gradient.
        terms = ops.where(bins < count, weights, as_type(0, weights.dtype))
    return ops.scatter_add(ops.filled((count + 1,), 0, terms.dtype), terms, bins)[:count]


@builds_nodes
def bincount(
    x: ArrayLike,
    /,
    weights: ArrayLike | None = None,
    minlength: SizeLike = 0,
    *,
    length: SizeLike | None = None,
) -> Tensor:
    """How often each of 0, 1, 2, ... occurs.

    Parameters
    ----------
    x
        A vector of integers, none negative.
    weights
        What each occurrence adds, in place of 1.
    minlength
        The least length of the result. A shape cannot depend on a tensor's values, so for a tensor
        this is the length, and an x that is not below it fails the run.
    length
        The length of the result. An x that is not below it is dropped.

    Returns
    -------
    Tensor
        int64 counts, or floating-point sums of the weights. It is differentiable in the weights
        alone.

    Examples
    --------
    >>> tp.bincount(tp.constant([0, 2, 2]), minlength=4).eval()
    array([1, 0, 2, 0])
    """
    values, least = as_tensor(x), as_size(minlength)
    values = as_type(values, INT64) if values.dtype == BOOL else as_tensor(integer_indices(x))
    if values.ndim != 1:
        raise ShapeError(f"expected a vector, not shape {values.shape}")
    bins = required(
        ops.as_index(values),
        (values >= 0) & (least >= 0),
        "no value, nor minlength, can be negative",
    )
    if length is not None:
        count = larger(fixed_size(length, "bincount"), least)
        bins = ops.minimum(bins, count)
    elif not holds_tensors(x):
        count = larger(int(np.max(as_array(x, INT64), initial=-1)) + 1, least)
    elif isinstance(least, int) and not least:
        raise ArgumentTypeError(
            "bincount would give a shape that depends on values; give the number of bins, "
            "as in tp.bincount(x, minlength=n)"
        )
    else:
        count = least
        message = "the value {} is not below minlength, which is {}; raise it, or give length="
        bins = ops.require(
            bins, bins < count, bins, as_tensor(count), error="index", message=message
        )
    if weights is not None:
        weights = ops.shaped_like(inexact(weights)[0], bins, "the weights")
    return _totals(bins, weights, count)


@builds_nodes
def digitize(x: ArrayLike, bins: ArrayLike, right: bool = False) -> Tensor:
    """The number of the bin that each value falls in.

    Parameters
    ----------
    x
        Real numbers.
    bins
        A vector of edges that ascend or descend.
    right
        Whether a bin includes its upper edge, and not its lower one.

    Returns
    -------
    Tensor
        How many edges each value has passed, in their order. It has no gradient.

    Examples
    --------
    >>> tp.digitize([-1, 5, 10], [0, 10]).eval()
    array([0, 1, 2])
    """
    x, edges = promote_operands([x, bins])
    if x.dtype.kind == "c" or edges.ndim != 1:
        raise ArgumentTypeError("expected real numbers, and a vector of edges")
    descends = arrays.any(edges[1:] < edges[:-1])
    edges = ops.where(descends, edges[::-1], edges)
    edges = required(edges, ~(edges[1:] < edges[:-1]), "the bins must ascend or descend")
    passed = arrays.searchsorted(edges, x, "left" if right else "right")
    return ops.where(descends, ops.size_of(edges, 0) - passed, passed)


def _is_count(bins: object) -> bool:
    if isinstance(bins, str):
        raise ArgumentTypeError(
            f"bins={bins!r} would give a shape that depends on values; "
            "give a number of bins, or their edges"
        )
    return not is_sequence(bins)


def _edges(x: Tensor, bins: object, bounds: Range) -> Tensor:
    if x.dtype.kind == "c":
        raise ArgumentTypeError(f"expected real numbers, not {x.dtype}")
    if not _is_count(bins):
        edges = as_widened(bins)
        if edges.ndim != 1:
            raise ShapeError(f"the edges must be a vector, not of shape {edges.shape}")
        return required(edges, edges[:-1] <= edges[1:], "the edges must ascend")
    (x,), count = inexact(x), as_size(bins)
    if bounds is None:
        is_empty = ops.size_of(x, 0) == 0
        low = ops.where(is_empty, 0, arrays.min(x, initial=np.inf))
        high = ops.where(is_empty, 1, arrays.max(x, initial=-np.inf))
    elif len(bounds) != 2:
        raise ArgumentError("a range must be (lowest, highest)")
    elif not holds_tensors(bounds) and isinstance(count, int) and count > 0:
        # As NumPy rounds them, which decides the bin of a value on an edge.
        return as_tensor(_known_edges(as_array(bounds, FLOAT64), count).astype(x.dtype))
    else:
        _, low, high = promote_operands([x, *bounds])
    low = required(low, ops.isfinite(low) & ops.isfinite(high) & (low <= high), _BAD_RANGE)
    low = required(low, count > 0, "there must be at least one bin")
    margin = as_type(low == high, low.dtype) / 2
    return arrays.linspace(low - margin, high + margin, count + 1)


_BAD_RANGE = "the range must be finite and ascend; without range=, it is that of the data"


def _known_edges(bounds: Array, count: int) -> Array:
    low, high = bounds
    if not (np.isfinite(bounds).all() and low <= high):
        raise ArgumentError(_BAD_RANGE)
    margin = 0.5 * (low == high)
    return np.linspace(low - margin, high + margin, count + 1)


def _bins_of(x: Tensor, edges: Tensor, are_even: bool) -> tuple[Tensor, Tensor]:
    """The bin of each value, and whether it is in any. The last bin includes its upper edge."""
    x, edges = promote_operands([x, edges])
    count, low, high = ops.size_of(edges, 0) - 1, edges[0], edges[-1]
    if are_even:
        scaled = (x - low) * (as_type(count, x.dtype) / (high - low))
        guess = ops.clip(as_type(scaled, INT64), 0, count - 1)
        # Rounding may put a value that is near an edge on the wrong side of it.
        bins = guess - (x < ops.gather(edges, guess)) + (x >= ops.gather(edges, guess + 1))
    else:
        bins = arrays.searchsorted(edges, x, "right") - 1
    return ops.minimum(bins, count - 1), (x >= low) & (x <= high) & (count > 0)


@builds_nodes
def histogram_bin_edges(
    a: ArrayLike, bins: ArrayLike = 10, range: Range = None, weights: ArrayLike | None = None
) -> Tensor:
    """The edges that `histogram` uses.

    Parameters
    ----------
    a, bins, range
        As for `histogram`.
    weights
        Without effect.

    Returns
    -------
    Tensor
        One more than there are bins. Equal bins are differentiable in `range`, or without it in the
        smallest and the largest of `a`, where ties share the gradient equally.
    """
    return _edges(arrays.ravel(a), bins, range)


@builds_nodes
def histogram(
    a: ArrayLike,
    bins: ArrayLike = 10,
    range: Range = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Tensor, Tensor]:
    """How many values fall in each bin. A bin includes its lower edge, and the last both.

    Parameters
    ----------
    a
        Real numbers, which are flattened.
    bins
        The number of equal bins, or a vector of edges.
    range
        (lowest, highest) for equal bins, by default that of `a`. Values outside are dropped.
    density
        Whether to scale the result so that its integral is 1.
    weights
        What each value adds, in place of 1. In the shape of `a`.

    Returns
    -------
    tuple of Tensor
        The total of each bin, and the edges. The totals are differentiable in the weights, and a
        value's bin counts as a constant. A density is also differentiable in the edges, and so in
        the data that they are computed from.

    Examples
    --------
    >>> tp.Session().run(tp.histogram([0.1, 0.2, 1.0], bins=2, range=(0, 1)))
    (array([2, 1]), array([0. , 0.5, 1. ]))
    """
    a = as_tensor(a)
    x = arrays.ravel(a)
    terms = (
        None
        if weights is None
        else arrays.ravel(ops.shaped_like(as_tensor(weights), a, "the weights"))
    )
    edges = _edges(x, bins, range)
    (numbers, is_inside), count = _bins_of(x, edges, _is_count(bins)), ops.size_of(edges, 0) - 1
    totals = _totals(ops.where(is_inside, numbers, count), terms, count)
    if density:
        (widths,) = inexact(arrays.diff(edges))
        totals = totals if is_inexact(totals.dtype) else as_type(totals, widths.dtype)
        totals = totals / widths / arrays.sum(totals)
    return totals, edges


@builds_nodes
def histogramdd(
    sample: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[Range] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Tensor, list[Tensor]]:
    """A histogram of points in several dimensions.

    Parameters
    ----------
    sample
        A matrix with a row for each point, or a list with a vector for each coordinate.
    bins
        One number of bins, or for each dimension a number or a vector of edges.
    range
        For each dimension, (lowest, highest) or None.
    density, weights
        As for `histogram`.

    Returns
    -------
    tuple
        The floating-point total of each cell, and a list of the edges along each dimension. The
        totals are differentiable in the weights, and a value's bin counts as a constant.
    """
    points = as_tensor(sample)
    if points.ndim not in (1, 2):
        raise ShapeError(f"expected a vector or a matrix of points, not shape {points.shape}")
    rows = points if isinstance(sample, list | tuple) else points.T
    coordinates = list(with_rank(inexact(rows)[0], 2))
    choices: list[object] = [bins] * len(coordinates)
    if isinstance(bins, Iterable) and not _is_count(bins):
        choices = list(bins)
    ranges = [None] * len(coordinates) if range is None else range
    if not len(coordinates) == len(choices) == len(ranges):
        raise ShapeError(f"expected bins and a range for each of {len(coordinates)} dimensions")
    edges = list(map(_edges, coordinates, choices, ranges))
    shape = [ops.size_of(each, 0) - 1 for each in edges]
    cell, is_inside, volume = as_tensor(0), as_tensor(True), as_type(1, coordinates[0].dtype)
    for x, choice, along, count in zip(coordinates, choices, edges, shape, strict=True):
        numbers, is_within = _bins_of(x, along, _is_count(choice))
        cell, is_inside = cell * count + numbers, is_inside & is_within
        volume = volume[..., None] * as_type(arrays.diff(along), volume.dtype)
    terms = None if weights is None else ops.shaped_like(inexact(weights)[0], cell, "the weights")
    cells = ops.product(shape)
    totals = ops.reshape(_totals(ops.where(is_inside, cell, cells), terms, cells), shape=shape)
    totals = as_type(totals, volume.dtype) if terms is None else totals
    return totals / volume / arrays.sum(totals) if density else totals, edges


@builds_nodes
def histogram2d(
    x: ArrayLike,
    y: ArrayLike,
    bins: ArrayLike = 10,
    range: Sequence[Range] | None = None,
    density: bool | None = None,
    weights: ArrayLike | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    """A histogram of points in the plane.

    Parameters
    ----------
    x, y
        Vectors of the coordinates.
    bins
        A number of bins or a vector of edges for both dimensions, or a pair with one for each.
    range, density, weights
        As for `histogramdd`.

    Returns
    -------
    tuple of Tensor
        The totals, with x along the first axis; the edges in x; and those in y. The totals are
        differentiable in the weights, and a value's bin counts as a constant.
    """
    is_pair = (
        len(bins) == 2 if isinstance(bins, list | tuple) else getattr(bins, "shape", ())[:1] == (2,)
    )
    both = bins if is_pair else [bins] * 2
    totals, (x_edges, y_edges) = histogramdd([x, y], both, range, density, weights)
    return totals, x_edges, y_edges
