"""Time TensorPlay beside its peers, and check that their results agree.

Each library has a process to itself, with empty caches. The processes then take short turns, so
that drift touches all alike. The exit status is 1 if a workload misses its target.
"""

import argparse
import importlib
import math
import multiprocessing
import operator
import os
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import science
import workloads
from measuring import compile_bytecode, median_seconds, peak_bytes
from results import add_save_option, save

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
# The same over JAX, for the programs of science.py.
SCIENCE_TARGETS = {
    "kalman": 10,
    "stiff": 8,
    "gp_small": 2,
    "gp_large": 2,
    "spectral": 1.5,
    "forces": 3,
    "leapfrog": 3,
    "newton": 6,
    "table": 20,
    "descent": 2,
    **dict.fromkeys(["markov", "kinematics", "rollout", "elements", "particles"], 1),
}
OPENCL_TARGETS = dict.fromkeys(["mixture", "chain", "pinn", "mlp", "cnn", "transformer"], 2)
TRAINING_STEPS = {"pinn", "mlp", "cnn", "transformer"}
OURS = "tensorplay"
# A training step's later results show that its updates agree too.
COMPARED_CALL = 3
# Thread pools spin for a while after their work, which would slow the next process.
REST_SECONDS = 0.05
# A peer that is this many times slower than the fastest takes no more turns after the first few.
HOPELESS, FIRST_TURNS = 2, 3
# In a library's own process, the function that its turns call.
built = []


class Contest(NamedTuple):
    peers: list[str]
    targets: dict[str, float]
    # Our first result is to take at most this share of the time that this peer's does.
    first_result: tuple[str, float]


CONTESTS = {
    "cpu": Contest(
        ["jax", "torch", "torch_compile", "tensorflow", "pytensor"], TARGETS, ("jax", 1)
    ),
    "science": Contest(["jax"], SCIENCE_TARGETS, ("jax", 1)),
    "opencl": Contest(["tinygrad"], OPENCL_TARGETS, ("tinygrad", 0.25)),
}


class Start(NamedTuple):
    first_result: float
    # How far the process's resident memory rose above what it had after importing.
    peak_bytes: int
    results: list[np.ndarray]


def builder(library, workload, options):
    """What builds the workload from its data, or None if the library does not have it."""
    rng = np.random.default_rng(0)
    if workload in SCIENCE_TARGETS:
        xp = importlib.import_module(f"science_{library}")
        return partial(
            xp.compiled, *getattr(science, workload)(xp, rng, options.scale), options.device
        )
    module = importlib.import_module(f"with_{library}")
    module.DEVICE = options.device
    build = getattr(module, workload, None)
    return build and partial(build, *getattr(workloads, workload)(rng, options.scale))


def start(library, workload, options, cache):
    os.environ.update(
        TENSORPLAY_CACHE=f"{cache}/tensorplay",
        TORCHINDUCTOR_CACHE_DIR=f"{cache}/torch",
        PYTENSOR_FLAGS=f"base_compiledir={cache}/pytensor",
        POCL_CACHE_DIR=f"{cache}/pocl/{library}",
        CACHEDB=f"{cache}/tinygrad.db",
        TF_CPP_MIN_LOG_LEVEL="3",
    )
    if (build := builder(library, workload, options)) is None:
        return None
    before, began = peak_bytes(), time.perf_counter()
    function = build()
    function()
    first_result = time.perf_counter() - began
    for _ in range(COMPARED_CALL - 1):
        results = list(map(np.array, function()))
    built.append(function)
    return Start(first_result, peak_bytes() - before, results)


def take_turn(seconds):
    time.sleep(REST_SECONDS)
    return median_seconds(built[0], seconds)


