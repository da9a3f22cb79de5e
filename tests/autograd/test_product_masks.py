"""Rows that are wholly unselected add nothing, even NaN: the gradient is that without them."""

import numpy as np
import pytest
from support import (
    SLOW_CPU,
    SLOW_OPENCL,
    Feeds,
    assert_same,
    evaluate,
    gradient_of,
    on_devices,
    run,
)

import tensorplay as tp
from tensorplay.nn import functional as F

RNG = np.random.default_rng(0)


def solved(rows, w):
    return tp.linalg.solve(w + 4 * np.eye(4), rows.T).T


def convolved(rows, w):
    images = rows.reshape(-1, 2, 2, 1)
    return F.conv2d(images, w.reshape(2, 2, 1, 4), padding=1).reshape(-1, 36)


def factorised(rows, w):
    m = (rows * w[0]).reshape(-1, 2, 2)
    return tp.linalg.cholesky(m @ m.mT + np.eye(2)).reshape(-1, 4)


# Each gives a row for each of its rows.
MODELS = {
    "product": lambda rows, w: rows @ w,
    "vector": lambda rows, w: (rows @ w[0])[:, None],
    "columns": lambda rows, w: (w @ rows.T).T,
    "layers": lambda rows, w: tp.tanh(tp.tanh(rows @ w) @ w) @ w,
    "batch": lambda rows, w: (rows.reshape(-1, 2, 2) @ w[:2]).reshape(-1, 8),
    "shared left": lambda rows, w: (w[:, :2] @ rows.reshape(-1, 2, 2)).reshape(-1, 8),
    "einsum": lambda rows, w: tp.einsum("ni,ij,nk->njk", rows, w, rows).reshape(-1, 16),
    "solve": solved,
    "conv": convolved,
    "cholesky": factorised,
    "eigenvalues": lambda rows, w: tp.linalg.eigvalsh((rows @ w).reshape(-1, 2, 2)),
    "fft": lambda rows, w: abs(tp.fft.fft(rows @ w)) ** 2,
}


def derivatives(loss, w):
    (slope,) = tp.gradients(loss, [w])
    direction = np.arange(16.0).reshape(4, 4)
    return [slope, *tp.gradients(slope * direction, [w]), *tp.jvp([loss, slope], [w], [direction])]


@pytest.mark.parametrize("unknown_sizes", [False, pytest.param(True, marks=pytest.mark.slow)])
@on_devices("reference", SLOW_CPU, SLOW_OPENCL)
def test_missing_rows(device, unknown_sizes):
    data, feeds = RNG.normal(size=(3, 4)), Feeds(unknown_sizes)
    data[1, 2] = np.nan
    rows, w = feeds(data).reshape(-1, 4), feeds(RNG.normal(size=(4, 4))).reshape(4, 4)
    is_missing = tp.isnan(rows).any(axis=1, keepdims=True)
    masked, dropped = {}, {}
    for name, model in MODELS.items():
        masked[name] = derivatives(tp.sum(tp.where(is_missing, 0, model(rows, w)) ** 2), w)
        dropped[name] = derivatives(tp.sum(model(rows[::2], w) ** 2), w)
    actual, expected = run(masked, feeds, device), run(dropped, feeds, "reference")
    for name in MODELS:
        for ours, theirs in zip(actual[name], expected[name], strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-9, err_msg=name)


def test_the_smallest_case(device):
    slope = gradient_of(lambda w, rows: tp.where(tp.isnan(rows).any(axis=1), 0, rows @ w))
    assert_same(evaluate(slope, np.ones(2), [[1, 2], [np.nan, 3]], device=device), [1.0, 2.0])


def test_a_row_that_is_partly_selected_still_shows_its_nan(device):
    slope = gradient_of(lambda w, rows: tp.where([[True, True], [False, True]], rows @ w, 0))
    actual = evaluate(slope, np.ones((2, 2)), [[1, 2], [np.nan, 3]], device=device)
    assert np.isnan(actual[0, 1]) and actual[1].tolist() == [2, 5]


def test_pixels_that_no_selected_result_reads(device):
    image, kernel = RNG.normal(size=(1, 5, 5, 1)), RNG.normal(size=(2, 2, 1, 3))
    selected = (np.arange(4) < 2)[:, None, None]
    slope = gradient_of(lambda k, x: tp.where(selected, F.conv2d(x, k) ** 2, 0))
    expected = evaluate(slope, kernel, image, device="reference")
    image[0, 3:] = np.nan
    assert_same(evaluate(slope, kernel, image, device=device), expected)


