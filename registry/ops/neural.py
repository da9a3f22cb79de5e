"""Activations and losses. All are composites, most with a rule stabler than their expansion's."""

from collections.abc import Sequence

import numpy as np

from tensorplay.graph.dtypes import DType
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.descriptions import ANY_TYPE, REAL_TO_FLOAT, Unary
from tensorplay.registry.op import Draw, Kind, OperandType, Sample, sample
from tensorplay.registry.ops.elementwise import rule, samples_of
from tensorplay.registry.parameters import COUNT, FLOAT
from tensorplay.registry.promotion import to_real_float_type

relu: Unary = built_in(
    "relu",
    Kind.ELEMENTWISE,
    expand=lambda x: ops.maximum(x, 0),
    # In terms of the output, which the next layer's gradient keeps anyway.
    gradient=rule(lambda g, x, y: ops.where(y <= 0, 0, g)),
    samples=samples_of(1),
    kinks="slope 0 at 0",
    doc="`maximum(x, 0)`.",
    types=ANY_TYPE._replace(operands="Real numbers"),
)


def _expand_sigmoid(x: Tensor) -> Tensor:
    small = ops.exp(-ops.abs(x))
    return ops.where(x < 0, small, 1) / (1 + small)


sigmoid: Unary = built_in(
    "sigmoid",
    Kind.ELEMENTWISE,
    expand=_expand_sigmoid,
    promote=to_real_float_type,
    # `1 - y` would be 0 for a large x, long before the derivative underflows.
    gradient=rule(lambda g, x, y: g * (y * sigmoid(-x))),
    samples=samples_of(1),
    doc="`1 / (1 + exp(-x))`, without overflow.",
    types=REAL_TO_FLOAT,
)


def _silu_gradient(g: Tensor, x: Tensor, _: Tensor) -> Tensor:
    """It computes the sigmoid again. Sharing the forward one would store three more arrays."""
    x = ops.barrier(x)
    return g * (sigmoid(x) * (1 + ops.where(ops.isinf(x), 0, x) * sigmoid(-x)))


silu: Builder = built_in(
    "silu",
    Kind.ELEMENTWISE,
    expand=lambda x: x * _expand_sigmoid(x),
    promote=to_real_float_type,
    gradient=rule(_silu_gradient),
    samples=samples_of(1),
    doc="`x * sigmoid(x)`.",
)


def _expand_softmax(x: Tensor, axis: int) -> Tensor:
    _, exponentials, total = ops.shifted_exponentials(x, (axis,))
    return exponentials / total


def _expand_log_softmax(x: Tensor, axis: int) -> Tensor:
    shift, exponentials, total = ops.shifted_exponentials(x, (axis,))
    # A total below 2 is one term of 1 and the others, whose digits it may have lost. Their own sum
    # shares the total's loop.
    others = ops.sum(exponentials - (x == shift), axis=(axis,), keepdims=True)
    logarithm = ops.where((total >= 1) & (total < 2), ops.log1p(others), ops.log(total))
    return ops.lowered(x, shift) - logarithm


def _summed(node: Node, x: Tensor) -> Tensor:
    return ops.sum(x, axis=(node.attrs["axis"],), keepdims=True)


def _axis_samples(draw: Draw) -> list[Sample]:
    cases = [((3, 19), 1), ((3, 4), 0), ((1,), 0), ((0, 3), 1), ((0, 3), 0)]
    return [sample(draw(*shape), axis=axis) for shape, axis in cases]


softmax: Builder = built_in(
    "softmax",
    Kind.LINEWISE,
    attrs={"axis": COUNT},
    expand=_expand_softmax,
    promote=to_real_float_type,
    gradient=lambda node, g: [node.outputs[0] * (g - _summed(node, g * node.outputs[0]))],
    samples=_axis_samples,
)
log_softmax: Builder = built_in(
    "log_softmax",
    Kind.LINEWISE,
    attrs={"axis": COUNT},
    expand=_expand_log_softmax,
    promote=to_real_float_type,
    gradient=lambda node, g: [g - softmax(*node.inputs, **node.attrs) * _summed(node, g)],
    samples=_axis_samples,
)


