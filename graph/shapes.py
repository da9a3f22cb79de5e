"""Shapes whose dimensions may be unknown until a run, and the rules that combine them."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, TypeAlias

from tensorplay.graph.dtypes import DType, as_storage_dtype
from tensorplay.graph.errors import ArgumentTypeError, AxisError, ShapeError

if TYPE_CHECKING:
    from tensorplay.graph.aliases import DTypeLike

# An int is known. None is unknown; so is a name, but equal names stand for equal sizes.
Dimension: TypeAlias = int | str | None
Shape: TypeAlias = tuple[Dimension, ...]
# A size as a tensor reports it. Most are known, and programs compute with them, so a type checker
# takes it for an int. The `Any` lets it be None or a name without a test for that at each use.
StaticSize: TypeAlias = int | Any

MAX_RANK = 32
# Far past any memory, and low enough that no address arithmetic overflows 64 bits.
MAX_ELEMENTS = 2**48
_KNOWN = frozenset({int})
_PLAIN = frozenset({int, str, type(None)})


@dataclass(frozen=True, slots=True, init=False)
class TensorSpec:
    """The shape and element type of a tensor.

    Parameters
    ----------
    shape
        For each dimension an int, or None or a name where only a run can tell.
    dtype
        The element type.

    Examples
    --------
    >>> print(tp.TensorSpec((None, 3), "float32"))
    float32(None, 3)
    """

    shape: Shape
    dtype: DType

    def __init__(self, shape: Iterable[Dimension] | int, dtype: DTypeLike) -> None:
        object.__setattr__(self, "shape", as_shape(shape))
        object.__setattr__(self, "dtype", as_storage_dtype(dtype))

    @property
    def ndim(self) -> int:
        """The number of dimensions."""
        return len(self.shape)

    def __str__(self) -> str:
        return f"{self.dtype}{self.shape}"


def spec_among(specs: Iterable[TensorSpec], shape: Shape, dtype: DType) -> TensorSpec:
    """`TensorSpec(shape, dtype)`. If one of `specs` is that already, it is shared."""
    for spec in specs:
        if spec.shape == shape and spec.dtype == dtype:
            return spec
    return TensorSpec(shape, dtype)


def stack_of_any_size(length: Dimension, row: TensorSpec) -> TensorSpec:
    """The spec of `length` rows, which may pass MAX_ELEMENTS as long as no run stores them."""
    spec = TensorSpec((1, *row.shape), row.dtype)
    object.__setattr__(spec, "shape", as_shape([length]) + row.shape)
    return spec


def as_integer(value: Any, what: str) -> int:
    """`value` as a Python int; floats and bools are refused."""
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise ArgumentTypeError(f"{what} must be an integer, not {value!r}")


def as_shape(shape: Any) -> Shape:
    """`shape` as a checked tuple of dimensions."""
    # Nearly every shape is a tuple of plain values already, and has been seen before.
    if type(shape) is tuple and _PLAIN.issuperset(map(type, shape)):
        return _within_limits(shape)
    if not isinstance(shape, Iterable) or isinstance(shape, str):
        shape = (as_integer(shape, "a shape that is not a tuple"),)
    result = tuple(
        size if size is None or isinstance(size, str) else as_integer(size, "a dimension")
        for size in shape
    )
    return _within_limits(result)


@lru_cache(maxsize=1024)
def _within_limits(shape: Shape) -> Shape:
    known = [size for size in shape if isinstance(size, int) and size]
    if known and min(known) < 0:
        raise ShapeError(f"shape {shape} has a negative dimension; write None for an unknown one")
    if len(shape) > MAX_RANK:
        raise ShapeError(f"{len(shape)} dimensions are more than the limit of {MAX_RANK}")
    if math.prod(known) > MAX_ELEMENTS:
        raise ShapeError(f"shape {shape} has more than the limit of 2**48 elements")
    return shape


def is_known(shape: Shape) -> bool:
    """Whether every dimension is an int."""
    return _KNOWN.issuperset(map(type, shape))


def element_count(shape: Shape) -> int | None:
    """The number of elements, or None if it is unknown."""
    count = math.prod(size for size in shape if isinstance(size, int))
    return count if count == 0 or is_known(shape) else None


def may_be_equal(first: Dimension, second: Dimension) -> bool:
    """False only for two different ints."""
    return first == second or not (isinstance(first, int) and isinstance(second, int))


def may_match(first: Shape, second: Shape) -> bool:
    """Whether the shapes can turn out to be the same."""
    return first == second or (len(first) == len(second) and all(map(may_be_equal, first, second)))


def must_match(first: Shape, second: Shape) -> bool:
    """Whether the shapes are the same in every run."""
    return first == second and None not in first


def may_broadcast_to(shape: Shape, target: Shape) -> bool:
    """Whether broadcasting can stretch `shape` to `target`."""
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(a == 1 or may_be_equal(a, b) for a, b in pairs)


def common_shape(*shapes: Shape) -> Shape:
    """The most specific description of shapes that have to be equal."""
    result = shapes[0]
    for shape in shapes[1:]:
        if not may_match(result, shape):
            raise ShapeError(f"shapes {result} and {shape} must be equal")
        result = tuple(
            b if a is None or isinstance(b, int) else a for a, b in zip(result, shape, strict=True)
        )
    return result


def broadcast_shapes(*shapes: Shape) -> Shape:
    """NumPy's broadcasting, where any unknown dimension may turn out to be 1."""
    if len(distinct := set(shapes) - {()}) == 1:
        return distinct.pop()
    rank = max(map(len, shapes), default=0)
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    result: list[Dimension] = []
    for sizes in zip(*padded, strict=True):
        candidates = set(sizes) - {1}
        known = {size for size in candidates if isinstance(size, int)}
        if len(known) > 1:
            raise ShapeError(
                f"shapes {' and '.join(map(str, shapes))} do not broadcast: "
                "counted from the last, dimensions must be equal or 1"
            )
        chosen = known or candidates or {1}
        result.append(chosen.pop() if len(chosen) == 1 else None)
    return tuple(result)


def as_axis(axis: Any, rank: int) -> int:
    """An axis counted from the front."""
    position = as_integer(axis, "an axis")
    if not -rank <= position < rank:
        raise AxisError(f"axis {position} is out of range for {rank} dimensions")
    return position % rank


def as_axes(axes: int | Sequence[int] | None, rank: int) -> tuple[int, ...]:
    """Distinct axes counted from the front, in the order given; None means all."""
    if axes is None:
        return tuple(range(rank))
    result = tuple(as_axis(axis, rank) for axis in (axes if isinstance(axes, Iterable) else [axes]))
    if len(set(result)) < len(result):
        raise AxisError(f"axes {axes} name one axis twice")
    return result
