"""Arithmetic, comparisons, activations and casts."""

import functools
from collections.abc import Callable
from typing import Any

from tensorplay import arrays
from tensorplay.graph.tensor import Tensor
from tensorplay.nn import functional
from tensorplay.onnx.converters.common import scalar
from tensorplay.onnx.folding import is_size
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import converts
from tensorplay.onnx.types import dtype_of
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type


def _hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return arrays.clip(alpha * x + beta, 0, 1)


def _shrink(x: Tensor, bias: float, lambd: float) -> Tensor:
    return as_type(ops.where(x < -lambd, x + bias, ops.where(x > lambd, x - bias, 0)), x.dtype)


def _is_infinite(x: Tensor, detect_negative: int, detect_positive: int) -> Tensor:
    return ops.isinf(x) & ops.where(x < 0, bool(detect_negative), bool(detect_positive))


_SAME_NAMES = "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Equal Erf Exp Expm1 Floor \
Greater IsNaN Less Log1p Reciprocal Relu Round Sigmoid Sign Sin Sinh Softplus Sqrt Tan Tanh Where"

# Each takes the node's inputs, and its attributes by name.
FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(ops, name.lower()) for name in _SAME_NAMES.split()},
    "Sub": ops.subtract,
    "Mul": ops.multiply,
    "Neg": ops.negative,
    "GreaterOrEqual": ops.greater_equal,
    "LessOrEqual": ops.less_equal,
    **dict.fromkeys(["And", "BitwiseAnd"], ops.bitwise_and),
    **dict.fromkeys(["Or", "BitwiseOr"], ops.bitwise_or),
    **dict.fromkeys(["Xor", "BitwiseXor"], ops.bitwise_xor),
    **dict.fromkeys(["Not", "BitwiseNot"], ops.bitwise_invert),
    "IsInf": _is_infinite,
    "Max": lambda *xs: functools.reduce(ops.maximum, xs),
    "Min": lambda *xs: functools.reduce(ops.minimum, xs),
    "Sum": lambda *xs: functools.reduce(ops.add, xs),
    "Mean": lambda *xs: functools.reduce(ops.add, xs) / len(xs),
    "Celu": lambda x, alpha: ops.where(x > 0, x, alpha * ops.expm1(x / alpha)),
    "Elu": functional.elu,
    "Gelu": functional.gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "LeakyRelu": lambda x, alpha=0.01: functional.leaky_relu(x, alpha),
    "Mish": lambda x: x * ops.tanh(ops.softplus(x)),
    "PRelu": functional.leaky_relu,
    "Selu": lambda x, alpha, gamma: gamma * functional.elu(x, alpha),
    "Shrink": _shrink,
    "Softsign": lambda x: x / (1 + abs(x)),
    "ThresholdedRelu": lambda x, alpha=1.0: ops.where(x > alpha, x, 0),
}


@converts(*FUNCTIONS)
def _function(node: Operation, *inputs: Tensor) -> Tensor:
    return FUNCTIONS[node.op_type](*inputs, **node.attrs)


@converts("Identity")
def _identity(node: Operation, x: Any) -> Any:
    return x


@converts("Log")
def _log(node: Operation, x: Tensor) -> Tensor:
    """Exporters write a log-softmax out in steps, and it gets the accuracy that the op has."""
    total = x.node
    if total.op == "sum" and total.inputs[0].node.op == "exp":
        return _log_of_total(total.inputs[0], **total.attrs)
    return ops.log(x)


def _log_of_total(exponentials: Tensor, **attrs: Any) -> Tensor:
    """The logarithm of a sum of `exp` nodes' elements, in which a term of 1 absorbs no others."""
    (exponents,) = exponentials.node.inputs
    ones = ops.sum(as_type(exponents == 0, exponents.dtype), **attrs)
    rest = ops.sum(ops.where(exponents == 0, exponentials - 1, exponentials), **attrs)
    return ops.where(ones == 0, ops.log(rest), ops.log1p(rest + (ones - 1)))


@converts("Cast")
def _cast(node: Operation, x: Tensor) -> Tensor:
    return as_type(x, dtype_of(node.attrs["to"]))


@converts("CastLike")
def _cast_like(node: Operation, x: Tensor, model: Tensor) -> Tensor:
    return as_type(x, model.dtype)


@converts("Clip")
def _clip(
    node: Operation, x: Tensor, low: Tensor | None = None, high: Tensor | None = None
) -> Tensor:
    return arrays.clip(x, *(None if bound is None else scalar(bound) for bound in (low, high)))


def _rounds_down(node: Operation, *operands: Tensor) -> bool:
    """Whether no operand is negative, so that a quotient of sizes stays one node."""
    entries = (node._knowledge.constants.entries(x) if x.size == 1 else None for x in operands)
    return operands[0].dtype.kind == "u" or all(each and is_size(each[0]) for each in entries)


@converts("Div")
def _divide(node: Operation, a: Tensor, b: Tensor) -> Tensor:
    if a.dtype.kind == "f":
        return a / b
    if _rounds_down(node, a, b):
        return a // b
    return ops.where(_has_opposite_signs(a, b) & (a % b != 0), a // b + 1, a // b)


def _has_opposite_signs(a: Tensor, b: Tensor) -> Tensor:
    return (a < 0) != (b < 0)


@converts("Mod")
def _mod(node: Operation, a: Tensor, b: Tensor) -> Tensor:
    if not node.option("fmod", (0, 1)):
        return a % b
    if a.dtype.kind == "f":
        return ops.copysign(abs(a) % abs(b), a)
    return ops.where(_has_opposite_signs(a, b) & (a % b != 0), a % b - b, a % b)


@converts("Pow")
def _pow(node: Operation, base: Tensor, exponent: Tensor) -> Tensor:
    if base.dtype.kind == "f":
        return ops.pow(base, as_type(exponent, base.dtype))
    if exponent.dtype.kind == "f":
        return as_type(ops.pow(base, exponent), base.dtype)
    # The inverse of an integer, rounded towards 0, is 0 unless it is the integer itself.
    exponent = as_type(exponent, base.dtype)
    return ops.where((exponent < 0) & (abs(base) != 1), 0, ops.pow(base, abs(exponent)))


@converts("BitShift")
def _shift(node: Operation, x: Tensor, count: Tensor) -> Tensor:
    return x << count if node.option("direction", ("LEFT", "RIGHT")) == "LEFT" else x >> count
