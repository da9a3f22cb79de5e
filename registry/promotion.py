"""NumPy 2's type promotion, as rules that say what each operand is cast to.

A 16-bit float counts as float32, so no arithmetic ever gets one. Only `keep_storage` and
`to_common_storage`, the rules of ops that move elements, leave it as it is.
"""

from collections.abc import Sequence
from functools import cache

import numpy as np

from tensorplay.graph.dtypes import BOOL, FLOAT64, DType, is_half, is_inexact, widened
from tensorplay.graph.errors import ArgumentTypeError
from tensorplay.registry.op import OperandType, Promotion


def is_weak(value: object) -> bool:
    """Whether `value` is a Python number, which takes its precision from the other operands."""
    return type(value) in (int, float, complex)


def promoted(types: Sequence[OperandType]) -> DType:
    """The type that holds all of `types`."""
    if not types:
        raise ArgumentTypeError("expected at least one input")
    distinct = {(isinstance(kind, type), kind): kind for kind in types}.values()
    return widened(
        np.result_type(*(kind(0) if isinstance(kind, type) else widened(kind) for kind in distinct))
    )


def keep_storage(types: Sequence[OperandType]) -> list[DType]:
    """Tensors stay as they are; Python numbers follow them."""
    return [promoted(types) if isinstance(kind, type) else kind for kind in types]


def keep_types(types: Sequence[OperandType]) -> list[DType]:
    """`keep_storage`, but 16-bit floats become float32."""
    return list(map(widened, keep_storage(types)))


def to_common_storage(types: Sequence[OperandType]) -> list[DType]:
    """`to_common_type`, but operands that are all of one 16-bit type keep it."""
    halves = [kind for kind in types if not isinstance(kind, type) and is_half(kind)]
    return halves if len(halves) == len(types) and len(set(halves)) == 1 else to_common_type(types)


def to_common_type(types: Sequence[OperandType]) -> list[DType]:
    """Every operand takes the promoted type."""
    return [promoted(types)] * len(types)


def to_inexact_type(types: Sequence[OperandType]) -> list[DType]:
    """Every operand takes the floating-point type that `exp` would give their promoted type."""
    return [ufunc_signature(np.exp, (promoted(types),))[-1]] * len(types)


def to_real_float_type(types: Sequence[OperandType]) -> list[DType]:
    """`to_inexact_type`, for an op that complex numbers do not have."""
    result = to_inexact_type(types)
    if result[0].kind == "c":
        raise ArgumentTypeError(f"expected real numbers, not {result[0]}")
    return result


def to_linear_algebra_type(types: Sequence[OperandType]) -> list[DType]:
    """Every operand takes the promoted type, in which any integer counts as float64."""
    widened_types = [k if isinstance(k, type) or is_inexact(k) else FLOAT64 for k in types]
    return [promoted([*widened_types, float])] * len(types)


def condition_first(types: Sequence[OperandType]) -> list[DType]:
    """The first operand becomes bool, and the others take their promoted type."""
    return [BOOL, *to_common_storage(types[1:])]


def like_ufunc(ufunc: np.ufunc) -> Promotion:
    """Operands take the types of the loop that NumPy would choose."""
    return lambda types: ufunc_signature(ufunc, tuple(types))[:-1]


def ufunc_signature(ufunc: np.ufunc, types: tuple[OperandType, ...]) -> tuple[DType, ...]:
    """The operand types, and last the result type, of `ufunc` on `types`."""
    # `float == np.dtype("float64")`, so weakness has to be part of the cache's key.
    return _signature(ufunc, types, tuple(isinstance(kind, type) for kind in types))


@cache
def _signature(
    ufunc: np.ufunc, types: tuple[OperandType, ...], weak: tuple[bool, ...]
) -> tuple[DType, ...]:
    if len(types) != ufunc.nin:
        raise ArgumentTypeError(f"expected {ufunc.nin} operands, not {len(types)}")
    if all(weak):
        types = tuple(map(np.dtype, types))
    types = tuple(kind if isinstance(kind, type) else widened(kind) for kind in types)
    try:
        return tuple(map(widened, ufunc.resolve_dtypes((*types, None))))
    except TypeError:
        names = " and ".join(str(np.dtype(kind)) for kind in types)
        raise ArgumentTypeError(
            f"the op is not defined for {names}; convert with tp.astype"
        ) from None
