"""What a sweep of ordinary calls does not show: special values, kinks, refusals and costs."""

import math

import mpmath
import numpy as np
import pytest
from function_cases import COUNTS, CUBE, SQUARE, M, N, V, W
from routine_cases import GAPS, LINES, NEED_SIZE, ROUTINES, WRITING
from support import (
    Feeds,
    assert_same,
    check_derivatives,
    evaluate,
    gradient_of,
    here,
    on_devices,
    output_of,
    run,
)

import tensorplay as tp

INF, NAN = np.inf, np.nan


def whole_range(dtype):
    limits = np.finfo(dtype)
    powers = np.ldexp(dtype(1), np.arange(limits.minexp - limits.nmant, limits.maxexp))
    beside = [powers, -np.nextafter(powers, dtype(0)), powers * dtype(1.37), [0, -0.0, INF, NAN]]
    return np.concatenate(beside, dtype=dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@on_devices("cpu")
def test_the_whole_range_of_floats(dtype, device):
    x = whole_range(dtype)
    shifts = np.random.default_rng(0).integers(-2, 3, x.size) * np.frexp(x[::-1])[1]

    def exact(xp, x, shifts):
        return [*xp.frexp(x), *xp.modf(x), xp.ldexp(x, shifts), xp.spacing(x), xp.fmod(x, -3)]

    with np.errstate(all="ignore"):
        expected = exact(np, x, shifts)
    for found, wanted in zip(
        evaluate(lambda *a: exact(tp, *a), x, shifts, device=device), expected, strict=True
    ):
        np.testing.assert_array_equal(found, wanted, strict=True)
        assert (np.signbit(found) == np.signbit(wanted))[~np.isnan(wanted)].all()
    whole = np.arange(-100, 100, dtype=dtype)
    roots, cubes, powers = evaluate(
        lambda x, n: [tp.cbrt(x), tp.cbrt(n * n * n), tp.exp2(n)], x, whole, device=device
    )
    np.testing.assert_allclose(roots, np.cbrt(x), rtol=2 * np.finfo(dtype).eps)
    np.testing.assert_array_equal([cubes, powers], [whole, np.exp2(whole)])


@pytest.mark.parametrize("order", range(5))
def test_the_derivatives_of_sinc_at_and_near_zero(order):
    x = np.array([0, 1e-300, 1e-9, -1e-4, 0.01, 0.318, 0.319, -2.5])
    with mpmath.workdps(80):
        expected = [float(mpmath.diff(mpmath.sincpi, point, order, h=1e-12)) for point in x]
    found = evaluate(gradient_of(tp.sinc, order), x, device="reference")
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=1e-20)


@pytest.mark.parametrize(
    ("function", "order", "x", "expected"),
    [
        (tp.cbrt, 1, [0, -8], [INF, 1 / 12]),
        (lambda x: tp.fmod(x, 2.0), 1, [0, -0.0, -3], [1, 1, 1]),
        (lambda x: tp.modf(x)[0], 1, [0, -2], [1, 1]),
        (lambda x: tp.logaddexp2(x, 1.0), 2, [1], [math.log(2) / 4]),
        (lambda x: tp.fmax(x, np.array([NAN, 1, 1])), 1, [0, NAN, 1], [1, 0, 0.5]),
        (
            lambda x: tp.select([x > 0, x < 0], [tp.log(x), tp.sqrt(-x)]),
            1,
            [2, 0, -4],
            [0.5, 0, -0.25],
        ),
        (lambda x: tp.piecewise(x, [x > 0], [tp.log, 0]), 1, [2, 0, -4], [0.5, 0, 0]),
        (lambda x: tp.sum(tp.log(x), where=x > 0), 1, [2, 0, -4], [0.5, 0, 0]),
        (lambda x: tp.nanmean(tp.sqrt(x)), 1, [4, -1, 1], [0.125, 0, 0.25]),
        (lambda q: tp.quantile([1.0, 2, 5], q), 1, [0, 1], [2, 6]),
        (tp.fabs, 1, [0, -1], [0, -1]),
        (lambda x: tp.heaviside([0.0, 1], x), 1, [5, 5], [1, 0]),
        (tp.nanmax, 1, [NAN, 2, 2], [0, 0.5, 0.5]),
        (tp.ptp, 1, [1, 1, 2, 2], [-0.5, -0.5, 0.5, 0.5]),
        (tp.median, 1, [2, 2, 2], [0, 1, 0]),
        (lambda x: tp.unique(x, size=2), 1, [5, 2, 5], [1, 1, 0]),
    ],
)
def test_slopes_at_special_places(function, order, x, expected):
    found = evaluate(gradient_of(function, order), np.array(x, float), device="reference")
    np.testing.assert_allclose(found, expected, rtol=1e-14)


