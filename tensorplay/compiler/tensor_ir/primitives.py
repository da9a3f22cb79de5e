"""One real primitive of the registry as values."""

from collections.abc import Mapping, Sequence
from typing import Any

from tensorplay.compiler.frontend.symbols import Space, nominal_count
from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.few_rows import product_of_few_rows
from tensorplay.compiler.tensor_ir.simplify import matmul_as_sum
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import CONTRACTIONS, REDUCTIONS
from tensorplay.graph.dtypes import DType
from tensorplay.registry import ops

# Below this many multiply-adds, packing tiles costs more than it saves.
_SMALL_PRODUCT = 512


def lower_primitive(
    emit: Emitter,
    op: str,
    inputs: Sequence[Value],
    shape: Space,
    dtype: DType,
    attrs: Mapping[str, Any],
) -> Value:
    """The value of `op(*inputs, **attrs)`, which has the given shape and type."""
    if op in REDUCTIONS:
        return emit.reduce(op, inputs[0], attrs["axis"], shape)
    if op == "sum_to_shape":
        return emit.reduce("sum", inputs[0], ops.broadcast_axes(inputs[0].shape, shape), shape)
    if op in CONTRACTIONS and (product := product_of_few_rows(emit, inputs[0], inputs[1], shape)):
        return product
    if op in CONTRACTIONS and not is_worth_tiling(*inputs):
        return matmul_as_sum(emit, inputs[0], inputs[1], shape)
    own = {key: item for key, item in attrs.items() if key not in ("shape", "length", "dtype")}
    return emit.make(op, inputs, shape, dtype, **own)


def is_worth_tiling(a: Value, b: Value) -> bool:
    """Whether `a @ b` is computed in tiles, and not as a plain sum."""
    extents = (*a.shape[-2:], b.shape[-1])
    return a.dtype.kind == "f" and 1 not in extents and nominal_count(extents) > _SMALL_PRODUCT
