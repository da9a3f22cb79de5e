"""Reductions. Their attributes are `axis`, a tuple counted from the front, and `keepdims`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import BOOL, INT64, Array, extremes, real_dtype
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import Shape, TensorSpec, as_axes, may_broadcast_to, must_match
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Draw, Kind, Sample, sample
from tensorplay.registry.ops.elementwise import DISCRETE, TIES
from tensorplay.registry.parameters import COUNTS, FLAG, SIZES
from tensorplay.registry.promotion import keep_types, to_inexact_type, to_real_float_type

Axes = tuple[int, ...]

_ATTRS = {"axis": COUNTS, "keepdims": FLAG}


def _infer(x: TensorSpec, axis: Axes, keepdims: bool) -> TensorSpec:
    reduced = as_axes(axis, x.ndim)
    sizes = enumerate(x.shape)
    return TensorSpec(
        (1 if a in reduced else size for a, size in sizes if keepdims or a not in reduced), x.dtype
    )


def _samples(draw: Draw) -> list[Sample]:
    return [
        sample(draw(3, 19), axis=(1,), keepdims=False),
        sample(draw(3, 19), axis=(0,), keepdims=True),
        sample(draw(2, 3, 4), axis=(0, 2), keepdims=False),
        sample(draw(), axis=(), keepdims=False),
        sample(draw(0, 3), axis=(1,), keepdims=False),
    ]


def _samples_with_empty_axis(draw: Draw) -> list[Sample]:
    return [*_samples(draw), sample(draw(0, 3), axis=(0,), keepdims=False)]


def with_kept_axes(node: Node, reduced: Tensor) -> Tensor:
    """A tensor like the reduction's output, shaped to broadcast against its input."""
    axis = node.attrs["axis"]
    if node.attrs["keepdims"] or not reduced.ndim:
        return reduced
    x = node.inputs[0]
    return ops.reshape(
        reduced, shape=[1 if a in axis else ops.size_of(x, a) for a in range(x.ndim)]
    )


def spread(node: Node, reduced: Tensor) -> Tensor:
    """A tensor like the reduction's output, repeated to the shape of its input."""
    return ops.broadcast_to(with_kept_axes(node, reduced), shape=ops.shape_of(node.inputs[0]))


def accurate_sum(x: Array, axis: Axes, keepdims: bool) -> Any:
    """`np.sum`, which adds pairwise along one axis only, in a wider precision."""
    if not axis:
        return x
    precision = "float64" if real_dtype(x.dtype).itemsize == 4 else "longdouble"
    wide = np.promote_types(x.dtype, precision) if x.dtype.kind in "fc" else x.dtype
    return np.sum(x, axis, wide, keepdims=keepdims).astype(x.dtype)


sum: Builder = built_in(
    "sum",
    Kind.REDUCTION,
    attrs=_ATTRS,
    compute=accurate_sum,
    infer=_infer,
    gradient=lambda node, grad: [spread(node, grad)],
    samples=_samples_with_empty_axis,
)


def broadcast_axes(shape: Sequence[Any], target: Sequence[Any]) -> Axes:
    """The axes of `shape` along which an array of shape `target` would be repeated."""
    padded = (1,) * (len(shape) - len(target)) + tuple(target)
    return tuple(axis for axis, size in enumerate(padded) if size == 1 and shape[axis] != 1)


def _infer_sum_to_shape(x: TensorSpec, shape: Shape) -> TensorSpec:
    if not may_broadcast_to(shape, x.shape):
        raise ShapeError(f"a gradient of shape {x.shape} does not fit an input of shape {shape}")
    return TensorSpec(shape, x.dtype)


# Undoes a broadcast. Which axes it sums is decided by the planner, once it knows which are 1.
sum_to_shape: Builder = built_in(
    "sum_to_shape",
    Kind.MOVEMENT,
    attrs={"shape": SIZES},
    compute=lambda x, shape: accurate_sum(x, broadcast_axes(x.shape, shape), True).reshape(shape),
    infer=_infer_sum_to_shape,
    promote=keep_types,
    gradient=lambda node, g: [ops.broadcast_to(g, shape=ops.shape_of(node.inputs[0]))],
    samples=lambda draw: [
        sample(draw(2, 3, 4), shape=(3, 1)),
        sample(draw(19), shape=()),
        sample(draw(0, 3), shape=(1, 3)),
    ],
)


def sum_like(x: Tensor, model: Tensor) -> Tensor:
    """`x` summed over the axes along which `model` was broadcast."""
    if must_match(x.shape, model.shape):
        return x
    return sum_to_shape(x, shape=ops.shape_of(model))


def _product_of_others(x: Tensor, axis: int) -> Tensor:
    """At each position, the product of the rest of its line. No division, so zeros are safe."""

    def before(line: Tensor) -> Tensor:
        return ops.cumulative_prod(ops.shifted(line, axis, fill=1), axis=axis)

    return before(x) * ops.flip(before(ops.flip(x, axis=(axis,))), axis=(axis,))


def _prod_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    # A product over several axes is a chain of products over one.
    x, term = node.inputs[0], with_kept_axes(node, grad)
    for axis in node.attrs["axis"]:
        term = term * _product_of_others(x, axis)
        x = prod(x, axis=(axis,), keepdims=True)
    return [term]


prod: Builder = built_in(
    "prod",
    Kind.REDUCTION,
    attrs=_ATTRS,
    compute=lambda x, axis, keepdims: np.prod(x, axis, x.dtype, keepdims=keepdims),
    infer=_infer,
    gradient=_prod_gradient,
    samples=_samples_with_empty_axis,
)


