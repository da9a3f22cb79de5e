"""LU and what follows from it, `qr` and `eigh` as kernels, against NumPy."""

import itertools

import numpy as np
import pytest
from support import SLOW_OPENCL, Feeds, assert_same, on_devices, random_like, run

import tensorplay as tp
from tensorplay.registry import ops

# Each type once, and each kind of type with sizes that are known and that are not.
KINDS = pytest.mark.parametrize(
    ("dtype", "unknown_sizes"),
    [("float32", False), ("float64", True), ("complex64", True), ("complex128", False)],
)
BATCHES = [(3,), (), (2, 2)]


def normal(shape, dtype, seed=0):
    return random_like(np.random.default_rng([seed, *shape]), np.empty(shape, dtype))


def needing_pivots(shape, dtype):
    """Well conditioned, with a determinant of about 1, and no diagonal to speak of."""
    return (
        np.linalg.qr(normal(shape, dtype)).Q + normal(shape, dtype, 1) / (8 * shape[-1])
    ).astype(dtype)


def check(cases, feeds, device, ulps=64):
    """Each (tensor, expected), in one run that never returns to NumPy."""
    outputs, session = [y for y, _ in cases], tp.Session(device=device)
    assert session.plan(outputs, feeds).host_nodes == []
    for actual, (_, expected) in zip(session.run(outputs, feeds), cases, strict=True):
        assert_same(actual, expected, ulps)


def system_cases(a, b, feeds):
    x, y = feeds(a), feeds(b)
    return [
        (tp.linalg.solve(x, y), np.linalg.solve(a, b)),
        (ops.solve(x, y, transposed=True), np.linalg.solve(a.mT, b)),
        (tp.linalg.inv(x), np.linalg.inv(a)),
        (tp.linalg.det(x), np.linalg.det(a)),
        (tp.linalg.slogdet(x * 2).sign, np.linalg.slogdet(a * 2).sign),
        (tp.linalg.slogdet(x * 2).logabsdet, np.linalg.slogdet(a * 2).logabsdet),
    ]


@on_devices("cpu", SLOW_OPENCL)
@KINDS
def test_systems_inverses_and_determinants(device, dtype, unknown_sizes):
    feeds, cases = Feeds(unknown_sizes), []
    for own, side, others, columns in [
        ((3,), 1, (), 2),
        ((), 3, (2,), 1),
        ((2, 1), 7, (3,), 19),
        ((2,), 17, (2,), 3),
        ((2, 1), 19, (2,), 2),
        ((), 43, (2,), 1),
    ]:
        a, b = needing_pivots((*own, side, side), dtype), normal((*others, side, columns), dtype)
        cases += system_cases(a, b, feeds)
    check(cases, feeds, device)


@pytest.mark.parametrize("dtype", ["float32", pytest.param("float64", marks=pytest.mark.slow)])
def test_the_largest_real_matrices_go_to_lapack(dtype):
    feeds, a = Feeds(), needing_pivots((513, 513), dtype)
    definite = a @ a.T
    cases = system_cases(a, normal((513, 2), dtype), feeds)
    cases.append((tp.linalg.cholesky(feeds(definite)), np.linalg.cholesky(definite)))
    check(cases, feeds, "cpu", ulps=1024)


def test_the_largest_real_triangles_go_to_blas():
    feeds, side = Feeds(), 2049
    differences = np.eye(side, dtype="float32") - np.eye(side, k=-1, dtype="float32")
    b = np.round(normal((side, 2), "float32"))
    y = tp.linalg.solve_triangular(feeds(differences), feeds(b), lower=True)
    check([(y, np.cumsum(b, axis=0))], feeds, "cpu", ulps=0)


@pytest.mark.parametrize("side", [3, 20])
def test_single_precision_is_worked_in_double(side):
    """At a condition number of 1e5, single precision would leave two digits."""
    u, feeds = np.linalg.qr(normal((side, side), "float64")).Q, Feeds()
    a = (u * np.geomspace(1, 1e-5, side) @ u.T * 100).astype("float32")
    check(system_cases(a, normal((side, 2), "float32"), feeds), feeds, "cpu", ulps=2)


