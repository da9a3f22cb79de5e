"""Threads, Ctrl-C, fork and a full disk, each at the worst moment."""

import errno
import itertools
import os
import resource
import signal
import sys
import threading
import traceback
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from functools import partial

import numpy as np
import pytest
from support import unique

import tensorplay as tp
from tensorplay.backends.cpu import jit


@pytest.fixture
def eager_switching():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


@pytest.mark.usefixtures("eager_switching")
def test_eight_threads_get_their_own_answers_and_lose_no_update(graph, device):
    x = tp.placeholder("float64", (None,))
    count, total = tp.Variable(0), tp.Variable(np.zeros(20_000))
    step = [x * 2, count.assign_add(1), tp.group(total.assign_add(tp.sum(x)))]
    session = tp.Session(device=device)
    compiled = session.compile(step, [x])

    def work(number):
        own, tickets = x + number, []
        for trip in range(25):
            # New sizes, some large enough to be read in place, keep replacing the session's memory.
            array = np.full(2 + (number * 25 + trip) % 40 * 200, float(number))
            doubled, ticket, _ = compiled(array) if trip % 2 else session.run(step, {x: array})
            shifted = session.run(own, {x: array})
            assert doubled.tolist() == shifted.tolist() == (2 * array).tolist()
            assert np.ptp(session.run(total)) == 0
            tickets.append((int(ticket), array.sum()))
        return tickets

    with ThreadPoolExecutor(8) as pool:
        tickets, sums = zip(*itertools.chain(*pool.map(work, range(8))), strict=True)
    assert sorted(tickets) == list(range(1, 201))
    assert session.run(total)[0] == sum(sums)
    assert len({node.name for node in graph.nodes}) == len(graph)


@pytest.mark.usefixtures("interruptible")
@pytest.mark.parametrize("differentiated", [False, True])
def test_ctrl_c_stops_an_endless_while_loop(differentiated, device):
    v, other, limit = tp.Variable(0.5), tp.Variable(0), tp.placeholder("float64", ())
    _, last = tp.while_loop(lambda s: s[0] < limit, lambda s: (s[0] + 1, tp.cos(s[1])), (0.0, v))
    step = tp.group(v.assign(tp.gradients(last, [v])[0] if differentiated else last))
    step = [step, other.assign_add(1)]
    with tp.Session(device=device) as session:
        session.run(step, {limit: 1})
        before = session.run([v, other])
        threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            session.run(step, {limit: np.inf})
        assert session.run([v, other]) == before
        session.run(step, {limit: 1})
        expected = -np.sin(before[0]) if differentiated else np.cos(before[0])
        assert session.run([v, other]) == [pytest.approx(expected), 2]


def is_interrupted(action, moment):
    """Call `action`, with Ctrl-C as its `moment`th function starts or returns from C."""
    moments = itertools.count()

    def hook(frame, event, _):
        if event in ("call", "c_return") and next(moments) == moment:
            signal.raise_signal(signal.SIGINT)

    try:
        sys.setprofile(hook)
        action()
    except KeyboardInterrupt:
        pass
    finally:
        sys.setprofile(None)
    return next(moments) > moment


# Python drops a Ctrl-C that comes inside a finaliser.
some_are_dropped = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")


@some_are_dropped
@pytest.mark.parametrize("stride", [397, pytest.param(13, marks=pytest.mark.slow)])
def test_ctrl_c_at_any_moment_of_a_first_run(stride, device, interruptible):
    a, b = tp.Variable(np.zeros(3)), tp.Variable(np.zeros((2, 2)))
    step, both = tp.group(a.assign_add(1), b.assign(b.T + 1)), tp.concat([a, b.ravel()])
    for moment in itertools.count(0, stride):
        with tp.Session(device=device) as session:
            was_interrupted = is_interrupted(partial(session.run, step), moment)
            session.run(step)
            assert set(session.run(both)) in ({1}, {2})
        if not was_interrupted:
            break
    assert moment > 1000


