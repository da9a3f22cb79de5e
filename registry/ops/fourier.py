"""Discrete Fourier transforms along one axis. None of them divides by the length."""

from collections.abc import Sequence

import numpy as np

from tensorplay.graph.dtypes import Array, DType, real_dtype
from tensorplay.graph.errors import ArgumentTypeError, ShapeError
from tensorplay.graph.node import Node
from tensorplay.graph.shapes import Dimension, Shape, TensorSpec, as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Kind, OperandType, sample
from tensorplay.registry.parameters import COUNT, FLAG, SIZES
from tensorplay.registry.promotion import to_linear_algebra_type

RFFT, HFFT = "tensorplay.rfft", "tensorplay.hfft"
FOURIER_TRANSFORMS = ("fft", RFFT, HFFT)


def _to_complex_type(types: Sequence[OperandType]) -> list[DType]:
    return [np.result_type(*to_linear_algebra_type(types), 1j)]


def _transform(x: Array, axis: int, inverse: bool) -> Array:
    import scipy.fft

    return scipy.fft.ifft(x, axis=axis, norm="forward") if inverse else scipy.fft.fft(x, axis=axis)


def _half(points: Dimension) -> Dimension:
    """How many terms of a transform have no negative frequency."""
    if points == 0:
        raise ShapeError("a Fourier transform needs at least one point")
    return points // 2 + 1 if isinstance(points, int) else None


def _infer(x: TensorSpec, axis: int, inverse: bool) -> TensorSpec:
    _half(x.shape[as_axis(axis, x.ndim)])
    return x


# Its matrix is symmetric: it is its own gradient.
fft: Builder = built_in(
    "fft",
    Kind.OPAQUE,
    attrs={"axis": COUNT, "inverse": FLAG},
    compute=_transform,
    infer=_infer,
    promote=_to_complex_type,
    gradient=lambda node, grad: [fft(grad, **node.attrs)],
    samples=lambda draw: [
        sample(draw(*shape), axis=axis, inverse=inverse)
        for shape, axis, inverse in [((2, 5), 1, False), ((4, 3), 0, True), ((0, 3), 1, False)]
    ],
    on_host=True,
)


def _with_inner_terms_scaled(half: Array, axis: int, points: int, factor: float) -> Array:
    """All terms but the constant and, of an even number of points, the highest."""
    half = half.copy()
    inner = np.moveaxis(half, axis, 0)[1 : (points + 1) // 2]
    inner.real *= factor
    inner.imag *= factor
    return half


def _rfft(x: Array, axis: int, inverse: bool, doubled: bool) -> Array:
    import scipy.fft

    half: Array = scipy.fft.rfft(x, axis=axis)
    half = half.conj() if inverse else half
    return _with_inner_terms_scaled(half, axis, x.shape[axis], 2) if doubled else half


def _hfft(x: Array, axis: int, points: tuple[int], inverse: bool, doubled: bool) -> Array:
    import scipy.fft

    x = x if doubled else _with_inner_terms_scaled(x, axis, *points, 0.5)
    result: Array = scipy.fft.irfft(x if inverse else x.conj(), *points, axis, norm="forward")
    return result


def _resized(shape: Shape, axis: int, size: Dimension) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])


def _infer_rfft(x: TensorSpec, axis: int, inverse: bool, doubled: bool) -> TensorSpec:
    if x.dtype.kind == "c":
        raise ArgumentTypeError("expected a real signal; use tp.fft.fft for a complex one")
    terms = _half(x.shape[as_axis(axis, x.ndim)])
    return TensorSpec(_resized(x.shape, axis, terms), np.result_type(x.dtype, 1j))


def _infer_hfft(
    x: TensorSpec, axis: int, points: Shape, inverse: bool, doubled: bool
) -> TensorSpec:
    if len(points) != 1:
        raise ShapeError(f"expected one number of points, not {points}")
    given, needed = x.shape[as_axis(axis, x.ndim)], _half(*points)
    if isinstance(given, int) and needed not in (given, None):
        raise ShapeError(f"a real signal of {points[0]} points has {needed} terms, not {given}")
    return TensorSpec(_resized(x.shape, axis, *points), real_dtype(x.dtype))


def _rfft_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    return [hfft(grad, points=(ops.size_of(node.inputs[0], node.attrs["axis"]),), **node.attrs)]


def _hfft_gradient(node: Node, grad: Tensor) -> list[Tensor]:
    return [rfft(grad, **{key: node.attrs[key] for key in ("axis", "inverse", "doubled")})]


# Shapes of real signals, each with an axis and the flags `inverse` and `doubled`.
_REAL_SAMPLES = [
    ((2, 6), 1, False, False),
    ((5, 3), 0, True, True),
    ((2, 5), 1, True, False),
    ((4, 3), 0, False, True),
    ((0, 3), 1, False, False),
]

# The terms of a real signal's `fft` that have no negative frequency. With `doubled`, those that
# stand for a negative frequency as well count twice.
rfft: Builder = built_in(
    "rfft",
    Kind.OPAQUE,
    attrs={"axis": COUNT, "inverse": FLAG, "doubled": FLAG},
    compute=_rfft,
    infer=_infer_rfft,
    promote=to_linear_algebra_type,
    gradient=_rfft_gradient,
    samples=lambda draw: [
        sample(draw(*shape), axis=axis, inverse=inverse, doubled=doubled)
        for shape, axis, inverse, doubled in _REAL_SAMPLES
    ],
    on_host=True,
)

# The transpose of `rfft`: the real part of the `fft` of such terms, padded to `points`. With
# `doubled`, that is the `fft` of the whole Hermitian signal.
hfft: Builder = built_in(
    "hfft",
    Kind.OPAQUE,
    attrs={"axis": COUNT, "points": SIZES, "inverse": FLAG, "doubled": FLAG},
    compute=_hfft,
    infer=_infer_hfft,
    promote=_to_complex_type,
    gradient=_hfft_gradient,
    samples=lambda draw: [
        sample(
            draw(*_resized(shape, axis, _half(shape[axis]))),
            axis=axis,
            points=(shape[axis],),
            inverse=inverse,
            doubled=doubled,
        )
        for shape, axis, inverse, doubled in _REAL_SAMPLES
    ],
    on_host=True,
)
