"""Generated Fourier transforms, beside NumPy's in extended precision."""

from dataclasses import replace

import numpy as np
import pytest
from support import SLOW_OPENCL, Feeds, assert_same, on_devices, run

import tensorplay as tp
from tensorplay.backends.cpu import device as cpu
from tensorplay.compiler.codegen.library import fourier_plan
from tensorplay.compiler.codegen.library.butterflies import roots_of_unity

NAMES = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
# Each has a shape and an axis. Between them they have every radix and every way to fill the lanes.
SHORT = [
    *[((9, n), 1) for n in (1, 2, 3, 14, 15, 32)],
    ((40, 11), 0),
    ((3, 26, 2), 1),
    ((11, 2, 3), 0),
    ((6,), 0),
]
LONG = [((840,), 0), ((2, 375), 1), ((256, 3), 0), ((8400, 9), 0)]


def signal(rng, shape, dtype, name):
    x = rng.normal(size=shape).astype(dtype)
    return x if name in ("rfft", "ihfft") else x + 1j * rng.normal(size=shape).astype(dtype)


def exact(name, x, **options):
    return getattr(np.fft, name)(x.astype(np.result_type(x, np.longdouble)), **options)


def assert_close(actual, expected, dtype, ulps=3):
    """The error is measured as is usual for a transform, against the size of the whole result."""
    assert actual.shape == expected.shape and actual.real.dtype == dtype
    error = np.linalg.norm((actual - expected).ravel())
    assert error <= ulps * np.finfo(dtype).eps * np.linalg.norm(expected.ravel())


def check(cases, names, dtype, device, unknown_sizes=False):
    rng, feeds, outputs, expected = np.random.default_rng(0), Feeds(unknown_sizes), [], []
    for shape, axis in cases:
        for name in names:
            own, options = list(shape), {"axis": axis}
            if name in ("irfft", "hfft"):
                own[axis], options["n"] = shape[axis] // 2 + 1, shape[axis]
            x = signal(rng, own, dtype, name)
            outputs.append(getattr(tp.fft, name)(feeds(x), **options))
            expected.append(exact(name, x, **options))
    with tp.Session(device=device) as session:
        assert session.plan(outputs, feeds).host_nodes == []
        for pair in zip(session.run(outputs, feeds), expected, strict=True):
            assert_close(*pair, dtype)


@on_devices("cpu", SLOW_OPENCL)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("cases", [SHORT, LONG], ids=["short", "long"])
def test_values(cases, dtype, device):
    check(cases[dtype == "float64" :: 2], NAMES, dtype, device)


@on_devices("cpu", SLOW_OPENCL)
def test_unknown_sizes(device):
    check([((9, 12), 1), ((10, 5), 0), ((2, 200), 1)], NAMES[1:4], "float64", device, True)


@pytest.mark.parametrize("count", [2, pytest.param(40, marks=pytest.mark.slow)])
@pytest.mark.parametrize("width", [16, 64])
def test_random_shapes_for_other_vectors(width, count, monkeypatch):
    target, rng = replace(cpu.host_target(), vector_bytes=width), np.random.default_rng(count)
    monkeypatch.setattr(cpu, "host_target", lambda: target)
    for _ in range(count):
        length = int(rng.choice([1, 2, 2, 3, 4, 5, 7, 8, 11, 13], 3).prod())
        outer, inner = rng.choice([1, 1, 1, 2, 3, 8, 19], 2).tolist()
        name, dtype = rng.choice(NAMES), rng.choice(["float32", "float64"])
        check([((outer, length, inner), 1)], [name], dtype, "cpu", rng.random() < 0.3)


@on_devices("cpu", SLOW_OPENCL)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_prime_factors_whose_butterflies_are_loops(dtype, device):
    cases = [((127,), 0), ((9, 76), 1), ((17 * 19, 5), 0), ((2 * 23 * 29,), 0)]
    check(cases[dtype == "float64" :: 2], NAMES[1:4], dtype, device)


