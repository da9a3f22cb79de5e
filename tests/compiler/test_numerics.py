"""Generated arithmetic at the edges of each type, against NumPy."""

import math

import numpy as np
import pytest
import scipy.special
from special_values import all_pairs, assert_identical, special_values
from support import evaluate

import tensorplay as tp

UNARY = [
    *("exp", "expm1", "log", "log1p", "log2", "log10", "tanh", "sin", "cos", "tan", "sqrt"),
    *("sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
]


def whole_range(dtype):
    """Every magnitude, the middle range densely, and where sines and logarithms cancel."""
    rng = np.random.default_rng(0)
    bits = np.frombuffer(rng.bytes(40_000 * np.dtype(dtype).itemsize), dtype)
    middle = [rng.uniform(-scale, scale, 20_000) for scale in (1, 4, 30, 110, 750, 1e5, 1e9)]
    cancelling = [np.arange(20_000) * (np.pi / 2), 1 + rng.normal(size=1000) * 1e-4]
    parts = [special_values(dtype), bits[np.isfinite(bits)], *middle, *cancelling]
    return np.concatenate(parts, dtype=dtype)


def assert_within_ulps(actual, exact, ulps):
    with np.errstate(all="ignore"):
        rounded = exact.astype(actual.dtype)
        is_regular = np.isfinite(rounded) & (exact != 0)
        error = np.abs(actual - exact) / np.spacing(
            np.minimum(np.abs(rounded), np.finfo(actual.dtype).max / 2)
        )
    assert error[is_regular].max() <= ulps
    assert_identical(actual[~is_regular], rounded[~is_regular])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", UNARY)
def test_elementary_functions_are_within_four_ulps(name, dtype):
    x = whole_range(dtype)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
    assert_within_ulps(evaluate(getattr(tp, name), x), exact, ulps=4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erf_is_within_four_ulps(dtype):
    x = np.concatenate([whole_range(dtype)[::5], special_values(dtype)])
    exact = np.array([math.erf(value) for value in x.tolist()])
    # C's own result is up to an ulp out in float64, which leaves three for ours.
    assert_within_ulps(evaluate(tp.special.erf, x), exact, ulps=4 if dtype == "float32" else 3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pow_is_within_four_ulps(dtype):
    rng, base = np.random.default_rng(1), np.tile(whole_range(dtype), 4)
    exponent = rng.uniform(-1, 1, base.size) * rng.choice([1, 4, 33, 3000], base.size)
    exponent = np.where(rng.random(base.size) < 0.3, np.rint(exponent), exponent).astype(dtype)
    near_one = (
        rng.uniform(0.5, 2, 100_000).astype(dtype),
        rng.uniform(-33, 33, 100_000).astype(dtype),
    )
    a, b = np.concatenate([(base, exponent), near_one, all_pairs(special_values(dtype))], axis=1)
    with np.errstate(all="ignore"):
        exact = np.power(a.astype(np.longdouble), b.astype(np.longdouble))
    assert_within_ulps(evaluate(tp.pow, a, b), exact, ulps=4)


EDGES = [0.0, 1.0, -1.0, -2.0, 0.5, np.inf, -np.inf, np.nan]
SPECIAL = {
    "erfc": np.linspace(-5, 9, 141),
    "erfinv": np.concatenate(
        [np.linspace(-1, 1, 201), 1 - np.logspace(-7, -2), np.logspace(-30, -1)]
    ),
    "gammaln": np.concatenate([np.logspace(-30, -1), np.logspace(0.5, 30), np.arange(-9.5, -5)]),
    "digamma": np.concatenate([np.logspace(-30, -0.3), np.logspace(0.5, 30), np.arange(-90.1, 0)]),
    "logit": np.concatenate(
        [np.linspace(0, 1, 201), 0.5 + np.logspace(-7, -1), np.logspace(-30, -1)]
    ),
    "expit": np.linspace(-80, 80, 161),
    "log_ndtr": np.concatenate([np.linspace(-30, 4, 341), -np.logspace(1, 18)]),
}


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", SPECIAL)
def test_special_functions_into_their_tails(name, dtype, compiled_device):
    x = np.concatenate([SPECIAL[name], EDGES], dtype=dtype)
    expected = getattr(scipy.special, name)(x.astype("float64"))
    if name == "gammaln":
        expected[x == -np.inf] = np.inf  # As in C. SciPy gives -inf.
    actual = evaluate(getattr(tp.special, name), x, device=compiled_device)
    np.testing.assert_allclose(actual, expected, rtol=32 * np.finfo(dtype).eps)


def check_exactly(names, operands, device):
    results = evaluate(
        lambda *xs: [getattr(tp, name)(*xs) for name in names], *operands, device=device
    )
    for name, actual in zip(names, results, strict=True):
        with np.errstate(all="ignore"):
            assert_identical(actual, getattr(np, name)(*operands))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_floats_at_special_values(dtype, compiled_device):
    values = special_values(dtype)
    unary = [
        "abs",
        "negative",
        "sign",
        "floor",
        "ceil",
        "trunc",
        "round",
        "isnan",
        "isinf",
        "isfinite",
        "signbit",
    ]
    binary = [
        "add",
        "multiply",
        "divide",
        "floor_divide",
        "remainder",
        "copysign",
        "less",
        "greater_equal",
        "not_equal",
    ]
    check_exactly(unary, [values], compiled_device)
    check_exactly(binary, all_pairs(values), compiled_device)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "uint32", "int32", "int64", "uint64"])
def test_integers_wrap_and_never_trap(dtype, compiled_device):
    info = np.iinfo(dtype)
    candidates = [info.min, info.min + 1, -7, -1, 0, 1, 2, 7, info.bits - 1, info.bits, info.max]
    values = np.array([value for value in candidates if value >= info.min], dtype)
    binary = ["add", "subtract", "multiply", "floor_divide", "remainder", "maximum", "less"]
    check_exactly(
        [*binary, "bitwise_left_shift", "bitwise_right_shift"], all_pairs(values), compiled_device
    )
    check_exactly(["abs", "negative", "sign", "bitwise_invert"], [values], compiled_device)
    check_exactly(["pow"], all_pairs(values[values >= 0]), compiled_device)


def test_complex_numbers_are_ordered_in_kernels(compiled_device):
    values = np.array([complex(a, b) for a in (-1, 2, np.nan) for b in (0, 3, np.nan)])
    names = ["less", "less_equal", "greater", "greater_equal", "maximum", "minimum"]
    check_exactly(names, all_pairs(values), compiled_device)
    z = tp.placeholder("complex128", (5,))
    assert tp.Session(device=compiled_device).plan([tp.sort(z), tp.maximum(z, 1)]).host_nodes == []


def test_a_negative_integer_power_in_a_feed(device):
    with pytest.raises(ValueError, match="negative power"):
        evaluate(tp.pow, [2, 2], [1, -1], device=device)


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_casts_to_integers_saturate(source, device):
    x = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30, 1.9, -1.9], source)
    types = ["int8", "uint16", "int32", "int64", "uint64"]
    for dtype, actual in zip(
        types, evaluate(lambda x: [x.astype(t) for t in types], x, device=device), strict=True
    ):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        assert actual.tolist() == [0, high, low, high, low, 1, max(low, -1)]


@pytest.mark.parametrize("columns", [1, 9])
def test_a_deep_float32_product_keeps_its_digits(columns, device):
    a, b = np.ones((1, 20_000), "float32"), np.full((20_000, columns), 1.1, "float32")
    np.testing.assert_allclose(evaluate(tp.matmul, a, b, device=device), 22_000, rtol=5e-7)
