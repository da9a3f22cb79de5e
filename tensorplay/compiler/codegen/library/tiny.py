"""Determinants and cofactors of real matrices of side 2 or 3, with a matrix in each lane."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from tensorplay.compiler.codegen.library.calls import LibraryCall, Operand, real_sizes
from tensorplay.compiler.codegen.library.elements import is_in_range
from tensorplay.compiler.codegen.library.grid import GridKernel
from tensorplay.compiler.codegen.library.writer import working_type
from tensorplay.compiler.kernel_ir.builder import Number
from tensorplay.compiler.loop_ir.polynomial import Polynomial
from tensorplay.compiler.target import Target
from tensorplay.graph.shapes import TensorSpec

Rows: TypeAlias = list[list[Number]]

_VECTORS_PER_TASK = 32


def choose_tiny(a: TensorSpec) -> str | None:
    """The algorithm's name, with the side, if it suits this stack of matrices."""
    side = real_sizes(a)[-1]
    return f"tiny {side}" if a.dtype.kind == "f" and side in (2, 3) else None


@functools.lru_cache(maxsize=256)
def tiny_det(a: Operand, side: int, *, target: Target) -> LibraryCall:
    """The kernel of `det`."""
    return _for_each_matrix(a, side, target, a.shape[:-2], lambda rows: [_determinant(rows)])


@functools.lru_cache(maxsize=256)
def tiny_cofactors(a: Operand, side: int, *, target: Target) -> LibraryCall:
    """The kernel of `cofactors`."""
    return _for_each_matrix(a, side, target, a.shape, _cofactors)


def _for_each_matrix(
    a: Operand,
    side: int,
    target: Target,
    shape: Sequence[int | str],
    compute: Callable[[Rows], Sequence[Number]],
) -> LibraryCall:
    kernel, wide = GridKernel([a, Operand(tuple(shape), a.dtype)]), working_type(a.dtype, target)
    code, count = kernel.code, kernel.count(*a.shape[:-2])
    is_few = count.constant is not None and count.constant < _VECTORS_PER_TASK
    lanes = 1 if is_few else max(target.vector_bytes // wide.itemsize, 1)
    block = lanes * _VECTORS_PER_TASK if target.has_vectors else 1
    (start,) = kernel.tasks((count, block))

    def visit(first: Polynomial, _: object) -> None:
        # The lanes past the last matrix compute that one again.
        own = [code.smaller(first + lane, count - 1) for lane in range(lanes)]

        def entry(k: int) -> Number:
            return code.vector([code.load(0, at * side**2 + k) for at in own]).convert(wide)

        results = compute([[entry(i * side + j) for j in range(side)] for i in range(side)])
        for lane, at in enumerate(own):
            for k, value in enumerate(results):
                code.store(1, at * len(results) + k, value.convert(a.dtype).lane(lane))

    code.loop(start, code.smaller(start + block, count), lanes, (), visit)
    return LibraryCall((kernel.finish(count * side**3 * 8),))


def _cofactors(a: Rows) -> list[Number]:
    """They are all NaN unless the matrix is finite, as those of a larger one are."""
    if len(a) == 2:
        found = [a[1][1], -a[1][0], -a[0][1], a[0][0]]
    else:
        found = [
            a[i - 2][j - 2] * a[i - 1][j - 1] - a[i - 2][j - 1] * a[i - 1][j - 2]
            for i in range(3)
            for j in range(3)
        ]
    is_finite = functools.reduce(Number.__and__, (abs(x) < np.inf for row in a for x in row))
    return [is_finite.select(x, np.nan) for x in found]


def _determinant(rows: Rows) -> Number:
    pivots, sign = _pivots(rows)
    code, sizes = sign.code, list(map(abs, pivots))
    size, is_exact = sizes[0], is_in_range(sizes[0])
    for factor in sizes[1:]:
        size *= factor
        is_exact &= is_in_range(size)
    is_singular = functools.reduce(operator.or_, (x.equals(0) for x in pivots))

    def in_any_range() -> Number:
        def one(lane: int) -> Number:
            logs = (x.lane(lane).call("log") for x in sizes)
            return functools.reduce(Number.__add__, logs).call("exp")

        return is_exact.select(size, code.vector(list(map(one, range(size.lanes)))))

    return is_singular.select(0, sign * code.when((~is_exact).any(), size, in_any_range))


def _pivots(a: Rows) -> tuple[list[Number], Number]:
    """The diagonal of U, and the determinant's sign. This rounds as `lu.py` does."""
    side, sign, limits = len(a), a[0][0].like(1), np.finfo(a[0][0].dtype)
    for j in range(side):
        for i in range(1, side if j else 0):
            products = (a[i][k] * a[k][j] for k in range(min(i, j)))
            a[i][j] -= functools.reduce(Number.__add__, products)
        # Each exchange brings up a larger entry, or a NaN, so that no 0 hides it.
        for i in range(j + 1, side):
            wins = (abs(a[i][j]) > abs(a[j][j])) | a[i][j].differs(a[i][j])
            pairs = [
                (wins.select(y, x), wins.select(x, y)) for x, y in zip(a[j], a[i], strict=True)
            ]
            a[j], a[i] = map(list, zip(*pairs, strict=True))
            sign = wins.select(-sign, sign)
        pivot = a[j][j].equals(0).select(1, a[j][j])
        sign = (pivot < 0).select(-sign, sign)
        scale = (abs(pivot) < limits.tiny).select(pivot.like(1 / limits.eps), 1)
        for i in range(j + 1, side):
            a[i][j] = a[i][j] * scale * (1 / (pivot * scale))
    return [a[j][j] for j in range(side)], sign
