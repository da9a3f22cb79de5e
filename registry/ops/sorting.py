"""Sorting and searching. The order is NumPy's: NaN comes last."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tensorplay.graph.dtypes import BOOL, INT64, Array
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.shapes import MAX_ELEMENTS, Shape, TensorSpec, common_shape
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.attributes import Size
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, sample
from tensorplay.registry.ops.elementwise import DISCRETE
from tensorplay.registry.parameters import FLAG, SIZES, TEXT
from tensorplay.registry.promotion import to_common_type
from tensorplay.registry.views import build_scan, trace_step

FIRST_IN_ORDER = "tensorplay.first_in_order"
POSITION_OF_RANK = "tensorplay.position_of_rank"
TRUE_POSITIONS = "tensorplay.true_positions"


def precedes(a: Tensor, b: Tensor) -> Tensor:
    """Whether a sorts before b."""
    if a.dtype.kind != "c":
        return (a < b) | (ops.isnan(b) & ~ops.isnan(a))
    # First by which parts are NaN, and then by the parts that are not.
    keys = [
        [ops.isnan(ops.real(z)), ops.isnan(ops.imag(z)), ops.real(z), ops.imag(z)] for z in (a, b)
    ]
    *leading, (x, y) = zip(*keys, strict=True)
    result = x < y
    for x, y in reversed(leading):
        result = (x < y) | (~(y < x) & result)
    return result


def _bit_length(size: Size) -> Size:
    """How many bits a size has; 0 for one below 1."""
    if isinstance(size, int):
        return max(size, 0).bit_length()
    powers = 2 ** np.arange(MAX_ELEMENTS.bit_length())
    return ops.sum(ops.cast(size >= powers, dtype=INT64), axis=(0,), keepdims=False)


def _repeat(
    step: Callable[..., Sequence[Tensor]], starts: Sequence[Tensor], times: Size
) -> Sequence[Tensor]:
    body = trace_step(lambda carries, _: (step(*carries), ()), starts)
    return [carry.output for carry in build_scan(body, starts, [], times).carries]


def _first_in_order(x: Array, count: tuple[int], descending: bool) -> Array:
    if not descending:
        return np.argsort(x, kind="stable")[..., : count[0]]
    # Sorting the reversed line, and reversing that, leaves equal elements in their order.
    order: Array = x.shape[-1] - 1 - np.argsort(x[..., ::-1], kind="stable")[..., ::-1]
    return order[..., : count[0]]


def _infer_first_in_order(x: TensorSpec, count: Shape, descending: bool) -> TensorSpec:
    *batch, length = _infer_argsort(x).shape
    if x.dtype.kind == "c":
        raise ArgumentTypeError(f"expected real numbers, not {x.dtype}")
    if len(count) != 1:
        raise ShapeError(f"expected one count, not {count}")
    if isinstance(count[0], int) and isinstance(length, int) and count[0] > length:
        raise ShapeError(f"cannot take the first {count[0]} of {length} elements")
    return TensorSpec((*batch, *count), INT64)


# The first `count` positions of a stable sort along the last axis.
first_in_order: Builder = built_in(
    "first_in_order",
    Kind.OPAQUE,
    attrs={"count": SIZES, "descending": FLAG},
    compute=_first_in_order,
    infer=_infer_first_in_order,
    gradient=DISCRETE,
    samples=lambda draw: [
        sample(draw(*shape), count=(count,), descending=count % 2 == 0)
        for shape, count in [((2, 19), 19), ((2, 40), 2), ((1,), 1), ((0, 3), 2), ((3, 2), 0)]
    ],
    on_host=True,
)


def _position_of_rank(x: Array, ranks: Array) -> Array:
    within = np.clip(ranks, 0, x.shape[-1] - 1)[..., None]
    return np.take_along_axis(np.argsort(x, kind="stable"), within, -1)[..., 0]


def _infer_position_of_rank(x: TensorSpec, ranks: TensorSpec) -> TensorSpec:
    *batch, length = _infer_argsort(x).shape
    if x.dtype.kind == "c" or ranks.dtype != INT64:
        raise ArgumentTypeError(f"expected real numbers and int64, not {x.dtype} and {ranks.dtype}")
    if isinstance(length, int) and not 0 < length < 2**31:
        raise ShapeError(f"cannot select from a line of {length} elements")
    return TensorSpec(common_shape(tuple(batch), ranks.shape), INT64)


# For each line along the last axis, the entry of its `argsort` at its own rank, or the nearest.
position_of_rank: Builder = built_in(
    "position_of_rank",
    Kind.OPAQUE,
    operands="x ranks",
    compute=_position_of_rank,
    infer=_infer_position_of_rank,
    gradient=DISCRETE,
    samples=lambda draw: [
        sample(draw(*ranks.shape, length), ranks)
        for length, ranks in [(37, np.arange(-1, 50, 9)), (1, np.array(0)), (3, np.arange(0))]
    ],
    on_host=True,
)


def _true_positions(mask: Array, size: tuple[int]) -> Array:
    order = np.argsort(~mask, kind="stable")[..., : size[0]]
    result = np.full((*mask.shape[:-1], *size), -1, INT64)
    result[..., : order.shape[-1]] = np.where(np.take_along_axis(mask, order, -1), order, -1)
    return result


def _infer_true_positions(mask: TensorSpec, size: Shape) -> TensorSpec:
    if mask.dtype != BOOL:
        raise ArgumentTypeError(f"expected a boolean mask, not {mask.dtype}")
    if len(size) != 1 or not mask.ndim:
        raise ShapeError(f"expected lines and one size, not shape {mask.shape} and {size}")
    return TensorSpec((*mask.shape[:-1], *size), INT64)


# The first `size` positions at which each line along the last axis holds, and then -1.
true_positions: Builder = built_in(
    "true_positions",
    Kind.OPAQUE,
    operands="mask",
    attrs={"size": SIZES},
    compute=_true_positions,
    infer=_infer_true_positions,
    gradient=DISCRETE,
    samples=lambda draw: [
        sample(draw(*shape).real > 0, size=(size,))
        for shape, size in [((2, 19), 4), ((21,), 30), ((2, 0), 3), ((0, 3), 2), ((3,), 0)]
    ],
    on_host=True,
)


def _expand_argsort(x: Tensor) -> Tensor:
    """Complex numbers are sorted three times, from the key that matters least."""
    keys = [x]
    if x.dtype.kind == "c":
        real, imag = ops.real(x), ops.imag(x)
        keys = [imag, real, ops.where(ops.isnan(real), 2, 0) + ops.isnan(imag)]
    lines = [ops.positions_along(x, axis) for axis in range(x.ndim - 1)]
    order_of = partial(first_in_order, count=(ops.size_of(x, -1),), descending=False)
    order = order_of(keys[0])
    for key in keys[1:]:
        order = ops.gather(order, *lines, order_of(ops.gather(key, *lines, order)))
    return order


def _infer_argsort(x: TensorSpec) -> TensorSpec:
    if not x.ndim:
        raise ShapeError("a scalar has no axis to sort along")
    return TensorSpec(x.shape, INT64)


argsort: Builder = built_in(
    "argsort",
    Kind.OPAQUE,
    compute=lambda x: np.argsort(x, kind="stable"),
    infer=_infer_argsort,
    expand=_expand_argsort,
    gradient=DISCRETE,
    samples=lambda draw: [sample(draw(*shape)) for shape in [(2, 19), (1,), (0, 3), (3, 0)]],
)


def _expand_searchsorted(table: Tensor, values: Tensor, side: str) -> Tensor:
    size = ops.size_of(table, 0)

    def halve(passed: Tensor, step: Tensor) -> list[Tensor]:
        entry = ops.gather(table, passed + step - 1)
        is_past = precedes(entry, values) if side == "left" else ~precedes(values, entry)
        return [ops.where(is_past & (passed + step <= size), passed + step, passed), step >> 1]

    bits = _bit_length(size)
    starts = [ops.filled(ops.shape_of(values), 0, INT64), as_tensor((1 << bits) >> 1)]
    return _repeat(halve, starts, bits)[0]


def _infer_searchsorted(table: TensorSpec, values: TensorSpec, side: str) -> TensorSpec:
    if table.ndim != 1:
        raise ShapeError(f"the sorted tensor must have one dimension, not shape {table.shape}")
    return TensorSpec(values.shape, INT64)


def _searchsorted(table: Array, values: Array, side: str) -> Array:
    return np.searchsorted(table, values, "left" if side == "left" else "right")


searchsorted: Builder = built_in(
    "searchsorted",
    Kind.OPAQUE,
    operands="table values",
    attrs={"side": TEXT},
    compute=_searchsorted,
    infer=_infer_searchsorted,
    expand=_expand_searchsorted,
    promote=to_common_type,
    gradient=DISCRETE,
    samples=lambda draw: [
        sample(np.sort(draw(size)), draw(*shape), side=side)
        for size, shape, side in [(11, (2, 19), "left"), (8, (), "right"), (0, (3,), "left")]
    ],
)
