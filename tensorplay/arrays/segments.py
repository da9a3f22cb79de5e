"""Reductions over groups of rows."""

from typing import Any

import numpy as np

from tensorplay.arrays.arguments import as_size
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import BOOL, INT64
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, holds_tensors


@builds_nodes
def segment_sum(data: Any, segment_ids: Any, num_segments: Any = None) -> Tensor:
    """For each segment, the sum of the rows of `data` that have its id, in any order.

    An id outside [0, num_segments) is an error. `num_segments` may be left out if the ids are an
    array.
    """
    data, ids = as_tensor(data), as_tensor(segment_ids)
    if num_segments is None and holds_tensors(segment_ids):
        raise ArgumentError(
            "give num_segments: the result's shape cannot depend on a tensor's values"
        )
    count = as_size(np.max(segment_ids, initial=-1) + 1 if num_segments is None else num_segments)
    data = as_type(data, INT64) if data.dtype == BOOL else data
    totals = ops.filled((count, *ops.shape_of(data)[ids.ndim :]), 0, data.dtype)
    return ops.scatter_add(totals, data, ops.check_indices(ids, count, what="segment", wrap=False))


@builds_nodes
def segment_mean(data: Any, segment_ids: Any, num_segments: Any = None) -> Tensor:
    """`segment_sum` over the number of rows in each segment. An empty one gives NaN."""
    totals = segment_sum(data, segment_ids, num_segments)
    ids, count = as_tensor(segment_ids), ops.size_of(totals, 0)
    sizes = segment_sum(ops.filled(ops.shape_of(ids), 1, INT64), ids, count)
    sizes = ops.reshape(sizes, shape=(count, *(1,) * (totals.ndim - 1)))
    return totals / as_type(sizes, totals.dtype)
