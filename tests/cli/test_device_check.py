"""`tensorplay devices --check`, on a few of its checks at a time."""

import os
import re

import numpy as np
import pytest

import tensorplay as tp
from tensorplay.backends.opencl import discovery
from tensorplay.cli import device_report
from tensorplay.cli.main import main
from tensorplay.testing.agreement import MismatchError, require_close

# The check's children start with this. Their compiler crashes on float64, and takes 1 for 2.
FAULTY_COMPILER = """
import ctypes, os, signal, sys
import pyopencl as cl

sys.modules["llvmlite"] = None

class Program(cl.Program):
    def __init__(self, context, source, *others):
        if "double" in source:
            print("cannot read", os.path.expanduser("~/project/kernel.cl"), flush=True)
            signal.signal(signal.SIGSEGV, signal.SIG_DFL)
            ctypes.string_at(0)
        one, two = (f"({number.hex()}f)" for number in (1.0, 2.0))
        super().__init__(context, source.replace(one, two), *others)

cl.Program = Program
"""


@pytest.fixture
def check(monkeypatch, capsys):
    """A function that runs the named checks, and gives the exit status and the report."""

    def run(device, *names):
        monkeypatch.setattr(device_report, "CHECKS", {"Some": dict.fromkeys(names)})
        return main(["devices", "--check", *device]), capsys.readouterr().out

    return run


def test_faults_are_reported_and_hide_nothing(opencl, check, monkeypatch, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(FAULTY_COMPILER)
    monkeypatch.syspath_prepend(tmp_path)
    status, report = check([], "transpose", "several axes", "pad and join")
    assert status == 1
    assert re.search(
        r"FAILED +transpose +result 0 with known sizes: \S+ against \S+, at \[", report
    )
    assert re.search(r"FAILED +several axes +it crashed \(Segm.*cannot read kernel.cl", report)
    assert re.search(r"ok +pad and join +exact", report)
    assert "1 passed, 2 failed and 0 skipped" in report
    device = discovery.choose_device(opencl)
    assert all(fact in report for fact in (device.driver_version, np.__version__, "has_float64="))
    assert os.path.expanduser("~") + os.sep not in report


def test_a_check_that_hangs_is_ended_and_a_distrusted_driver_is_still_examined(
    opencl, check, monkeypatch
):
    monkeypatch.setattr(device_report, "_SECONDS_FOR_EACH", 0.01)
    monkeypatch.setattr(discovery, "device_failure", lambda *_: "it is broken")
    status, report = check(["opencl:0"], "map", "rows")
    assert status == 1 and report.count("did not finish within 0.01 seconds") == 2
    assert "self-test  FAILED: it is broken" in report and "0 passed, 3 failed" in report


def test_the_cpu_passes(check):
    status, report = check(["cpu"], "rows")
    assert status == 0 and "1 passed, 0 failed" in report and "llvmlite" in report


@pytest.mark.parametrize("device", ["reference", "opencl:99", "gpu"])
def test_a_device_that_cannot_be_checked_gets_one_line(device, opencl, capsys):
    assert main(["devices", "--check", device]) == 1
    output, error = capsys.readouterr()
    assert not output and error.count("\n") == 1 and repr(device) in error


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("error: /home/ann/.cache/pocl/a.cl:3:1: x / y", "error: a.cl:3:1: x / y"),
        (r"at C:\Users\ann\work\app.py:7", "at app.py:7"),
        ("in /srv/Ann Smith/new work/app.py:3 and /tmp/b/c.py", "in app.py:3 and c.py"),
        ("cannot write to /srv/Ann Smith", "cannot write to /..."),
        ("GB/s: 1/2 and a/b/c", "GB/s: 1/2 and a/b/c"),
    ],
)
def test_the_report_names_no_folder(text, expected, monkeypatch):
    monkeypatch.setenv("HOME", "/srv/Ann Smith")
    assert device_report._without_folders(text) == expected


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.float32([1, 1.0001]), np.float32([1, 1])),
        (np.float32([1, np.nan]), np.float32([1, 1])),
        (np.float32([1, 1]), np.float32([1, np.nan])),
        (np.float32([np.inf]), np.float32([-np.inf])),
        (np.float32([1e-30]), np.float32([0])),
        (np.float16([1.1]), np.float16([1])),
        (np.zeros(1, tp.bfloat16), np.ones(1, tp.bfloat16)),
        (np.array(1 + 1j), np.array(1 - 1j)),
        (np.int64([2**60]), np.int64([2**60 + 1])),
        (np.float32([1]), np.float64([1])),
        (np.float32([1]), np.float32([1, 1])),
    ],
)
def test_what_counts_as_a_mismatch(actual, expected):
    assert require_close(expected, expected, "it") == 0
    with pytest.raises(MismatchError):
        require_close(actual, expected, "it")
