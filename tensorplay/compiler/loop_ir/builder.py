"""Collecting a formula's terms, and the index arithmetic that views need."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from tensorplay.compiler.frontend.symbols import Extent, Space
from tensorplay.compiler.loop_ir.formula import Access, Axis, Formula, Term, Write
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, atom, polynomial, product
from tensorplay.compiler.tensor_ir.values import Value
from tensorplay.graph.dtypes import BOOL, INT64, DType

Index = tuple[Polynomial, ...]


class BoundFormula(NamedTuple):
    """A formula, and the values and symbols that are its arguments in one launch."""

    formula: Formula
    values: tuple[Value, ...]
    symbols: tuple[str, ...]


class FormulaBuilder:
    """A formula under construction. Equal terms are one term (CSE)."""

    def __init__(self) -> None:
        self.axes: list[Axis] = []
        self._numbers: dict[Term, int] = {}
        self._buffers: dict[Value, int] = {}
        self._symbols: dict[str, int] = {}
        self._quotients: set[int] = set()

    def finish(self, writes: Iterable[Write]) -> BoundFormula:
        """The formula with these stores."""
        writes = tuple(writes)
        dtypes = tuple(value.dtype for value in self._buffers)
        formula = Formula(
            tuple(self._numbers), tuple(self.axes), writes, dtypes, len(self._symbols)
        )
        return BoundFormula(formula, tuple(self._buffers), tuple(self._symbols))

    def add(self, op: str, dtype: DType, *operands: int, detail: Any = None) -> int:
        """The number of a term."""
        return self._numbers.setdefault(Term(op, dtype, operands, detail), len(self._numbers))

    def literal(self, number: Any, dtype: DType = INT64) -> int:
        """A constant."""
        return self.add("literal", dtype, detail=dtype.type(number).tobytes())

    def index(self, value: Polynomial) -> int:
        """A polynomial's value as a term."""
        return self.add("index", INT64, detail=value)

    def extent(self, extent: Extent) -> Polynomial:
        """A number or a symbol as a polynomial."""
        if isinstance(extent, int):
            return polynomial(extent)
        position = self._symbols.setdefault(extent, len(self._symbols))
        return atom(self.add("size", INT64, detail=position))

    def loop_over(self, shape: Space, serial: Iterable[int] = ()) -> Index:
        """New axes for the dimensions of `shape` that are not 1, and the point that they span."""
        serial = set(serial)

        def coordinate(position: int, extent: Extent) -> Polynomial:
            term = self.add("axis", INT64, detail=len(self.axes))
            self.axes.append(Axis(term, self.extent(extent), position in serial))
            return atom(term)

        return tuple(ZERO if e == 1 else coordinate(i, e) for i, e in enumerate(shape))

    def access(self, value: Value, index: Index, mask: int | None = None) -> Access:
        """An element of a stored value."""
        buffer = self._buffers.setdefault(value, len(self._buffers))
        return Access(buffer, self.flat(index, value.shape), mask)

    def load(self, value: Value, index: Index, mask: int | None = None) -> int:
        """The element's value; anything where the mask is false."""
        return self.add("load", value.dtype, detail=self.access(value, index, mask))

    def both(self, first: int | None, second: int | None) -> int | None:
        """The conjunction of two masks, of which None is true."""
        if first is None or second is None:
            return second if first is None else first
        return self.add("bitwise_and", BOOL, first, second)

    def is_less(self, first: Polynomial, second: Polynomial) -> int:
        """`first < second`."""
        return self.add("less", BOOL, self.index(first), self.index(second))

    def quotient(self, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
        """`dividend // divisor`. It is meaningless, but harmless, for a negative dividend."""
        if divisor == ONE or dividend == ZERO:
            return dividend
        term = self.add("quotient", INT64, self.index(dividend), self.index(divisor))
        self._quotients.add(term)
        return atom(term)

    def flat(self, index: Sequence[Polynomial], shape: Sequence[Extent]) -> Polynomial:
        """The position of an element in row-major order."""
        position = ZERO
        for coordinate, extent in zip(index, shape, strict=True):
            if extent != 1:
                position = (
                    coordinate if position == ZERO else position * self.extent(extent) + coordinate
                )
        return position

    def unflat(self, position: Polynomial, shape: Sequence[Extent]) -> Index:
        """The inverse of `flat`.

        Remainders are written as differences of quotients. Those cancel when the result is
        flattened again, so reading a reshaped buffer in order divides nothing.
        """
        if len(shape) > 1 and self._quotients.intersection(position.atoms):
            # Expanded, its coefficients would grow with each reshape of a chain, and overflow.
            position = atom(self.add("opaque", INT64, self.index(position)))
        extents = list(map(self.extent, shape))
        leading = [self.quotient(position, product(extents[i + 1 :])) for i in range(len(shape))]
        return tuple(
            leading[i] - leading[i - 1] * extents[i] if i else leading[i] for i in range(len(shape))
        )

    def reshaped(self, index: Index, shape: Space, source: Space) -> Index:
        """The index in `source` of the element at `index` in `shape`. Only regrouped axes mix."""
        coordinates = [c for c, extent in zip(index, shape, strict=True) if extent != 1]
        have, want = ([e for e in space if e != 1] for space in (shape, source))
        result: list[Polynomial] = []
        while want:
            taken, given = _matching_prefixes(have, want)
            result += self.unflat(self.flat(coordinates[:taken], have[:taken]), want[:given])
            coordinates, have, want = coordinates[taken:], have[taken:], want[given:]
        return with_unit_axes(result, source)


def with_unit_axes(coordinates: Iterable[Polynomial], shape: Space) -> Index:
    """An index into `shape`, from coordinates for its axes that are not 1."""
    remaining = iter(coordinates)
    return tuple(ZERO if extent == 1 else next(remaining) for extent in shape)


def _matching_prefixes(first: list[Extent], second: list[Extent]) -> tuple[int, int]:
    """The shortest prefixes that provably hold equally many elements, of shapes that do."""

    def same_count(a: list[Extent], b: list[Extent]) -> bool:
        return _factors(a) == _factors(b)

    for i in range(1, len(first)):
        for j in range(1, len(second)):
            if same_count(first[:i], second[:j]) or same_count(first[i:], second[j:]):
                return i, j
    return len(first), len(second)


def _factors(extents: list[Extent]) -> tuple[int, list[str]]:
    known = math.prod(extent for extent in extents if isinstance(extent, int))
    return known, sorted(extent for extent in extents if isinstance(extent, str))
