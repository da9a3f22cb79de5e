"""Exponentials, logarithms, and trigonometric and hyperbolic functions."""

import math

import numpy as np

from tensorplay.graph.dtypes import Array, real_dtype
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type
from tensorplay.registry.descriptions import Binary, Unary
from tensorplay.registry.ops.elementwise import (
    ON_A_CUT,
    OUTSIDE_DOMAIN,
    POSITIVE,
    WITHIN_ONE,
    from_ufunc,
)


def undefined_where(condition: Tensor, x: Tensor) -> Tensor:
    """x, but NaN where a formula would otherwise pass off a number as a derivative.

    Multiplying by the NaN, and not selecting it, carries it to every order.
    """
    return x * ops.where(condition, as_type(np.nan, real_dtype(x.dtype)), 1)


def log_argument(x: Tensor) -> Tensor:
    """x, but NaN where it is negative, and so has no logarithm for 1/x to be the slope of."""
    return x if x.dtype.kind == "c" else undefined_where(x < 0, x)


def _log1p(z: Array) -> Array:
    """NumPy's rounds `1 + z` first if z is complex, and so has few digits near 0."""
    if z.dtype.kind != "c":
        return np.log1p(z)
    x, y = z.real, z.imag
    result = np.array(np.log(z + z.dtype.type(complex(1, -0.0))))  # Adding -0 keeps a zero's sign.
    result.real = np.where(abs(x) + abs(y) < 0.5, np.log1p(x * (x + 2) + y * y) / 2, result.real)
    return result


def _cosine_of_asin(x: Tensor) -> Tensor:
    """`sqrt(1 - x**2)`. On a branch cut, the sign of the imaginary 0 chooses the side."""
    if x.dtype.kind != "c":
        return ops.sqrt((1 - x) * (1 + x))
    return ops.sqrt(-(x - 1)) * ops.sqrt(_plus_one(x))


def _plus_one(x: Tensor) -> Tensor:
    """`x + 1`, which for complex numbers would turn an imaginary part of -0 into +0."""
    return x - (-1) if x.dtype.kind == "c" else x + 1


exp: Unary = from_ufunc("exp", np.exp, lambda g, x, y: g * y, "`e ** x`.")
expm1: Unary = from_ufunc(
    "expm1", np.expm1, lambda g, x, y: g * exp(x), "`exp(x) - 1`, accurate near 0."
)
log: Unary = from_ufunc(
    "log",
    np.log,
    lambda g, x, y: g / log_argument(x),
    "The natural logarithm.",
    domain=POSITIVE,
    kinks=OUTSIDE_DOMAIN,
)
log1p: Unary = from_ufunc(
    "log1p",
    np.log1p,
    lambda g, x, y: g / log_argument(1 + x),
    "`log(1 + x)`, accurate near 0.",
    compute=_log1p,
    domain=POSITIVE,
    kinks=OUTSIDE_DOMAIN,
)
log2: Unary = from_ufunc(
    "log2",
    np.log2,
    lambda g, x, y: g / log_argument(x) / math.log(2),
    "The binary logarithm.",
    domain=POSITIVE,
    kinks=OUTSIDE_DOMAIN,
)
log10: Unary = from_ufunc(
    "log10",
    np.log10,
    lambda g, x, y: g / log_argument(x) / math.log(10),
    "The decimal logarithm.",
    domain=POSITIVE,
    kinks=OUTSIDE_DOMAIN,
)

sin: Unary = from_ufunc(
    "sin", np.sin, lambda g, x, y: g * cos(x), "The sine of an angle in radians."
)
cos: Unary = from_ufunc(
    "cos", np.cos, lambda g, x, y: -g * sin(x), "The cosine of an angle in radians."
)
tan: Unary = from_ufunc(
    "tan",
    np.tan,
    lambda g, x, y: g * (1 + y**2),
    "The tangent of an angle in radians.",
    domain=WITHIN_ONE,
)
asin: Unary = from_ufunc(
    "asin",
    np.arcsin,
    lambda g, x, y: g / _cosine_of_asin(x),
    "The inverse sine, in radians.",
    domain=WITHIN_ONE,
    kinks=ON_A_CUT,
)
acos: Unary = from_ufunc(
    "acos",
    np.arccos,
    lambda g, x, y: -g / _cosine_of_asin(x),
    "The inverse cosine, in radians.",
    domain=WITHIN_ONE,
    kinks=ON_A_CUT,
)
atan: Unary = from_ufunc(
    "atan", np.arctan, lambda g, x, y: g / (1 + x**2), "The inverse tangent, in radians."
)

sinh: Unary = from_ufunc("sinh", np.sinh, lambda g, x, y: g * cosh(x), "The hyperbolic sine.")
cosh: Unary = from_ufunc("cosh", np.cosh, lambda g, x, y: g * sinh(x), "The hyperbolic cosine.")
tanh: Unary = from_ufunc("tanh", np.tanh, lambda g, x, y: g * (1 - y**2), "The hyperbolic tangent.")
asinh: Unary = from_ufunc(
    "asinh", np.arcsinh, lambda g, x, y: g / cosh(y), "The inverse hyperbolic sine.", kinks=ON_A_CUT
)
acosh: Unary = from_ufunc(
    "acosh",
    np.arccosh,
    lambda g, x, y: g / (ops.sqrt(x - 1) * ops.sqrt(_plus_one(x))),
    "The inverse hyperbolic cosine.",
    domain=(1.2, 4),
    kinks=ON_A_CUT,
)
atanh: Unary = from_ufunc(
    "atanh",
    np.arctanh,
    lambda g, x, y: g / log_argument((1 - x) * (1 + x)),
    "The inverse hyperbolic tangent.",
    domain=WITHIN_ONE,
    kinks=OUTSIDE_DOMAIN,
)


def _hypot_derivative(g: Tensor, a: Tensor, b: Tensor, y: Tensor) -> list[Tensor]:
    return [g * ops.where(y == 0, 0, side / y) for side in (a, b)]


def _atan2_derivative(g: Tensor, a: Tensor, b: Tensor, y: Tensor) -> list[Tensor]:
    # Dividing twice by the radius keeps its square from overflowing.
    radius = hypot(a, b)
    return [g * (b / radius / radius), -g * (a / radius / radius)]


hypot: Binary = from_ufunc(
    "hypot",
    np.hypot,
    _hypot_derivative,
    "`sqrt(a**2 + b**2)` without overflow.",
    kinks="slope 0 at the origin",
)
atan2: Binary = from_ufunc(
    "atan2",
    np.arctan2,
    _atan2_derivative,
    "The angle of the point (b, a) from the first axis, in radians between -pi and pi.",
    kinks="on the branch cut, the slope beside it; NaN at the origin",
)
