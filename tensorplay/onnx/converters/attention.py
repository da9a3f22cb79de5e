"""Attention, as the op that stores no scores. Its other uses follow the standard's definition."""

from types import NotImplementedType

import numpy as np

from tensorplay import arrays, nn
from tensorplay.graph.dtypes import BOOL
from tensorplay.graph.shapes import may_be_equal, must_match
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import converts
from tensorplay.onnx.types import CODES
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type


@converts("Attention")
def _attention(
    node: Operation,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None = None,
    *caches: Tensor | None,
) -> Tensor | NotImplementedType:
    inputs, attrs, is_packed = [query, key, value], node.attrs, query.ndim == 3
    heads = [
        x.shape[1] if x.ndim == 4 else attrs.get(f"{side}_num_heads")
        for x, side in zip(inputs, ("q", "kv", "kv"), strict=True)
    ]
    is_plain = (
        node.output_count == 1
        and all(cache is None for cache in caches)
        and query.ndim == key.ndim == value.ndim in (3, 4)
        and all(isinstance(count, int) and count > 0 for count in heads)
        and not attrs.get("softcap")
        and attrs.get("softmax_precision", CODES[query.dtype]) == CODES[query.dtype]
        and attrs.get("left_window_size", -1) == attrs.get("right_window_size", -1) == -1
        and (mask is None or _is_whole(mask, key))
    )
    if not is_plain:
        return NotImplemented
    if is_packed:
        query = _by_head(query, attrs["q_num_heads"])
        key, value = (_by_head(x, attrs["kv_num_heads"]) for x in (key, value))
    if mask is not None and node.opset > 23:
        mask = _padded(mask, key)
    result = nn.scaled_dot_product_attention(
        query, key, value, mask, is_causal=bool(attrs["is_causal"]), scale=attrs.get("scale")
    )
    if is_packed:
        batch, count, length, features = ops.shape_of(result)
        result = ops.reshape(result.swapaxes(1, 2), shape=(batch, length, count * features))
    return as_type(result, query.dtype)


def _is_whole(mask: Tensor, key: Tensor) -> bool:
    """Whether the mask is boolean or a bias, and may have a column for each key."""
    is_typed = mask.dtype in (BOOL, key.dtype)
    return is_typed and mask.ndim > 0 and may_be_equal(mask.shape[-1], key.shape[-2])


def _padded(mask: Tensor, key: Tensor) -> Tensor:
    """A mask that turns out to be short hides the keys beyond it."""
    if must_match(mask.shape[-1:], key.shape[-2:-1]):
        return mask
    widths = [*[(0, 0)] * (mask.ndim - 1), (0, ops.size_of(key, -2) - ops.size_of(mask, -1))]
    return arrays.pad(mask, widths, constant_values=False if mask.dtype == BOOL else -np.inf)


def _by_head(x: Tensor, heads: int) -> Tensor:
    batch, length, features = ops.shape_of(x)
    return ops.reshape(x, shape=(batch, length, heads, features // heads)).swapaxes(1, 2)
