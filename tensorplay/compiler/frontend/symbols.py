"""Names for the unknown sizes of a program, so that one set of kernels serves many runs.

A size that is 0 or 1 in the run at hand becomes that number; any other gets a symbol. Two sizes
share a symbol only where the graph forces them to be equal, never because they happen to be.
"""

import math
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, TypeAlias, cast

from tensorplay.compiler.frontend.program import Program
from tensorplay.compiler.frontend.sizes import Sizes, infer, parameter_shapes
from tensorplay.compiler.traits import traits_of
from tensorplay.graph.node import PARAMETER, PLACEHOLDER, Node
from tensorplay.graph.shapes import is_known
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.attributes import DIMENSION_SIZE, fill_dynamic_sizes, split_inputs
from tensorplay.registry.table import op_of

# A number, or a symbol. As a dimension, a symbol stands for 2 or more.
Extent: TypeAlias = int | str
Space: TypeAlias = tuple[Extent, ...]

# What heuristics take a symbol to be. Real sizes stay out of them, so that the bits of a result do
# not depend on which run came first.
NOMINAL_SIZE = 1024


class SymbolDefinition(NamedTuple):
    """A symbol stands for a dimension of a tensor of the program, or with no axis, its value."""

    node: int
    output: int
    axis: int | None


@lru_cache(maxsize=1024)
def nominal_count(space: Space) -> int:
    """The number of elements, as heuristics see it."""
    return math.prod(NOMINAL_SIZE if isinstance(extent, str) else extent for extent in space)


@lru_cache(maxsize=1024)
def squeezed(space: Space) -> Space:
    """`space` without its axes of size 1."""
    return tuple(extent for extent in space if extent != 1)


def symbol_values(
    definitions: Mapping[str, SymbolDefinition], program: Program, sizes: Sizes
) -> dict[str, int]:
    """The value of each symbol in one run."""

    def value(node: int, output: int, axis: int | None) -> int:
        tensor = program.numbered[node].outputs[output]
        return sizes.value(tensor) if axis is None else sizes.shape(tensor)[axis]

    return {symbol: value(*definition) for symbol, definition in definitions.items()}


class Symbols:
    """The shapes of a program for every run that has the pattern of `sizes`."""

    def __init__(self, program: Program, sizes: Sizes) -> None:
        self._sizes, self.summations = sizes, sizes.summations
        self._program = program
        self.definitions: dict[str, SymbolDefinition] = {}
        self._same_as: dict[Extent, Extent] = {}
        self._shapes: dict[Tensor, Space] = {}
        self._dynamic_sizes: dict[Tensor, Extent] = {}
        named: dict[str, Extent] = {}
        for feed in program.feeds:
            self._record(feed, [None] * feed.ndim)
            for dimension, extent in zip(feed.shape, self.shape(feed), strict=True):
                if isinstance(dimension, str):
                    self._unify(named.setdefault(dimension, extent), extent)
        if not sizes.are_constant:
            self._infer_all(program.nodes)

    def shape(self, tensor: Tensor) -> Space:
        """The tensor's shape in numbers and symbols."""
        shape = self._shapes.get(tensor)
        return (
            cast(Space, tensor.shape) if shape is None else tuple(map(self._representative, shape))
        )

    def attrs(self, node: Node) -> dict[str, Any]:
        """The node's attributes with a number or a symbol for each dynamic size."""
        return fill_dynamic_sizes(node, map(self._dynamic_size, split_inputs(node)[1]))

    def _new(self, tensor: Tensor, axis: int | None = None) -> str:
        symbol, node = f"n{len(self.definitions)}", self._program.numbers[tensor.node]
        self.definitions[symbol] = SymbolDefinition(node, tensor.position, axis)
        return symbol

    def _representative(self, extent: Extent) -> Extent:
        root = extent
        while root in self._same_as:
            root = self._same_as[root]
        if root != extent:
            self._same_as[extent] = root
        return root

    def _unify(self, first: Extent, second: Extent) -> None:
        first, second = self._representative(first), self._representative(second)
        if first != second and 1 not in (first, second):
            symbol, other = (second, first) if isinstance(second, str) else (first, second)
            self._same_as[symbol] = other

    def _dynamic_size(self, size: Tensor) -> Extent:
        if size.node.op == DIMENSION_SIZE:
            return self.shape(size.node.inputs[0])[size.node.attrs["axis"]]
        if size not in self._dynamic_sizes:
            self._dynamic_sizes[size] = self._new(size)
        return self._representative(self._dynamic_sizes[size])

    def _record(self, tensor: Tensor, inferred: Iterable[Extent | None]) -> None:
        def extent(axis: int, found: Extent | None) -> Extent:
            size = self._sizes.shape(tensor)[axis]
            if size <= 1 or isinstance(tensor.shape[axis], int):
                return size
            return self._new(tensor, axis) if found is None else found

        if not is_known(tensor.shape):
            self._shapes[tensor] = tuple(extent(*entry) for entry in enumerate(inferred))

    def _infer_all(self, nodes: Iterable[Node]) -> None:
        for node in nodes:
            if node.op in (PLACEHOLDER, PARAMETER):
                continue
            operands, attrs = split_inputs(node)[0], self.attrs(node)
            for body in node.subgraphs:
                shapes = parameter_shapes(node, list(map(self.shape, operands)))
                for parameter, shape in zip(body.parameters, shapes, strict=True):
                    self._record(parameter, shape)
                self._infer_all(body.nodes)
            if not all(is_known(output.shape) for output in node.outputs):
                self._infer(node, attrs)
            if op_of(node).primitive and traits_of(node.op).keeps_sizes:
                self._align(operands, node.outputs[0])

    def _infer(self, node: Node, attrs: Mapping[str, Any]) -> None:
        # A user's type rule is asked about real sizes only: nothing rests on what it does to names.
        if op_of(node).primitive:
            shapes = [spec.shape for spec in infer(node, self.shape, attrs)]
        elif node in self._program.fallbacks:
            shapes = [self.shape(y) for y in self._program.fallbacks[node].outputs]
        else:
            shapes = [(None,) * output.ndim for output in node.outputs]
        for output, shape in zip(node.outputs, shapes, strict=True):
            self._record(output, shape)

    def _align(self, operands: Iterable[Tensor], output: Tensor) -> None:
        for operand in operands:
            for pair in zip(self.shape(output)[::-1], self.shape(operand)[::-1], strict=False):
                self._unify(*pair)
