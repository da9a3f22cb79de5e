import collections
import os
import signal
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from support import Feeds, assert_same, run, unique

import tensorplay as tp


def test_fetches_nest_and_take_names(device):
    x = tp.placeholder("int32", (), name="x")
    tp.identity(x + 1, name="y")
    Point = collections.namedtuple("Point", "a b")
    fetches = {"list": ["y", (x,)], "point": Point("y", None), "group": tp.group(x, [x * 2])}
    result = run(fetches, {"x": 4}, device)
    assert result == {"list": [5, (4,)], "point": Point(5, None), "group": None}
    assert type(result["point"]) is Point
    assert run([], device=device) == []


def test_any_tensor_can_be_fed_and_cuts_off_its_inputs(device):
    x, v = tp.placeholder("float64", (None,)), tp.Variable(2.0)
    middle = tp.exp(x)
    assert run(middle * v, {middle: [1, 2], v: 10}, device).tolist() == [10, 20]


@pytest.mark.parametrize("size", [3, 100_000])
def test_results_belong_to_the_caller(size, device):
    x, v = tp.placeholder("float64", (size,)), tp.Variable(np.ones(size))
    y, fed = x * 2, np.ones(size)
    fetches = [x, y, y, x * 2, y.reshape(1, -1), v, tp.constant(np.ones(size)), v.assign(y / 2)]
    with tp.Session(device=device) as session:
        for _ in range(2):
            for result, value in zip(
                session.run(fetches, {x: fed}), [1, 2, 2, 2, 2, 1, 1, 1], strict=True
            ):
                assert (result == value).all()
                result[...] = -1
        kept = session.run(y, {x: fed})
        session.run(y, {x: 0 * fed})
    assert (fed == 1).all()
    assert (kept == 2).all()


@pytest.mark.parametrize("side", [4, 300])
def test_feeds_of_any_layout(side, device):
    x = tp.placeholder("float64", (side, side))
    values = np.random.default_rng(0).normal(size=(side, 2 * side))
    square = values[:, :side].copy()
    unaligned = np.zeros(square.nbytes + 1, "uint8")[1:].view("float64").reshape(square.shape)
    unaligned[...] = square
    feeds = [
        values[::-1, ::2],
        square.T,
        square.astype(">f8"),
        unaligned,
        np.broadcast_to(1.5, square.shape),
    ]
    with tp.Session(device=device) as session:
        for feed in feeds:
            assert_same(session.run(x + 1, {x: feed}), feed + 1.0, ulps=0)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("float32", 0.1),
        ("float32", 7),
        ("float32", np.inf),
        ("int32", 2.0),
        ("uint8", 255),
        ("float64", 10**30),
        ("bool", 1),
    ],
)
def test_a_feed_that_keeps_its_meaning_is_converted(dtype, value):
    x = tp.placeholder(dtype, ())
    assert_same(run(x, {x: value}), np.array(value, dtype), ulps=0)


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("int32", [1.7]),
        ("int32", [2**32 + 5]),
        ("int64", [2.0**63]),
        ("int64", [2**70]),
        ("int32", [np.nan]),
        ("uint8", [-1]),
        ("bool", [2]),
        ("float32", [1e300]),
        ("float64", [1j]),
        ("float64", np.ma.array([1.0], mask=[True])),
        ("float64", [[np.ma.array([1.0], mask=[True])]]),
        ("float64", pd.Series([None], dtype="Int64")),
        ("float64", ["1"]),
        ("float64", [None]),
        ("float64", [[1], [2, 3]]),
    ],
)
def test_a_feed_that_would_change_its_meaning_is_refused(dtype, value):
    x, v = tp.placeholder(dtype, (1,), name="x"), tp.Variable(np.zeros(1, dtype))
    session = tp.Session()
    for attempt in (
        lambda: session.run(x, {x: value}),
        lambda: session.assign({v: value}),
        lambda: v.assign(value),
    ):
        with pytest.raises(tp.TensorPlayError) as caught:
            attempt()
        assert isinstance(caught.value, ValueError)
        assert isinstance(caught.value, TypeError)


