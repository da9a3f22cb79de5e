"""NumPy's own functions on tensors: `np.sin(x)`, `array * x` and `np.sum(x)` build nodes."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import ModuleType
from typing import Any

import numpy as np

from tensorplay.arrays import creation, standard
from tensorplay.arrays.advice import what_to_write
from tensorplay.arrays.signatures import Call, translated
from tensorplay.graph.aliases import DTypeLike
from tensorplay.graph.errors import ArgumentError, ArgumentTypeError
from tensorplay.graph.tensor import Tensor

# The namespace of ours that stands for each module whose functions dispatch here.
_NAMESPACES = {
    "numpy": "tensorplay",
    "numpy.linalg": "tensorplay.linalg",
    "numpy.fft": "tensorplay.fft",
}
# Ufuncs that we have under another name.
_OTHER_NAMES = {"psi": "digamma"}


def _identity(n: int, /, dtype: DTypeLike | None = None) -> Tensor:
    return creation.eye(n, dtype=dtype)


# NumPy's functions for which `tp` has something else of that name.
_STAND_INS: dict[str, Callable[..., object]] = {"numpy.identity": _identity}


def array_namespace(api_version: str | None) -> ModuleType:
    """What `Tensor.__array_namespace__` gives."""
    if api_version not in (None, *standard.API_VERSIONS):
        raise ArgumentError(f"the array API's version must be one of {standard.API_VERSIONS}")
    return importlib.import_module("tensorplay")


def apply_ufunc(ufunc: Any, method: str, inputs: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """What `Tensor.__array_ufunc__` does."""
    if "out" in options:
        raise ArgumentTypeError(
            f"an array cannot hold a tensor, so {ufunc.__name__}() takes no out=; "
            "write `a = a + x`, not `a += x`"
        )
    name = _OTHER_NAMES.get(ufunc.__name__, ufunc.__name__)
    function = _find("tensorplay", name) or _find("tensorplay.special", name)
    if function is None or method != "__call__":
        raise _unsupported(ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}")
    if options:
        inputs, options = translated(ufunc, function, ufunc.__name__, (inputs, options))
    return function(*inputs, **options)


def apply_function(original: Any, arguments: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """What `Tensor.__array_function__` does."""
    name = f"{original.__module__}.{original.__name__}"
    namespace = _NAMESPACES.get(original.__module__)
    function = _STAND_INS.get(name) or (_find(namespace, original.__name__) if namespace else None)
    if function is None:
        raise _unsupported(name)
    arguments, options = translated(original, function, name, (arguments, options))
    return function(*arguments, **options)


def from_numpy_form(function: Callable[..., object], call: Call) -> Call | None:
    """A call that does not fit `function`, read as one of its namesake in NumPy, if it has one."""
    errors = []
    for namesake in _namesakes(function):
        try:
            return translated(namesake, function, function.__name__, call)
        except ArgumentTypeError as error:
            errors.append(error)
    if errors:
        raise errors[0] from None
    return None


def _namesakes(function: Callable[..., object]) -> Iterator[Callable[..., object]]:
    """NumPy's functions under each of the names that `function` has, such as zeros and empty."""
    for module, namespace in _NAMESPACES.items():
        theirs, ours = map(importlib.import_module, (module, namespace))
        for name in ours.__all__:
            # Not getattr, which would load all that `tp` loads on first use.
            if vars(ours).get(name) is function:
                namesake = vars(theirs).get(name)
                if namesake is not None and not isinstance(namesake, np.ufunc):
                    yield namesake


def _find(namespace: str, name: str) -> Callable[..., Any] | None:
    module = importlib.import_module(namespace)
    return getattr(module, name) if name in module.__all__ else None


def _unsupported(name: str) -> ArgumentTypeError:
    return ArgumentTypeError(f"{name} does not take tensors; {what_to_write(name)}")
