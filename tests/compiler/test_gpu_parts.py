"""The schedules with which a GPU shares out a long axis, against NumPy.

The kinds of kernel have a quick case of each, so most of these are among the slow tests.
"""

from itertools import islice

import numpy as np
import pytest
import scipy.sparse
from fuzzing.cases import random_case
from fuzzing.checks import build_together, check_case
from support import Feeds, assert_same, evaluate, run

import tensorplay as tp
from tensorplay.compiler.codegen import implementations, parts
from tensorplay.compiler.codegen.gpu import nest, scans, scatters
from tensorplay.compiler.codegen.library import selection, sparse
from tensorplay.compiler.codegen.schedules import kernels_for
from tensorplay.registry import ops
from tensorplay.runtime import compiled


def assert_all_same(actual, expected):
    for pair in zip(actual, expected, strict=True):
        assert_same(*pair)


def assert_all_equal(actual, expected):
    for own, other in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(own, other, strict=True)


def runs_of(function, arrays, device):
    """`function` of each array, from one graph whose sizes are unknown."""
    x = tp.placeholder(arrays[0].dtype, [None] * arrays[0].ndim)
    fetches = function(x)
    with tp.Session(device=device) as session:
        return [session.run(fetches, {x: array}) for array in arrays]


@pytest.mark.slow
def test_running_sums_around_the_ends_of_runs_tiles_and_parts(gpu):
    rng = np.random.default_rng(0)
    lengths = [0, 1, 2, 9, 10, 255, 256, 575, 576, 577, 1153, 16_383, 16_384, 16_385, 100_003]
    shapes = [*((3, length) for length in lengths), (257, 33), (1031, 5)]
    arrays = [rng.integers(-(2**62), 2**62, shape) for shape in shapes]

    def scans(xp):
        return lambda x: [xp.cumsum(x, axis=1), xp.cumsum(x[::-1], axis=0)[::-1]]

    for x, actual in zip(arrays, runs_of(scans(tp), arrays, gpu), strict=True):
        assert_all_equal(actual, scans(np)(x))


@pytest.mark.slow
@pytest.mark.parametrize(
    "dtypes", ["bool int8 float32", "uint8 int16 uint16 int32 uint32 int64 uint64 float64"]
)
def test_scans_of_each_type(dtypes, gpu):
    rng, feeds, fetches = np.random.default_rng(0), Feeds(), []
    for dtype in map(np.dtype, dtypes.split()):
        # Every result is exact, in any order.
        x = rng.choice([1, -1, 1, 2 if dtype.kind == "f" else 3], 20_011).astype(dtype)
        x[np.flatnonzero(x == 2)[::2]] = 0.5 if dtype.kind == "f" else 2
        signs = np.where(np.abs(x.astype(float)) == 1, x, 1).astype(dtype)
        x, signs = feeds(x), feeds(signs)
        fetches += [ops.cumulative_sum(x, axis=0), ops.cumulative_prod(x, axis=0)]
        fetches += [ops.linear_recurrence(signs, x, axis=0)]
    assert_all_equal(run(fetches, feeds, gpu), run(fetches, feeds, "reference"))


@pytest.mark.parametrize("lines", [None, 1000])
def test_short_lines_of_unknown_length_get_no_work_groups(lines, gpu, monkeypatch):
    monkeypatch.setattr(compiled, "plan_report", lambda layout, *_: layout)
    x = tp.placeholder("float32", (lines, None))
    y, session = tp.cumsum(x, axis=1), tp.Session(device=gpu)

    def work_groups(length):
        layout = session.plan(y, {x: np.zeros((1000, length), "float32")})
        shared = (each for each in layout.plan.launches() if each.kernel.work_group > 1)
        return sum(each.kernel.task_count(layout.size_arguments(each)) for each in shared)

    assert (work_groups(12), work_groups(500)) == (0, 1000)


def test_a_running_sum_never_falls_and_zeros_leave_it_alone(gpu):
    rng = np.random.default_rng(0)
    x = (rng.random((70_001, 33)) * (rng.random((70_001, 33)) < 0.1)).astype("float32")
    down, along = evaluate(lambda x: [tp.cumsum(x[:9001], axis=0), tp.cumsum(x)], x, device=gpu)
    for actual, terms in ((down, x[:9001]), (along, x.ravel())):
        steps = np.diff(actual, axis=0)
        assert (steps >= 0).all() and (steps[terms[1:] == 0] == 0).all()
        np.testing.assert_allclose(actual, np.cumsum(terms, 0, "float64"), rtol=2e-6)


@pytest.mark.slow
def test_scans_carry_infinities_nan_and_the_sign_of_zero(gpu):
    x = np.ones((5, 17_000), "float32")
    x[0], x[1, 600], x[2, 9000], x[3, [5, 16_000]] = -0.0, np.nan, np.inf, (np.inf, -np.inf)
    x[4, [700, 9000]] = 0, np.inf
    actual = evaluate(lambda x: [tp.cumsum(x, 1), tp.cumprod(x, 1)], x, device=gpu)
    with np.errstate(invalid="ignore"):
        expected = [np.cumsum(x, 1), np.cumprod(x, 1)]
    assert_all_equal(actual, expected)
    assert_all_equal((np.signbit(y[0]) for y in actual), (np.signbit(y[0]) for y in expected))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "large"), [("float32", 2.0**100), ("float64", 2.0**1000)])
