"""Reading a model and its arrays, none of which is trusted."""

from __future__ import annotations

import math
import os
import stat
from pathlib import Path
from typing import TypeAlias

import numpy as np

from tensorplay.files.kinds import HEAD_BYTES, LFS_POINTER, ONNX, kind_of, other_kind
from tensorplay.graph.atomic import as_path
from tensorplay.graph.dtypes import Array, DType
from tensorplay.graph.errors import ArgumentTypeError, FileFormatError, adopt
from tensorplay.graph.shapes import MAX_ELEMENTS, MAX_RANK
from tensorplay.onnx.dependency import DecodeError, onnx
from tensorplay.onnx.types import MAX_MESSAGE_BYTES, dtype_of

# A model as a message, as its bytes, or as the path of its file.
ModelSource: TypeAlias = onnx.ModelProto | bytes | str | os.PathLike[str]


def read_model(source: ModelSource) -> tuple[onnx.ModelProto, Path | None]:
    """The model that is a message, its bytes or a path; and its file, if it has one."""
    if isinstance(source, onnx.ModelProto):
        return _checked(source, "the message"), None
    if isinstance(source, bytes):
        return _parsed(source, "the data"), None
    if not isinstance(source, str | os.PathLike):
        raise ArgumentTypeError(
            f"expected an onnx.ModelProto, its bytes or a path, not a {type(source).__name__}"
        )
    path = as_path(source)
    try:
        if _file_size(path) > MAX_MESSAGE_BYTES:
            _refuse_other_kind(_head(path), repr(str(path)))
            raise FileFormatError(f"{str(path)!r} is not an ONNX model, which is at most 2 GiB")
        data = path.read_bytes()
    except (OSError, ValueError) as error:
        raise adopt(error, f"cannot read {str(path)!r}") from None
    return _parsed(data, repr(str(path))), path


def read_array(tensor: onnx.TensorProto, model_path: Path | None) -> Array:
    """The tensor's value. No more is allocated than its data fills."""
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    is_sane = len(shape) <= MAX_RANK and min(shape, default=0) >= 0
    if not (is_sane and math.prod(filter(None, shape)) <= MAX_ELEMENTS):
        raise FileFormatError(f"the tensor {tensor.name!r} has an impossible shape, {shape[:40]}")
    if tensor.data_location == onnx.TensorProto.EXTERNAL:
        array = _external(tensor, dtype, math.prod(shape), model_path).reshape(shape)
    else:
        try:
            array = onnx.numpy_helper.to_array(tensor)
        except (ValueError, TypeError, OverflowError) as error:
            raise FileFormatError(
                f"the data of the tensor {tensor.name!r} is not that of a {dtype}{shape}: {error}"
            ) from None
    # Kernels take a bool to be 0 or 1, and a file may have any byte.
    return np.asarray(array.view("uint8") != 0) if dtype.kind == "b" else array


def _parsed(data: bytes, what: str) -> onnx.ModelProto:
    try:
        return _checked(onnx.ModelProto.FromString(data), what)
    except FileFormatError:
        _refuse_other_kind(data, what)
        raise
    except (DecodeError, UnicodeError, RecursionError):
        _refuse_other_kind(data, what)
        raise FileFormatError(f"{what} is not an ONNX model, or is truncated") from None


def _refuse_other_kind(head: bytes, what: str) -> None:
    if kind := other_kind(head, ONNX):
        raise FileFormatError(f"{what} is not an ONNX model: {kind}") from None


def _head(path: Path) -> bytes:
    with open(path, "rb") as file:
        return file.read(HEAD_BYTES)


def _checked(model: onnx.ModelProto, what: str) -> onnx.ModelProto:
    if not (model.HasField("graph") and model.opset_import):
        raise FileFormatError(
            f"{what} is not an ONNX model, or is truncated: it lacks a graph or an opset"
        )
    return model


def _file_size(path: Path) -> int:
    """Asking first keeps a pipe or a device from being opened."""
    status = path.stat()
    if not stat.S_ISREG(status.st_mode):
        kind = "a folder (a directory)" if stat.S_ISDIR(status.st_mode) else "a pipe or a device"
        raise FileFormatError(f"{str(path)!r} is not a regular file: it is {kind}")
    return status.st_size


def _external(tensor: onnx.TensorProto, dtype: DType, count: int, model_path: Path | None) -> Array:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, needed = entries.get("location", ""), count * dtype.itemsize
    what = f"the data of the tensor {tensor.name!r}, in {location!r},"
    if model_path is None:
        raise FileFormatError(f"{what} can be found only from the model's path; load that")
    try:
        path = _inside_folder(location, model_path, what)
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", needed))
        size = _file_size(path)
        if kind_of(_head(path)) is LFS_POINTER:
            raise FileFormatError(f"{what} is missing from that file: {LFS_POINTER}")
        if length != needed or not 0 <= offset <= size - length:
            raise FileFormatError(
                f"{what} needs {needed} bytes, but is said to be {length} bytes at {offset} in a "
                f"file of {size}; one of the files is truncated or altered"
            )
        return np.fromfile(path, dtype.newbyteorder("<"), count, offset=offset)
    except FileFormatError:
        raise
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        raise adopt(error, f"{what} cannot be read") from None


def _inside_folder(location: str, model_path: Path, what: str) -> Path:
    """A hub's cache links a model and its data to files in one other folder, so that counts too."""
    relative = Path(location)
    if not (relative.anchor or ".." in relative.parts):
        path = (model_path.parent / relative).resolve()
        if any(
            map(path.is_relative_to, [model_path.parent.resolve(), model_path.resolve().parent])
        ):
            return path
    raise FileFormatError(f"{what} is outside the model's own folder, and so is not read")
