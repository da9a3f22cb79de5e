"""Generated arithmetic at the edges of each type, against NumPy."""

import math
from dataclasses import replace
from decimal import Decimal, localcontext

import fit_polynomials
import numpy as np
import pytest
import scipy.special
from special_values import all_pairs, assert_identical, special_values
from support import evaluate

import tensorplay as tp
from tensorplay.backends.cpu import device as cpu
from tensorplay.compiler.kernel_ir.arithmetic import elementwise
from tensorplay.compiler.kernel_ir.builder import Builder, Number
from tensorplay.compiler.kernel_ir.instructions import Compute

UNARY = [
    *("exp", "expm1", "log", "log1p", "log2", "log10", "tanh", "sin", "cos", "tan", "sqrt"),
    *("sinh", "cosh", "asin", "acos", "atan", "asinh", "acosh", "atanh"),
]


@pytest.fixture(params=["cpu", "unfused", pytest.param("opencl", marks=pytest.mark.slow)])
def processor(request, monkeypatch):
    """A device that uses the compiler's own functions; also `cpu` without fused multiply-add."""
    if request.param == "opencl":
        return request.getfixturevalue("opencl")
    if request.param == "unfused":
        target = replace(cpu.host_target(), has_fused_multiply_add=False)
        monkeypatch.setattr(cpu, "host_target", lambda: target)
        monkeypatch.setattr(Number, "fma", lambda a, b, c: a * b + c)
    return "cpu"


def whole_range(dtype):
    """Every magnitude, the middle range densely, and where sines and logarithms cancel."""
    rng = np.random.default_rng(0)
    bits = np.frombuffer(rng.bytes(40_000 * np.dtype(dtype).itemsize), dtype)
    middle = [rng.uniform(-scale, scale, 20_000) for scale in (1, 4, 30, 110, 750, 1e5, 1e9)]
    cancelling = [np.arange(20_000) * (np.pi / 2), 1 + rng.normal(size=1000) * 1e-4]
    parts = [special_values(dtype), bits[np.isfinite(bits)], *middle, *cancelling]
    return np.concatenate(parts, dtype=dtype)


def pairs_over_whole_range(dtype):
    """Of unrelated sizes, of like sizes, near whole multiples of each other, and special."""
    rng, x = np.random.default_rng(2), whole_range(dtype)[::3]
    with np.errstate(all="ignore"):
        others = [
            rng.permutation(x),
            x * rng.uniform(-2, 2, x.size),
            x / rng.integers(1, 99, x.size),
        ]
        pairs = [*((x, y) for y in others), all_pairs(special_values(dtype))]
        return np.concatenate(pairs, axis=1, dtype=dtype)


