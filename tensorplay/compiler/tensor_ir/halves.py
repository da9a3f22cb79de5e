"""16-bit floats as their bits, so that no later stage knows of their types.

Moving them is moving integers. Only a cast gives the bits a meaning, by an op named for the type.
"""

import numpy as np

from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.graph.dtypes import FLOAT32, HALF_BITS, DType, is_half, rounded


def held_as(dtype: DType) -> DType:
    """The type of the values that hold a real tensor."""
    return HALF_BITS if is_half(dtype) else dtype


def widen(emit: Emitter, bits: Value, dtype: DType) -> Value:
    """The float32 value of bits that are numbers of `dtype`."""
    if bits.op == "fill":
        return emit.fill(bits.attrs["value"].view(dtype), FLOAT32, bits.shape)
    if bits.op == "permute_dims":  # Outermost, where the rules for layouts look for a transpose.
        return emit.view(bits.op, widen(emit, bits.inputs[0], dtype), bits.shape, **bits.attrs)
    return emit.map(f"from_{dtype.name}", bits, dtype=FLOAT32)


def narrow(emit: Emitter, x: Value, dtype: DType) -> Value:
    """The bits of a real value that is rounded to `dtype`."""
    if x.op == "fill":
        bits = rounded(np.asarray(x.attrs["value"]), dtype).view(HALF_BITS)
        return emit.fill(bits, HALF_BITS, x.shape)
    return emit.map(f"to_{dtype.name}", x, dtype=HALF_BITS)
