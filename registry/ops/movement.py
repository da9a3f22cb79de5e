"""Ops that move elements without changing them. Each one's gradient moves them back."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import (
    Shape,
    TensorSpec,
    as_axes,
    common_shape,
    element_count,
    may_be_equal,
    may_broadcast_to,
    may_match,
    must_match,
)
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.attributes import Size, symbolic_attrs
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.descriptions import ANY_TYPE, Unary
from tensorplay.registry.op import Kind, NoGradient, sample
from tensorplay.registry.ops.elementwise import samples_of
from tensorplay.registry.parameters import COUNT, COUNTS, SIZES, TEXT
from tensorplay.registry.promotion import to_common_storage

# The most inputs that one kernel joins or adds.
MAX_OPERANDS = 16

identity: Builder = built_in(
    "identity",
    Kind.MOVEMENT,
    compute=lambda x: x,
    infer=lambda x: x,
    gradient=lambda node, grad: [grad],
    samples=samples_of(1),
    doc="x itself, as a new tensor that `name=` can name.",
)
stop_gradient: Unary = built_in(
    "stop_gradient",
    Kind.MOVEMENT,
    compute=lambda x: x,
    infer=lambda x: x,
    gradient=NoGradient("it is there to stop gradients"),
    samples=samples_of(1),
    doc="x itself, but a constant as far as gradients are concerned.",
    types=ANY_TYPE,
)


def _infer_ensure_shape(x: TensorSpec, shape: Shape, what: str) -> TensorSpec:
    if not may_match(x.shape, shape):
        raise ShapeError(f"{what} must have shape {shape}, not {x.shape}")
    return TensorSpec(shape, x.dtype)


ensure_shape: Builder = built_in(
    "ensure_shape",
    Kind.MOVEMENT,
    attrs={"shape": SIZES, "what": TEXT},
    compute=lambda x, shape, what: x,
    infer=_infer_ensure_shape,
    gradient=lambda node, grad: [grad],
    samples=lambda draw: [sample(draw(*s), shape=s, what="x") for s in [(2, 3), (), (0, 3)]],
)


def shaped_like(x: Tensor, model: Tensor, what: str) -> Tensor:
    """`x`, which must have the shape of `model`: now if that is known, else in each run."""
    if must_match(x.shape, model.shape):
        return x
    return ensure_shape(x, shape=ops.shape_of(model), what=what)


def _infer_reshape(x: TensorSpec, shape: Shape) -> TensorSpec:
    result = TensorSpec(shape, x.dtype)
    if not may_be_equal(element_count(x.shape), element_count(shape)):
        raise ShapeError(f"cannot reshape {x.shape} to {shape}: the numbers of elements differ")
    return result


reshape: Builder = built_in(
    "reshape",
    Kind.MOVEMENT,
    attrs={"shape": SIZES},
    compute=lambda x, shape: x.reshape(shape),
    infer=_infer_reshape,
    gradient=lambda node, grad: [reshape(grad, shape=ops.shape_of(node.inputs[0]))],
    samples=lambda draw: [
        sample(draw(2, 3, 4), shape=(4, 6)),
        sample(draw(), shape=(1, 1)),
        sample(draw(0, 3), shape=(3, 0)),
    ],
)


def _infer_broadcast_to(x: TensorSpec, shape: Shape) -> TensorSpec:
    if not may_broadcast_to(x.shape, shape):
        raise ShapeError(f"cannot broadcast {x.shape} to {shape}")
    return TensorSpec(shape, x.dtype)


broadcast_to: Builder = built_in(
    "broadcast_to",
    Kind.MOVEMENT,
    attrs={"shape": SIZES},
    compute=np.broadcast_to,
    infer=_infer_broadcast_to,
    gradient=lambda node, grad: [ops.sum_like(grad, node.inputs[0])],
    samples=lambda draw: [
        sample(draw(3, 1), shape=(2, 3, 4)),
        sample(draw(), shape=(19,)),
        sample(draw(1, 3), shape=(0, 3)),
    ],
)


def _infer_permute_dims(x: TensorSpec, axes: tuple[int, ...]) -> TensorSpec:
    if sorted(axes) != list(range(x.ndim)):
        raise ShapeError(f"axes {axes} must name each of the {x.ndim} axes once")
    return TensorSpec((x.shape[axis] for axis in axes), x.dtype)


permute_dims: Builder = built_in(
    "permute_dims",
    Kind.MOVEMENT,
    attrs={"axes": COUNTS},
    compute=np.transpose,
    infer=_infer_permute_dims,
    gradient=lambda node, grad: [permute_dims(grad, axes=np.argsort(node.attrs["axes"]).tolist())],
    samples=lambda draw: [
        sample(draw(2, 3, 4), axes=(2, 0, 1)),
        sample(draw(), axes=()),
        sample(draw(0, 3), axes=(1, 0)),
    ],
)


def moved(x: Tensor, source: int, destination: int) -> Tensor:
    """x with one axis in another place."""
    axes = list(range(x.ndim))
    axes.insert(destination % x.ndim, axes.pop(source))
    return permute_dims(x, axes=axes)


def _infer_flip(x: TensorSpec, axis: tuple[int, ...]) -> TensorSpec:
    as_axes(axis, x.ndim)
    return x


flip: Builder = built_in(
    "flip",
    Kind.MOVEMENT,
    attrs={"axis": COUNTS},
    compute=np.flip,
    infer=_infer_flip,
    gradient=lambda node, grad: [flip(grad, **node.attrs)],
    samples=lambda draw: [
        sample(draw(2, 3, 19), axis=(0, 2)),
        sample(draw(), axis=()),
        sample(draw(0, 3), axis=(0,)),
    ],
)


def _require_window(inner: Shape, outer: Shape, starts: Shape, steps: Sequence[int]) -> None:
    if not len(inner) == len(outer) == len(starts) == len(steps) or min(steps, default=1) < 1:
        raise ShapeError("expected a start, a size and a positive step for each axis")
    for count, size, start, step in zip(inner, outer, starts, steps, strict=True):
        known = isinstance(count, int) and isinstance(size, int) and isinstance(start, int)
        if known and count and not 0 <= start < size - (count - 1) * step:  # type: ignore[operator]
            raise ShapeError(f"a window of {inner} at {starts} does not fit inside {outer}")


def _window(shape: Sequence[int], starts: Sequence[int], steps: Sequence[int]) -> tuple[Any, ...]:
    triples = zip(shape, starts, steps, strict=True)
    return tuple(np.s_[start : start + count * step : step] for count, start, step in triples)


def _infer_slice(x: TensorSpec, starts: Shape, steps: Sequence[int], shape: Shape) -> TensorSpec:
    _require_window(shape, x.shape, starts, steps)
    return TensorSpec(shape, x.dtype)


def _infer_pad(x: TensorSpec, starts: Shape, steps: Sequence[int], shape: Shape) -> TensorSpec:
    _require_window(x.shape, shape, starts, steps)
    return TensorSpec(shape, x.dtype)


def _pad(x: Array, starts: Sequence[int], steps: Sequence[int], shape: Sequence[int]) -> Array:
    result = np.zeros(shape, x.dtype)
    result[_window(x.shape, starts, steps)] = x
    return result


def _same_window(node: Node) -> dict[str, Any]:
    return symbolic_attrs(node) | {"shape": ops.shape_of(node.inputs[0])}


_WINDOW = {"starts": SIZES, "steps": COUNTS, "shape": SIZES}

# The window of `shape` elements at `starts`, `steps` apart.
slice: Builder = built_in(
    "slice",
    Kind.MOVEMENT,
    attrs=_WINDOW,
    compute=lambda x, starts, steps, shape: x[_window(shape, starts, steps)],
    infer=_infer_slice,
    gradient=lambda node, grad: [pad(grad, **_same_window(node))],
    samples=lambda draw: [
        sample(draw(5, 21), starts=(1, 2), steps=(2, 1), shape=(2, 18)),
        sample(draw(9), starts=(1,), steps=(3,), shape=(3,)),
        sample(draw(), starts=(), steps=(), shape=()),
        sample(draw(2, 3), starts=(2, 0), steps=(1, 1), shape=(0, 3)),
    ],
)
# Zeros of `shape`, with x in the window at `starts`, `steps` apart.
pad: Builder = built_in(
    "pad",
    Kind.MOVEMENT,
    attrs=_WINDOW,
    compute=_pad,
    infer=_infer_pad,
    gradient=lambda node, grad: [slice(grad, **_same_window(node))],
    samples=lambda draw: [
        sample(draw(2, 18), starts=(1, 2), steps=(2, 1), shape=(5, 21)),
        sample(draw(3), starts=(1,), steps=(3,), shape=(9,)),
        sample(draw(), starts=(), steps=(), shape=()),
        sample(draw(0, 3), starts=(1, 0), steps=(1, 1), shape=(2, 3)),
    ],
)


def slice_along(x: Tensor, axis: int, start: Size, count: Size) -> Tensor:
    """`count` positions of one axis, from `start`."""
    return slice(x, **_along(x, axis, start, count))


def pad_along(x: Tensor, axis: int, start: Size, size: Size) -> Tensor:
    """`x` at `start` in an axis of zeros of the given size."""
    return pad(x, **_along(x, axis, start, size))


def _along(x: Tensor, axis: int, start: Size, size: Size) -> dict[str, Any]:
    return {
        "starts": [start if other == axis else 0 for other in range(x.ndim)],
        "steps": [1] * x.ndim,
        "shape": [size if other == axis else ops.size_of(x, other) for other in range(x.ndim)],
    }


def _infer_concat(*parts: TensorSpec, axis: int) -> TensorSpec:
    if not parts:
        raise ArgumentTypeError("expected at least one tensor to join")
    others = [(*part.shape[:axis], None, *part.shape[axis + 1 :]) for part in parts]
    if any(part.ndim <= axis for part in parts) or not all(may_match(others[0], o) for o in others):
        shapes = ", ".join(str(part.shape) for part in parts[:8])
        raise ShapeError(f"shapes {shapes} must be equal except along axis {axis}")
    sizes = [size for part in parts if isinstance(size := part.shape[axis], int)]
    shape = list(common_shape(*others))
    shape[axis] = sum(sizes) if len(sizes) == len(parts) else None
    return TensorSpec(shape, parts[0].dtype)


def _concat_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    axis = node.attrs["axis"]
    start: Size = 0
    terms = []
    for part in node.inputs:
        count = ops.size_of(part, axis)
        terms.append(slice_along(grad, axis, start, count))
        start = start + count
    return terms


concat: Builder = built_in(
    "concat",
    Kind.MOVEMENT,
    operands="*parts",
    attrs={"axis": COUNT},
    compute=lambda *parts, axis: np.concatenate(parts, axis),
    infer=_infer_concat,
    promote=to_common_storage,
    gradient=_concat_gradient,
    samples=lambda draw: [
        sample(draw(2, 3), draw(2, 18), draw(2, 1), axis=1),
        sample(draw(2, 3), draw(0, 3), draw(1, 3), axis=0),
        sample(*(draw(1) for _ in range(20)), axis=0),
    ],
)
