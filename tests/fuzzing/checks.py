"""The whole check of random graphs on a device."""

from contextlib import nullcontext, suppress
from dataclasses import replace
from unittest import mock

import tensorplay as tp
from fuzzing.cases import outcome
from fuzzing.guards import guarded
from fuzzing.verdicts import judge, require_same_bits
from tensorplay.compiler.observers import observing
from tensorplay.compiler.plan import loop_fusion


def check_case(case, device="cpu"):
    """Run a graph with its buffers guarded, and again as they really lie, and judge the results."""
    with guarded(device, at_end=case.seed % 4 != 0):
        results = outcome(case, device, threads=1)
    with suspending_loops() if case.seed % 2 and device == "cpu" else nullcontext():
        require_same_bits(results, outcome(case, device, threads=2))
    return judge(case, results)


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
    from tensorplay.backends.opencl.device import OpenClDevice

    kernels = []

    def record(stage, result):
        if stage == "plan":
            kernels.extend(launch.kernel for launch in result.launches())

    with observing(record):
        for case in cases:
            for feeds in case.feeds:
                with suppress(tp.TensorPlayError):
                    tp.Session(case.graph, device).plan([case.fetches, case.update], feeds)
    with suppress(Exception):  # The graph that is at fault meets the error again by itself.
        OpenClDevice(device).kernel_cache.get(kernels)
