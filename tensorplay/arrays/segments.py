"""Segment reductions: one result for all the rows that share a segment number."""

from __future__ import annotations

import numpy as np

from tensorplay.arrays.arguments import as_size
from tensorplay.arrays.indexing import integer_indices
from tensorplay.arrays.reductions import summable
from tensorplay.graph.aliases import ArrayLike, SizeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, holds_tensors

__all__ = ["segment_mean", "segment_sum"]


@builds_nodes
def segment_sum(
    data: ArrayLike, segment_ids: ArrayLike, num_segments: SizeLike | None = None
) -> Tensor:
    """For each segment, the sum of the rows that belong to it.

    Parameters
    ----------
    data
        The rows, along the leading axes.
    segment_ids
        The segment of each row, in any order. One outside [0, num_segments) is an error.
    num_segments
        How many segments there are. If the ids are an array, it is by default one more than the
        largest.

    Returns
    -------
    Tensor
        A row for each segment, which is zeros for an empty one.

    Examples
    --------
    >>> tp.segment_sum([1.0, 2.0, 4.0], [2, 0, 2]).eval()
    array([2., 0., 5.])
    """
    data, ids = summable(data, None), as_tensor(integer_indices(segment_ids))
    if num_segments is None:
        if holds_tensors(segment_ids):
            raise ArgumentError("give num_segments: a shape cannot depend on a tensor's values")
        num_segments = int(np.asarray(segment_ids).max()) + 1 if ids.size else 0
    count = as_size(num_segments)
    totals = ops.filled((count, *ops.shape_of(data)[ids.ndim :]), 0, data.dtype)
    return ops.scatter_add(totals, data, ops.check_indices(ids, count, what="segment", wrap=False))


@builds_nodes
def segment_mean(
    data: ArrayLike, segment_ids: ArrayLike, num_segments: SizeLike | None = None
) -> Tensor:
    """For each segment, the mean of the rows that belong to it.

    Parameters
    ----------
    data, segment_ids, num_segments
        As for `segment_sum`.

    Returns
    -------
    Tensor
        A row for each segment, which is NaN for an empty one. That NaN reaches no row's gradient.
    """
    totals = segment_sum(data, segment_ids, num_segments)
    ids, count = as_tensor(integer_indices(segment_ids)), ops.size_of(totals, 0)
    sizes = segment_sum(ops.filled(ops.shape_of(ids), 1, INT64), ids, count)
    sizes = ops.reshape(sizes, shape=(count, *(1,) * (totals.ndim - 1)))
    return totals / as_type(sizes, totals.dtype)
