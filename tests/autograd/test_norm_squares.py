"""Even powers of norms at 0, beside the polynomials that they are."""

import numpy as np
import pytest
from support import SLOW_CPU, SLOW_OPENCL, Feeds, assert_same, evaluate, hessian_of, on_devices, run

import tensorplay as tp
from tensorplay.linalg import matrix_norm, norm


def squares(x):
    return tp.sum(x * x)


def gaps(x):
    return x.reshape(2, 1, 2) - x.reshape(1, 2, 2)


def scanned(power):
    return lambda x: tp.scan(lambda c, row: (c + power(row), ()), x[0] * 0, x.reshape(2, 2))[0]


def twice(function):
    return lambda x: function(norm(x), 1 + x[0])


# Each with a way to write it that has no kink. x has four elements.
POWERS = {
    "gaussian": (lambda x: tp.exp(-(norm(x) ** 2)), lambda x: tp.exp(-squares(x))),
    "square": (lambda x: tp.square(norm(x)), squares),
    "fourth": (lambda x: norm(x) ** 4.0, lambda x: squares(x) ** 2),
    "several powers": (
        lambda x: norm(x) ** np.array([0, 2, 4, 2]) * np.arange(4),
        lambda x: 4 * squares(x) + 2 * squares(x) ** 2,
    ),
    "squared twice": (lambda x: (norm(x) ** 2) ** 2, lambda x: squares(x) ** 2),
    "product": (twice(lambda n, c: -0.5 * n * n), lambda x: -0.5 * squares(x)),
    "scaled product": (
        twice(lambda n, c: (n / c) * (c * c * -n)),
        lambda x: -squares(x) * (1 + x[0]),
    ),
    "two calls": (lambda x: norm(x) * norm(x), squares),
    "length scale": (twice(lambda n, c: (n / c) ** 2), lambda x: squares(x) / (1 + x[0]) ** 2),
    "two norms": (
        lambda x: (norm(x[:2]) * norm(x[2:] + 1)) ** 2 + (abs(x[0]) * abs(x[1])) ** 2,
        lambda x: squares(x[:2]) * squares(x[2:] + 1) + (x[0] * x[1]) ** 2,
    ),
    "distances": (
        lambda x: tp.exp(-(norm(gaps(x), axis=-1).T ** 2)),
        lambda x: tp.exp(-tp.sum(gaps(x) ** 2, axis=-1)),
    ),
    "stacked": (
        lambda x: tp.stack([norm(x), x[1], 3 * abs(x[2])])[[0, 1, 2, 0]] ** 2,
        lambda x: 2 * squares(x) + x[1] ** 2 + 9 * x[2] ** 2,
    ),
    "frobenius": (lambda x: matrix_norm(x.reshape(2, 2)) ** 2, squares),
    "abs": (lambda x: abs(x) ** 2 + abs(x) ** 4, lambda x: x**2 + x**4),
    "hypot": (lambda x: tp.hypot(x[0], x[1]) ** 2, lambda x: squares(x[:2])),
    "std": (lambda x: tp.std(x) ** 2, tp.var),
    "spectrum": (lambda x: abs(tp.fft.fft(x + 1)) ** 2, lambda x: 4 * squares(x + 1)),
    "complex": (lambda x: norm(x[:2] + 1j * x[2:]) ** 2, squares),
    "loop": (scanned(lambda row: norm(row) ** 2), squares),
    "checkpoint": (tp.checkpoint(lambda x: norm(x) * norm(x)), squares),
    "vmap": (lambda x: tp.vmap(norm)(x.reshape(2, 2)) ** 2, squares),
    "odd": (lambda x: norm(x) ** 3 + norm(x), lambda x: 0 * x**4),
}
DIRECTION = np.array([1, -2, 0.5, 3])


def along(function, x, modes):
    """The derivative along one direction, of as high an order as there are modes."""
    y = tp.sum(function(x))
    for mode in modes:
        if mode == "forward":
            (y,) = tp.jvp(y, [x], [DIRECTION])
        else:
            y = tp.gradients(y, [x], unconnected="zero")[0] @ DIRECTION
    return y


@on_devices("reference", SLOW_CPU, SLOW_OPENCL)
def test_hessians_at_0(device):
    feeds = Feeds()
    x = feeds(np.zeros(4))
    found = run({k: [hessian_of(f)(x) for f in pair] for k, pair in POWERS.items()}, feeds, device)
    for name, (actual, expected) in found.items():
        np.testing.assert_allclose(actual, expected, atol=1e-13, err_msg=name)


def test_a_gaussian_and_a_spectrum(device):
    def hessians(x, y):
        of_spectrum = hessian_of(lambda y: abs(tp.fft.fft(y)) ** 2)
        return hessian_of(POWERS["gaussian"][0])(x), of_spectrum(y)

    gaussian, spectrum = evaluate(hessians, np.zeros(2), np.ones(2), device=device)
    assert_same(gaussian, -2 * np.eye(2))
    assert_same(spectrum, 4 * np.eye(2))


@pytest.mark.sweep(6)
@pytest.mark.parametrize("name", POWERS)
def test_other_modes_and_orders(name):
    orders = [["reverse"], ["forward"] * 2, ["reverse", "forward"], ["forward", "reverse"]]
    orders += [["reverse"] * 3, ["reverse"] * 4] if name in ("gaussian", "fourth", "abs") else []
    x = tp.placeholder("float64", (4,))
    fetches = [[along(function, x, modes) for modes in orders] for function in POWERS[name]]
    for point in [np.zeros(4), *([] if name == "odd" else [[0, 0, 1, 2], [0.5, 1, 0.25, 2]])]:
        actual, expected = run(fetches, {x: point}, "reference")
        np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


def test_the_norm_can_be_fed_and_differentiated_by(device):
    x = tp.placeholder("float64", (2,))
    n = norm(x)
    y = n**2
    by_n, by_x = tp.gradients(y, [n, x])
    assert run([y, by_n], {n: 3}, device) == [9, 6]
    np.testing.assert_allclose(np.hstack(run([by_n, by_x], {x: [3, 4]}, device)), [10, 6, 8])
    assert tp.gradients(y, [x], stop_gradients=[n]) == [None]


@on_devices("cpu")
def test_extreme_sizes_keep_their_gradient(device):
    def slope(x, scale):
        return tp.gradients((norm(x) * scale) ** 2 + (abs(x) * scale) ** 2, [x])[0]

    actual = evaluate(slope, np.array([3e-200, 0]), 1e200, device=device)
    np.testing.assert_allclose(actual, [18e200, 0])
