"""`ode`, beside closed forms, SciPy and finite differences."""

import re

import numpy as np
import pytest
import scipy.integrate
from numpy.testing import assert_allclose
from support import SLOW_OPENCL, Feeds, here, on_devices, run

import tensorplay as tp
from tensorplay.solvers import ConvergenceError, ode
from tensorplay.solvers.closures import closure_of
from tensorplay.solvers.failures import Reporter
from tensorplay.solvers.steppers import DormandPrince, Rodas
from tensorplay.solvers.systems import LinearSolver, Method

each_method = pytest.mark.parametrize("method", ["explicit", "stiff"])


def lotka_volterra(y, p):
    return [p[0] * y[0] - p[1] * y[0] * y[1], p[3] * y[0] * y[1] - p[2] * y[1]]


def robertson(y, k):
    slow, fast, back = k[0] * y[0], k[1] * y[1] ** 2, k[2] * y[1] * y[2]
    return [back - slow, slow - fast - back, fast]


def by_scipy(slopes, y0, times, p):
    return scipy.integrate.odeint(
        lambda y, t: slopes(y, p), y0, times, rtol=1e-13, atol=1e-18, mxstep=10**5
    )


@pytest.mark.parametrize(
    ("stepper", "order"),
    [
        (DormandPrince(), 5),
        (Rodas(LinearSolver(Method.LU), Reporter("ode", "raise")), 4),
        (Rodas(LinearSolver(Method.GMRES), Reporter("ode", "raise")), 4),
    ],
)
def test_the_steps_have_their_orders(stepper, order):
    h, t, y = tp.placeholder("float64", ()), tp.constant(0.5), tp.constant([1 / (2 - np.sin(0.5))])
    step = stepper(closure_of(lambda t, y: y * y * tp.cos(t), t, y), t, y, h)

    def errors(length):
        following, estimate = run(step, {h: length}, "reference")
        return np.abs([following[0] - 1 / (2 - np.sin(0.5 + length)), estimate[0]])

    assert_allclose(np.log2(errors(0.04) / errors(0.02)), [order + 1, order], atol=0.3)


@on_devices("cpu", SLOW_OPENCL)
@pytest.mark.parametrize(
    ("slopes", "y0", "times", "p", "method"),
    [
        (lotka_volterra, [1.0, 1.0], np.linspace(0, 10, 6), [1.5, 1, 3, 1], "explicit"),
        (robertson, [1.0, 0, 0], [0, 0.1, 10, 1e3, 1e5], [0.04, 3e7, 1e4], "stiff"),
    ],
)
def test_values_and_gradients_follow_the_tolerance(slopes, y0, times, p, method, device):
    p, exact = np.array(p), by_scipy(slopes, y0, times, p)
    weights = np.random.default_rng(0).uniform(1, 2, exact.shape) / np.abs(exact).max(axis=0)
    differences = [
        np.sum(weights * (by_scipy(slopes, y0, times, p + d) - by_scipy(slopes, y0, times, p - d)))
        for d in 1e-5 * np.diag(p)
    ]
    rates, rtol = tp.placeholder("float64", p.shape), tp.placeholder("float64", ())
    y = ode(lambda t, y: slopes(y, rates), y0, times, method=method, rtol=rtol, atol=rtol * 1e-6)
    fetches = [y, *tp.gradients(y, rates, weights)]
    with tp.Session(device=device) as session:
        for tolerance in (1e-4, 1e-7):
            found, slope = session.run(fetches, {rates: p, rtol: tolerance})
            assert_allclose(found, exact, rtol=30 * tolerance)
            assert_allclose(slope * p, np.array(differences) / 2e-5, rtol=100 * tolerance)
        plan = session.plan(fetches, {rates: p, rtol: 1e-4})
    assert not plan.host_nodes
    assert device != "cpu" or not plan.slow_spots


