"""Cholesky, QR, and the eigenvalue and singular value decompositions.

None is holomorphic. Each formula is written for the true gradient, dL/dRe + i dL/dIm, and
`conjugated_rule` fits it to the sweep.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import Array, real_dtype
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import TensorSpec, must_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder
from tensorplay.registry.op import NoGradient
from tensorplay.registry.ops.matrices import (
    ON_ERROR,
    SAMPLE_SHAPES,
    SQUARE_SAMPLE_SHAPES,
    adjoint,
    as_row,
    conjugated_rule,
    diagonal_offsets,
    hermitian_part,
    matrix_op,
    matrix_samples,
    matrix_spec,
    minus_adjoint,
    rounding_level,
    smaller_side,
    square_spec,
    with_nan_passing,
    with_on_error,
)
from tensorplay.registry.request import current_request

_REPEATED = "where values repeat, theirs is along the vectors found, and their vectors' is NaN"
# Halving once leaves two fifths of the work of Cholesky's gradient, and twice a quarter.
_SMALLEST_HALVED, _MOST_HALVINGS = 160, 2


def _of_hermitian_part(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    """Reading both triangles alike makes the gradient symmetric, and true of every element."""
    return with_nan_passing(lambda a: function(a / 2 + np.conj(a).mT / 2))


def _triangle_with_half_diagonal(x: Tensor, depth: Tensor) -> Tensor:
    return ops.where(depth > 0, x, ops.where(depth == 0, x / 2, 0))


def _divided_on_the_right(x: Tensor, triangle: Tensor, lower: bool) -> Tensor:
    """`x @ inv(triangle)`."""
    return ops.solve_triangular(triangle.mT, x.mT, lower=not lower, unit_diagonal=False).mT


def _cholesky_gradient(node: Node, grad: Tensor) -> Tensor:
    return _through_factor(node.outputs[0], grad, _MOST_HALVINGS)


def _through_factor(factor: Tensor, grad: Tensor, halvings: int) -> Tensor:
    side = factor.shape[-1]
    if halvings and isinstance(side, int) and side >= _SMALLEST_HALVED:
        return _through_blocks(factor, grad, side // 2, halvings - 1)
    offsets = diagonal_offsets(factor)
    inner = _triangle_with_half_diagonal(
        adjoint(factor) @ ops.where(offsets > 0, 0, grad), -offsets
    )
    inner = ops.solve_triangular(adjoint(factor), inner, lower=False, unit_diagonal=False)
    return hermitian_part(_divided_on_the_right(inner, factor, lower=True))


def _through_blocks(factor: Tensor, grad: Tensor, half: int, halvings: int) -> Tensor:
    """Back through the steps of a factorisation in 2 x 2 blocks, which skips most of the zeros."""
    head, tail, last = slice(half), slice(half, None), factor.ndim - 1
    corner, below = factor[..., head, head], factor[..., tail, head]
    of_rest = _through_factor(factor[..., tail, tail], grad[..., tail, tail], halvings)
    of_below = _divided_on_the_right(grad[..., tail, head] / 2 - of_rest @ below, corner, True)
    of_factor = grad[..., head, head] - 2 * (adjoint(of_below) @ below)
    top = ops.concat(_through_factor(corner, of_factor, halvings), adjoint(of_below), axis=last)
    return ops.concat(top, ops.concat(of_below, of_rest, axis=last), axis=last - 1)


cholesky: Builder = matrix_op(
    "cholesky",
    attrs={"on_error": ON_ERROR},
    compute=with_on_error(_of_hermitian_part(np.linalg.cholesky)),
    infer=square_spec,
    gradient=conjugated_rule(_cholesky_gradient),
    samples=matrix_samples(SQUARE_SAMPLE_SHAPES),
)


def _infer_qr(a: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    *batch, _, columns = matrix_spec(a).shape
    if smaller_side(a) not in (None, columns):
        raise ShapeError(f"expected no more columns than rows, not shape {a.shape}")
    return a, TensorSpec((*batch, columns, columns), a.dtype)


def _qr_gradient(node: Node, of_q: Tensor, of_r: Tensor) -> Tensor:
    q, r = node.outputs
    offsets = diagonal_offsets(r)
    upper = ops.where(offsets < 0, 0, of_r) @ adjoint(r) - adjoint(q) @ of_q
    inner = 2 * hermitian_part(_triangle_with_half_diagonal(upper, offsets))
    return _divided_on_the_right(q @ inner + of_q, adjoint(r), lower=True)


# Of a matrix that is square or tall.
qr = matrix_op(
    "qr",
    compute=np.linalg.qr,
    infer=_infer_qr,
    gradient=conjugated_rule(_qr_gradient),
    samples=matrix_samples(SAMPLE_SHAPES),
)

# A unitary matrix whose first columns span those of its input.
complete_basis: Builder = matrix_op(
    "complete_basis",
    compute=lambda a: np.linalg.qr(a, mode="complete").Q,
    infer=lambda a: TensorSpec((*matrix_spec(a).shape[:-1], a.shape[-2]), a.dtype),
    gradient=NoGradient("the basis that it chooses is arbitrary"),
    samples=matrix_samples(SAMPLE_SHAPES),
)


def are_tied(values: Tensor) -> Tensor:
    """For each pair from a row of values, whether they differ only by rounding."""
    return ops.abs(values - values.mT) <= rounding_level(values, ulps=16)


def over_gaps(x: Tensor, values: Tensor, grads: Sequence[Tensor]) -> Tensor:
    """`x[i, j] / (values[j] - values[i])` off the diagonal, where `values` is a row.

    The vectors of tied values have no derivative, so the result is NaN, unless no column of
    `grads` asks anything of either.
    """
    gaps, rows = values - values.mT, (values.ndim - 2,)
    asks = [ops.any_(grad != 0, axis=rows, keepdims=True) for grad in grads]
    is_asked = functools.reduce(operator.or_, asks)
    is_tied = are_tied(values)
    is_absent = (diagonal_offsets(x) == 0) | (is_tied & ~is_asked & ~is_asked.mT)
    return ops.where(is_absent, 0, x / ops.undefined_where(is_tied, gaps))


def _infer_eigh(a: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    a = square_spec(a)
    return TensorSpec(a.shape[:-1], real_dtype(a.dtype)), a


def _eigh_gradient(node: Node, of_values: Tensor, of_vectors: Tensor) -> Tensor:
    values, v = as_row(node.outputs[0]), node.outputs[1]
    left = v * as_row(of_values)
    # Repeated eigenvalues make the vectors' term 0/0, so it is left out unless they are used.
    if current_request.get().used_outputs[1]:
        turning = minus_adjoint(adjoint(v) @ of_vectors) / 2
        left += v @ over_gaps(turning, values, [of_vectors, as_row(of_values)])
    return left @ adjoint(v)


eigh = matrix_op(
    "eigh",
    compute=_of_hermitian_part(np.linalg.eigh),
    infer=_infer_eigh,
    gradient=conjugated_rule(_eigh_gradient),
    kinks=_REPEATED,
    samples=matrix_samples(SQUARE_SAMPLE_SHAPES),
)


def _infer_svd(a: TensorSpec) -> tuple[TensorSpec, ...]:
    (*batch, rows, columns), rank = matrix_spec(a).shape, smaller_side(a)
    return (
        TensorSpec((*batch, rows, rank), a.dtype),
        TensorSpec((*batch, rank), real_dtype(a.dtype)),
        TensorSpec((*batch, rank, columns), a.dtype),
    )


def _svd_gradient(node: Node, of_u: Tensor, of_s: Tensor, of_vh: Tensor) -> Tensor:
    u, s, vh = node.outputs[0], as_row(node.outputs[1]), node.outputs[2]
    total = (u * as_row(of_s)) @ vh
    uses_u, _, uses_v = current_request.get().used_outputs
    if not (uses_u or uses_v):
        return total
    within_u, within_v = adjoint(u) @ of_u, vh @ adjoint(of_vh)
    turning = (minus_adjoint(within_u) * s + s.mT * minus_adjoint(within_v)) / (s + s.mT)
    core = over_gaps(turning, s, [of_u, as_row(of_s), of_vh.mT])
    if u.dtype.kind == "c":
        core += ops.where(diagonal_offsets(core) == 0, minus_adjoint(within_u) / (2 * s), 0)
    total += u @ core @ vh
    # What leaves the span of the vectors. A square factor spans everything.
    if uses_u and not must_match(u.shape[-2:-1], u.shape[-1:]):
        total += ((of_u - u @ within_u) / s) @ vh
    if uses_v and not must_match(vh.shape[-2:-1], vh.shape[-1:]):
        total += (u / s) @ (of_vh - adjoint(within_v) @ vh)
    return total


svd = matrix_op(
    "svd",
    compute=with_nan_passing(lambda a: np.linalg.svd(a, full_matrices=False)),
    infer=_infer_svd,
    gradient=conjugated_rule(_svd_gradient),
    kinks=_REPEATED,
    samples=matrix_samples([*SAMPLE_SHAPES, (2, 4)]),
)
