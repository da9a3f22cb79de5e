"""The steps that reach the compiler's library: sorts, attention, factorisations and transforms.

The library chooses its algorithms by size, and the pool's items seldom have the sizes that most of
them need. So these steps often make new operands, with sizes on both sides of each threshold.
"""

import math

import numpy as np
import scipy.sparse

import tensorplay as tp
from fuzzing.pool import COMPLEX, FLOATS, LARGEST
from fuzzing.steps import floating, named, real, step
from tensorplay import linalg

_SIDES = [1, 2, 2, 3, 3, 4, 7, 16, 17, 21, 27, 33, 37, 66]
_BATCHES = [(), (), (), (1,), (2,), (3, 2), (37,)]


def _bounded(x):
    """Values of at most 1 in each part, and NaN where x is not finite."""
    x = floating(x)
    return tp.sin(x.real) + 1j * tp.sin(x.imag) if x.dtype.kind == "c" else tp.sin(x)


@step(1)
def sorting(pool, x):
    axis, count, side = pool.axis(x), pool.between(1, 3), pool.name_among("left right")
    table = pool.leaf(pool.shape(1), x.dtype)
    function = pool.choose(
        [
            lambda a, _: tp.sort(a, axis=axis),
            lambda a, _: tp.argsort(a, axis=axis, descending=side == "left"),
            lambda a, _: tp.top_k(a, count),
            lambda a, known: tp.searchsorted(tp.sort(known), a, side=side),
            tp.isin,
            # Only long lines are selected from with heaps, or sorted by radix.
            lambda a, _: tp.top_k(tp.tile(tp.ravel(a), 90), count, largest=side == "left"),
            lambda a, _: tp.partition(tp.resize(a, (2, 171)), count * 9)[:, count * 9],
            lambda a, _: tp.top_k(tp.resize(a, (66_000,)), count),
            lambda a, _: tp.flatnonzero(tp.resize(a, (33_000,)), size=999, fill_value=-1),
            lambda a, _: tp.argsort(tp.resize(a, (66_000,)))[::85],
            lambda a, _: tp.flatnonzero(a, size=count * 4, fill_value=-1),
            lambda a, _: tp.argsort(tp.tile(tp.ravel(a), 170))[::85],
        ]
    )
    pool.apply(function, x, table)


@step(1)
def attention(pool, x):
    if x.ndim < 2 or max(x.shape[-2:]) > 300 or pool.chance(0.5):
        shape = (pool.size([2, 9, 33, 70, 200]), pool.size([1, 3, 16, 21]))
        x = pool.leaf((*pool.choose(_BATCHES[:-1]), *shape), pool.choose(FLOATS))
    *batch, queries, features = x.shape
    batch = [size if pool.chance(0.7) else 1 for size in batch]
    keys, width = pool.size([1, 3, 9, 47, 48, 53, 101]), pool.size([1, 5, 16, 19])
    if math.prod([*x.shape[:-2], keys, queries + features + width]) > 2 * LARGEST:
        return
    operands = [pool.leaf((*batch, keys, size), x.dtype) for size in (features, width)]
    masks = [pool.partner((*batch, queries, keys), pool.name_among("bool float32"))]
    is_causal, is_differentiated = pool.chance(0.5), pool.chance(0.3)

    def attended(*inputs):
        """Whether an infinity gives a NaN depends on the order of the sums, so all are bounded."""
        bounded = [
            a if a.dtype == bool else tp.where(tp.isfinite(a), tp.sin(real(a)), 0) for a in inputs
        ]
        y = tp.nn.scaled_dot_product_attention(*bounded, is_causal=is_causal)
        return tp.gradients(tp.sin(y), bounded[:3], unconnected="zero") if is_differentiated else y

    pool.apply(attended, x, *operands, *masks[: pool.between(0, 1)])


def _right_side(pool, x, sides=_SIDES):
    """A stack of matrices: `x` or a new one. Its number of rows is the side of a system."""
    if x.ndim >= 2 and max(x.shape[-2:]) <= 17 and pool.chance(0.3):
        return x
    side = pool.size(sides)
    batch = pool.choose(_BATCHES if side < 8 else _BATCHES[:-2])
    columns = pool.choose([side, side, 1, 3, 19])
    return pool.leaf((*batch, side, columns), pool.choose([*FLOATS * 2, *COMPLEX]))


def _identity(b):
    return tp.eye(tp.shape(b)[-2], dtype=b.dtype)


@step(2)
def definite_matrices(pool, x):
    is_lower, trans = pool.chance(0.5), pool.between(0, 2)

    def hermitian_exponential(a, _):
        """Unlike the eigenvectors themselves, it does not depend on their signs."""
        values, vectors = linalg.eigh(a)
        return vectors * tp.exp(-values)[..., None, :] @ tp.conj(vectors).mT

    # Each gets a Hermitian matrix that is positive definite, and a right side.
    functions = [
        *[lambda a, _: linalg.cholesky(a, upper=not is_lower)] * 2,
        *[lambda a, b: linalg.solve_triangular(a, b, trans, is_lower)] * 2,
        lambda a, b: linalg.solve_triangular(a / 4, b, trans, is_lower, unit_diagonal=True),
        lambda a, b: linalg.cho_solve((linalg.cholesky(a), True), b),
        lambda a, _: linalg.eigvalsh(a),
        hermitian_exponential,
    ]
    function = pool.choose(functions)

    def of_definite(b):
        b = _bounded(b)
        return function(b @ tp.conj(b).mT / 32 + _identity(b), b)

    pool.apply(of_definite, _right_side(pool, x))


