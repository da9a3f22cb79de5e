"""Jacobians and Hessians: one sweep, batched over the vectors of a basis."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, TypeAlias, overload

from tensorplay.arrays.control_flow import scan
from tensorplay.arrays.manipulation import moveaxis
from tensorplay.autograd.batching.vmap import vmap
from tensorplay.autograd.cotangent import Cotangent, or_zeros, values_of
from tensorplay.autograd.explain import explanation, is_computed_from
from tensorplay.autograd.forward import push_forward, tangent_for
from tensorplay.autograd.grad_mode import differentiates
from tensorplay.autograd.gradients import gradients, tensor_list
from tensorplay.autograd.sweep import sweep
from tensorplay.autograd.transposition import accepts_iteration
from tensorplay.graph.aliases import ArrayLike, Nested
from tensorplay.graph.dtypes import is_inexact, widened
from tensorplay.graph.errors import (
    ArgumentError,
    ArgumentTypeError,
    ForwardModeError,
    GradientNotRegisteredError,
    ShapeError,
)
from tensorplay.graph.modes import setting
from tensorplay.graph.nesting import flatten, leaves_like, mapped, unflatten
from tensorplay.graph.shapes import Shape, as_integer, is_known, may_be_equal
from tensorplay.graph.source import user_source
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.aggregations import find_aggregation
from tensorplay.registry.apply import as_type
from tensorplay.registry.attributes import Size

Direction: TypeAlias = Literal["forward", "reverse"]

_MODES = (None, "forward", "reverse")
# The size assumed for an unknown dimension of y when choosing forward or reverse mode.
_TYPICAL_SIZE = 64
# Rows of a Hessian that exist at once for its diagonal: enough to fill vectors and tiles.
_DIAGONAL_CHUNK = 16


@overload
def jacobian(
    y: Tensor, x: Tensor, *, mode: Direction | None = None, chunk_size: int | None = None
) -> Tensor: ...
@overload
def jacobian(
    y: object, x: object, *, mode: Direction | None = None, chunk_size: int | None = None
) -> Nested: ...
@differentiates
def jacobian(
    y: Nested, x: Nested, *, mode: Direction | None = None, chunk_size: int | None = None
) -> Nested:
    """The derivative of each element of y in each element of x.

    Parameters
    ----------
    y, x
        Tensors. Either may nest in lists, tuples and dicts.
    mode
        "forward" sweeps once for each element of x, and "reverse" for each of y. By default, the
        one with fewer sweeps, or reverse if some gradient rule gives no forward mode.
    chunk_size
        How many sweeps are made at once, which bounds their memory. By default all.

    Returns
    -------
    Tensor
        Of shape `y.shape + x.shape`; for nests, one for each x within one for each y. For a complex
        x, a row is the gradient of the real part of y's element.

    Warns
    -----
    UserWarning
        If y is not computed from x. The result is then zeros.

    Examples
    --------
    >>> x = tp.constant([2.0, 3.0])
    >>> tp.jacobian(tp.stack([x[0] * x[1], x[1]]), x).eval().tolist()
    [[3.0, 2.0], [0.0, 1.0]]
    """
    options = _checked(mode, chunk_size)
    return mapped(lambda output: mapped(partial(_warned_jacobian, output, **options), x), y)


@differentiates
def batch_jacobian(
    y: Tensor, x: Tensor, *, mode: Direction | None = None, chunk_size: int | None = None
) -> Tensor:
    """The Jacobian of each row of y in the same row of x.

    Parameters
    ----------
    y, x
        Tensors with equally many rows. No row of y may depend on another row of x, or the result
        has sums over the rows.
    mode, chunk_size
        As for `jacobian`. The sweeps are as many as for one row.

    Returns
    -------
    Tensor
        Of shape `(batch, *y.shape[1:], *x.shape[1:])`.
    """
    _require_tensors(y, x)
    if not (y.ndim and x.ndim and may_be_equal(y.shape[0], x.shape[0])):
        raise ShapeError(
            f"y and x need a first axis of one size, not shapes {y.shape} and {x.shape}"
        )
    shape = (ops.size_of(x, 0), *ops.shape_of(y)[1:])
    y = ops.ensure_shape(y, shape=shape, what="y, with a row for each of x's,")
    return _warned_jacobian(y, x, shared=1, **_checked(mode, chunk_size))


@differentiates
def hessian(
    y: Tensor, x: Tensor, *, mode: Direction | None = None, chunk_size: int | None = None
) -> Tensor:
    """The second derivatives of the sum of y in each pair of elements of x.

    Parameters
    ----------
    y, x
        Real tensors.
    mode, chunk_size
        As for `jacobian`, which this takes of the gradient.

    Returns
    -------
    Tensor
        Of shape `x.shape + x.shape`.

    Examples
    --------
    >>> x = tp.constant([1.0, 2.0])
    >>> tp.hessian(x[0] ** 2 * x[1], x).eval().tolist()
    [[4.0, 2.0], [2.0, 0.0]]
    """
    return dense_jacobian(slope_of(y, x), x, **_checked(mode, chunk_size))


@overload
def hessian_diagonal(y: Tensor, x: Tensor) -> Tensor: ...
@overload
def hessian_diagonal(y: Tensor, x: object) -> Nested: ...
@differentiates
def hessian_diagonal(y: Tensor, x: Nested) -> Nested:
    """The diagonal of `hessian(y, x)`, exactly.

    It takes a sweep for each element, and holds only a few of the Hessian's rows at once.

    Parameters
    ----------
    y
        A real tensor, whose sum is differentiated.
    x
        A real tensor, or a nest of them.

    Returns
    -------
    Tensor
        Of x's shape, and nested as x is.
    """
    return mapped(partial(_diagonal, y), x)


@overload
def hvp(y: Tensor, x: Tensor, v: ArrayLike) -> Tensor: ...
@overload
def hvp(y: Tensor, x: object, v: object) -> Nested: ...
@differentiates
def hvp(y: Tensor, x: Nested, v: Nested) -> Nested:
    """The Hessian times a vector, without forming the Hessian.

    Parameters
    ----------
    y
        The tensor whose sum is differentiated.
    x
        A tensor, or a nest of them.
    v
        The vector: an array or a tensor of x's shape, nested as x is.

    Returns
    -------
    Tensor
        Of x's shape, and nested as x is. It costs about two gradients.

    Examples
    --------
    >>> x = tp.constant([1.0, 2.0])
    >>> tp.hvp(tp.sum(x**3), x, np.array([1.0, 1.0])).eval()
    array([ 6., 12.])
    """
    xs, structure = flatten(x)
    vs = [v] if isinstance(x, Tensor) else leaves_like(structure, v)
    if vs is None:
        raise ArgumentError("v must be nested as x is, with an array or a tensor for each")
    directions = list(map(tangent_for, tensor_list(xs, "x"), vs))
    slopes = gradients(y, xs, unconnected="zero")
    return unflatten(structure, gradients(slopes, xs, directions, unconnected="zero"))


def dense_jacobian(
    y: Tensor, x: Tensor, shared: int = 0, mode: str | None = None, chunk_size: int | None = None
) -> Tensor:
    """The Jacobian at each position of the first `shared` axes, which y and x have in common."""
    again = partial(dense_jacobian, x=x, shared=shared, mode=mode, chunk_size=chunk_size)
    if not (is_inexact(x.dtype) and is_inexact(y.dtype)):
        dtype = widened(x.dtype if is_inexact(x.dtype) else y.dtype)
        return ops.filled((*ops.shape_of(y), *ops.shape_of(x)[shared:]), 0, dtype)
    if y.dtype.kind == "c":
        of_real_part = again(ops.real(y))
        return (
            of_real_part if x.dtype.kind == "c" else ops.complex(of_real_part, again(ops.imag(y)))
        )
    is_narrow = _count(x.shape[shared:]) * (1 + (x.dtype.kind == "c")) < _count(y.shape[shared:])
    if mode is None and is_narrow and is_known(x.shape[shared:]):
        try:
            with setting(accepts_iteration, False):
                return again(y, mode="forward")
        except (ForwardModeError, GradientNotRegisteredError):
            pass
    if mode == "forward":
        return _stacked(partial(jacobian_column, y, x), x, shared, chunk_size, y.ndim)
    return _stacked(partial(jacobian_row, y, x), y, shared, chunk_size, shared)


def _checked(mode: Any, chunk_size: Any) -> dict[str, Any]:
    if not (mode is None or (isinstance(mode, str) and mode in _MODES)):
        raise ArgumentError(f"mode must be one of {_MODES}, not {mode!r}")
    if chunk_size is not None and as_integer(chunk_size, "chunk_size") < 1:
        raise ArgumentError(f"chunk_size must be at least 1, not {chunk_size}")
    return {"mode": mode, "chunk_size": chunk_size and int(chunk_size)}


def _warned_jacobian(y: Tensor, x: Tensor, **options: Any) -> Tensor:
    warn_if_unrelated(y, x)
    return dense_jacobian(y, x, **options)


def _require_tensors(y: Any, x: Any) -> None:
    if callable(y):
        raise ArgumentTypeError(
            "y must be a tensor, not a function; pass f(x) for a tensor x, and wrap the whole in "
            "tp.jit to call it on arrays"
        )
    for tensor in (y, x):
        if not isinstance(tensor, Tensor):
            raise ArgumentTypeError(f"y and x must each be one tensor, not {tensor!r}")
    tensor_list([y, x], "y and x")


def warn_if_unrelated(y: Tensor, x: Tensor) -> None:
    """Raise unless both are tensors, and warn if y has no derivative in x."""
    _require_tensors(y, x)
    if not (is_inexact(x.dtype) and is_computed_from(y, x)):
        warnings.warn_explicit(
            f"Zeros stand in for the result: {explanation([y], x)}", UserWarning, *user_source()
        )


def slope_of(y: Tensor, x: Tensor) -> Tensor:
    """The gradient whose Jacobian is the Hessian."""
    warn_if_unrelated(y, x)
    require_real(y, x)
    return gradients(y, x, unconnected="zero")[0]


def require_real(*tensors: Tensor) -> None:
    """Raise for what has no one Hessian."""
    if any(x.dtype.kind == "c" for x in tensors):
        raise ArgumentTypeError(
            "a Hessian needs a real y and a real x; work with the real and imaginary parts, "
            "or use tp.hvp"
        )


def _count(shape: Shape) -> int:
    return math.prod(size if isinstance(size, int) else _TYPICAL_SIZE for size in shape)


def _unit(chosen: Tensor, like: Tensor, number: complex = 1) -> Cotangent:
    """A basis vector. Its mask keeps an infinite slope elsewhere from spoiling it with NaN."""
    value = ops.where(chosen, as_type(number, widened(like.dtype)), 0)
    return Cotangent(ops.broadcast_to(value, shape=ops.shape_of(like)), chosen)


def jacobian_row(y: Tensor, x: Tensor, chosen: Tensor) -> Tensor:
    """The sum of the Jacobian's rows for the chosen elements of a real y, by a reverse sweep."""
    found = sweep([(y, _unit(chosen, y))], [x], find_aggregation("add_n"))
    return ops.conjugate(*or_zeros(values_of(found), [x]))


