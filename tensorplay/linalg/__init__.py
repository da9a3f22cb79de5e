"""Linear algebra on the last two axes, batched over the others.

A singular or indefinite matrix makes the run raise `LinAlgError`, unless the function is given
`on_error="nan"`.
"""

from numpy.linalg import LinAlgError

from tensorplay.arrays import cross, matmul, matrix_transpose, outer, tensordot, vecdot
from tensorplay.linalg.decompositions import cholesky, eigh, eigvalsh, qr, svd, svdvals
from tensorplay.linalg.norms import matrix_norm, norm, vector_norm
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

__all__ = [
    "LinAlgError", "cholesky", "cross", "det", "diagonal", "eigh", "eigvalsh", "expm", "inv",
    "lstsq", "matmul", "matrix_norm", "matrix_power", "matrix_rank", "matrix_transpose", "norm",
    "outer", "pinv", "qr", "slogdet", "solve", "solve_triangular", "svd", "svdvals", "tensordot",
    "trace", "vecdot", "vector_norm",
]  # fmt: skip
