"""Doing without float64 where that changes no bit, for devices that have none.

NumPy's promotion puts float64 into programs that mean float32, as in `x * where(c, 1.0, 0.0)`. As
such a tensor is copied into a program it gets a *twin*: a float32 tensor, computed without float64,
that equals it after rounding. A cast to float32 then is the twin. A twin that lost nothing to
rounding is exact, and can also be compared, counted, or widened again. What nothing reads any more
is not live, and never runs.
"""

import itertools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from tensorplay.compiler.traits import Lowering, Pattern, traits_of
from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import FLOAT32, FLOAT64, INT64, DType, extremes, is_half, rounded
from tensorplay.graph.graph import append_node
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.subgraphs import copy_node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT, as_type, constant_node
from tensorplay.registry.table import op_of

# float32 has every whole number up to this.
_LARGEST_WHOLE = 2**24
# A float64 sum of 2 ** 37 whole numbers of this size, more than a device holds, is still exact.
_LARGEST_COUNTED = 2**16

# float64 has over twice the digits of float32, so rounding one of these to float64 and then to
# float32 is the same as rounding once. That holds for division too, but OpenCL's may be inexact.
_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
# Of float32 numbers, these give a float32 number in any precision.
_NEVER_ROUND = {
    "abs", "ceil", "floor", "max", "maximum", "min", "minimum", "negative", "round", "sign",
    "trunc",
}  # fmt: skip
_MOVING_PATTERNS = (Pattern.VIEW, Pattern.CONCATENATION, Pattern.GATHER)

Bounds = tuple[float, float]


class _Twin(NamedTuple):
    tensor: Tensor
    is_exact: bool = False
    # The least and the greatest element, if it is exact and all are whole numbers.
    bounds: Bounds | None = None


def only_moves(op: str) -> bool:
    """Whether each element of a primitive's result is 0 or a copy of an operand's."""
    return traits_of(op).pattern in _MOVING_PATTERNS or op in ("where", "scatter_set", "copy")


