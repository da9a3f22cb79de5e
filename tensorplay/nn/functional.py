"""Activations and losses, as functions of tensors."""

from typing import Any

from tensorplay.graph.building import builds_nodes
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor
from tensorplay.registry.ops import relu, sigmoid

__all__ = ["cross_entropy", "log_softmax", "relu", "sigmoid", "softmax"]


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
def cross_entropy(logits: Any, labels: Any) -> Tensor:
    """The mean over rows of `-log_softmax(logits)[label]`, with the classes on the last axis.

    A run raises if a label is outside [0, classes).
    """
    return ops.cross_entropy(logits, labels)
