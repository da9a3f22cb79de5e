"""Every distribution against SciPy, finite differences, and in the far tails mpmath."""

import inspect
import pickle
from functools import partial

import mpmath as mp
import numpy as np
import pytest
import scipy.stats
from function_cases import each
from support import SLOW_OPENCL, Feeds, check_derivatives, evaluate, on_devices, run

import tensorplay as tp

# For each family, some sets of shape parameters.
CONTINUOUS = {
    **each("norm halfnorm uniform expon laplace logistic", ()),
    **each("cauchy halfcauchy gumbel_r", ()),
    **each("gamma invgamma chi2 t", (0.6,), (1,), (3.5,), (60,)),
    **each("lognorm weibull_min pareto vonmises", (0.6,), (1,), (3.5,)),
    **each("beta f", (0.6, 0.8), (1, 4), (7, 2.5), (30, 45)),
    "skewnorm": [(-3,), (0,), (1.5,)],
    "truncnorm": [(-1, 2), (3, 7), (-9, -8.5), (0.5, np.inf), (-np.inf, 1)],
}
DISCRETE = {
    "bernoulli": [(0.2,), (0.9,)],
    "binom": [(1, 0.4), (7, 0.8), (200, 0.3)],
    "betabinom": [(7, 0.6, 2.5), (60, 20, 30)],
    "nbinom": [(0.7, 0.1), (5, 0.6), (40, 0.3)],
    "geom": [(0.05,), (0.8,)],
    "poisson": [(0.3,), (6,), (150,)],
}
UNIVARIATE = CONTINUOUS | DISCRETE
METHODS = ["logpdf", "pdf", "logpmf", "pmf", "cdf", "logcdf", "sf", "logsf"]
LOC, SCALE = 0.5, 2.0

each_family = pytest.mark.parametrize("name", UNIVARIATE)


def methods_of(name, among=METHODS):
    family = getattr(tp.stats, name)
    return {method: getattr(family, method) for method in among if hasattr(family, method)}


def arguments(name, others=(), first=0.03):
    """A row for each set of shapes, with points across the distribution and then `others`."""
    shapes = list(np.array(UNIVARIATE[name], float).T[..., None])
    rest = [np.array(2.0)] if name in DISCRETE else [np.array(LOC), np.array(SCALE)]
    chances = np.array([[first, 0.3, 0.45, 0.6, 0.85, 0.97]])
    points = getattr(scipy.stats, name).ppf(chances, *shapes, *rest)
    return [np.hstack([points, np.tile(others, (len(points), 1))]), *shapes, *rest]


def check_values(names, dtype, device, tolerance):
    feeds, found, expected = Feeds(), {}, {}
    for name in names:
        arrays = [x.astype(dtype) for x in arguments(name, [-3, 0.5, 1, 2, 2.5, 3, 9, np.nan])]
        xs = list(map(feeds, arrays))
        for method, function in methods_of(name).items():
            found[name, method] = function(*xs)
            theirs = getattr(getattr(scipy.stats, name), method)
            with np.errstate(all="ignore"):
                expected[name, method] = theirs(*(x.astype(float) for x in arrays))
    for key, actual in run(found, feeds, device).items():
        assert actual.dtype == dtype
        np.testing.assert_allclose(
            actual, expected[key], tolerance, tolerance * 1e-2, err_msg=str(key)
        )
    assert device == "reference" or tp.Session(device=device).plan(found, feeds).host_nodes == []


def test_the_tables_cover_every_family():
    assert {*tp.stats.__all__} - {*UNIVARIATE} == {*JOINT}


@each_family
@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 2e-4)])
def test_values(name, dtype, tolerance):
    check_values([name], dtype, "reference", tolerance)


@on_devices("cpu", SLOW_OPENCL)
def test_some_compiled_values(device):
    check_values(["truncnorm", "weibull_min", "poisson"], "float64", device, 1e-12)


@pytest.mark.slow
@each_family
def test_all_compiled_values(name, compiled_device):
    check_values([name], "float32", compiled_device, 2e-4)


