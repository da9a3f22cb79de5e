"""Choosing whether a scatter compensates its sums, where many updates collide at one element."""

import math
from collections.abc import Callable
from enum import IntEnum

from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.ops.indexing import is_long_sum, is_range

# Finding which updates collide costs about as much as this many more elements in each update.
_COST_OF_COLLISIONS = 8
# The search writes the updates' numbers into the table, where float32 must hold them exactly.
_MOST_NUMBERED = 2**24


class Summation(IntEnum):
    """A plain sum, or Kahan's compensated sum, which needs memory for its rounding errors.

    That memory has the shape of the table (the scatter's operand) or of the updates. Both give the
    same bits, and the second is for a large table that gets few updates.
    """

    PLAIN = 0
    ERRORS_BY_PLACE = 1
    ERRORS_BY_UPDATE = 2


def summation_for(scatter: Node, shape_of: Callable[[Tensor], tuple[int, ...]]) -> Summation:
    """The summation for a "scatter_add" node whose inputs have these shapes."""
    x, updates, *indices = scatter.inputs
    table = shape_of(x)
    positions = shape_of(updates)[: updates.ndim - x.ndim + len(indices)]
    # Updates cannot collide along an axis for which an index is a range, as in a vmap.
    apart = {
        axis
        for index in indices
        if is_range(index)
        for axis in range(-index.ndim, 0)
        if shape_of(index)[axis] != 1
    }
    colliding = math.prod(
        positions[axis] for axis in range(-len(positions), 0) if axis not in apart
    )
    if not is_long_sum(x.dtype, colliding):
        return Summation.PLAIN
    count, width = math.prod(positions), math.prod(table[len(indices) :])
    is_sparse = count <= _MOST_NUMBERED and count * (width + _COST_OF_COLLISIONS) < math.prod(table)
    return Summation.ERRORS_BY_UPDATE if is_sparse else Summation.ERRORS_BY_PLACE
