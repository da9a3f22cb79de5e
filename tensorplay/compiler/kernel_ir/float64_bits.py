"""A kernel that only moves float64 can move 64-bit integers, and so run on a device without it."""

import weakref
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from tensorplay.compiler.kernel_ir.instructions import (
    Carried,
    Compute,
    Kernel,
    Load,
    Loop,
    Register,
    Statement,
    Store,
    each_statement,
)
from tensorplay.graph.dtypes import FLOAT64, DType

_BITS = np.dtype("uint64")
_MOVES = frozenset({"literal", "splat", "vector", "extract", "shuffle", "select"})

# Kernels are compiled and cached by their identity, so each must always get the same stand-in.
_stand_ins: weakref.WeakKeyDictionary[Kernel, Kernel] = weakref.WeakKeyDictionary()


def moving_bits(kernel: Kernel) -> Kernel:
    """The same kernel with uint64 for float64; or itself, if it has none or computes with it."""
    if kernel not in _stand_ins:
        computes = (each for each in each_statement(kernel.body) if isinstance(each, Compute))
        ops = {c.op for c in computes if any(x.dtype == FLOAT64 for x in (c.result, *c.operands))}
        if not (ops <= _MOVES and (ops or FLOAT64 in kernel.buffers)):
            return kernel
        _stand_ins[kernel] = replace(
            kernel,
            buffers=tuple(map(_type, kernel.buffers)),
            arrays=tuple((length, _type(dtype)) for length, dtype in kernel.arrays),
            body=_statements(kernel.body),
        )
    return _stand_ins[kernel]


def _type(dtype: DType) -> DType:
    return _BITS if dtype == FLOAT64 else dtype


def _register(register: Register) -> Register:
    return register._replace(dtype=_type(register.dtype))


def _statements(statements: Iterable[Statement]) -> tuple[Statement, ...]:
    return tuple(map(_statement, statements))


def _statement(statement: Statement) -> Statement:
    match statement:
        case Compute(result, op, operands, detail):
            return Compute(_register(result), op, tuple(map(_register, operands)), detail)
        case Load():
            return statement._replace(result=_register(statement.result))
        case Store():
            return statement._replace(value=_register(statement.value))
        case Loop():
            carried = tuple(Carried(*map(_register, each)) for each in statement.carried)
            return statement._replace(carried=carried, body=_statements(statement.body))
    return statement
