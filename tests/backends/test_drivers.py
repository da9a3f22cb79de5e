"""Stand-ins for broken OpenCL drivers. Each would take down, or mislead, a process that used it."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import oclgrind_library, output_of

from tensorplay.backends.cpu import jit

# Every Python process with this on its path gets a faulty compiler on the platforms that match.
FAULTY_COMPILER = """
import ctypes, os, time
import pyopencl as cl

class Program(cl.Program):
    def __init__(self, context, source, *others):
        fault = os.environ["FAULT"] * (os.environ["FAULTY"] in context.devices[0].platform.name)
        if fault:
            with open(os.environ["FAULT_LOG"], "a") as log:
                log.write("built\\n")
        if fault == "crashes":
            ctypes.string_at(0)
        elif fault == "hangs":
            time.sleep(1000)
        elif fault == "exits":
            os._exit(0)
        elif fault == "refuses":
            source = "#error unknown target CPU\\n" + source
        elif fault == "miscomputes":
            source = source.replace("sqrt(", "fabs(")
        super().__init__(context, source, *others)

cl.Program = Program
"""
FAULTS = {
    "crashes": "it crashed (Segmentation fault",
    "hangs": "it did not finish within",
    "exits": "it exited (0)",
    "refuses": "the OpenCL driver failed",
    "miscomputes": "it gave wrong results for arithmetic in float32",
}
CHOOSING = """
import os, sys, tensorplay as tp
from tensorplay.backends.opencl import discovery, drivers
from tensorplay.cli.main import main

if os.environ.get("FAULT") == "hangs":
    discovery._SELF_TEST_SECONDS = drivers._LOADING_SECONDS = 10
for name in sys.argv[1:]:
    try:
        if name.startswith("opencl"):
            x = tp.Variable([4.0, 9.0] * 20)
            session = tp.Session(device=name)
            print(name, "gave", session.run(tp.sqrt(x.astype("float32")))[:2])
        else:
            print("status", main(name.split()))
    except RuntimeError as error:
        print(name, "raised", error)
print(tp.devices())
"""


@pytest.fixture
def choose(opencl, tmp_path):
    """A function that opens devices or runs commands in a new process, and gives its output."""
    (tmp_path / "sitecustomize.py").write_text(FAULTY_COMPILER)
    (tmp_path / "log").touch()

    def output(*names, fault="", faulty="", **environment):
        settings = {"FAULT": fault, "FAULTY": faulty, "FAULT_LOG": tmp_path / "log"}
        settings |= {"TENSORPLAY_CACHE": tmp_path / "cache", "PYOPENCL_CTX": "", **environment}
        return output_of(CHOOSING, *names, folders=[tmp_path], **settings)

    return output


@pytest.fixture
def vendors(tmp_path):
    """A folder for `OCL_ICD_VENDORS` that starts with the system's drivers."""
    (tmp_path / "vendors").mkdir()
    for folder in ("/etc/OpenCL/vendors", f"{sys.prefix}/etc/OpenCL/vendors"):
        for file in Path(folder).glob("*.icd"):
            shutil.copy(file, tmp_path / "vendors")
    return tmp_path / "vendors"


@pytest.mark.sweep(2)
@pytest.mark.parametrize("fault", FAULTS)
def test_a_broken_driver_is_refused_and_remembered(fault, choose, tmp_path):
    first = choose("opencl", "opencl:0", "devices", fault=fault)
    by_default, by_number, listing = (
        first.replace("opencl:0 raised", "\0").replace("\ncpu  ", "\0").split("\0")
    )
    assert by_default.startswith("opencl raised there is no OpenCL device that works")
    assert "apt install pocl-opencl-icd" in by_number and "opencl:0" in by_number
    assert FAULTS[fault] in by_default and "failed the self-test" in by_number
    assert f"NOT USED: its driver failed the self-test: {FAULTS[fault]}" in listing
    assert listing.endswith("status 0\n['cpu', 'reference']\n")

    builds = (tmp_path / "log").read_text()
    assert builds
    assert choose("opencl", "opencl:0", "devices", fault=fault) == first
    assert (tmp_path / "log").read_text() == builds


def test_the_demo_trains_on_the_cpu_beside_a_broken_driver(choose):
    lines = choose("demo", fault="crashes").splitlines()
    assert lines[0] == "cpu (add_n)" and lines[-2] == "status 0"
    assert [line for line in lines if "OpenCL" in line] == [lines[-3]]
    assert "tensorplay devices" in lines[-3]


def test_a_verdict_lasts_until_a_retest_or_another_setting(choose):
    assert "raised" in choose("opencl", fault="crashes")
    assert "raised" in choose("opencl")
    assert "gave [2. 3.]" in choose("opencl", POCL_AFFINITY=0)
    assert "passed the self-test" in choose("devices --retest")
    assert "gave [2. 3.]" in choose("opencl")


def test_a_verdict_is_for_one_kind_of_processor(monkeypatch, tmp_path):
    from tensorplay.backends.opencl import trials

    monkeypatch.setenv("TENSORPLAY_CACHE", str(tmp_path))
    answers = iter(["it crashed", trials.PASSED])
    monkeypatch.setattr(trials, "_run_child", lambda *_: next(answers))
    for processor, failure in [("old", "it crashed"), ("new", None), ("old", "it crashed")]:
        monkeypatch.setattr(trials, "_verdicts", {})
        monkeypatch.setattr(trials, "processor_identity", lambda name=processor: [name])
        assert trials.trial_failure(["driver"], (), 1, {}) == failure


def test_the_preferred_driver_is_skipped_if_it_is_broken(choose, vendors):
    # The simulator claims to be a GPU, and so comes before any PoCL.
    (vendors / "oclgrind.icd").write_text(oclgrind_library())
    settings = {"fault": "miscomputes", "faulty": "Oclgrind", "OCL_ICD_VENDORS": vendors}
    output = choose("opencl", "devices", **settings)
    assert output.startswith("opencl gave [2. 3.]")
    (name,) = (line.split()[0] for line in output.splitlines() if "(Oclgrind" in line)
    assert f"'{name}'" not in output and f"means {name}" not in output
    assert f"raised cannot use {name}" in choose(name, **settings)
    assert f"raised cannot use {name}" in choose("opencl", PYOPENCL_CTX="Oclgrind", **settings)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux's loader reads .icd files")
@pytest.mark.parametrize(
    ("fault", "body"),
    [
        ("crashes", "store volatile i8 0, ptr null\nret void"),
        ("hangs", "br label %a\na: br label %a"),
    ],
)
def test_a_driver_that_fails_as_it_loads_is_left_out(fault, body, choose, vendors):
    source = f"define void @clGetExtensionFunctionAddress() {{\n{body}\n}}"
    (vendors / "broken.o").write_bytes(jit._object_code(source))
    subprocess.run(["ld", "-shared", "-o", "broken.so", "broken.o"], cwd=vendors, check=True)
    (vendors / "broken.icd").write_text(str(vendors / "broken.so"))
    output = choose("opencl", "devices", fault=fault, faulty="none", OCL_ICD_VENDORS=vendors)
    assert output.startswith("opencl gave [2. 3.]")
    assert f"broken.icd does not load: {FAULTS[fault]}" in output
