"""Constant folding and algebraic simplification.

No rule reorders a float sum, or changes where a NaN or an infinity appears. Afterwards no kernel
reads or writes an empty tensor, and no value has more than MAX_OPERANDS operands.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tensorplay.compiler.frontend.symbols import Space, nominal_count
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.short_axes import with_short_axes_first
from tensorplay.compiler.tensor_ir.strided_operands import with_contiguous_operands
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.tensor_ir.view_sinking import with_view_last
from tensorplay.compiler.traits import (
    CUMULATIVES,
    REDUCTIONS,
    SCATTERS,
    VIEWS,
    combiner_of,
    traits_of,
)
from tensorplay.graph.dtypes import DType, extremes
from tensorplay.registry.op import Kind
from tensorplay.registry.ops import MAX_OPERANDS
from tensorplay.registry.table import find_op

Rule = Callable[[Emitter, Value], Value | None]

# So many powers of one base repay storing its logarithm.
_SHARED_POWERS = 8
# It keeps the time to simplify linear in the graph.
_MOST_MASK_VIEWS = 8


def simplify(emit: Emitter, value: Value) -> Value | None:
    """Something simpler that equals `value`, or None."""
    if value.op == "fill":
        return None
    if 0 in value.shape:
        return emit.fill(0, value.dtype, value.shape)
    layouts = (with_short_axes_first, with_view_last, with_contiguous_operands)
    for rule in (_without_empty_inputs, _folded, _RULES.get(value.op), *layouts):
        if rule is not None and (result := rule(emit, value)) is not None:
            return result
    return None


def identity_of(reduction: str, dtype: DType) -> Any:
    """The reduction of no elements."""
    lowest, highest = extremes(dtype)
    identities = {"add": 0, "multiply": 1, "maximum": lowest, "minimum": highest}
    return identities[combiner_of(reduction)]


def _number(value: Value) -> Any:
    """The one number that `value` has everywhere, or None."""
    return value.attrs["value"] if value.op == "fill" else None


def _broadcast_like(emit: Emitter, x: Value, value: Value) -> Value:
    return emit.view("broadcast_to", x, value.shape)


def _without_empty_inputs(emit: Emitter, value: Value) -> Value | None:
    filled = [x for x in value.inputs if 0 not in x.shape]
    if len(filled) == len(value.inputs):
        return None
    if value.op == "concat":
        return emit.make("concat", filled, value.shape, value.dtype, **value.attrs)
    if value.op in SCATTERS:
        return value.inputs[0]
    number = identity_of(value.op, value.dtype) if value.op in REDUCTIONS else 0
    return emit.fill(number, value.dtype, value.shape)


def _folded(emit: Emitter, value: Value) -> Value | None:
    numbers = [_number(x) for x in value.inputs]
    if not numbers or any(number is None for number in numbers):
        return None
    if value.op in VIEWS:
        is_uniform = not traits_of(value.op).pads or not any(numbers[0].tobytes())
        return emit.fill(numbers[0], value.dtype, value.shape) if is_uniform else None
    op = find_op(value.op)
    if op.kind is not Kind.ELEMENTWISE or op.compute is None:
        return None
    attrs = {"dtype": value.dtype} if value.op == "cast" else {}
    try:
        with np.errstate(all="ignore"):
            number = op.compute(*map(np.asarray, numbers), **attrs)
    except ValueError:  # A negative integer power, which the run's own check reports.
        return None
    return emit.fill(number, value.dtype, value.shape)


def _same_shape(emit: Emitter, value: Value) -> Value | None:
    (x,) = value.inputs
    return x if x.shape == value.shape and not any(value.attrs.get("starts", ())) else None


def _reshape(emit: Emitter, value: Value) -> Value | None:
    (x,) = value.inputs
    if x.op == "reshape":
        return emit.view("reshape", x.inputs[0], value.shape)
    return _same_shape(emit, value)


def _permute_dims(emit: Emitter, value: Value) -> Value | None:
    (x,), axes = value.inputs, value.attrs["axes"]
    if x.op == "permute_dims":
        combined = tuple(x.attrs["axes"][axis] for axis in axes)
        return emit.view("permute_dims", x.inputs[0], value.shape, axes=combined)
    moved = [axis for axis in axes if x.shape[axis] != 1]
    return emit.view("reshape", x, value.shape) if moved == sorted(moved) else None


def _cast(emit: Emitter, value: Value) -> Value | None:
    return value.inputs[0] if value.inputs[0].dtype == value.dtype else None


def _multiply(emit: Emitter, value: Value) -> Value | None:
    for x, other in (value.inputs, value.inputs[::-1]):
        if _number(other) == 1:
            return _broadcast_like(emit, x, value)
    return None


def _divide(emit: Emitter, value: Value) -> Value | None:
    x, divisor = value.inputs[0], _number(value.inputs[1])
    if divisor is None:
        return None
    fraction, exponent = math.frexp(divisor)
    if abs(fraction) != 0.5 or abs(exponent) > 100:  # Only a power of two has an exact reciprocal.
        return None
    return _broadcast_like(emit, emit.map("multiply", x, emit.fill(1 / divisor, x.dtype)), value)


def _pow(emit: Emitter, value: Value) -> Value | None:
    x, exponent = value.inputs[0], _number(value.inputs[1])
    if exponent is None:
        return _with_shared_logarithm(emit, value)
    result = emit.fill(1, x.dtype)
    if exponent == -1 and x.dtype.kind == "f":
        return _broadcast_like(emit, emit.map("divide", result, x), value)
    if exponent == 0.5:  # As NumPy does.
        return _broadcast_like(emit, emit.map("sqrt", x), value)
    if exponent not in (0, 1, 2, 3, 4):  # A kernel multiplies out others, with more care.
        return None
    for _ in range(int(exponent)):
        result = emit.map("multiply", result, x)
    return _broadcast_like(emit, result, value)


def _with_shared_logarithm(emit: Emitter, value: Value) -> Value | None:
    """Many powers of one base need its logarithm, which is most of their work, only once."""
    base, exponent = value.inputs
    is_shared = _SHARED_POWERS * nominal_count(base.shape) <= nominal_count(value.shape)
    if base.dtype.kind != "f" or base.op == "fill" or not is_shared:
        return None
    size = emit.map("abs", base)
    logarithm = emit.map("log", size)
    error = emit.map("log_error", size, logarithm)
    return emit.map("pow_by_log", base, exponent, logarithm, error)


def _abs(emit: Emitter, value: Value) -> Value | None:
    (x,) = value.inputs
    return emit.map("abs", *x.inputs) if x.op == "negative" and x.dtype.kind == "f" else None


def _where(emit: Emitter, value: Value) -> Value | None:
    condition, a, b = value.inputs
    if _number(condition) is not None:
        return _broadcast_like(emit, a if _number(condition) else b, value)
    if a.op == "where" and a.inputs[0] is condition:  # A gradient's mask, applied again.
        return _broadcast_like(emit, emit.map("where", condition, a.inputs[1], b), value)
    return None


def _logical(emit: Emitter, value: Value) -> Value | None:
    if value.inputs[0] is value.inputs[1]:
        return value.inputs[0]
    for x, other in (value.inputs, value.inputs[::-1]):
        if value.dtype.kind == "b" and _number(other) is not None:
            is_neutral = _number(other) == (value.op == "bitwise_and")
            return _broadcast_like(emit, x if is_neutral else other, value)
    return None


def _greater(emit: Emitter, value: Value) -> Value | None:
    """A gradient's mask goes through a view's rule as a number, and is then compared with 0."""
    x, views = value.inputs[0], list[Value]()
    while x.op in VIEWS and len(x.inputs) == 1 and len(views) < _MOST_MASK_VIEWS:
        views.append(x)
        x = x.inputs[0]
    if _number(value.inputs[1]) != 0 or x.op != "cast" or x.inputs[0].dtype.kind != "b":
        return None
    mask = x.inputs[0]
    for view in reversed(views):
        mask = emit.view(view.op, mask, view.shape, **view.attrs)
    return _broadcast_like(emit, mask, value)


def _add_n(emit: Emitter, value: Value) -> Value | None:
    if 1 < len(value.inputs) <= MAX_OPERANDS:
        return None
    total, *terms = value.inputs
    for start in range(0, len(terms), MAX_OPERANDS - 1):
        total = emit.map("add_n", total, *terms[start : start + MAX_OPERANDS - 1])
    return total


def _accumulate(emit: Emitter, value: Value) -> Value | None:
    if len(value.inputs) <= MAX_OPERANDS:
        return None
    *earlier, last = value.inputs
    return emit.map("accumulate", emit.map("add_n", *earlier), last)


def _concat(emit: Emitter, value: Value) -> Value | None:
    return value.inputs[0] if len(value.inputs) == 1 else None


def _cumulative(emit: Emitter, value: Value) -> Value | None:
    return value.inputs[-1] if value.shape[value.attrs["axis"]] == 1 else None


def matmul_as_sum(emit: Emitter, a: Value, b: Value, shape: Space) -> Value:
    """A matrix product as a sum of products, which fusion turns into one reduction."""
    rows = emit.view("reshape", a, (*a.shape, 1))
    columns = emit.view("reshape", b, (*b.shape[:-2], 1, *b.shape[-2:]))
    products = emit.map("multiply", rows, columns)
    return emit.reduce("sum", products, [len(products.shape) - 2], shape)


_RULES: dict[str, Rule] = {
    "abs": _abs,
    "accumulate": _accumulate,
    "add_n": _add_n,
    "bitwise_and": _logical,
    "bitwise_or": _logical,
    "broadcast_to": _same_shape,
    "cast": _cast,
    "concat": _concat,
    "divide": _divide,
    "greater": _greater,
    "multiply": _multiply,
    "pad": _same_shape,
    "permute_dims": _permute_dims,
    "pow": _pow,
    "reshape": _reshape,
    "slice": _same_shape,
    "where": _where,
    **dict.fromkeys(CUMULATIVES, _cumulative),
}
