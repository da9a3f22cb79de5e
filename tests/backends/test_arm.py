"""The generated code's arithmetic and products on Linux for Arm, under emulation."""

import subprocess
from xml.etree import ElementTree

import pytest
from arm import ROOT, pytest_command


# With the number of tests that each file has without OpenCL, so that losing some is noticed.
@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "at_least"), [("compiler/test_numerics.py", 75), ("compiler/test_products.py", 4)]
)
def test_on_arm(name, at_least, tmp_path):
    report = tmp_path / "report.xml"
    command = pytest_command(f"tests/{name}", f"--junitxml={report}", f"--basetemp={tmp_path}/arm")
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr

    suite = ElementTree.parse(report).find("testsuite")
    recorded = {entry.get("name"): entry.get("value") for entry in suite.iter("property")}
    assert recorded == {"machine": "aarch64", "compiled for": "aarch64"}
    assert int(suite.get("tests")) >= at_least
    assert [suite.get(outcome) for outcome in ("skipped", "failures", "errors")] == ["0"] * 3
