"""Elementwise ops are computed before the transposes and reshapes that they read."""

import numpy as np
import pytest
from support import Feeds, assert_same, evaluate, run

import tensorplay as tp

rng = np.random.default_rng(0)


@pytest.mark.parametrize("other", [(), (5,), (4, 1, 1), (1, 3, 1), (2, 4, 3, 5), (3, 5)])
@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_arithmetic_on_transposes_and_products(other, unknown_sizes):
    def function(a, b, rows, weights, c):
        a, b = a.transpose(0, 3, 1, 2), b.transpose(0, 3, 1, 2)
        product = (rows @ weights).reshape(a.shape[0] or 2, 4, 3, 5)
        return [a * c + b, (a > c) & (b > 0), (product - c) * a, product * c + product]

    shapes = [(2, 3, 5, 4), (2, 3, 5, 4), (24, 9), (9, 5), other]
    arrays = [rng.integers(-4, 5, shape).astype("float32") for shape in shapes]
    found = evaluate(function, *arrays, unknown_sizes=unknown_sizes)
    for actual, expected in zip(found, function(*arrays), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


@pytest.mark.parametrize("batches", [((2, 3), (6,)), ((6,), (2, 3)), ((2, 3), (3, 2))])
def test_a_sum_of_products_whose_batches_have_different_shapes(batches):
    def function(a, b, c, d):
        return [a @ b + (c @ d).reshape(*batches[0], 8, 16)]

    shapes = [(*batch, *matrix) for batch in batches for matrix in [(8, 32), (32, 16)]]
    arrays = [rng.integers(-4, 5, shape).astype("float32") for shape in shapes]
    np.testing.assert_array_equal(evaluate(function, *arrays), function(*arrays))


def test_a_residual_block_with_channels_first_ends_in_its_product():
    feeds = Feeds()
    images = feeds(rng.normal(size=(2, 9, 9, 16)), "float32")
    kernel, bias = (feeds(rng.normal(size=s), "float32") for s in [(1, 1, 16, 16), (16, 1, 1)])
    skip, branch = (tp.moveaxis(x, -1, 1) for x in (images, tp.nn.conv2d(images, kernel)))
    y = tp.moveaxis(tp.nn.relu(branch + bias + skip), 1, -1)
    flat = y.reshape(1, -1, 16)
    assert len(tp.Session().plan(flat, feeds).kernels) == 1
    assert_same(run(y, feeds), run(y, feeds, "reference"))
