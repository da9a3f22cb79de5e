"""Computing once, while a derivative is built, whatever follows from its seeds alone.

The seeds of the sweeps are constants. So are their masks, and their tangents up to the first op
that is not linear. In a stencil that is most of the work, and the compiler folds only scalars.
"""

import functools
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tensorplay.compiler.frontend.evaluation import compute_node
from tensorplay.graph.dtypes import Array, is_inexact
from tensorplay.graph.errors import TensorPlayError
from tensorplay.graph.node import Node, Subgraph
from tensorplay.graph.shapes import TensorSpec, is_known
from tensorplay.graph.subgraphs import copy_node, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, as_tensor, as_type
from tensorplay.registry.attributes import split_inputs
from tensorplay.registry.op import BUILT_IN
from tensorplay.registry.table import op_of
from tensorplay.sparse.facts import compact, merged_shape

# The elements computed in all, which bounds the time to build and the size of the graph.
_MOST_FOLDED = 2**26
_SMALLEST_UNFUSED = 4096
_SUMS = frozenset({"add", "add_n", "subtract", "negative", "identity"})


def computed(node: Node, inputs: Sequence[Array]) -> list[Array] | None:
    """The outputs of one of the library's pure ops, on constants."""
    op = op_of(node)
    is_static = all(is_known(y.shape) for y in node.outputs) and not split_inputs(node)[1]
    if op.compute is None or op.ordered or op.provider != BUILT_IN or not is_static:
        return None
    try:
        return compute_node(node, inputs, node.attrs, list(map(merged_shape, node.outputs)))
    except TensorPlayError:  # A run reports that, if it comes this way.
        return None


def folded(
    function: Callable[[Tensor], Tensor], seeds: Array, constants: Mapping[Tensor, Array]
) -> Tensor:
    """`function(seeds)`. Of the tensors that it closes over, it may read only `constants` now."""
    body = trace(lambda x: [function(x)], [TensorSpec(seeds.shape, seeds.dtype)])
    folder = _Folder(body, seeds, constants)
    for node in ancestors(body.results, cut={*body.captures, *body.parameters}):
        folder.visit(node)
    return folder.stand_in(body.results[0])


class _Folder:
    """Builds a body in the current graph, with constants in place of what it can compute."""

    def __init__(self, body: Subgraph, seeds: Array, constants: Mapping[Tensor, Array]) -> None:
        self._values = {x: constants[x] for x in body.captures if x in constants}
        self._values[body.parameters[0]] = seeds
        self._copies = {x: x for x in body.captures}
        self._stored: dict[Tensor, Tensor] = {}
        # For some tensors that only a run can compute, where they may not be 0.
        self._supports: dict[Tensor, Array] = {}
        self._budget = _MOST_FOLDED

    def stand_in(self, x: Tensor) -> Tensor:
        """The tensor's copy, or else its value as a constant."""
        if x not in self._copies and x not in self._stored:
            self._stored[x] = _as_constant(self._values[x])
        return self._copies[x] if x in self._copies else self._stored[x]

    def visit(self, node: Node) -> None:
        """Compute or copy a node, whose inputs have been visited."""
        size = sum(y.size or 0 for y in node.outputs)
        is_ready = size <= self._budget and all(x in self._values for x in node.inputs)
        arrays = computed(node, [self._values[x] for x in node.inputs]) if is_ready else None
        if arrays:
            self._values.update(zip(node.outputs, arrays, strict=True))
            self._budget -= size
        # What does not follow from the seeds stays as it is: a counter or a fill costs no memory.
        if not arrays or all(x in self._copies for x in node.inputs):
            self._copies.update(zip(node.outputs, self._copy(node, bool(arrays)), strict=True))

    def _copy(self, node: Node, is_constant: bool) -> Sequence[Tensor]:
        y = node.outputs[0]
        if not is_constant and (support := self._support_of(node)) is not None:
            self._supports[y] = support
            self._budget -= support.size
            if node.op == "where" and self._masks_nothing(node):
                return [self.stand_in(node.inputs[1])]
        inputs = list(map(self.stand_in, node.inputs))
        is_padded = node.op in ("concat", "pad") and not is_constant
        return copy_node(node, list(map(unfused, inputs)) if is_padded else inputs)

    def _support(self, x: Tensor) -> Array:
        if x in self._values:
            return np.asarray(self._values[x] != 0)
        return self._supports.get(x, np.array(True))

    def _support_of(self, node: Node) -> Array | None:
        """Where a result may not be 0, for the ops that make no NaN of a 0."""
        if self._budget < 0:
            return None
        if node.op == "where" and node.inputs[0] in self._values:
            condition, *sides = node.inputs
            return np.where(self._values[condition], *map(self._support, sides))
        terms = [x for x in node.inputs if not (node.op == "multiply" and _is_finite_constant(x))]
        if node.op in _SUMS or (node.op == "multiply" and len(terms) == 1):
            return functools.reduce(np.logical_or, map(self._support, terms))
        return None

    def _masks_nothing(self, where: Node) -> bool:
        """A sweep masks after every rule, in case a slope is infinite. A constant one is not."""
        condition, kept, other = where.inputs
        is_zero = ~(self._support(kept) | self._support(other))
        is_whole = kept.shape == where.outputs[0].shape and is_known(kept.shape)
        return is_whole and bool(np.all(self._values[condition] | is_zero))


def _is_finite_constant(x: Tensor) -> bool:
    return x.node.op == CONSTANT and bool(np.isfinite(x.node.attrs["value"]).all())


def unfused(x: Tensor) -> Tensor:
    """x, stored if it is large. Inside a gather or a padding, a sweep would lose its vectors."""
    is_large = is_inexact(x.dtype) and (x.size or 0) >= _SMALLEST_UNFUSED
    return ops.accumulate(x) if is_large else x  # A running sum is always stored.


def _as_constant(value: Array) -> Tensor:
    """A constant in few bytes, since reading it is its whole cost. Most hold small integers."""
    distinct = compact(value)
    if distinct.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            narrow = distinct.astype(np.int8)
        distinct = narrow if np.array_equal(narrow, distinct) else distinct
    return ops.broadcast_to(as_type(as_tensor(distinct), value.dtype), shape=value.shape)
