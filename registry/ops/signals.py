"""Convolution of two vectors, by sums of products.

The gradient of each mode is made of both, so no derivative stores a product for every pair.
"""

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, sample
from tensorplay.registry.parameters import FLAG
from tensorplay.registry.promotion import to_common_type

# Up to this many taps are a sum of shifted vectors, which fuses with what reads it.
_MOST_UNROLLED = 16


def longer_first(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    """Two vectors in the order of their lengths, also where only a run can tell those."""
    first, second = ops.size_of(a, 0), ops.size_of(b, 0)
    if isinstance(first, int) and isinstance(second, int):
        return (a, b) if first >= second else (b, a)
    longest, shortest = ops.maximum(first, second), ops.minimum(first, second)
    a, b = ops.pad_along(a, 0, 0, longest), ops.pad_along(b, 0, 0, longest)
    shorter = ops.slice_along(ops.where(first >= second, b, a), 0, 0, shortest)
    return ops.where(first >= second, a, b), shorter


def _reversed_vector(x: Tensor) -> Tensor:
    return ops.flip(x, axis=(0,))


def _overlapping_wholly(x: Tensor, kernel: Tensor) -> Tensor:
    taps = ops.size_of(kernel, 0)
    count, weights = ops.size_of(x, 0) - taps + 1, _reversed_vector(kernel)
    if isinstance(taps, int) and taps <= _MOST_UNROLLED:
        return ops.add_n(*(ops.slice_along(x, 0, k, count) * weights[k] for k in range(taps)))
    return ops.sum(ops.sliding(x, 0, taps, 1, 1, count) * weights, axis=(1,), keepdims=False)


def _overlapping_partly(x: Tensor, kernel: Tensor) -> Tensor:
    """The results before the first whole overlap."""
    taps = ops.size_of(kernel, 0)
    count = taps - 1
    start = ops.pad_along(ops.slice_along(x, 0, 0, count), 0, count, 2 * count)
    # A tap that lies before x adds nothing, even if it is infinite.
    overlaps = ops.iota(shape=(count, 1)) + ops.iota(shape=(taps,)) >= count
    weights = ops.where(overlaps, _reversed_vector(kernel), as_type(0, x.dtype))
    return ops.sum(ops.sliding(start, 0, taps, 1, 1, count) * weights, axis=(1,), keepdims=False)


def _expand_convolve(x: Tensor, kernel: Tensor, full: bool) -> Tensor:
    if not full:
        return _overlapping_wholly(x, kernel)
    x, kernel = longer_first(x, kernel)
    end = _reversed_vector(_overlapping_partly(_reversed_vector(x), _reversed_vector(kernel)))
    return ops.concat(_overlapping_partly(x, kernel), _overlapping_wholly(x, kernel), end, axis=0)


def _infer_convolve(x: TensorSpec, kernel: TensorSpec, full: bool) -> TensorSpec:
    if (x.ndim, kernel.ndim) != (1, 1) or 0 in (*x.shape, *kernel.shape):
        raise ShapeError(f"expected two vectors with elements, not {x.shape} and {kernel.shape}")
    (size,), (taps,) = x.shape, kernel.shape
    if not (isinstance(size, int) and isinstance(taps, int)):
        return TensorSpec((None,), x.dtype)
    if taps > size and not full:
        raise ShapeError(f"a kernel of {taps} elements does not fit in a vector of {size}")
    return TensorSpec((size + taps - 1 if full else size - taps + 1,), x.dtype)


def _convolve(x: Array, kernel: Array, full: bool) -> Array:
    if x.dtype.kind != "c":
        return np.convolve(x, kernel, "full" if full else "valid")
    # NumPy's complex sums of products turn an infinity in one part into NaN in the other.
    result = np.array(_convolve(x.real, kernel.real, full), x.dtype)
    result.real -= _convolve(x.imag, kernel.imag, full)
    result.imag = _convolve(x.real, kernel.imag, full) + _convolve(x.imag, kernel.real, full)
    return result


def _convolve_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    x, kernel = map(_reversed_vector, node.inputs)
    if node.attrs["full"]:
        return [convolve(grad, kernel, full=False), convolve(grad, x, full=False)]
    return [convolve(grad, kernel, full=True), convolve(x, grad, full=False)]


# At every shift where they overlap if `full`, else at those where the kernel lies within x.
convolve: Builder = built_in(
    "convolve",
    Kind.OPAQUE,
    operands="x kernel",
    attrs={"full": FLAG},
    compute=_convolve,
    infer=_infer_convolve,
    expand=_expand_convolve,
    promote=to_common_type,
    gradient=_convolve_gradient,
    samples=lambda draw: [
        sample(draw(size), draw(taps), full=full)
        for size, taps, full in [(3, 5, True), (21, 18, False), (1, 1, True)]
    ],
)
