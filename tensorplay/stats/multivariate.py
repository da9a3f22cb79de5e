"""Distributions of vectors."""

from __future__ import annotations

from tensorplay import arrays, linalg
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.shapes import may_be_equal
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special.series import by_precision
from tensorplay.special.stirling import LOG_ROOT_TWO_PI
from tensorplay.stats.discrete import is_count
from tensorplay.stats.families import Density, JointLaw, Mass, Power, reals


@Density
def multivariate_normal(
    x: ArrayLike, mean: ArrayLike | None = None, cov: ArrayLike = 1
) -> JointLaw:
    """The normal distribution of vectors.

    Parameters
    ----------
    x
        The points, along the last axis. If mean and cov are both scalars, so is each point.
    mean
        Of the shape `(..., n)`. By default it is 0.
    cov
        Of the shape `(..., n, n)`; or its diagonal; or one variance for all. One that is not
        positive definite gives NaN.
    """
    x, mean, cov = reals(x, 0 if mean is None else mean, cov)
    if not (mean.ndim or cov.ndim):
        x = x[..., None]
    for parameter in (mean, cov):
        if parameter.ndim:
            _check_components(x, parameter, axis=-1)
    centred = x - mean
    if cov.ndim < 2:
        roots = ops.sqrt(cov)
        white = centred / roots
    else:
        factor = linalg.cholesky(cov, on_error="nan")
        roots, white = linalg.diagonal(factor), _whitened(factor, centred)
    log = -arrays.sum(white / 2 * white + (ops.log(roots) + LOG_ROOT_TWO_PI), axis=-1)
    is_undefined = arrays.any(~(roots > 0) | ops.isnan(centred), axis=-1)
    return JointLaw(log, arrays.any(ops.isinf(centred), axis=-1), is_undefined)


@Density
def dirichlet(x: ArrayLike, alpha: ArrayLike) -> JointLaw:
    """Dirichlet's distribution of chances that sum to 1.

    Parameters
    ----------
    x
        The points, along the first axis, as in SciPy. Their last component may be left out.
    alpha
        The positive concentrations, along the first axis too. The other axes broadcast.
    """
    x, alpha = reals(x, alpha)
    if not (x.ndim and alpha.ndim):
        raise ShapeError("x and alpha need a first axis, with an entry for each class")
    if isinstance(given := x.shape[0], int) and alpha.shape[0] == given + 1:
        x = arrays.concat([x, 1 - arrays.sum(x, axis=0, keepdims=True)])
    _check_components(x, alpha, axis=0)
    x, alpha = arrays.moveaxis(x, 0, -1), arrays.moveaxis(alpha, 0, -1)
    normaliser = arrays.sum(ops.gammaln(alpha), axis=-1) - ops.gammaln(arrays.sum(alpha, axis=-1))
    log = arrays.sum(ops.xlogy(alpha - 1, x), axis=-1) - normaliser
    return JointLaw(log, _is_off_simplex(x), arrays.any(~(alpha > 0) | ops.isnan(x), axis=-1))


@Mass
def multinomial(x: ArrayLike, n: ArrayLike, p: ArrayLike) -> JointLaw:
    """The distribution of how often each class comes up in n trials.

    Parameters
    ----------
    x
        The counts, along the last axis.
    n
        The number of trials.
    p
        The chances of the classes along the last axis, which sum to 1.
    """
    x, n, p = reals(x, n, p)
    _check_components(x, p, axis=-1)
    k = ops.floor(x)
    log = ops.gammaln(n + 1) + arrays.sum(ops.xlogy(k, p) - ops.gammaln(k + 1), axis=-1)
    is_outside = arrays.any(~is_count(x), axis=-1) | (arrays.sum(x, axis=-1) != n)
    has_nan = arrays.any(ops.isnan(x) | ops.isnan(p), axis=-1)
    return JointLaw(
        log,
        is_outside,
        ~is_count(n) | _is_off_simplex(p) | has_nan,
        lambda: Power(p, k, ops.gammaln(n + 1) - arrays.sum(ops.gammaln(k + 1), axis=-1)),
    )


def _whitened(factor: Tensor, centred: Tensor) -> Tensor:
    """The solutions of `factor @ white = centred`. Points that share a factor share one solve."""
    if factor.ndim > 2:
        columns = centred[..., None]
        return linalg.solve_triangular(factor, columns, lower=True, on_error="nan")[..., 0]
    *batch, count = ops.shape_of(centred)
    columns = ops.reshape(centred, shape=(ops.product(batch), count)).mT
    white = linalg.solve_triangular(factor, columns, lower=True, on_error="nan")
    return ops.reshape(white.mT, shape=(*batch, count))


def _is_off_simplex(x: Tensor) -> Tensor:
    """Along the last axis. The sum may miss 1 by what rounding a softmax can explain."""
    miss = ops.abs(arrays.sum(x, axis=-1) - 1)
    return arrays.any(x < 0, axis=-1) | (miss > by_precision(x, 1e-5, 1e-6))


def _check_components(x: Tensor, parameter: Tensor, axis: int) -> None:
    """A single component would otherwise broadcast, and give the density of something else."""
    if not (x.ndim and parameter.ndim and may_be_equal(x.shape[axis], parameter.shape[axis])):
        raise ShapeError(
            f"points of shape {x.shape} and a parameter of shape {parameter.shape} must have "
            f"equally many components along their {'last' if axis else 'first'} axes"
        )
