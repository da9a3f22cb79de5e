"""Time every public array, `linalg`, `fft` and `special` function at three shapes.

Each is timed beside the faster of NumPy or SciPy and PyTorch, from NumPy arrays to new ones, so a
peer's view is copied as our result is. The exit status is 1 if a large or batched case runs at
under half of that speed.
"""

import argparse
import functools
import inspect
import sys
import warnings

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.special
import torch
from measuring import median_seconds, wait_until_idle
from results import add_save_option, save
from sweep_cases import CASES, NOT_COMPUTING, PARTICULAR, SHAPES

import tensorplay as tp

LEAST = 0.5


def public_functions():
    """One name for each function."""
    modules = {"": tp, "linalg.": tp.linalg, "fft.": tp.fft, "special.": tp.special}
    found = {}
    for prefix, module in modules.items():
        for name in module.__all__:
            function = getattr(module, name)
            if callable(function) and not inspect.isclass(function):
                found.setdefault(function, prefix + name)
    return list(found.values())


def named(root, name):
    return functools.reduce(lambda owner, part: getattr(owner, part, None), name.split("."), root)


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def in_numpy(function, case, arrays):
    def call():
        results = map(np.asarray, as_list(case.call(function, *arrays)))
        return [y.copy() if any(np.may_share_memory(y, x) for x in arrays) else y for y in results]

    return call


def in_torch(function, case, arrays):
    tensors = list(map(torch.from_numpy, arrays))

    def is_view(y):
        return any(
            y.untyped_storage().data_ptr() == x.untyped_storage().data_ptr() for x in tensors
        )

    def call():
        results = as_list(case.call(function, *tensors))
        return [(y.contiguous().clone() if is_view(y) else y).numpy() for y in results]

    return call


def peers(name, case, arrays):
    """Each peer that has the function and takes this call."""
    for root in (np, scipy, torch):
        function = case.peers.get(root.__name__) or named(root, name)
        if callable(function):
            call = (in_torch if root is torch else in_numpy)(function, case, arrays)
            try:
                call()
            except (AttributeError, TypeError, RuntimeError, np.linalg.LinAlgError):
                continue
            yield root.__name__, call


def compare(name, case, size, seconds):
    """Our seconds, the fastest peer's, and its name."""
    arrays = case.arrays(np.random.default_rng(0), size)
    with tp.Graph():
        xs = [tp.placeholder(array.dtype, array.shape) for array in arrays]
        ours = tp.Session().compile(as_list(case.call(named(tp, name), *xs)), xs)
    times = {}
    for library, call in [("ours", functools.partial(ours, *arrays)), *peers(name, case, arrays)]:
        wait_until_idle()
        times[library] = median_seconds(call, seconds)
    own, fastest = times.pop("ours"), min(times, key=times.get)
    return own, times[fastest], fastest


def particular(seconds):
    ratios = []
    for label, (name, case) in PARTICULAR.items():
        own, best, peer = compare(name, case, "large", seconds)
        ratios.append(best / own)
        print(f"{label:<28}{own * 1e6:>9,.0f} us {ratios[-1]:>6.2f}x {peer}", flush=True)
    return int(min(ratios) < 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(CASES), metavar="NAME")
    parser.add_argument("--sizes", nargs="+", choices=list(SHAPES), default=list(SHAPES))
    parser.add_argument("--seconds", type=float, default=0.02, help="for each library and case")
    parser.add_argument("--particular", action="store_true", help="the calls that must reach 1x")
    add_save_option(parser)
    options = parser.parse_args()
    if missing := set(public_functions()) - set(CASES) - NOT_COMPUTING:
        sys.exit(f"sweep_cases.py has no case for {', '.join(sorted(missing))}")
    warnings.simplefilter("ignore")
    if options.particular:
        return particular(options.seconds)
    short = []
    for name in options.only or CASES:
        line = f"{name:<24}"
        for size in options.sizes:
            own, best, peer = compare(name, CASES[name], size, options.seconds)
            line += f"  {size} {own * 1e6:>9,.0f} us {best / own:>6.2f}x {peer:<5}"
            save(options.save, size, name, best / own)
            short += [(best / own, name, size)] * (best < own and size != "small")
        print(line, flush=True)
    print("Under 1x:", ", ".join(f"{n} ({size}) {ratio:.2f}" for ratio, n, size in sorted(short)))
    return int(any(ratio < LEAST for ratio, _, _ in short))


if __name__ == "__main__":
    sys.exit(main())
