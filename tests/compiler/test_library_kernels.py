"""`cholesky` and `solve_triangular` as kernels, against NumPy and SciPy."""

import itertools

import numpy as np
import pytest
import scipy.linalg
from support import SLOW_OPENCL, Feeds, assert_same, on_devices, random_like, run

import tensorplay as tp

DTYPES = ["float32", "float64", "complex64", "complex128"]
# Around the sides at which tiles, vectors along a row, and for complex numbers LAPACK, take over.
SIDES = [1, 2, 5, 17, 32, 33, 70]


def definite(shape, dtype, seed=0):
    root = random_like(np.random.default_rng(seed), np.empty(shape, dtype))
    return (root @ root.conj().mT / shape[-1] + 2 * np.eye(shape[-1])).astype(dtype)


def solved(a, b, **options):
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    a, b = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b))
    solutions = [scipy.linalg.solve_triangular(a[i], b[i], **options) for i in np.ndindex(batch)]
    return np.reshape(solutions, b.shape)


def check(cases, feeds, device):
    """Each (tensor, expected), in one run that never returns to NumPy."""
    outputs, session = [y for y, _ in cases], tp.Session(device=device)
    assert session.plan(outputs, feeds).host_nodes == []
    for actual, (_, expected) in zip(session.run(outputs, feeds), cases, strict=True):
        assert_same(actual, expected)


def sides_on(device, dtype):
    """OpenCL leaves the largest complex ones to the host."""
    return SIDES[:-1] if device == "opencl" and "complex" in dtype else SIDES


@on_devices("cpu", SLOW_OPENCL)
@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_cholesky_factorises_the_hermitian_part(device, dtype, unknown_sizes):
    feeds, cases = Feeds(unknown_sizes), []
    for side, batch in zip(sides_on(device, dtype), itertools.cycle([(3,), (), (2, 2)])):
        a = definite((*batch, side, side), dtype, side)
        skew = (np.triu(a, 1) - np.triu(a, 1).conj().mT) / 4
        cases.append((tp.linalg.cholesky(feeds(a + skew)), np.linalg.cholesky(a)))
    check(cases, feeds, device)


@on_devices("cpu", SLOW_OPENCL)
@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("dtype", DTYPES)
def test_a_triangular_solve_reads_only_its_triangle(device, dtype, unknown_sizes):
    feeds, cases, rng = Feeds(unknown_sizes), [], np.random.default_rng(0)
    batches = [((), ()), ((3,), ()), ((), (2,)), ((2, 1), (3,)), ((2,), (2,))]
    for number, (side, columns) in enumerate(itertools.product(SIDES, [1, 3, 19])):
        (own, others), lower, unit = batches[number % 5], number % 2 == 0, number % 4 > 1
        a = definite((*own, side, side), dtype, side)
        b = random_like(rng, np.empty((*others, side, columns), dtype))
        is_read = np.tri(side, k=-unit, dtype=bool)
        spoiled = np.where(is_read if lower else is_read.T, a, np.nan).astype(dtype)
        options = {"lower": lower, "unit_diagonal": unit}
        y = tp.linalg.solve_triangular(feeds(spoiled), feeds(b), **options)
        cases.append((y, solved(a, b, **options)))
    check(cases, feeds, device)


def failure(y, feeds, device):
    with pytest.raises(np.linalg.LinAlgError) as caught:
        run(y, feeds, device)
    return type(caught.value), str(caught.value)


@pytest.mark.parametrize("side", [3, 40])
def test_errors_are_those_of_the_reference(side, compiled_device):
    a, feeds = definite((3, side, side), "float64"), Feeds()
    a[1, 2, 2] = 0
    x = feeds(a)
    for y in (tp.linalg.cholesky(x), tp.linalg.solve_triangular(x, np.ones((side, 2)))):
        assert failure(y, feeds, compiled_device) == failure(y, feeds, "reference")


@pytest.mark.parametrize("side", [3, 40])
def test_a_matrix_that_is_not_finite_spoils_only_itself(side, compiled_device):
    a, feeds = definite((3, side, side), "float32"), Feeds()
    a[0, 0, -1], a[2, 1, 1] = np.nan, -np.inf
    y = tp.linalg.cholesky(feeds(a))
    assert_same(run(y, feeds, compiled_device), run(y, feeds, "reference"))


def test_a_failure_in_a_loop_assigns_nothing_and_the_session_goes_on(compiled_device):
    shifts, total = tp.placeholder("float64", (None,)), tp.Variable(0.0)

    def trip(carry, shift):
        return carry + tp.sum(tp.linalg.cholesky(np.eye(2) * shift)), ()

    step = total.assign(tp.scan(trip, np.float64(0), shifts)[0])
    session = tp.Session(device=compiled_device)
    assert session.plan(step, {shifts: [1, 4]}).host_nodes == []
    with pytest.raises(np.linalg.LinAlgError, match="not positive definite"):
        session.run(step, {shifts: [1, -1, 4]})
    assert session.run(total) == 0
    assert session.run(step, {shifts: [1, 9, 4]}) == 12


def test_one_session_changes_algorithm_with_the_size():
    x, session = tp.placeholder("float64", (None, None)), tp.Session()
    y = tp.linalg.solve_triangular(tp.linalg.cholesky(x), x, lower=True)
    for side in (4, 50, 0, 6, 1, 40):
        a = definite((side, side), "float64") if side else np.zeros((0, 0))
        assert_same(session.run(y, {x: a}), np.linalg.cholesky(a).T)


def test_a_profile_names_the_routine():
    feeds = Feeds()
    y = tp.linalg.cholesky(feeds(definite((50, 50), "complex128")))
    profile = tp.Session().profile(y, feeds)
    assert [kernel.ops for kernel in profile.kernels if kernel.name == "zpotrf"] == ["cholesky"]


@pytest.mark.parametrize("function", [tp.linalg.eigh, tp.linalg.svd])
@pytest.mark.parametrize(("side", "is_on_host"), [(9_000, False), (27_000, True)])
def test_a_workspace_that_lapack_cannot_count_is_left_to_numpy(function, side, is_on_host):
    matrix = tp.broadcast_to(number := tp.placeholder("float32", ()), (side, side))
    assert bool(tp.Session().plan(function(matrix)[0], {number: 1}).host_nodes) == is_on_host
