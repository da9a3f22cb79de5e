"""The shapes of a GPU's tiles give the same bits, and the device's timings choose among them."""

import numpy as np
import pytest
from support import Feeds, assert_same, evaluate, run
from tile_shapes import PRODUCTS, forcing

import tensorplay as tp
from tensorplay.backends.opencl import device, tuning
from tensorplay.backends.opencl.programs import Code
from tensorplay.backends.opencl.queue import Queue
from tensorplay.backends.opencl.tuning import Tuner, tile_of
from tensorplay.compiler.codegen.gpu.tiles import TILES
from tensorplay.compiler.plan.kernel_encoding import decode_kernel, encode_kernel
from tensorplay.graph.dtypes import FLOAT32
from tensorplay.graph.errors import OutOfMemoryError

SHAPES = ["32x32/64", "64x32/64", "64x64/256", "128x64/256", "128x128/256"]


@pytest.fixture
def launched(monkeypatch):
    """The tile of each product that is linked."""
    tiles, real = [], Queue.launcher

    def spy(queue, kernel, *others):
        if len(kernel.arrays) == 2:
            tiles.append(tile_of(kernel))
        return real(queue, kernel, *others)

    monkeypatch.setattr(Queue, "launcher", spy)
    return tiles


@pytest.mark.parametrize(
    ("name", "unknown_sizes"),
    [
        ("fused", False),
        *(pytest.param(n, False, marks=pytest.mark.slow) for n in PRODUCTS if n != "fused"),
        *(pytest.param(n, True, marks=pytest.mark.slow) for n in ("fused", "deep")),
    ],
)
def test_every_tile_gives_the_same_bits(name, unknown_sizes, gpu, launched):
    function, *arrays = PRODUCTS[name]
    feeds, results = Feeds(unknown_sizes), []
    (y,) = function(*map(feeds, arrays))
    for tile in TILES:
        with forcing(tile):
            results.append(run(y, feeds, gpu))
    assert launched == (SHAPES if name != "float64" else [*SHAPES[:-1], SHAPES[0]])
    assert len({each.tobytes() for each in results}) == 1
    assert_same(results[0], run(y, feeds, "reference"))


@pytest.mark.parametrize(
    ("left", "right", "vectors"),
    [
        ((None, 64), (64, 32), ["float4", "float4", "float4"]),
        ((None, 62), (62, 32), ["float2", "float4", "float4"]),
        ((None, 64), (64, 33), ["float4"]),
        ((32, None), (None, None), []),
    ],
)
def test_vectors_are_used_where_they_are_known_to_be_aligned(left, right, vectors, gpu):
    a, b = tp.placeholder("float32", left), tp.placeholder("float32", right)
    feeds = {x: np.ones([size or 40 for size in x.shape], "float32") for x in (a, b)}
    source = tp.Session(device=gpu).plan(a @ b, feeds).kernels[0].source
    accesses = [part.split()[0] for part in source.split("*(__global ")[1:]]
    assert accesses == vectors


def test_a_convolution_loads_its_windows_in_vectors(gpu):
    x, kernel = tp.placeholder("float32", (2, 9, 9, 8)), tp.placeholder("float32", (3, 3, 8, 32))
    *_, planned = tp.Session(device=gpu).plan(tp.nn.conv2d(x, kernel, padding="same")).kernels
    assert planned.source.count("= *(__global float4 *)") == 2


@pytest.fixture
def product(gpu):
    """The kernel of a product with unknown sizes: the batch, the rows and a quarter of the rest."""
    return tuning._plain_product(FLOAT32, device.OpenClDevice(gpu).target)


@pytest.fixture
def new_tuner(gpu, monkeypatch):
    """A function that gives a tuner as a new process would have it."""
    monkeypatch.setattr(tuning, "_WORTH_TIMING", 2**20)
    monkeypatch.setattr(tuning, "source_version", lambda: "a version")
    monkeypatch.setattr(device, "_tuner_of", device._tuner_of.__wrapped__)
    return lambda: device.OpenClDevice(gpu)._tuner


