"""Scaled dot-product attention."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.shapes import Shape
from tensorplay.graph.tensor import Tensor
from tensorplay.nn.functional.general import Mode, as_mode, checked_probability, dropout
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_widened, promote_operands
from tensorplay.registry.promotion import to_real_float_type

__all__ = ["scaled_dot_product_attention"]


@builds_nodes
def scaled_dot_product_attention(
    query: ArrayLike,
    key: ArrayLike,
    value: ArrayLike,
    mask: ArrayLike | None = None,
    *,
    is_causal: bool = False,
    scale: ArrayLike | None = None,
    dropout_rate: float = 0,
    training: Mode = True,
) -> Tensor:
    """`softmax(query @ key.mT * scale) @ value`, in memory that is linear in the lengths.

    Parameters
    ----------
    query, key, value
        Of shape (..., positions, features), whose leading axes broadcast. The third axis from the
        end is that of the heads. The key and the value may have fewer heads than the query, each
        of which then serves a group of consecutive query heads.
    mask
        It broadcasts to (..., queries, keys). A boolean one is true where a query may attend to a
        key. A floating one is added to the scores, and hides a key where it is -inf.
    is_causal
        Whether query i attends only to the keys up to i.
    scale
        By default, one over the root of the number of features.
    dropout_rate, training
        As for `dropout`, of the weights. Dropout stores the weights, which takes quadratic memory.

    Returns
    -------
    Tensor
        Of shape (..., queries, the value's features). A query that may attend to no key gives
        zeros. A key or a value has no effect on a query that it is hidden from, even if it is NaN.
        The same holds for its gradients. The scale and a floating mask are differentiable too.

    Examples
    --------
    >>> zeros = np.zeros((3, 4))  # With equal scores, each query gets the mean of what it sees.
    >>> values = np.array([[2.0], [4.0], [6.0]])
    >>> tp.nn.scaled_dot_product_attention(zeros, zeros, values, is_causal=True).eval().ravel()
    array([2., 3., 4.])
    """
    query, key, value = promote_operands([query, key, value], to_real_float_type)
    if min(query.ndim, key.ndim, value.ndim) < 2:
        raise ShapeError("the query, the key and the value need axes of positions and of features")
    if scale is None:
        scale = 1 if query.shape[-1] == 0 else ops.count_along(query, (query.ndim - 1,)) ** -0.5
    operands = [query, key, value, scale, None if mask is None else _as_mask(mask)]
    training, rate = as_mode(training), checked_probability(dropout_rate)
    drop = (
        partial(dropout, rate=rate, training=training) if rate and training is not False else None
    )
    groups = _key_heads(query, key, value)
    if groups is not None:
        operands = [_in_groups(x, groups) for x in operands]
    result = _attention(operands, bool(is_causal), drop)
    if groups is None:
        return result
    *batch, _, _, queries, features = ops.shape_of(result)
    return ops.reshape(result, shape=(*batch, query.shape[-3], queries, features))


def _attention(
    operands: Sequence[Any], is_causal: bool, drop: Callable[[Tensor], Tensor] | None
) -> Tensor:
    """The attention op. With dropout, or a scale that differs by key, the scores are stored."""
    query, key, value, scale, mask = operands
    is_scaled_by_key = _shape(scale)[-1:] not in ((), (1,))
    if drop is not None or is_scaled_by_key:
        return ops.attend(query @ key.mT * scale, value, mask, is_causal, drop)[0]
    masks = [] if mask is None else [mask]
    result: Tensor = ops.attention(query * scale, key, value, *masks, is_causal=is_causal)[0]
    return result


def _shape(x: Any) -> Shape:
    return x.shape if isinstance(x, Tensor) else np.shape(x)


def _as_mask(given: ArrayLike) -> Tensor:
    """A mask with axes for the queries and the keys."""
    mask = as_widened(given)
    if mask.dtype.kind not in "bf":
        raise ArgumentTypeError(
            f"the mask must be boolean or floating, not {mask.dtype}; compare it with 0"
        )
    return mask if mask.ndim >= 2 else ops.reshape(mask, shape=(1, 1, *ops.shape_of(mask))[-2:])


def _key_heads(query: Tensor, key: Tensor, value: Tensor) -> int | None:
    """How many heads the key and the value have, if each serves several but not all the query's."""
    heads, *others = (x.shape[-3] if x.ndim > 2 else 1 for x in (query, key, value))
    fewer = [count for count in others if isinstance(count, int) and count > 1]
    if not (fewer and isinstance(heads, int) and heads > fewer[0]):
        return None
    if heads % fewer[0] or fewer[0] != fewer[-1]:
        raise ShapeError(
            f"the query has {heads} heads, the key {others[0]} and the value {others[1]}; the "
            "last two must be equal and divide the first"
        )
    return fewer[0]


def _in_groups(x: Any, groups: int) -> Any:
    """An operand with its heads in two axes: the group, and the place in the group."""
    if len(_shape(x)) < 3:
        return x
    *batch, heads, rows, columns = ops.shape_of(as_tensor(x))
    own = (1 if heads == 1 else groups) if isinstance(heads, int) else ops.minimum(heads, groups)
    return ops.reshape(x, shape=(*batch, own, heads // own, rows, columns))
