"""Scattered sums of more float32 terms than a plain loop can add."""

import numpy as np
import pytest
from kernel_kinds import check_kind
from support import DEVICES, evaluate, run

import tensorplay as tp

TENTH = np.float32(0.1)
EPSILON = np.finfo("float32").eps
# A table that is smaller than its updates, and one that is much larger.
ROWS = [5, 400_000]


@pytest.fixture(params=[*DEVICES, "gpu"])
def anywhere(request):
    """Each device, and OpenCL again as a GPU without float64."""
    if request.param == "gpu":
        request.getfixturevalue("pose")(is_processor=False, has_float64=False)
    return (
        request.getfixturevalue("opencl") if request.param in ("gpu", "opencl") else request.param
    )


def added(table, ids, updates):
    return table.at[ids].add(updates)


def by_numpy(table, ids, updates, dtype=None):
    result = table.astype(dtype or table.dtype)
    with np.errstate(all="ignore"):
        np.add.at(result, ids, updates)
    return result


@pytest.mark.parametrize(
    ("count", "value"),
    [
        (30_000, TENTH),
        pytest.param(10**6, TENTH, marks=pytest.mark.slow),
        pytest.param(2 * 10**7, np.float32(1), marks=pytest.mark.slow),
    ],
)
def test_the_mean_of_one_long_segment(count, value, anywhere):
    data, ids = np.full(count, value), np.zeros(count, "int32")
    mean = evaluate(lambda x, i: tp.segment_mean(x, i, 1), data, ids, device=anywhere)
    np.testing.assert_allclose(mean, [value], rtol=2 * EPSILON)


@pytest.mark.slow
def test_the_errors_do_not_stall_in_their_turn():
    count = 10**8
    total = tp.segment_sum(tp.full(count, TENTH), tp.zeros(count, "int8"), 1)
    np.testing.assert_allclose(run(total), [count * float(TENTH)], rtol=2 * EPSILON)


