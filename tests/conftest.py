import os

# Before NumPy loads. The tests' matrices are small, and OpenBLAS's idle threads would spin on the
# cores that pytest's other processes need.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import gc
import signal
from contextvars import ContextVar
from dataclasses import replace

import pytest
from support import COMPILED_DEVICES, DEVICES
from sweeps import mark_the_rest_slow

import tensorplay as tp
from tensorplay.compiler import observers
from tensorplay.compiler.verification import verify

# Tests compile what they run, and leave nothing in the user's cache.
os.environ["TENSORPLAY_CACHE"] = ""
# The verifiers follow every pass. As the default and not a setting, that holds in new threads too.
observers._observers = ContextVar("observers", default=(verify,))


NO_OPENCL = "no OpenCL device works; `.venv/bin/tensorplay devices` says why, and how to get one"


def available(name):
    if name == "opencl" and not any(each.startswith("opencl") for each in tp.devices()):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(NO_OPENCL)
    return name


def pytest_addoption(parser):
    parser.addoption("--whole-sweeps", action="store_true", help="run every case of each sweep")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not config.getoption("whole_sweeps"):
        mark_the_rest_slow(items)


def pytest_collection_finish():
    """Keep the cycle collector from walking every module and test again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_terminal_summary(terminalreporter):
    skipped = terminalreporter.stats.get("skipped", [])
    if count := sum(NO_OPENCL in str(report.longrepr) for report in skipped):
        terminalreporter.write_line(f"{count} tests were skipped: {NO_OPENCL}.")


@pytest.fixture(params=DEVICES)
def device(request):
    return available(request.param)


@pytest.fixture(params=COMPILED_DEVICES)
def compiled_device(request):
    return available(request.param)


@pytest.fixture
def opencl():
    return available("opencl")


@pytest.fixture
def pose(opencl, monkeypatch):
    """A function that makes later sessions take the OpenCL device to have other abilities."""
    from tensorplay.backends.opencl import device, tuning

    # No test waits for a timing of tiles, or depends on one, unless it asks to.
    monkeypatch.setattr(tuning, "_WORTH_TIMING", float("inf"))

    def change(**abilities):
        real = device.abilities_of
        monkeypatch.setattr(device, "abilities_of", lambda d: replace(real(d), **abilities))

    return change


@pytest.fixture
def gpu(pose):
    """The OpenCL device, with the schedule for GPUs."""
    pose(is_processor=False)
    return "opencl"


# The bytes of a vector and the count of registers. LLVM splits vectors that the host lacks.
PROCESSORS = {"sse": (16, 16), "neon": (16, 32), "avx": (32, 16), "avx512": (64, 32)}


@pytest.fixture(params=PROCESSORS)
def processor(request, monkeypatch):
    """The target of each kind of processor in turn, for which `cpu` then generates code."""
    from tensorplay.backends.cpu import device

    width, registers = PROCESSORS[request.param]
    target = replace(device.host_target(), vector_bytes=width, vector_registers=registers)
    monkeypatch.setattr(device, "host_target", lambda: target)
    return target


@pytest.fixture
def unverified(monkeypatch):
    """No verifier runs, so that a planted fault gets as far as the check that is under test."""
    monkeypatch.setattr(observers, "_observers", ContextVar("observers", default=()))


@pytest.fixture
def interruptible():
    """Ctrl-C raises, even in a background job, which starts with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture(autouse=True)
def graph():
    """Every test builds in a graph of its own."""
    with tp.Graph() as fresh:
        yield fresh
