"""Polynomials, as vectors of coefficients with the highest power's first."""

from __future__ import annotations

from typing import Literal, overload

import numpy as np

from tensorplay import arrays, linalg
from tensorplay.arrays.arguments import as_order, as_size, converted, inexact, larger, required
from tensorplay.arrays.manipulation import with_rank
from tensorplay.graph.aliases import ArrayLike, SizeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import is_inexact, real_dtype
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.attributes import Size
from tensorplay.routines.signals import convolve

__all__ = [
    "poly", "polyadd", "polyder", "polydiv", "polyfit", "polyint", "polymul", "polysub", "roots",
    "vander",
]  # fmt: skip


def _coefficients(p: ArrayLike) -> Tensor:
    p = with_rank(p, 1)
    if p.ndim != 1:
        raise ShapeError(f"the coefficients must be a vector, not of shape {p.shape}")
    return p


def _lengthened(p: Tensor, length: Size) -> Tensor:
    """The same polynomial with leading zeros, if it is shorter."""
    own = ops.size_of(p, 0)
    return ops.pad_along(p, 0, larger(length - own, 0), larger(length, own))


def _aligned(a1: ArrayLike, a2: ArrayLike) -> tuple[Tensor, Tensor]:
    a, b = _coefficients(a1), _coefficients(a2)
    return _lengthened(a, ops.size_of(b, 0)), _lengthened(b, ops.size_of(a, 0))


def _countdown(p: Tensor) -> Tensor:
    """n, ..., 2, 1 for n coefficients, in a type that keeps their precision."""
    numbers = ops.size_of(p, 0) - ops.positions_along(p, 0)
    return as_type(numbers, real_dtype(p.dtype)) if is_inexact(p.dtype) else numbers


@builds_nodes
def polyadd(a1: ArrayLike, a2: ArrayLike) -> Tensor:
    """The sum of two polynomials.

    Parameters
    ----------
    a1, a2
        Their coefficients, the highest power's first.

    Returns
    -------
    Tensor
        As long as the longer.
    """
    return ops.add(*_aligned(a1, a2))


@builds_nodes
def polysub(a1: ArrayLike, a2: ArrayLike) -> Tensor:
    """The difference of two polynomials.

    Parameters
    ----------
    a1, a2
        Their coefficients, the highest power's first.

    Returns
    -------
    Tensor
        As long as the longer.
    """
    return ops.subtract(*_aligned(a1, a2))


@builds_nodes
def polymul(a1: ArrayLike, a2: ArrayLike) -> Tensor:
    """The product of two polynomials.

    Parameters
    ----------
    a1, a2
        Their coefficients, the highest power's first.

    Returns
    -------
    Tensor
        Their convolution. Leading zeros stay.
    """
    return convolve(a1, a2)


@builds_nodes
def polydiv(u: ArrayLike, v: ArrayLike) -> tuple[Tensor, Tensor]:
    """The quotient and the remainder of two polynomials.

    Parameters
    ----------
    u, v
        The coefficients of the dividend and of the divisor, the highest power's first.

    Returns
    -------
    tuple of Tensor
        Each has at least one coefficient, and the remainder otherwise one fewer than v. Leading
        zeros stay.
    """
    dividend, divisor = inexact(_coefficients(u), _coefficients(v))
    degree = ops.size_of(divisor, 0) - 1
    dividend = _lengthened(dividend, degree + 1)

    def bring_down(rest: Tensor, coefficient: Tensor) -> tuple[Tensor, Tensor]:
        row = arrays.concat([rest, coefficient[None]])
        factor = row[0] / divisor[0]
        return ops.shaped_like((row - factor * divisor)[1:], rest, "the remainder"), factor

    rest, quotient = arrays.scan(bring_down, dividend[:degree], dividend[degree:])
    return quotient, _lengthened(rest, 1)


