"""Cutting a formula's serial axes into parts, for the sake of more tasks.

The number of parts decides how a sum rounds. So it follows from the sizes alone, and never from the
number of threads. Here a formula's sizes are the symbols `s0`, `s1` and so on.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple

from tensorplay.compiler.frontend.symbols import Space
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.loop_ir.formula import Axis, Formula, Term
from tensorplay.compiler.loop_ir.polynomial import atom, polynomial, product
from tensorplay.compiler.tensor_ir.values import static_count
from tensorplay.graph.dtypes import INT64, DType

# A work-item takes about a millisecond for this many points, which cannot repay a second kernel in
# all the runs that have no need of one.
_LONGEST_UNCUT = 2**13
# One work-item may have to combine all the parts of a line.
_MOST_PARTS = 2**13


class PartCount(NamedTuple):
    """Into how many parts each of some lines is cut. A plan holds one that only a run can tell."""

    # The extents whose products are the number of lines, and the length of each.
    lines: Space
    length: Space
    # How many parts of all the lines keep the device busy, and the fewest points worth a part.
    wanted: int
    shortest: int
    # Shorter lines than this have no parts at all, and are left to another kernel.
    least_length: int = 0

    def value(self, symbols: Mapping[str, int]) -> int:
        """The number of parts, given the values of the symbols."""
        lines, length = (
            math.prod(symbols[extent] if isinstance(extent, str) else extent for extent in space)
            for space in (self.lines, self.length)
        )
        if length < self.least_length:
            return 0
        return max(min(self.wanted // lines, length // self.shortest, _MOST_PARTS), 1)


class Kernels(NamedTuple):
    """Kernels that run one after the other. Their last buffers are scratch, of (shape, type)."""

    kernels: tuple[Kernel, ...]
    scratch: tuple[tuple[Space, DType], ...] = ()
    # If it is a PartCount, the kernels take its value as their last size.
    parts: int | PartCount = 1


def size_symbol(position: int) -> str:
    """The symbol for one of a formula's sizes."""
    return f"s{position}"


def extents_of(formula: Formula, axes: Iterable[Axis]) -> Space:
    """Extents whose product is the number of points that some axes span."""
    ((sizes, factor),) = product(axis.extent for axis in axes).terms
    symbols = tuple(size_symbol(formula.terms[size].detail) for size in sizes)
    return symbols if symbols and factor == 1 else (factor, *symbols)


def part_count(
    formula: Formula, wanted: int, shortest: int, work_group: int = 1, least_length: int = 0
) -> int | PartCount:
    """The number of parts of a formula's serial axes, unless it is worth leaving to each run.

    `wanted` and `shortest` count work-items and their points. A work-group shares each part.
    """
    lines, length = (extents_of(formula, a) for a in (formula.parallel_axes, formula.serial_axes))
    count = PartCount(lines, length, wanted // work_group, shortest * work_group, least_length)
    points = static_count(length)
    if points is None and least_length:
        return count
    if points is not None and static_count(lines) is not None:
        return count.value({})
    fewest_lines = math.prod(2 if isinstance(extent, str) else extent for extent in lines)
    is_short = points is not None and points <= _LONGEST_UNCUT * work_group
    return 1 if is_short or count.wanted < 2 * fewest_lines else count


def with_parts(formula: Formula, count: int | PartCount) -> tuple[Formula, Axis]:
    """The formula with a new first axis, which numbers the parts; and that axis."""
    terms = (*formula.terms, Term("axis", INT64, detail=len(formula.axes)))
    if isinstance(count, int):
        parts = Axis(len(formula.terms), polynomial(count))
    else:
        parts = Axis(len(formula.terms), atom(len(terms)))
        terms = (*terms, Term("size", INT64, detail=formula.size_count))
        formula = replace(formula, size_count=formula.size_count + 1)
    return replace(formula, terms=terms, axes=(parts, *formula.axes)), parts
