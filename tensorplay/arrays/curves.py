"""Functions given by a table or by coefficients."""

from __future__ import annotations

from tensorplay.arrays.arguments import converted, inexact, required
from tensorplay.arrays.control_flow import scan
from tensorplay.arrays.sorting import argsort, searchsorted
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, promote_operands

__all__ = ["interp", "polyval"]

# Longer polynomials are evaluated by a loop, which keeps the graph small but does not fuse.
_MAX_UNROLLED = 32


@builds_nodes
def interp(
    x: ArrayLike,
    xp: ArrayLike,
    fp: ArrayLike,
    left: ArrayLike | None = None,
    right: ArrayLike | None = None,
    period: ArrayLike | None = None,
) -> Tensor:
    """The piecewise linear function through the points (xp, fp), at x.

    Parameters
    ----------
    x
        Where to evaluate it.
    xp, fp
        Vectors of one length: the knots, which must ascend, and the values there.
    left, right
        The values before the first knot and after the last, by default those at these knots.
    period
        The period of x and xp, if they wrap around. The knots may then come in any order.

    Returns
    -------
    Tensor
        In the shape of x, and differentiable in x, xp and fp. At a knot the slope is that of the
        piece to its right; at the last, of the last piece. Beyond the knots the slope is 0, and the
        gradient goes to `left` or `right`, or else to the end of fp.

    Examples
    --------
    >>> tp.interp([0.5, 3], [0, 1, 2], [0, 10, 30]).eval()
    array([ 5., 30.])
    """
    x, xp = inexact(x, xp)
    if xp.ndim != 1 or xp.shape == (0,):
        raise ShapeError(f"xp must be a vector of at least one point, not of shape {xp.shape}")
    (fp,) = inexact(fp)  # Integers' differences would wrap.
    fp = ops.shaped_like(fp, xp, "fp")
    if period is not None:
        period = ops.abs(converted(period, x.dtype))
        period = required(period, period > 0, "the period cannot be 0")
        order = argsort(xp % period)
        x, xp, fp = x % period, (xp % period)[order], fp[order]
        xp = ops.concat(xp[-1:] - period, xp, xp[:1] + period, axis=0)
        fp = ops.concat(fp[-1:], fp, fp[:1], axis=0)
    upper = ops.minimum(ops.maximum(searchsorted(xp, x, "right"), 1), ops.size_of(xp, 0) - 1)
    lower = ops.maximum(upper - 1, 0)
    start, end, first, last = xp[lower], xp[upper], fp[lower], fp[upper]
    line = first + (x - start) / (end - start) * (last - first)
    # An interval of zero width or with an infinite end has no slope, so an end's value is used.
    ends = ops.where(x == end, last, ops.where(x == start, first, first + last))
    inside = ops.where(ops.isnan(line) & ~ops.isnan(x), ends, line)
    inside = ops.where(x > xp[-1], fp[-1] if right is None else right, inside)
    return ops.where(x < xp[0], fp[0] if left is None else left, inside)


@builds_nodes
def polyval(p: ArrayLike, x: ArrayLike) -> Tensor:
    """The value of a polynomial, by Horner's rule.

    Parameters
    ----------
    p
        The coefficients along a first axis, the highest power's first.
    x
        Where to evaluate it.

    Returns
    -------
    Tensor
        In the shape that x and one coefficient broadcast to.

    Examples
    --------
    >>> tp.polyval([1, 0, -2], [0, 3]).eval()
    array([-2,  7])
    """
    p, x = promote_operands([p, as_tensor(x)])
    if not p.ndim:
        raise ShapeError("the coefficients must lie along a first axis")
    result = ops.filled_like(x, 0)
    if isinstance(p.shape[0], int) and p.shape[0] <= _MAX_UNROLLED:
        for coefficient in p:
            result = result * x + coefficient
        return result
    start = result + ops.filled(ops.shape_of(p)[1:], 0, p.dtype)
    return scan(lambda total, coefficient: (total * x + coefficient, None), start, p)[0]
