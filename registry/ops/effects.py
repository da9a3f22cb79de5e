"""Ops that do something to a run: assign a variable, run several things, or fail."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import BOOL, Array
from tensorplay.graph.errors import (
    AnomalyError,
    ArgumentError,
    ConvergenceError,
    ConversionError,
    LoopCapacityError,
    OutOfRangeError,
    ShapeError,
    TensorPlayError,
)
from tensorplay.graph.shapes import TensorSpec, may_match
from tensorplay.registry.apply import GROUP
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, NoGradient, sample
from tensorplay.registry.parameters import TEXT

ASSIGN = "assign"
REQUIRE = "require"
ADD_TO_GRAD = "add_to_grad"
ZERO_GRAD = "zero_grad"
MAX_DETAILS = 2

ERRORS = {
    "index": OutOfRangeError,
    "value": ArgumentError,
    "conversion": ConversionError,
    "capacity": LoopCapacityError,
    "anomaly": AnomalyError,
    "convergence": ConvergenceError,
}


def _infer_assign(variable: TensorSpec, value: TensorSpec) -> TensorSpec:
    if not may_match(variable.shape, value.shape):
        raise ShapeError(
            f"a variable of shape {variable.shape} cannot take a value of shape {value.shape}; "
            "reshape or broadcast the value"
        )
    return variable


# Its output is the new value. The session commits that when the run has succeeded.
assign: Builder = built_in(
    ASSIGN,
    Kind.EFFECT,
    operands="variable value",
    compute=lambda value: value,  # The old value is not read.
    infer=_infer_assign,
    gradient=lambda node, grad: [None, grad],
)

built_in(
    GROUP,
    Kind.EFFECT,
    operands="*inputs",
    compute=lambda *inputs: np.True_,
    infer=lambda *inputs: TensorSpec((), BOOL),
    gradient=NoGradient("it has no value"),
)


def _on_accumulator(name: str, operands: str) -> Builder:
    """An op whose first input is a variable's `.grad`. A run joins them into one assignment."""
    return built_in(
        name,
        Kind.EFFECT,
        operands=operands,
        infer=lambda accumulator, *term: accumulator,
        gradient=NoGradient("it only changes a variable's .grad"),
    )


add_to_grad: Builder = _on_accumulator(ADD_TO_GRAD, "accumulator term")
zero_grad: Builder = _on_accumulator(ZERO_GRAD, "accumulator")


def failure(attrs: Mapping[str, Any], details: Iterable[int]) -> TensorPlayError:
    """The error of a `require` node with these attributes."""
    message: str = attrs["message"]
    numbers = tuple(map(int, details))
    for number in numbers:
        message = message.replace("{}", str(number), 1)
    error = ERRORS[attrs["error"]](message)
    if isinstance(error, LoopCapacityError):
        error.details = numbers
    return error


def _require(x: Array, holds: Array, *details: Array, **attrs: Any) -> Array:
    if holds.all():
        return x
    raise failure(attrs, (np.broadcast_to(item, holds.shape)[~holds].max() for item in details))


# `require(x, holds, *details)` is x, but the run fails unless `holds` is true everywhere. Each
# `{}` in the message becomes the largest value that an int64 detail has where it is false.
require: Builder = built_in(
    REQUIRE,
    Kind.EFFECT,
    operands="x holds *details",
    attrs={"error": TEXT, "message": TEXT},
    compute=_require,
    infer=lambda x, holds, *details, error, message: x,
    gradient=lambda node, grad: [grad, *[None] * (len(node.inputs) - 1)],
    samples=lambda draw: [
        sample(draw(*shape), np.ones(shape, bool), error="value", message="never")
        for shape in [(2, 3), (), (0, 3)]
    ],
)
