"""From a program's live nodes to a block of values."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from tensorplay.compiler.complex_pairs import (
    Lowered,
    Pair,
    lower_complex,
    memory_layout,
    pack,
    unpack,
)
from tensorplay.compiler.emitter import Emitter, fingerprint
from tensorplay.compiler.primitives import lower_primitive
from tensorplay.compiler.program import Program, is_live, user_node, value_inputs
from tensorplay.compiler.simplify import simplify
from tensorplay.compiler.symbols import Extent, Space, Symbols
from tensorplay.compiler.values import GENERATED, STORED_SOURCES, Block, Value
from tensorplay.graph.dtypes import BOOL, INT64, DType, extremes, real_dtype
from tensorplay.graph.node import PARAMETER, PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, GROUP
from tensorplay.registry.attributes import DIMENSION_SIZE
from tensorplay.registry.table import find_op

_PASS_THROUGH = frozenset({"identity", "stop_gradient", "ensure_shape", ops.ASSIGN})
# Constants up to this size are merged by content; comparing larger ones costs more than it saves.
_SMALL_CONSTANT_BYTES = 4096


@dataclass(frozen=True, eq=False)
class Loop:
    """What a "loop" value runs."""

    body: Block
    trips: Extent
    # Each state's first value in the outer block, or None if the trips write all of it.
    states: dict[Value, Value | None]
    # The outer value of each of the body's captures.
    captures: dict[Value, Value]


def lower(program: Program, symbols: Symbols, has_tiles: bool) -> Block:
    """The block that computes the program's fetches and assignments."""
    top = _Lowering(program, symbols, has_tiles, None)
    for position, feed in enumerate(program.feeds):
        top.define(feed, top.source("feed", feed, position=position))
    top.lower_all(program.nodes)
    for variable, new in program.assignments.items():
        top.assign(top.variable(variable), top.packed(new))
    for fetch in program.fetches:
        value = top.packed(fetch)
        # Results are collected after the commit, when a variable no longer has its old value.
        top.block.outputs.append(top.emit.copy(value) if value in top.block.assignments else value)
    return top.block


