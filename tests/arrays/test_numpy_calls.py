"""Calls in NumPy's own form give NumPy's result or a clear error, through `np` and through `tp`."""

import inspect
import warnings
from copy import deepcopy

import numpy as np
import pytest
import scipy.special
from function_cases import CASES, COMPLEX, CUBE, DEFINITE, KNOTS, SQUARE, TALL, M, N, V, W, ours
from routine_cases import NEED_SIZE, ROUTINES, WRITING
from support import Feeds, assert_same, check_derivatives, evaluate, gradient_of, here, run

import tensorplay as tp
from tensorplay.arrays.signatures import numpy_signature
from tensorplay.graph.nesting import flatten, unflatten

PREFIXES = {"": np, "linalg.": np.linalg, "fft.": np.fft}
# These take no array, so NumPy hands them over only with `like=`.
CREATING = {"arange", "array", "asarray", "empty", "eye", "full", "identity", "ones", "zeros"}


def dispatched():
    """Our name and NumPy's function, for each that can be handed a tensor and is not a ufunc."""
    for prefix, module in PREFIXES.items():
        for name in (ours(prefix[:-1]) if prefix else tp).__all__:
            function = getattr(module, name, None)
            is_handed_over = isinstance(function, type(np.sum)) or prefix + name in CREATING
            if is_handed_over and name not in (*NEED_SIZE, *WRITING):
                yield prefix + name, function


FUNCTIONS = dict(dispatched())
NOT_GIVEN = inspect.signature(np.max).parameters["initial"].default
# For functions that have no case in function_cases.py, or whose first is not a call of NumPy's.
OPERANDS = {
    "can_cast": (M, "complex128"),
    "identity": (3,),
    "linalg.outer": (V, W),
    "linalg.pinv": (TALL,),
    "result_type": (M, "complex64"),
    "shape": (M,),
    "sort": (M,),
    "argsort": (M,),
    "linalg.matrix_rank": (np.diag([100, 1, 0.01]),),
    "pad": (M, 1),
    "cross": (SQUARE[0], SQUARE[1]),
    "linalg.cross": (SQUARE[0], SQUARE[1]),
    "linalg.eigh": (SQUARE,),
    "linalg.eigvalsh": (SQUARE,),
    "linalg.svd": (SQUARE,),
    "linspace": (V, W),
    "searchsorted": (KNOTS, np.array([-0.2, 1.0])),
    "angle": (COMPLEX,),
    "clip": (M,),
    **dict.fromkeys(["iscomplexobj", "isrealobj", "ndim", "size"], (M,)),
    "bincount": ([1, 0, 1, 3], M[0]),
    "compress": ([True, False, True], M),
    "extract": ([True, False, True], M),
    "take_along_axis": (M, np.array([[0], [2], [1]]), 1),
}
FLAGS = [
    *("assume_unique", "compute_uv", "copy", "deg", "endpoint", "full_matrices", "hermitian"),
    *("include_initial", "invert", "keepdims", "optimize", "retstep", "sparse", "stable", "subok"),
    *("upper", "bias", "density", "equal_nan", "increasing", "overwrite_input", "returned"),
    *("rowvar", "cov", "full"),
]
# What each optional parameter of NumPy's is tried with. A new one has to be listed.
VALUES = {
    **dict.fromkeys(["axis", "axisa", "axisb", "axisc", "axis1"], (0, -1)),
    **dict.fromkeys(["k", "offset", "decimals", "ddof", "correction", "ord", "left"], (1,)),
    **dict.fromkeys(["n", "num", "M", "step", "ndmin", "ndmax", "period", "right"], (2,)),
    **dict.fromkeys(["a_min", "min", "initial", "prepend", "append"], (-0.25,)),
    **dict.fromkeys(["a_max", "max", "rcond", "rtol", "tol"], (0.5,)),
    **dict.fromkeys(FLAGS, (False, True)),
    **dict.fromkeys(["nan", "posinf", "neginf", "to_begin", "to_end", "default"], (-0.25,)),
    **dict.fromkeys(["atol", "dx", "discont", "base"], (0.5,)),
    **dict.fromkeys(["N", "m", "ind", "p", "edge_order", "bins", "count", "start"], (2,)),
    **dict.fromkeys(["weights", "fweights", "aweights", "w"], ([1, 2, 1, 3], [1, 2, 1, 3, 2])),
    "bitorder": ("little",),
    "interpolation": (),  # The older name of `method`.
    "method": ("nearest", "hazen"),
    "minlength": (9,),
    "range": ((-1, 1), ((-1, 1), (0, 2))),
    "UPLO": ("L", "U"),
    "axes": ((1, 0), (2, 0, 1), 1),
    "axis2": (-1,),
    "casting": ("same_kind", "unsafe", "no"),
    "device": (None,),
    "dtype": ("float32", "complex128"),
    "indexing": ("ij",),
    "kind": ("stable", "quicksort", "sort"),
    "mean": (0.5,),
    "mode": ("wrap", "clip", "raise", "complete"),
    "newshape": ((2, 12),),
    "norm": ("ortho",),
    "order": ("C", "F"),
    "out": (None,),
    "s": ((2, 3),),
    "shape": ((2, 12),),
    "side": ("right",),
    "sorter": ([0, 1, 2, 3],),
    "stop": (9,),
    "where": (True, False),
    "x": (1.0,),
    "y": (2.0,),
}
# The arguments that are refused, as docs/functions.md lists them.
UNSUPPORTED = {"casting", "hermitian", "ndmax", "tol"}
UNSUPPORTED_IN = {"copy": {"nan_to_num"}, "dtype": {"clip", "einsum"}, "where": {"clip", "einsum"}}


