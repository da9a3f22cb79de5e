"""The OpenCL tests and the fuzzer on other implementations, which forgive other things."""

import os
import platform
import re

import pytest
from implementations import run_on
from support import ROOT

from tensorplay.testing.kernel_kinds import KINDS

pytestmark = pytest.mark.slow

INTEL = pytest.param(
    "intel", marks=pytest.mark.skipif(platform.machine() != "x86_64", reason="it is for x86-64")
)
# The drivers' tests bring drivers of their own, and those of Oclgrind bring that.
FOLDERS = ["tests/backends", "tests/compiler", "--ignore=tests/backends/test_drivers.py"]
# The fuzzer takes a refusal for a wrong result, so test_without_float64.py has a slice of its own.
WITHOUT_FLOAT64 = [*FOLDERS, "--ignore=tests/compiler/test_fuzzing.py", "--without-float64"]
PYTEST = ["-m", "pytest", "-p", "opencl_plugin", "--whole-sweeps", "-q", "-k", "not oclgrind"]


def output_on(implementation, *arguments, **variables):
    done, log = run_on(implementation, *arguments, **variables)
    assert not log[:3000]
    assert done.returncode == 0, done.stdout[-6000:] + done.stderr[-3000:]
    return done.stdout


def count_of(what, output):
    return int(re.findall(rf"(\d+) {what}", output)[-1])


@pytest.mark.parametrize(
    ("implementation", "arguments", "at_least"),
    [
        pytest.param("intel", FOLDERS, 300, marks=INTEL.marks, id="intel"),
        pytest.param("pocl", WITHOUT_FLOAT64, 150, id="pocl without float64"),
        # test_opencl.py simulates each kind of kernel.
        pytest.param("oclgrind", ["tests/backends/test_without_float64.py"], 20, id="oclgrind"),
    ],
)
def test_the_tests(implementation, arguments, at_least, tmp_path):
    output = output_on(implementation, *PYTEST, f"--basetemp={tmp_path}/inner", *arguments)
    assert count_of("passed", output) >= at_least


@pytest.mark.parametrize("schedule", ["cpu", "gpu"])
@pytest.mark.parametrize("implementation", [INTEL, "pocl", "oclgrind"])
def test_the_fuzzer(implementation, schedule):
    # Each case has seeds of its own.
    first = 1000 * ["pocl", "intel", "oclgrind"].index(implementation) + 500 * (schedule == "gpu")
    count = 12 if implementation == "oclgrind" else 48  # The simulator is slow.
    arguments = [first, first + count, "--device", "opencl", "--schedule", schedule]
    output = output_on(implementation, "tests/fuzz.py", *arguments)
    assert count_of("graphs", output) == count
    assert count_of("agreed", output) >= count // 2


@pytest.mark.parametrize("implementation", [INTEL, "pocl"])
def test_the_check_passes_without_llvmlite_or_the_tests(implementation, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['llvmlite'] = None")
    path = os.pathsep.join(map(str, [tmp_path, ROOT]))
    report = output_on(implementation, "-m", "tensorplay", "devices", "--check", PYTHONPATH=path)
    assert count_of("passed,", report) == len(KINDS) + 6
