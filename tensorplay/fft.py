"""Fourier transforms, with the names of the array API standard."""

from collections.abc import Callable, Sequence
from typing import Any

from tensorplay import arrays
from tensorplay.arrays.arguments import as_size, as_sizes, on_device, smaller
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import FLOAT64, as_dtype, real_dtype
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.shapes import as_axes, as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type
from tensorplay.registry.attributes import Size

__all__ = [
    "fft", "fft2", "fftfreq", "fftn", "fftshift", "hfft", "ifft", "ifft2", "ifftn", "ifftshift",
    "ihfft", "irfft", "irfft2", "irfftn", "rfft", "rfft2", "rfftfreq", "rfftn",
]  # fmt: skip

Axes = Sequence[int] | None
Norm = str | None

# The number of points, if it is given, and the axis of each transform.
_Plan = Sequence[tuple[Size | None, int]]

_NORMS = ("backward", "ortho", "forward")


@builds_nodes
def fft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The transform along one axis, of x cut or padded to n points."""
    return _complex(x, [(n, axis)], norm, inverse=False)


@builds_nodes
def ifft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `fft`."""
    return _complex(x, [(n, axis)], norm, inverse=True)


@builds_nodes
def rfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The terms of a real signal's `fft` that have no negative frequency."""
    return _from_real(x, [(n, axis)], norm, inverse=False)


@builds_nodes
def irfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real signal of n points whose `rfft` is x; n is even by default."""
    return _to_real(x, [(n, axis)], norm, inverse=True)


@builds_nodes
def hfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real spectrum of a signal with Hermitian symmetry, of which x is the first half."""
    return _to_real(x, [(n, axis)], norm, inverse=False)


@builds_nodes
def ihfft(x: Any, /, n: Any = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The inverse of `hfft`."""
    return _from_real(x, [(n, axis)], norm, inverse=True)


@builds_nodes
def fftn(x: Any, /, s: Any = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """`fft` along several axes, by default all, with s points along each."""
    return _complex(x, _plan(x, s, axes), norm, inverse=False)


@builds_nodes
def ifftn(x: Any, /, s: Any = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `fftn`."""
    return _complex(x, _plan(x, s, axes), norm, inverse=True)


@builds_nodes
def rfftn(x: Any, /, s: Any = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _from_real(x, _plan(x, s, axes), norm, inverse=False)


@builds_nodes
def irfftn(x: Any, /, s: Any = None, axes: Axes = None, norm: Norm = "backward") -> Tensor:
    """The inverse of `rfftn`."""
    return _to_real(x, _plan(x, s, axes), norm, inverse=True)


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
    if not (norm is None or (isinstance(norm, str) and norm in _NORMS)):
        raise ArgumentError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return norm


def _points(n: Any) -> Size:
    points = as_size(n)
    if isinstance(points, int) and points < 1:
        raise ArgumentError(f"a Fourier transform needs at least one point, not {points}")
    return points


def _resized(x: Tensor, axis: int, size: Size) -> Tensor:
    if isinstance(size, int) and x.shape[axis] == size:
        return x
    return ops.pad_along(
        ops.slice_along(x, axis, 0, smaller(ops.size_of(x, axis), size)), axis, 0, size
    )


def _with_points(x: Any, n: Size | None, axis: int) -> tuple[Tensor, int]:
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    return x if n is None else _resized(x, axis, _points(n)), axis


def _unscaled(x: Any, plan: _Plan, inverse: bool) -> tuple[Tensor, list[Size]]:
    """Complex transforms, and the number of points of each."""
    result, counts = as_tensor(x), []
    for entry in plan:
        signal, axis = _with_points(result, *entry)
        result = ops.fft(signal, axis=axis, inverse=inverse)
        counts.append(ops.size_of(signal, axis))
    return result, counts


def _scaled(x: Tensor, counts: Sequence[Size], norm: Norm, inverse: bool) -> Tensor:
    """One division serves all the axes."""
    if (_checked(norm) or "backward") == ("forward" if inverse else "backward"):
        return x
    count = as_type(ops.product(counts), real_dtype(x.dtype))
    divisor = ops.sqrt(count) if norm == "ortho" else count
    if x.dtype.kind != "c":
        return x / divisor
    return ops.complex(ops.real(x) / divisor, ops.imag(x) / divisor)


def _complex(x: Any, plan: _Plan, norm: Norm, inverse: bool) -> Tensor:
    return _scaled(*_unscaled(x, plan, inverse), norm, inverse)


def _from_real(x: Any, plan: _Plan, norm: Norm, inverse: bool) -> Tensor:
    signal, axis = _with_points(x, *plan[-1])
    half = ops.rfft(signal, axis=axis, inverse=inverse, doubled=False)
    result, counts = _unscaled(half, plan[:-1], inverse)
    return _scaled(result, [*counts, ops.size_of(signal, axis)], norm, inverse)


def _to_real(x: Any, plan: _Plan, norm: Norm, inverse: bool) -> Tensor:
    (half, counts), (n, axis) = _unscaled(x, plan[:-1], inverse), plan[-1]
    points = _points(2 * (ops.size_of(half, as_axis(axis, half.ndim)) - 1) if n is None else n)
    half, axis = _with_points(half, None if n is None else points // 2 + 1, axis)
    result = ops.hfft(half, axis=axis, points=(points,), inverse=inverse, doubled=True)
    return _scaled(result, [*counts, points], norm, inverse)


def _plan(x: Any, s: Any, axes: Axes) -> _Plan:
    """A size of -1 keeps the axis as it is."""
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
