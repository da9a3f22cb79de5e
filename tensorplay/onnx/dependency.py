"""The `onnx` package, or an error that says how to get it."""

from tensorplay.graph.errors import MissingPackageError

try:
    import onnx
    import onnx.backend.base
    from google.protobuf.message import DecodeError
except ImportError as error:
    raise MissingPackageError(
        f"reading and writing ONNX needs the onnx package: pip install onnx ({error})"
    ) from None

__all__ = ["DecodeError", "onnx"]