def _averaged(x: Tensor, axis: int) -> Tensor:
    return ops.mean(x, axis=(axis,), keepdims=True)


def _centred(x: Tensor, axis: int, eps: float) -> tuple[Tensor, Tensor]:
    """x less its mean, and one over its deviation."""
    centred = x - _averaged(x, axis)
    return centred, 1 / ops.sqrt(_averaged(centred * centred, axis) + eps)


def _standardize_gradient(node: Node, g: Tensor) -> list[Tensor]:
    y, axis = node.outputs[0], node.attrs["axis"]
    _, scale = _centred(node.inputs[0], **node.attrs)
    return [(g - _averaged(g, axis) - y * _averaged(g * y, axis)) * scale]


standardize: Builder = built_in(
    "standardize",
    Kind.LINEWISE,
    attrs={"axis": COUNT, "eps": FLOAT},
    expand=lambda x, axis, eps: ops.multiply(*_centred(x, axis, eps)),
    promote=to_real_float_type,
    gradient=_standardize_gradient,
    samples=lambda draw: [sample(x, **attrs, eps=0.125) for (x,), attrs in _axis_samples(draw)],
)

MOVING_AVERAGE = "moving_average"
# It is x. An optimiser's step for a loss that depends on it moves the variable towards the value.
moving_average: Builder = built_in(
    MOVING_AVERAGE,
    Kind.OPAQUE,
    operands="x variable value rate",
    infer=lambda x, variable, value, rate: x,
    expand=lambda x, variable, value, rate: x,
    samples=lambda draw: [sample(draw(2, 3), draw(3), draw(3), draw())],
)


def _checked_labels(logits: Tensor, labels: Tensor) -> Tensor:
    if not logits.ndim:
        raise ShapeError("the logits need a last axis, with a score for each class")
    *rows, classes = ops.shape_of(logits)
    labels = ops.ensure_shape(labels, shape=rows, what="the labels, one class number for each row,")
    return ops.check_indices(labels, classes, what="label", wrap=False)


def at_labels(x: Tensor, labels: Tensor) -> Tensor:
    """Of each row along the last axis, the element at its label."""
    labels = _checked_labels(x, labels)
    return ops.gather(
        x, *(ops.positions_along(labels, axis) for axis in range(labels.ndim)), labels
    )


def _expand_cross_entropy(logits: Tensor, labels: Tensor) -> Tensor:
    chosen = at_labels(log_softmax(logits, axis=logits.ndim - 1) if logits.ndim else logits, labels)
    return -ops.mean(chosen, axis=tuple(range(labels.ndim)), keepdims=False)


def _cross_entropy_gradient(node: Node, grad: Tensor) -> list[Tensor | None]:
    logits, labels = node.inputs
    column = ops.reshape(_checked_labels(logits, labels), shape=(*ops.shape_of(logits)[:-1], 1))
    error = softmax(logits, axis=labels.ndim) - (column == ops.positions_along(logits, -1))
    return [error * (grad / ops.count_along(logits, tuple(range(labels.ndim)))), None]


def _logits_and_labels(types: Sequence[OperandType]) -> list[DType]:
    return [*to_real_float_type(types[:1]), *map(np.dtype, types[1:])]


cross_entropy: Builder = built_in(
    "cross_entropy",
    Kind.OPAQUE,
    operands="logits labels",
    expand=_expand_cross_entropy,
    promote=_logits_and_labels,
    gradient=_cross_entropy_gradient,
    samples=lambda draw: [
        sample(draw(3, 19), np.array([18, 0, 4])),
        sample(draw(2, 2, 3), np.array([[0, 2], [1, 1]], "uint8")),
        sample(draw(3), np.array(1)),
    ],
)
