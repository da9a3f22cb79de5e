"""TensorPlay: define a graph, add its gradients from a registry, and run it compiled.

>>> import tensorplay as tp
>>> with tp.Graph() as graph:
...     x = tp.placeholder("float64", ())
...     (slope,) = tp.gradients(x**3, [x])
>>> float(tp.Session(graph).run(slope, {x: 2.0}))
12.0
"""

import importlib as _importlib
import os as _os
import typing as _typing

# In a checkout, graph/ and registry/ lie beside this folder. Installed, they lie inside it.
_root = _os.path.dirname(__path__[0])
if _os.path.isfile(_os.path.join(_root, "setup.cfg")):
    __path__.append(_root)

import numpy as _np

from tensorplay import arrays as _arrays
from tensorplay import registry
from tensorplay.arrays import *
from tensorplay.arrays import standard as _standard
from tensorplay.autograd.gradients import gradients
from tensorplay.graph.errors import GradientNotRegisteredError, TensorPlayError
from tensorplay.graph.graph import Graph, default_graph
from tensorplay.graph.scope import device, name_scope
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor

if _typing.TYPE_CHECKING:
    from tensorplay import fft, linalg, nn, optim, random, special
    from tensorplay.backends.discovery import devices
    from tensorplay.session import Session

__version__ = "0.1.0"
__array_api_version__ = _standard.API_VERSIONS[-1]
__array_namespace_info__ = _standard.NamespaceInfo

bool = _np.dtype("bool")
int8, int16, int32, int64 = (_np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (_np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
float32, float64 = _np.dtype("float32"), _np.dtype("float64")
complex64, complex128 = _np.dtype("complex64"), _np.dtype("complex128")
e, inf, nan, pi, newaxis = _np.e, _np.inf, _np.nan, _np.pi, None

# What loads on first use: sub-namespaces, and the names that bring the compiler with them.
_NAMESPACES = ("fft", "linalg", "nn", "optim", "random", "special")
_DEFINED_IN = {"Session": "session", "devices": "backends.discovery"}

__all__ = [
    "GradientNotRegisteredError",
    "Graph",
    "Session",
    "Tensor",
    "TensorPlayError",
    "TensorSpec",
    "bool",
    "complex64",
    "complex128",
    "default_graph",
    "device",
    "devices",
    "e",
    "fft",
    "float32",
    "float64",
    "gradients",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "linalg",
    "name_scope",
    "nan",
    "newaxis",
    "nn",
    "optim",
    "pi",
    "random",
    "registry",
    "special",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
]  # fmt: skip
__all__ += _arrays.__all__


def __dir__() -> list[str]:
    return sorted(__all__)


if not _typing.TYPE_CHECKING:  # A type checker would take every misspelling for a lazy name.

    def __getattr__(name):
        if name in _NAMESPACES:
            return _importlib.import_module(f"{__name__}.{name}")
        if name not in _DEFINED_IN:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(_importlib.import_module(f"{__name__}.{_DEFINED_IN[name]}"), name)
        globals()[name] = value
        return value
