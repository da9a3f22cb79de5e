"""From a program's live nodes to a block of values."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from typing import Any, cast

from tensorplay.compiler.frontend.program import Program, is_live, user_node
from tensorplay.compiler.frontend.symbols import Space, Symbols
from tensorplay.compiler.tensor_ir.complex_pairs import (
    Lowered,
    Pair,
    lower_complex,
    memory_layout,
    pack,
    unpack,
)
from tensorplay.compiler.tensor_ir.control_flow import lower_control_flow
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.primitives import lower_primitive
from tensorplay.compiler.tensor_ir.simplify import simplify
from tensorplay.compiler.tensor_ir.values import GENERATED, STORED_SOURCES, Block, Value
from tensorplay.graph.dtypes import BOOL, INT64, DType, extremes, real_dtype
from tensorplay.graph.fingerprints import fingerprint
from tensorplay.graph.node import PARAMETER, PLACEHOLDER, VARIABLE, Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, GROUP
from tensorplay.registry.attributes import DIMENSION_SIZE
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.table import find_op

_PASS_THROUGH = frozenset({"identity", "stop_gradient", "ensure_shape", ops.ASSIGN})
# Constants up to this size are merged by content; comparing larger ones costs more than it saves.
_SMALL_CONSTANT_BYTES = 4096


def lower(program: Program, symbols: Symbols, device_of: Callable[[Node], str]) -> Block:
    """The block that computes the program's fetches and assignments."""
    top = Lowering(program, symbols, device_of, None)
    for position, feed in enumerate(program.feeds):
        if feed in program.live:
            top.enter(feed.node)
            top.define(feed, top.source("feed", feed, position=position))
    top.lower_all(program.nodes)
    for variable, new in program.assignments.items():
        top.enter(new.node, beside=variable.node)
        top.assign(top.variable(variable), top.packed(new))
    for fetch in program.fetches:
        top.follow(fetch)
        value = top.packed(fetch)
        # Results are collected after the commit, when a variable no longer has its old value.
        top.block.outputs.append(top.emit.copy(value) if value in top.block.assignments else value)
    return top.block


