"""No work-item of a GPU has too much to do at 10**8 elements. Nothing is allocated or run."""

import math
from dataclasses import replace

import numpy as np
import pytest
from serial_paths import longest_path
from support import Feeds

import tensorplay as tp
from tensorplay.backends.opencl.queue import task_ranges
from tensorplay.compiler.codegen.library.table import LIBRARY
from tensorplay.registry import ops
from tensorplay.runtime import compiled
from tensorplay.testing.kernel_kinds import KINDS

N = 10**8
# A work-item takes some milliseconds for this many trips of a loop.
LONGEST = 2**16
# Work that grows faster than its operands may take longer, if so many work-items share it.
SUPERLINEAR, FULL_DEVICE = ("convolution", "attention in parts"), 2**14
# The loops of these end as the data say. They are judged by a task's cost in operations, as a whole
# loop is, which returns once it has spent that much fuel.
JUDGED_BY_COST, DEAREST = ("banded systems", "reflections"), 2**24


@pytest.fixture
def launches(pose, monkeypatch):
    """A function that gives the kernel and the sizes of each launch of a plan."""
    pose(is_processor=False, memory_bytes=2**62, largest_buffer=2**62)
    monkeypatch.setattr(compiled, "plan_report", lambda layout, *_: layout)
    for name, row in LIBRARY.items():  # A transform's table of constants is as long as a signal.
        monkeypatch.setitem(LIBRARY, name, replace(row, table=None))

    def planned(function, arrays, unknown_sizes):
        with tp.Graph():
            feeds = Feeds(unknown_sizes)
            layout = tp.Session(device="opencl").plan(function(*map(feeds, arrays)), feeds)
        return [(each.kernel, layout.size_arguments(each)) for each in layout.plan.launches()]

    return planned


def like(*shape, dtype="float32"):
    """An array that takes no memory."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def assert_bounded(kernel, sizes, kind=None):
    ranges = task_ranges(kernel, sizes)
    assert sum(map(len, ranges)) == kernel.task_count(sizes)
    assert all(len(tasks) * kernel.work_group < 2**31 for tasks in ranges)
    tasks, path = kernel.task_count(sizes), longest_path(kernel, sizes)
    if kernel.is_whole_loop or (kind in JUDGED_BY_COST and path == math.inf):
        assert kernel.cost.evaluated(sizes.__getitem__) <= DEAREST * tasks
    elif kind not in SUPERLINEAR or tasks * kernel.work_group < FULL_DEVICE:
        assert path <= LONGEST


def scatters(x, i, v):
    return [x.at[i].add(v), x.at[i].set(v)]


def sparse_products(values, x):
    side, count = 10**7, tp.shape(values)[0]
    starts, entries = tp.zeros(side + 1, "uint32"), tp.zeros((4, count), "uint32")
    operands = values, x, starts, starts, entries
    return [ops.sparse_matmul(*operands, shape=(side, side), transposed=t) for t in (False, True)]


EXTREMES = {
    "sum": (tp.sum, like(N)),
    "sums of few long lines": (lambda x: [tp.sum(x, 0), tp.argmax(x.T, 1)], like(N // 40, 40)),
    "sums of a few columns": (lambda x: tp.sum(x, 0), like(N // 13, 13)),
    "sum over a long and a short axis": (lambda x: tp.sum(x[..., 1:], (0, 2)), like(N // 6, 2, 3)),
    "sum over many short axes": (lambda x: tp.sum(x[1:, 1:, 1:, 1:]), like(101, 101, 101, 101)),
    "deep product": (lambda x: x.T @ x, like(N // 100, 100)),
    "very deep product": (lambda x: x.T @ x, like(N // 3, 3)),
    "running sum and product": (lambda x: [tp.cumsum(x), tp.gradients(tp.cumprod(x), x)], like(N)),
    "running sums of columns": (lambda x: tp.cumsum(x, 0), like(N // 40, 40)),
    "scatter to few places": (scatters, like(5), like(N, dtype="int64"), like(N)),
    "scatter to many places": (scatters, like(N // 4, 4), like(N // 4, dtype="int64"), like(4)),
    "maxima of segments": (lambda v, i: v[:9].at[i].max(v), like(N), like(N, dtype="int8")),
    "sorts": (lambda x: [tp.argsort(x), tp.top_k(x, 10), tp.top_k(x, 5000)], like(N)),
    "medians": (lambda x: tp.median(x, 1), like(2000, N // 2000)),
    "compaction": (lambda x: tp.flatnonzero(x, size=N), like(N)),
    "sparse products": (sparse_products, like(N), like(10**7, 10)),
    "nearest neighbours": (
        lambda x: tp.argmin(tp.sum((x[:, None] - x) ** 2, -1), 1),
        like(12_000, 64),
    ),
}


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("name", EXTREMES)
def test_the_longest_axes(name, unknown_sizes, launches):
    function, *arrays = EXTREMES[name]
    found = launches(function, arrays, unknown_sizes)
    assert found and not any(kernel.is_whole_loop for kernel, _ in found)
    for kernel, sizes in found:
        assert_bounded(kernel, sizes)


def stretched(arrays):
    """The arrays with each of their sizes in turn so long that one of them has N elements."""
    for size in sorted({size for x in arrays for size in x.shape} - {1}):
        longer = min(
            (N / (x.size / size**count)) ** (1 / count)
            for x in arrays
            if (count := x.shape.count(size))
        )
        shapes = ([math.ceil(longer) if n == size else n for n in x.shape] for x in arrays)
        yield [like(*shape, dtype=x.dtype) for shape, x in zip(shapes, arrays, strict=True)]


@pytest.mark.parametrize("unknown_sizes", [False, pytest.param(True, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_kernel(kind, unknown_sizes, launches):
    function, *arrays = KINDS[kind]
    planned = 0
    for large in stretched(arrays):
        try:
            found = launches(function, large, unknown_sizes and not kind.startswith("convolution"))
        except ValueError:  # The size is tied to another, or to a constant's.
            continue
        planned += 1
        for kernel, sizes in found:
            assert_bounded(kernel, sizes, kind)
    assert planned
