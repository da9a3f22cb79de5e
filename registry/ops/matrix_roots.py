"""Square roots of matrices, and the polar decomposition.

Differentiating `x @ x = a` gives the Sylvester equation `x @ dx + dx @ x = da`, and differentiating
that gives another. Its solution divides by sums of eigenvalues and never by their gaps, so every
order is right where they repeat.
"""

import warnings
from collections.abc import Callable

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import TensorSpec, broadcast_shapes, may_match, must_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type
from tensorplay.registry.declare import Builder
from tensorplay.registry.op import Draw, Sample, sample
from tensorplay.registry.ops.matrices import (
    SAMPLE_SHAPES,
    SQUARE_SAMPLE_SHAPES,
    adjoint,
    as_row,
    conjugated_rule,
    diagonal_offsets,
    hermitian_part,
    matrix_op,
    matrix_places,
    matrix_samples,
    matrix_spec,
    minus_adjoint,
    rounding_level,
    smaller_side,
    square_spec,
    well_conditioned,
    with_nan_passing,
)

# An eigenvalue within this many units in the last place of the largest one may be a rounded 0.
_ULPS = 16
_AT_SINGULAR = "NaN or huge at a singular matrix. Repeated values do no harm"


def _infer_sylvester(x: TensorSpec, c: TensorSpec) -> TensorSpec:
    if not may_match(square_spec(x).shape[-2:], square_spec(c).shape[-2:]):
        raise ShapeError(f"an equation of shape {x.shape} cannot have a right side of {c.shape}")
    return TensorSpec((*broadcast_shapes(x.shape[:-2], c.shape[:-2]), *c.shape[-2:]), x.dtype)


def _sylvester(x: Array, c: Array) -> Array:
    """Bartels and Stewart's method. Right sides that share a matrix share its Schur form."""
    import scipy.linalg

    dtype = np.promote_types(x.dtype, np.float64)
    triangles, bases = np.full(x.shape, np.nan, dtype), np.full(x.shape, np.nan, dtype)
    for place in matrix_places(x):
        if np.isfinite(x[place]).all():
            triangles[place], bases[place] = scipy.linalg.schur(x[place].astype(dtype))
    work = np.conj(bases).mT @ c @ bases
    triangles = np.broadcast_to(triangles, work.shape)
    trsyl = scipy.linalg.get_lapack_funcs("trsyl", dtype=dtype)
    for place in matrix_places(work):
        solution, scale, is_singular = trsyl(triangles[place], triangles[place], work[place])
        work[place] = np.nan if is_singular else solution / scale
    return (bases @ work @ np.conj(bases).mT).astype(x.dtype)


def _sylvester_terms(solver: Callable[..., Tensor], node: Node, grad: Tensor) -> list[Tensor]:
    right, solution = solver(node.inputs[0].mT, grad), node.outputs[0]
    return [-(right @ solution.mT + solution.mT @ right), right]


def _sylvester_samples(draw: Draw) -> list[Sample]:
    shapes = [((2, 3, 3), (3, 3)), ((1, 1), (2, 1, 1)), ((0, 2, 2), (2, 2))]
    return [sample(well_conditioned(draw, *x), draw(*c)) for x, c in shapes]


# The y for which `x @ y + y @ x` is c, or NaN if there is not just one.
sylvester: Builder = matrix_op(
    "sylvester",
    operands="x c",
    compute=_sylvester,
    infer=_infer_sylvester,
    gradient=lambda node, grad: _sylvester_terms(sylvester, node, grad),
    samples=_sylvester_samples,
)


def _expand_hermitian_sylvester(x: Tensor, c: Tensor) -> Tensor:
    values, v = ops.eigh(x)
    row = as_row(values)
    is_singular = ops.abs(row + row.mT) <= rounding_level(row, ulps=1)
    return v @ (adjoint(v) @ c @ v / ops.undefined_where(is_singular, row + row.mT)) @ adjoint(v)


def _hermitian_sylvester_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    of_matrix, right = _sylvester_terms(hermitian_sylvester, node, grad)
    return [hermitian_part(of_matrix), right]


# `sylvester` for the Hermitian part of x.
hermitian_sylvester: Builder = matrix_op(
    "hermitian_sylvester",
    operands="x c",
    expand=_expand_hermitian_sylvester,
    infer=_infer_sylvester,
    gradient=_hermitian_sylvester_gradient,
    samples=_sylvester_samples,
)


def _sqrtm(a: Array) -> Array:
    wide, epsilon = a.astype(np.promote_types(a.dtype, np.float64)), float(np.finfo(a.dtype).eps)
    roots, is_hermitian = np.empty_like(wide), np.asarray((a == np.conj(a).mT).all(axis=(-2, -1)))
    roots[is_hermitian] = _hermitian_roots(wide[is_hermitian], epsilon)
    roots[~is_hermitian] = _general_roots(wide[~is_hermitian], epsilon)
    return roots.astype(a.dtype)


