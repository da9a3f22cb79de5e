"""NumPy's own functions on tensors: `np.sin(x)`, `array * x` and `np.sum(x)` build nodes."""

import importlib
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tensorplay.arrays.standard import API_VERSIONS
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError

# The namespace of ours that stands for each module whose functions dispatch here.
_NAMESPACES = {
    "numpy": "tensorplay",
    "numpy.linalg": "tensorplay.linalg",
    "numpy.fft": "tensorplay.fft",
}
# Ufuncs that we have under another name.
_OTHER_NAMES = {"fabs": "abs", "rint": "round", "psi": "digamma"}


def array_namespace(api_version: str | None) -> Any:
    """What `Tensor.__array_namespace__` gives."""
    if api_version not in (None, *API_VERSIONS):
        raise ArgumentError(f"the array API's version must be one of {API_VERSIONS}")
    return importlib.import_module("tensorplay")


def apply_ufunc(ufunc: Any, method: str, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """What `Tensor.__array_ufunc__` does."""
    if "out" in options:
        raise ArgumentTypeError("an array cannot hold a tensor; write `a = a + x`, not `a += x`")
    name = _OTHER_NAMES.get(ufunc.__name__, ufunc.__name__)
    function = _find("tensorplay", name) or _find("tensorplay.special", name)
    if function is None or method != "__call__":
        raise _unsupported(ufunc.__name__ if method == "__call__" else f"{name}.{method}")
    return _call(function, inputs, options)


def apply_function(original: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """What `Tensor.__array_function__` does."""
    if original in (np.ndim, np.size) and len(arguments) == 1 and not options:
        return getattr(arguments[0], original.__name__)
    options = {key: value for key, value in options.items() if key != "out" or value is not None}
    namespace = _NAMESPACES.get(original.__module__)
    function = _find(namespace, original.__name__) if namespace else None
    if function is None:
        raise _unsupported(f"{original.__module__}.{original.__name__}")
    return _call(function, arguments, options)


def _find(namespace: str, name: str) -> Callable[..., Any] | None:
    module = importlib.import_module(namespace)
    return getattr(module, name) if name in module.__all__ else None


def _call(
    function: Callable[..., Any], arguments: Sequence[Any], options: Mapping[str, Any]
) -> Any:
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError as error:
        raise ArgumentTypeError(f"tp.{function.__name__} cannot be called so: {error}") from None
    return function(*arguments, **options)


def _unsupported(name: str) -> ArgumentTypeError:
    return ArgumentTypeError(f"{name} does not take tensors; write it with tp's functions")
