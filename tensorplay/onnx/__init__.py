"""Reading and writing ONNX models. All but registering a converter needs the `onnx` package."""

import typing as _typing

from tensorplay.graph.lazy import lazy_names as _lazy_names
from tensorplay.onnx import converters as _converters  # noqa: F401 (it fills the table)
from tensorplay.onnx.errors import UnsupportedError
from tensorplay.onnx.operation import Operation
from tensorplay.onnx.table import register_converter

if _typing.TYPE_CHECKING:
    from tensorplay.onnx import backend
    from tensorplay.onnx.exporting import export
    from tensorplay.onnx.loading import Model, load
else:
    __getattr__, __dir__ = _lazy_names(
        __name__, ["backend"], {"exporting": ["export"], "loading": ["Model", "load"]}
    )

__all__ = [
    "Model",
    "Operation",
    "UnsupportedError",
    "backend",
    "export",
    "load",
    "register_converter",
]
