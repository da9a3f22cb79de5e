"""One matrix from several: along a diagonal, or as a chain of products."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

import numpy as np

from tensorplay.arrays.arguments import broadcast_sizes, tensor_list
from tensorplay.arrays.einstein import GUESSED_SIZE
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT64, Array
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.shapes import may_be_equal
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import promote_operands
from tensorplay.registry.promotion import to_common_storage


@builds_nodes
def block_diag(*arrs: ArrayLike) -> Tensor:
    """A matrix with the given ones along its diagonal, and zeros elsewhere.

    Parameters
    ----------
    *arrs
        Matrices, or stacks of them that broadcast. A scalar or a vector counts as one row.

    Returns
    -------
    Tensor
        Of their promoted type. With no blocks its shape is (1, 0), as in SciPy.
    """
    if not arrs:
        return ops.filled((1, 0), 0, FLOAT64)
    blocks = [x[(None,) * (2 - x.ndim)] for x in promote_operands(arrs, to_common_storage)]
    batch = broadcast_sizes(*(ops.filled(ops.shape_of(x)[:-2], 0, FLOAT64) for x in blocks))
    *starts, width = itertools.accumulate((ops.size_of(x, -1) for x in blocks), initial=0)
    rows = [
        ops.pad_along(
            ops.broadcast_to(x, shape=(*batch, *ops.shape_of(x)[-2:])), len(batch) + 1, start, width
        )
        for x, start in zip(blocks, starts, strict=True)
    ]
    return ops.concat(*rows, axis=len(batch))


@builds_nodes
def multi_dot(arrays: Sequence[ArrayLike]) -> Tensor:
    """The product of two or more matrices, in the order that takes the fewest multiplications.

    Parameters
    ----------
    arrays
        The factors. The first and the last may be vectors. Stacks broadcast as in `matmul`, and
        only their last two axes count for the order. An unknown size counts as 128.

    Returns
    -------
    Tensor
        The product, without the axes that vectors lack.
    """
    factors = promote_operands(tensor_list(arrays))
    if len(factors) < 2:
        raise ArgumentError("a product needs at least two factors")
    is_row, is_column = factors[0].ndim == 1, factors[-1].ndim == 1
    factors[0] = factors[0][None] if is_row else factors[0]
    factors[-1] = factors[-1][:, None] if is_column else factors[-1]
    splits = _best_splits(_sides(factors))

    def product(first: int, last: int) -> Tensor:
        if first == last:
            return factors[first]
        return product(first, splits[first, last]) @ product(splits[first, last] + 1, last)

    result = product(0, len(factors) - 1)
    result = result[..., 0, :] if is_row else result
    return result[..., 0] if is_column else result


def _sides(factors: Sequence[Tensor]) -> Array:
    """Factor i has `sides[i]` rows and `sides[i + 1]` columns."""
    shapes = [ops.matrix_spec(x.spec).shape for x in factors]
    choices = [[shapes[0][-2]], *([a[-1], b[-2]] for a, b in itertools.pairwise(shapes))]
    for position, pair in enumerate(choices[1:]):
        if not may_be_equal(*pair):
            raise ShapeError(
                f"factor {position} has {pair[0]} columns, but the next has {pair[1]} rows"
            )
    known = ([n for n in sizes if isinstance(n, int)] for sizes in [*choices, shapes[-1][-1:]])
    return np.array([sizes[0] if sizes else GUESSED_SIZE for sizes in known], FLOAT64)


def _best_splits(sides: Array) -> Array:
    """For the factors from i to j, the last of the left part. This is the matrix-chain problem."""
    count = len(sides) - 1
    costs, splits = np.zeros((count, count)), np.zeros((count, count), int)
    for j in range(1, count):
        for i in reversed(range(j)):
            own = sides[i] * sides[i + 1 : j + 1] * sides[j + 1]
            totals = costs[i, i:j] + costs[i + 1 : j + 1, j] + own
            splits[i, j], costs[i, j] = i + totals.argmin(), totals.min()
    return splits
