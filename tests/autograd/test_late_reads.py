"""A custom gradient that reads shared state is right, raises or warns. It is not silently wrong."""

import contextvars
import functools
import threading
import types
from collections import defaultdict, deque, namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
from support import Feeds, run

import tensorplay as tp
from tensorplay.autograd import places

E = np.e
# The slope of exp(x) + exp(2x) at 1.
RIGHT = E + 2 * E**2
Pair = namedtuple("Pair", "y other")
shared = None


@dataclass(slots=True)
class Slots:
    y: object = None
    other: object = None


def in_attribute(holder):
    return lambda y: setattr(holder, "y", y), lambda: holder.y


def in_item(holder, key):
    return lambda y: holder.__setitem__(key, y), lambda: holder[key]


def at_the_end(holder):
    return holder.append, lambda: holder[-1]


def in_a_set():
    holder = set()
    return lambda y: (holder.clear(), holder.add(y)), lambda: next(iter(holder))


def in_a_global_of_nested_code():
    return lambda y: globals().update(shared=y), lambda: next(shared for _ in range(1))


def behind_a_property():
    class Holder:
        __slots__ = ("__y",)

        def put(self, y):
            self.__y = y

        y = property(lambda self: self.__y)

    holder = Holder()
    return holder.put, lambda: holder.y


def in_a_new_object_at_the_end():
    tape = []
    return lambda y: tape.append(Pair(y, 0)), lambda: tape[-1].y


def beside_much_else():
    data, holder = [[[i]] for i in range(9000)], Slots(other=Slots())
    return lambda y: setattr(holder.other, "y", y), lambda: data and holder.other.y


def in_a_large_dict():
    table = {i: [i] for i in range(9000)}
    return lambda y: table.update(y=y), lambda: table["y"]


def by_a_computed_name():
    holder, name = Slots(), "other"
    return lambda y: setattr(holder, name, y), lambda: getattr(holder, name)


def in_a_context_variable():
    variable = contextvars.ContextVar("y")
    return variable.set, variable.get


# Each makes a function that stores a value, and one that reads it.
SEARCHED = {
    "slots": lambda: in_attribute(Slots()),
    "a class": lambda: in_attribute(type("Holder", (), {})),
    "a module": lambda: in_attribute(types.ModuleType("holder")),
    "a function": lambda: in_attribute(lambda: None),
    "a thread's own": lambda: in_attribute(threading.local()),
    "a list's end": lambda: at_the_end([]),
    "a long list's end": lambda: at_the_end([[i] for i in range(9000)]),
    "a deque": lambda: at_the_end(deque(maxlen=1)),
    "a new object at the end": in_a_new_object_at_the_end,
    "a global of nested code": in_a_global_of_nested_code,
    "a property": behind_a_property,
    "beside much else": beside_much_else,
    "a large dict": in_a_large_dict,
}
FOR_TENSORS = SEARCHED | {
    "a set": in_a_set,
    "among many numbers": lambda: in_item([0.0] * 9000, 5000),
    "a computed name": by_a_computed_name,
    "a computed key": lambda: in_item(defaultdict(list), (1, 2)),
}
EVERYWHERE = FOR_TENSORS | {
    "a context variable": in_a_context_variable,
    "deep in data": lambda: in_item([[i] for i in range(9000)], 5000),
    "an array of objects": lambda: in_item(np.empty(1, object), 0),
}


def exponential(put, get):
    @tp.custom_gradient
    def function(x):
        y = tp.exp(x)
        put(y)
        return y, lambda g: g * get()

    return function


def slope_at_one(function, device="reference"):
    feeds = Feeds()
    x = feeds(1.0)
    return run(tp.gradients(function(x), x)[0], feeds, device)


@pytest.mark.parametrize("store", EVERYWHERE)
def test_a_later_calls_tensor_is_refused(store):
    f = exponential(*EVERYWHERE[store]())
    assert slope_at_one(f) == pytest.approx(E)
    with pytest.raises(RuntimeError, match="assigned since.*local variable"):
        slope_at_one(lambda x: f(x) + f(2 * x))


