"""Complex numbers, on which ONNX has no arithmetic, as their two parts.

Each rewritten result is a `complex` node, so the next op finds the parts as that node's inputs.
Only around a Fourier transform is one written, as the pairs that DFT takes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tensorplay import arrays
from tensorplay.graph.dtypes import DType, real_dtype
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.writers.builder import Builder
from tensorplay.onnx.writers.table import WRITERS, writes
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, apply_op, as_tensor, as_type
from tensorplay.registry.attributes import Size
from tensorplay.registry.op import Op

# The ops that are written with complex inputs or outputs.
WRITTEN = {"complex", "fft", "real", "imag"}

# Ops that do the same to each part.
_LINEAR = {
    *("add", "subtract", "negative", "add_n", "accumulate", "sum", "sum_to_shape", "where"),
    *("identity", "stop_gradient", "ensure_shape", "require", "cumulative_sum", ops.DEBUG_PRINT),
    *("reshape", "broadcast_to", "permute_dims", "flip", "slice", "pad", "concat"),
    *("gather", "scatter_add", "scatter_set", "skew_slice", "skew_pad"),
}


def _product(multiply: Callable[..., Tensor], *parts: Tensor, **attrs: Any) -> Tensor:
    a, b, c, d = parts
    return ops.complex(
        multiply(a, c, **attrs) - multiply(b, d, **attrs),
        multiply(a, d, **attrs) + multiply(b, c, **attrs),
    )


def _divide(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    """The divisor is scaled, so that its square neither overflows nor underflows."""
    scale = ops.maximum(abs(c), abs(d))
    c, d = c / scale, d / scale
    size = (c * c + d * d) * scale
    return ops.complex((a * c + b * d) / size, (b * c - a * d) / size)


def _cast(a: Tensor, b: Tensor, dtype: DType) -> Tensor:
    if dtype.kind == "c":
        return ops.complex(as_type(a, real_dtype(dtype)), as_type(b, real_dtype(dtype)))
    return (a != 0) | (b != 0) if dtype.kind == "b" else as_type(a, dtype)


def _fft(a: Tensor, b: Tensor, axis: int, inverse: bool) -> Tensor:
    """DFT divides its inverse by the length. Swapping the parts inverts without that."""
    order = -1 if inverse else 1
    lines = [arrays.moveaxis(part, axis, -1) for part in (a, b)[::order]]
    shape = ops.shape_of(lines[0])
    rows = [ops.reshape(x, shape=(ops.product(shape[:-1]), shape[-1])) for x in lines]
    spectrum = ops.fft(ops.complex(*rows), axis=1, inverse=False)
    parts = [ops.reshape(part(spectrum), shape=shape) for part in (ops.real, ops.imag)]
    return ops.complex(*(arrays.moveaxis(part, -1, axis) for part in parts[::order]))


def _weights(half: Tensor, axis: int, points: Size, doubled: bool) -> Tensor | int:
    """How often each term of a real signal's spectrum counts."""
    frequency = ops.positions_along(half, axis)
    is_inner = (frequency > 0) & (2 * frequency < points)
    return as_type(is_inner, half.dtype) + 1 if doubled else 1


def _rfft(x: Tensor, axis: int, inverse: bool, doubled: bool) -> Tensor:
    whole, points = _fft(x, ops.filled_like(x, 0), axis, inverse), ops.size_of(x, axis)
    a, b = (ops.slice_along(part, axis, 0, points // 2 + 1) for part in whole.node.inputs)
    weights = _weights(a, axis, points, doubled)
    return ops.complex(a * weights, b * weights)


def _hfft(
    a: Tensor, b: Tensor, axis: int, points: tuple[Size], inverse: bool, doubled: bool
) -> Tensor:
    # The terms that would count once in a Hermitian signal are real.
    b = ops.where(_weights(a, axis, *points, True) == 1, 0, b)
    weights = _weights(a, axis, *points, doubled)
    a, b = (ops.pad_along(part * weights, axis, 0, *points) for part in (a, b))
    return _fft(a, b, axis, inverse).node.inputs[0]


# Each takes the real and the imaginary part of each operand.
_RULES: dict[str, Any] = {
    "real": lambda a, b: a,
    "imag": lambda a, b: b,
    "conj": lambda a, b: ops.complex(a, -b),
    "abs": ops.hypot,
    "multiply": lambda *parts: _product(ops.multiply, *parts),
    "matmul": lambda *parts: _product(ops.matmul, *parts),
    "conv2d": lambda *parts, **attrs: _product(ops.conv2d, *parts, **attrs),
    ops.CONV_TRANSPOSE: lambda *parts, **attrs: _product(ops.conv_transpose, *parts, **attrs),
    "divide": _divide,
    "exp": lambda a, b: ops.complex(ops.exp(a) * ops.cos(b), ops.exp(a) * ops.sin(b)),
    "log": lambda a, b: ops.complex(ops.log(ops.hypot(a, b)), ops.atan2(b, a)),
    "equal": lambda a, b, c, d: (a == c) & (b == d),
    "not_equal": lambda a, b, c, d: (a != c) | (b != d),
    "isnan": lambda a, b: ops.isnan(a) | ops.isnan(b),
    "isinf": lambda a, b: ops.isinf(a) | ops.isinf(b),
    "isfinite": lambda a, b: ops.isfinite(a) & ops.isfinite(b),
    "dimension_size": lambda a, b, axis: ops.dimension_size(a, axis=axis),
    "cast": _cast,
    "fft": _fft,
    ops.HFFT: _hfft,
}


def has_rule(op: str) -> bool:
    """Whether `in_parts` knows the op."""
    return op in _RULES or op in _LINEAR


def in_parts(op: Op, operands: Sequence[Tensor], attrs: Mapping[str, Any]) -> Tensor | None:
    """A node with a complex input or output in real ops, if there is a way."""
    if op.name == ops.BARRIER:
        return operands[0]
    given = [x for x in operands if x.dtype.kind == "c"]
    if not given:
        return _from_real(op, operands, attrs)
    if any(x.node.op != "complex" for x in given):
        return None
    if op.name in _RULES:
        return _RULES[op.name](*(part for x in given for part in x.node.inputs), **attrs)
    if op.name not in _LINEAR:
        return None
    sides = ([x.node.inputs[i] if x.dtype.kind == "c" else x for x in operands] for i in (0, 1))
    return ops.complex(*(apply_op(op, side, attrs) for side in sides))


def _from_real(op: Op, operands: Sequence[Tensor], attrs: Mapping[str, Any]) -> Tensor | None:
    if op.name == CONSTANT:
        return ops.complex(as_tensor(attrs["value"].real), as_tensor(attrs["value"].imag))
    if op.name == ops.RFFT:
        return _rfft(operands[0], **attrs)
    if op.name == "cast":
        real = as_type(operands[0], real_dtype(attrs["dtype"]))
        return ops.complex(real, ops.filled_like(real, 0))
    return ops.complex(*arrays.broadcast_arrays(*operands)) if op.name == "complex" else None


@writes("complex")
def _pairs(builder: Builder, *parts: Tensor) -> str:
    return builder("Concat", *(builder("Unsqueeze", part, [-1]) for part in parts), axis=-1)


WRITERS["fft"] = lambda builder, x, axis, inverse: builder("DFT", x, axis=axis)
WRITERS["real"] = lambda builder, x: builder("Gather", x, 0, axis=-1)
WRITERS["imag"] = lambda builder, x: builder("Gather", x, 1, axis=-1)
