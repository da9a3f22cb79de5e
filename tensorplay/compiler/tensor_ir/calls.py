"""Lowering a node that is not a primitive: to a plugin's kernel, the library's, or NumPy."""

from collections.abc import Sequence

from tensorplay.compiler.tensor_ir.blocks import BlockBuilder, KernelCall
from tensorplay.compiler.tensor_ir.checks import lower_check
from tensorplay.compiler.tensor_ir.complex_pairs import memory_layout
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.graph.dtypes import BOOL, INT64
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.node import Node
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.table import op_of


def lower_call(build: BlockBuilder, node: Node) -> None:
    """Define the node's outputs. Equal calls are one, unless their op is ordered."""
    if node in build.program.fallbacks and node not in build.context.nodes_with_kernels:
        _as_fallback(build, node)
        return
    inputs = tuple(build.packed(tensor) for tensor in value_inputs(node))
    # A complex value is stored as a real one, so equal inputs need not mean equal tensors.
    types = tuple((x.dtype, x.ndim) for x in (*value_inputs(node), *node.outputs))
    attrs = fingerprint(build.symbols.attrs(node))
    op = op_of(node)  # Not its name, which two declarations may share.
    # Equal nodes may have different kernels, since one of them may not need all its outputs.
    kernels = build.context.library(node, build.emit.device)
    key = node if op.ordered else (op, inputs, types, attrs, build.emit.device, kernels)
    if key not in build.known:
        build.known[key] = (
            _kernel_call(build, node, inputs, kernels)
            if kernels
            else _foreign_call(build, node, inputs)
        )
    for output, value in zip(node.outputs, build.known[key], strict=True):
        build.define(output, value)


def _as_fallback(build: BlockBuilder, node: Node) -> None:
    for output, result in zip(node.outputs, build.program.fallbacks[node].outputs, strict=True):
        if output in build.program.live:
            shape, _ = build.layout(output)
            build.define(output, build.emit.view("reshape", build.packed(result), shape))


def _foreign_call(build: BlockBuilder, node: Node, inputs: Sequence[Value]) -> list[Value]:
    op = "plugin_call" if node in build.context.nodes_with_kernels else "host_call"
    # Code that is not ours must not see what follows from a failed check.
    call = build.emit.distinct(op, inputs, (), BOOL, build.latest_effect)
    if op_of(node).ordered:
        build.in_order(call)
    return _results(build, node, call)


def _kernel_call(
    build: BlockBuilder, node: Node, inputs: Sequence[Value], kernels: KernelCall
) -> list[Value]:
    emit = build.emit
    if kernels.table is not None:
        inputs = [*inputs, emit.distinct("constant", (), *kernels.table)]
    if kernels.preparation is not None:
        inputs = [*prepared(build, inputs[0], kernels.preparation), *inputs[1:]]
    call = emit.distinct("kernel_call", inputs, (), BOOL, kernels=kernels)
    results = _results(build, node, call)
    if kernels.status is not None:
        status = emit.distinct("output", [call], kernels.status, INT64, position=len(results))
        is_zero = emit.map("equal", status, emit.fill(0, INT64), dtype=BOOL)
        lower_check(build, node, is_zero, [status])
    return results


def prepared(build: BlockBuilder, operand: Value, preparation: KernelCall) -> Sequence[Value]:
    """The results of a preparation, which is made once for all the nodes that need it."""
    emit, key = build.emit, (preparation, operand)
    if key not in build.known:
        call = emit.distinct("kernel_call", [operand], (), BOOL, kernels=preparation)
        build.known[key] = [
            emit.distinct("output", [call], *memory_layout(*result), position=position)
            for position, result in enumerate(preparation.results)
        ]
    return build.known[key]


def _results(build: BlockBuilder, node: Node, call: Value) -> list[Value]:
    return [build.source("output", y, [call], position=y.position) for y in node.outputs]
