"""Containers, small stacks, floating-point modes, exits, and systems where `cpu` cannot work."""

import ctypes
import platform
import sys
from contextlib import contextmanager

import numpy as np
import pytest
from support import cache_of_verdicts, in_a_process, output_of, run

import tensorplay as tp
from tensorplay.backends.cpu import runtime
from tensorplay.runtime import machine

GIB = 2**30


@pytest.fixture
def container(tmp_path, monkeypatch):
    """A function that puts the process in control groups with these files, on 64 processors."""

    def enter(membership, files):
        for name, text in {"membership": membership, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")
        monkeypatch.setattr(machine, "_CONTROL_GROUPS", tmp_path)
        monkeypatch.setattr(machine, "_MEMBERSHIP", tmp_path / "membership")
        for module in (machine, runtime):
            monkeypatch.setattr(module, "processor_count", lambda: 64)

    return enter


VERSION_1 = "4:memory:/job\n3:cpu,cpuacct:/job\n2:cpuset:/other\n0::/"


@pytest.mark.parametrize(
    ("membership", "files", "threads", "memory"),
    [
        ("0::/", {"cpu.max": "200000 100000", "memory.max": GIB}, 2, GIB),
        ("0::/", {"cpu.max": "max 100000", "memory.max": "max"}, 64, 8 * GIB),
        ("0::/", {"cpu.max": "25000 100000"}, 1, 8 * GIB),
        ("0::/", {"cpu.max": "9900000 100000", "memory.max": 99 * GIB}, 64, 8 * GIB),
        ("0::/not/mounted", {"cpu.max": "250000 100000", "memory.max": GIB}, 3, GIB),
        (
            "0::/pod/job",
            {"pod/cpu.max": "400 100", "pod/job/cpu.max": "800 100", "pod/job/memory.max": GIB},
            4,
            GIB,
        ),
        (
            VERSION_1,
            {
                "cpu/cpu.cfs_quota_us": -1,
                "cpu/cpu.cfs_period_us": 100,
                "cpu/job/cpu.cfs_quota_us": 500,
                "cpu/job/cpu.cfs_period_us": 100,
                "memory/memory.limit_in_bytes": 2**63 - 4096,
                "memory/job/memory.limit_in_bytes": 2 * GIB,
            },
            5,
            2 * GIB,
        ),
    ],
)
def test_quotas(membership, files, threads, memory, container):
    container(membership, files)
    assert machine.available_threads() == threads
    assert machine.within_memory_quota(8 * GIB) == memory


def test_a_run_that_passes_the_quota_is_refused(container, compiled_device):
    if compiled_device == "opencl":
        from tensorplay.backends.opencl.discovery import choose_device
        from tensorplay.backends.opencl.screening import kind_of

        if kind_of(choose_device("opencl")) != "CPU":
            pytest.skip("a GPU's memory is its own")
    container("0::/", {"memory.max": 2**20, "cpu.max": "1 1"})
    x = tp.placeholder("float64", (2**18,))
    with pytest.raises(MemoryError, match="the limit is 1,048,576"):
        run(x + 1, {x: np.ones(2**18)}, compiled_device)


@pytest.mark.parametrize(
    ("processors", "quota", "working", "spins"),
    [(8, 8, 3, True), (8, 2, 3, False), (2, 2, 2, True)],
)
def test_threads_spin_only_if_each_has_a_processor(processors, quota, working, spins, monkeypatch):
    monkeypatch.setattr(runtime, "processor_count", lambda: processors)
    monkeypatch.setattr(runtime, "available_threads", lambda: quota)
    pool = runtime.pool_for(3)
    _, workers, _, _, most_spins = (ctypes.c_int64 * 5).from_address(pool.address)
    assert (pool.threads, workers + 1, most_spins > 0) == (working, working, spins)
    # Each thread packs its blocks into scratch of its own.
    a = np.random.default_rng(0).integers(-4, 5, (600, 600)).astype("float32")
    x, session = tp.placeholder("float32", a.shape), tp.Session(threads=3)
    product = session.compile(x @ x.T, [x])
    for _ in range(10):
        np.testing.assert_array_equal(product(a), a @ a.T)


SMALL_STACK = """
import sys, threading, numpy as np
threading.stack_size(128 * 1024)
import tensorplay as tp

def multiply():
    a = np.random.default_rng(0).integers(-4, 5, (1024, 1024)).astype("float32")
    x = tp.placeholder("float32", a.shape)
    product = tp.Session(device=sys.argv[1], threads=2).run(x @ x, {x: a})
    print(np.array_equal(product, a @ a), threading.stack_size(128 * 1024) // 1024)

thread = threading.Thread(target=multiply)
thread.start()
thread.join()
multiply()
"""


def test_a_large_product_on_small_stacks(device, tmp_path):
    cache = cache_of_verdicts(tmp_path)
    assert output_of(SMALL_STACK, device, TENSORPLAY_CACHE=cache) == "True 128\n" * 2


DAEMON = """
import atexit, sys, threading, time, numpy as np
atexit.register(lambda: work == "host" or print(session.run(v)))
import tensorplay as tp

device, work = sys.argv[1:]
x, v, has_run = tp.placeholder("float32", (300, 300)), tp.Variable(7), threading.Event()
session, ones = tp.Session(device=device), np.ones((300, 300), "float32")
trips = tp.placeholder("float32", ())
fetches = {
    "runs": lambda _, y=x @ x: y,
    "compiles": lambda count: tp.tanh(x @ x * count),
    "host": lambda _, op=tp.registry.declare_op(
        "nap", compute=lambda a: (time.sleep(1000 * has_run.is_set()), a)[1]
    )(x): op,
    "loop": lambda _, y=tp.while_loop(
        lambda s: s[0] < trips, lambda s: (s[0] + 1, tp.cos(s[1])), (np.float32(0), x)
    ): y,
}

def forever(own):
    for count in range(2, 10**9):
        own.run(fetches[work](count), {x: ones, trips: np.inf if has_run.is_set() else 1})
        has_run.set()

threading.Thread(target=forever, args=[tp.Session(device=device)], daemon=True).start()
has_run.wait()
time.sleep(0.1)
"""


@pytest.mark.parametrize("work", ["runs", "compiles", "host", "loop"])
def test_exit_while_a_daemon_thread_runs(work, device, tmp_path):
    done = in_a_process(DAEMON, device, work, TENSORPLAY_CACHE=cache_of_verdicts(tmp_path))
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout == "7\n" * (work != "host")


CTRL_C = """
import gc, signal, sys, llvmlite.binding as llvm, tensorplay as tp
signal.signal(signal.SIGINT, signal.default_int_handler)
session, v = tp.Session(), tp.Variable(2.0)
y, parse = v * 21, llvm.parse_assembly

def interrupted(*arguments):
    module = parse(*arguments)
    if sys.argv[1] == "signal":
        signal.raise_signal(signal.SIGINT)
        return module
    raise KeyboardInterrupt  # As the handler of any other signal might.

llvm.parse_assembly = interrupted
try:
    session.run(y)
except KeyboardInterrupt:
    print("interrupted")
llvm.parse_assembly = parse
gc.collect()
print(session.run(y), session.run(tp.tanh(y)))
"""


@pytest.mark.parametrize("how", ["signal", "exception"])
def test_ctrl_c_as_llvm_has_parsed_a_module(how):
    assert output_of(CTRL_C, how) == "interrupted\n42.0 1.0\n"


# Where the control register lies in glibc's `fenv_t`, and its bits for each mode.
FLOAT_MODES = {
    "x86_64": (7, {"flush": 0x8040, "upward": 0x4000}),
    "aarch64": (0, {"flush": 1 << 24, "upward": 1 << 22}),
}


@contextmanager
def float_mode(mode):
    if sys.platform != "linux" or platform.machine() not in FLOAT_MODES:
        pytest.skip("the test does not know how to set this system's floating-point mode")
    (word, bits), libc = FLOAT_MODES[platform.machine()], ctypes.CDLL(None)
    before, changed = (ctypes.c_uint32 * 32)(), (ctypes.c_uint32 * 32)()
    libc.fegetenv(before)
    changed[:] = before
    changed[word] |= bits[mode]
    libc.fesetenv(changed)
    try:
        yield
    finally:
        libc.fesetenv(before)


@pytest.mark.parametrize("mode", ["flush", "upward"])
def test_results_do_not_follow_the_callers_floating_point_mode(mode, device):
    # Numbers of its own, so that the kernel is compiled here.
    tiny = np.float32(3e-41 if mode == "flush" else 5e-41)
    values = np.tile(np.array([1e-39, 1.1], "float32"), 2**19)
    x, session = tp.placeholder("float32", values.shape), tp.Session(device=device, threads=2)
    y, expected = x * 0.5 / 3 + tiny, values * 0.5 / 3 + tiny
    with float_mode(mode):
        compiled = session.compile(y, [x])
        results = [session.run(y, {x: values}), *(compiled(values) for _ in range(4))]
        callers = values * 0.5 / 3 + tiny
    assert callers.tobytes() != expected.tobytes()
    assert {result.tobytes() for result in [*results, compiled(values)]} == {expected.tobytes()}


WITHOUT_CPU = """
# Other packages load first, or they would look for the real Windows.
import os, sys, numpy, pyopencl.invoker, subprocess, tempfile, tensorplay as tp
from tensorplay.cli.main import main

if sys.argv[1] == "windows":
    sys.platform = "win32"
    del os.sysconf, os.getuid, os.sched_getaffinity, os.killpg
elif sys.argv[1] == "no llvmlite":
    sys.modules["llvmlite"] = None
else:
    import llvmlite.binding as llvm

    def refuse(**_):
        raise RuntimeError("JITLink is not available")

    llvm.create_lljit_compiler = refuse
try:
    tp.Session()
except tp.TensorPlayError as error:
    print(error)
print("cpu" in tp.devices(), tp.Session(device=sys.argv[2]).run(tp.Variable(2) * 3))
main(["devices"])
"""


@pytest.mark.parametrize("system", ["windows", "no llvmlite", "no linker"])
@pytest.mark.parametrize("device", ["reference", "opencl"], indirect=True)
def test_where_cpu_cannot_work_the_error_names_what_does(system, device, tmp_path):
    lines = output_of(WITHOUT_CPU, system, device, TENSORPLAY_CACHE=tmp_path).splitlines()
    assert all(word in lines[0] for word in ("'cpu' cannot", "'opencl'", "'reference'", "WSL"))
    assert lines[1] == "False 6"
    assert lines[2].startswith("cpu        NOT USED: llvmlite cannot")
