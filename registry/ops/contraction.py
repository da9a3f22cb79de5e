"""The batched matrix product."""

import numpy as np

from tensorplay.graph.dtypes import FLOAT32, Array
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import TensorSpec, broadcast_shapes, may_be_equal
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, sample
from tensorplay.registry.promotion import to_common_type

# BLAS adds longer sums than this with less care than a kernel, which a reference must not.
_LONG_SUM = 256


def _infer(a: TensorSpec, b: TensorSpec) -> TensorSpec:
    if min(a.ndim, b.ndim) < 2:
        raise ShapeError("both operands must have an axis to contract; scale with `*`")
    if not may_be_equal(a.shape[-1], b.shape[-2]):
        raise ShapeError(
            f"cannot multiply {a.shape} by {b.shape}: the first has {a.shape[-1]} columns and the "
            f"second {b.shape[-2]} rows; transpose or reshape one so that they are equal"
        )
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    return TensorSpec((*batch, a.shape[-2], b.shape[-1]), a.dtype)


def _matmul(a: Array, b: Array) -> Array:
    result: Array = np.matmul(a, b)
    if a.dtype.kind == "c" and np.isnan(result).any():
        # BLAS scales a complex product by 1 + 0j, which makes NaN of an infinite one.
        result.real = a.real @ b.real - a.imag @ b.imag
        result.imag = a.real @ b.imag + a.imag @ b.real
    if a.dtype == FLOAT32 and a.shape[-1] > _LONG_SUM:
        exact = np.matmul(a, b, dtype="float64").astype(FLOAT32)
        return np.where(np.isfinite(result), exact, result)
    return result


def _as_matrix(x: Tensor) -> Tensor:
    *leading, columns = ops.shape_of(x)
    return ops.reshape(x, shape=(ops.product(leading), columns))


def _gradient(node: Node, grad: Tensor) -> list[Tensor]:
    a, b = node.inputs
    if a.ndim > b.ndim == 2:
        # One product over all rows, rather than a matrix for each batch and then their sum.
        return [grad @ b.mT, _as_matrix(a).mT @ _as_matrix(grad)]
    return [grad @ b.mT, a.mT @ grad]


matmul: Builder = built_in(
    "matmul",
    Kind.CONTRACTION,
    operands="a b",
    compute=_matmul,
    infer=_infer,
    promote=to_common_type,
    gradient=_gradient,
    samples=lambda draw: [
        sample(draw(7, 5), draw(5, 19)),
        sample(draw(2, 1, 3, 4), draw(3, 4, 2)),
        sample(draw(2, 3, 4), draw(4, 5)),
        sample(draw(1, 4), draw(4, 1)),
        sample(draw(0, 3), draw(3, 2)),
        sample(draw(2, 0), draw(0, 3)),
    ],
)