@pytest.mark.parametrize(
    ("dtype", "source", "good", "bad"),
    [
        ("float32", "float64", np.inf, 1e300),
        ("int32", "float64", -2.0, 1.7),
        ("int32", "float32", 2.0**30, 2.0**31),
        ("int32", "int64", -5, 2**32 + 5),
        ("uint64", "int64", 5, -1),
    ],
)
def test_an_assigned_tensor_is_converted_as_a_feed_is(dtype, source, good, bad, device):
    v, x = tp.Variable(np.zeros((), dtype)), tp.placeholder(source, ())
    update = v.assign(x)
    with tp.Session(device=device) as session:
        assert session.run(update, {x: good}) == good
        with pytest.raises(ValueError, match=f"cannot become {dtype}"):
            session.run(update, {x: bad})
        assert session.run(v) == good


def test_large_integers_keep_every_digit():
    for dtype, values in [("uint64", [2**63 + 1, 1]), ("int64", [2**53 + 1, 1.0])]:
        x = tp.placeholder(dtype, (2,))
        assert run(x, {x: values}).tolist() == run(tp.constant(values, dtype)).tolist() == values
    for start, one in [(np.uint64(2**60 + 1), 1), (2**60 + 1, 1.0)]:
        assert run(tp.Variable(start).assign_add(tp.constant(one))).item() == 2**60 + 2
    assert run(tp.arange(3)[: tp.constant(2**64 - 1, "uint64")]).tolist() == [0, 1, 2]


def test_missing_and_misshapen_feeds(device):
    x = tp.placeholder("float32", ("batch", 3), name="x")
    y = tp.placeholder("float32", ("batch",), name="y")
    z = tp.placeholder("float32", (None,), name="z")
    total, good = x.sum(1) + y + z, {x: np.ones((2, 3)), y: np.ones(2), z: np.ones(2)}
    with tp.Session(device=device) as session:
        for feeds, message in [
            ({x: good[x], z: good[z]}, "'y'.* not fed"),
            (
                {**good, x: np.ones((2, 4))},
                r"'x' needs a feed of shape \('batch', 3\), not \(2, 4\)",
            ),
            ({**good, y: 1.0}, "'y' needs a feed of shape"),
            ({**good, y: np.ones(1)}, "'batch' is 2 in the feed for 'x' but 1"),
            ({**good, z: np.ones(3)}, r"(?s)do not broadcast.*add.*test_session.py"),
            ({**good, "x": good[x]}, "fed twice"),
            ({**good, "w": 1}, "no tensor named 'w'"),
        ]:
            with pytest.raises(ValueError, match=message):
                session.run(total, feeds)
        assert session.run(total, good).tolist() == [5, 5]