@pytest.mark.parametrize("rows", ROWS)
@pytest.mark.parametrize(
    ("dtype", "positions", "width", "unknown_sizes"),
    [
        ("float32", (20_000,), (), True),
        ("float32", (100, 1, 200), (19,), False),
        ("complex64", (100, 200), (2,), True),
    ],
)
def test_every_place_keeps_its_digits(rows, dtype, positions, width, unknown_sizes, anywhere):
    rng, unit = np.random.default_rng(0), 1 + 3j if dtype == "complex64" else 1
    table = (rng.random((rows, *width), "float32") * unit).astype(dtype)
    ids = np.where(rng.random(positions) < 0.9, 3, rng.integers(0, rows, positions))
    updates = (rng.choice([0.1, 0.7], positions + width) * unit).astype(dtype)
    actual = evaluate(added, table, ids, updates, device=anywhere, unknown_sizes=unknown_sizes)
    expected = by_numpy(table, ids, updates, np.promote_types(dtype, "float64"))
    np.testing.assert_allclose(actual, expected, rtol=2 * EPSILON)


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("rows", [5, 6000])
def test_rows_that_several_tasks_share(rows, unknown_sizes, compiled_device):
    rng = np.random.default_rng(0)
    table, updates = (rng.random((count, 149), "float32") for count in (rows, 4200))
    arrays = table, rng.integers(0, 5, 4200) * (rows // 5), updates
    actual = evaluate(added, *arrays, device=compiled_device, unknown_sizes=unknown_sizes)
    np.testing.assert_allclose(actual, by_numpy(*arrays, "float64"), rtol=2 * EPSILON)


@pytest.mark.parametrize("rows", ROWS)
def test_infinities_and_zeros_come_out_as_from_a_plain_loop(rows, anywhere):
    terms = [
        [np.inf, 1, 1],
        [np.inf, 1, -np.inf],
        [1, np.nan, 1],
        [-3e38, -3e38, 3e38],
        [-0.0, -0.0, -0.0],
    ]
    updates = np.concatenate([terms, np.full((5, 1000), -0.0)], axis=1).astype("float32").T
    table, ids = np.full(rows, -0.0, "float32"), np.broadcast_to(np.arange(5), updates.shape)
    actual = evaluate(added, table, ids, updates, device=anywhere)
    np.testing.assert_array_equal(actual[:5], [np.inf, np.nan, np.nan, -np.inf, 0])
    assert np.signbit(actual[4:]).all()


def test_the_gradients_of_lookups(anywhere):
    def slopes(x, ids):
        zeros = tp.zeros_like(ids)
        along = tp.take_along_axis(x, tp.stack([ids, ids], axis=1), axis=0)
        picked = [x[ids], tp.take(x, zeros, axis=1), x[ids, zeros], along]
        return [tp.max(tp.gradients(tp.sum(y * TENTH), [x])[0]) for y in picked]

    largest = evaluate(slopes, np.ones((3, 2), "float32"), np.ones(10_000, int), device=anywhere)
    np.testing.assert_allclose(largest, 10_000 * float(TENTH), rtol=2 * EPSILON)


def test_each_run_adds_as_its_own_length_asks(anywhere):
    data, ids = tp.placeholder("float32", ("n",)), tp.placeholder("int64", ("n",))
    total, session = tp.segment_sum(data, ids, 1), tp.Session(device=anywhere)
    for count in (4096, 4097, 100, 9000):
        terms, zeros = np.full(count, TENTH), np.zeros(count, int)
        plain = by_numpy(np.zeros(1, "float32"), zeros, terms)
        expected = plain if count <= 4096 else np.float32([count * float(TENTH)])
        np.testing.assert_array_equal(session.run(total, {data: terms, ids: zeros}), expected)


def test_wide_rows_do_not_make_a_sum_long(anywhere):
    table, ids = np.zeros((2, 64), "float32"), np.zeros(500, int)
    arrays = table, ids, np.full((500, 64), TENTH)
    np.testing.assert_array_equal(evaluate(added, *arrays, device=anywhere), by_numpy(*arrays))


def test_nor_do_the_rows_of_a_vmap(compiled_device):
    table, ids, updates = np.zeros(2, "float32"), np.zeros(500, int), np.full((64, 500), TENTH)
    batched = tp.vmap(added, (None, None, 0))
    actual = evaluate(batched, table, ids, updates, device=compiled_device)
    assert (actual == by_numpy(table, ids, updates[0])).all()


@pytest.mark.parametrize("rows", ROWS)
def test_in_a_loop_and_in_place(rows, anywhere):
    ids, terms = np.arange(10_000) % 2, np.full(10_000, TENTH)
    variable = tp.Variable(np.ones(rows, "float32"))
    looped, _ = tp.scan(lambda x, _: (added(x, ids, terms), None), variable, length=2)
    update, session = variable.assign(added(variable, ids, terms)), tp.Session(device=anywhere)
    first = session.run(looped)
    for _ in range(2):
        session.run(tp.group(update))
    expected = np.where(np.arange(rows) < 2, 1 + 10_000 * float(TENTH), 1)
    for actual in (first, session.run(variable)):
        np.testing.assert_allclose(actual, expected, rtol=2 * EPSILON)


@pytest.mark.parametrize("shape", [(4_000_000,), (250_000, 16)])
def test_a_large_table_needs_no_second_one(shape):
    table, ids = tp.Variable(np.zeros(shape, "float32")), tp.placeholder("int64", (5000,))
    update = tp.group(table.assign(added(table, ids, TENTH)))
    assert tp.Session(device="cpu").plan(update).peak_bytes < 1.05 * 16_000_000


@pytest.mark.parametrize("kind", ["long scatter", "long scatter into a large table"])
def test_normal_terms_agree_with_the_reference(kind, compiled_device):
    check_kind(kind, compiled_device)
