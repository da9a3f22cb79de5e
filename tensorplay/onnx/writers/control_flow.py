"""Writing nodes in order, and those that have bodies as If and Loop."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import BOOL, INT64
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.shapes import is_known
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.dependency import onnx
from tensorplay.onnx.writers.builder import Builder
from tensorplay.onnx.writers.table import WRITERS
from tensorplay.registry import ops
from tensorplay.registry.attributes import split_inputs, symbolic_attrs


def write_nodes(builder: Builder, nodes: Iterable[Node]) -> None:
    """Write those that are live, and are not inputs or initialisers."""
    flat = builder.flat
    for node in nodes:
        live = [x.position for x in node.outputs if x in flat.live and x not in builder.values]
        if not live:
            continue
        builder.label = (node.origin or node).name
        if node.subgraphs:
            names = _WITH_BODIES[node.op](builder, node, live)
        elif node.outputs[0] in flat.aliases:
            names = {0: builder.name_of(flat.aliases[node.outputs[0]])}
        else:
            names = {0: WRITERS[node.op](builder, *split_inputs(node)[0], **symbolic_attrs(node))}
        builder.values.update({node.outputs[position]: name for position, name in names.items()})


def _cond(builder: Builder, node: Node, live: Sequence[int]) -> dict[int, str]:
    def branch(body: Subgraph) -> onnx.GraphProto:
        inner = builder.body()
        write_nodes(inner, body.nodes)
        return inner.fill(onnx.GraphProto(), [], [inner.result(body.results[i]) for i in live])

    first, second = map(branch, node.subgraphs)
    names = builder.node("If", node.inputs[:1], len(live), then_branch=first, else_branch=second)
    return dict(zip(live, names, strict=True))


def _while_loop(builder: Builder, node: Node, live: Sequence[int]) -> dict[int, str]:
    (body,), inner = node.subgraphs, builder.body()
    carried = [i for i, x in enumerate(body.parameters) if x in builder.flat.live]
    inputs = [inner.spare_input(INT64), inner.spare_input(BOOL)]
    inputs += [inner.declare(body.parameters[i]) for i in carried]
    write_nodes(inner, body.nodes)
    outputs = [inner.result(body.results[i]) for i in (ops.GOES_ON, *carried)]
    operands = ["", *(node.inputs[i] for i in (ops.GOES_ON, *carried))]
    graph = inner.fill(onnx.GraphProto(), inputs, outputs)
    return dict(zip(carried, builder.node("Loop", operands, len(carried), body=graph), strict=True))


def _scan(builder: Builder, node: Node, live: Sequence[int]) -> dict[int, str]:
    """As a Loop, since a Scan needs a sequence and cannot be empty. A bound equals the length."""
    (body,), attrs, inner = node.subgraphs, symbolic_attrs(node), builder.body()
    used = [i for i, x in enumerate(body.parameters) if x in builder.flat.live]
    carried = [i for i in used if i < attrs["carries"]]
    stacked = [i for i in live if i >= attrs["carries"]]
    length = builder.size(attrs["length"][0])
    inputs = [inner.spare_input(INT64), inner.spare_input(BOOL)]
    inputs += [inner.declare(body.parameters[i]) for i in carried]
    row = inputs[0].name
    if attrs["reverse"]:
        row = inner("Sub", builder("Sub", length, 1), row)
    for i in used[len(carried) :]:
        inner.values[body.parameters[i]] = inner("Gather", node.inputs[i], row)
    write_nodes(inner, body.nodes)
    outputs = [inner.result(inputs[1].name, like=np.True_)]
    outputs += [inner.result(body.results[i]) for i in (*carried, *stacked)]
    operands = [length, np.True_, *(node.inputs[i] for i in carried)]
    graph = inner.fill(onnx.GraphProto(), inputs, outputs)
    results = builder.node("Loop", operands, len(outputs) - 1, body=graph)
    names = dict(zip((*carried, *stacked), results, strict=True))
    if not (attrs["bounded"] or (isinstance(length, int) and length)):
        # Only other loops of the same length read the carries that the trips began with.
        rows = {i: body.results[i] for i in stacked if i < len(body.results) - attrs["carries"]}
        names |= {i: _with_rows_like(builder, names[i], length, row) for i, row in rows.items()}
    if attrs["reverse"]:
        names |= {i: WRITERS["flip"](builder, names[i], axis=(0,)) for i in stacked}
    return names


def _with_rows_like(builder: Builder, stack: str, length: Any, row: Tensor) -> str:
    """A Loop of no trips has seen no row, and so does not know the unknown sizes of one."""
    if is_known(row.shape):
        return stack
    sizes: dict[Any, str] = {
        name: WRITERS["dimension_size"](builder, x, axis)
        for x in builder.flat.inputs
        for axis, name in enumerate(x.shape)
        if isinstance(name, str)
    }
    if all(isinstance(size, int) or size in sizes for size in row.shape):
        shape = builder.vector([length, *(sizes.get(size, size) for size in row.shape)])
        return builder("Reshape", stack, shape, allowzero=1)
    message = "a scan whose rows have a size without a name needs at least one row"
    return builder.checked(stack, row.dtype, builder("Greater", length, 0), message)


_WITH_BODIES = {ops.COND: _cond, ops.WHILE_LOOP: _while_loop, ops.SCAN: _scan}
