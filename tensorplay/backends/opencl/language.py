"""OpenCL C's types, literals and calls of built-in functions, as text.

A boolean is an int: 0 or 1 as a scalar, and 0 or -1 in each lane of a vector, as OpenCL's own
comparisons give.

No vector of over 32 bytes goes to or comes from a built-in function. A CPU's driver may compile our
source for AVX2 and link built-ins compiled for AVX-512, which pass such vectors differently: PoCL
3.0 then gives zeros, or crashes. So a wider call is made in pieces. Operators, `as_type` among
them, are the compiler's own and take any width.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tensorplay.graph.dtypes import BOOL, FLOAT32, DType

_WIDEST_CALL_BYTES = 32
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long"}


class Operand(NamedTuple):
    """A variable or a literal."""

    name: str
    dtype: DType
    lanes: int


def type_name(dtype: DType, lanes: int = 1) -> str:
    """The type of a scalar or a vector."""
    if dtype.kind == "f":
        scalar = "float" if dtype == FLOAT32 else "double"
    else:
        scalar = "u" * (dtype.kind == "u") + _INTEGERS[lane_bytes(dtype)]
    return scalar if lanes == 1 else f"{scalar}{lanes}"


def lane_bytes(dtype: DType) -> int:
    """The size of one lane in a register."""
    return 4 if dtype == BOOL else dtype.itemsize


def mask_type(dtype: DType) -> DType:
    """The type that comparing vectors of `dtype` gives, and that selecting among them takes."""
    return np.dtype(f"i{lane_bytes(dtype)}")


def literal(dtype: DType, data: bytes) -> str:
    """A scalar constant with exactly these bytes."""
    value = np.frombuffer(data, dtype)[0].item()
    if dtype.kind == "f" and math.isfinite(value):
        return f"({value.hex()}{'f' * (dtype == FLOAT32)})"
    if dtype.kind != "f" and 0 <= value < 2**31:
        return f"(({type_name(dtype)}){int(value)})"
    bits = np.dtype(f"u{dtype.itemsize}")
    return f"as_{type_name(dtype)}(({type_name(bits)}){np.frombuffer(data, bits)[0]:#x}UL)"


def call(function: str, *operands: Operand) -> list[str]:
    """The pieces of a call of the math library, whose result is like its operands."""
    return _lanewise(lambda _: function, operands[0].dtype, *operands)


def convert(x: Operand, dtype: DType, saturates: bool = False) -> list[str]:
    """The pieces of the same numbers in another type."""
    suffix = "_sat" * saturates
    return _lanewise(lambda lanes: f"convert_{type_name(dtype, lanes)}{suffix}", dtype, x)


def any_lane(mask: Operand) -> str:
    """Whether some lane of a vector of booleans is true."""
    return f"any({' | '.join(_pieces(mask, _lanes_per_call(mask.dtype)))})"


def all_lanes(mask: Operand) -> str:
    """Whether every lane of a vector of booleans is true."""
    return f"all({' & '.join(_pieces(mask, _lanes_per_call(mask.dtype)))})"


def assembled(vector: Operand, pieces: list[str]) -> str:
    """Statements that define a vector. Oclgrind crashes on a literal made of narrower vectors."""
    places = _pieces(vector, vector.lanes // len(pieces))
    parts = (f" {place} = {piece};" for place, piece in zip(places, pieces, strict=True))
    return f"{type_name(vector.dtype, vector.lanes)} {vector.name} = 0;{''.join(parts)}"


def _lanewise(name_for: Callable[[int], str], result: DType, *operands: Operand) -> list[str]:
    """Calls of a function that treats each lane by itself, and whose name may follow its lanes."""
    step = min(operands[0].lanes, _lanes_per_call(result, operands[0].dtype))
    arguments = zip(*(_pieces(x, step) for x in operands), strict=True)
    return [f"{name_for(step)}({', '.join(each)})" for each in arguments]


def _lanes_per_call(*dtypes: DType) -> int:
    return _WIDEST_CALL_BYTES // max(map(lane_bytes, dtypes))


def _pieces(x: Operand, step: int) -> list[str]:
    if x.lanes <= step:
        return [x.name]
    digits = "0123456789abcdef"
    return [f"{x.name}.s{digits[start : start + step]}" for start in range(0, x.lanes, step)]
