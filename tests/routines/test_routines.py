"""Every function of routine_cases.py: values against NumPy, and derivatives numerically."""

import importlib
import warnings

import numpy as np
import pytest
from function_cases import ours, theirs, to_complex, to_single
from routine_cases import ORACLES, ROUTINES
from support import Feeds, assert_same, check_derivatives, on_devices, run

import tensorplay as tp
from tensorplay import routines

each_function = pytest.mark.parametrize("name", ROUTINES)

# They need a singular value decomposition, or eigenvalues.
ON_THE_HOST = {"linalg.cond", "poly", "polyfit", "roots"}
# The number of coordinates is Python's to know.
NEED_KNOWN_SIZES = {"histogram2d", "histogramdd"}
# NumPy gives float64 for float32, or does for the constants that these cases have.
KEEP_SINGLE = {
    *("bincount", "cov", "corrcoef", "geomspace", "histogram", "histogram2d", "histogramdd"),
    *("logspace", "nanquantile", "poly", "polyder", "polyfit", "polyint", "quantile", "vander"),
    *("roots", "sort_complex"),
}


def on_floats(change):
    return lambda x: np.asarray(change(x)) if x.dtype.kind == "f" else x


def with_a_nan(x):
    return np.where(np.arange(x.size).reshape(x.shape) == 1, np.nan, x)


# Each case is also tried with its arrays changed in these ways, if NumPy accepts that.
VARIANTS = {
    "plain": np.asarray,
    "single": on_floats(lambda x: x.astype("float32")),
    "complex": to_complex,
    "integer": on_floats(lambda x: np.nan_to_num(7 * x + 0.5, nan=2, posinf=9).astype("int64")),
    "nan": on_floats(with_a_nan),
    "empty": lambda x: x[:0] if x.ndim else x,
}
# Where NumPy takes what has no meaning (complex samples, edges that are NaN or missing, a variable
# with no observations), leaves ties open, omits a conjugate, or lets the values choose a shape.
NOT_TRIED = {
    "complex": {"polyfit", "histogram", "histogram_bin_edges", "histogram2d", "histogramdd"},
    "integer": {"argpartition"},
    "nan": {"polydiv", "histogram", "histogram2d"},
    "empty": {
        *("bincount", "cov", "histogram", "linalg.tensorsolve", "nanpercentile", "nanquantile"),
        *("poly", "polymul", "repeat"),
    },
}


def expected_of(name, case, arrays):
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        warnings.simplefilter("error", np.exceptions.ComplexWarning)
        return list(map(np.asarray, case.apply(ORACLES.get(name) or theirs(name), np, arrays)))


def build(name, feeds, variant="plain", count=None):
    """(outputs, inputs, NumPy's results, the call) for each call that NumPy accepts."""
    built = []
    for case in () if name in NOT_TRIED.get(variant, ()) else ROUTINES[name][:count]:
        arrays = list(map(VARIANTS[variant], case.arrays))
        if variant != "plain" and all(x is y for x, y in zip(arrays, case.arrays, strict=True)):
            continue
        try:
            expected = expected_of(name, case, arrays)
        except (TypeError, ValueError, IndexError, ZeroDivisionError, Warning):
            assert variant not in ("plain", "single")
            continue
        if variant == "single" and name in KEEP_SINGLE:
            expected = list(map(to_single, expected))
        inputs = list(map(feeds, arrays))
        built.append((case.apply(ours(name), tp, inputs), inputs, expected, case))
    return built


def check_values(built, feeds, device):
    results = run([outputs for outputs, *_ in built], feeds, device)
    for actual, (_, _, expected, _) in zip(results, built, strict=True):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)


def check_smooth_calls(built, feeds, device):
    def floating(values):
        return [value for value in values if value.dtype.kind in "fc"]

    cases = [(floating(ys), floating(xs)) for ys, xs, _, case in built if case.is_smooth]
    cases = [(ys, xs) for ys, xs in cases if ys and xs]
    check_derivatives(cases, feeds, device, np.random.default_rng(0))


@each_function
@pytest.mark.parametrize("variant", VARIANTS)
def test_values(name, variant):
    feeds = Feeds(unknown_sizes=variant in ("single", "nan") and name not in NEED_KNOWN_SIZES)
    check_values(build(name, feeds, variant), feeds, "reference")


@each_function
def test_derivatives(name):
    feeds = Feeds()
    check_smooth_calls(build(name, feeds, count=4), feeds, "reference")


@each_function
def test_batches(name):
    case = ROUTINES[name][0]
    if case.arrays:
        rows = [case.arrays, [np.flip(x) if x.dtype.kind == "f" else x for x in case.arrays]]
        feeds = Feeds()
        batches = [feeds(np.stack(pair)) for pair in zip(*rows, strict=True)]
        found = run(
            tp.vmap(lambda *xs: case.apply(ours(name), tp, xs))(*batches), feeds, "reference"
        )
        for actual, *expected in zip(
            found, *(expected_of(name, case, row) for row in rows), strict=True
        ):
            assert_same(actual, np.stack(expected))


@each_function
def test_sixteen_bit_floats_give_the_values_that_float32_does(name):
    def as_single(x):
        return x.astype("float32") if x.dtype == tp.bfloat16 else x

    case = ROUTINES[name][0]
    halves = [tp.constant(x, tp.bfloat16 if x.dtype.kind == "f" else None) for x in case.arrays]
    both = [case.apply(ours(name), tp, xs) for xs in (halves, list(map(as_single, halves)))]
    for found, expected in zip(*run(both, device="reference"), strict=True):
        if found.dtype == tp.bfloat16:  # It only moves elements, and may write among them.
            expected = expected.astype(tp.bfloat16)
        assert_same(as_single(found), as_single(expected))


@pytest.mark.parametrize("part", range(4))
def test_compiled_values(part):
    feeds, names = Feeds(), [name for name in list(ROUTINES)[part::4] if name not in ON_THE_HOST]
    built = [call for name in names for call in build(name, feeds, count=1)]
    check_values(built, feeds, "cpu")
    assert tp.Session().plan([outputs for outputs, *_ in built], feeds).host_nodes == []


@pytest.mark.slow
@each_function
@on_devices("cpu", "opencl")
def test_compiled_variants(name, device):
    feeds = Feeds()
    built = build(name, feeds) + build(name, feeds, "empty")
    feeds.unknown_sizes = name not in NEED_KNOWN_SIZES
    check_values(built + build(name, feeds, "single") + build(name, feeds, "nan", 1), feeds, device)


@pytest.mark.slow
@each_function
def test_compiled_derivatives(name):
    feeds = Feeds(unknown_sizes=name not in NEED_KNOWN_SIZES)
    check_smooth_calls(build(name, feeds, count=2) + build(name, feeds, "complex", 1), feeds, "cpu")


def test_the_names_that_load_on_first_use_are_those_of_the_modules():
    for module, names in routines._BY_MODULE.items():
        assert sorted(names) == sorted(importlib.import_module(f"tensorplay.{module}").__all__)
    assert len(set(tp.__all__)) == len(tp.__all__)
