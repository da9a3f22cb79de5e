"""Sorting and searching, as loops of gathers and comparisons, which any device can run.

The order is NumPy's: NaN comes last.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tensorplay.graph.dtypes import INT64, Array
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.shapes import MAX_ELEMENTS, TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.attributes import Size
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, sample
from tensorplay.registry.ops.elementwise import DISCRETE
from tensorplay.registry.parameters import TEXT
from tensorplay.registry.promotion import to_common_type
from tensorplay.registry.views import build_scan, trace_step


def _precedes(a: Tensor, b: Tensor) -> Tensor:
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


def _expand_argsort(x: Tensor) -> Tensor:
    """Batcher's bitonic network along the last axis, in the form whose pairs all point one way.

    So a pair that reaches past the end can be left out, and no padding is needed. Equal keys are
    ordered by their first positions, which makes the sort stable.
    """
    *lines, place = (ops.positions_along(x, axis) for axis in range(x.ndim))
    size = ops.size_of(x, -1)

    def exchange(keys: Tensor, origins: Tensor, run: Tensor, gap: Tensor) -> list[Tensor]:
        # Two sorted runs are first compared end to end, and then across ever smaller gaps.
        partner = place ^ ops.where(gap == run, 2 * run - 1, gap)
        other_keys, other_origins = (ops.gather(t, *lines, partner) for t in (keys, origins))
        is_after = _precedes(other_keys, keys) | (
            ~_precedes(keys, other_keys) & (other_origins < origins)
        )
        swaps = (partner < size) & (is_after == (place < partner))
        is_merged = gap == 1
        return [
            ops.where(swaps, other_keys, keys),
            ops.where(swaps, other_origins, origins),
            ops.where(is_merged, 2 * run, run),
            ops.where(is_merged, 2 * run, gap >> 1),
        ]

    levels, one = _bit_length(size - 1), as_tensor(1)
    origins = ops.broadcast_to(place, shape=ops.shape_of(x))
    return _repeat(exchange, [x, origins, one, one], levels * (levels + 1) // 2)[1]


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
        is_past = _precedes(entry, values) if side == "left" else ~_precedes(values, entry)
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
