"""Building the node for an op: operands become tensors, and the type rule gives the outputs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tensorplay.graph.building import current_graph
from tensorplay.graph.dtypes import (
    Array,
    DType,
    as_array,
    frozen_copy,
    is_inexact,
    rounded,
    widened,
)
from tensorplay.graph.errors import ArgumentTypeError, adopt
from tensorplay.graph.graph import append_node
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.attributes import frozen, split_dynamic_sizes, with_defaults
from tensorplay.registry.op import Op, Promotion
from tensorplay.registry.promotion import is_weak, to_common_type
from tensorplay.registry.table import find_op

CONSTANT = "constant"
GROUP = "group"


def apply_op(
    op: Op, operands: Sequence[Any], attrs: Mapping[str, Any], name: str | None = None
) -> Any:
    """The output of a new node, or a tuple of them if the type rule gives a tuple."""
    inputs = promote_operands(operands, op.promote)
    attrs, sizes = split_dynamic_sizes(op, attrs)
    attrs = {key: frozen(value) for key, value in attrs.items()}
    attrs = with_defaults(op, len(inputs), attrs)
    inferred = infer_outputs(op, [tensor.spec for tensor in inputs], attrs)
    specs = inferred if isinstance(inferred, tuple) else (inferred,)
    node = append_node(
        current_graph(), op.name, inputs + sizes, specs, attrs, name=name, declaration=op
    )
    return node.outputs if isinstance(inferred, tuple) else node.outputs[0]


def infer_outputs(
    op: Op, specs: Sequence[TensorSpec], attrs: Mapping[str, Any]
) -> TensorSpec | tuple[TensorSpec, ...]:
    """What the op's type rule gives, checked."""
    try:
        inferred = op.infer(*specs, **attrs)
    except Exception as error:
        adopted = adopt(error, f"the type rule of {op.name!r} failed")
        raise adopted from (error.__cause__ if adopted is error else error)
    if isinstance(inferred, TensorSpec):
        return inferred
    is_sequence = isinstance(inferred, tuple | list) and len(inferred) > 0
    if is_sequence and all(isinstance(spec, TensorSpec) for spec in inferred):
        return tuple(inferred)
    raise ArgumentTypeError(
        f"the type rule of {op.name!r} must return a tp.TensorSpec or a tuple of them, "
        f"not {inferred!r}"
    )


def promote_operands(operands: Sequence[Any], rule: Promotion = to_common_type) -> list[Tensor]:
    """The operands as tensors of the types that `rule` gives."""
    if not operands:
        return []
    values = [operand if is_weak(operand) else as_tensor(operand) for operand in operands]
    dtypes = rule([type(value) if is_weak(value) else value.dtype for value in values])
    return [as_type(value, dtype) for value, dtype in zip(values, dtypes, strict=True)]


def as_tensor(value: Any) -> Tensor:
    """A tensor itself; a list that holds tensors stacked; anything else as a constant."""
    if isinstance(value, Tensor):
        if value.node.op == GROUP:
            raise ArgumentTypeError(f"{value.name!r} only runs things and has no value; fetch it")
        return value
    if holds_tensors(value):
        stacked: Tensor = Tensor._functions.stack(value)
        return stacked
    return constant_node(as_array(value))


def as_widened(value: object) -> Tensor:
    """`as_tensor`, for a function that computes in its argument's type: never a 16-bit float."""
    tensor = as_tensor(value)
    return as_type(tensor, widened(tensor.dtype))


def as_type(value: Any, dtype: DType) -> Tensor:
    """A tensor or a Python number as a tensor of `dtype`."""
    if isinstance(value, Tensor):
        if value.dtype == dtype:
            return value
        converted: Tensor = apply_op(find_op("cast"), [value], {"dtype": dtype})
        return converted
    if dtype.kind == "b" or (is_inexact(dtype) and not isinstance(value, int)):
        # As in NumPy, 1e300 beside a float32 is infinity.
        return constant_node(rounded(np.asarray(value), dtype))
    return constant_node(as_array(value, dtype))


def constant_node(array: Array, name: str | None = None) -> Tensor:
    """A new constant that holds a copy of `array`."""
    spec = TensorSpec(array.shape, array.dtype)
    attrs = {"value": frozen_copy(array)}
    return append_node(current_graph(), CONSTANT, (), [spec], attrs, name=name).outputs[0]


def holds_tensors(value: object) -> bool:
    """Whether `value` is a tensor, or nested lists with one in them."""
    if isinstance(value, list | tuple):
        return any(map(holds_tensors, value))
    return isinstance(value, Tensor)
