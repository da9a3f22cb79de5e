"""Noticing that a gradient depends on the vectors of repeated eigenvalues or singular values.

Those vectors have no derivative, so the rules of `eigh` and `svd` give NaN unless the vectors'
cotangent is 0. That is not enough for `V f(values) V'` where f is 0 at the repeated value: the true
gradient is 0/0 there, and depends on the slope of f. So the cotangent is differentiated in the
values, and where that slope is not 0 either, it is made NaN.
"""

import functools
import math
import operator
from collections.abc import Callable, Collection, Sequence

import numpy as np

from tensorplay.autograd.cotangent import Cotangent
from tensorplay.autograd.paths import depending_on
from tensorplay.graph.dtypes import real_dtype
from tensorplay.graph.errors import GradientNotRegisteredError, StateError
from tensorplay.graph.node import Node
from tensorplay.graph.subgraphs import call_in_place, trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type
from tensorplay.registry.table import has_built_in_rule

# Which output holds the values. The others hold vectors, as columns but for one.
_VALUES = {"eigh": 0, "svd": 1, "tensorplay.eig": 0}
_ROW_VECTORS = ("svd", 2)

# A reverse sweep: seeds, xs and stops to the cotangent of each x.
Sweep = Callable[
    [list[tuple[Tensor, Cotangent]], Sequence[Tensor], Collection[Tensor]], list[Cotangent | None]
]


def has_vectors(node: Node) -> bool:
    """Whether the node is a decomposition whose values may repeat."""
    return node.op in _VALUES and has_built_in_rule(node.op)


def undefined_at_ties(
    node: Node, cotangents: list[Cotangent | None], nodes: Sequence[Node], sweep: Sweep
) -> list[Cotangent | None]:
    """The cotangents of one of `nodes`; NaN for tied vectors whose cotangent is only just 0."""
    used = {i: c for i, c in enumerate(cotangents) if c is not None and i != _VALUES[node.op]}
    if not used:
        return cotangents
    try:
        # Traced in a scratch body, so that a search that finds nothing adds no nodes.
        probe = trace(lambda: _is_sloping(node, used, nodes, sweep), [])
    except (GradientNotRegisteredError, StateError):  # An op on the path has no second derivative.
        return cotangents
    if not probe.results:
        return cotangents
    is_undefined = _is_repeated(node) & call_in_place(probe)[0]
    marked = {
        i: c._replace(value=ops.undefined_where(_along(node, i, is_undefined), c.value))
        for i, c in used.items()
    }
    return [marked.get(i, cotangent) for i, cotangent in enumerate(cotangents)]


def _is_sloping(
    node: Node, used: dict[int, Cotangent], nodes: Sequence[Node], sweep: Sweep
) -> list[Tensor]:
    """For each matrix, whether the tied vectors' cotangent changes with the values; or nothing."""
    # The values may come from another decomposition, of a matrix that only the run shows is equal.
    own = node.outputs[_VALUES[node.op]]
    others = (n.outputs[_VALUES[n.op]] for n in nodes if n.op in _VALUES)
    values = [x for x in others if x.spec == own.spec]
    # What the vectors went into is held: a residual that is 0 at a minimum does make the term 0.
    held = depending_on([node.outputs[i] for i in used], nodes)
    seeds = []
    for i, cotangent in used.items():
        weights = ops.where(_along(node, i, _is_repeated(node)), _irregular(node.outputs[i]), 0)
        seeds.append((cotangent.value, Cotangent(weights)))
    slopes = zip(values, sweep(seeds, values, held | set(values)), strict=True)
    found = [ops.any_in_line((s.value != 0) & _are_near(x, own)) for x, s in slopes if s]
    return [functools.reduce(operator.or_, found)] if found else []


def _are_near(values: Tensor, own: Tensor) -> Tensor:
    """Where two decompositions' values are equal but for rounding."""
    scale = ops.sum(ops.abs(own), axis=(own.ndim - 1,), keepdims=True)
    return ops.abs(values - own) <= math.sqrt(np.finfo(own.dtype).eps) * scale


def _is_repeated(node: Node) -> Tensor:
    """A row that says of each value whether another equals it."""
    values = ops.as_row(node.outputs[_VALUES[node.op]])
    is_tied = ops.are_tied(values)
    return ops.any_(
        is_tied & (ops.diagonal_offsets(is_tied) != 0), axis=(values.ndim - 2,), keepdims=True
    )


def _along(node: Node, output: int, row: Tensor) -> Tensor:
    """A row with an entry for each value, turned to broadcast against those vectors."""
    return row.mT if (node.op, output) == _ROW_VECTORS else row


def _irregular(x: Tensor) -> Tensor:
    """Weights like x with no pattern, so that slopes do not cancel in a weighted sum."""
    places = as_type(ops.iota(shape=ops.shape_of(x)) % 1021, real_dtype(x.dtype))
    return as_type(2 + ops.sin(places * places), x.dtype)