@some_are_dropped
@pytest.mark.parametrize("how", ["run", "split", "assign"])
def test_ctrl_c_at_any_moment_leaves_variables_all_old_or_all_new(how, device, interruptible):
    with tp.device("cpu") if how == "split" else nullcontext():
        a = tp.Variable(np.zeros(3))
    b = tp.Variable(np.zeros((2, 2)))
    step, both = tp.group(a.assign_add(1), b.assign(b.T + 1)), tp.concat([a, b.ravel()])
    session = tp.Session(device=device)
    session.run(step)
    for moment in itertools.count(0, 7 if device == "reference" else 1):
        (old,) = set(session.run(both))
        new = {x: np.full(x.shape, old + 1) for x in (a, b)}
        action = partial(session.assign, new) if how == "assign" else partial(session.run, step)
        was_interrupted = is_interrupted(action, moment)
        assert set(session.run(both)) in ({old}, {old + 1})
        if not was_interrupted:
            break
    assert moment > 20


def in_a_child(action):
    """Fail unless `action` returns in a forked process."""
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child = os.fork()
    if child == 0:
        try:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            signal.alarm(60)  # A deadlock fails the test, and does not hang it.
            action()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


@contextmanager
def another_thread_inside(start):
    """Call `start(pause)` in a thread, and keep that inside `pause` for the block, or a moment."""
    has_paused, may_go_on, parent = threading.Event(), threading.Event(), os.getpid()

    def pause(value=None, patience=60):
        if os.getpid() == parent:
            has_paused.set()
            may_go_on.wait(patience)
        return value

    with ThreadPoolExecutor(1) as pool:
        done = pool.submit(start, pause)
        assert has_paused.wait(60)
        try:
            yield
        finally:
            may_go_on.set()
        done.result()


def compile_and_run_something_new():
    number = float(os.getpid())
    assert tp.Session(threads=2).run(tp.sum(tp.Variable(np.ones(10**6)) * number)) == 1e6 * number


def test_a_fork_while_another_thread_compiles(monkeypatch):
    y, real = tp.Variable(1.0) * float(np.random.default_rng().integers(2**40)), jit._object_code

    def start(pause):
        monkeypatch.setattr(jit, "_object_code", lambda source: real(pause(source, patience=0.3)))
        tp.Session(y.graph).run(y)

    with another_thread_inside(start):
        in_a_child(compile_and_run_something_new)


def test_a_fork_while_another_thread_builds():
    x = tp.constant(1.0)
    with another_thread_inside(lambda pause: tp.checkpoint(pause)(x)):
        in_a_child(compile_and_run_something_new)


def test_a_fork_while_another_thread_runs():
    x, session = tp.constant(1.0), tp.Session()

    def start(pause):
        session.run(tp.registry.declare_op(unique("pause"), compute=pause)(x))

    def child():
        with pytest.raises(RuntimeError, match="fork"):
            session.run(x)
        compile_and_run_something_new()

    with another_thread_inside(start):
        in_a_child(child)
    assert session.run(x) == 1


def test_a_full_disk_loses_nothing(graph, tmp_path, monkeypatch):
    v, session = tp.Variable(np.zeros(1000), name="v"), tp.Session()
    savers = {tmp_path / "graph.tpg": graph.save, tmp_path / "v.safetensors": session.save}
    for path, save in savers.items():
        save(path)
    before = {path: path.read_bytes() for path in savers}
    monkeypatch.setenv("TENSORPLAY_CACHE", str(tmp_path / "cache"))

    def with_room_for_half_a_file():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))  # Less than the smallest plan.
        session.run(v.assign_add(1))
        compile_and_run_something_new()
        for path, save in savers.items():
            with pytest.raises(OSError, match=f"cannot write .*{path.name}") as caught:
                save(path)
            assert caught.value.errno == errno.EFBIG
        assert session.run(v).min() == 1

    in_a_child(with_room_for_half_a_file)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before
    assert any((tmp_path / "cache").iterdir())
