"""`block_diag` and `multi_dot`, beyond their values in test_functions.py."""

import numpy as np
import pytest

import tensorplay as tp


def fewest_multiplications(sides):
    """By trying every order."""
    splits = (
        fewest_multiplications(sides[: k + 1])
        + fewest_multiplications(sides[k:])
        + sides[0] * sides[k] * sides[-1]
        for k in range(1, len(sides) - 1)
    )
    return min(splits, default=0)


@pytest.mark.parametrize("count", range(2, 9))
def test_multi_dot_takes_the_cheapest_order(count, graph):
    sides = np.random.default_rng(count).integers(1, 60, count + 1).tolist()
    tp.linalg.multi_dot([tp.placeholder("float32", sides[i : i + 2]) for i in range(count)])
    products = [node.inputs for node in graph.nodes if node.op == "matmul"]
    assert sum(a.size * b.shape[1] for a, b in products) == fewest_multiplications(sides)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        ([(2, 2)], "at least two"),
        ([(2, 2), (2,), (2, 2)], "a matrix"),
        ([(2, 3), (2,)], "3 columns"),
    ],
)
def test_multi_dot_names_bad_factors(shapes, message):
    with pytest.raises(ValueError, match=message):
        tp.linalg.multi_dot(list(map(np.ones, shapes)))


def test_block_diag_broadcasts_stacks():
    first, second = np.arange(2.0).reshape(2, 1, 1, 1), np.arange(3.0).reshape(3, 1, 1)
    whole = tp.Session().run(tp.linalg.block_diag(first, second))
    assert whole.tolist() == [[[[i, 0], [0, j]] for j in range(3)] for i in range(2)]
    assert tp.linalg.block_diag().shape == (1, 0)
