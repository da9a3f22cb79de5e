"""The file in which the benchmarks leave their speed-ups for chart.py: one JSON object a line."""

import json
import os
import platform
import re
from pathlib import Path
from typing import NamedTuple


class Result(NamedTuple):
    # Which row of the chart the result belongs to.
    series: str
    case: str
    # The peer's time divided by ours.
    speed_up: float
    machine: str


def add_save_option(parser):
    parser.add_argument("--save", type=Path, metavar="FILE", help="append results, for chart.py")


def this_machine():
    listing = Path("/proc/cpuinfo")
    found = listing.exists() and re.search(r"model name\s*: (.*)", listing.read_text())
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"{cores} cores of {found[1] if found else platform.machine()}"


def save(path, series, case, speed_up):
    """Append one result to the file, if `--save` has named one."""
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            result = Result(series, case, float(speed_up), this_machine())
            print(json.dumps(result._asdict()), file=file)


def load(path):
    """The file's results. Of a case that was measured several times, only the latest counts."""
    results = (Result(**json.loads(line)) for line in path.read_text().splitlines())
    return list({(result.series, result.case): result for result in results}.values())
