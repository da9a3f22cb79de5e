"""A block under construction: the value of each tensor so far, and its captures and effects."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

from tensorplay.compiler.frontend.program import Program, user_node
from tensorplay.compiler.frontend.summation import Collisions
from tensorplay.compiler.frontend.symbols import Space, Symbols
from tensorplay.compiler.tensor_ir.complex_pairs import Lowered, Pair, memory_layout, pack, unpack
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.packed_weights import WeightPacker
from tensorplay.compiler.tensor_ir.simplify import simplify
from tensorplay.compiler.tensor_ir.values import Block, Value
from tensorplay.compiler.traits import GENERATED, STORED_SOURCES, traits_of
from tensorplay.graph.dtypes import BOOL, DType
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor


class KernelCall(Hashable, Protocol):
    """The library's kernels for a node. Only code generation and the planner look inside."""

    @property
    def status(self) -> Space | None:
        """The shape of a further int64 result, which fails the run where it is not 0."""

    @property
    def table(self) -> tuple[Space, DType] | None:
        """The shape and type of a further input, which is constant."""

    @property
    def preparation(self) -> KernelCall | None:
        """A call on the first input, whose results this one reads in its place."""

    @property
    def results(self) -> Sequence[tuple[Space, DType]]:
        """The shapes and types of a preparation's outputs."""


class PlaceSort(NamedTuple):
    """The library's kernels that order a scatter's updates by the numbers of their rows."""

    call: KernelCall
    key_type: DType


class ScatterMethod(NamedTuple):
    """Which of a scatter's updates may collide, after the sort if there is one."""

    collisions: Collisions
    sort: PlaceSort | None = None


@dataclass(frozen=True)
class Context:
    """What the lowering of all of a program's blocks has in common."""

    program: Program
    symbols: Symbols
    # The device of a top-level node of the user's.
    device_of: Callable[[Node], str]
    # The nodes for which a plugin or the library has a kernel at these sizes.
    nodes_with_kernels: Container[Node]
    # The library's kernels for a node on a device, if it has any.
    library: Callable[[Node, str], KernelCall | None]
    # How a node's updates are applied, if it is a scatter on a GPU.
    scatters: Callable[[Node], ScatterMethod | None]
    # None where the plan is to keep nothing between runs.
    packer: WeightPacker | None = None


