"""Running sums and products along one axis."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import TensorSpec, as_axis, common_shape
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Draw, GradientRule, Kind, Sample, sample
from tensorplay.registry.ops.elementwise import operands_of
from tensorplay.registry.parameters import COUNT
from tensorplay.registry.promotion import to_common_type


def shifted(x: Tensor, axis: int, fill: int) -> Tensor:
    """`x` moved one place along an axis: `fill` enters at the front, and the last one drops."""
    size = ops.size_of(x, axis)
    moved = ops.slice_along(ops.pad_along(x, axis, 1, size + 1), axis, 0, size)
    return ops.where(ops.positions_along(x, axis) == 0, fill, moved) if fill else moved


def _infer(*inputs: TensorSpec, axis: int) -> TensorSpec:
    as_axis(axis, inputs[0].ndim)
    return TensorSpec(common_shape(*(spec.shape for spec in inputs)), inputs[0].dtype)


def _declare(name: str, compute: Callable[..., Any], gradient: GradientRule, arity: int) -> Builder:
    def samples(draw: Draw) -> list[Sample]:
        cases = [((3, 19), 0), ((2, 5), 1), ((1,), 0), ((0, 3), 0)]
        return [sample(*(draw(*shape) for _ in range(arity)), axis=axis) for shape, axis in cases]

    return built_in(
        name,
        Kind.CUMULATIVE,
        operands=operands_of(arity),
        attrs={"axis": COUNT},
        compute=compute,
        infer=_infer,
        promote=to_common_type,
        gradient=gradient,
        samples=samples,
    )


def _reversed(x: Tensor, axis: int) -> Tensor:
    return ops.flip(x, axis=(axis,))


def _sum_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    axis = node.attrs["axis"]
    return [_reversed(cumulative_sum(_reversed(grad, axis), axis=axis), axis)]


def _carried_back(node: Node, grad: Tensor) -> Tensor:
    """The whole gradient of each y[i], where y[i + 1] has the term `inputs[0][i + 1] * y[i]`."""
    axis = node.attrs["axis"]
    factors = shifted(_reversed(node.inputs[0], axis), axis, fill=0)
    return _reversed(linear_recurrence(factors, _reversed(grad, axis), axis=axis), axis)


def _prod_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    return [_carried_back(node, grad) * shifted(node.outputs[0], node.attrs["axis"], fill=1)]


def _recurrence_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    total = _carried_back(node, grad)
    return [total * shifted(node.outputs[0], node.attrs["axis"], fill=0), total]


def _linear_recurrence(a: Array, b: Array, axis: int) -> Array:
    result = b.copy()
    factors, rows = np.moveaxis(a, axis, 0), np.moveaxis(result, axis, 0)
    for row in range(1, len(rows)):
        rows[row] += factors[row] * rows[row - 1]
    return result


cumulative_sum: Builder = _declare(
    "cumulative_sum", lambda x, axis: np.cumsum(x, axis, x.dtype), _sum_gradient, arity=1
)
cumulative_prod: Builder = _declare(
    "cumulative_prod", lambda x, axis: np.cumprod(x, axis, x.dtype), _prod_gradient, arity=1
)
# y[0] = b[0], and y[i] = a[i] * y[i - 1] + b[i]. With it, products differentiate without dividing.
linear_recurrence: Builder = _declare(
    "linear_recurrence", _linear_recurrence, _recurrence_gradient, arity=2
)
