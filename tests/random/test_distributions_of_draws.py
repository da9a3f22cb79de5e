"""The gamma family, Poisson counts, normal vectors and choices, with fixed seeds."""

import mpmath as mp
import numpy as np
import pytest
import scipy.stats
from support import SLOW_OPENCL, Feeds, on_devices, run

import tensorplay as tp

COUNT = 20_000
# Of a few dozen tests of a right distribution, none is likely to fall below this.
SIGNIFICANCE = 1e-4


def drawn(fetches, feeds=None, device="reference"):
    return run(fetches, feeds, device, seed=1)


def assert_follows(sample, distribution):
    assert scipy.stats.kstest(sample.astype(float), distribution.cdf).pvalue > SIGNIFICANCE


def assert_frequencies(sample, chances):
    counts = np.bincount(sample, minlength=len(chances))
    assert not counts[chances == 0].any()
    found = scipy.stats.chisquare(counts[chances > 0], chances[chances > 0] * sample.size)
    assert found.pvalue > SIGNIFICANCE


def assert_mean(sample, expected):
    sample = sample.astype(float)
    assert abs(sample.mean() - expected) < 4.5 * sample.std() / np.sqrt(sample.size)


CONTINUOUS = [
    ("exponential", (2.5,), scipy.stats.expon(scale=2.5)),
    *(("gamma", (a, 3), scipy.stats.gamma(a, scale=3)) for a in (0.2, 1, 2.5, 40, 1e8)),
    *(("loggamma", (a,), scipy.stats.loggamma(a)) for a in (1e-5, 0.7)),
    *(("beta", pair, scipy.stats.beta(*pair)) for pair in [(0.3, 0.8), (2, 700)]),
    ("chisquare", (3,), scipy.stats.chi2(3)),
    *(("standard_t", (df,), scipy.stats.t(df)) for df in (0.7, 9)),
]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("name", "parameters", "distribution"), CONTINUOUS)
def test_continuous_draws(name, parameters, distribution, dtype):
    sample = drawn(getattr(tp.random, name)(*parameters, shape=COUNT, dtype=dtype))
    assert (sample.shape, sample.dtype) == ((COUNT,), dtype)
    assert_follows(sample, distribution)


@pytest.mark.parametrize("lam", [0.3, 9.9, 10, 37.5, 1e5, 1e15, np.float32(1e15)])
def test_poisson(lam):
    given = tp.constant(lam) if isinstance(lam, np.float32) else lam
    sample, lam = drawn(tp.random.poisson(given, COUNT)), float(lam)
    assert sample.dtype == "int64"
    distribution = scipy.stats.poisson(lam) if lam < 1e9 else scipy.stats.norm(lam, lam**0.5)
    edges = np.unique(distribution.ppf(np.linspace(0.002, 0.998, 30)))
    chances = np.diff([0, *distribution.cdf(edges), 1])
    assert_frequencies(np.searchsorted(edges, sample), chances)
    if lam > 1e3:
        assert_frequencies(sample % 4, np.full(4, 0.25))


def test_rare_poisson_counts_keep_their_chances():
    none, small, large = drawn([tp.random.poisson(lam, 200_000) for lam in (0, 1e-4, 9.9)])
    assert not none.any()
    for hits, chance in [(small > 0, 1e-4), (large > 23, scipy.stats.poisson.sf(23, 9.9))]:
        assert scipy.stats.binomtest(hits.sum(), hits.size, chance).pvalue > SIGNIFICANCE


@on_devices("cpu", SLOW_OPENCL)
def test_devices_draw_alike_with_unknown_sizes_and_nothing_on_the_host(device):
    feeds = Feeds(unknown_sizes=True)
    a = feeds(np.geomspace(0.05, 300, 37))
    x = tp.random.gamma(a)
    fetches = [x, *tp.gradients(x, [a]), tp.random.poisson(a), tp.random.choice(a, 5, p=a)]
    for pair in zip(drawn(fetches, feeds, device), drawn(fetches, feeds), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-11, strict=True)
    assert tp.Session(device=device).plan(fetches, feeds).host_nodes == []


