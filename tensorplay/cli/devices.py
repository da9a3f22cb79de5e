"""`tensorplay devices`."""

import os
from typing import TYPE_CHECKING

from tensorplay.backends.cpu.support import cpu_obstacle
from tensorplay.backends.opencl import discovery
from tensorplay.backends.opencl.drivers import screen_drivers
from tensorplay.backends.opencl.screening import kind_of
from tensorplay.runtime.machine import available_threads

if TYPE_CHECKING:
    import pyopencl as cl


def print_devices(retests: bool) -> None:
    """List each device under the name that a session takes, with its self-test's verdict."""
    print(f"{'cpu':<11}{describe_cpu()}", flush=True)
    if retests:
        screen_drivers(afresh=True)
    found, failures = discovery.all_devices(), []
    for position, device in enumerate(found):
        failures.append(discovery.device_failure(device, afresh=retests))
        verdict = f"NOT USED: {failures[-1]}" if failures[-1] else "passed the self-test"
        print(f"{f'opencl:{position}':<11}{_describe(device)}; {verdict}", flush=True)
    print(f"{'reference':<11}NumPy, node by node\n")
    for failure in discovery.loading_failures():
        print(f"NOT USED: {failure}")
    if None in failures or (found and os.environ.get("PYOPENCL_CTX")):
        print(f"'opencl' means opencl:{found.index(discovery.choose_device('opencl'))}.")
    else:
        print("There is no OpenCL device that works.")
    print(discovery.HOW_TO_GET_A_DEVICE)
    if any(failures) or discovery.loading_failures():
        print(discovery.HOW_TO_RETEST)


def describe_cpu() -> str:
    """The processor as the device "cpu" sees it, or why that cannot work."""
    if (obstacle := cpu_obstacle()) is not None:
        return f"NOT USED: {obstacle}"
    from tensorplay.backends.cpu.jit import host_target, processor_name

    bits = 8 * host_target().vector_bytes
    return f"{processor_name()}, {available_threads()} threads, {bits}-bit vectors"


def _describe(device: "cl.Device") -> str:
    return (
        f"{device.name.strip()} ({device.platform.name.strip()} {device.driver_version.strip()}), "
        f"{kind_of(device)}, {device.global_mem_size / 2**30:.1f} GiB, "
        f"{'with' if 'cl_khr_fp64' in device.extensions.split() else 'no'} float64"
    )
