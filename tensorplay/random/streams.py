"""Streams of random bits, and the arguments that all draws share."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorplay.arrays.arguments import as_sizes, broadcast_sizes, converted
from tensorplay.graph.aliases import ArrayLike, DTypeLike, ShapeLike
from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import FLOAT32, FLOAT64, DType, as_dtype
from tensorplay.graph.errors import ArgumentTypeError, StateError
from tensorplay.graph.graph import next_number
from tensorplay.graph.scope import current_scope
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, holds_tensors
from tensorplay.registry.attributes import Size


def new_key() -> Tensor:
    """The key of a new stream, in the current trip of each loop around it."""
    scope = current_scope.get()
    if scope.is_expansion:
        raise StateError(
            "an op's expansion is built more than once, and so cannot draw random numbers; "
            "draw them outside, and pass them as an input"
        )
    key = ops.stream_key(stream=next_number(current_graph(), "stream"))
    for trip in scope.trips:
        key = ops.random_bits(key, trip)
    return key


def new_bits(shape: Sequence[Size]) -> Tensor:
    """64 bits for each element, from a new stream."""
    return ops.random_bits(new_key(), ops.iota(shape=tuple(shape)))


def to_unit(bits: Tensor, dtype: DType, is_fine: Tensor | None = None) -> Tensor:
    """Uniform in [0, 1), in steps of the type's spacing just below 1.

    Where `is_fine`, float32 has finer steps near 0 than float64 has, and may round up to 1.
    """
    digits = np.finfo(dtype).nmant + 1
    # Through a signed type, which processors convert in vectors.
    signed = np.dtype(f"i{dtype.itemsize}")
    unit = as_type(as_type(bits >> (64 - digits), signed), dtype) * 2.0**-digits
    if is_fine is None or dtype != FLOAT32:
        return unit
    # The next 31 bits. With the last one set they mark the middle of a step, which is never 0.
    rest = as_type(bits >> 9, signed) & (2**31 - 1) | 1
    return ops.where(is_fine, unit + as_type(rest, dtype) * 2.0**-55, unit)


def draw_shape(shape: ShapeLike | None, *parameters: ArrayLike) -> Sequence[Size]:
    """The shape asked for, or else the one that the parameters broadcast to."""
    if type(shape) is int and shape == 0:  # As in NumPy's normal(0, 1, size).
        raise ArgumentTypeError("the shape comes first, unlike in NumPy; for no draws, pass (0,)")
    return broadcast_sizes(*map(as_tensor, parameters)) if shape is None else as_sizes(shape)


def float_type(dtype: DTypeLike) -> DType:
    """A `dtype=` argument that must be a floating-point type."""
    if as_dtype(dtype).kind != "f":
        raise ArgumentTypeError(f"expected float32 or float64, not {dtype}")
    return as_dtype(dtype)


def as_parameter(value: ArrayLike, shape: Sequence[Size], dtype: DType) -> Tensor:
    """A parameter in the type of the draws, and unless it is a scalar, in their shape."""
    tensor = converted(value, dtype)
    return ops.broadcast_to(tensor, shape=tuple(shape)) if tensor.ndim else tensor


def tail_chances(shape: Sequence[Size], dtype: DType) -> tuple[Tensor, Tensor]:
    """Whether a uniform draw is in the upper half, and its distance from that half's end.

    The distance is never 0, and has fine steps near it.
    """
    bits = new_bits(shape)
    # The lowest bit, which `to_unit` does not read, chooses the half.
    return (bits & 1) == 1, ops.maximum(to_unit(bits, dtype, as_tensor(True)), 2.0**-55) / 2


def exponentials(shape: Sequence[Size], dtype: DType) -> Tensor:
    """Exponential with mean 1, and never 0. Its steps are fine near 0, and its tail is long."""
    is_upper, tail = tail_chances(shape, dtype)
    return ops.where(is_upper, -ops.log(tail), -ops.log1p(-tail))


def type_of_draws(dtype: DTypeLike | None, *parameters: ArrayLike) -> DType:
    """The type asked for; or else float32, unless a parameter is a float64 tensor."""
    if dtype is not None:
        return float_type(dtype)
    is_double = any(holds_tensors(x) and as_tensor(x).dtype == FLOAT64 for x in parameters)
    return FLOAT64 if is_double else FLOAT32


def refuse_shape(value: object, name: str) -> None:
    """Refuse what looks like a shape in the place of an optional parameter that comes before it."""
    if isinstance(value, tuple) and all(isinstance(each, int) for each in value):
        raise ArgumentTypeError(
            f"{name} comes before the shape; write shape={value}, or if that is {name}, a list"
        )
