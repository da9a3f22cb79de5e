"""What a kernel computes, as a function of a point of its iteration space, before scheduling.

A formula names no buffer and no symbol, only their positions. So equal formulas mean equal code,
and one kernel serves them all.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from tensorplay.compiler.frontend.summation import Collisions
from tensorplay.compiler.frontend.symbols import NOMINAL_SIZE
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, atom
from tensorplay.compiler.traits import CONTRACTIONS
from tensorplay.graph.dtypes import DType


class Term(NamedTuple):
    """One operation. Operands, and the atoms of polynomials, are positions of other terms.

    Besides the elementwise ops there are:
    "axis" and "size", a coordinate and a size argument, with their position as detail;
    "literal", with its bytes as detail; "index", with a polynomial as detail; "quotient";
    "opaque", which is its operand as an atom that is not expanded again;
    "load", with an Access as detail; and the ops that combine along the serial axes, which are the
    reductions, the cumulative ops and "matmul".
    """

    op: str
    dtype: DType
    operands: tuple[int, ...] = ()
    detail: Any = None


class Access(NamedTuple):
    """An element of a buffer. It is touched only where the mask, if there is one, is true."""

    buffer: int
    address: Polynomial
    mask: int | None = None


class Write(NamedTuple):
    """A store: at every point, or once the serial axes have been combined."""

    access: Access
    value: int
    is_final: bool = False


class Axis(NamedTuple):
    """A loop. The points along a serial one are visited in order by one task."""

    term: int
    extent: Polynomial
    is_serial: bool = False


@dataclass(frozen=True)
class Formula:
    """The stores of one kernel, and all that they are computed from."""

    terms: tuple[Term, ...]
    axes: tuple[Axis, ...]
    writes: tuple[Write, ...]
    buffers: tuple[DType, ...]
    size_count: int
    # In a scatter, which points of the serial axes may store to one element.
    collisions: Collisions = Collisions.ANYWHERE

    @property
    def parallel_axes(self) -> list[Axis]:
        """Those whose points are independent."""
        return [axis for axis in self.axes if not axis.is_serial]

    @property
    def serial_axes(self) -> list[Axis]:
        """Those whose points are combined, or stored, in order."""
        return [axis for axis in self.axes if axis.is_serial]

    def needed(self, roots: Iterable[int] | None = None) -> list[int]:
        """The terms that `roots`, by default the stores, depend on."""
        if roots is None:
            roots = [n for write in self.writes for n in (write.value, *_terms_of(write.access))]
        found, pending = set(), list(roots)
        while pending:
            number = pending.pop()
            if number not in found:
                found.add(number)
                pending += dependencies(self.terms[number])
        return sorted(found)

    def polynomials(self, roots: Iterable[int] | None = None) -> list[Polynomial]:
        """Every address and index that `roots`, by default the stores, compute."""
        terms = [self.terms[number] for number in self.needed(roots)]
        return [
            *(term.detail for term in terms if term.op == "index"),
            *(term.detail.address for term in terms if term.op == "load"),
            *(write.access.address for write in self.writes if roots is None),
        ]

    def contiguous_loads(self, axis: Axis, roots: Iterable[int] | None = None) -> int:
        """How many loads step one element at a time along `axis`."""
        loads = [self.terms[n] for n in self.needed(roots) if self.terms[n].op == "load"]
        return sum(load.detail.address.stride(axis.term) == ONE for load in loads)

    def segments(self, axis: Axis, root: int) -> tuple[list[int], int]:
        """The terms `axis // constant` that `root` depends on, and the length of a segment.

        They arise where an axis is a reshape of several. A segment is a range of the axis in which
        none of them changes. If there are none, the length is 0.
        """
        divisors = {}
        for number in self.needed([root]):
            if self.terms[number].op == "quotient":
                dividend, divisor = (self.terms[n].detail for n in self.terms[number].operands)
                if dividend == atom(axis.term) and divisor.constant:
                    divisors[number] = divisor.constant
        return list(divisors), math.gcd(*divisors.values())

    def product(self) -> int:
        """The "matmul" term. The last three axes are its rows, columns and contracted axis."""
        return next(number for number in self.needed() if self.terms[number].op in CONTRACTIONS)

    def runs_along(self, operand: int, axis: Axis) -> bool:
        """Whether a product's operand is more contiguous along `axis` than the contracted axis."""

        def contiguity(axis: Axis) -> tuple[int, float]:
            _, length = self.segments(axis, operand)
            return self.contiguous_loads(axis, [operand]), length or math.inf

        return contiguity(axis) > contiguity(self.axes[-1])


def dependencies(term: Term) -> list[int]:
    """The terms that must be known before `term`."""
    if term.op == "load":
        return _terms_of(term.detail)
    return term.detail.atoms if term.op == "index" else list(term.operands)


def nominal(extent: Polynomial) -> int:
    """An extent as heuristics see it."""
    return extent.evaluated(lambda _: NOMINAL_SIZE)


def collapsed(formula: Formula, keep_last: int = 0) -> Formula:
    """Loop collapsing: neighbouring axes become one if every address is contiguous across them.

    The inner axis takes the extent of both, and the outer one is gone: its coordinate is 0.
    """
    polynomials = formula.polynomials()
    count = len(formula.axes) - keep_last
    axes: list[Axis] = []
    for inner in formula.axes[:count]:
        outer = axes[-1] if axes else None
        if (
            outer is not None
            and outer.is_serial == inner.is_serial
            and all(
                p.stride(outer.term) == p.stride(inner.term) * inner.extent for p in polynomials
            )
        ):
            axes[-1] = inner._replace(extent=outer.extent * inner.extent)
        else:
            axes.append(inner)
    axes += formula.axes[count:]
    gone = {axis.term for axis in formula.axes} - {axis.term for axis in axes}
    terms = (
        term._replace(op="index", detail=ZERO) if number in gone else term
        for number, term in enumerate(formula.terms)
    )
    return replace(formula, terms=tuple(terms), axes=tuple(axes))


def _terms_of(access: Access) -> list[int]:
    return access.address.atoms + ([] if access.mask is None else [access.mask])
