"""Products that sum over shared axes."""

from typing import Any

from tensorplay.arrays.manipulation import expand_dims, moveaxis, squeeze
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, promote_operands


@builds_nodes
def matmul(x1: Any, x2: Any, /) -> Tensor:
    """`x1 @ x2`: matrices in the last two axes, broadcast over the others, or vectors."""
    a, b = promote_operands([x1, x2])
    added = [axis for axis, x in ((-2, a), (-1, b)) if x.ndim == 1]
    product = ops.matmul(
        expand_dims(a, 0) if a.ndim == 1 else a, expand_dims(b, 1) if b.ndim == 1 else b
    )
    return squeeze(product, added) if added else product


@builds_nodes
def dot(a: Any, b: Any, /) -> Tensor:
    """NumPy's `dot`: a's last axis against b's last but one, or a plain product with a scalar."""
    a, b = as_tensor(a), as_tensor(b)
    if not (a.ndim and b.ndim):
        return a * b
    if b.ndim <= 2:
        return matmul(a, b)
    b = moveaxis(b, -2, 0)
    depth, *columns = ops.shape_of(b)
    product = matmul(a, ops.reshape(b, shape=(depth, ops.product(columns))))
    return ops.reshape(product, shape=(*ops.shape_of(a)[:-1], *columns))
