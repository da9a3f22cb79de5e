"""LU and Cholesky factors in SciPy's form, and banded systems, on each of their kernels."""

import numpy as np
import pytest
import scipy.linalg
from support import Feeds, assert_same, check_derivatives, evaluate, random_like, run

import tensorplay as tp

la = tp.linalg


def draw(*shape, dtype="float64"):
    return random_like(np.random.default_rng(sum(shape)), np.empty(shape, dtype))


def natively(outputs, feeds, device):
    assert device == "reference" or tp.Session(device=device).plan(outputs, feeds).host_nodes == []
    return run(outputs, feeds, device)


@pytest.mark.parametrize(("side", "dtype"), [(6, "float64"), (37, "float64"), (19, "complex128")])
def test_lu_factors_and_pivots_are_scipys(side, dtype, device):
    feeds, a, b = Feeds(), draw(2, side, side, dtype=dtype), draw(side, 3)
    factors = la.lu_factor(feeds(a))
    solutions = [la.lu_solve(factors, feeds(b), trans) for trans in range(3)]
    (lu, pivots), found = natively([factors, solutions], feeds, device)
    for i in range(2):
        expected = scipy.linalg.lu_factor(a[i])
        assert_same(lu[i], expected[0])
        assert_same(pivots[i], expected[1])
        for trans, x in enumerate(found):
            assert_same(x[i], scipy.linalg.lu_solve(expected, b, trans), ulps=1024)


def test_lu_factor_shares_the_factorisation_of_solve():
    a = tp.placeholder("float64", (5, 5))
    fetches = [la.lu_factor(a), la.det(a)]
    together, *apart = (len(tp.Session().plan(x).kernels) for x in (fetches, *fetches))
    assert together == sum(apart) - 1


def test_factors_pass_through_jit_and_carries():
    a, b = draw(4, 4), draw(4)
    a = a @ a.T + np.eye(4)
    expected = np.linalg.solve(a @ a, b)
    for factorise, solve in [(la.lu_factor, la.lu_solve), (la.cho_factor, la.cho_solve)]:

        def twice(factors, x, solve=solve):
            return tp.fori_loop(0, 2, lambda _, s: (s[0], solve(*s)), (factors, x))[1]

        assert_same(tp.jit(twice)(tp.jit(factorise)(a), b), expected)


@pytest.mark.parametrize("lower", [False, True])
def test_cholesky_reads_one_triangle(lower):
    a, b = draw(3, 3, dtype="complex128"), draw(3)
    a = a @ a.conj().T + np.eye(3)
    is_read = np.tri(3, dtype=bool) if lower else np.tri(3, dtype=bool).T
    factor, flag = la.cho_factor(np.where(is_read, a, np.nan), lower)
    solution = la.cho_solve((tp.where(is_read, factor, np.nan), flag), b)
    assert flag is lower
    assert_same(run(solution, device="reference"), np.linalg.solve(a, b))


@pytest.mark.parametrize(
    ("lower", "upper", "side", "width", "dtype"),
    [
        (1, 1, 9, 1, "float64"),
        (2, 1, 9, 11, "float32"),
        (0, 2, 5, 2, "float64"),
        (3, 0, 2, 1, "float64"),
        (2, 2, 7, 1, "complex128"),
        (9, 8, 30, 2, "complex128"),
        (5, 11, 40, 1, "float64"),
        (7, 7, 4, 1, "float32"),
    ],
)
def test_banded_systems_pivot_and_never_read_the_corners(lower, upper, side, width, dtype, device):
    bands, b = draw(2, lower + upper + 1, side, dtype=dtype), draw(3, 1, side, width, dtype=dtype)
    if lower and upper:
        bands[:, upper, ::3] = 0
    rows = np.arange(-upper, lower + 1)[:, None] + np.arange(side)
    is_inside, columns = (rows >= 0) & (rows < side), np.indices(rows.shape)[1]
    dense = np.zeros((2, side, side), dtype)
    dense[:, rows[is_inside], columns[is_inside]] = bands[:, is_inside]
    feeds = Feeds(unknown_sizes=width == 2)
    xs = [feeds(np.where(is_inside, bands, np.nan)), feeds(b)]
    x, weights = la.solve_banded((lower, upper), *xs), draw(3, 2, side, width, dtype=dtype)
    found = natively([x, *tp.gradients(x, xs, [weights])], feeds, device)
    solution, right = np.linalg.solve(dense, b), np.linalg.solve(dense.conj().mT, weights)
    slope = -(right @ solution.conj().mT).sum(0)[:, rows.clip(0, side - 1), columns] * is_inside
    for pair in zip(found, [solution, slope, right.sum(1, keepdims=True)], strict=True):
        assert_same(*pair, ulps=16 * np.linalg.cond(dense).max())


