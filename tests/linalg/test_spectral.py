"""`eig`, `sqrtm` and `polar`, where values repeat and where there is no answer."""

from functools import partial

import numpy as np
import pytest
import scipy.linalg
from support import Feeds, assert_same, check_derivatives, evaluate, gradient_of, run

import tensorplay as tp

la = tp.linalg
RNG = np.random.default_rng(0)
BASIS = RNG.normal(size=(3, 3)) + 2 * np.eye(3)
ROTATION = np.linalg.qr(BASIS).Q
UNITARY = np.linalg.qr(BASIS + 1j * BASIS[::-1]).Q
TWICE = np.diag([2.0, 2.0, 5.0])
JORDAN = np.array([[2.0, 1, 0], [0, 2, 0], [0, 0, 5]])
HERMITIAN = [np.eye(3), ROTATION @ TWICE @ ROTATION.T, UNITARY @ TWICE @ UNITARY.conj().T]
SKEWED = BASIS @ TWICE @ np.linalg.inv(BASIS)

on_reference = partial(evaluate, device="reference")


@pytest.mark.parametrize(
    ("function", "matrices"),
    [
        (lambda a: [la.sqrtm(a)], [*HERMITIAN, SKEWED, JORDAN, 1j * JORDAN]),
        (lambda a: [la.sqrtm(a, hermitian=True)], HERMITIAN),
        (la.polar, [*HERMITIAN, ROTATION, UNITARY[:, :2], 3 * ROTATION[:2]]),
        (partial(la.polar, side="left"), [ROTATION[:, :2], UNITARY[:2]]),
    ],
    ids=["sqrtm", "hermitian", "polar", "left"],
)
@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_derivatives_at_repeated_values_to_third_order(function, matrices, unknown_sizes):
    for matrix in matrices:
        feeds = Feeds(unknown_sizes)
        a, order = feeds(matrix), 2 if unknown_sizes else 3
        rng = np.random.default_rng(1)
        check_derivatives([(list(function(a)), [a])], feeds, "reference", rng, order)


def test_forward_mode_and_hessians_at_the_identity(device):
    def derivatives(direction):
        t = tp.constant(0.0)
        a = np.eye(3) + t * direction
        results = [la.sqrtm(a), la.sqrtm(a, hermitian=True), la.polar(a).U]
        slopes = tp.jvp(results, t, 1.0)
        return slopes, tp.jvp(slopes[:2], t, 1.0)

    slopes, curvatures = evaluate(derivatives, BASIS, device=device)
    even = (BASIS + BASIS.T) / 2
    expected = [BASIS / 2, even / 2, BASIS - even, -BASIS @ BASIS / 4, -even @ even / 4]
    for pair in zip(slopes + curvatures, expected, strict=True):
        assert_same(*pair)


def test_only_the_general_cases_are_on_the_host():
    a = tp.placeholder("float32", (2, 3, 3))

    def on_host(y):
        return len(tp.Session().plan([y, *tp.gradients(tp.real(y), a)]).host_nodes)

    assert on_host(la.sqrtm(a, hermitian=True)) == on_host(la.polar(a).P) == 0
    assert (on_host(la.eigvals(a)), on_host(la.sqrtm(a))) == (1, 2)


@pytest.mark.parametrize("hermitian", [False, True])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_square_roots_at_the_edge_of_their_domain(hermitian, dtype):
    thin = RNG.normal(size=(20, 4, 2)).astype(dtype)
    singular = np.concat([thin @ thin.mT, np.zeros((1, 4, 4), dtype)])
    root = partial(la.sqrtm, hermitian=hermitian)
    found = on_reference(root, singular)
    assert_same(found @ found, singular)
    stack = np.array([np.diag(d) for d in ([4, 9], [4, -1e-3], [4, np.nan], [4, 0])], dtype)
    roots, slopes = on_reference(root, stack), on_reference(gradient_of(root), stack)
    assert_same(roots[[0, 3]], np.sqrt(stack[[0, 3]]))
    assert np.isnan(roots[1:3]).all() and np.isnan(slopes[1:]).all()
    assert_same(slopes[0], 1 / np.array([[4, 5], [5, 6]], dtype))


