"""Fourier transforms, with the names of the array API standard."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, TypeAlias, TypeVar

from tensorplay import arrays
from tensorplay.arrays.arguments import as_size, as_sizes, on_device, smaller
from tensorplay.graph.aliases import ArrayLike, Axes, DTypeLike, ShapeLike, SizeLike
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

Norm: TypeAlias = Literal["backward", "ortho", "forward"] | None
Transform = TypeVar("Transform", bound=Callable[..., Tensor])

# The number of points, if it is given, and the axis of each transform.
_Plan = Sequence[tuple[SizeLike | None, int]]

_NORMS = ("backward", "ortho", "forward")


class _Kind(NamedTuple):
    """What the docstrings of one kind of transform say of its input, its points and its result."""

    takes: str
    points: str
    gives: str


_COMPLEX = _Kind(
    "Real or complex numbers.",
    "x is cut or padded with zeros to it. By default it is x's own.",
    "Complex, with a term for each point.",
)
_FROM_REAL = _Kind(
    "Real numbers.",
    _COMPLEX.points,
    "Complex. The last axis that is transformed has `points // 2 + 1` terms.",
)
_TO_REAL = _Kind(
    "Real or complex terms, of which the last axis that is transformed has the first half.",
    "x is cut or padded to fit. By default, the halved axis has `2 * (terms - 1)`.",
    "Real, with a value for each point.",
)
_ONE_AXIS = """n
    The number of points.
    {points}
axis
    The axis to transform."""
_SEVERAL_AXES = """s
    The number of points along each axis, or -1 for x's size there.
    {points}
axes
    The axes to transform. None means the last `len(s)`, or all if there is no s."""
_SECTIONS = """

Parameters
----------
x
    {takes}
{axes}
norm
    Which direction is divided by the number of points: the inverse for "backward" or None,
    and the forward transform for "forward". With "ortho", both are divided by its root.

Returns
-------
Tensor
    {gives}
    It is linear in x, so its gradient is the adjoint transform.
"""


def _described(kind: _Kind) -> Callable[[Transform], Transform]:
    """Add the sections that all transforms share to one's summary."""

    def describe(transform: Transform) -> Transform:
        axes = _ONE_AXIS if "axis" in transform.__annotations__ else _SEVERAL_AXES
        sections = _SECTIONS.format(axes=axes.format(points=kind.points), **kind._asdict())
        transform.__doc__ = f"{transform.__doc__}{sections}"
        return transform

    return describe


