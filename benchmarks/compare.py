"""Time TensorPlay's `cpu` device beside JAX's jit, and check that their results agree.

Every measurement has a process to itself, and the libraries take turns, so that neither's threads
disturb the other and drift touches both alike. The exit status is 1 if TensorPlay is slower.
"""

import argparse
import importlib
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from typing import NamedTuple

import numpy as np
import workloads

WORKLOADS = ["chain", "mlp", "per_example"]
LIBRARIES = ["tensorplay", "jax"]
# A training step's later results show that its updates agree too.
COMPARED_CALL = 5


class Measurement(NamedTuple):
    first_result: float
    calls: list[float]
    results: list[np.ndarray]


def measure(library, workload, seconds):
    build = getattr(importlib.import_module(f"with_{library}"), workload)
    data = getattr(workloads, workload)()
    start = time.perf_counter()
    function = build(*data)
    function()
    first_result = time.perf_counter() - start
    for _ in range(COMPARED_CALL - 1):
        results = function()
    calls = []
    while sum(calls) < seconds:
        start = time.perf_counter()
        function()
        calls.append(time.perf_counter() - start)
    return Measurement(first_result, calls, results)


def in_new_process(*arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *arguments).result()


def compare(workload, rounds, seconds):
    """Print the workload's row, and return TensorPlay's speed-up."""
    turns = [[in_new_process(name, workload, seconds) for name in LIBRARIES] for _ in range(rounds)]
    for ours, theirs in zip(*(measurement.results for measurement in turns[0]), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=1e-4 * np.abs(theirs).max())
    by_library = list(zip(*turns, strict=True))
    ours, theirs = (statistics.median(t for m in runs for t in m.calls) for runs in by_library)
    firsts = (statistics.median(m.first_result for m in runs) for runs in by_library)
    print(
        f"{workload:<12}{ours * 1e3:>11.2f} ms{theirs * 1e3:>9.2f} ms{theirs / ours:>9.2f}x",
        *(f"{first:>14.2f} s" for first in firsts),
        sep="",
        flush=True,
    )
    return theirs / ours


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=WORKLOADS, help="one workload, and not all")
    parser.add_argument("--rounds", type=int, default=3, help="processes for each library")
    parser.add_argument("--seconds", type=float, default=2, help="of calls in each process")
    options = parser.parse_args()
    print(f"{'workload':<12}{'TensorPlay':>14}{'JAX':>12}{'speed-up':>10}", end="")
    print(f"{'first result':>16}{'JAX first':>16}")
    chosen = [options.only] if options.only else WORKLOADS
    speed_ups = [compare(workload, options.rounds, options.seconds) for workload in chosen]
    return int(min(speed_ups) < 1)


if __name__ == "__main__":
    sys.exit(main())
