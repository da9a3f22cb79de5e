"""A gradient on its way back through the graph, and the mask that `where` gives it.

An element that `where` did not select must contribute exactly 0, even where a rule further back
multiplies it by infinity. So a cotangent remembers which of its elements are live, and the sweep
zeroes the others after every rule.
"""

import functools
import operator
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from tensorplay.autograd.patches import in_loop
from tensorplay.graph.dtypes import BOOL, FLOAT32, widened
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import must_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type
from tensorplay.registry.op import Kind
from tensorplay.registry.ops.indexing import is_range
from tensorplay.registry.table import op_of, registered_gradient


class Cotangent(NamedTuple):
    """A gradient, which is 0 wherever its mask, if it has one, is false. A tangent is the same."""

    value: Tensor
    # Boolean, and it broadcasts to the value's shape.
    mask: Tensor | None = None


def values_of(cotangents: Iterable[Cotangent | None]) -> list[Tensor | None]:
    """The gradients without their masks."""
    return [None if cotangent is None else cotangent.value for cotangent in cotangents]


def uniform_gradient(x: Tensor, number: int) -> Tensor:
    """`number` everywhere, in the shape and type of x's gradient."""
    return ops.filled(ops.shape_of(x), number, widened(x.dtype))


def or_zeros(terms: Sequence[Tensor | None], xs: Sequence[Tensor]) -> list[Tensor]:
    """Each term, or a gradient of zeros for its x where it is absent."""
    return [uniform_gradient(x, 0) if t is None else t for t, x in zip(terms, xs, strict=True)]


def either(masks: Sequence[Tensor | None]) -> Tensor | None:
    """The mask of a sum of terms."""
    present = [mask for mask in masks if mask is not None]
    if len(present) < len(masks):
        return None
    return functools.reduce(operator.or_, dict.fromkeys(present))


def input_masks(node: Node, cotangents: Sequence[Cotangent | None]) -> list[Tensor | None]:
    """For each input of `node`, where its term is live, before any broadcast is undone."""
    kind = op_of(node).kind
    if len(node.outputs) > 1 and kind is not Kind.ELEMENTWISE:
        return [None] * len(node.inputs)  # Its outputs' masks need not even broadcast together.
    mask = either([cotangent.mask for cotangent in cotangents if cotangent is not None])
    if node.op == "where":
        chosen = node.inputs[0]
        return [None, *(side if mask is None else side & mask for side in (chosen, ~chosen))]
    if node.op == ops.REQUIRE:
        return [mask, *[None] * (len(node.inputs) - 1)]
    if mask is None and _overwrites_a_window(node):
        x, updates, *indices = node.inputs
        everywhere, nowhere = ops.shape_of(x), ops.filled(ops.shape_of(updates), False, BOOL)
        kept = ops.scatter_set(ops.filled(everywhere, True, BOOL), nowhere, *indices)
        return [kept, *[None] * (1 + len(indices))]
    if mask is not None and kind is Kind.ELEMENTWISE:
        return [mask] * len(node.inputs)
    if mask is not None and kind is Kind.REDUCTION:
        return [ops.with_kept_axes(node, _whole(mask, node.outputs[0]))]
    if mask is not None and kind is Kind.LINEWISE:
        return [ops.any_(_whole(mask, node.outputs[0]), axis=(node.attrs["axis"],), keepdims=True)]
    if mask is not None and kind is Kind.CUMULATIVE:
        # An element is live if any later one is. The sum of booleans is their `or`.
        axis = node.attrs["axis"]
        backwards = ops.flip(_whole(mask, node.outputs[0]), axis=(axis,))
        return [ops.flip(ops.cumulative_sum(backwards, axis=axis), axis=(axis,))] * len(node.inputs)
    rule = registered_gradient(op_of(node))
    if mask is not None and kind in (Kind.MOVEMENT, Kind.INDEXING) and callable(rule):
        # These rules only move and add elements, so they can carry the mask as ones and zeros.
        moved = rule(node, as_type(_whole(mask, node.outputs[0]), FLOAT32))
        masks = [None if counts is None else counts > 0 for counts in moved]
        return masks + [None] * (len(node.inputs) - len(masks))
    return [None] * len(node.inputs)


def _overwrites_a_window(node: Node) -> bool:
    """Such a write selects as `where` does."""
    if node.op != "scatter_set" or not all(map(is_range, node.inputs[2:])):
        return False
    table = node.inputs[0]
    while table.node.op in ("identity", "ensure_shape"):
        table = table.node.inputs[0]
    # In a loop the mask would cost the whole carry. It stops at the edge of a body, and so matters
    # only to an earlier write in this one.
    is_written = table.node.op in ("scatter_add", "scatter_set") and table.graph is node.graph
    return is_written or not in_loop.get()


def unbroadcast(term: Cotangent, x: Tensor) -> Cotangent:
    """`term` summed to the shape of `x`. An element is live if any of its copies was."""
    value, mask = term
    if mask is not None and not must_match(value.shape, x.shape):
        mask = ops.sum_like(_whole(mask, value), x)  # The sum of booleans is their `or`.
    return Cotangent(ops.sum_like(value, x), mask)


def _whole(mask: Tensor, x: Tensor) -> Tensor:
    return (
        mask if must_match(mask.shape, x.shape) else ops.broadcast_to(mask, shape=ops.shape_of(x))
    )