@each_method
def test_a_small_system_is_one_kernel(method):
    feeds = Feeds()
    k = feeds([0.04, 3e2, 1e1])
    y = ode(lambda t, y: robertson(y, k), [1.0, 0, 0], np.linspace(0, 9, 50), method=method)
    with tp.Session() as session:
        profile = session.profile(y, feeds)
    assert max(kernel.calls for kernel in profile.kernels) == 1


@each_method
def test_times_in_any_order_and_their_derivatives(method):
    feeds = Feeds()
    times, y0, rate = feeds([0.5, 0.5, 1, 1, 0.25, 0]), feeds(2.0), feeds(0.7)
    y = ode(lambda t, y: -rate * t * y, y0, times, method=method, rtol=1e-9)
    exact = y0 * tp.exp(-rate * (times**2 - times[0] ** 2) / 2)
    weights, direction = np.arange(1.0, 7), np.array([1.0, -2, 3, 1, 2, -1])

    def results(y):
        xs = [times, y0, rate]
        return [y, *tp.gradients(y, xs, weights), *tp.jvp(y, xs, [direction, 1.0, -1.0])]

    for found, expected in zip(*run([results(y), results(exact)], feeds), strict=True):
        assert_allclose(found, expected, rtol=1e-6, atol=1e-6)


@each_method
def test_derivatives_are_resolved_where_the_solution_rests(method):
    """Any step is exact for y = 0, so the solution's own steps would give these no digits."""
    feeds = Feeds()
    force, y0 = feeds(0.0), feeds(0.0)
    y = ode(lambda t, y: force * tp.cos(9 * t) - y, y0, [0, 6], method=method, rtol=1e-7)
    response = (np.cos(54) + 9 * np.sin(54) - np.exp(-6)) / 82
    assert_allclose(run(tp.gradients(y[1], [force, y0]), feeds), [response, np.exp(-6)], rtol=1e-5)


@each_method
def test_second_derivatives_of_a_saved_graph(method, graph, tmp_path):
    rate = tp.placeholder("float64", (), name="rate")
    tp.identity(ode(lambda t, y: -rate * y * y, 1.0, [0, 0.2], method=method)[1], name="y")
    graph.save(tmp_path / "ode.tpg")
    with tp.Graph.load(tmp_path / "ode.tpg") as loaded:
        rate = loaded["rate"]
        (slope,) = tp.gradients(loaded["y"], rate)
        found = run([*tp.gradients(slope, rate), *tp.jvp(slope, rate, 1.0)], {rate: 2}, "reference")
    assert_allclose(found, 0.08 / 1.4**3, rtol=1e-4)


@on_devices("cpu", "opencl")
def test_nested_float32_and_complex(device):
    feeds, times = Feeds(), np.linspace(0, 3, 4)
    speed = feeds(2.0, "float32")

    def slopes(t, y):
        x, v = y["spring"]
        return {"clock": 1.0, "spring": (v, -(speed**2) * x), "phase": 1j * speed * y["phase"]}

    y = ode(
        slopes, {"spring": (1.0, 0.0), "phase": 1.0, "clock": tp.zeros((2, 1), "float32")}, times
    )
    y, (slope,) = run([y, tp.gradients(y["spring"][0][-1], speed)], feeds, device)
    assert (y["spring"][0].dtype, y["phase"].dtype) == ("float32", "complex64")
    assert_allclose(y["spring"][0], np.cos(2 * times), atol=1e-5)
    assert_allclose(y["phase"], np.exp(2j * times), atol=1e-5)
    assert_allclose(y["clock"], times[:, None, None] * np.ones((2, 1)), atol=1e-5)
    assert_allclose(slope, -3 * np.sin(6), atol=3e-5)


@each_method
def test_a_jump_in_float32(method):
    y = ode(lambda t, y: tp.where(t > 1, 1 - y, 0), np.float32(0), [0, 3], method=method)
    assert_allclose(run(y[1]), 1 - np.exp(-2), rtol=1e-5)


