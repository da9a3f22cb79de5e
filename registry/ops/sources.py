"""Ops whose values come from no other tensor's: feeds, constants, counters and sizes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import INT64, Array, DType
from tensorplay.graph.node import PARAMETER, PLACEHOLDER, VARIABLE
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, as_type
from tensorplay.registry.attributes import DIMENSION_SIZE, Size
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, NoGradient, sample
from tensorplay.registry.parameters import ARRAY, COUNT, DTYPE, FLAG, SHAPE, SIZES

_NO_INPUTS = NoGradient("it has no inputs")


def _infer_from_value(value: Array, **_: object) -> TensorSpec:
    return TensorSpec(value.shape, value.dtype)


placeholder: Builder = built_in(
    PLACEHOLDER,
    Kind.SOURCE,
    operands="",
    attrs={"shape": SHAPE, "dtype": DTYPE},
    infer=TensorSpec,
    gradient=_NO_INPUTS,
)
built_in(PARAMETER, Kind.SOURCE, operands="", infer=TensorSpec, gradient=_NO_INPUTS)
built_in(
    VARIABLE,
    Kind.SOURCE,
    operands="",
    attrs={"value": ARRAY, "trainable": FLAG},
    infer=_infer_from_value,
    gradient=_NO_INPUTS,
)
built_in(
    CONSTANT,
    Kind.SOURCE,
    operands="",
    attrs={"value": ARRAY},
    compute=lambda value: value,
    infer=_infer_from_value,
    gradient=_NO_INPUTS,
    samples=lambda draw: [sample(value=draw(*shape)) for shape in [(2, 3), (), (0, 3)]],
)

iota: Builder = built_in(
    "iota",
    Kind.SOURCE,
    operands="",
    attrs={"shape": SIZES},
    compute=lambda shape: np.arange(np.prod(shape, dtype=INT64)).reshape(shape),
    infer=lambda shape: TensorSpec(shape, INT64),
    gradient=NoGradient("it counts positions"),
    samples=lambda draw: [sample(shape=shape) for shape in [(37,), (2, 3), (), (0,)]],
)

dimension_size: Builder = built_in(
    DIMENSION_SIZE,
    Kind.SOURCE,
    attrs={"axis": COUNT},
    compute=lambda x, axis: np.int64(x.shape[axis]),
    infer=lambda x, axis: TensorSpec((), INT64),
    gradient=NoGradient("it reads a shape, not values"),
    samples=lambda draw: [sample(draw(2, 3), axis=1), sample(draw(0, 3), axis=0)],
)


def size_of(x: Tensor, axis: int) -> Size:
    """One dimension of `x`: an int if it is known, else a scalar tensor."""
    size = x.shape[axis]
    return size if isinstance(size, int) else dimension_size(x, axis=axis % x.ndim)


def shape_of(x: Tensor) -> tuple[Size, ...]:
    """Every dimension of `x`, as `size_of` gives it."""
    return tuple(size_of(x, axis) for axis in range(x.ndim))


def product(sizes: Sequence[Size]) -> Size:
    """The product of `sizes`, with no node for a factor of 1."""
    known = 1
    unknown: list[Tensor] = []
    for size in sizes:
        if isinstance(size, Tensor):
            unknown.append(size)
        else:
            known *= size
    if not unknown or known == 0:
        return known
    result = unknown[0]
    for size in unknown[1:]:
        result = result * size
    return result if known == 1 else result * known


def filled(shape: Sequence[Size], value: Any, dtype: DType) -> Tensor:
    """A tensor with the Python number `value` everywhere."""
    scalar = as_type(value, dtype)
    return ops.broadcast_to(scalar, shape=tuple(shape)) if shape else scalar


def filled_like(x: Tensor, value: Any) -> Tensor:
    """A tensor of x's shape and type with `value` everywhere."""
    return filled(shape_of(x), value, x.dtype)


def positions_along(x: Tensor, axis: int) -> Tensor:
    """0, 1, 2, ... along one axis of `x`, shaped to broadcast against it."""
    trailing = x.ndim - 1 - axis % x.ndim
    return iota(shape=(size_of(x, axis), *(1,) * trailing))
