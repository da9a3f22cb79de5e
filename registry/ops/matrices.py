"""What the linear-algebra families share. They act on the last two axes."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.shapes import (
    Dimension,
    TensorSpec,
    broadcast_shapes,
    common_shape,
    may_be_equal,
)
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import built_in
from tensorplay.registry.op import Draw, GradientRule, Kind, Sample, sample
from tensorplay.registry.parameters import Attribute
from tensorplay.registry.promotion import to_linear_algebra_type

# What a matrix that is singular, or not positive definite, does to the run.
ON_ERROR = Attribute(
    "'raise' or 'nan'", lambda value: isinstance(value, str) and value in ("raise", "nan")
).with_default("raise")


def matrix_op(name: str, operands: str = "a", **fields: Any) -> Callable[..., Any]:
    """Declare an op on floating-point matrices. The host runs one with no kernel or expansion."""
    fields = {"promote": to_linear_algebra_type, "on_host": "expand" not in fields, **fields}
    return built_in(name, Kind.MATRIX, operands=operands, **fields)


def matrix_spec(a: TensorSpec) -> TensorSpec:
    """`a`, if it is a stack of matrices."""
    if a.ndim < 2:
        raise MatrixShapeError(f"expected a matrix, or a stack of them, not shape {a.shape}")
    return a


def square_spec(a: TensorSpec, **_: object) -> TensorSpec:
    """`a`, if it is a stack of square matrices."""
    *batch, rows, columns = matrix_spec(a).shape
    if not may_be_equal(rows, columns):
        raise MatrixShapeError(f"expected square matrices, not shape {a.shape}")
    return TensorSpec((*batch, *common_shape((rows,), (columns,)) * 2), a.dtype)


def broadcast_squares(a: TensorSpec, *directions: TensorSpec) -> TensorSpec:
    """The common spec of a stack of square matrices, and of directions in which they change."""
    specs = [square_spec(x) for x in (a, *directions)]
    if not all(may_be_equal(x.shape[-1], specs[0].shape[-1]) for x in specs):
        raise ShapeError(f"each direction must be a matrix of the size of shape {a.shape}")
    sides = functools.reduce(common_shape, (x.shape[-2:] for x in specs))
    return TensorSpec((*broadcast_shapes(*(x.shape[:-2] for x in specs)), *sides), a.dtype)


class MatrixShapeError(ShapeError, np.linalg.LinAlgError):
    """A shape that NumPy refuses with a LinAlgError."""


def smaller_side(a: TensorSpec) -> Dimension:
    """The smaller of a matrix's two dimensions."""
    rows, columns = matrix_spec(a).shape[-2:]
    if isinstance(rows, int) and isinstance(columns, int):
        return min(rows, columns)
    return rows if rows == columns else None


def broadcast_stacks(*stacks: Array) -> list[Array]:
    """Stacks of matrices, each with the batch that they broadcast to."""
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in stacks))
    return [np.broadcast_to(x, batch + x.shape[-2:]) for x in stacks]


def matrix_places(stack: Array) -> Iterator[tuple[int, ...]]:
    """The index of each matrix in a stack. Empty matrices are skipped, as LAPACK refuses them."""
    return np.ndindex(stack.shape[:-2] if stack.size else (0,))


def with_nan_passing(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, but NaN for a matrix that is not finite, on which LAPACK may fail or hang."""

    def compute(a: Array, *others: Array, **attrs: Any) -> Any:
        is_finite = np.asarray(np.isfinite(a).all(axis=(-2, -1)))
        if is_finite.all():
            return function(a, *others, **attrs)
        stand_in = np.where(is_finite[..., None, None], a, np.eye(*a.shape[-2:], dtype=a.dtype))
        result = function(stand_in, *others, **attrs)
        parts = [np.array(part) for part in (result if isinstance(result, tuple) else [result])]
        for part in parts:
            part[~is_finite] = np.nan
        return tuple(parts) if isinstance(result, tuple) else parts[0]

    return compute


def with_on_error(function: Callable[..., Array]) -> Callable[..., Array]:
    """`function` with the attribute `on_error`. Its result has the shape of its last operand."""

    def compute(*operands: Array, on_error: str = "raise", **attrs: object) -> Array:
        try:
            return function(*operands, **attrs)
        except np.linalg.LinAlgError:
            if on_error == "raise":
                raise
        stacks = broadcast_stacks(*operands)
        result = np.full_like(stacks[-1], np.nan, order="C") * np.nan  # In both parts.
        for place in matrix_places(result):
            with contextlib.suppress(np.linalg.LinAlgError):
                result[place] = function(*(x[place] for x in stacks), **attrs)
        return result

    return compute


def conjugated_rule(formula: Callable[..., Tensor]) -> GradientRule:
    """The rule for an op of one input, from a formula for its true gradient, dL/dRe + i dL/dIm."""
    return lambda node, *grads: [ops.conjugate(formula(node, *map(ops.conjugate, grads)))]


def adjoint(x: Tensor) -> Tensor:
    """The conjugate transpose."""
    return ops.conjugate(x).mT


def hermitian_part(x: Tensor) -> Tensor:
    """The mean of a matrix and its adjoint."""
    return x / 2 + adjoint(x) / 2


def minus_adjoint(x: Tensor) -> Tensor:
    """Twice the skew-Hermitian part of a matrix."""
    return x - adjoint(x)


def diagonal_offsets(x: Tensor) -> Tensor:
    """Column less row, for each element of a matrix: 0 on the diagonal, and positive above it."""
    return ops.positions_along(x, -1) - ops.positions_along(x, -2)


def as_row(x: Tensor) -> Tensor:
    """Vectors as matrices of one row."""
    *batch, size = ops.shape_of(x)
    return ops.reshape(x, shape=(*batch, 1, size))


def per_matrix(x: Tensor) -> Tensor:
    """Scalars, one for each matrix, shaped to broadcast against those."""
    return ops.reshape(x, shape=(*ops.shape_of(x), 1, 1))


def rounding_level(values: Tensor, ulps: float) -> Tensor:
    """What a factorisation's rounding can amount to, beside the largest of each line of values."""
    largest = ops.max(ops.abs(values), axis=(values.ndim - 1,), keepdims=True, allow_empty=True)
    return largest * (ulps * float(np.finfo(values.dtype).eps))


def any_in_line(truths: Tensor) -> Tensor:
    """Whether each line has a true element, shaped to broadcast against one matrix for each."""
    return per_matrix(ops.any_(truths, axis=(truths.ndim - 1,), keepdims=False))


def well_conditioned(draw: Draw, *shape: int) -> Array:
    """Sample matrices with distinct singular values, and positive definite if they are square."""
    noise, diagonal = draw(*shape, low=-0.4, high=0.4), np.eye(shape[-2], shape[-1])
    return noise + (diagonal * np.arange(2, 2 + 2 * shape[-1], 2)).astype(np.result_type(noise, 1))


def matrix_samples(shapes: Sequence[tuple[int, ...]]) -> Callable[[Draw], list[Sample]]:
    """Samples for an op of one matrix."""
    return lambda draw: [sample(well_conditioned(draw, *shape)) for shape in shapes]


SQUARE_SAMPLE_SHAPES = [(2, 3, 3), (1, 1), (0, 2, 2), (0, 0)]
SAMPLE_SHAPES = [(2, 4, 3), (3, 3), (1, 1), (0, 3, 2)]
