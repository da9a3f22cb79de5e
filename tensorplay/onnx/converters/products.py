"""Matrix products, determinants and Fourier transforms."""

from tensorplay import arrays, fft, linalg
from tensorplay.graph.dtypes import FLOAT64, INT64, DType
from tensorplay.graph.errors import ShapeError
from tensorplay.graph.shapes import as_axis
from tensorplay.graph.tensor import Tensor
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import converts
from tensorplay.registry import ops
from tensorplay.registry.apply import as_type


@converts("MatMul")
def _matmul(node: Operation, a: Tensor, b: Tensor) -> Tensor:
    return a @ b


def _scaled(x: Tensor, factor: float) -> Tensor:
    """A whole factor keeps integers exact."""
    if factor == 1:
        return x
    fits_type = x.dtype.kind == "i" or (x.dtype.kind == "u" and factor >= 0)
    return x * (int(factor) if factor.is_integer() and fits_type else factor)


@converts("Gemm")
def _gemm(node: Operation, a: Tensor, b: Tensor, c: Tensor | None = None) -> Tensor:
    left = a.mT if node.attrs["transA"] and a.ndim > 1 else a
    result = _scaled(left @ (b.mT if node.attrs["transB"] else b), node.attrs["alpha"])
    if c is not None and node.attrs["beta"]:
        result = result + _scaled(c, node.attrs["beta"])
    return as_type(result, a.dtype)


@converts("Einsum")
def _einsum(node: Operation, *operands: Tensor) -> Tensor:
    return as_type(arrays.einsum(node.attrs["equation"], *operands), operands[0].dtype)


@converts("Det")
def _det(node: Operation, x: Tensor) -> Tensor:
    return linalg.det(x)


def _from_pairs(node: Operation, x: Tensor) -> Tensor:
    """ONNX keeps the parts of a signal in a last axis."""
    if not isinstance(x.shape[-1], int):
        raise node.unsettled("whether the signal is real", shape_of=x)
    if x.shape[-1] not in (1, 2):
        raise ShapeError(f"a signal's last axis must have size 1 or 2, not {x.shape[-1]}")
    # A real signal is transformed as a complex one, which in float32 blurs its spectrum's zeros.
    return as_type(x[..., 0], FLOAT64) if x.shape[-1] == 1 else ops.complex(x[..., 0], x[..., 1])


def _as_pairs(x: Tensor, dtype: DType) -> Tensor:
    return as_type(arrays.stack([x.real, x.imag] if x.dtype.kind == "c" else [x], axis=-1), dtype)


@converts("DFT")
def _dft(
    node: Operation, x: Tensor, length: Tensor | None = None, axis: Tensor | None = None
) -> Tensor:
    chosen = node.attrs.get("axis", -2) if axis is None else node.fixed(axis, "the axis").item()
    points = None if length is None else node.size(as_type(length, INT64), "the length")
    transforms = [[fft.fft, fft.rfft], [fft.ifft, fft.irfft]]
    transform = transforms[node.option("inverse", (0, 1))][node.option("onesided", (0, 1))]
    return _as_pairs(transform(_from_pairs(node, x), points, as_axis(chosen, x.ndim)), x.dtype)


@converts("STFT")
def _stft(
    node: Operation,
    x: Tensor,
    step: Tensor,
    window: Tensor | None = None,
    length: Tensor | None = None,
) -> Tensor:
    signal, hop = _from_pairs(node, x), node.size(as_type(step, INT64), "the step")
    if length is None:
        points = ops.size_of(*((signal, 1) if window is None else (window, 0)))
    else:
        points = node.size(as_type(length, INT64), "the length")
    count = (ops.size_of(signal, 1) - points) // hop + 1
    frames = signal[:, ops.iota(shape=(count, 1)) * hop + ops.iota(shape=(points,))]
    transform = fft.rfft if node.attrs["onesided"] else fft.fft
    return _as_pairs(transform(frames if window is None else frames * window), x.dtype)
