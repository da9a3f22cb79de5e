"""ONNX's numbers for element types, and the other constants that reading and writing share."""

from tensorplay.graph.dtypes import DType, as_storage_dtype
from tensorplay.onnx.errors import MISSING_TYPE, UnsupportedError

_NAMES = {
    1: "float32",
    2: "uint8",
    3: "int8",
    4: "uint16",
    5: "int16",
    6: "int32",
    7: "int64",
    9: "bool",
    10: "float16",
    11: "float64",
    12: "uint32",
    13: "uint64",
    14: "complex64",
    15: "complex128",
    16: "bfloat16",
}
DTYPES: dict[int, DType] = {code: as_storage_dtype(name) for code, name in _NAMES.items()}
CODES: dict[DType, int] = {dtype: code for code, dtype in DTYPES.items()}

# The key, in an initialiser's metadata, under which an export says "true" or "false".
TRAINABLE = "tensorplay.trainable"
# Protobuf neither writes nor reads a longer message. A model's external data does not count.
MAX_MESSAGE_BYTES = 2**31


def type_name(code: int) -> str:
    """The name that the standard gives a type."""
    from tensorplay.onnx.dependency import onnx

    kinds = onnx.TensorProto.DataType
    return str(kinds.Name(code)).lower() if code in kinds.values() else f"number {code}"


def dtype_of(code: int) -> DType:
    """The type with this number."""
    if code not in DTYPES:
        raise UnsupportedError(f"there are no tensors of type {type_name(code)}", MISSING_TYPE)
    return DTYPES[code]
