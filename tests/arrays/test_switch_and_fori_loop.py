"""`tp.switch` and `tp.fori_loop`, against the same thing in Python."""

import numpy as np
import pytest
from support import Feeds, assert_same, run

import tensorplay as tp

BRANCHES = [tp.sin, tp.exp, tp.log, lambda x: 7.0, lambda x: x**3]


def test_switch_clamps_its_index_and_differentiates_one_branch(device):
    def chosen(index, x):
        y = tp.switch(index, BRANCHES, x)
        return y, tp.gradients(y, x)[0], *tp.jvp(y, x, np.float32(1))

    # At a negative x, the logarithm would put NaN in the other rows' derivatives.
    index, x = np.arange(-2, 7), np.full(9, -0.5, "float32")
    x[4] = 0.5
    values = [*[np.sin(-0.5)] * 3, np.exp(-0.5), np.log(0.5), 7, *[-0.125] * 3]
    slopes = [*[np.cos(-0.5)] * 3, np.exp(-0.5), 2, 0, *[0.75] * 3]
    one = tp.jit(chosen, device=device)
    separately = map(np.stack, zip(*map(one, index, x), strict=True))
    for results in (separately, tp.jit(tp.vmap(chosen), device=device)(index, x)):
        for result, expected in zip(results, (values, slopes, slopes), strict=True):
            assert_same(result, np.array(expected, "float32"))


@pytest.mark.parametrize(
    ("index", "expected"),
    [(np.int8(127), 127), (np.uint64(2**63), 299), (True, 1), (-(2**40), 0), (np.uint8(255), 255)],
)
def test_switch_takes_any_integer(index, expected):
    branches = [lambda k=k: k for k in range(300)]
    assert run(tp.switch(index, branches), device="reference") == expected


def test_only_the_chosen_branch_runs():
    table, branches = tp.constant([1.0]), [lambda i: table[i], lambda i: 2.0]
    assert tp.jit(lambda i: tp.switch(i, branches, i))(np.int64(5)) == 2
    assert run(tp.switch(3, [lambda: {"a": table}]))["a"] == 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: tp.switch(0.5, BRANCHES, 1.0), "must be an integer"),
        (lambda: tp.switch(np.arange(2), BRANCHES, 1.0), "must be a scalar"),
        (lambda: tp.switch(0, []), "one or more"),
        (lambda: tp.switch(0, [lambda: 1, lambda: 2, lambda: [3]]), "nested alike"),
        (lambda: tp.switch(0, [lambda: 1.0, lambda: 2.0, lambda: np.ones(2)]), "make them alike"),
        (lambda: tp.fori_loop(0, 2.0, lambda i, x: x, 1.0), "must be an integer"),
        (lambda: tp.fori_loop(0, 2, lambda i, x: (x, x), 1.0), "nested as `init`"),
    ],
)
def test_bad_arguments_are_named(build, message):
    with pytest.raises(tp.TensorPlayError, match=message):
        build()


def test_fori_loop_in_both_modes_with_either_kind_of_bounds(device):
    feeds, results, expected = Feeds(), [], []
    x = feeds(0.5)
    for lower, upper in [(-2, 3), (4, 4), (4, 1)]:
        product = np.polynomial.Polynomial([1])
        for i in range(lower, upper):
            product *= np.polynomial.Polynomial([i, 1])
        for bounds in [(lower, upper), (feeds(lower), feeds(upper))]:
            y = tp.fori_loop(*bounds, lambda i, y: y * (x + i), 1.0)
            (slope,) = tp.gradients(y, x)
            results += [y, slope, *tp.jvp([y, slope], x, 1.0)]
            expected += [product.deriv(order)(0.5) for order in (0, 1, 1, 2)]
    np.testing.assert_allclose(run(results, feeds, device), expected)


def test_fori_loop_counts_in_the_type_of_its_bounds_and_under_vmap():
    total = tp.jit(tp.vmap(lambda n: tp.fori_loop(1, n, lambda i, s: s + i, np.int32(0))))
    assert_same(total(np.array([0, 3, 5], "int32")), np.array([0, 3, 10], "int32"))
