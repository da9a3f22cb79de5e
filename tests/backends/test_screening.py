"""Choosing among devices that are not here, from descriptions like those that they give."""

import itertools
from types import SimpleNamespace

import numpy as np
import pyopencl as cl
import pytest
from support import evaluate

import tensorplay as tp
from tensorplay.backends.opencl import discovery
from tensorplay.backends.opencl.abilities import abilities_of

FLOATS = cl.device_fp_config.INF_NAN | cl.device_fp_config.ROUND_TO_NEAREST


def described(name, kind="GPU", units=8, gibibytes=8, shares_memory=False, **others):
    usual = {
        "platform": SimpleNamespace(name="Vendor", version="OpenCL 3.0"),
        "version": "OpenCL 3.0 Vendor",
        "opencl_c_version": "OpenCL C 1.2 ",
        "driver_version": "1",
        "profile": "FULL_PROFILE",
        "extensions": "",
        "single_fp_config": FLOATS,
        "endian_little": True,
    }
    return SimpleNamespace(
        name=name,
        type=getattr(cl.device_type, kind),
        max_compute_units=units,
        global_mem_size=gibibytes * 2**30,
        host_unified_memory=shares_memory,
        **usual | others,
    )


@pytest.fixture
def choose(monkeypatch):
    """The name of what "opencl" means among some devices, whose drivers all pass the self-test."""
    monkeypatch.delenv("PYOPENCL_CTX", raising=False)
    monkeypatch.setattr(discovery, "trial_failure", lambda *_: None)

    def chosen(*devices):
        monkeypatch.setattr(discovery, "all_devices", lambda: list(devices))
        return discovery.choose_device("opencl").name

    return chosen


def test_a_card_comes_before_integrated_graphics_with_more_compute_units(choose):
    best_first = [
        described("large card", units=36, gibibytes=12),
        described("small card", units=128, gibibytes=6),
        described("integrated", units=96, gibibytes=26, shares_memory=True),
        described("processor", "CPU", units=256, gibibytes=64, shares_memory=True),
        described("emulator", "ACCELERATOR", units=512, gibibytes=64),
    ]
    for better, worse in itertools.combinations(best_first, 2):
        assert choose(better, worse) == choose(worse, better) == better.name


@pytest.mark.parametrize(
    ("facts", "reason"),
    [
        ({"version": "OpenCL 1.1 Mesa 22.3.6"}, "it has OpenCL 1.1, and kernels need 1.2"),
        ({"version": "OpenCL 1.0", "opencl_c_version": None}, "it has OpenCL 1.0"),
        ({"opencl_c_version": "OpenCL C 1.1"}, "it has OpenCL C 1.1"),
        ({"profile": "EMBEDDED_PROFILE"}, "without 64-bit integers"),
        (
            {"profile": "EMBEDDED_PROFILE", "extensions": "cles_khr_int64", "single_fp_config": 0},
            "floats lack NaN",
        ),
        ({"endian_little": False}, "byte order"),
    ],
)
def test_a_device_that_cannot_run_kernels_is_passed_over_with_a_reason(facts, reason, choose):
    old = described("old", **facts)
    assert choose(old, described("processor", "CPU")) == "processor"
    with pytest.raises(tp.TensorPlayError, match=rf"opencl:0 \(old\): .*{reason}"):
        choose(old)


def test_an_embedded_device_with_64_bit_integers_is_used(choose):
    phone = described("phone", profile="EMBEDDED_PROFILE", extensions="cl_khr_fp16 cles_khr_int64")
    assert choose(described("processor", "CPU"), phone) == "phone"


@pytest.mark.parametrize("flags", [FLOATS, FLOATS | cl.device_fp_config.FMA])
def test_the_driver_is_asked_for_fused_multiply_adds(flags, opencl):
    class Card:
        type, single_fp_config = cl.device_type.GPU, flags

        def __getattr__(self, name):
            return getattr(discovery.choose_device(opencl), name)

    assert abilities_of(Card()).target.has_fused_multiply_add == (flags != FLOATS)


@pytest.mark.parametrize(("has_fma", "expected"), [(True, 2.0**-24), (False, 0)])
def test_products_fuse_only_where_the_hardware_does(has_fma, expected, pose):
    pose(is_processor=False, has_fma=has_fma)
    # The square's last term, 2 ** -24, survives only if it is not rounded before the addition.
    a, b = np.zeros((2, 16, 16), "float32")
    a[:, 0], b[0] = -1, 1 + 2**-11
    a[:, 1] = b[1] = 1 + 2**-12
    assert (evaluate(tp.matmul, a, b, device="opencl") == expected).all()
