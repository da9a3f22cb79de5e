"""Nodes of 16-bit floats, whose arithmetic is float32.

Each result has the type that the standard gives it. But a node that computes reads its operands as
they were before that rounding, so a chain of such nodes rounds only once.
"""

from collections.abc import Sequence
from typing import TypeAlias

from tensorplay.graph.dtypes import is_half
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.definitions import Schema
from tensorplay.onnx.operation import TensorList
from tensorplay.registry.apply import as_type, as_widened

Values: TypeAlias = Sequence[Tensor | TensorList | None]

# The ops whose converters get 16-bit floats as they are, since they move elements or read a type.
_UNWIDENED = {
    *("Concat", "Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape"),
    *("Slice", "Split", "Squeeze", "TensorScatter", "Tile", "Transpose", "Unsqueeze"),
    *("If", "Loop", "Scan", "SequenceConstruct", "SequenceInsert", "SplitToSequence"),
    *("Cast", "CastLike", "DequantizeLinear", "QuantizeLinear", "Shape", "Size"),
    *("Bernoulli", "EyeLike", "RandomNormalLike", "RandomUniformLike"),
}


class Roundings:
    """The results that one load has rounded."""

    def __init__(self) -> None:
        # The float32 tensor that each comes from.
        self.unrounded: dict[Tensor, Tensor] = {}

    def operands(self, schema: Schema, inputs: Values) -> Values:
        """The inputs as the op's converter gets them."""
        if schema.name in _UNWIDENED:
            return inputs
        return [
            as_widened(self.unrounded.get(x, x)) if isinstance(x, Tensor) else x for x in inputs
        ]

    def results(self, schema: Schema, inputs: Values, outputs: Values) -> Values:
        """The outputs, each in the 16-bit type that the standard makes it share with an input."""
        halves = {
            parameter: x.dtype
            for position, x in enumerate(inputs)
            if isinstance(x, Tensor) and is_half(x.dtype)
            if (parameter := _type_parameter(schema.inputs, position))
        }
        results = list(outputs)
        for position, y in enumerate(outputs if halves else ()):
            dtype = halves.get(_type_parameter(schema.outputs, position))
            if isinstance(y, Tensor) and dtype is not None and dtype != y.dtype:
                results[position] = rounded = as_type(y, dtype)
                self.unrounded[rounded] = y
        return results


def _type_parameter(formals: Sequence[Schema], position: int) -> str:
    """Such as "T"; or "" for the values of a loop, which may each have a type of their own."""
    formal = formals[min(position, len(formals) - 1)]
    return str(formal.type_str) if formal.is_homogeneous else ""
