"""The discrete Fourier transform, on the host."""

import numpy as np

from tensorplay.graph.dtypes import Array
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.shapes import TensorSpec, as_axis
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, sample
from tensorplay.registry.parameters import COUNT, FLAG
from tensorplay.registry.promotion import to_linear_algebra_type


def _transform(x: Array, axis: int, inverse: bool) -> Array:
    import scipy.fft

    return scipy.fft.ifft(x, axis=axis, norm="forward") if inverse else scipy.fft.fft(x, axis=axis)


def _infer(x: TensorSpec, axis: int, inverse: bool) -> TensorSpec:
    if x.shape[as_axis(axis, x.ndim)] == 0:
        raise ShapeError("a Fourier transform needs at least one point")
    return x


# Along one axis, and scaled in neither direction. Its matrix is symmetric: it is its own gradient.
fft: Builder = built_in(
    "fft",
    Kind.OPAQUE,
    attrs={"axis": COUNT, "inverse": FLAG},
    compute=_transform,
    infer=_infer,
    promote=lambda types: [np.result_type(*to_linear_algebra_type(types), 1j)],
    gradient=lambda node, grad: [fft(grad, **node.attrs)],
    samples=lambda draw: [
        sample(draw(*shape), axis=axis, inverse=inverse)
        for shape, axis, inverse in [((2, 5), 1, False), ((4, 3), 0, True), ((0, 3), 1, False)]
    ],
    on_host=True,
)
