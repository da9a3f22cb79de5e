"""Element types, and the conversion of users' values to them."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from tensorplay.graph.errors import (
    ArgumentTypeError,
    ConversionError,
    IntegerOverflowError,
    TensorPlayError,
)
from tensorplay.graph.nesting import MAX_DEPTH

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = NDArray[Any]

BOOL: DType = np.dtype("bool")
INT64: DType = np.dtype("int64")
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")
# How a 16-bit float is held where only its bits matter.
HALF_BITS: DType = np.dtype("uint16")

# Storage types: a tensor may have one, but arithmetic on it is float32.
HALF_NAMES = ("float16", "bfloat16")
# The types that there is arithmetic in.
SUPPORTED_NAMES = (
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float32", "float64", "complex64", "complex128"),
)
_SUPPORTED: dict[DType, DType] = {np.dtype(name): np.dtype(name) for name in SUPPORTED_NAMES}


def as_dtype(dtype: Any) -> DType:
    """`dtype` as one of the NumPy types that there is arithmetic in."""
    found = as_storage_dtype(dtype)
    if is_half(found):
        raise ArgumentTypeError(
            f"{found} only stores numbers; compute in float32, and round the result with tp.astype"
        )
    return found


def as_storage_dtype(dtype: Any) -> DType:
    """`dtype` as one of the NumPy types that a tensor may have."""
    if isinstance(dtype, str) and dtype == "bfloat16":
        from tensorplay.graph.bfloat import bfloat16

        return bfloat16
    try:
        if isinstance(dtype, np.dtype) and dtype in _SUPPORTED:
            return _SUPPORTED[dtype]
        if dtype is not None:
            native = np.dtype(dtype).newbyteorder("=")
            return np.dtype(native.type) if is_half(native) else _SUPPORTED[native]
    except (TypeError, ValueError, KeyError, SyntaxError):
        pass
    names = ", ".join((*SUPPORTED_NAMES, *HALF_NAMES))
    raise ArgumentTypeError(f"{dtype!r} is not a supported type; use one of {names}")


def is_half(dtype: DType) -> bool:
    """Whether the type is a 16-bit float. Its `kind` does not tell, since bfloat16's is "V"."""
    return dtype.type.__name__ in HALF_NAMES


def widened(dtype: DType) -> DType:
    """The type of arithmetic on `dtype`, and of its gradients: float32 for a 16-bit float."""
    return FLOAT32 if is_half(dtype) else as_storage_dtype(dtype)


def is_inexact(dtype: DType) -> bool:
    """Whether the type is real or complex floating point, and so can have a gradient."""
    return dtype.kind in "fc" or is_half(dtype)


def is_double(dtype: DType) -> bool:
    """Whether it is float64, or complex128, which is a pair of them."""
    return dtype.char in "dD"


