"""Special functions against mpmath over their ranges, and against SciPy at the edges."""

from functools import cache

import fit_special_functions
import numpy as np
import pytest
import scipy.special
import special_cases
from function_cases import CASES
from support import Feeds, check_derivatives, evaluate, gradient_of, run

import tensorplay as tp

# The errors of the value, the slopes and the second derivatives that docs/special.md allows.
BOUNDS = (8, 64, 256)
# It names these as exceptions.
WIDER = {"log_ndtr": (128, 64, 1024), "ive": (8, 256, 4096)}
# Their derivatives take a second or more to compile.
INTEGRALS = ["gammainc", "gammaincc", "betainc", "betaincc", "iv", "ive", "kv", "kve"]
table = cache(special_cases.table)

each_type = pytest.mark.parametrize("dtype", ["float64", "float32"])


def check_accuracy(name, total, dtype, device, order=2):
    found = special_cases.errors(name, *table(name, total), dtype, device, order)
    assert (np.array(found) <= WIDER.get(name, BOUNDS)[: order + 1]).all(), found


@each_type
@pytest.mark.parametrize("name", special_cases.CASES)
def test_values_and_two_derivatives(name, dtype):
    check_accuracy(name, 16, dtype, "reference")


@pytest.mark.parametrize("name", ["gammaincc", "kv", "ndtri"])
def test_some_compiled_slopes(name):
    check_accuracy(name, 16, "float32", "cpu", order=1)


@pytest.mark.slow
@each_type
@pytest.mark.parametrize("name", special_cases.CASES)
def test_all_compiled_derivatives(name, dtype, compiled_device):
    check_accuracy(name, 64, dtype, compiled_device)


@pytest.mark.sweep(3)
@pytest.mark.parametrize("name", [*INTEGRALS[::2], "betaln", "kl_div", "multigammaln"])
def test_mixed_derivatives_by_differences_and_forward_mode_in_rows(name):
    feeds, (case,) = Feeds(), CASES[f"special.{name}"]
    xs = list(map(feeds, case.arrays))

    def function(*xs):
        return case.apply(getattr(tp.special, name), tp, xs)[0]

    check_derivatives([([function(*xs)], xs)], feeds, "reference", np.random.default_rng(0))
    rows = tp.vmap(lambda row: function(row, *(x[0] if x.ndim > 1 else x for x in xs[1:])))(xs[0])
    slopes = [*tp.jvp(rows, xs[0], tp.ones_like(xs[0])), *tp.gradients(rows, xs[:1])]
    np.testing.assert_allclose(*run(slopes, feeds, "reference"), rtol=1e-11)


def test_huge_shapes():
    """SciPy's own error grows with the shape, as the square root does that multiplies x's."""
    a, deviations = np.geomspace(1e4, 1e12, 5)[:, None], np.array([-4, -0.3, 0, 1, 4])
    x, share = a + deviations * a**0.5, 0.25 + deviations * (3 / 64 / a) ** 0.5
    for name, arguments in [("gammaincc", (a, x)), ("betainc", (a, 3 * a, share))]:
        found = evaluate(getattr(tp.special, name), *arguments, device="reference")
        np.testing.assert_allclose(found, getattr(scipy.special, name)(*arguments), rtol=1e-8)
    for dtype, a in [("float32", 2.0**100), ("float64", 2.0**900)]:
        a, x = np.array(a, dtype), np.array([0.25, 0.5, 0.75], dtype)
        halves = [tp.special.gammainc(a, 2 * a * x), tp.special.betainc(a, a, x)]
        np.testing.assert_allclose(run(halves, device="reference"), [[0, 0.5, 1]] * 2, rtol=1e-4)


EDGES = [-np.inf, -200.5, -3, -1, -0.5, -0.0, 0, 1e-30, 0.5, 1, 2, 3, 800, np.inf, np.nan]
# Where SciPy gives NaN or an arbitrary number for a limit, or its answer has changed over time.
UNSETTLED = {
    **dict.fromkeys(["i0", "i1"], np.isinf),
    **dict.fromkeys(["gamma", "gammasgn", "rgamma"], lambda x: (x <= 0) & (x == np.floor(x))),
    **dict.fromkeys(["beta", "betaln"], lambda a, b: ~(a > 0) | ~(b > 0) | np.isinf(a + b)),
    **dict.fromkeys(["betainc", "betaincc"], lambda a, b, x: (a * b == 0) | np.isinf(abs(a) + b)),
    **dict.fromkeys(["kv", "kve"], lambda v, x: ~np.isfinite(v) | np.isinf(x)),
    "iv": lambda v, x: np.isinf(abs(v) + abs(x)) | (v * (x == 0) < 0),
    "ive": lambda v, x: np.isinf(abs(v) + abs(x)) | ((v < 0) & np.isinf(scipy.special.kv(v, x))),
    **dict.fromkeys(["rel_entr", "kl_div"], lambda x, y: np.isinf(abs(x) + abs(y))),
}


