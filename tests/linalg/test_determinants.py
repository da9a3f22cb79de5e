"""`det` is a polynomial, so its derivatives of every order exist at a matrix of any rank."""

import itertools

import mpmath
import numpy as np
import pytest
from support import Feeds, evaluate, on_devices, random_like, run

import tensorplay as tp
from tensorplay.linalg import det
from tensorplay.registry import ops

HESSIAN_2X2 = np.fliplr(np.diag([1.0, -1, -1, 1])).reshape(2, 2, 2, 2)


def by_columns(a, directions):
    """A derivative of `det`, which is linear in each column: directions take columns' places."""
    total = 0
    for columns in itertools.permutations(range(len(a)), len(directions)):
        mixed = a.astype(complex)
        for column, direction in zip(columns, directions, strict=True):
            mixed[:, column] = direction[:, column]
        total += np.linalg.det(mixed)
    return total


def gradient_by_columns(a, directions):
    units = np.eye(a.size).reshape(-1, *a.shape)
    return np.reshape([by_columns(a, [*directions, unit]) for unit in units], a.shape)


def hessian_by_columns(a):
    units = np.eye(a.size).reshape(-1, *a.shape)
    return np.reshape([gradient_by_columns(a, [unit]).real for unit in units], a.shape * 2)


def with_singular_values(rng, values, dtype):
    like = np.zeros((len(values),) * 2, np.result_type(dtype, float))
    u, v = (np.linalg.qr(random_like(rng, like))[0] for _ in range(2))
    return ((u * values) @ v).astype(dtype)


def assert_close(actual, expected, dtype):
    """The matrices here, and so their minors, have a size of about 1."""
    assert (actual.shape, actual.dtype) == (np.shape(expected), dtype)
    scale = max(np.abs(expected).max(), 1)
    np.testing.assert_allclose(actual, expected, rtol=0, atol=200 * np.finfo(dtype).eps * scale)


@pytest.mark.parametrize("gap", [1, 1e-6, 1e-12, 0])
def test_the_hessian_of_two_by_two_is_constant(gap, device):
    a = np.array([[1, 2], [2, 4 + gap]], float)
    assert (evaluate(lambda x: tp.hessian(det(x), x), a, device=device) == HESSIAN_2X2).all()


SPECTRA = [
    (2, 1.5, 1, 0.5),
    *((2, 1.5, 1, small) for small in (0.05, 1e-3, 1e-12, 0)),
    *((2, 1, 1e-7, 1e-8), (2, 1, 0, 0), (2, 1e-4, 1e-8, 1e-12), (2, 0, 0, 0), (0, 0, 0, 0)),
]


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_every_order_at_every_rank_in_both_modes(dtype, device):
    rng, feeds = np.random.default_rng(0), Feeds(unknown_sizes=True)
    stack = np.stack([with_singular_values(rng, values, dtype) for values in SPECTRA])
    directions = [random_like(rng, stack) / 2 for _ in range(5)]
    x = feeds(stack)
    forward = weighted = det(x)
    fetches = []
    for direction in map(feeds, directions):
        (forward,) = tp.jvp(forward, x, [direction])
        reverse = tp.conj(tp.gradients(tp.real(weighted), x)[0])
        weighted = reverse * direction
        fetches.append((forward, reverse))
    with tp.Session(device=device) as session:
        # Alone, a well-conditioned matrix takes another way than beside a singular one.
        for rows in [slice(None), *(slice(i, i + 1) for i in range(len(stack)))]:
            results = session.run(fetches, {key: value[rows] for key, value in feeds.items()})
            cases = list(zip(stack[rows], *(each[rows] for each in directions), strict=True))
            for order, (slopes, gradients) in enumerate(results):
                assert_close(slopes, [by_columns(a, d[: order + 1]) for a, *d in cases], dtype)
                expected = [gradient_by_columns(a, d[:order]) for a, *d in cases]
                assert_close(gradients, expected, dtype)


