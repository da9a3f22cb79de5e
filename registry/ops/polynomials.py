"""A polynomial with fixed coefficients, of which most special functions are made.

Its derivative is another, so it stays one node at every order, however many terms it has.
"""

from collections.abc import Sequence
from typing import TypeVar

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, sample
from tensorplay.registry.ops.elementwise import samples_of
from tensorplay.registry.parameters import Attribute
from tensorplay.registry.promotion import to_real_float_type

_Values = TypeVar("_Values", Tensor, Array)

_COEFFICIENTS = Attribute(
    "a tuple of at least one float",
    lambda value: isinstance(value, tuple) and {type(each) for each in value} == {float},
)


def _horner(x: _Values, result: _Values, coefficients: Sequence[float]) -> _Values:
    for coefficient in reversed(coefficients):
        result = result * x + coefficient
    return result


def _gradient(node: Node, grad: Tensor) -> list[Tensor | None]:
    slopes = tuple(power * c for power, c in enumerate(node.attrs["coefficients"]))[1:]
    return [grad * polynomial(*node.inputs, coefficients=slopes) if slopes else None]


polynomial: Builder = built_in(
    "polynomial",
    Kind.ELEMENTWISE,
    attrs={"coefficients": _COEFFICIENTS},
    compute=lambda x, coefficients: _horner(
        x, np.full_like(x, coefficients[-1]), coefficients[:-1]
    ),
    infer=lambda x, coefficients: x,
    expand=lambda x, coefficients: _horner(
        x, ops.filled_like(x, coefficients[-1]), coefficients[:-1]
    ),
    promote=to_real_float_type,
    gradient=_gradient,
    samples=lambda draw: [
        sample(x, coefficients=(1.0, -0.5, 2.0, 0.25)) for (x,), _ in samples_of(1)(draw)
    ],
    doc="The polynomial in x with these coefficients, the constant first.",
)
