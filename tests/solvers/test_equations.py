"""`implicit`, `root`, `fixed_point` and `linear`, beside closed forms, NumPy and SciPy."""

import re

import numpy as np
import pytest
import scipy.optimize
from numpy.testing import assert_allclose
from support import SLOW_OPENCL, Feeds, gradient_of, here, on_devices, run

import tensorplay as tp
from tensorplay.solvers import ConvergenceError, fixed_point, implicit, linear, root

RNG = np.random.default_rng(0)
MATRIX = 3 * np.eye(4) + RNG.normal(size=(4, 4)) / 2
RIGHT = RNG.normal(size=4)


def heron(a):
    return tp.while_loop(lambda x: tp.abs(x * x - a) > 1e-14, lambda x: (x + a / x) / 2, a)


# Each is the square root of a.
SQUARE_ROOTS = {
    "implicit": lambda a, **options: implicit(lambda x: x * x - a, heron(a), **options),
    "root": lambda a, **options: root(lambda x: x * x - a, 1.0, **options),
    "matrix_free": lambda a, **options: root(lambda x: x * x - a, 1.0, matrix_free=True, **options),
    "fixed_point": lambda a, **options: fixed_point(lambda x: (x + a / x) / 2, 1.0, **options),
    "gmres": lambda a, **options: linear(lambda x: tp.sqrt(a) * x, a, **options),
    "cg": lambda a, **options: linear(lambda x: a**0.5 * x, a, positive_definite=True, **options),
}
each_solver = pytest.mark.parametrize("solve", SQUARE_ROOTS.values(), ids=SQUARE_ROOTS)


def slopes_of_sqrt(a):
    return [a**0.5, a**-0.5 / 2, -(a**-1.5) / 4, 3 * a**-2.5 / 8]


def forward(y, x):
    return tp.jvp(y, x, tp.ones_like(x))[0]


def reverse(y, x):
    return tp.gradients(y, x)[0]


@each_solver
def test_three_orders_in_any_mix_of_modes(solve):
    feeds = Feeds()
    a = feeds(2.0)
    for modes in [(forward, reverse, forward), (reverse, forward, reverse)]:
        ys = [solve(a)]
        for mode in modes:
            ys.append(mode(ys[-1], a))
        assert_allclose(run(ys, feeds, "reference"), slopes_of_sqrt(2.0), rtol=1e-10)


@pytest.mark.parametrize("name", ["root", "gmres"])
def test_a_saved_graph_has_every_order_even_batched(name, graph, tmp_path):
    a = tp.placeholder("float64", (2,), name="a")
    tp.identity(tp.vmap(SQUARE_ROOTS[name])(a), name="y")
    graph.save(tmp_path / "solver.tpg")
    with tp.Graph.load(tmp_path / "solver.tpg") as loaded:
        a, ys, values = loaded["a"], [loaded["y"]], np.array([2.0, 3.0])
        for mode in (reverse, forward, reverse):
            ys.append(mode(ys[-1], a))
        assert_allclose(run(ys, {a: values}, "reference"), slopes_of_sqrt(values), rtol=1e-10)


@pytest.mark.parametrize("name", ["root", "cg"])
def test_inside_a_scan_and_a_branch(name):
    def total(a):
        def step(x, scale):
            return tp.cond(scale > 0, lambda: SQUARE_ROOTS[name](scale * x), lambda: x), None

        return tp.scan(step, a, np.array([4.0, -1.0, 1.0]))[0]

    feeds = Feeds()
    a = feeds(3.0)
    y = total(a)
    found = run([y, reverse(y, a), forward(y, a)], feeds)
    assert_allclose(found, [12**0.25, 12**0.25 / 12, 12**0.25 / 12], rtol=1e-10)


@on_devices("cpu", "opencl")
def test_float32_stays_float32(device, graph):
    feeds = Feeds()
    a = feeds(2.0, "float32")
    ys = [SQUARE_ROOTS[name](a) for name in ("root", "fixed_point", "cg", "gmres")]
    fetches = [*ys, reverse(ys[0], a)]
    with tp.Session(device=device) as session:
        assert not session.plan(fetches, feeds).host_nodes
        found = session.run(fetches, feeds)
    assert {x.dtype for x in found} == {np.dtype("float32")}
    assert_allclose(found, [2**0.5] * 4 + [2**-1.5], rtol=1e-5)


