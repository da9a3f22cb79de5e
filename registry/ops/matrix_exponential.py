"""The matrix exponential, by scaling, Taylor's series and squaring.

As in Al-Mohy and Higham's algorithm, the scale comes from the norms of powers, which may be far
below the powers of the norm, and a triangular matrix has its diagonal computed directly. Both keep
the squarings from losing digits. Every device uses this, the reference too: where the eigenvalues
are positive, SciPy's Padé quotient can be a thousand roundings from the exact result.
"""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from tensorplay.graph.dtypes import INT64
from tensorplay.graph.node import Node
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.declare import Builder
from tensorplay.registry.op import sample
from tensorplay.registry.ops.matrices import (
    SQUARE_SAMPLE_SHAPES,
    broadcast_squares,
    diagonal_offsets,
    matrix_op,
    square_spec,
)
from tensorplay.registry.views import build_scan, trace_step

# A matrix, and perhaps its derivative along some direction.
Jet: TypeAlias = Sequence[Tensor]

# The series is a polynomial in the `_BLOCK`th power, whose coefficients are sums of lower powers.
_BLOCK, _TERMS = 4, 20
# Up to this norm, the terms that are left out are below the rounding of a float64.
_LARGEST_NORM = 1.25


def _expand(a: Tensor, *directions: Tensor) -> Tensor:
    """The exponential; or with a direction, its derivative along that."""
    is_finite = _everywhere(ops.isfinite(a))
    halvings = ops.where(is_finite, _halvings(ops.abs(a)), 0)
    scaled = [x * 0.5**halvings for x in (a, *directions)]
    return ops.where(is_finite, _squared(_series(scaled), scaled[0], halvings)[-1], np.nan)


def _product(a: Jet, b: Jet) -> list[Tensor]:
    return [a[0] @ b[0], *(a[0] @ db + da @ b[0] for da, db in zip(a[1:], b[1:], strict=True))]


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


def _series(a: Jet) -> Jet:
    """Paterson and Stockmeyer's scheme, which takes seven products."""
    powers = [[as_type(diagonal_offsets(a[0]) == 0, a[0].dtype)], a]
    while len(powers) <= _BLOCK:
        powers.append(_product(powers[-1], a))
    total = [part * (1 / math.factorial(_TERMS)) for part in powers[_BLOCK]]
    for lowest in reversed(range(0, _TERMS, _BLOCK)):
        for k in reversed(range(_BLOCK)):
            for position, part in enumerate(powers[k]):
                total[position] += part * (1 / math.factorial(lowest + k))
        total = _product(total, powers[_BLOCK]) if lowest else total
    return total


def _squared(start: Jet, scaled: Tensor, halvings: Tensor) -> Jet:
    """Each matrix of `start`, squared as often as it was halved."""
    offsets, is_zero = diagonal_offsets(scaled), scaled == 0
    is_lower, is_upper = (_everywhere(is_zero | half) for half in (offsets <= 0, offsets >= 0))
    # Outside its triangle the result is 0, even if the inside overflows.
    is_known = (is_lower & (offsets >= 0)) | (is_upper & (offsets <= 0))
    diagonal = ops.sum(ops.where(offsets == 0, scaled, 0), axis=(scaled.ndim - 1,), keepdims=True)

    def step(carries: Sequence[Tensor], _: Sequence[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        done, exponents, *power = carries
        square, known = _product(power, power), ops.where(offsets == 0, ops.exp(2 * exponents), 0)
        square[0] = ops.where(is_known, known, square[0])
        kept = (ops.where(done < halvings, *pair) for pair in zip(square, power, strict=True))
        return [done + 1, 2 * exponents, *kept], []

    most = ops.max(halvings, axis=tuple(range(scaled.ndim)), keepdims=False, allow_empty=True)
    initial = [as_tensor(halvings.dtype.type(0)), diagonal, *start]
    limit, trips = -np.finfo(halvings.dtype).minexp, ops.cast(ops.maximum(most, 0), dtype=INT64)
    loop = build_scan(trace_step(step, initial), initial, [], limit, bound=trips)
    return [carry.output for carry in loop.carries[2:]]


expm: Builder = matrix_op(
    "expm",
    infer=square_spec,
    expand=_expand,
    gradient=lambda node, grad: [expm_frechet(node.inputs[0].mT, grad)],
    samples=lambda draw: [sample(draw(*shape, low=0, high=1)) for shape in SQUARE_SAMPLE_SHAPES],
)


def _frechet_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    """The node is a block of a larger exponential, and its derivative a block of that one's."""
    a, direction = (ops.broadcast_to(x.mT, shape=ops.shape_of(grad)) for x in node.inputs)
    rows, columns, side = grad.ndim - 2, grad.ndim - 1, ops.size_of(grad, -1)

    def blocks(diagonal: Tensor, corner: Tensor) -> Tensor:
        lower = ops.concat(ops.filled_like(diagonal, 0), diagonal, axis=columns)
        return ops.concat(ops.concat(diagonal, corner, axis=columns), lower, axis=rows)

    # A large direction would make that exponential square more often than the matrix needs.
    largest = ops.max(ops.abs(direction), axis=(rows, columns), keepdims=True, allow_empty=True)
    scale = ops.stop_gradient(ops.where(largest > 0, largest, 1))
    whole = expm_frechet(blocks(a, direction / scale), blocks(grad, ops.filled_like(grad, 0)))
    corner = ops.slice_along(ops.slice_along(whole, rows, 0, side), columns, side, side)
    return [scale * corner, expm_frechet(a, grad)]


# The derivative of `expm` along a direction.
expm_frechet: Builder = matrix_op(
    "expm_frechet",
    operands="a direction",
    infer=broadcast_squares,
    expand=_expand,
    gradient=_frechet_gradient,
    samples=lambda draw: [
        sample(*(draw(*shape, low=0, high=1) for shape in shapes))
        for shapes in [((2, 3, 3), (3, 3)), ((1, 1), (2, 1, 1)), ((0, 2, 2), (2, 2))]
    ],
)