@each_family
def test_parameters_have_scipys_names(name):
    shapes = (getattr(scipy.stats, name).shapes or "").replace(",", "").split()
    expected = ["k", *shapes, "loc"] if name in DISCRETE else ["x", *shapes, "loc", "scale"]
    for function in methods_of(name).values():
        assert list(inspect.signature(function).parameters) == expected
        assert pickle.loads(pickle.dumps(function)) is function


# Their distribution functions are long, and like those of gamma, beta and norm.
LONG = ("binom", "chi2", "f", "invgamma", "nbinom", "truncnorm")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in LONG)) for name in UNIVARIATE]
)
def test_derivatives(name):
    feeds = Feeds()
    # Nearer to a pole at the support's start, differences are no reference.
    xs = list(map(feeds, arguments(name, first=0.2)))
    counts = 2 if name in ("binom", "betabinom") else 1  # These have no derivative.
    varying = xs[counts:-1] if name in DISCRETE else xs
    # The second derivatives of what distribution functions are made of are in tests/special.
    for method, function in methods_of(name, ["logpdf", "logpmf", "logcdf"]).items():
        order, rng = 1 if method == "logcdf" else 2, np.random.default_rng(0)
        check_derivatives([([function(*xs)], varying)], feeds, "reference", rng, order)


@each_family
def test_outside_the_support_is_impossible_and_has_gradient_zero(name):
    feeds, (_, *parameters) = Feeds(), arguments(name)
    points = np.array([-np.inf, np.inf, -40.0, 2.25, 1e3])
    theirs = getattr(scipy.stats, name)
    low, high = theirs.support(*parameters)
    is_outside = np.isinf(points) | (points < low) | (points > high)
    is_outside |= (points == 2.25) & (name in DISCRETE)
    xs = list(map(feeds, [np.where(is_outside, points, np.inf), *parameters]))
    (log,) = (function(*xs) for function in methods_of(name, ["logpdf", "logpmf"]).values())
    others = [function(*xs) for function in methods_of(name, ["pdf", "cdf", "logsf"]).values()]
    ys = [log] if name in DISCRETE else [log, *others]
    value, slopes = run([log, tp.gradients(ys, xs, unconnected="zero")], feeds, "reference")
    assert (value == -np.inf).all()
    assert all((slope == 0).all() for slope in slopes)


@each_family
def test_invalid_parameters_give_nan_as_in_scipy(name):
    found, expected, valid = [], [], [x.flat[0] for x in arguments(name)]
    for position in range(1, len(valid)):
        given = [*valid[:position], np.array([-1.5, 0, 1, 1.5, np.nan]), *valid[position + 1 :]]
        for method, function in methods_of(name, ["logpdf", "logpmf", "cdf"]).items():
            found.append(tp.isnan(function(*given)))
            with np.errstate(all="ignore"):
                low, _ = getattr(scipy.stats, name).support(*given[1:])
            expected.append((method, position, np.isnan(low) | np.isnan(given[position])))
    for actual, (*where, wanted) in zip(run(found, device="reference"), expected, strict=True):
        assert actual.tolist() == wanted.tolist(), where


def upper_gamma(a, x):
    return mp.gammainc(a, x, regularized=True)


def lower_beta(a, b, x):
    return mp.betainc(a, b, 0, x, regularized=True)


def poisson_mass(k, mu):
    return mp.exp(k * mp.log(mu) - mu - mp.loggamma(k + 1))


