"""Time TensorPlay beside its peers, and check that their results agree.

Every measurement has a process to itself, with empty caches. After all have had a turn, TensorPlay
and the fastest peer take further turns, so that drift touches those two alike. The exit status is
1 if a workload falls short of its target.
"""

import argparse
import compileall
import importlib
import math
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import workloads
from measuring import peak_bytes

# The speed-up over the fastest peer that each workload is to reach.
TARGETS = {
    "rosenbrock": 1.0,
    "hierarchical": 1.2,
    "mixture": 2,
    "ode": 10,
    "chain": 3,
    "pinn": 2,
    "mlp": 1.25,
    "cnn": 1.5,
    "transformer": 1.2,
    "per_example": 1,
}
OPENCL_TARGETS = dict.fromkeys(["mixture", "chain", "pinn", "mlp", "cnn", "transformer"], 2)
OURS = "tensorplay"
# A training step's later results show that its updates agree too.
COMPARED_CALL = 3


class Contest(NamedTuple):
    peers: list[str]
    targets: dict[str, float]
    # Our first result is to take at most this share of the time that this peer's does.
    first_result: tuple[str, float]


CONTESTS = {
    "cpu": Contest(
        ["jax", "torch", "torch_compile", "tensorflow", "pytensor"], TARGETS, ("jax", 1)
    ),
    "opencl": Contest(["tinygrad"], OPENCL_TARGETS, ("tinygrad", 0.25)),
}


class Measurement(NamedTuple):
    first_result: float
    calls: list[float]
    # How far the process's resident memory rose above what it had after importing.
    peak_bytes: int
    results: list[np.ndarray]


def measure(library, workload, options, cache):
    os.environ.update(
        TENSORPLAY_CACHE=f"{cache}/tensorplay",
        TORCHINDUCTOR_CACHE_DIR=f"{cache}/torch",
        PYTENSOR_FLAGS=f"base_compiledir={cache}/pytensor",
        POCL_CACHE_DIR=f"{cache}/pocl/{library}",
        CACHEDB=f"{cache}/tinygrad.db",
        TF_CPP_MIN_LOG_LEVEL="3",
    )
    module = importlib.import_module(f"with_{library}")
    module.DEVICE = options.device
    build = getattr(module, workload, None)
    if build is None:
        return None
    data = getattr(workloads, workload)(np.random.default_rng(0), options.scale)
    before, start = peak_bytes(), time.perf_counter()
    function = build(*data)
    function()
    first_result = time.perf_counter() - start
    for _ in range(COMPARED_CALL - 1):
        results = list(map(np.array, function()))
    calls, end = [], time.perf_counter() + options.seconds
    while (start := time.perf_counter()) < end or len(calls) < 5:
        function()
        calls.append(time.perf_counter() - start)
    return Measurement(first_result, calls, peak_bytes() - before, results)


def in_new_process(library, workload, options, cache):
    """A measurement, or None if the library lacks the workload or takes too long over it."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pending = pool.apply_async(measure, (library, workload, options, cache))
        try:
            return pending.get(options.patience)
        except multiprocessing.TimeoutError:
            print(f"{library} did not finish {workload} in {options.patience:g} s")
            return None


def measure_all(workload, options):
    """Each library's measurements. Only the first of each has empty caches."""
    with tempfile.TemporaryDirectory() as cache:
        turns = {
            name: [in_new_process(name, workload, options, cache)]
            for name in [OURS, *options.peers]
        }
        turns = {name: found for name, found in turns.items() if found[0] is not None}
        for _ in range(options.rounds - 1):
            for name in (OURS, fastest_peer(turns)):
                turns[name].append(in_new_process(name, workload, options, cache))
    for name, (found, *_) in turns.items():
        for ours, theirs in zip(turns[OURS][0].results, found.results, strict=True):
            np.testing.assert_allclose(
                ours, theirs, rtol=0, atol=1e-3 * np.abs(theirs).max(), err_msg=name
            )
    return turns


def median(measurements):
    return statistics.median(statistics.median(found.calls) for found in measurements)


def fastest_peer(turns):
    return min(
        (name for name in turns if name != OURS), key=lambda name: median(turns[name]), default=OURS
    )


def compare(workload, options):
    """Print the workload's rows, and return whether it reaches its target."""
    turns = measure_all(workload, options)
    speed_up = median(turns[fastest_peer(turns)]) / median(turns[OURS])
    contest = CONTESTS[options.device]
    target, (rival, share) = contest.targets.get(workload, 0), contest.first_result
    print(f"{workload}: {speed_up:.2f}x {fastest_peer(turns)}, for a target of {target}x")
    for name, found in turns.items():
        print(
            f"  {name:<14}{median(found) * 1e3:>10.4f} ms a call"
            f"{found[0].first_result:>8.2f} s to the first{found[0].peak_bytes / 2**20:>7.0f} MiB",
            flush=True,
        )
    allowed = share * turns[rival][0].first_result if rival in turns else math.inf
    return speed_up >= target and turns[OURS][0].first_result <= allowed


def compile_bytecode():
    """pip does this for the peers. A checkout would otherwise parse its compiler on the clock."""
    for package in ("tensorplay", "graph", "registry"):
        compileall.compile_dir(Path(__file__).parent.parent / package, quiet=2)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(TARGETS))
    parser.add_argument("--device", choices=list(CONTESTS), default="cpu")
    parser.add_argument(
        "--peers", nargs="*", choices=[p for c in CONTESTS.values() for p in c.peers]
    )
    parser.add_argument("--patience", type=float, default=300, help="seconds for each process")
    parser.add_argument("--scale", type=float, default=1, help="of each workload's main size")
    parser.add_argument("--rounds", type=int, default=3, help="turns for the two that are compared")
    parser.add_argument("--seconds", type=float, default=1, help="of calls in each process")
    options = parser.parse_args()
    compile_bytecode()
    contest = CONTESTS[options.device]
    options.peers = contest.peers if options.peers is None else options.peers
    reached = [compare(workload, options) for workload in options.only or contest.targets]
    return int(not all(reached))


if __name__ == "__main__":
    sys.exit(main())
