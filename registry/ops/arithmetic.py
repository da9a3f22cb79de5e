"""Arithmetic, extremes and rounding."""

import functools
import operator
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import Array, real_dtype
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.shapes import TensorSpec, common_shape
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.descriptions import TO_FLOAT, Binary, Unary
from tensorplay.registry.op import Draw, Kind, Sample, sample
from tensorplay.registry.ops.elementwise import (
    ON_A_CUT,
    PIECEWISE_CONSTANT,
    POSITIVE,
    TIES,
    from_ufunc,
    rule,
    samples_of,
)
from tensorplay.registry.promotion import to_common_type

add: Binary = from_ufunc("add", np.add, lambda g, a, b, y: [g, g], "`a + b`.")
subtract: Binary = from_ufunc("subtract", np.subtract, lambda g, a, b, y: [g, -g], "`a - b`.")
multiply: Binary = from_ufunc(
    "multiply", np.multiply, lambda g, a, b, y: [g * b, g * a], "`a * b`."
)


def _divide(a: Array, b: Array) -> Any:
    """NumPy multiplies by a complex divisor's reciprocal, which overflows if that is subnormal."""
    quotient = np.divide(a, b)
    if b.dtype.kind == "c" and (is_tiny := np.abs(b) < np.finfo(b.dtype).tiny).any():
        return np.where(is_tiny, np.divide(a, b, dtype=np.clongdouble).astype(b.dtype), quotient)
    return quotient


