"""Widening the bits of a 16-bit float to float32, and rounding a number to them.

Only integer and float32 instructions are used, so a device needs no 16-bit arithmetic. No result
depends on arithmetic with subnormal float32s, which some devices flush to zero.
"""

from collections.abc import Callable

import numpy as np

from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.graph.dtypes import FLOAT32, HALF_BITS

_INT32 = np.dtype("int32")
_MAGNITUDE, _INFINITY = 0x7FFFFFFF, 0x7F800000
# float16 has 13 bits of fraction fewer than float32, and its exponent's bias is 112 lower.
_DROPPED, _REBIAS = 13, 112 << 23
# The bits of float16's least normal number, of its infinity, and of a NaN.
_LEAST_NORMAL_16, _INFINITY_16, _NAN_16 = 0x0400, 0x7C00, 0x7E00


def _from_bfloat16(half: Number) -> Number:
    """A bfloat16 is the upper half of the float32 of the same value."""
    return (half.convert(_INT32) << 16).bitcast(FLOAT32)


def _to_bfloat16(x: Number) -> Number:
    bits = _single_bits(x)
    is_nan = (bits & _MAGNITUDE) > _INFINITY
    return is_nan.select((bits >> 16) | 0x40, _shifted_to_even(bits, 16)).convert(HALF_BITS)


def _from_float16(half: Number) -> Number:
    bits = half.convert(_INT32)
    size = bits & 0x7FFF
    normal = (size << _DROPPED) + _REBIAS
    normal = (size >= _INFINITY_16).select(normal + _REBIAS, normal)
    subnormal = (size.convert(FLOAT32) * 2.0**-24).bitcast(_INT32)
    sign = (bits ^ size) << 16
    return ((size < _LEAST_NORMAL_16).select(subnormal, normal) | sign).bitcast(FLOAT32)


def _to_float16(x: Number) -> Number:
    bits = _single_bits(x)
    size = bits & _MAGNITUDE
    normal = _shifted_to_even(size - _REBIAS, _DROPPED)
    normal = (normal < _INFINITY_16).select(normal, _INFINITY_16)
    # Above 0.5, float32's steps are those of float16's subnormals, so the addition rounds.
    subnormal = (size.bitcast(FLOAT32) + 0.5).bitcast(_INT32) & 0xFFFF
    number = (size < (_LEAST_NORMAL_16 << _DROPPED) + _REBIAS).select(subnormal, normal)
    return ((size > _INFINITY).select(_NAN_16, number) | (bits ^ size) >> 16).convert(HALF_BITS)


def _shifted_to_even(bits: Number, count: int) -> Number:
    """`bits >> count`, rounded to the nearest, and in a tie to even."""
    return (bits + ((1 << (count - 1)) - 1) + ((bits >> count) & 1)) >> count


def _single_bits(x: Number) -> Number:
    """The bits of x as a float32 that is rounded to odd, as `dtypes.rounded` explains."""
    single = x.convert(FLOAT32)
    bits = single.bitcast(_INT32)
    if np.can_cast(x.dtype, FLOAT32):
        return bits
    back = single.convert(x.dtype)
    truncated = ((x > 0) & (back > x) | (x < 0) & (back < x)).select(bits - 1, bits)
    return back.differs(x).select(truncated | 1, bits)


CONVERSIONS: dict[str, Callable[[Number], Number]] = {
    "from_bfloat16": _from_bfloat16,
    "from_float16": _from_float16,
    "to_bfloat16": _to_bfloat16,
    "to_float16": _to_float16,
}
