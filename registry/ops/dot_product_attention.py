"""Attention and its gradients. Both are composites, for which the compiler also has kernels.

The kernels never store the scores. So that the second can compute the weights again, the first also
gives two numbers for each query: a weight is `exp(score - shift) / total`. One number would not do,
since a logarithm of the total is lost when it is added to a shift such as -1e9.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import BOOL, INT64, Array, DType
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import (
    Shape,
    TensorSpec,
    broadcast_shapes,
    common_shape,
    may_be_equal,
    may_broadcast_to,
    may_match,
    must_match,
)
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Draw, Kind, OperandType, Sample, sample
from tensorplay.registry.parameters import FLAG
from tensorplay.registry.promotion import to_real_float_type
from tensorplay.registry.request import current_request

ATTENTION = "tensorplay.attention"
ATTENTION_GRADIENTS = "tensorplay.attention_gradients"


def _unmasked(mask: Tensor) -> Tensor:
    return mask if mask.dtype == BOOL else mask != -np.inf


def allowed_pairs(
    query: Tensor, key: Tensor, mask: Tensor | None = None, *, is_causal: bool
) -> Tensor | None:
    """Whether each query may attend to each key, or None if all may."""
    allowed = None if mask is None else _unmasked(mask)
    if not is_causal:
        return allowed
    is_past = ops.iota(shape=(ops.size_of(key, -2),)) <= ops.positions_along(query, -2)
    return is_past if allowed is None else allowed & is_past


def _masked(scores: Tensor, mask: Tensor | None, allowed: Tensor | None) -> Tensor:
    if mask is not None and mask.dtype != BOOL:
        scores = scores + as_type(mask, scores.dtype)
    return scores if allowed is None else ops.where(allowed, scores, -np.inf)


def _along(reduce: Builder, x: Tensor, axis: int) -> Tensor:
    return reduce(x, axis=(x.ndim + axis,), keepdims=True)


def _one_for_each_key(value: Tensor, weights: Tensor) -> Tensor:
    """The values, checked, since a selection by the mask would stretch a single one."""
    if must_match(value.shape[-2:-1], weights.shape[-1:]):
        return value
    *batch, _, features = ops.shape_of(value)
    shape = (*batch, ops.size_of(weights, -1), features)
    return ops.ensure_shape(value, shape=shape, what="the values, one for each key,")


def _weighted_sum(
    weights: Tensor, value: Tensor, scores: Tensor, mask: Tensor | None, is_causal: bool
) -> Tensor:
    """`weights @ value`, but a value that is hidden from a query adds 0 to it, and not 0 * NaN."""
    if mask is not None:
        value = _one_for_each_key(value, weights)
        value = ops.where(_along(ops.any_, _unmasked(mask), -2).mT, value, 0)
    # Where only a run can tell this, the compiler knows it for a mask of one row, and simplifies.
    is_shared = mask is None or ops.size_of(mask, -2) == 1
    if is_shared is True and not is_causal:
        return weights @ value
    is_unsafe = ~ops.isfinite(value) if is_causal else ~ops.isfinite(value) & (is_shared ^ True)
    if is_shared is True:
        is_before = ~ops.cumulative_sum(is_unsafe, axis=value.ndim - 2)
        first = _along(ops.sum, as_type(is_before, INT64), -2)
        sees_unsafe = ops.positions_along(weights, -2) >= first
    else:
        counts = as_type(scores != -np.inf, value.dtype) @ as_type(is_unsafe, value.dtype)
        sees_unsafe = (counts > 0) & (is_causal or is_shared ^ True)
    unsafe = ops.stop_gradient(_along(ops.sum, ops.where(is_unsafe, value, 0), -2))
    return weights @ ops.where(is_unsafe, 0, value) + ops.where(sees_unsafe, unsafe, 0)


def attend(
    products: Tensor,
    value: Tensor,
    mask: Tensor | None,
    is_causal: bool,
    drop: Callable[[Tensor], Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """Attention in other ops, from the products of queries and keys; and the masked scores."""
    allowed = allowed_pairs(products, products.mT, mask, is_causal=is_causal)
    scores = _masked(products, mask, allowed)
    # Without a mask, each query attends at least to the first key.
    attends = None if mask is None or allowed is None else _along(ops.any_, allowed, -1)
    logits = scores if attends is None else ops.where(attends, scores, 0)
    weights = ops.softmax(logits, axis=logits.ndim - 1)
    result = _weighted_sum(drop(weights) if drop else weights, value, scores, mask, is_causal)
    return result if attends is None else ops.where(attends, result, 0), scores


def _expand_attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *, is_causal: bool
) -> tuple[Tensor, ...]:
    result, scores = attend(query @ key.mT, value, mask, is_causal)
    largest, _, total = ops.shifted_exponentials(scores, (scores.ndim - 1,))
    # Being whole, the shift has no derivative.
    shift, rows = ops.ceil(largest), (*ops.shape_of(result)[:-1], 1)
    total = total * ops.exp(ops.lowered(largest, shift))
    return result, ops.broadcast_to(shift, shape=rows), ops.broadcast_to(total, shape=rows)


def _finite(x: Tensor) -> Tensor:
    """For a product with hidden pairs. Pairs that are not hidden have the NaN from elsewhere."""
    return ops.where(ops.isfinite(x), x, 0)


def _all_gradients(
    grad: Tensor,
    mean_slope: Tensor,
    shift: Tensor,
    total: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *,
    is_causal: bool,
) -> tuple[Tensor, ...]:
    """The gradients of the query, the key, the value and the scores."""
    allowed = allowed_pairs(query, key, mask, is_causal=is_causal)
    products = query @ key.mT
    scores = _masked(products, mask, allowed)
    is_live = total != 0 if allowed is None else allowed & (total != 0)
    weights = ops.where(is_live, ops.exp(ops.lowered(scores, shift)) / total, 0)
    slopes = ops.where(is_live, weights * (grad @ _finite(value).mT - mean_slope), 0)
    own = slopes
    if mask is not None and not must_match(slopes.shape[-2:], products.shape[-2:]):
        # The mask may have stretched a single query or key.
        shape = (*ops.shape_of(slopes)[:-2], *ops.shape_of(products)[-2:])
        own = ops.sum_to_shape(slopes, shape=shape)
    return own @ _finite(key), own.mT @ _finite(query), weights.mT @ grad, slopes


def _gradient(
    node: Node, grad: Tensor, _: Tensor, grad_of_total: Tensor
) -> Sequence[Tensor | None]:
    (result, shift, total), request = node.outputs, current_request.get()
    # The mean of the weights' gradients, by weight. Softmax's rule subtracts it from each.
    mean_slope = _along(ops.sum, grad * result, -1)
    if request.used_outputs[2]:
        mean_slope = mean_slope - grad_of_total * total
    operands = (grad, mean_slope, shift, total, *node.inputs)
    if any(request.wanted_inputs[3:]):  # A bias's gradient is the scores', so those are stored.
        return _all_gradients(*operands, **node.attrs)
    return [*attention_gradients(*operands, **node.attrs), None][: len(node.inputs)]


def _result_shape(
    query: TensorSpec, key: TensorSpec, value: TensorSpec, *mask: TensorSpec
) -> Shape:
    operands = (query, key, value, *mask)
    if len(mask) > 1:
        raise ArgumentTypeError(f"expected at most one mask, not {len(mask)}")
    if min(x.ndim for x in operands) < 2:
        raise ShapeError("each operand needs two axes at least")
    if not may_be_equal(query.shape[-1], key.shape[-1]):
        raise ShapeError(
            f"the query has {query.shape[-1]} features and the key {key.shape[-1]}; "
            "they must have equally many"
        )
    pairs: Shape = (query.shape[-2], key.shape[-2])
    queries, keys = _stretched(pairs, mask[0].shape) if mask else pairs
    if not may_be_equal(keys, value.shape[-2]):
        raise ShapeError(f"there are {keys} keys and {value.shape[-2]} values; each key needs one")
    return (*broadcast_shapes(*(x.shape[:-2] for x in operands)), queries, value.shape[-1])


def _stretched(pairs: Shape, mask: Shape) -> Shape:
    """How many queries and keys there are, once the mask has stretched a single one."""
    try:
        return broadcast_shapes(pairs, mask[-2:])
    except ShapeError:
        raise ShapeError(
            f"a mask of shape {mask} does not broadcast to {pairs[0]} queries and {pairs[1]} keys"
        ) from None


def _infer_attention(*operands: TensorSpec, is_causal: bool) -> tuple[TensorSpec, ...]:
    shape, dtype = _result_shape(*operands), operands[0].dtype
    return TensorSpec(shape, dtype), *[TensorSpec((*shape[:-1], 1), dtype)] * 2


def _infer_gradients(*operands: TensorSpec, is_causal: bool) -> tuple[TensorSpec, ...]:
    grad, columns, inputs = operands[0], operands[1:4], operands[4:]
    shape = _result_shape(*inputs)
    if not (may_broadcast_to(shape, grad.shape) and may_match(shape[-2:], grad.shape[-2:])):
        raise ShapeError(f"a gradient of shape {grad.shape} does not fit a result of {shape}")
    *batch, _, _ = common_shape((*grad.shape[:-1], 1), *(column.shape for column in columns))
    return tuple(TensorSpec((*batch, *x.shape[-2:]), grad.dtype) for x in inputs[:3])


def _floats_and_mask(count: int) -> Callable[[Sequence[OperandType]], list[DType]]:
    """The first `count` operands get one floating type, and so does a mask that is not boolean."""

    def promote(types: Sequence[OperandType]) -> list[DType]:
        floats = to_real_float_type(types[:count])
        return [*floats, *(BOOL if kind == BOOL else floats[0] for kind in types[count:])]

    return promote


def _samples(draw: Draw) -> list[Sample]:
    def drawn(*shapes: tuple[int, ...]) -> list[Array]:
        return [draw(*shape, low=-1, high=1) for shape in shapes]

    return [
        sample(*drawn((2, 3, 4), (2, 5, 4), (2, 5, 3)), is_causal=False),
        sample(*drawn((2, 4, 2), (3, 2), (1, 3, 2), (4, 3)), is_causal=True),
        sample(*drawn((3, 2), (4, 2), (4, 1)), np.tri(3, 4, -1, dtype=bool), is_causal=False),
        sample(*drawn((0, 2), (3, 2), (3, 2)), is_causal=True),
    ]


def _gradient_samples(draw: Draw) -> list[Sample]:
    def extended(inputs: Sequence[Array], attrs: dict[str, bool]) -> Sample:
        rows = inputs[0].shape[:-1]
        columns = [draw(*rows, 1, low=1, high=2) for _ in range(3)]
        return sample(draw(*rows, inputs[2].shape[-1]), *columns, *inputs, **attrs)

    plain, biased, _, empty = _samples(draw)
    return [extended(*each) for each in (plain, biased, empty)]


attention: Callable[..., Any] = built_in(
    "attention",
    Kind.OPAQUE,
    operands="query key value *mask",
    attrs={"is_causal": FLAG},
    infer=_infer_attention,
    expand=_expand_attention,
    promote=_floats_and_mask(3),
    gradient=_gradient,
    samples=_samples,
    doc="`softmax(query @ key.mT) @ value` under a mask, with each query's shift and total.",
)
# A query whose total is 0 adds nothing. Each gradient has the whole batch's axes.
attention_gradients: Callable[..., Any] = built_in(
    "attention_gradients",
    Kind.OPAQUE,
    operands="grad mean_slope shift total query key value *mask",
    attrs={"is_causal": FLAG},
    infer=_infer_gradients,
    expand=lambda *operands, is_causal: _all_gradients(*operands, is_causal=is_causal)[:3],
    promote=_floats_and_mask(7),
    samples=_gradient_samples,
    doc="The gradients of attention's query, key and value.",
)
