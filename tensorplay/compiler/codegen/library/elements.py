"""Real and complex numbers in registers, and the matrices that hold them in a kernel's buffers."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from tensorplay.compiler.kernel_ir.builder import LANE, Builder, Number
from tensorplay.compiler.loop_ir.polynomial import Polynomial, atom
from tensorplay.graph.dtypes import DType, real_dtype


class Element(NamedTuple):
    """A real number, or a complex one. Each part may be a vector."""

    parts: tuple[Number, ...]

    @property
    def real(self) -> Number:
        """The real part."""
        return self.parts[0]

    def map(self, function: Callable[..., Number], *others: Element) -> Element:
        """`function` of each part, with the same part of the others."""
        return Element(tuple(map(function, self.parts, *(other.parts for other in others))))

    def like(self, real: Number | float) -> Element:
        """A real number, with as many parts as this one has."""
        return Element((self.real.like(real), *(part.like(0) for part in self.parts[1:])))

    def convert(self, dtype: DType) -> Element:
        """The same number in the precision of another type."""
        return self.map(lambda part: part.convert(real_dtype(dtype)))

    def where(self, condition: Number, otherwise: Element) -> Element:
        """This number if a condition holds, and else another."""
        return self.map(condition.select, otherwise)

    def spoiled_if(self, condition: Number) -> Element:
        """NaN in every part if a condition holds, and else this number."""
        return self.map(lambda part: condition.select(np.nan, part))

    def is_zero(self) -> Number:
        """Whether every part is."""
        return reduce(Number.__and__, (part.equals(0) for part in self.parts))

    def is_finite(self) -> Number:
        """Whether every part is."""
        return reduce(Number.__and__, (abs(part) < np.inf for part in self.parts))

    def modulus(self) -> Number:
        """The absolute value of a scalar."""
        return abs(self.real) if len(self.parts) == 1 else length(*self.parts)

    def conjugate(self) -> Element:
        """The complex conjugate."""
        return Element((self.real, *(-part for part in self.parts[1:])))

    def plus(self, other: Element) -> Element:
        """The sum."""
        return self.map(Number.__add__, other)

    def minus(self, other: Element) -> Element:
        """The difference."""
        return self.map(Number.__sub__, other)

    def scaled(self, factor: Number | float) -> Element:
        """The product with a real number."""
        return self.map(lambda part: part * factor)

    def times(self, other: Element) -> Element:
        """The product."""
        if len(self.parts) == 1:
            return self.map(Number.__mul__, other)
        (a, b), (c, d) = self.parts, other.parts
        return Element((a * c - b * d, a * d + b * c))

    def less_product(self, first: Element, second: Element) -> Element:
        """`self - first * second`. For real numbers that is one multiply-add."""
        if len(self.parts) == 1:
            return Element(((-first.real).fma(second.real, self.real),))
        return self.minus(first.times(second))

    def over(self, other: Element) -> Element:
        """The quotient. A complex one is by Smith's method, in which no square can overflow."""
        if len(other.parts) == 1:
            return self.map(lambda part: part / other.real)
        (a, b), (c, d) = self.parts, other.parts
        is_steep = abs(c) < abs(d)
        a, b = is_steep.select(b, a), is_steep.select(-a, b)
        c, d = is_steep.select(d, c), is_steep.select(-c, d)
        ratio = d / c
        divisor = c + d * ratio
        return Element(((a + b * ratio) / divisor, (b - a * ratio) / divisor))


def constant(code: Builder, value: float, dtype: DType) -> Element:
    """A real constant as an element of a type."""
    parts = (value, 0) if dtype.kind == "c" else (value,)
    return Element(tuple(code.literal(part, real_dtype(dtype)) for part in parts))


def is_in_range(x: Number) -> Number:
    """Whether a sum or a product that is not negative lost nothing to overflow or underflow."""
    limits = np.finfo(x.dtype)
    return (x > limits.tiny / limits.eps) & (x < np.inf)


def length(x: Number, y: Number) -> Number:
    """`hypot` of scalars. C's function is called only where the squares are out of range."""
    squares = x * x + y * y
    return x.code.when(~is_in_range(squares), squares.call("sqrt"), lambda: x.call("hypot", y))


@dataclass(frozen=True)
class Matrix:
    """One matrix of a buffer."""

    code: Builder
    buffer: int
    start: Polynomial
    # The distances from one row to the next, and from one column to the next.
    steps: tuple[Polynomial, Polynomial]
    dtype: DType

    @property
    def transposed(self) -> Matrix:
        """A view of the same elements."""
        return replace(self, steps=self.steps[::-1])

    def get(
        self,
        row: Polynomial | int,
        column: Polynomial | int,
        lanes: int = 1,
        mask: Number | None = None,
    ) -> Element:
        """An element; or, if an index has `LANE` in it, a vector of them."""
        places = self._places(row, column)
        return Element(tuple(self.code.load(self.buffer, at, lanes, mask) for at in places))

    def put(
        self,
        row: Polynomial | int,
        column: Polynomial | int,
        value: Element,
        lanes: int = 1,
        mask: Number | None = None,
    ) -> None:
        """Store what `get` would load, converted to the matrix's precision."""
        for place, part in zip(self._places(row, column), value.parts, strict=True):
            self.code.store(self.buffer, place, part.convert(real_dtype(self.dtype)), lanes, mask)

    def _places(self, row: Polynomial | int, column: Polynomial | int) -> list[Polynomial]:
        place = self.start + self.steps[0] * row + self.steps[1] * column
        return [place * 2, place * 2 + 1] if self.dtype.kind == "c" else [place]


@dataclass(frozen=True)
class Strip:
    """Neighbouring columns of a matrix, so that each row of them is one vector."""

    matrix: Matrix
    first: Polynomial
    lanes: int = 1
    # Which of the lanes are inside the matrix, unless all are.
    mask: Number | None = None

    @property
    def columns(self) -> Polynomial:
        """The column of each lane."""
        return self.first + atom(LANE) if self.lanes > 1 else self.first

    def get(self, row: Polynomial) -> Element:
        """One row."""
        return self.matrix.get(row, self.columns, self.lanes, self.mask)

    def put(self, row: Polynomial, value: Element) -> None:
        """Store one row."""
        self.matrix.put(row, self.columns, value, self.lanes, self.mask)

    def swap(self, row: Polynomial, other: Polynomial) -> None:
        """Exchange two rows, which may be the same."""
        first, second = self.get(row), self.get(other)
        self.put(row, second)
        self.put(other, first)


@dataclass(frozen=True)
class Line:
    """Real numbers or integers, along the first row of a matrix."""

    matrix: Matrix

    def __getitem__(self, index: Polynomial | int) -> Number:
        return self.matrix.get(0, index).real

    def __setitem__(self, index: Polynomial | int, value: Number) -> None:
        self.matrix.put(0, index, Element((value,)))

    def swap(self, index: Polynomial, other: Polynomial) -> None:
        """Exchange two entries, which may be the same."""
        self[index], self[other] = self[other], self[index]
