"""SciPy's LAPACK and BLAS as C functions, which a native run calls as it does a plugin's."""

import ctypes
import importlib
from functools import cache
from pathlib import Path
from string import Template

from tensorplay.backends.cpu.jit import Function, compile_functions

_MODULES = {"potrf": "scipy.linalg.cython_lapack", "trsm": "scipy.linalg.cython_blas"}
# By a routine's first letter: the type of an element's parts, and how many it has.
_ELEMENTS = {"s": ("float", 1), "d": ("double", 1), "c": ("float", 2), "z": ("double", 2)}


@cache
def routine(name: str) -> Function:
    """The adapter in routines.ll for a routine such as "dpotrf"."""
    (part, count), family = _ELEMENTS[name[0]], name[1:]
    template = Template(Path(__file__).with_name("routines.ll").read_text())
    source = template.substitute(part=part, element=f"[{count} x {part}]")
    imports = {"routine": _address(_MODULES[family], name)}
    return compile_functions(source, [family], imports)[0]


def _address(module: str, name: str) -> int:
    """Cython publishes a module's C functions as capsules."""
    capsule = importlib.import_module(module).__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature))