FAR = [
    ("norm.logcdf", (-1e4,), mp.ncdf),
    ("norm.logcdf", (20.0,), mp.ncdf),
    ("lognorm.logsf", (1e30, 0.5), lambda x, s: mp.ncdf(-mp.log(x) / s)),
    ("halfnorm.logsf", (50.0,), lambda x: 2 * mp.ncdf(-x)),
    ("truncnorm.logsf", (42.0, 40.0, np.inf), lambda x, a, _: mp.ncdf(-x) / mp.ncdf(-a)),
    ("skewnorm.logpdf", (-30.0, 9.0), lambda x, a: 2 * mp.npdf(x) * mp.ncdf(a * x)),
    ("gamma.logsf", (2e3, 0.3), lambda x, a: upper_gamma(a, x)),
    ("gamma.logcdf", (1e-3, 400.0), lambda x, a: mp.gammainc(a, 0, x, regularized=True)),
    ("gamma.logpdf", (1e12 + 1e6, 1e12), lambda x, a: poisson_mass(a - 1, x)),
    ("beta.logcdf", (1e-4, 300.0, 20.0), lambda x, a, b: lower_beta(a, b, x)),
    ("t.logsf", (1e30, 25.0), lambda x, n: lower_beta(n / 2, 0.5, n / (n + x * x)) / 2),
    ("cauchy.logpdf", (1e200,), lambda x: 1 / (mp.pi * (1 + x * x))),
    ("cauchy.logcdf", (-1e100,), lambda x: mp.atan(-1 / x) / mp.pi),
    ("gumbel_r.logsf", (900.0,), lambda x: -mp.expm1(-mp.exp(-x))),
    ("weibull_min.logcdf", (1e-9, 50.0), lambda x, c: -mp.expm1(-(x**c))),
    ("poisson.logpmf", (1e12, 1e12 + 3e6), poisson_mass),
    ("poisson.logcdf", (3.0, 1e4), lambda k, mu: upper_gamma(k + 1, mu)),
    ("binom.logpmf", (0.0, 50.0, 1e-20), lambda k, n, p: (1 - p) ** n),
    (
        "binom.logpmf",
        (2.5e11, 1e12, 0.25 + 2**-20),
        lambda k, n, p: mp.binomial(n, k) * p**k * (1 - p) ** (n - k),
    ),
    ("nbinom.logsf", (5e3, 2.5, 0.5), lambda k, n, p: lower_beta(k + 1, n, 1 - p)),
]


@pytest.mark.parametrize(("name", "point", "exact"), FAR, ids=[row[0] for row in FAR])
def test_logarithms_and_their_slopes_keep_their_digits_far_out(name, point, exact):
    family, method = name.split(".")
    feeds = Feeds()
    xs, position = list(map(feeds, point)), -1 if family in DISCRETE else 0
    y = methods_of(family)[method](*xs)
    found = run([y, *tp.gradients(y, [xs[position]])], feeds, "reference")

    def logarithm(x):
        numbers = list(map(mp.mpf, point))
        numbers[position] = x
        return mp.log(exact(*numbers))

    with mp.workdps(130):
        at = mp.mpf(point[position])
        expected = [logarithm(at), mp.diff(logarithm, at, h=at * mp.mpf(10) ** -15)]
    np.testing.assert_allclose(found, list(map(float, expected)), rtol=2e-12)


def test_students_t_is_smooth_at_its_centre_and_normal_at_infinity():
    feeds = Feeds()
    x, df = feeds([0, 1e-9, -1e-4, 2e-4, 1e-3, 0.1, -3]), np.array([[0.5], [4], [1e3], [np.inf]])
    y = tp.stats.t.cdf(x, df)
    value, slope = run([y, *tp.jvp(y, [x], [tp.ones_like(x)])], feeds, "reference")
    np.testing.assert_allclose(value, scipy.stats.t.cdf(feeds[x], df), rtol=1e-12)
    np.testing.assert_allclose(slope, scipy.stats.t.pdf(feeds[x], df), rtol=1e-10)


@on_devices("reference", SLOW_OPENCL)
def test_in_the_rows_of_a_loop_of_a_saved_graph(graph, device, tmp_path):
    points, shapes = np.array([[0.2, 1.0], [3.0, 40.0]]), np.array([0.5, 6.0])
    a = tp.constant(shapes, name="a")
    in_rows = tp.vmap(tp.stats.gamma.logsf)
    total, _ = tp.scan(lambda total, x: (total + in_rows(x, a), None), np.zeros(2), points)
    tp.identity(total, name="total")
    graph.save(tmp_path / "model.tpg")
    with tp.Graph.load(tmp_path / "model.tpg") as loaded:
        found = run([loaded["total"], *tp.gradients(loaded["total"], loaded["a"])], device=device)
    below, value, above = (
        scipy.stats.gamma.logsf(points, shapes + step).sum(axis=0) for step in (-1e-5, 0, 1e-5)
    )
    np.testing.assert_allclose(found, [value, (above - below) / 2e-5], rtol=1e-8)