def test_dropout_behind_a_mask_does_not_stop_it(device):
    def slope(w, rows):
        kept = F.dropout(rows @ w, rate=0.25)
        return tp.gradients(tp.where(np.array([[True], [False]]), kept, 0), [w])[0]

    assert np.isfinite(evaluate(slope, np.ones((2, 9)), [[1, 2], [np.nan, 3]], device=device)).all()


@pytest.mark.parametrize("how", ["boolean", "additive", "causal"])
def test_keys_and_values_that_no_query_may_attend_to(device, how):
    query, key, value = RNG.normal(size=(2, 3, 4)), *RNG.normal(size=(2, 2, 5, 4))
    allowed = np.arange(5) < 3
    options = {
        "boolean": {"mask": allowed},
        "additive": {"mask": np.tile(np.where(allowed, 0, -np.inf), (3, 1))},
        "causal": {"is_causal": True},
    }[how]

    def results(*inputs):
        y = F.scaled_dot_product_attention(*inputs, **options)
        return [y, *tp.gradients(y**2, inputs)]

    expected = evaluate(results, query, key, value, device="reference")
    key[:, 3], value[:, 3], value[:, 4] = np.nan, np.nan, np.inf
    actual = evaluate(results, query, key, value, device=device)
    for ours, theirs in zip(actual, expected, strict=True):
        assert np.isfinite(theirs).all()
        assert_same(ours, theirs)


@on_devices("reference", "cpu")
@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"])
def test_missing_rows_of_each_transform(device, unknown_sizes, name):
    data, feeds = RNG.normal(size=(3, 5)), Feeds(unknown_sizes)
    data[1, 2] = np.nan
    rows = feeds(data)
    is_missing = tp.isnan(rows).any(axis=1, keepdims=True)
    spectra = tp.where(is_missing, 0, getattr(tp.fft, name)(rows))
    (actual,) = run(tp.gradients(tp.sum(abs(spectra) ** 2), [rows]), feeds, device)

    def energy(x):
        return np.sum(abs(getattr(np.fft, name)(x)) ** 2, axis=-1)

    # A central difference of a quadratic is exact.
    expected = (energy(data[:, None] + np.eye(5)) - energy(data[:, None] - np.eye(5))) / 2
    expected[1] = 0
    np.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("mode", ["full", "same", "valid"])
def test_a_gap_in_a_signal(mode, unknown_sizes):
    signal, feeds = RNG.normal(size=12), Feeds(unknown_sizes)
    is_gap = np.arange(12) == 4
    is_kept = np.convolve(is_gap, np.ones(3), mode) == 0
    w = feeds(RNG.normal(size=3))

    def results(x):
        loss = tp.sum(tp.convolve(w, x * w[0], mode) ** 2, where=is_kept)
        (slope,) = tp.gradients(loss, [w])
        return [slope, *tp.jvp([loss, slope], [w], [np.arange(3.0)])]

    both = [results(feeds(x)) for x in (np.where(is_gap, np.nan, signal), signal)]
    for ours, theirs in zip(*run(both, feeds, "reference"), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-12, equal_nan=False)


# Each leaves out the NaN of a vector.
DROPPING = {
    "extract": lambda x: tp.extract(~tp.isnan(x), x, size=3),
    "gradient": lambda x: tp.nan_to_num(tp.gradient(x)),
    "histogram": lambda x: tp.histogram(x, 2, (0, 9), weights=x)[0],
    "gammainc": lambda x: tp.nansum(tp.special.gammainc(x, 1.0)),
}


@pytest.mark.parametrize("name", DROPPING)
def test_a_mask_passes_the_checks_and_loops_within_a_function(name):
    feeds = Feeds(unknown_sizes=True)
    x, scale = feeds([0.5, 1, 3, np.nan]), feeds(1.2)
    total = tp.sum(DROPPING[name](x * scale) ** 2)
    above, below = (run(total, {**feeds, scale: 1.2 + h}, "reference") for h in (1e-6, -1e-6))
    slopes = run([*tp.gradients(total, [scale]), *tp.jvp(total, scale, 1.0)], feeds, "reference")
    np.testing.assert_allclose(slopes, (above - below) / 2e-6, rtol=1e-6, equal_nan=False)