@pytest.mark.parametrize("name", [n for n in ROUTINES if n.startswith("nan") and "arg" not in n])
def test_a_nan_spoils_no_derivative(name):
    """Not even in a row that is all NaN, whose result is then left out."""
    values = np.concatenate([GAPS, np.full((1, 4), NAN)])
    options = {"q": 0.3} if name.endswith("tile") else {}
    options |= {} if name == "nan_to_num" else {"axis": 1}

    def derivatives(x):
        loss = tp.nansum(getattr(tp, name)(x, **options) ** 2)
        (slope,) = tp.gradients(loss, x)
        return [slope, *tp.gradients(slope**2, x), *tp.jvp(loss, x, x)]

    *in_reverse, forward = evaluate(derivatives, values, device="reference")
    for slope in in_reverse:
        assert np.isfinite(slope).all() and slope.any() and not slope[np.isnan(values)].any()
    np.testing.assert_allclose(forward, np.nansum(in_reverse[0] * values))


def test_infinities_spread_no_further_than_they_must(device):
    def results(x, kernel):
        return [tp.quantile(x, [0, 0.5, 0.6, 1]), tp.median(x), tp.convolve([1.0, 2, 3], kernel)]

    found = evaluate(results, [1, 2, INF], [INF, 1], device=device)
    assert [x.tolist() for x in found] == [[1, 2, INF, INF], 2, [INF, INF, INF, 3]]


COMBINING = {"max": np.maximum, "min": np.minimum, "multiply": np.multiply}
KEYS = [COUNTS[0] % 3, (COUNTS % 3, 1), (slice(None), [3, -1, 0]), np.s_[1:, ::2], 2, COUNTS[0, :0]]


@pytest.mark.parametrize("method", COMBINING)
def test_combining_updates(method, device):
    feeds, outputs, expected, cases = Feeds(unknown_sizes=True), [], [], []
    for key in KEYS:
        values = np.cos(np.arange(M[key].size) + 1.0).reshape(M[key].shape)
        x, updates = feeds(M), feeds(values)
        outputs.append(getattr(x.at[key], method)(updates))
        cases.append((outputs[-1:], [x, updates]))
        expected.append(M.copy())
        COMBINING[method].at(expected[-1], key, values)
    for pair in zip(run(outputs, feeds, device), expected, strict=True):
        assert_same(*pair)
    if device == "reference":
        check_derivatives(cases, feeds, device, np.random.default_rng(0))


@pytest.mark.parametrize(
    ("method", "updates", "of_x", "of_updates"),
    [
        ("max", [2, 2, 1, 5, 5], [1 / 3, 0, 1], [1 / 3, 1 / 3, 0, 0.5, 0.5]),
        ("min", [2, 2, 1, 3, INF], [0, 0.5, 1], [0, 0, 1, 0.5, 0]),
        ("multiply", [5, 0, 7, 0, 0], [0, 0, 1], [0, 70, 0, 0, 0]),
    ],
)
@on_devices("cpu")
def test_combining_updates_at_ties_and_zeros(method, updates, of_x, of_updates, device):
    def slopes(x, updates):
        y = getattr(x.at[[0, 0, 0, 1, 1]], method)(updates)
        return [*tp.gradients(y, [x, updates]), tp.jacobian(y, updates, mode="forward").sum(0)]

    found = evaluate(slopes, [2.0, 3, 4], np.array(updates, float), device=device)
    for pair in zip(found, [of_x, of_updates, of_updates], strict=True):
        np.testing.assert_allclose(*pair)