@pytest.mark.sweep(2)
@pytest.mark.parametrize(
    "options", [{}, {"method": "stiff"}, {"method": "stiff", "matrix_free": False}], ids=str
)
def test_unknown_sizes(options):
    feeds = Feeds(unknown_sizes=True)
    rates, times = feeds([1.0, 2, 3]), feeds([0, 0.1, 0.3])
    y = ode(lambda t, y: -rates * y, tp.ones_like(rates), times, rtol=1e-4, **options)
    found, slope = run([y, *tp.gradients(y[-1], rates)], feeds)
    assert_allclose(found, np.exp(-np.outer(feeds[times], feeds[rates])), rtol=1e-4)
    assert_allclose(slope, -0.3 * found[-1], rtol=1e-3)


def test_a_large_stiff_system_needs_no_dense_jacobian():
    size, feeds = 3000, Feeds()
    rate, wave = feeds(200.0), np.cos(2 * np.pi * 30 * np.arange(size) / size)
    decay = 2 - 2 * np.cos(2 * np.pi * 30 / size)

    def heat(t, y):
        return rate * (tp.roll(y, 1) - 2 * y + tp.roll(y, -1))

    y = ode(heat, wave, [0, 1], method="stiff", atol=1e-6, max_steps=60)[1]
    with tp.Session() as session:
        found, slope = session.run([y, *tp.jvp(y, rate, 200.0)], feeds)
        assert session.peak_bytes < size * size * 8 / 8
    assert_allclose(found, np.exp(-200 * decay) * wave, atol=1e-5)
    assert_allclose(slope, -200 * decay * found, atol=1e-5)


def test_inside_a_scan_and_a_branch():
    feeds = Feeds()
    rate = feeds(0.5)

    def step(y, span):
        def flow():
            return ode(lambda t, y: -rate * y, y, [0.0, span])[1]

        return tp.cond(span > 0, flow, lambda: y), None

    y, _ = tp.scan(step, 1.0, np.array([1.0, -1, 3]))
    found = run([y, *tp.gradients(y, rate), *tp.jvp(y, rate, 1.0)], feeds)
    assert_allclose(found, np.exp(-2) * np.array([1, -4, -4]), rtol=1e-5)


@each_method
def test_rows_fail_one_by_one(method):
    feeds = Feeds()
    starts, rate = feeds([0.25, 1.0, -1.0]), feeds(1.0)
    options = {"method": method, "on_error": "nan"}
    ys = tp.vmap(lambda y0: ode(lambda t, y: rate * y * y, y0, [0, 0.5, 2], **options))(starts)
    kept = tp.where(tp.isnan(ys), 0, ys)[:, 2]
    slopes = [*tp.gradients(ys[:, 2], starts), *tp.gradients(kept, rate), *tp.gradients(ys, rate)]
    found = run([ys, *slopes, *tp.jvp(ys[:, 2], rate, 1.0)], feeds)
    assert_allclose(found[0], [[0.25, 2 / 7, 0.5], [1, 2, np.nan], [-1, -2 / 3, -1 / 3]], rtol=1e-5)
    assert_allclose(found[1], [4, np.nan, 1 / 9], rtol=1e-5)
    assert_allclose(found[2], 2 * (0.25 + 1 / 9), rtol=1e-5)
    assert np.isnan(found[3])
    assert_allclose(found[4], [0.5, np.nan, 2 / 9], rtol=1e-5)


def test_failures_name_their_cause_and_line():
    feeds = Feeds()
    y0, rate, times = feeds(1.0), feeds(1.0), feeds([0.0, 0.5])
    y, line = ode(lambda t, y: rate * y * y, y0, times, max_steps=999), here()
    with tp.Session() as session:
        for change, cause in [
            ({times: [0, 2]}, "step size became too small"),
            ({y0: np.nan}, "NaN"),
            ({times: [0, np.nan]}, "NaN"),
            ({times: [0, np.inf]}, "infinity"),
            ({y0: -1, times: [0, 1e300]}, "max_steps=999.*stiff"),
        ]:
            for fetch in (y, tp.gradients(y, rate)[0] if cause == "NaN" else y):
                with pytest.raises(ConvergenceError, match=f"(?s)ode.*{cause}.*{re.escape(line)}"):
                    session.run(fetch, feeds | change)