def test_a_root_is_complex_only_if_the_matrix_is():
    for matrix in (np.array([[1.0, 2], [3, -4]]), np.array([[1.0, 2], [2, -4]])):
        assert np.isnan(on_reference(la.sqrtm, matrix)).all()
        assert_same(on_reference(la.sqrtm, matrix + 0j), scipy.linalg.sqrtm(matrix + 0j))
    assert np.isnan(on_reference(la.sqrtm, np.array([[0.0, 1], [0, 0]]))).all()


@pytest.mark.parametrize(
    "matrix",
    [
        np.diag([1.0, 0], k=1),
        np.diag([1j, 0], k=1),
        [[0.0, 1, 1], [0, 0, 0], [0, 0, 1]],
        [[1.0, -1], [1, -1]],
        [[1, 1e9, 0], [0, 1, 0], [0, 0, -1]],
    ],
)
def test_a_matrix_without_a_root_gives_nan(matrix):
    assert np.isnan(on_reference(la.sqrtm, np.array(matrix))).all()


def test_a_product_of_singular_covariances_has_a_real_root():
    a, b = np.random.default_rng(0).normal(size=(2, 40, 20, 10))
    root = on_reference(la.sqrtm, (a @ a.mT) @ (b @ b.mT))
    expected = np.linalg.svdvals(a.mT @ b).sum(axis=-1)
    np.testing.assert_allclose(np.linalg.trace(root), expected, rtol=1e-6)


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize("shape", [(4, 2), (2, 4)])
def test_polar_factors_are_scipys(shape, side):
    a = RNG.normal(size=shape) + 1j * RNG.normal(size=shape)
    found = on_reference(partial(la.polar, side=side), a)
    for pair in zip(found, scipy.linalg.polar(a, side), strict=True):
        assert_same(*pair)


def test_eigenvectors_have_their_own_derivatives_phase_included():
    feeds = Feeds()
    xs = [feeds(RNG.normal(size=(2, 5, 5))), feeds(BASIS + 1j * BASIS.T[::-1])]
    assert run(la.eigvals(xs[0]), feeds).imag.any()
    check_derivatives([(list(la.eig(a)), [a]) for a in xs], feeds, "reference", RNG)


def test_eigenvalues_that_repeat():
    def cubes(a):
        return tp.real(la.eigvals(a) ** 3)

    def largest(a):
        return tp.max(tp.real(la.eigvals(a)))

    def last_vector(a):
        return tp.real(la.eig(a).eigenvectors[:, 2])

    def rebuilt(a):
        values, vectors = la.eig(a)
        return tp.real(vectors * (values - 2) @ vectors.mT)

    for matrix in (TWICE, SKEWED):
        assert_same(on_reference(gradient_of(cubes), matrix), 3 * (matrix @ matrix).T, ulps=256)
    assert np.isnan(on_reference(gradient_of(cubes), JORDAN)).any()
    assert_same(on_reference(gradient_of(largest), JORDAN), np.diag([0.0, 0, 1]))
    expected = np.array([[0, 0, 1], [0, 0, 1], [0, 0, 0]]) / 3
    assert_same(on_reference(gradient_of(last_vector), TWICE), expected)
    for function in (lambda a: tp.real(la.eig(a).eigenvectors), rebuilt):
        assert np.isnan(on_reference(gradient_of(function), TWICE)).any()


@pytest.mark.parametrize(
    "function", [lambda a: tp.real(la.eig(a)[1]), la.sqrtm, lambda a: la.polar(a).U]
)
def test_a_matrix_with_nan_spoils_only_itself(function):
    def selected(a):
        return tp.where(tp.isnan(function(a)), 0, function(a))

    slopes = on_reference(gradient_of(selected), np.stack([BASIS, np.full((3, 3), np.nan)]))
    assert_same(slopes, np.stack([on_reference(gradient_of(function), BASIS), np.zeros((3, 3))]))


def test_masks_follow_the_batch_that_a_shared_matrix_is_broadcast_to():
    def chosen(a, directions, select):
        (root,) = tp.vmap(lambda d: tp.jvp(la.sqrtm(a), a, d))(directions)
        return select(root)

    a, directions = np.stack([BASIS, SKEWED]), RNG.normal(size=(2, 2, 3, 3))
    is_first = np.array([True, False])[:, None, None, None]
    masked, sliced = (
        on_reference(gradient_of(partial(chosen, select=select)), a, directions)
        for select in (lambda y: tp.where(is_first, y, 0), lambda y: y[0])
    )
    assert_same(masked, sliced)
