"""Fourier transforms along one axis, with a signal in each lane of the vectors.

Only the forward transform is written. The inverse conjugates what goes in and what comes out.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial, reduce
from typing import NamedTuple, TypeAlias

import numpy as np

from tensorplay.compiler.codegen.library.butterflies import Butterflies, Complex
from tensorplay.compiler.codegen.library.calls import (
    KernelPart,
    LibraryCall,
    LibraryOp,
    Operand,
    real_sizes,
)
from tensorplay.compiler.codegen.library.fourier_plan import (
    COARSE_STEP,
    FINE_ROOTS,
    LARGEST_UNROLLED,
    Form,
    FourierPlan,
    has_small_factors,
    lanes_for,
    radices,
    table_of,
)
from tensorplay.compiler.codegen.library.grid import GridKernel
from tensorplay.compiler.codegen.library.long_butterflies import transform_in_loops
from tensorplay.compiler.codegen.library.signals import Signals, copy, work_array
from tensorplay.compiler.frontend.symbols import Extent, Space
from tensorplay.compiler.kernel_ir.builder import LANE, Number
from tensorplay.compiler.loop_ir.polynomial import ONE, ZERO, Polynomial, atom, polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import Array, real_dtype
from tensorplay.graph.shapes import TensorSpec

_INPUT, _TABLE, _OUTPUT, _SCRATCH = range(4)
_PAIRS_PER_TASK = 256

# Reads the first signals, and writes the second.
_Step: TypeAlias = Callable[[Signals, Signals], None]


class _Problem(NamedTuple):
    plan: FourierPlan
    # The axes before the transformed one, and those after it.
    outer: Space
    inner: Space

    @property
    def lengths(self) -> list[int]:
        """The transformed axis of each buffer. The table's entry is not used."""
        plan, half = self.plan, self.plan.length // 2 + 1
        first = half if plan.form is Form.TO_REAL else plan.length
        last = half if plan.form is Form.FROM_REAL else plan.length
        kernels = len(plan.passes) + (len(plan.passes) > 1 and plan.form is not Form.COMPLEX)
        return [first, 0, last, *[plan.points] * min(kernels - 1, 2)]

    @property
    def real_buffer(self) -> int | None:
        return {Form.FROM_REAL: _INPUT, Form.TO_REAL: _OUTPUT}.get(self.plan.form)

    @property
    def buffers(self) -> list[Operand]:
        dtype = self.plan.dtype
        found = [
            Operand((*self.outer, n, *self.inner), real_dtype(dtype) if is_real else dtype)
            for n, is_real in ((n, i == self.real_buffer) for i, n in enumerate(self.lengths))
        ]
        found[_TABLE] = Operand((self.plan.offsets[-1], 2), real_dtype(dtype))
        return found


@lru_cache(maxsize=256)
def _kernels(problem: _Problem) -> LibraryCall:
    """One pass does everything. With several, a real signal's spectrum has a kernel of its own."""
    plan = problem.plan
    writers: list[Callable[[_Writer, int, int], KernelPart]]
    writers = [partial(_write_pass, number) for number in range(len(plan.passes))]
    if len(writers) > 1 and plan.form is not Form.COMPLEX:
        writers.insert(0 if plan.form is Form.TO_REAL else len(writers), _write_pairs)
    route = [_INPUT, *(_SCRATCH + i % 2 for i in range(len(writers) - 1)), _OUTPUT]
    parts = tuple(write(_Writer(problem), *route[i : i + 2]) for i, write in enumerate(writers))
    buffers = problem.buffers
    return LibraryCall(parts, scratch=tuple(buffers[_SCRATCH:]), table=buffers[_TABLE])


