"""Bessel functions of orders 0 and 1.

Each is a polynomial near 0, beside a logarithm if it is singular there, and further out its
asymptotic form times a polynomial in a reciprocal.
"""

from __future__ import annotations

import math

from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.special import coefficients as fits
from tensorplay.special.series import (
    at_most,
    beyond,
    by_precision,
    fitted,
    floats,
    magnitude,
    negated_where,
    polynomial,
    within,
)

# Where each family changes its form.
_I_FAR, _K_FAR, _J_FAR = 8, 1.5, 4


@builds_nodes
def i0(x: ArrayLike, /) -> Tensor:
    """The modified Bessel function of the first kind, of order 0.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        Even in x, and 1 at 0.
    """
    return _i(0, *floats(x), is_scaled=False)


@builds_nodes
def i0e(x: ArrayLike, /) -> Tensor:
    """`i0(x) * exp(-abs(x))`, which does not overflow.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        Even in x, and 1 at 0. It has a kink there, at which its slope is 0.
    """
    return _i(0, *floats(x), is_scaled=True)


@builds_nodes
def i1(x: ArrayLike, /) -> Tensor:
    """The modified Bessel function of the first kind, of order 1.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        Odd in x.
    """
    return _i(1, *floats(x), is_scaled=False)


@builds_nodes
def i1e(x: ArrayLike, /) -> Tensor:
    """`i1(x) * exp(-abs(x))`, which does not overflow.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        Odd in x.
    """
    return _i(1, *floats(x), is_scaled=True)


@builds_nodes
def k0(x: ArrayLike, /) -> Tensor:
    """The modified Bessel function of the second kind, of order 0.

    Parameters
    ----------
    x
        Numbers that are not negative. Others give NaN.

    Returns
    -------
    Tensor
        Infinite at 0.
    """
    return _k(0, *floats(x), is_scaled=False)


@builds_nodes
def k0e(x: ArrayLike, /) -> Tensor:
    """`k0(x) * exp(x)`, which does not underflow.

    Parameters
    ----------
    x
        Numbers that are not negative. Others give NaN.

    Returns
    -------
    Tensor
        Infinite at 0.
    """
    return _k(0, *floats(x), is_scaled=True)


@builds_nodes
def k1(x: ArrayLike, /) -> Tensor:
    """The modified Bessel function of the second kind, of order 1.

    Parameters
    ----------
    x
        Numbers that are not negative. Others give NaN.

    Returns
    -------
    Tensor
        Infinite at 0.
    """
    return _k(1, *floats(x), is_scaled=False)


@builds_nodes
def k1e(x: ArrayLike, /) -> Tensor:
    """`k1(x) * exp(x)`, which does not underflow.

    Parameters
    ----------
    x
        Numbers that are not negative. Others give NaN.

    Returns
    -------
    Tensor
        Infinite at 0.
    """
    return _k(1, *floats(x), is_scaled=True)


@builds_nodes
def j0(x: ArrayLike, /) -> Tensor:
    """The Bessel function of the first kind, of order 0.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        Even in x, and 1 at 0.
    """
    return _j(0, *floats(x))


@builds_nodes
def j1(x: ArrayLike, /) -> Tensor:
    """The Bessel function of the first kind, of order 1.

    Parameters
    ----------
    x
        Any real number.

    Returns
    -------
    Tensor
        Odd in x.
    """
    return _j(1, *floats(x))


@builds_nodes
def y0(x: ArrayLike, /) -> Tensor:
    """The Bessel function of the second kind, of order 0.

    Parameters
    ----------
    x
        Numbers that are not negative. Others give NaN.

    Returns
    -------
    Tensor
        -inf at 0.
    """
    return _y(0, *floats(x))


@builds_nodes
def y1(x: ArrayLike, /) -> Tensor:
    """The Bessel function of the second kind, of order 1.

    Parameters
    ----------
    x
        Numbers that are not negative. Others give NaN.

    Returns
    -------
    Tensor
        -inf at 0.
    """
    return _y(1, *floats(x))


def _i(order: int, x: Tensor, *, is_scaled: bool) -> Tensor:
    size = magnitude(x) if is_scaled else at_most(magnitude(x), 1000)
    near = _i_series(order, size, by_precision(x, 16, 25))
    far = fitted(beyond(size, _I_FAR, 0), (fits.I0_FAR, fits.I1_FAR)[order]) / ops.sqrt(size)
    if is_scaled:
        # Order 0 has a kink at 0, where `abs` gives it the slope 0.
        near *= ops.exp(-size if order else -ops.abs(x))
    else:
        # In two halves, since the result is finite a little further than the exponential is.
        half = ops.exp(size / 2)
        far = far * half * half
    return _with_parity(order, x, ops.where(size < _I_FAR, near, far))


def _i_series(order: int, x: Tensor, terms: int) -> Tensor:
    factorials = (math.factorial(k) * math.factorial(k + order) for k in range(terms))
    series = polynomial(x * x / 4, (1 / product for product in factorials))
    return x / 2 * series if order else series


def _k(order: int, x: Tensor, *, is_scaled: bool) -> Tensor:
    singular = _log_times(order, x, _i_series(order, x, by_precision(x, 7, 12)))
    regular = fitted(within(x, _K_FAR), (fits.K0_NEAR, fits.K1_NEAR)[order])
    near = regular / ops.abs(x) + singular if order else regular - singular
    far = fitted(beyond(x, _K_FAR, 3), (fits.K0_FAR, fits.K1_FAR)[order]) / ops.sqrt(x)
    if is_scaled:
        return ops.where(x < _K_FAR, near * ops.exp(x), far)
    return ops.where(x < _K_FAR, near, far * ops.exp(-x))


def _j(order: int, x: Tensor) -> Tensor:
    size = magnitude(x)
    real, imag = _amplitudes(order, size)
    far = real * ops.cos(size) - imag * ops.sin(size)
    return _with_parity(order, x, ops.where(size < _J_FAR, _j_series(order, size), far))


def _j_series(order: int, x: Tensor) -> Tensor:
    series = 1 + x * x * fitted(within(x, _J_FAR), (fits.J0_NEAR, fits.J1_NEAR)[order])
    return x / 2 * series if order else series


def _y(order: int, x: Tensor) -> Tensor:
    regular = fitted(within(x, _J_FAR), (fits.Y0_NEAR, fits.Y1_NEAR)[order])
    singular = 2 / math.pi * _log_times(order, x, _j_series(order, x))
    real, imag = _amplitudes(order, x)
    near = singular + (regular / ops.abs(x) if order else regular)
    return ops.where(x < _J_FAR, near, real * ops.sin(x) + imag * ops.cos(x))


def _amplitudes(order: int, x: Tensor) -> list[Tensor]:
    """The parts of Hankel's function `j + i y` over `exp(i x)`, whose angle is then not rounded."""
    t, scale = beyond(x, _J_FAR, 2), 1 / ops.sqrt(x)
    parts = ((fits.H0_REAL, fits.H0_IMAG), (fits.H1_REAL, fits.H1_IMAG))[order]
    return [fitted(t, fit) * scale for fit in parts]


def _log_times(order: int, x: Tensor, series: Tensor) -> Tensor:
    """`log(x) * series`. The series of order 1 is 0 at 0, and so is the product."""
    return ops.log(ops.where(x == 0, 1, x) if order else x) * series


def _with_parity(order: int, x: Tensor, value: Tensor) -> Tensor:
    return negated_where(x < 0, value) if order else value
