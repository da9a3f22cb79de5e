"""Work-groups follow each compiled kernel's own limits, which PoCL never sets low by itself."""

from dataclasses import replace

import numpy as np
import pytest
from kernel_kinds import check_kind
from support import evaluate

import tensorplay as tp
from tensorplay.backends.opencl import queue
from tensorplay.backends.opencl.programs import Code
from tensorplay.compiler.codegen import schedules


@pytest.fixture
def limit(monkeypatch):
    """A function that makes the driver report other limits for every kernel."""
    real = Code.limits
    return lambda **new: monkeypatch.setattr(Code, "limits", lambda c: real(c)._replace(**new))


@pytest.fixture
def launched(monkeypatch):
    """The size of the work-groups of each launch."""
    sizes, real = [], queue.cl.enqueue_nd_range_kernel

    def spy(native, kernel, items, work_group, *others, **options):
        sizes.append(work_group[0])
        return real(native, kernel, items, work_group, *others, **options)

    monkeypatch.setattr(queue.cl, "enqueue_nd_range_kernel", spy)
    return sizes


@pytest.mark.parametrize(
    ("of_device", "of_kernel", "length", "expected"),
    [
        (1024, 1024, 5000, 256),
        (1024, 200, 5000, 192),
        (100, 1024, 5000, 96),
        (1024, 20, 5000, 20),
        (1024, 1024, 300, 32),
    ],
)
def test_the_groups_of_a_map(of_device, of_kernel, length, expected, pose, limit, launched):
    pose(is_processor=False, largest_work_group=of_device, compute_units=4)
    limit(largest_work_group=of_kernel, preferred_multiple=32)
    x = np.arange(length, dtype="float32")
    negated = evaluate(tp.negative, x, device="opencl", unknown_sizes=True)
    np.testing.assert_array_equal(negated, -x)
    assert launched == [expected]


def test_a_long_row_gets_a_large_group(gpu, launched):
    x = np.ones((3, 2048), "float32")
    np.testing.assert_array_equal(evaluate(lambda x: tp.sum(x, axis=1), x, device=gpu), [2048] * 3)
    assert launched == [256]


@pytest.mark.parametrize(
    "kind", ["rows", "product", pytest.param("parallel scans", marks=pytest.mark.slow)]
)
def test_a_run_is_planned_again_for_a_kernel_with_a_low_limit(kind, gpu, limit, launched):
    limit(largest_work_group=24)
    check_kind(kind, gpu)
    assert 16 in launched and max(launched) <= 24


def test_a_run_is_planned_again_for_a_kernel_with_too_much_local_memory(
    pose, launched, monkeypatch
):
    pose(is_processor=False, local_bytes=4096)
    # This driver keeps 3,500 bytes for itself, which leaves room for 128 float32 totals.
    real = Code.limits
    monkeypatch.setattr(
        Code, "limits", lambda c: real(c)._replace(local_bytes=real(c).local_bytes + 3500)
    )
    x = np.ones((3, 2048), "float32")
    totals = evaluate(lambda x: tp.sum(x, axis=1), x, device="opencl")
    np.testing.assert_array_equal(totals, [2048] * 3)
    assert launched == [128]


def test_a_kernel_without_a_smaller_form_is_never_launched(gpu, limit, launched, monkeypatch):
    real = schedules.kernels_for
    monkeypatch.setattr(
        schedules, "kernels_for", lambda f, t: real(f, replace(t, largest_work_group=64))
    )
    limit(largest_work_group=24)
    with pytest.raises(RuntimeError, match="needs work-groups of 64, and its limit is 24"):
        check_kind("product", gpu)
    assert not launched