class _Writer(GridKernel):
    """One kernel of a transform."""

    def __init__(self, problem: _Problem) -> None:
        super().__init__(problem.buffers)
        self.problem, self.plan = problem, problem.plan
        self.outer, self.inner = self.count(*problem.outer), self.count(*problem.inner)
        self.maths = Butterflies(self.plan.target.has_fused_multiply_add)
        self.sign, self._weight = (self.code.load(_TABLE, polynomial(i)) for i in (0, 1))
        # How many pairs of opposite frequencies a real signal's transform has.
        self.pairs = self.plan.points // 2 + 1

    def signals(self, buffer: int, outer: Polynomial, inner: Polynomial, lanes: int) -> Signals:
        """The whole signals at a position of the other axes."""
        start = outer * self.inner * self.problem.lengths[buffer] + inner
        if buffer != self.problem.real_buffer:
            return Signals(self.code, buffer, start * 2, self.inner * 2, ONE, lanes)
        if self.plan.is_packed:
            return Signals(self.code, buffer, start, self.inner * 2, self.inner, lanes)
        return Signals(self.code, buffer, start, self.inner, None, lanes)

    def roots(self, section: int) -> Signals:
        """A section of the table."""
        return Signals(self.code, _TABLE, polynomial(2 * self.plan.offsets[section]), polynomial(2))

    def stage(
        self,
        radix: int,
        done: int,
        rest: int,
        roots: Signals,
        twiddles: Sequence[Signals],
        source: Signals,
        destination: Signals,
    ) -> None:
        """One stage of `done * radix * rest` points. `twiddles` multiply its results."""

        def butterfly(p: Polynomial, q: Polynomial) -> None:
            def get(j: Polynomial | int) -> Complex:
                return source.get(q + (p + polynomial(j) * rest) * done)

            def put(k: Polynomial, z: Complex) -> None:
                at = q + (p * radix + k) * done
                if k != ZERO and rest > 1:
                    z = self.maths.times(z, roots.get(p * (k * done)))
                factors = (each.get(at) for each in twiddles)
                destination.put(at, reduce(self.maths.times, factors, z))

            if radix <= LARGEST_UNROLLED:
                for k, z in enumerate(self.maths.transform(list(map(get, range(radix))))):
                    put(polynomial(k), z)
            else:
                work = work_array(self.code, radix, source.lanes, real_dtype(self.plan.dtype))
                own_roots = _every(roots, ZERO, done * rest)
                transform_in_loops(self.maths, radix, own_roots, work, get, put)

        self.each(rest)(lambda p: self.each(done)(partial(butterfly, p)))

    def pair(self, source: Signals, destination: Signals, k: Polynomial) -> None:
        """Frequencies k and -k, between a real signal's half spectrum and the complex transform."""
        is_edge = self.code.evaluate(k).equals(0)
        opposite = is_edge.select(0, self.code.evaluate(polynomial(self.plan.points) - k)).index
        step = self._to_half if self.plan.form is Form.FROM_REAL else self._from_half
        step(source, destination, k, opposite, is_edge)

    def _to_half(
        self, full: Signals, half: Signals, k: Polynomial, opposite: Polynomial, is_edge: Number
    ) -> None:
        a, weight = full.get(k), is_edge.select(0.5, self._weight)
        if not self.plan.is_packed:
            half.put(k, _real_if(is_edge, a.scaled(weight * 2)))
            return
        b = full.get(opposite).conjugate()
        low, high = (a + b).minus_and_plus_i(self.maths.times(a - b, self.roots(1).get(k)))
        half.put(
            polynomial(self.plan.points) - k, _real_if(is_edge, high.conjugate().scaled(weight))
        )
        half.put(k, _real_if(is_edge, low.scaled(weight)))

    def _from_half(
        self, half: Signals, full: Signals, k: Polynomial, opposite: Polynomial, is_edge: Number
    ) -> None:
        weight = is_edge.select(1, self._weight)
        high = low = a = _real_if(is_edge, half.get(k).scaled(weight))
        if self.plan.is_packed:
            b = half.get(polynomial(self.plan.points) - k).conjugate()
            b = _real_if(is_edge, b.scaled(weight))
            high, low = (a + b).minus_and_plus_i(self.maths.times(a - b, self.roots(1).get(k)))
        # At the edge both go to one place, and the second is right.
        full.put(opposite, high.conjugate())
        full.put(k, low)

    def conjugating(self, signals: Signals, buffer: int) -> Signals:
        """`signals`, conjugated in an inverse if they stand for a complex input or output."""
        is_end = buffer in (_INPUT, _OUTPUT) and buffer != self.problem.real_buffer
        return replace(signals, sign=self.sign) if is_end else signals


