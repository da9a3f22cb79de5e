"""Cholesky's factorisation, with the meaning of the op's NumPy function.

It factorises the Hermitian part. A matrix that is not finite gives NaN. One that is not positive
definite has 1 as its status, or gives NaN too.
"""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from tensorplay.compiler.codegen.library.calls import LibraryCall, LibraryOp, Operand
from tensorplay.compiler.codegen.library.elements import Element, Line, Strip, constant
from tensorplay.compiler.codegen.library.fortran import FORTRAN_INTEGER, array, routine
from tensorplay.compiler.codegen.library.hermitian import read_hermitian_part
from tensorplay.compiler.codegen.library.lu import choose_factorisation
from tensorplay.compiler.codegen.library.substitution import (
    TILE_HEIGHT,
    Triangle,
    each_tile,
    less_known_rows,
    packed_rows,
)
from tensorplay.compiler.codegen.library.writer import MatrixKernel, lanes_along, working_type
from tensorplay.compiler.kernel_ir.builder import LANE, Number
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial, atom
from tensorplay.compiler.target import Target
from tensorplay.graph.dtypes import BOOL, INT64

_INPUT, _FACTOR, _STATUS = range(3)


@lru_cache(maxsize=256)
def _generated(is_tiled: bool, a: Operand, *, target: Target, on_error: str) -> LibraryCall:
    work = _Factorisation(a, target, on_error)
    kernel, side, dtype = work.kernel, work.side, work.lower.dtype
    is_finite = read_hermitian_part(kernel, work.input, side, work.lower)
    if is_tiled:
        lanes = lanes_along(a.shape[-1], dtype, target)
        is_definite = work.in_tiles(kernel.packed_strip(packed_rows(a.shape[-1]), lanes, dtype))
    else:
        is_definite = kernel.fold(ZERO, side, kernel.code.literal(True, BOOL), work.column)
    work.conclude(is_finite, is_definite)
    return LibraryCall((kernel.finish(side * side * (side + 16)),), work.status, work.scratch)


@lru_cache(maxsize=256)
def _by_lapack(a: Operand, *, target: Target, on_error: str) -> LibraryCall:
    *batch, _, side = a.shape
    info = Operand((*batch, 1, 1), FORTRAN_INTEGER)
    before, after = (_Factorisation(a, target, on_error, info) for _ in range(2))
    read_hermitian_part(before.kernel, before.input, before.side, before.lower)
    lower, last = array(before.lower.buffer, before.wide), before.buffer_count - 1
    potrf = routine(
        "potrf", before.wide.dtype, tuple(batch), b"U", side, lower, side, array(last, info)
    )
    is_finite = read_hermitian_part(after.kernel, after.input, after.side)
    after.conclude(is_finite, Line(after.kernel.matrix(last))[0].equals(0))
    first, final = (each.kernel.finish(each.side * each.side * 8) for each in (before, after))
    return LibraryCall((first, potrf, final), before.status, before.scratch)


