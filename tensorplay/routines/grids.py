"""Ranges on a logarithmic scale, and grids of coordinates."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, overload

from tensorplay import arrays
from tensorplay.arrays.arguments import (
    as_size,
    as_sizes,
    inexact,
    one_of,
    required,
    tensor_list,
)
from tensorplay.arrays.indexing import in_mode, integer_indices
from tensorplay.arrays.masks import unravelled
from tensorplay.graph.aliases import ArrayLike, DTypeLike, ShapeLike, SizeLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import BOOL, as_array, as_dtype
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, holds_tensors
from tensorplay.registry.table import checked_callable

__all__ = [
    "fromfunction", "geomspace", "indices", "ix_", "logspace", "ravel_multi_index", "unravel_index",
]  # fmt: skip


@builds_nodes
def logspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: SizeLike = 50,
    endpoint: bool = True,
    base: ArrayLike = 10.0,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    """Powers whose exponents are evenly spaced.

    Parameters
    ----------
    start, stop
        The first exponent and the last.
    num, endpoint, dtype, axis
        As for `linspace`.
    base
        What is raised to them.

    Returns
    -------
    Tensor
        `base ** linspace(start, stop, num)`.
    """
    start, stop, base = arrays.broadcast_arrays(*inexact(start, stop, base))
    return _placed(base ** arrays.linspace(start, stop, num, endpoint), dtype, axis)


@builds_nodes
def geomspace(
    start: ArrayLike,
    stop: ArrayLike,
    num: SizeLike = 50,
    endpoint: bool = True,
    dtype: DTypeLike | None = None,
    axis: int = 0,
) -> Tensor:
    """A geometric progression.

    Parameters
    ----------
    start, stop
        Its ends, which cannot be 0.
    num, endpoint, dtype, axis
        As for `linspace`.

    Returns
    -------
    Tensor
        Each element is the same multiple of the one before it. The ends are exact.
    """
    start, stop = inexact(start, stop)
    if dtype is not None and as_dtype(dtype).kind == "c":
        start, stop = start + 0j, stop + 0j
    start = required(start, (start != 0) & (stop != 0), "a geometric progression cannot include 0")
    sign = arrays.sign(start)
    values = sign * logspace(ops.log10(start / sign), ops.log10(stop / sign), num, endpoint)
    steps = ops.positions_along(values, 0)
    if endpoint:
        values = ops.where(steps == as_size(num) - 1, stop, values)
    return _placed(ops.where(steps == 0, start, values), dtype, axis)


def _placed(values: Tensor, dtype: DTypeLike | None, axis: int) -> Tensor:
    return arrays.moveaxis(values if dtype is None else arrays.astype(values, dtype), 0, axis)


@overload
def indices(
    dimensions: ShapeLike, dtype: DTypeLike = int, sparse: Literal[False] = False
) -> Tensor: ...
@overload
def indices(
    dimensions: ShapeLike, dtype: DTypeLike = int, *, sparse: Literal[True]
) -> tuple[Tensor, ...]: ...
@builds_nodes
def indices(
    dimensions: ShapeLike, dtype: DTypeLike = int, sparse: bool = False
) -> Tensor | tuple[Tensor, ...]:
    """The coordinates of every element of a grid.

    Parameters
    ----------
    dimensions
        The grid's shape.
    dtype
        The coordinates' type.
    sparse
        Whether to give a tuple of tensors that broadcast to the grid.

    Returns
    -------
    Tensor, or a tuple of them
        The coordinate along axis i is element i.
    """
    lines = [arrays.astype(ops.iota(shape=(size,)), dtype) for size in as_sizes(dimensions)]
    grids = arrays.meshgrid(*lines, indexing="ij", sparse=sparse)
    if sparse:
        return grids
    return arrays.stack(grids) if grids else arrays.zeros(0, dtype)


@builds_nodes
def fromfunction(
    function: Callable[..., Tensor],
    shape: ShapeLike,
    *,
    dtype: DTypeLike = float,
    **kwargs: object,
) -> Tensor:
    """A function of the coordinates of a grid.

    Parameters
    ----------
    function
        Called once, with a tensor of the grid's shape for each axis.
    shape
        The grid's shape.
    dtype
        The coordinates' type.
    **kwargs
        Passed on to the function.

    Returns
    -------
    Tensor
        What the function returns.
    """
    grids = arrays.broadcast_arrays(*indices(shape, dtype, sparse=True))
    return checked_callable(function, "the function")(*grids, **kwargs)


@builds_nodes
def ix_(*args: ArrayLike) -> tuple[Tensor, ...]:
    """Indices for a cross product: `x[ix_(rows, columns)]` has those rows of those columns.

    Parameters
    ----------
    *args
        A vector of integers for each axis, or a mask that is an array.

    Returns
    -------
    tuple of Tensor
        Each lies along its own axis.

    Examples
    --------
    >>> tp.arange(9).reshape(3, 3)[tp.ix_([0, 2], [1, 2])].eval()
    array([[1, 2],
           [7, 8]])
    """

    def line(given: ArrayLike) -> Tensor:
        is_mask = not holds_tensors(given) and as_array(given).dtype == BOOL
        if as_tensor(given).ndim != 1:
            raise ShapeError("each index must be a vector")
        return arrays.nonzero(given)[0] if is_mask else as_tensor(integer_indices(given))

    return arrays.meshgrid(*map(line, args), indexing="ij", sparse=True)


@builds_nodes
def ravel_multi_index(
    multi_index: Sequence[ArrayLike] | Tensor,
    dims: ShapeLike,
    mode: str | Sequence[str] = "raise",
    order: str = "C",
) -> Tensor:
    """Positions in a flattened tensor, from coordinates.

    Parameters
    ----------
    multi_index
        Integers for each axis, which broadcast together.
    dims
        The tensor's shape.
    mode
        A coordinate out of range fails the run, unless this is "wrap" or "clip". It may be given
        for each axis.
    order
        "C" if the last axis changes fastest, and "F" if the first does.

    Returns
    -------
    Tensor
        int64. It has no gradient.
    """
    one_of(order, ("C", "F"), "order")
    coordinates, sizes = tensor_list(multi_index), as_sizes(dims)
    modes = [mode] * len(sizes) if isinstance(mode, str) else mode
    if not len(coordinates) == len(sizes) == len(modes):
        raise ShapeError(f"expected a coordinate and a mode for each of {len(sizes)} axes")
    flat, axes = as_tensor(0), list(zip(coordinates, sizes, modes, strict=True))
    for index, size, rule in axes if order == "C" else axes[::-1]:
        flat = flat * size + ops.check_indices(
            in_mode(index, size, rule), size, what="coordinate", wrap=False
        )
    return flat


@builds_nodes
def unravel_index(indices: ArrayLike, shape: ShapeLike, order: str = "C") -> tuple[Tensor, ...]:
    """Coordinates, from positions in a flattened tensor.

    Parameters
    ----------
    indices
        The positions. One that is out of range fails the run.
    shape
        The tensor's shape.
    order
        "C" if the last axis changes fastest, and "F" if the first does.

    Returns
    -------
    tuple of Tensor
        For each axis, int64 in the shape of `indices`.
    """
    one_of(order, ("C", "F"), "order")
    sizes, step = as_sizes(shape), 1 if order == "C" else -1
    flat = ops.check_indices(integer_indices(indices), ops.product(sizes), what="index", wrap=False)
    return unravelled(flat, sizes[::step])[::step]
