"""Checks that every declared op gets, driven by its own samples."""

import numpy as np
import pytest
from op_samples import (
    DIFFERENTIABLE,
    SAMPLED,
    WITHOUT_SAMPLES,
    build,
    each,
    natural_types,
)
from support import (
    BUILT_IN_OPS,
    SLOW_OPENCL,
    SLOW_REFERENCE,
    Feeds,
    assert_same,
    check_derivatives,
    on_devices,
    run,
    unique,
)

import tensorplay as tp
from tensorplay.registry.examples import generator
from tensorplay.registry.table import find_op, registered_gradient

# Only `cpu` has a kernel for svd.
BUILT_ON_SVD = {"pinv", "tensorplay.polar_factor"}
OPS_PER_PROGRAM = 20
OTHER_TYPES = ["bool", "int8", "uint16", "int32", "int64", "uint64", "complex64"]


def has_gradient_or_reason(op):
    return registered_gradient(op) is not None or op.is_composite


@each(BUILT_IN_OPS)
def test_has_a_gradient_or_a_reason(op):
    assert has_gradient_or_reason(op)
    assert op.name in WITHOUT_SAMPLES or op.samples is not None


def test_an_op_with_neither_is_caught():
    name = unique("forgotten")
    tp.registry.declare_op(name, compute=np.sin)
    assert not has_gradient_or_reason(find_op(name))


def compare_with_reference(outputs, feeds, device):
    assert outputs
    for actual, expected in zip(
        run(outputs, feeds, device), run(outputs, feeds, "reference"), strict=True
    ):
        assert_same(actual, expected, ulps=16)


@each(SAMPLED)
def test_values(op, compiled_device):
    rng, feeds, types = generator(op), Feeds(), natural_types(op)
    outputs = [y for ys, _ in build(op, rng, types[0], feeds) for y in ys]
    feeds.unknown_sizes = True
    outputs += [y for ys, _ in build(op, rng, types[-1], feeds) for y in ys]
    compare_with_reference(outputs, feeds, compiled_device)
    if op.primitive or op.expand is not None:
        on_host = tp.Session(device=compiled_device).plan(outputs, feeds).host_nodes
        assert bool(on_host) == (compiled_device == "opencl" and op.name in BUILT_ON_SVD)


@pytest.mark.sweep(8)
@each(SAMPLED)
def test_values_under_the_schedule_for_gpus(op, gpu):
    rng, feeds = generator(op), Feeds()
    outputs = [y for ys, _ in build(op, rng, natural_types(op)[0], feeds) for y in ys]
    compare_with_reference(outputs, feeds, gpu)


@pytest.mark.parametrize("first", range(0, len(SAMPLED), OPS_PER_PROGRAM))
def test_a_sample_of_each_op_on_opencl(first, opencl):
    """Several ops share a program, since most of PoCL's time for a small one is a fixed cost."""
    feeds, outputs = Feeds(), {}
    for op in SAMPLED[first : first + OPS_PER_PROGRAM]:
        ((outputs[op.name], _),) = build(op, generator(op), natural_types(op)[0], feeds, count=1)
    actual, expected = (run(outputs, feeds, device) for device in (opencl, "reference"))
    for name in outputs:
        print(name)
        for pair in zip(actual[name], expected[name], strict=True):
            assert_same(*pair, ulps=16)


@pytest.mark.sweep(60)
@each(SAMPLED)
@on_devices("cpu", SLOW_OPENCL)
def test_values_in_other_types(op, device):
    rng, feeds = generator(op), Feeds()
    built = [case for dtype in OTHER_TYPES for case in build(op, rng, dtype, feeds, count=1)]
    outputs = [y for ys, _ in built for y in ys]
    compare_with_reference(outputs, feeds, device)


@each(DIFFERENTIABLE)
@on_devices(SLOW_REFERENCE, "cpu", SLOW_OPENCL)
def test_derivatives_to_second_order(op, device):
    rng, feeds = generator(op), Feeds()
    # OpenCL compiles slowly, and its kernels differ from the CPU's only in their spelling.
    count = 1 if device == "opencl" else None
    built = build(op, rng, "float64", feeds, count) + build(op, rng, "complex128", feeds, 1)
    if device != "opencl":
        feeds.unknown_sizes = True
        built += build(op, rng, "float64", feeds)
    cases = [
        (ys, [x for x in inputs if x.dtype.kind in "fc" and x.dtype != "float32"])
        for ys, inputs in built
        if ys[0].dtype.kind in "fc"
    ]
    assert cases
    check_derivatives(cases, feeds, device, rng)


@pytest.mark.sweep(30)
@each(SAMPLED)
def test_the_conformance_checks_pass(op):
    outcomes = tp.testing.check_op(op.name, devices=["reference"])
    assert sum(outcome.status == "passed" for outcome in outcomes) >= 4
