"""The writers. Each takes the forms of its op that the rewrites leave."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import BOOL, FLOAT64, INT64, Array, DType, extremes
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.folding import is_size
from tensorplay.onnx.types import CODES
from tensorplay.onnx.writers.builder import Builder
from tensorplay.onnx.writers.table import WRITERS, writes
from tensorplay.registry import ops

_SAME_NAMES = "Abs Acos Acosh Add Asin Asinh Atan Atanh Ceil Cos Cosh Det Equal Erf Exp Floor \
Greater IsInf IsNaN Less Log MatMul Pow Relu Round Sigmoid Sign Sin Sinh Sqrt Tan Tanh Where"
_PLAIN = {name.lower(): name for name in _SAME_NAMES.split()} | {
    "subtract": "Sub",
    "multiply": "Mul",
    "divide": "Div",
    "negative": "Neg",
    "maximum": "Max",
    "minimum": "Min",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "less_equal": "LessOrEqual",
    "greater_equal": "GreaterOrEqual",
}
_LOGICAL = {"bitwise_and": "And", "bitwise_or": "Or", "bitwise_xor": "Xor", "bitwise_invert": "Not"}
_REDUCTIONS = {"sum": "ReduceSum", "prod": "ReduceProd", "max": "ReduceMax", "min": "ReduceMin"}


def _plain(op_type: str, builder: Builder, *operands: Tensor, **attrs: Any) -> str:
    return builder(op_type, *operands, **attrs)


def _logical(op_type: str, builder: Builder, *operands: Tensor) -> str:
    return builder(op_type if operands[0].dtype == BOOL else f"Bitwise{op_type}", *operands)


def _reduction(
    op_type: str, builder: Builder, x: Tensor, axis: Sequence[int], keepdims: bool, **_: Any
) -> str:
    return builder(op_type, x, axis, keepdims=int(keepdims)) if axis else builder.name_of(x)


_FAMILIES: list[tuple[Callable[..., str], dict[str, str]]] = [
    (_plain, _PLAIN),
    (_logical, _LOGICAL),
    (_reduction, _REDUCTIONS),
]
WRITERS.update(
    (op, functools.partial(write, op_type))
    for write, family in _FAMILIES
    for op, op_type in family.items()
)


@writes("constant")
def _constant(builder: Builder, value: Array) -> str:
    return builder.name_of(value)


@writes("cast")
def _cast(builder: Builder, x: Tensor, dtype: DType) -> str:
    return builder.cast(x, dtype)


@writes("floor_divide")
def _floor_divide(builder: Builder, a: Tensor, b: Tensor) -> str:
    """Of integers, by neither 0 nor -1. Div rounds towards 0."""
    quotient, zero = builder("Div", a, b), a.dtype.type(0)
    if a.dtype.kind == "u" or (is_size(a) and is_size(b)):
        return quotient
    is_exact = builder("Equal", builder("Mul", quotient, b), a)
    is_negative = builder("Xor", builder("Less", a, zero), builder("Less", b, zero))
    went_up = builder("And", is_negative, builder("Not", is_exact))
    return builder("Sub", quotient, builder.cast(went_up, a.dtype))


@writes("remainder")
def _remainder(builder: Builder, a: Tensor, b: Tensor) -> str:
    """Of integers, by neither 0 nor -1; or of floats that are not negative."""
    return builder("Mod", a, b, fmod=int(a.dtype.kind == "f"))


WRITERS["bitwise_left_shift"] = functools.partial(_plain, "BitShift", direction="LEFT")
WRITERS["bitwise_right_shift"] = functools.partial(_plain, "BitShift", direction="RIGHT")


@writes("cumulative_sum")
def _cumulative_sum(builder: Builder, x: Tensor, axis: int) -> str:
    return builder("CumSum", x, axis)


@writes("argsort")
def _argsort(builder: Builder, x: Tensor) -> str:
    """Without NaN. Of equal elements TopK puts the first one first."""
    return builder.node("TopK", [x, builder("Shape", x, start=-1)], 2, largest=0)[1]


@writes("dimension_size")
def _dimension_size(builder: Builder, x: Tensor, axis: int) -> str:
    return builder("Gather", builder("Shape", x), axis)


@writes("iota")
def _iota(builder: Builder, shape: Sequence[Any]) -> str:
    """Of one axis."""
    return builder("Range", 0, builder.size(shape[0]), 1)


@writes("reshape")
def _reshape(builder: Builder, x: Tensor, shape: Sequence[Any]) -> str:
    return builder("Reshape", x, builder.vector(shape), allowzero=1)


@writes("broadcast_to")
def _broadcast_to(builder: Builder, x: Tensor, shape: Sequence[Any]) -> str:
    return builder("Expand", x, builder.vector(shape))


@writes("permute_dims")
def _permute_dims(builder: Builder, x: Tensor, axes: Sequence[int]) -> str:
    is_still = list(axes) == sorted(axes)
    return builder.name_of(x) if is_still else builder("Transpose", x, perm=axes)


@writes("concat")
def _concat(builder: Builder, *parts: Tensor, axis: int) -> str:
    return builder("Concat", *parts, axis=axis)


@writes("flip")
def _flip(builder: Builder, x: Tensor | str, axis: Sequence[int]) -> str:
    if not axis:
        return builder.name_of(x)
    back, lowest = [-1] * len(axis), [extremes(INT64)[0]] * len(axis)
    return builder("Slice", x, back, lowest, axis, back)


@writes("slice")
def _slice(builder: Builder, x: Tensor, starts: Any, steps: Sequence[int], shape: Any) -> str:
    if not x.ndim:
        return builder.name_of(x)
    first = builder.vector(starts)
    if all(isinstance(size, int) for size in (*starts, *shape)):
        ends = builder.name_of(np.add(starts, np.multiply(shape, steps), dtype=INT64))
    else:
        ends = builder("Add", first, builder("Mul", builder.vector(shape), steps))
    return builder("Slice", x, first, ends, list(range(x.ndim)), steps)


@writes("pad")
def _pad(builder: Builder, x: Tensor, starts: Any, steps: Any, shape: Any) -> str:
    """With steps of 1."""
    if not x.ndim:
        return builder.name_of(x)
    if all(isinstance(size, int) for size in (*starts, *shape, *x.shape)):
        spare = np.subtract(shape, np.array(x.shape), dtype=INT64)
        before = np.clip(starts, 0, spare)
        return builder("Pad", x, np.concatenate([before, spare - before]))
    padding = builder("Sub", builder.vector(shape), builder("Shape", x))
    first = builder.vector(starts)
    return builder("Pad", x, builder("Concat", first, builder("Sub", padding, first), axis=0))


@writes("gather")
def _gather(builder: Builder, x: Tensor, index: Tensor) -> str:
    """By one index, which is in range."""
    return builder("Gather", x, index)


def _scatter(reduction: str, builder: Builder, x: Tensor, updates: Tensor, index: Tensor) -> str:
    """By one vector of indices, which are in range. ScatterND may race where they repeat."""
    column = builder("Unsqueeze", index, list(range(1, x.ndim))) if x.ndim > 1 else index
    places = builder("Expand", column, builder("Shape", updates))
    return builder("ScatterElements", x, places, updates, reduction=reduction)


WRITERS["scatter_add"] = functools.partial(_scatter, "add")
# Its updates rise, from above anything in x, and so the last is the largest.
WRITERS["scatter_set"] = functools.partial(_scatter, "max")


@writes("conv2d")
def _conv(
    builder: Builder,
    x: Tensor,
    kernel: Tensor,
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int,
) -> str:
    result = builder(
        "Conv",
        builder("Transpose", x, perm=(0, 3, 1, 2)),
        builder("Transpose", kernel, perm=(3, 2, 0, 1)),
        strides=stride,
        pads=(*padding[::2], *padding[1::2]),
        dilations=dilation,
        group=groups,
    )
    return builder("Transpose", result, perm=(0, 2, 3, 1))


@writes(ops.CONV_TRANSPOSE)
def _conv_transpose(builder: Builder, y: Tensor, kernel: Tensor, **attrs: Any) -> str:
    last = y.ndim - 1
    result = builder(
        "ConvTranspose",
        builder("Transpose", y, perm=(0, last, *range(1, last))),
        builder("Transpose", kernel, perm=(last, last - 1, *range(last - 1))),
        strides=attrs["stride"],
        dilations=attrs["dilation"],
        group=attrs["groups"],
    )
    return builder("Transpose", result, perm=(0, *range(2, y.ndim), 1))


@writes("require")
def _require(builder: Builder, x: Tensor, holds: Tensor, error: str, message: str) -> str:
    """`holds` is a scalar."""
    return builder.checked(x, x.dtype, holds, message.replace("{}", "?"))


@writes("stream_key")
def _stream_key(builder: Builder, stream: int) -> str:
    """The runtime draws the key, once in a run, so that a gradient sees its forward pass's."""
    return builder.shared(stream, _random_key)


def _random_key(builder: Builder) -> str:
    """A runtime's uniform numbers may have few random bits, so four of them make 64."""
    (drawn,) = builder.node("RandomUniform", [], 1, shape=[4], high=2.0**16, dtype=CODES[FLOAT64])
    parts = builder("Mul", builder.cast(drawn, INT64), [2**shift for shift in (0, 16, 32, 48)])
    total = functools.reduce(
        lambda a, b: builder("Add", a, b), (builder("Gather", parts, i) for i in range(4))
    )
    return builder.cast(total, ops.UINT64)
