"""Integer polynomials, in which addresses are written so that their terms can cancel."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

# A product of atoms, sorted. What an atom's number means is up to the polynomial's owner.
Monomial = tuple[int, ...]


@dataclass(frozen=True, slots=True)
class Polynomial:
    """A sum of monomials with integer coefficients, in a canonical order."""

    terms: tuple[tuple[Monomial, int], ...] = ()

    @property
    def constant(self) -> int | None:
        """The value, if no atom occurs."""
        if any(monomial for monomial, _ in self.terms):
            return None
        return self.terms[0][1] if self.terms else 0

    @property
    def atoms(self) -> list[int]:
        """The atoms that occur, in order."""
        return sorted({atom for monomial, _ in self.terms for atom in monomial})

    def stride(self, atom: int) -> Polynomial:
        """The coefficient of an atom that occurs only linearly."""
        return _collected(
            (tuple(other for other in monomial if other != atom), factor)
            for monomial, factor in self.terms
            if atom in monomial
        )

    def substituted(self, meaning: Callable[[int], Polynomial]) -> Polynomial:
        """The polynomial with each atom replaced."""
        products = (product(map(meaning, monomial)) * factor for monomial, factor in self.terms)
        return _collected(term for part in products for term in part.terms)

    def evaluated(self, meaning: Callable[[int], int]) -> int:
        """The value, given each atom's."""
        return sum(math.prod(map(meaning, monomial)) * factor for monomial, factor in self.terms)

    def text(self, name: Callable[[int], str]) -> str:
        """The polynomial as a formula, such as `4*i0 + i1 - 1`, given each atom's name."""
        parts = []
        for monomial, factor in sorted(self.terms, key=lambda term: not term[0]):
            number = [str(abs(factor))] if abs(factor) != 1 or not monomial else []
            parts.append(
                f"{'-' if factor < 0 else '+'} {'*'.join([*number, *map(name, monomial)])}"
            )
        return " ".join(parts).removeprefix("+ ") or "0"

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return _collected(self.terms + polynomial(other).terms)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + polynomial(other) * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        return _collected(
            (tuple(sorted(first + second)), a * b)
            for first, a in self.terms
            for second, b in polynomial(other).terms
        )


ZERO = Polynomial()
ONE = Polynomial((((), 1),))


def polynomial(value: Polynomial | int) -> Polynomial:
    """A number as a polynomial; a polynomial itself."""
    if isinstance(value, Polynomial):
        return value
    return Polynomial((((), value),)) if value else ZERO


def atom(number: int) -> Polynomial:
    """One atom as a polynomial."""
    return Polynomial((((number,), 1),))


def product(factors: Iterable[Polynomial]) -> Polynomial:
    """The product of polynomials."""
    result = ONE
    for factor in factors:
        result = factor if result is ONE else result * factor
    return result


def _collected(terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
    factors: dict[Monomial, int] = defaultdict(int)
    for monomial, factor in terms:
        factors[monomial] += factor
    return Polynomial(tuple(sorted(term for term in factors.items() if term[1])))
