"""Random tensors.

Each call builds a stream of its own, which gives fresh values in each run and in each trip of a
loop. A gradient sees the draws of its forward pass. With the session's `seed`, the bits repeat, on
any device.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import as_sizes, broadcast_sizes, converted
from tensorplay.arrays.namesakes import shape_comes_first
from tensorplay.graph.building import builds_nodes, current_graph
from tensorplay.graph.dtypes import FLOAT32, INT64, DType, as_dtype, extremes
from tensorplay.graph.errors import ArgumentTypeError, StateError
from tensorplay.graph.graph import next_number
from tensorplay.graph.scope import current_scope
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.attributes import Size

__all__ = ["bernoulli", "categorical", "integers", "normal", "permutation", "uniform"]


@builds_nodes
@shape_comes_first(lambda low, high: low < high)
def uniform(shape: Any = None, low: Any = 0, high: Any = 1, dtype: Any = FLOAT32) -> Tensor:
    """Uniform in [low, high). The bounds broadcast to `shape`, and are differentiable."""
    sizes, dtype = _shape(shape, low, high), _float_type(dtype)
    low, high = (_parameter(bound, sizes, dtype) for bound in (low, high))
    values = low + (high - low) * _unit(sizes, dtype)
    # Rounding can reach the upper bound.
    return ops.where(values == high, ops.nextafter(high, low), values)


@builds_nodes
@shape_comes_first(lambda mean, std: std > 0)
def normal(shape: Any = None, mean: Any = 0, std: Any = 1, dtype: Any = FLOAT32) -> Tensor:
    """Normal. `mean` and `std` broadcast to `shape`, and are differentiable."""
    sizes, dtype = _shape(shape, mean, std), _float_type(dtype)
    # Box and Muller's transform.
    radius = ops.sqrt(-2 * ops.log1p(-_unit(sizes, dtype)))
    standard = radius * ops.cos(2 * math.pi * _unit(sizes, dtype))
    return _parameter(mean, sizes, dtype) + _parameter(std, sizes, dtype) * standard


@builds_nodes
def bernoulli(p: Any = 0.5, shape: Any = None, dtype: Any = FLOAT32) -> Tensor:
    """1 with probability p, else 0. The shape is p's by default."""
    precision = p.dtype if isinstance(p, Tensor) and p.dtype.kind == "f" else FLOAT32
    p = converted(p, precision)
    message = "a probability must lie in [0, 1]"
    p = ops.require(p, (p >= 0) & (p <= 1), error="value", message=message)
    sizes = _shape(shape, p)
    return as_type(_unit(sizes, precision) < _parameter(p, sizes, precision), as_dtype(dtype))


@builds_nodes
def integers(low: Any, high: Any = None, shape: Any = None, dtype: Any = INT64) -> Tensor:
    """Uniform integers in [low, high), or in [0, low) without `high`.

    Some values are likelier than others by at most `(high - low) / 2**64` of their chance.
    """
    dtype = as_dtype(dtype)
    if dtype.kind not in "iu":
        raise ArgumentTypeError(f"expected an integer type, not {dtype}")
    low, high = (0, low) if high is None else (low, high)
    first, above = converted(low, dtype), high if isinstance(high, int) else as_tensor(high)
    first = ops.require(first, first < above, error="value", message="high must be above low")
    last = converted(above - 1, dtype)
    sizes = _shape(shape, first, last)
    start, stop = (as_type(_parameter(x, sizes, dtype), ops.UINT64) for x in (first, last))
    bits, span = _bits(sizes), stop - start
    return as_type(
        start + ops.where(span == extremes(ops.UINT64)[1], bits, bits % (span + 1)), dtype
    )


@builds_nodes
def categorical(logits: Any, shape: Any = None) -> Tensor:
    """Class numbers, with the probabilities `softmax(logits)` along the last axis.

    There is one for each row by default; the rows broadcast to `shape`.
    """
    logits = as_tensor(logits)
    logits = logits if logits.dtype.kind == "f" else converted(logits, FLOAT32)
    largest = ops.stop_gradient(arrays.max(logits, axis=-1, keepdims=True))
    message = "each row of logits needs a finite largest value"
    shifted = ops.require(logits - largest, ops.isfinite(largest), error="value", message=message)
    *rows, classes = ops.shape_of(logits)
    sizes = (*(rows if shape is None else as_sizes(shape)), classes)
    # The class whose exponential waiting time, at the rate exp(logit), ends first.
    waiting = ops.maximum(-ops.log1p(-_unit(sizes, logits.dtype)), np.finfo(logits.dtype).tiny)
    return arrays.argmax(ops.broadcast_to(shifted, shape=sizes) - ops.log(waiting), axis=-1)


@builds_nodes
def permutation(x: Any, axis: int = 0) -> Tensor:
    """x shuffled along an axis; or for an integer n, the numbers below it in a random order."""
    if not isinstance(x, int):
        x = as_tensor(x)
    if isinstance(x, int) or x.ndim == 0:
        return arrays.argsort(_bits(as_sizes(x)))
    return arrays.take(x, permutation(ops.size_of(x, as_axis(axis, x.ndim))), axis=axis)


def _bits(shape: Sequence[Size]) -> Tensor:
    scope = current_scope.get()
    if scope.is_expansion:
        raise StateError(
            "an op's expansion is built more than once, and so cannot draw random numbers; "
            "draw them outside, and pass them as an input"
        )
    key = ops.stream_key(stream=next_number(current_graph(), "stream"))
    for trip in scope.trips:
        key = ops.random_bits(key, trip)
    return ops.random_bits(key, ops.iota(shape=tuple(shape)))


def _unit(shape: Sequence[Size], dtype: DType) -> Tensor:
    """Uniform in [0, 1), with as many bits as the type holds."""
    digits = np.finfo(dtype).nmant + 1
    # Through a signed type, which processors convert in vectors.
    whole = as_type(_bits(shape) >> (64 - digits), np.dtype(f"i{dtype.itemsize}"))
    return as_type(whole, dtype) * 2.0**-digits


def _shape(shape: Any, *parameters: Any) -> Sequence[Size]:
    """The shape asked for, or else the one that the parameters broadcast to."""
    if type(shape) is int and shape == 0:  # As in NumPy's normal(0, 1, size).
        raise ArgumentTypeError("the shape comes first, unlike in NumPy; for no draws, pass (0,)")
    return broadcast_sizes(*map(as_tensor, parameters)) if shape is None else as_sizes(shape)


def _float_type(dtype: Any) -> DType:
    if as_dtype(dtype).kind != "f":
        raise ArgumentTypeError(f"expected float32 or float64, not {dtype}")
    return as_dtype(dtype)


def _parameter(value: Any, shape: Sequence[Size], dtype: DType) -> Tensor:
    tensor = converted(value, dtype)
    return ops.broadcast_to(tensor, shape=tuple(shape)) if tensor.ndim else tensor
