"""Loading and storing complex signals, with one signal in each lane of a vector."""

from dataclasses import dataclass, replace
from functools import cached_property

from tensorplay.compiler.codegen.library.butterflies import Complex
from tensorplay.compiler.codegen.library.grid import GridKernel
from tensorplay.compiler.kernel_ir.builder import LANE, Builder, Number
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, atom, polynomial
from tensorplay.graph.dtypes import DType


@dataclass(frozen=True)
class Signals:
    """Where each lane's points lie in a buffer of reals."""

    code: Builder
    buffer: int
    # The address of the first point, with `LANE` in it, and the distance between points.
    start: Polynomial
    step: Polynomial
    # The distance from a real part to its imaginary part. Without one, that is 0 and not stored.
    part: Polynomial | None = ONE
    lanes: int = 1
    # A factor of the imaginary parts as they are loaded or stored. With -1 they are conjugated.
    sign: Number | None = None

    @property
    def has_vectors(self) -> bool:
        """Whether a point of all lanes can be loaded or stored without going lane by lane."""
        return self.start.stride(LANE) in (ZERO, ONE) or self._is_interleaved

    def get(self, point: Polynomial) -> Complex:
        """A point of each signal."""
        at, lanes = self.start + point * self.step, self.lanes
        if self._is_interleaved:
            low, high = (self.load_run(at - atom(LANE) * 2 + i) for i in (0, lanes))
            real, imag = (low.shuffle(high, range(i, 2 * lanes, 2)) for i in (0, 1))
        else:
            real = self.code.load(self.buffer, at, lanes)
            part = self.part
            imag = real.like(0) if part is None else self.code.load(self.buffer, at + part, lanes)
        return Complex(real, imag if self.sign is None else imag * self.sign)

    def put(self, point: Polynomial, value: Complex) -> None:
        """Store what `get` would load."""
        at, lanes = self.start + point * self.step, self.lanes
        imag = value.imag if self.sign is None else value.imag * self.sign
        if self._is_interleaved:
            for i in (0, lanes):
                picked = (j // 2 + j % 2 * lanes for j in range(i, i + lanes))
                pairs = value.real.shuffle(imag.splat(lanes), picked)
                self.store_run(at - atom(LANE) * 2 + i, pairs)
            return
        self.code.store(self.buffer, at, value.real, lanes)
        if self.part is not None:
            self.code.store(self.buffer, at + self.part, imag, lanes)

    def load_run(self, first: Polynomial) -> Number:
        """A vector of reals that follow each other in the buffer."""
        return self.code.load(self.buffer, first + atom(LANE), self.lanes)

    def store_run(self, first: Polynomial, value: Number) -> None:
        """Store what `load_run` would load."""
        self.code.store(self.buffer, first + atom(LANE), value, self.lanes)

    @cached_property
    def _is_interleaved(self) -> bool:
        return self.part == ONE and self.start.stride(LANE) == polynomial(2)


def work_array(code: Builder, points: int, lanes: int, dtype: DType) -> Signals:
    """An array of the task's own. A point is a vector of real parts and one of imaginary parts."""
    buffer, start = code.array(2 * points * lanes, dtype), atom(LANE) if lanes > 1 else ZERO
    return Signals(code, buffer, start, polynomial(2 * lanes), polynomial(lanes), lanes)


def copy(kernel: GridKernel, outer: Signals, work: Signals, points: int, inwards: bool) -> None:
    """Copy points into a work array or out of it. Contiguous signals are transposed in squares."""
    lanes, parts = work.lanes, 1 if outer.part is None else 2
    reals, pitch = points * parts, 2 * lanes // parts
    if outer.step != polynomial(parts) or outer.part not in (ONE, None) or reals < lanes:
        source, destination = (outer, work) if inwards else (work, outer)
        kernel.each(points)(lambda i: destination.put(i, source.get(i)))
        return
    distance = outer.start.stride(LANE)
    start = outer.start - distance * atom(LANE)

    @kernel.each(reals, lanes)
    def _(first: Polynomial) -> None:
        if reals % lanes:  # The last square overlaps the one before it.
            first = kernel.code.smaller(first, polynomial(reals - lanes))
        rows = outer, [start + distance * lane + first for lane in range(lanes)]
        columns = work, [(first + i) * pitch for i in range(lanes)]
        (source, loads), (destination, stores) = (rows, columns) if inwards else (columns, rows)
        for at, vector in zip(stores, _transposed(list(map(source.load_run, loads))), strict=True):
            destination.store_run(at, vector)

    if inwards and outer.part is None:
        reals_only = replace(work, part=None)
        kernel.each(points)(lambda i: work.put(i, reals_only.get(i)))


def _transposed(rows: list[Number]) -> list[Number]:
    """A square's transpose, by exchanging ever smaller blocks across the diagonal."""
    side = len(rows)
    for block in (side >> level for level in range(1, side.bit_length())):
        low = [j + side - block if j & block else j for j in range(side)]
        high = [j + block for j in low]
        rows = [
            rows[i & ~block].shuffle(rows[i | block], high if i & block else low)
            for i in range(side)
        ]
    return rows