def jacobian_column(y: Tensor, x: Tensor, chosen: Tensor) -> Tensor:
    """The sum of its columns for the chosen elements of x, by a forward sweep."""

    def along(number: complex) -> Tensor:
        return or_zeros(values_of(push_forward([(x, _unit(chosen, x, number))], [y])), [y])[0]

    column = ops.complex(along(1), along(1j)) if x.dtype.kind == "c" else along(1)
    return as_type(column, widened(x.dtype))


def _diagonal(y: Tensor, x: Tensor) -> Tensor:
    slope = slope_of(y, x)
    if not is_inexact(x.dtype):
        return slope

    def entry(chosen: Tensor) -> Tensor:
        own = ops.where(chosen, jacobian_row(slope, x, chosen), 0)
        return ops.sum(own, axis=tuple(range(x.ndim)), keepdims=False)

    return _stacked(entry, x, 0, _DIAGONAL_CHUNK, 0)


def _stacked(
    function: Callable[[Tensor], Tensor], x: Tensor, shared: int, chunk_size: int | None, axis: int
) -> Tensor:
    """`function(chosen)`, with `chosen` true at each position of x in turn, stacked at `axis`."""
    shape = ops.shape_of(x)[shared:]
    count = ops.product(shape)
    each = vmap(lambda number: function(ops.iota(shape=shape) == number))
    if chunk_size is None or (isinstance(count, int) and count <= chunk_size):
        stack = each(ops.iota(shape=(count,)))
    else:
        # The numbers that pad the last chunk choose no position.
        chunks = ops.iota(shape=(-(-count // chunk_size), chunk_size))
        _, padded = scan(lambda _, numbers: (None, each(numbers)), None, chunks)
        stack = ops.slice_along(_regrouped(padded, 0, 2, None), 0, 0, count)
    return _regrouped(moveaxis(stack, 0, axis), axis, axis + 1, shape)


def _regrouped(x: Tensor, start: int, stop: int, sizes: Sequence[Size] | None) -> Tensor:
    """x with its axes from `start` to `stop` reshaped to `sizes`, or for None, to one axis."""
    shape = ops.shape_of(x)
    middle = [ops.product(shape[start:stop])] if sizes is None else sizes
    return ops.reshape(x, shape=(*shape[:start], *middle, *shape[stop:]))