@pytest.mark.parametrize("name", [*special_cases.CASES, "gammasgn"])
def test_edges_are_scipys(name):
    theirs = getattr(scipy.special, name)
    with np.errstate(all="ignore"):
        grid = np.array([axis.ravel() for axis in np.meshgrid(*[EDGES] * theirs.nin)])
        grid = grid[:, ~UNSETTLED[name](*grid)] if name in UNSETTLED else grid
        expected = theirs(*grid)
    found = evaluate(getattr(tp.special, name), *grid, device="reference")
    agrees = np.isclose(found, expected, rtol=1e-11, atol=1e-300, equal_nan=True)
    agrees |= np.isclose(found, expected, rtol=0, atol=1e-14) & (name == "betaln")
    assert np.vstack([grid, found, expected]).T[~agrees].tolist() == []


def test_poles_and_limits():
    special, inf, nan = tp.special, np.inf, np.nan
    pairs = [
        (special.gamma([0.0, -0.0, -2, -inf]), [inf, -inf, nan, nan]),
        (special.gamma(np.arange(1.0, 16)), np.cumprod([1, *range(1, 15)])),
        (special.rgamma([0.0, -2, -300]), [0, 0, 0]),
        (special.gammasgn([0.0, -0.0, -2]), [1, -1, nan]),
        (special.i1([inf, -inf]), [inf, -inf]),
        (special.kv(1.5, [0, inf]), [inf, 0]),
        (special.iv([-1, -0.5, 2], [0, 0, inf]), [0, inf, inf]),
        (special.multigammaln(0.5, 2), nan),
    ]
    for found, (_, expected) in zip(
        run([y for y, _ in pairs], device="reference"), pairs, strict=True
    ):
        np.testing.assert_array_equal(found, expected)


def test_beta_of_negative_numbers():
    a, b = np.meshgrid([-2.25, -0.5, 0.5, 3], [-1.5, -0.25, 4.125])
    found = evaluate(tp.special.beta, a, b, device="reference")
    np.testing.assert_allclose(found, scipy.special.beta(a, b), rtol=1e-13)


@pytest.mark.parametrize(
    ("function", "x", "expected"),
    [
        (tp.special.i0, 0, [0, 0.5]),
        (tp.special.i1, 0, [0.5, 0]),
        (tp.special.j1, 0, [0.5, 0]),
        (tp.special.exprel, 0, [1 / 2, 1 / 3]),
        (tp.special.erfcx, 0, [-2 / np.pi**0.5, 2]),
        (tp.special.ndtr, 0, [(2 * np.pi) ** -0.5, 0]),
        (tp.special.ndtr, -np.inf, [0, 0]),
        (tp.special.rgamma, -2, [2, -4 * scipy.special.digamma(3)]),
        (lambda x: tp.special.betaln(x, x), 1, [-2, 4 - np.pi**2 / 3]),
        (lambda x: tp.special.gammainc(1, x), 0, [1, -1]),
        (lambda x: tp.special.gammainc(2, x), 0, [0, 1]),
        (lambda x: tp.special.gammainc(3.5, x), 0, [0, 0]),
        (lambda a: tp.special.gammainc(a, [0, np.inf]), 1.5, [0, 0]),
        (lambda x: tp.special.betainc(3, 1, x), 1, [3, 6]),
        (lambda x: tp.special.iv(0, x), 0, [0, 0.5]),
        (lambda x: tp.special.xlog1py(x, 1), 0, [np.log(2), 0]),
        (lambda x: tp.special.entr(x), 0, [0, 0]),
    ],
)
def test_derivatives_where_the_formulas_meet(function, x, expected):
    found = [evaluate(gradient_of(function, n), float(x), device="reference") for n in (1, 2)]
    np.testing.assert_allclose(found, expected, rtol=1e-13, atol=1e-14)


def test_scipys_own_functions_take_tensors():
    assert evaluate(scipy.special.gammaincc, 1.0, 2.0, device="reference") == pytest.approx(
        np.e**-2
    )


def test_bad_arguments():
    with pytest.raises(TypeError, match="expected real numbers"):
        tp.special.kv(1, 2j)
    with pytest.raises(ValueError, match="the dimension must be positive"):
        tp.special.multigammaln(3.0, 0)


@pytest.mark.slow
def test_the_coefficients_are_those_that_the_script_fits():
    assert fit_special_functions.MODULE.read_text() == fit_special_functions.source()
