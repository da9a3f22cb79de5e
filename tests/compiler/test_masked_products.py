"""Batches of products that mask one matrix, as Jacobians make them; and simplified masks."""

import numpy as np
import pytest
from support import Feeds, assert_same, run

import tensorplay as tp
from tensorplay.inspect.stages import format_stage

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("unknown_sizes", [False, True])
@pytest.mark.parametrize("mode", ["forward", "reverse"])
def test_a_jacobian_is_one_product_and_keeps_an_infinity_in_its_place(
    mode, unknown_sizes, compiled_device
):
    w, feeds = RNG.normal(size=(70, 65)), Feeds(unknown_sizes)
    matrix, x = feeds(w), feeds(RNG.normal(size=70))
    jacobians = [tp.jacobian(y, x, mode=mode) for y in (x @ matrix, matrix.T @ x)]
    assert "cond(" in format_stage("program", jacobians, feeds, "cpu")
    session = tp.Session(device=compiled_device)
    for spoiler in (0.5, np.inf, np.nan):
        w[3, 5] = spoiler
        for found in session.run(jacobians, {**feeds, matrix: w}):
            np.testing.assert_array_equal(found, w.T)


def test_a_masked_matrix_whose_sizes_have_names():
    w, matrix = RNG.normal(size=(70, 65)), tp.placeholder("float64", ("inputs", "outputs"))
    x = tp.placeholder("float64", ("inputs",))
    found = tp.Session().run(tp.jacobian(x @ matrix, x), {matrix: w, x: np.ones(70)})
    np.testing.assert_array_equal(found, w.T)


@pytest.mark.parametrize("rows", [70, 1])
def test_a_product_that_a_user_masks(rows):
    w, t, feeds = RNG.normal(size=(rows, 4100 // rows + 9)), RNG.normal(size=(4, 3, 70)), Feeds()
    mask = RNG.random((4, 70, 1)) < 0.5
    t[0, 0, np.argmin(mask[0])] = np.inf
    masked, other = tp.where(feeds(mask), feeds(w), 0), feeds(t)
    with np.errstate(invalid="ignore"):
        expected = t @ np.where(mask, w, 0)
    for found in run([other @ masked, (masked.mT @ other.mT).mT], feeds, "cpu"):
        assert_same(found, expected)


def test_a_mask_that_has_passed_through_views_is_never_a_float():
    feeds = Feeds()
    x = feeds(a := RNG.normal(size=(6, 8)))
    (slope,) = tp.gradients(tp.sum(tp.where(x[1:].T > 0, tp.sqrt(x)[1:].T, 0)), x)
    assert "float32" not in format_stage("tensor", [slope], feeds, "cpu")
    expected = np.where(a > 0, 0.5 / np.sqrt(abs(a)), 0) * (np.arange(6) > 0)[:, None]
    assert_same(run(slope, feeds, "cpu"), expected)