@on_devices("cpu", SLOW_OPENCL)
@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_a_nested_system_beside_scipy(unknown_sizes, device):
    def equations(xp, u, v, b):
        return MATRIX @ u + xp.tanh(u * v) - b, v**3 + v - xp.sum(u)

    def by_scipy(b):
        return scipy.optimize.fsolve(
            lambda x: np.append(*equations(np, x[:4], x[4], b)), np.zeros(5), xtol=1e-13
        )

    feeds = Feeds(unknown_sizes)
    b = feeds(RIGHT)
    x = root(lambda x: equations(tp, x["u"], x["v"], b), {"u": tp.zeros_like(b), "v": 0})
    u, v, slope = run([x["u"], x["v"], reverse(x["v"], b)], feeds, device)
    assert_allclose(np.append(u, v), by_scipy(RIGHT), rtol=1e-10)
    differences = [(by_scipy(RIGHT + d) - by_scipy(RIGHT - d))[4] / 2e-5 for d in 1e-5 * np.eye(4)]
    assert_allclose(slope, differences, rtol=1e-6)


@pytest.mark.parametrize("positive_definite", [False, True])
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_linear_has_the_derivatives_of_a_dense_solve(positive_definite, dtype):
    feeds, twist = Feeds(), 1j * (dtype == "complex128")
    factor, b = feeds(MATRIX + twist * MATRIX.T, dtype) if twist else feeds(MATRIX), feeds(RIGHT)
    a = factor @ tp.conj(factor.T) if positive_definite else factor

    def results(x):
        slopes = tp.gradients(tp.sum(tp.abs(x) ** 4), [factor, b])
        return [x, *slopes, forward(x, factor), forward(slopes[1], factor)]

    ours = results(linear(lambda v: a @ v, b, positive_definite=positive_definite))
    ours, dense = run([ours, results(tp.linalg.solve(a, b))], feeds, "reference")
    for found, expected in zip(ours, dense, strict=True):
        assert_allclose(found, expected, rtol=1e-8, atol=1e-12)


