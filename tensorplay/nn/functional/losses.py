"""Losses."""

from __future__ import annotations

from typing import Literal, TypeAlias

from tensorplay import arrays
from tensorplay.graph.aliases import ArrayLike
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

Reduction: TypeAlias = Literal["mean", "sum", "none"]


@builds_nodes
def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike,
    *,
    reduction: Reduction = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0,
) -> Tensor:
    """The loss of a classifier: `-log_softmax(logits)` at each row's label.

    Parameters
    ----------
    logits
        Scores of shape (..., classes). The classes are on the last axis.
    labels
        Integers of shape (...). One outside [0, classes) fails the run, unless it is
        `ignore_index`.
    reduction
        "mean" or "sum" over the rows, or "none" for a loss for each.
    ignore_index
        Rows with this label have loss 0, and do not count in the mean. A mean of no rows is then 0.
    label_smoothing
        This share of each target is spread over all classes alike.

    Returns
    -------
    Tensor
        A scalar, or for "none", of the labels' shape. Without smoothing, a row's gradient is
        `softmax(logits) - one_hot(label)`. That of an ignored row is 0, even if it holds NaN.

    Examples
    --------
    >>> loss = tp.nn.cross_entropy(np.zeros((2, 4)), [0, 3])
    >>> bool(np.isclose(loss.eval(), np.log(4)))
    True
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
    log_probabilities: ArrayLike,
    labels: ArrayLike,
    *,
    reduction: Reduction = "mean",
    ignore_index: int | None = None,
) -> Tensor:
    """The negative of each row's log probability at its label.

    Parameters
    ----------
    log_probabilities
        Of shape (..., classes), as `log_softmax` gives them.
    labels, reduction, ignore_index
        As for `cross_entropy`.

    Returns
    -------
    Tensor
        A scalar, or for "none", of the labels' shape. The gradient is 0 at every other class, and
        in an ignored row.
    """
    return _over_labels(
        as_widened(log_probabilities), as_tensor(labels), reduction, ignore_index, 0
    )


@builds_nodes
def mse_loss(x: ArrayLike, target: ArrayLike, *, reduction: Reduction = "mean") -> Tensor:
    """The squared error, `abs(x - target) ** 2`.

    Parameters
    ----------
    x
        The predictions, real or complex.
    target
        Of x's shape, or a scalar. Other shapes are refused, and not broadcast.
    reduction
        "mean" or "sum" over all elements, or "none" for a loss for each.

    Returns
    -------
    Tensor
        A real scalar, or for "none", of x's shape. The target is differentiable too.

    Examples
    --------
    >>> float(tp.nn.mse_loss([1.0, 2.0], [1.0, 4.0]).eval())
    2.0
    """
    x, target = _alike(x, target)
    error = x - target
    return _reduced(arrays.real(error * ops.conjugate(error)), reduction)


@builds_nodes
def l1_loss(x: ArrayLike, target: ArrayLike, *, reduction: Reduction = "mean") -> Tensor:
    """The absolute error, `abs(x - target)`.

    Parameters
    ----------
    x, target, reduction
        As for `mse_loss`.

    Returns
    -------
    Tensor
        A scalar, or for "none", of x's shape. Its slope is 0 where x equals the target.
    """
    x, target = _alike(x, target)
    return _reduced(ops.abs(x - target), reduction)


@builds_nodes
def huber_loss(
    x: ArrayLike, target: ArrayLike, *, delta: float = 1.0, reduction: Reduction = "mean"
) -> Tensor:
    """Half the squared error up to `delta`, and growing in a straight line from there.

    Parameters
    ----------
    x, target, reduction
        As for `mse_loss`, of real numbers.
    delta
        The error at which the two parts meet, which is also the largest slope.

    Returns
    -------
    Tensor
        A scalar, or for "none", of x's shape. At an error of `delta` its second derivative is 0.
    """
    x, target = _alike(x, target)
    error = x - target
    size = ops.abs(error)
    return _reduced(
        ops.where(size < delta, error * error / 2, delta * (size - delta / 2)), reduction
    )


@builds_nodes
def binary_cross_entropy(
    probabilities: ArrayLike, target: ArrayLike, *, reduction: Reduction = "mean"
) -> Tensor:
    """`-target * log(p) - (1 - target) * log(1 - p)`, for probabilities p.

    Parameters
    ----------
    probabilities
        One outside [0, 1] fails the run. If they are a `sigmoid`,
        `binary_cross_entropy_with_logits` is more accurate.
    target, reduction
        As for `mse_loss`. A target is 0, 1 or a probability.

    Returns
    -------
    Tensor
        A scalar, or for "none", of the probabilities' shape. A logarithm below -100 counts as -100,
        with slope 0.
    """
    p, target = _alike(probabilities, target)
    p = ops.require(
        p, ~((p < 0) | (p > 1)), error="value", message="a probability must lie in [0, 1]"
    )
    of_true, of_false = (ops.where(log < -100, -100, log) for log in (ops.log(p), ops.log1p(-p)))
    return _reduced(-(target * of_true + (1 - target) * of_false), reduction)


@builds_nodes
def binary_cross_entropy_with_logits(
    logits: ArrayLike,
    target: ArrayLike,
    *,
    pos_weight: ArrayLike = 1,
    reduction: Reduction = "mean",
) -> Tensor:
    """`binary_cross_entropy(sigmoid(logits), target)`, accurate for logits of any size.

    Parameters
    ----------
    logits
        Real scores.
    target, reduction
        As for `mse_loss`. A target is 0, 1 or a probability.
    pos_weight
        A factor for the term `-target * log(p)`. It broadcasts, so each class may have its own.

    Returns
    -------
    Tensor
        A scalar, or for "none", of the logits' shape. With a `pos_weight` of 1, each loss has the
        slope `sigmoid(logits) - target`, also at an infinite logit.
    """
    x, target = _alike(logits, target)
    of_true, of_false = _weighted(pos_weight * target, -x), _weighted(1 - target, x)
    return _reduced(of_true + of_false, reduction)


@builds_nodes
def kl_div(
    log_probabilities: ArrayLike, target: ArrayLike, *, reduction: Reduction = "mean"
) -> Tensor:
    """The Kullback-Leibler divergence: each row's sum of `target * log(target / model)`.

    Parameters
    ----------
    log_probabilities
        The model's, of shape (..., classes).
    target
        Probabilities of the same shape. One of 0 adds nothing, to the loss or to a gradient.
    reduction
        "mean" or "sum" over the rows, or "none" for a loss for each.

    Returns
    -------
    Tensor
        A scalar, or for "none", without the last axis.
    """
    x, target = _alike(log_probabilities, target)
    terms = ops.where(target == 0, 0, target * (ops.log(target) - x))
    return _reduced(arrays.sum(terms, axis=-1), reduction)


def _weighted(weight: Tensor, x: Tensor) -> Tensor:
    """`weight * softplus(x)`, which is 0 without weight, even where x is infinite."""
    loss = ops.softplus(x)
    return ops.where((weight == 0) & (loss == float("inf")), 0, weight * loss)


def _alike(x: ArrayLike, target: ArrayLike) -> tuple[Tensor, Tensor]:
    """Both in one type and shape. Broadcasting (n, 1) against (n,) would compare every pair."""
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
