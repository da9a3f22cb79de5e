"""How the sweep calls each function. Large and batched cases have about a million float32s."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.linalg
import scipy.special
import torch

SHAPES = {"small": (8, 8), "large": (1024, 1024), "batched": (16384, 8, 8)}
# Factorisations are cubic, so theirs are smaller.
MATRIX_SHAPES = {"small": (4, 4), "large": (300, 300), "batched": (4096, 5, 5)}

_NOT_COMPUTING = """
    batch_jacobian checkpoint custom_gradient default_graph device devices gradients hessian
    hessian_diagonal hvp jacobian jvp name_scope value_and_grad vmap cond scan while_loop group
    asarray constant from_dlpack placeholder shape broadcast_shapes can_cast finfo iinfo isdtype
    result_type iscomplexobj isrealobj ndim size vectorize
    empty empty_like fori_loop grad jit switch debug_print reset_default_graph
"""
# Transforms, and functions of types, shapes and graphs.
NOT_COMPUTING = set(_NOT_COMPUTING.split())


class Case(NamedTuple):
    # From a random generator and the name of a size, to the arguments.
    arrays: Callable
    # From a library's function and the arguments, to the results.
    call: Callable
    # By library, the functions that have another name or signature there.
    peers: dict


CASES = {}


def add(names, arrays, call=lambda function, *xs: function(*xs), **peers):
    CASES.update(dict.fromkeys(names.split(), Case(arrays, call, peers)))


def uniform(count=1, low=0.1, high=0.9, dtype="float32", shapes=SHAPES):
    def arrays(rng, size):
        drawn = [rng.uniform(low, high, shapes[size]) for _ in range(count)]
        return [(x + 1j * x[::-1] if dtype == "complex64" else x).astype(dtype) for x in drawn]

    return arrays


def flat(arrays):
    return lambda rng, size: [x.ravel() for x in arrays(rng, size)]


def definite(count=1):
    def arrays(rng, size):
        root, *others = uniform(count, -1, 1, "float64", MATRIX_SHAPES)(rng, size)
        return [root @ root.mT / root.shape[-1] + np.eye(root.shape[-1]), *others]

    return arrays


def with_indices(shape_of):
    def arrays(rng, size):
        (x,) = uniform()(rng, size)
        return x, rng.integers(0, x.shape[-2], shape_of(x))

    return arrays


def general(rng, size):
    """Not symmetric, and with eigenvalues whose real parts are positive."""
    a, noise = definite(2)(rng, size)
    return [a + noise / noise.shape[-1]]


def factored(factorise):
    def arrays(rng, size):
        a, b = definite(2)(rng, size)
        return [*(part.numpy() for part in factorise(torch.from_numpy(a))), b]

    return arrays


def from_zero(a):
    factors, pivots = torch.linalg.lu_factor(a)
    return factors.contiguous(), pivots - 1


def banded(count):
    def arrays(rng, size):
        *batch, side = {"small": (8,), "large": (100_000,), "batched": (1024, 64)}[size]
        bands = rng.uniform(-1, 1, (*batch, count, side))
        bands[..., count // 2, :] += count
        return bands, rng.uniform(-1, 1, (*batch, side, 1))

    return arrays


def three_diagonals(rng, size):
    bands, b = banded(3)(rng, size)
    return bands[..., 2, :-1].copy(), bands[..., 1, :].copy(), bands[..., 0, 1:].copy(), b


def solve_tridiagonal(below, main, above, b):
    bands = np.zeros((*main.shape[:-1], 3, main.shape[-1]))
    bands[..., 0, 1:], bands[..., 1, :], bands[..., 2, :-1] = above, main, below
    return scipy.linalg.solve_banded((1, 1), bands, b)


def chain(rng, size):
    side = {"small": 8, "large": 1024, "batched": 128}[size]
    return [rng.uniform(size=shape) for shape in [(side, side), (side, side), (side, 8)]]


def with_table(rng, size):
    return (*uniform()(rng, size), np.linspace(0, 1, 1000 if size == "large" else 10, dtype="f4"))


def segments(rng, size):
    (x,) = uniform()(rng, size)
    return x, rng.integers(0, 4, len(x))


def segment_sum(x, ids, count):
    return torch.zeros(count, *x.shape[1:]).index_add_(0, ids, x)


def with_arguments(*positional, **keywords):
    return lambda function, *xs: function(*xs, *positional, **keywords)


def as_a_list(*positional, **keywords):
    return lambda function, *xs: function(list(xs), *positional, **keywords)


def count_of(x):
    return int(np.prod(x.shape))


one, two, complexes = uniform(), uniform(2), uniform(dtype="complex64")
booleans, along_rows = uniform(2, 0, 2, "int8"), with_arguments(axis=-1)

add("abs acos asin asinh atan atanh ceil cos cosh exp expm1 floor isfinite isinf isnan log", one)
add("log1p log2 log10 negative positive reciprocal round sign signbit sin sinh sqrt square", one)
add("tan tanh trunc ravel squeeze ones_like tril triu", one)
add("identity stop_gradient", one, numpy=np.copy)
add("acosh", uniform(1, 1, 9))
add("add atan2 copysign divide floor_divide hypot logaddexp maximum minimum multiply pow", two)
add("nextafter remainder subtract equal not_equal greater greater_equal less less_equal", two)
add("bitwise_and bitwise_or bitwise_xor bitwise_left_shift", uniform(2, 0, 20, "int32"))
add("bitwise_right_shift", uniform(2, 0, 20, "int32"))
add("bitwise_invert", uniform(1, 0, 20, "int32"))
add("logical_and logical_or logical_xor", booleans)
add("logical_not", uniform(1, 0, 2, "int8"))
add("angle conj real imag", complexes)
add("astype", one, with_arguments("float64"))
add("clip", one, with_arguments(0.3, 0.6))
add("where", two, lambda where, a, b: where(a > b, a, b))
add("add_n accumulate_n", uniform(4), as_a_list(), numpy=sum, torch=sum)

add("special.digamma special.erf special.erfc special.erfinv special.expit special.gammaln", one)
add("special.log_ndtr special.logit", one)
add("special.softplus", one, torch=torch.nn.functional.softplus)
add("special.gamma special.rgamma special.gammasgn special.erfcx special.erfcinv", one)
add("special.ndtr special.ndtri special.entr special.exprel special.log_expit", one)
add("special.i0 special.i0e special.i1 special.i1e", uniform(1, 0.1, 16))
for name, theirs in {
    **{name: f"bessel_{name}" for name in ("j0", "j1", "y0", "y1")},
    **{name: f"modified_bessel_{name}" for name in ("k0", "k1")},
    **{f"{name}e": f"scaled_modified_bessel_{name}" for name in ("k0", "k1")},
}.items():
    add(f"special.{name}", uniform(1, 0.1, 16), torch=getattr(torch.special, theirs))
add("special.xlogy special.xlog1py special.rel_entr special.kl_div", two)
add("special.beta special.betaln special.gammainc special.gammaincc", uniform(2, 0.1, 16))
add("special.iv special.ive special.kv special.kve", uniform(2, 0.1, 16))
add("special.betainc special.betaincc", uniform(3), lambda f, a, b, x: f(16 * a, 16 * b, x))
add("special.multigammaln", uniform(1, 2, 9), lambda multigammaln, a: multigammaln(a, 3))
add("special.polygamma", one, lambda polygamma, x: polygamma(1, x))

add("sum prod mean std var max min argmax argmin all any count_nonzero diff", one, along_rows)
add("cumsum cumprod cumulative_sum cumulative_prod flip linalg.vector_norm", one, along_rows)
add("logsumexp", one, along_rows, scipy=scipy.special.logsumexp)
add("sort argsort", one, with_arguments(axis=-1, stable=True))
add("top_k", one, with_arguments(5), torch=torch.topk)
add("isin", with_table)
add("searchsorted", with_table, lambda searchsorted, x, table: searchsorted(table, x))
add("interp", with_table, lambda interp, x, table: interp(x, table, table))
add("polyval", with_table, lambda polyval, x, table: polyval(table[:6], x))
add("segment_sum", segments, with_arguments(4), torch=segment_sum)
add(
    "segment_mean",
    segments,
    with_arguments(4),
    torch=lambda x, i, n: (
        segment_sum(x, i, n) / i.bincount(minlength=n).view(-1, *[1] * (x.ndim - 1))
    ),
)
add("take", with_indices(lambda x: x.shape[-2]), with_arguments(axis=-2))
add("take_along_axis", with_indices(lambda x: x.shape), along_rows)

add("concat stack", two, as_a_list(axis=-1))
add("hstack vstack", two, as_a_list())
add("split array_split", one, with_arguments(2, axis=-1), torch=torch.tensor_split)
add("unstack", one, lambda unstack, x: unstack(x.reshape(4, -1)))
add("broadcast_arrays", two, lambda broadcast, a, b: broadcast(a, b[0]))
add("broadcast_to", one, lambda broadcast, x: broadcast(x[0], x.shape))
add(
    "meshgrid", one, lambda meshgrid, x: meshgrid(x[..., 0].reshape(-1)[:1024], x.reshape(-1)[:512])
)
add("pad", one, with_arguments(1))
add("repeat", one, with_arguments(2, axis=-1))
add("roll", one, with_arguments(3, -1))
add("tile", one, with_arguments((1, 2)))
add("expand_dims", one, with_arguments(axis=0))
add("reshape", one, with_arguments((4, -1)))
add("matrix_transpose transpose", one)
add("moveaxis swapaxes", one, with_arguments(0, -1))
add("permute_dims", one, lambda permute, x: permute(x, tuple(range(x.ndim))[::-1]))
add("diagonal trace linalg.diagonal linalg.trace", one)
add("diag", one, lambda diag, x: diag(x.reshape(-1)[: x.shape[-1]]))

add("arange", one, lambda arange, x: arange(count_of(x)))
add("linspace", one, lambda linspace, x: linspace(0, 1, count_of(x), dtype="float64"))
add("eye", one, lambda eye, x: eye(x.shape[-1], dtype="float64"))
add("ones", one, lambda ones, x: ones(x.shape, dtype="float32"))
add("full", one, lambda full, x: full(x.shape, 2, dtype="float32"))
add("full_like", one, with_arguments(2))
add("fft.fftfreq fft.rfftfreq", one, lambda frequencies, x: frequencies(count_of(x)))

add("matmul vecdot", two)
add("einsum", two, lambda einsum, a, b: einsum("...ij,...kj->...ik", a, b))
add("dot inner", two, lambda product, a, b: product(a, b.reshape(-1, b.shape[-1])[: b.shape[-1]]))
add("tensordot", two, lambda tensordot, a, b: tensordot(a, b, ([0], [0])))
add("outer", flat(two), lambda outer, a, b: outer(a[:1024], b[:1024]))
add(
    "cross", flat(two), lambda cross, *xs: cross(*(x[: len(x) // 3 * 3].reshape(-1, 3) for x in xs))
)

add("linalg.cholesky linalg.det linalg.slogdet linalg.inv linalg.eigh linalg.eigvalsh", definite())
add("linalg.qr linalg.svd linalg.svdvals linalg.pinv linalg.matrix_rank", definite())
add("linalg.expm", definite(), torch=torch.linalg.matrix_exp)
add("linalg.norm linalg.matrix_norm", one)
add("linalg.matrix_power", definite(), with_arguments(5))
add("linalg.solve", definite(2))
# PyTorch's default driver is several times quicker, but finds no singular values.
add("linalg.lstsq", definite(2), torch=lambda a, b: torch.linalg.lstsq(a, b, driver="gelsd"))
add(
    "linalg.solve_triangular",
    definite(2),
    torch=lambda a, b: torch.linalg.solve_triangular(a, b, upper=True),
)
add("linalg.eig linalg.eigvals linalg.sqrtm linalg.polar linalg.lu_factor", general)
add("linalg.cho_factor", definite(), lambda factorise, a: factorise(a)[0])
add(
    "linalg.cho_solve",
    factored(lambda a: [torch.linalg.cholesky(a).contiguous()]),
    lambda solve, factor, b: solve((factor, True), b),
    torch=lambda pair, b: torch.cholesky_solve(b, pair[0]),
)
add(
    "linalg.lu_solve",
    factored(from_zero),
    lambda solve, factors, pivots, b: solve((factors, pivots), b),
    torch=lambda pair, b: torch.linalg.lu_solve(pair[0], pair[1] + 1, b),
)
add("linalg.solve_banded", banded(5), lambda solve, bands, b: solve((2, 2), bands, b))
add("linalg.solve_tridiagonal", three_diagonals, scipy=solve_tridiagonal)
add("linalg.block_diag", two)
add("linalg.multi_dot", chain, as_a_list())

add("fft.fft fft.ifft fft.fft2 fft.ifft2 fft.fftn fft.ifftn", complexes)
add("fft.rfft fft.rfft2 fft.rfftn fft.ihfft fft.fftshift fft.ifftshift", one)
add(
    "fft.irfft fft.irfft2 fft.irfftn fft.hfft",
    lambda rng, size: [x[..., : x.shape[-1] // 2 + 1].copy() for x in complexes(rng, size)],
)


# NumPy's further functions. Where ours needs `size=` or `inplace=`, the peer is called without.


def without_size(name):
    return lambda *xs, size, **options: getattr(np, name)(*xs, **options)


def on_a_copy(name):
    def updated(x, *arguments, inplace):
        x = x.copy()
        getattr(np, name)(x, *arguments)
        return x

    return updated


def with_gaps(rng, size):
    return [np.where(x < 0.2, np.nan, x) for x in one(rng, size)]


def with_taps(rng, size):
    return [*flat(one)(rng, size), rng.random(100 if size == "large" else 5, "float32")]


def rows_of(x):
    return x.reshape(-1, x.shape[-1])


def side_of(x):
    return int(count_of(x) ** 0.5)


def leading(count):
    return lambda function, *xs: function(*(x[:count] for x in xs))


integers = uniform(2, 0, 1000, "int64")

add("cbrt exp2 fabs rint deg2rad degrees sinc i0 modf frexp spacing copy isposinf isneginf", one)
add("logaddexp2 float_power heaviside fmax fmin fmod divmod isclose allclose", two)
add("array_equal array_equiv", lambda rng, size: one(rng, size) * 2)
add("ldexp", lambda rng, size: [*one(rng, size), uniform(1, -9, 9, "int32")(rng, size)[0]])
add("isreal iscomplex", complexes)
add("gcd lcm", integers)
add("bitwise_count", uniform(1, 0, 1e9, "int32"))
add("packbits", uniform(1, 0, 2, "uint8"))
add("unpackbits", uniform(1, 0, 256, "uint8"))

add("nan_to_num", with_gaps)
add("nansum nanprod nanmean nanvar nanstd nanmax nanmin nanmedian", with_gaps, along_rows)
add("nancumsum nancumprod", with_gaps, along_rows)
add("nanargmax nanargmin ptp median unwrap trapezoid gradient", one, along_rows)
add(
    "quantile percentile nanquantile nanpercentile", one, lambda f, x: f(x.reshape(64, -1), 0.3, -1)
)
add("average", two, lambda average, x, weights: average(x, -1, weights))
add("cov corrcoef", one, lambda function, x: function(rows_of(x).T))
add("bincount", flat(uniform(1, 0, 1000, "int64")), with_arguments(minlength=1000))
add("digitize", with_table)
add("histogram histogram_bin_edges", one, with_arguments(100))
add("histogram2d", flat(two))
add("histogramdd", one, lambda histogram, x: histogram(x.reshape(-1, 2)))
add("ediff1d", one)
add("convolve correlate polymul", with_taps)
add("bartlett blackman hamming hanning", one, lambda window, x: window(count_of(x)))
add("kaiser", one, lambda window, x: window(count_of(x), 8.6))
add("polyadd polysub", flat(two))
add("polyder polyint", flat(one))
add("polydiv", flat(two), lambda divide, u, v: divide(u[:1000], v[:10] + 1))
add("poly roots", flat(one), leading(100))
add("vander", flat(one), with_arguments(4))
add("polyfit", flat(two), lambda fit, x, y: fit(x[:100_000], y[:100_000], 3))

add("atleast_1d atleast_2d atleast_3d fliplr flipud rot90", one)
add("append vdot", two)
add("block column_stack dstack", two, as_a_list())
add("hsplit vsplit", one, with_arguments(2))
add("dsplit", one, lambda split, x: split(x.reshape(2, -1, 8), 2))
add("rollaxis", one, with_arguments(-1))
add("resize", one, lambda resize, x: resize(x, (3, count_of(x) // 2)))
add("diagflat", flat(one), leading(1024))
add("delete", one, with_arguments([1, 3], 0))
add("insert", one, with_arguments([1, 3], 0.5, 0))
add("kron", two, lambda kron, a, b: kron(rows_of(a)[:32, :32], rows_of(b)[:32, :32]))
add("matvec", two, lambda product, a, b: product(a, b[..., 0, :]))
add("vecmat", two, lambda product, a, b: product(b[..., 0, :], a))
add("linalg.cond", definite())
add("linalg.tensorinv", definite(), lambda invert, a: invert(a[(0,) * (a.ndim - 2)], 1))
add("linalg.tensorsolve", definite(), lambda solve, a: solve(a[(0,) * (a.ndim - 2)], rows_of(a)[0]))

add("logspace geomspace", one, lambda spaced, x: spaced(1, 2, count_of(x)))
add("indices", one, lambda indices, x: indices(x.shape))
add("fromfunction", one, lambda build, x: build(lambda *ij: ij[0] * ij[1], x.shape))
add("ix_", flat(integers))
add("ravel_multi_index", integers, as_a_list((1000, 1000)))
add("unravel_index", integers, lambda unravel, i, j: unravel(i, (10, 100)))
add("tri diag_indices tril_indices triu_indices", one, lambda function, x: function(side_of(x)))
add(
    "diag_indices_from tril_indices_from triu_indices_from",
    one,
    lambda function, x: function(x.reshape(side_of(x), -1)),
)
add("mask_indices", one, lambda indices, x: indices(side_of(x), np.triu))

add("select", two, lambda select, a, b: select([a > 0.6, b > 0.5], [a, b]))
add("piecewise", one, lambda piecewise, x: piecewise(x, [x > 0.5], [np.sqrt, 0]))
add(
    "choose",
    lambda rng, size: [uniform(1, 0, 2, "int64")(rng, size)[0], *two(rng, size)],
    lambda choose, i, a, b: choose(i, [a, b]),
)
add("partition argpartition", one, with_arguments(3))
add("sort_complex", complexes)
add("lexsort", integers, as_a_list())
add("apply_along_axis", one, lambda apply, x: apply(np.cumsum, -1, x))
add("apply_over_axes", one, lambda apply, x: apply(np.sum, x, (0, 1)))
for name in ("nonzero", "flatnonzero", "argwhere"):
    add(name, one, lambda f, x: f(x > 0.5, size=count_of(x) // 2), numpy=without_size(name))
for name in ("compress", "extract"):
    add(name, flat(one), lambda f, x: f(x > 0.5, x, size=len(x) // 2), numpy=without_size(name))
for name in ("unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"):
    add(name, uniform(1, 0, 1000, "int32"), with_arguments(size=1000), numpy=without_size(name))
for name in ("union1d", "intersect1d", "setdiff1d", "setxor1d"):
    add(name, uniform(2, 0, 1000, "int32"), with_arguments(size=1000), numpy=without_size(name))
for name, arrays, call in [
    ("put", with_indices(lambda x: x.shape[-2]), lambda f, x, i: f(x, i, 1, inplace=False)),
    ("place", two, lambda f, x, values: f(x, x > 0.5, values, inplace=False)),
    ("put_along_axis", with_indices(lambda x: x.shape), with_arguments(1, -1, inplace=False)),
    ("fill_diagonal", one, lambda f, x: f(rows_of(x), 1, inplace=False)),
]:
    add(name, arrays, call, numpy=on_a_copy(name))


def at_shapes(*shapes, dtype="float32"):
    return lambda rng, _: [rng.uniform(0.1, 0.9, shape).astype(dtype) for shape in shapes]


def definite_of(side):
    def arrays(rng, _):
        root, right = rng.normal(size=(2, 10**6 // side**2, side, side))
        return root @ root.mT + np.eye(side), right[..., :1].copy()

    return arrays


def shaped(name, arrays, call=None):
    return name, CASES[name]._replace(arrays=arrays, call=call or CASES[name].call)


# Calls at shapes of their own, which are to be as quick as the peer's. Each is a name and a case.
PARTICULAR = {
    "top_k, 10 of 1,000": shaped("top_k", at_shapes((1000, 1000)), with_arguments(10)),
    "asin, float64": shaped("asin", at_shapes(10**6, dtype="float64")),
    "exp, complex": shaped("exp", complexes),
    "pow, by 0 to 99": shaped(
        "pow",
        lambda rng, _: [rng.uniform(0.5, 1, (10**4, 1)).astype("f4"), np.arange(100, dtype="f4")],
    ),
    "vector @ matrix": shaped("matmul", at_shapes(3500, (3500, 4100))),
    "transpose, 2,048 x 4,096": shaped("matrix_transpose", at_shapes((2048, 4096))),
    "rfft2, 30 x 96 x 160": shaped("fft.rfft2", at_shapes((30, 96, 160))),
    "solve_triangular, side 6": shaped("linalg.solve_triangular", definite_of(6)),
    **{f"solve, side {n}": shaped("linalg.solve", definite_of(n)) for n in (3, 7)},
    **{
        f"{name}, side {n}": shaped(f"linalg.{name}", definite_of(n), lambda f, a, _: f(a))
        for name in ("cholesky", "eigvalsh")
        for n in (3, 7)
    },
    **{
        name: (name, CASES[name])
        for name in ("sort", "sinh", "atan2", "tan", "special.erfc", "special.gammaln")
    },
}
