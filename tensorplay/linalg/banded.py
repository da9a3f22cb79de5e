"""Systems whose matrix has only a few diagonals. Time and memory are linear in its side."""

from __future__ import annotations

from tensorplay import arrays
from tensorplay.arrays.arguments import inexact
from tensorplay.graph.aliases import ArrayLike
from tensorplay.graph.building import builds_nodes
from tensorplay.graph.errors import ArgumentError, ShapeError
from tensorplay.graph.shapes import as_integer
from tensorplay.graph.tensor import Tensor
from tensorplay.linalg.decompositions import OnError, checked_on_error
from tensorplay.linalg.factored import as_columns
from tensorplay.registry import ops


@builds_nodes
def solve_banded(
    l_and_u: tuple[int, int],
    ab: ArrayLike,
    b: ArrayLike,
    *,
    on_error: OnError = "raise",
) -> Tensor:
    """The x for which `a @ x` is b, for a banded `a`, by elimination with partial pivoting.

    Parameters
    ----------
    l_and_u
        How many diagonals `a` has below its main one, and how many above it.
    ab
        The diagonals as rows, as in SciPy: `ab[u + i - j, j]` is `a[i, j]`. The corners that this
        leaves are not read. It may be a stack.
    b
        A vector, or a stack of matrices.
    on_error
        With "nan", a matrix that is singular gives NaN and does not fail the run.

    Returns
    -------
    Tensor
        The solution. The corners of `ab` have gradient 0.
    """
    counts = list(l_and_u) if isinstance(l_and_u, tuple | list) else []
    counts = [as_integer(count, "a number of diagonals") for count in counts]
    if len(counts) != 2 or min(counts) < 0:
        raise ArgumentError(f"l_and_u must be two integers that are not negative, not {l_and_u!r}")
    (lower, upper), (columns, is_vector) = counts, as_columns(b)
    x = ops.solve_banded(ab, columns, lower=lower, upper=upper, on_error=checked_on_error(on_error))
    return x[..., 0] if is_vector else x


@builds_nodes
def solve_tridiagonal(
    lower: ArrayLike,
    diagonal: ArrayLike,
    upper: ArrayLike,
    b: ArrayLike,
    *,
    on_error: OnError = "raise",
) -> Tensor:
    """`solve_banded` for three diagonals that are given apart.

    Parameters
    ----------
    lower, diagonal, upper
        Vectors of n - 1, n and n - 1 elements, or stacks of them that broadcast.
    b
        A vector, or a stack of matrices.
    on_error
        With "nan", a matrix that is singular gives NaN and does not fail the run.

    Returns
    -------
    Tensor
        The solution.

    Examples
    --------
    >>> x = tp.linalg.solve_tridiagonal([1.0], [0.0, 0.0], [2.0], [4.0, 3.0])
    >>> tp.Session().run(x).tolist()
    [3.0, 2.0]
    """
    below, main, above = inexact(lower, diagonal, upper)
    if not (below.ndim and main.ndim and above.ndim):
        raise ShapeError("each diagonal must be a vector, or a stack of them; use tp.full")
    side = ops.size_of(main, -1)

    def padded(x: Tensor, start: int, name: str) -> Tensor:
        what = f"the {name} diagonal, which is one shorter than the main one,"
        x = ops.ensure_shape(x, shape=(*ops.shape_of(x)[:-1], side - 1), what=what)
        return ops.pad_along(x, x.ndim - 1, start, side)

    rows = arrays.broadcast_arrays(padded(above, 1, "upper"), main, padded(below, 0, "lower"))
    return solve_banded((1, 1), arrays.stack(rows, axis=-2), b, on_error=on_error)