def test_a_stretch_may_overflow_where_no_running_product_does(dtype, large, gpu):
    x = np.tile(np.array([1 / large, 1, 1, large, large, 1, 1 / large], dtype), (3, 2500))
    x[1, 3], x[2, 0], x[2, 1] = 0, np.finfo(dtype).smallest_subnormal, large
    x[2, 2:] = np.where(np.arange(2, x.shape[1]) % 2, 0.5, 2)
    b = np.zeros_like(x)
    b[:, 0], a = x[:, 0], x.copy()
    a[:, 0] = np.inf  # It multiplies nothing.

    def products(x, a, b):
        return [tp.cumprod(x, 1), ops.linear_recurrence(a, b, axis=1)]

    assert_all_equal(evaluate(products, x, a, b, device=gpu), [np.cumprod(x, 1)] * 2)


@pytest.mark.slow
def test_a_scan_in_place_in_a_loop_and_with_its_gradient(gpu):
    start = np.random.default_rng(0).uniform(0.999, 1.001, 17_001)
    variable = tp.Variable(start)
    looped, _ = tp.scan(lambda x, _: (tp.cumsum(x * 1e-4), None), variable, length=2)
    fetches = [looped, *tp.gradients(tp.cumprod(variable), [variable])]
    fetches += [variable.assign(tp.cumsum(variable)), tp.cumsum(variable * (1 + 2j))]
    for pair in zip(run(fetches, {}, gpu), run(fetches, {}, "reference"), strict=True):
        np.testing.assert_allclose(*pair, rtol=1e-12)


@pytest.mark.slow
def test_sums_and_products_of_sizes_that_only_a_run_tells(gpu):
    rng = np.random.default_rng(0)
    shapes = [(2, 2, 2), (20_011, 2, 3), (3, 5, 901), (2, 7001, 3), (33, 35, 37)]
    arrays = [rng.integers(-9, 9, shape).astype("float32") for shape in shapes]

    def sums(xp):
        def function(x):
            totals = [xp.sum(x, axis=axes) for axes in (0, 2, (0, 2))]
            return [*totals, xp.max(x[:, 1:]), x[:, 0].T @ x[:, 1] + 1]

        return function

    for x, actual in zip(arrays, runs_of(sums(tp), arrays, gpu), strict=True):
        assert_all_equal(actual, sums(np)(x))


def scattered(table, ids, updates):
    return [table.at[ids].add(updates), table.at[ids].set(updates)]


def scattered_by_numpy(table, ids, updates):
    added, overwritten = table.copy(), table.copy()
    np.add.at(added, ids, updates)
    overwritten[ids] = updates
    return [added, overwritten]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("dtype", "rows", "positions", "width", "unknown_sizes"),
    [
        ("int32", 300, (30_011,), (3,), False),
        ("int64", 70_000, (101, 1, 301), (), True),
        *(
            (dtype, 256, (3, 7001), (2, 2), unknown)
            for dtype in ("bool", "int8", "uint16", "float32", "float64", "complex128")
            for unknown in (False, True)
        ),
    ],
)
def test_sorted_scatters(dtype, rows, positions, width, unknown_sizes, gpu):
    rng = np.random.default_rng(0)
    # Runs of every length, of which some span several parts.
    ids = np.minimum(rng.geometric(0.5, positions) - 1, 7) * (rows // 7 - 1)
    ids = np.where(rng.random(positions) < 0.1, rng.integers(-rows, rows, positions), ids)
    table, updates = (rng.integers(0, 9, (*s, *width)).astype(dtype) for s in ([rows], positions))
    actual = evaluate(scattered, table, ids, updates, device=gpu, unknown_sizes=unknown_sizes)
    assert_all_equal(actual, scattered_by_numpy(table, ids, updates))


@pytest.mark.slow
def test_a_sorted_scatter_with_short_runs_has_the_bits_of_a_serial_loop(gpu):
    rng = np.random.default_rng(0)
    ids = rng.integers(0, 3, (9001, 1)), rng.integers(0, 2, (1, 2))
    table, updates = rng.normal(size=(3, 2)), rng.normal(size=(9001, 2))
    ids[1][:], updates[5, 0] = (0, 1), np.nan
    actual = evaluate(lambda x, i, j, v: scattered(x, (i, j), v), table, *ids, updates, device=gpu)
    assert_all_equal(actual, scattered_by_numpy(table, ids, updates))


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "count"), [("float32", 20_011), ("int8", 9001), ("float64", 50)])
def test_scatters_that_keep_an_extreme_or_multiply(dtype, count, gpu):
    rng = np.random.default_rng(0)
    ids = np.minimum(rng.geometric(0.7, count) - 1, 8)
    table, updates = (rng.integers(-99, 99, (n, 2)).astype(dtype) for n in (10, count))
    updates[np.flatnonzero(ids == 0)[-1], 0] = np.nan if dtype != "int8" else 0

    def combined(x, i, v):
        return [x.at[i].max(v), x.at[i].min(v), x.at[i].multiply(tp.sign(v * 2 + 1))]

    expected = [table.copy() for _ in range(3)]
    operands = updates, updates, np.sign(updates * 2 + 1)
    with np.errstate(invalid="ignore"):
        for ufunc, x, v in zip(
            (np.maximum, np.minimum, np.multiply), expected, operands, strict=True
        ):
            ufunc.at(x, ids, v)
    actual = evaluate(combined, table, ids, updates, device=gpu, unknown_sizes=True)
    assert_all_equal(actual, expected)