@builds_nodes
@_described(_COMPLEX)
def fft(
    x: ArrayLike, /, n: SizeLike | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The discrete Fourier transform: term k sums `x[t] * exp(-2j * pi * t * k / n)`."""
    return _complex(x, [(n, axis)], norm, inverse=False)


@builds_nodes
@_described(_COMPLEX)
def ifft(
    x: ArrayLike, /, n: SizeLike | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The inverse of `fft`."""
    return _complex(x, [(n, axis)], norm, inverse=True)


@builds_nodes
@_described(_FROM_REAL)
def rfft(
    x: ArrayLike, /, n: SizeLike | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The terms of a real signal's `fft` that have no negative frequency."""
    return _from_real(x, [(n, axis)], norm, inverse=False)


@builds_nodes
@_described(_TO_REAL)
def irfft(
    x: ArrayLike, /, n: SizeLike | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The real signal whose `rfft` is x. Give n if its length is odd."""
    return _to_real(x, [(n, axis)], norm, inverse=True)


@builds_nodes
@_described(_TO_REAL)
def hfft(
    x: ArrayLike, /, n: SizeLike | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The real spectrum of a signal with Hermitian symmetry, of which x is the first half."""
    return _to_real(x, [(n, axis)], norm, inverse=False)


@builds_nodes
@_described(_FROM_REAL)
def ihfft(
    x: ArrayLike, /, n: SizeLike | None = None, axis: int = -1, norm: Norm = "backward"
) -> Tensor:
    """The inverse of `hfft`."""
    return _from_real(x, [(n, axis)], norm, inverse=True)


@builds_nodes
@_described(_COMPLEX)
def fftn(
    x: ArrayLike, /, s: ShapeLike | None = None, axes: Axes = None, norm: Norm = "backward"
) -> Tensor:
    """`fft` along several axes, by default all."""
    return _complex(x, _plan(x, s, axes), norm, inverse=False)


@builds_nodes
@_described(_COMPLEX)
def ifftn(
    x: ArrayLike, /, s: ShapeLike | None = None, axes: Axes = None, norm: Norm = "backward"
) -> Tensor:
    """The inverse of `fftn`."""
    return _complex(x, _plan(x, s, axes), norm, inverse=True)


@builds_nodes
@_described(_FROM_REAL)
def rfftn(
    x: ArrayLike, /, s: ShapeLike | None = None, axes: Axes = None, norm: Norm = "backward"
) -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    return _from_real(x, _plan(x, s, axes), norm, inverse=False)


@builds_nodes
@_described(_TO_REAL)
def irfftn(
    x: ArrayLike, /, s: ShapeLike | None = None, axes: Axes = None, norm: Norm = "backward"
) -> Tensor:
    """The inverse of `rfftn`."""
    return _to_real(x, _plan(x, s, axes), norm, inverse=True)


@builds_nodes
@_described(_COMPLEX)
def fft2(
    x: ArrayLike, /, s: ShapeLike | None = None, axes: Axes = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """`fftn`, by default along the last two axes."""
    return _complex(x, _plan(x, s, axes), norm, inverse=False)


@builds_nodes
@_described(_COMPLEX)
def ifft2(
    x: ArrayLike, /, s: ShapeLike | None = None, axes: Axes = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """`ifftn`, by default along the last two axes."""
    return _complex(x, _plan(x, s, axes), norm, inverse=True)


@builds_nodes
@_described(_FROM_REAL)
def rfft2(
    x: ArrayLike, /, s: ShapeLike | None = None, axes: Axes = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """`rfftn`, by default along the last two axes."""
    return _from_real(x, _plan(x, s, axes), norm, inverse=False)


@builds_nodes
@_described(_TO_REAL)
def irfft2(
    x: ArrayLike, /, s: ShapeLike | None = None, axes: Axes = (-2, -1), norm: Norm = "backward"
) -> Tensor:
    """`irfftn`, by default along the last two axes."""
    return _to_real(x, _plan(x, s, axes), norm, inverse=True)


@builds_nodes
def fftfreq(
    n: SizeLike, /, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """The frequency of each term of `fft`.

    Parameters
    ----------
    n
        The number of points.
    d
        The distance between them. Frequencies are in cycles per unit of that distance.
    dtype
        That of the result; by default float64.
    device
        As for `tp.device`.

    Returns
    -------
    Tensor
        Of shape (n,): 0, the positive frequencies, and then the negative ones, each rising.

    Examples
    --------
    >>> tp.fft.fftfreq(4, d=0.5).eval().tolist()
    [0.0, 0.5, -1.0, -0.5]
    """
    with on_device(device):
        points = _points(n)
        terms = ops.iota(shape=(points,))
        return _frequencies(ops.where(2 * terms < points, terms, terms - points), points, d, dtype)


@builds_nodes
def rfftfreq(
    n: SizeLike, /, d: ArrayLike = 1.0, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """The frequency of each term of `rfft`.

    Parameters
    ----------
    n, d, dtype, device
        As for `fftfreq`.

    Returns
    -------
    Tensor
        Of shape (n // 2 + 1,), rising from 0.

    Examples
    --------
    >>> wave = tp.cos(2 * np.pi * 3 * tp.arange(16) / 16)
    >>> float(tp.fft.rfftfreq(16, d=1 / 16)[tp.argmax(abs(tp.fft.rfft(wave)))].eval())
    3.0
    """
    with on_device(device):
        points = _points(n)
        return _frequencies(ops.iota(shape=(points // 2 + 1,)), points, d, dtype)


@builds_nodes
def fftshift(x: ArrayLike, /, axes: Axes = None) -> Tensor:
    """Roll a spectrum so that its frequencies rise, with the constant term in the middle.

    Parameters
    ----------
    x
        Terms in the order that `fft` gives.
    axes
        The axes to roll, each by half its size, rounded down. By default all.

    Returns
    -------
    Tensor
        Of x's shape. Its gradient is rolled back.
    """
    return _shifted(as_tensor(x), axes, 1)


@builds_nodes
def ifftshift(x: ArrayLike, /, axes: Axes = None) -> Tensor:
    """Undo `fftshift`, which is not its own inverse for an odd size.

    Parameters
    ----------
    x
        Terms with the constant one in the middle.
    axes
        The axes to roll. By default all.

    Returns
    -------
    Tensor
        Of x's shape, in the order that `ifft` takes.
    """
    return _shifted(as_tensor(x), axes, -1)


def _shifted(x: Tensor, axes: Axes, direction: int) -> Tensor:
    chosen = as_axes(axes, x.ndim)
    return arrays.roll(x, [direction * (ops.size_of(x, axis) // 2) for axis in chosen], chosen)


def _frequencies(
    terms: Tensor, points: Size, spacing: ArrayLike, dtype: DTypeLike | None
) -> Tensor:
    dtype = FLOAT64 if dtype is None else as_dtype(dtype)
    return as_type(as_type(terms, dtype) / (as_type(points, dtype) * spacing), dtype)


def _checked(norm: Norm) -> Norm:
    if not (norm is None or (isinstance(norm, str) and norm in _NORMS)):
        raise ArgumentError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    return norm


def _points(n: SizeLike) -> Size:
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


def _with_points(x: ArrayLike, n: SizeLike | None, axis: int) -> tuple[Tensor, int]:
    x = as_tensor(x)
    axis = as_axis(axis, x.ndim)
    return x if n is None else _resized(x, axis, _points(n)), axis


def _unscaled(x: ArrayLike, plan: _Plan, inverse: bool) -> tuple[Tensor, list[Size]]:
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


def _complex(x: ArrayLike, plan: _Plan, norm: Norm, inverse: bool) -> Tensor:
    return _scaled(*_unscaled(x, plan, inverse), norm, inverse)


def _from_real(x: ArrayLike, plan: _Plan, norm: Norm, inverse: bool) -> Tensor:
    signal, axis = _with_points(x, *plan[-1])
    half = ops.rfft(signal, axis=axis, inverse=inverse, doubled=False)
    result, counts = _unscaled(half, plan[:-1], inverse)
    return _scaled(result, [*counts, ops.size_of(signal, axis)], norm, inverse)


def _to_real(x: ArrayLike, plan: _Plan, norm: Norm, inverse: bool) -> Tensor:
    (half, counts), (n, axis) = _unscaled(x, plan[:-1], inverse), plan[-1]
    points = _points(2 * (ops.size_of(half, as_axis(axis, half.ndim)) - 1) if n is None else n)
    half, axis = _with_points(half, None if n is None else points // 2 + 1, axis)
    result = ops.hfft(half, axis=axis, points=(points,), inverse=inverse, doubled=True)
    return _scaled(result, [*counts, points], norm, inverse)


def _plan(x: ArrayLike, s: ShapeLike | None, axes: Axes) -> _Plan:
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
