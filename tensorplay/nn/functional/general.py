"""Dense layers, embeddings, dropout and attention."""

from typing import Any

import numpy as np

from tensorplay import arrays, random
from tensorplay.arrays.arguments import as_size
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT32, as_dtype
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.shapes import must_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened, promote_operands
from tensorplay.registry.promotion import to_real_float_type

__all__ = ["dropout", "embedding", "linear", "one_hot", "scaled_dot_product_attention"]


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


@builds_nodes
def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    mask: Any = None,
    *,
    is_causal: bool = False,
    scale: Any = None,
    dropout_rate: float = 0,
    training: Any = True,
) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`, on (..., positions, features).

    A boolean `mask` is true where a query may attend to a key, and a floating one is added to the
    scores. With `is_causal`, query i attends to the keys up to i. A query that may attend to none
    gives zeros, and a key or value that none may attend to has no effect, even if it is NaN.
    `scale` is by default one over the root of the number of features.
    """
    query, key, value = promote_operands([query, key, value], to_real_float_type)
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ShapeError("the query, the key and the value need axes of positions and of features")
    scale = ops.count_along(query, (query.ndim - 1,)) ** -0.5 if scale is None else scale
    scores = query @ key.mT * scale
    allowed = ops.diagonal_offsets(scores) <= 0 if is_causal else None
    attends = None
    if mask is not None:
        mask = as_widened(mask)
        if mask.dtype.kind not in "bf":
            raise ArgumentTypeError(
                f"the mask must be boolean or floating, not {mask.dtype}; compare it with 0"
            )
        if mask.dtype.kind == "f":
            offsets = as_type(mask, scores.dtype)
            scores, mask = scores + offsets, offsets != -np.inf
        allowed = mask if allowed is None else mask & allowed
        attends = arrays.any(allowed, axis=-1 if allowed.ndim else None, keepdims=True)
    if allowed is not None:
        if mask is not None or not must_match(query.shape[-2:-1], key.shape[-2:-1]):
            # 0 * NaN is NaN, so a weight of 0 is not enough to mask a key.
            value = ops.where(_attended(allowed), value, 0)
        lowest = as_type(-np.inf, scores.dtype)
        scores = ops.where(
            allowed, scores, lowest if attends is None else ops.where(attends, lowest, 0)
        )
    weights = ops.softmax(scores, axis=scores.ndim - 1)
    result = dropout(weights, rate=dropout_rate, training=training) @ value
    return result if attends is None else ops.where(attends, result, 0)


def _attended(allowed: Tensor) -> Tensor:
    """A column that says of each key whether some query may attend to it."""
    keys = arrays.any(allowed, axis=-2) if allowed.ndim > 1 else allowed
    return keys[..., None]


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
