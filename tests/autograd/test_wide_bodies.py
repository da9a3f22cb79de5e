"""Bodies with many captures or carries. benchmarks/scale.py times them."""

import cProfile
import functools

import numpy as np
import pytest

import tensorplay as tp
from tensorplay.registry import ops

START = np.linspace(0.1, 0.9, 3)
TRIPS = 3


def many_captures(values, weights):
    return [functools.reduce(lambda x, w: tp.sin(x * w), weights, values[0])]


def many_carries(values, weights):
    """Each carry passes to the next, so a fixed point takes as many rounds as there are carries."""
    return [tp.sin(x * w) for x, w in zip([values[-1], *values], weights, strict=False)]


def scan(step, values):
    return tp.scan(lambda values, _: (step(values), None), values, length=TRIPS)[0]


def while_loop(step, values):
    return tp.while_loop(lambda s: s[0] < TRIPS, lambda s: (s[0] + 1, step(s[1])), (0, values))[1]


def cond(step, values):
    return tp.cond(tp.Variable(1.0) > 0, step, list, values)


def checkpoint(step, values):
    return tp.checkpoint(step)(values)


def cond_in_scan(step, values):
    return scan(functools.partial(cond, step), values)


BODIES = {scan: TRIPS, while_loop: TRIPS, cond: 1, checkpoint: 1, cond_in_scan: TRIPS}


def reverse(function, x, weights):
    return tp.gradients(function(x), [x, *weights])


def forward(function, x, weights):
    return tp.jvp(function(x), [x, *weights], [x, *weights])


def vmap(function, x, weights):
    return [tp.vmap(function)(tp.stack([x, 2 * x]))]


def transformed(transform, body, step, count):
    x, *weights = (tp.Variable(START + i / count) for i in range(count + 1))

    def function(x):
        values = [x, *weights[1:]] if step is many_carries else [x]
        return tp.add_n(body(lambda values: step(values, weights), values))

    return transform(function, x, weights)


def work(function, *arguments):
    """The calls that `function` makes, and the edges that it adds to the graph."""
    with tp.Graph() as graph, cProfile.Profile() as profile:
        function(*arguments)
    calls = sum(entry.callcount for entry in profile.getstats())
    return np.array([calls, sum(len(node.inputs) for node in graph.nodes)])


@pytest.mark.sweep(8)
@pytest.mark.parametrize("step", [many_captures, many_carries])
@pytest.mark.parametrize("transform", [reverse, forward, vmap])
@pytest.mark.parametrize("body", BODIES)
def test_building_takes_linear_work(body, transform, step):
    work(transformed, transform, body, step, 2)
    few, many = (work(transformed, transform, body, step, count) for count in (10, 60))
    assert (many < 6.5 * few).all()


@pytest.mark.parametrize("step", [many_captures, many_carries])
@pytest.mark.parametrize("transform", [reverse, forward, vmap])
@pytest.mark.parametrize("body", BODIES)
def test_the_results_are_those_of_the_unrolled_steps(body, transform, step):
    def unrolled(step, values):
        return functools.reduce(lambda values, _: step(values), range(BODIES[body]), values)

    found, expected = (transformed(transform, each, step, 10) for each in (body, unrolled))
    np.testing.assert_allclose(*tp.Session(device="reference").run([found, expected]), rtol=1e-12)


def test_a_carry_that_only_waits_for_a_batched_one_stays_shared():
    def function(x):
        def step(values):
            batched, shared = values
            return [batched + 1, ops.barrier(shared + 1, batched)]

        return scan(step, [x, tp.constant(0.0)])[1]

    shared = tp.vmap(function, out_axes=None)(tp.constant(START))
    assert tp.Session(device="reference").run(shared) == TRIPS
