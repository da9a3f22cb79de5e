"""Tiled matrix products of random sizes and layouts. Small whole numbers make every sum exact."""

import numpy as np
import pytest
from fuzzing.guards import guarded
from support import Feeds, run

import tensorplay as tp

# Around the lengths of vectors, tiles, panels, blocks and slabs.
SIDES = [
    2,
    3,
    5,
    7,
    8,
    12,
    16,
    17,
    24,
    32,
    33,
    48,
    64,
    65,
    72,
    96,
    128,
    145,
    200,
    256,
    257,
    384,
    530,
]
DEPTHS = [*SIDES, 1024, 1100, 2049]


def random_layout(rng, rows, columns):
    """A shape, and a function that views an array or a tensor of it as a matrix."""
    pieces = int(rng.choice([n for n in (1, 2, 3, 4, 8) if columns % n == 0]))
    return [
        ((rows, columns), lambda x: x),
        ((rows, columns), lambda x: x),
        ((rows + 2, columns + 3), lambda x: x[1:-1, 3:]),
        ((rows, 2 * columns), lambda x: x[::-1, ::2]),
        ((pieces, rows, columns // pieces), lambda x: x.swapaxes(0, 1).reshape(rows, columns)),
    ][rng.integers(5)]


def random_operand(rng, feeds, rows, columns, dtype):
    """The same matrix as a tensor and as an array."""
    is_transposed = rng.random() < 0.5
    shape, view = random_layout(rng, *((columns, rows) if is_transposed else (rows, columns)))
    array = rng.integers(-4, 5, shape).astype(dtype)
    return [view(x).T if is_transposed else view(x) for x in (feeds(array), array)]


def check_random_product(seed, device):
    rng = np.random.default_rng(seed)
    feeds = Feeds(unknown_sizes=rng.random() < 0.25)
    rows, depth, columns = (int(rng.choice(lengths)) for lengths in (SIDES, DEPTHS, SIDES))
    dtype, other_dtype = rng.choice(["float32", "float64"], 2)
    other = rng.integers(-4, 5, (rows, columns)).astype(other_dtype)
    finish = [
        lambda xp, y, _: y,
        lambda xp, y, z: xp.maximum(y + z, 0),
        lambda xp, y, z: (y * z[0]).T,
        lambda xp, y, z: y > z,
    ][rng.integers(4)]
    with tp.Graph(), guarded(device, at_end=seed % 4 > 0):
        a, b = (random_operand(rng, feeds, *s, dtype) for s in ((rows, depth), (depth, columns)))
        found = run(finish(tp, a[0] @ b[0], feeds(other)), feeds, device)
    expected = finish(np, a[1] @ b[1], other)
    np.testing.assert_array_equal(found, expected, err_msg=f"seed {seed}", strict=True)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_few_rows_have_the_bits_that_they_have_among_many(is_transposed, compiled_device):
    rng = np.random.default_rng(0)
    rows, weights = (rng.normal(size=shape).astype("float32") for shape in [(9, 300), (300, 128)])
    x = tp.placeholder("float32", (300, None) if is_transposed else (None, 300))
    y = tp.maximum((x.T if is_transposed else x) @ weights, 0)
    with guarded(compiled_device, at_end=True), tp.Session(device=compiled_device) as session:
        parts = [rows[:count].T if is_transposed else rows[:count] for count in (2, 4, 5, 9)]
        *few, whole = (session.run(y, {x: part}) for part in parts)
    np.testing.assert_allclose(whole, np.maximum(rows @ weights, 0), atol=1e-4)
    for part in few:
        np.testing.assert_array_equal(part, whole[: len(part)])


def test_a_recurrent_product_of_few_rows():
    rng = np.random.default_rng(0)
    state, weights = (rng.integers(-1, 2, s).astype("float32") for s in [(4, 128), (128, 128)])
    w = tp.Variable(weights)
    last, _ = tp.scan(lambda h, _: (h @ w.T, None), tp.constant(state), length=3)
    np.testing.assert_array_equal(run(last), state @ np.linalg.matrix_power(weights.T, 3))


def seeds(quick, slow):
    return [
        pytest.param(range(quick), id="quick"),
        pytest.param(range(quick, slow), id="slow", marks=pytest.mark.slow),
    ]


@pytest.mark.parametrize("chosen", seeds(25, 400))
def test_products_for_each_kind_of_processor(processor, chosen):
    for seed in chosen:
        check_random_product(seed, "cpu")


@pytest.mark.parametrize("chosen", seeds(5, 60))
@pytest.mark.parametrize("is_processor", [True, False])
def test_products_for_each_opencl_schedule(is_processor, chosen, pose):
    pose(is_processor=is_processor)
    for seed in chosen:
        check_random_product(seed, "opencl")
