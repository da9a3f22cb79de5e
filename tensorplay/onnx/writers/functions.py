"""Rewrites of the functions that ONNX lacks, in forms that keep their relative accuracy."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import FLOAT32, FLOAT64
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.writers.table import REWRITES, rewrites
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type

# B(2k) / (2k (2k - 1)), for the Bernoulli numbers B.
_STIRLING_SERIES = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360, 1 / 156)
_STIRLING_START = 10
_ERF_SLOPE = 2 / math.sqrt(math.pi)

REWRITES["log2"] = lambda x: ops.log(x) / math.log(2)
REWRITES["log10"] = lambda x: ops.log(x) / math.log(10)


@rewrites("expm1")
def _expm1(x: Tensor) -> Tensor:
    """Kahan's: the rounding of the exponential cancels in the quotient."""
    grown = ops.exp(x)
    near = ops.where(grown == 1, x, (grown - 1) * (x / ops.log(grown)))
    return ops.where(abs(x) < 1, near, grown - 1)


@rewrites("log1p")
def _log1p(x: Tensor) -> Tensor:
    total = 1 + x
    return ops.where((total == 1) | (x == np.inf), x, ops.log(total) * (x / (total - 1)))


@rewrites("hypot")
def _hypot(a: Tensor, b: Tensor) -> Tensor:
    large, small = ops.maximum(abs(a), abs(b)), ops.minimum(abs(a), abs(b))
    ratio = ops.where(large == 0, 0, small / large)
    return ops.where(ops.isinf(a) | ops.isinf(b), np.inf, large * ops.sqrt(1 + ratio * ratio))


@rewrites("atan2")
def _atan2(a: Tensor, b: Tensor) -> Tensor:
    slope = ops.where(abs(a) == abs(b), as_type(a != 0, a.dtype), abs(a / b))
    angle = ops.atan(slope)
    return ops.copysign(ops.where(ops.signbit(b), math.pi - angle, angle), a)


@rewrites("nextafter")
def _nextafter(a: Tensor, b: Tensor) -> Tensor:
    """A step of just over half a unit in the last place rounds to the neighbour."""
    limits = np.finfo(a.dtype)
    # Scaled, so that the step does not underflow.
    scale = ops.where(abs(a) < 1, a.dtype.type(2.0**100), 1)
    factor = float(limits.eps) / 2 * (1 + float(limits.eps))
    step = ops.maximum(abs(a * scale) * factor, limits.smallest_subnormal * scale)
    moved = (a * scale + ops.sign(b - a) * step) / scale
    inward = ops.where(ops.isinf(a), ops.copysign(limits.max, a), moved)
    return ops.where((a == b) | ops.isnan(b), b, inward)


@rewrites("erfc")
def _erfc(x: Tensor) -> Tensor:
    """In the tail, `1 - erf` has no digits left."""
    return ops.where(x > (2 if x.dtype == FLOAT64 else 1.25), _erfc_tail(x), 1 - ops.erf(x))


def _erfc_tail(x: Tensor) -> Tensor:
    """By a continued fraction."""
    x, depth = ops.minimum(x, 30), 28 if x.dtype == FLOAT64 else 12
    twice_square = 2 * x * x
    fraction = twice_square + (4 * depth + 1)
    for k in range(depth, 0, -1):
        fraction = twice_square + (4 * k - 3) - (2 * k - 1) * 2 * k / fraction
    return ops.exp(-x * x) * (_ERF_SLOPE * x / fraction)


