"""Rewrites for types that ONNX's ops do not take, and for values that they leave undefined."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorplay import arrays
from tensorplay.graph.dtypes import BOOL, INT64, DType, extremes, is_half, is_inexact
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.writers.table import REWRITES, rewrites
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, apply_op, as_type, as_widened
from tensorplay.registry.attributes import Size
from tensorplay.registry.op import Op

# Ops that give the same bits whether or not the highest is a sign.
_MODULAR = {
    *("add", "subtract", "multiply", "negative", "pow", "matmul", "equal", "where", "pad"),
    *("sum", "prod", "cumulative_sum", "scatter_add", "require"),
}
# Ops that depend on the order of numbers alone.
_ORDERED = {
    *("less", "less_equal", "greater", "greater_equal", "maximum", "minimum", "max", "min"),
    "argsort",
}
_NARROW_ONLY = {"abs", "sign", "floor_divide", "remainder"}
# Which operands have the result's type, where not all do.
_DATA = {"where": slice(1, 3), "scatter_add": slice(2), "require": slice(1)}
_TAKE_HALVES = {
    *("cast", "dimension_size", "identity", "stop_gradient", "barrier"),
    *("reshape", "permute_dims", "slice", "flip", "concat", "gather"),
}
_SIGN_BIT = extremes(INT64)[0]


def widened(op: Op, operands: Sequence[Tensor], attrs: Mapping[str, Any]) -> Tensor | None:
    """The op in int64, if its type is bool or an integer that few ops and runtimes take."""
    if op.name not in _MODULAR | _ORDERED | _NARROW_ONLY:
        return None
    data, wide = _DATA.get(op.name, slice(None)), list(operands)
    dtype = wide[data][0].dtype
    is_full = dtype == ops.UINT64
    is_common = is_inexact(dtype) or dtype.name in ("int32", "int64")
    if is_common or (is_full and op.name in _NARROW_ONLY):
        return None
    wide[data] = [as_type(x, INT64) for x in wide[data]]
    if is_shifted := is_full and op.name in _ORDERED:
        wide[data] = [x ^ _SIGN_BIT for x in wide[data]]
    result = apply_op(op, wide, attrs)
    if result.dtype == BOOL or op.name == "argsort":
        return result
    # The maximum or minimum of no elements is the type's own extreme value.
    if op.name in ("max", "min") and not is_full:
        result = ops.clip(result, *map(int, extremes(dtype)))
    return as_type(result ^ _SIGN_BIT if is_shifted else result, dtype)


def in_float32(op: Op, operands: Sequence[Tensor], attrs: Mapping[str, Any]) -> Tensor | None:
    """A move of 16-bit floats in float32, which is exact, unless runtimes take them as they are."""
    if op.name in _TAKE_HALVES or not any(is_half(x.dtype) for x in operands):
        return None
    dtype = operands[_DATA.get(op.name, slice(None))][0].dtype
    return as_type(apply_op(op, list(map(as_widened, operands)), attrs), dtype)


REWRITES.update(
    {
        **dict.fromkeys(["identity", "stop_gradient", "barrier"], lambda x, *others: x),
        ops.DEBUG_PRINT: lambda x, label: x,
        **dict.fromkeys(["add_n", "accumulate"], lambda *terms: functools.reduce(ops.add, terms)),
        **dict.fromkeys(["floor", "ceil", "round"], lambda x: None if _is_float(x) else x),
        **dict.fromkeys(["isnan", "isinf"], lambda x: None if _is_float(x) else _all(x, False)),
        "isfinite": lambda x: abs(x) < np.inf if _is_float(x) else _all(x, True),
        "not_equal": lambda a, b: ~(a == b),
        "relu": lambda x: None if _is_float(x) else ops.maximum(x, 0),
        "trunc": lambda x: ops.copysign(ops.floor(abs(x)), x) if _is_float(x) else x,
        "signbit": lambda x: (x < 0) | (1 / x < 0),
        "copysign": lambda a, b: abs(a) * ops.where(ops.signbit(b), a.dtype.type(-1), 1),
    }
)


def _is_float(x: Tensor) -> bool:
    return x.dtype.kind == "f"


def _all(x: Tensor, value: bool) -> Tensor:
    return ops.filled(ops.shape_of(x), value, BOOL)


def _always(x: Tensor, holds: Callable[[Any], Any]) -> bool:
    return x.node.op == CONSTANT and bool(np.all(holds(x.node.attrs["value"])))


@rewrites("cast")
def _cast(x: Tensor, dtype: DType) -> Tensor | None:
    """Floats saturate."""
    if is_half(x.dtype) and dtype.kind in "iu":
        x = as_widened(x)
    if not (_is_float(x) and dtype.kind in "iu"):
        return None
    lowest, highest = extremes(dtype)
    is_below, is_above = x <= float(lowest), x >= float(highest)
    inside = as_type(ops.where(is_below | is_above | ops.isnan(x), 0, x), dtype)
    return ops.where(is_below, lowest, ops.where(is_above, highest, inside))


def _is_trap(b: Tensor) -> Tensor:
    """A processor faults on a division by 0, and of the lowest integer by -1."""
    return b == 0 if b.dtype.kind == "u" else (b == 0) | (b == -1)


def _truncated_remainder(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """The remainder with the sign of a, and whether that differs from the one with b's."""
    rest = ops.copysign(abs(a) % abs(b), a)
    return rest, (rest != 0) & ((rest < 0) != (b < 0))