def test_one_factorisation_serves_a_matrix_and_its_gradients():
    feeds = Feeds()
    a, b = feeds(needing_pivots((20, 20), "complex128")), feeds(normal((20,), "complex128"))
    solutions = tp.linalg.solve(a, b) + tp.linalg.solve(a, b * b) + tp.linalg.inv(a)[0]
    loss = tp.sum(tp.abs(solutions)) + tp.linalg.slogdet(a).logabsdet + tp.abs(tp.linalg.det(a))
    slopes = [
        *tp.gradients(loss, [a, b]),
        *tp.jvp(loss, a, [a * a]),
        tp.jacobian(solutions.real, b),
    ]
    profile = tp.Session().profile([loss, *slopes], feeds, repeats=1)
    assert [kernel.name for kernel in profile.kernels].count("zgetrf") == 1


def test_a_loop_of_small_systems_is_one_kernel():
    def step(a, shift):
        return tp.linalg.inv(a + shift * np.eye(3)), tp.linalg.slogdet(a).logabsdet

    feeds = Feeds()
    outputs = tp.scan(step, feeds(np.eye(3) + 0.25), feeds(np.linspace(1, 2, 50)))
    profile = tp.Session().profile(outputs, feeds, repeats=1)
    assert [kernel.calls for kernel in profile.kernels if "inv" in kernel.ops] == [1]
    for pair in zip(run(outputs, feeds), run(outputs, feeds, "reference"), strict=True):
        assert_same(*pair)


@on_devices("cpu", SLOW_OPENCL)
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
@pytest.mark.parametrize("side", [4, 21])
def test_a_singular_matrix(side, dtype, device):
    a, feeds = needing_pivots((3, side, side), dtype), Feeds()
    a[1, :, 2], a[2, 1] = 0, 0
    x = feeds(a)
    sign, log = np.linalg.slogdet(a)
    cases = zip(
        [tp.linalg.det(x), *tp.linalg.slogdet(x * 2)],
        [np.linalg.det(a), sign, log + side * np.log(log.dtype.type(2))],
        strict=True,
    )
    check(list(cases), feeds, device)
    for y in (tp.linalg.inv(x), tp.linalg.solve(x, a[0])):
        with pytest.raises(np.linalg.LinAlgError, match="Singular matrix"):
            run(y, feeds, device)


@on_devices("cpu", SLOW_OPENCL)
def test_textbook_singular_matrices_have_a_pivot_of_exactly_zero(device):
    counting, feeds = np.arange(9.0).reshape(3, 3), Feeds()
    a = np.stack([counting, counting + 1, np.ones((3, 3)), np.outer([1, 2, 3], [4, 5, 6])])
    check([(tp.linalg.det(feeds(a)), np.zeros(4))], feeds, device)


def test_a_repeated_row_cancels_exactly_across_tiles():
    a, feeds = normal((37, 37, 37), "float64"), Feeds()
    for i in range(37):
        a[i, i] = a[i, i - 11]
    check([(tp.linalg.det(feeds(a)), np.zeros(37))], feeds, "cpu")


def test_a_subnormal_pivot():
    a, feeds = np.array([[2.0**-1060, 1], [2.0**-1061, 1]]), Feeds()
    check([(tp.linalg.slogdet(feeds(a)).logabsdet, -1061 * np.log(2))], feeds, "cpu")


@on_devices("cpu", SLOW_OPENCL)
def test_determinants_whose_pivots_are_out_of_range_together(device):
    diagonals = [[1e200, 1e200, -1e-200, 1e-200], [1e-200, 1e-200, 1e200, 3e200], [1e200] * 4]
    a, feeds = np.array(list(map(np.diag, diagonals))), Feeds()
    x = feeds(a)
    cases = [(tp.linalg.det(x), [-1, 3, np.inf])]
    cases += zip(tp.linalg.slogdet(x), np.linalg.slogdet(a), strict=True)
    check(cases, feeds, device, ulps=1024)


@pytest.mark.parametrize("side", [3, 20])
@on_devices("cpu", SLOW_OPENCL)
def test_nan_fails_nothing_and_stays_in_its_matrix(side, device):
    a, feeds = needing_pivots((3, side, side), "float64"), Feeds()
    a[0, 1, 1], a[2, :, 0] = np.nan, 0
    a[2, -1, 0] = np.nan
    x = feeds(a)
    outputs = [tp.linalg.inv(x), tp.linalg.det(x), tp.linalg.slogdet(x)[1], *tp.linalg.eigh(x)]
    for result in run(outputs, feeds, device):
        assert np.isnan(result[::2]).all()
        assert np.isfinite(result[1]).all()