@rewrites("erfinv")
def _erfinv(p: Tensor) -> Tensor:
    size = ops.abs(p)
    # Winitzki's approximation has three digits, and each step of Halley's method triples them.
    logarithm = ops.log1p(-size) + ops.log1p(size)
    middle = 2 / (math.pi * 0.147) + logarithm / 2
    x = ops.sqrt(ops.sqrt(middle**2 - logarithm / 0.147) - middle)
    x = ops.where(size < 0.1, size / _ERF_SLOPE, x)
    for _ in range(p.dtype.itemsize // 4 + 1):
        excess = ops.where(size < 0.5, ops.erf(x) - size, (1 - size) - ops.erfc(x))
        x = x - excess / (_ERF_SLOPE * ops.exp(-(x**2)) + x * excess)
    return ops.copysign(ops.where(size == 1, np.inf, x), p)


@rewrites("gammaln")
def _gammaln(given: Tensor) -> Tensor:
    """Reflect to the positive side, step up to where Stirling's series is exact, and sum that."""
    x = as_type(given, FLOAT64)
    z = ops.where(x < 0, 1 - x, x)
    is_low = z < _STIRLING_START
    rising = math.prod((z + step for step in range(1, _STIRLING_START)), start=z)
    high = ops.where(is_low, z + _STIRLING_START, z)
    series: Any = 0
    for coefficient in reversed(_STIRLING_SERIES):
        series = series / (high * high) + coefficient
    value = (high - 0.5) * (ops.log(high) - 1) + (math.log(2 * math.pi) - 1) / 2 + series / high
    value = ops.where((z == 1) | (z == 2), 0, value - ops.where(is_low, ops.log(rising), 0))
    reflected = ops.log(math.pi / abs(ops.sin(math.pi * (x - ops.round(x))))) - value
    return as_type(ops.where(ops.isinf(x), abs(x), ops.where(x < 0, reflected, value)), given.dtype)


@rewrites("digamma")
def _digamma(x: Tensor) -> Tensor:
    """As for `gammaln`, with the derivative of each step."""
    z, steps = ops.where(x < 0, 1 - x, x), _STIRLING_START if x.dtype == FLOAT64 else 4
    stepped = ops.add_n(*(1 / (z + step) for step in reversed(range(steps))))
    inverse = 1 / (z + steps)
    series: Any = 0
    for k, coefficient in reversed(list(enumerate(_STIRLING_SERIES))):
        series = (series + (2 * k + 1) * coefficient) * (inverse * inverse)
    value = ops.log(z + steps) - inverse / 2 - series - stepped
    fraction = x - ops.round(x)
    reflected = value - math.pi * ops.cos(math.pi * fraction) / ops.sin(math.pi * fraction)
    return ops.where(
        x < 0, ops.where(fraction == 0, np.nan, reflected), ops.where(x == 0, -1 / x, value)
    )


def _erf(x: Tensor) -> Tensor:
    """A series whose terms have one sign, and beyond it the complement."""
    series: Any = 1
    for k in range(34, 0, -1):
        series = 1 + series * (x * x) * (2 / (2 * k + 1))
    near = _ERF_SLOPE * x * ops.exp(-x * x) * series
    return ops.where(abs(x) > 2, ops.sign(x) * (1 - _erfc_tail(abs(x))), near)


def _atan(x: Tensor) -> Tensor:
    """From float32's answer, by the tangent of what that misses."""
    slope = ops.clip(x, -1e30, 1e30)
    angle = as_type(ops.atan(as_type(slope, FLOAT32)), x.dtype)
    sine, cosine = ops.sin(angle), ops.cos(angle)
    return angle + (slope * cosine - sine) / (cosine + slope * sine)


def _sinh(x: Tensor) -> Tensor:
    grown = ops.expm1(abs(x))
    return ops.copysign(ops.where(abs(x) > 30, ops.cosh(x), (grown + grown / (grown + 1)) / 2), x)


def _cosh(x: Tensor) -> Tensor:
    root = ops.exp(abs(x) / 2)
    return root / 2 * root + 0.5 / root / root


def _asinh(x: Tensor) -> Tensor:
    near = ops.log1p(abs(x) + x * x / (1 + ops.sqrt(1 + x * x)))
    return ops.copysign(ops.where(abs(x) > 1e10, ops.log(abs(x)) + math.log(2), near), x)


def _acosh(x: Tensor) -> Tensor:
    near = ops.log1p(x - 1 + ops.sqrt(x - 1) * ops.sqrt(x + 1))
    return ops.where(x > 1e10, ops.log(x) + math.log(2), near)


# ONNX has these in float64, but ONNX Runtime has not.
_IN_FLOAT64: dict[str, Callable[[Tensor], Tensor]] = {
    "erf": _erf,
    "tan": lambda x: ops.sin(x) / ops.cos(x),
    "atan": _atan,
    "asin": lambda x: ops.atan(x / ops.sqrt((1 - x) * (1 + x))),
    "acos": lambda x: 2 * ops.atan(ops.sqrt((1 - x) / (1 + x))),
    "sinh": _sinh,
    "cosh": _cosh,
    "asinh": _asinh,
    "acosh": _acosh,
    "atanh": lambda x: ops.copysign(ops.log1p(2 * abs(x) / (1 - abs(x))) / 2, x),
}


def _only_in_float64(build: Callable[[Tensor], Tensor], x: Tensor) -> Tensor | None:
    return build(x) if x.dtype == FLOAT64 else None


REWRITES.update((op, partial(_only_in_float64, build)) for op, build in _IN_FLOAT64.items())
