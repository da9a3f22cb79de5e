"""Gaussian elimination with partial pivoting: the LU factors, and banded systems."""

import numpy as np

from tensorplay.graph.dtypes import INT64, Array
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import TensorSpec, broadcast_shapes, may_be_equal
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Draw, Kind, NoGradient, Sample, sample
from tensorplay.registry.ops.matrices import (
    ON_ERROR,
    SQUARE_SAMPLE_SHAPES,
    broadcast_stacks,
    diagonal_offsets,
    matrix_op,
    matrix_places,
    matrix_spec,
    square_spec,
    well_conditioned,
    with_on_error,
)
from tensorplay.registry.parameters import COUNT, FLAG

_PIVOT = np.dtype("int32")


def _pivot_order(pivots: Array, inverse: bool) -> Array:
    side = pivots.shape[-1]
    order = np.broadcast_to(np.arange(side), pivots.shape).copy()
    for j in range(side):
        other = np.clip(pivots[..., j : j + 1], 0, side - 1)
        own = order[..., j : j + 1].copy()
        order[..., j : j + 1] = np.take_along_axis(order, other, -1)
        np.put_along_axis(order, other, own, -1)
    return np.argsort(order) if inverse else order


def _infer_pivot_order(pivots: TensorSpec, inverse: bool) -> TensorSpec:
    if pivots.dtype.kind != "i" or not pivots.ndim:
        raise ArgumentTypeError(f"pivots must be signed integers along an axis, not {pivots}")
    return TensorSpec(pivots.shape, INT64)


# The permutation that comes of exchanging row j with row `pivots[j]`, for each j in turn.
pivot_order: Builder = built_in(
    "pivot_order",
    Kind.MATRIX,
    operands="pivots",
    attrs={"inverse": FLAG},
    compute=_pivot_order,
    infer=_infer_pivot_order,
    on_host=True,
    gradient=NoGradient("it works on integers"),
    samples=lambda draw: [
        sample(np.array(pivots, _PIVOT), inverse=inverse)
        for pivots in ([[2, 3, 3, 3], [1, 1, 0, 9]], [0], [])
        for inverse in (False, True)
    ],
)


def with_rows_exchanged(x: Tensor, pivots: Tensor, inverse: bool = False) -> Tensor:
    """Each matrix after the exchanges of its pivots, or before them. The batches broadcast."""
    batch = ops.shape_of(x)[:-2]
    places = [ops.iota(shape=(size, *[1] * (len(batch) - i))) for i, size in enumerate(batch)]
    return ops.gather(x, *places, pivot_order(pivots, inverse=inverse))


def _infer_lu_factor(a: TensorSpec) -> tuple[TensorSpec, TensorSpec]:
    a = square_spec(a)
    return a, TensorSpec(a.shape[:-1], _PIVOT)


def _lu_factor(a: Array) -> tuple[Array, Array]:
    import scipy.linalg

    wide = a.astype(np.promote_types(a.dtype, np.float64))
    getrf = scipy.linalg.get_lapack_funcs("getrf", dtype=wide.dtype)
    factors, pivots = np.empty(a.shape, a.dtype), np.empty(a.shape[:-1], _PIVOT)
    for place in matrix_places(a):
        factors[place], pivots[place], _ = getrf(wide[place])
    return factors, pivots


def _lu_gradient(node: Node, grad: Tensor, _: None) -> list[Tensor]:
    factors, pivots = node.outputs
    offsets = diagonal_offsets(factors)
    below, above = ops.where(offsets < 0, grad, 0), ops.where(offsets < 0, 0, grad)
    strictly_lower, upper = ops.where(offsets < 0, factors, 0), ops.where(offsets < 0, 0, factors)
    inner = ops.where(offsets < 0, below + strictly_lower.mT @ below, above @ upper.mT)
    inner = ops.solve_triangular(factors.mT, inner, lower=False, unit_diagonal=True)
    inner = ops.solve_triangular(
        factors, inner.mT, lower=False, unit_diagonal=False, on_error="nan"
    )
    return [with_rows_exchanged(inner.mT, pivots, inverse=True)]


# U with L below its diagonal, and the pivots, as LAPACK's getrf gives them but counted from 0.
lu_factor = matrix_op(
    "lu_factor",
    compute=_lu_factor,
    infer=_infer_lu_factor,
    gradient=_lu_gradient,
    kinks="the pivots are held constant; NaN for a singular matrix",
    samples=lambda draw: [
        sample(np.roll(well_conditioned(draw, *shape), 1, -2)) for shape in SQUARE_SAMPLE_SHAPES
    ],
)


