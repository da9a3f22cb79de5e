"""Fourier transforms of a few points, in registers."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.graph.dtypes import Array


@dataclass(frozen=True)
class Complex:
    """A complex number, or a vector of them."""

    real: Number
    imag: Number

    def __add__(self, other: Complex) -> Complex:
        return Complex(self.real + other.real, self.imag + other.imag)

    def __sub__(self, other: Complex) -> Complex:
        return Complex(self.real - other.real, self.imag - other.imag)

    def scaled(self, factor: Number | float) -> Complex:
        """The product with a real number."""
        return Complex(self.real * factor, self.imag * factor)

    def conjugate(self) -> Complex:
        """The complex conjugate."""
        return Complex(self.real, -self.imag)

    def minus_and_plus_i(self, other: Complex) -> tuple[Complex, Complex]:
        """`self - i * other` and `self + i * other`."""
        return (
            Complex(self.real + other.imag, self.imag - other.real),
            Complex(self.real - other.imag, self.imag + other.real),
        )


def roots_of_unity(powers: Array, order: int) -> Array:
    """`exp(-2πi * powers / order)`, within an ulp: whole quarter turns are taken out exactly."""
    quarters = (8 * powers + order) // (2 * order)
    angle = (4 * powers - quarters * order) / order * (-math.pi / 2)
    roots: Array = (np.cos(angle) + 1j * np.sin(angle)) * np.array([1, -1j, -1, 1j])[quarters % 4]
    return roots


@dataclass(frozen=True)
class Butterflies:
    """The arithmetic of a transform, for a processor with fused multiply-add or without."""

    is_fused: bool

    def times(self, z: Complex, w: Complex) -> Complex:
        """The product."""
        return Complex(
            self._multiply_add(z.real, w.real, -(z.imag * w.imag)),
            self._multiply_add(z.real, w.imag, z.imag * w.real),
        )

    def transform(self, points: Sequence[Complex]) -> list[Complex]:
        """The forward transform of 2, 4, 8 or an odd number of points."""
        count = len(points)
        if count % 2:
            return self._of_odd_count(points)
        even, odd = self.transform(points[::2]), self.transform(points[1::2])
        pairs = []
        for k, (a, b) in enumerate(zip(even, odd, strict=True)):
            if 8 * k // count % 2:  # An eighth of a turn.
                b = Complex(b.real + b.imag, b.imag - b.real).scaled(math.sqrt(0.5))
            pairs.append(a.minus_and_plus_i(b) if 4 * k >= count else (a + b, a - b))
        return [pair[half] for half in (0, 1) for pair in pairs]

    def _of_odd_count(self, points: Sequence[Complex]) -> list[Complex]:
        """Points j and -j share their cosines and sines, and so do results k and -k."""
        count, first = len(points), points[0]
        half = range(1, count // 2 + 1)
        sums = [points[j] + points[-j] for j in half]
        differences = [points[j] - points[-j] for j in half]
        results = [functools.reduce(Complex.__add__, sums, first)] * count
        for k in half:
            roots = roots_of_unity(np.array(half) * k % count, count)
            even = self.weighted_sum(first, sums, roots.real)
            start = differences[0].scaled(-roots[0].imag)
            odd = self.weighted_sum(start, differences[1:], -roots.imag[1:])
            results[k], results[-k] = even.minus_and_plus_i(odd)
        return results

    def weighted_sum(
        self, total: Complex, terms: Sequence[Complex], weights: Array | Sequence[Number]
    ) -> Complex:
        """`total`, plus each term times its real weight."""
        for z, weight in zip(terms, weights, strict=True):
            total = Complex(
                self._multiply_add(z.real, weight, total.real),
                self._multiply_add(z.imag, weight, total.imag),
            )
        return total

    def _multiply_add(self, x: Number, factor: Number | float, addend: Number) -> Number:
        return x.fma(factor, addend) if self.is_fused else x * factor + addend
