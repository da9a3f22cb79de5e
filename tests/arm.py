"""Run pytest on Linux for Arm, under qemu's user emulation.

    python tests/arm.py tests/session/test_session.py -k loop

The first run, which needs Debian, unpacks qemu and an Arm Python into build/arm. The system is not
changed: apt gets a state of its own, and the mirror and the package index are the machine's.
Tests on OpenCL are left out, since no device is installed there.
"""

import configparser
import fcntl
import importlib.metadata
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import debian_packages

ROOT = Path(__file__).resolve().parent.parent
FOLDER = ROOT / "build" / "arm"
# The Debian release that qemu and Python come from, and what it has.
RELEASE, PYTHON_VERSION, GLIBC_MINOR = "trixie", "3.13", 41
TEST_TOOLS = ["array-api-strict", "pandas", "pytest", "pytest-xdist"]


def pytest_command(*arguments: str) -> list[str]:
    """The command that runs pytest on Arm, from the repository's root."""
    return [str(arm_python()), "-m", "pytest", "-p", "arm_plugin", *arguments]


def arm_python() -> Path:
    """A program that acts as Python on Arm. It is remade if this file or a version changes."""
    FOLDER.parent.mkdir(exist_ok=True)
    wheels, stamp = _wheels(), FOLDER / "ready"
    recipe = "\n".join([str(FOLDER), *wheels, Path(__file__).read_text()])
    with FOLDER.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Several of pytest's workers may come here at once.
        if not stamp.exists() or stamp.read_text() != recipe:
            shutil.rmtree(FOLDER, ignore_errors=True)
            _unpack_debian()
            _install(wheels)
            _write_launcher()
            stamp.write_text(recipe)
    return FOLDER / "python"


def _wheels() -> list[str]:
    """The versions that this Python has, so that a failure on Arm is not a newer package's."""
    config = configparser.ConfigParser()
    config.read(ROOT / "setup.cfg")
    required = re.findall(r"^[\w-]+", config["options"]["install_requires"], re.MULTILINE)
    return [f"{name}=={importlib.metadata.version(name)}" for name in [*required, *TEST_TOOLS]]


def _unpack_debian() -> None:
    system, host = FOLDER / "system", debian_packages.own_architecture()
    packages = [f"python{PYTHON_VERSION}", "libstdc++6", f"qemu-user:{host}"]
    debian_packages.unpack(packages, system, RELEASE, "arm64")
    # Programs name their loader as /lib/..., and a package that is not needed here has that link.
    (system / "lib").symlink_to("usr/lib")


def _install(wheels: list[str]) -> None:
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, GLIBC_MINOR + 1))]
    options = [
        f"--target={FOLDER / 'system/usr/lib/python3/dist-packages'}",
        f"--python-version={PYTHON_VERSION}",
        *(f"--platform={tag}_aarch64" for tag in tags),
        "--only-binary=:all:",
        "--no-compile",
    ]
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", *options, *wheels], check=True)


def _write_launcher() -> None:
    """Python is told that the launcher is its own file, so that its children are emulated too."""
    system, launcher = FOLDER / "system", FOLDER / "python"
    command = [
        system / "usr/bin/qemu-aarch64",
        # A common server core. The default has every extension, and is far slower to emulate.
        *("-cpu", "neoverse-n1"),
        *("-L", system),
        *("-E", f"PYTHONHOME={system / 'usr'}"),
        *("-0", launcher),
        system / f"usr/bin/python{PYTHON_VERSION}",
    ]
    launcher.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    launcher.chmod(0o755)


if __name__ == "__main__":
    sys.exit(subprocess.run(pytest_command(*sys.argv[1:]), cwd=ROOT).returncode)
