"""Graphs that are deep, wide or huge. benchmarks/scale.py times them."""

import cProfile
import functools
import operator

import numpy as np
import pytest
from support import Feeds

import tensorplay as tp

START = np.linspace(0.1, 0.9, 5)


# Each of these is a long way to write x.
def chain(x, count):
    for _ in range(count // 2):
        x = -x + 1
    return x


def chain_of_views(x, count):
    for _ in range(count // 4):
        x = tp.reshape(tp.flip(x)[::-1, None], (-1,))
    return x


def chain_of_reductions(x, count):
    for _ in range(count // 4):
        x = tp.sum(tp.stack([x, x]), axis=0) / 2
    return x


def chain_of_selections(x, count):
    for _ in range(count // 4):
        x = tp.where(x > 0, x, tp.log(x))
    return x


def chain_of_branches(x, count):
    for _ in range(count // 10):
        x = tp.cond(tp.sum(x) > 0, tp.abs, tp.negative, x)
    return x


def terms(x, count):
    return [x * tp.Variable(1 / count) for _ in range(count)]


def fan_into_add_n(x, count):
    return tp.add_n(terms(x, count))


def fan_into_accumulate_n(x, count):
    return tp.accumulate_n(terms(x, count))


def fan_into_a_chain(x, count):
    return functools.reduce(operator.add, terms(x, count))


def fan_into_a_stack(x, count):
    return tp.sum(tp.stack(terms(x, count)), axis=0)


def fan_of_selections(x, count):
    y = tp.abs(x)
    return tp.add_n([tp.where(term > 0, y / count, 0) for term in terms(x, count)])


def fan_of_reductions(x, count):
    return x * tp.add_n([tp.max(tp.sign(term)) for term in terms(x, count)]) / count


IDENTITIES = [
    *(chain, chain_of_views, chain_of_reductions, chain_of_selections, chain_of_branches),
    *(fan_into_add_n, fan_into_accumulate_n, fan_into_a_chain, fan_into_a_stack),
    *(fan_of_selections, fan_of_reductions),
]


def life_cycle(identity, count, path, size=5, aggregation="add_n"):
    """Build, differentiate, save, load and run the square of x."""
    with tp.Graph() as graph:
        x = tp.placeholder("float64", (size,), name="x")
        y = tp.identity(identity(x, count) ** 2, name="y")
        tp.identity(*tp.gradients(y, [x], aggregation=aggregation), name="slope")
    graph.save(path)
    results = tp.Session(tp.Graph.load(path)).run(["y", "slope"], {"x": START})
    np.testing.assert_allclose(results, [START**2, 2 * START], rtol=1e-11)


@pytest.mark.parametrize(("identity", "count"), [(chain, 2400), (fan_into_a_chain, 1100)])
def test_nothing_recurses_on_a_graph(identity, count, tmp_path):
    life_cycle(identity, count, tmp_path / "graph.tpg")


def calls_made(*arguments):
    with cProfile.Profile() as profile:
        life_cycle(*arguments)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.slow
@pytest.mark.parametrize("options", [(5, "add_n"), (None, "accumulate_n")])
@pytest.mark.parametrize("identity", IDENTITIES)
def test_the_work_is_linear_in_the_nodes(identity, options, tmp_path):
    path = tmp_path / "graph.tpg"
    life_cycle(identity, 200, path, *options)
    few, many = (calls_made(identity, count, path, *options) for count in (200, 2000))
    assert many < 12 * few


def test_the_gradient_of_many_terms_takes_linear_work():
    def calls(count):
        x = tp.placeholder("float64", (5,))
        y = tp.add_n([x] * count)
        with cProfile.Profile() as profile:
            tp.gradients(y, [x])
        return sum(entry.callcount for entry in profile.getstats())

    calls(2)
    assert calls(1000) < 12 * calls(100)


@pytest.mark.slow
@pytest.mark.parametrize(("identity", "count"), [(chain, 100_000), (fan_into_add_n, 10_000)])
def test_the_largest_graphs(identity, count, tmp_path):
    life_cycle(identity, count, tmp_path / "graph.tpg")


@pytest.mark.slow
@pytest.mark.parametrize("unknown_sizes", [False, True])
def test_a_tensor_of_over_two_billion_elements(unknown_sizes):
    rows, columns = 2**16 + 3, 2**15 + 1
    array = np.zeros((rows, columns), "uint8")
    places = np.array([5, 2**31 - 1, 2**31, 2**31 + 7, array.size - 1])
    array.flat[places] = [1, 2, 3, 4, 5]
    feeds = Feeds(unknown_sizes)
    x, i = feeds(array), feeds(places)
    flat, row, column = x.reshape(-1), i // columns, i % columns
    expected = {
        flat[i]: [1, 2, 3, 4, 5],
        x[row, column]: [1, 2, 3, 4, 5],
        x.T[column, row]: [1, 2, 3, 4, 5],
        flat[::-1][array.size - 1 - i]: [1, 2, 3, 4, 5],
        flat[2**31 : 2**31 + 8]: [3, 0, 0, 0, 0, 0, 0, 4],
        tp.sum(x): 15,
        tp.argmax(x): array.size - 1,
        tp.max(x, axis=1)[-1]: 5,
        tp.max(x, axis=0)[-1]: 5,
    }
    with tp.Session() as session:
        results = session.run(list(expected), feeds)
        assert [result.tolist() for result in results] == list(expected.values())
        written = session.run((flat + 1).at[i].add(10), feeds)
    assert written[places].tolist() == [12, 13, 14, 15, 16]
    written[places] = 1
    assert written.min() == written.max() == 1