def operands_of(name):
    cases = ROUTINES | CASES
    twin = next((known for known in cases if ours(known) is ours(name)), None)
    return OPERANDS[name] if name in OPERANDS else cases[twin][0].arguments


def forms(name):
    """(what is varied, arguments, keywords): by keyword, and by position after NumPy's defaults."""
    parameters = list(numpy_signature(FUNCTIONS[name]).parameters.values())
    operands = operands_of(name)
    is_variadic = any(p.kind is p.VAR_POSITIONAL for p in parameters)
    yield None, operands, {}
    if not is_variadic:
        for count in range(len(operands)):
            named = zip(parameters[count:], operands[count:], strict=False)
            yield None, operands[:count], {p.name: value for p, value in named}
    start = 0 if is_variadic else len(operands)
    for position, parameter in enumerate(parameters[start:], start):
        if parameter.default is parameter.empty or parameter.name == "like":
            continue
        for value in (parameter.default, *VALUES[parameter.name]):
            varied = None if value is parameter.default else parameter.name
            yield varied, operands, {parameter.name: value}
            if parameter.kind is not parameter.KEYWORD_ONLY:
                skipped = [p.default for p in parameters[len(operands) : position]]
                yield varied, (*operands, *skipped, value), {}


def with_tensors(call, feeds):
    leaves, structure = flatten(call)
    return unflatten(structure, [feeds(x) if isinstance(x, np.ndarray) else x for x in leaves])


def comparable(name, result):
    """The flat results, without what NumPy leaves open: signs of vectors, and `empty`'s values."""
    parts = [np.asarray(str(x) if isinstance(x, np.dtype) else x) for x in flatten(result)[0]]
    if name.startswith("empty"):
        return list(map(np.zeros_like, parts))
    if name in ("linalg.lstsq", "polyfit"):  # Their ranks are int32 in NumPy.
        return parts[:1]
    if name in ("partition", "argpartition", "roots"):
        return [np.sort(parts[0] + 0j, None)]
    return list(map(np.abs, parts)) if name in ("linalg.eigh", "linalg.svd") else parts


def numpys_result(name, arguments, options):
    """None for a call that NumPy itself refuses."""
    # With `overwrite_input` or `copy=False`, NumPy writes to arrays that other tests share.
    arguments, options = deepcopy((arguments, options))
    try:
        with warnings.catch_warnings(action="ignore"):
            return comparable(name, FUNCTIONS[name](*arguments, **options))
    except (TypeError, ValueError, IndexError, RuntimeError):
        return None


def computed(result, feeds):
    leaves = flatten(result)[0]
    return [run(x, feeds, "reference") if isinstance(x, tp.Tensor) else x for x in leaves]