class _Factorisation:
    """The steps for one matrix, written into one kernel."""

    def __init__(self, a: Operand, target: Target, on_error: str, *more_scratch: Operand) -> None:
        batch, self.wide = a.shape[:-2], Operand(a.shape, working_type(a.dtype, target))
        self.status = batch if on_error == "raise" else None
        own = [a, a, *([] if self.status is None else [Operand(batch, INT64)])]
        self.scratch = more_scratch if self.wide == a else (self.wide, *more_scratch)
        self.buffer_count = len(own) + len(self.scratch)
        self.kernel = kernel = MatrixKernel([*own, *self.scratch], batch)
        self.side = kernel.extent(a.shape[-1])
        self.input, self._factor = kernel.matrix(_INPUT), kernel.matrix(_FACTOR)
        # The lower triangle of this becomes the factor.
        self.lower = self._factor if self.wide == a else kernel.matrix(len(own))

    def column(self, j: Polynomial, is_definite: Number) -> Number:
        """Find one column, an element at a time, and tell if all pivots so far are positive."""
        kernel, lower = self.kernel, self.lower

        def reduced(i: Polynomial) -> Element:
            def step(k: Polynomial, rest: Element) -> Element:
                return rest.minus(lower.get(i, k).times(lower.get(j, k).conjugate()))

            return kernel.fold_element(ZERO, j, lower.get(i, j), step)

        square = reduced(j)
        root = square.real.call("sqrt")
        lower.put(j, j, square.like(root))
        kernel.each(j + 1, self.side, lambda i: lower.put(i, j, reduced(i).over(Element((root,)))))
        return is_definite & (square.real > 0)

    def in_tiles(self, strip: Strip) -> Number:
        """Find the factor a strip at a time, each from all those to its left. Tells as `column`."""
        kernel, code, side, lanes = self.kernel, self.kernel.code, self.side, strip.lanes

        def panel(first: Polynomial, state: Sequence[Number]) -> list[Number]:
            def up_to_diagonal(i: Polynomial) -> Strip:
                return Strip(self.lower, first, lanes, code.first_lanes(i - first + 1, lanes))

            def below(rows: Sequence[Polynomial]) -> None:
                rights = {i: up_to_diagonal(i).get(i) for i in rows}
                rests = less_known_rows(kernel, known, strip, first, rights)
                for i, rest in zip(rows, rests, strict=True):
                    strip.put(i, rest)

            inside = code.first_lanes(side - first, lanes)
            mirrored = Strip(self.lower.transposed, first, lanes, inside)
            kernel.each(ZERO, first, lambda k: strip.put(k, mirrored.get(k)))
            known = Triangle(self.lower, first, is_lower=True, has_unit_diagonal=False)
            each_tile(kernel, first, side, TILE_HEIGHT, below)
            is_definite = kernel.fold(
                first,
                code.smaller(first + lanes, side),
                state[0],
                lambda j, now: now & self._column_of(strip, first, j, inside),
            )
            kernel.each(first, side, lambda i: up_to_diagonal(i).put(i, strip.get(i)))
            return [is_definite]

        return code.loop(ZERO, side, lanes, [code.literal(True, BOOL)], panel)[0]

    def conclude(self, is_finite: Number, is_definite: Number) -> None:
        """Write the result, with zeros above its diagonal, and the status."""
        kernel, code, factor = self.kernel, self.kernel.code, self._factor
        zero = constant(code, 0, self.lower.dtype)
        # NumPy's function leaves the imaginary part 0 where the input is not finite.
        bad = zero.like(np.nan).spoiled_if(is_finite)
        is_good = is_finite & is_definite

        def row(i: Polynomial) -> None:
            kernel.each(
                ZERO, i + 1, lambda j: factor.put(i, j, self.lower.get(i, j).where(is_good, bad))
            )
            kernel.each(i + 1, self.side, lambda j: factor.put(i, j, zero.where(is_good, bad)))

        kernel.each(ZERO, self.side, row)
        if self.status is not None:
            code.store(_STATUS, kernel.position, (is_finite & ~is_definite).convert(INT64))

    def _column_of(self, strip: Strip, first: Polynomial, j: Polynomial, inside: Number) -> Number:
        """Find column j in the strip that starts at `first`, and tell if its pivot is positive."""
        code, lanes, lane = self.kernel.code, strip.lanes, j - first
        square = strip.matrix.get(j, lane).real
        root = Element((square.call("sqrt"),))
        top = strip.matrix.get(first + atom(LANE), lane, lanes, inside).over(root)
        beyond = code.evaluate(atom(LANE) - lane, lanes)
        is_later, is_own = beyond > 0, beyond.equals(0)

        def row(i: Polynomial) -> None:
            own, old = strip.matrix.get(i, lane).over(root), strip.get(i)
            strip.put(i, old.less_product(own, top).where(is_later, own.where(is_own, old)))

        strip.matrix.put(j, lane, root)
        self.kernel.each(j + 1, self.side, row)
        return square > 0


CHOLESKY = LibraryOp(
    choose_factorisation,
    {
        "generated": partial(_generated, False),
        "tiled": partial(_generated, True),
        "lapack": _by_lapack,
    },
    lambda _: np.linalg.LinAlgError("Matrix is not positive definite"),
)
