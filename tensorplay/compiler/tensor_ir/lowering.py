"""From a program's live nodes to a block of values."""

from collections.abc import Callable, Iterable, Sequence
from typing import cast

from tensorplay.compiler.frontend.program import SMALL_CONSTANT_BYTES, Program, is_live, user_node
from tensorplay.compiler.tensor_ir.blocks import BlockBuilder, Context
from tensorplay.compiler.tensor_ir.calls import lower_call
from tensorplay.compiler.tensor_ir.checks import lower_check
from tensorplay.compiler.tensor_ir.complex_pairs import Lowered, Pair, lower_complex, unpack
from tensorplay.compiler.tensor_ir.control_flow import lower_control_flow
from tensorplay.compiler.tensor_ir.halves import held_as, narrow, widen
from tensorplay.compiler.tensor_ir.primitives import is_worth_tiling, lower_primitive
from tensorplay.compiler.tensor_ir.scatters import lower_parallel_scatter
from tensorplay.compiler.tensor_ir.values import Block, Value
from tensorplay.compiler.tensor_ir.without_float64 import lower_on_host, refuse_float64_arrays
from tensorplay.compiler.traits import (
    COMBINING_SCATTERS,
    CONTRACTIONS,
    GENERATED,
    Lowering,
    traits_of,
)
from tensorplay.graph.dtypes import BOOL, is_half, real_dtype
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.node import Node
from tensorplay.graph.traversal import post_order
from tensorplay.registry import ops
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.table import op_of


def lower(context: Context) -> Block:
    """The block that computes the program's fetches and assignments."""
    top, program = BlockBuilder(context), context.program
    for position, feed in enumerate(program.feeds):
        if feed in program.live:
            top.enter(feed.node)
            top.define(feed, top.source("feed", feed, position=position))
    lower_nodes(top, program.nodes)
    for variable, new in program.assignments.items():
        state = top.variable(new.node.inputs[0])
        top.enter(new.node, beside=variable.node)
        top.assign(state, top.packed(new))
    for fetch in program.fetches:
        top.follow(fetch)
        value = top.packed(fetch)
        # Results are collected after the commit, when a variable no longer has its old value.
        top.block.outputs.append(top.emit.copy(value) if value in top.block.assignments else value)
    if program.without_float64:
        refuse_float64_arrays(top.block, program)
    return top.block


def lower_nodes(build: BlockBuilder, nodes: Sequence[Node]) -> None:
    """Give each live node's outputs their values."""
    fallbacks, accepted = build.program.fallbacks, build.context.nodes_with_kernels
    unused = {n for node, own in fallbacks.items() if node in accepted for n in own.nodes}
    for node in _in_order(nodes, build.program):
        if node in unused or not is_live(node, build.program):
            continue
        lowering = traits_of(node.op).lowering if op_of(node).primitive else None
        if node.op in COMBINING_SCATTERS and build.context.scatters(node):
            lowering = Lowering.DIRECT
        if lowering is not Lowering.ARGUMENT:
            variable = user_node(node).inputs[0].node if node.op == ops.ASSIGN else None
            build.enter(node, beside=variable)
            (lower_call if lowering is None else _LOWERINGS[lowering])(build, node)


def _in_order(nodes: Sequence[Node], program: Program) -> Iterable[Node]:
    """The nodes in their own order, except that a replacement comes before what it replaces."""
    if program.replacements.keys().isdisjoint(nodes):
        return nodes
    own = set(nodes)

    def earlier(node: Node) -> list[Node]:
        tensors = list(node.inputs)
        if node in program.fallbacks:
            tensors += program.fallbacks[node].outputs
        if node in program.replacements:
            tensors += program.replacements[node].node.outputs
        return sorted(own.intersection(x.node for x in tensors), key=lambda each: each.serial)

    return post_order(nodes, earlier)


def _operands(build: BlockBuilder, node: Node) -> list[Lowered]:
    return [build.lowered(tensor) for tensor in value_inputs(node)]


