"""Scatters that multiply, or keep an extreme. Their operands are those of `scatter_add`."""

from collections.abc import Sequence

import numpy as np

from tensorplay.graph.node import Node
from tensorplay.graph.shapes import is_known
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder
from tensorplay.registry.op import GradientRule, Kind
from tensorplay.registry.ops.elementwise import TIES
from tensorplay.registry.ops.indexing import declare_scatter, widened_updates
from tensorplay.registry.views import build_scan, trace_step

COMBINING_SCATTERS = tuple(f"tensorplay.scatter_{name}" for name in ("max", "min", "multiply"))


def _one_by_one(combine: Builder, x: Tensor, updates: Tensor, indices: Sequence[Tensor]) -> Tensor:
    """A loop over the updates, which the compiler makes one kernel that works in place."""
    row = ops.shape_of(x)[len(indices) :]
    positions = ops.shape_of(updates)[: updates.ndim - len(row)]
    count = ops.product(positions)
    places = [ops.reshape(ops.broadcast_to(i, shape=positions), shape=(count,)) for i in indices]
    sequences = [ops.reshape(updates, shape=(count, *row)), *places]

    def step(carries: Sequence[Tensor], given: Sequence[Tensor]) -> tuple[list[Tensor], tuple[()]]:
        (table,), (update, *place) = carries, given
        return [ops.scatter_set(table, combine(ops.gather(table, *place), update), *place)], ()

    return build_scan(trace_step(step, [x], sequences), [x], sequences, count).carries[0].output


def _of_elements(updates: Tensor, indices: Sequence[Tensor], row_rank: int) -> tuple[Tensor, ...]:
    """Indices for every axis, from those that name rows."""
    leading = (ops.reshape(i, shape=(*ops.shape_of(i), *(1,) * row_rank)) for i in indices)
    axes = range(updates.ndim - row_rank, updates.ndim)
    return (*leading, *(ops.positions_along(updates, axis) for axis in axes))


def _combining(
    name: str, ufunc: np.ufunc, kind: Kind, gradient: GradientRule | None, kinks: str | None
) -> Builder:
    def expand(x: Tensor, updates: Tensor, *indices: Tensor) -> Tensor:
        # The loop's own gradient stacks rows, and in ONNX an empty stack loses unknown sizes.
        if gradient is None and not is_known(x.shape[len(indices) :]):
            indices = _of_elements(updates, indices, x.ndim - len(indices))
        return _one_by_one(getattr(ops, ufunc.__name__), x, updates, indices)

    return declare_scatter(
        name, ufunc.at, gradient, widened_updates, kinks, kind=kind, expand=expand
    )


def _share_among_ties(node: Node, grad: Tensor) -> list[Tensor | None]:
    """The loop's own gradient would give half to the last tie, and a quarter to the one before."""
    (x, updates, *indices), (y,) = node.inputs, node.outputs
    # A NaN is the result at its place, though it equals nothing.
    stays = (x == y) | ops.isnan(x)
    wins = (updates == ops.gather(y, *indices)) | ops.isnan(updates)
    counts = [ops.cast(is_tie, dtype=grad.dtype) for is_tie in (stays, wins)]
    share = grad / ops.maximum(ops.scatter_add(*counts, *indices), 1)
    of_updates = ops.where(wins, ops.gather(share, *indices), 0)
    return [ops.where(stays, share, 0), of_updates, *[None] * len(indices)]


scatter_max: Builder = _combining("scatter_max", np.maximum, Kind.INDEXING, _share_among_ties, TIES)
scatter_min: Builder = _combining("scatter_min", np.minimum, Kind.INDEXING, _share_among_ties, TIES)
# The loop's gradient does not divide, and so is right where factors are zero. It does more than
# move elements, which the gradient of an indexing op may not.
scatter_multiply: Builder = _combining("scatter_multiply", np.multiply, Kind.OPAQUE, None, None)
