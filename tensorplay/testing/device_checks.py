"""The parts of `tensorplay devices --check`. Each gives a line for the report, or raises.

As a program it runs those that are named, and adds a line to a file after each. So whoever started
it knows which one crashed, and can go on with the next.
"""

import json
import os
import sys
from collections.abc import Callable
from functools import partial

import tensorplay as tp
from tensorplay.backends.discovery import open_devices
from tensorplay.backends.opencl.trials import trust_every_driver
from tensorplay.graph.dtypes import Array, is_double
from tensorplay.testing import device_speed
from tensorplay.testing.agreement import MismatchError, require_close
from tensorplay.testing.kernel_kinds import KINDS

OK, SKIPPED, FAILED = "ok", "skipped", "FAILED"


class _NoFloat64Error(Exception):
    """The check cannot apply to this device."""


def _check_kind(name: str, device: str) -> str:
    function, *arrays = KINDS[name]
    devices = open_devices(device)
    if any(is_double(x.dtype) for x in arrays) and not devices.target_of(devices.home).has_float64:
        raise _NoFloat64Error
    fetches, feeds = dict[str, tp.Tensor](), dict[tp.Tensor, Array]()
    # Known sizes choose other schedules. A convolution needs those of its kernel.
    for sizes in ["known"] if name.startswith("convolution") else ["known", "unknown"]:
        shapes = (x.shape if sizes == "known" else [None] * x.ndim for x in arrays)
        inputs = list(map(tp.placeholder, (x.dtype for x in arrays), shapes))
        feeds.update(zip(inputs, arrays, strict=True))
        for number, result in enumerate(function(*inputs)):
            fetches[f"result {number} with {sizes} sizes"] = result
    actual, expected = (tp.Session(device=d).run(fetches, feeds) for d in (device, "reference"))
    worst = max(require_close(actual[label], expected[label], label) for label in fetches)
    return f"within {worst:.1f} ulp" if worst else "exact"


# By section and name, each a function of the device's name.
CHECKS: dict[str, dict[str, Callable[[str], str]]] = {
    "Kernels, beside NumPy": {name: partial(_check_kind, name) for name in KINDS},
    "Speed": device_speed.MEASUREMENTS,
}


def _outcome(check: Callable[[str], str], device: str) -> tuple[str, str]:
    try:
        with tp.Graph():
            return OK, check(device)
    except _NoFloat64Error:
        return SKIPPED, "the device has no float64"
    except MismatchError as error:
        return FAILED, str(error)
    except Exception as error:
        return FAILED, f"{type(error).__name__}: {error}"


def _main(results: str, device: str, *names: str) -> None:
    trust_every_driver()  # A driver that fails its self-test is the one most worth a report.
    by_name = {name: check for section in CHECKS.values() for name, check in section.items()}
    with open(results, "a", encoding="ascii") as file:
        for name in names:
            status, detail = _outcome(by_name[name], device)
            print(json.dumps([status, detail]), file=file, flush=True)
            if status == FAILED:  # The driver may be in a bad state, so the rest get a new process.
                break


if __name__ == "__main__":
    _main(*sys.argv[1:])
    os._exit(0)  # The results stand, however the driver takes being unloaded.
