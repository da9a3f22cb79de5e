"""What a plan, a summary and a profile say is slow."""

import numpy as np
import pytest
from support import Feeds, here, unique

import tensorplay as tp


def spots(y, feeds, device="cpu"):
    return tp.Session(device=device).plan(y, feeds).slow_spots


def test_a_host_node_is_named_only_inside_a_loop(graph):
    on_host, feeds = tp.registry.declare_op(unique("sine"), compute=np.sin), Feeds()
    x = feeds([1.0, 2.0])
    assert spots(tp.cond(x[0] > 0, lambda: on_host(x), lambda: x), feeds) == []
    (y, _), line = tp.scan(lambda c, _: (on_host(c), None), x, length=3), here()
    (spot,) = spots(y, feeds)
    assert str(spot).startswith(line) and "in NumPy on each trip" in str(spot)
    assert f"Slow: {spot}" in tp.inspect.summary(graph, y)
    assert f"Slow: {spot}" in tp.Session().profile(y, feeds).table()


@pytest.mark.parametrize(
    ("unknown_sizes", "length", "count"), [(False, 3, 0), (True, 3, 1), (True, 5000, 0)]
)
def test_a_tiny_loop_that_unknown_sizes_keep_apart(unknown_sizes, length, count):
    feeds = Feeds(unknown_sizes)
    y = tp.while_loop(lambda c: tp.sum(c) < 1e6, lambda c: c * 2, feeds(np.ones(length)))
    assert [spot.node for spot in spots(y, feeds)] == [y.node] * count


@pytest.mark.parametrize(("length", "count"), [(3, 0), (500_000, 1)])
def test_a_condition_that_the_host_reads(length, count, opencl):
    feeds = Feeds()
    y = tp.while_loop(lambda c: tp.sum(c) < 1e9, lambda c: c * 2, feeds(np.ones(length)))
    assert [spot.node for spot in spots(y, feeds, opencl)] == [y.node] * count
