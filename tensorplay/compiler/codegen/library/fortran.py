"""Calls of LAPACK and BLAS. Fortran sees a matrix in C order as its transpose."""

from dataclasses import dataclass

import numpy as np

from tensorplay.compiler.codegen.library.calls import Operand, RoutinePart
from tensorplay.compiler.frontend.symbols import Extent, Space
from tensorplay.graph.dtypes import DType

# The integers in the arrays that SciPy's routines write.
FORTRAN_INTEGER = np.dtype("int32")

_PREFIXES = {"float32": "s", "float64": "d", "complex64": "c", "complex128": "z"}


@dataclass(frozen=True)
class Array:
    """An argument in a buffer, and the factors of its step in bytes from one call to the next."""

    buffer: int
    step: Space


def array(buffer: int, operand: Operand) -> Array:
    """The matrix of each call in turn; or, if the operand has just one, that for all calls."""
    is_shared = all(extent == 1 for extent in operand.shape[:-2])
    return Array(buffer, (0,) if is_shared else (*operand.shape[-2:], operand.dtype.itemsize))


def routine(
    family: str, dtype: DType, batch: Space, *arguments: Array | bytes | Extent | Space
) -> RoutinePart:
    """A call for each matrix of a batch. A letter is given as bytes, and a product as a tuple."""

    def factors(argument: Array | bytes | Extent | Space) -> Space:
        if isinstance(argument, Array):
            return argument.step
        if isinstance(argument, bytes):
            return (ord(argument),)
        return argument if isinstance(argument, tuple) else (argument,)

    buffers = tuple(each.buffer for each in arguments if isinstance(each, Array))
    return RoutinePart(_PREFIXES[dtype.name] + family, buffers, (batch, *map(factors, arguments)))
