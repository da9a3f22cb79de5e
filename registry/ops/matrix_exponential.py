"""The matrix exponential, by scaling, Taylor's series and squaring.

As in Al-Mohy and Higham's algorithm, the scale comes from the norms of powers, which may be far
below the powers of the norm, and a triangular matrix has its diagonal computed directly. Both keep
the squarings from losing digits.
"""

import math
from collections.abc import Sequence

import numpy as np

from tensorplay.graph.dtypes import INT64, Array
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.declare import Builder
from tensorplay.registry.op import sample
from tensorplay.registry.ops.matrices import (
    SQUARE_SAMPLE_SHAPES,
    diagonal_offsets,
    matrix_op,
    square_spec,
    with_nan_passing,
)
from tensorplay.registry.views import build_scan, trace_step

# The series is a polynomial in the `_BLOCK`th power, whose coefficients are sums of lower powers.
_BLOCK, _TERMS = 4, 20
# Up to this norm, the terms that are left out are below the rounding of a float64.
_LARGEST_NORM = 1.25


def _expm(a: Array) -> Array:
    import scipy.linalg

    return scipy.linalg.expm(a) if a.size else a


def _expand(a: Tensor) -> Tensor:
    # The inverse is never computed. Its type rule refuses a matrix that proves not to be square.
    a = ops.reshape(a, shape=ops.shape_of(ops.inv(a)))
    is_finite = _everywhere(ops.isfinite(a))
    halvings = ops.where(is_finite, _halvings(ops.abs(a)), 0)
    scaled = a * 0.5**halvings
    return ops.where(is_finite, _squared(_series(scaled), scaled, halvings), np.nan)


def _everywhere(truths: Tensor) -> Tensor:
    return ops.all_(truths, axis=(truths.ndim - 2, truths.ndim - 1), keepdims=True)


def _halvings(sizes: Tensor) -> Tensor:
    """How often to halve each matrix. The column sums of a power give those of the next."""
    rows, columns = sizes.ndim - 2, sizes.ndim - 1
    sums = [ops.sum(sizes, axis=(rows,), keepdims=True)]
    for _ in range(4):
        sums.append(sums[-1] @ sizes)

    def log_root(power: int) -> Tensor:
        norm = ops.max(sums[power - 1], axis=(columns,), keepdims=True, allow_empty=True)
        return ops.log2(ops.maximum(norm, 0)) / power

    # Every power from the twelfth on is a product of fourth and fifth ones. Those may overflow.
    plain, sharp = log_root(1), ops.maximum(log_root(4), log_root(5))
    needed = ops.ceil(ops.where(sharp < plain, sharp, plain) - math.log2(_LARGEST_NORM))
    return ops.minimum(ops.maximum(needed, 0), -np.finfo(sizes.dtype).minexp)


def _series(a: Tensor) -> Tensor:
    """Paterson and Stockmeyer's scheme, which takes seven products."""
    powers = [as_type(diagonal_offsets(a) == 0, a.dtype), a]
    while len(powers) <= _BLOCK:
        powers.append(powers[-1] @ a)
    total = powers[_BLOCK] * (1 / math.factorial(_TERMS))
    for lowest in reversed(range(0, _TERMS, _BLOCK)):
        for k in reversed(range(_BLOCK)):
            total += powers[k] * (1 / math.factorial(lowest + k))
        total = total @ powers[_BLOCK] if lowest else total
    return total


def _squared(start: Tensor, scaled: Tensor, halvings: Tensor) -> Tensor:
    """Each matrix of `start`, squared as often as it was halved."""
    offsets, is_zero = diagonal_offsets(scaled), scaled == 0
    is_triangular = _everywhere(is_zero | (offsets <= 0)) | _everywhere(is_zero | (offsets >= 0))
    diagonal = ops.sum(ops.where(offsets == 0, scaled, 0), axis=(scaled.ndim - 1,), keepdims=True)

    def step(carries: Sequence[Tensor], _: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        power, exponents, done = carries
        square = ops.where(is_triangular & (offsets == 0), ops.exp(2 * exponents), power @ power)
        return [ops.where(done < halvings, square, power), 2 * exponents, done + 1], []

    most = ops.max(halvings, axis=tuple(range(start.ndim)), keepdims=False, allow_empty=True)
    initial = [start, diagonal, as_tensor(halvings.dtype.type(0))]
    limit, trips = -np.finfo(halvings.dtype).minexp, ops.cast(ops.maximum(most, 0), dtype=INT64)
    return build_scan(trace_step(step, initial), initial, [], limit, bound=trips).carries[0].output


def _gradient(node: Node, grad: Tensor) -> list[Tensor]:
    """The upper right block of `expm([[A', G], [0, A']])` is the derivative at A' along G."""
    a, rows, columns = node.inputs[0].mT, grad.ndim - 2, grad.ndim - 1
    # A large G would make the exponential square more often than A needs, and lose digits.
    largest = ops.max(ops.abs(grad), axis=(rows, columns), keepdims=True, allow_empty=True)
    scale = ops.stop_gradient(ops.where(largest > 0, largest, 1))
    upper = ops.concat(a, grad / scale, axis=columns)
    lower = ops.concat(ops.filled_like(a, 0), a, axis=columns)
    whole, size = expm(ops.concat(upper, lower, axis=rows)), ops.size_of(a, -1)
    return [scale * ops.slice_along(ops.slice_along(whole, rows, 0, size), columns, size, size)]


expm: Builder = matrix_op(
    "expm",
    compute=with_nan_passing(_expm),
    infer=square_spec,
    expand=_expand,
    gradient=_gradient,
    samples=lambda draw: [sample(draw(*shape, low=0, high=1)) for shape in SQUARE_SAMPLE_SHAPES],
)