@pytest.mark.parametrize(
    ("name", "spelling"),
    [(n, s) for n in FUNCTIONS for s in ("np", "tp") if (n, s) != ("identity", "tp")],
)
def test_every_argument_of_numpys_gives_its_result_or_is_refused_by_name(name, spelling):
    compared = 0
    for varied, arguments, options in forms(name):
        expected = numpys_result(name, arguments, options)
        if (
            name in ("linalg.eigh", "linalg.eigvalsh")
            and len(arguments) < 2
            and "UPLO" not in options
        ):
            continue  # That is the Hermitian part.
        is_private = any(x is NOT_GIVEN for x in (*arguments, *options.values()))
        if expected is None or (spelling == "tp" and is_private):
            continue
        feeds = Feeds()
        fed, named = with_tensors((arguments, options), feeds)
        function = FUNCTIONS[name] if spelling == "np" else ours(name)
        like = {"like": tp.zeros(1)} if spelling == "np" and name in CREATING else {}
        try:
            result = function(*fed, **named, **like)
        except tp.TensorPlayError as error:
            assert varied in UNSUPPORTED or name in UNSUPPORTED_IN.get(varied, ()), error
            assert isinstance(error, TypeError) and varied in error.args[0]
            continue
        for pair in zip(comparable(name, computed(result, feeds)), expected, strict=True):
            assert_same(*pair)
        compared += 1
    assert compared


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_signatures_that_are_written_out_are_numpys(name):
    try:
        published = inspect.signature(FUNCTIONS[name]).parameters.values()
    except ValueError:  # An older NumPy, which is why they are written out.
        return
    written = list(numpy_signature(FUNCTIONS[name]).parameters)
    names = [p.name for p in published if p.kind is p.POSITIONAL_OR_KEYWORD]
    assert [each for each in written if each in names] == names


@pytest.mark.parametrize(
    "call",
    [
        lambda xp, x: xp.repeat(x, repeats=2),
        lambda xp, x: xp.tile(x, reps=2),
        lambda xp, x: xp.clip(x, a_min=0, a_max=1),
        lambda xp, x: xp.linalg.eigh(x, "U").eigenvalues,
        lambda xp, x: xp.pad(array=x, pad_width=1, constant_values=2),
        lambda xp, x: xp.arange(stop=3) * x,
        lambda xp, x: x.repeat(repeats=2, axis=0),
        lambda xp, x: x.take(indices=[1], axis=1, mode="raise"),
        lambda xp, x: x.std(0, None, None, 1, True),
        lambda xp, x: x.max(0, None, True),
        lambda xp, x: x.argsort(0, "stable"),
        lambda xp, x: x.reshape(1, 9, order="C").flatten("C").copy(order="F"),
        lambda xp, x: x.astype("float32", order="K", casting="unsafe"),
    ],
)
@pytest.mark.parametrize("xp", [np, tp])
def test_functions_and_methods_in_numpys_form(xp, call, device):
    assert_same(evaluate(lambda x: call(xp, x), SQUARE[0], device=device), call(np, SQUARE[0]))


UFUNCS = [name for name in dir(np) if isinstance(getattr(np, name), np.ufunc)]


@pytest.mark.parametrize("name", [n for n in UFUNCS if n in tp.__all__])
def test_a_ufunc_takes_its_default_options_and_refuses_others(name):
    ufunc = getattr(np, name)
    arrays = [np.array([[1, 2], [3, 1]])] * ufunc.nin
    feeds = Feeds()
    tensors = list(map(feeds, arrays))
    options = {"casting": "same_kind", "order": "K", "dtype": None, "subok": True}
    with np.errstate(all="ignore"):
        expected = ufunc(*arrays) if name != "reciprocal" else 1 / arrays[0]
    found = run(ufunc(*tensors, **options), feeds, "reference")
    for pair in zip(flatten(found)[0], flatten(expected)[0], strict=True):
        assert_same(*pair)
    for key, value in {"dtype": "float32", "where": tensors[0] > 1, "out": arrays[0]}.items():
        value = (value,) * ufunc.nout if key == "out" else value
        with pytest.raises(TypeError, match=f"{ufunc.__name__}.*{key}"):
            ufunc(*tensors, **{key: value})


def test_sizes_and_refusals():
    x = tp.ones((2, 3))
    assert (np.size(x, 1), np.size(a=x), np.ndim(a=x)) == (3, 6, 2)
    with pytest.raises(TypeError, match="depends on values"):
        np.unique(ar=x, return_counts=True)
    with pytest.raises(TypeError, match="multiple values"):
        np.clip(x, 0, 1, min=2)
    with pytest.raises(TypeError, match=r"numpy.sum\(\) does not support NumPy's out="):
        np.sum(x, 0, None, np.zeros(3))
    with pytest.raises(TypeError, match="width=2"):
        np.pad(x, 1, "reflect", width=2)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("triangle", ["L", "U", "u"])
