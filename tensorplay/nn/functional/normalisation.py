"""Normalisation over the features, which come last, or over the batch."""

from __future__ import annotations

from tensorplay import arrays
from tensorplay.arrays.variables import Variable
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import is_half
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.nn.functional.general import Mode, as_mode
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened

__all__ = ["batch_norm", "group_norm", "layer_norm", "rms_norm"]


@builds_nodes
def layer_norm(
    x: ArrayLike, weight: ArrayLike | None = None, bias: ArrayLike | None = None, eps: float = 1e-5
) -> Tensor:
    """x with mean 0 and variance 1 over its features, then scaled and shifted.

    Parameters
    ----------
    x
        The features are its last axis, or as many last axes as `weight` or `bias` has.
    weight, bias
        A factor and then an offset for each feature.
    eps
        It is added to the variance.

    Returns
    -------
    Tensor
        Of x's shape.

    Examples
    --------
    >>> tp.nn.layer_norm([[1.0, 3.0], [0.0, 10.0]]).eval().round(3).tolist()
    [[-1.0, 1.0], [-1.0, 1.0]]
    """
    x, flat = _features(x, weight if bias is None or weight is not None else bias)
    y = ops.standardize(flat, axis=flat.ndim - 1, eps=float(eps))
    return _affine(y if flat is x else y.reshape(ops.shape_of(x)), weight, bias)


@builds_nodes
def rms_norm(x: ArrayLike, weight: ArrayLike | None = None, eps: float = 1e-5) -> Tensor:
    """x with mean square 1 over its features, then scaled. No mean is subtracted.

    Parameters
    ----------
    x
        The features are its last axis, or as many last axes as `weight` has.
    weight
        A factor for each feature.
    eps
        It is added to the mean square.

    Returns
    -------
    Tensor
        Of x's shape.
    """
    x, flat = _features(x, weight)
    y = flat / ops.sqrt(arrays.mean(flat * flat, axis=-1, keepdims=True) + eps)
    return _affine(y if flat is x else y.reshape(ops.shape_of(x)), weight, None)


@builds_nodes
def group_norm(
    x: ArrayLike,
    groups: int,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Each example with mean 0 and variance 1 over each group of neighbouring channels.

    Parameters
    ----------
    x
        Of shape (batch, ..., channels). A group takes in all the axes between.
    groups
        Their number, which divides the channels. One for each channel is instance normalisation.
    weight, bias
        A factor and then an offset for each channel.
    eps
        It is added to the variance.

    Returns
    -------
    Tensor
        Of x's shape.
    """
    x = _with_features(as_tensor(x), bias if weight is None else weight)
    count, channels = as_integer(groups, "groups"), x.shape[-1] if x.ndim > 1 else None
    if not isinstance(channels, int) or count < 1 or channels % count:
        raise ShapeError(
            f"expected a batch with a known number of channels last, which {count} groups divide, "
            f"not shape {x.shape}"
        )

    def group_means(values: Tensor) -> Tensor:
        # Channel by channel first, since that sum runs along whole vectors.
        means = arrays.mean(values, axis=tuple(range(1, x.ndim - 1)), keepdims=True)
        grouped = means.reshape(*ops.shape_of(means)[:-1], count, channels // count)
        return arrays.repeat(arrays.mean(grouped, axis=-1), channels // count, axis=-1)

    centred = x - group_means(x)
    return _affine(centred * (1 / ops.sqrt(group_means(centred * centred) + eps)), weight, bias)


@builds_nodes
def batch_norm(
    x: ArrayLike,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: Mode = False,
    *,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Each feature with mean 0 and variance 1 over the batch, then scaled and shifted.

    Parameters
    ----------
    x
        Of shape (batch, ..., features). The statistics are over all axes but the last.
    running_mean, running_var
        The statistics to use outside training. In training they must be variables, which an
        optimiser's step updates. With None for both, the batch's statistics always serve.
    weight, bias
        A factor and then an offset for each feature.
    training
        Whether to use the batch's own statistics: a bool or a scalar bool tensor.
    momentum
        A step moves the running statistics this share of the way to the batch's mean and its
        unbiased variance.
    eps
        It is added to the variance.

    Returns
    -------
    Tensor
        Of x's shape. In training, its gradient passes through the batch's statistics too.
        Outside training it does not, so each example's gradient is independent of the others.
    """
    x, training = as_widened(x), True if running_mean is None else as_mode(training)
    if x.ndim < 2:
        raise ShapeError(f"expected a batch with features last, not shape {x.shape}")
    x = _with_features(x, running_mean if weight is None else weight)
    if running_mean is not None and training is False:
        return _affine((x - running_mean) / ops.sqrt(as_tensor(running_var) + eps), weight, bias)
    axes = tuple(range(x.ndim - 1))
    mean = arrays.mean(x, axis=axes)
    variance, count = arrays.mean(ops.square(x - mean), axis=axes), ops.count_along(x, axes)
    used_mean, used_variance = mean, variance
    if training is not True:
        used_mean = ops.where(training, mean, running_mean)
        used_variance = ops.where(training, variance, running_var)
    y = _affine((x - used_mean) / ops.sqrt(used_variance + eps), weight, bias)
    if running_mean is None:
        return y
    message = "batch norm needs more than one value of each feature in training"
    rate = ops.require(
        momentum * as_type(as_tensor(training), x.dtype),
        (as_tensor(count) > 1) | ~as_tensor(training),
        error="value",
        message=message,
    )
    for running, value in ((running_mean, mean), (running_var, variance * count / (count - 1))):
        if not isinstance(running, Variable):
            raise ArgumentTypeError(
                "in training, the running statistics must be variables, or None"
            )
        if is_half(running.dtype):
            raise ArgumentTypeError(
                f"a running statistic is {running.dtype}, in which small steps would round away; "
                "keep it in float32, or pass training=False"
            )
        value = ops.shaped_like(as_type(value, running.dtype), running, "the input's last axis")
        y = ops.moving_average(y, running, value, as_type(rate, running.dtype))
    return y


def _features(x: ArrayLike, parameter: ArrayLike | None) -> tuple[Tensor, Tensor]:
    """x, and x with the axes that are normalised together as its last."""
    x, count = as_tensor(x), 1 if parameter is None else max(as_tensor(parameter).ndim, 1)
    if x.ndim < count:
        raise ShapeError(f"shape {x.shape} lacks the {count} axes to normalise")
    x = _with_features(x, parameter)
    sizes = ops.shape_of(x)
    return x, x if count == 1 else x.reshape(*sizes[:-count], ops.product(sizes[-count:]))


def _with_features(x: Tensor, parameter: ArrayLike | None) -> Tensor:
    """x, whose last axes must be the parameter's. One of size 1 would silently broadcast."""
    features = () if parameter is None else ops.shape_of(as_tensor(parameter))
    shape = (*ops.shape_of(x)[: x.ndim - len(features)], *features)
    if x.shape[x.ndim - len(features) :] == features:
        return x
    return ops.ensure_shape(x, shape=shape, what="the input of a normalisation")


def _affine(y: Tensor, weight: ArrayLike | None, bias: ArrayLike | None) -> Tensor:
    y = y if weight is None else y * weight
    return y if bias is None else y + bias
