"""Cube roots, and exact powers of two."""

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder
from tensorplay.registry.ops.elementwise import PIECEWISE_CONSTANT, POSITIVE, from_ufunc

POWER_OF_TWO = "tensorplay.power_of_two"


def _expand_cbrt(x: Tensor) -> Tensor:
    rough = ops.copysign(ops.exp(ops.log(ops.abs(x)) * (1 / 3)), x)
    # The logarithm is rounded, which costs digits far from 1. A step of Newton's restores them.
    excess = (rough - x / (rough * rough)) * (1 / 3)
    return ops.where(ops.isfinite(excess), rough - excess, rough)


cbrt: Builder = from_ufunc(
    "cbrt",
    np.cbrt,
    lambda g, x, y: g / (3 * y * y),
    "The cube root.",
    domain=POSITIVE,
    expand=_expand_cbrt,
)


def _power_of_two(x: Array) -> Array:
    limits = np.finfo(x.dtype)
    exponents = np.clip(np.nan_to_num(x), limits.minexp, limits.maxexp - 1).astype("int32")
    return np.asarray(np.ldexp(x.dtype.type(1), exponents))


power_of_two: Builder = from_ufunc(
    "power_of_two",
    np.fabs,
    PIECEWISE_CONSTANT,
    "Exactly `2 ** trunc(x)`, or the normal power of two that is nearest. 1 for NaN.",
    compute=_power_of_two,
)