class Lowering:
    """The block of the program's top level, or of one body."""

    def __init__(
        self,
        program: Program,
        symbols: Symbols,
        device_of: Callable[[Node], str],
        outer: "Lowering | None",
    ) -> None:
        self.program, self.symbols, self.outer = program, symbols, outer
        self.emit = Emitter(simplify)
        self.block = Block()
        self.captures: dict[Value, Value] = {}
        self._device_of = device_of
        self._lowered: dict[Tensor, Lowered] = {}
        self._merged: dict[Hashable, Any] = {}
        self._assigned: set[Value] = set()
        # The latest check or ordered call. Each waits for the one before, and host calls for all.
        self.latest_effect: tuple[Value, ...] = ()

    def nested(self) -> "Lowering":
        """The lowering of a body of the current node, all of which is on that node's device."""
        device = self.emit.device
        inner = Lowering(self.program, self.symbols, lambda _: device, self)
        inner.emit.node, inner.emit.device = self.emit.node, device
        return inner

    def enter(self, node: Node, beside: Node | None = None) -> None:
        """Make new values `node`'s, on its own device or on that of `beside`."""
        self.emit.node, self.emit.device = node, self._device_of(user_node(beside or node))

    def follow(self, tensor: Tensor) -> None:
        """Make new values on the device that holds `tensor`."""
        value = self._lowered.get(tensor) or self.lowered(tensor)
        self.emit.node = tensor.node
        self.emit.device = (value.real if isinstance(value, Pair) else value).device

    def lower_all(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.op not in (PLACEHOLDER, PARAMETER) and is_live(node, self.program):
                variable = user_node(node).inputs[0].node if node.op == ops.ASSIGN else None
                self.enter(node, beside=variable)
                self._lower(node)

    def define(self, tensor: Tensor, stored: Value) -> None:
        self._lowered[tensor] = unpack(self.emit, stored, tensor.dtype)

    def lowered(self, tensor: Tensor) -> Lowered:
        if tensor not in self._lowered:
            assert self.outer is not None
            self.define(tensor, self.capture(self.outer.packed(tensor)))
        value = self._lowered[tensor]
        if isinstance(value, Value):
            return self._here(value)
        if value.packed is not None and value.packed.device != self.emit.device:
            return unpack(self.emit, self._here(value.packed), tensor.dtype)
        return Pair(self._here(value.real), self._here(value.imag), value.packed)

    def packed(self, tensor: Tensor) -> Value:
        return pack(self.emit, self.lowered(tensor))

    def source(self, op: str, like: Tensor, inputs: Sequence[Value] = (), **attrs: Any) -> Value:
        return self.emit.distinct(op, inputs, *self.layout(like), **attrs)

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

    def layout(self, tensor: Tensor) -> tuple[Space, DType]:
        return memory_layout(self.symbols.shape(tensor), tensor.dtype)

    def capture(self, outer: Value) -> Value:
        if outer.op in GENERATED:
            return self._again(outer)
        if outer not in self._merged:
            inner = self._merged[outer] = self.emit.distinct(
                "capture", (), outer.shape, outer.dtype
            )
            self.captures[inner] = outer
        captured: Value = self._merged[outer]
        return captured

    def _again(self, generated: Value) -> Value:
        """A value without inputs is made anew wherever it is needed, and never moved."""
        return self.emit.make(generated.op, (), generated.shape, generated.dtype, **generated.attrs)

    def _here(self, value: Value) -> Value:
        """`value` on the current device. What the host holds goes straight to each device."""
        emit, layout = self.emit, (value.shape, value.dtype)
        if value.device == emit.device:
            return value
        if value.op in GENERATED:
            return self._again(value)
        key = (value, emit.device)
        if key not in self._merged and value.op in ("feed", "constant"):
            self._merged[key] = replace(value, device=emit.device)
        elif key not in self._merged:
            call = emit.distinct("transfer", [value], (), BOOL)
            self._merged[key] = emit.distinct("output", [call], *layout)
        arrived: Value = self._merged[key]
        return arrived

    def _lower(self, node: Node) -> None:
        output = node.outputs[0]
        if node.op == VARIABLE:
            self.define(output, self.variable(user_node(node).outputs[0]))
        elif node.subgraphs:
            lower_control_flow(self, node)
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
            for tensor in node.inputs:  # Each only has to be computed, and stays where it is.
                self.follow(tensor)
                self.block.effects.append(self.packed(tensor))
            return self.emit.fill(True, BOOL, (0,))
        inputs: list[Any] = [self.lowered(tensor) for tensor in value_inputs(node)]
        if node.op == ops.REQUIRE:
            self._require(node, *inputs[1:])
        if node.op == ops.BARRIER:
            return self._behind(*inputs)
        if node.op in _PASS_THROUGH or node.op == ops.REQUIRE:
            return inputs[0]
        is_complex = output.dtype.kind == "c" or any(isinstance(x, Pair) for x in inputs)
        shape, attrs = self.symbols.shape(output), self.symbols.attrs(node)
        if node in self.symbols.summations:
            attrs["summation"] = self.symbols.summations[node]
        lower_op = lower_complex if is_complex else lower_primitive
        return lower_op(self.emit, node.op, inputs, shape, output.dtype, attrs)

    def _behind(self, x: Lowered, *others: Lowered) -> Lowered:
        """A view of x, which costs nothing, is merged with nothing, and waits for the others."""
        if isinstance(x, Pair):
            real, imag = (cast(Value, self._behind(part, *others)) for part in x[:2])
            return Pair(real, imag)
        if x.op in GENERATED:
            return x
        parts = (part for y in others for part in (y[:2] if isinstance(y, Pair) else [y]))
        after = [part for part in parts if part.op not in GENERATED]
        return self.emit.distinct("broadcast_to", [x], x.shape, x.dtype, after)

    def _constant(self, tensor: Tensor) -> Lowered:
        array, shape = tensor.node.attrs["value"], self.symbols.shape(tensor)
        if array.size <= 1:
            number, dtype = array.flat[0] if array.size else 0, real_dtype(array.dtype)
            real, imag = (self.emit.fill(part, dtype, shape) for part in (number.real, number.imag))
            return Pair(real, imag) if array.dtype.kind == "c" else real
        key = fingerprint(array) if array.nbytes <= _SMALL_CONSTANT_BYTES else id(array)
        if key not in self._merged:
            self._merged[key] = self.source("constant", tensor, value=array)
        return unpack(self.emit, self._here(self._merged[key]), tensor.dtype)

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
        self.in_order(emit.distinct("report", [failed, *worst], (), BOOL, self.latest_effect))

    def in_order(self, effect: Value) -> None:
        self.latest_effect = (effect,)
        self.block.effects.append(effect)

    def _on_host(self, node: Node) -> None:
        inputs = tuple(self.packed(tensor) for tensor in value_inputs(node))
        is_ordered = find_op(node.op).ordered
        # A complex value is stored as a real one, so equal inputs need not mean equal tensors.
        types = tuple((x.dtype, x.ndim) for x in (*value_inputs(node), *node.outputs))
        attrs = fingerprint(self.symbols.attrs(node))
        key = node if is_ordered else (node.op, inputs, types, attrs)
        if key not in self._merged:
            call = self.emit.distinct("host", inputs, (), BOOL, self.latest_effect)
            self._merged[key] = [
                self.source("output", output, [call], position=output.position)
                for output in node.outputs
            ]
            if is_ordered:
                self.in_order(call)
        for output, value in zip(node.outputs, self._merged[key], strict=True):
            self.define(output, value)
