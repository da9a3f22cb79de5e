"""The elementary functions of complex numbers in kernels, against NumPy."""

import numpy as np
import pytest
from special_values import all_pairs, special_values
from support import Feeds, evaluate, run

import tensorplay as tp

FUNCTIONS = [
    *("exp", "expm1", "log", "log1p", "log2", "log10", "sqrt", "sin", "cos", "tan"),
    *("sinh", "cosh", "tanh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
]
each_precision = pytest.mark.parametrize("dtype", ["float32", "float64"])
each_device = pytest.mark.parametrize(
    "compiled_device", ["cpu", pytest.param("opencl", marks=pytest.mark.slow)], indirect=True
)


def joined(real, imag):
    z = real.astype(np.result_type(real, 1j))
    z.imag = imag
    return z


def whole_plane(dtype):
    """Parts of every size, the branch points, and both sides of each cut."""
    rng = np.random.default_rng(0)

    def parts():
        bits = np.frombuffer(rng.bytes(1000 * np.dtype(dtype).itemsize), dtype)
        middle = [rng.uniform(-scale, scale, 1000) for scale in (1e-3, 1, 4, 100, 750)]
        near_one = rng.choice([-1, 1], 1000) + rng.normal(size=1000) * 1e-4
        return np.concatenate(
            [np.where(np.isfinite(bits), bits, 0), *middle, near_one], dtype=dtype
        )

    pairs = [(parts(), parts()), (parts(), rng.permutation(parts()))]
    return joined(*np.concatenate([*pairs, all_pairs(special_values(dtype))], axis=1))


def in_kernels(function, *arrays, device):
    feeds = Feeds()
    y = function(*map(feeds, arrays))
    assert tp.Session(device=device).plan(y, feeds).host_nodes == []
    return run(y, feeds, device)


def exact_value(name, z):
    long = z.astype(np.clongdouble)
    if name == "log1p":  # NumPy's rounds `1 + z`.
        series = sum(-((-long) ** k) / k for k in range(12, 0, -1))
        value = np.log(joined(long.real + 1, long.imag))
        value.real = np.where(abs(z) < 0.02, series.real, value.real)
        return value
    # NumPy's `expm1` overflows with the exponential, and so does ours.
    return getattr(np, name)(z if name == "expm1" else long)


def assert_near(actual, exact, epsilons):
    """Within so many roundings of the modulus, and with the same infinities and NaN."""
    info, rounded = np.finfo(actual.dtype), exact.astype(actual.dtype)
    unit = np.maximum(abs(exact) * info.eps, info.smallest_subnormal)
    is_finite = np.isfinite(rounded)
    assert (abs(actual - exact) / (unit * epsilons))[is_finite].max() <= 1
    for found, wanted in ((actual.real, rounded.real), (actual.imag, rounded.imag)):
        is_special = ~np.isfinite(wanted) | ~np.isfinite(found)
        np.testing.assert_array_equal(found[is_special], wanted[is_special])


@each_device
@each_precision
@pytest.mark.parametrize("name", FUNCTIONS)
@np.errstate(all="ignore")
def test_values_cuts_and_zeros(name, dtype, compiled_device):
    z = whole_plane(dtype)
    actual, exact = in_kernels(getattr(tp, name), z, device=compiled_device), exact_value(name, z)
    assert_near(actual, exact, 4)
    for found, wanted in ((actual.real, exact.real), (actual.imag, exact.imag)):
        is_zero = (wanted == 0) & np.isfinite(z) & (abs(z) < 50)
        np.testing.assert_array_equal(np.signbit(found[is_zero]), np.signbit(wanted[is_zero]))


def test_log1p_keeps_its_digits_near_zero(device):
    z = tp.constant([1e-20 + 1e-20j, 1e-9j])
    actual = tp.Session(device=device).run(tp.log1p(z))
    np.testing.assert_allclose([actual.real, actual.imag], [[1e-20, 5e-19], [1e-20, 1e-9]], 1e-15)


@each_device
@each_precision
@np.errstate(all="ignore")
def test_powers(dtype, compiled_device):
    rng = np.random.default_rng(1)
    z, w = (joined(*rng.normal(size=(2, 3000)).astype(dtype) * 2) for _ in range(2))
    z[:500].imag, z[500:1000].imag, z[::7] = 0, -0.0, 0
    w[::3], w[::5], w[::11] = w[::3].real, np.rint(w[::5].real * 4), 0
    long = z.astype(np.clongdouble)
    condition = 1 + np.where(z == 0, 0, abs(w) * (1 + abs(np.log(z))))
    assert_near(in_kernels(tp.pow, z, w, device=compiled_device), long**w, 4 * condition)


@pytest.mark.parametrize("exponent", [0, 5, 13, -1, -2])
def test_whole_powers_are_multiplied_out(exponent, compiled_device):
    z = np.array([1j, -2, 1 + 1j, 2 - 2j])
    as_constant = in_kernels(lambda z: z**exponent, z, device=compiled_device)
    as_feed = in_kernels(tp.pow, z, np.full(4, exponent), device=compiled_device)
    assert as_constant.tolist() == as_feed.tolist() == np.power(z, exponent).tolist()


@pytest.mark.parametrize("factor", [1, 1j])
def test_a_function_beside_a_constant_part(factor):
    x = np.linspace(1, 2, 9)
    stored = in_kernels(lambda x: tp.log(x).astype("complex128") * factor, x, device="cpu")
    np.testing.assert_allclose(stored, np.log(x) * factor, rtol=1e-15)


def test_a_fed_whole_power_overflows_as_numpys_does():
    z, w = np.array([1e200, 1e200j, np.inf], "complex128"), np.array([2, 2, 1], "complex128")
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(evaluate(tp.pow, z, w), z**w)


@each_precision
def test_powers_of_special_values_are_numpys(dtype):
    parts = np.array([0, 0.75, -2.5, np.inf, -np.inf, np.nan], dtype)
    z, w = all_pairs(joined(*all_pairs(parts)))
    with np.errstate(all="ignore"):
        expected = z**w
    actual = in_kernels(tp.pow, z, w, device="cpu")
    # C leaves the sign of an infinity open where the angle is NaN.
    np.testing.assert_allclose(abs(actual.view(dtype)), abs(expected.view(dtype)), rtol=1e-5)
