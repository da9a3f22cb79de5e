"""`tensorplay devices --check`: a report on one device, to be pasted into a bug.

The checks run in a child process. If one fails, crashes or hangs, a new child takes the rest.
"""

import dataclasses
import importlib.metadata
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import textwrap
import time
from collections import Counter, deque
from collections.abc import Generator, Sequence
from contextlib import closing
from pathlib import Path

from tensorplay import __version__
from tensorplay.backends.cpu.support import require_cpu
from tensorplay.backends.opencl import discovery, trials
from tensorplay.backends.opencl.drivers import screen_drivers
from tensorplay.backends.opencl.screening import kind_of
from tensorplay.cli.devices import describe_cpu
from tensorplay.graph.errors import ArgumentError
from tensorplay.graph.scope import checked_device_name
from tensorplay.graph.text import printable
from tensorplay.testing.device_checks import CHECKS, FAILED, OK, SKIPPED

_CHILD = "tensorplay.testing.device_checks"
_SECONDS_FOR_EACH = 180.0
_POLLING_SECONDS = 0.05
_LONGEST_DETAIL = 1200
_WORD = r"[^\s/\\:'\"]+"
# The folders of an absolute path, which may hold a user's or a project's name, and a few spaces.
_FOLDERS = re.compile(rf"(?<![\w./])(?:[A-Za-z]:|~)?(?:[/\\]+{_WORD}(?: {_WORD}){{0,2}})+[/\\]+")


def print_report(name: str, retests: bool) -> int:
    """Check a device, print each result as it comes, and return how many failed."""
    start = time.monotonic()
    name, facts, distrust = _examined(name, retests)
    print(f"TensorPlay {__version__}: a check of {name}\n")
    for label, fact in facts.items():
        _print_row(f"{label:<11}", fact)
    counts = Counter([FAILED] * bool(distrust))
    for title, section in CHECKS.items():
        print(f"\n{title}", flush=True)
        pending, width = deque(section), max(map(len, section)) + 2
        while pending:
            with closing(_outcomes(name, list(pending))) as outcomes:
                for status, detail in outcomes:
                    _print_row(f"  {status:<9}{pending.popleft():<{width}}", detail)
                    counts[status] += 1
    print(
        f"\n{counts[OK]} passed, {counts[FAILED]} failed and {counts[SKIPPED]} skipped, "
        f"in {time.monotonic() - start:.0f} s."
    )
    return counts[FAILED]


def _examined(name: str, retests: bool) -> tuple[str, dict[str, str], str | None]:
    """The device's numbered name, the report's heading, and why sessions refuse it, if they do."""
    if checked_device_name(name) == "reference":
        raise ArgumentError("the check compares with 'reference'; name cpu, opencl or opencl:N")
    packages = ["numpy", "scipy", "llvmlite" if name == "cpu" else "pyopencl"]
    if name == "cpu":
        require_cpu()
    versions = (f"{package} {importlib.metadata.version(package)}" for package in packages)
    facts = {
        "system": platform.platform(),
        "software": ", ".join([f"Python {platform.python_version()}", *versions]),
    }
    if name == "cpu":
        return name, facts | {"device": describe_cpu()}, None
    from tensorplay.backends.opencl.abilities import abilities_of

    if retests:
        screen_drivers(afresh=True)
    device = discovery.device_to_examine(name)
    distrust, abilities = discovery.device_failure(device, retests), abilities_of(device)
    facts |= {
        "device": f"{device.name.strip()} ({kind_of(device)}, by {device.vendor.strip()})",
        "driver": f"{device.platform.name}, {device.driver_version}; {device.version}",
        "abilities": ", ".join(f"{k}={v}" for k, v in dataclasses.asdict(abilities).items()),
        "self-test": f"FAILED: {distrust}" if distrust else "passed",
    }
    return f"opencl:{discovery.all_devices().index(device)}", facts, distrust


def _outcomes(device: str, names: Sequence[str]) -> Generator[tuple[str, str], None, None]:
    """The status and the detail of each check in one child, up to the first that fails."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        results, log = Path(folder, "results"), Path(folder, "log")
        results.touch()
        arguments = [str(results), device, *names]
        with log.open("wb") as output, trials.python_child(_CHILD, arguments, output) as child:
            for position in range(len(names)):
                status, detail = _awaited(child, position, results, log)
                yield status, detail
                if status == FAILED:
                    return


def _awaited(
    child: "subprocess.Popen[bytes]", position: int, results: Path, log: Path
) -> tuple[str, str]:
    """One line of the child's results, or why it never came."""
    deadline = time.monotonic() + _SECONDS_FOR_EACH
    while time.monotonic() < deadline:
        ending = child.poll()  # First, so as not to miss what the child wrote just before it ended.
        if len(lines := results.read_text().split("\n")[:-1]) > position:
            status, detail = json.loads(lines[position])
            return status, detail
        if ending is not None:
            said = _without_folders(log.read_text(errors="replace"))
            return FAILED, trials.how_it_ended(ending, said)
        time.sleep(_POLLING_SECONDS)
    return FAILED, f"it did not finish within {_SECONDS_FOR_EACH:g} seconds"


def _print_row(start: str, text: str) -> None:
    text = printable(" ".join(_without_folders(text).split()))[:_LONGEST_DETAIL]
    lines = textwrap.fill(text, 120, initial_indent=start, subsequent_indent=" " * len(start))
    print(lines, flush=True)


def _without_folders(text: str) -> str:
    """Each path as only its file's name. Known folders go first, since a path may end in one."""
    known = {os.path.expanduser("~"), sys.prefix, os.getcwd(), tempfile.gettempdir()}
    for folder in sorted(known - {os.sep}, key=len, reverse=True):
        text = re.sub(rf"(?<![\w./]){re.escape(folder)}(?![\w.-])", "/...", text)
    return _FOLDERS.sub("", text)