@builds_nodes
def polyder(p: ArrayLike, m: int = 1) -> Tensor:
    """A derivative of a polynomial.

    Parameters
    ----------
    p
        Its coefficients, the highest power's first.
    m
        How many times to differentiate.

    Returns
    -------
    Tensor
        With m coefficients fewer.
    """
    p = _coefficients(p)
    for _ in range(as_order(m)):
        p = p[:-1] * _countdown(p[:-1])
    return p


@builds_nodes
def polyint(p: ArrayLike, m: int = 1, k: ArrayLike | None = None) -> Tensor:
    """An antiderivative of a polynomial.

    Parameters
    ----------
    p
        Its coefficients, the highest power's first.
    m
        How many times to integrate.
    k
        The constant of integration, or one for each time. By default 0.

    Returns
    -------
    Tensor
        With m coefficients more.
    """
    p, constants = inexact(_coefficients(p), 0 if k is None else k)
    constants = _coefficients(constants)
    if constants.shape != (1,):
        constants = constants[: as_order(m)]
    for constant in ops.broadcast_to(constants, shape=(as_order(m),)):
        p = arrays.concat([p / _countdown(p), constant[None]])
    return p


@builds_nodes
def poly(seq_of_zeros: ArrayLike) -> Tensor:
    """The polynomial with given roots, or the characteristic polynomial of a matrix.

    Parameters
    ----------
    seq_of_zeros
        A vector of roots, or a square matrix.

    Returns
    -------
    Tensor
        The coefficients, of which the first is 1. They are complex if the argument is. A matrix's
        gradient goes through `eigvals`, and so is NaN or inexact if it lacks a full set of
        eigenvectors.
    """
    (given,) = inexact(with_rank(seq_of_zeros, 1))
    if given.ndim > 2:
        raise ShapeError(f"expected a vector or a square matrix, not shape {given.shape}")
    zeros = linalg.eigvals(given) if given.ndim == 2 else given
    is_first = ops.iota(shape=(ops.size_of(zeros, 0) + 1,)) == 0

    def times_factor(p: Tensor, zero: Tensor) -> tuple[Tensor, None]:
        return ops.where(is_first, 1, p - zero * ops.shifted(p, 0, fill=0)), None

    p: Tensor = arrays.scan(times_factor, as_type(is_first, zeros.dtype), zeros)[0]
    return p if given.dtype.kind == "c" else p.real


@builds_nodes
def roots(p: ArrayLike, *, strip_zeros: bool = True) -> Tensor:
    """The roots of a polynomial, as the eigenvalues of its companion matrix.

    Parameters
    ----------
    p
        Its coefficients, the highest power's first.
    strip_zeros
        A shape cannot depend on values, so a leading 0 fails the run. If this is false, each gives
        a NaN at the end of the result.

    Returns
    -------
    Tensor
        Complex, with one element fewer than p. A repeated root has no derivative: its gradient is
        NaN, or huge if rounding has split it.
    """
    (p,) = inexact(_coefficients(p))
    size = ops.size_of(p, 0)
    if strip_zeros:
        message = "the first coefficient is 0; tp.roots(p, strip_zeros=False) then pads with NaN"
        return _companion_roots(required(p, p[:1] != 0, message))
    # Moving the leading zeros to the end adds as many roots at 0, which then sort last.
    missing = arrays.sum(arrays.cumsum(p != 0) == 0)
    found = _companion_roots(ops.where(missing == size, 1, arrays.roll(p, -missing, 0)))
    found = found[arrays.argsort(ops.abs(found), descending=True)]
    return ops.where(
        ops.positions_along(found, 0) < size - 1 - missing, found, complex(np.nan, np.nan)
    )


def _companion_roots(p: Tensor) -> Tensor:
    top = -p[1:] / p[:1]
    below = arrays.eye(ops.size_of(top, 0), k=-1, dtype=p.dtype)
    return linalg.eigvals(ops.where(ops.positions_along(below, 0) == 0, top, below))