def _direct(build: BlockBuilder, node: Node) -> None:
    (output,), symbols, inputs = node.outputs, build.symbols, _operands(build, node)
    if lower_on_host(build, node, inputs):
        return
    if node.op == "cast" and is_half(source := node.inputs[0].dtype):
        inputs = [widen(build.emit, cast(Value, inputs[0]), source)]
    if node.op == "cast" and is_half(output.dtype):
        real = inputs[0].real if isinstance(inputs[0], Pair) else inputs[0]
        build.bind(output, narrow(build.emit, real, output.dtype))
        return
    if method := build.context.scatters(node):
        lower_parallel_scatter(build, node, method)
        return
    shape, attrs = symbols.shape(output), symbols.attrs(node)
    if node in symbols.summations:
        attrs["summation"] = symbols.summations[node]
    reals, dtype = [x for x in inputs if isinstance(x, Value)], held_as(output.dtype)
    if dtype.kind != "c" and len(reals) == len(inputs):
        packer = build.context.packer if build.outer is None else None
        if packer and node.op in CONTRACTIONS and is_worth_tiling(*reals):
            reals[1] = packer.packed(build.emit, reals[1])
        build.bind(output, lower_primitive(build.emit, node.op, reals, shape, dtype, attrs))
    elif value := lower_complex(build.emit, node.op, inputs, shape, dtype, attrs):
        build.bind(output, value)
    else:
        lower_call(build, node)


def _alias(build: BlockBuilder, node: Node) -> None:
    build.bind(node.outputs[0], _operands(build, node)[0])


def _variable(build: BlockBuilder, node: Node) -> None:
    build.define(node.outputs[0], build.variable(node.outputs[0]))


def _constant(build: BlockBuilder, node: Node) -> None:
    (tensor,), array, emit = node.outputs, node.attrs["value"], build.emit
    if array.size <= 1:
        array = array.view(held_as(array.dtype))
        number, dtype = array.flat[0] if array.size else 0, real_dtype(array.dtype)
        shape = build.symbols.shape(tensor)
        real, imag = (emit.fill(part, dtype, shape) for part in (number.real, number.imag))
        build.bind(tensor, Pair(real, imag) if array.dtype.kind == "c" else real)
        return
    key = fingerprint(array) if array.nbytes <= SMALL_CONSTANT_BYTES else id(array)
    if key not in build.known:
        build.known[key] = [build.source("constant", tensor)]
    build.bind(tensor, unpack(emit, build.on_device(build.known[key][0]), tensor.dtype))


def _size(build: BlockBuilder, node: Node) -> None:
    extent = build.symbols.shape(node.inputs[0])[node.attrs["axis"]]
    build.bind(node.outputs[0], build.emit.extent(extent))


def _group(build: BlockBuilder, node: Node) -> None:
    for tensor in node.inputs:  # Each only has to be computed, and stays where it is.
        build.follow(tensor)
        build.block.effects.append(build.packed(tensor))
    build.bind(node.outputs[0], build.emit.fill(True, BOOL, (0,)))


def _require(build: BlockBuilder, node: Node) -> None:
    x, holds, *details = _operands(build, node)
    lower_check(build, node, cast(Value, holds), cast(list[Value], details))
    build.bind(node.outputs[0], x)


def _barrier(build: BlockBuilder, node: Node) -> None:
    """A view of the first operand, which is exempt from CSE and waits for the others."""
    x, *others = _operands(build, node)
    parts = (part for y in others for part in (y[:2] if isinstance(y, Pair) else [y]))
    after = [part for part in parts if part.op not in GENERATED]

    def delayed(value: Value) -> Value:
        if value.op in GENERATED:
            return value
        return build.emit.distinct("broadcast_to", [value], value.shape, value.dtype, after)

    result = Pair(delayed(x.real), delayed(x.imag)) if isinstance(x, Pair) else delayed(x)
    build.bind(node.outputs[0], result)


_LOWERINGS: dict[Lowering, Callable[[BlockBuilder, Node], None]] = {
    Lowering.DIRECT: _direct,
    Lowering.ALIAS: _alias,
    Lowering.VARIABLE: _variable,
    Lowering.CONSTANT: _constant,
    Lowering.SIZE: _size,
    Lowering.GROUP: _group,
    Lowering.CHECK: _require,
    Lowering.BARRIER: _barrier,
    Lowering.CONTROL_FLOW: lambda build, node: lower_control_flow(build, node, lower_nodes),
}
