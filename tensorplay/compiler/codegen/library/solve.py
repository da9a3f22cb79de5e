"""General systems and inverses, by substitution in the LU factors. A singular one's status is 1."""

from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from tensorplay.compiler.codegen.library.calls import LibraryCall, LibraryOp, Operand
from tensorplay.compiler.codegen.library.elements import Element, constant
from tensorplay.compiler.codegen.library.fortran import array
from tensorplay.compiler.codegen.library.lu import (
    ALGORITHMS,
    choose_factorisation,
    factorisation,
    factors_in,
)
from tensorplay.compiler.codegen.library.substitution import Systems, Triangle, is_regular, trsm
from tensorplay.compiler.loop_ir.polynomial import ZERO, Polynomial
from tensorplay.compiler.target import Target
from tensorplay.compiler.tensor_ir.emitter import broadcast
from tensorplay.graph.dtypes import INT64
from tensorplay.graph.shapes import TensorSpec

_FACTORS, _RIGHT = 0, 3


def _choose(inputs: Sequence[TensorSpec], target: Target, **_: object) -> str | None:
    """A factorisation's algorithm; or "blas", which is LAPACK's with BLAS to substitute."""
    algorithm = choose_factorisation(inputs, target)
    return "blas" if algorithm == "lapack" and is_regular(inputs) else algorithm


@lru_cache(maxsize=256)
def _call(
    algorithm: str,
    a: Operand,
    b: Operand | None = None,
    *,
    target: Target,
    on_error: str,
    transposed: bool = False,
) -> LibraryCall:
    """Without `b`, the right side is the identity."""
    start = partial(_Solution, algorithm, a, b, target, on_error, transposed)
    work = start()
    systems, (first, second) = work.systems, work.triangles
    if work.status is not None:
        systems.write_status(work.output + 1, lambda: work.factors.is_singular.convert(INT64))
    if algorithm != "blas":
        systems.solve(first, work.right, work.unknowns)
        systems.solve(second, work.unknowns.get, work.unknowns)
        work.write()
        part = systems.finish((systems.side + 16) * 2)
        return LibraryCall((part,), work.status, work.scratch, preparation=work.lu)
    systems.copy(work.right, work.unknowns)
    arrays = array(_FACTORS, work.lu.results[0]), array(work.unknowns.matrix.buffer, work.wide)
    # LAPACK's factors are in Fortran's order, so their transposes are in C's.
    forward, back = (trsm(x, *arrays, work.wide, is_in_c_order=transposed) for x in work.triangles)
    after = start()
    after.write()
    parts = (systems.finish(4), forward, back, after.systems.finish(4))
    return LibraryCall(parts, work.status, work.scratch, preparation=work.lu)


class _Solution:
    """The matrices of one kernel. The rows are permuted first, or for a transposed system last."""

    def __init__(
        self,
        algorithm: str,
        a: Operand,
        b: Operand | None,
        target: Target,
        on_error: str,
        transposed: bool,
    ) -> None:
        lu_algorithm = "lapack" if algorithm == "blas" else algorithm
        self.lu = factorisation(lu_algorithm, a, target)
        batch = broadcast(a.shape[:-2], (b or a).shape[:-2])
        shape = (*batch, *(b or a).shape[-2:])
        self.wide = Operand(shape, self.lu.results[0].dtype)
        self.status = batch if on_error == "raise" else None
        is_packed = algorithm == "tiled" and shape[-1] != 1
        is_in_place = self.wide.dtype == a.dtype and not transposed
        self.scratch = () if is_packed or is_in_place else (self.wide,)
        inputs = [*self.lu.results, *([b] if b else [])]
        statuses = [] if self.status is None else [Operand(batch, INT64)]
        buffers = [*inputs, Operand(shape, a.dtype), *statuses, *self.scratch]
        self.systems = systems = Systems(buffers, self.wide, target, algorithm == "tiled")
        self.output = len(inputs)
        self._solution = systems.strip(self.output)
        spare = systems.strip(len(buffers) - 1) if self.scratch else self._solution
        self.unknowns = systems.packed or spare
        self.factors = factors_in(systems.kernel, lu_algorithm)
        lower = Triangle(self.factors.matrix, systems.side, is_lower=True, has_unit_diagonal=True)
        upper = Triangle(self.factors.matrix, systems.side, is_lower=False, has_unit_diagonal=False)
        self.triangles = (upper.transposed, lower.transposed) if transposed else (lower, upper)
        self._given, self._transposed = systems.strip(_RIGHT) if b else None, transposed

    def right(self, i: Polynomial) -> Element:
        """One row of the right side of the first substitution."""
        code, dtype = self.systems.kernel.code, self.wide.dtype
        row = i if self._transposed else self.factors.order[i].index
        if self._given:
            value = self._given.get(row).convert(dtype)
        else:
            is_own = code.evaluate(self._solution.columns - row, self.systems.lanes).equals(0)
            value = constant(code, 1, dtype).where(is_own, constant(code, 0, dtype))
        return value.spoiled_if(self.factors.is_singular) if self.status is None else value

    def write(self) -> None:
        """Store the unknowns as the solution, unless they are that already."""

        def row(i: Polynomial) -> None:
            place = self.factors.order[i].index if self._transposed else i
            self._solution.put(place, self.unknowns.get(i))

        if self.unknowns is not self._solution:
            self.systems.kernel.each(ZERO, self.systems.side, row)


SOLVE = INV = LibraryOp(
    _choose,
    {name: partial(_call, name) for name in (*ALGORITHMS, "blas")},
    lambda _: np.linalg.LinAlgError("Singular matrix"),
)