def start_all(workload, peers, options, stack):
    """The process and the start of each library that has the workload, and is in time with it."""
    cache, processes, starts = stack.enter_context(tempfile.TemporaryDirectory()), {}, {}
    for name in [OURS, *peers]:
        process = stack.enter_context(multiprocessing.get_context("spawn").Pool(1))
        try:
            found = process.apply_async(start, (name, workload, options, cache)).get(
                options.patience
            )
        except multiprocessing.TimeoutError:
            print(f"{name} did not finish {workload} in {options.patience:g} s")
            found = None
        if found is None:
            process.terminate()
        else:
            processes[name], starts[name] = process, found
    return processes, starts


def check_agreement(starts):
    for name, found in starts.items():
        for ours, theirs in zip(starts[OURS].results, found.results, strict=True):
            np.testing.assert_allclose(
                ours, theirs, rtol=0, atol=1e-3 * np.abs(theirs).max(), err_msg=name
            )


def take_turns(processes, options):
    """The median seconds of a call in each turn of each library."""
    turns = {name: [] for name in processes}
    for number in range(options.rounds):
        best = {name: min(times, default=0) for name, times in turns.items()}
        limit = HOPELESS * min((best[name] for name in best if name != OURS), default=0)
        for name, process in processes.items():
            if number < FIRST_TURNS or name == OURS or best[name] <= limit:
                turns[name].append(process.apply(take_turn, (options.seconds,)))
    return turns


def series_of(workload, device):
    if device != "cpu":
        return device
    if workload in SCIENCE_TARGETS:
        return "science"
    return "training" if workload in TRAINING_STEPS else "gradients"


def compare(workload, options):
    """Print the workload's rows, and return whether it reaches its target."""
    contest = CONTESTS["science" if workload in SCIENCE_TARGETS else options.device]
    invited = contest.peers if options.peers is None else options.peers
    with ExitStack() as stack:
        processes, starts = start_all(workload, invited, options, stack)
        check_agreement(starts)
        turns = take_turns(processes, options)
    ratios = {name: list(map(operator.truediv, turns[name], turns[OURS])) for name in turns}
    peers = (name for name in turns if name != OURS)
    fastest = min(peers, key=lambda name: statistics.median(ratios[name]), default=OURS)
    low, speed_up, high = np.quantile(ratios[fastest], [0.25, 0.5, 0.75])
    target, (rival, share) = contest.targets.get(workload, 0), contest.first_result
    print(
        f"{workload}: {speed_up:.2f}x {fastest} (quartiles {low:.2f} and {high:.2f}), "
        f"for a target of {target}x"
    )
    for name, found in starts.items():
        print(
            f"  {name:<14}{statistics.median(turns[name]) * 1e3:>10.4f} ms a call"
            f"{found.first_result:>8.2f} s to the first{found.peak_bytes / 2**20:>7.0f} MiB",
            flush=True,
        )
    if fastest != OURS:
        save(options.save, series_of(workload, options.device), workload, speed_up)
    allowed = share * starts[rival].first_result if rival in starts else math.inf
    return speed_up >= target and starts[OURS].first_result <= allowed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=[*TARGETS, *SCIENCE_TARGETS])
    parser.add_argument("--science", action="store_true", help="the programs of science.py")
    parser.add_argument("--device", choices=["cpu", "opencl"], default="cpu")
    parser.add_argument(
        "--peers", nargs="*", choices=[p for c in CONTESTS.values() for p in c.peers]
    )
    parser.add_argument("--patience", type=float, default=300, help="seconds for each process")
    parser.add_argument("--scale", type=float, default=1, help="of each workload's main size")
    parser.add_argument("--rounds", type=int, default=30, help="turns for each library")
    parser.add_argument("--seconds", type=float, default=0.1, help="of calls in each turn")
    add_save_option(parser)
    options = parser.parse_args()
    compile_bytecode(Path(__file__).parent.parent)
    names = options.only or CONTESTS["science" if options.science else options.device].targets
    reached = [compare(workload, options) for workload in names]
    return int(not all(reached))


if __name__ == "__main__":
    sys.exit(main())
