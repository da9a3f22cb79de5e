"""Differences and integrals of sampled values."""

from __future__ import annotations

import math
from typing import overload

from tensorplay import arrays
from tensorplay.arrays.arguments import (
    converted,
    inexact,
    is_sequence,
    required,
    smaller,
)
from tensorplay.arrays.manipulation import between, with_rank
from tensorplay.graph.aliases import ArrayLike, Axes, Nested
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import is_inexact, real_dtype
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError, ShapeError
from tensorplay.graph.shapes import as_axes, as_axis, as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened, promote_operands
from tensorplay.registry.promotion import is_weak

__all__ = ["ediff1d", "gradient", "trapezoid", "unwrap"]


def _steps(spacing: ArrayLike, f: Tensor, axis: int) -> Tensor:
    """One distance, or that from each slice along the axis to the next, in f's precision."""
    (given,) = inexact(as_type(spacing, f.dtype) if is_weak(spacing) else spacing)
    if given.ndim:
        given = ops.ensure_shape(given, shape=(ops.size_of(f, axis),), what="the coordinates")
        given = with_rank(arrays.diff(given)[(..., *[None] * (f.ndim - 1 - axis))], f.ndim)
    return as_type(given, f.dtype if given.dtype.kind == "c" else real_dtype(f.dtype))


def _slopes(f: Tensor, steps: Tensor, axis: int, edge_order: int) -> Tensor:
    """The slopes of the parabolas through each three neighbours, from those of their chords."""

    def part(x: Tensor, start: int | None, stop: int | None) -> Tensor:
        return between(x, axis, start, stop)

    message = f"an axis needs at least {edge_order + 1} elements"
    f = required(f, ops.size_of(f, axis) > edge_order, message)
    chords = arrays.diff(f, axis=axis) / steps
    first, last = part(chords, None, 1), part(chords, -1, None)
    if steps.ndim:
        left, right = part(steps, None, -1), part(steps, 1, None)
        inner = (part(chords, None, -1) * right + part(chords, 1, None) * left) / (left + right)
    else:
        inner = (part(f, 2, None) - part(f, None, -2)) / (2 * steps)
    if edge_order == 2:
        # A parabola's chord has the mean of the slopes at its ends.
        first, last = 2 * first - part(inner, None, 1), 2 * last - part(inner, -1, None)
    slopes = arrays.concat([first, inner, last], axis)
    return ops.shaped_like(slopes, f, f"{message}, since its slopes")


@overload
def gradient(f: ArrayLike, *varargs: ArrayLike, axis: int, edge_order: int = 1) -> Tensor: ...
# Otherwise the kind of result depends on the rank of f, which a type checker cannot see.
@overload
def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1
) -> Nested: ...
@builds_nodes
def gradient(
    f: ArrayLike, *varargs: ArrayLike, axis: Axes = None, edge_order: int = 1
) -> Tensor | tuple[Tensor, ...]:
    """Slopes of sampled values, by central differences. For a graph's derivatives, see `gradients`.

    Parameters
    ----------
    f
        The values.
    *varargs
        The spacing: one distance for all axes, or for each a distance or a vector of coordinates.
    axis
        The axes to differentiate along, by default all.
    edge_order
        1 or 2: the order of the one-sided differences at the ends.

    Returns
    -------
    Tensor, or a tuple with one for each of several axes
        In the shape of f.

    Examples
    --------
    >>> tp.gradient([0.0, 1.0, 4.0, 9.0]).eval()
    array([1., 2., 4., 5.])
    """
    (f,) = inexact(f)
    if not f.ndim:
        raise ShapeError(
            "a scalar has no neighbours; for a graph's derivatives write tp.gradients(y, xs)"
        )
    axes, spacings = as_axes(axis, f.ndim), list(varargs or [1.0])
    if len(spacings) == 1 and not is_sequence(spacings[0]):
        spacings *= len(axes)
    if len(spacings) != len(axes):
        raise ArgumentTypeError(f"expected one distance, or a spacing for each of {len(axes)} axes")
    if as_integer(edge_order, "edge_order") not in (1, 2):
        raise ArgumentError(f"edge_order must be 1 or 2, not {edge_order}")
    pairs = zip(axes, spacings, strict=True)
    slopes = [_slopes(f, _steps(spacing, f, along), along, edge_order) for along, spacing in pairs]
    return slopes[0] if len(slopes) == 1 else tuple(slopes)


@builds_nodes
def trapezoid(
    y: ArrayLike, x: ArrayLike | None = None, dx: ArrayLike = 1.0, axis: int = -1
) -> Tensor:
    """The integral of sampled values, by the trapezoidal rule.

    Parameters
    ----------
    y
        The values.
    x
        Where they were taken: a vector, or a tensor that broadcasts with y.
    dx
        The distance between them, if there is no x.
    axis
        The axis to integrate along.

    Returns
    -------
    Tensor
        Without that axis.

    Examples
    --------
    >>> tp.trapezoid([0, 1, 4], dx=0.5).eval()
    array(1.5)
    """
    (y,) = inexact(y)
    along = as_axis(axis, y.ndim)
    if x is not None:
        x = as_tensor(x)
        dx = (
            arrays.diff(x)[(..., *[None] * (y.ndim - 1 - along))]
            if x.ndim == 1
            else arrays.diff(x, axis=axis)
        )
    return arrays.sum((between(y, along, 1, None) + between(y, along, None, -1)) * dx, axis) / 2


@builds_nodes
def ediff1d(
    ary: ArrayLike, to_end: ArrayLike | None = None, to_begin: ArrayLike | None = None
) -> Tensor:
    """The differences of neighbours in the flattened tensor.

    Parameters
    ----------
    ary
        Numbers.
    to_end, to_begin
        Values to put after the differences, and before them.

    Returns
    -------
    Tensor
        A vector of the type of `ary`.
    """
    x = arrays.ravel(as_widened(ary))
    parts = (to_begin, x[1:] - x[:-1], to_end)
    return arrays.concat([converted(part, x.dtype) for part in parts if part is not None], None)


@builds_nodes
def unwrap(
    p: ArrayLike,
    discont: ArrayLike | None = None,
    axis: int = -1,
    *,
    period: ArrayLike = 2 * math.pi,
) -> Tensor:
    """Phases made continuous, by adding whole periods.

    Parameters
    ----------
    p
        Real numbers.
    discont
        Jumps smaller than this stay. Those of at most half a period always do.
    axis
        The axis to follow.
    period
        The range over which the phases wrap.

    Returns
    -------
    Tensor
        In the shape of p. The added periods count as constants in the gradient for p.

    Examples
    --------
    >>> tp.unwrap([350, 355, 5], period=360).eval()
    array([350, 355, 365])
    """
    x, period = promote_operands([p, period])
    lines = arrays.moveaxis(x, axis, -1)
    jumps = arrays.diff(lines)
    half = period / 2 if is_inexact(x.dtype) else period // 2
    shortest = (jumps + half) % period - half
    # A jump of just half a period keeps its direction.
    shortest = ops.where((2 * shortest == -period) & (jumps > 0), half, shortest)
    stays = ops.abs(jumps) < (period / 2 if discont is None else discont)
    added = arrays.cumsum(ops.where(stays, 0, shortest - jumps), -1, x.dtype)
    size = ops.size_of(lines, -1)
    return x + arrays.moveaxis(ops.pad_along(added, x.ndim - 1, smaller(size, 1), size), -1, axis)
