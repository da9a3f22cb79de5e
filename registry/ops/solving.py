"""Linear systems, inverses and determinants."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import Array, real_dtype
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import TensorSpec, broadcast_shapes, may_be_equal
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.cofactors import cofactor_derivative
from tensorplay.registry.declare import Builder
from tensorplay.registry.op import Draw, Sample, sample
from tensorplay.registry.ops.conversion import conjugate
from tensorplay.registry.ops.matrices import (
    ON_ERROR,
    SAMPLE_SHAPES,
    SQUARE_SAMPLE_SHAPES,
    adjoint,
    any_in_line,
    as_row,
    broadcast_squares,
    broadcast_stacks,
    diagonal_offsets,
    matrix_op,
    matrix_places,
    matrix_samples,
    matrix_spec,
    per_matrix,
    rounding_level,
    square_spec,
    well_conditioned,
    with_nan_passing,
    with_on_error,
)
from tensorplay.registry.parameters import FLAG


def _infer_solution(a: TensorSpec, b: TensorSpec, **_: Any) -> TensorSpec:
    if not may_be_equal(square_spec(a).shape[-1], matrix_spec(b).shape[-2]):
        raise ShapeError(f"a system of shape {a.shape} cannot have a right side of shape {b.shape}")
    return TensorSpec((*broadcast_shapes(a.shape[:-2], b.shape[:-2]), *b.shape[-2:]), a.dtype)


def _system_samples(draw: Draw, **attrs: Any) -> list[Sample]:
    shapes = [((2, 3, 3), (3, 2)), ((1, 1), (2, 1, 1)), ((2, 2), (2, 0)), ((0, 2, 2), (2, 1))]
    return [sample(well_conditioned(draw, *a), draw(*b), **attrs) for a, b in shapes]


def _solve_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    """It solves with the same matrix, and not its transpose, so one factorisation serves both."""
    transposed, on_error = node.attrs["transposed"], node.attrs["on_error"]
    right = solve(node.inputs[0], grad, transposed=not transposed, on_error=on_error)
    first, second = (node.outputs[0], right) if transposed else (right, node.outputs[0])
    return [-first @ second.mT, right]


def _with_nan_pivots(function: Callable[..., Array]) -> Callable[..., Array]:
    """LAPACK may take a 0 for a pivot and pass a NaN by, and so call a matrix with NaN singular."""

    def compute(a: Array, *others: Array, **attrs: object) -> Array:
        try:
            return function(a, *others, **attrs)
        except np.linalg.LinAlgError:
            has_nan = np.isnan(a).any(axis=(-2, -1), keepdims=True)
        result = function(
            np.where(has_nan, np.eye(a.shape[-1], dtype=a.dtype), a), *others, **attrs
        )
        return np.where(has_nan, result * np.nan, result)

    return compute


def _solve(a: Array, b: Array, transposed: bool = False) -> Array:
    return np.linalg.solve(a.mT if transposed else a, b)


solve: Builder = matrix_op(
    "solve",
    operands="a b",
    attrs={"transposed": FLAG.with_default(False), "on_error": ON_ERROR},
    compute=with_on_error(_with_nan_pivots(_solve)),
    infer=_infer_solution,
    gradient=_solve_gradient,
    samples=lambda draw: [*_system_samples(draw), *_system_samples(draw, transposed=True)[:1]],
)


def _solve_triangular(a: Array, b: Array, lower: bool, unit_diagonal: bool) -> Array:
    import scipy.linalg

    a, b = broadcast_stacks(a, b)
    result = np.empty(b.shape, b.dtype)
    for place in matrix_places(result):
        result[place] = scipy.linalg.solve_triangular(
            a[place], b[place], lower=lower, unit_diagonal=unit_diagonal, check_finite=False
        )
    return result


def _triangular_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    (a, _), lower, unit = node.inputs, node.attrs["lower"], node.attrs["unit_diagonal"]
    right = solve_triangular(a.mT, grad, **{**node.attrs, "lower": not lower})
    depth = -diagonal_offsets(a) if lower else diagonal_offsets(a)
    return [ops.where(depth >= int(unit), -right @ node.outputs[0].mT, 0), right]


solve_triangular: Builder = matrix_op(
    "solve_triangular",
    operands="a b",
    attrs={"lower": FLAG, "unit_diagonal": FLAG, "on_error": ON_ERROR},
    compute=with_on_error(_solve_triangular),
    infer=_infer_solution,
    gradient=_triangular_gradient,
    samples=lambda draw: [
        *_system_samples(draw, lower=True, unit_diagonal=False),
        *_system_samples(draw, lower=False, unit_diagonal=True),
    ],
)

inv: Builder = matrix_op(
    "inv",
    attrs={"on_error": ON_ERROR},
    compute=with_on_error(_with_nan_pivots(np.linalg.inv)),
    infer=square_spec,
    gradient=lambda node, grad: [-node.outputs[0].mT @ grad @ node.outputs[0].mT],
    samples=matrix_samples(SQUARE_SAMPLE_SHAPES),
)


def _pinv_gradient(node: Node, grad: Tensor) -> list[Tensor | None]:
    """Golub and Pereyra's formula, which holds if what the cutoff drops is, and stays, 0."""
    a, p, g = node.inputs[0], node.outputs[0], conjugate(grad)
    # A size that only a run can tell is taken for the longer side.
    rows, columns = (size if isinstance(size, int) else np.inf for size in a.shape[-2:])

    def product(x: Tensor, y: Tensor, z: Tensor) -> Tensor:
        """By way of a square of the shorter side."""
        return x @ (y @ z) if rows >= columns else (x @ y) @ z

    left, right = product(adjoint(g), p, adjoint(p)), product(adjoint(p), p, adjoint(g))
    inside = product(adjoint(p), g, adjoint(p))
    total = conjugate(left - product(a, p, left) + right - product(right, p, a) - inside)
    values, cutoff = ops.svd(a)[1], ops.abs(node.inputs[1])
    precision = float(np.finfo(values.dtype).eps)
    is_dropped = values <= rounding_level(values, ulps=1 / precision) * cutoff[..., None]
    is_truncated = any_in_line(is_dropped & (values > rounding_level(values, precision**-0.5)))
    return [ops.undefined_where(is_truncated, total), None]