class BlockBuilder:
    """The block of the program's top level, or of one body."""

    def __init__(self, context: Context, outer: BlockBuilder | None = None) -> None:
        self.context, self.outer = context, outer
        self.program, self.symbols = context.program, context.symbols
        self.emit = Emitter(simplify)
        self.block = Block()
        # The outer block's value for each capture.
        self.captures: dict[Value, Value] = {}
        # The CSE table for what the emitter cannot compare by itself: calls, checks and constants.
        self.known: dict[Hashable, Sequence[Value]] = {}
        # The latest check or ordered call. Later checks, loops and users' code wait for it.
        self.latest_effect: tuple[Value, ...] = ()
        self._lowered: dict[Tensor, Lowered] = {}
        self._variables: dict[Tensor, Value] = {}
        self._imported: dict[tuple[Value, str], Value] = {}
        self._assigned: set[Value] = set()
        self._keeps_device = False
        if outer is not None:  # A body runs whole on the device of the node that holds it.
            self.emit.node, self.emit.device = outer.emit.node, outer.emit.device

    def enter(self, node: Node, beside: Node | None = None) -> None:
        """Attribute new values to `node`, and put them on its device or on that of `beside`."""
        self.emit.node = node
        if self.outer is None and not self._keeps_device:
            self.emit.device = self.context.device_of(user_node(beside or node))

    @contextmanager
    def hoisting(self) -> Iterator[None]:
        """Lower nodes of the current node's body in this block, on the current node's device."""
        node, self._keeps_device = self.emit.node, True
        yield
        self.emit.node, self._keeps_device = node, False

    def follow(self, tensor: Tensor) -> None:
        """Put new values on the device that holds `tensor`."""
        value = self._lowered.get(tensor) or self.lowered(tensor)
        self.emit.node = tensor.node
        self.emit.device = (value.real if isinstance(value, Pair) else value).device

    def bind(self, tensor: Tensor, value: Lowered) -> None:
        """Give a tensor its value."""
        self._lowered[tensor] = value

    def define(self, tensor: Tensor, stored: Value) -> None:
        """Give a tensor a value that is laid out as it is in memory."""
        self.bind(tensor, unpack(self.emit, stored, tensor.dtype))

    def lowered(self, tensor: Tensor) -> Lowered:
        """A tensor's value on the current device. One of an outer block is captured."""
        if tensor not in self._lowered:
            assert self.outer is not None
            self.define(tensor, self.capture(self.outer.packed(tensor)))
        value = self._lowered[tensor]
        if isinstance(value, Value):
            return self.on_device(value)
        if value.packed is not None and value.packed.device != self.emit.device:
            return unpack(self.emit, self.on_device(value.packed), tensor.dtype)
        return Pair(self.on_device(value.real), self.on_device(value.imag), value.packed)

    def packed(self, tensor: Tensor) -> Value:
        """`lowered`, laid out as it is in memory."""
        return pack(self.emit, self.lowered(tensor))

    def source(self, op: str, like: Tensor, inputs: Sequence[Value] = (), **attrs: object) -> Value:
        """A new value with the layout of a tensor."""
        return self.emit.distinct(op, inputs, *self.layout(like), **attrs)

    def variable(self, variable: Tensor) -> Value:
        """The state of one of the program's variables."""
        original = user_node(variable.node).outputs[0]
        if original not in self._variables:
            self.enter(variable.node)
            self._variables[original] = self.source("state", variable)
        return self._variables[original]

    def assign(self, state: Value, value: Value) -> None:
        """Make `value` the state's next one."""
        if value is state:
            return
        if value.op in STORED_SOURCES or value in self._assigned:
            value = self.emit.copy(value)
        self._assigned.add(value)
        self.block.assignments[state] = value

    def layout(self, tensor: Tensor) -> tuple[Space, DType]:
        """The shape and type of a tensor in memory."""
        return memory_layout(self.symbols.shape(tensor), tensor.dtype)

    def capture(self, outer: Value) -> Value:
        """A value of the outer block, as one of this block."""
        if outer.op in GENERATED:
            return self._regenerated(outer)
        key = (outer, self.emit.device)
        if key not in self._imported:
            inner = self._imported[key] = self.emit.distinct(
                "capture", (), outer.shape, outer.dtype
            )
            self.captures[inner] = outer
        return self._imported[key]

    def read_from(self, outer: Value, state: Value) -> None:
        """Let a state that starts as a value of the outer block stand for that value."""
        self._imported[outer, self.emit.device] = state

    def on_device(self, value: Value) -> Value:
        """`value` on the current device. Feeds and constants go straight from the host to each."""
        emit = self.emit
        if value.device == emit.device:
            return value
        if value.op in GENERATED:
            return self._regenerated(value)
        key = (value, emit.device)
        if key not in self._imported and traits_of(value.op).is_on_host:
            self._imported[key] = replace(value, device=emit.device)
        elif key not in self._imported:
            call = emit.distinct("transfer", [value], (), BOOL)
            self._imported[key] = emit.distinct("output", [call], value.shape, value.dtype)
        return self._imported[key]

    def in_order(self, effect: Value) -> None:
        """Run `effect` whether or not it is read, and before any later one."""
        self.latest_effect = (effect,)
        self.block.effects.append(effect)

    def _regenerated(self, generated: Value) -> Value:
        """A value without inputs is made again where it is needed, and not captured or moved."""
        return self.emit.make(generated.op, (), generated.shape, generated.dtype, **generated.attrs)
