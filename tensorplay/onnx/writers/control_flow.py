"""Writing nodes in order, and those that have bodies as If and Loop."""

from collections.abc import Iterable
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
from tensorplay.registry.views import Cond, Scan, WhileLoop


def write_nodes(builder: Builder, nodes: Iterable[Node]) -> None:
    """Write those that are live, and are not inputs or initialisers."""
    flat = builder.flat
    for node in nodes:
        if all(y not in flat.live or y in builder.values for y in node.outputs):
            continue
        builder.label, first = (node.origin or node).name, node.outputs[0]
        if node.subgraphs:
            builder.values.update(_WITH_BODIES[node.op](builder, node))
        elif first in flat.aliases:
            builder.values[first] = builder.name_of(flat.aliases[first])
        else:
            operands, attrs = split_inputs(node)[0], symbolic_attrs(node)
            builder.values[first] = WRITERS[node.op](builder, *operands, **attrs)


def _cond(builder: Builder, node: Node) -> dict[Tensor, str]:
    cond, live = Cond(node), [y for y in node.outputs if y in builder.flat.live]

    def branch(body: Subgraph) -> onnx.GraphProto:
        inner = builder.body()
        write_nodes(inner, body.nodes)
        outputs = [inner.result(body.results[y.position]) for y in live]
        return inner.fill(onnx.GraphProto(), [], outputs)

    first, second = map(branch, cond.branches)
    names = builder.node("If", [cond.predicate], len(live), then_branch=first, else_branch=second)
    return dict(zip(live, names, strict=True))


def _while_loop(builder: Builder, node: Node) -> dict[Tensor, str]:
    loop, inner = WhileLoop(node), builder.body()
    carries = [carry for carry in loop.carries if carry.parameter in builder.flat.live]
    inputs = [inner.spare_input(INT64), inner.spare_input(BOOL)]
    inputs += [inner.declare(carry.parameter) for carry in carries]
    write_nodes(inner, loop.body.nodes)
    outputs = [inner.result(carry.next) for carry in (loop.condition, *carries)]
    operands = ["", *(carry.initial for carry in (loop.condition, *carries))]
    graph = inner.fill(onnx.GraphProto(), inputs, outputs)
    names = builder.node("Loop", operands, len(carries), body=graph)
    return {carry.output: name for carry, name in zip(carries, names, strict=True)}


def _scan(builder: Builder, node: Node) -> dict[Tensor, str]:
    """As a Loop, since a Scan needs a sequence and cannot be empty. A bound equals the length."""
    scan, inner, live = Scan(node), builder.body(), builder.flat.live
    carries = [carry for carry in scan.carries if carry.parameter in live]
    stacks = [stack for stack in scan.stacks if stack.output in live]
    length = builder.size(scan.length)
    inputs = [inner.spare_input(INT64), inner.spare_input(BOOL)]
    inputs += [inner.declare(carry.parameter) for carry in carries]
    row = inputs[0].name
    if scan.reverse:
        row = inner("Sub", builder("Sub", length, 1), row)
    for sequence in scan.sequences:
        if sequence.parameter in live:
            inner.values[sequence.parameter] = inner("Gather", sequence.source, row)
    write_nodes(inner, scan.body.nodes)
    outputs = [inner.result(inputs[1].name, like=np.True_)]
    outputs += [inner.result(carry.next) for carry in carries]
    outputs += [inner.result(stack.row) for stack in stacks]
    operands = [length, np.True_, *(carry.initial for carry in carries)]
    graph = inner.fill(onnx.GraphProto(), inputs, outputs)
    ys = [*(carry.output for carry in carries), *(stack.output for stack in stacks)]
    names = dict(zip(ys, builder.node("Loop", operands, len(ys), body=graph), strict=True))
    if scan.bound is None and not (isinstance(length, int) and length):
        # The history needs no shape, since only other loops of the same length read it.
        for stack in scan.own_stacks:
            if stack.output in live:
                name = names[stack.output]
                names[stack.output] = _with_rows_like(builder, name, length, stack.row)
    if scan.reverse:
        names |= {s.output: WRITERS["flip"](builder, names[s.output], axis=(0,)) for s in stacks}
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