def _real_if(condition: Number, z: Complex) -> Complex:
    return Complex(z.real, condition.select(0, z.imag))


def _write_pairs(kernel: _Writer, source: int, destination: int) -> KernelPart:
    block = _PAIRS_PER_TASK if kernel.plan.target.has_vectors else 1
    outer, first, inner = kernel.tasks((kernel.outer, 1), (kernel.pairs, block), (kernel.inner, 1))
    x, y = (
        kernel.conjugating(kernel.signals(b, outer, inner, 1), b) for b in (source, destination)
    )
    stop = kernel.code.smaller(first + block, polynomial(kernel.pairs))
    kernel.each(stop, start=first)(partial(kernel.pair, x, y))
    return kernel.finish(kernel.outer * kernel.inner * (kernel.pairs * 30))


def _write_pass(number: int, kernel: _Writer, source: int, destination: int) -> KernelPart:
    """A pass is a stage whose butterflies are whole transforms. Its tasks share those out."""
    plan, points = kernel.plan, kernel.plan.passes[number]
    done, rest = math.prod(plan.passes[:number]), math.prod(plan.passes[number + 1 :])
    extents = [kernel.outer, polynomial(rest), polynomial(done), kernel.inner]
    own = (lanes_for(extent, plan.dtype, plan.target) for extent in (rest, done))
    # Of axes that fill equally many lanes, the last has its elements nearest together.
    lanes, axis = max(zip([plan.outer_lanes, *own, plan.inner_lanes], range(4), strict=True))
    grid = [(e - (lanes - 1), lanes) if i == axis else (e, 1) for i, e in enumerate(extents)]
    starts = kernel.tasks(*grid)

    def transform(first: Polynomial) -> None:
        first += atom(LANE) if lanes > 1 else ZERO
        outer, p, q, inner = (first if i == axis else start for i, start in enumerate(starts))
        x, y = (kernel.signals(buffer, outer, inner, lanes) for buffer in (source, destination))
        x = _every(x, q + p * done, done * rest)
        y = _every(y, q + p * (points * done), done)
        twiddles = _twiddles(kernel, number, p, lanes) if rest > 1 else ()
        _run(kernel, _steps(kernel, number, twiddles), x, y, points)

    _each_vector(kernel, starts[axis], extents[axis], lanes, transform)
    cost = plan.points * (2 * points.bit_length() + 4) * (1 if lanes > 1 else 4)
    return kernel.finish(kernel.outer * kernel.inner * cost)


def _every(signals: Signals, first: Polynomial, step: int) -> Signals:
    return replace(signals, start=signals.start + first * signals.step, step=signals.step * step)


def _twiddles(kernel: _Writer, number: int, p: Polynomial, lanes: int) -> Sequence[Signals]:
    """The coarse and the fine roots for a pass's signals at p."""
    row = kernel.code.quotient(p - p.stride(LANE) * atom(LANE), COARSE_STEP)
    coarse, fine = (replace(kernel.roots(3 * number + i), lanes=lanes) for i in (3, 4))
    return (
        _every(coarse, row * kernel.plan.passes[number], 1),
        _every(fine, p - row * COARSE_STEP, FINE_ROOTS),
    )


def _each_vector(
    kernel: _Writer,
    start: Polynomial,
    extent: Polynomial,
    lanes: int,
    act: Callable[[Polynomial], None],
) -> None:
    """A task's vector. The last task also takes what is left over, in a vector that overlaps."""
    if lanes == 1 or (extent.constant or 1) % lanes == 0:
        act(start)
        return
    code = kernel.code
    is_last = code.evaluate(start + 2 * lanes) > code.evaluate(extent)
    stop = is_last.select(code.evaluate(extent), code.evaluate(start + lanes)).index
    kernel.each(stop, lanes, start)(lambda first: act(code.smaller(first, extent - lanes)))


