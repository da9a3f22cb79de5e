"""Uniform, normal and categorical draws, integers and permutations."""

from __future__ import annotations

import math

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import as_sizes, converted, larger, required
from tensorplay.arrays.namesakes import shape_comes_first
from tensorplay.graph.aliases import ArrayLike, DTypeLike, ShapeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT32, FLOAT64, INT64, as_array, as_dtype, extremes
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.random.streams import (
    as_parameter,
    draw_shape,
    float_type,
    new_bits,
    new_key,
    to_unit,
)
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened, holds_tensors
from tensorplay.registry.attributes import Size

# A float32 uniform has 24 bits, which tell a chance this small to a thousandth. Smaller ones get
# more bits. Larger ones do not, so that what a seed draws for them stays the same.
_RARE = 2.0**-14
# Among more classes than this, even the likeliest is rare enough for 24 bits to tie often.
_MANY_CLASSES = 2**20
# How many waiting times `categorical` holds at once, unless one draw alone has more.
_CHUNK = 2**20
_FEW_DRAWS = 16
_LOW_HALF = 2**32 - 1


@builds_nodes
@shape_comes_first(lambda low, high: low < high)
def uniform(
    shape: ShapeLike | None = None,
    low: ArrayLike = 0,
    high: ArrayLike = 1,
    dtype: DTypeLike = FLOAT32,
) -> Tensor:
    """Uniform draws from `low` up to, and never at, `high`.

    Parameters
    ----------
    shape
        That of the result, to which the bounds broadcast; by default theirs. It comes first, unlike
        in NumPy.
    low, high
        The bounds.
    dtype
        float32 or float64.

    Returns
    -------
    Tensor
        Fresh in each run. It is `low + (high - low) * u`, and differentiable in the bounds with u
        held fixed.
    """
    sizes, dtype = draw_shape(shape, low, high), float_type(dtype)
    low, high = (as_parameter(bound, sizes, dtype) for bound in (low, high))
    values = low + (high - low) * to_unit(new_bits(sizes), dtype)
    # Rounding can reach the upper bound.
    return ops.where(values == high, ops.nextafter(high, low), values)


@builds_nodes
@shape_comes_first(lambda mean, std: std > 0)
def normal(
    shape: ShapeLike | None = None,
    mean: ArrayLike = 0,
    std: ArrayLike = 1,
    dtype: DTypeLike = FLOAT32,
) -> Tensor:
    """Normal draws.

    Parameters
    ----------
    shape
        That of the result, to which the parameters broadcast; by default theirs. It comes first,
        unlike in NumPy.
    mean, std
        The mean and the standard deviation.
    dtype
        float32 or float64.

    Returns
    -------
    Tensor
        Fresh in each run. It is `mean + std * z`, and differentiable in both with z held fixed.

    Examples
    --------
    >>> noise, session = tp.random.normal((3,)), tp.Session(seed=0)
    >>> first = session.run(noise)
    >>> np.array_equal(first, session.run(noise))
    False
    >>> np.array_equal(first, tp.Session(seed=0).run(noise))
    True
    """
    sizes, dtype = draw_shape(shape, mean, std), float_type(dtype)
    # Box and Muller's transform.
    radius = ops.sqrt(-2 * ops.log1p(-to_unit(new_bits(sizes), dtype)))
    standard = radius * ops.cos(2 * math.pi * to_unit(new_bits(sizes), dtype))
    return as_parameter(mean, sizes, dtype) + as_parameter(std, sizes, dtype) * standard


