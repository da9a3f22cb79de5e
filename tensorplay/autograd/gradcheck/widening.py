"""A computation built again in double precision, in which finite differences mean something."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorplay.autograd.custom import in_current_scope
from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import DType, frozen_copy, is_inexact
from tensorplay.graph.graph import append_node
from tensorplay.graph.node import PLACEHOLDER, VARIABLE, Node, Subgraph
from tensorplay.graph.scope import changed_scope
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.subgraphs import (
    Substitution,
    call,
    captures_of,
    copy_node,
    explicit_inputs,
    replay,
    trace,
)
from tensorplay.graph.tensor import Tensor
from tensorplay.graph.traversal import ancestors
from tensorplay.registry import ops
from tensorplay.registry.apply import apply_op, as_type
from tensorplay.registry.op import BUILT_IN
from tensorplay.registry.table import op_of


def wide(dtype: DType) -> DType:
    """A floating type's double-precision counterpart; any other type itself."""
    return np.promote_types(dtype, "float64") if is_inexact(dtype) else dtype


def widened(ys: Sequence[Tensor], stand_ins: Substitution) -> list[Tensor]:
    """The ys in the current graph, computed from `stand_ins` in place of their keys."""
    substitution = dict(stand_ins)
    replay(ancestors(ys, cut=substitution), substitution, _rebuild)
    return [substitution[y] for y in ys]


def _rebuild(node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
    with changed_scope(model=node):
        if node.op in (PLACEHOLDER, VARIABLE):
            return [as_type(y, wide(y.dtype)) for y in node.outputs]
        if op_of(node).provider != BUILT_IN:
            return _of_a_user(node, inputs)
    outer = dict(zip(node.inputs, inputs, strict=True))
    bodies = [_body(body, outer) for body in node.subgraphs]
    inputs = inputs[: len(explicit_inputs(node))] + captures_of(bodies)
    attrs = {key: _attribute(value) for key, value in node.attrs.items()}
    specs = _specs(node.outputs)
    return append_node(
        current_graph(), node.op, inputs, specs, attrs, subgraphs=bodies, model=node
    ).outputs


def _of_a_user(node: Node, inputs: list[Tensor]) -> Sequence[Tensor]:
    """An op that refuses double precision keeps its own."""
    try:
        result = apply_op(op_of(node), inputs, node.attrs)
    except (TypeError, ValueError):
        result = tuple(
            copy_node(
                node, [as_type(x, old.dtype) for x, old in zip(inputs, node.inputs, strict=True)]
            )
        )
    return [as_type(y, wide(y.dtype)) for y in (result if isinstance(result, tuple) else [result])]


def _specs(tensors: Sequence[Tensor]) -> list[TensorSpec]:
    return [TensorSpec(x.shape, wide(x.dtype)) for x in tensors]


def _body(body: Subgraph, outer: Substitution) -> Subgraph:
    return trace(lambda *arguments: call(body, arguments, outer, _rebuild), _specs(body.parameters))


def _attribute(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return wide(value)
    if isinstance(value, np.ndarray):
        return (
            value
            if value.dtype == wide(value.dtype)
            else frozen_copy(value.astype(wide(value.dtype)))
        )
    return _backward(value) if callable(value) else value


def _backward(narrow: Callable[[], ops.Backward]) -> Callable[[], ops.Backward]:
    @in_current_scope()
    def backward() -> ops.Backward:
        body, positions = narrow()

        def terms(*arguments: Tensor) -> list[Tensor]:
            return call(
                body, arguments, {x: as_type(x, wide(x.dtype)) for x in body.captures}, _rebuild
            )

        return ops.Backward(trace(terms, _specs(body.parameters)), positions)

    return backward