def _steps(kernel: _Writer, number: int, twiddles: Sequence[Signals]) -> list[_Step]:
    plan, stages = kernel.plan, radices(kernel.plan.passes[number])
    steps: list[_Step] = []
    for i, radix in enumerate(stages):
        done, rest, roots = math.prod(stages[:i]), math.prod(stages[i + 1 :]), 3 * number + 2
        final = twiddles if rest == 1 else ()
        steps.append(partial(kernel.stage, radix, done, rest, kernel.roots(roots), final))

    def pairs(source: Signals, destination: Signals) -> None:
        kernel.each(kernel.pairs)(partial(kernel.pair, source, destination))

    if len(plan.passes) > 1 or plan.form is Form.COMPLEX:
        return steps
    return [*steps, pairs] if plan.form is Form.FROM_REAL else [pairs, *steps]


def _run(kernel: _Writer, steps: Sequence[_Step], x: Signals, y: Signals, points: int) -> None:
    """The steps from x to y, through two work arrays in turn."""
    plan = kernel.plan
    work = [work_array(kernel.code, points + 1, x.lanes, real_dtype(plan.dtype)) for _ in (0, 1)]
    route = [work[i % 2] for i in range(len(steps) + 1)]
    half = plan.length // 2 + 1 if len(plan.passes) == 1 else points
    # A long transform's points are far apart. A loop that only copies has more loads in flight.
    if x.has_vectors and (len(plan.passes) == 1 or x.lanes == 1):
        route[0] = x
    else:
        copy(kernel, x, route[0], half if plan.form is Form.TO_REAL else points, inwards=True)
    last = y if y.has_vectors else route[-1]
    route[0], route[-1] = kernel.conjugating(route[0], x.buffer), kernel.conjugating(last, y.buffer)
    for i, step in enumerate(steps):
        step(route[i], route[i + 1])
    if last is not y:
        copy(kernel, y, last, half if plan.form is Form.FROM_REAL else points, inwards=False)


def _row(form: Form) -> LibraryOp:
    def choose(
        inputs: Sequence[TensorSpec],
        target: Target,
        axis: int,
        points: tuple[int, ...] = (),
        **_: bool,
    ) -> str | None:
        shape = real_sizes(inputs[0])
        (length,), dtype = points or (shape[axis],), np.result_type(inputs[0].dtype, 1j)
        outer, inner = (
            lanes_for(math.prod(axes), dtype, target) for axes in (shape[:axis], shape[axis + 1 :])
        )
        return f"stockham {length} {outer} {inner}" if has_small_factors(length, target) else None

    def plan_of(
        x: Operand | TensorSpec, length: int, outer: int, inner: int, target: Target
    ) -> FourierPlan:
        return FourierPlan(form, length, np.result_type(x.dtype, 1j), target, outer, inner)

    def build(
        x: Operand,
        length: int,
        outer: int,
        inner: int,
        *,
        target: Target,
        axis: int,
        **_: bool | tuple[Extent],
    ) -> LibraryCall:
        plan = plan_of(x, length, outer, inner, target)
        return _kernels(_Problem(plan, x.shape[:axis], x.shape[axis + 1 :]))

    def table(
        x: TensorSpec,
        length: int,
        outer: int,
        inner: int,
        *,
        target: Target,
        inverse: bool,
        doubled: bool = False,
        **_: int | tuple[int],
    ) -> Array:
        return table_of(plan_of(x, length, outer, inner, target), inverse, doubled)

    return LibraryOp(choose, {"stockham": build}, table=table)


FFT, RFFT, HFFT = map(_row, (Form.COMPLEX, Form.FROM_REAL, Form.TO_REAL))