@step(3)
def general_matrices(pool, x):
    trans, exchanges_rows = pool.between(0, 2), pool.chance(0.5)

    def of_matrix(name):
        return lambda a, _: named(f"linalg.{name}")(a)

    # Each gets a well-conditioned matrix, and a right side.
    functions = [
        *map(of_matrix, ["inv", "inv", "det", "det", "slogdet", "qr", "svdvals", "pinv"]),
        *[linalg.solve] * 2,
        # A batch of matrices that repeat, which a routine of BLAS cannot step through.
        lambda a, b: linalg.solve(tp.stack([a, a.mT])[:, None], tp.stack([b, 2 * b])),
        *[lambda a, _: tp.gradients(real(linalg.det(a)), [a])] * 2,
        *[lambda a, b: linalg.lu_solve(linalg.lu_factor(a), b, trans)] * 2,
        lambda a, _: linalg.qr(tp.concat([a, a * a], axis=-2)),
    ]
    function = pool.choose(functions)

    def of_general(b):
        a = _near_identity(b := _bounded(b))
        return function(tp.roll(a, 1, axis=-2) if exchanges_rows else a, b)

    pool.apply(of_general, _right_side(pool, x))


def _near_identity(b):
    size = tp.asarray(math.prod(tp.shape(b)[-2:])).astype(b.dtype)
    return b @ tp.cos(b).mT / (4 * size + 1) + _identity(b)


@step(1)
def matrix_functions(pool, x):
    functions = [
        lambda a: tp.sum(tp.real(tp.exp(linalg.eigvals(a))), axis=-1),
        linalg.expm,
        linalg.sqrtm,
        lambda a: linalg.sqrtm(a, hermitian=True),
        lambda a: linalg.polar(a).U,
    ]
    function = pool.choose(functions)
    pool.apply(lambda b: function(_near_identity(_bounded(b))), _right_side(pool, x, _SIDES[:9]))


@step(1)
def banded_systems(pool, x):
    b, (lower, upper) = _right_side(pool, x), pool.choose([(0, 0), (1, 1), (2, 1), (0, 3), (4, 3)])
    bands = pool.leaf((*b.shape[:-2], lower + upper + 1, b.shape[-2]), b.dtype)
    is_main = (np.arange(lower + upper + 1) == upper)[:, None]
    # Every other row is made small, so that the one below it becomes the pivot.
    scale = pool.choose([1, 64])

    def solved(bands, b):
        offsets = np.arange(-upper, lower + 1)[:, None]
        is_even_row = (tp.arange(tp.shape(bands)[-1]) + offsets) % 2 == 0
        dominant = tp.where(is_main, 12 + _bounded(bands), _bounded(bands))
        scaled = tp.where(is_even_row, dominant / scale, dominant)
        return linalg.solve_banded((lower, upper), scaled, _bounded(b))

    pool.apply(solved, bands, b)


@step(1)
def sparse(pool, x):
    if x.ndim and x.shape[-1] <= 70 and pool.chance(0.5):
        rows = columns = x.shape[-1]
        density = 0.2
    else:  # Rows for several tasks; more entries than the cache holds; and rows that are long sums.
        rows, columns, density = pool.choose([(150, 150, 0.05), (67, 263, 1), (4200, 2, 1)])
        x = pool.leaf((*pool.choose([(), (), (2,), (19,)]), rows), pool.choose(FLOATS + COMPLEX))
    diagonal = np.eye(rows, columns, dtype=bool)
    is_stored = (pool.rng.random(diagonal.shape) < density) | diagonal
    pattern, transposed = (scipy.sparse.csr_array(each) for each in (is_stored, is_stored.T))
    functions = [
        lambda a, v: a @ tp.sparse.matrix(pattern, v),
        lambda a, v: (tp.sparse.matrix(transposed, v) @ a[..., None])[..., 0],
        lambda a, v: tp.sparse.solve(
            tp.sparse.matrix(pattern, tp.sin(real(v)) / 128 + diagonal[is_stored]),
            tp.sin(real(a))[..., None],
        ),
    ]
    function = pool.choose(functions[: 2 + (rows == columns)])
    # The matrix has one size in every run.
    if not {rows, pattern.nnz} & pool.resized.keys() and isinstance(x.tensor.shape[-1], int):
        pool.apply(function, x, pool.leaf((pattern.nnz,), x.dtype))


@step(1)
def fourier(pool, x):
    name, axis = pool.name_among("fft ifft rfft irfft"), pool.axis(x)
    # With a prime factor that is a loop, one that has no butterfly, and several passes.
    points = pool.choose([None, None, None, None, 24, 38, 131, 140, 1024, 17_280])

    def transformed(a):
        """Which of a signal's results an infinity or a NaN spoils depends on the algorithm."""
        is_finite = tp.all(tp.isfinite(a), axis=axis, keepdims=True)
        return tp.where(is_finite, named(f"fft.{name}")(a, points, axis=axis), 0)

    pool.apply(transformed, x)