def test_a_draw_does_not_depend_on_its_neighbours():
    a = tp.placeholder("float64", (None,))
    draws = [tp.random.gamma(a), tp.random.poisson(a)]
    few, many = (drawn(draws, {a: np.resize([0.5, 30], size)}) for size in (4, 2000))
    assert [each.tolist() for each in few] == [each[:4].tolist() for each in many]


def exact_slopes(a, log_x):
    """The first two derivatives of the logarithm of the quantile, by implicit differentiation."""

    def mass(a, log_x):
        x = mp.exp(log_x)
        series = mp.hyp1f1(1, a + 1, x, maxterms=10**6)
        return mp.exp(a * log_x - x - mp.loggamma(a + 1)) * series

    point = mp.mpf(float(a)), mp.mpf(float(log_x))
    by_a, by_x, aa, ax, xx = (
        mp.diff(mass, point, orders) for orders in [(1, 0), (0, 1), (2, 0), (1, 1), (0, 2)]
    )
    slope = -by_a / by_x
    return float(slope), float(-(aa + 2 * ax * slope + xx * slope**2) / by_x)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-12), ("float32", 1e-4)])
def test_a_gamma_draw_moves_with_its_quantile(dtype, tolerance):
    feeds = Feeds()
    a = feeds(np.repeat([1e-8, 1e-3, 0.3, 1, 1.9, 7, 50, 3e3], 3), dtype)
    y = tp.random.loggamma(a)
    (slope,) = tp.gradients(y, [a])
    (forward,), (bend,) = tp.jvp(y, [a], [tp.ones_like(a)]), tp.gradients(slope, [a])
    values, *found = drawn([y, slope, forward, bend], feeds)
    with mp.workdps(30):
        first, second = np.array(
            [exact_slopes(*pair) for pair in zip(feeds[a], values, strict=True)]
        ).T
    np.testing.assert_allclose(found[:2], [first, first], rtol=tolerance)
    np.testing.assert_allclose(found[2], second, rtol=100 * tolerance)


@pytest.mark.parametrize("a", [0.01, 0.4, 6.0])
def test_gradients_are_those_of_the_expectations(a):
    feeds = Feeds()
    shapes = feeds(np.full(COUNT, a))
    shares = tp.random.dirichlet(tp.stack([shapes, tp.full_like(shapes, 2)], axis=-1))
    statistics = [
        (tp.random.gamma(shapes, 3), 3),
        (tp.random.chisquare(shapes) ** 2, 2 * a + 2),
        (tp.random.beta(shapes, 2), 2 / (a + 2) ** 2),
        (shares[:, 0], 2 / (a + 2) ** 2),
        (tp.random.standard_t(shapes + 9) ** 2, -2 / (a + 7) ** 2),
        (tp.random.exponential(shapes), 1),
    ]
    slopes = drawn([tp.gradients(y, [shapes])[0] for y, _ in statistics], feeds)
    for slope, (_, expected) in zip(slopes, statistics, strict=True):
        assert_mean(slope, expected)


def test_tiny_concentrations_give_vertices_and_finite_gradients():
    alpha = tp.constant([1e-6, 3e-6], "float32")
    shares = tp.random.dirichlet(alpha, 2000)
    sample, (slope,) = drawn([shares, tp.gradients(shares[:, 0], [alpha])])
    np.testing.assert_allclose(sample.sum(axis=1), 1, rtol=1e-6)
    assert_mean(sample[:, 0], 0.25)
    assert np.isfinite(slope).all()


def test_dirichlet_has_beta_marginals():
    sample = drawn(tp.random.dirichlet([0.5, 2, 4], (COUNT,)))
    for column, a in zip(sample.T, [0.5, 2, 4], strict=True):
        assert_follows(column, scipy.stats.beta(a, 6.5 - a))


def test_draws_in_rows_and_trips_are_fresh_and_differentiable():
    a = tp.constant(np.full(200, 1.5))
    rows = tp.vmap(tp.random.gamma)(a)
    trips = tp.scan(lambda _, x: (None, tp.random.gamma(x)), None, a)[1]
    for y in (rows, trips):
        sample, (slope,) = drawn([y, tp.gradients(y, [a])])
        assert_follows(sample, scipy.stats.gamma(1.5))
        above, below = (scipy.stats.gamma(1.5 + step).ppf for step in (1e-5, -1e-5))
        chance = scipy.stats.gamma(1.5).cdf(sample)
        np.testing.assert_allclose(slope, (above(chance) - below(chance)) / 2e-5, rtol=1e-6)