@pytest.mark.parametrize("store", ["slots", "a context variable"])
@pytest.mark.parametrize("mode", ["reverse", "forward", "vmap", "checkpoint"])
def test_so_is_a_later_calls_argument(store, mode):
    put, get = EVERYWHERE[store]()
    f = tp.custom_gradient(lambda x: (put(x), (x * x, lambda g: 2 * g * get()))[1])

    def twice(x):
        first = f(x)
        return first + f(2 * x)

    x, wrap = tp.constant([1.0]), {"vmap": tp.vmap, "checkpoint": tp.checkpoint}.get(mode)
    y = wrap(twice)(x) if wrap else twice(x)
    with pytest.raises(RuntimeError, match="assigned since"):
        tp.jvp(y, x, [x]) if mode == "forward" else tp.gradients(y, x)


@pytest.mark.parametrize("store", FOR_TENSORS)
def test_so_is_an_older_tensor_that_took_the_place(store):
    put, get = FOR_TENSORS[store]()
    x, first, second = tp.constant(1.0), tp.constant(2.0), tp.constant(5.0)
    put(first)
    y = tp.custom_gradient(lambda a: (a * get(), lambda g: g * get()))(x)
    put(second)
    with pytest.raises(RuntimeError, match="which has been assigned since"):
        tp.gradients(y, x)


@pytest.mark.parametrize("reads_both", [False, True])
def test_even_if_it_could_be_reached_all_along(reads_both):
    x, first = tp.constant(1.0), tp.constant(2.0)
    state = Slots(first, tp.constant(5.0))
    factor = first if reads_both else 1
    y = tp.custom_gradient(lambda a: (a, lambda g: g * state.y * factor))(x)
    state.y = state.other
    with pytest.raises(RuntimeError, match="'state.y'"):
        tp.gradients(y, x)


def test_or_is_in_the_last_of_many_layers():
    x, layers = tp.constant(1.0), [Slots(tp.constant(1.0)) for _ in range(1500)]
    y = tp.custom_gradient(lambda a: (a, lambda g: g * layers[len(layers) - 1].y))(x)
    layers[-1].y = tp.constant(2.0)
    with pytest.raises(RuntimeError, match=r"'layers\[1499\].y'"):
        tp.gradients(y, x)


def test_a_mask_that_only_a_later_call_has():
    state = Slots()

    @tp.custom_gradient
    def f(x, masked):
        state.y = x > 2 if masked else None
        return x, lambda g: g if state.y is None else g * state.y

    with pytest.raises(RuntimeError, match="'state.y'"):
        slope_at_one(lambda x: f(x, False) + f(x, True))