def _infer_banded(
    bands: TensorSpec, b: TensorSpec, lower: int, upper: int, **_: object
) -> TensorSpec:
    *batch, count, side = matrix_spec(bands).shape
    if not may_be_equal(count, lower + upper + 1):
        raise ShapeError(
            f"{lower} diagonals below the main one and {upper} above it take "
            f"{lower + upper + 1} rows, not shape {bands.shape}"
        )
    if not may_be_equal(side, matrix_spec(b).shape[-2]):
        raise ShapeError(f"a system of side {side} cannot have a right side of shape {b.shape}")
    return TensorSpec((*broadcast_shapes(tuple(batch), b.shape[:-2]), *b.shape[-2:]), bands.dtype)


def _solve_banded(bands: Array, b: Array, lower: int, upper: int, transposed: bool) -> Array:
    import scipy.linalg

    gbtrf, gbtrs = scipy.linalg.get_lapack_funcs(("gbtrf", "gbtrs"), dtype=b.dtype)
    # Exchanging rows fills further diagonals above the matrix's own.
    padded = np.pad(bands, [*[(0, 0)] * (bands.ndim - 2), (lower, 0), (0, 0)])
    padded, b = broadcast_stacks(padded, b)
    result = np.empty(b.shape, b.dtype)
    for place in matrix_places(result):
        factors, pivots, status = gbtrf(padded[place], lower, upper)
        if not status:
            result[place], _ = gbtrs(factors, lower, upper, b[place], pivots, trans=int(transposed))
        elif _has_nan_in_bands(padded[place][lower:], upper):
            result[place] = b[place] * np.nan  # LAPACK may take a 0 for a pivot, and pass a NaN by.
        else:
            raise np.linalg.LinAlgError("singular matrix")
    return result


def _has_nan_in_bands(bands: Array, upper: int) -> bool:
    """The corners are no part of the matrix."""
    diagonals, columns = np.nonzero(np.isnan(bands))
    rows = columns + diagonals - upper
    return bool(np.any((rows >= 0) & (rows < bands.shape[1])))


def _band_of_product(first: Tensor, second: Tensor, lower: int, upper: int) -> Tensor:
    """The diagonals of `first @ second.mT`, without forming it."""
    (*batch, side, width), rows = ops.shape_of(first), first.ndim - 2
    padded = ops.pad_along(first, rows, upper, side + lower + upper)[..., None, :]
    shape = (*batch, side + lower + upper, lower + upper + 1, width)
    windows = ops.skew_slice(
        ops.broadcast_to(padded, shape=shape), axis=rows, step=1, dilation=1, length=(side,)
    )
    return ops.sum(windows * second[..., None, :], axis=(rows + 2,), keepdims=False).mT


def _banded_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    """It solves with the same bands, so one factorisation serves both."""
    attrs, solution = node.attrs, node.outputs[0]
    right = solve_banded(node.inputs[0], grad, **{**attrs, "transposed": not attrs["transposed"]})
    first, second = (solution, right) if attrs["transposed"] else (right, solution)
    return [-_band_of_product(first, second, attrs["lower"], attrs["upper"]), right]


def _banded_samples(draw: Draw) -> list[Sample]:
    def system(batch: tuple[int, ...], lower: int, upper: int, *shape: int, **more: bool) -> Sample:
        bands = draw(*batch, lower + upper + 1, shape[-2], low=-0.4, high=0.4)
        is_main = np.arange(lower + upper + 1)[:, None] == upper
        bands = bands + (3 * is_main).astype(np.result_type(bands, 1))
        return sample(bands, draw(*shape), lower=lower, upper=upper, **more)

    return [
        system((2,), 1, 2, 5, 2),
        system((), 2, 1, 2, 4, 3, transposed=True),
        system((), 1, 1, 1, 1),
        system((0,), 0, 0, 2, 1),
    ]


# Element (i, j) of the matrix is `bands[upper + i - j, j]`. The corners that leaves are not read.
solve_banded: Builder = matrix_op(
    "solve_banded",
    operands="bands b",
    attrs={
        "lower": COUNT,
        "upper": COUNT,
        "transposed": FLAG.with_default(False),
        "on_error": ON_ERROR,
    },
    compute=with_on_error(_solve_banded),
    infer=_infer_banded,
    gradient=_banded_gradient,
    samples=_banded_samples,
)
