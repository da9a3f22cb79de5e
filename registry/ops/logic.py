"""Comparisons, bitwise operations and selection."""

import numpy as np

from tensorplay.graph.shapes import TensorSpec, broadcast_shapes
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.descriptions import Binary, Unary
from tensorplay.registry.op import Kind, sample
from tensorplay.registry.ops.elementwise import DISCRETE, from_ufunc, rule, samples_of
from tensorplay.registry.promotion import condition_first, to_common_type

equal: Binary = from_ufunc("equal", np.equal, DISCRETE, "`a == b`.")
not_equal: Binary = from_ufunc("not_equal", np.not_equal, DISCRETE, "`a != b`.")
less: Binary = from_ufunc("less", np.less, DISCRETE, "`a < b`.")
less_equal: Binary = from_ufunc("less_equal", np.less_equal, DISCRETE, "`a <= b`.")
greater: Binary = from_ufunc("greater", np.greater, DISCRETE, "`a > b`.")
greater_equal: Binary = from_ufunc("greater_equal", np.greater_equal, DISCRETE, "`a >= b`.")

isnan: Unary = from_ufunc("isnan", np.isnan, DISCRETE, "Whether x is NaN.")
isinf: Unary = from_ufunc("isinf", np.isinf, DISCRETE, "Whether x is infinite.")
isfinite: Unary = from_ufunc(
    "isfinite", np.isfinite, DISCRETE, "Whether x is neither NaN nor infinite."
)
signbit: Unary = from_ufunc("signbit", np.signbit, DISCRETE, "Whether the sign bit is set.")

bitwise_and: Binary = from_ufunc("bitwise_and", np.bitwise_and, DISCRETE, "`a & b`.")
bitwise_or: Binary = from_ufunc("bitwise_or", np.bitwise_or, DISCRETE, "`a | b`.")
bitwise_xor: Binary = from_ufunc("bitwise_xor", np.bitwise_xor, DISCRETE, "`a ^ b`.")
bitwise_invert: Unary = from_ufunc("bitwise_invert", np.invert, DISCRETE, "`~x`.")
bitwise_left_shift: Binary = from_ufunc(
    "bitwise_left_shift", np.left_shift, DISCRETE, "`a << b`.", domain=(-70, 70)
)
bitwise_right_shift: Binary = from_ufunc(
    "bitwise_right_shift", np.right_shift, DISCRETE, "`a >> b`.", domain=(-70, 70)
)


def _infer_where(condition: TensorSpec, a: TensorSpec, b: TensorSpec) -> TensorSpec:
    return TensorSpec(broadcast_shapes(condition.shape, a.shape, b.shape), a.dtype)


where: Builder = built_in(
    "where",
    Kind.ELEMENTWISE,
    operands="condition a b",
    compute=np.where,
    infer=_infer_where,
    promote=condition_first,
    kinks="what is not selected adds exactly 0, even if it is NaN or infinite",
    gradient=rule(lambda g, chosen, a, b, y: [None, where(chosen, g, 0), where(chosen, 0, g)]),
    samples=lambda draw: [
        sample(condition.real > 0, a, b) for (condition, a, b), _ in samples_of(3)(draw)
    ],
)

# x, but 0 where `cause` is infinite. Gradient rules use it for a slope at an infinite bound, whose
# factor is 0. So unlike `where` it needs no mask, which every further derivative would carry along.
unless_infinite: Builder = built_in(
    "unless_infinite",
    Kind.ELEMENTWISE,
    operands="cause x",
    expand=lambda cause, x: where(isinf(cause), 0, x),
    promote=to_common_type,
    kinks="the gradient passes to x, also where the cause is infinite",
    gradient=rule(lambda g, cause, x, y: [None, g]),
    samples=samples_of(2),
    doc="x, but 0 where `cause` is infinite.",
)
