"""Node attributes: plain data, and sizes that only a run can tell.

An op's size attributes are tuples. An entry that is not an int is a dynamic size, and the node has
one trailing input, a scalar integer, for each of those in order. Planning evaluates these inputs
and fills in their values, so `compute` and the compiler see plain tuples.
"""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, TypeAlias

import numpy as np

from tensorplay.graph.dtypes import as_array, as_storage_dtype, frozen_copy
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import Dimension, as_integer
from tensorplay.graph.subgraphs import explicit_inputs
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.op import Op
from tensorplay.registry.table import op_of

Size: TypeAlias = int | Tensor

DIMENSION_SIZE = "dimension_size"


def frozen(value: Any) -> Any:
    """An attribute's value in a form that cannot change."""
    if type(value) is int:  # By far the commonest.
        return value
    if isinstance(value, np.generic):
        value = value.item()
    if value is None or isinstance(value, bool | int | float | complex | str | bytes):
        return value
    if isinstance(value, list | tuple):
        return tuple(map(frozen, value))
    if isinstance(value, np.dtype):
        return as_storage_dtype(value)
    if isinstance(value, np.ndarray):
        return frozen_copy(as_array(value))
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return MappingProxyType({key: frozen(item) for key, item in value.items()})
    raise ArgumentTypeError(
        f"an attribute must be plain data (numbers, text, arrays, and lists or dicts of them), "
        f"not {value!r}; pass a tensor as a positional input"
    )


def with_defaults(op: Op, count: int, attrs: dict[str, Any]) -> dict[str, Any]:
    """The attributes of a node with `count` operands: `attrs`, and the defaults of the others."""
    if not op.defaults:
        return attrs
    return attrs | {key: value for key, value in op.defaults_for(count).items() if key not in attrs}


def split_dynamic_sizes(op: Op, attrs: Mapping[str, Any]) -> tuple[dict[str, Any], list[Tensor]]:
    """`attrs` with a dimension in place of each size that is a tensor, and those tensors."""
    result = dict(attrs)
    tensors: list[Tensor] = []
    for key in op.size_attrs:
        tensors.extend(size for size in attrs[key] if isinstance(size, Tensor))
        result[key] = tuple(map(_dimension_for, attrs[key]))
    return result, tensors


def fill_dynamic_sizes(node: Node, sizes: Iterable[Any]) -> dict[str, Any]:
    """The node's attributes with `sizes`, one for each of its size inputs, filled in."""
    remaining = iter(sizes)
    result = {**node.attrs}
    for key in op_of(node).size_attrs:
        result[key] = tuple(
            size if isinstance(size, int) else next(remaining) for size in node.attrs[key]
        )
    return result


def split_inputs(node: Node) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...]]:
    """The inputs that are data, and those that are dynamic sizes. Captures are neither."""
    inputs = explicit_inputs(node) if node.subgraphs else node.inputs
    keys = op_of(node).size_attrs
    if not keys:
        return inputs, ()
    count = sum(not isinstance(size, int) for key in keys for size in node.attrs[key])
    return inputs[: len(inputs) - count], inputs[len(inputs) - count :]


def symbolic_attrs(node: Node) -> dict[str, Any]:
    """The attributes as the node's builder took them: with tensors for dynamic sizes."""
    return fill_dynamic_sizes(node, split_inputs(node)[1])


def _dimension_for(size: Any) -> Dimension:
    if not isinstance(size, Tensor):
        return as_integer(size, "a size (tp.shape gives those that are unknown)")
    if size.ndim or size.dtype.kind not in "iu":
        raise ArgumentTypeError(f"a size must be a scalar integer, not {size.spec}")
    if size.node.op == DIMENSION_SIZE:
        dimension: Dimension = size.node.inputs[0].shape[size.node.attrs["axis"]]
        return None if isinstance(dimension, int) else dimension
    return None