def test_a_partition_passes_each_gradient_to_its_own_element():
    def slopes(x):
        return tp.gradients(tp.partition(x, 40)[:, :41] ** 2, x)[0]

    is_small = np.sort(LINES)[:, 40:41] >= LINES
    assert_same(evaluate(slopes, LINES, device="reference"), 2 * LINES * is_small)


LENGTH = 20_000


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: tp.convolve(x, y[:2000]),
        lambda x, y: tp.correlate(x[:2000], y, "same"),
        lambda x, y: tp.correlate(x, y[:-2000]),
        lambda x, y: tp.histogram(x, 2000, weights=y)[0] + tp.median(x),
        lambda x, y: tp.polyfit(x, y, 1),
        lambda x, y: tp.linalg.pinv(tp.stack([x, y])),
        lambda x, y: tp.bincount(tp.argsort(x), y, LENGTH),
        lambda x, y: x.at[tp.argsort(x) // 2].multiply(y).at[tp.argsort(y) // 2].max(x),
    ],
)
def test_memory_grows_only_with_the_operands(function):
    feeds = Feeds()
    x, y = (feeds(np.random.default_rng(seed).normal(size=LENGTH)) for seed in (0, 1))
    slopes = tp.gradients(function(x, y) ** 2, [x, y], unconnected="zero")
    assert np.isfinite(run(slopes, feeds, memory_limit=50 * 8 * LENGTH)).all()


def test_what_gives_no_array():
    x = tp.placeholder("complex64", (None, 3))
    assert (tp.ndim(x), tp.size(x), tp.size(x, -1), tp.size(M)) == (2, None, 3, 12)
    assert (np.iscomplexobj(x), np.isrealobj(x), tp.isrealobj([1])) == (True, False, True)


def test_joining_by_index():
    for key in [np.s_[V, 0, 1:4], np.s_[0:1:5j], np.s_[M, N]]:
        assert_same(run(tp.r_[key], device="reference"), np.r_[key])
    for key in [np.s_[V, W], np.s_[M, V[:3], :3]]:
        assert_same(run(tp.c_[key], device="reference"), np.c_[key])
    assert tp.r_[0, tp.ones(2, "float32"), 1.5].dtype == "float32"


@pytest.mark.parametrize(
    ("function", "options", "arguments"),
    [
        (lambda a, b: (a * b, a - b), {}, (M, V[:4])),
        (np.linalg.solve, {"signature": "(n,n),(n)->(n)"}, (SQUARE, M.T[:, None])),
        (
            lambda a, n, b: a[:n] @ b[:n],
            {"signature": "(k), (k) -> ()", "excluded": {1}},
            (CUBE, 2, M[0]),
        ),
        (np.sin, {}, (V[0],)),
    ],
)
def test_vectorize(function, options, arguments):
    feeds = Feeds(unknown_sizes=True)
    fed = [feeds(x) if isinstance(x, np.ndarray) else x for x in arguments]
    found = run(tp.vectorize(function, **options)(*fed), feeds, "reference")
    assert_same(np.asarray(found), np.vectorize(function, **options)(*arguments))


