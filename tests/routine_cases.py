"""Calls of the functions of `tensorplay.routines`, in the form of function_cases.py.

Also here are calls with NumPy's less common arguments. An array is fed, and a list is a constant.
"""

import functools

import numpy as np
from function_cases import (
    COUNTS,
    CUBE,
    KNOTS,
    ODD,
    SQUARE,
    TALL,
    TRUTHS,
    WHOLE,
    Call,
    M,
    N,
    V,
    W,
    call,
    each,
    values_only,
)

from tensorplay.graph.nesting import flatten

RNG = np.random.default_rng(1)
LONG, OTHER, WEIGHTS = RNG.normal(size=40), RNG.normal(size=40), RNG.uniform(0.5, 2, 40)
GAPS = np.where([[0, 1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 1]], np.nan, M)
# Lines of this length are selected from, and not sorted.
LINES = np.random.default_rng(2).permutation(np.linspace(-20, 20, 2 * 170)).reshape(2, 170)
PLACES, BYTES = np.array([3, 0, -1]), RNG.integers(0, 256, (2, 3)).astype("uint8")
METHODS = """inverted_cdf averaged_inverted_cdf closest_observation interpolated_inverted_cdf hazen
    weibull linear median_unbiased normal_unbiased lower higher midpoint nearest""".split()  # noqa: SIM905
PADDINGS = ("maximum", "minimum", "mean", "median")

# Tested in test_routine_edges.py, since they give no array, or take no arguments.
NOT_ARRAYS = ("iscomplexobj", "isrealobj", "ndim", "size", "vectorize")
UNIQUES = ("unique_all", "unique_counts", "unique_inverse", "unique_values")
SETS = ("unique", "union1d", "intersect1d", "setdiff1d", "setxor1d")
NEED_SIZE = (*UNIQUES, *SETS, "nonzero", "flatnonzero", "argwhere")
WRITING = ("put", "place", "put_along_axis", "fill_diagonal")


def settled(settle, *arguments, **options):
    return Call(arguments, options, settle)


def sort_each(xp, result):
    return [xp.sort(result.real), xp.sort(result.imag)]