def long_power(a, b):
    # With a scalar exponent of a half NumPy takes a square root, which differs at -0 and -inf.
    with np.errstate(all="ignore"):
        return np.power(*(np.array(x, np.longdouble) for x in np.broadcast_arrays(a, b)))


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
def test_elementary_functions_are_within_four_ulps(name, dtype, processor):
    x = whole_range(dtype)
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble))
    assert_within_ulps(evaluate(getattr(tp, name), x, device=processor), exact, ulps=4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("name", ["atan2", "hypot"])
def test_functions_of_a_point_are_within_four_ulps(name, dtype, processor):
    a, b = pairs_over_whole_range(dtype)
    exact = getattr(np, name)(a.astype(np.longdouble), b.astype(np.longdouble))
    assert_within_ulps(evaluate(getattr(tp, name), a, b, device=processor), exact, ulps=4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_remainders_and_neighbours_are_exact(dtype, processor):
    names = ["remainder", "floor_divide", "nextafter"]
    check_exactly(names, pairs_over_whole_range(dtype), processor)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_whole_logarithms_and_powers_are_exact(dtype, processor):
    info = np.finfo(dtype)
    twos = np.arange(info.minexp - info.nmant, info.maxexp)
    tens = np.arange(int(np.log10(info.tiny)), int(np.log10(info.max)) + 1)
    powers = np.ldexp(1.0, twos).astype(dtype), np.array([float(f"1e{n}") for n in tens], dtype)
    found = evaluate(lambda a, b: [tp.log2(a), tp.log10(b)], *powers, device=processor)
    assert [each.tolist() for each in found] == [twos.tolist(), tens.tolist()]
    whole = [(a, n, a**n) for a in range(-99, 99) for n in range(60) if abs(a**n) < 2**info.nmant]
    base, exponent, expected = np.array([*whole, *((2, n, 2.0**n) for n in twos.tolist())], dtype).T
    assert_identical(evaluate(tp.pow, base, exponent, device=processor), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erf_is_within_four_ulps(dtype, processor):
    x = np.concatenate([whole_range(dtype)[::5], special_values(dtype)])
    exact = np.array([math.erf(value) for value in x.tolist()])
    # C's own result is up to an ulp out in float64, which leaves three for ours.
    actual = evaluate(tp.special.erf, x, device=processor)
    assert_within_ulps(actual, exact, ulps=4 if dtype == "float32" else 3)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_pow_is_within_four_ulps(dtype, processor):
    rng, base = np.random.default_rng(1), np.tile(whole_range(dtype), 4)
    exponent = rng.uniform(-1, 1, base.size) * rng.choice([1, 4, 33, 3000], base.size)
    exponent = np.where(rng.random(base.size) < 0.3, np.rint(exponent), exponent).astype(dtype)
    near_one = (
        rng.uniform(0.5, 2, 100_000).astype(dtype),
        rng.uniform(-33, 33, 100_000).astype(dtype),
    )
    # Results of every size, where an error in the logarithm is magnified most.
    logarithms = rng.uniform(-1.2, 1.01, 100_000) * np.log(np.finfo(dtype).max)
    extreme = near_one[0], (logarithms / np.log(near_one[0].astype("float64"))).astype(dtype)
    pairs = [(base, exponent), near_one, extreme, all_pairs(special_values(dtype))]
    a, b = np.concatenate(pairs, axis=1)
    assert_within_ulps(evaluate(tp.pow, a, b, device=processor), long_power(a, b), ulps=4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_many_powers_of_one_base_are_within_four_ulps(dtype, processor):
    base = np.concatenate([whole_range(dtype)[::200], special_values(dtype)])[:, None]
    exponent = np.concatenate([np.arange(-100, 150, 1.5), special_values(dtype)], dtype=dtype)
    actual = evaluate(tp.pow, base, exponent, device=processor)
    assert_within_ulps(actual, long_power(base, exponent), ulps=4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    "exponent", [-32, -12, -7, -5, -4, -3, -2, 5, 6, 11, 31, -6.5, -2.5, -1.5, -0.5, 1.5, 2.5, 3.5]
)
def test_constant_powers_are_within_four_ulps(exponent, dtype, processor):
    info, rng = np.finfo(dtype), np.random.default_rng(3)
    # Around where the power, or its reciprocal, overflows or is subnormal.
    ends = np.add.outer([info.minexp - info.nmant, info.maxexp], rng.uniform(-3, 55, 2000)).ravel()
    with np.errstate(all="ignore"):
        edges = np.exp2(np.concatenate([ends, -ends]) / exponent).astype(dtype)
    x = np.concatenate([whole_range(dtype)[::20], edges, -edges, special_values(dtype)])
    actual = evaluate(lambda x: x**exponent, x, device=processor)
    assert_within_ulps(actual, long_power(x, exponent), ulps=4)


def in_sixty_digits(function, x):
    with localcontext() as context:
        context.prec = 60
        return np.array([str(function(Decimal(value))) for value in x.tolist()], np.longdouble)


def special_arguments(dtype, largest, *zeros):
    """Positive numbers of every size, the middle range densely, and beside the zeros."""
    rng, smallest = np.random.default_rng(4), np.finfo(dtype).smallest_subnormal
    beside = [zero + rng.normal(size=100) * np.logspace(-15, -1, 100) for zero in zeros]
    sizes = np.exp(rng.uniform(np.log(smallest), np.log(largest), 200))
    return np.concatenate(
        [sizes, rng.uniform(0, min(largest, 30), 600), rng.random(200), *beside], dtype=dtype
    )


def exact_erfc(x):
    return fit_polynomials.erfcx(x) * (-x * x).exp()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(
    ("name", "exact", "largest", "zeros"),
    [
        ("erfc", exact_erfc, 28, []),
        ("gammaln", lambda x: fit_polynomials.gammaln(x) * (x not in (1, 2)), 1e38, [1, 2]),
        ("digamma", fit_polynomials.digamma, 1e38, [1.4616321449683623]),
    ],
    ids=["erfc", "gammaln", "digamma"],
)
def test_special_functions_are_within_six_ulps(name, exact, largest, zeros, dtype, processor):
    x = special_arguments(dtype, largest, *zeros)
    actual = evaluate(getattr(tp.special, name), x, device=processor)
    assert_within_ulps(actual, in_sixty_digits(lambda x: exact(x) + 0, x), ulps=6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_erfinv_is_within_six_ulps(dtype, processor):
    near_one = 1 - np.geomspace(np.finfo(dtype).epsneg, 0.1, 300)
    p = np.concatenate([special_arguments(dtype, 1)[::2], near_one], dtype=dtype)
    # A step of Newton's method makes SciPy's result exact. Below a half, it is so already.
    start = scipy.special.erfinv(p.astype("float64")).astype(np.longdouble)
    excess = in_sixty_digits(exact_erfc, start.astype("float64")) - (1 - p.astype(np.longdouble))
    exact = start + (p > 0.5) * excess * np.exp(start**2) * np.sqrt(np.pi) / 2
    actual = evaluate(tp.special.erfinv, np.concatenate([p, -p]), device=processor)
    assert_within_ulps(actual, np.concatenate([exact, -exact]), ulps=6)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_gammaln_of_negative_numbers_is_within_sixteen_ulps(dtype):
    x = -special_arguments(dtype, 1e4, 2.4570247382208006, 2.7476826467274127, 3.14358088834998)

    def exact(x):
        fraction = abs(x - x.to_integral_value())
        if fraction == 0:
            return "inf"
        angle = fit_polynomials.PI * fraction
        sine = fit_polynomials.series(angle, lambda k: -angle * angle / (2 * k * (2 * k + 1)))
        return (fit_polynomials.PI / sine).ln() - fit_polynomials.gammaln(1 - x)

    assert_within_ulps(evaluate(tp.special.gammaln, x), in_sixty_digits(exact, x), ulps=16)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("order", [1, 2, 3, 6, 23, 24, 41])
def test_polygamma_runs_in_kernels(order, dtype):
    rng = np.random.default_rng(5)
    negative = rng.uniform(-0.4, 0.4, 200) - rng.integers(1, 9, 200)
    x = np.concatenate([np.logspace(-5, 4, 300), negative, EDGES], dtype=dtype)
    with np.errstate(over="ignore"):
        expected = scipy.special.polygamma(order, x.astype("float64")).astype(dtype)
    y, info = tp.special.polygamma(order, fed := tp.placeholder(dtype, x.shape)), np.finfo(dtype)
    assert tp.Session().plan(y).host_nodes == []
    actual = tp.Session().run(y, {fed: x})
    np.testing.assert_allclose(actual, expected, rtol=4 * (order + 2) * info.eps, atol=info.tiny)


def test_the_stored_polynomials_are_the_derived_ones():
    assert fit_polynomials.MODULE.read_text() == fit_polynomials.source()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_no_function_calls_c_for_every_lane(dtype):
    """C's functions are called only in branches, which are loops of at most one trip."""
    instructions = {"sqrt", "fabs", "floor", "trunc", "rint", "copysign"}
    target = cpu.host_target()
    binary = {"atan2", "hypot", "pow", "nextafter", "remainder", "floor_divide"}
    for op in [*UNARY, *binary, "erf", "erfc", "erfinv", "gammaln", "digamma"]:
        code = Builder([])
        operands = [code.register(np.dtype(dtype), 8) for _ in range(1 + (op in binary))]
        elementwise(op, operands, np.dtype(dtype), target)
        calls = {s.detail for s in code.body if isinstance(s, Compute) and s.op == "call"}
        assert calls <= instructions, op


@pytest.mark.parametrize("name", ["sin", "special.gammaln", "special.digamma", "special.erfinv"])
def test_a_result_does_not_depend_on_its_neighbours(name):
    function = getattr(tp.special if "." in name else tp, name.rpartition(".")[2])
    x = np.array([0.3, 0.9999, -2.457, -0.4, 7, 9, 1e12, np.nan] * 2)
    alone = [evaluate(function, value) for value in x]
    assert_identical(evaluate(function, x), np.array(alone))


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
    if name == "logit":  # SciPy 1.14 loses digits near one half, where 2p - 1 is exact.
        is_near = abs(x - 0.5) < 0.25
        expected[is_near] = 2 * np.arctanh(2 * x[is_near].astype("float64") - 1)
    actual = evaluate(getattr(tp.special, name), x, device=compiled_device)
    np.testing.assert_allclose(actual, expected, rtol=32 * np.finfo(dtype).eps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_what_a_gpu_has_no_function_for(dtype, gpu):
    def functions(xp, x):
        powers = [x**-3, x**7, x**-1.5, x[:, None] ** np.arange(-9, 40, dtype=dtype)]
        return [xp.digamma(x), xp.erfinv(x / 13), *powers]

    x = np.linspace(0.1, 9, 19, dtype=dtype)
    results = evaluate(lambda x: functions(tp.special, x), x, device=gpu)
    for actual, expected in zip(results, functions(scipy.special, x), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=16 * np.finfo(dtype).eps, atol=1e-44)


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


@pytest.mark.parametrize("source", ["float32", "float64"])
def test_casts_to_integers_beside_the_ends_of_their_range(source):
    ends = np.array(
        [s * 2.0**bits for s in (1, -1) for bits in (0, 7, 8, 16, 31, 32, 63, 64)], source
    )
    x = np.concatenate([ends, np.nextafter(ends, 0), np.nextafter(ends, 2 * ends), ends - 1])
    types = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
    for actual in evaluate(lambda x: [x.astype(t) for t in types], x, device="cpu"):
        limits = np.iinfo(actual.dtype)
        assert actual.tolist() == [min(max(int(each), limits.min), limits.max) for each in x]


@pytest.mark.parametrize("columns", [1, 9])
def test_a_deep_float32_product_keeps_its_digits(columns, device):
    a, b = np.ones((1, 20_000), "float32"), np.full((20_000, columns), 1.1, "float32")
    np.testing.assert_allclose(evaluate(tp.matmul, a, b, device=device), 22_000, rtol=5e-7)