class Float32Twins:
    """Copies nodes into the current graph, and keeps the twins of their float64 results."""

    def __init__(self, lacks_float64: Callable[[Node], bool]) -> None:
        self._lacks_float64 = lacks_float64
        self._twins: dict[Tensor, _Twin] = {}

    def applies_to(self, node: Node) -> bool:
        """Whether it is a primitive on float64, and its device has none."""
        has_doubles = any(x.dtype == FLOAT64 for x in (*node.inputs, *node.outputs))
        is_plain = has_doubles and op_of(node).primitive and not node.subgraphs
        return is_plain and self._lacks_float64(node.origin or node)

    def of(self, tensors: Iterable[Tensor]) -> list[Tensor]:
        """The twins of those that have one."""
        return [self._twins[x].tensor for x in tensors if x in self._twins]

    def copy(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
        """The outputs of a node like `node` on `inputs`, or tensors with the same bits."""
        twins = [self._twins.get(x) for x in inputs if x.dtype == FLOAT64]
        are_exact = bool(twins) and all(twin and twin.is_exact for twin in twins)
        traits, dtype = traits_of(node.op), node.outputs[0].dtype
        if node.op == "cast" and dtype != FLOAT64:
            if twins and twins[0] and (are_exact or dtype == FLOAT32):
                return [as_type(twins[0].tensor, dtype)]
        elif traits.is_predicate and are_exact:
            return [self._in_float32(node, inputs, dtype)]
        elif dtype == FLOAT64 and are_exact and (result := self._computed(node, inputs)):
            return result
        outputs = copy_node(node, inputs)
        if dtype == FLOAT64 and (twin := self._twin_of_copy(outputs[0].node)):
            self._twins[outputs[0]] = twin
        return outputs

    def _computed(self, node: Node, inputs: list[Tensor]) -> Sequence[Tensor] | None:
        """The result of arithmetic on operands whose twins are exact, if there is a rule for it."""
        bounds = [self._twins[x].bounds for x in inputs if x.dtype == FLOAT64]
        if node.op in _ARITHMETIC:
            whole = _bounds_of(_ARITHMETIC[node.op], bounds)
            is_masking = node.op == "multiply" and any(_are_within(each, 1) for each in bounds)
            twin = _Twin(self._in_float32(node, inputs), is_masking or whole is not None, whole)
        elif node.op in _NEVER_ROUND:
            twin = _Twin(self._in_float32(node, inputs), is_exact=True)
        elif node.op in ("sum", "sum_to_shape") and _are_within(bounds[0], _LARGEST_COUNTED):
            terms = ops.cast(self._twins[inputs[0]].tensor, dtype=INT64)
            total = _retyped(node, [terms, *inputs[1:]], INT64)
            wide = as_type(total, FLOAT64)
            self._twins[wide] = _Twin(as_type(total, FLOAT32))
            return [wide]
        else:
            return None
        outputs = [as_type(twin.tensor, FLOAT64)] if twin.is_exact else copy_node(node, inputs)
        self._twins[outputs[0]] = twin
        return outputs

    def _twin_of_copy(self, node: Node) -> _Twin | None:
        """The twin of a constant, of a cast to float64, or of what only moves elements."""
        if node.op == CONSTANT:
            return _of_constant(node)
        if node.op == "cast" and node.inputs[0].dtype != FLOAT64:
            return _of_widened(node.inputs[0])
        is_alias = traits_of(node.op).lowering is Lowering.ALIAS and node.op != ops.ASSIGN
        twins = [self._twins.get(x) for x in node.inputs if x.dtype == FLOAT64]
        if not ((is_alias or only_moves(node.op)) and any(twins)):
            return None
        bounds = [twin and twin.bounds for twin in twins]
        # A view may add zeros.
        ends = [0, *(end for each in bounds for end in each or ())]
        return _Twin(
            self._in_float32(node, node.inputs),
            all(twin and twin.is_exact for twin in twins),
            (min(ends), max(ends)) if all(bounds) else None,
        )

    def _in_float32(self, node: Node, inputs: Sequence[Tensor], dtype: DType = FLOAT32) -> Tensor:
        def narrowed(x: Tensor) -> Tensor:
            return self._twins[x].tensor if x in self._twins else as_type(x, FLOAT32)

        return _retyped(node, [narrowed(x) if x.dtype == FLOAT64 else x for x in inputs], dtype)


def _retyped(node: Node, inputs: Sequence[Tensor], dtype: DType) -> Tensor:
    spec = TensorSpec(node.outputs[0].shape, dtype)
    return append_node(current_graph(), node.op, inputs, [spec], node.attrs, model=node).outputs[0]


def _of_constant(node: Node) -> _Twin:
    array = node.attrs["value"]
    single = rounded(array, FLOAT32)
    is_exact = single.astype(FLOAT64).tobytes() == array.tobytes()
    is_whole = array.size and np.all((np.abs(array) <= _LARGEST_WHOLE) & (array == np.rint(array)))
    bounds = (float(array.min()), float(array.max())) if is_whole else None
    return _Twin(constant_node(single), is_exact, bounds)


def _of_widened(x: Tensor) -> _Twin | None:
    if x.dtype == FLOAT32 or is_half(x.dtype):
        return _Twin(as_type(x, FLOAT32), is_exact=True)
    # A 64-bit integer may round to float64, and rounding twice is not the same as rounding once.
    if x.dtype.kind not in "biu" or x.dtype.itemsize > 4:
        return None
    lowest, highest = map(float, extremes(x.dtype))
    is_exact = highest <= _LARGEST_WHOLE
    return _Twin(as_type(x, FLOAT32), is_exact, (lowest, highest) if is_exact else None)


def _bounds_of(
    function: Callable[[float, float], float], operands: Sequence[Bounds | None]
) -> Bounds | None:
    """Those of a sum, difference or product of whole numbers, if float32 holds all of them."""
    first, second = operands
    if first is None or second is None:
        return None
    corners = list(itertools.starmap(function, itertools.product(first, second)))
    bounds = min(corners), max(corners)
    return bounds if _are_within(bounds, _LARGEST_WHOLE) else None


def _are_within(bounds: Bounds | None, size: int) -> bool:
    return bounds is not None and -size <= bounds[0] and bounds[1] <= size