@builds_nodes
def bernoulli(
    p: ArrayLike = 0.5, shape: ShapeLike | None = None, dtype: DTypeLike = FLOAT32
) -> Tensor:
    """Draws that are 1 with a given chance, and otherwise 0.

    Parameters
    ----------
    p
        The chance. One outside [0, 1] fails the run.
    shape
        That of the result, to which p broadcasts. By default it is p's.
    dtype
        That of the result, which may be bool.

    Returns
    -------
    Tensor
        The draws. They have no gradient, since they change only by jumps.
    """
    precision = FLOAT64 if isinstance(p, Tensor) and p.dtype == FLOAT64 else FLOAT32
    chance = converted(p, precision)
    chance = required(chance, (chance >= 0) & (chance <= 1), "a probability must lie in [0, 1]")
    sizes = draw_shape(shape, chance)
    bits, chance = new_bits(sizes), as_parameter(chance, sizes, precision)
    exact = None if holds_tensors(p) else as_array(p, FLOAT64)
    may_be_rare = exact is None or np.any(exact < _RARE)
    hits = to_unit(bits, precision, chance < _RARE if may_be_rare else None) < chance
    if exact is not None and np.any(1 - exact < _RARE):
        # Rounding p to float32 has lost the chance of a miss, so misses are drawn from the top.
        miss = as_parameter(1 - exact, sizes, precision)
        is_rare = miss < _RARE
        hits = ops.where(is_rare, to_unit(~bits, precision, is_rare) >= miss, hits)
    return as_type(hits, as_dtype(dtype))


@builds_nodes
def integers(
    low: ArrayLike,
    high: ArrayLike | None = None,
    shape: ShapeLike | None = None,
    dtype: DTypeLike = INT64,
) -> Tensor:
    """Uniform integers from `low` up to, and never at, `high`.

    Parameters
    ----------
    low, high
        The bounds. Without `high`, they are 0 and `low`. An empty range fails the run.
    shape
        That of the result, to which the bounds broadcast. By default it is theirs.
    dtype
        An integer type.

    Returns
    -------
    Tensor
        The draws. However wide the range, each value's chance is right to a part in 10**9.
    """
    dtype = as_dtype(dtype)
    if dtype.kind not in "iu":
        raise ArgumentTypeError(f"expected an integer type, not {dtype}")
    low, high = (0, low) if high is None else (low, high)
    first, above = converted(low, dtype), high if isinstance(high, int) else as_tensor(high)
    first = required(first, first < above, "high must be above low")
    last = converted(above - 1, dtype)
    sizes = draw_shape(shape, first, last)
    start, stop = (as_type(as_parameter(x, sizes, dtype), ops.UINT64) for x in (first, last))
    key, positions, span = new_key(), ops.iota(shape=tuple(sizes)), stop - start
    bits = ops.random_bits(key, positions)
    offset = bits % (span + 1)
    if dtype.itemsize > 4 and _may_be_wide(low, high):
        # The last run of `span + 1` numbers below 2**64 is cut short, and would favour small
        # offsets. Draws that fall in it are made again. No element or trip has the position -1.
        more = ops.random_bits(ops.random_bits(key, np.int64(-1)), positions)
        offset = ops.where(bits - offset <= ~span, offset, _scaled(span + 1, more, bits))
    return as_type(start + ops.where(span == extremes(ops.UINT64)[1], bits, offset), dtype)


@builds_nodes
def categorical(logits: ArrayLike, shape: ShapeLike | None = None) -> Tensor:
    """Class numbers, with the probabilities `softmax(logits)`.

    Parameters
    ----------
    logits
        Scores of shape (..., classes). A class with -inf is never drawn, and each row needs a
        finite largest score.
    shape
        That of the result, to which the rows broadcast. By default there is a draw for each row.

    Returns
    -------
    Tensor
        int64, and so without a gradient.

    Examples
    --------
    >>> tp.random.categorical([-np.inf, 0.0, -np.inf], (4,)).eval()
    array([1, 1, 1, 1])
    """
    logits = as_widened(logits)
    logits = logits if logits.dtype.kind == "f" else converted(logits, FLOAT32)
    largest = ops.stop_gradient(arrays.max(logits, axis=-1, keepdims=True))
    message = "each row of logits needs a finite largest value"
    shifted = required(logits - largest, ops.isfinite(largest), message)
    *rows, classes = ops.shape_of(logits)
    draws = tuple(rows) if shape is None else as_sizes(shape)
    sizes = (*draws, classes)
    if shape is None or _fit_at_once(ops.product(draws), ops.product(rows), classes):
        return _first_to_end(ops.broadcast_to(shifted, shape=sizes), new_bits(sizes))
    return _in_chunks(ops.stop_gradient(shifted), draws)


