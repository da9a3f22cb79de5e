"""The oldest versions that setup.cfg allows really work."""

import configparser
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version
from support import DEVICES, ROOT

CONFIG = configparser.ConfigParser()
CONFIG.read(ROOT / "setup.cfg")
# What the chosen tests need of the extra "dev". Its onnx is newer than the one for users.
TEST_TOOLS = {
    "array-api-strict",
    "onnxruntime",
    "pandas",
    "pytest",
    "pytest-xdist",
    "setuptools",
}

# Each file, with the packages that it is here for.
CHOSEN = [
    "arrays/test_arrays.py",  # numpy
    "arrays/test_half_precision.py",  # ml_dtypes
    "files/test_checkpoints.py",  # safetensors
    "cli/test_command_line.py",  # scikit-learn, tqdm
    "arrays/test_control_flow.py",  # llvmlite, pyopencl
    "distributed/test_distributed.py",  # mpi4py
    "project/test_examples.py",  # matplotlib, tokenizers
    "arrays/test_function_edges.py",  # opt_einsum, scipy
    "arrays/test_functions.py",  # numpy, scipy
    "inspect/test_inspection.py",  # networkx, pygraphviz
    "compiler/test_numerics.py",  # llvmlite, scipy
    "arrays/test_numpy_calls.py",  # numpy
    "onnx/test_onnx_export.py",  # onnx
    "onnx/test_onnx_files.py",  # onnx
    "onnx/test_onnx_load.py",  # onnx
    "backends/test_opencl.py",  # pyopencl
    "session/test_session.py",  # llvmlite, pyopencl
]


def requirements():
    """The required packages, those of every extra for users, and the tests' own tools."""

    def listed(text):
        return list(map(Requirement, text.strip().splitlines()))

    extras = {name: listed(text) for name, text in CONFIG["options.extras_require"].items()}
    tools = [each for each in extras.pop("dev") if each.name in TEST_TOOLS]
    del extras["peers"], extras["docs"]
    for_users = [each for extra in extras.values() for each in extra]
    return [*listed(CONFIG["options"]["install_requires"]), *for_users, *tools]


def floors():
    """Each package's lowest version."""
    return {
        canonicalize_name(requirement.name): Version(bound.version)
        for requirement in requirements()
        for bound in requirement.specifier
    }


def output(*command, **options):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout[-20_000:] + done.stderr[-5_000:]
    return done.stdout


@pytest.fixture
def oldest_python(tmp_path):
    """A new environment of the oldest Python, with each package at its floor."""
    name = "python" + CONFIG["options"]["python_requires"].removeprefix(">=")
    base = shutil.which(name, path=Path(sys.executable).parent) or name
    folder = tmp_path / "venv"
    output(base, "-m", "venv", folder)
    pinned = [f"{name}=={version}" for name, version in floors().items()]
    python = folder / "bin" / "python"
    output(python, "-m", "pip", "install", "--quiet", *map(str, requirements()), *pinned)
    yield python
    shutil.rmtree(folder)


@pytest.mark.slow
def test_the_floors_work_on_every_device(oldest_python, tmp_path):
    listing = json.loads(output(oldest_python, "-m", "pip", "list", "--format=json"))
    installed = {canonicalize_name(each["name"]): each["version"] for each in listing}
    assert {name: Version(installed[name]) for name in floors()} == floors()
    output(oldest_python, "-c", "from huggingface_hub import hf_hub_download")

    report = tmp_path / "report.xml"
    options = [
        f"--junitxml={report}",
        f"--basetemp={tmp_path / 'inner'}",
        # An old matplotlib uses names that a new pyparsing deprecates, which users never see.
        "--override-ini=filterwarnings=error\nignore::DeprecationWarning:(matplotlib|pyparsing)",
    ]
    # With CI set, a device that does not work fails its tests, and does not skip them.
    path = f"{oldest_python.parent}{os.pathsep}{os.environ['PATH']}"
    settings = {**os.environ, "CI": "true", "PATH": path, "PYTHONPATH": str(ROOT)}
    output(oldest_python, "-m", "pytest", *options, *(f"tests/{n}" for n in CHOSEN), env=settings)

    cases = list(ElementTree.parse(report).iter("testcase"))
    passed = [case for case in cases if case.find("skipped") is None]
    assert {"/".join(case.get("classname").split(".")[1:3]) + ".py" for case in passed} == set(
        CHOSEN
    )
    for device in DEVICES:
        assert any(f"[{device}" in case.get("name") for case in passed)