def _hermitian_roots(a: Array, epsilon: float) -> Array:
    """Eigenvectors are quicker than the Schur form, and do not mind a repeated 0."""
    values, v = np.linalg.eigh(a)
    level = _ULPS * epsilon * np.abs(values).max(axis=-1, keepdims=True, initial=0)
    values = np.where(values < -level, values, values.clip(0)).astype(a.dtype)
    with np.errstate(invalid="ignore"):  # A real matrix with a negative value gives NaN.
        return np.asarray(v * np.sqrt(values)[..., None, :] @ np.conj(v).mT)


def _general_roots(a: Array, epsilon: float) -> Array:
    import scipy.linalg

    def size(x: Array) -> Array:
        return np.asarray(np.abs(x).max(axis=(-2, -1), keepdims=True, initial=0))

    with warnings.catch_warnings(action="ignore"):  # SciPy warns of a singular matrix.
        roots = np.array([scipy.linalg.sqrtm(matrix) for matrix in a]).reshape(a.shape)
        # Where there is no root, SciPy may give huge numbers whose square is not the matrix.
        exists = size(roots @ roots - a) <= (_ULPS * epsilon) ** 0.5 * size(a)
        if a.dtype.kind == "f":
            # The real part's square misses the matrix by this. The bound is generous, since the
            # eigenvalues 0 of a matrix that is not Hermitian may be very sensitive to rounding.
            exists &= size(roots.imag @ roots.imag) <= epsilon ** (2 / 3) * size(a)
            roots = roots.real
    return np.where(exists, roots, np.nan)


sqrtm: Builder = matrix_op(
    "sqrtm",
    compute=with_nan_passing(_sqrtm),
    infer=square_spec,
    gradient=lambda node, grad: [sylvester(node.outputs[0].mT, grad)],
    kinks=_AT_SINGULAR,
    samples=matrix_samples(SQUARE_SAMPLE_SHAPES),
)


def _expand_hermitian_sqrtm(a: Tensor) -> Tensor:
    values, v = ops.eigh(a)
    is_rounded_zero = (values < 0) & (values >= -rounding_level(values, _ULPS))
    return (v * as_row(ops.sqrt(ops.where(is_rounded_zero, 0, values)))) @ adjoint(v)


# The square root of the Hermitian part, or NaN unless that is positive semidefinite.
hermitian_sqrtm: Builder = matrix_op(
    "hermitian_sqrtm",
    expand=_expand_hermitian_sqrtm,
    infer=square_spec,
    gradient=lambda node, grad: [hermitian_part(hermitian_sylvester(node.outputs[0].mT, grad))],
    kinks=_AT_SINGULAR,
    samples=matrix_samples(SQUARE_SAMPLE_SHAPES),
)


def _expand_polar_factor(a: Tensor) -> Tensor:
    u, _, vh = ops.svd(a)
    return u @ vh


def _polar_gradient(node: Node, grad: Tensor) -> Tensor:
    """With `a = u @ p`: u turns by the solution of a Sylvester equation, and its spans tilt."""
    (a,), (u,) = node.inputs, node.outputs
    p, within = hermitian_part(adjoint(u) @ a), adjoint(u) @ grad
    beyond, tilts = grad - u @ within, []
    is_square = must_match(a.shape[-2:-1], a.shape[-1:])
    if not is_square and smaller_side(a.spec) in (None, a.shape[-2]):
        # If a is wide, p is 0 outside the span of its rows. Any other value there will do.
        outside = as_type(diagonal_offsets(p) == 0, p.dtype) - adjoint(u) @ u
        scale = ops.max(ops.abs(p), axis=(p.ndim - 2, p.ndim - 1), keepdims=True, allow_empty=True)
        p += ops.stop_gradient(scale) * outside
        tilts.append(u @ ops.solve(p, within @ outside, on_error="nan"))
        within -= within @ outside
    if not is_square:
        tilts.append(ops.solve(p, beyond.mT, transposed=True, on_error="nan").mT)
    return sum(tilts, u @ hermitian_sylvester(p, minus_adjoint(within)))


# The nearest matrix whose columns, or if it is wide its rows, are orthonormal.
polar_factor: Builder = matrix_op(
    "polar_factor",
    expand=_expand_polar_factor,
    infer=matrix_spec,
    gradient=conjugated_rule(_polar_gradient),
    kinks=_AT_SINGULAR,
    samples=matrix_samples([*SAMPLE_SHAPES, (2, 4)]),
)
