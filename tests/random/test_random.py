import numpy as np
import pytest
import scipy.special
import scipy.stats
from support import assert_same, run

import tensorplay as tp
from tensorplay.registry import ops

COUNT = 100_000
# The seeds are fixed, so this says only how surprising a sample may be.
UNLIKELY = 1e-4


def test_the_bits_are_those_of_split_mix():
    def split_mix(state):
        while True:
            z = state = (state + 0x9E3779B97F4A7C15) % 2**64
            z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
            z = (z ^ z >> 27) * 0x94D049BB133111EB % 2**64
            yield z ^ z >> 31

    bits = run(ops.random_bits(np.uint64(0), np.arange(40))).tolist()
    assert bits[0] == 0xE220A8397B1DCDAF
    assert bits == [value for value, _ in zip(split_mix(0), bits, strict=False)]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_continuous_distributions(dtype):
    draws = [tp.random.uniform(COUNT, -2, 3, dtype), tp.random.normal((COUNT,), 1, 2, dtype)]
    uniform, normal = run(draws, seed=0)
    assert uniform.dtype == normal.dtype == dtype
    assert scipy.stats.kstest(uniform, "uniform", (-2, 5)).pvalue > UNLIKELY
    assert scipy.stats.kstest(normal, "norm", (1, 2)).pvalue > UNLIKELY


def test_uniform_never_reaches_its_upper_bound():
    assert run(tp.random.uniform(1000, 2**24, 2**24 + 2), seed=0).max() < 2**24 + 2


def assert_frequencies(values, probabilities):
    observed = np.bincount(values, minlength=len(probabilities))
    possible = np.array(probabilities) > 0
    assert not observed[~possible].any()
    expected = np.array(probabilities)[possible] * len(values)
    assert scipy.stats.chisquare(observed[possible], expected).pvalue > UNLIKELY


def test_discrete_distributions():
    logits = np.array([1000.0, -np.inf, 1001.0, 999.0])
    coin, die, classes = run(
        [
            tp.random.bernoulli(0.3, COUNT),
            tp.random.integers(-2, 4, COUNT),
            tp.random.categorical(logits, COUNT),
        ],
        seed=1,
    )
    assert_frequencies(coin.astype(int), [0.7, 0.3])
    assert_frequencies(die + 2, [1 / 6] * 6)
    assert_frequencies(classes, scipy.special.softmax(logits))


def test_integers_across_a_whole_type():
    small, large = run(
        [tp.random.integers(-128, 128, 5000, "int8"), tp.random.integers(0, 2**64, 64, "uint64")],
        seed=0,
    )
    assert (small.min(), small.max(), small.dtype) == (-128, 127, "int8")
    assert large.min() < 2**63 < large.max()


def test_every_permutation_is_equally_likely():
    _, orders = tp.scan(lambda c, _: (c, tp.random.permutation(3)), 0, length=6000)
    orders, rows = run([orders, tp.random.permutation(np.arange(8).reshape(4, 2))], seed=0)
    assert (np.sort(orders) == [0, 1, 2]).all()
    assert_frequencies(np.unique(orders, axis=0, return_inverse=True)[1], [1 / 6] * 6)
    assert sorted(rows.tolist()) == [[0, 1], [2, 3], [4, 5], [6, 7]]


def test_every_device_draws_the_same(compiled_device):
    x = tp.placeholder("float32", (None, 3))
    shape, random = tp.shape(x), tp.random
    exact = [
        random.uniform(shape),
        random.bernoulli(x),
        random.integers(9, shape=shape),
        random.permutation(shape[0]),
    ]
    fetches, feeds = (
        [*exact, random.categorical(x), random.normal(shape)],
        {x: np.full((21, 3), 0.5)},
    )
    *actual, normal = run(fetches, feeds, compiled_device, seed=5)
    *expected, reference_normal = run(fetches, feeds, "reference", seed=5)
    assert all(map(np.array_equal, actual, expected))
    assert_same(normal, reference_normal)
    assert tp.Session(device=compiled_device).plan(fetches, feeds).host_nodes == []


def test_nodes_runs_trips_and_seeds_draw_independently(device):
    def inner(carry, _):
        return carry, tp.random.uniform(2000)

    _, trips = tp.scan(lambda c, _: tp.scan(inner, c, length=2), 0, length=2)
    _, last = tp.while_loop(
        lambda c: c[0] < 2,
        lambda c: (c[0] + 1, tp.random.uniform(2000) - c[1]),
        (0, tp.zeros(2000, "float32")),
    )
    fetches = tp.stack(
        [tp.random.uniform(2000), tp.random.uniform(2000), last, *trips.reshape(4, -1)]
    )
    sessions = [tp.Session(device=device, seed=seed) for seed in (0, 1)]
    rows = np.concatenate([session.run(fetches) for session in sessions for _ in range(2)])
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 0.1


def test_without_a_seed_sessions_differ():
    x = tp.random.uniform(8)
    assert not np.array_equal(run(x), run(x))


def test_a_stream_advances_only_with_a_run_that_uses_it_and_commits(device):
    x, other, i = tp.random.uniform(4), tp.random.uniform(4), tp.placeholder("int64", ())
    undisturbed, session = (tp.Session(device=device, seed=3) for _ in range(2))
    assert np.array_equal(session.run(x), undisturbed.run(x))
    session.run(other)
    session.plan(x)
    session.run(x + 1, {x: np.zeros(4)})
    with pytest.raises(IndexError):
        session.run(x[i], {i: 9})
    assert np.array_equal(session.run(x), undisturbed.run(x))


def scale(x):
    return x * tp.random.uniform((), 1, 2, "float64")


@pytest.mark.parametrize(
    "function",
    [
        scale,
        lambda x: tp.cond(x > 0, scale, tp.negative, x),
        lambda x: tp.scan(lambda c, _: (scale(c), None), x, length=5, reverse=True)[0],
        lambda x: tp.while_loop(lambda c: c < 1e4, scale, x),
    ],
)
def test_a_gradient_sees_the_draws_of_its_forward_pass(function, device):
    x = tp.Variable(1.0)
    y = function(x)
    assert_same(*run([y, *tp.gradients(y, x)], device=device, seed=0))


def test_parameters_are_differentiable():
    mean, std = tp.Variable(np.float32(1)), tp.Variable(np.float32(2))
    x = tp.random.normal((), mean, std)
    value, of_mean, of_std = run([x, *tp.gradients(x, [mean, std])])
    assert (of_mean, of_std) == (1, pytest.approx((value - 1) / 2, abs=1e-6))


@pytest.mark.parametrize(
    "draw",
    [
        lambda: tp.random.uniform(3, dtype="int32"),
        lambda: tp.random.normal(3, mean=np.zeros(4)),
        lambda: tp.random.normal(0, 1, 3),
        lambda: tp.random.uniform(0, 1, 3),
        lambda: tp.random.bernoulli(1.5),
        lambda: tp.random.integers(3, 3),
        lambda: tp.random.integers(tp.Variable(3), 3),
        lambda: tp.random.integers(0, tp.Variable(np.uint8(0))),
        lambda: tp.random.integers([0, 1], [3, 4, 5]),
        lambda: tp.random.integers(0, 300, dtype="uint8"),
        lambda: tp.random.categorical([np.nan, 0.0]),
        lambda: tp.random.categorical([-np.inf, -np.inf]),
        lambda: tp.random.permutation(-1),
    ],
)
def test_bad_parameters(draw):
    with pytest.raises(tp.TensorPlayError):
        run(draw())
