"""Finding OpenCL devices."""

import os
import shutil
from contextlib import suppress
from functools import cache
from typing import Any

from tensorplay.graph.errors import DeviceError

HOW_TO_GET_A_DEVICE = """\
To get an OpenCL device, install your GPU's driver, or PoCL, which runs OpenCL on the CPU:
  pip install "pyopencl[pocl]"            Linux on x86-64; needs the system's linker, ld
  apt install pocl-opencl-icd             Debian and Ubuntu
  conda install -c conda-forge pocl-cpu   Linux and macOS
PoCL also needs a folder that it can write to: ~/.cache, or the one in POCL_CACHE_DIR."""


def all_devices() -> list[Any]:
    """Every pyopencl device. "opencl:N" is the one at position N."""
    require_same_process()
    return list(_discover()[0])


def choose_device(name: str) -> Any:
    """The device that "opencl" or "opencl:N" means."""
    found = all_devices()
    if not found:
        raise DeviceError(f"there is no OpenCL device. {HOW_TO_GET_A_DEVICE}")
    position = name.partition(":")[2]
    if position and int(position) >= len(found):
        raise DeviceError(f"there is no device {name!r}; the last is 'opencl:{len(found) - 1}'")
    device = found[int(position)] if position else preferred_device()
    if device.platform.name == "Portable Computing Language" and not shutil.which("ld"):
        # PoCL would abort the process at the first launch.
        raise DeviceError("PoCL needs the system's linker, ld; install binutils")
    return device


def preferred_device() -> Any:
    """The device that PYOPENCL_CTX names, or else the largest, and a GPU before any CPU."""
    import pyopencl as cl

    if not os.environ.get("PYOPENCL_CTX"):
        return max(
            all_devices(), key=lambda device: (not is_processor(device), device.max_compute_units)
        )
    try:
        return cl.choose_devices(interactive=False)[0]
    except (cl.Error, RuntimeError) as error:
        raise DeviceError(f"PYOPENCL_CTX names no device: {error}") from None


def is_processor(device: Any) -> bool:
    """Whether the device is a CPU, and not also a GPU as simulators claim to be."""
    import pyopencl as cl

    return bool(device.type & cl.device_type.CPU) and not device.type & cl.device_type.GPU


def require_same_process() -> None:
    """Raise in a forked child of a process that used OpenCL, where a driver would hang."""
    if _discover()[1] != os.getpid():
        raise DeviceError(
            "OpenCL cannot be used after fork(), because its driver's threads do not survive it; "
            "start processes with multiprocessing's 'spawn' method, or use device='cpu'"
        )


def _can_write_caches() -> bool:
    folder = os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    with suppress(OSError):
        os.makedirs(folder, exist_ok=True)
    return os.path.isdir(folder) and os.access(folder, os.W_OK)


@cache
def _discover() -> tuple[tuple[Any, ...], int]:
    if not _can_write_caches():  # pyopencl would fail as it loads.
        os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    import pyopencl as cl

    try:
        platforms = cl.get_platforms()
    except cl.Error:  # The loader reports that there is no driver as an error.
        platforms = []
    devices = []
    for platform in platforms:
        try:
            devices += [d for d in platform.get_devices() if d.available and d.compiler_available]
        except cl.Error:  # A driver whose hardware is absent.
            continue
    return tuple(devices), os.getpid()
