"""SciPy's LAPACK and BLAS as C functions, which a native run calls as it does a plugin's.

Their number of threads is left alone. OpenBLAS has one for the whole process, even behind its
"local" setter, so changing it would change the user's own calls. The library's kernels instead take
the sizes at which a second pool of threads would cost more than it saves.
"""

import ctypes
import importlib
import itertools
from functools import cache
from pathlib import Path
from string import Template

from tensorplay.backends.cpu.jit import Function, compile_functions

# Each family's parameters: "i" is an integer or a letter, "a" an array, and "1" the number one.
_BLAS = {"trsm": "iiiiii1aiai"}
_LAPACK = {
    "geqrf": "iiaiaaia",
    "gesdd": "iiiaiaaiaiaiaa",
    "getrf": "iiaiaa",
    "heevd": "iiiaiaaiaiaia",
    "orgqr": "iiiaiaaia",
    "potrf": "iiaia",
    "syevd": "iiiaiaaiaia",
    "ungqr": "iiiaiaaia",
}
# The complex routines that take one more workspace than their real namesakes.
_COMPLEX = {"gesdd": "iiiaiaaiaiaiaaa"}


@cache
def routine(name: str) -> Function:
    """The adapter in routines.ll for a routine such as "dpotrf"."""
    family = name[1:]
    families = _BLAS | _LAPACK | (_COMPLEX if name[0] in "cz" else {})
    addresses, arguments = _arguments(families[family])
    source = Template(Path(__file__).with_name("routines.ll").read_text()).substitute(
        part="float" if name[0] in "sc" else "double",
        addresses="\n  ".join(addresses),
        arguments=", ".join(f"ptr {argument}" for argument in arguments),
    )
    module = "scipy.linalg.cython_blas" if family in _BLAS else "scipy.linalg.cython_lapack"
    return compile_functions(source, ["adapter"], {"routine": _address(module, name)})[0]


def _arguments(parameters: str) -> tuple[list[str], list[str]]:
    """The instructions that find the arguments' addresses, and the name of each address."""
    lines, names = [], []
    sizes, buffers = itertools.count(1), itertools.count()
    for position, kind in enumerate(parameters):
        names.append("@one" if kind == "1" else f"%{kind}{position}")
        if kind != "1":
            lines.append(f"%i{position} = getelementptr i64, ptr %sizes, i64 {next(sizes)}")
        if kind == "a":
            operands = f"ptr %buffers, i64 {next(buffers)}, ptr %i{position}, i64 %call"
            lines.append(f"%a{position} = call ptr @array({operands})")
    return lines, names


def _address(module: str, name: str) -> int:
    """Cython publishes a module's C functions as capsules."""
    capsule = importlib.import_module(module).__pyx_capi__[name]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return int(pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature))