def test_sizes_come_from_shapes_and_feeds(device):
    x, n = tp.placeholder("float64", (None,)), tp.placeholder("int32", ())
    half = tp.shape(x)[0] // 2
    fetches = [x[half:], tp.arange(half), tp.ones(n), x.sum() / tp.shape(x)[0], x[1 : n + 1]]
    with tp.Session(device=device) as session:
        for size, count in [(7, 3), (8, 3), (8, 5), (1, 0)]:
            a = np.arange(float(size))
            expected = [
                a[size // 2 :],
                np.arange(size // 2),
                np.ones(count),
                a.mean(),
                a[1 : count + 1],
            ]
            for pair in zip(session.run(fetches, {x: a, n: count}), expected, strict=True):
                assert_same(*pair)
        with pytest.raises(ValueError, match="negative"):
            session.run(fetches, {x: [1.0], n: -2})
        with pytest.raises(ValueError, match="cannot depend on a variable"):
            session.run(tp.zeros(tp.Variable(3)))


def test_each_session_has_its_own_variables(device):
    v = tp.Variable([1.0, 2.0], name="v")
    first, second = tp.Session(device=device), tp.Session(device=device)
    first.run(v.assign_sub([1, 1]))
    late = tp.Variable(5)
    assert (first.run(v).tolist(), second.run(v).tolist(), first.run(late)) == ([0, 1], [1, 2], 5)


def test_assignments_commit_together(device):
    start = np.arange(25.0).reshape(5, 5)
    a, b, c, d, e = variables = [tp.Variable(start + i) for i in range(5)]
    step = tp.group(a.assign(b), b.assign(a), c.assign(c.T + d), d.assign(d[::-1] @ c), e.assign(b))
    expected = [start + i for i in range(5)]
    with tp.Session(device=device) as session:
        for _ in range(2):
            session.run(step)
            a, b, c, d, e = expected
            expected = [b, a, c.T + d, d[::-1] @ c, b]
            assert np.array_equal(session.run(variables), expected)


def test_a_run_that_raises_changes_nothing(device):
    def fragile(x):
        if x > 0:
            raise ZeroDivisionError("on purpose")
        return x

    v, i = tp.Variable(np.zeros(3)), tp.placeholder("int64", ())
    update, host = v.assign_add(1), tp.registry.declare_op(unique("fragile"), compute=fragile)
    with tp.Session(device=device) as session:
        with pytest.raises(IndexError):
            session.run([update, update[i]], {i: 3})
        with pytest.raises(ZeroDivisionError, match="on purpose") as caught:
            session.run([update, host(update[0])])
        assert isinstance(caught.value, tp.TensorPlayError)
        with pytest.raises(ValueError, match="assigned twice"):
            session.run([update, v.assign([1, 2, 3])])
        with pytest.raises(ValueError, match="fed and assigned"):
            session.run(update, {v: [1, 2, 3]})
        assert session.run(v).tolist() == [0, 0, 0]
        assert session.run([update, update, update[i]], {i: 2})[2] == 1


def test_session_assign_is_all_or_nothing(graph, device):
    a, b = tp.Variable(np.zeros(2, "float32"), name="a"), tp.Variable(0)
    with tp.Session(device=device) as session:
        session.assign({"a": [1, 2], b: 3})
        for bad in ({a: [5, 6], b: [1]}, {a: [5, 6], b: 0.5}):
            with pytest.raises(ValueError, match="variable_1"):
                session.assign(bad)
        assert (session.run(a).tolist(), session.run(b), len(graph)) == ([1, 2], 3, 2)


def test_only_what_is_needed_runs(device):
    calls = []
    spy = tp.registry.declare_op(unique("spy"), compute=lambda x: (calls.append(1), x)[1])
    x, v = tp.placeholder("float64", (None,)), tp.Variable(1.0)
    watched = spy(x * v.assign_add(1))
    with tp.Session(device=device) as session:
        assert session.run(tp.ones_like(watched), {x: [5, 6]}).tolist() == [1, 1]
        plan = session.plan(watched, {x: [5, 6]})
        assert (calls, session.run(v)) == ([], 1)
        assert watched.node in plan.host_nodes
        session.run(tp.group(watched), {x: [5, 6]})
        assert (calls, session.run(v)) == ([1], 2)


def test_compile(device):
    x, y = tp.placeholder("float32", (None,), name="x"), tp.placeholder("float32", ())
    with tp.Session(device=device) as session:
        function = session.compile({"product": x * y}, ["x", y])
        assert function([1, 2], 3)["product"].tolist() == [3, 6]
        assert function(np.ones(5), 2)["product"].tolist() == [2] * 5
        with pytest.raises(TypeError, match="an array for each of"):
            function([1, 2])
    with pytest.raises(RuntimeError, match="closed"):
        function([1, 2], 3)


def test_plan_predicts_the_run(device):
    x, w = tp.placeholder("float32", (200, 300)), tp.Variable(np.ones((300, 50), "float32"))
    y = tp.tanh(x @ w)
    with tp.Session(device=device) as session:
        plan = session.plan(y)
        assert (plan.flops, session.peak_bytes) == (2 * 200 * 300 * 50 + 200 * 50, 0)
        assert len(plan.kernels) == (device != "reference")
        session.run(y, {x: np.ones((200, 300))})
        assert session.peak_bytes == plan.peak_bytes >= 4 * (200 * 300 + 300 * 50 + 200 * 50)


def test_memory_that_is_not_there(device):
    v = tp.Variable(1.0)
    with tp.Session(device=device, memory_limit=2**20) as session:
        with pytest.raises(MemoryError, match="limit"):
            session.run([tp.arange(2**18) * v, v.assign(2.0)])
        assert session.run(tp.arange(2**10) * v)[-1] == 1023
        assert session.peak_bytes <= 2**20
    with pytest.raises(MemoryError):
        run(tp.arange(2**46) * v, device=device)


@pytest.mark.parametrize(
    ("options", "kind"),
    [
        ({"device": "cuda"}, ValueError),
        ({"device": "opencl:99"}, ValueError),
        ({"device": "opencl:-1"}, ValueError),
        ({"device": None}, ValueError),
        ({"threads": 0}, ValueError),
        ({"threads": 1.5}, TypeError),
        ({"memory_limit": -1}, ValueError),
        ({"seed": "x"}, TypeError),
        ({"graph": "cpu"}, TypeError),
    ],
)
def test_bad_options(options, kind):
    with pytest.raises(kind) as caught:
        tp.Session(**options)
    assert isinstance(caught.value, tp.TensorPlayError)


def test_a_closed_session(device):
    v = tp.Variable(1.0)
    session = tp.Session(device=device)
    session.run(v)
    session.close()
    session.close()
    for use in (session.run, session.plan, session.compile, lambda v: session.assign({v: 2})):
        with pytest.raises(RuntimeError, match="closed"):
            use(v)


def test_thread_counts_give_the_same_bits():
    rng, feeds = np.random.default_rng(0), Feeds(unknown_sizes=True)
    x, w = (
        feeds(rng.normal(size=(700, 300)), "float32"),
        feeds(rng.normal(size=(300, 200)), "float32"),
    )
    loss = tp.mean(tp.tanh(x @ w) ** 2)
    fetches = [loss, *tp.gradients(loss, [x, w])]
    alone, *others = (run(fetches, feeds, threads=count) for count in (1, 2, 5))
    for shared in others:
        assert all(map(np.array_equal, alone, shared))


COUNT_WORKERS = """
import os, sys, threading, numpy as np, tensorplay as tp
processors, threads = eval(sys.argv[1])
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:processors])
tp.Session(threads=threads).run(tp.sum(tp.sin(tp.Variable(np.ones(10**6)))))
print(threading.active_count())
"""


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="the system has no affinities")
@pytest.mark.parametrize(("processors", "threads"), [(1, None), (2, None), (2, 1), (1, 3)])
def test_threads_follow_the_argument_or_else_the_affinity(processors, threads):
    command = [sys.executable, "-c", COUNT_WORKERS, repr((processors, threads))]
    count = int(subprocess.run(command, check=True, capture_output=True).stdout)
    assert count == (threads or min(processors, len(os.sched_getaffinity(0))))


def test_threads_lose_no_update(device):
    v = tp.Variable(np.zeros(200_000))
    step = tp.group(v.assign_add(1))
    sessions = [tp.Session(device=device), tp.Session(device=device)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda i: sessions[i % 2].run(step), range(200)))
    assert all((session.run(v) == 100).all() for session in sessions)