@rewrites("remainder")
def _remainder(a: Tensor, b: Tensor) -> Tensor | None:
    if _is_float(a):
        rest, differs = _truncated_remainder(a, b)
        return ops.copysign(ops.where(differs, rest + b, rest), b)
    return None if _always(b, lambda value: value > 0) else a % ops.where(_is_trap(b), 1, b)


@rewrites("floor_divide")
def _floor_divide(a: Tensor, b: Tensor) -> Tensor | None:
    if _is_float(a):
        rest, differs = _truncated_remainder(a, b)
        return ops.where(b == 0, a / b, ops.round((a - rest) / b) - as_type(differs, a.dtype))
    if _always(b, lambda value: value > 0):
        return None
    return ops.where(_is_trap(b), a * b, a // ops.where(_is_trap(b), 1, b))


def _shift(shift: Callable[..., Tensor], x: Tensor, count: Tensor) -> Tensor:
    """BitShift takes unsigned integers, and a count below their width."""
    bits, places = as_type(x, ops.UINT64), as_type(count, ops.UINT64)
    if _always(count, lambda value: (value >= 0) & (value < 64)):
        return as_type(shift(bits, places), x.dtype)
    return as_type(ops.where(places < 64, shift(bits, places & 63), 0), x.dtype)


REWRITES["bitwise_left_shift"] = functools.partial(_shift, ops.bitwise_left_shift)


@rewrites("bitwise_right_shift")
def _right_shift(x: Tensor, count: Tensor) -> Tensor:
    if x.dtype.kind == "u":
        return _shift(ops.bitwise_right_shift, x, count)
    signs = -as_type(x < 0, x.dtype)
    return _shift(ops.bitwise_right_shift, x ^ signs, count) ^ signs


def _extreme(reduce: Callable[..., Tensor], x: Tensor, **attrs: Any) -> Tensor | None:
    """ReduceMax need not pass NaN on."""
    if not _is_float(x):
        return None
    count = ops.sum(as_type(ops.isnan(x), x.dtype), axis=attrs["axis"], keepdims=attrs["keepdims"])
    return ops.where(count > 0, np.nan, reduce(x, **attrs))


REWRITES["max"] = functools.partial(_extreme, ops.max)
REWRITES["min"] = functools.partial(_extreme, ops.min)


@rewrites("argsort")
def _argsort(x: Tensor) -> Tensor | None:
    """A second stable sort puts NaN last."""
    if not _is_float(x):
        return None
    is_nan = ops.isnan(x)
    order = ops.argsort(ops.where(is_nan, np.inf, x))
    again = ops.argsort(arrays.take_along_axis(as_type(is_nan, INT64), order))
    return arrays.take_along_axis(order, again)


@rewrites(ops.FIRST_IN_ORDER)
def _first_in_order(x: Tensor, count: tuple[Size], descending: bool) -> Tensor:
    return ops.slice_along(arrays.argsort(x, descending=descending), x.ndim - 1, 0, *count)


@rewrites(ops.POSITION_OF_RANK)
def _position_of_rank(x: Tensor, ranks: Tensor) -> Tensor:
    within = ops.clip(ranks, 0, ops.size_of(x, -1) - 1)
    return arrays.take_along_axis(ops.argsort(x), within[..., None])[..., 0]


@rewrites(ops.TRUE_POSITIONS)
def _true_positions(mask: Tensor, size: tuple[Size]) -> Tensor:
    last, (count,) = mask.ndim - 1, size
    *lines, positions = (ops.positions_along(mask, axis) for axis in range(mask.ndim))
    passed = ops.cumulative_sum(as_type(mask, INT64), axis=last)
    # All that is not wanted goes to a spare slot at the end.
    slots = ops.where(mask, ops.minimum(passed - 1, count), count)
    padding = ops.filled((*ops.shape_of(mask)[:-1], count + 1), -1, INT64)
    updates = ops.broadcast_to(positions + 1, shape=ops.shape_of(mask))
    return ops.slice_along(ops.scatter_add(padding, updates, *lines, slots), last, 0, count)


@rewrites(ops.POWER_OF_TWO)
def _power_of_two(x: Tensor) -> Tensor:
    """ONNX does not promise that its powers are exact."""
    limits = np.finfo(x.dtype)
    exponents = np.arange(limits.minexp, limits.maxexp)
    within = ops.clip(ops.where(ops.isnan(x), 0, x), limits.minexp, limits.maxexp - 1)
    places = as_type(within, INT64) - limits.minexp
    return ops.gather(np.ldexp(x.dtype.type(1), exponents), places)


@rewrites(ops.SPARSE_MATMUL)
def _sparse_matmul(
    values: Tensor, x: Tensor, *pattern: Tensor, shape: tuple[int, int], transposed: bool
) -> Tensor:
    entries, (written, read) = pattern[-1], ops.entry_lines(transposed)
    terms = ops.rows_first(values[..., None] * ops.rows_at(x, entries, read))
    zeros = ops.filled((shape[transposed], *ops.shape_of(terms)[1:]), 0, x.dtype)
    product = ops.rows_back(ops.scatter_add(zeros, terms, ops.as_index(entries[written])))
    return product[:, 0] if x.ndim == 1 else product


@rewrites("require")
def _require(x: Tensor, holds: Tensor, *details: Tensor, **attrs: Any) -> Tensor:
    if attrs["error"] == "capacity":
        return x
    return ops.require(x, arrays.sum(~holds) == 0 if holds.ndim else holds, **attrs)


def _running(step: Callable[..., Tensor], start: int, rows: Sequence[Tensor], axis: int) -> Tensor:
    """Each result of `total = step(total, *row)` along an axis. A spare row saves an empty Loop."""
    length = ops.size_of(rows[0], axis)
    rows = [ops.pad_along(arrays.moveaxis(x, axis, 0), 0, 0, length + 1) for x in rows]
    first = ops.filled(ops.shape_of(rows[0])[1:], start, rows[0].dtype)
    _, totals = arrays.scan(lambda total, row: (step(total, *row),) * 2, first, rows)
    return arrays.moveaxis(ops.slice_along(totals, 0, 0, length), 0, axis)


@rewrites("cumulative_prod")
def _cumulative_prod(x: Tensor, axis: int) -> Tensor:
    return _running(ops.multiply, 1, [x], axis)


def _total(
    run: Callable[..., Tensor], x: Tensor, axis: Sequence[int], keepdims: bool
) -> Tensor | None:
    """A runtime may reduce integers in floating point, so they take the last running total."""
    if _is_float(x) or (x.node.op == "cast" and x.node.inputs[0].dtype == BOOL):
        return None
    for each in axis:
        running = run(x, axis=each, dtype=x.dtype, include_initial=True)
        x = ops.slice_along(running, each, ops.size_of(x, each), 1)
    return x if keepdims else arrays.squeeze(x, axis)


REWRITES["sum"] = functools.partial(_total, arrays.cumulative_sum)
REWRITES["prod"] = functools.partial(_total, arrays.cumulative_prod)


@rewrites("linear_recurrence")
def _linear_recurrence(a: Tensor, b: Tensor, axis: int) -> Tensor:
    factors = ops.where(ops.positions_along(a, axis) == 0, a.dtype.type(0), a)
    return _running(lambda total, factor, term: factor * total + term, 0, [factors, b], axis)
