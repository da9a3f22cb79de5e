"""A loop's trips times its carry's size may pass the limit on a tensor's elements."""

import numpy as np
import pytest
from support import Feeds

import tensorplay as tp

TRIPS, SIZE = 2**23, 2**25 + 1


@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_many_maxima_into_a_large_table(unknown_sizes):
    rng, feeds = np.random.default_rng(0), Feeds(unknown_sizes)
    table, places = np.zeros(SIZE, "int8"), rng.integers(0, 1000, TRIPS, "int32") * 33_001
    values = rng.integers(-99, 99, TRIPS, "int8") + (places % 29).astype("int8")
    actual = tp.Session().run(feeds(table).at[feeds(places)].max(feeds(values)), feeds)
    np.maximum.at(table, places, values)
    assert np.array_equal(actual, table)


def long_loop():
    x = tp.placeholder("float32", (SIZE,))
    return x, tp.scan(lambda carry, _: (tp.sin(carry), ()), x, tp.zeros(TRIPS))[0]


def test_such_a_loop_can_be_saved(graph, tmp_path):
    _, y = long_loop()
    graph.save(tmp_path / "loop.tpg")
    assert tp.Graph.load(tmp_path / "loop.tpg")[y.name].shape == (SIZE,)


def test_a_gradient_that_would_store_every_carry_names_the_limit():
    x, y = long_loop()
    with pytest.raises(ValueError, match=r"limit of 2\*\*48"):
        tp.Session().plan(tp.gradients(y, [x]), {x: np.broadcast_to(np.float32(0), SIZE)})


def test_what_the_loop_stacks_is_still_limited():
    with pytest.raises(ValueError, match=r"limit of 2\*\*48"):
        tp.scan(lambda carry, _: (carry, carry), tp.zeros(SIZE), tp.zeros(TRIPS))