@pytest.mark.parametrize("matrices", [SQUARE, SQUARE + 1j * DEFINITE[::-1] * SQUARE])
def test_eigh_reads_one_triangle(matrices, triangle, device):
    is_read = np.tri(3, dtype=bool) if triangle == "L" else np.tri(3, dtype=bool).T
    feeds = Feeds(unknown_sizes=True)
    spoilt, x = feeds(np.where(is_read, matrices, np.nan)), feeds(matrices)
    values = tp.linalg.eigvalsh(spoilt, triangle)
    found, slope = run([values, *tp.gradients(values**2, spoilt)], feeds, device)
    assert_same(found, np.linalg.eigvalsh(matrices, triangle))
    assert np.isfinite(slope).all() and not slope[:, ~is_read].any()
    values, vectors = np.linalg.eigh(x, UPLO=triangle)
    cases = [([values, tp.abs(vectors) ** 2], [x])]
    check_derivatives(cases, feeds, device, np.random.default_rng(0))


def test_eigh_without_a_triangle_takes_the_hermitian_part():
    symmetric = (SQUARE + SQUARE.mT) / 2
    assert_same(evaluate(np.linalg.eigvalsh, SQUARE), np.linalg.eigvalsh(symmetric))
    with pytest.raises(ValueError, match="UPLO must be 'L' or 'U'"):
        tp.linalg.eigh(SQUARE, "upper")
    for unknown_sizes in (False, True):
        with pytest.raises(ValueError, match="square"):
            evaluate(lambda x: tp.linalg.eigh(x, "L"), M[:1], unknown_sizes=unknown_sizes)


