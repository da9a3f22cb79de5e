"""One matrix product in place of a batch whose members mask one shared matrix differently.

A Jacobian has such a batch for each product: every row masks what it does not use of the matrix, so
that a NaN there stays out. While the matrix is finite, masking the other operand does as well.
"""

import math
from typing import NamedTuple

from tensorplay.graph.subgraphs import trace
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import CONSTANT
from tensorplay.registry.views import build_cond

# For a smaller matrix, the branch would cost more time to compile than it saves in runs.
_FEWEST_ELEMENTS = 4096


class MaskedProduct(NamedTuple):
    """`other @ where(mask, matrix, 0)`, or its transpose. The mask has one column."""

    other: Tensor
    mask: Tensor
    matrix: Tensor
    # Whether the matrix is still to be transposed, and whether the result is.
    flips_matrix: bool
    flips_result: bool


def masked_product(a: Tensor, b: Tensor) -> MaskedProduct | None:
    """The parts of `a @ b`, if it is such a batch."""
    for operand, other, is_left in ((b, a, False), (a, b, True)):
        is_transposed = _is_transpose(operand)
        node = (operand.node.inputs[0] if is_transposed else operand).node
        if node.op != "where" or not _is_zero(node.inputs[2]):
            continue
        mask, matrix, _ = node.inputs
        flips = is_transposed != is_left
        is_batch = matrix.ndim == 2 < mask.ndim == other.ndim and mask.shape[-1 - flips] == 1
        count = math.prod(
            size if isinstance(size, int) else _FEWEST_ELEMENTS for size in matrix.shape
        )
        if is_batch and count >= _FEWEST_ELEMENTS:
            return MaskedProduct(other, mask, matrix, flips, is_left)
    return None


def as_one_product(parts: MaskedProduct) -> Tensor:
    """The same result, from a branch on whether the matrix is finite."""

    def operands() -> tuple[Tensor, Tensor, Tensor]:
        other, mask, matrix, flips_matrix, flips_result = parts
        pair = (mask.mT, matrix.mT) if flips_matrix else (mask, matrix)
        return other.mT if flips_result else other, *pair

    def shared() -> list[Tensor]:
        other, mask, matrix = operands()
        *leading, depth = ops.shape_of(masked := ops.where(mask.mT, other, other * 0))
        whole = ops.broadcast_to(matrix, shape=(depth, ops.size_of(matrix, 1)))
        rows = ops.reshape(masked, shape=(ops.product(leading), depth)) @ whole
        return [ops.reshape(rows, shape=(*leading, ops.size_of(matrix, 1)))]

    def one_by_one() -> list[Tensor]:
        other, mask, matrix = operands()
        # With its mask inverted, this product is not taken for one to rewrite.
        return [other @ ops.where(~mask, 0, matrix)]

    is_finite = ops.all_(ops.isfinite(parts.matrix), axis=(0, 1), keepdims=False)
    (result,) = build_cond(is_finite, trace(shared, []), trace(one_by_one, []))
    return result.mT if parts.flips_result else result


def _is_transpose(x: Tensor) -> bool:
    last = x.ndim - 1
    return x.node.op == "permute_dims" and x.node.attrs["axes"] == (
        *range(last - 1),
        last,
        last - 1,
    )


def _is_zero(x: Tensor) -> bool:
    return x.node.op == CONSTANT and not x.ndim and x.node.attrs["value"] == 0
