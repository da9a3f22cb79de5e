"""Lowering a scatter whose updates a GPU applies in parallel, which may need them sorted by place.

The sort is stable, so each place gets its updates in their own order. Scatters with equal indices
share it. A "scatter_set" with a `combiner` stores that op of the old element and the update.
"""

from collections.abc import Sequence
from typing import cast

from tensorplay.compiler.frontend.symbols import Space, squeezed
from tensorplay.compiler.tensor_ir.blocks import BlockBuilder, PlaceSort, ScatterMethod
from tensorplay.compiler.tensor_ir.calls import prepared
from tensorplay.compiler.tensor_ir.complex_pairs import Pair
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import COMBINING_SCATTERS
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.node import Node


def lower_parallel_scatter(build: BlockBuilder, node: Node, method: ScatterMethod) -> None:
    """Give the node's output its value."""
    x, updates, *indices = map(build.lowered, node.inputs)
    op, attrs = node.op, dict[str, object](collisions=method.collisions)
    if op in COMBINING_SCATTERS:
        op, attrs["combiner"] = "scatter_set", COMBINING_SCATTERS[op]

    def scatter(table: Value, rows: Value) -> Value:
        operands = [rows, *cast(list[Value], indices)]
        if method.sort is not None:
            operands = _sorted_by_place(build, table.shape, rows, operands[1:], method.sort)
        return build.emit.make(op, [table, *operands], table.shape, table.dtype, **attrs)

    if isinstance(x, Value):
        build.bind(node.outputs[0], scatter(x, cast(Value, updates)))
    else:
        real, imag = map(scatter, x[:2], cast(Pair, updates)[:2])
        build.bind(node.outputs[0], Pair(real, imag))


def _sorted_by_place(
    build: BlockBuilder, table: Space, updates: Value, indices: Sequence[Value], sort: PlaceSort
) -> list[Value]:
    """The updates, and then the indices, in the order of the places that they go to."""
    emit, columns = build.emit, table[len(indices) :]
    positions = updates.shape[: len(updates.shape) - len(columns)]
    shape = squeezed(positions)
    indices = [
        emit.view("reshape", emit.view("broadcast_to", index, positions), shape)
        for index in indices
    ]
    keys = emit.map("cast", _rows(emit, table, indices), dtype=sort.key_type)
    (order,) = prepared(build, keys, sort.call)
    sources = _coordinates(emit, order)

    def in_order(x: Value, rest: Space = ()) -> Value:
        x = emit.view("reshape", x, (*shape, *rest))
        return emit.make("gather", [x, *sources], x.shape, x.dtype)

    # A kernel reads each index several times, to find where the runs end.
    stored = [emit.make("copy", [in_order(index)], shape, INT64) for index in indices]
    return [in_order(updates, columns), *stored]


def _rows(emit: Emitter, table: Space, indices: Sequence[Value]) -> Value:
    """The flat number of the row that each update goes to, clamped as the scatter clamps it."""
    row = zero = emit.fill(0, INT64)
    for index, extent in zip(indices, map(emit.extent, table), strict=False):
        last = emit.map("subtract", extent, emit.fill(1, INT64))
        clamped = emit.map("minimum", emit.map("maximum", index, zero), last)
        row = emit.map("add", emit.map("multiply", row, extent), clamped)
    return row


def _coordinates(emit: Emitter, flat: Value) -> list[Value]:
    """For flat positions in a value's own shape, the coordinate along each axis."""
    inner = []
    for extent in map(emit.extent, flat.shape[:0:-1]):
        inner.append(emit.map("remainder", flat, extent))
        flat = emit.map("floor_divide", flat, extent)
    return [flat, *inner[::-1]]
