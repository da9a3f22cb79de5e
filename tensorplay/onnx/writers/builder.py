"""The ONNX graph that is being written."""

from __future__ import annotations

import copy
from collections import ChainMap, Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import BOOL, FLOAT32, INT64, Array, DType, is_half, widened
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.dependency import onnx
from tensorplay.onnx.types import CODES, MAX_MESSAGE_BYTES, TRAINABLE
from tensorplay.onnx.writers.flat_graph import FlatGraph

OPSET = 18
# Protobuf serialises a node to copy it, so one must fit in a message, with its names.
_MAX_ATTRIBUTE_BYTES = MAX_MESSAGE_BYTES - 2**16


@dataclass(frozen=True)
class _Initialiser:
    name: str
    value: Array
    # None leaves it unmarked: a constant that is not floating is never taken for a weight.
    is_trainable: bool | None

    def write(self, tensor: onnx.TensorProto) -> None:
        """Fill a tensor in its place. Appending one would serialise it, which fails at 2 GiB."""
        tensor.CopyFrom(onnx.numpy_helper.from_array(self.value, self.name))
        if self.is_trainable is not None:
            tensor.metadata_props.add(key=TRAINABLE, value=str(self.is_trainable).lower())


class Names:
    """Gives each name once in a whole model, its bodies included."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._counts: Counter[str] = Counter()

    def fresh(self, wanted: str) -> str:
        """`wanted`, with a number if it is taken."""
        name = wanted = wanted.encode(errors="backslashreplace").decode()
        while name in self._taken:
            self._counts[wanted] += 1
            name = f"{wanted}.{self._counts[wanted]}"
        self._taken.add(name)
        return name


class Builder:
    """One graph's nodes. An operand is the name of a value, a written tensor, or a NumPy value."""

    def __init__(self, names: Names, flat: FlatGraph) -> None:
        self.flat, self.root = flat, self
        self.values: dict[Tensor, str] = {}
        # What the next values are named after.
        self.label = "value"
        self._names = names
        self._nodes: list[onnx.NodeProto] = []
        self._initialisers: list[_Initialiser] = []
        # The bytes of each variable and constant, by name.
        self._byte_counts: dict[str, int] = {}
        self._shared: dict[Any, str] = {}
        self._written: ChainMap[Any, str] = ChainMap()

    def body(self) -> Builder:
        """The builder of a graph inside this one."""
        inner = copy.copy(self)
        inner._nodes, inner._initialisers, inner._written = [], [], self._written.new_child()
        return inner

    def __call__(self, op_type: str, *operands: Any, **attrs: Any) -> str:
        """Add a node of one output, unless the same has been written."""
        inputs = list(map(self.name_of, operands))
        key = (op_type, *inputs, repr(attrs))
        if key not in self._written:
            (self._written[key],) = self.node(op_type, inputs, 1, **attrs)
        return self._written[key]

    def node(self, op_type: str, operands: Sequence[Any], count: int, **attrs: Any) -> list[str]:
        """Add a node of `count` outputs."""
        inputs = list(map(self.name_of, operands))
        outputs = [self._names.fresh(self.label) for _ in range(count)]
        self._nodes.append(onnx.helper.make_node(op_type, inputs, outputs, outputs[0], **attrs))
        return outputs

    def name_of(self, operand: Any) -> str:
        """An operand's name. Ints, and lists of them, are int64."""
        if isinstance(operand, str):
            return operand
        if isinstance(operand, Tensor):
            return self.values[operand]
        array = np.asarray(operand, None if isinstance(operand, np.ndarray | np.generic) else INT64)
        return self.shared((array.dtype, array.shape, array.tobytes()), Builder._constant, array)

    def shared(self, key: Any, build: Any, *arguments: Any) -> str:
        """What `build(builder, *arguments)` adds to the top level, once for each key."""
        if key not in self._shared:
            self._shared[key] = build(self.root, *arguments)
        return self._shared[key]

    def cast(self, operand: Any, dtype: DType) -> str:
        """The operand in another type."""
        return self("Cast", operand, to=CODES[dtype])

    def vector(self, sizes: Sequence[Any]) -> str:
        """A shape or the like, from ints and scalars."""
        if all(isinstance(size, int) for size in sizes):
            return self.name_of(list(sizes))
        parts = [[n] if isinstance(n, int) else self("Unsqueeze", self.size(n), [0]) for n in sizes]
        return self("Concat", *parts, axis=0)

    def size(self, size: Any) -> Any:
        """A size, as an operand of type int64."""
        return self.cast(size, INT64) if isinstance(size, Tensor) and size.dtype != INT64 else size

    def checked(self, operand: Any, dtype: DType, holds: Any, message: str) -> str:
        """The operand, if the scalar `holds`. ONNX cannot assert, but a bad index fails a run."""
        if is_half(dtype):
            return self.cast(
                self.checked(self.cast(operand, FLOAT32), FLOAT32, holds, message), dtype
            )
        index, label = self.cast(self("Not", holds), INT64), self.label
        self.label = f"{label} fails as {message}"
        one = self("Gather", np.ones(1, dtype), index)
        self.label = label
        return self("And" if dtype == BOOL else "Mul", operand, one)

    def declare(self, x: Tensor, name: str | None = None) -> onnx.ValueInfoProto:
        """Make x an input."""
        self.values[x] = name or self._names.fresh(self.label)
        return _described(self.values[x], x)

    def spare_input(self, dtype: DType) -> onnx.ValueInfoProto:
        """A scalar input that stands for no tensor."""
        return onnx.helper.make_tensor_value_info(self._names.fresh(self.label), CODES[dtype], ())

    def result(self, x: Any, name: str | None = None, like: Any = None) -> onnx.ValueInfoProto:
        """Make an operand an output, with the type and shape of `like` if that is given."""
        source, name = self.name_of(x), name or self._names.fresh(self.label)
        self._nodes.append(onnx.helper.make_node("Identity", [source], [name], name))
        return _described(name, x if like is None else like)

    def initialise(self, variable: Node, value: Array) -> None:
        """Make a variable an initialiser."""
        name = self._names.fresh((variable.origin or variable).name)
        self._initialisers.append(_Initialiser(name, value, bool(variable.attrs["trainable"])))
        self._byte_counts[name] = value.nbytes
        self.values[variable.outputs[0]] = name

    def fill(
        self,
        graph: onnx.GraphProto,
        inputs: Sequence[onnx.ValueInfoProto],
        outputs: Sequence[onnx.ValueInfoProto],
    ) -> onnx.GraphProto:
        """`graph`, with what has been written and is read."""
        needed, kept = {value.name for value in outputs}, []
        for node in reversed(self._nodes):
            if not needed.isdisjoint(node.output):
                kept.append(node)
                needed.update(_read_by(node))
        graph.name = "tensorplay" if self is self.root else self._names.fresh(self.label)
        graph.node.extend(reversed(kept))
        for initialiser in self._initialisers:
            if initialiser.name in needed:
                initialiser.write(graph.initializer.add())
        graph.input.extend(inputs)
        graph.output.extend(outputs)
        return graph

    def data_bytes(self, graph: onnx.GraphProto) -> int:
        """The size of the variables and constants that `fill` has put in `graph`."""
        names = [*(x.name for x in graph.initializer), *(node.name for node in graph.node)]
        return sum(self._byte_counts.get(name, 0) for name in names)

    def _constant(self, array: Array) -> str:
        """Floats go in nodes if they fit, since readers take initialisers for weights."""
        name = self._names.fresh("constant")
        self._byte_counts[name] = array.nbytes
        if widened(array.dtype).kind != "f":
            self._initialisers.append(_Initialiser(name, array, None))
        elif array.nbytes > _MAX_ATTRIBUTE_BYTES:
            self._initialisers.append(_Initialiser(name, array, False))
        else:
            tensor = onnx.numpy_helper.from_array(array, name)
            self._nodes.append(onnx.helper.make_node("Constant", [], [name], name, value=tensor))
        return name


def _described(name: str, like: Any) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, CODES[like.dtype], like.shape)


def _read_by(node: onnx.NodeProto) -> list[str]:
    inner = (each for attribute in node.attribute for each in attribute.g.node)
    return [*node.input, *(name for each in inner for name in _read_by(each))]
