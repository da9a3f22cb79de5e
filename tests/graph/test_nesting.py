"""Dataclasses as nests, and the places where they stay whole."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pytest
from support import run

import tensorplay as tp
from tensorplay.graph.nesting import flatten, mapped
from tensorplay.graph.scope import Scope, current_scope


@dataclass(frozen=True, slots=True)
class Pair:
    a: object
    b: object


@dataclass
class Checked:
    x: float
    unset: float = field(init=False)

    def __post_init__(self):
        assert self.x > 0
        self.double = 2 * self.x

    @cached_property
    def square(self):
        return self.x**2


@dataclass
class Linked:
    factor: float
    parent: object = None


def values(fetches):
    return run(fetches, device="reference")


def test_a_dataclass_is_rebuilt_from_its_attributes_without_init():
    original = Checked(3.0)
    assert original.square == 9
    assert vars(mapped(lambda x: -x, original)) == {"x": -3, "double": -6}


def test_modules_arrays_and_classes_are_leaves():
    @dataclass
    class Net(tp.nn.Module):
        width: int

    @dataclass
    class Vector:
        items: list

        def __array__(self, dtype=None, copy=None):
            return np.array(self.items)

    for leaf in (Net(3), Vector([1.0]), Pair, tp.constant(1.0).node):
        assert flatten(leaf)[1] is ...


def test_they_nest_in_control_flow_fetches_and_jacobians():
    def swap(p):
        return Pair(p.b, p.a + p.b)

    x = tp.constant(1.0)
    start = Pair(x, 2 * x)
    last, rows = tp.scan(lambda p, row: (swap(p), Pair(p.a, row.a)), start, Pair(np.ones(1), None))
    assert values((last, rows)) == (Pair(2, 3), Pair(1, 1))
    assert values(tp.while_loop(lambda p: p.b < 8, swap, start)) == Pair(5, 8)
    assert values(tp.cond(x > 0, swap, lambda p: p, start)) == Pair(2, 3)
    assert values(tp.jacobian(last, x)) == Pair(2, 3)
    assert values(tp.checkpoint(swap)(start)) == Pair(2, 3)
    for other in (lambda p: {"a": p.a, "b": p.b}, lambda p: (p.a, p.b)):
        with pytest.raises(TypeError, match="nested as `init`"):
            tp.while_loop(lambda p: p.b < 8, other, start)


def test_a_carry_tells_its_graph(graph):
    start = Pair(tp.constant(1.0), 2.0)
    token = current_scope.set(Scope())
    try:
        assert tp.fori_loop(0, 2, lambda _, p: p, start).a.graph is graph
    finally:
        current_scope.reset(token)


def test_vmap_maps_over_them():
    rows = Pair(np.arange(2.0), np.array([3.0, 4.0]))
    assert values(tp.vmap(lambda p: Pair(p.a * p.b, None))(rows)).a.tolist() == [0, 4]
    partly = tp.vmap(lambda p: p.a * p.b.sum(), (Pair(0, None),))
    assert values(partly(rows)).tolist() == [0, 7]


def test_where_any_object_may_be_passed_they_stay_whole():
    settings = Linked(3.0)
    settings.parent = settings

    def scaled(x, given):
        assert given is settings
        return x * given.factor

    custom = tp.custom_gradient(lambda x, given: (scaled(x, given), lambda g: 5 * g))
    x = tp.constant([1.0])
    results = [tp.vmap(scaled, (0, None))(x, settings), tp.checkpoint(scaled)(x, settings)]
    assert values([*results, *tp.gradients(custom(x, settings), x)]) == [3, 3, 5]
    assert tp.autograd.gradcheck(scaled, (np.ones(1), settings))