@pytest.mark.parametrize("lower", [2, 6])
def test_a_banded_matrix_that_is_not_finite_spoils_only_itself(lower):
    bands, b = draw(12, lower + 2, 5), draw(5)
    for i in range(5):
        bands[2 * i, 1, i], bands[2 * i + 1, 1:, i] = np.nan, np.inf
    x = evaluate(lambda *xs: la.solve_banded((lower, 1), *xs, on_error="nan"), bands, b)
    assert np.isnan(x[:10:2]).all()
    for i in (10, 11):
        assert_same(x[i], scipy.linalg.solve_banded((lower, 1), bands[i], b))


def test_a_long_tridiagonal_system_and_its_gradient_take_linear_memory():
    side, feeds = 200_000, Feeds()
    below, main, above, b = draw(side - 1), 6 + draw(side), draw(side - 1)[::-1], draw(side)
    xs = list(map(feeds, (below, main, above, b)))
    x = la.solve_tridiagonal(*xs)
    fetches = [x, *tp.gradients(x, xs)]
    assert tp.Session().plan(fetches, feeds).peak_bytes < 30 * 8 * side
    bands = [np.r_[0, above], main, np.r_[below, 0]]
    assert_same(run(fetches, feeds)[0], scipy.linalg.solve_banded((1, 1), bands, b))


def test_implicit_steps_differentiate_in_a_loop():
    def diffuse(rate, start):
        beside, main = tp.full(5, -rate), tp.full(6, 1 + 2 * rate)
        return tp.fori_loop(0, 4, lambda _, u: la.solve_tridiagonal(beside, main, beside, u), start)

    feeds = Feeds()
    xs = [feeds(0.3), feeds(draw(6))]
    check_derivatives([([diffuse(*xs)], xs)], feeds, "cpu", np.random.default_rng(0))


# Each gets a stack of two matrices, of which the second is all ones.
SOLVERS = {
    "lu": lambda a, b, **options: la.lu_solve(la.lu_factor(a), b, **options),
    "cholesky": lambda a, b, **options: la.cho_solve(la.cho_factor(a, **options), b, **options),
    "tridiagonal": lambda a, b, **options: la.solve_tridiagonal(
        *(la.diagonal(a, offset=k) for k in (-1, 0, 1)), b, **options
    ),
}


@pytest.mark.parametrize("name", SOLVERS)
def test_a_singular_matrix_raises_or_gives_nan(name, device):
    feeds, b = Feeds(), np.array([1.0, 2.0])
    a = feeds([[[2.0, 1], [1, 3]], [[1, 1], [1, 1]]])
    with pytest.raises(la.LinAlgError):
        run(SOLVERS[name](a, b), feeds, device)
    x = SOLVERS[name](a, b, on_error="nan")
    solution, slope = run([x, *tp.gradients(tp.where(tp.isnan(x), 0, x), a)], feeds, device)
    assert_same(solution, np.array([[0.2, 0.6], [np.nan, np.nan]]))
    assert np.isfinite(slope[0]).all() and slope[0].any() and not slope[1].any()


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda a, b: la.lu_factor(a[:2]), "square"),
        (lambda a, b: la.lu_solve(a, b), "pair that lu_factor"),
        (lambda a, b: la.lu_solve((a, [0, 1, 3]), b), "pivot 3 is out of range"),
        (lambda a, b: la.lu_solve((a, [0, 1]), b), "the pivots"),
        (lambda a, b: la.lu_solve((a, b), b), "must be an integer"),
        (lambda a, b: la.lu_solve(la.lu_factor(a), b[:2]), "the right side"),
        (lambda a, b: la.lu_solve(la.lu_factor(a), b, 3), "trans must be"),
        (lambda a, b: la.cho_solve(a, b), "pair that cho_factor"),
        (lambda a, b: la.cho_solve(la.lu_factor(a), b), "use lu_solve"),
        (lambda a, b: la.solve_banded((1, 2), a, b), "take 4 rows"),
        (lambda a, b: la.solve_banded((3, -1), a, b), "not negative"),
        (lambda a, b: la.solve_banded((1, 1), a, b[:2]), "right side"),
        (lambda a, b: la.solve_tridiagonal(b, b, b[1:], b), "lower diagonal, which is one shorter"),
    ],
)
@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_bad_arguments_are_named(function, message, unknown_sizes):
    with pytest.raises(tp.TensorPlayError, match=message):
        evaluate(function, np.eye(3), np.ones(3), unknown_sizes=unknown_sizes)