@builds_nodes
def permutation(x: ArrayLike, axis: int = 0) -> Tensor:
    """Items in a random order.

    Parameters
    ----------
    x
        The items; or an integer n, for the numbers below it.
    axis
        The axis of x along which the items lie.

    Returns
    -------
    Tensor
        Of x's shape, or (n,). Each item gets the gradient of its new place.
    """
    if not isinstance(x, int):
        x = as_tensor(x)
    if isinstance(x, int) or x.ndim == 0:
        return arrays.argsort(new_bits(as_sizes(x)))
    return arrays.take(x, permutation(ops.size_of(x, as_axis(axis, x.ndim))), axis=axis)


def _may_be_wide(low: object, high: object) -> bool:
    """Whether a range may hold more than 2**32 values, so that a plain remainder is biased."""
    if holds_tensors([low, high]):
        return True
    return bool(np.any(np.asarray(high, FLOAT64) - np.asarray(low, FLOAT64) > 2**32))


def _scaled(count: Tensor, high: Tensor, low: Tensor) -> Tensor:
    """The whole part of `count` times a fraction of 96 bits: `high`, and the low half of `low`.

    Products are of halves, so that no sum overflows. The least of them, below 2**-32, is left out.
    """
    (n1, n0), (x2, x1) = ((word >> 32, word & _LOW_HALF) for word in (count, high))
    first = n1 * x1 + (n1 * (low & _LOW_HALF) >> 32) + (n0 * x1 >> 32)
    second = n0 * x2 + (first & _LOW_HALF)
    return n1 * x2 + (first >> 32) + (second >> 32)


def _first_to_end(shifted: Tensor, bits: Tensor) -> Tensor:
    """The class whose exponential waiting time, at the rate exp(logit), ends first."""
    is_rare = (shifted < math.log(_RARE)) | (ops.size_of(shifted, -1) > _MANY_CLASSES)
    unit = to_unit(bits, shifted.dtype, is_rare)
    waiting = ops.maximum(-ops.log1p(-unit), np.finfo(shifted.dtype).tiny)
    return arrays.argmax(shifted - ops.log(waiting), axis=-1)


def _fit_at_once(draws: Size, rows: Size, classes: Size) -> bool:
    """Whether the waiting times of so many draws are sure to be few, or as many as the logits."""
    if isinstance(draws, Tensor):
        return False
    most = _CHUNK // max(classes, 1) if isinstance(classes, int) else _FEW_DRAWS
    return draws <= max(most, rows if isinstance(rows, int) else 1)


def _in_chunks(shifted: Tensor, draws: tuple[Size, ...]) -> Tensor:
    """`_first_to_end` for a few draws at a time. Each has the bits that it would have among all."""
    *rows, classes = ops.shape_of(shifted)
    key, count = new_key(), ops.product(draws)
    table = ops.reshape(shifted, shape=(ops.product(rows), classes))
    row_of = ops.reshape(ops.broadcast_to(ops.iota(shape=tuple(rows)), shape=draws), shape=(count,))
    most = larger(_CHUNK // larger(classes, 1), 1)
    # Even for no draws there is a trip, without which ONNX cannot tell the result's shape.
    trips = larger((count + most - 1) // most, 1)
    # Equal chunks, so that the last reaches little past the end. There, a gather clamps.
    length = (count - 1) // trips + 1

    def chunk(start: Tensor, _: None) -> tuple[Tensor, Tensor]:
        logits = ops.gather(table, ops.gather(row_of, start + ops.iota(shape=(length,))))
        bits = ops.random_bits(key, start * classes + ops.iota(shape=(length, classes)))
        return start + length, _first_to_end(logits, bits)

    _, chunks = arrays.scan(chunk, np.int64(0), length=trips)
    padded = ops.reshape(chunks, shape=(trips * length,))
    return ops.reshape(ops.slice(padded, starts=(0,), steps=(1,), shape=(count,)), shape=draws)
