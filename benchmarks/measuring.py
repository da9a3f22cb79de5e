"""Time and memory, as the benchmarks measure them."""

import compileall
import gc
import re
import resource
import statistics
import sys
import time
from pathlib import Path

REST_SECONDS = 0.004


def seconds(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def cpu_seconds(function):
    """Without the time to collect the garbage of earlier calls."""
    gc.collect()
    start = time.process_time()
    function()
    return time.process_time() - start


def medians(functions, duration, fewest):
    """The median seconds of each function, after a call to warm up.

    They take turns, so that drift touches all alike: for `duration` seconds, and `fewest` at least.
    """
    for function in functions:
        function()
    turns, end = [], time.perf_counter() + duration
    while time.perf_counter() < end or len(turns) < fewest:
        turns.append(list(map(seconds, functions)))
    return list(map(statistics.median, zip(*turns, strict=True)))


def median_seconds(function, duration=0.1, fewest=3):
    return medians([function], duration, fewest)[0]


def wait_until_idle():
    """Thread pools spin for a while after their work, which would slow the next library."""
    busy = REST_SECONDS
    while busy > REST_SECONDS / 4:
        before = time.process_time()
        time.sleep(REST_SECONDS)
        busy = time.process_time() - before


def rested_medians(functions, duration, turns=5):
    """The median seconds of each function, from bursts of calls that begin on an idle machine."""

    def burst(function):
        wait_until_idle()
        return median_seconds(function, duration / turns, fewest=1)

    times = [list(map(burst, functions)) for _ in range(turns)]
    return list(map(statistics.median, zip(*times, strict=True)))


def compile_bytecode(checkout):
    """pip does this for the peers. A checkout would otherwise parse its compiler on the clock."""
    for package in ("tensorplay", "graph", "registry"):
        compileall.compile_dir(checkout / package, quiet=2)


def peak_bytes():
    """The most memory that this process has had resident."""
    if sys.platform == "darwin":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage starts from the peak of the parent process.
    return 1024 * int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1])
