"""Comparisons of whole tensors or within a tolerance, and questions about one tensor."""

from __future__ import annotations

from tensorplay import arrays
from tensorplay.arrays.arguments import inexact, larger, smaller
from tensorplay.arrays.manipulation import between, with_rank
from tensorplay.graph.aliases import ArrayLike, Axes
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import Array, as_array
from tensorplay.graph.shapes import as_axes, element_count, may_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, holds_tensors

__all__ = [
    "allclose", "array_equal", "array_equiv", "isclose", "iscomplex", "iscomplexobj", "isreal",
    "isrealobj", "ndim", "size",
]  # fmt: skip


@builds_nodes
def isclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Tensor:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself.

    Parameters
    ----------
    a, b
        Numbers.
    rtol, atol
        The relative and the absolute tolerance.
    equal_nan
        Whether NaN is close to NaN.

    Returns
    -------
    Tensor
        Boolean, in the broadcast shape. It has no gradient.
    """
    a, b = inexact(a, b)
    close = ((ops.abs(a - b) <= ops.abs(b) * rtol + atol) & ops.isfinite(b)) | (a == b)
    return close | (ops.isnan(a) & ops.isnan(b)) if equal_nan else close


@builds_nodes
def allclose(
    a: ArrayLike,
    b: ArrayLike,
    rtol: ArrayLike = 1e-05,
    atol: ArrayLike = 1e-08,
    equal_nan: bool = False,
) -> Tensor:
    """Whether `isclose` holds everywhere.

    Parameters
    ----------
    a, b, rtol, atol, equal_nan
        As for `isclose`.

    Returns
    -------
    Tensor
        A boolean scalar. It has no gradient.
    """
    return arrays.all(isclose(a, b, rtol, atol, equal_nan))


@builds_nodes
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Tensor:
    """Whether two tensors have the same shape and the same elements.

    Parameters
    ----------
    a1, a2
        Tensors of any shapes.
    equal_nan
        Whether NaN equals NaN.

    Returns
    -------
    Tensor
        A boolean scalar. It has no gradient.
    """
    a, b = as_tensor(a1), as_tensor(a2)
    fits = as_tensor(may_match(a.shape, b.shape))
    if not may_match(a.shape, b.shape):
        return fits
    # Sizes that only a run can tell may differ. That must give false, and not fail the run.
    for axis in range(a.ndim):
        first, second = ops.size_of(a, axis), ops.size_of(b, axis)
        fits &= first == second
        a, b = (ops.slice_along(x, axis, 0, smaller(first, second)) for x in (a, b))
    return fits & arrays.all((a == b) | (ops.isnan(a) & ops.isnan(b) & bool(equal_nan)))


@builds_nodes
def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Tensor:
    """Whether two tensors broadcast together, and then have the same elements.

    Parameters
    ----------
    a1, a2
        Tensors of any shapes.

    Returns
    -------
    Tensor
        A boolean scalar. It has no gradient.
    """
    a, b = as_tensor(a1), as_tensor(a2)
    a, b, fits = with_rank(a, b.ndim), with_rank(b, a.ndim), as_tensor(True)
    for axis in range(a.ndim):
        first, second = ops.size_of(a, axis), ops.size_of(b, axis)
        stretches = (first == 1) | (second == 1)
        fits &= stretches | (first == second)
        # Sizes that do not fit are cut to the smaller, so that comparing does not fail.
        limit = smaller(first, second) + stretches * larger(first, second)
        a, b = between(a, axis, None, limit), between(b, axis, None, limit)
    return fits & arrays.all(a == b)


@builds_nodes
def isreal(x: ArrayLike) -> Tensor:
    """Whether each element's imaginary part is 0.

    Parameters
    ----------
    x
        Numbers.

    Returns
    -------
    Tensor
        Boolean. It has no gradient.
    """
    return arrays.imag(x) == 0


@builds_nodes
def iscomplex(x: ArrayLike) -> Tensor:
    """Whether each element's imaginary part is other than 0.

    Parameters
    ----------
    x
        Numbers.

    Returns
    -------
    Tensor
        Boolean. It has no gradient.
    """
    return arrays.imag(x) != 0


def _described(a: ArrayLike) -> Tensor | Array:
    """Something with a's shape and type. An array needs no node for that."""
    return as_tensor(a) if holds_tensors(a) else as_array(a)


@builds_nodes
def iscomplexobj(x: ArrayLike) -> bool:
    """Whether x has a complex type.

    Parameters
    ----------
    x
        A tensor or an array.

    Returns
    -------
    bool
        Known before any run.
    """
    return _described(x).dtype.kind == "c"


@builds_nodes
def isrealobj(x: ArrayLike) -> bool:
    """Whether x has any type but a complex one.

    Parameters
    ----------
    x
        A tensor or an array.

    Returns
    -------
    bool
        Known before any run.
    """
    return not iscomplexobj(x)


@builds_nodes
def ndim(a: ArrayLike) -> int:
    """The number of dimensions.

    Parameters
    ----------
    a
        A tensor or an array.

    Returns
    -------
    int
        Known before any run.
    """
    return _described(a).ndim


@builds_nodes
def size(a: ArrayLike, axis: Axes = None) -> int | None:
    """The number of elements.

    Parameters
    ----------
    a
        A tensor or an array.
    axis
        The axes to count along, by default all.

    Returns
    -------
    int or None
        None if only a run can tell, as for `a.size`. `tp.shape` gives such sizes as tensors.
    """
    shape = _described(a).shape
    return element_count(tuple(shape[each] for each in as_axes(axis, len(shape))))
