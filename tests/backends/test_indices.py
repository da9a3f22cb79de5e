"""On a GPU, indices have 32 bits where that changes nothing, and 64 elsewhere."""

import re
import weakref

import numpy as np
import pytest
from kernel_kinds import KINDS, check_kind
from random_graphs import check_random_graph
from support import Feeds, evaluate

import tensorplay as tp
from tensorplay.backends.opencl import device
from tensorplay.compiler.kernel_ir import narrowing
from tensorplay.compiler.kernel_ir.builder import Builder
from tensorplay.compiler.kernel_ir.instructions import Kernel
from tensorplay.compiler.kernel_ir.intervals import intervals_of
from tensorplay.compiler.kernel_ir.verifier import verify_kernel
from tensorplay.compiler.loop_ir.polynomial import ONE, atom
from tensorplay.graph.dtypes import INT64


def wide_lines(function, *shapes):
    """The int64 arithmetic and loops in the source for placeholders that are fed these shapes."""
    feeds = Feeds(unknown_sizes=True)
    result = function(*(feeds(np.broadcast_to(np.int8(0), shape)) for shape in shapes))
    source = tp.Session(device="opencl").plan(result, feeds).source
    return re.findall(r"long r\d+ = (?!first|skipped|get_|convert_).*", source)


def test_everyday_kernels_have_no_wide_index(gpu):
    def work(x, y):
        x, y = x.astype("float32"), y.astype("float32")
        return [tp.pad(x, 1).T + 1, tp.sum(x, axis=1), x @ y, tp.max(x[::2, ::-1], axis=0)]

    assert wide_lines(work, (4096, 4096), (4096, 4096)) == []


def test_addresses_are_wide_only_in_a_long_buffer(gpu):
    assert not wide_lines(lambda x: x[:, :2] + 1, (2**16, 2**15 - 1))
    assert wide_lines(lambda x: x[:, :2] + 1, (2**16, 2**15))


def test_new_sizes_compile_nothing_until_an_index_passes_the_limit(gpu):
    x, y = tp.placeholder("int32", (None,)), tp.placeholder("int32", (None,))
    # Every buffer is small, but the table's elements are numbered up to the product of the sizes.
    sampled = tp.reshape(x[:, None] - y, (-1,))[::1_000_003]
    cache, counts = device.OpenClDevice(gpu).kernel_cache, []
    with tp.Session(device=gpu) as session:
        for side in (3000, 30_000, 70_000, 90_000):
            a, b = np.random.default_rng(side).integers(0, 1000, (2, side), "int32")
            rows, columns = np.divmod(np.arange(0, side * side, 1_000_003), side)
            actual = session.run(sampled, {x: a, y: b})
            np.testing.assert_array_equal(actual, a[rows] - b[columns])
            counts.append(cache.compiled_count)
    assert counts[0] == counts[1] < counts[2] == counts[3]


def test_int64_data_keeps_its_high_bits(gpu):
    def work(small, large):
        widened = small.astype("int64")
        return [widened * 2**20 + 1, (widened << 33) // 7, (large & 255) + (large >> 8), large % 5]

    small = np.array([-(2**31), -1, 0, 2**31 - 1], "int32")
    large = np.array([-(2**63), -(2**32), 2**32 + 3, 2**63 - 1])
    actual = evaluate(work, small, large, device=gpu)
    np.testing.assert_array_equal(actual, work(small, large))


@pytest.mark.slow
def test_a_buffer_of_more_elements_than_32_bits_count(gpu):
    rows, columns = 2**16 + 1, 2**15
    if device.OpenClDevice(gpu).largest_allocation < rows * columns:
        pytest.skip("the device has no buffer of 2 GiB")
    x = np.zeros((rows, columns), "int8")
    x[-1, -3:] = 1, 2, 3
    actual = evaluate(lambda x: x[::1024, -3:] + 1, x, device=gpu, unknown_sizes=True)
    np.testing.assert_array_equal(actual, x[::1024, -3:] + 1)


OPERATIONS = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": lambda a, b: (a - np.fmod(a, b)) // b,
    "modulo": np.fmod,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shift_left": np.left_shift,
    "shift_right": np.right_shift,
}


@pytest.mark.parametrize("op", OPERATIONS)
def test_an_interval_holds_every_value(op):
    rng = np.random.default_rng(0)
    for _ in range(60):
        code = Builder([])
        size, task, item = (code.register(INT64) for _ in range(3))
        (first, second), (tasks, items) = rng.integers(-20, 20, 2), rng.integers(1, 30, 2).tolist()
        result = code.apply(op, task + first, item + second).register
        grid = ((atom(0), 1),)
        kernel = Kernel(
            (), (), (size.register,), task.register, code.body, grid, ONE, items, item.register
        )
        a, b = np.arange(tasks)[:, None] + first, np.arange(items) + second
        b = b[b >= 0] if "shift" in op else b[b != 0] if op in ("divide", "modulo") else b
        values, (low, high) = OPERATIONS[op](a, b), intervals_of(kernel, [tasks]).of(result)
        assert ((low <= values) & (values <= high)).all()


@pytest.fixture
def tiny_indices(gpu, monkeypatch):
    """Narrow indices have 8 bits, so that small cases meet all that huge ones would with 32."""
    real = device.narrowed

    def verified(*arguments):
        verify_kernel(kernel := real(*arguments))
        return kernel

    monkeypatch.setattr(device, "narrowed", verified)
    monkeypatch.setattr(narrowing, "_NARROW", np.dtype("int8"))
    monkeypatch.setattr(narrowing, "_kernels", weakref.WeakKeyDictionary())
    monkeypatch.setattr(narrowing, "_wide_instructions", narrowing._wide_instructions.__wrapped__)
    return gpu


QUICK = ("map", "pad and join", "gather")


@pytest.mark.parametrize(
    "kind", [pytest.param(kind, marks=[] if kind in QUICK else pytest.mark.slow) for kind in KINDS]
)
def test_each_kind_of_kernel_with_indices_that_overflow_early(kind, tiny_indices):
    check_kind(kind, tiny_indices, unknown_sizes=True)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(20))
def test_random_graphs_with_indices_that_overflow_early(seed, tiny_indices):
    check_random_graph(seed, tiny_indices)
