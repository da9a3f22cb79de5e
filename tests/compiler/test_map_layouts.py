"""Maps with code or copies of their own: stretches between seams, reshapes, strided operands."""

import numpy as np
import pytest
from support import Feeds, run

import tensorplay as tp
from tensorplay.inspect.stages import format_stage

MAPS = {
    "roll": lambda xp, x: xp.roll(x, 3, 1) - xp.roll(x, -1, 1) + xp.roll(x, 1, 0),
    "halves": lambda xp, x: xp.roll(x, x.shape[1] // 2, 1),
    "pad": lambda xp, x: xp.pad(x, ((1, 0), (67, 130))),
    "reversed pad": lambda xp, x: xp.pad(x, ((0, 0), (70, 5)))[:, ::-1],
    "every other of a pad": lambda xp, x: xp.pad(x, ((0, 0), (71, 9)))[:, ::2],
    "join": lambda xp, x: xp.concat([x, x[:, :1], 2 * x[:, 64:]], axis=1),
    "many seams": lambda xp, x: xp.concat([x] * 5, axis=1),
    "flat join": lambda xp, x: xp.concat([xp.reshape(x, (-1,)), x[0]]),
    "tile": lambda xp, x: xp.tile(x, (2, 3)),
    "reshaped transpose": lambda xp, x: xp.reshape(xp.tile(x, (4, 1)).T, (-1, 2)),
    "column as a row": lambda xp, x: xp.tile(x, (3, 1))[:, 0, None] - xp.concat([x] * 3)[:, 1],
    "strided row": lambda xp, x: x[:, :1] * x[0, ::2],
}


@pytest.mark.parametrize("columns", [128, 263, 1100])
def test_they_give_numpys_values(columns):
    a, feeds = np.random.default_rng(0).normal(size=(33, columns)).astype("float32"), Feeds()
    x = feeds(a)
    results = run({name: function(tp, x) for name, function in MAPS.items()}, feeds, "cpu")
    for name, function in MAPS.items():
        np.testing.assert_array_equal(results[name], function(np, a), err_msg=name)


def listing(stage, function):
    feeds = Feeds()
    return format_stage(stage, [function(feeds(np.ones((64, 256))))], feeds, "cpu")


def test_a_tile_divides_no_index():
    assert "quotient" not in listing("loops", lambda x: tp.tile(x, (2, 3)))


def test_only_a_strided_operand_that_is_reused_is_copied():
    assert "copy" in listing("tensor", lambda x: x[:, :1] - x[:, 1])
    assert "copy" not in listing("tensor", lambda x: x[:, :1] - x[1])
    assert "copy" not in listing("tensor", lambda x: x[:, 0] - x[:, 1])


def test_the_columns_of_a_matrix_beyond_the_cache_are_summed_in_parts():
    a, feeds = np.random.default_rng(1).integers(-99, 99, (1031, 4099)).astype("int16"), Feeds()
    x, weights = feeds(a), np.arange(1031, dtype="float32") % 7
    outputs = [weights @ x.astype("float32"), tp.max(x, axis=0)]
    for threads in (1, 3):
        total, largest = tp.Session(threads=threads).run(outputs, feeds)
        assert np.array_equal(total, weights @ a) and np.array_equal(largest, a.max(0))


@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_short_rows_that_share_a_task(unknown_sizes, compiled_device):
    images = np.random.default_rng(0).normal(size=(9, 46, 38, 19))
    x = tp.placeholder("float64", (None, None, None, 19) if unknown_sizes else images.shape)
    margins = [(0, 0), (1, 2), (3, 1), (0, 0)]
    fetches = [tp.pad(x, margins), tp.nn.max_pool2d(x, (1, 2))]
    padded, pooled = run(fetches, {x: images}, compiled_device)
    np.testing.assert_array_equal(padded, np.pad(images, margins))
    np.testing.assert_array_equal(pooled, images.reshape(9, 46, 19, 2, 19).max(3))


def test_a_large_sum_along_merged_axes_that_are_not_contiguous(compiled_device):
    array, feeds = np.random.default_rng(0).integers(-4, 5, (50, 40, 30)), Feeds()
    merged = feeds(array, "float32").swapaxes(0, 1).reshape(40, -1)
    found = run(tp.sum(merged * merged, axis=1), feeds, compiled_device)
    np.testing.assert_array_equal(found, np.sum(array**2, axis=(0, 2)))
