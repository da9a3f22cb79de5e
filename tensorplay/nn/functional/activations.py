"""Activations."""

from __future__ import annotations

import math
from typing import Literal, TypeAlias

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.ops import relu, sigmoid, softplus, tanh

__all__ = [
    "elu",
    "gelu",
    "leaky_relu",
    "log_sigmoid",
    "log_softmax",
    "relu",
    "relu6",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
    "tanh",
]


Approximation: TypeAlias = Literal["none", "tanh"]


@builds_nodes
def softmax(x: ArrayLike, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along an axis, without overflow.

    Parameters
    ----------
    x
        Real scores. One of -inf gets 0, and those of +inf share 1 equally.
    axis
        The axis of the classes.

    Returns
    -------
    Tensor
        Probabilities, in x's shape. A score of -inf gets the gradient 0, unless all along the axis
        are -inf, which gives NaN.

    Examples
    --------
    >>> tp.nn.softmax([1000.0, 1000.0, -np.inf]).eval()
    array([0.5, 0.5, 0. ])
    """
    x = as_tensor(x)
    return ops.softmax(x, axis=as_axis(axis, x.ndim))


@builds_nodes
def log_softmax(x: ArrayLike, axis: int = -1) -> Tensor:
    """`log(softmax(x))`, which stays finite where that probability underflows.

    Parameters
    ----------
    x
        Real scores.
    axis
        The axis of the classes.

    Returns
    -------
    Tensor
        Log probabilities, in x's shape.
    """
    x = as_tensor(x)
    return ops.log_softmax(x, axis=as_axis(axis, x.ndim))


@builds_nodes
def log_sigmoid(x: ArrayLike) -> Tensor:
    """`log(sigmoid(x))`, which stays finite where that underflows.

    Parameters
    ----------
    x
        Real numbers.

    Returns
    -------
    Tensor
        Of x's shape. Its slope is `sigmoid(-x)`.
    """
    return -softplus(-as_tensor(x))


@builds_nodes
def leaky_relu(x: ArrayLike, negative_slope: ArrayLike = 0.01) -> Tensor:
    """x where it is positive, and else `negative_slope * x`.

    Parameters
    ----------
    x
        Real numbers.
    negative_slope
        It broadcasts with x, and may be a variable to learn.

    Returns
    -------
    Tensor
        At the kink at 0, its slope is `negative_slope`.
    """
    x = as_tensor(x)
    return ops.where(x > 0, x, negative_slope * x)


@builds_nodes
def relu6(x: ArrayLike) -> Tensor:
    """x, clipped to between 0 and 6.

    Parameters
    ----------
    x
        Real numbers.

    Returns
    -------
    Tensor
        Of x's shape. Its slope is 0 at both ends, as in PyTorch.
    """
    x = as_tensor(x)
    return ops.where(x >= 6, 6, relu(x))


@builds_nodes
def elu(x: ArrayLike, alpha: ArrayLike = 1.0) -> Tensor:
    """x where it is positive, and else `alpha * (exp(x) - 1)`.

    Parameters
    ----------
    x
        Real numbers.
    alpha
        How far below 0 it levels off. It broadcasts with x.

    Returns
    -------
    Tensor
        At 0, its derivatives are those from the left, so its slope is `alpha`.
    """
    x = as_tensor(x)
    return ops.where(x > 0, x, alpha * ops.expm1(x))


@builds_nodes
def silu(x: ArrayLike) -> Tensor:
    """`x * sigmoid(x)`, which is also called swish.

    Parameters
    ----------
    x
        Real numbers.

    Returns
    -------
    Tensor
        Of x's shape, and smooth everywhere.
    """
    return ops.silu(x)


@builds_nodes
def gelu(x: ArrayLike, approximate: Approximation = "none") -> Tensor:
    """x times the standard normal distribution function of x.

    Parameters
    ----------
    x
        Real numbers.
    approximate
        "none" for the exact function, or "tanh" for the approximation that GPT-2 was trained with.

    Returns
    -------
    Tensor
        Of x's shape, and smooth everywhere.
    """
    x = as_tensor(x)
    if approximate == "none":
        return x / 2 * ops.erfc(x * -math.sqrt(0.5))
    if approximate != "tanh":
        raise ArgumentError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel far to the left.
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * (x * x * x)))
