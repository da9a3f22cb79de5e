"""Laying out intermediates with their short axes first, so that vectors run along a long one.

Coordinates and small matrices usually come last in a shape, as in (n, n, 3). A value that is larger
than all its operands has no layout to keep to, so it is computed as (3, n, n) and viewed as it was
written. What is computed from it follows suit, and the permutations between them cancel.
"""

from tensorplay.compiler.frontend.symbols import Extent, Space, nominal_count, squeezed
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import GENERATED, REDUCTIONS, VIEWS, Pattern, traits_of

_LONGEST_SHORT, SHORTEST_LONG = 4, 32
_MOST_SHORT_ELEMENTS = 64
# An operand that is read this many times over is first copied into the new layout.
REUSE_WORTH_A_COPY = 16


def with_short_axes_first(emit: Emitter, value: Value) -> Value | None:
    """The same value as a view of one whose last axis is long, where that is likely to pay."""
    traits = traits_of(value.op)
    is_map = traits.pattern is Pattern.ELEMENTWISE and not traits.is_stored
    if not (is_map or value.op in REDUCTIONS):
        return None
    space = value.shape if is_map else value.inputs[0].shape
    if (first := _first_short_axis(space)) is None:
        return None
    if not (any(map(_has_short_axes_first, value.inputs)) or (is_map and _expands(value))):
        return None
    order = (*range(first, len(space)), *range(first))
    operands = [_operand(emit, x, order, nominal_count(space)) for x in value.inputs]
    attrs = dict(value.attrs)
    if not is_map:
        attrs["axis"] = tuple(sorted(map(order.index, attrs["axis"])))
    inner = emit.make(value.op, operands, _permuted(value.shape, order), value.dtype, **attrs)
    back = tuple(map(order.index, range(len(order))))
    return emit.view("permute_dims", inner, value.shape, axes=back)


def is_short(extent: Extent) -> bool:
    """Whether an axis is known to be too short for vectors."""
    return isinstance(extent, int) and extent <= _LONGEST_SHORT


def _first_short_axis(shape: Space) -> int | None:
    """Where the short axes start, if the shape ends in a long axis and then some of those."""
    first = max((axis + 1 for axis, extent in enumerate(shape) if not is_short(extent)), default=0)
    is_long = first > 0 and nominal_count(shape[first - 1 : first]) >= SHORTEST_LONG
    return first if is_long and 1 < nominal_count(shape[first:]) <= _MOST_SHORT_ELEMENTS else None


def _expands(value: Value) -> bool:
    counts = list(map(_distinct_count, value.inputs))
    return 1 < max(counts) < nominal_count(value.shape)


def _distinct_count(x: Value) -> int:
    while x.op in ("broadcast_to", "reshape"):
        x = x.inputs[0]
    return 1 if x.op == "fill" else nominal_count(x.shape)


def _has_short_axes_first(x: Value) -> bool:
    while x.op in VIEWS and x.op != "permute_dims":
        x = x.inputs[0]
    if x.op != "permute_dims":
        return False
    return is_short(squeezed(x.shape)[-1]) and not is_short(squeezed(x.inputs[0].shape)[-1])


def _permuted(shape: Space, order: tuple[int, ...]) -> Space:
    return tuple(shape[axis] for axis in order)


def _operand(emit: Emitter, x: Value, order: tuple[int, ...], points: int) -> Value:
    moved = emit.permuted(x, order)
    is_strided = moved.op == "permute_dims" and moved.shape[-1] != 1 and x.op not in GENERATED
    is_reused = REUSE_WORTH_A_COPY * nominal_count(x.shape) <= points
    if is_strided and is_reused and not _has_short_axes_first(x):
        return emit.make("copy", [moved], moved.shape, moved.dtype)
    return moved
