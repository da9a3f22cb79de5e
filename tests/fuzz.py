"""Compare a device with the reference on the random graphs of a range of seeds.

The compiler's verifiers run after every pass, and some derivatives are checked by differences.

python tests/fuzz.py 0 20000
python tests/fuzz.py 0 1000 --device opencl --schedule gpu
python tests/fuzz.py 0 5000 --files
python tests/fuzz.py 0 1000 --caches
"""

import argparse
import multiprocessing
import os
import signal
import sys
import tempfile
import traceback
import warnings
from collections import Counter
from contextlib import nullcontext
from pathlib import Path

sys.path.insert(1, str(Path(__file__).parent.parent))

import llvmlite.binding
from fuzzing.caches import check_altered_cache
from fuzzing.cases import random_case
from fuzzing.checks import build_together, check_case, opencl_schedule
from fuzzing.files import check_mutant

from tensorplay.compiler.observers import observing
from tensorplay.compiler.verification import verify

_MISMATCH = "mismatched"
_CONFIRMED = "with a derivative that differences confirm"
_SEEDS_PER_REPORT = 250
_GRAPHS_PER_PROGRAM = 12
_MOST_CPU_SECONDS = 90


def check_range(seeds, options, results):
    """Send each seed's verdict. It runs in a child, which a fault in a kernel may kill."""
    os.environ["TENSORPLAY_CACHE"] = ""
    warnings.simplefilter("ignore")
    if options.no_lsr:
        llvmlite.binding.set_option("tensorplay", "-disable-lsr")
    schedule = opencl_schedule(options.schedule) if options.schedule else nullcontext()
    is_batched = options.device != "cpu" and not options.caches
    with observing(verify), schedule:
        for position, seed in enumerate(seeds):
            if is_batched and position % _GRAPHS_PER_PROGRAM == 0:
                batch = seeds[position : position + _GRAPHS_PER_PROGRAM]
                build_together(map(random_case, batch), options.device)
            signal.setitimer(signal.ITIMER_PROF, _MOST_CPU_SECONDS)  # Its signal ends the process.
            results.send(verdict_on(seed, options))
            signal.setitimer(signal.ITIMER_PROF, 0)


def verdict_on(seed, options):
    """The names of the counts that a seed adds to."""
    try:
        case = random_case(seed)
        if not (options.files or options.caches):
            verdict, is_confirmed = check_case(case, options.device)
            return [verdict.value, *[_CONFIRMED] * is_confirmed]
        with tempfile.TemporaryDirectory() as folder:
            if options.caches:
                return [check_altered_cache(case, Path(folder), options.device)]
            return [check_mutant(case.graph, seed, Path(folder, "graph.tpg"))]
    except AssertionError as error:
        print(f"seed {seed}: {error!r}", flush=True)
    except Exception:
        print(f"seed {seed}: {traceback.format_exc(-4)}", flush=True)
    return [_MISMATCH]


def verdicts(seeds, options):
    context = multiprocessing.get_context("spawn")
    while seeds:
        receiver, sender = context.Pipe(duplex=False)
        child = context.Process(target=check_range, args=(seeds, options, sender), daemon=True)
        child.start()
        sender.close()
        try:
            while seeds:
                yield receiver.recv()
                seeds = seeds[1:]
        except EOFError:
            print(f"seed {seeds[0]}: the process died", flush=True)
            yield [_MISMATCH]
            seeds = seeds[1:]
        child.join()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("first", type=int)
    parser.add_argument("end", type=int, help="the seed after the last")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--schedule", choices=["cpu", "gpu"], help="for an OpenCL device")
    parser.add_argument("--no-lsr", action="store_true", help="skip LLVM's loop strength reduction")
    altered = parser.add_mutually_exclusive_group()
    altered.add_argument("--files", action="store_true", help="alter each graph's file and load it")
    altered.add_argument("--caches", action="store_true", help="alter its plans and code on disk")
    options = parser.parse_args()
    # The matrices are small, and BLAS's idle threads would spin on the cores of other ranges.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    seeds = range(options.first, options.end)
    counts = Counter({_MISMATCH: 0})
    for done, verdict in enumerate(verdicts(seeds, options), start=1):
        counts.update(verdict)
        if done % _SEEDS_PER_REPORT == 0 or done == len(seeds):
            tally = ", ".join(f"{count} {name}" for name, count in sorted(counts.items()))
            print(f"seeds {seeds[0]} to {seeds[done - 1]}: {done} graphs, {tally}", flush=True)
    return int(counts[_MISMATCH] > 0)


if __name__ == "__main__":
    sys.exit(main())
