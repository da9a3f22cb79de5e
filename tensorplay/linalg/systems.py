"""Solving systems, and the functions of a matrix that come with that."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from tensorplay import arrays
from tensorplay.arrays.arguments import converted, larger
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.dtypes import real_dtype
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.linalg.decompositions import as_matrices, checked_on_error, svdvals
from tensorplay.registry import ops
from tensorplay.registry.apply import as_tensor, as_type, as_widened


class SlogdetResult(NamedTuple):
    """The determinant is `sign * exp(logabsdet)`."""

    sign: Tensor
    logabsdet: Tensor


class LstsqResult(NamedTuple):
    """As NumPy's, except that the residuals are always there."""

    solution: Tensor
    residuals: Tensor
    rank: Tensor
    singular_values: Tensor


@builds_nodes
def solve(x1: Any, x2: Any, /, *, on_error: str = "raise") -> Tensor:
    """The x for which `x1 @ x` is x2, which is a vector or a stack of matrices.

    With `on_error="nan"`, a matrix that is singular gives NaN and does not fail the run.
    """
    return _on_columns(partial(ops.solve, x1, on_error=checked_on_error(on_error)), x2)


@builds_nodes
def solve_triangular(
    a: Any,
    b: Any,
    /,
    trans: int | str = 0,
    lower: bool = False,
    unit_diagonal: bool = False,
    *,
    on_error: str = "raise",
) -> Tensor:
    """`solve` for a triangular a, as in SciPy. `trans` "T" transposes a, and "C" conjugates too.

    With `on_error="nan"`, a matrix that is singular gives NaN and does not fail the run.
    """
    if trans not in (0, 1, 2, "N", "T", "C"):
        raise ArgumentError(f"trans must be 'N', 'T' or 'C', or 0, 1 or 2, not {trans!r}")
    a = as_matrices(a)
    if trans not in (0, "N"):
        a, lower = a.mT if trans in (1, "T") else ops.adjoint(a), not lower
    attrs = {"lower": bool(lower), "unit_diagonal": bool(unit_diagonal)}
    solver = partial(ops.solve_triangular, a, on_error=checked_on_error(on_error), **attrs)
    return _on_columns(solver, b)


@builds_nodes
def inv(x: Any, /, *, on_error: str = "raise") -> Tensor:
    """The inverse.

    With `on_error="nan"`, a matrix that is singular gives NaN and does not fail the run.
    """
    return ops.inv(x, on_error=checked_on_error(on_error))


@builds_nodes
def det(x: Any, /) -> Tensor:
    """The determinant. Its derivatives of every order are right at a singular matrix too."""
    return ops.det(x)


@builds_nodes
def slogdet(x: Any, /) -> SlogdetResult:
    """The determinant's sign and the logarithm of its size."""
    return SlogdetResult(*ops.slogdet(x))


@builds_nodes
def expm(x: Any, /) -> Tensor:
    """The matrix exponential."""
    return ops.expm(x)


@builds_nodes
def pinv(x: Any, /, rcond: Any = None, *, rtol: Any = None) -> Tensor:
    """The pseudo-inverse. Singular values up to `rtol` times the largest count as 0.

    `rcond` is NumPy's name for `rtol`. Where that drops a value that is not 0, the gradient is NaN.
    """
    x = as_matrices(x)
    return ops.pinv(x, _cutoff(x, rcond if rtol is None else rtol))


@builds_nodes
def matrix_rank(x: Any, /, *, rtol: Any = None) -> Tensor:
    """How many singular values are above `rtol` times the largest."""
    x = as_matrices(x)
    values = svdvals(x)
    return arrays.sum(values > values[..., :1] * _cutoff(x, rtol)[..., None], axis=-1)


@builds_nodes
def lstsq(a: Any, b: Any, /, rcond: Any = None) -> LstsqResult:
    """The shortest x that brings `a @ x` closest to b, with the summed squares that are left."""
    a, b = as_matrices(a), as_tensor(b)
    columns = b[:, None] if b.ndim == 1 else b
    solution = pinv(a, rcond) @ columns
    misfit = columns - a @ solution
    residuals = arrays.sum(arrays.real(misfit * arrays.conj(misfit)), axis=-2)
    solution = solution[..., 0] if b.ndim == 1 else solution
    return LstsqResult(solution, residuals, matrix_rank(a, rtol=rcond), svdvals(a))


@builds_nodes
def matrix_power(x: Any, n: int, /) -> Tensor:
    """x multiplied by itself n times; its inverse for a negative n."""
    x, n = as_widened(x), as_integer(n, "the power")
    ops.square_spec(x.spec)
    if n == 0:
        square = ops.ensure_shape(x, shape=ops.shape_of(x.mT), what="a square matrix")
        return ops.broadcast_to(
            as_type(ops.diagonal_offsets(x) == 0, x.dtype), shape=ops.shape_of(square)
        )
    result = factor = inv(x) if n < 0 else x
    for bit in f"{abs(n):b}"[1:]:
        result = result @ result @ factor if bit == "1" else result @ result
    return result


@builds_nodes
def diagonal(x: Any, /, *, offset: int = 0) -> Tensor:
    """A diagonal of each matrix."""
    return arrays.diagonal(x, offset, -2, -1)


@builds_nodes
def trace(x: Any, /, *, offset: int = 0, dtype: Any = None) -> Tensor:
    """The sum of a diagonal of each matrix."""
    return arrays.trace(x, offset, -2, -1, dtype)


def _on_columns(function: Callable[[Tensor], Tensor], b: Any) -> Tensor:
    b = as_tensor(b)
    return function(b[:, None])[..., 0] if b.ndim == 1 else function(b)


def _cutoff(x: Tensor, rtol: Any) -> Tensor:
    """`rtol`; by default the longer side times the type's precision, and if negative that."""
    dtype = real_dtype(x.dtype)
    if rtol is not None:
        given = converted(rtol, dtype)
        return ops.where(given < 0, np.finfo(dtype).eps, given)
    return as_type(larger(*ops.shape_of(x)[-2:]), dtype) * np.finfo(dtype).eps
