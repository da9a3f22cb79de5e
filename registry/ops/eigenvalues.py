"""The eigenvalues and eigenvectors of a general matrix."""

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.ops.conversion import conjugate
from tensorplay.registry.ops.factorisations import are_tied, over_gaps
from tensorplay.registry.ops.matrices import (
    SQUARE_SAMPLE_SHAPES,
    adjoint,
    as_row,
    conjugated_rule,
    diagonal_offsets,
    matrix_op,
    matrix_samples,
    square_spec,
    with_nan_passing,
)
from tensorplay.registry.request import current_request


def _infer_eig(a: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    shape, dtype = square_spec(a).shape, np.result_type(a.dtype, 1j)
    return TensorSpec(shape[:-1], dtype), TensorSpec(shape, dtype)


def _eig(a: Array) -> tuple[Array, ...]:
    return tuple(part.astype(np.result_type(a.dtype, 1j), copy=False) for part in np.linalg.eig(a))


def _column_sums(x: Tensor) -> Tensor:
    return ops.sum(x, axis=(x.ndim - 2,), keepdims=True)


def _before_scaling(v: Tensor, grad: Tensor) -> Tensor:
    """The gradient for vectors that are yet to be scaled: to length 1, their largest entry real."""
    along, sizes = _column_sums(conjugate(grad) * v), ops.abs(ops.real(v))
    rows, places = (v.ndim - 2,), ops.positions_along(v, -2)
    is_largest = sizes == ops.max(sizes, axis=rows, keepdims=True, allow_empty=True)
    last = ops.max(ops.where(is_largest, places, 0), axis=rows, keepdims=True, allow_empty=True)
    is_real_entry = places == last
    turning = ops.imag(along) / _column_sums(ops.where(is_real_entry, ops.real(v), 0))
    return grad - v * ops.real(along) + ops.where(is_real_entry, 1j * turning, 0)


def _is_defective(values: Tensor, inverse: Tensor) -> Tensor:
    """A row that says of each value whether it repeats, and lacks a vector of its own."""
    is_tied = are_tied(values) & (diagonal_offsets(inverse) != 0)
    repeats = ops.any_(is_tied, axis=(values.ndim - 2,), keepdims=True)
    # The size of a row of the inverse is its value's condition number.
    return repeats & (_column_sums(ops.abs(inverse).mT) > np.finfo(values.dtype).eps ** -0.5)


def _eig_gradient(node: Node, of_values: Tensor, of_vectors: Tensor) -> Tensor:
    values, v, weights = as_row(node.outputs[0]), node.outputs[1], as_row(of_values)
    inverse = ops.inv(v, on_error="nan")
    left = adjoint(inverse)
    total = left * ops.undefined_where(_is_defective(values, inverse) & (weights != 0), weights)
    # Repeated eigenvalues make the vectors' term 0/0, so it is left out unless they are used.
    if current_request.get().used_outputs[1]:
        mixing = adjoint(v) @ _before_scaling(v, of_vectors)
        total += left @ over_gaps(mixing, conjugate(values), [of_vectors, weights])
    total = total @ adjoint(v)
    return total if node.inputs[0].dtype.kind == "c" else ops.real(total)


eig = matrix_op(
    "eig",
    compute=with_nan_passing(_eig),
    infer=_infer_eig,
    gradient=conjugated_rule(_eig_gradient),
    kinks=(
        "where values repeat, theirs is along the vectors found, or NaN if those are too few; "
        "and their vectors' is NaN"
    ),
    samples=matrix_samples(SQUARE_SAMPLE_SHAPES),
)
