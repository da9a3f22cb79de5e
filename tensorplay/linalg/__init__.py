"""Linear algebra on the last two axes, batched over the others.

A singular or indefinite matrix makes the run raise `LinAlgError`, unless the function is given
`on_error="nan"`.
"""

from numpy.linalg import LinAlgError

from tensorplay.arrays import cross, matmul, matrix_transpose, outer, tensordot, vecdot
from tensorplay.linalg.assembly import block_diag, multi_dot
from tensorplay.linalg.banded import solve_banded, solve_tridiagonal
from tensorplay.linalg.decompositions import cholesky, eigh, eigvalsh, qr, svd, svdvals
from tensorplay.linalg.factored import cho_factor, cho_solve, lu_factor, lu_solve
from tensorplay.linalg.norms import cond, matrix_norm, norm, vector_norm
from tensorplay.linalg.spectral import eig, eigvals, polar, sqrtm
from tensorplay.linalg.systems import (
    det,
    diagonal,
    expm,
    inv,
    lstsq,
    matrix_power,
    matrix_rank,
    pinv,
    slogdet,
    solve,
    solve_triangular,
    trace,
)
from tensorplay.linalg.tensors import tensorinv, tensorsolve

__all__ = [
    "LinAlgError", "block_diag", "cho_factor", "cho_solve", "cholesky", "cond", "cross", "det",
    "diagonal", "eig", "eigh", "eigvals", "eigvalsh", "expm", "inv", "lstsq", "lu_factor",
    "lu_solve", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose",
    "multi_dot", "norm", "outer", "pinv", "polar", "qr", "slogdet", "solve", "solve_banded",
    "solve_triangular", "solve_tridiagonal", "sqrtm", "svd", "svdvals", "tensordot", "tensorinv",
    "tensorsolve", "trace", "vecdot", "vector_norm",
]  # fmt: skip
