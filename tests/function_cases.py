"""A few calls of every public array function, and the same function in NumPy or SciPy.

An array among a call's positional arguments, or in a list there, is fed. The floating ones are
differentiated, and lie away from kinks.
"""

import functools
import operator
import warnings
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special

import tensorplay as tp
from tensorplay.graph.nesting import flatten, unflatten

RNG = np.random.default_rng(0)


def normal(*shape):
    return np.asarray(RNG.normal(size=shape))


def between(low, high, *shape):
    return RNG.uniform(low, high, shape or (2, 3))


V, W, M, N, CUBE = normal(5), normal(5), normal(3, 4), normal(3, 4), normal(2, 3, 4)
TALL, WIDE, SQUARE = normal(2, 4, 3), normal(2, 3, 4), normal(2, 3, 3) + 3 * np.eye(3)
DEFINITE, COMPLEX = SQUARE @ SQUARE.mT, M + 1j * N
WHOLE, COUNTS, TRUTHS = RNG.integers(-9, 9, (3, 4)), RNG.integers(0, 5, (3, 4)), M > 0
KNOTS, ODD = np.array([-1.0, -0.2, 0.3, 1.5]), np.array([np.nan, np.inf, -0.0, 1, 1, -2])


class Call(NamedTuple):
    arguments: tuple
    options: dict
    # Makes of the result something that does not depend on an arbitrary choice of basis.
    settle: Callable = lambda xp, result: result
    is_smooth: bool = True

    def apply(self, function, xp, arrays):
        """The flat results of the call, with `arrays` in place of its own."""
        leaves, structure = flatten(self.arguments)
        remaining = iter(arrays)
        filled = [next(remaining) if isinstance(leaf, np.ndarray) else leaf for leaf in leaves]
        return flatten(self.settle(xp, function(*unflatten(structure, filled), **self.options)))[0]

    @property
    def arrays(self):
        return [leaf for leaf in flatten(self.arguments)[0] if isinstance(leaf, np.ndarray)]


def call(*arguments, **options):
    return Call(arguments, options)


def values_only(*arguments, **options):
    """A call at ties, NaN or infinities, where there is no derivative to check."""
    return Call(arguments, options, is_smooth=False)


def up_to_phase(xp, result):
    return [xp.real(part * xp.conj(part)) for part in result]


def with_projectors(xp, result):
    """A full factorisation, in which only the span of the further vectors is settled."""
    u, s, vh = result
    rank = 3
    spare_u, spare_v = u[..., rank:], vh[..., rank:, :]
    products = [spare_u @ xp.conj(spare_u).mT, xp.conj(spare_v).mT @ spare_v]
    return [*products, (u[..., :rank] * s[..., None, :]) @ vh[..., :rank, :]]


def each(names, *calls):
    return dict.fromkeys(names.split(), calls)


def special_values(names, *arguments):
    return {f"special.{name}": (values_only(*arguments),) for name in names.split()}