def test_a_saved_draw_can_be_differentiated_twice(graph, tmp_path):
    tp.identity(tp.random.gamma(tp.constant([0.4, 3.0], name="a")), name="x")
    graph.save(tmp_path / "draw.tpg")
    results = []
    for each in (graph, tp.Graph.load(tmp_path / "draw.tpg")):
        with each:
            results.append(drawn(tp.gradients(tp.gradients(each["x"], each["a"]), each["a"])))
    np.testing.assert_array_equal(*results)


def test_multivariate_normal():
    mean, cov = np.array([1.0, -2.0]), np.array([[2.0, 1.2], [1.2, 1.0]])
    scale = tp.constant(1.0)
    shared = tp.random.multivariate_normal(mean, cov * scale, COUNT)
    batched = tp.random.multivariate_normal(mean, np.stack([cov, 4 * cov]), (COUNT, 2))
    (slope,) = tp.gradients(tp.mean((shared[:, 0] - 1) * (shared[:, 1] + 2)), [scale])
    first, others, slope = drawn([shared, batched, slope])
    for sample, factor in [(first, 1), (others[:, 0], 1), (others[:, 1], 4)]:
        white = np.linalg.solve(np.linalg.cholesky(cov * factor), (sample - mean).T)
        assert_follows(white.ravel(), scipy.stats.norm())
        assert_follows((white**2).sum(axis=0), scipy.stats.chi2(2))
    assert abs(slope - 1.2) < 0.06
    assert tp.random.multivariate_normal(mean, np.stack([cov] * 3)).shape == (3, 2)


def test_choice():
    p, table = np.array([0.5, 0, 0.2, 0.3, 0]), np.arange(10).reshape(2, 5)
    equal, weighted, one, columns, all_five = drawn(
        [
            tp.random.choice(5, COUNT),
            tp.random.choice(5, COUNT, p=7 * p),
            tp.random.choice([4.0]),
            tp.random.choice(table, (3, 1), axis=1),
            tp.random.choice(5, 5, replace=False),
        ]
    )
    assert_frequencies(equal, np.full(5, 0.2))
    assert_frequencies(weighted, p)
    assert (one.shape, one, sorted(all_five)) == ((), 4, [0, 1, 2, 3, 4])
    assert columns.shape == (2, 3, 1) and (columns[1] == columns[0] + 5).all()


def test_weighted_choice_without_replacement():
    p = np.array([0.5, 0, 0.2, 0.3])
    pairs = drawn(tp.vmap(lambda _: tp.random.choice(4, 2, False, p))(tp.zeros(COUNT)))
    chances = np.outer(p / (1 - p), p) * (1 - np.eye(4))
    assert_frequencies(pairs @ [4, 1], chances.ravel())


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda x: tp.random.gamma(x - 1), "a must be positive"),
        (lambda x: tp.random.gamma(x * np.nan), "a must be positive"),
        (lambda x: tp.random.exponential(-x), "scale cannot be negative"),
        (lambda x: tp.random.poisson(x * np.inf), "lam must lie"),
        (lambda x: tp.random.choice(2, p=[x, -x]), "not negative"),
        (lambda x: tp.random.choice(2, 2, False, [x, 0]), "no more can be picked"),
        (lambda x: tp.random.choice(2, 3, False), "no more can be picked"),
        (lambda x: tp.random.choice(0), "at least one item"),
        (lambda x: tp.random.choice(3, p=[x, x]), "a weight for each item"),
        (lambda x: tp.random.gamma(x, (3,)), r"write shape=\(3,\)"),
        (lambda x: tp.random.multivariate_normal([x], np.eye(2)), "does not fit"),
    ],
)
def test_bad_parameters_are_refused(draw, message):
    feeds = Feeds()
    with pytest.raises(tp.TensorPlayError, match=message):
        drawn(draw(feeds(1.0)), feeds, "cpu")