def test_results_of_a_fixed_size():
    x = tp.constant([3, 0, 3, 7])
    pairs = [
        (tp.unique(x, size=5), [0, 3, 7, 0, 0]),
        (tp.intersect1d(x, [7, 3], size=3), [3, 7, 3]),
        (tp.where(x.reshape(2, 2) == 3, size=3, fill_value=(8, 9)), [[0, 1, 8], [0, 0, 9]]),
        (tp.bincount(x, length=4), [1, 0, 0, 2]),
        (tp.repeat([5, 6], x[:2], total_repeat_length=4), [5, 5, 5, 6]),
        (tp.roots([0, 0, 2, -6], strip_zeros=False).real, [3, NAN, NAN]),
    ]
    for found, expected in pairs:
        np.testing.assert_array_equal(run(found, device="reference"), expected)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: tp.bincount(tp.argsort(x), minlength=3), "value 4 is not below minlength"),
        (lambda x: tp.bincount(-tp.argsort(x), length=3), "negative"),
        (lambda x: tp.quantile(x, x), "between 0 and 1"),
        (lambda x: tp.quantile(x, 0.5, method="inverted_cdf", weights=x), "none negative"),
        (lambda x: tp.percentile(x, 5, method="cubic"), "method must be one of"),
        (lambda x: tp.nanargmax(x * NAN), "all NaN"),
        (lambda x: tp.average(x, weights=0 * x), "sum to 0"),
        (lambda x: tp.histogram(x / 0), "must be finite"),
        (lambda x: tp.histogram(x, "auto"), "depends on values"),
        (lambda x: tp.histogram(x, 0), "at least one bin"),
        (lambda x: tp.digitize(0, tp.r_[x, x]), "ascend or descend"),
        (lambda x: tp.gradient(x[:1]), "at least 2 elements"),
        (lambda x: tp.gradient(x.sum(), x), "tp.gradients"),
        (lambda x: tp.convolve(x, x[:0]), "empty|with elements"),
        (lambda x: tp.delete(x, tp.constant([1, 1])), "repeated"),
        (lambda x: tp.insert(x, 6, 0), "out of range"),
        (lambda x: tp.choose(tp.argsort(x), [x, x]), "choice 4 is out of range"),
        (lambda x: tp.compress([0] * 5 + [1], x), "beyond the end"),
        (lambda x: tp.unravel_index(tp.argsort(x), (2, 2)), "out of range"),
        (lambda x: tp.partition(x, 5), "kth is out of range"),
        (lambda x: tp.roots(0 * x), "strip_zeros=False"),
        (lambda x: tp.block([[x], x]), "nest equally"),
        (lambda x: tp.max(x, where=x > 0), "give initial"),
        (lambda x: tp.sum(x, where=x), "must be boolean"),
        (lambda x: tp.vectorize(tp.dot, signature="(n),(n)->()")(x, x[1:]), "by the signature"),
    ],
)
@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_bad_input_is_refused(function, message, unknown_sizes):
    with pytest.raises(tp.TensorPlayError, match=message) as caught:
        evaluate(function, V, device="reference", unknown_sizes=unknown_sizes)
    assert here().rpartition(":")[0] in str(caught.value)


@pytest.mark.parametrize("name", [*NEED_SIZE, *WRITING])
def test_numpys_call_says_what_to_write_where_it_cannot_work(name):
    x, *others = ROUTINES[name][0].arguments
    with pytest.raises(TypeError, match=rf"tp\.{name}\(.*(size=n|inplace=False)"):
        getattr(np, name)(tp.constant(x), *others)


def test_every_other_name_of_numpys_says_what_to_write():
    for name in set(np.__all__) - set(dir(tp)) - set(vars(tp)):
        with pytest.raises(AttributeError, match=r"; .*(np\.|tp\.|no memory)") as caught:
            getattr(tp, name)
        # The advice for whatever NumPy would hand a tensor to is its own.
        if isinstance(getattr(np, name), type(np.sum)) and not any(
            word in name for word in ("day", "date")
        ):
            assert "does not compute" not in str(caught.value)
    for call, advice in [(np.fix, "tp.trunc"), (np.add.reduce, "tp.sum")]:
        with pytest.raises(TypeError, match=advice):
            call(tp.ones(2))


def test_importing_loads_none_of_them():
    script = "import sys, tensorplay; print([m for m in sys.modules if '.routines.' in m])"
    assert output_of(script).strip() == "[]"