@on_devices("cpu", SLOW_OPENCL)
@pytest.mark.parametrize("dtype", ["float64", "complex64"])
def test_the_gradient_of_a_determinant_of_any_rank(dtype, device):
    feeds, cases = Feeds(), []
    for side in (1, 4, 18):
        a = needing_pivots((4, side, side), dtype)
        a[1, :, 0], a[2, -1], a[3, :, :2] = 0, 0, 0
        minors = np.empty_like(a)
        for i, j in np.ndindex(side, side):
            minors[:, i, j] = (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a, i, 1), j, 2))
        x = feeds(a)
        cases.append((tp.gradients(tp.sum(tp.real(tp.linalg.det(x))), x)[0], minors.conj()))
    check(cases, feeds, device)


@on_devices("cpu", SLOW_OPENCL)
@KINDS
def test_qr_has_numpys_signs(device, dtype, unknown_sizes):
    feeds, cases = Feeds(unknown_sizes), []
    shapes = [(1, 1), (5, 1), (4, 4), (9, 6), (40, 17)]
    for shape, batch in zip(shapes, itertools.cycle(BATCHES)):
        a = normal((*batch, *shape), dtype)
        cases += zip(tp.linalg.qr(feeds(a)), np.linalg.qr(a), strict=True)
    check(cases, feeds, device)


@on_devices("cpu", SLOW_OPENCL)
@KINDS
def test_eigh_diagonalises_the_hermitian_part(device, dtype, unknown_sizes):
    feeds, cases = Feeds(unknown_sizes), []
    sides = [1, 7, 26] if device == "cpu" else [1, 7, 25]
    for side, batch in zip(sides, itertools.cycle(BATCHES)):
        a = normal((*batch, side, side), dtype)
        hermitian = a / 2 + a.conj().mT / 2
        values, vectors = tp.linalg.eigh(feeds(a))
        cases += [
            (y, np.linalg.eigvalsh(hermitian)) for y in (values, tp.linalg.eigvalsh(feeds(a)))
        ]
        cases.append((vectors * values[..., None, :] @ ops.adjoint(vectors), hermitian))
        cases.append((ops.adjoint(vectors) @ vectors, np.eye(side, dtype=dtype) + 0 * a))
    check(cases, feeds, device)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_eigenvectors_have_numpys_signs(dtype):
    feeds, cases = Feeds(unknown_sizes=True), []
    for side in (2, 3, 4, 6, 30):
        root = normal((5, side, side), dtype)
        a = root + root.conj().mT
        cases.append((tp.linalg.eigh(feeds(a)).eigenvectors, np.linalg.eigh(a).eigenvectors))
    check(cases, feeds, "cpu", ulps=1024)


@on_devices("cpu", SLOW_OPENCL)
def test_matrices_with_zeros_ties_and_extreme_sizes(device):
    plain = normal((4, 4), "float64")
    special = [np.zeros((4, 4)), np.eye(4), np.diag([3.0, -1, 3, 0]), np.fliplr(np.eye(4))]
    special += [np.kron(np.eye(2), [[2, 1], [1, 2]]), np.diag([1e-30, 1, 1e30, 1e-300])]
    special += [(plain + plain.T) * size for size in (1e-300, 1e-160, 1e160, 1e300)]
    x, session = tp.placeholder("float64", (4, 4)), tp.Session(device=device)
    outputs = [*tp.linalg.eigh(x), *tp.linalg.qr(x)]
    for a in special:
        expected = [*np.linalg.eigh(a), *np.linalg.qr(a)]
        for pair in zip(session.run(outputs, {x: a}), expected, strict=True):
            assert_same(*pair)


def test_lapack_never_sees_a_matrix_that_is_not_finite():
    a, feeds = normal((3, 30, 30), "float32"), Feeds()
    a[0, 0, -1], a[2, 1, 1] = np.nan, -np.inf
    outputs = tp.linalg.eigh(feeds(a))
    for pair in zip(run(outputs, feeds), run(outputs, feeds, "reference"), strict=True):
        assert_same(*pair)


@pytest.mark.slow
def test_a_gpu_without_double_precision(pose):
    pose(is_processor=False, has_float64=False)
    feeds, a = Feeds(), needing_pivots((3, 6, 6), "float32")
    cases = system_cases(a, normal((6, 2), "float32"), feeds)
    cases += zip(tp.linalg.qr(feeds(a)), np.linalg.qr(a), strict=True)
    cases.append((tp.linalg.eigvalsh(feeds(a)), np.linalg.eigvalsh(a / 2 + a.mT / 2)))
    check(cases, feeds, "opencl")


