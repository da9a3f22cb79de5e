"""Every shape of a program, inferred again for one set of feeds."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from tensorplay.compiler.frontend.evaluation import compute_node
from tensorplay.compiler.frontend.program import Program, at_node, user_node
from tensorplay.compiler.frontend.summation import Summation, summation_for
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ShapeError, TensorPlayError
from tensorplay.graph.node import PARAMETER, PLACEHOLDER, Node
from tensorplay.graph.shapes import TensorSpec, as_shape, is_known, may_match
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order
from tensorplay.registry.apply import infer_outputs
from tensorplay.registry.attributes import DIMENSION_SIZE, fill_dynamic_sizes, split_inputs
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.table import op_of
from tensorplay.registry.views import is_loop, loop_view

Extents = tuple[int, ...]


class Sizes:
    """The shapes of one run. Building it raises if the feeds do not fit the program."""

    def __init__(self, program: Program, feeds: Sequence[Array]) -> None:
        self._shapes: dict[Tensor, Extents] = {}
        self._attrs: dict[Node, Mapping[str, Any]] = {}
        self.summations: dict[Node, Summation] = {}
        self._live = program.live
        self._values = {program.feeds[i]: feeds[i].copy() for i in program.size_feeds}
        _check_feeds(program.feeds, feeds)
        for tensor, array in zip(program.feeds, feeds, strict=True):
            self._record(tensor, array.shape)
        self._infer_all(program.nodes)

    @property
    def are_constant(self) -> bool:
        """Whether the graph alone tells every size, as for any other feeds."""
        return not (self._shapes or self._attrs)

    def shape(self, tensor: Tensor) -> Extents:
        """The tensor's shape in this run."""
        return self._shapes.get(tensor) or cast(Extents, tensor.shape)

    def byte_count(self, tensor: Tensor) -> int:
        """The tensor's size in bytes in this run."""
        return math.prod(self.shape(tensor)) * tensor.dtype.itemsize

    def attrs(self, node: Node) -> Mapping[str, Any]:
        """The node's attributes with their dynamic sizes filled in."""
        return self._attrs.get(node, node.attrs)

    def pattern(self) -> bytes:
        """Which unknown dimensions are 0, 1 or more, and how each scatter adds.

        Runs of one pattern share their kernels.
        """
        dimensions = (min(size, 2) for shape in self._shapes.values() for size in shape)
        return bytes([*dimensions, *self.summations.values()])

    def value(self, size: Tensor) -> int:
        """The value of a tensor that is a dynamic size."""
        for tensor in post_order([size], self._unevaluated_operands):
            if tensor not in self._values:
                outputs = self.compute(tensor.node, self._values.__getitem__)
                self._values.update(zip(tensor.node.outputs, outputs, strict=True))
        return int(self._values[size])

    def compute(self, node: Node, value_of: Callable[[Tensor], Array]) -> list[Array]:
        """The outputs of a node without a body, by NumPy."""
        if node.op == DIMENSION_SIZE:
            return [np.array(self.shape(node.inputs[0])[node.attrs["axis"]], "int64")]
        inputs = [value_of(tensor) for tensor in value_inputs(node)]
        return compute_node(node, inputs, self.attrs(node), list(map(self.shape, node.outputs)))

    def _unevaluated_operands(self, tensor: Tensor) -> Sequence[Tensor]:
        return () if tensor in self._values else value_inputs(tensor.node)

    def _record(self, tensor: Tensor, shape: Any) -> None:
        if not is_known(shape):
            raise ShapeError(
                f"the type rule gives {shape} even for the real sizes of a run; "
                "a shape must follow from the inputs' shapes alone"
            )
        if not may_match(shape, tensor.shape):
            raise ShapeError(
                f"the shape is {shape} in this run, but was {tensor.shape} when the node was "
                "built; correct the type rule"
            )
        if not is_known(tensor.shape):
            self._shapes[tensor] = shape

    def _infer_all(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.op in (PLACEHOLDER, PARAMETER):
                continue
            # An input whose shape is unknown has been recorded already.
            is_static = self._shapes.keys().isdisjoint(node.inputs) and all(
                is_known(output.shape) for output in node.outputs
            )
            if node.subgraphs or not is_static or split_inputs(node)[1]:
                try:
                    self._infer(node)
                except TensorPlayError as error:
                    at_node(error, node)
                    raise
            if node.op == "scatter_add":
                self.summations[node] = summation_for(node, self.shape)

    def _infer(self, node: Node) -> None:
        operands, sizes = split_inputs(node)
        attrs = self._attrs[node] = fill_dynamic_sizes(node, map(self.value, sizes))
        for body in node.subgraphs:
            shapes = parameter_shapes(node, list(map(self.shape, operands)))
            for parameter, shape in zip(body.parameters, shapes, strict=True):
                self._record(parameter, shape)
            self._infer_all(body.nodes)
        for output, spec in zip(node.outputs, infer(node, self.shape, attrs), strict=True):
            if spec.dtype != output.dtype:
                raise ShapeError(f"the type rule gave {output.dtype} first, and now {spec.dtype}")
            if node.subgraphs and output in self._live:
                as_shape(spec.shape)  # A scan's history has escaped the limit on sizes so far.
            self._record(output, spec.shape)


def infer(
    node: Node, shape_of: Callable[[Tensor], Any], attrs: Mapping[str, Any]
) -> tuple[TensorSpec, ...]:
    """The node's output specs, if its inputs and its bodies' results have the shapes given."""

    def specs(tensors: Iterable[Tensor]) -> list[TensorSpec]:
        return [TensorSpec(shape_of(tensor), tensor.dtype) for tensor in tensors]

    if node.subgraphs:
        attrs = {**attrs, "results": specs(r for body in node.subgraphs for r in body.results)}
    inferred = infer_outputs(op_of(node), specs(split_inputs(node)[0]), attrs)
    return inferred if isinstance(inferred, tuple) else (inferred,)


def parameter_shapes(node: Node, operands: Sequence[Any]) -> list[Any]:
    """The shapes of a body's parameters, from those of the node's operands."""
    if not is_loop(node):
        return []
    loop, shape_of = loop_view(node), dict(zip(node.inputs, operands, strict=False))
    shapes = {carry.parameter: shape_of[carry.initial] for carry in loop.carries}
    shapes |= {sequence.parameter: shape_of[sequence.source][1:] for sequence in loop.sequences}
    return [shapes[parameter] for parameter in loop.body.parameters]


def _check_feeds(tensors: Sequence[Tensor], arrays: Sequence[Array]) -> None:
    named: dict[str, tuple[int, str]] = {}
    for tensor, array in zip(tensors, arrays, strict=True):
        name = user_node(tensor.node).name
        if not may_match(array.shape, tensor.shape):
            error = ShapeError(f"{name!r} needs a feed of shape {tensor.shape}, not {array.shape}")
            raise at_node(error, tensor.node)
        for dimension, size in zip(tensor.shape, array.shape, strict=True):
            if isinstance(dimension, str):
                first, holder = named.setdefault(dimension, (size, name))
                if first != size:
                    error = ShapeError(
                        f"the dimension {dimension!r} is {first} in the feed for {holder!r} but "
                        f"{size} in the feed for {name!r}; equal names need equal sizes"
                    )
                    raise at_node(error, tensor.node)
