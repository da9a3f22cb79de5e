"""Every kind of kernel compiles for NVIDIA and AMD, and keeps its values in registers."""

import re

import gpu_compilers
import numpy as np
import pytest
from kernel_kinds import KINDS
from support import Feeds
from tile_shapes import PRODUCTS

import tensorplay as tp
from tensorplay.backends.opencl.device import OpenClDevice
from tensorplay.backends.opencl.entries import render_program
from tensorplay.compiler.codegen.gpu import tiles

pytestmark = pytest.mark.slow

CASES = KINDS | {f"tiles, {name}": case for name, case in PRODUCTS.items()}


@pytest.fixture
def source_of(gpu, monkeypatch):
    """A function that gives the source of a run, with every variant of its kernels."""

    def render(device, layout, launches):
        kernels = [
            device._fitted(layout, launch, kernel)
            for launch in launches.values()
            for kernel in (launch.kernel, *launch.kernel.variants)
        ]
        return render_program({f"kernel{i}": k for i, k in enumerate(kernels)}, device._abilities)

    monkeypatch.setattr(OpenClDevice, "render", render)
    return lambda fetches, feeds=None: tp.Session(device=gpu).plan(fetches, feeds).source


def compiled(vendor, source):
    try:
        return getattr(gpu_compilers, f"for_{vendor}")(source)
    except gpu_compilers.MissingToolError as error:
        pytest.skip(str(error))


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_no_kernel_spills(name, unknown_sizes, vendor, source_of):
    function, *arrays = CASES[name]
    feeds = Feeds(unknown_sizes and "convolution" not in name)
    assert_in_registers(vendor, source_of(function(*map(feeds, arrays)), feeds))


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
@pytest.mark.parametrize(
    ("features", "dtype", "has_mask", "unknown_sizes"),
    [
        (32, "float32", False, True),
        (64, "float32", True, False),
        (80, "float32", True, True),
        (128, "float32", False, False),
        (128, "float32", True, True),
        (128, "float64", True, True),
    ],
)
def test_attention_with_real_heads(features, dtype, has_mask, unknown_sizes, vendor, source_of):
    feeds = Feeds(unknown_sizes)
    *inputs, grad = (feeds(np.zeros((2, 3, 1001, features), dtype)) for _ in range(4))
    mask = feeds(np.zeros((1001, 1001), dtype)) if has_mask else None
    y = tp.nn.scaled_dot_product_attention(*inputs, mask, is_causal=True)
    assert_in_registers(vendor, source_of([y, *tp.gradients(y * grad, inputs)], feeds))


def assert_in_registers(vendor, source):
    usage = compiled(vendor, source).usage
    assert len(usage) == source.count("__kernel") > 0
    assert not {k: each for k, each in usage.items() if each.spilled_bytes or each.private_bytes}


# What starts a kernel, a multiply-add, and a load or a store with its space and a vector's mark.
INSTRUCTIONS = {
    "nvidia": (r"\.entry kernel\d", r"fma\.rn\.f32", r"\b(?:ld|st)\.(global|shared)\.(v4\.)?f32"),
    "amd": (r"\nkernel\d:", r"v_fmac?_f32", r"\b(global|ds)_\w+?(x4|_b128)? "),
}


@pytest.mark.parametrize("vendor", INSTRUCTIONS)
def test_the_inner_loop_of_a_product_is_vector_loads_and_multiply_adds(vendor, source_of):
    a, b = tp.placeholder("float32", (4096, 4096)), tp.placeholder("float32", (4096, 4096))
    start, multiply_add, access = INSTRUCTIONS[vendor]
    _, *kernels = re.split(start, compiled(vendor, source_of(a @ b)).assembly)
    for tile, assembly in zip(tiles.TILES, kernels, strict=True):
        assert all(mark for space, mark in re.findall(access, assembly) if space == "global")
        # A stretch between labels, barriers and branches.
        stretches = re.split(r"\n\S+:|bar\.sync|s_barrier|\bbra\b|s_cbranch", assembly)
        inner = max(stretches, key=lambda each: len(re.findall(multiply_add, each)))
        count, loads = len(re.findall(multiply_add, inner)), re.findall(access, inner)
        assert all(space != "global" and mark for space, mark in loads)
        assert count / len(loads) == 4 * tile.rows * tile.columns / (tile.rows + tile.columns)
        assert count > 0.7 * len(re.findall(r"^\t[a-z@]", inner, re.MULTILINE))


@pytest.mark.parametrize("vendor", ["nvidia", "amd"])
def test_a_spill_is_noticed(vendor, source_of, monkeypatch):
    monkeypatch.setattr(tiles, "TILES", (tiles.Tile(8, 16, 16),))
    a, b = tp.placeholder("float32", (129, 300)), tp.placeholder("float32", (300, 135))
    assert compiled(vendor, source_of(a @ b)).usage["kernel0"].spilled_bytes