@pytest.mark.parametrize("side", [4, 40])
@pytest.mark.parametrize("values_come_first", [True, False])
def test_values_alone_and_with_vectors_of_one_matrix(side, values_come_first):
    root, feeds = normal((side, side), "float64"), Feeds()
    x = feeds(root @ root.T)
    before, (_, vectors), after = tp.linalg.eigvalsh(x), tp.linalg.eigh(x), tp.linalg.eigvalsh(x)
    values = before if values_come_first else after
    check([(vectors * values @ vectors.T, feeds[x])], feeds, "cpu")


@KINDS
def test_svd_is_numpys(dtype, unknown_sizes):
    feeds, cases = Feeds(unknown_sizes), []
    for shape in [(1, 1), (3, 4, 4), (2, 90, 3), (5, 31), (40, 33)]:
        a = normal(shape, dtype)
        expected = np.linalg.svd(a, full_matrices=False)
        cases += zip(tp.linalg.svd(feeds(a), full_matrices=False), expected, strict=True)
        cases += [(tp.linalg.svdvals(feeds(2 * a)), 2 * expected.S)]
        cases += [(tp.linalg.pinv(feeds(a)), np.linalg.pinv(a))] * (shape[-1] != 33)
    check(cases, feeds, "cpu")


def test_least_squares_decomposes_once():
    a, b, feeds = normal((9, 4), "float64"), normal((9, 2), "float64"), Feeds()
    fit = tp.linalg.lstsq(feeds(a), feeds(b))
    solution, residuals, _, values = np.linalg.lstsq(a, b)
    check(list(zip(fit, (solution, residuals, np.int64(4), values), strict=True)), feeds, "cpu")
    kernels = tp.Session().profile(list(fit), feeds, repeats=1).kernels
    assert [kernel.calls for kernel in kernels if kernel.name == "dgesdd"] == [1]


@pytest.mark.parametrize("side", [2, 3])
@pytest.mark.parametrize(("dtype", "unknown_sizes"), [("float32", True), ("float64", False)])
def test_tiny_determinants_in_lanes(side, dtype, unknown_sizes, compiled_device):
    a, feeds = normal((203, side, side), dtype), Feeds(unknown_sizes)
    a[1, 0], a[2, :, 0], a[3, 1], a[4, -1, -1], a[5, 0, 0] = 0, 0, a[3, 0], np.nan, 0
    a[6] = np.diag([np.finfo(dtype).tiny * 4, np.finfo(dtype).max / 4, 1][:side])
    determinant = tp.linalg.det(x := feeds(a))
    found, slopes = run(
        [determinant, *tp.gradients(tp.sum(determinant), x)], feeds, compiled_device
    )
    minors = [
        (-1) ** (i + j) * np.linalg.det(np.delete(np.delete(a[7:], i, 1), j, 2))
        for i, j in np.ndindex(side, side)
    ]
    assert_same(found[5:], np.linalg.det(a[5:]), 1024)
    assert not found[1:3].any() and abs(found[3]) < 1e-14
    assert np.isnan(found[4]) and np.isnan(slopes[4]).all()
    assert_same(slopes[7:].reshape(196, -1), np.stack(minors, axis=1))


@pytest.mark.parametrize(("side", "dtype"), [(161, "complex128"), (323, "float64")])
def test_the_gradient_of_a_large_cholesky_goes_by_blocks(side, dtype):
    root, weights, direction = (normal((2, side, side), dtype, seed) for seed in range(3))
    a, feeds = root @ root.conj().mT / side + np.eye(side), Feeds()
    x = feeds(a)
    (slope,) = tp.gradients(tp.sum(tp.real(tp.linalg.cholesky(x) * weights)), x)
    step = 1e-6 * (direction + direction.conj().mT) / 2
    change = ((np.linalg.cholesky(a + step) - np.linalg.cholesky(a - step)) * weights).real.sum()
    found = run(slope, feeds, "reference")
    np.testing.assert_allclose(np.vdot(found, direction).real, change / 2e-6, rtol=1e-6)
    np.testing.assert_allclose(found, found.conj().mT, atol=1e-12)
