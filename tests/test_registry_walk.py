"""Checks that every declared op gets, driven by its own samples."""

import numpy as np
import pytest
from support import (
    BUILT_IN_OPS,
    SLOW_OPENCL,
    Feeds,
    assert_same,
    check_derivatives,
    on_devices,
    run,
    unique,
)

import tensorplay as tp
from tensorplay.registry.apply import apply_op
from tensorplay.registry.examples import drawing, generator
from tensorplay.registry.op import NoGradient
from tensorplay.registry.table import find_op, registered_gradient

# These have no meaning apart from a session or a body, and have test files of their own.
WITHOUT_SAMPLES = {"placeholder", "parameter", "variable", "assign", "group", "stream_key"}
WITHOUT_SAMPLES |= {"cond", "scan", "while_loop", "loop_capacity", "add_to_grad", "zero_grad"}
WITHOUT_SAMPLES |= {"checkpoint", "custom_gradient", "differentiated_once"}
SAMPLED = [op for op in BUILT_IN_OPS if op.name not in WITHOUT_SAMPLES]
DIFFERENTIABLE = [op for op in SAMPLED if not isinstance(registered_gradient(op.name), NoGradient)]
OTHER_TYPES = ["bool", "int8", "uint16", "int32", "int64", "uint64", "complex64"]


def each(ops):
    return pytest.mark.parametrize("op", ops, ids=lambda op: op.name)


def has_gradient_or_reason(op):
    return registered_gradient(op.name) is not None or op.is_composite


def comparable(op, result):
    """The outputs as a list, without the arbitrary phase of eigenvectors and singular vectors."""
    outputs = list(result) if isinstance(result, tuple) else [result]
    return [tp.real(y * tp.conj(y)) for y in outputs] if op.name in ("eigh", "svd") else outputs


def build(op, rng, dtype, feeds, count=None):
    """(outputs, inputs) for the op's samples, or nothing if the op refuses the type."""
    built = []
    for inputs, attrs in op.samples(drawing(rng, dtype))[:count]:
        tensors = list(map(feeds, inputs))
        try:
            built.append((comparable(op, apply_op(op, tensors, attrs)), tensors))
        except TypeError:
            return []
    return built


def natural_types(op):
    return (
        ["float32", "float64"]
        if build(op, generator(op), "float64", Feeds())
        else (
            ["int32"] if build(op, generator(op), "int32", Feeds()) else ["complex64", "complex128"]
        )
    )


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
        assert tp.Session(device=compiled_device).plan(outputs, feeds).host_nodes == []


@each(SAMPLED)
def test_values_under_the_schedule_for_gpus(op, gpu):
    rng, feeds = generator(op), Feeds()
    outputs = [y for ys, _ in build(op, rng, natural_types(op)[0], feeds) for y in ys]
    compare_with_reference(outputs, feeds, gpu)


@each(SAMPLED)
@on_devices("cpu", SLOW_OPENCL)
def test_values_in_other_types(op, device):
    rng, feeds = generator(op), Feeds()
    built = [case for dtype in OTHER_TYPES for case in build(op, rng, dtype, feeds, count=1)]
    outputs = [y for ys, _ in built for y in ys]
    compare_with_reference(outputs, feeds, device)


@each(DIFFERENTIABLE)
@on_devices("reference", "cpu", SLOW_OPENCL)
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


@each(SAMPLED)
def test_the_conformance_checks_pass(op):
    outcomes = tp.testing.check_op(op.name, devices=["reference"])
    assert sum(outcome.status == "passed" for outcome in outcomes) >= 4
