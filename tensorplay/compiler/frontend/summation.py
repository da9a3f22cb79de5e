"""How many of a scatter's updates may collide at one element, and so how it adds them."""

import math
from collections.abc import Callable
from enum import Enum, IntEnum
from typing import NamedTuple

from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.ops.indexing import is_long_sum, range_under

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


class Collisions(Enum):
    """Which of a scatter's updates may go to one place. Only a GPU's schedules need to know."""

    ANYWHERE = "anywhere"
    NONE = "none"
    # The updates are sorted by place. With many to a place, their sum must be compensated.
    ADJACENT = "adjacent"
    ADJACENT_AND_MANY = "adjacent and many"


class Counts(NamedTuple):
    """A scatter's sizes in one run."""

    # The rows of its table, and the elements of each.
    rows: int
    width: int
    # How many rows of updates it has, and at most how many of them go to one row.
    updates: int
    colliding: int


def counts_of(scatter: Node, shape_of: Callable[[Tensor], tuple[int, ...]]) -> Counts:
    """The counts of a scatter whose inputs have these shapes."""
    x, updates, *indices = scatter.inputs
    table = shape_of(x)
    positions = shape_of(updates)[: updates.ndim - x.ndim + len(indices)]
    # Updates cannot collide along an axis for which an index is a range, as in a vmap, unless the
    # range is too long and gets clamped.
    apart = {
        axis
        for index, size in zip(indices, table, strict=False)
        if (whole := range_under(index)) is not None and math.prod(shape_of(whole)) <= size
        for axis in range(-index.ndim, 0)
        if shape_of(index)[axis] != 1
    }
    colliding = (positions[axis] for axis in range(-len(positions), 0) if axis not in apart)
    shapes = table[: len(indices)], table[len(indices) :], positions, colliding
    return Counts(*map(math.prod, shapes))


def summation_for(scatter: Node, shape_of: Callable[[Tensor], tuple[int, ...]]) -> Summation:
    """The summation for a "scatter_add" node whose inputs have these shapes."""
    rows, width, count, colliding = counts_of(scatter, shape_of)
    if not is_long_sum(scatter.inputs[0].dtype, colliding):
        return Summation.PLAIN
    is_sparse = count <= _MOST_NUMBERED and count * (width + _COST_OF_COLLISIONS) < rows * width
    return Summation.ERRORS_BY_UPDATE if is_sparse else Summation.ERRORS_BY_PLACE
