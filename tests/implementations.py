"""Run Python with "opencl" meaning one implementation of OpenCL, whatever else is installed.

    python tests/implementations.py intel -m pytest tests/backends/test_opencl.py
    python tests/implementations.py oclgrind tests/fuzz.py 0 20 --device opencl --schedule gpu

The first use of "intel" installs Intel's runtime for CPUs into build/intel (800 MB).
"""

import fcntl
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from support import ROOT, TESTS, oclgrind_library

_INTEL = ROOT / "build" / "intel"


def run_on(implementation, *arguments, is_quiet=True, **variables):
    """The finished process, and what Oclgrind logged. That exits with 0 whatever it finds."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "log").touch()
        settings = _SETTINGS[implementation](folder)
        settings["PYTHONPATH"] = os.pathsep.join(map(str, [ROOT, TESTS]))
        environment = os.environ | settings | variables
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(
            command, cwd=ROOT, env=environment, text=True, capture_output=is_quiet
        )
        return done, (folder / "log").read_text()


def _pocl(_):
    return {"PYOPENCL_CTX": "Portable"}


def _intel(folder):
    (folder / "intel.icd").write_text(str(_intel_library()))
    return {"OCL_ICD_VENDORS": str(folder), "PYOPENCL_CTX": "Intel"}


def _oclgrind(folder):
    (folder / "oclgrind.icd").write_text(oclgrind_library())
    return {
        "OCL_ICD_VENDORS": str(folder),
        "PYOPENCL_CTX": "Oclgrind",
        "OCLGRIND_DATA_RACES": "1",
        "OCLGRIND_MAX_WGSIZE": "256",
        "OCLGRIND_BUILD_OPTIONS": "-cl-opt-disable",
        "OCLGRIND_LOG": str(folder / "log"),
    }


def _intel_library():
    """It gets an environment of its own, since its packages bring another OpenCL loader."""
    _INTEL.parent.mkdir(exist_ok=True)
    with _INTEL.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Several of pytest's workers may come here at once.
        if not (_INTEL / "ready").exists():
            venv.create(_INTEL, symlinks=True)
            pip = [sys.executable, "-m", "pip", "--python", _INTEL / "bin" / "python"]
            packages = ["intel-opencl-rt", "intel-cmplr-lib-rt"]
            subprocess.run([*pip, "install", "--quiet", *packages], check=True)
            (_INTEL / "ready").touch()
    return _INTEL / "lib" / "libintelocl.so"


_SETTINGS = {"pocl": _pocl, "intel": _intel, "oclgrind": _oclgrind}

if __name__ == "__main__":
    process, log = run_on(*sys.argv[1:], is_quiet=False)
    sys.exit(log or process.returncode)
