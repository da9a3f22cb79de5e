"""The gamma family and the multivariate normal, all differentiable in their parameters."""

from __future__ import annotations

import math

from tensorplay import arrays, linalg
from tensorplay.arrays.arguments import as_sizes, broadcast_sizes, converted, required
from tensorplay.graph.aliases import ArrayLike, DTypeLike, ShapeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import DType
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.shapes import may_be_equal
from tensorplay.graph.tensor import Tensor
from tensorplay.random.basic import normal
from tensorplay.random.gamma_draws import log_ratios
from tensorplay.random.streams import (
    as_parameter,
    draw_shape,
    exponentials,
    refuse_shape,
    type_of_draws,
)
from tensorplay.registry import ops


@builds_nodes
def exponential(
    scale: ArrayLike = 1, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """Exponential waiting times.

    Parameters
    ----------
    scale
        Their mean, which is not negative.
    shape
        That of the result, to which the parameters broadcast. By default it is theirs.
    dtype
        By default float32, unless a parameter is a float64 tensor.

    Returns
    -------
    Tensor
        The draws. Each is `scale * e`, and differentiable in the scale with e held fixed.
    """
    sizes, kind = draw_shape(shape, scale), type_of_draws(dtype, scale)
    return as_parameter(_scale(scale, kind), sizes, kind) * exponentials(sizes, kind)


@builds_nodes
def gamma(
    a: ArrayLike,
    scale: ArrayLike = 1,
    shape: ShapeLike | None = None,
    dtype: DTypeLike | None = None,
) -> Tensor:
    """Draws from the gamma distribution, whose mean is `a * scale`.

    Parameters
    ----------
    a
        The distribution's shape, which is positive. A draw's derivative in it is that of the
        quantile at which the draw lies.
    scale
        Not negative, and differentiable.
    shape, dtype
        Those of the result, as in `exponential`.

    Returns
    -------
    Tensor
        The draws. With a tiny `a` many underflow to 0; see `loggamma`.
    """
    sizes, kind = draw_shape(shape, a, scale), type_of_draws(dtype, a, scale)
    a = _positive(a, kind, "a")
    unit = as_parameter(_scale(scale, kind), sizes, kind)
    return (a + 1) * ops.exp(log_ratios(a, sizes)) * unit


@builds_nodes
def loggamma(
    a: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """The logarithms of draws from the gamma distribution with scale 1.

    Parameters
    ----------
    a
        The distribution's shape, which is positive, and differentiable as in `gamma`.
    shape, dtype
        Those of the result, as in `exponential`.

    Returns
    -------
    Tensor
        Finite also where `gamma` underflows.
    """
    sizes, a = draw_shape(shape, a), _positive(a, type_of_draws(dtype, a), "a")
    return log_ratios(a, sizes) + ops.log1p(a)


@builds_nodes
def beta(
    a: ArrayLike, b: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """Draws from the beta distribution, whose mean is `a / (a + b)`.

    Parameters
    ----------
    a, b
        Positive, and differentiable through the two `gamma` draws that make each result.
    shape, dtype
        Those of the result, as in `exponential`.

    Returns
    -------
    Tensor
        From 0 to 1. With tiny parameters many round to an end.
    """
    sizes, kind = draw_shape(shape, a, b), type_of_draws(dtype, a, b)
    a, b = _positive(a, kind, "a"), _positive(b, kind, "b")
    return ops.sigmoid(log_ratios(a, sizes) - log_ratios(b, sizes) + ops.log((a + 1) / (b + 1)))


@builds_nodes
def dirichlet(
    alpha: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """Draws from Dirichlet's distribution: vectors of chances that sum to 1.

    Parameters
    ----------
    alpha
        Positive concentrations along the last axis. They are differentiable through the `gamma`
        draws that make each vector.
    shape
        That of the result without its last axis. By default there is a draw for each row.
    dtype
        By default float32, unless alpha is a float64 tensor.

    Returns
    -------
    Tensor
        Of the shape `(*shape, alpha.shape[-1])`.
    """
    alpha = _positive(alpha, type_of_draws(dtype, alpha), "alpha")
    if not alpha.ndim:
        raise ShapeError("alpha needs a last axis, with a concentration for each class")
    *rows, classes = ops.shape_of(alpha)
    sizes = (*(rows if shape is None else as_sizes(shape)), classes)
    return ops.softmax(log_ratios(alpha, sizes) + ops.log1p(alpha), axis=len(sizes) - 1)


@builds_nodes
def chisquare(
    df: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """Draws from the chi-squared distribution.

    Parameters
    ----------
    df
        The degrees of freedom, which are positive, and differentiable as the shape of `gamma` is.
    shape, dtype
        Those of the result, as in `exponential`.

    Returns
    -------
    Tensor
        The draws, whose mean is df.
    """
    sizes, df = draw_shape(shape, df), _positive(df, type_of_draws(dtype, df), "df")
    return (df + 2) * ops.exp(log_ratios(df / 2, sizes))


@builds_nodes
def standard_t(
    df: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """Draws from Student's t distribution.

    Parameters
    ----------
    df
        The degrees of freedom, which are positive. They are differentiable through the `gamma` draw
        that scales a normal one.
    shape, dtype
        Those of the result, as in `exponential`.

    Returns
    -------
    Tensor
        The draws, centred on 0.
    """
    sizes, df = draw_shape(shape, df), _positive(df, type_of_draws(dtype, df), "df")
    log_variance = log_ratios(df / 2, sizes) + ops.log1p(2 / df)
    return normal(sizes, dtype=df.dtype) * ops.exp(-log_variance / 2)


@builds_nodes
def multivariate_normal(
    mean: ArrayLike, cov: ArrayLike, shape: ShapeLike | None = None, dtype: DTypeLike | None = None
) -> Tensor:
    """Normal vectors with a given covariance.

    Parameters
    ----------
    mean
        Of the shape `(..., n)`, and differentiable.
    cov
        Of the shape `(..., n, n)`, and differentiable. One that is not positive definite fails
        the run with `LinAlgError`.
    shape
        That of the result without its last axis. By default it is that of the parameters' batch.
    dtype
        By default float32, unless a parameter is a float64 tensor.

    Returns
    -------
    Tensor
        Of the shape `(*shape, n)`. A draw is `mean + cholesky(cov) @ z`, and its gradient holds the
        standard normal z fixed.
    """
    kind = type_of_draws(dtype, mean, cov)
    mean, factor = converted(mean, kind), linalg.cholesky(converted(cov, kind))
    if not (mean.ndim and may_be_equal(mean.shape[-1], factor.shape[-1])):
        raise ShapeError(f"a mean of shape {mean.shape} does not fit a cov of shape {factor.shape}")
    *batch, _ = broadcast_sizes(mean, arrays.sum(factor, axis=-1))
    sizes = (*(batch if shape is None else as_sizes(shape)), ops.size_of(factor, -1))
    noise = normal(sizes, dtype=kind)
    shaped = noise @ factor.mT if factor.ndim == 2 else (factor @ noise[..., None])[..., 0]
    return ops.broadcast_to(mean + shaped, shape=sizes)


def _positive(value: ArrayLike, dtype: DType, name: str) -> Tensor:
    x = converted(value, dtype)
    return required(x, (x > 0) & (x < math.inf), f"{name} must be positive and finite")


def _scale(value: ArrayLike, dtype: DType) -> Tensor:
    refuse_shape(value, "scale")
    x = converted(value, dtype)
    return required(x, x >= 0, "the scale cannot be negative or NaN")
