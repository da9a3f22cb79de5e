"""Each algorithm for sorting and selecting, beside NumPy's stable sort."""

import numpy as np
import pytest
from support import SLOW_OPENCL, Feeds, on_devices, run

import tensorplay as tp
from tensorplay.graph.errors import ShapeError
from tensorplay.registry import ops

DTYPES = ["bool", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64"]
DTYPES += ["float32", "float64"]
# Shapes and counts for counting, for heaps and for radix, the last two also in parts.
CASES = [((5, 13), 13), ((3, 50), 20), ((3, 211), 5), ((2, 301), 301), ((70_001,), 9)]
CASES += [((66_001,), 60_000)]


def awkward(rng, shape, dtype):
    """Any bits, with many ties, and with the values at which a key could go wrong."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    x = rng.integers(0, 256, (*shape, dtype.itemsize), "uint8").view(dtype)[..., 0]
    if dtype.kind == "f":
        tiny = np.finfo(dtype).smallest_subnormal
        special = [0.0, -0.0, np.nan, -np.nan, np.inf, -np.inf, tiny, -tiny, 1]
    else:
        special = [0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max]
    return np.where(rng.random(shape) < 0.3, rng.choice(np.array(special, dtype), shape), x)


def stable_order(x, descending):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, stable=True)


def check(arrays_and_counts, device, unknown_sizes=False):
    feeds, outputs, expected = Feeds(unknown_sizes), [], []
    for x, count, largest in arrays_and_counts:
        outputs.append(tp.top_k(feeds(x), count, largest=largest).indices)
        expected.append(stable_order(x, largest)[..., :count])
    with tp.Session(device=device) as session:
        assert session.plan(outputs, feeds).host_nodes == []
        for pair in zip(session.run(outputs, feeds), expected, strict=True):
            np.testing.assert_array_equal(*pair, strict=True)


@on_devices("cpu", SLOW_OPENCL)
@pytest.mark.parametrize("dtype", DTYPES)
def test_every_algorithm(dtype, device):
    rng, first = np.random.default_rng(0), DTYPES.index(dtype)
    cases = enumerate(CASES, start=first)
    check([(awkward(rng, s, dtype), k, i % 2 == 0) for i, (s, k) in cases], device, first % 3 == 0)


@on_devices("cpu", SLOW_OPENCL)
@pytest.mark.parametrize("dtype", DTYPES)
def test_the_element_of_a_rank_and_the_partition_around_it(dtype, device):
    rng, feeds = np.random.default_rng(0), Feeds(DTYPES.index(dtype) % 2 == 0)
    x, ranks = awkward(rng, (40, 171), dtype), np.r_[0, 170, rng.integers(0, 171, 38)]
    order, known = stable_order(x, False), tp.reshape(feeds(x), x.shape)
    outputs = [ops.position_of_rank(feeds(x), feeds(ranks)), tp.argpartition(known, -70)]
    found, parted, values = run([*outputs, tp.partition(known.T, 101, 0).T], feeds, device)
    np.testing.assert_array_equal(found, order[range(40), ranks])
    for side in np.split(np.arange(171), [101, 102]):
        np.testing.assert_array_equal(np.sort(parted[:, side]), np.sort(order[:, side]))
    np.testing.assert_array_equal(values, np.take_along_axis(x, parted, 1), strict=True)


@on_devices("cpu", SLOW_OPENCL)
def test_the_positions_at_which_a_mask_holds(device):
    mask, size = tp.placeholder("bool", (None, None)), tp.placeholder("int64", ())
    found = tp.vmap(lambda line: tp.flatnonzero(line, size=size, fill_value=-1))(mask)
    rng, shares = np.random.default_rng(0), np.array([[0], [1e-4], [0.5], [1]])
    with tp.Session(device=device) as session:
        for length, count in [(0, 3), (1, 1), (37, 20), (40_003, 21_000), (40_003, 2), (9, 0)]:
            lines = rng.random((4, length)) < shares
            expected = [np.r_[np.flatnonzero(line), np.full(count, -1)][:count] for line in lines]
            np.testing.assert_array_equal(session.run(found, {mask: lines, size: count}), expected)


@pytest.mark.parametrize("largest", [False, True])
def test_selecting_from_lines_in_order_or_of_one_value(largest):
    """The last two have the keys that also mark a heap's vacant and emptied places."""
    rising, (low, high) = np.arange(100, dtype="int32"), (-(2**31), 2**31 - 1)
    lines = np.stack([rising, rising[::-1], np.full_like(rising, low), np.full_like(rising, high)])
    check([(lines, count, largest) for count in (1, 2, 7)], "cpu")


def test_one_session_serves_many_lengths_and_counts():
    x, count = tp.placeholder("float32", (None, None)), tp.placeholder("int64", ())
    outputs, rng = [tp.top_k(x, count).indices, tp.argsort(x)], np.random.default_rng(1)
    with tp.Session() as session:
        for length, k in [(9, 3), (3, 3), (90, 1), (90, 0), (400, 399), (131, 4), (2, 1), (0, 0)]:
            value = awkward(rng, (3, length), "float32")
            first, order = session.run(outputs, {x: value, count: k})
            np.testing.assert_array_equal(first, stable_order(value, True)[:, :k])
            np.testing.assert_array_equal(order, stable_order(value, False))
        with pytest.raises(ShapeError, match="first 5 of 4 elements"):
            session.run(outputs, {x: np.ones((3, 4), "float32"), count: 5})


def test_a_long_complex_line():
    rng, z, feeds = np.random.default_rng(2), np.empty((2, 300), "complex64"), Feeds()
    z.real, z.imag = rng.choice([0.0, -0.0, 1, -1, np.nan, np.inf], (2, *z.shape))
    order, (_, least) = run([tp.argsort(feeds(z)), tp.top_k(feeds(z), 7, largest=False)], feeds)
    np.testing.assert_array_equal(order, np.argsort(z, stable=True))
    np.testing.assert_array_equal(least, order[:, :7])


@pytest.mark.parametrize("length", [20, 200])
def test_in_a_loop(length):
    feeds, x = Feeds(), np.random.default_rng(3).normal(size=(4, length))
    _, (lines, largest) = tp.scan(
        lambda c, row: (c, (tp.sort(row), tp.top_k(row, 3).values)), 0, feeds(x)
    )
    lines, largest = run([lines, largest], feeds)
    np.testing.assert_array_equal(lines, np.sort(x))
    np.testing.assert_array_equal(largest, np.sort(x)[:, :-4:-1])