def test_certain_outcomes_have_probability_one():
    stats, k = tp.stats, np.array([0, 1, 3])
    found = [stats.poisson.pmf(k, 0), stats.binom.pmf(k, 3, 0), stats.binom.pmf(k, 3, 1)]
    found += [stats.bernoulli.pmf(k, 1), stats.nbinom.pmf(k, 2, 1), stats.geom.pmf(k, 1)]
    assert (
        np.array(run(found, device="reference")).tolist() == np.eye(3)[[0, 0, 2, 1, 0, 1]].tolist()
    )


@pytest.mark.parametrize(
    ("name", "bound", "shapes", "mass"),
    [
        ("poisson", 0, (), lambda k, mu: mu**k * mp.exp(-mu) / mp.factorial(k)),
        ("geom", 1, (), lambda k, p: (1 - p) ** (k - 1) * p if k else 0),
        ("nbinom", 1, (2.5,), lambda k, p: mp.binomial(k + 1.5, k) * p**2.5 * (1 - p) ** k),
        *(
            (name, bound, shapes, lambda k, p, n=n: binomial_mass(k, n, p))
            for name, shapes, n in [("bernoulli", (), 1), ("binom", (3,), 3)]
            for bound in (0, 1)
        ),
    ],
)
def test_a_mass_has_its_derivatives_at_a_parameters_bound(name, bound, shapes, mass):
    counts, family = range(5), getattr(tp.stats, name)
    parameter = tp.constant(np.full(len(counts), float(bound)))
    values = family.pmf(np.array(counts), *shapes, parameter)
    (slopes,) = tp.gradients(values, parameter)
    found = run([values, slopes, *tp.gradients(slopes, parameter)])
    exact = [[mp.diff(partial(mass, k), bound, order) for k in counts] for order in range(3)]
    np.testing.assert_allclose(found, np.array(exact, float), atol=1e-12)


def binomial_mass(k, n, p):
    return mp.binomial(n, k) * p**k * (1 - p) ** (n - k) if k <= n else 0


def test_a_multinomial_mass_has_its_slopes_where_a_class_is_impossible():
    p = tp.constant(np.tile([0, 0.25, 0.75], (3, 1)))
    mass = tp.stats.multinomial.pmf([[1, 1, 0], [2, 0, 0], [0, 1, 1]], 2, p)
    slopes = run(tp.gradients(mass, p)[0])
    np.testing.assert_allclose(slopes, [[0.5, 0, 0], [0, 0, 0], [0, 1.5, 0.5]], atol=1e-15)


def test_a_huge_coefficient_does_not_spoil_a_mass_of_zero():
    p = tp.constant(0.0)
    mass = tp.stats.binom.pmf(5000, 10_000, p)
    assert run([mass, *tp.gradients(mass, p)]) == [0, 0]


def test_the_geometric_distribution_has_slopes_where_success_is_certain(device):
    counts, p = np.arange(4), tp.constant(np.ones(4))
    methods = [tp.stats.geom.cdf, tp.stats.geom.logcdf, tp.stats.geom.sf]
    slopes = run([tp.gradients(method(counts, p), p)[0] for method in methods], device=device)
    np.testing.assert_array_equal(slopes, [[0, 1, 0, 0], [0, 1, 0, 0], [0, -1, 0, 0]])


def test_counts_do_not_widen_float32():
    assert tp.stats.poisson.logpmf(np.arange(3), np.float32(2)).dtype == "float32"
    assert tp.stats.binom.logpmf(np.arange(3), 5, 0.5).dtype == "float64"
    with pytest.raises(
        TypeError, match=r"(?s)real numbers.*norm\.logpdf|norm\.logpdf.*real numbers"
    ):
        tp.stats.norm.logpdf(1j)


