"""Activations."""

import math
from typing import Any

from numpy.typing import ArrayLike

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


@builds_nodes
def softmax(x: Any, axis: int = -1) -> Tensor:
    """`exp(x)`, scaled to sum to 1 along an axis, without overflow."""
    x = as_tensor(x)
    return ops.softmax(x, axis=as_axis(axis, x.ndim))


@builds_nodes
def log_softmax(x: Any, axis: int = -1) -> Tensor:
    """`log(softmax(x))`, without underflow."""
    x = as_tensor(x)
    return ops.log_softmax(x, axis=as_axis(axis, x.ndim))


@builds_nodes
def log_sigmoid(x: Any) -> Tensor:
    """`log(sigmoid(x))`, without underflow."""
    return -softplus(-as_tensor(x))


@builds_nodes
def leaky_relu(x: Any, negative_slope: Any = 0.01) -> Tensor:
    """x where it is positive, and else `negative_slope * x`."""
    x = as_tensor(x)
    return ops.where(x > 0, x, negative_slope * x)


@builds_nodes
def relu6(x: Tensor | ArrayLike) -> Tensor:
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
def elu(x: Any, alpha: Any = 1.0) -> Tensor:
    """x where it is positive, and else `alpha * (exp(x) - 1)`."""
    x = as_tensor(x)
    return ops.where(x > 0, x, alpha * ops.expm1(x))


@builds_nodes
def silu(x: Any) -> Tensor:
    """`x * sigmoid(x)`."""
    return ops.silu(x)


@builds_nodes
def gelu(x: Any, approximate: str = "none") -> Tensor:
    """x times the normal distribution function of x; or with "tanh", GPT-2's approximation."""
    x = as_tensor(x)
    if approximate == "none":
        return x / 2 * ops.erfc(x * -math.sqrt(0.5))
    if approximate != "tanh":
        raise ArgumentError(f"approximate must be 'none' or 'tanh', not {approximate!r}")
    # (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel far to the left.
    return x * sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * (x * x * x)))
