"""Fourier transforms, with the names of the array API standard. They run on the host."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorplay import arrays
from tensorplay.arrays.arguments import as_size, as_sizes, on_device, smaller
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT64, as_dtype, real_dtype
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.shapes import as_axes, as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, promote_operands
from tensorplay.registry.attributes import Size
from tensorplay.registry.promotion import to_linear_algebra_type

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

Axes = Sequence[int] | None
Norm = str | None

_OPPOSITE = {None: "forward", "backward": "forward", "ortho": "ortho", "forward": "backward"}


@builds_nodes
def fft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The transform along one axis, of x cut or padded to n points."""
    return _transform(x, n, axis, norm, inverse=False)


@builds_nodes
def ifft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _transform(x, n, axis, norm, inverse=True)


@builds_nodes
def rfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The terms of a real signal's `fft` that have no negative frequency."""
    if as_tensor(x).dtype.kind == "c":
        raise ArgumentTypeError("expected a real signal; use tp.fft.fft for a complex one")
    whole = fft(x, n, axis, norm)
    axis = as_axis(axis, whole.ndim)
    return ops.slice_along(whole, axis, 0, ops.size_of(whole, axis) // 2 + 1)


@builds_nodes
def irfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real signal of n points whose `rfft` is x; n is even by default."""
    (x,) = promote_operands([x], to_linear_algebra_type)
    axis = as_axis(axis, x.ndim)
    points = _points(2 * (ops.size_of(x, axis) - 1) if n is None else n)
    half = _resized(x, axis, points // 2 + 1)
    # Each term but the constant and the highest stands for its conjugate as well.
    frequency = ops.positions_along(half, axis)
    doubled = ops.where((frequency == 0) | (2 * frequency == points), arrays.real(half), 2 * half)
    return ops.real(ifft(doubled, points, axis, norm))


@builds_nodes
def hfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real spectrum of a signal with Hermitian symmetry, of which x is the first half."""
    return irfft(arrays.conj(x), n, axis, _OPPOSITE[_checked(norm)])


@builds_nodes
def ihfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return arrays.conj(rfft(x, n, axis, _OPPOSITE[_checked(norm)]))


@builds_nodes
def fftn(x: Any, /, s: Any = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """`fft` along several axes, by default all, with s points along each."""
    return _along_each(fft, x, _plan(x, s, axes), norm)


@builds_nodes
def ifftn(x: Any, /, s: Any = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `fftn`."""
    return _along_each(ifft, x, _plan(x, s, axes), norm)


@builds_nodes
def rfftn(x: Any, /, s: Any = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    *others, last = _plan(x, s, axes)
    return _along_each(fft, rfft(x, *last, norm), others, norm)


@builds_nodes
def irfftn(x: Any, /, s: Any = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfftn`."""
    *others, last = _plan(x, s, axes)
    return irfft(_along_each(ifft, x, others, norm), *last, norm)


def _in_two_dimensions(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def transform(
        x: Any, /, s: Any = None, axes: Axes = (-2, -1), norm: Norm = "backward"
    ) -> Tensor:
        return function(x, s, axes, norm)

    transform.__name__ = transform.__qualname__ = f"{function.__name__[:-1]}2"
    transform.__doc__ = f"`{function.__name__}`, by default along the last two axes."
    return builds_nodes(transform)


fft2, ifft2, rfft2, irfft2 = map(_in_two_dimensions, (fftn, ifftn, rfftn, irfftn))


@builds_nodes
def fftfreq(n: Any, /, d: Any = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequency of each term of `fft`, for n samples that are d apart."""
    with on_device(device):
        points = _points(n)
        terms = ops.iota(shape=(points,))
        return _frequencies(ops.where(2 * terms < points, terms, terms - points), points, d, dtype)


@builds_nodes
def rfftfreq(n: Any, /, d: Any = 1.0, *, dtype: Any = None, device: str | None = None) -> Tensor:
    """The frequency of each term of `rfft`."""
    with on_device(device):
        points = _points(n)
        return _frequencies(ops.iota(shape=(points // 2 + 1,)), points, d, dtype)


@builds_nodes
def fftshift(x: Any, /, axes: int | Axes = None) -> Tensor:
    """x rolled so that the constant term is in the middle."""
    return _shifted(as_tensor(x), axes, 1)


@builds_nodes
def ifftshift(x: Any, /, axes: int | Axes = None) -> Tensor:
    """The inverse of `fftshift`."""
    return _shifted(as_tensor(x), axes, -1)


def _shifted(x: Tensor, axes: int | Axes, direction: int) -> Tensor:
    chosen = as_axes(axes, x.ndim)
    return arrays.roll(x, [direction * (ops.size_of(x, axis) // 2) for axis in chosen], chosen)


def _frequencies(terms: Tensor, points: Size, spacing: Any, dtype: Any) -> Tensor:
    dtype = FLOAT64 if dtype is None else as_dtype(dtype)
    return as_type(as_type(terms, dtype) / (as_type(points, dtype) * spacing), dtype)


def _checked(norm: Norm) -> Norm:
    if not (norm is None or (isinstance(norm, str) and norm in _OPPOSITE)):
        raise ArgumentError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return norm


def _points(n: Any) -> Size:
    points = as_size(n)
    if isinstance(points, int) and points < 1:
        raise ArgumentError(f"a Fourier transform needs at least one point, not {points}")
    return points


def _resized(x: Tensor, axis: int, size: Size) -> Tensor:
    return ops.pad_along(
        ops.slice_along(x, axis, 0, smaller(ops.size_of(x, axis), size)), axis, 0, size
    )


def _transform(x: Any, n: Any, axis: int, norm: Norm, inverse: bool) -> Tensor:
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    result = ops.fft(x if n is None else _resized(x, axis, _points(n)), axis=axis, inverse=inverse)
    if (_checked(norm) or "backward") == ("forward" if inverse else "backward"):
        return result
    count = as_type(ops.size_of(result, axis), real_dtype(result.dtype))
    divisor = ops.sqrt(count) if norm == "ortho" else count
    return ops.complex(ops.real(result) / divisor, ops.imag(result) / divisor)


def _plan(x: Any, s: Any, axes: Axes) -> list[tuple[Size | None, int]]:
    """(points, axis) for each transform. A size of -1 keeps the axis as it is."""
    sizes, rank = None if s is None else as_sizes(s), as_tensor(x).ndim
    chosen = as_axes(range(-len(sizes), 0) if axes is None and sizes else axes, rank)
    if not chosen or (sizes is not None and len(sizes) != len(chosen)):
        raise ArgumentError("expected at least one axis, and as many sizes in s as there are axes")
    whole = [ops.size_of(as_tensor(x), axis) for axis in chosen]
    points = [
        w if isinstance(n, int) and n == -1 else n
        for n, w in zip(sizes or [None] * len(chosen), whole, strict=True)
    ]
    return list(zip(points, chosen, strict=True))


def _along_each(
    transform: Callable[..., Tensor], x: Any, plan: Sequence[tuple[Size | None, int]], norm: Norm
) -> Tensor:
    result = as_tensor(x)
    for points, axis in plan:
        result = transform(result, points, axis, norm)
    return result
