"""Dense layers, embeddings and dropout."""

from typing import Any

import numpy as np

from tensorplay import arrays, random
from tensorplay.arrays.arguments import as_size
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT32, as_dtype
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened

__all__ = ["dropout", "embedding", "linear", "one_hot"]


@builds_nodes
def linear(x: Any, weight: Any, bias: Any = None) -> Tensor:
    """`x @ weight + bias`, with the weight as (in, out)."""
    y = arrays.matmul(x, weight)
    return y if bias is None else y + bias


@builds_nodes
def embedding(indices: Any, weight: Any) -> Tensor:
    """The rows of `weight` at `indices`. A run raises for one outside [0, rows)."""
    weight = as_tensor(weight)
    if weight.ndim < 1:
        raise ShapeError("the weight needs an axis of rows")
    return ops.gather(
        weight, ops.check_indices(indices, ops.size_of(weight, 0), what="index", wrap=False)
    )


@builds_nodes
def one_hot(labels: Any, classes: Any, dtype: Any = FLOAT32) -> Tensor:
    """A new last axis, with 1 at each label. A run raises for one outside [0, classes)."""
    checked = ops.check_indices(labels, as_size(classes), what="label", wrap=False)
    return as_type(checked[..., None] == ops.iota(shape=(as_size(classes),)), as_dtype(dtype))


@builds_nodes
def dropout(x: Any, *, rate: float = 0.5, training: Any = True) -> Tensor:
    """In training, each element is 0 with probability `rate`, and else scaled to keep the mean."""
    x, training, rate = as_widened(x), as_mode(training), checked_probability(rate)
    if training is False or rate == 0:
        return x
    is_kept = ~random.bernoulli(rate, ops.shape_of(x), "bool")
    dropped = ops.where(is_kept, x * (1 / (1 - rate) if rate < 1 else 0.0), 0)
    return dropped if training is True else ops.where(training, dropped, x)


def as_mode(training: Any) -> bool | Tensor:
    """A `training=` argument: a bool, or a scalar tensor of one."""
    if isinstance(training, bool | np.bool_):
        return bool(training)
    if not (isinstance(training, Tensor) and training.dtype.kind == "b" and not training.ndim):
        raise ArgumentTypeError(
            f"training must be a bool or a scalar bool tensor, not {training!r}"
        )
    return training


def checked_probability(rate: Any) -> float:
    """A rate of dropping."""
    if not (isinstance(rate, int | float | np.floating) and 0 <= rate <= 1):
        raise ArgumentError(f"the rate must be a number from 0 to 1, not {rate!r}")
    return float(rate)
