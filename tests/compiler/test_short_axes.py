"""Tensors that end in short axes, whose intermediates the compiler lays out in another order."""

import numpy as np
import pytest
from support import SLOW_OPENCL, Feeds, assert_same, on_devices, run

import tensorplay as tp

PROGRAMS = {
    "pairs": (lambda xp, x: xp.sum(xp.cos(x[:, None] - x[None]), axis=-1), [(41, 3)]),
    "stored pairs": (lambda xp, x, y: (x[:, None] * y) ** 2, [(5, 2), (70, 2)]),
    "some long axes": (lambda xp, x: xp.max((x[:, None] + x)[::2, :, 1:], axis=(0, 2)), [(67, 4)]),
    "small products": (lambda xp, a, b: xp.sin(a @ b) @ a.mT, [(2, 35, 3, 2), (35, 2, 2)]),
    "a transposed input": (lambda xp, x, y: xp.sum(x.T * y, axis=0) + x.T, [(3, 99), (99, 3)]),
    "joined": (
        lambda xp, s, v: xp.concat([s[:, None] * v, xp.exp(s[:, None] - v)[:, :1]], axis=1).ravel(),
        [(50,), (3,)],
    ),
}


@on_devices("cpu", SLOW_OPENCL)
@pytest.mark.parametrize("unknown_rows", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_values_and_gradients(name, unknown_rows, device):
    (function, shapes), rng, feeds = PROGRAMS[name], np.random.default_rng(0), Feeds()
    for shape in shapes:
        declared = [None if unknown_rows and size > 4 else size for size in shape]
        feeds[tp.placeholder("float64", declared)] = rng.normal(size=shape)
    y = function(tp, *feeds)
    slopes = tp.gradients(tp.sum(y * y), list(feeds))
    value, *found = run([y, *slopes], feeds, device)
    assert_same(value, function(np, *feeds.values()))
    for actual, expected in zip(found, run(slopes, feeds, "reference"), strict=True):
        assert_same(actual, expected)


def test_a_step_on_a_table_of_coordinates_is_still_one_kernel_in_place():
    points, pull = tp.Variable(np.ones((5000, 3))), tp.placeholder("float64", (5000, 3))
    step = tp.group(points.assign(0.9 * points + pull * np.arange(3.0)))
    plan = tp.Session().plan(step, {pull: np.ones((5000, 3))})
    assert len(plan.kernels) == 1 and plan.peak_bytes < 2.1 * 5000 * 3 * 8
