"""Poisson counts, and choices among given items."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import as_size, as_sizes, converted, required
from tensorplay.graph.aliases import ArrayLike, DTypeLike, ShapeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT64, INT64, as_array, as_dtype
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.shapes import as_axis, may_be_equal
from tensorplay.graph.tensor import Tensor
from tensorplay.random.basic import integers, permutation
from tensorplay.random.gamma_draws import until_accepted
from tensorplay.random.streams import (
    as_parameter,
    draw_shape,
    exponentials,
    new_bits,
    refuse_shape,
    tail_chances,
    to_unit,
    type_of_draws,
)
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, holds_tensors
from tensorplay.registry.attributes import Size
from tensorplay.special.stirling import saddle_poisson, stirling_start

# The rejection method holds from this rate on.
_FEW_ARRIVALS = 10
# Below that rate, a larger count than this has a chance of under 2**-55.
_MOST_ARRIVALS = 47
# A count must fit in int64.
_LARGEST_RATE = 1e18
# Above this, float32 no longer holds every whole number.
_LARGEST_SINGLE = 2**24
_EMPTY = "there must be at least one item to pick from"


@builds_nodes
def poisson(lam: ArrayLike = 1, shape: ShapeLike | None = None, dtype: DTypeLike = INT64) -> Tensor:
    """Counts from Poisson's distribution.

    Parameters
    ----------
    lam
        Their mean, from 0 to 1e18.
    shape
        That of the result, to which lam broadcasts. By default it is lam's.
    dtype
        The type of the counts. One that does not fit it fails the run.

    Returns
    -------
    Tensor
        The counts. They have no gradient, since they are whole.
    """
    refuse_shape(lam, "lam")
    is_huge = not holds_tensors(lam) and np.any(as_array(lam, FLOAT64) > _LARGEST_SINGLE)
    rate = ops.stop_gradient(converted(lam, FLOAT64 if is_huge else type_of_draws(None, lam)))
    rate = required(rate, (rate >= 0) & (rate <= _LARGEST_RATE), "lam must lie in [0, 1e18]")
    sizes = draw_shape(shape, rate)
    rate = as_parameter(rate, sizes, rate.dtype)
    is_few = rate < _FEW_ARRIVALS
    few = _by_inversion(ops.where(is_few, rate, 0), sizes)
    return converted(ops.where(is_few, few, _by_rejection(rate, sizes)), as_dtype(dtype))


@builds_nodes
def choice(
    a: ArrayLike,
    shape: ShapeLike | None = None,
    replace: bool = True,
    p: ArrayLike | None = None,
    axis: int = 0,
) -> Tensor:
    """Items of an array, picked at random.

    Parameters
    ----------
    a
        The items; or an integer n, for the numbers below it.
    shape
        How many to pick, and in what arrangement. By default, one.
    replace
        Whether an item may be picked again.
    p
        A weight for each item, to which its chance is proportional. By default they are equal.
    axis
        The axis of `a` along which the items lie.

    Returns
    -------
    Tensor
        With `shape` in the place of that axis. An item's gradient is the sum over its picks, and p
        gets none.
    """
    items, sizes = as_tensor(a), () if shape is None else as_sizes(shape)
    count = ops.size_of(items, as_axis(axis, items.ndim)) if items.ndim else as_size(a)
    weights = None if p is None else _weights(p, count)
    if not replace:
        picks = _without_replacement(count, sizes, weights)
    elif weights is None:
        picks = integers(required(as_tensor(count), as_tensor(count > 0), _EMPTY), shape=sizes)
    else:
        # In whole numbers the running sum is exact, and a small weight is not lost in it.
        ends = arrays.cumsum(as_type(weights / arrays.sum(weights) * 2.0**62, INT64))
        picks = arrays.searchsorted(ends, integers(ends[-1], shape=sizes), side="right")
    return arrays.take(items, picks, axis=axis) if items.ndim else picks


def _by_inversion(rate: Tensor, sizes: Sequence[Size]) -> Tensor:
    """The quantile at a uniform draw, where the rate is below `_FEW_ARRIVALS`.

    Each half of the distribution is summed from its own end, so rare counts keep their chances.
    """
    masses = [ops.exp(-rate)]
    for k in range(1, _MOST_ARRIVALS + 1):
        # A mass that no draw can resolve becomes 0, since subnormal numbers are slow.
        masses.append(ops.where(masses[-1] < 2.0**-70, 0, masses[-1]) * (rate * (1 / k)))
    is_upper, tail = tail_chances(sizes, rate.dtype)
    below = [as_type(total <= tail, rate.dtype) for total in accumulate(masses[:_FEW_ARRIVALS])]
    above = [as_type(total > tail, rate.dtype) for total in accumulate(reversed(masses[1:]))]
    return as_type(ops.where(is_upper, arrays.add_n(above), arrays.add_n(below)), INT64)


def _by_rejection(rate: Tensor, sizes: Sequence[Size]) -> Tensor:
    """Hörmann's transformed rejection (1993), where the rate is at least `_FEW_ARRIVALS`.

    A candidate is an offset from the rate's whole part, which keeps a huge count's last digits.
    """
    whole = ops.floor(rate)
    b = 0.931 + 2.53 * ops.sqrt(rate)
    a, area = 0.02483 * b - 0.059, 1.1239 + 1.1328 / (b - 3.4)

    def attempt() -> tuple[Tensor, Tensor]:
        u = to_unit(new_bits(sizes), rate.dtype) - 0.5
        margin = 0.5 - ops.abs(u)
        offset = ops.floor((2 * a / margin + b) * u + ((rate - whole) + 0.43))
        k = whole + offset
        log_mass = ops.where(
            k < stirling_start(k),
            k * ops.log(rate) - rate - ops.gammaln(ops.abs(k) + 1),
            saddle_poisson(k, rate, (rate - whole) - offset),
        )
        log_height = ops.log(area / (a / margin**2 + b)) - exponentials(sizes, rate.dtype)
        is_rejected = (k < 0) | (log_height > log_mass)
        return offset, is_rejected & (rate >= _FEW_ARRIVALS) & (rate <= _LARGEST_RATE)

    offsets = until_accepted(attempt, ops.filled(tuple(sizes), 0, rate.dtype))
    counts = as_type(whole, INT64) + as_type(offsets, INT64)
    if rate.dtype == FLOAT64:
        return counts
    # At a huge rate, float32 offsets skip whole numbers. A jitter fills those in, and is too
    # narrow to change the variance in that precision.
    jitter = (to_unit(new_bits(sizes), rate.dtype) - 0.5) * b * 2.0**-14
    return counts + as_type(ops.round(jitter), INT64)


def _weights(p: ArrayLike, count: Size) -> Tensor:
    """Checked, and scaled so that their sum is in range."""
    weights = ops.stop_gradient(converted(p, type_of_draws(None, p)))
    known = count if isinstance(count, int) else None
    if weights.ndim != 1 or not may_be_equal(weights.shape[0], known):
        raise ShapeError(f"p needs a weight for each item, and has the shape {weights.shape}")
    largest = arrays.max(weights)
    holds = (weights >= 0) & (largest > 0) & (largest < math.inf)
    weights = required(weights, holds, "p must be finite, not negative, and not all 0")
    is_whole = as_tensor(ops.size_of(weights, 0) == count)
    return required(weights / largest, is_whole, "p needs a weight for each item")


def _without_replacement(count: Size, sizes: Sequence[Size], weights: Tensor | None) -> Tensor:
    """With weights, the items whose waiting times at those rates end first."""
    wanted = ops.product(sizes)
    if weights is None:
        order, available = permutation(count), count
    else:
        order = arrays.argsort(ops.log(exponentials([count], weights.dtype)) - ops.log(weights))
        available = arrays.count_nonzero(weights)
    message = "without replacement, no more can be picked than there are items with a chance"
    order = required(order, as_tensor(available >= wanted), message)
    return ops.gather(order, ops.iota(shape=tuple(sizes)))
