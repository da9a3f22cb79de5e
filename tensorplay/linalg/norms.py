"""Norms, and condition numbers.

Each norm has slope 0 at 0, and none overflows or underflows before its result does.
"""

from __future__ import annotations

from collections.abc import Sequence
from numbers import Real
from typing import Literal, TypeAlias, cast

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import inexact
from tensorplay.graph.aliases import ArrayLike, Axes
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.shapes import as_axes
from tensorplay.graph.tensor import Tensor
from tensorplay.linalg.decompositions import as_matrices, svdvals
from tensorplay.linalg.systems import inv
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type

MatrixOrder: TypeAlias = float | Literal["fro", "nuc"]


@builds_nodes
def vector_norm(
    x: ArrayLike, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`, which overflows only if its result does.

    Parameters
    ----------
    x
        Real or complex numbers.
    axis
        The axis or axes that make a vector. By default all.
    keepdims
        Whether those axes stay, with size 1.
    ord
        Any number. inf gives the largest magnitude, -inf the smallest, and 0 counts the elements
        that are not 0.

    Returns
    -------
    Tensor
        Real. Its slope is 0 at a vector of zeros, where the square of the Euclidean norm still has
        its true Hessian. Elements that tie for an extreme share the gradient. A 0 among other
        elements has slope 0 if `ord` is at least 1, and NaN if `ord` is between 0 and 1. The order
        0 has no gradient.

    Examples
    --------
    >>> tp.linalg.vector_norm([[3.0, 4.0], [0.0, 0.0]], axis=1).eval()
    array([5., 0.])
    """
    if not isinstance(ord, Real) or np.isnan(float(ord)):
        raise ArgumentError(f"the order of a vector norm must be a number, not {ord!r}")
    (x,) = inexact(x)
    axes, order, sizes = sorted(as_axes(axis, x.ndim)), float(ord), ops.abs(x)
    if order == np.inf:
        result = _largest(sizes, axes)
    elif order == -np.inf:
        result = arrays.min(sizes, axes, keepdims=True)
    elif order in (0, 1):
        terms = sizes if order else as_type(sizes != 0, sizes.dtype)
        result = arrays.sum(terms, axes, keepdims=True)
    else:
        result = _power_norm(x, axes, order)
    return result if keepdims else arrays.squeeze(result, axes)


@builds_nodes
def matrix_norm(x: ArrayLike, /, *, keepdims: bool = False, ord: MatrixOrder = "fro") -> Tensor:
    """A norm of each matrix.

    Parameters
    ----------
    x
        Matrices of shape (..., m, n).
    keepdims
        Whether the last two axes stay, with size 1.
    ord
        "fro" is the root of the sum of squared magnitudes, and "nuc" the sum of the singular
        values. 2 is the largest singular value, 1 the largest sum of a column's magnitudes, and inf
        that of a row's. -2, -1 and -inf take the smallest.

    Returns
    -------
    Tensor
        Real. Its slope is 0 at a matrix of zeros, and ties for an extreme share the gradient. For
        "nuc" at a singular matrix it is a subgradient, and rounding decides which.
    """
    x = as_matrices(x)
    if not isinstance(ord, str | Real):
        raise ArgumentError(f"the order of a matrix norm must be a name or a number, not {ord!r}")
    if ord == "fro":
        result = vector_norm(x, axis=(-2, -1))
    elif ord == "nuc":
        result = vector_norm(svdvals(x), axis=-1, ord=1)
    elif ord in (2, -2):
        result = vector_norm(svdvals(x), axis=-1, ord=ord * np.inf)
    elif ord in (1, -1, np.inf, -np.inf):
        sums = arrays.sum(ops.abs(x), axis=-2 if abs(ord) == 1 else -1)
        result = vector_norm(sums, axis=-1, ord=ord * np.inf)
    else:
        raise ArgumentError(f"{ord!r} is not the order of a matrix norm")
    return ops.per_matrix(result) if keepdims else result


@builds_nodes
def norm(
    x: ArrayLike, ord: MatrixOrder | None = None, axis: Axes = None, keepdims: bool = False
) -> Tensor:
    """`vector_norm` along one axis, or `matrix_norm` along two.

    Parameters
    ----------
    x
        Real or complex numbers.
    ord
        The order, as for those. By default the root of the sum of squared magnitudes, along any
        number of axes.
    axis
        One axis, or those of the rows and the columns. By default all.
    keepdims
        Whether those axes stay, with size 1.

    Returns
    -------
    Tensor
        Real. Its slope is 0 where x is all zeros, and ties for an extreme share the gradient.
    """
    (x,) = inexact(x)
    axes = as_axes(axis, x.ndim)
    if ord is None or len(axes) == 1:
        order = 2 if ord is None else cast(float, ord)  # `vector_norm` refuses a name.
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=order)
    if len(axes) != 2:
        raise ShapeError(f"a norm of order {ord!r} needs one axis or two, not {len(axes)}")
    result = matrix_norm(arrays.moveaxis(x, axes, (-2, -1)), ord=ord)
    return arrays.expand_dims(result, axes) if keepdims else result


@builds_nodes
def cond(x: ArrayLike, p: MatrixOrder | None = None) -> Tensor:
    """The condition number: the norm of each matrix times that of its inverse.

    Parameters
    ----------
    x
        Matrices. They must be square, unless p is None, 2 or -2.
    p
        The order of the norm, as for `matrix_norm`. By default 2.

    Returns
    -------
    Tensor
        Infinite for a singular matrix, where it has no derivative. If p is None, 2 or -2 and
        singular values tie for an extreme, the gradient goes to just one of them.
    """
    x = as_matrices(x)
    if 0 in x.shape[-2:]:
        raise ShapeError("an empty matrix has no condition number")
    if p in (None, 2, -2):
        values = svdvals(x)
        largest, smallest = values[..., 0], values[..., -1]
        ratio = smallest / largest if p == -2 else largest / smallest
    else:
        ratio = matrix_norm(x, ord=p) * matrix_norm(inv(x, on_error="nan"), ord=p)
    return ops.where(ops.isnan(ratio) & ~arrays.any(ops.isnan(x), (-2, -1)), np.inf, ratio)


def _largest(sizes: Tensor, axes: Sequence[int]) -> Tensor:
    largest = ops.max(sizes, axis=axes, keepdims=True, allow_empty=True)
    return ops.where(largest < 0, 0, largest)


def _power_norm(x: Tensor, axes: Sequence[int], order: float) -> Tensor:
    sizes = ops.abs(x)
    extreme = ops.max if order > 0 else ops.min
    decisive = ops.stop_gradient(extreme(sizes, axis=axes, keepdims=True, allow_empty=True))
    # Only where the powers would leave the type's range, since scaling costs a rounding.
    safe = float(np.finfo(sizes.dtype).max) ** (1 / max(4 * abs(order), 2))
    is_extreme = (decisive > safe) | (decisive < 1 / safe)
    scale = ops.where(is_extreme & (decisive > 0) & ops.isfinite(decisive), decisive, 1)
    if order != 2:
        total = arrays.sum((sizes / scale) ** order, axes, keepdims=True)
        return ops.where(decisive <= 0, 0, scale * total ** (1 / order))
    total = arrays.sum(arrays.real((x / scale) * arrays.conj(x / scale)), axes, keepdims=True)
    # Autograd recognises this form as a norm, and keeps its even powers smooth at 0.
    return scale * ops.where(total == 0, 0, ops.sqrt(total))