INF, NAN = np.inf, np.nan
# Exponents, weights, and the logarithm and sign of their sum.
WEIGHTED = [
    ([1000, 999], [2, -1], 1000 + np.log(2 - np.exp(-1)), 1),
    ([-1000, -1000], [1, -4], -1000 + np.log(3), -1),
    ([1000, 0], [0, 2], np.log(2), 1),
    ([INF, 1], [0, 1], 1, 1),
    ([NAN, 1], [0, 1], 1, 1),
    ([-INF, 1], [5, 1], 1, 1),
    ([NAN, 1], [1, 1], NAN, NAN),
    ([1, 1], [NAN, 1], NAN, NAN),
    ([1, 1], [1, -1], -INF, 0),
    ([1, 2], [0, 0], -INF, 0),
    ([-INF, -INF], [1, 2], -INF, 0),
    ([INF, 1], [-1, 1], INF, -1),
    ([INF, INF], [2, -1], NAN, NAN),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_weighted_logsumexp_at_the_edges(dtype, device):
    x, b, size, sign = (np.array(column, dtype) for column in zip(*WEIGHTED, strict=True))

    def both(x, b):
        return [*tp.logsumexp(x, 1, b, return_sign=True), tp.special.logsumexp(x, axis=1, b=b)]

    expected = [size, sign, np.where(sign < 0, NAN, size)]
    for pair in zip(evaluate(both, x, b, device=device), expected, strict=True):
        np.testing.assert_allclose(*pair, rtol=4 * np.finfo(dtype).eps, strict=True)


@pytest.mark.parametrize("return_sign", [False, True])
@pytest.mark.parametrize(
    ("x", "axis", "b", "keepdims"),
    [
        (CUBE, None, N**2, False),
        (CUBE, (0, 2), N, True),
        (V, -1, np.stack([W, W * (W > 0)]), False),
        (M.astype("float32"), 0, N.min(0) < N, False),
        (np.arange(4), 0, np.array([1, 0, 2, 3]), False),
        (M[0, 0], None, M[1, 1] ** 2, False),
    ],
)
def test_weighted_logsumexp_is_scipys(x, axis, b, keepdims, return_sign):
    with np.errstate(invalid="ignore"):
        expected = scipy.special.logsumexp(x, axis, b, keepdims, return_sign)
    found = evaluate(
        lambda x, b: tp.logsumexp(x, axis, b, keepdims, return_sign), x, b, unknown_sizes=True
    )
    for pair in zip(flatten(found)[0], flatten(expected)[0], strict=True):
        assert_same(*pair)


def test_logsumexp_with_a_plain_weight_no_weight_or_no_terms():
    x = tp.constant(V, "float32")
    assert_same(run(tp.logsumexp(x, b=2)), np.float32(np.log(2 * np.exp(V).sum())))
    assert run(tp.logsumexp([[0, -INF], [-INF, -INF]], 1, return_sign=True))[1].tolist() == [1, 0]
    assert run(tp.logsumexp(np.zeros(0), b=np.zeros(0))) == -INF
    with pytest.raises(TypeError, match="real numbers"):
        tp.logsumexp(V, b=1j)


def test_the_derivatives_of_weighted_logsumexp(device):
    feeds = Feeds()
    x, b, row = feeds(M), feeds(N * (np.arange(12).reshape(3, 4) % 3 > 0)), feeds([0.0, 1, 2, 0])
    cases = [
        ([tp.logsumexp(x, 1, b, return_sign=True)[0]], [x, b]),
        ([tp.logsumexp(x, b=row)], [x, row]),
    ]
    check_derivatives(cases, feeds, device, np.random.default_rng(0))


def test_the_gradient_of_weighted_logsumexp_at_the_edges(device):
    rows = [  # x, b, and the gradient in each
        ([3, 0], [0, 2], [0, 1], [np.exp(3) / 2, 0.5]),
        ([1000, 0], [0, 1], [0, 1], [INF, 1]),
        ([720, 0], [0, 1e20], [0, 1], [np.exp(720 - np.log(1e20)), 1e-20]),
        ([INF, 0], [0, 1], [0, 1], [INF, 1]),
        ([NAN, 0], [0, 1], [0, 1], [0, 1]),
        ([-INF, 0], [3, 4], [0, 1], [0, 0.25]),
        ([1, INF], [1, 2], [0, 1], [0, 0.5]),
        ([-INF, -INF], [1, 1], [0, 0], [0, 0]),
    ]
    x, b, *expected = (np.array(column, "float64") for column in zip(*rows, strict=True))
    found = evaluate(lambda x, b: tp.gradients(tp.logsumexp(x, 1, b), [x, b]), x, b, device=device)
    np.testing.assert_allclose(found, expected, rtol=1e-12)
    slope = evaluate(gradient_of(lambda x: tp.logsumexp(x, b=[0, 1])), [1000.0, 0], device=device)
    assert slope.tolist() == [0, 1]


@pytest.mark.parametrize("size", [2, np.int64(2)])
def test_identity_of_a_size_keeps_its_value_and_names_eye(size):
    with pytest.warns(UserWarning, match=r"tp\.eye\(2\)") as caught:
        total, line = np.eye(2) + 0.1 * tp.identity(size), here()
    assert [f"{each.filename}:{each.lineno}" for each in caught] == [line]
    assert_same(run(total), np.eye(2) + 0.2)


def test_identity_is_silent_where_numpys_cannot_be_meant():
    for value in (tp.constant(2), np.array(2), np.arange(2), [2], 2.0, True, -1):
        assert tp.identity(value, name="same").node.op == "identity"
    assert tp.constant(2).copy(name="copied").name == "copied"
    assert run(+tp.constant(2) + tp.positive(2)) == 4
    assert_same(run(np.identity(2, "int32", like=tp.ones(1))), np.identity(2, "int32"))
    for call in (lambda: tp.identity(2, dtype="int32"), lambda: tp.identity(n=2)):
        with pytest.raises(TypeError, match=r"tp\.eye\(2\)"):
            call()


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("normal", (1, 2, 3)), ("normal", (3, 0.5, (3,))), ("normal", (5, 2)), ("uniform", (1, 5, 9))],
)
def test_a_draw_in_numpys_order_keeps_its_value_and_warns(name, arguments):
    draw, (count, *parameters) = getattr(tp.random, name), arguments
    with tp.Graph(), pytest.warns(UserWarning, match="shape first") as caught:
        values, line = run(draw(*arguments), seed=0), here()
    assert [f"{each.filename}:{each.lineno}" for each in caught] == [line]
    with tp.Graph():
        assert_same(values, run(draw((count,), *parameters), seed=0))


def test_draws_are_silent_where_numpys_order_cannot_be_meant():
    for arguments in [(5,), (5, 0, 1), (5, -1, 1), (5, 1.0, 2.0), (5, tp.constant(9), 10)]:
        assert tp.random.normal(*arguments).shape == tp.random.uniform(*arguments).shape == (5,)
    assert tp.random.uniform(9, 1, 2).shape == tp.random.normal(9, mean=1, std=2).shape == (9,)
