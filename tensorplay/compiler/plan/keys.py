"""All that the compiler reads when it makes a plan, as text whose hash is the plan's key.

Two programs with one description get one plan, so whatever a pass reads must be described here.
Left out are what only a run or a report reads, since a plan finds those through its nodes' numbers:
names, source lines, the values of variables and of large constants, and users' functions.
"""

import struct
from collections.abc import Iterable, Mapping
from functools import cache

import numpy as np

from tensorplay.compiler.codegen.implementations import Placement
from tensorplay.compiler.frontend.program import SMALL_CONSTANT_BYTES, Program, is_live, user_node
from tensorplay.compiler.frontend.sizes import Sizes
from tensorplay.graph.errors import DeviceError
from tensorplay.graph.node import VARIABLE, Node
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.apply import CONSTANT
from tensorplay.registry.table import op_of


class _NotPlainDataError(Exception):
    """An attribute of a class that may mean anything."""


def describe_inputs(
    program: Program, sizes: Sizes, placement: Placement, save_memory_at: Mapping[str, int] | None
) -> str | None:
    """Text that is equal only where `compile_program` gives equal plans, in any process.

    It is None if there is no such text, or if a device that the program asks for is unavailable.
    """
    try:
        parts = (
            _Describer(program).program(),
            sizes.pattern(),
            placement.key(program),
            _devices(program, placement),
            None if save_memory_at is None else dict(save_memory_at),
        )
    except (_NotPlainDataError, DeviceError):
        return None
    return repr(parts)


def _devices(program: Program, placement: Placement) -> object:
    """The device of each node that is needed, and each device's kind of processor."""
    needed = [node for node in program.nodes if is_live(node, program)]
    # A variable that is only assigned is not live. Its new value is made where it lies.
    needed += [variable.node for variable in program.assignments]
    needed += [new.node.inputs[0].node for new in program.assignments.values()]
    names = [placement.device_of(user_node(node)) for node in needed]
    return names, [(name, placement.target_of(name)) for name in dict.fromkeys(names)]


class _Describer:
    """Turns a program into nested tuples and lists of values that have an exact `repr`."""

    def __init__(self, program: Program) -> None:
        self._program = program
        tensors = (y for node in program.numbered for y in node.outputs)
        self._tensor_numbers = {tensor: number for number, tensor in enumerate(tensors)}
        self._identities: dict[int, int] = {}
        self._spec = cache(_describe_spec)

    def program(self) -> object:
        program, numbered = self._program, self._program.numbered
        operations = {id(op): op for op in map(op_of, numbered)}.values()
        return (
            list(map(self._node, numbered)),
            [(op.name, op.kind.name, op.ordered, op.primitive, op.size_attrs) for op in operations],
            self._nodes(program.nodes),
            program.has_gradients,
            self._nodes(sorted(numbered, key=lambda node: node.serial)),
            list(map(self._tensors, (program.feeds, program.fetches, program.groups))),
            bytes(map(program.live.__contains__, self._tensor_numbers)),
            [(self._identity(x), self._tensors([y])) for x, y in program.assignments.items()],
            [
                (self._nodes([node, *fallback.nodes]), self._tensors(fallback.outputs))
                for node, fallback in program.fallbacks.items()
            ],
            [self._nodes([node, other.node]) for node, other in program.replacements.items()],
            sorted(self._nodes(program.without_float64)),
        )

    def _node(self, node: Node) -> object:
        return (
            self._identity(op_of(node)),
            self._tensors(node.inputs),
            [self._spec(y.spec) for y in node.outputs],
            self._attributes(node),
            [
                (self._nodes(b.nodes), *map(self._tensors, (b.parameters, b.captures, b.results)))
                for b in node.subgraphs
            ],
        )

    def _attributes(self, node: Node) -> object:
        attrs = node.attrs
        if node.op == VARIABLE:
            attrs = {**attrs, "value": self._identity(user_node(node).outputs[0])}
        elif node.op == CONSTANT and attrs["value"].nbytes > SMALL_CONSTANT_BYTES:
            attrs = {**attrs, "value": self._identity(attrs["value"])}
        return [(name, _exact(value)) for name, value in attrs.items()]

    def _identity(self, thing: object) -> int:
        """A number, in order of appearance, for what matters only by being the same as another."""
        return self._identities.setdefault(id(thing), len(self._identities))

    def _nodes(self, nodes: Iterable[Node]) -> list[int]:
        return list(map(self._program.numbers.__getitem__, nodes))

    def _tensors(self, tensors: Iterable[Tensor]) -> list[int]:
        return list(map(self._tensor_numbers.__getitem__, tensors))


def _describe_spec(spec: TensorSpec) -> str:
    return f"{spec.dtype.str}{spec.shape!r}"


def _exact(value: object) -> object:
    """An attribute, in a form that tells 1 from True, 0.0 from -0.0, and one NaN from another."""
    kind = type(value)
    if value is None or kind in (bool, str, bytes):
        return value
    if isinstance(value, np.ndarray | np.generic):
        return kind.__name__, value.dtype.str, value.shape, value.tobytes().hex()
    if isinstance(value, np.dtype):
        return "dtype", value.str
    if isinstance(value, int) and kind is int:
        return "int", hex(value)  # Python refuses to write a very long one in decimal.
    if isinstance(value, float | complex) and kind in (float, complex):
        return kind.__name__, struct.pack("dd", value.real, value.imag).hex()
    if isinstance(value, tuple) and kind is tuple:
        return list(map(_exact, value))
    if isinstance(value, Mapping):
        return "mapping", list(map(_exact, value.items()))
    raise _NotPlainDataError
