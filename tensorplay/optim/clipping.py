"""Bounding the size of gradients."""

from collections.abc import Iterable
from typing import Any

from tensorplay import arrays
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT64
from tensorplay.graph.tensor import Tensor
from tensorplay.optim.rates import checked_rate, in_precision_of
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type


@builds_nodes
def clip_by_global_norm(grads: Iterable[Any], max_norm: Any) -> tuple[list[Any], Tensor]:
    """The gradients, scaled down together if their L2 norm is above `max_norm`; and that norm.

    A None stays None.
    """
    limit = checked_rate(max_norm, "max_norm")
    tensors = [None if grad is None else as_tensor(grad) for grad in grads]
    sizes = [ops.abs(grad) for grad in tensors if grad is not None]
    # Gradients are clipped when they explode, and then their squares would overflow.
    peaks = [
        ops.max(size, axis=tuple(range(size.ndim)), keepdims=False, allow_empty=True)
        for size in sizes
    ]
    largest = ops.stop_gradient(
        arrays.max(arrays.stack([*peaks, as_type(0, sizes[0].dtype if sizes else FLOAT64)]))
    )
    scale = ops.where((largest > 0) & ops.isfinite(largest), largest, 1)
    squares = (arrays.sum(ops.square(size / as_type(scale, size.dtype))) for size in sizes)
    norm = scale * ops.sqrt(sum(squares, start=0 * scale))
    factor = ops.where(norm <= limit, 1, in_precision_of(limit, norm.dtype) / norm)
    return [None if g is None else g * in_precision_of(factor, g.dtype) for g in tensors], norm