@pytest.fixture
def trials(monkeypatch):
    """The trials that are timed, on a device where only many rows make the largest tile win."""
    asked = []

    def time(_, trial):
        asked.append(trial[1:])
        return dict.fromkeys(SHAPES, 2.0) | {SHAPES[-1 if trial.rows > 200 else 1]: 1.0}

    monkeypatch.setattr(Tuner, "_time", time)
    return asked


def test_each_class_of_sizes_is_timed_once_and_a_small_product_never(product, new_tuner, trials):
    tuner = new_tuner()
    sizes = [(1, 30, 8), (1, 100, 64), (1, 128, 60), (1, 300, 64), (500, 5000, 1000)]
    chosen = [tile_of(tuner.fastest(product, each)) for each in sizes]
    assert chosen == [SHAPES[i] for i in (0, 1, 1, -1, -1)]
    assert trials == [(1, 128, 256), (1, 384, 256), (1, 2048, 2048)]


@pytest.mark.parametrize(
    ("cache", "timings"), [("whole", 1), ("damaged", 2), ("off", 2), ("unwritable", 2)]
)
def test_timings_are_kept_on_disk(
    cache, timings, product, new_tuner, trials, monkeypatch, tmp_path
):
    (tmp_path / "file").touch()
    folder = {"off": "", "unwritable": tmp_path / "file" / "cache"}.get(cache, tmp_path)
    monkeypatch.setenv("TENSORPLAY_CACHE", str(folder))
    for _ in range(2):
        assert tile_of(new_tuner().fastest(product, (1, 300, 64))) == SHAPES[-1]
        for entry in tmp_path.glob("*/*.code") if cache == "damaged" else ():
            entry.write_bytes(entry.read_bytes()[:-9])
    assert len(trials) == timings


def test_another_driver_is_timed_again(product, new_tuner, trials, monkeypatch, tmp_path):
    monkeypatch.setenv("TENSORPLAY_CACHE", str(tmp_path))
    new_tuner().fastest(product, (1, 300, 64))
    monkeypatch.setattr("tensorplay.backends.opencl.programs._driver", lambda _: ["an update"])
    new_tuner().fastest(product, (1, 300, 64))
    assert len(trials) == 2


def test_without_memory_for_a_timing_the_smallest_tile_serves(product, new_tuner, monkeypatch):
    def time(*_):
        raise OutOfMemoryError("the OpenCL device is out of memory")

    monkeypatch.setattr(Tuner, "_time", time)
    assert new_tuner().fastest(product, (1, 300, 64)) is product


@pytest.fixture
def only_small_groups(monkeypatch):
    """The device allows work-groups of 256, but no compiled kernel does."""
    real = Code.limits
    monkeypatch.setattr(Code, "limits", lambda code: real(code)._replace(largest_work_group=128))


def test_the_device_times_the_tiles_that_it_can_launch(new_tuner, only_small_groups, launched):
    a = np.random.default_rng(0).normal(size=(128, 64)).astype("float32")
    assert_same(evaluate(lambda a: a @ a.T, a, device="opencl"), a @ a.T)
    *timed, chosen = launched
    assert timed == SHAPES[:2] and chosen in timed


def test_a_tile_that_cannot_be_launched_gives_way_to_the_smallest(gpu, only_small_groups, launched):
    a = np.random.default_rng(0).normal(size=(128, 64)).astype("float32")
    with forcing(TILES[-1]):
        assert_same(evaluate(lambda a: a @ a.T, a, device=gpu), a @ a.T)
    assert launched == SHAPES[:1]


def test_a_stored_kernel_keeps_its_variants(product):
    stored = decode_kernel(encode_kernel(product))
    assert list(map(tile_of, (stored, *stored.variants))) == SHAPES
    assert tuple(stored.variants[-1].body) == product.variants[-1].body