def test_a_derivative_can_fail_alone():
    def solution(force, **options):
        return ode(lambda t, y: force * tp.cos(99 * t), 0.0, [0, 9], max_steps=12, **options)[1]

    force = tp.constant(0.0)
    y, spoiled = solution(force), solution(force, on_error="nan")
    assert run([y, spoiled], {}, "reference") == [0, 0]
    with pytest.raises(ConvergenceError, match="the derivative of tp.solvers.ode.*max_steps=12"):
        run(tp.gradients(y, force), {}, "reference")
    found = run([*tp.gradients(spoiled, force), *tp.jvp(spoiled, force, 1.0)], {}, "reference")
    assert np.isnan(found).all()


def test_a_gradient_passes_an_infinite_slope_at_the_start():
    def level(k):
        return scipy.integrate.odeint(
            lambda y, t: 1 - k * np.sqrt(y), 0, [0, 1], rtol=1e-12, atol=1e-14
        )[1, 0]

    k = tp.constant(1.0)
    y = ode(lambda t, y: 1 - k * tp.sqrt(y), 0.0, [0, 1])[1]
    slope = (level(1.0001) - level(0.9999)) / 2e-4
    assert_allclose(run([y, *tp.gradients(y, k)], {}, "reference"), [level(1), slope], rtol=1e-5)


def test_a_function_without_a_gradient_still_has_values():
    halved = tp.registry.declare_op("halved_in_numpy", compute=lambda x: x / 2)
    y0 = tp.constant(1.0)
    y = ode(lambda t, y: halved(y), y0, [0, 1])
    assert_allclose(run(y[1], {}, "reference"), np.exp(0.5), rtol=1e-6)
    with pytest.raises(tp.GradientNotRegisteredError, match="halved_in_numpy"):
        tp.gradients(y, y0)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"times": 1.0}, "times must be a vector"),
        ({"times": np.zeros(0)}, "times must be a vector"),
        ({"times": [0, 1j]}, "times must be real"),
        ({"method": "RK45"}, "'explicit' or 'stiff'"),
        ({"rtol": np.nan}, "rtol must be finite"),
        ({"atol": np.ones(2)}, "atol must be one real number"),
        ({"max_steps": 1.5}, "max_steps"),
        ({"fn": lambda t, y: [y, y]}, "they must be the same"),
    ],
)
def test_bad_arguments(changes, message):
    with pytest.raises(tp.TensorPlayError, match=message):
        ode(**{"fn": lambda t, y: y, "y0": 1.0, "times": [0, 1]} | changes)


@pytest.mark.parametrize("dtype", ["float64", "int64", "uint32"])
@pytest.mark.parametrize("is_fed", [False, True])
def test_times_that_float32_would_blur_are_refused(dtype, is_fed):
    def solved(times):
        feeds = Feeds()
        times = feeds(times, dtype) if is_fed else np.array(times, dtype)
        return run(ode(lambda t, y: y, np.float32(1), times), feeds, "reference")

    assert_allclose(solved([2002, 2001, 2000]), np.exp([0, -1, -2]), rtol=1e-5)
    with pytest.raises(ValueError, match="count them from the first"):
        solved([1_700_000_000, 1_700_000_001])


def test_a_jump_at_a_fixed_time_and_a_kink_have_right_derivatives():
    p = tp.constant(2.0, "float64")
    jump = ode(lambda t, y: tp.where(t < 1, p, 0) - y, 0.0, [0, 3])[1]
    kink = ode(lambda t, y: p * tp.maximum(y, 1), 0.0, [0, 1])[1]
    slopes = run([tp.gradients(y, p)[0] for y in (jump, kink)], {}, "reference")
    assert_allclose(slopes, [np.exp(-2) - np.exp(-3), np.e], rtol=1e-3)
