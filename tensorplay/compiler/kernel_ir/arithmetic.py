"""NumPy's meaning of each elementwise op, in instructions that never trap."""

import operator
from collections.abc import Callable, Sequence

import numpy as np

from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.kernel_ir.elementary import floats, functions_for, powers
from tensorplay.compiler.kernel_ir.halves import CONVERSIONS
from tensorplay.compiler.loop_ir.polynomial import ZERO, polynomial
from tensorplay.compiler.target import Target
from tensorplay.compiler.traits import traits_of
from tensorplay.graph.dtypes import BOOL, DType
from tensorplay.graph.errors import StateError


def elementwise(op: str, operands: list[Number], dtype: DType, target: Target) -> Number:
    """The op's result, of type `dtype`."""
    x = operands[-1]
    if op == "cast":
        return x.differs(0) if dtype == BOOL else x.convert(dtype)
    if op == "from_float16" and target.widens_float16:
        return x.bitcast(np.dtype("float16")).convert(dtype)
    for table in (_BY_KIND[x.dtype.kind], _ANY_TYPE, CONVERSIONS):
        if op in table:
            return table[op](*operands)
    functions = functions_for(target)
    if op in ("floor_divide", "remainder"):
        a, b = operands
        truncated = functions["fmod"](a, b) if "fmod" in functions else a.call("fmod", b)
        return (_float_remainder if op == "remainder" else _float_quotient)(a, b, truncated)
    if op == "pow" and x.constant is not None and powers.is_small_exponent(x.constant):
        return powers.small_power(operands[0], x.constant, target.has_fused_multiply_add)
    if op in functions:
        return functions[op](*operands)
    if (function := traits_of(op).c_function) is None:
        raise StateError(f"the compiler has no instructions for {op!r} of {x.dtype}")
    return operands[0].call(function, *operands[1:])


def _same(x: Number) -> Number:
    return x


def _always(answer: bool) -> Callable[[Number], Number]:
    return lambda x: x.code.literal(answer, BOOL)


def _sign(x: Number) -> Number:
    one = x.like(1)
    return (x > 0).select(one, (x < 0).select(-one, x.equals(0).select(0, x)))


def _power_of_two(x: Number) -> Number:
    limits = np.finfo(x.dtype)
    within = floats.limited(x.differs(x).select(0, x), limits.minexp, limits.maxexp - 1)
    return floats.power_of_two(within.convert(floats.bits_type(x.dtype)), x.dtype)


def _was_rounded_up(b: Number, truncated: Number) -> Number:
    """Whether a division by b that truncates, and leaves `truncated`, passed the floor."""
    return truncated.differs(0) & ((b < 0) ^ (truncated < 0))


def _float_remainder(a: Number, b: Number, truncated: Number) -> Number:
    remainder = _was_rounded_up(b, truncated).select(truncated + b, truncated)
    return truncated.equals(0).select(a.like(0).call("copysign", b), remainder)


def _float_quotient(a: Number, b: Number, truncated: Number) -> Number:
    nearly_whole = (a - truncated) / b
    nearly_whole = _was_rounded_up(b, truncated).select(nearly_whole - 1, nearly_whole)
    floor = nearly_whole.call("floor")
    quotient = (nearly_whole - floor > 0.5).select(floor + 1, floor)
    quotient = nearly_whole.equals(0).select(a.like(0).call("copysign", a / b), quotient)
    return b.equals(0).select(a / b, quotient)


def _integer_divmod(a: Number, b: Number) -> tuple[Number, Number]:
    # The processor traps on a divisor of 0, and on the lowest integer over -1.
    by_zero = b.equals(0)
    if a.dtype.kind == "u":
        divisor = by_zero.select(1, b)
        return by_zero.select(0, a / divisor), a % divisor
    divisor = (by_zero | b.equals(-1)).select(1, b)
    quotient, remainder = b.equals(-1).select(-a, a / divisor), a % divisor
    rounded_up = _was_rounded_up(b, remainder)
    quotient = rounded_up.select(quotient - 1, quotient)
    return by_zero.select(0, quotient), rounded_up.select(remainder + b, remainder)


def _integer_pow(base: Number, exponent: Number) -> Number:
    lanes = max(base.lanes, exponent.lanes)
    start = [value.splat(lanes) for value in (base.like(1), base, exponent)]

    def square(_: object, state: Sequence[Number]) -> list[Number]:
        result, power, bits = state
        return [(bits & 1).equals(0).select(result, result * power), power * power, bits >> 1]

    return base.code.loop(ZERO, polynomial(8 * base.dtype.itemsize), 1, start, square)[0]


def _shift(a: Number, count: Number, shift: Callable[[Number, Number], Number]) -> Number:
    """A count outside the width shifts every bit out."""
    width = 8 * a.dtype.itemsize
    in_range = (count >= 0) & (count < width)
    shifted = shift(a, in_range.select(count, width - 1))
    return in_range.select(shifted, shift(shifted, a.like(1)))


_Table = dict[str, Callable[..., Number]]

_ANY_TYPE: _Table = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": operator.truediv,
    "quotient": operator.truediv,
    "opaque": _same,
    "negative": operator.neg,
    "abs": operator.abs,
    "sign": _sign,
    "equal": Number.equals,
    "not_equal": Number.differs,
    "less": operator.lt,
    "less_equal": operator.le,
    "greater": operator.gt,
    "greater_equal": operator.ge,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "bitwise_invert": operator.invert,
    "where": Number.select,
}

_FLOAT: _Table = {
    "maximum": lambda a, b: ((a > b) | a.differs(a)).select(a, b),
    "minimum": lambda a, b: ((a < b) | a.differs(a)).select(a, b),
    "isnan": lambda x: x.differs(x),
    "isinf": lambda x: abs(x).equals(np.inf),
    "isfinite": lambda x: abs(x) < np.inf,
    "signbit": floats.sign_bit,
    "tensorplay.power_of_two": _power_of_two,
}

_EXACT: _Table = {
    **dict.fromkeys(("floor", "ceil", "trunc"), _same),
    "isnan": _always(False),
    "isinf": _always(False),
    "isfinite": _always(True),
}

_INTEGER: _Table = _EXACT | {
    "maximum": lambda a, b: (a > b).select(a, b),
    "minimum": lambda a, b: (a < b).select(a, b),
    "floor_divide": lambda a, b: _integer_divmod(a, b)[0],
    "remainder": lambda a, b: _integer_divmod(a, b)[1],
    "pow": _integer_pow,
    "bitwise_left_shift": lambda a, count: _shift(a, count, operator.lshift),
    "bitwise_right_shift": lambda a, count: _shift(a, count, operator.rshift),
}

_BOOLEAN: _Table = _EXACT | {
    **dict.fromkeys(("add", "maximum"), operator.or_),
    **dict.fromkeys(("multiply", "minimum"), operator.and_),
    "abs": _same,
    "equal": lambda a, b: ~(a ^ b),
    "not_equal": operator.xor,
    "less": lambda a, b: ~a & b,
    "less_equal": lambda a, b: ~a | b,
    "greater": lambda a, b: a & ~b,
    "greater_equal": lambda a, b: a | ~b,
}

_BY_KIND = {"f": _FLOAT, "i": _INTEGER, "u": _INTEGER, "b": _BOOLEAN}
