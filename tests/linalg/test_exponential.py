"""`expm`, against SciPy and against closed forms where scaling and squaring can lose digits."""

import numpy as np
import pytest
import scipy.linalg
from support import Feeds, assert_same, random_like, run

import tensorplay as tp


def exponential(a, device="cpu", unknown_sizes=False):
    feeds = Feeds(unknown_sizes)
    y, session = tp.linalg.expm(feeds(a)), tp.Session(device=device)
    assert session.plan(y, feeds).host_nodes == []
    return session.run(y, feeds)


@pytest.mark.sweep(4)
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])
@pytest.mark.parametrize(("side", "unknown_sizes"), [(1, False), (5, False), (37, True)])
def test_each_matrix_of_a_batch_gets_its_own_scale(dtype, side, unknown_sizes):
    scales = np.array([0, 1e-9, 0.3, 2, 25])[:, None, None] / np.sqrt(side)
    a = (
        random_like(np.random.default_rng(side), np.empty((5, side, side), dtype)) * scales
    ).astype(dtype)
    expected = scipy.linalg.expm(a.astype(np.promote_types(dtype, "float64")))
    errors = abs(exponential(a, "cpu", unknown_sizes) - expected).max(axis=(1, 2))
    assert (errors <= 200 * np.finfo(dtype).eps * abs(expected).max(axis=(1, 2))).all()


def test_hard_triangles_keep_their_digits(compiled_device):
    fast, large = 1e9, 1e100
    chain = np.array([[-fast, 0], [fast, -1]])
    decayed = np.array([[0, 0], [fast / (fast - 1), 1]]) / np.e
    sheared = np.array([[np.e, large * np.sinh(1)], [0, 1 / np.e]])
    a = np.array([chain, chain.T, [[1, large], [0, -1]], [[0, 1e300], [0, 0]], -1e300 * np.eye(2)])
    expected = np.array([decayed, decayed.T, sheared, [[1, 1e300], [0, 1]], np.zeros((2, 2))])
    np.testing.assert_allclose(exponential(a, compiled_device), expected, rtol=1e-13)


def test_a_long_rotation_stays_one():
    angle = 1000.0
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    np.testing.assert_allclose(exponential(np.array([[0, -angle], [angle, 0]])), turn, atol=1e-12)


def test_a_matrix_that_is_not_finite_spoils_only_itself():
    a, feeds = np.array([[[1, np.inf], [0, 1]], [[3, 1], [2, 1]], [[np.nan, 0], [0, 0]]]), Feeds()
    found, root = run(tp.linalg.expm(feeds(a)), feeds, "cpu"), np.sqrt(3)
    exact = np.e**2 * (np.cosh(root) * np.eye(2) + np.sinh(root) / root * (a[1] - 2 * np.eye(2)))
    assert np.isnan(found[::2]).all()
    assert_same(found[1], exact, 16)


def test_it_and_its_gradient_stay_native_in_a_loop():
    feeds, times = Feeds(), np.array([0.1, 3, 0.7])
    rates = feeds(np.array([[-1.0, 1], [2, -2]]))
    last, _ = tp.scan(lambda p, t: (p @ tp.linalg.expm(rates * t), ()), np.array([1.0, 0]), times)
    (slope,) = tp.gradients(last[0], [rates])
    assert tp.Session().plan(slope, feeds).host_nodes == []
    whole, corner = times.sum() * feeds[rates], np.array([[1.0, 0], [0, 0]])
    expected = times.sum() * scipy.linalg.expm_frechet(whole.T, corner)[1]
    assert_same(run(slope, feeds, "cpu"), expected)


def test_an_overflow_stays_out_of_the_empty_triangle():
    found = exponential(np.array([np.diag([2000.0, 1, 2]), np.triu(np.full((3, 3), 2000.0))]))
    np.testing.assert_allclose(found[0], np.diag([np.inf, np.e, np.e**2]))
    assert not np.tril(found[1], -1).any()
