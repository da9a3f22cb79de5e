"""What is known of a tensor before any run: an array of set names, and perhaps its value.

An axis of unknown size has a single name, which stands for all its positions.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tensorplay.graph.dtypes import Array, is_inexact
from tensorplay.graph.shapes import is_known
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.sparse.sets import FIRST_SET, FIXED, ZERO, Sets


class Facts(NamedTuple):
    """What is known of one tensor before any run."""

    # The name of the set of x's elements that each element depends on.
    names: Array
    # Its value, if constants alone decide that.
    value: Array | None = None


def merged_shape(x: Tensor) -> tuple[int, ...]:
    """The shape of a tensor's names."""
    return tuple(size if isinstance(size, int) else 1 for size in x.shape)


def compact(names: Array) -> Array:
    """The names without the repeats that broadcasting made."""
    return names[(*(slice(None if step else 1) for step in names.strides), ...)]


def varies(names: Array) -> bool:
    """Whether some element depends on x."""
    return bool(compact(names).max(initial=ZERO) >= FIRST_SET)


def joined(sets: Sets, parts: Sequence[Array]) -> Array:
    """The union at each position of some arrays, which broadcast."""
    parts = list(map(compact, parts))
    if sum(map(varies, parts)) < 2:
        return np.asarray(functools.reduce(np.maximum, parts))
    stack = np.stack(np.broadcast_arrays(*parts))
    return reduced(sets, stack, [0])[0, ...]


def reduced(sets: Sets, names: Array, axes: Sequence[int]) -> Array:
    """The union along some axes, which are kept with size 1."""
    names = compact(names)
    shape = tuple(1 if axis in axes else size for axis, size in enumerate(names.shape))
    groups = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), names.shape)
    return sets.union(groups.ravel(), names.ravel(), math.prod(shape)).reshape(shape)


def fitted(sets: Sets, names: Array, shape: tuple[int, ...]) -> Array:
    """The names in a shape. Where that has one position for their many, it gets their union."""
    if names.shape == shape:
        return names
    names = names.reshape((1,) * (len(shape) - names.ndim) + names.shape)
    if axes := ops.broadcast_axes(names.shape, shape):
        names = reduced(sets, names, axes)
    return np.broadcast_to(names.reshape(names.shape[names.ndim - len(shape) :]), shape)


def unknown(x: Tensor) -> Facts:
    """The facts of a tensor that has no derivative in x, and whose value only a run can tell."""
    return Facts(np.broadcast_to(np.array(FIXED), merged_shape(x)))


def facts_for(sets: Sets, x: Tensor, found: Facts) -> Facts:
    """What was found, in the shape of x. A value has a use only where that shape is known."""
    value = found.value if is_known(x.shape) else None
    if value is None and not is_inexact(x.dtype):
        return unknown(x)
    return Facts(fitted(sets, np.asarray(found.names), merged_shape(x)), value)
