"""Branches and loops as values. All three are blocks that repeat: a branch no times or once."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensorplay.compiler.frontend.symbols import Extent
from tensorplay.compiler.tensor_ir.blocks import BlockBuilder
from tensorplay.compiler.tensor_ir.values import Loop, Value
from tensorplay.graph.dtypes import BOOL, INT64
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops

LowerNodes: TypeAlias = Callable[[BlockBuilder, Sequence[Node]], None]


class _Builder:
    """The loop of one control-flow node."""

    def __init__(self, outer: BlockBuilder, node: Node, lower_nodes: LowerNodes) -> None:
        self.outer, self.node, self.loop = outer, node, Loop()
        self._lower_nodes = lower_nodes
        self.live = outer.program.live
        # The state that holds each live output.
        self.results: dict[Tensor, Value] = {}
        self._has_effects = False

    def new_block(self) -> BlockBuilder:
        return BlockBuilder(self.outer.context, self.outer)

    def state(self, output: Tensor, start: Value | None = None) -> Value:
        state = self.results[output] = self.outer.source("state", output)
        self.loop.states[state] = None if start is None else self.outer.emit.copy(start)
        return state

    def counter(self, start: Value) -> Value:
        state = self.outer.emit.distinct("state", (), (), INT64)
        self.loop.states[state] = self.outer.emit.copy(start)
        return state

    def carry_in(self, inner: BlockBuilder) -> None:
        node = self.node
        for position in range(node.attrs["carries"]):
            parameter = node.subgraphs[0].parameters[position]
            if parameter in self.live:
                start = self.outer.packed(node.inputs[position])
                inner.define(parameter, self.state(node.outputs[position], start))

    def run_body(self, inner: BlockBuilder, position: int = 0) -> None:
        """Lower a body, and make its results the next values of the outputs that have states."""
        body = self.node.subgraphs[position]
        self._lower_nodes(inner, body.nodes)
        inner.emit.node = self.node
        for output, result in zip(self.node.outputs, body.results, strict=True):
            if output in self.results:
                inner.assign(self.results[output], inner.packed(result))

    def add(self, inner: BlockBuilder, trips: Extent | Value) -> None:
        self.loop.bodies.append((inner.block, trips))
        self.loop.captures.update(inner.captures)
        self._has_effects |= bool(inner.latest_effect)

    def finish(self) -> None:
        outer, loop = self.outer, self.loop
        starts = [start for start in loop.states.values() if start is not None]
        inputs = [*starts, *loop.captures.values()]
        call = outer.emit.distinct("loop", inputs, (), BOOL, outer.latest_effect, loop=loop)
        for output, state in self.results.items():
            outer.define(output, outer.source("output", output, [call], state=state))
        if self._has_effects:
            outer.in_order(call)


def _cond(build: _Builder) -> None:
    outer, node = build.outer, build.node
    for output in node.outputs:
        if output in build.live:
            build.state(output)
    predicate = outer.packed(node.inputs[0])
    for position, taken in enumerate([predicate, outer.emit.map("bitwise_invert", predicate)]):
        inner = build.new_block()
        build.run_body(inner, position)
        build.add(inner, build.counter(outer.emit.map("cast", taken, dtype=INT64)))
    build.finish()


def _while_loop(build: _Builder) -> None:
    outer, node, inner = build.outer, build.node, build.new_block()
    # The number of trips grows by one for as long as the condition holds.
    trips = build.counter(
        outer.emit.map("cast", outer.packed(node.inputs[ops.GOES_ON]), dtype=INT64)
    )
    build.carry_in(inner)
    build.run_body(inner)
    goes_on = inner.packed(node.subgraphs[0].results[ops.GOES_ON])
    inner.assign(trips, inner.emit.map("add", trips, inner.emit.map("cast", goes_on, dtype=INT64)))
    build.add(inner, trips)
    build.finish()


def _scan(build: _Builder) -> None:
    outer, node, inner = build.outer, build.node, build.new_block()
    (body,), count = node.subgraphs, node.attrs["carries"]
    (length,) = outer.symbols.attrs(node)["length"]
    if length == 0:
        _no_trips(outer, node, node.outputs[:count], node.outputs[count:])
        return
    trips: Extent | Value = length
    if node.attrs["bounded"]:
        trips = build.counter(outer.packed(node.inputs[len(body.parameters)]))
    row = _row(build, inner, trips)
    build.carry_in(inner)
    for parameter, sequence in list(zip(body.parameters, node.inputs, strict=False))[count:]:
        if parameter in build.live:
            rows = inner.capture(outer.packed(sequence))
            inner.define(
                parameter, inner.emit.make("gather", [rows, row], rows.shape[1:], rows.dtype)
            )
    build.run_body(inner)
    for output, result in zip(node.outputs[count:], body.results[count:], strict=True):
        if output in build.live:
            stack = build.state(output)
            operands = [stack, inner.packed(result), row]
            inner.assign(stack, inner.emit.make("scatter_set", operands, stack.shape, stack.dtype))
    build.add(inner, trips)
    build.finish()


def _row(build: _Builder, inner: BlockBuilder, trips: Extent | Value) -> Value:
    """The row that a trip of a scan visits."""
    emit, one = inner.emit, inner.emit.fill(1, INT64)
    done = build.counter(build.outer.emit.fill(0, INT64))
    inner.assign(done, emit.map("add", done, one))
    if not build.node.attrs["reverse"]:
        return done
    last = emit.map("subtract", trips if isinstance(trips, Value) else emit.extent(trips), one)
    return emit.map("subtract", last, done)


def _no_trips(
    outer: BlockBuilder, node: Node, carries: Sequence[Tensor], stacks: Sequence[Tensor]
) -> None:
    for output, start in zip(carries, node.inputs, strict=False):
        if output in outer.program.live:
            outer.define(output, outer.packed(start))
    for output in stacks:
        shape, dtype = outer.layout(output)
        outer.define(output, outer.emit.fill(0, dtype, shape))


_BY_OP: dict[str, Callable[[_Builder], None]] = {
    ops.COND: _cond,
    ops.WHILE_LOOP: _while_loop,
    ops.SCAN: _scan,
}


def lower_control_flow(outer: BlockBuilder, node: Node, lower_nodes: LowerNodes) -> None:
    """Define the node's live outputs in `outer`."""
    _BY_OP[node.op](_Builder(outer, node, lower_nodes))
