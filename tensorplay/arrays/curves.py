"""Functions given by a table or by coefficients."""

from typing import Any

from tensorplay.arrays.arguments import converted
from tensorplay.arrays.control_flow import scan
from tensorplay.arrays.sorting import argsort, searchsorted
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, promote_operands
from tensorplay.registry.promotion import to_linear_algebra_type

__all__ = ["interp", "polyval"]

# Longer polynomials are evaluated by a loop, which keeps the graph small but does not fuse.
_MAX_UNROLLED = 32


@builds_nodes
def interp(
    x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None
) -> Tensor:
    """The piecewise linear function through the points (xp, fp), at x. xp must ascend.

    At a knot the slope is that of the piece to its right; at the last, of the last piece.
    """
    x, xp = promote_operands([x, xp], to_linear_algebra_type)
    if xp.ndim != 1 or xp.shape == (0,):
        raise ShapeError(f"xp must be a vector of at least one point, not of shape {xp.shape}")
    (fp,) = promote_operands([fp], to_linear_algebra_type)  # Integers' differences would wrap.
    fp = ops.shaped_like(fp, xp, "fp")
    if period is not None:
        period = ops.abs(converted(period, x.dtype))
        period = ops.require(period, period > 0, error="value", message="the period cannot be 0")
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
def polyval(p: Any, x: Any) -> Tensor:
    """The polynomial with the coefficients p, the highest power's first, at x."""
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
