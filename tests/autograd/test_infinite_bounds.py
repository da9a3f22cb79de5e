"""Derivatives where a bound is infinite, beside the same function with a bound that is only far."""

import numpy as np
import pytest
import scipy.special
from support import SLOW_CPU, SLOW_OPENCL, Feeds, evaluate, gradient_of, on_devices, run, unique

import tensorplay as tp
from tensorplay.autograd.infinities import without_pinning
from tensorplay.special import erf, erfc, erfinv, expit, log_ndtr, softplus

INF = np.inf


def ndtr(z):
    return erfc(-z / 2**0.5) / 2


def in_a_scan(b, m, s):
    return tp.scan(lambda total, z: (total + expit(z), ()), m * 0, (b - m) / s)[0]


def from_a_scan(b, m, s):
    return expit(tp.scan(lambda c, bound: (c, (bound - m) / s), 0.0, b)[1])


def a_users_op(b, m, s):
    cdf = tp.registry.declare_op(unique("cdf"), compute=scipy.special.expit, elementwise=True)
    tp.registry.register_gradient(cdf.__name__)(
        lambda node, g: g * node.outputs[0] * (1 - node.outputs[0])
    )
    return cdf((b - m) / s)


# Functions of bounds b, which end in +inf, a location m and a scale s.
DISTRIBUTIONS = {
    "log normal": lambda b, m, s: log_ndtr((b - m) / s),
    "normal, both ends": lambda b, m, s: tp.log(ndtr((b - m) / s) - ndtr((-b - m) / s)),
    "truncated, in logs": lambda b, m, s: tp.log1p(-tp.exp(log_ndtr((-b - m) / s))),
    "precision": lambda b, m, s: erf((b - m) * tp.exp(-s)),
    "split": lambda b, m, s: erf(b / s - m / s),
    "lognormal": lambda b, m, s: ndtr((tp.log(b) - m) / s),
    "logistic": lambda b, m, s: expit((b - m) / s) + tp.tanh(s * b),
    "log logistic": lambda b, m, s: -softplus(-(b - m) / s),
    "by hand": lambda b, m, s: 1 / (1 + tp.exp(-(b - m) / s)),
    "cauchy": lambda b, m, s: tp.atan((b - m) / s) + tp.atan2(b - m, s),
    "gumbel": lambda b, m, s: tp.exp(-tp.exp((b - m) / s)),
    "weibull": lambda b, m, s: -tp.expm1(-((b / s) ** (1 + m))),
    "rayleigh": lambda b, m, s: tp.exp(-tp.square((b - m) / s)) + tp.exp(-((b * s) ** 2)),
    "lomax": lambda b, m, s: (1 + b / s) ** -(1 + m),
    "geometric": lambda b, m, s: (m / s) ** b,
    "uniform": lambda b, m, s: tp.clip((b - m) / s / 4, 0, 1),
    "mixture": lambda b, m, s: tp.logaddexp(-b / s, m) + tp.logsumexp(tp.stack([-b * s, b**0 * m])),
    "moved": lambda b, m, s: tp.diff(expit(tp.concat([-b / s, (b - m)[::-1] / s]))) ** 2,
    "checkpoint": lambda b, m, s: tp.checkpoint(erf)((b - m) / s),
    "in a checkpoint": lambda b, m, s: erf(tp.checkpoint(lambda s: (b - m) / s)(s)),
    "in a scan": in_a_scan,
    "from a scan": from_a_scan,
    "a user's op": a_users_op,
}


def derivatives(function, b, p):
    """The gradient in both modes, and the Hessian in two ways."""
    y = tp.sum(function(b, p[0], p[1]))
    (slope,) = tp.gradients(y, [p])
    forward = [tp.jvp([y, slope], [p], [direction]) for direction in np.eye(2)]
    reverse = [tp.gradients(entry, [p])[0] for entry in slope]
    return [slope, tp.stack(reverse), *map(tp.stack, zip(*forward, strict=True))]