def test_three_passes(monkeypatch):
    monkeypatch.setattr(fourier_plan, "_LONGEST_IN_VECTORS", 16)
    check([((1260,), 0)], NAMES[1:4], "float64", "cpu")


def test_one_session_serves_many_lengths_and_batches():
    x, rng = tp.placeholder("float32", (None, None)), np.random.default_rng(1)
    y = tp.fft.rfft(x)
    with tp.Session() as session:
        for shape in [(9, 8), (17, 8), (9, 12), (9, 17), (3, 8), (9, 8)]:
            value = signal(rng, shape, "float32", "rfft")
            assert_close(session.run(y, {x: value}), exact("rfft", value), "float32")


@pytest.mark.parametrize("name", NAMES)
def test_a_large_prime_factor_takes_one_host_call(name):
    feeds, x = Feeds(), signal(np.random.default_rng(2), (3, 262), "float64", name)
    y = getattr(tp.fft, name)(feeds(x), n=262)
    assert len(tp.Session().plan(y, feeds).host_nodes) == 1
    assert_close(run(y, feeds), exact(name, x, n=262), "float64")


def test_a_signal_with_nan_leaves_its_neighbours_alone():
    feeds, x = Feeds(), np.random.default_rng(3).normal(size=(9, 16))
    x[4, 5] = np.nan
    y = run(tp.fft.irfft(tp.fft.rfft(feeds(x))), feeds)
    assert np.isnan(y[4]).all()
    assert_close(np.delete(y, 4, 0), np.delete(x, 4, 0), "float64")


@pytest.mark.parametrize("points", [8, 9])
def test_terms_that_must_be_real(points):
    """`rfft` gives them no imaginary part, and `irfft` reads none."""
    feeds, x = Feeds(), np.random.default_rng(4).normal(size=(5, points))
    edges = [0, -1][: 2 - points % 2]
    spoilt = np.fft.rfft(x)
    spoilt.imag[:, edges] = np.nan
    half, back = run([tp.fft.rfft(feeds(x)), tp.fft.irfft(feeds(spoilt), points)], feeds)
    assert not half.imag[:, edges].view("int64").any()
    assert_close(back, x, "float64")


@on_devices("cpu", SLOW_OPENCL)
def test_in_a_loop_with_its_gradient(device):
    feeds, rng = Feeds(), np.random.default_rng(5)
    start, damping = feeds(rng.normal(size=(6, 8))), rng.uniform(size=(6, 5))
    end, _ = tp.scan(
        lambda u, _: (tp.fft.irfft2(tp.fft.rfft2(tp.sin(u)) * damping), None), start, None, length=3
    )
    outputs = [end, *tp.gradients(tp.sum(end**2), [start])]
    assert tp.Session(device=device).plan(outputs, feeds).host_nodes == []
    for pair in zip(run(outputs, feeds, device), run(outputs, feeds, "reference"), strict=True):
        assert_same(*pair)


def test_a_table_goes_to_the_device_of_its_transform(opencl):
    feeds, x = Feeds(), np.random.default_rng(7).normal(size=(4, 12))
    spectrum = tp.fft.rfft(feeds(x))
    with tp.device("opencl"):
        back = tp.fft.irfft(spectrum)
    assert_close(run(back, feeds), x, "float64")


def test_bits_do_not_depend_on_threads():
    feeds = Feeds()
    y = tp.fft.rfft2(feeds(np.random.default_rng(6).normal(size=(20, 36, 50))))
    assert run(y, feeds, threads=1).tobytes() == run(y, feeds, threads=3).tobytes()


@pytest.mark.parametrize("order", [1, 8, 360, 3**9])
def test_roots_are_within_an_ulp(order):
    powers = np.arange(order)
    angle = -8 * np.arctan(np.longdouble(1)) * powers / order
    limit = np.finfo("float64").eps + 8 * np.finfo(np.longdouble).eps
    assert abs(roots_of_unity(powers, order) - np.exp(1j * angle)).max() <= limit