def test_an_op_cannot_re_enter_its_session(device):
    session, x = tp.Session(device=device), tp.constant(1.0)
    nested = tp.registry.declare_op(unique("nested"), compute=lambda _: session.run(x))
    with pytest.raises(RuntimeError, match="middle of a run"):
        session.run(nested(x))
    assert session.run(x) == 1


@pytest.mark.usefixtures("interruptible")
def test_ctrl_c_stops_a_long_loop_and_changes_nothing(device):
    v, trips = tp.Variable(1.0), tp.placeholder("int64", ())
    last, _ = tp.scan(lambda carry, _: (tp.cos(carry), None), v, length=trips)
    update = v.assign(last)
    with tp.Session(device=device) as session:
        before = session.run(update, {trips: 2})
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            session.run(update, {trips: 2**47})
        assert session.run(v) == before
        assert_same(session.run(update, {trips: 2}), np.cos(np.cos(before)))


def test_after_a_fork_the_cpu_works_and_opencl_says_why_not(opencl):
    total = tp.sum(tp.sin(tp.arange(1e6)))
    sessions = tp.Session(threads=2), tp.Session(device=opencl)
    expected = sessions[0].run(total)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        child = os.fork()
    if child == 0:
        status = 1
        try:
            assert sessions[0].run(total) == run(total, threads=2) == expected
            with pytest.raises(RuntimeError, match="fork"):
                sessions[1].run(total)
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_a_compiled_call_after_one_like_it_checks_as_much(device):
    x, v = tp.placeholder("float64", (None,)), tp.Variable(0.0)
    with tp.Session(device=device) as session:
        call = session.compile([tp.group(v.assign_add(1)), tp.log(x)], [x])
        for value in (np.ones(3), np.ones(3), np.ones(3, "int32"), [1, 1], np.ones(6)[::2]):
            nothing, logarithm = call(value)
            assert nothing is None
            assert_same(logarithm, np.zeros(len(value)))
        with pytest.raises(tp.TensorPlayError):
            call(np.ma.masked_equal(np.ones(3), 1))
        with pytest.raises(TypeError, match="an array for each"):
            call()
        with tp.autograd.detect_anomaly(), pytest.raises(tp.AnomalyError):
            call(-np.ones(3))
        assert session.run(tp.sum(tp.cumulative_sum(tp.ones(10**5) * v))) > 0  # New arenas.
        assert_same(call(np.ones(3))[1], np.zeros(3))
        assert session.run(v) == 6
    with pytest.raises(RuntimeError, match="closed"):
        call(np.ones(3))
