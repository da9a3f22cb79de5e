"""Branches and loops as values. All three are blocks that repeat: a branch no times or once."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from tensorplay.compiler.frontend.symbols import Extent, nominal_count
from tensorplay.compiler.tensor_ir.blocks import BlockBuilder
from tensorplay.compiler.tensor_ir.hoisting import split_body
from tensorplay.compiler.tensor_ir.values import Loop, Value
from tensorplay.compiler.traits import GENERATED, SCATTERS
from tensorplay.graph.dtypes import BOOL, INT64
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.ops.indexing import SMALLEST_TABLE
from tensorplay.registry.views import Carry, Cond, Scan, WhileLoop, is_loop, loop_view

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

    def carry_in(self, inner: BlockBuilder, carries: Sequence[Carry]) -> None:
        for carry in carries:
            if carry.parameter in self.live:
                start = self.outer.packed(carry.initial)
                inner.define(carry.parameter, self.state(carry.output, start))

    def run_body(self, inner: BlockBuilder, body: Subgraph) -> None:
        """Lower a body, and make its results the next values of the outputs that have states."""
        before, inside = split_body(body, inner.context) if is_loop(self.node) else ([], body.nodes)
        with self.outer.hoisting():
            self._lower_nodes(self.outer, before)
        self._lower_nodes(inner, inside)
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
    outer, cond = build.outer, Cond(build.node)
    # A table that the branches update starts as a copy, which fusion can often do without.
    tables: dict[Value, Value] = {}
    for output in filter(build.live.__contains__, cond.node.outputs):
        table = _updated_table(outer, output)
        if table is None or table in tables:
            build.state(output)
        else:
            tables[table] = build.state(output, table)
    predicate = outer.packed(cond.predicate)
    are_taken = [predicate, outer.emit.map("bitwise_invert", predicate)]
    for body, is_taken in zip(cond.branches, are_taken, strict=True):
        inner = build.new_block()
        for table, state in tables.items():
            inner.read_from(table, state)
        build.run_body(inner, body)
        build.add(inner, build.counter(outer.emit.map("cast", is_taken, dtype=INT64)))
    build.finish()


def _updated_table(outer: BlockBuilder, output: Tensor) -> Value | None:
    """The large outer value that a branch's output is an update of, whichever way it goes."""
    shape = outer.symbols.shape(output)
    if outer.outer is None or nominal_count(shape) < SMALLEST_TABLE or output.dtype.kind == "c":
        return None
    source = _common_source(output)
    if source is None or outer.symbols.shape(source) != shape:
        return None
    table = outer.packed(source)
    return None if table.op in GENERATED else table


def _common_source(output: Tensor) -> Tensor | None:
    """The capture that both branches make an output from, by scatters and by loops of them."""
    sources = []
    for body in output.node.subgraphs:
        x: Tensor | None = body.results[output.position]
        captures = set(body.captures)
        while x is not None and x not in captures:
            x = _before_update(x)
        sources.append(x)
    return sources[0] if sources[0] is sources[1] else None


def _before_update(x: Tensor) -> Tensor | None:
    if x.node.op == ops.COND:
        return _common_source(x)
    if is_loop(x.node):
        carries = loop_view(x.node).carries
        return carries[x.position].initial if x.position < len(carries) else None
    return x.node.inputs[0] if x.node.op in (*SCATTERS, "identity", "ensure_shape") else None


def _while_loop(build: _Builder) -> None:
    outer, loop, inner = build.outer, WhileLoop(build.node), build.new_block()
    # The number of trips grows by one for as long as the condition holds.
    trips = build.counter(outer.emit.map("cast", outer.packed(loop.condition.initial), dtype=INT64))
    build.carry_in(inner, loop.carries)
    build.run_body(inner, loop.body)
    goes_on = inner.packed(loop.condition.next)
    inner.assign(trips, inner.emit.map("add", trips, inner.emit.map("cast", goes_on, dtype=INT64)))
    build.add(inner, trips)
    build.finish()


def _scan(build: _Builder) -> None:
    outer, scan, inner = build.outer, Scan(build.node), build.new_block()
    (length,) = outer.symbols.attrs(scan.node)["length"]
    if length == 0:
        _no_trips(outer, scan)
        return
    trips = length if scan.bound is None else build.counter(outer.packed(scan.bound))
    row = _row(build, inner, trips, scan.reverse)
    build.carry_in(inner, scan.carries)
    for sequence in scan.sequences:
        if sequence.parameter in build.live:
            rows = inner.capture(outer.packed(sequence.source))
            value = inner.emit.make("gather", [rows, row], rows.shape[1:], rows.dtype)
            inner.define(sequence.parameter, value)
    build.run_body(inner, scan.body)
    for stack in scan.stacks:
        if stack.output in build.live:
            state = build.state(stack.output)
            operands = [state, inner.packed(stack.row), row]
            inner.assign(state, inner.emit.make("scatter_set", operands, state.shape, state.dtype))
    build.add(inner, trips)
    build.finish()


def _row(build: _Builder, inner: BlockBuilder, trips: Extent | Value, reverse: bool) -> Value:
    """The row that a trip of a scan visits."""
    emit, one = inner.emit, inner.emit.fill(1, INT64)
    done = build.counter(build.outer.emit.fill(0, INT64))
    inner.assign(done, emit.map("add", done, one))
    if not reverse:
        return done
    last = emit.map("subtract", trips if isinstance(trips, Value) else emit.extent(trips), one)
    return emit.map("subtract", last, done)


def _no_trips(outer: BlockBuilder, scan: Scan) -> None:
    for carry in scan.carries:
        if carry.output in outer.program.live:
            outer.define(carry.output, outer.packed(carry.initial))
    for stack in scan.stacks:
        shape, dtype = outer.layout(stack.output)
        outer.define(stack.output, outer.emit.fill(0, dtype, shape))


_BY_OP: dict[str, Callable[[_Builder], None]] = {
    ops.COND: _cond,
    ops.WHILE_LOOP: _while_loop,
    ops.SCAN: _scan,
}


def lower_control_flow(outer: BlockBuilder, node: Node, lower_nodes: LowerNodes) -> None:
    """Define the node's live outputs in `outer`."""
    if node not in outer.program.replacements:
        _BY_OP[node.op](_Builder(outer, node, lower_nodes))
        return
    for output, equal in outer.program.replacements[node].outputs.items():
        if output in outer.program.live:
            shape, _ = outer.layout(output)
            outer.define(output, outer.emit.view("reshape", outer.packed(equal), shape))
