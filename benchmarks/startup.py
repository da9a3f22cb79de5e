"""Time each workload's first result in a new process: with empty caches, and then with full ones.

The time covers building the graph, differentiating, loading the compiler, and one run. With
`--baseline`, another checkout takes turns with this one, and the exit status is 1 if a target is
missed: no cold start is slower than the baseline's, and the transformer's warm start takes under a
quarter of the baseline's cold one.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from compare import TARGETS
from measuring import compile_bytecode

HERE = Path(__file__).resolve().parent
WARM_SHARES = {"transformer": 0.25}
FIRST_RESULT = """
import sys, time, numpy, with_tensorplay, workloads
name, with_tensorplay.DEVICE = sys.argv[1:]
data = getattr(workloads, name)(numpy.random.default_rng(0), 1)
start = time.perf_counter()
getattr(with_tensorplay, name)(*data)()
print(time.perf_counter() - start)
"""


def python(checkout, cache, *arguments):
    environment = os.environ | {
        "PYTHONPATH": f"{checkout}{os.pathsep}{HERE}",
        "TENSORPLAY_CACHE": f"{cache}/tensorplay",
        "POCL_CACHE_DIR": f"{cache}/pocl",
    }
    return subprocess.check_output([sys.executable, *arguments], cwd=checkout, env=environment)


def cold_and_warm(checkout, workload, device):
    with tempfile.TemporaryDirectory() as cache:
        if device != "cpu":  # A driver's self-test is made once for a machine, so is not counted.
            python(checkout, cache, "-c", "import tensorplay; tensorplay.devices()")
        arguments = ("-c", FIRST_RESULT, workload, device)
        return [float(python(checkout, cache, *arguments)) for _ in range(2)]


def report(workload, checkouts, options):
    """Print the workload's row, and return whether it reaches its targets."""
    times = defaultdict(list)
    for _ in range(options.rounds):
        for checkout in checkouts:
            times[checkout].append(cold_and_warm(checkout, workload, options.device))
    (cold, warm), *others = (map(statistics.median, zip(*t, strict=True)) for t in times.values())
    row, is_reached = f"{workload:<14}cold {cold:6.3f} s  warm {warm:6.3f} s", True
    for their_cold, their_warm in others:
        row += f"   baseline: cold {their_cold:6.3f} s  warm {their_warm:6.3f} s"
        row += f"   of its cold: {cold / their_cold:.2f} and {warm / their_cold:.2f}"
        is_reached = cold <= their_cold and warm < WARM_SHARES.get(workload, 1) * their_cold
    print(row, flush=True)
    return is_reached


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(TARGETS), default=list(TARGETS))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--baseline", type=Path, help="the root of another checkout")
    parser.add_argument("--rounds", type=int, default=5, help="of which the median is taken")
    options = parser.parse_args()
    checkouts = [HERE.parent, *([options.baseline.resolve()] if options.baseline else [])]
    for checkout in checkouts:
        compile_bytecode(checkout)
    reached = [report(workload, checkouts, options) for workload in options.only]
    return int(not all(reached))


if __name__ == "__main__":
    sys.exit(main())