def real_dtype(dtype: DType) -> DType:
    """The type of a complex type's parts; any other type itself."""
    return np.dtype(f"f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def extremes(dtype: DType) -> tuple[Any, Any]:
    """The lowest and the highest value of a type. Complex numbers are in NumPy's order."""
    if dtype.kind == "c":
        return complex(-np.inf, -np.inf), complex(np.inf, np.inf)
    if dtype.kind == "b":
        return False, True
    if is_inexact(dtype):
        return -np.inf, np.inf
    return np.iinfo(dtype).min, np.iinfo(dtype).max


def as_array(value: Any, dtype: DType | None = None) -> Array:
    """`value` as an array of `dtype` (by default its own), if that keeps its meaning.

    The result may share memory with `value`.
    """
    array = _numeric_array(value, dtype)
    if dtype is None:
        dtype = widened(array.dtype)
    if array.dtype == dtype:
        return array
    if is_half(array.dtype):
        array = array.astype(FLOAT32)
        return array if dtype == FLOAT32 else as_array(array, dtype)
    if array.dtype.kind == "c" and dtype.kind != "c":
        _refuse_where(array.imag != 0, array, dtype, "its imaginary part would be lost")
        array = array.real
    if is_inexact(dtype):
        return _to_inexact(array, dtype)
    return _to_exact(array, dtype)


def rounded(array: Array, dtype: DType) -> Array:
    """`array.astype(dtype)`, which to a 16-bit float too rounds once: to nearest, ties to even."""
    with np.errstate(all="ignore"):
        if not is_half(dtype):
            return array.astype(dtype)
        single = array.astype(FLOAT32)
        if not np.can_cast(array.dtype, FLOAT32):
            # Rounding to float32 could make a tie of what is just beside one. Rounding to odd
            # cannot: it truncates, and sets the last bit if anything was lost.
            back, bits = single.astype(array.dtype), single.view("int32")
            bits -= np.where(array > 0, back > array, back < array)
            bits |= back != array
        return single.astype(dtype)


def frozen_copy(array: Array) -> Array:
    """A contiguous copy that cannot be written."""
    copy = np.array(array, order="C")
    copy.flags.writeable = False
    return copy


def _numeric_array(value: Any, dtype: DType | None) -> Array:
    if _has_masked_entries(value):
        raise ConversionError("the value has masked entries; choose theirs with .filled(...)")
    try:
        is_only_dlpack = hasattr(value, "__dlpack__") and not hasattr(value, "__array__")
        array = np.from_dlpack(value) if is_only_dlpack else np.asarray(value)
        if _may_have_rounded(value, array, dtype):
            array = _whole_numbers(np.array(value, object), array, dtype)
        if array.dtype.kind == "O":
            array = _unboxed(array, dtype)
    except TensorPlayError:
        raise
    except (BufferError, OverflowError, RuntimeError, TypeError, ValueError) as error:
        raise ConversionError(f"the value is not an array of numbers: {error}") from error
    if array.dtype.kind not in "biufc" and not is_half(array.dtype):
        found = type(value).__name__ if array.ndim == 0 else f"an array of {array.dtype}"
        raise ConversionError(f"expected numbers, not {found}")
    return array


def _has_masked_entries(value: Any, depth: int = 0) -> bool:
    if isinstance(value, list | tuple):
        if depth == MAX_DEPTH:
            raise ConversionError(f"the value's lists nest deeper than the limit of {MAX_DEPTH}")
        rows = (row for row in value if type(row) not in (float, int))
        return any(_has_masked_entries(row, depth + 1) for row in rows)
    if hasattr(value, "isna"):  # pandas, whose nullable types would turn a gap into NaN.
        kinds = getattr(value.dtypes, "values", [value.dtypes]) if hasattr(value, "dtypes") else [0]
        is_nullable = not all(isinstance(kind, np.dtype) for kind in kinds)
        return is_nullable and bool(np.any(value.isna()))
    # Asking only for subclasses keeps numpy.ma, which is slow to import, unloaded.
    is_subclass = isinstance(value, np.ndarray) and type(value) is not np.ndarray
    return is_subclass and bool(np.ma.is_masked(value))


def _may_have_rounded(value: Any, array: Array, dtype: DType | None) -> bool:
    """NumPy makes floats of a list that has large ints beside floats, or of both signs."""
    wants_integers = dtype is not None and dtype.kind in "iu"
    return wants_integers and isinstance(value, list | tuple) and array.dtype.kind == "f"


def _whole_numbers(exact: Array, floats: Array, dtype: Any) -> Array:
    _require_whole(floats, dtype)
    return _to_exact(np.vectorize(int, otypes="O")(exact), dtype)


def _unboxed(array: Array, dtype: DType | None) -> Array:
    """An array of objects as numbers, where its objects are numbers."""
    unboxed = np.array(array.tolist())
    if unboxed.dtype.kind != "O" or not all(isinstance(item, int | float) for item in array.flat):
        return unboxed
    if dtype is None or not is_inexact(dtype):
        raise IntegerOverflowError("an integer does not fit in 64 bits; write it as a float")
    return array.astype(FLOAT64)


def _to_inexact(array: Array, dtype: DType) -> Array:
    converted = rounded(array, dtype)
    if is_inexact(array.dtype) and not np.isfinite(converted).all():
        overflowed = np.isfinite(array) & ~np.isfinite(converted)
        _refuse_where(overflowed, array, dtype, "it is too large")
    return converted


def _to_exact(array: Array, dtype: DType) -> Array:
    if array.dtype.kind == "f":
        _require_whole(array, dtype)
    if array.size:
        lowest, highest = extremes(dtype)
        for value in (int(array.min()), int(array.max())):
            if not lowest <= value <= highest:
                raise IntegerOverflowError(f"{value} does not fit {dtype}; use a wider type")
    return array.astype(dtype)


def _require_whole(array: Array, dtype: DType) -> None:
    whole = np.isfinite(array) & (array == np.trunc(array))
    _refuse_where(~whole, array, dtype, "it is not a whole number")


def _refuse_where(offending: Any, array: Array, dtype: DType, reason: str) -> None:
    if offending.any():
        raise ConversionError(
            f"{array[offending].flat[0]} ({array.dtype}) cannot become {dtype}: {reason}; "
            "convert it yourself if that is meant"
        )
