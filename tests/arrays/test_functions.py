"""Every public array function: values against NumPy or SciPy, and derivatives numerically."""

import importlib

import array_api_strict
import numpy as np
import pytest
from function_cases import CASES, accepted, build, ours, theirs, to_complex, to_single
from routine_cases import NOT_ARRAYS, ROUTINES
from support import SLOW_CPU, SLOW_OPENCL, Feeds, assert_same, check_derivatives, on_devices, run

import tensorplay as tp

# What builds no array, or has a test file of its own.
TESTED_ELSEWHERE = {
    *("Graph", "Session", "Tensor", "TensorSpec", "Variable", "constant", "placeholder", "group"),
    *("TensorPlayError", "GradientNotRegisteredError", "linalg.LinAlgError", "gradients", "shape"),
    *("default_graph", "device", "devices", "name_scope", "cond", "scan", "while_loop"),
    *("broadcast_shapes", "can_cast", "finfo", "iinfo", "isdtype", "result_type"),
    *("AnomalyError", "checkpoint", "custom_gradient", "jvp", "value_and_grad", "vmap"),
    *("Node", "debug_print", "reset_default_graph"),
    *("batch_jacobian", "hessian", "hessian_diagonal", "hvp", "jacobian"),
    *("fori_loop", "grad", "jit", "switch"),
}
REAL_ONLY = ("special.", "nn.", "logsumexp")
ON_THE_HOST = ("linalg.",)
# Their lengths are Python's to know, since they return that many tensors.
NEED_KNOWN_SIZES = {"unstack"}

each_function = pytest.mark.parametrize("name", CASES)


def public_functions():
    prefixes = ["", "linalg.", "fft.", "special."]
    modules = {p: importlib.import_module(f"tensorplay.{p}".rstrip(".")) for p in prefixes}
    names = [prefix + name for prefix, module in modules.items() for name in module.__all__]
    # The rest of tp.nn is tested in test_layers.py.
    return [name for name in names if callable(ours(name))]


def test_the_cases_cover_every_public_function():
    covered = set(map(ours, [*CASES, *ROUTINES, *NOT_ARRAYS]))
    assert {name for name in public_functions() if ours(name) not in covered} == TESTED_ELSEWHERE


def test_numpys_spellings_mean_what_they_do_there():
    for name in public_functions():
        twin = next((known for known in CASES if ours(known) is ours(name)), name)
        if twin != name and "." not in name:
            case = CASES[twin][0]
            results = [case.apply(theirs(key), np, case.arrays) for key in (name, twin)]
            np.testing.assert_array_equal(*results)


def test_the_array_api_is_complete():
    theirs_alone = ("Device", "ArrayAPIStrict", "array_api_strict", "ModuleType", "__version__")
    for standard, module in [
        (array_api_strict, tp),
        (array_api_strict.linalg, tp.linalg),
        (array_api_strict.fft, tp.fft),
    ]:
        names = [
            name for name in standard.__all__ if not any(part in name for part in theirs_alone)
        ]
        assert [name for name in names if not hasattr(module, name)] == []


def floating(values):
    return [value for value in values if value.dtype.kind in "fc"]


def check_values(built, feeds, device):
    results = run([outputs for outputs, *_ in built], feeds, device)
    for actual, (_, _, expected, _) in zip(results, built, strict=True):
        for pair in zip(actual, expected, strict=True):
            assert_same(*pair)


@each_function
@on_devices("reference", "cpu", SLOW_OPENCL)
def test_values(name, device):
    feeds = Feeds()
    built = build(name, feeds)
    check_values(built, feeds, device)
    if device != "reference" and not name.startswith(ON_THE_HOST):
        assert tp.Session(device=device).plan([b[0] for b in built], feeds).host_nodes == []


@each_function
def test_values_in_single_precision_with_unknown_sizes(name):
    feeds = Feeds(unknown_sizes=name not in NEED_KNOWN_SIZES)
    built = build(name, feeds, to_single)
    if name.startswith(
        ("segment", "nn.cross", "interp", "special.polygamma", "special.multi", "diff")
    ):
        # These oracles compute in float64 whatever they are given.
        built = [
            (y, x, [np.asarray(e, t.dtype) for e, t in zip(es, y, strict=True)], c)
            for y, x, es, c in built
        ]
    check_values(built, feeds, "cpu")


def check_smooth_calls(built, feeds, device):
    cases = [(floating(ys), floating(xs)) for ys, xs, _, case in built if case.is_smooth]
    cases = [(ys, xs) for ys, xs in cases if ys and xs]
    check_derivatives(cases, feeds, device, np.random.default_rng(0))


def is_differentiable(name):
    calls = accepted(name, np.asarray)
    return any(case.is_smooth and floating(xs) and floating(ys) for case, xs, ys in calls)


def takes_complex_numbers(name):
    calls = () if name.startswith(REAL_ONLY) else accepted(name, to_complex)
    return any(x.dtype.kind == "c" for _, xs, _ in calls for x in xs)


@pytest.mark.parametrize("name", list(filter(is_differentiable, CASES)))
@on_devices("reference", SLOW_CPU)
def test_derivatives(name, device):
    feeds = Feeds(unknown_sizes=name not in NEED_KNOWN_SIZES)
    check_smooth_calls(build(name, feeds), feeds, device)


@pytest.mark.parametrize("name", list(filter(takes_complex_numbers, CASES)))
@on_devices("reference", SLOW_CPU)
def test_complex_values_and_derivatives(name, device):
    feeds = Feeds()
    built = build(name, feeds, to_complex)
    check_values(built, feeds, "cpu")
    check_smooth_calls(built, feeds, device)