def test_damping_scale_and_complex_roots():
    cases = [
        (root(tp.atan, 20.0), 0),  # Undamped, Newton's method diverges.
        (root(lambda x: tp.log(x) + 3, 10.0), np.exp(-3)),  # The first step leaves the domain.
        (root(lambda x: 1e-30 * (x * x - 2), 1.0), 2**0.5),
        (root(lambda x: 1e30 * (x * x - 2), 1.0), 2**0.5),
        (root(lambda x: (x * 1e20) ** 2 - 2, 1e-20) * 1e20, 2**0.5),
        (root(lambda z: z * z + 4, 1 + 1j), 2j),
        (root(lambda x: [x[0] + x[1] - 3, x[0] * x[1] - 2], [0.0, 5.0]), [1, 2]),
        (fixed_point(lambda x: x / 2, 1.0), 0),
        (linear(lambda v: v[::-1], np.array([1e-200, 0])) * 1e200, [0, 1]),
        (linear(lambda v: 2 * v, np.zeros(0)), np.zeros(0)),
        (root(lambda v: 2 * v, np.zeros(0)), np.zeros(0)),
    ]
    for found, (_, expected) in zip(
        run([y for y, _ in cases], {}, "reference"), cases, strict=True
    ):
        assert_allclose(found, expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize(("dtype", "large"), [("float64", 1e19), ("float32", 1e9)])
def test_a_large_unknown_does_not_hide_a_small_one(dtype, large):
    a, start = tp.constant(8.0, dtype), np.array([large, 10], dtype)
    found = [
        root(lambda x: [x[0] - large, x[1] ** 3 - a], start),
        # No float makes the first equation exactly 0.
        root(lambda x: [x[0] ** 2 - 3 * large**2, x[1] ** 3 - a], start),
        fixed_point(lambda x: [large + 0 * x[0], (x[1] + a / x[1] ** 2) / 2], start),
    ]
    for x in found:
        assert_allclose(run([x[1], reverse(x[1], a)], {}, "reference"), [2, 1 / 12], rtol=1e-5)


def test_an_unknown_at_zero_may_keep_the_rounding_of_the_others():
    found = [
        root(lambda x: [x[0] ** 2 - 2 + x[1], tp.exp(x[1]) - 1 + (x[0] ** 2 - 2) / 3], [1.0, 1.0]),
        root(lambda x: [x[0] ** 2 - 2, x[1] ** 3], [1.0, 1.0]),
        fixed_point(lambda x: [1 + 1 / (1 + x[0]), (x[0] ** 2 - 2 + x[1]) / 3], [1.0, 1.0]),
    ]
    assert_allclose(run(found, {}, "reference"), [[2**0.5, 0]] * 3, atol=1e-11)


def test_tol_bounds_the_largest_residual_and_does_not_blunt_a_small_gradient():
    feeds = Feeds()
    b, tol = feeds(RIGHT), feeds(1e-2)
    x = linear(lambda v: MATRIX @ v, b, tol=tol)
    y = root(lambda v: v**3 + v - b, np.ones(4), tol=1e-2)
    z = fixed_point(lambda v: v / 2 + b, np.ones(4), tol=1e-2)
    residuals = [MATRIX @ x - b, y**3 + y - b, z / 2 + b - z]
    residuals, slope = run([residuals, reverse(1e-20 * x, b)], feeds, "reference")
    assert all(1e-12 < np.abs(residual).max() <= 1e-2 for residual in residuals[1:])
    assert np.abs(residuals[0]).max() <= 1e-2
    assert_allclose(slope, 1e-20 * np.linalg.solve(MATRIX.T, np.ones(4)), rtol=1e-9)


def test_many_unknowns_need_no_dense_jacobian_and_no_memory_for_the_steps():
    feeds, size = Feeds(), 20_000
    b = feeds(RNG.normal(size=size))

    def operator(xp, x):
        return 3 * x - xp.roll(x, 1) - xp.roll(x, -1) / 2 + xp.tanh(x)

    x = root(lambda x: operator(tp, x) - b, tp.zeros_like(b))
    with tp.Session() as session:
        found, slope = session.run([x, reverse(x, b)], feeds)
        assert session.peak_bytes < 150 * size * 8
    assert_allclose(operator(np, found), feeds[b], atol=1e-12)
    transposed = (
        3 * slope - np.roll(slope, -1) - np.roll(slope, 1) / 2 + slope / np.cosh(found) ** 2
    )
    assert_allclose(transposed, 1, rtol=1e-9)


def test_gmres_restarts():
    size = 10_000
    spectrum, b = np.linspace(1, 500, size), RNG.normal(size=size)
    assert_allclose(run(linear(lambda v: spectrum * v, b)), b / spectrum, atol=1e-10)


SINGULAR = np.array([[0.1, 0.2], [0.3, 0.6]]) * 1.1
# The solve, and words of its cause.
FAILURES = [
    (lambda **o: root(lambda x: x * x + 1, 3.0, **o), "root.*(stalled|singular)"),
    (lambda **o: root(lambda x: x * x - [2e20, -8], [1e10, 10], **o), "root.*(stalled|singular)"),
    (lambda **o: root(lambda x: x * x - 2, 0.0, **o), "root.*singular"),
    (lambda **o: root(lambda x: SINGULAR @ x - 1, np.zeros(2), **o), "root.*singular"),
    (lambda **o: root(lambda x: x * x - 2, 100.0, max_steps=2, **o), "root.*max_steps=2"),
    (lambda **o: root(tp.exp, 0.0, **o), "root.*max_steps=100"),
    (lambda **o: root(tp.log, -1.0, **o), "root.*NaN"),
    (lambda **o: root(lambda x: x * x - 2, 1.0, tol=1e-30, **o), "root.*tol may be too small"),
    (lambda **o: fixed_point(lambda x: -x, 1.0, max_steps=9, **o), "fixed_point.*max_steps=9"),
    (lambda **o: fixed_point(lambda x: x * x, 2.0, **o), "fixed_point.*infinity"),
    (lambda **o: linear(lambda x: MATRIX @ x, RIGHT, max_steps=2, **o), "linear.*max_steps=2"),
    (lambda **o: linear(lambda x: SINGULAR @ x, np.ones(2), **o), "linear.*singular"),
    (lambda **o: linear(lambda x: 0 * x, np.ones(2), **o), "linear.*singular"),
    (lambda **o: linear(lambda x: x, np.array([1, np.inf]), **o), "linear.*infinity"),
    (lambda **o: linear(lambda x: np.nan * x, np.ones(2), **o), "linear.*NaN"),
    (lambda **o: linear(lambda x: -x, RIGHT, positive_definite=True, **o), "positive definite"),
]


@pytest.mark.parametrize(("solve", "cause"), FAILURES)
def test_a_failure_raises_or_gives_nan(solve, cause):
    with pytest.raises(ConvergenceError, match=cause):
        run(solve(), {}, "reference")
    assert np.isnan(run(solve(on_error="nan"), {}, "reference")).all()


@pytest.mark.parametrize("mode", [forward, reverse])
def test_a_derivative_that_fails_names_the_solvers_line(mode):
    feeds = Feeds()
    a, start = feeds(0.0), np.zeros(2)
    for solve, line in [
        (lambda **o: implicit(lambda x: x * x - a, 0.0, **o), here()),
        (lambda **o: implicit(lambda x: x * x - a, 0.0, matrix_free=True, **o), here()),
        (lambda **o: implicit(lambda x: SINGULAR @ x - a, start, **o), here()),
        (lambda **o: root(lambda x: x * x - a, 1.0, tol=1e-10, **o), here()),
        (lambda **o: implicit(lambda x: x**3 - a**3, 0.0, **o), here()),
        (lambda **o: fixed_point(lambda x: x + a, 1.0, **o), here()),
    ]:
        found = solve()
        assert np.isfinite(run(found, feeds, "reference")).all()
        message = f"(?s)the derivative of tp.solvers.*singular.*at {re.escape(line)}"
        with pytest.raises(ConvergenceError, match=message):
            run(mode(found, a), feeds, "reference")
        assert np.isnan(run(mode(solve(on_error="nan"), a), feeds, "reference")).all()


@pytest.mark.parametrize("mode", [forward, reverse])
@pytest.mark.parametrize(
    "solve",
    [
        lambda b, **o: root(lambda x: 0 * x - b, np.ones(2), **o),
        lambda b, **o: fixed_point(lambda x: 2 * x + b, np.ones(2), max_steps=3, **o),
        # One step would solve for either derivative, whose right side is an eigenvector.
        lambda b, **o: linear(lambda x: 2 * x + x[::-1], b, max_steps=1, **o),
    ],
)
def test_a_derivative_fails_with_a_solution_that_it_does_not_read(solve, mode):
    b = tp.constant([1.0, 3.0])
    with pytest.raises(ConvergenceError, match="^(?!.*the derivative)"):
        run(mode(solve(b), b), {}, "reference")
    assert np.isnan(run(mode(solve(b, on_error="nan"), b), {}, "reference")).all()


def test_a_failed_linear_row_that_is_dropped_spoils_no_other():
    shared = tp.constant(2.0)
    x = tp.vmap(lambda a: linear(lambda v: shared * a * v, 1.0, on_error="nan"))(np.arange(2.0))
    assert_allclose(run(reverse(tp.where(tp.isnan(x), 0, x), shared), {}, "reference"), -0.25)


@on_devices("cpu", SLOW_OPENCL)
def test_rows_fail_one_by_one(device):
    feeds = Feeds()
    a, shared = feeds([4.0, -1.0, 9.0]), feeds(1.0)
    x = tp.vmap(lambda a: root(lambda x: x * x - shared * a, 3.0, on_error="nan"))(a)
    kept = tp.where(tp.isnan(x), 0, x)
    found = run([x, reverse(x, a), forward(x, a), reverse(kept, shared)], feeds, device)
    slopes = [1 / 4, np.nan, 1 / 6]
    for each, expected in zip(found, [[2, np.nan, 3], slopes, slopes, 2.5], strict=True):
        assert_allclose(each, expected)
    x, line = tp.vmap(lambda a: root(lambda x: x * x - a, 3.0))(a), here()
    with pytest.raises(ConvergenceError, match=f"(?s)tp.solvers.root.*{re.escape(line)}"):
        run(x, feeds, device)


def test_no_grad_governs_only_the_result():
    a = tp.constant(4.0)
    with tp.autograd.no_grad():
        x = SQUARE_ROOTS["root"](a)
    assert reverse(x, a) is None
    assert run(x, {}, "reference") == 2


def test_a_solver_in_a_solver_and_in_a_users_gradient():
    @tp.custom_gradient
    def halved(x):
        return x / 2, lambda grad: linear(lambda v: 2 * v, grad)

    def fourth_root(a):
        return root(lambda x: x * x - SQUARE_ROOTS["fixed_point"](a + 0 * x), 1.0)

    a = tp.constant(16.0)
    found = run([gradient_of(fourth_root, 2)(a), forward(halved(a), a)], {}, "reference")
    assert_allclose(found, [-3 / 16 * 16**-1.75, 0.5])


def test_unknowns_take_the_type_of_the_equations():
    wide = tp.constant(2.0, "float64")
    assert root(lambda x: x - wide, tp.zeros((), "float32")).dtype == "float64"
    assert root(lambda x: x - 1, 0).dtype == "float64"
    assert fixed_point(lambda x: x / 2 + 1j, np.float32(0)).dtype == "complex64"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: root(lambda x: x[:1], np.ones(2)), "1 real equations for 2 real unknowns"),
        (lambda: root(lambda x: None, 1.0), "must return its residual"),
        (lambda: root(3, 1.0), "the function"),
        (lambda: root(tp.sin, None), "nothing to solve for"),
        (lambda: root(tp.sin, 1.0, tol=-1), "tol must be finite"),
        (lambda: root(tp.sin, 1.0, tol="small"), "tol must be one real number"),
        (lambda: root(tp.sin, 1.0, max_steps=0), "max_steps must be at least 1"),
        (lambda: implicit(tp.sin, 0.0, on_error="ignore"), "on_error must be"),
        (lambda: fixed_point(tp.sum, np.ones(2)), r"shape \(\) for an argument of shape \(2,\)"),
        (lambda: linear(lambda x: x[0], (1.0, 2.0)), "nested as its argument is"),
    ],
)
def test_bad_arguments(call, message, graph):
    with pytest.raises(tp.TensorPlayError, match=message):
        call()
    assert len(graph) == 0