def _pinv(a: Array, cutoff: Array) -> Array:
    result: Array = with_nan_passing(np.linalg.pinv)(a, cutoff.real)
    # Both parts of a complex NaN are NaN, as they are after the expansion's product.
    return np.where(np.isnan(result), result * np.nan, result)


def _expand_pinv(a: Tensor, cutoff: Tensor) -> Tensor:
    u, values, vh = ops.svd(a)
    fraction = ops.real(cutoff) if cutoff.dtype.kind == "c" else cutoff
    largest = ops.max(values, axis=(values.ndim - 1,), keepdims=True, allow_empty=True)
    is_dropped = values <= largest * fraction[..., None]
    return (adjoint(vh) * as_row(ops.where(is_dropped, 0, 1 / values))) @ adjoint(u)


# The second input is the fraction of the largest singular value below which the others count as 0.
pinv: Builder = matrix_op(
    "pinv",
    operands="a cutoff",
    compute=_pinv,
    infer=lambda a, _: TensorSpec((*matrix_spec(a).shape[:-2], *a.shape[:-3:-1]), a.dtype),
    expand=_expand_pinv,
    gradient=_pinv_gradient,
    kinks="the rank is held constant; NaN if the cutoff drops a singular value that is not 0",
    samples=lambda draw: [
        sample(well_conditioned(draw, *shape), np.float32(1e-4))
        for shape in [*SAMPLE_SHAPES, (2, 4)]
    ],
)

det: Builder = matrix_op(
    "det",
    compute=np.linalg.det,
    infer=lambda a: TensorSpec(square_spec(a).shape[:-2], a.dtype),
    gradient=lambda node, grad: [per_matrix(grad) * cofactors(*node.inputs)],
    kinks="none: it is a polynomial, and every order is right at a singular matrix",
    samples=matrix_samples(SQUARE_SAMPLE_SHAPES),
)


def _cofactors_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    """A derivative of `det` is symmetric in its directions, and `grad` is one more of them."""
    a, *directions = node.inputs
    others = (directions[:i] + directions[i + 1 :] for i in range(len(directions)))
    return [cofactors(a, *kept, grad) for kept in (directions, *others)]


def _cofactors_samples(draw: Draw) -> list[Sample]:
    with_directions = [((2, 3, 3), (3, 3)), ((4, 4), (2, 4, 4), (4, 4)), ((0, 2, 2), (2, 2))]
    return [
        *matrix_samples(SQUARE_SAMPLE_SHAPES)(draw),
        *(sample(*(draw(*shape, low=-1, high=1) for shape in each)) for each in with_directions),
    ]


# `cofactors(a, *directions)` is the gradient of `det`, differentiated along each direction.
cofactors: Builder = matrix_op(
    "cofactors",
    operands="a *directions",
    compute=cofactor_derivative,
    infer=broadcast_squares,
    gradient=_cofactors_gradient,
    samples=_cofactors_samples,
)


def _infer_slogdet(a: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    batch = square_spec(a).shape[:-2]
    return TensorSpec(batch, a.dtype), TensorSpec(batch, real_dtype(a.dtype))


def _slogdet_gradient(node: Node, of_sign: Tensor, of_log: Tensor) -> list[Tensor]:
    if of_sign.dtype.kind == "c":  # The sign turns with the imaginary part of log(det).
        of_log = ops.complex(of_log, ops.imag(of_sign * node.outputs[0]))
    return [per_matrix(of_log) * inv(*node.inputs).mT]


def _slogdet(a: Array) -> tuple[Array, Array]:
    sign, logarithm = np.linalg.slogdet(a)
    # A complex sign is a product of factors whose size is 1 only to rounding.
    return sign / np.where(np.abs(sign) > 0, np.abs(sign), 1), logarithm


slogdet = matrix_op(
    "slogdet",
    compute=_slogdet,
    infer=_infer_slogdet,
    gradient=_slogdet_gradient,
    samples=matrix_samples(SQUARE_SAMPLE_SHAPES),
)