def _infer_extreme(
    x: TensorSpec, axis: Axes, keepdims: bool, allow_empty: bool = False
) -> TensorSpec:
    result = _infer(x, axis, keepdims)
    if not allow_empty and any(x.shape[reduced] == 0 for reduced in axis):
        raise ShapeError(f"shape {x.shape} has no elements along axes {axis} to choose from")
    return result


def _extreme_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    """A NaN equals no element and beats none, so every element gets a share, which is NaN.

    Each comparison has one reader, so neither is stored.
    """
    (x,), extreme = node.inputs, with_kept_axes(node, node.outputs[0])
    ties = sum(ops.cast(x == extreme, dtype=grad.dtype), axis=node.attrs["axis"], keepdims=True)
    share = with_kept_axes(node, grad) / ops.where(ties == 0, np.nan, ties)
    return [ops.where(x < extreme if node.op == "max" else x > extreme, 0, share)]


def _extreme(name: str, function: Callable[..., Any], end: int) -> Builder:
    def compute(x: Array, axis: Axes, keepdims: bool, allow_empty: bool = False) -> Any:
        start = {"initial": extremes(x.dtype)[end]} if allow_empty else {}
        return function(x, axis, keepdims=keepdims, **start)

    return built_in(
        name,
        Kind.REDUCTION,
        attrs=_ATTRS | {"allow_empty": FLAG.with_default(False)},
        compute=compute,
        infer=_infer_extreme,
        gradient=_extreme_gradient,
        kinks=TIES,
        samples=_samples,
    )


max: Builder = _extreme("max", np.max, end=0)
min: Builder = _extreme("min", np.min, end=1)


def _quantifier(name: str, extreme: Builder) -> Builder:
    return built_in(
        name,
        Kind.REDUCTION,
        attrs=_ATTRS,
        compute=getattr(np, name),
        expand=partial(extreme, allow_empty=True),
        promote=lambda types: [BOOL],
        gradient=DISCRETE,
        samples=lambda draw: [
            sample(x.real > 0, **attrs) for (x,), attrs in _samples_with_empty_axis(draw)
        ],
    )


any_: Builder = _quantifier("any", max)
all_: Builder = _quantifier("all", min)


_INT32 = np.dtype("int32")


def _position_of(name: str, extreme: Builder) -> Builder:
    def expand(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
        found = (x == extreme(x, axis=axis, keepdims=True)) | ops.isnan(x)
        # A vector holds twice as many 32-bit positions, and more processors can compare those.
        length = x.shape[axis[0]]
        dtype = _INT32 if isinstance(length, int) and length < 2**31 else INT64
        positions = ops.cast(ops.positions_along(x, *axis), dtype=dtype)
        first = min(ops.where(found, positions, extremes(dtype)[1]), axis=axis, keepdims=keepdims)
        return ops.cast(first, dtype=INT64)

    return built_in(
        name,
        Kind.REDUCTION,
        attrs=_ATTRS,
        compute=lambda x, axis, keepdims: getattr(np, name)(x, *axis, keepdims=keepdims),
        expand=expand,
        gradient=DISCRETE,
        samples=lambda draw: [case for case in _samples(draw) if len(case.attrs["axis"]) == 1],
    )


argmax: Builder = _position_of("argmax", max)
argmin: Builder = _position_of("argmin", min)


def count_along(x: Tensor, axis: Axes) -> Any:
    """The number of elements that a reduction combines, as an operand that keeps x's type."""
    count = ops.product([ops.size_of(x, reduced) for reduced in axis])
    return ops.cast(count, dtype=x.dtype) if isinstance(count, Tensor) else count


mean: Builder = built_in(
    "mean",
    Kind.REDUCTION,
    attrs=_ATTRS,
    expand=lambda x, axis, keepdims: sum(x, axis=axis, keepdims=keepdims) / count_along(x, axis),
    promote=to_inexact_type,
    samples=_samples_with_empty_axis,
)


def lowered(x: Tensor, shift: Tensor) -> Tensor:
    """`x - shift`, and 0 where both are +inf, so that such elements share all the weight."""
    return ops.where(x == np.inf, 0, x - shift)


def shifted_exponentials(x: Tensor, axis: Axes) -> tuple[Tensor, Tensor, Tensor]:
    """`shift`, `exp(x - shift)` and its sum, where the shift keeps them from overflowing."""
    largest = ops.stop_gradient(max(x, axis=axis, keepdims=True, allow_empty=True))
    shift = ops.where(largest > -np.inf, largest, 0)
    exponentials = ops.exp(lowered(x, shift))
    return shift, exponentials, sum(exponentials, axis=axis, keepdims=True)


def _expand_logsumexp(x: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    shift, _, total = shifted_exponentials(x, axis)
    result = ops.log(total) + shift
    kept = [ops.size_of(x, other) for other in range(x.ndim) if other not in axis]
    return result if keepdims else ops.reshape(result, shape=kept)


def _logsumexp_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    _, exponentials, total = shifted_exponentials(node.inputs[0], node.attrs["axis"])
    return [ops.where(total == 0, 0, with_kept_axes(node, grad) / total) * exponentials]


logsumexp: Builder = built_in(
    "logsumexp",
    Kind.REDUCTION,
    attrs=_ATTRS,
    infer=_infer,
    expand=_expand_logsumexp,
    promote=to_real_float_type,
    gradient=_logsumexp_gradient,
    kinks="gradient 0 on a slice that is all -inf; elements of +inf share it equally",
    samples=_samples_with_empty_axis,
)
