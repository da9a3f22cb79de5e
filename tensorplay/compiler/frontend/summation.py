"""How a scatter adds up the updates that meet at one place."""

import math
from collections.abc import Callable
from enum import IntEnum

from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.ops.indexing import is_long_sum

# What it costs to find which updates share a place, as so many more elements in each one's row.
_COST_OF_SHARING = 8
# That is done by writing their numbers into the table, where float32 must hold them exactly.
_MOST_NUMBERED = 2**24


class Summation(IntEnum):
    """A plain loop, or Kahan's, with one of two homes for the rounding errors.

    Those two give the same bits. The second spares a large table from having a copy of its size.
    """

    PLAIN = 0
    ERRORS_BY_PLACE = 1
    ERRORS_BY_UPDATE = 2


def summation_for(scatter: Node, shape_of: Callable[[Tensor], tuple[int, ...]]) -> Summation:
    """The way for a "scatter_add" node whose inputs have these shapes."""
    x, updates, *indices = scatter.inputs
    table = shape_of(x)
    positions = shape_of(updates)[: updates.ndim - x.ndim + len(indices)]
    # Along an axis that an index counts through, as in a vmap, updates go to different places.
    apart = {
        axis
        for index in indices
        if index.node.op == "iota"
        for axis in range(-index.ndim, 0)
        if shape_of(index)[axis] != 1
    }
    meeting = math.prod(positions[axis] for axis in range(-len(positions), 0) if axis not in apart)
    if not is_long_sum(x.dtype, meeting):
        return Summation.PLAIN
    count, width = math.prod(positions), math.prod(table[len(indices) :])
    is_sparse = count <= _MOST_NUMBERED and count * (width + _COST_OF_SHARING) < math.prod(table)
    return Summation.ERRORS_BY_UPDATE if is_sparse else Summation.ERRORS_BY_PLACE