RNG = np.random.default_rng(0)
ROOTS = RNG.normal(size=(2, 3, 3))
COVS, MEAN, POINTS = ROOTS @ ROOTS.mT + np.eye(3), RNG.normal(size=3), RNG.normal(size=(4, 2, 3))
SHARES, ALPHA = RNG.dirichlet([2, 2, 2], 4), np.array([0.6, 2, 5])
JOINT = {
    "multivariate_normal": [
        (POINTS, MEAN, COVS[0]),
        (POINTS[0, 0], MEAN, ALPHA),
        (POINTS, MEAN, np.array(2.0)),
        (MEAN, np.array(0.5), np.array(2.0)),
    ],
    "dirichlet": [(SHARES.T[:2], ALPHA), (SHARES[0, :2], ALPHA), (SHARES.T, ALPHA)],
    "multinomial": [(np.array([[1, 0, 4], [2, 2, 1], [5, 1, 0]]), np.array(5), SHARES[0])],
}


@pytest.mark.parametrize("name", JOINT)
@on_devices("reference", "cpu", SLOW_OPENCL)
def test_joint_values(name, device):
    feeds, found, expected = Feeds(unknown_sizes=name != "dirichlet"), [], []
    for arrays in JOINT[name]:
        for method, function in methods_of(name).items():
            found.append(function(*map(feeds, arrays)))
            expected.append(getattr(getattr(scipy.stats, name), method)(*arrays))
    for actual, wanted in zip(run(found, feeds, device), expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=1e-12, strict=True)


def test_joint_derivatives():
    feeds, stats = Feeds(), tp.stats
    x, mean, covs, shares, alpha = map(feeds, [POINTS, MEAN, COVS, SHARES.T[:2], ALPHA])
    cases = [
        ([stats.multivariate_normal.logpdf(x, mean, covs)], [x, mean, covs]),
        ([stats.multivariate_normal.logpdf(x, mean, covs[0])], [x, mean, covs]),
        ([stats.dirichlet.logpdf(shares, alpha)], [shares, alpha]),
        ([stats.multinomial.logpmf([1, 0, 4], 5, tp.nn.softmax(mean, axis=0))], [mean]),
    ]
    check_derivatives(cases, feeds, "reference", np.random.default_rng(0))


def test_a_bad_covariance_spoils_only_its_own_points():
    covs = np.stack([COVS[0], -COVS[1]])
    found = evaluate(tp.stats.multivariate_normal.logpdf, POINTS, MEAN, covs)
    expected = scipy.stats.multivariate_normal.logpdf(POINTS[:, 0], MEAN, COVS[0])
    np.testing.assert_allclose(found[:, 0], expected, rtol=1e-12)
    assert np.isnan(found[:, 1]).all()


def test_off_the_simplex():
    feeds = Feeds()
    x, alpha = feeds([[0.5, -0.1], [0.4, 0.6], [0.3, 0.5]]), feeds(ALPHA)
    y = tp.stats.dirichlet.logpdf(x, alpha)
    others = [tp.stats.dirichlet.logpdf(x, -alpha), tp.stats.multinomial.logpmf([1, 1], 2, [1, 1])]
    value, slopes, invalid = run([y, tp.gradients(y, [x, alpha]), others], feeds, "reference")
    assert (value == -np.inf).all() and not any(slope.any() for slope in slopes)
    assert all(np.isnan(y).all() for y in invalid)


def test_components_must_match():
    with pytest.raises(tp.TensorPlayError, match="equally many components along their last"):
        tp.stats.multivariate_normal.logpdf(POINTS, [0.0], 1.0)
    with pytest.raises(tp.TensorPlayError, match="equally many components along their first"):
        tp.stats.dirichlet.logpdf(SHARES, ALPHA)


def test_what_only_scipy_has_says_what_to_write():
    with pytest.raises(TypeError, match=r"frozen; call one of .*logpdf.* \(x, loc, scale\)"):
        tp.stats.norm(0, 1)
    with pytest.raises(AttributeError, match=r"tp.stats.poisson has no logpdf; .*logpmf"):
        tp.stats.poisson.logpdf(1, 2)
    with pytest.raises(AttributeError, match=r"tp\.random has the draws"):
        tp.stats.gamma.rvs(2)
    assert tp.stats.betabinom.__doc__.endswith("one of its methods:\nlogpmf, pmf.\n")