ROUTINES = {
    # Elementwise
    **each("cbrt exp2 fabs rint deg2rad rad2deg sinc modf frexp", call(3 * M), values_only(ODD)),
    **each("spacing isposinf isneginf isreal iscomplex", values_only(M), values_only(ODD)),
    **each(
        "logaddexp2 heaviside fmax fmin fmod divmod", call(M, N[0]), values_only(ODD, ODD[:, None])
    ),
    **each("float_power", call(M**2 + 0.1, N[0])),
    **each("ldexp", call(M, WHOLE), values_only(ODD, 3)),
    **each("nan_to_num", call(GAPS), values_only(ODD)),
    **each("copy", call(M)),
    **each(
        "isclose allclose",
        call(M, M + 1e-5 * N),
        call(M, M[0], 0.5, 1),
        values_only(ODD, ODD[:, None], equal_nan=True),
    ),
    **each(
        "array_equal", call(M, M), call(M, N), call(M, M[:2]), call(M, V), call(GAPS, GAPS, True)
    ),
    **each(
        "array_equiv", call(M, M[0]), call(M[:1], M[[0, 0]]), call(M, M[:2]), call(M[:, :1], V[:0])
    ),
    **each("gcd lcm", call(WHOLE * 6, COUNTS[0] * 4), call(BYTES, BYTES[::-1]), call(WHOLE, -6)),
    **each(
        "bitwise_count", call(WHOLE * 3**35), call(BYTES), call(TRUTHS), call(WHOLE.astype("int16"))
    ),
    **each("packbits", call(COUNTS), call(TRUTHS, axis=-2, bitorder="little")),
    **each("unpackbits", call(BYTES), call(BYTES, 0, -3), call(BYTES, -1, 27, "little")),
    # Reductions
    **each(
        "nansum nanprod nanmax nanmin",
        call(GAPS),
        call(GAPS, -1, keepdims=True),
        call(GAPS, 0, initial=2, where=[True, True, False, True]),
    ),
    **each(
        "nanmean nanvar nanstd",
        call(GAPS),
        call(GAPS, -1, keepdims=True),
        call(GAPS, 1, where=[True, True, True, False]),
    ),
    **each("nanargmax nanargmin nancumsum nancumprod", call(GAPS), call(GAPS, -2)),
    **each("ptp", call(CUBE), call(CUBE, (0, -1), keepdims=True)),
    **each(
        "median",
        call(M),
        call(CUBE, -2),
        call(CUBE, (2, 0), keepdims=True),
        call(LINES, 1),
        values_only(ODD[1:]),
    ),
    **each(
        "nanmedian",
        call(GAPS),
        call(np.where(LINES > 9, np.nan, LINES), 1),
        call(GAPS, -1),
        call(GAPS, 0, keepdims=True),
    ),
    **each(
        "quantile",
        call(M, 0.3),
        call(LINES.T, 0.3, 0),
        call(CUBE, np.array([[0.1], [0.8]]), (0, -1), keepdims=True),
        *(call(M, [0, 0.125, 0.3, 0.375, 0.5, 0.9, 1], -1, method=name) for name in METHODS),
        call(M, [0, 0.4, 1], 1, method="inverted_cdf", weights=[0, 2, 1, 3]),
    ),
    **each("percentile", call(M, 30), call(M, np.array([10.0, 80]), 0)),
    **each(
        "nanquantile",
        call(GAPS, 0.3),
        *(call(GAPS, [0, 0.3, 0.5, 1], 1, method=name) for name in METHODS[::3]),
        call(GAPS, 0.6, method="inverted_cdf", weights=(COUNTS + 1).tolist()),
    ),
    **each("nanpercentile", call(GAPS, 30), call(GAPS, np.array([10.0, 80]), -1, keepdims=True)),
    **each(
        "average",
        call(M),
        call(M, -1, N[0] ** 2, True),
        call(CUBE, (2, 1), M.T**2),
        call(M, None, N**2, keepdims=True),
        call(M, 0, returned=True),
    ),
    **each(
        "cov",
        call(M),
        call(V),
        call(M, N, False, True),
        call(M, N[0], True, False, 1, COUNTS[0] + 1, N[1] ** 2),
    ),
    **each("corrcoef", call(M), call(V, W), call(TALL[0], rowvar=False)),
    # Histograms
    **each(
        "bincount",
        call(COUNTS.ravel(), None, 6),
        call(COUNTS[0], M[0], 5),
        call([4, 0, 4], M[0, :3]),
    ),
    **each(
        "digitize",
        call(M, KNOTS),
        values_only(KNOTS, KNOTS[::-1], True),
        values_only(KNOTS, KNOTS[::-1]),
        values_only(ODD, KNOTS),
    ),
    **each(
        "histogram",
        call(M),
        call(LONG, 7, (-1, 2), True, WEIGHTS),
        call(LONG, KNOTS, None, True),
        values_only(np.arange(11) / 10, 10, (0, 1)),
        values_only(np.ones(3), 2),
        values_only(ODD, 3, (-2, 1)),
        values_only(ODD, [-2, 0, 1]),
        call(V[:0]),
    ),
    **each("histogram_bin_edges", call(M), call(M, 4, (0, 1))),
    **each(
        "histogram2d",
        call(LONG, OTHER),
        call(LONG, OTHER, [3, KNOTS], None, True, WEIGHTS),
        call(V, W, KNOTS),
    ),
    **each(
        "histogramdd", call(TALL[0]), call([LONG, OTHER], (2, 3), [(-1, 1), None], True), call(V, 3)
    ),
    # Calculus, signals and polynomials
    **each(
        "gradient",
        call(M),
        call(M, 0.5, KNOTS, edge_order=2),
        call(M, KNOTS, axis=-1),
        call(V, V[0, ...], edge_order=2),
        call(V[:2]),
    ),
    **each("trapezoid", call(M), call(M, KNOTS[:3], axis=0), call(CUBE, M), call(M, None, 0.1, -2)),
    **each("ediff1d", call(M), call(V, W[:2], W[0, ...])),
    **each(
        "unwrap",
        call(5 * M),
        call(5 * M, 4, 0, period=3),
        call(WHOLE, period=4),
        call(WHOLE, period=5),
    ),
    **each(
        "convolve correlate",
        *(
            call(a, v, mode)
            for mode in ("full", "same", "valid")
            for a, v in [(V, M[0]), (M[0], LONG), (LONG, OTHER[:19]), (V[:1], W[:1])]
        ),
    ),
    **each("bartlett blackman hamming hanning", call(6), call(5), call(1), call(0)),
    **each("kaiser", call(6, V[0, ...]), call(5, 14), call(1, 2), call(0, 2)),
    **each("i0", call(3 * M)),
    **each("polyadd polysub polymul", call(V, M[0]), call(V[:2], W)),
    **each("polydiv", call(V, W[:3]), call(V, [2.0]), call(V, W)),
    **each("polyder", call(V), call(V, 3), call(V, 6)),
    **each("polyint", call(V), call(V, 2, W[:3]), call(V, 2, 1.5)),
    **each("poly", call(V), call(SQUARE[0])),
    **each("roots", settled(sort_each, np.array([2.0, -1, -7, 3]))),
    **each("vander", call(V), call(V, 3, True), call(V, 0)),
    **each(
        "polyfit",
        call(V, W, 2),
        call(KNOTS, TALL[0], 1, None, False, N[0] ** 2, True),
        call(V, W, 1, cov="unscaled"),
    ),
    # Movement
    **each("atleast_1d atleast_2d atleast_3d", call(M), call(V[0, ...], V, CUBE)),
    **each("append", call(M, V), call(M, N[:1], -2)),
    **each("column_stack dstack", call([V, W]), call([M, N])),
    **each("block", call([[M, N], [N[:1], M[0]]]), call([V, 1.5]), call([[[V]], [[W]]]), call(M)),
    **each("hsplit vsplit dsplit", call(CUBE, [1]), call(TALL[..., :2], 2)),
    **each("fliplr flipud diagflat", call(M), call(CUBE)),
    **each("rot90", call(M), *(call(CUBE, k, (-1, 1)) for k in (0, 1, 2, -1))),
    **each("rollaxis", call(CUBE, 2), call(CUBE, 0, 3), call(CUBE, 0, -1)),
    **each("resize", call(M, (5, 3)), call(M, 2)),
    **each(
        "delete",
        call(M, 1),
        call(M, PLACES[:2], -1),
        call(M, [0, -1], 0),
        call(V, slice(None, None, 2)),
        call(V, [True, False, True, False, False]),
    ),
    **each(
        "insert",
        call(M, 1, 7),
        call(M, 1, V[:3], 1),
        call(M, [1], N[:, :2], -1),
        call(V, PLACES, W[:3]),
        call(M, [3, 0, 0], N, 0),
        call(V, slice(1, 3), 0),
        call(V, PLACES[0, ...], W),
    ),
    # Products
    **each("kron", call(M, N), call(V, CUBE), call(V[0, ...], V)),
    **each("vdot", call(M, N.T)),
    **each("matvec", call(M, N), call(CUBE, N[0])),
    **each("vecmat", call(TALL, M), call(TALL[:, 0], CUBE)),
    **each("linalg.cond", *(call(SQUARE, p) for p in (None, -2, 1, "fro", -np.inf))),
    **each(
        "linalg.tensorinv", call(np.kron(*SQUARE[:, :2, :2]).reshape(2, 2, 4)), call(SQUARE[0], 1)
    ),
    **each(
        "linalg.tensorsolve",
        call(np.kron(*SQUARE[:, :2, :2]).reshape(4, 2, 2), M[0]),
        call(SQUARE[0], V[:3], (0,)),
    ),
    # Grids and indices
    **each("logspace", call(V, W), call(0, 2, 3, False, V**2, axis=-1)),
    **each(
        "geomspace",
        call(V**2, W**2),
        call(-1, -1000, 4),
        call((V**2)[0, ...], W**2, 3, False, axis=1),
    ),
    **each("indices", call((2, 3)), call((2, 3), "float32", True), call(())),
    **each("fromfunction", call(lambda i, j, scale: scale * i + j, (2, 3), scale=10)),
    **each("ix_", call(PLACES, COUNTS[0]), call([True, False, True], PLACES)),
    **each(
        "ravel_multi_index",
        call((COUNTS, COUNTS[0]), (5, 6)),
        call((WHOLE, WHOLE), (3, 4), ("wrap", "clip"), "F"),
    ),
    **each("unravel_index", call(COUNTS * 5, (2, 3, 4)), call(COUNTS, (2, 3), "F")),
    **each("tri", call(3), call(2, 4, 1, "int8")),
    **each("diag_indices", call(3), call(2, 3)),
    **each("diag_indices_from", call(SQUARE[0])),
    **each("tril_indices triu_indices", call(3), call(3, -1, 5)),
    **each(
        "tril_indices_from triu_indices_from",
        call(M),
        *(call(x, k) for x in (M, M.T) for k in (-5, -1, 2, 5)),
    ),
    **each("mask_indices", call(3, np.triu, 1)),
    # Selection
    **each("select", call([TRUTHS, N > 0], [M, N[0]]), call([TRUTHS], [WHOLE], 0.5)),
    **each(
        "piecewise",
        call(M, [TRUTHS, N > 0], [np.sin, 2, lambda x: x * x]),
        call(V, W > 0, [np.exp]),
    ),
    **each(
        "choose",
        call(COUNTS % 2, [M, N[0]]),
        call(WHOLE, M, mode="wrap"),
        call(WHOLE, CUBE, mode="clip"),
    ),
    **each(
        "nonzero flatnonzero argwhere", call(COUNTS, size=3), call(TRUTHS, size=14, fill_value=-1)
    ),
    **each(
        "compress",
        call(TRUTHS[0], M, -1, size=5, fill_value=9),
        call([0, 1, 1], M),
        call(V > 0, M, size=1, fill_value=0),
    ),
    **each("extract", call(TRUTHS, M, size=14, fill_value=9), call(TRUTHS.tolist(), M)),
    **each(
        "put", call(M, PLACES, V[:2], inplace=False), call(M, [20, -30], 1, "clip", inplace=False)
    ),
    **each("place", call(M, TRUTHS, V[:3], inplace=False)),
    **each(
        "put_along_axis",
        call(M, COUNTS[:, :1] - 2, N[:, :1], -1, inplace=False),
        call(M, PLACES, 5, None, inplace=False),
    ),
    **each(
        "fill_diagonal",
        call(M, V[:2], inplace=False),
        call(LONG.reshape(-1, 2), V, True, inplace=False),
        call(LONG[:8].reshape(2, 2, 2), 1, inplace=False),
    ),
    # Ordering and sets
    **each(
        "partition argpartition",
        call(M, (0, 1, 2, -1)),
        call(M, (0, 1, 2), 0),
        call(V, (0, 1, 2, 3), None),
    ),
    **each("sort_complex", call(M)),
    **each("lexsort", call((M, COUNTS % 2)), call(COUNTS % 2), call(CUBE > 0, 0)),
    **each(
        "unique",
        call(M, size=14, fill_value=9),
        call(COUNTS, True, True, True, size=3, fill_value=0),
        call(np.tile(COUNTS % 2, 2), True, True, True, -1, size=2, fill_value=0),
        values_only(np.tile(ODD, 2), size=9, fill_value=7),
    ),
    **each(" ".join(UNIQUES), call(COUNTS, size=3, fill_value=0), call(M, size=5, fill_value=0)),
    **each(
        "union1d setdiff1d setxor1d",
        call(WHOLE, COUNTS, size=20, fill_value=99),
        call(V, M, size=3, fill_value=0),
        values_only(ODD, ODD[::2], size=9, fill_value=7),
    ),
    **each(
        "intersect1d",
        call(WHOLE, COUNTS, False, True, size=9, fill_value=0),
        values_only(ODD, ODD[::2], size=3, fill_value=7),
    ),
    **each(
        "apply_along_axis",
        call(np.sort, 0, M),
        call(lambda x, k: np.outer(x, x) * k, -2, CUBE, 2),
        call(np.sum, 1, CUBE),
    ),
    **each("apply_over_axes", call(np.sum, CUBE, (0, -1)), call(np.cumsum, M, 1)),
    # Further arguments of the standard's functions
    **each(
        "sum prod max min",
        call(M, initial=2),
        call(CUBE, (0, -1), initial=1, where=TRUTHS.tolist()),
        call(GAPS, 1, initial=-1, where=(~np.isnan(GAPS)).tolist()),
    ),
    **each("mean var std any all", call(GAPS, -1, keepdims=True, where=(~np.isnan(GAPS)).tolist())),
    **each("sort", call(COUNTS, 0, kind="stable")),
    **each(
        "repeat",
        call(V, np.array([2, 0, 1, 3, 1]), total_repeat_length=7),
        call(M, 2, 0, total_repeat_length=6),
    ),
    **each(
        "pad",
        *(call(M, ((1, 0), (2, 3)), mode, stat_length=(2, 9)) for mode in PADDINGS),
        call(M, 2, "median"),
        call(M, (3, 1), "linear_ramp", end_values=(5, -1)),
        *(call(M, (2, 9), mode, reflect_type="odd") for mode in ("reflect", "symmetric")),
    ),
}