def test_a_callable_object_and_a_function_class_are_searched_too():
    class Square(tp.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * x

        @staticmethod
        @tp.autograd.function.once_differentiable
        def backward(ctx, g):
            return g * Square.factor

    class Gradient:
        def __call__(self, g):
            return g * Square.factor

    x = tp.constant(1.0)
    for f in (Square.apply, tp.custom_gradient(lambda a: (a, Gradient()))):
        Square.factor = tp.constant(2.0)
        y = f(x)
        Square.factor = tp.constant(3.0)
        with pytest.raises(RuntimeError, match="Square.factor'"):
            tp.gradients(y, x)


@pytest.mark.parametrize("store", SEARCHED)
@pytest.mark.parametrize("values", [(2.0, 3.0), (np.ones(1), np.zeros(1))], ids=["float", "array"])
def test_a_changed_constant_warns(store, values):
    put, get = SEARCHED[store]()
    f, x = tp.custom_gradient(lambda a: (a * get(), lambda g: g * get())), tp.constant([1.0])
    put(values[0])
    y = f(x)
    put(values[1])
    with pytest.warns(UserWarning, match="which has changed since") as caught:
        tp.gradients(y, x)
    assert caught[0].filename == __file__


@pytest.mark.parametrize("size", [3, 10**5])
def test_so_does_an_array_that_is_filled_again(size):
    x, buffer = tp.constant(np.ones(size)), np.ones(size)
    y = tp.custom_gradient(lambda a: (a, functools.partial(lambda b, g: g * b, buffer)))(x)
    buffer[:] = 2
    with pytest.warns(UserWarning, match="has changed"):
        tp.gradients(y, x)


def test_so_does_a_tensor_of_which_only_the_size_is_read():
    state = Slots()

    @tp.custom_gradient
    def mean(x):
        state.y = x
        return tp.mean(x), lambda g: tp.full(x.shape, 1 / state.y.size) * g

    x = tp.constant(np.ones(4))
    with pytest.warns(UserWarning, match="'state.y'"):
        tp.gradients(mean(x) + mean(x[:2]), x)


def test_a_stack_that_the_gradients_pop_is_right(device):
    stack = []
    f = exponential(stack.append, lambda: stack.pop())
    assert slope_at_one(lambda x: f(x) + f(2 * x), device) == pytest.approx(RIGHT)


def test_so_is_a_queue_in_its_order():
    queue, x = deque(), tp.constant(1.0)
    f = exponential(queue.append, lambda: queue.popleft())
    slopes = [tp.gradients(y, x)[0] for y in (f(x), f(2 * x))]
    assert run(slopes) == pytest.approx([E, 2 * E**2])


def test_so_is_a_gradient_that_keeps_books_beside_its_own_tensor(device):
    state, tape, log, counts = Slots(other=0), [], [], {"backward": 0, "forward": 0}

    @tp.custom_gradient
    def f(x):
        state.y, position = tp.exp(x), len(tape)
        tape.append(state.y)
        log.append("forward")
        counts["forward"] += 1

        def gradient(g):
            state.other += 1
            counts["backward"] += 1
            log.append("backward")
            return tp.sum(g[None] * tape[position], axis=-1)

        return state.y, gradient

    assert slope_at_one(lambda x: f(x) + f(2 * x), device) == pytest.approx(RIGHT)


def test_so_is_one_that_assigns_a_name_before_it_reads_it():
    w, state = tp.constant(3.0), Slots(tp.constant(0.0))

    def gradient(g):
        state.y = w
        return g * state.y

    f = tp.custom_gradient(lambda a: (a, gradient))
    assert slope_at_one(lambda x: f(x) + f(2 * x)) == 9


def test_so_is_one_that_reads_every_calls_tensor():
    tape = []
    f = exponential(tape.append, lambda: tp.sum(tp.stack(tape), axis=-1))
    assert slope_at_one(lambda x: f(x) + f(2 * x)) == pytest.approx(3 * (E + E**2))


@pytest.mark.parametrize("store", ["slots", "a context variable"])
def test_so_is_one_whose_calls_store_the_same_value(store, device):
    put, get = EVERYWHERE[store]()
    w = tp.Variable(3.0)

    @tp.custom_gradient
    def f(x):
        put(tp.sqrt(w + 1))
        return x * get(), lambda g: g * get()

    assert slope_at_one(lambda x: f(x) + f(2 * x), device) == 6


def test_but_two_draws_are_not_the_same_value():
    state = Slots()

    @tp.custom_gradient
    def f(x):
        state.y = tp.random.uniform((), dtype="float64")
        return x * state.y, lambda g: g * state.y

    with pytest.raises(RuntimeError, match="assigned since"):
        slope_at_one(lambda x: f(x) + f(x))


def test_a_name_may_get_its_first_value_late():
    state = Slots()

    def halved(x):
        return x / 2

    def function(x):
        y = tp.custom_gradient(lambda a: (halved(a), lambda g: g * state.y * state.other))(x)
        state.y, state.other = halved(x), 6
        return y

    assert slope_at_one(function) == 3


def test_the_search_does_not_grow_with_the_data(monkeypatch):
    opened, real = [], places.container_type
    monkeypatch.setattr(places, "container_type", lambda x: opened.append(None) or real(x))

    def cost(size):
        rows, chain = [Slots([i], {"label": [i]}) for i in range(size)], None
        for _ in range(size):
            chain = Slots(other=chain)
        opened.clear()
        gradient = lambda g: g * rows[0].y[0] * bool(chain.other)  # noqa: E731
        tp.custom_gradient(lambda a: (a, gradient))(tp.constant(1.0))
        return len(opened)

    assert 0 < cost(50_000) <= cost(5000)


def test_the_search_runs_none_of_the_users_code():
    class Lazy(list):
        def fail(self, *_):
            pytest.fail("the search ran a user's code")

        __iter__ = __getitem__ = __len__ = __bool__ = __repr__ = fail
        y = property(fail)

    data = Lazy([tp.constant(1.0)])
    f = tp.custom_gradient(lambda a: (a, lambda g: g if g is not None else data[-1] + data.y))
    assert slope_at_one(f) == 1