@builds_nodes
def vander(x: ArrayLike, N: SizeLike | None = None, increasing: bool = False) -> Tensor:
    """The Vandermonde matrix, whose columns are powers of a vector.

    Parameters
    ----------
    x
        A vector.
    N
        The number of columns, by default the length of x.
    increasing
        Whether the powers rise from 0, or else fall to it.

    Returns
    -------
    Tensor
        A row for each element of x.
    """
    x = as_tensor(x)
    if x.ndim != 1:
        raise ShapeError(f"expected a vector, not shape {x.shape}")
    columns = ops.iota(shape=(ops.size_of(x, 0) if N is None else as_size(N),))
    powers = arrays.cumprod(ops.where(columns == 0, 1, x[:, None]), 1)
    return powers if increasing else powers[:, ::-1]


@overload
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: ArrayLike | None = None,
    full: Literal[False] = False,
    w: ArrayLike | None = None,
    cov: Literal[False] = False,
) -> Tensor: ...
@overload
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: ArrayLike | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> tuple[Tensor, ...]: ...
@builds_nodes
def polyfit(
    x: ArrayLike,
    y: ArrayLike,
    deg: int,
    rcond: ArrayLike | None = None,
    full: bool = False,
    w: ArrayLike | None = None,
    cov: bool | str = False,
) -> Tensor | tuple[Tensor, ...]:
    """The polynomial that fits points best, by least squares.

    Parameters
    ----------
    x
        A vector of the points' positions.
    y
        Their values: a vector, or a matrix with a column for each fit.
    deg
        The degree.
    rcond
        Singular values up to this share of the largest count as 0. By default, the number of points
        times the type's precision.
    full
        Whether to give also the summed squared residuals, the rank, the singular values and
        `rcond`.
    w
        What each residual is multiplied by: for Gaussian errors, 1 / sigma.
    cov
        Whether to give also the coefficients' covariance. It is scaled by the residuals, unless
        this is "unscaled".

    Returns
    -------
    Tensor, or a tuple that starts with it
        The coefficients, the highest power's first. Their gradient holds the rank constant. That
        for x and w is NaN if `rcond` drops a singular value that is not 0.

    Examples
    --------
    >>> tp.polyfit([0, 1, 2], [1, 3, 5], 1).eval()
    array([2., 1.])
    """
    x, y, weights = inexact(x, y, 1 if w is None else w)
    if x.ndim != 1 or y.ndim not in (1, 2) or weights.ndim != (w is not None):
        raise ShapeError("x and w must be vectors, and y a vector or a matrix")
    count, terms, real = ops.size_of(x, 0), as_order(deg) + 1, real_dtype(x.dtype)
    x = required(x, count > 0, "there must be at least one point")
    y = ops.ensure_shape(y, shape=(count, *ops.shape_of(y)[1:]), what="y")
    weights = weights if w is None else ops.shaped_like(weights, x, "w")
    design = vander(x, terms) * weights[..., None]
    # Columns of one length make the system better conditioned.
    lengths = linalg.vector_norm(design, axis=0)
    lengths = ops.where(lengths == 0, 1, lengths)
    design = design / lengths
    cutoff = as_type(count, real) * np.finfo(real).eps if rcond is None else converted(rcond, real)
    fit = linalg.lstsq(design, (y.T * weights).T, cutoff)
    coefficients = (fit.solution.T / lengths).T
    if full:
        return coefficients, fit.residuals, fit.rank, fit.singular_values, cutoff
    if not cov:
        return coefficients
    spread = linalg.inv(ops.adjoint(design) @ design) / arrays.outer(lengths, lengths)
    spread = spread if y.ndim == 1 else spread[..., None]
    if cov == "unscaled":
        return coefficients, spread
    spread = required(spread, count > terms, "scaling the covariance needs more points than terms")
    return coefficients, spread * (fit.residuals / as_type(count - terms, real))
