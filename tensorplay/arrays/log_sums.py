"""`logsumexp`, with SciPy's weights and sign."""

from __future__ import annotations

import math
from typing import Literal, overload

import numpy as np

from tensorplay.arrays import reductions
from tensorplay.arrays.assembly import broadcast_arrays
from tensorplay.arrays.manipulation import squeeze
from tensorplay.arrays.reductions import averageable
from tensorplay.graph.aliases import ArrayLike, Axes
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.shapes import as_axes
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import promote_operands
from tensorplay.registry.promotion import to_real_float_type

__all__ = ["logsumexp"]


@overload
def logsumexp(
    x: ArrayLike,
    /,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: Literal[False] = False,
) -> Tensor: ...


@overload
def logsumexp(
    x: ArrayLike,
    /,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    *,
    return_sign: Literal[True],
) -> tuple[Tensor, Tensor]: ...


@builds_nodes
def logsumexp(
    x: ArrayLike,
    /,
    axis: Axes = None,
    b: ArrayLike | None = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """`log(sum(b * exp(x)))`, without overflow.

    Parameters
    ----------
    x
        Real exponents.
    axis
        The axes to sum over, by default all.
    b
        Weights of either sign, which broadcast with x. An element of weight 0 adds nothing, even if
        it is infinite or NaN.
    keepdims
        Whether the summed axes stay, with size 1.
    return_sign
        Whether to give the logarithm of the sum's size, and its sign. Otherwise a negative sum
        gives NaN.

    Returns
    -------
    Tensor, or a pair of them with `return_sign`
        Its gradient is 0 where the sum is 0. Exponents of +inf share the gradient equally. It is
        differentiable in the weights too, even in one that is 0.

    Examples
    --------
    >>> tp.logsumexp([1000.0, 1000.0]).eval()
    array(1000.69314718)
    """
    if b is None and not return_sign:
        x = averageable(x, None)
        return ops.logsumexp(x, axis=sorted(as_axes(axis, x.ndim)), keepdims=bool(keepdims))
    operands = [averageable(each, None) for each in promote_operands([x, 1 if b is None else b])]
    x, b = broadcast_arrays(*promote_operands(operands, to_real_float_type))
    axes = sorted(as_axes(axis, x.ndim))
    shift, total = _shifted_sum(x, b, axes)
    if not keepdims:
        shift, total = squeeze(shift, axes), squeeze(total, axes)
    size = ops.abs(total) if return_sign else total
    result = ops.where(total == 0, -math.inf, ops.log(size) + shift)
    return (result, ops.sign(total)) if return_sign else result


def _shifted_sum(x: Tensor, b: Tensor, axes: list[int]) -> tuple[Tensor, Tensor]:
    """The largest x that has a weight, and `sum(b * exp(x - that))`."""
    counted = ops.where(b == 0, -math.inf, x)
    largest = ops.max(counted, axis=axes, keepdims=True, allow_empty=True)
    # A finite shift cancels, and needs no gradient. An infinite one is the whole result.
    finite = ops.where(ops.isfinite(largest), ops.stop_gradient(largest), 0)
    shift = ops.where(largest == math.inf, largest, finite)
    is_infinite = counted == math.inf
    terms = _weighted_exponentials(ops.where(is_infinite, 0, x - shift), b)
    rises, falls = (reductions.any(is_infinite & s, axes, keepdims=True) for s in (b > 0, b < 0))
    total = reductions.sum(terms, axes, keepdims=True)
    return shift, ops.where(rises & falls, math.nan, total)


def _weighted_exponentials(x: Tensor, b: Tensor) -> Tensor:
    """`b * exp(x)`, but 0 wherever b is, and with the slope `exp(x)` in b there too."""
    limit = math.floor(math.log(np.finfo(x.dtype).max))
    # Where exp(x) would overflow, b meets its square root twice, so no product is 0 * inf.
    is_split = (b == 0) & ~(x <= limit)
    half = ops.where(ops.isnan(x), -math.inf, ops.minimum(ops.stop_gradient(x) / 2, limit))
    factor = ops.exp(ops.where(is_split, half, x))
    return b * factor * ops.where(is_split, factor, 1)
