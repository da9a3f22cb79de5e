"""Bounding the size of gradients."""

from __future__ import annotations

from collections.abc import Iterable

from tensorplay import arrays
from tensorplay.autograd.gradients import TensorOrNone
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT64
from tensorplay.graph.scope import beside
from tensorplay.graph.tensor import Tensor
from tensorplay.optim.rates import Rate, checked_rate, in_precision_of
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type, as_widened


@builds_nodes
def clip_by_global_norm(
    grads: Iterable[ArrayLike | None], max_norm: Rate
) -> tuple[list[TensorOrNone], Tensor]:
    """Scale gradients down by one factor, so that their joint Euclidean norm is within a bound.

    Parameters
    ----------
    grads
        The gradients. A None stays None.
    max_norm
        The bound: a number or a scalar tensor.

    Returns
    -------
    clipped
        The gradients, unchanged if their norm is within the bound or at it. If they are
        differentiated again, the factor is not held constant.
    norm
        Their norm before clipping. It is right also where their squares would overflow.

    Examples
    --------
    >>> clipped, norm = tp.optim.clip_by_global_norm([3.0, 4.0], 2.5)
    >>> [float(x.eval()) for x in [*clipped, norm]]
    [1.5, 2.0, 5.0]
    """
    limit = checked_rate(max_norm, "max_norm")
    tensors = [None if grad is None else as_widened(grad) for grad in grads]
    present = [grad for grad in tensors if grad is not None]
    # Gradients are clipped when they explode, and then their squares would overflow.
    peaks = list(map(_peak, present))
    zero = as_type(0, peaks[0].dtype if peaks else FLOAT64)
    largest = ops.stop_gradient(arrays.max(arrays.stack([*peaks, zero])))
    scale = ops.where((largest > 0) & ops.isfinite(largest), largest, 1)
    total = sum((_squares(grad, scale) for grad in present), start=0 * scale)
    norm = scale * ops.where(ops.equal(total, 0), 0, ops.sqrt(total))  # Its slope at 0 is 0.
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