class _Lowering:
    """The block of the program's top level, or of one body."""

    def __init__(
        self, program: Program, symbols: Symbols, has_tiles: bool, outer: "_Lowering | None"
    ) -> None:
        self.program, self.symbols, self.outer = program, symbols, outer
        self.emit = Emitter(simplify, has_tiles)
        self.block = Block()
        self.captures: dict[Value, Value] = {}
        self._lowered: dict[Tensor, Lowered] = {}
        self._merged: dict[Hashable, Any] = {}
        self._assigned: set[Value] = set()
        # The latest check or ordered call. Each waits for the one before, and host calls for all.
        self._latest: tuple[Value, ...] = ()

    def lower_all(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.op not in (PLACEHOLDER, PARAMETER) and is_live(node, self.program):
                self.emit.node = node
                self._lower(node)

    def define(self, tensor: Tensor, stored: Value) -> None:
        self._lowered[tensor] = unpack(self.emit, stored, tensor.dtype)

    def lowered(self, tensor: Tensor) -> Lowered:
        if tensor not in self._lowered:
            assert self.outer is not None
            self.define(tensor, self._capture(self.outer.packed(tensor)))
        return self._lowered[tensor]

    def packed(self, tensor: Tensor) -> Value:
        return pack(self.emit, self.lowered(tensor))

    def source(self, op: str, like: Tensor, inputs: Sequence[Value] = (), **attrs: Any) -> Value:
        return self.emit.distinct(op, inputs, *self._layout(like), **attrs)

    def variable(self, variable: Tensor) -> Value:
        if variable not in self._merged:
            self._merged[variable] = self.source("state", variable, variable=variable)
        state: Value = self._merged[variable]
        return state

    def assign(self, state: Value, value: Value) -> None:
        if value is state:
            return
        if value.op in STORED_SOURCES or value in self._assigned:
            value = self.emit.copy(value)
        self._assigned.add(value)
        self.block.assignments[state] = value

    def _layout(self, tensor: Tensor) -> tuple[Space, DType]:
        return memory_layout(self.symbols.shape(tensor), tensor.dtype)

    def _capture(self, outer: Value) -> Value:
        if outer.op in GENERATED:
            return self.emit.make(outer.op, (), outer.shape, outer.dtype, **outer.attrs)
        if outer not in self._merged:
            inner = self._merged[outer] = self.emit.distinct(
                "capture", (), outer.shape, outer.dtype
            )
            self.captures[inner] = outer
        captured: Value = self._merged[outer]
        return captured

    def _lower(self, node: Node) -> None:
        output = node.outputs[0]
        if node.op == VARIABLE:
            self.define(output, self.variable(user_node(node).outputs[0]))
        elif node.op == ops.SCAN:
            self._scan(node)
        elif (value := self._in_kernels(node)) is not None:
            self._lowered[output] = value
        else:
            self._on_host(node)

    def _in_kernels(self, node: Node) -> Lowered | None:
        output = node.outputs[0]
        if not find_op(node.op).primitive:
            return None
        if node.op == CONSTANT:
            return self._constant(output)
        if node.op == DIMENSION_SIZE:
            return self.emit.extent(self.symbols.shape(node.inputs[0])[node.attrs["axis"]])
        if node.op == GROUP:
            self.block.effects.extend(map(self.packed, node.inputs))
            return self.emit.fill(True, BOOL, (0,))
        inputs: list[Any] = [self.lowered(tensor) for tensor in value_inputs(node)]
        if node.op == ops.REQUIRE:
            self._require(node, *inputs[1:])
        if node.op in _PASS_THROUGH or node.op == ops.REQUIRE:
            return inputs[0]
        is_complex = output.dtype.kind == "c" or any(isinstance(x, Pair) for x in inputs)
        shape, attrs = self.symbols.shape(output), self.symbols.attrs(node)
        lower_op = lower_complex if is_complex else lower_primitive
        return lower_op(self.emit, node.op, inputs, shape, output.dtype, attrs)

    def _constant(self, tensor: Tensor) -> Lowered:
        array, shape = tensor.node.attrs["value"], self.symbols.shape(tensor)
        if array.size <= 1:
            number, dtype = array.flat[0] if array.size else 0, real_dtype(array.dtype)
            real, imag = (self.emit.fill(part, dtype, shape) for part in (number.real, number.imag))
            return Pair(real, imag) if array.dtype.kind == "c" else real
        key = fingerprint(array) if array.nbytes <= _SMALL_CONSTANT_BYTES else id(array)
        if key not in self._merged:
            self._merged[key] = self.source("constant", tensor, value=array)
        return unpack(self.emit, self._merged[key], tensor.dtype)

    def _require(self, node: Node, holds: Value, *details: Value) -> None:
        key = (holds, details, fingerprint(node.attrs))
        if key in self._merged or 0 in holds.shape:
            return
        self._merged[key] = None
        if holds.op == "fill" and holds.attrs["value"]:
            return
        emit, everything = self.emit, range(len(holds.shape))
        failed = emit.reduce("max", emit.map("bitwise_invert", holds), everything, ())
        lowest = emit.fill(extremes(INT64)[0], INT64)
        worst = [
            emit.reduce("max", emit.map("where", holds, lowest, detail), everything, ())
            if detail.shape
            else detail
            for detail in details
        ]
        self._in_order(emit.distinct("report", [failed, *worst], (), BOOL, self._latest))

    def _in_order(self, effect: Value) -> None:
        self._latest = (effect,)
        self.block.effects.append(effect)

    def _on_host(self, node: Node) -> None:
        inputs = tuple(self.packed(tensor) for tensor in value_inputs(node))
        is_ordered = find_op(node.op).ordered
        key = node if is_ordered else (node.op, inputs, fingerprint(self.symbols.attrs(node)))
        if key not in self._merged:
            call = self.emit.distinct("host", inputs, (), BOOL, self._latest)
            self._merged[key] = [
                self.source("output", output, [call], position=output.position)
                for output in node.outputs
            ]
            if is_ordered:
                self._in_order(call)
        for output, value in zip(node.outputs, self._merged[key], strict=True):
            self.define(output, value)

    def _scan(self, node: Node) -> None:
        (body,), count, live = node.subgraphs, node.attrs["carries"], self.program.live
        trips = self.symbols.shape(node.outputs[-1])[0]
        if trips == 0:
            for output, start in zip(node.outputs[:count], node.inputs, strict=False):
                if output in live:
                    self._lowered[output] = self.lowered(start)
            for output in node.outputs[count:]:
                shape, dtype = self._layout(output)
                self.define(output, self.emit.fill(0, dtype, shape))
            return

        inner = _Lowering(self.program, self.symbols, self.emit.has_tiles, self)
        inner.emit.node = node
        row, states = self._trip_counter(inner, trips, node.attrs["reverse"])
        results: dict[Tensor, Value] = {}
        for position, parameter in enumerate(body.parameters):
            if parameter in live and position < count:
                state = results[node.outputs[position]] = inner.source("state", parameter)
                states[state] = self.emit.copy(self.packed(node.inputs[position]))
                inner.define(parameter, state)
            elif parameter in live:
                rows = inner._capture(self.packed(node.inputs[position]))
                inner.define(
                    parameter, inner.emit.make("gather", [rows, row], rows.shape[1:], rows.dtype)
                )
        inner.lower_all(body.nodes)
        inner.emit.node = node
        for output, result in zip(node.outputs, body.results, strict=True):
            if output in results:
                inner.assign(results[output], inner.packed(result))
            elif output in live:
                stack = results[output] = inner.source("state", output)
                states[stack] = None
                operands = [stack, inner.packed(result), row]
                inner.assign(
                    stack, inner.emit.make("scatter_set", operands, stack.shape, stack.dtype)
                )
        self._call(Loop(inner.block, trips, states, inner.captures), results, inner._latest)

    def _trip_counter(
        self, inner: "_Lowering", trips: Extent, reverse: bool
    ) -> tuple[Value, dict[Value, Value | None]]:
        """The row that a trip visits, and the state that counts for it."""
        emit = inner.emit
        done = emit.distinct("state", (), (), INT64)
        following = emit.map("add", done, emit.fill(1, INT64))
        inner.assign(done, following)
        states: dict[Value, Value | None] = {done: self.emit.copy(self.emit.fill(0, INT64))}
        if not reverse:
            return done, states
        last = emit.map("subtract", emit.extent(trips), emit.fill(1, INT64))
        return emit.map("subtract", last, done), states

    def _call(self, loop: Loop, results: dict[Tensor, Value], effects: tuple[Value, ...]) -> None:
        starts = [start for start in loop.states.values() if start is not None]
        inputs = [*starts, *loop.captures.values()]
        call = self.emit.distinct("loop", inputs, (), BOOL, self._latest, loop=loop)
        for output, state in results.items():
            self.define(output, self.source("output", output, [call], state=state))
        if effects:
            self._in_order(call)
