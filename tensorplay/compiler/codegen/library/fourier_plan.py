"""How a Fourier transform of some length is cut into passes and stages, and its table of twiddles.

A pass goes through all the data once, and transforms short signals in stages, each of one radix.
Both follow Stockham's scheme, which needs no reordering afterwards.
"""

import itertools
import math
from dataclasses import dataclass
from enum import Enum
from functools import cached_property, lru_cache

import numpy as np

from tensorplay.compiler.codegen.library.butterflies import roots_of_unity
from tensorplay.compiler.codegen.writer import lanes_within
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import Array, DType

# A butterfly of up to this many points is written out in registers. A larger one is a loop, whose
# work for each point grows with its size, and which is too long for a GPU's work-item.
LARGEST_UNROLLED, _LARGEST_PRIME = 13, 127
_PRIMES = [n for n in range(_LARGEST_PRIME, 1, -1) if all(n % k for k in range(2, n))]
# The most points of a pass. Its work arrays are to fit a processor's cache, or a GPU's registers.
_LONGEST_IN_VECTORS, _LONGEST_IN_SCALARS = 8192, 16

# Result k of a pass's signal p is multiplied by a root to the power k * p. That is the product of
# a coarse root, for the multiple of this below a vector's first p, and a fine one for the rest.
COARSE_STEP = 16
FINE_ROOTS = 2 * COARSE_STEP


class Form(Enum):
    """Which side of a transform is real. The other side of a real signal is half its spectrum."""

    COMPLEX = "complex"
    FROM_REAL = "from real"
    TO_REAL = "to real"


@dataclass(frozen=True)
class FourierPlan:
    """The transforms of one length and type."""

    form: Form
    length: int
    # The complex type.
    dtype: DType
    target: Target
    # How many lanes the axes before the transformed one can fill, and those after it.
    outer_lanes: int
    inner_lanes: int

    @property
    def is_packed(self) -> bool:
        """Whether two real points are taken as one complex point, which halves the work."""
        return self.form is not Form.COMPLEX and self.length % 2 == 0

    @property
    def points(self) -> int:
        """The length of the complex transform."""
        return self.length // 2 if self.is_packed else self.length

    @cached_property
    def passes(self) -> tuple[int, ...]:
        """The points of each pass: as few passes as will do, of about equal lengths."""
        longest = _LONGEST_IN_VECTORS if self.target.has_vectors else _LONGEST_IN_SCALARS
        widest = lanes_for(self.points, self.dtype, self.target)
        # A second pass lets the parts of one signal fill the lanes that the batch leaves empty.
        lacks_lanes = max(self.outer_lanes, self.inner_lanes) < widest
        count = 1 + (lacks_lanes and self.points >= max(widest**2, 64))
        while max(passes := _balanced(self.points, count)) > longest:
            count += 1
        return passes

    @cached_property
    def offsets(self) -> tuple[int, ...]:
        """Where each section of the table starts, and last its length, in complex numbers.

        The first number is a sign and a weight. Next come the roots that join the halves of a
        packed transform; and for each pass, those of its stages, its coarse and its fine ones.
        """
        sections = [1, self.is_packed * (self.points // 2 + 1)]
        for number, points in enumerate(self.passes):
            rest = math.prod(self.passes[number + 1 :])
            coarse, fine = (-(-rest // COARSE_STEP), FINE_ROOTS) if rest > 1 else (0, 0)
            sections += [points, coarse * points, points * fine]
        return tuple(itertools.accumulate(sections, initial=0))


@lru_cache(maxsize=32)
def table_of(plan: FourierPlan, inverse: bool, doubled: bool) -> Array:
    """A plan's constants. The variants of a transform differ in these alone, and share kernels."""
    header = complex(-1 if inverse else 1, 1 if doubled else 0.5)
    joining = roots_of_unity(np.arange(plan.offsets[2] - plan.offsets[1]), plan.length)
    sections = [np.array([header]), joining]
    for number, points in enumerate(plan.passes):
        rest, powers = math.prod(plan.passes[number + 1 :]), np.arange(points)
        sections.append(roots_of_unity(powers, points))
        if rest > 1:
            coarse = np.outer(np.arange(0, rest, COARSE_STEP), powers)
            fine = np.outer(powers, np.arange(FINE_ROOTS))
            sections += [roots_of_unity(each, points * rest) for each in (coarse, fine)]
    table = np.concatenate([section.ravel() for section in sections], dtype=plan.dtype)
    table.flags.writeable = False
    return table


def lanes_for(count: int, dtype: DType, target: Target) -> int:
    """The longest vector of a complex type's parts that `count` signals fill."""
    most = min(lanes_within(2 * target.vector_bytes // dtype.itemsize), count)
    return 1 << most.bit_length() - 1


def has_small_factors(length: int, target: Target) -> bool:
    """Whether there is a butterfly for each of its prime factors."""
    largest = _LARGEST_PRIME if target.has_vectors else LARGEST_UNROLLED
    return math.prod(factor for factor in _factors(length) if factor <= largest) == length


def radices(points: int) -> list[int]:
    """The stages of a pass. The last has no twiddles, and so the most registers to spare."""
    factors = _factors(points)
    fours, has_two = divmod(factors.count(2), 2)
    even = [4] * (fours - 1) + [8] if fours and has_two else [4] * fours + [2] * has_two
    return sorted(even + [factor for factor in factors if factor > 2]) or [1]


def _factors(length: int) -> list[int]:
    """Its small prime factors, the largest first."""
    found = []
    for prime in _PRIMES:
        while length % prime == 0:
            found.append(prime)
            length //= prime
    return found


def _balanced(points: int, count: int) -> tuple[int, ...]:
    parts = [1] * count
    for factor in _factors(points):
        parts[parts.index(min(parts))] *= factor
    return tuple(parts)