CASES = {
    **each(
        "abs negative positive sign square exp expm1 sin cos tan sinh cosh tanh atan asinh floor "
        "ceil trunc real imag conj angle identity nn.relu nn.sigmoid special.erf special.erfc "
        "special.softplus special.log_ndtr",
        call(M),
    ),
    **each(
        "sqrt log log1p log2 log10 reciprocal special.gammaln special.digamma",
        call(between(0.3, 4)),
    ),
    **each("asin acos atanh special.erfinv", call(between(-0.9, 0.9))),
    **each("acosh", call(between(1.2, 4))),
    **each("special.logit", call(between(0.1, 0.9))),
    **each("special.polygamma", call(0, between(0.3, 4)), call(2, between(0.3, 4))),
    # The derivatives of these take long to compile, and are checked in tests/special.
    **special_values(
        "gamma rgamma gammasgn erfcx ndtr exprel log_expit i0 i0e i1 i1e j0 j1", 3 * M
    ),
    **special_values("k0 k0e k1 k1e y0 y1 entr", 5 * abs(M)),
    **special_values("ndtri erfcinv", scipy.special.expit(M)),
    **special_values(
        "beta betaln xlog1py rel_entr kl_div gammainc gammaincc", 3 * abs(M), abs(N[0])
    ),
    **special_values("betainc betaincc", 3 * abs(M), abs(N[0]), scipy.special.expit(N)),
    **special_values("iv ive kv kve", M, 5 * abs(N[0])),
    **special_values("multigammaln", 2 + abs(M), 3),
    **each("pow special.xlogy", call(between(0.3, 3), normal(3) + 4)),
    **each(
        "add subtract multiply divide floor_divide remainder maximum minimum atan2 hypot copysign "
        "logaddexp nextafter equal not_equal less less_equal greater greater_equal",
        call(M, N[0]),
    ),
    **each("isnan isinf isfinite signbit", values_only(ODD)),
    **each("logical_and logical_or logical_xor", call(TRUTHS, COUNTS)),
    **each("logical_not bitwise_invert", call(COUNTS)),
    **each(
        "bitwise_and bitwise_or bitwise_xor bitwise_left_shift bitwise_right_shift",
        call(WHOLE, COUNTS),
    ),
    **each("round", call(M), call(M * 100, -1)),
    **each("clip", call(M, -0.5, N[0] + 2)),
    **each("where", call(TRUTHS, M, N[0])),
    **each("astype", values_only(M, "float32"), call(WHOLE, "float64")),
    **each("stop_gradient", values_only(M)),
    **each("add_n accumulate_n", call([M, N, M])),
    # Creation
    **each("zeros ones empty", call((2, 3)), call(4, dtype="int8")),
    **each("zeros_like ones_like empty_like", call(M), call(WHOLE, dtype="float32")),
    **each("full", call((2, 3), normal())),
    **each("full_like", call(M, 2.5)),
    **each("asarray from_dlpack", call(M)),
    **each("arange", call(5), call(1, 2, 0.25), call(9, -3, -4)),
    **each("linspace", call(normal(), normal(), 6), call(0, 1, 4, endpoint=False), call(V, 1, 1)),
    **each("eye", call(3), call(2, 4, k=1)),
    **each("meshgrid", call(V, W[:2]), call(V, W[:2], V[:3], indexing="ij")),
    **each("tril triu", call(CUBE), call(TRUTHS, k=-1)),
    **each("diag", call(V), call(V, -2), call(M, 1)),
    **each("diagonal trace", call(M), call(CUBE, -1, 2, 1), call(M, 7)),
    # Movement
    **each("reshape", call(CUBE, (4, -1))),
    **each("ravel transpose matrix_transpose", call(CUBE)),
    **each("expand_dims", call(M, (0, -1))),
    **each("squeeze", call(M[:1], 0)),
    **each("permute_dims", call(CUBE, (1, 2, 0))),
    **each("swapaxes moveaxis", call(CUBE, 0, -1)),
    **each("flip", call(CUBE), call(CUBE, axis=1)),
    **each("broadcast_to", call(V, (2, 5))),
    **each("broadcast_arrays", call(M[:, :1], V)),
    **each("concat stack", call([M, N]), call([M, N, M], axis=-1)),
    **each("hstack vstack", call([V, W]), call([M, N])),
    **each("unstack", call(M)),
    **each("split", call(M, 2, axis=1), call(V, [1, 3, 9])),
    **each("array_split", call(V, 3), call(M, [2], axis=1)),
    **each("tile", call(M, (2, 1, 3)), call(M, 2)),
    **each("repeat", call(M, 2), call(M, [2, 0, 1], axis=0)),
    **each("roll", call(M, 5), call(CUBE, (1, -6), axis=(0, 2))),
    **each("diff", call(M), call(M, n=2, axis=0, prepend=0.5, append=N[:1]), call(TRUTHS)),
    **each(
        "pad",
        call(M, 1),
        call(M, ((0, 2), (3, 1)), constant_values=(7, 8)),
        *(call(M, (2, 9), mode=mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
    ),
    # Indexing, sorting and searching
    **each("take", call(M, COUNTS - 2, axis=1), call(M, COUNTS)),
    **each("take_along_axis", call(M, COUNTS[:, :2] - 2, axis=1)),
    **each("segment_sum segment_mean", call(TALL[0], np.array([1, 0, 1, 1]), 2)),
    **each("sort argsort", call(CUBE), call(M, axis=0), values_only(ODD), call(COUNTS, axis=None)),
    **each("top_k", call(CUBE, 2), call(COUNTS, 3)),
    **each("searchsorted", call(KNOTS, M), values_only(np.sort(ODD), ODD, side="right")),
    **each(
        "isin",
        call(WHOLE, COUNTS),
        values_only(ODD, ODD[:4], invert=True),
        call(V, V[:0]),
        values_only(ODD, np.tile(ODD[:4], 5)),
    ),
    **each(
        "interp", call(M, KNOTS, N[0]), call(M, KNOTS, N[0], 7, 8), call(V, KNOTS, N[0], period=2.1)
    ),
    **each("polyval", call(V, M), call(normal(40), between(-0.9, 0.9))),
    # Reductions
    **each(
        "sum prod max min mean var std logsumexp any all count_nonzero",
        call(CUBE),
        call(CUBE, axis=(0, 2), keepdims=True),
    ),
    **each("argmax argmin", call(CUBE), call(COUNTS, axis=0), values_only(ODD)),
    **each("cumsum cumprod", call(M), call(M, axis=0)),
    **each("cumulative_sum cumulative_prod", call(V), call(M, axis=1, include_initial=True)),
    **each("nn.softmax nn.log_softmax", call(CUBE, axis=-1), call(CUBE, axis=1)),
    **each("nn.cross_entropy", call(M, np.array([3, 0, 1]))),
    # Products
    **each("matmul dot", call(CUBE, TALL), call(V, W), call(N[0], TALL), call(CUBE, M[0])),
    **each("inner", call(CUBE, M)),
    **each("outer", call(V, M[0])),
    **each("vecdot", call(CUBE, M), call(M, N, axis=-2)),
    **each("tensordot", call(CUBE, M), call(CUBE, TALL, axes=([0, 2], [0, 1])), call(V, W, axes=0)),
    **each("cross", call(TALL, V[:3]), call(M, N, axis=-2)),
    **each(
        "einsum",
        call("ij,kj", M, N),
        call("...ij,...jk,k->...i", CUBE, TALL, V[:3]),
        call("bii->b", SQUARE),
        call("bii,ij->jib", SQUARE, M),
        call("ij,ij->i", M[:, :1], N),
        call("i,j,->ji", V, M[0], normal()),
        call(M, [0, 1], N, [2, 1], [2, 0]),
    ),
    # Linear algebra
    **each("linalg.inv linalg.det linalg.slogdet", call(SQUARE)),
    **each("linalg.expm", call(SQUARE / 3)),
    **each("linalg.solve", call(SQUARE, M), call(SQUARE, V[:3])),
    **each(
        "linalg.solve_triangular",
        call(SQUARE[0], M),
        call(SQUARE[0], V[:3], lower=True, trans="C", unit_diagonal=True),
    ),
    **each("linalg.cholesky", call(DEFINITE), call(DEFINITE, upper=True)),
    **each("linalg.eigh", Call((DEFINITE,), {}, up_to_phase)),
    **each("linalg.eigvalsh", call(DEFINITE)),
    **each("linalg.qr", call(TALL), call(WIDE), Call((TALL,), {"mode": "complete"}, up_to_phase)),
    **each(
        "linalg.svd",
        *(Call((x,), {"full_matrices": False}, up_to_phase) for x in (TALL, WIDE, SQUARE)),
        *(Call((x,), {}, with_projectors) for x in (normal(5, 3), normal(2, 3, 5))),
    ),
    **each("linalg.eig linalg.eigvals", call(SQUARE - 2 * SQUARE.mT)),
    **each("linalg.sqrtm", call(SQUARE), call(DEFINITE, hermitian=True)),
    **each("linalg.polar", call(SQUARE[0]), call(M, "left")),
    **each("linalg.lu_factor", call(SQUARE[0, ::-1])),
    **each(
        "linalg.lu_solve",
        *(call((SQUARE[0], np.int32([2, 2, 2])), b, n) for n, b in enumerate([V[:3], M, M])),
    ),
    **each(
        "linalg.cho_factor",
        Call((DEFINITE[0],), {}, lambda xp, result: xp.triu(result[0])),
        Call((DEFINITE[0], True), {}, lambda xp, result: xp.tril(result[0])),
    ),
    **each("linalg.cho_solve", call((SQUARE[0], False), M), call((SQUARE[0], True), V[:3])),
    **each("linalg.solve_banded", call((1, 1), M, V[:4]), call((2, 1), M.T, N)),
    **each("linalg.solve_tridiagonal", call(V[1:], W, V[:4], V)),
    **each("linalg.block_diag", call(M, V, V[0, ...], WHOLE), call(M)),
    **each("linalg.multi_dot", call([M, N.T, M]), call([V[:3], M, N.T, M, W[:4]]), call([V, W])),
    **each("linalg.svdvals linalg.pinv", call(TALL), call(WIDE)),
    **each("linalg.matrix_rank", call(TALL), values_only(np.outer(V, W))),
    **each("linalg.lstsq", call(TALL[0], M[0]), call(TALL[0], TALL[1])),
    **each("linalg.matrix_power", *(call(SQUARE / 3, n) for n in (0, 1, 5, -2))),
    **each("linalg.diagonal linalg.trace", call(CUBE), call(CUBE, offset=1)),
    **each(
        "linalg.vector_norm",
        call(CUBE),
        *(call(M, axis=1, ord=order, keepdims=True) for order in (0, 1, 3, -1.5, np.inf, -np.inf)),
    ),
    **each(
        "linalg.matrix_norm",
        *(call(CUBE, ord=order) for order in ("fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)),
    ),
    **each("linalg.norm", call(CUBE), call(V, 1), call(CUBE, 1, (2, 0), True)),
    # Fourier transforms
    **each(
        "fft.fft fft.ifft fft.irfft fft.hfft",
        call(COMPLEX),
        call(M, n=5, axis=0, norm="ortho"),
        call(COMPLEX, n=3, norm="forward"),
    ),
    **each("fft.rfft fft.ihfft", call(M), call(M, n=5, axis=0, norm="ortho")),
    **each(
        "fft.fftn fft.ifftn fft.rfftn fft.irfftn", call(CUBE), call(CUBE, s=(5, 3), axes=(2, 0))
    ),
    **each("fft.fft2 fft.ifft2 fft.rfft2 fft.irfft2", call(CUBE)),
    **each("fft.fftshift fft.ifftshift", call(CUBE), call(M, axes=0)),
    **each("fft.fftfreq fft.rfftfreq", call(5), call(4, d=0.5)),
}


def ours(name):
    return functools.reduce(getattr, name.split("."), tp)


def oracles(xp, special, linalg):
    """The functions that NumPy, or a library like it, has under another name or not at all."""

    def one_hot(ids, count):
        return xp.asarray(ids[..., None] == xp.arange(count), "float64")

    def top_k(x, k):
        indices = xp.argsort(-x, stable=True)[..., :k]
        return xp.take_along_axis(x, indices, -1), indices

    def lstsq(a, b):
        solution, residuals, rank, values = xp.linalg.lstsq(a, b)
        return solution, residuals, xp.astype(xp.asarray(rank), "int64"), values

    def eig(a):
        return [xp.astype(part, xp.result_type(a, 1j)) for part in xp.linalg.eig(a)]

    def sqrtm(a, hermitian=False):
        return xp.stack([linalg.sqrtm(x) for x in ((a + xp.conj(a).mT) / 2 if hermitian else a)])

    def solve_banded(counts, bands, b):
        side, offsets = bands.shape[1], range(counts[1], -counts[0] - 1, -1)
        pairs = zip(offsets, bands, strict=True)
        return xp.linalg.solve(sum(xp.eye(side, k=k, dtype=bool) * row for k, row in pairs), b)

    def solve_tridiagonal(below, main, above, b):
        return xp.linalg.solve(xp.diag(below, -1) + xp.diag(main) + xp.diag(above, 1), b)

    in_scipy = ["block_diag", "cho_factor", "cho_solve", "lu_factor", "lu_solve", "polar"]
    return {
        **{f"linalg.{name}": getattr(linalg, name) for name in in_scipy},
        "linalg.eig": eig,
        "linalg.eigvals": lambda a: eig(a)[0],
        "linalg.sqrtm": sqrtm,
        "linalg.solve_banded": solve_banded,
        "linalg.solve_tridiagonal": solve_tridiagonal,
        "identity": lambda x: x,
        "stop_gradient": lambda x: x,
        "add_n": lambda terms: functools.reduce(operator.add, terms),
        "accumulate_n": lambda terms: functools.reduce(operator.add, terms),
        "empty": xp.zeros,
        "empty_like": xp.zeros_like,
        "from_dlpack": xp.asarray,
        "argsort": functools.partial(xp.argsort, stable=True),
        "repeat": lambda x, counts, axis=None: xp.repeat(x, np.array(counts), axis),
        "top_k": top_k,
        "segment_sum": lambda x, ids, count: one_hot(ids, count).T @ x,
        "segment_mean": lambda x, ids, n: (one_hot(ids, n) / one_hot(ids, n).sum(0)).T @ x,
        "logsumexp": special.logsumexp,
        "nn.relu": lambda x: xp.maximum(x, 0),
        "nn.sigmoid": special.expit,
        "nn.softmax": special.softmax,
        "nn.log_softmax": special.log_softmax,
        "nn.cross_entropy": lambda x, y: (
            -(special.log_softmax(x, axis=-1) * one_hot(y, 4)).sum(-1).mean()
        ),
        "special.softplus": lambda x: xp.logaddexp(x, 0),
        "linalg.lstsq": lstsq,
        "linalg.expm": linalg.expm,
        "linalg.solve_triangular": linalg.solve_triangular,
    }


def theirs(name, xp=np, special=scipy.special, linalg=scipy.linalg):
    known = oracles(xp, special, linalg)
    if name.startswith("special.") and name not in known:
        return getattr(special, name.removeprefix("special."))
    return known.get(name) or functools.reduce(getattr, name.split("."), xp)


def to_complex(array):
    """Complex values that are Hermitian where the real ones are symmetric."""
    if array.dtype.kind != "f" or not np.isfinite(array).all():
        return array
    twist = np.sin(np.arange(array.size) + 1.0).reshape(array.shape) / 4
    if array.ndim > 1 and np.array_equal(array, array.mT):
        twist = twist - twist.mT
    return np.asarray(array + 1j * twist)


def to_single(array):
    return array.astype({"f": "float32", "c": "complex64"}.get(array.dtype.kind, array.dtype))


def accepted(name, convert):
    """(call, its converted arrays, NumPy's results) for each call that NumPy accepts."""
    for case in CASES[name]:
        arrays = list(map(convert, case.arrays))
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
                expected = list(map(np.asarray, case.apply(theirs(name), np, arrays)))
        except (TypeError, np.exceptions.ComplexWarning):
            assert convert is to_complex
        else:
            yield case, arrays, expected


def build(name, feeds, convert=np.asarray):
    """(outputs, inputs, NumPy's results, the call) for each call that NumPy accepts."""
    built = []
    for case, arrays, expected in accepted(name, convert):
        inputs = list(map(feeds, arrays))
        built.append((case.apply(ours(name), tp, inputs), inputs, expected, case))
    return built