def differences(function, bounds, point, step=1e-4):
    """The gradient and the Hessian from values alone."""
    feeds = Feeds()
    b, p = feeds(bounds), feeds(point)
    y, session = tp.sum(function(b, p[0], p[1])), tp.Session(device="reference")

    def slope(f):
        return lambda x: np.array([f(x + d) - f(x - d) for d in step * np.eye(2)]) / (2 * step)

    first = slope(lambda x: session.run(y, {**feeds, p: x}))
    return first(point), slope(first)(point)


@on_devices("reference", SLOW_CPU, SLOW_OPENCL)
def test_derivatives_at_an_infinite_bound_are_those_of_the_values(device):
    bounds, point, feeds = np.array([2, INF]), np.array([0.25, 1.5]), Feeds()
    b, p = feeds(bounds), feeds(point)
    found = run({k: derivatives(f, b, p) for k, f in DISTRIBUTIONS.items()}, feeds, device)
    for name, function in DISTRIBUTIONS.items():
        expected = differences(function, bounds, point) * 2
        for actual, wanted in zip(found[name], expected, strict=True):
            assert np.isfinite(wanted).all(), name
            np.testing.assert_allclose(actual, wanted, rtol=1e-5, atol=1e-6, err_msg=name)


def test_a_constant_bound(device):
    slope = gradient_of(lambda s: log_ndtr((np.array([INF, 2]) - 0) / s))
    expected = -2 * np.exp(-2) / np.sqrt(2 * np.pi) / scipy.special.ndtr(2)
    np.testing.assert_allclose(evaluate(slope, 1.0, device=device), expected)


POLES = {
    "logit": (lambda p: expit(tp.log(p)), 0.0),
    "scaled": (lambda p: expit(tp.log(p) * (1 + 0 * p)), 0.0),
    "erfinv": (lambda p: erf(erfinv(p)), 1.0),
    "atanh": (lambda p: tp.tanh(2 * tp.atanh(p) / 2), 1.0),
    "reciprocal": (lambda p: 1 / (1 / p), 0.0),
    "exp": (lambda p: tp.exp(tp.square(tp.log(p)) / tp.log(p)), 0.0),
}


def test_an_infinity_from_finite_numbers_never_gives_slope_0(device):
    feeds, fetches = Feeds(), {}
    for name, (function, point) in POLES.items():
        p = feeds(point)
        fetches[name] = [*tp.gradients(function(p), [p]), *tp.jvp(function(p), [p], [1.0])]
    for name, slopes in run(fetches, feeds, device).items():
        assert all(np.isnan(slope) or slope == 1 for slope in slopes), name


@on_devices("cpu")
def test_an_infinite_result_keeps_its_infinite_slope(device):
    slope = gradient_of(lambda s, b: b * s + tp.exp(b * 0.5) * s + b**s)
    assert evaluate(slope, 2.0, INF, device=device) == INF


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_plus_infinity_takes_all_the_weight_in_log_space(device, dtype):
    x = np.array([[1, INF, -INF], [INF, 0, INF], [np.nan, INF, 0]], dtype)
    shares = np.array([[0, 1, 0], [0.5, 0, 0.5], [np.nan] * 3])

    def results(x):
        total = tp.logsumexp(x, axis=1)
        return [
            total,
            *tp.gradients(total, [x]),
            tp.nn.softmax(x, axis=1),
            tp.exp(tp.nn.log_softmax(x, axis=1)),
            *tp.jvp(total, [x], [np.tile([1.0, 2, 4], (3, 1))]),
        ]

    total, *weights, tangent = evaluate(results, x, device=device)
    np.testing.assert_array_equal(total, [INF, INF, np.nan])
    np.testing.assert_allclose(weights, [shares] * 3, rtol=1e-6)
    np.testing.assert_allclose(tangent, shares @ [1, 2, 4])


def test_the_guards_do_not_multiply_with_the_order():
    def node_count():
        with tp.Graph() as graph:
            u = x = tp.placeholder("float64", (5,))
            a, b = tp.Variable(1.0), tp.Variable(2.0)
            for _ in range(3):
                u = tp.tanh(a * u / b) * tp.exp(-((u * b) ** 2))
            for _ in range(3):
                (u,) = tp.gradients(u, x)
            tp.gradients(u, [a, b])
            return len(graph)

    with without_pinning():
        unguarded = node_count()
    assert unguarded < node_count() < 1.5 * unguarded