def test_high_orders_of_a_larger_matrix():
    rng = np.random.default_rng(1)
    a = with_singular_values(rng, (2, 1, 0.7, 1e-3, 1e-9, 0), float)
    directions = rng.normal(size=(6, 6, 6))

    def slopes(x):
        ys = [det(x)]
        for direction in directions:
            ys += tp.jvp(ys[-1], x, [direction])
        return ys[1:]

    for order, slope in enumerate(evaluate(slopes, a, device="reference"), start=1):
        assert_close(slope, by_columns(a, directions[:order]), "float64")


@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_hessians_under_vmap(mode, device):
    stack = np.stack([np.arange(1, 10).reshape(3, 3) / 10, np.ones((3, 3)), np.eye(3)])
    hessians = tp.vmap(lambda a: tp.jacobian(tp.gradients(det(a), a)[0], a, mode=mode))
    actual = evaluate(hessians, stack, device=device)
    assert_close(actual, list(map(hessian_by_columns, stack)), "float64")


def test_a_large_matrix_whose_largest_values_overflow_together():
    values = np.float32([2.0**8] * 130 + [2.0**-8] * 130 + [0, 0])
    corner = np.diag(np.float32(np.arange(262) == 261))
    actual = evaluate(lambda x: tp.hvp(det(x), x, corner), np.diag(values))
    np.testing.assert_allclose(actual, np.diag(np.arange(262) == 260), atol=1e-6)


def test_small_entries_of_a_graded_hessian_keep_their_digits():
    values = [1e10, 1.0, 1e-10]
    hessian = evaluate(lambda x: tp.hessian(det(x), x), np.diag(values))
    actual = [hessian[1, 1, 2, 2], hessian[0, 0, 2, 2], hessian[0, 0, 1, 1]]
    np.testing.assert_allclose(actual, values, rtol=1e-14)


def test_nan_stays_in_its_own_matrix(device):
    stack = np.stack([np.ones((3, 3)), np.full((3, 3), np.nan)])
    direction = np.arange(9.0).reshape(3, 3) ** 2 / 64
    actual = evaluate(lambda x: tp.hvp(tp.sum(det(x)), x, x * 0 + direction), stack, device=device)
    assert_close(actual[0], gradient_by_columns(stack[0], [direction]), "float64")
    assert np.isnan(actual[1]).all()


def test_a_hessian_survives_a_file(tmp_path, graph):
    x = tp.placeholder("float64", (3, 3), name="x")
    tp.identity(tp.hessian(det(x), x), name="hessian")
    graph.save(tmp_path / "det.tpg")
    with tp.Graph.load(tmp_path / "det.tpg"):
        actual = run("hessian", {"x": np.ones((3, 3))})
    assert_close(actual, hessian_by_columns(np.ones((3, 3))), "float64")


@pytest.mark.parametrize("shape", [(2, 2), (3, 2), (3,), (5, 3, 3)])
def test_a_direction_must_fit_its_matrix(shape):
    with pytest.raises(ValueError, match="shape"):
        ops.cofactors(np.ones((2, 3, 3)), np.ones(shape))


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_the_gradient_at_a_well_conditioned_matrix_keeps_its_digits(device):
    a = np.eye(17) + np.random.default_rng(0).normal(size=(4, 17, 17)) / 1000
    with mpmath.workdps(30):
        matrices = [mpmath.matrix(each.tolist()) for each in a]
        expected = np.array([(mpmath.det(m) * (m**-1).T).tolist() for m in matrices], float)
    a[-1, 0, 0] = expected[-1] = np.nan  # It must cost the others no digits.
    (found,) = evaluate(lambda x: tp.gradients(tp.sum(det(x)), [x]), a, device=device)
    np.testing.assert_allclose(found, expected, rtol=0, atol=8 * np.finfo(float).eps)


@on_devices("reference", "cpu")
def test_the_sign_of_a_large_complex_determinant_has_size_1(device):
    a = random_like(np.random.default_rng(0), np.empty((9, 200, 200), "complex128"))
    sign = evaluate(lambda x: tp.linalg.slogdet(x).sign, a, device=device)
    np.testing.assert_allclose(abs(sign), 1, rtol=2 * np.finfo(float).eps)