# y / b, and not a / b**2, which overflows where the derivative does not.
divide: Binary = from_ufunc(
    "divide",
    np.divide,
    lambda g, a, b, y: [g / b, -g * (y / b)],
    "`a / b`.",
    domain=POSITIVE,
    compute=_divide,
)
negative: Unary = from_ufunc("negative", np.negative, lambda g, x, y: -g, "`-x`.")
floor_divide: Binary = from_ufunc(
    "floor_divide", np.floor_divide, PIECEWISE_CONSTANT, "`a // b`; 0 for an integer b of 0."
)
remainder: Binary = from_ufunc(
    "remainder",
    np.remainder,
    lambda g, a, b, y: [g, -g * (a // b)],
    "`a % b`, with the sign of b; 0 for an integer b of 0.",
    kinks="at a jump, the slope beside it",
)
sqrt: Unary = from_ufunc(
    "sqrt",
    np.sqrt,
    lambda g, x, y: g / (2 * y),
    "The square root.",
    domain=POSITIVE,
    kinks=ON_A_CUT,
)


def _pow_derivative(g: Tensor, a: Tensor, b: Tensor, y: Tensor) -> list[Tensor]:
    # a**0 is constant in a, and 0**b in a positive b: there the formulas would give 0 * inf.
    at_zero = a == 0
    return [
        g * (b * ops.where(at_zero & (b == 0), 1, a) ** (b - 1)),
        g * (y * ops.log(ops.where(at_zero & (y == 0), 1, a))),
    ]


pow: Binary = from_ufunc(
    "pow",
    np.power,
    _pow_derivative,
    "`a ** b`.",
    domain=POSITIVE,
    kinks="`a ** 0` has slope 0 in a, and `0 ** b` in a positive b",
)


square: Unary = from_ufunc(
    "square", np.square, lambda g, x, y: g * (2 * x), "`x * x`.", expand=lambda x: x * x
)
reciprocal: Unary = built_in(
    "reciprocal",
    Kind.ELEMENTWISE,
    expand=lambda x: 1 / x,
    samples=samples_of(1, POSITIVE),
    doc="`1 / x`.",
    types=TO_FLOAT,
)


def _abs_derivative(g: Tensor, x: Tensor, y: Tensor) -> Tensor:
    if x.dtype.kind == "c":
        return g * ops.where(y == 0, 0, ops.conj(x) / y)
    return g * sign(x)


abs: Unary = from_ufunc("abs", np.abs, _abs_derivative, "The absolute value.", kinks="slope 0 at 0")


def _infer_sign(x: TensorSpec) -> TensorSpec:
    if x.dtype.kind == "b" or x.dtype != real_dtype(x.dtype):
        raise ArgumentTypeError(f"expected real numbers, not {x.dtype}; convert with tp.astype")
    return x


sign: Builder = built_in(
    "sign",
    Kind.ELEMENTWISE,
    compute=np.sign,
    infer=_infer_sign,
    gradient=PIECEWISE_CONSTANT,
    samples=samples_of(1),
)


_TIES_AND_NAN = f"{TIES}; if either is NaN, both get all of it"


def _share(g: Tensor, loses: Tensor, ties: Tensor) -> Tensor:
    return ops.where(loses, 0, ops.where(ties, g / 2, g))


maximum: Binary = from_ufunc(
    "maximum",
    np.maximum,
    lambda g, a, b, y: [_share(g, a < b, a == b), _share(g, b < a, a == b)],
    "The larger of two, or NaN if either is.",
    kinks=_TIES_AND_NAN,
)
minimum: Binary = from_ufunc(
    "minimum",
    np.minimum,
    lambda g, a, b, y: [_share(g, b < a, a == b), _share(g, a < b, a == b)],
    "The smaller of two, or NaN if either is.",
    kinks=_TIES_AND_NAN,
)


def _clip_derivative(g: Tensor, x: Tensor, low: Tensor, high: Tensor, y: Tensor) -> list[Tensor]:
    below, above = x < low, maximum(x, low) > high
    return [
        ops.where(below | above, 0, g),
        ops.where(below & ~above, g, 0),
        ops.where(above, g, 0),
    ]


clip: Builder = built_in(
    "clip",
    Kind.ELEMENTWISE,
    operands="x low high",
    # `np.clip` is documented as this, but may pass over a complex NaN.
    compute=lambda x, low, high: np.minimum(np.maximum(x, low), high),
    expand=lambda x, low, high: minimum(maximum(x, low), high),
    promote=to_common_type,
    gradient=rule(_clip_derivative),
    kinks="slope 1 at a bound",
    samples=samples_of(3),
)

copysign: Binary = from_ufunc(
    "copysign",
    np.copysign,
    lambda g, a, b, y: [g * sign(a) * copysign(1, b), None],
    "The magnitude of a with the sign of b, which gets no gradient.",
    kinks="slope 0 where a is 0",
)
nextafter: Binary = from_ufunc(
    "nextafter",
    np.nextafter,
    lambda g, a, b, y: [g, None],
    "The float next to a, towards b. Its slope in a is 1, and b gets no gradient.",
)
floor: Unary = from_ufunc("floor", np.floor, PIECEWISE_CONSTANT, "Rounded towards -infinity.")
ceil: Unary = from_ufunc("ceil", np.ceil, PIECEWISE_CONSTANT, "Rounded towards +infinity.")
trunc: Unary = from_ufunc("trunc", np.trunc, PIECEWISE_CONSTANT, "Rounded towards zero.")
round: Unary = from_ufunc("round", np.rint, PIECEWISE_CONSTANT, "Rounded, halves to even.")


def _infer_terms(*terms: TensorSpec) -> TensorSpec:
    if not terms:
        raise ArgumentTypeError("expected at least one term")
    return TensorSpec(common_shape(*(term.shape for term in terms)), terms[0].dtype)


def _add_in_order(*terms: Any) -> Any:
    return functools.reduce(operator.add, terms)


def _term_samples(draw: Draw) -> list[Sample]:
    cases = [((2, 19), 3), ((), 2), ((0, 3), 2), ((3,), 1), ((2,), 20)]
    return [sample(*(draw(*shape) for _ in range(count))) for shape, count in cases]


def _sum_of_terms(name: str, **fields: Any) -> Builder:
    return built_in(
        name,
        Kind.ELEMENTWISE,
        operands="*terms",
        infer=_infer_terms,
        promote=to_common_type,
        gradient=lambda node, grad: [grad] * len(node.inputs),
        samples=_term_samples,
        **fields,
    )


add_n: Builder = _sum_of_terms("add_n", compute=_add_in_order)
# One step of a running sum. The planner stores it, in place, before it starts the next term.
accumulate: Builder = _sum_of_terms("accumulate", compute=_add_in_order)
# It has no compute of its own, so that the reference device also holds one term at a time.
accumulate_n: Builder = _sum_of_terms(
    "accumulate_n", expand=lambda *terms: functools.reduce(accumulate, terms)
)
