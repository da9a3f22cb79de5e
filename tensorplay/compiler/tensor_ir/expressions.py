"""Writing elementwise values with Python's operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from tensorplay.compiler.tensor_ir.emitter import Emitter
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.compiler.traits import traits_of
from tensorplay.graph.dtypes import BOOL


def _operator(
    op: str, reflected: bool = False
) -> Callable[[Expression, Expression | float], Expression]:
    if reflected:
        return lambda self, other: self.like(other).map(op, self)
    return lambda self, other: self.map(op, other)


@dataclass(frozen=True, eq=False)
class Expression:
    """A value. Its operators emit more, and take Python numbers as its own type."""

    emit: Emitter
    value: Value

    def like(self, other: Expression | float) -> Expression:
        """`other` as an expression, of this type if it is a Python number."""
        if isinstance(other, Expression):
            return other
        return Expression(self.emit, self.emit.fill(other, self.value.dtype))

    def map(self, op: str, *others: Expression | float) -> Expression:
        """An elementwise op, with this as its first operand."""
        operands = (self.like(other).value for other in others)
        dtype = BOOL if traits_of(op).is_predicate else self.value.dtype
        return Expression(self.emit, self.emit.map(op, self.value, *operands, dtype=dtype))

    def select(self, if_true: Expression | float, if_false: Expression | float) -> Expression:
        """One of two by this condition. At least one of them must be an expression."""
        model = next(x for x in (if_true, if_false) if isinstance(x, Expression))
        choices = (model.like(x).value for x in (if_true, if_false))
        return Expression(self.emit, self.emit.map("where", self.value, *choices))

    equals, with_sign_of = _operator("equal"), _operator("copysign")
    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("subtract"), _operator("subtract", reflected=True)
    __mul__, __truediv__ = _operator("multiply"), _operator("divide")
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __lt__, __gt__ = _operator("less"), _operator("greater")

    def __neg__(self) -> Expression:
        return self.map("negative")

    def __invert__(self) -> Expression:
        return self.map("bitwise_invert")

    def __abs__(self) -> Expression:
        return self.map("abs")
