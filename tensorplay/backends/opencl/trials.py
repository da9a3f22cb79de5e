"""Trying a driver in a child process, where a crash or a hang does no harm.

The verdict is remembered on disk, for that driver, its settings and this kind of processor.
"""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from tensorplay.graph.errors import DeviceError
from tensorplay.graph.text import printable
from tensorplay.runtime.disk_cache import cached
from tensorplay.runtime.machine import processor_identity

# What the child prints last. A driver may end the process with status 0, so that proves nothing.
VERDICT = "tensorplay verdict:"
PASSED = "passed"
# The beginnings of the names of environment variables that change what a driver does.
_SETTINGS = ("OCL", "OPENCL_", "POCL_", "RUSTICL_", "CL_CONFIG_", "PYOPENCL_BUILD", "LD_")
# Raise it when the self-test, or the code that it tests, changes enough to change a verdict.
_VERSION = "1"
_LONGEST_QUOTE = 200

_verdicts: dict[tuple[str, ...], str] = {}
_is_child = threading.Event()


def trial_failure(
    arguments: Sequence[str],
    subject: Sequence[str],
    seconds: float,
    environment: Mapping[str, str],
    afresh: bool = False,
) -> str | None:
    """How the self-test's program fails with these arguments, or None if it passes.

    `subject` tells what is tried apart from anything else. `afresh` ignores an earlier verdict.
    """
    if _is_child.is_set():
        return None
    key = (*arguments, *subject)
    if afresh or key not in _verdicts:
        settings = sorted(f"{k}={v}" for k, v in os.environ.items() if k.startswith(_SETTINGS))
        whole_key = [_VERSION, *key, *settings, *processor_identity()]
        # A crash can leave a broken program in PoCL's own cache.
        own = {**environment, **({"POCL_KERNEL_CACHE": "0"} if afresh else {})}
        verdict = cached(whole_key, lambda: _run_child(arguments, seconds, own).encode(), afresh)
        _verdicts[key] = verdict.decode()
    return None if _verdicts[key] == PASSED else _verdicts[key]


def trust_every_driver() -> None:
    """Make this process the child, which uses what it is trying, and starts no trial itself."""
    _is_child.set()


@contextmanager
def python_child(
    module: str,
    arguments: Sequence[str],
    output: IO[bytes],
    environment: Mapping[str, str] | None = None,
) -> "Iterator[subprocess.Popen[bytes]]":
    """A process that runs one of our modules, and ends with the block at the latest.

    `output` is a file, since a pipe stays open for as long as anything that a driver started.
    """
    path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
    try:
        child = subprocess.Popen(
            [sys.executable, "-P", "-m", module, *arguments],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env={**os.environ, **(environment or {}), "PYTHONPATH": path},
            # Ctrl-C must not reach the child, and be remembered as its failure.
            start_new_session=True,
        )
    except OSError as error:
        raise DeviceError(f"cannot start Python to test the device: {error}") from None
    try:
        yield child
    finally:
        _kill(child)


def how_it_ended(status: int, output: str) -> str:
    """What to say of a child that ended before it had given its result."""
    ending = f"crashed ({signal.strsignal(-status)})" if status < 0 else f"exited ({status})"
    last_line = _quoted(output.strip().rpartition("\n")[2])
    return f"it {ending}, saying: {last_line}" if last_line else f"it {ending}"


def _run_child(arguments: Sequence[str], seconds: float, environment: Mapping[str, str]) -> str:
    with tempfile.TemporaryFile() as file:
        with python_child("tensorplay.testing.driver_trial", arguments, file, environment) as child:
            try:
                status = child.wait(seconds)
            except subprocess.TimeoutExpired:
                return f"it did not finish within {seconds:g} seconds"
        file.seek(0)
        output = file.read().decode(errors="replace")
    if VERDICT in output:
        return _quoted(output.rpartition(VERDICT)[2].partition("\n")[0])
    return how_it_ended(status, output)


def _kill(child: "subprocess.Popen[bytes]") -> None:
    """End the child if it still runs, with what it started. One stuck in the kernel is left."""
    if child.poll() is None:
        with suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(child.pid, signal.SIGKILL) if hasattr(os, "killpg") else child.kill()
            child.wait(1)


def _quoted(text: str) -> str:
    return printable(text.strip()[:_LONGEST_QUOTE])
