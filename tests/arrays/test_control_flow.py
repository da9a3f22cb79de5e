"""`cond` and `while_loop`, alone and nested with `scan`."""

import signal
import threading

import numpy as np
import pytest
from support import Feeds, assert_same, check_derivatives, evaluate, gradient_of, unique

import tensorplay as tp
from tensorplay.backends.cpu import device as cpu


def power(x, n):
    return tp.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * x), (0, 1.0))[1]


def test_a_cube_by_a_loop_to_third_order(device):
    def derivatives(x):
        return [gradient_of(lambda x: power(x, 3), order)(x) for order in range(4)]

    assert evaluate(derivatives, 2.0, device=device) == [8, 12, 12, 6]


def test_one_graph_serves_any_number_of_trips(graph, device):
    x, n = tp.placeholder("float64", (None,)), tp.placeholder("int64", ())
    y = tp.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, c[1] * x), (0, tp.ones_like(x)))[1]
    v = tp.Variable(0)
    fetches = [y, tp.gradients(y, x)[0], v.assign_add(1)]
    with tp.Session(device=device) as session:
        for runs, trips in enumerate([0, 1, 8, 9, 300, 2], start=1):
            base = np.array([1.001, 0.999])
            value, slope, count = session.run(fetches, {x: base, n: trips})
            assert_same(value, base**trips, ulps=512)
            assert_same(slope, trips * base ** (trips - 1), ulps=512)
            assert count == runs  # Rerunning a longer loop commits nothing twice.


def test_a_loop_that_ends_on_its_values(device):
    def root(a):
        return tp.while_loop(lambda x: tp.abs(x * x - a) > 1e-14, lambda x: (x + a / x) / 2, a)

    value, slope = evaluate(lambda a: [root(a), gradient_of(root)(a)], 2.0, device=device)
    assert_same(value, np.sqrt(2))
    assert_same(slope, 0.5 / np.sqrt(2))


def test_storage_that_does_not_fit_is_refused_and_the_session_goes_on():
    x, n = tp.placeholder("float64", (1000,)), tp.placeholder("int64", ())
    y = tp.while_loop(lambda c: c[0] < n, lambda c: (c[0] + 1, tp.sin(c[1])), (0, x))[1]
    (slope,), session = tp.gradients(y, x), tp.Session(memory_limit=2**20)
    assert not session.run(y, {x: np.zeros(1000), n: 5000}).any()
    with pytest.raises(MemoryError):
        session.run(slope, {x: np.zeros(1000), n: 5000})
    assert session.run(slope, {x: np.zeros(1000), n: 50}).all()


def test_cond_chooses_among_nested_results(device):
    p, x = tp.placeholder("bool", ()), tp.placeholder("float32", (None,))
    result = tp.cond(p, lambda a: {"y": a * 2, "n": 1}, lambda a: {"n": a.sum(), "y": a}, x)
    with tp.Session(device=device) as session:
        for chosen, y, n in [(True, [2, 4], 1), (False, [1, 2], 3), (True, [2, 4], 1)]:
            computed = session.run(result, {p: chosen, x: [1, 2]})
            assert (computed["y"].tolist(), computed["n"], computed["n"].dtype) == (y, n, "float32")


def test_an_untaken_branch_does_not_run(device):
    calls, name = [], unique("spy")
    spy = tp.registry.declare_op(name, compute=lambda x: (calls.append(1), x)[1])
    tp.registry.register_gradient(name)(lambda node, g: [spy(g)])
    x, i = tp.placeholder("float64", (2,)), tp.placeholder("int64", ())
    y = tp.cond(i < 2, lambda: tp.sqrt(spy(x)[i]), lambda: 3 * x[0])
    with tp.Session(device=device) as session:
        value, slope = session.run([y, *tp.gradients(y, x)], {x: [-1, -1], i: 7})
        assert (value, slope.tolist(), calls) == (-3, [3, 0], [])
        assert session.run(y, {x: [0, 4], i: 1}) == 2
        assert calls == [1]


def test_a_tensor_that_no_branch_uses_differentiably_has_no_gradient():
    x, other = tp.constant(1.0), tp.constant(2.0)
    y, _ = tp.cond(x > 0, lambda: (x * tp.floor(other), other), lambda: (1.0, other))
    assert tp.gradients(y, [x, other])[1] is None


def nested(x, w):
    def trip(carry, row):
        def shrink(state):
            count, value = state
            value = tp.cond(count % 2 == 0, lambda: tp.sin(value) * w, lambda: value * row / 2)
            return count + 1, value

        limit = tp.where(row.sum() > 0, 3, 10)
        _, value = tp.while_loop(lambda state: state[0] < limit, shrink, (0, carry + row))
        return value, tp.cond(
            row[0] > 0, lambda: tp.scan(lambda c, e: (c * e, None), 1.0, value)[0], lambda: w[0]
        )

    return list(tp.scan(trip, w, x))


@pytest.mark.parametrize(("device_name", "order"), [("reference", 2), ("cpu", 3), ("opencl", 1)])
def test_nested_control_flow_to_higher_orders(device_name, order, request):
    device = request.getfixturevalue("opencl") if device_name == "opencl" else device_name
    feeds = Feeds(unknown_sizes=True)
    x, w = feeds([[0.9, 1.2], [-1.5, 1.1], [0.7, -1.9]]), feeds([1.3, 0.8])
    check_derivatives([(nested(x, w), [x, w])], feeds, device, np.random.default_rng(0), order)


def test_on_the_cpu_a_loop_is_one_native_call(monkeypatch):
    calls, native = [], cpu.runtime()
    counted = native._replace(run=lambda *arguments: (calls.append(1), native.run(*arguments))[1])
    monkeypatch.setattr(cpu, "runtime", lambda: counted)
    assert_same(evaluate(lambda x: power(x, 10_000), 1.0001), 1.0001**10_000, ulps=4096)
    assert calls == [1]


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_stops_an_endless_loop(device):
    v, x = tp.Variable(0.0), tp.placeholder("float64", ())
    update = v.assign(tp.while_loop(lambda c: c > 0, tp.cos, x))
    with tp.Session(device=device) as session:
        session.run(update, {x: -1})
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            session.run(update, {x: 1})
        assert session.run(v) == -1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda x: tp.cond(x, lambda: 1, lambda: 2), "must be a scalar"),
        (lambda x: tp.cond(True, lambda: x, lambda: x[:1]), "make them alike"),
        (lambda x: tp.cond(True, lambda: x, lambda: x > 0), "make them alike"),
        (lambda x: tp.cond(True, lambda: x, lambda: (x, x)), "nested alike"),
        (lambda x: tp.cond(True, x, x), "must be a function"),
        (
            lambda x: tp.cond(True, lambda: tp.Variable(1).assign(2), lambda: 1),
            "inside control flow",
        ),
        (lambda x: tp.while_loop(lambda c: c > 0, lambda c: c, x), "must be a scalar"),
        (lambda x: tp.while_loop(tp.any, lambda c: c[:1], x), "leaves it with shape"),
        (lambda x: tp.while_loop(tp.any, lambda c: (c, c), x), "nested as `init` is"),
    ],
)
def test_bad_control_flow(build, message, graph):
    x = tp.placeholder("float64", (2,))
    with pytest.raises(tp.TensorPlayError, match=message):
        build(x)
    assert len(graph) == 1
