"""What a stretch of a line does to a cumulative op's running value, in a few registers.

Joining two such summaries is associative, but for rounding, so a scan may group them in any way.
The product of a stretch can overflow where no running product does. So a float's exponent is kept
apart, in an integer.
"""

from typing import Protocol

import numpy as np

from tensorplay.compiler.codegen.writer import State
from tensorplay.compiler.kernel_ir.arithmetic import elementwise
from tensorplay.compiler.kernel_ir.builder import Builder, Number
from tensorplay.compiler.kernel_ir.elementary.floats import (
    bits_type,
    fraction_bits,
    limited,
    power_of_two,
)
from tensorplay.compiler.loop_ir.formula import Term
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import BOOL, INT64, DType

# Two to this power makes any subnormal number a normal one.
_SUBNORMAL_SHIFT = 64


class Summaries(Protocol):
    """The summaries of one op and type."""

    # That of no elements.
    empty: State

    def of(self, *operands: Number) -> State:
        """That of one element."""

    def joined(self, first: State, second: State) -> State:
        """That of one stretch and then another."""

    def value(self, summary: State) -> Number:
        """The result at the end of a stretch that starts its line."""


def summaries_for(term: Term, code: Builder, target: Target) -> Summaries:
    """The summaries of a cumulative term."""
    if term.op == "linear_recurrence":
        return _Recurrences(code, term.dtype, target)
    if term.op == "cumulative_prod":
        return _Products(code, term.dtype, target)
    return _Sums(code, term.dtype, target)


class _Sums:
    def __init__(self, code: Builder, dtype: DType, target: Target) -> None:
        self._target = target
        self.empty: State = [code.literal(-0.0, dtype)]

    def of(self, *operands: Number) -> State:
        return operands

    def joined(self, first: State, second: State) -> State:
        return [elementwise("add", [*first, *second], first[0].dtype, self._target)]

    def value(self, summary: State) -> Number:
        return summary[0]


class _Products:
    """A float is a significand from 1 to 2, or 0, infinity or NaN; and an exponent."""

    def __init__(self, code: Builder, dtype: DType, target: Target) -> None:
        self._dtype, self._target, self._is_float = dtype, target, dtype.kind == "f"
        self.empty: State = [code.literal(1, dtype), *[code.literal(0)] * self._is_float]

    def of(self, *operands: Number) -> State:
        (x,), dtype = operands, self._dtype
        if not self._is_float:
            return operands
        is_small, bias = abs(x) < np.finfo(dtype).tiny, np.finfo(dtype).maxexp - 1
        bits = is_small.select(x * 2.0**_SUBNORMAL_SHIFT, x).bitcast(bits_type(dtype))
        exponent = (bits >> fraction_bits(dtype) & 2 * bias + 1) - bias
        exponent = ((exponent > -bias) & (exponent <= bias)).select(exponent, 0)
        significand = (bits - (exponent << fraction_bits(dtype))).bitcast(dtype)
        return [significand, exponent.convert(INT64) - is_small.convert(INT64) * _SUBNORMAL_SHIFT]

    def joined(self, first: State, second: State) -> State:
        product = elementwise("multiply", [first[0], second[0]], self._dtype, self._target)
        if not self._is_float:
            return [product]
        carries = abs(product) >= 2
        exponent = first[1] + second[1] + carries.convert(INT64)
        return [carries.select(product * 0.5, product), exponent]

    def value(self, summary: State) -> Number:
        if not self._is_float:
            return summary[0]
        # Each half of the exponent is that of a normal number, and only the second step rounds.
        info = np.finfo(self._dtype)
        exponent = limited(summary[1], 2 * info.minexp, 2 * (info.maxexp - 1))
        exponent = exponent.convert(bits_type(self._dtype))
        first, second = (
            power_of_two(half, self._dtype) for half in (exponent >> 1, exponent - (exponent >> 1))
        )
        return summary[0] * first * second


class _Recurrences:
    """A stretch takes y to `a * y + b`. Its summary is whether it is empty, b, and then a.

    A line's first factor multiplies nothing, not even 0, and so may be infinite.
    """

    def __init__(self, code: Builder, dtype: DType, target: Target) -> None:
        self._sums, self._products = _Sums(code, dtype, target), _Products(code, dtype, target)
        self.empty: State = [code.literal(True, BOOL), *self._sums.empty, *self._products.empty]

    def of(self, *operands: Number) -> State:
        a, b = operands
        return [a.code.literal(False, BOOL), b, *self._products.of(a)]

    def joined(self, first: State, second: State) -> State:
        products = self._products
        carried = products.value(products.joined(second[2:], products.of(first[1])))
        (b,) = self._sums.joined([second[1]], [carried])
        a = products.joined(first[2:], second[2:])
        return [first[0] & second[0], first[0].select(second[1], b), *a]

    def value(self, summary: State) -> Number:
        return summary[1]
