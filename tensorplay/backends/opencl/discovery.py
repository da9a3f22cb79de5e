"""Finding OpenCL devices, and choosing one whose driver has passed the self-test."""

import os
import shutil
import sys
from functools import cache
from typing import TYPE_CHECKING

from tensorplay.backends.opencl.drivers import load_devices, loader_settings, screen_drivers
from tensorplay.backends.opencl.screening import rank, unmet_requirement
from tensorplay.backends.opencl.trials import trial_failure
from tensorplay.graph.errors import DeviceError
from tensorplay.graph.locks import new_lock

if TYPE_CHECKING:
    import pyopencl as cl

HOW_TO_GET_A_DEVICE = """\
To get an OpenCL device, install your GPU's driver, or PoCL, which runs OpenCL on the CPU:
  apt install pocl-opencl-icd             Debian and Ubuntu
  conda install -c conda-forge pocl-cpu   Linux and macOS
  pip install "pyopencl[pocl]"            Linux on x86-64, but not the newest processors; needs ld
PoCL also needs a folder that it can write to: ~/.cache, or the one in POCL_CACHE_DIR."""
HOW_TO_RETEST = "Verdicts are remembered; `tensorplay devices --retest` tests every driver again."
_SELF_TEST_SECONDS = 60.0

# Threads that open sessions together share one trial of each driver.
_lock = new_lock()
_drivers = cache(screen_drivers)


def all_devices() -> "list[cl.Device]":
    """Every pyopencl device, working or not. "opencl:N" is the one at position N."""
    with _lock:
        require_same_process()
        return list(_discover()[0])


def loading_failures() -> list[str]:
    """What went wrong with the drivers that were left out."""
    return list(_drivers().failures)


def device_failure(device: "cl.Device", afresh: bool = False) -> str | None:
    """Why the device is not trusted, or None if it has passed the self-test."""
    if (unmet := unmet_requirement(device)) is not None:
        return unmet
    links_with_ld = (
        device.platform.name == "Portable Computing Language" and sys.platform != "win32"
    )
    if links_with_ld and not shutil.which("ld"):
        return "PoCL needs the system's linker, ld; install binutils"
    with _lock, loader_settings(_drivers().files) as settings:
        installed = _drivers().fingerprint
        failure = trial_failure(identity(device), installed, _SELF_TEST_SECONDS, settings, afresh)
    return failure and f"its driver failed the self-test: {failure}"


def identity(device: "cl.Device") -> list[str]:
    """What tells a device and its driver from others, in any process."""
    platform = device.platform
    return [platform.name, platform.version, device.name, device.version, device.driver_version]


def choose_device(name: str) -> "cl.Device":
    """The device that "opencl" or "opencl:N" means."""
    candidates = _candidates(name)
    chosen = next((device for device in candidates if device_failure(device) is None), None)
    if chosen is None:
        raise _refusal(candidates)
    return chosen


def device_to_examine(name: str) -> "cl.Device":
    """`choose_device`; or if none works, the one that it would have preferred."""
    candidates = _candidates(name)
    if not candidates:
        raise _refusal(candidates)
    return next((each for each in candidates if device_failure(each) is None), candidates[0])


def require_same_process() -> None:
    """Raise in a forked child of a process that used OpenCL, where a driver would hang."""
    if _discover()[1] != os.getpid():
        raise DeviceError(
            "OpenCL cannot be used after fork(), because its driver's threads do not survive it; "
            "start processes with multiprocessing's 'spawn' method, or use device='cpu'"
        )


def _candidates(name: str) -> "list[cl.Device]":
    found, position = all_devices(), name.partition(":")[2]
    if not (position and found):
        return _by_preference(found)
    if int(position) >= len(found):
        raise DeviceError(f"there is no device {name!r}; the last is 'opencl:{len(found) - 1}'")
    return [found[int(position)]]


def _by_preference(devices: "list[cl.Device]") -> "list[cl.Device]":
    """Only the one that PYOPENCL_CTX names; or else all, by their rank."""
    if not (devices and os.environ.get("PYOPENCL_CTX")):
        return sorted(devices, key=rank)
    import pyopencl as cl

    try:
        return list(cl.choose_devices(interactive=False)[:1])
    except (cl.Error, RuntimeError) as error:
        raise DeviceError(f"PYOPENCL_CTX names no device: {error}") from None


def _refusal(candidates: "list[cl.Device]") -> DeviceError:
    found = all_devices()
    failures = [
        f"opencl:{found.index(device)} ({device.name.strip()}): {device_failure(device)}"
        for device in candidates
    ]
    if len(candidates) < len(found):
        lines = [f"cannot use {failures[0]}.", "`tensorplay devices` lists the others."]
    elif failures := failures + loading_failures():
        lines = ["there is no OpenCL device that works:", *(f"  {each}" for each in failures)]
    else:
        return DeviceError(f"there is no OpenCL device. {HOW_TO_GET_A_DEVICE}")
    return DeviceError("\n".join([*lines, HOW_TO_GET_A_DEVICE, HOW_TO_RETEST]))


@cache
def _discover() -> "tuple[tuple[cl.Device, ...], int]":
    return tuple(load_devices(_drivers())), os.getpid()
