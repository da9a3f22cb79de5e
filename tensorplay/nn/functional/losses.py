"""Losses. `reduction` is "mean", "sum", or "none" for a loss for each element or row."""

from typing import Any

from tensorplay import arrays
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened, promote_operands
from tensorplay.registry.promotion import to_inexact_type

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "cross_entropy",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "nll_loss",
]


@builds_nodes
def cross_entropy(
    logits: Any,
    labels: Any,
    *,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0,
) -> Tensor:
    """`-log_softmax(logits)[label]`, with the classes on the last axis; by default the rows' mean.

    A run raises if a label is outside [0, classes), unless it is `ignore_index`, whose rows do not
    count. `label_smoothing` moves that share of each target to all classes alike.
    """
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"label_smoothing must be from 0 to 1, not {label_smoothing}")
    if reduction == "mean" and ignore_index is None and not label_smoothing:
        return ops.cross_entropy(logits, labels)
    logits = as_tensor(logits)
    logarithms = ops.log_softmax(logits, axis=max(logits.ndim - 1, 0))
    return _over_labels(logarithms, as_tensor(labels), reduction, ignore_index, label_smoothing)


@builds_nodes
def nll_loss(
    log_probabilities: Any, labels: Any, *, reduction: str = "mean", ignore_index: int | None = None
) -> Tensor:
    """`cross_entropy` of what is a `log_softmax` already."""
    return _over_labels(
        as_widened(log_probabilities), as_tensor(labels), reduction, ignore_index, 0
    )


@builds_nodes
def mse_loss(x: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """The squared error."""
    x, target = _alike(x, target)
    error = x - target
    return _reduced(arrays.real(error * ops.conjugate(error)), reduction)


@builds_nodes
def l1_loss(x: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """The absolute error."""
    x, target = _alike(x, target)
    return _reduced(ops.abs(x - target), reduction)


@builds_nodes
def huber_loss(x: Any, target: Any, *, delta: float = 1.0, reduction: str = "mean") -> Tensor:
    """Half the squared error up to `delta`, and growing in a straight line from there."""
    x, target = _alike(x, target)
    error = x - target
    size = ops.abs(error)
    return _reduced(
        ops.where(size < delta, error * error / 2, delta * (size - delta / 2)), reduction
    )


@builds_nodes
def binary_cross_entropy(probabilities: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """`-target * log(p) - (1 - target) * log(1 - p)`, with each logarithm at least -100."""
    p, target = _alike(probabilities, target)
    p = ops.require(
        p, ~((p < 0) | (p > 1)), error="value", message="a probability must lie in [0, 1]"
    )
    of_true, of_false = (ops.where(log < -100, -100, log) for log in (ops.log(p), ops.log1p(-p)))
    return _reduced(-(target * of_true + (1 - target) * of_false), reduction)


@builds_nodes
def binary_cross_entropy_with_logits(
    logits: Any, target: Any, *, pos_weight: Any = 1, reduction: str = "mean"
) -> Tensor:
    """`binary_cross_entropy(sigmoid(logits), target)`, without overflow."""
    x, target = _alike(logits, target)
    of_true, of_false = _weighted(pos_weight * target, -x), _weighted(1 - target, x)
    return _reduced(of_true + of_false, reduction)


@builds_nodes
def kl_div(log_probabilities: Any, target: Any, *, reduction: str = "mean") -> Tensor:
    """The Kullback-Leibler divergence from the probabilities `target`, over the last axis."""
    x, target = _alike(log_probabilities, target)
    terms = ops.where(target == 0, 0, target * (ops.log(target) - x))
    return _reduced(arrays.sum(terms, axis=-1), reduction)


def _weighted(weight: Tensor, x: Tensor) -> Tensor:
    """`weight * softplus(x)`, which is 0 without weight, even where x is infinite."""
    loss = ops.softplus(x)
    return ops.where((weight == 0) & (loss == float("inf")), 0, weight * loss)


def _alike(x: Any, target: Any) -> tuple[Tensor, Tensor]:
    """Broadcasting (n, 1) against (n,) would compare every pair, and train on nonsense."""
    x, target = as_widened(x), as_tensor(target)
    if x.dtype.kind not in "fc":  # Differences and squares of integers would wrap.
        x, target = promote_operands([x, target], to_inexact_type)
    elif target.dtype.kind != "c" or x.dtype.kind == "c":
        target = as_type(target, x.dtype)
    return x, ops.shaped_like(target, x, "the target") if target.ndim else target


def _reduced(losses: Tensor, reduction: str) -> Tensor:
    if reduction not in ("mean", "sum", "none"):
        raise ArgumentError(f"reduction must be 'mean', 'sum' or 'none', not {reduction!r}")
    return losses if reduction == "none" else getattr(arrays, reduction)(losses)


def _over_labels(
    logarithms: Tensor, labels: Tensor, reduction: str, ignored: int | None, smoothing: float
) -> Tensor:
    counts = None if ignored is None else labels != ignored
    losses = -ops.at_labels(logarithms, labels if counts is None else ops.where(counts, labels, 0))
    if smoothing:
        losses = (1 - smoothing) * losses - smoothing * arrays.mean(logarithms, axis=-1)
    if counts is None:
        return _reduced(losses, reduction)
    losses = ops.where(counts, losses, 0)
    if reduction != "mean":
        return _reduced(losses, reduction)
    return arrays.sum(losses) / ops.maximum(arrays.sum(as_type(counts, losses.dtype)), 1)
