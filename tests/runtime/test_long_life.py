"""A process that goes on for long keeps its size."""

import ctypes
import gc
import itertools
import os
import subprocess
import sys
import warnings
import weakref
from pathlib import Path

import numpy as np
import pytest
from support import here

import tensorplay as tp
from tensorplay.backends.cpu.jit import compile_functions
from tensorplay.compiler.codegen.schedules import kernels_for


def model(number=1.0):
    x = tp.placeholder("float32", (None, 4))
    w = tp.Variable(np.ones((4, 3), "float32"))
    loss = tp.sum(tp.tanh(x @ w) * tp.random.uniform((3,))) * number
    return x, [loss, tp.optim.SGD(0.01).minimize(loss)]


def runs(device):
    with tp.Graph() as graph:
        x, step = model()
    session, rows = tp.Session(graph, device), np.ones((5, 4), "float32")
    return lambda _: session.run(step, {x: rows})


def failing_runs(device):
    with tp.Graph() as graph:
        i = tp.placeholder("int64", ())
        y = tp.Variable(np.ones(3))[i]
    session = tp.Session(graph, device)

    def fail(_):
        with pytest.raises(IndexError):
            session.run(y, {i: 3})

    return fail


def feed_shapes(device):
    with tp.Graph() as graph:
        x, step = model()
    session = tp.Session(graph, device)
    return lambda number: session.run(step, {x: np.ones((2000 - number, 4), "float32")})


def graphs_and_sessions(device):
    def life(number):
        with tp.Graph():
            # On the CPU each has machine code of its own. A driver may keep all that it has built.
            x, step = model(float(number) if device == "cpu" else 1.0)
            tp.Session(device=device).run(step, {x: np.ones((5, 4), "float32")})

    return life


def footprint(empties_caches):
    """The blocks that Python has allocated, and the bytes that the process has in memory."""
    if empties_caches:
        kernels_for.cache_clear()
    gc.collect()
    statm = Path("/proc/self/statm")
    pages = int(statm.read_text().split()[1]) if statm.exists() else 0
    return np.array([sys.getallocatedblocks(), pages * os.sysconf("SC_PAGE_SIZE")])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("activity", "count"),
    [(runs, 100_000), (failing_runs, 10_000), (feed_shapes, 1000), (graphs_and_sessions, 1000)],
)
def test_memory_is_flat(activity, count, compiled_device):
    act, numbers, marks = activity(compiled_device), itertools.count(), []
    for share in (count // 4, count):  # The first share fills the caches, which are bounded.
        for number in itertools.islice(numbers, share):
            act(number)
            if number % 100 == 0 and activity is graphs_and_sessions:
                footprint(empties_caches=compiled_device == "cpu")
        marks.append(footprint(activity is graphs_and_sessions and compiled_device == "cpu"))
    blocks, resident = marks[1] - marks[0]
    assert blocks < 900
    assert resident < 4 * 2**20


@pytest.mark.slow
def test_machine_code_that_is_dropped_leaves_nothing_behind():
    source, marks = "define i64 @one() nounwind { ret i64 1 }", []
    first = compile_functions(source, ["one"])[0]
    for count in (100, 1000):
        for _ in range(count):
            compile_functions(source, ["one"])
        marks.append(footprint(empties_caches=False)[1])
    assert marks[1] - marks[0] < 2 * 2**20
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(first.address)() == 1


FRAGMENTED = """
import ctypes, mmap, numpy as np, tensorplay as tp
libc, size, page, far = ctypes.CDLL(None), ctypes.c_size_t, mmap.PAGESIZE, 2**32
libc.mmap.restype = size

def reserve(count):
    return libc.mmap(None, size(count), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, size(0))

x, session = tp.placeholder("float32", (64,)), tp.Session(device="cpu", threads=1)
session.run(-x, {x: np.ones(64)})
wall = reserve(8 * far)
for count in (2**20, page):  # Linux fills the highest gap first.
    while wall < reserve(count) < 2**63:
        pass
for hole in range(wall + far, wall + 8 * far, far):
    libc.munmap(size(hole), size(page))
np.testing.assert_allclose(session.run(tp.exp(x), {x: np.ones(64)}), np.e, rtol=1e-6)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="relies on where Linux maps memory")
def test_code_is_linked_when_the_free_pages_are_gigabytes_apart():
    subprocess.run([sys.executable, "-c", FRAGMENTED], check=True)


def test_nothing_keeps_a_dropped_graph_or_session(device):
    with tp.Graph() as graph:
        x, step = model()
        session = tp.Session(device=device)
        session.run(step, {x: np.ones((5, 4))})
    watched = [weakref.ref(item) for item in (graph, session, x)]
    del graph, session, x, step
    gc.collect()
    assert [reference() for reference in watched] == [None] * 3


def test_a_graph_that_grows_on_every_run_draws_one_warning():
    v, session = tp.Variable(0), tp.Session()
    with pytest.warns(UserWarning, match="keeps growing") as caught:
        for _ in range(50):
            step, line = v.assign_add(1), here()
            session.run(step)
            session.run(v)
    (warning,) = caught
    assert line in str(warning.message)
    assert (f"{warning.filename}:{warning.lineno}", session.run(v)) == (line, 50)


def test_building_in_many_places_draws_no_warning():
    v, session = tp.Variable(0), tp.Session(device="reference")
    with warnings.catch_warnings(action="error"):
        for cell in range(50):
            step = eval(compile("v.assign_add(1)", f"<cell {cell}>", "eval"))
            session.run(step)
    assert session.run(v) == 50


@pytest.mark.parametrize("is_on", [True, False])
def test_the_collector_is_left_as_it_was_found(is_on):
    x = tp.placeholder("float64", (None,))
    (gc.enable if is_on else gc.disable)()
    try:
        with pytest.raises(ValueError):
            tp.Session().run(x.reshape(2), {x: [1, 2, 3]})
        assert tp.Session().run(x.reshape(2), {x: [1, 2]}).tolist() == [1, 2]
        assert gc.isenabled() is is_on
    finally:
        gc.enable()
