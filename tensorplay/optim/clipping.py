"""Bounding the size of gradients."""

from collections.abc import Iterable
from typing import Any

from tensorplay import arrays
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT64
from tensorplay.graph.scope import beside
from tensorplay.graph.tensor import Tensor
from tensorplay.optim.rates import checked_rate, in_precision_of
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type, as_widened


@builds_nodes
def clip_by_global_norm(grads: Iterable[Any], max_norm: Any) -> tuple[list[Any], Tensor]:
    """The gradients, scaled down together if their L2 norm is above `max_norm`; and that norm.

    A None stays None.
    """
    limit = checked_rate(max_norm, "max_norm")
    tensors = [None if grad is None else as_widened(grad) for grad in grads]
    present = [grad for grad in tensors if grad is not None]
    # Gradients are clipped when they explode, and then their squares would overflow.
    peaks = list(map(_peak, present))
    zero = as_type(0, peaks[0].dtype if peaks else FLOAT64)
    largest = ops.stop_gradient(arrays.max(arrays.stack([*peaks, zero])))
    scale = ops.where((largest > 0) & ops.isfinite(largest), largest, 1)
    norm = scale * ops.sqrt(sum((_squares(grad, scale) for grad in present), start=0 * scale))
    factor = ops.where(norm <= limit, 1, in_precision_of(limit, norm.dtype) / norm)
    return [None if grad is None else _scaled(grad, factor) for grad in tensors], norm


def _peak(grad: Tensor) -> Tensor:
    with beside(grad.device):
        axes = tuple(range(grad.ndim))
        return ops.max(ops.abs(grad), axis=axes, keepdims=False, allow_empty=True)


def _squares(grad: Tensor, scale: Tensor) -> Tensor:
    with beside(grad.device):
        # The scale has the widest of the types, and in a narrower one it could be 0.
        return arrays.sum(ops.square(ops.abs(grad) / scale))


def _scaled(grad: Tensor, factor: Tensor) -> Tensor:
    with beside(grad.device):
        return grad * in_precision_of(factor, grad.dtype)
