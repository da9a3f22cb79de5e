"""Weighted means, ranges and covariances."""

from __future__ import annotations

from typing import Literal, overload

from tensorplay import arrays
from tensorplay.arrays.arguments import converted, required
from tensorplay.arrays.manipulation import with_rank
from tensorplay.arrays.reductions import averageable
from tensorplay.graph.aliases import ArrayLike, Axes, DTypeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import real_dtype
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.shapes import as_axes, as_integer, may_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, promote_operands

__all__ = ["average", "corrcoef", "cov", "ptp"]


def weights_for(a: Tensor, weights: ArrayLike, axis: Axes) -> Tensor:
    """Weights that have the shape of `a`, or its sizes along `axis`, made to broadcast to it."""
    weights, axes = as_tensor(weights), as_axes(axis, a.ndim)
    if weights.ndim == a.ndim and may_match(weights.shape, a.shape):
        return ops.shaped_like(weights, a, "the weights")
    sizes = [ops.size_of(a, each) for each in axes]
    weights = ops.ensure_shape(weights, shape=sizes, what="weights along these axes")
    return arrays.moveaxis(with_rank(weights, a.ndim), range(-len(axes), 0), axes)


@overload
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    returned: Literal[False] = False,
    *,
    keepdims: bool = False,
) -> Tensor: ...
@overload
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    *,
    returned: Literal[True],
    keepdims: bool = False,
) -> tuple[Tensor, Tensor]: ...
@builds_nodes
def average(
    a: ArrayLike,
    axis: Axes = None,
    weights: ArrayLike | None = None,
    returned: bool = False,
    *,
    keepdims: bool = False,
) -> Tensor | tuple[Tensor, Tensor]:
    """The weighted mean.

    Parameters
    ----------
    a
        Numbers.
    axis
        The axes to reduce, by default all.
    weights
        In the shape of `a`, or with its sizes along `axis`. If they sum to 0, the run fails.
    returned
        Whether to give the sum of the weights too.
    keepdims
        Whether the reduced axes stay, with size 1.

    Returns
    -------
    Tensor, or a tuple of two
        The mean; and if `returned`, the sum of the weights in the same shape.

    Examples
    --------
    >>> tp.average([1, 5], weights=[3, 1]).eval()
    array(2.)
    """
    a = as_tensor(a)
    if weights is None:
        result = arrays.mean(a, axis, keepdims=keepdims)
        total = as_type(
            ops.product([ops.size_of(a, each) for each in as_axes(axis, a.ndim)]), result.dtype
        )
    else:
        a, weights = promote_operands([averageable(a, None), weights_for(a, weights, axis)])
        total = arrays.sum(weights, axis, keepdims=keepdims)
        total = required(total, total != 0, "the weights sum to 0")
        result = arrays.sum(a * weights, axis, keepdims=keepdims) / total
    return (result, ops.broadcast_to(total, shape=ops.shape_of(result))) if returned else result


@builds_nodes
def ptp(a: ArrayLike, axis: Axes = None, *, keepdims: bool = False) -> Tensor:
    """The range of the elements, from peak to peak.

    Parameters
    ----------
    a, axis, keepdims
        As for `max`.

    Returns
    -------
    Tensor
        The largest less the smallest. Ties for either share its gradient equally.
    """
    a = as_tensor(a)
    return arrays.max(a, axis, keepdims=keepdims) - arrays.min(a, axis, keepdims=keepdims)


def _variables(x: ArrayLike, rowvar: bool) -> Tensor:
    """A row for each variable."""
    x = as_tensor(x)
    if x.ndim > 2:
        raise ShapeError(f"expected a vector or a matrix, not shape {x.shape}")
    return x.T if x.ndim == 2 and not rowvar else with_rank(x, 2)


def _observation_weights(weights: ArrayLike, data: Tensor, name: str) -> Tensor:
    shape = (ops.size_of(data, 1),)
    weights = ops.ensure_shape(converted(weights, real_dtype(data.dtype)), shape=shape, what=name)
    if name == "fweights":
        weights = required(weights, weights == ops.round(weights), "fweights must be whole numbers")
    return required(weights, ~(weights < 0), f"{name} cannot be negative")


@builds_nodes
def cov(
    m: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: ArrayLike | None = None,
    aweights: ArrayLike | None = None,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """The covariance matrix.

    Parameters
    ----------
    m, y
        Observations of one variable, or a matrix of several. Those of y come after those of m.
    rowvar
        Whether each row is a variable, or else each column.
    bias, ddof
        The divisor is the number of observations less `ddof`, which is 1 unless `bias`.
    fweights, aweights
        How often each observation was made, and how much it is relied on.
    dtype
        The type to compute in. By default that of the data, and float64 for integers.

    Returns
    -------
    Tensor
        A row and a column for each variable; a scalar if there is known to be just one.
    """
    parts = [_variables(x, rowvar) for x in (m, y) if x is not None]
    data = averageable(arrays.concat(parts), dtype)
    lost = int(not bias) if ddof is None else as_integer(ddof, "ddof")
    real = real_dtype(data.dtype)
    if fweights is None and aweights is None:
        weighted = centred = data - arrays.mean(data, 1, keepdims=True)
        divisor = as_type(ops.size_of(data, 1) - lost, real)
    else:
        ones = ops.filled((ops.size_of(data, 1),), 1, real)
        counts = ones if fweights is None else _observation_weights(fweights, data, "fweights")
        trust = ones if aweights is None else _observation_weights(aweights, data, "aweights")
        weights = counts * trust
        total = arrays.sum(weights)
        total = required(total, total != 0, "the weights sum to 0")
        centred = data - arrays.sum(data * weights, 1, keepdims=True) / total
        weighted, divisor = centred * weights, total - lost * arrays.sum(weights * trust) / total
    return arrays.squeeze(centred @ ops.conjugate(weighted).T / ops.maximum(divisor, 0))


@builds_nodes
def corrcoef(
    x: ArrayLike,
    y: ArrayLike | None = None,
    rowvar: bool = True,
    *,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Pearson's correlation coefficients.

    Parameters
    ----------
    x, y, rowvar, dtype
        As for `cov`.

    Returns
    -------
    Tensor
        The covariances over the products of the standard deviations, between -1 and 1. Those of a
        constant variable are NaN, and make every gradient NaN unless `where` leaves them out.
    """
    covariances = cov(x, y, rowvar, dtype=dtype)
    if not covariances.ndim:
        return covariances / covariances
    deviations = ops.sqrt(arrays.diagonal(covariances).real)
    ratios = covariances / deviations[:, None] / deviations
    if ratios.dtype.kind == "c":
        return ops.complex(_within_one(ratios.real), _within_one(ratios.imag))
    return _within_one(ratios)


def _within_one(x: Tensor) -> Tensor:
    """Only rounding takes x beyond 1, so its derivatives stay as they are."""
    return x - ops.stop_gradient(x - ops.clip(x, -1, 1))
