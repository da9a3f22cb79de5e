"""Polynomials and power series, and the differences that need them to keep their digits."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import broadcast_sizes
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.dtypes import FLOAT32
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import promote_operands
from tensorplay.registry.promotion import to_real_float_type
from tensorplay.special.coefficients import Fit

Choice = TypeVar("Choice")

# A loop takes in this many terms of a series in each pass over memory.
_TERMS_PER_TRIP = 5


def floats(*operands: ArrayLike) -> list[Tensor]:
    """The operands as tensors of one real floating-point type."""
    return promote_operands(operands, to_real_float_type)


def by_precision(x: Tensor, single: Choice, double: Choice) -> Choice:
    """`single` if x is float32, and otherwise `double`."""
    return single if x.dtype == FLOAT32 else double


def negated_where(condition: Tensor, x: Tensor) -> Tensor:
    """-x where the condition holds, and x elsewhere."""
    return ops.where(condition, -x, x)


def magnitude(x: Tensor) -> Tensor:
    """`abs(x)` with slope 1 at 0, so that a smooth function of it has its derivatives there."""
    return negated_where(x < 0, x)


def at_most(x: Tensor, high: float) -> Tensor:
    """The smaller of the two, with slope 1 at a tie. NaN stays."""
    return ops.where(x > high, high, x)


def polynomial(x: Tensor, coefficients: Iterable[float]) -> Tensor:
    """The polynomial with these coefficients, the constant first."""
    return ops.polynomial(x, coefficients=tuple(map(float, coefficients)))


def fitted(t: Tensor, fit: Fit) -> Tensor:
    """A fitted polynomial."""
    return polynomial(t, fit[t.dtype.name])


def beyond(x: Tensor, start: float, shift: float) -> Tensor:
    """A fit's variable that goes from -1 to 1 as x goes from `start` to infinity."""
    return 1 - 2 * (start + shift) / (x + shift)


def within(x: Tensor, end: float) -> Tensor:
    """A fit's variable that goes from -1 to 1 as `abs(x)` goes from 0 to `end`."""
    return x * x * (2 / end**2) - 1


def nested_sum(step: Callable[[Tensor, Tensor], Tensor], terms: int, *operands: Tensor) -> Tensor:
    """A series from its last term inwards: `total = step(total, k)` for k from `terms` down to 1.

    The total starts as 0 in the shape that the operands broadcast to. They must be finite even
    where the result is not used, since the mask of a `where` does not reach into a loop.
    """
    dtype = operands[0].dtype
    trips = -(-terms // _TERMS_PER_TRIP)

    def trip(total: Tensor, first: Tensor) -> tuple[Tensor, None]:
        for offset in range(_TERMS_PER_TRIP):
            total = step(total, first - offset)
        return total, None

    firsts = np.arange(trips, 0, -1, dtype=dtype) * _TERMS_PER_TRIP
    return arrays.scan(trip, ops.filled(broadcast_sizes(*operands), 0, dtype), firsts)[0]


def small_expm1mx(x: Tensor) -> Tensor:
    """`expm1(x) - x`, where `abs(x)` is at most 1/8."""
    terms = range(2, by_precision(x, 7, 12))
    return x * x * polynomial(x, (1 / math.factorial(k) for k in terms))


def expm1mx(x: Tensor) -> Tensor:
    """`expm1(x) - x`."""
    return ops.where(ops.abs(x) < 1 / 8, small_expm1mx(x), ops.expm1(x) - x)


def small_log1pmx(x: Tensor, terms: tuple[int, int] = (6, 13)) -> Tensor:
    """`log1p(x) - x`, as `2 atanh(s) - x`. The default numbers of terms serve from -1/3 to 1/2."""
    s = x / (2 + x)
    square = s * s
    series = polynomial(square, (2 / (2 * k + 3) for k in range(by_precision(x, *terms))))
    return s * (square * series - x)


def log1pmx(x: Tensor) -> Tensor:
    """`log1p(x) - x`."""
    return ops.where(ops.abs(x) < 1 / 3, small_log1pmx(x), ops.log1p(x) - x)


def deviance(count: Tensor, mean: Tensor, excess: Tensor) -> Tensor:
    """`count * log(count / mean) + excess`, where the excess is `mean - count`.

    The two terms cancel where the mean is near the count. The caller knows the excess best.
    """
    ratio = excess / count
    is_near = (ratio > -1 / 3) & (ratio < 1 / 2)
    return ops.where(is_near, -count * small_log1pmx(ratio), excess - count * ops.log(mean / count))


def exp_of_square(x: Tensor, factor: float) -> Tensor:
    """`exp(factor * x**2)` without the error of rounding the square, for `abs(x)` below 64."""
    unit = by_precision(x, 2.0**-8, 2.0**-20)
    short = ops.round(x / unit) * unit
    return ops.exp(factor * short * short) * ops.exp(factor * (x - short) * (x + short))


def sin_pi(x: Tensor) -> Tensor:
    """`sin(pi * x)`, which is exactly 0 at whole numbers."""
    whole = ops.round(x)
    return negated_where(is_odd(whole), ops.sin(math.pi * (x - whole)))


def is_odd(whole: Tensor) -> Tensor:
    """Whether a whole number is odd."""
    return ops.floor(whole / 2) * 2 != whole
