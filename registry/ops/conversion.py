"""Changes of element type, and the parts of complex numbers.

Gradients inside a sweep are conjugated, dL/dRe - i dL/dIm, so that holomorphic rules need no
conjugate. Only the rules of ops that are not holomorphic, such as those here, know of that.
"""

import numpy as np

from tensorplay.graph.dtypes import FLOAT32, Array, DType, extremes, is_half, real_dtype, rounded
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.graph.shapes import TensorSpec, broadcast_shapes
from tensorplay.graph.tensor import Tensor
from tensorplay.registry.declare import Builder, built_in
from tensorplay.registry.op import Draw, Kind, Sample, sample
from tensorplay.registry.ops.elementwise import Derivative, rule, samples_of
from tensorplay.registry.parameters import DTYPE
from tensorplay.registry.promotion import keep_storage, to_inexact_type


def _cast(x: Array, dtype: DType) -> Array:
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        x = x.real
    if is_half(x.dtype):
        x = rounded(x, FLOAT32)
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return rounded(x, dtype)
    # NumPy leaves NaN and out-of-range values to the processor; every device here saturates.
    lowest, highest = extremes(dtype)
    below, above = x <= lowest, x >= highest
    inside = np.where(below | above | np.isnan(x), 0, x).astype(dtype)
    return np.where(below, dtype.type(lowest), np.where(above, dtype.type(highest), inside))


def _cast_samples(draw: Draw) -> list[Sample]:
    wide = [sample(draw(19), dtype=np.dtype(name)) for name in ("bool", "uint8", "int64")]
    others = [sample(*inputs, dtype=np.dtype("float64")) for inputs, _ in samples_of(1)(draw)]
    return others + wide


cast: Builder = built_in(
    "cast",
    Kind.ELEMENTWISE,
    attrs={"dtype": DTYPE},
    compute=_cast,
    infer=lambda x, dtype: TensorSpec(x.shape, dtype),
    promote=keep_storage,
    # The sweep converts every term to the type of the input that it is for.
    gradient=lambda node, grad: [grad],
    samples=_cast_samples,
)


def _complex_only(x: TensorSpec) -> TensorSpec:
    if x.dtype.kind != "c":
        raise ArgumentTypeError(f"expected complex numbers, not {x.dtype}")
    return x


def _part(name: str, derivative: Derivative) -> Builder:
    return built_in(
        name,
        Kind.ELEMENTWISE,
        compute=getattr(np, name),
        infer=lambda x: TensorSpec(x.shape, real_dtype(_complex_only(x).dtype)),
        gradient=rule(derivative),
        samples=samples_of(1),
    )


real: Builder = _part("real", lambda g, x, y: complex(g, 0))
imag: Builder = _part("imag", lambda g, x, y: complex(0, -g))
conj: Builder = built_in(
    "conj",
    Kind.ELEMENTWISE,
    compute=np.conj,
    infer=_complex_only,
    gradient=rule(lambda g, x, y: conj(g)),
    samples=samples_of(1),
)


def conjugate(x: Tensor) -> Tensor:
    """The conjugate, of real numbers too."""
    return conj(x) if x.dtype.kind == "c" else x


def _complex(re: Array, im: Array) -> Array:
    # Not `re + 1j * im`, where an infinite part would make the other one NaN.
    result = np.empty(np.broadcast_shapes(re.shape, im.shape), np.result_type(re, 1j))
    result.real, result.imag = re, im
    return result


def _infer_complex(re: TensorSpec, im: TensorSpec) -> TensorSpec:
    if re.dtype.kind != "f":
        raise ArgumentTypeError(f"the parts must be real, not {re.dtype}")
    return TensorSpec(broadcast_shapes(re.shape, im.shape), np.result_type(re.dtype, 1j))


complex: Builder = built_in(
    "complex",
    Kind.ELEMENTWISE,
    operands="re im",
    compute=_complex,
    infer=_infer_complex,
    promote=to_inexact_type,
    gradient=rule(lambda g, re, im, y: [real(g), -imag(g)]),
    samples=samples_of(2),
)
