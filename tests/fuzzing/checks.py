"""The whole check of random graphs on a device."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from typing import NamedTuple
from unittest import mock

import tensorplay as tp
from fuzzing.cases import outcome
from fuzzing.differences import is_confirmed
from fuzzing.guards import guarded
from fuzzing.verdicts import Verdict, judge, require_same_bits
from tensorplay.compiler.plan import loop_fusion


class Checked(NamedTuple):
    verdict: Verdict
    # Whether finite differences confirmed its derivative.
    is_confirmed: bool


def check_case(case, device="cpu"):
    """Run a graph with its buffers guarded, and again as they really lie, and judge the results."""
    with guarded(device, at_end=case.seed % 4 != 0):
        results = outcome(case, device, threads=1)
    with suspending_loops() if case.seed % 2 and device == "cpu" else nullcontext():
        require_same_bits(results, outcome(case, device, threads=2))
    verdict = judge(case, results)
    has_slope = case.slope is not None and isinstance(results[0], list)
    return Checked(verdict, has_slope and is_confirmed(case, results[0][-1]))


def suspending_loops(fuel=100):
    """A context in which loops that are one kernel stop, and are launched again, all the time."""
    return mock.patch.multiple(loop_fusion, _FUEL_ON_CPUS=fuel, _FUEL_ON_GPUS=fuel)


def opencl_schedule(name):
    """A context in which OpenCL devices get the schedule for a "gpu" or for a "cpu"."""
    from tensorplay.backends.opencl import device

    real = device.abilities_of
    return mock.patch.object(
        device, "abilities_of", lambda found: replace(real(found), is_processor=name == "cpu")
    )


def build_together(cases, device):
    """Put the kernels of several graphs in one OpenCL program, as each has a large fixed cost."""
    from tensorplay.backends.opencl import device as opencl

    kernels = []

    def record(named, _):
        kernels.extend(named.values())
        return ""

    # A plan's source has its kernels in the form that the device compiles.
    with mock.patch.object(opencl, "render_program", record):
        for case in cases:
            for feeds in case.feeds:
                with suppress(tp.TensorPlayError):
                    session = tp.Session(case.graph, device)
                    _ = session.plan([case.fetches, case.update], feeds).source
    with suppress(Exception):  # The graph that is at fault meets the error again by itself.
        opencl.OpenClDevice(device).kernel_cache.get(kernels)
