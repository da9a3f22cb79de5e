"""The typed views of loops and branches."""

import dataclasses

import numpy as np
import pytest

import tensorplay as tp
from tensorplay.registry.validation import validate_node
from tensorplay.registry.views import Cond, Scan, WhileLoop


def a_scan():
    start, weight = tp.constant(1.0), tp.constant(2.0)
    xs = tp.placeholder("float64", (None,))
    last, ys = tp.scan(lambda c, x: (c * weight + x, -c), start, xs, reverse=True)
    return Scan(last.node), start, weight, xs, last, ys


def a_while_loop():
    return WhileLoop(tp.while_loop(lambda x: x < 10, lambda x: 2 * x, tp.constant(1.0)).node)


def test_the_parts_of_a_scan():
    scan, start, weight, xs, last, ys = a_scan()
    (_, carry), (sequence,), (stack,) = scan.carries, scan.sequences, scan.own_stacks
    assert carry.initial is start and carry.output is last and stack.output is ys
    assert sequence.source is xs and scan.captures[0] is weight
    assert scan.reverse and scan.bound is None
    fetches = [scan.length, scan.history[1].output, last]
    length, history, value = tp.Session(device="reference").run(fetches, {xs: [30.0, 20.0, 10.0]})
    assert (length, history.tolist(), value) == (3, [44, 12, 1], 118)


def test_the_parts_of_a_while_loop():
    loop = a_while_loop()
    fetches = [loop.counter.output, loop.condition.initial, loop.condition.output]
    assert tp.Session(device="reference").run(fetches) == [4, True, False]
    assert loop.sequences == loop.stacks == []


def test_a_tensor_that_is_passed_twice_is_two_inputs_of_the_body():
    x = tp.constant(np.ones(2))
    (first, second), _ = tp.scan(lambda c, _: ((c[0] * x, c[1]), None), (x, x), length=2)
    scan = Scan(first.node)
    positions = list(range(len(scan.node.inputs)))
    keyed = scan.by_body_input(positions)
    assert sum(scan.node.inputs[i] is x for i in keyed.values()) == 3
    assert scan.by_node_input(keyed) == positions
    assert tp.Session(device="reference").run(tp.gradients(first + second, [x]))[0].tolist() == [
        4,
        4,
    ]


def test_a_predicate_is_not_an_input_of_a_branch():
    predicate, x = tp.constant(True), tp.constant(1.0)
    cond = Cond(tp.cond(predicate, tp.sin, tp.cos, x).node)
    assert cond.predicate is predicate and cond.by_node_input({x: "x"}) == [None, "x"]
    assert [cond.branch(value).results[0].node.op for value in (True, False)] == ["sin", "cos"]


@pytest.mark.parametrize("loop", [lambda: a_scan()[0], a_while_loop])
@pytest.mark.parametrize("change", [-2, -1, 1, 5])
def test_a_loop_with_a_false_number_of_carries_is_refused(loop, change):
    node = loop().node
    validate_node(node)
    attrs = {**node.attrs, "carries": node.attrs["carries"] + change}
    with pytest.raises(tp.TensorPlayError):
        validate_node(dataclasses.replace(node, attrs=attrs))
