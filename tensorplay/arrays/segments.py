"""Segment reductions: one result for all the rows that share a segment number."""

from typing import Any

import numpy as np

from tensorplay.arrays.arguments import as_size
from tensorplay.arrays.indexing import integer_indices
from tensorplay.arrays.reductions import summable
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, holds_tensors

__all__ = ["segment_mean", "segment_sum"]


@builds_nodes
def segment_sum(data: Any, segment_ids: Any, num_segments: Any = None) -> Tensor:
    """For each segment, the sum of the rows of `data` that have its id, in any order.

    An id outside [0, num_segments) is an error. `num_segments` may be left out if the ids are an
    array.
    """
    data, ids = summable(data, None), as_tensor(integer_indices(segment_ids))
    if num_segments is None:
        if holds_tensors(segment_ids):
            raise ArgumentError("give num_segments: a shape cannot depend on a tensor's values")
        num_segments = int(np.max(segment_ids)) + 1 if ids.size else 0
    count = as_size(num_segments)
    totals = ops.filled((count, *ops.shape_of(data)[ids.ndim :]), 0, data.dtype)
    return ops.scatter_add(totals, data, ops.check_indices(ids, count, what="segment", wrap=False))


@builds_nodes
def segment_mean(data: Any, segment_ids: Any, num_segments: Any = None) -> Tensor:
    """`segment_sum` over the number of rows in each segment. An empty one gives NaN."""
    totals = segment_sum(data, segment_ids, num_segments)
    ids, count = as_tensor(integer_indices(segment_ids)), ops.size_of(totals, 0)
    sizes = segment_sum(ops.filled(ops.shape_of(ids), 1, INT64), ids, count)
    sizes = ops.reshape(sizes, shape=(count, *(1,) * (totals.ndim - 1)))
    return totals / as_type(sizes, totals.dtype)
