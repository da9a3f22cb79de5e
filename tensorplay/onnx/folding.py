"""What is known of small tensors while a model loads.

ONNX computes a shape as a vector, and a graph wants each size by itself: an int if it is known, and
else a scalar tensor. So vectors are followed entry by entry through the nodes that build them.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from tensorplay.compiler.frontend.evaluation import compute_node
from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import TensorPlayError
from tensorplay.graph.node import VARIABLE, Node
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.shapes import is_known
from tensorplay.graph.subgraphs import trace
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import post_order
from tensorplay.registry.apply import CONSTANT, apply_op
from tensorplay.registry.attributes import DIMENSION_SIZE, split_inputs
from tensorplay.registry.declare import expand_node
from tensorplay.registry.needs import value_inputs
from tensorplay.registry.op import Kind
from tensorplay.registry.table import op_of

# The most elements of a tensor that is computed, and of one that is followed entry by entry.
MAX_COMPUTED, MAX_FOLLOWED = 4096, 128

# A NumPy scalar, or a scalar tensor.
Entry: TypeAlias = Any

_MOVES = {"identity", "ensure_shape", "reshape", "broadcast_to", "permute_dims", "flip", "slice"}
_KEEPS_SIGN = {"add", "multiply", "floor_divide", "minimum", "maximum"}


class _Partial(NamedTuple):
    """A tensor of which only some entries are numbers: for each, its place among the entries."""

    places: Array


class Folder:
    """Values and entries of tensors. With `reads_variables`, a variable is its initial value."""

    def __init__(self, reads_variables: bool) -> None:
        self._leaves = {CONSTANT, VARIABLE} if reads_variables else {CONSTANT}
        self._found: dict[Tensor, Array | _Partial | None] = {}
        self._entries: list[Entry] = []

    def value(self, x: Tensor) -> Array | None:
        """x's value, if it is small and the same in every run."""
        found = self._fold(x)
        return None if isinstance(found, _Partial) else found

    def entries(self, x: Tensor) -> list[Entry] | None:
        """x's elements in order, if there is a known, small number of them."""
        if not _has_at_most(x, MAX_FOLLOWED if self.value(x) is None else MAX_COMPUTED):
            return None
        return [self._entries[place] for place in self._places(x).flat]

    def _fold(self, x: Tensor) -> Array | _Partial | None:
        for tensor in post_order([x], self._operands):
            if tensor not in self._found:
                # A body may ask about an outer tensor, and the answer must outlive the body.
                with changed_scope(graph=tensor.graph):
                    self._found[tensor] = self._evaluate(tensor) if _is_foldable(tensor) else None
        return self._found[x]

    def _operands(self, x: Tensor) -> Sequence[Tensor]:
        return value_inputs(x.node) if x not in self._found and _is_foldable(x) else ()

    def _evaluate(self, x: Tensor) -> Array | _Partial | None:
        node = x.node
        if node.op in self._leaves:
            return node.attrs["value"]
        if node.op == DIMENSION_SIZE:
            return self._joined(self._placed([x], ()), x)
        inputs = [self._found[tensor] for tensor in node.inputs]
        if all(isinstance(item, np.ndarray) for item in inputs):
            return self._computed(x, inputs)
        if not all(_has_at_most(tensor, MAX_FOLLOWED) for tensor in (x, *node.inputs)):
            return None
        is_opaque = [item is None for item in inputs]
        if all(is_opaque) or (any(is_opaque) and node.op != "concat"):
            return None
        compute: Any = op_of(node).compute
        if node.op in _MOVES or node.op == "concat":
            return self._joined(compute(*map(self._places, node.inputs), **node.attrs), x)
        if node.op == "gather" and all(isinstance(item, np.ndarray) for item in inputs[1:]):
            return self._joined(compute(self._places(node.inputs[0]), *inputs[1:]), x)
        if op_of(node).kind is Kind.ELEMENTWISE and len(node.outputs) == 1:
            rows = np.broadcast(*map(self._places, node.inputs), 0)
            entries = [_applied(node, [self._entries[p] for p in row[:-1]]) for row in rows]
            return self._joined(self._placed(entries, x.shape), x)
        return None

    def _computed(self, x: Tensor, inputs: Sequence[Any]) -> Array | None:
        node, op = x.node, op_of(x.node)
        try:
            if op.compute is not None:
                shapes: Any = [output.shape for output in node.outputs]
                return compute_node(node, inputs, node.attrs, shapes)[x.position]
            if op.is_composite:
                body = trace(lambda: expand_node(node, node.inputs), [])
                return self.value(body.results[x.position])
        except TensorPlayError:
            pass  # It is an error only in a run that needs the node.
        return None

    def _places(self, x: Tensor) -> Array:
        found = self._found[x]
        if isinstance(found, _Partial):
            return found.places
        if found is not None:
            return self._placed(list(found.flat), x.shape)
        with changed_scope(graph=x.graph):
            return self._placed(list(x.reshape(-1)) if x.ndim else [x], x.shape)

    def _placed(self, entries: Sequence[Entry], shape: Any) -> Array:
        self._entries += entries
        return np.arange(len(self._entries) - len(entries), len(self._entries)).reshape(shape)

    def _joined(self, places: Any, x: Tensor) -> Array | _Partial:
        entries = [self._entries[place] for place in np.ravel(places)]
        if any(isinstance(entry, Tensor) for entry in entries):
            return _Partial(np.asarray(places))
        return np.array(entries, x.dtype).reshape(np.shape(places))


def is_size(x: Any) -> bool:
    """Whether an entry is built from dimensions in a way that cannot make it negative."""
    if not isinstance(x, Tensor):
        return bool(x >= 0)
    return all(
        tensor.node.op in (*_KEEPS_SIGN, DIMENSION_SIZE)
        or (tensor.node.op == CONSTANT and bool(np.all(tensor.node.attrs["value"] >= 0)))
        for tensor in post_order([x], lambda t: t.node.inputs if t.node.op in _KEEPS_SIGN else ())
    )


def _applied(node: Node, entries: Sequence[Entry]) -> Entry:
    """An elementwise node on one entry of each input."""
    op, is_number = op_of(node), [not isinstance(entry, Tensor) for entry in entries]
    if all(is_number) and op.compute is not None:
        return compute_node(node, list(map(np.asarray, entries)), node.attrs, [()])[0][()]
    if node.op == "where" and is_number[0]:
        return entries[1] if entries[0] else entries[2]
    # Exporters compare a shape with -1, to put sizes in place of those.
    if node.op == "equal" and any(is_number):
        number, other = entries if is_number[0] else entries[::-1]
        if number.dtype.kind == "i" and number < 0 and is_size(other):
            return np.False_
    return apply_op(op, entries, node.attrs)


def _has_at_most(x: Tensor, count: int) -> bool:
    return is_known(x.shape) and (x.size or 0) <= count


def _is_foldable(x: Tensor) -> bool:
    node = x.node
    is_plain = not (node.subgraphs or op_of(node).ordered or split_inputs(node)[1])
    return is_plain and _has_at_most(x, MAX_COMPUTED)
