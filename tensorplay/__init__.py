"""TensorPlay: define a graph, add its gradients from a registry, and run it compiled.

>>> import tensorplay as tp
>>> with tp.Graph() as graph:
...     x = tp.placeholder("float64", ())
...     (slope,) = tp.gradients(x**3, [x])
>>> float(tp.Session(graph).run(slope, {x: 2.0}))
12.0
"""

import os as _os
import typing as _typing

# In a checkout, graph/ and registry/ lie beside this folder. Installed, they lie inside it.
_root = _os.path.dirname(__path__[0])
if _os.path.isfile(_os.path.join(_root, "setup.cfg")):
    __path__.append(_root)

import numpy as _np

from tensorplay import arrays as _arrays
from tensorplay import registry
from tensorplay import routines as _routines
from tensorplay.arrays import *
from tensorplay.arrays import standard as _standard
from tensorplay.arrays.advice import hint_for_missing as _hint_for_missing
from tensorplay.autograd.gradients import gradients
from tensorplay.graph.aliases import ArrayLike, DTypeLike, ShapeLike
from tensorplay.graph.errors import AnomalyError, GradientNotRegisteredError, TensorPlayError
from tensorplay.graph.graph import Graph, default_graph, reset_default_graph
from tensorplay.graph.lazy import lazy_names as _lazy_names
from tensorplay.graph.node import Node
from tensorplay.graph.scope import device, name_scope
from tensorplay.graph.shapes import TensorSpec
from tensorplay.graph.tensor import Tensor

if _typing.TYPE_CHECKING:
    from tensorplay import (
        autograd,
        distributed,
        fft,
        inspect,
        linalg,
        nn,
        onnx,
        optim,
        random,
        rewrite,
        solvers,
        sparse,
        special,
        stats,
        testing,
        utils,
    )
    from tensorplay.autograd.batching.vmap import vmap
    from tensorplay.autograd.checkpoint import checkpoint
    from tensorplay.autograd.custom import custom_gradient
    from tensorplay.autograd.forward import jvp
    from tensorplay.autograd.jacobians import (
        batch_jacobian,
        hessian,
        hessian_diagonal,
        hvp,
        jacobian,
    )
    from tensorplay.autograd.jit import jit
    from tensorplay.autograd.value_and_grad import grad, value_and_grad
    from tensorplay.backends.discovery import devices
    from tensorplay.graph.bfloat import bfloat16
    from tensorplay.routines import *
    from tensorplay.session import Session
else:
    __getattr__, __dir__ = _lazy_names(
        __name__,
        [
            "distributed",
            "fft",
            "inspect",
            "linalg",
            "nn",
            "onnx",
            "optim",
            "random",
            "rewrite",
            "solvers",
            "sparse",
            "special",
            "stats",
            "testing",
            "utils",
        ],
        {
            "autograd.batching.vmap": ["vmap"],
            "autograd.checkpoint": ["checkpoint"],
            "autograd.custom": ["custom_gradient"],
            "autograd.forward": ["jvp"],
            "autograd.jacobians": [
                "batch_jacobian",
                "hessian",
                "hessian_diagonal",
                "hvp",
                "jacobian",
            ],
            "autograd.jit": ["jit"],
            "autograd.value_and_grad": ["grad", "value_and_grad"],
            "backends.discovery": ["devices"],
            "graph.bfloat": ["bfloat16"],
            "session": ["Session"],
            **_routines._BY_MODULE,
        },
        _hint_for_missing,
    )

__version__ = "0.1.0"
__array_api_version__ = _standard.API_VERSIONS[-1]
__array_namespace_info__ = _standard.NamespaceInfo

bool = _np.dtype("bool")
int8, int16, int32, int64 = (_np.dtype(f"int{bits}") for bits in (8, 16, 32, 64))
uint8, uint16, uint32, uint64 = (_np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64))
float16, float32, float64 = (_np.dtype(f"float{bits}") for bits in (16, 32, 64))
complex64, complex128 = _np.dtype("complex64"), _np.dtype("complex128")
e, inf, nan, pi, newaxis = _np.e, _np.inf, _np.nan, _np.pi, None

__all__ = [
    "AnomalyError",
    "ArrayLike",
    "DTypeLike",
    "GradientNotRegisteredError",
    "Graph",
    "Node",
    "Session",
    "ShapeLike",
    "Tensor",
    "TensorPlayError",
    "TensorSpec",
    "autograd",
    "batch_jacobian",
    "bfloat16",
    "bool",
    "checkpoint",
    "complex64",
    "complex128",
    "custom_gradient",
    "default_graph",
    "device",
    "devices",
    "distributed",
    "e",
    "fft",
    "float16",
    "float32",
    "float64",
    "grad",
    "gradients",
    "hessian",
    "hessian_diagonal",
    "hvp",
    "inf",
    "inspect",
    "int8",
    "int16",
    "int32",
    "int64",
    "jacobian",
    "jit",
    "jvp",
    "linalg",
    "name_scope",
    "nan",
    "newaxis",
    "nn",
    "onnx",
    "optim",
    "pi",
    "random",
    "registry",
    "reset_default_graph",
    "rewrite",
    "solvers",
    "sparse",
    "special",
    "stats",
    "testing",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "utils",
    "value_and_grad",
    "vmap",
]
if not _typing.TYPE_CHECKING:  # A checker has these from the star import.
    __all__ += _arrays.__all__ + _routines._ALL