@pytest.mark.slow
def test_float64_is_sorted_into_place_on_a_gpu_that_has_none(pose):
    pose(is_processor=False, has_float64=False)
    arrays = np.zeros(9), np.arange(5000) % 7, np.arange(5000) / 3
    actual = evaluate(lambda x, i, v: x.at[i].set(v), *arrays, device="opencl")
    assert_all_equal([actual], scattered_by_numpy(*arrays)[1:])
    # Its kernels can only move such numbers, so the host compares them.
    actual = evaluate(lambda x, i, v: x.at[i[:9]].max(v[:9]), *arrays, device="opencl")
    assert_all_equal([actual], [np.array([7, 8, 2, 3, 4, 5, 6, 0, 0]) / 3])


def test_updates_that_cannot_collide_are_not_sorted(gpu):
    x = np.random.default_rng(0).normal(size=(5001, 3)).astype("float32")
    feeds = Feeds()
    logits, labels = feeds(x), feeds(np.arange(5001) % 3)
    (slope,) = tp.gradients(tp.take_along_axis(logits, labels[:, None], axis=1), [logits])
    # A range that is too long is clamped, and so its updates do collide.
    clamped = ops.scatter_add(tp.zeros(7, "int64"), labels, ops.iota(shape=(5001,)))
    with tp.Session(device=gpu) as session:
        assert len(session.plan(slope, feeds).kernels) < 6
        actual = session.run([slope, clamped], feeds)
    assert_all_equal(actual, run([slope, clamped], feeds, "reference"))


@pytest.mark.slow
@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_long_lines_are_selected_from_and_compacted(unknown_sizes, gpu):
    x = np.random.default_rng(0).integers(0, 5000, (2, 40_001)).astype("float32")
    x[0, 77] = np.nan
    feeds = Feeds(unknown_sizes)
    lines, ranks = feeds(x), feeds([-1, 20_000])
    fetches = [*tp.top_k(lines, 7), ops.position_of_rank(lines, ranks)]
    fetches += [tp.flatnonzero(lines > 4000, size=size) for size in (100, 20_000)]
    assert_all_equal(run(fetches, feeds, gpu), run(fetches, feeds, "reference"))


@pytest.mark.slow
def test_sparse_rows_that_span_several_parts(gpu):
    rng = np.random.default_rng(0)
    dense = rng.integers(1, 9, (9, 7001)) * (rng.random((9, 7001)) < rng.random((9, 1)) ** 3)
    dense[3], dense[4], dense[8] = 0, 5, 1
    x = rng.integers(-9, 9, (7001, 3)).astype("float32")
    a, b = (tp.sparse.matrix(scipy.sparse.csr_array(m.astype("float32"))) for m in (dense, dense.T))
    actual = evaluate(lambda x: [a @ x, x.T @ b, b @ x[:9, 0]], x, device=gpu, unknown_sizes=True)
    assert_all_same(
        actual, [m.astype("float32") for m in (dense @ x, x.T @ dense.T, dense.T @ x[:9, 0])]
    )


@pytest.fixture
def short_parts(monkeypatch):
    """Axes of a few elements count as long, so the fuzzer's small graphs are cut and sorted."""
    limits = [
        (implementations, "LONGEST_PLAIN_SUM", 1),
        (scatters, "LONGEST_PLAIN_SUM", 2),
        (scans, "_SMALLEST_SHARE", 1),
        (scans, "_SHORTEST_SHARED", 2),
        (scans, "_LARGEST_GROUP", 2),
        (nest, "_SMALLEST_SHARE", 1),
        (nest, "_SMALLEST_DEPTH", 4),
        (nest, "_LONGEST_NESTED", 4),
        (parts, "_LONGEST_UNCUT", 2),
        (sparse, "_SHORTEST_PART", 2),
        (selection, "_LONGEST_ON_GPUS", 2),
    ]
    for limit in limits:
        monkeypatch.setattr(*limit)
    kernels_for.cache_clear()
    yield
    kernels_for.cache_clear()


@pytest.mark.slow
@pytest.mark.parametrize("op", ["cumulative", "scatter", "sparse_matmul", "matmul"])
def test_random_graphs_with_short_parts(op, short_parts, gpu):
    cases = (
        c for c in map(random_case, range(10_000)) if any(op in node.op for node in c.graph.nodes)
    )
    cases = list(islice(cases, 12))
    assert len(cases) == 12
    build_together(cases, gpu)
    for case in cases:
        check_case(case, gpu)