def fitted(result, size, fill_value, axis=0):
    rows = np.moveaxis(result, axis, 0)[:size]
    padding = np.full((size - len(rows), *rows.shape[1:]), fill_value, rows.dtype)
    return np.moveaxis(np.concatenate([rows, padding]), 0, axis)


def with_size(name, *arguments, size=None, fill_value=0):
    """NumPy's results, cut or padded."""
    result = getattr(np, name)(*arguments)
    if name in UNIQUES:  # NumPy's need not be sorted.
        fields = getattr(result, "_fields", ())
        wanted = [field in fields for field in ("indices", "inverse_indices", "counts")]
        result = np.unique(*arguments, *wanted, equal_nan=False)
    if size is None:
        return result
    place = {"unique": 4, "compress": 2}.get(name, 9)
    axis = arguments[place] if len(arguments) > place else 0
    first, *others = flatten(result)[0]
    inverse = {"unique": 1, "unique_all": 1, "unique_inverse": 0}.get(name)
    others = [x if i == inverse else fitted(x, size, fill_value) for i, x in enumerate(others)]
    return [fitted(first, size, fill_value, axis), *others]


def on_a_copy(name, x, *arguments, inplace):
    x = x.copy()
    getattr(np, name)(x, *arguments)
    return x


ORACLES = {
    **{name: functools.partial(with_size, name) for name in (*NEED_SIZE, "compress", "extract")},
    **{name: functools.partial(on_a_copy, name) for name in WRITING},
    "repeat": lambda *arguments, total_repeat_length: np.repeat(*arguments),
}
