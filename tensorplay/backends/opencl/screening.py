"""What a device's own description says of it: its kind, its rank, and whether it can be used."""

import re
import sys
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pyopencl as cl

# The most preferred first. An accelerator is usually an FPGA's emulator, and slower than a CPU.
_KINDS = ("discrete GPU", "integrated GPU", "CPU", "accelerator")


def kind_of(device: "cl.Device") -> str:
    """One of `_KINDS`. A simulator claims every type at once, and counts as a GPU."""
    import pyopencl as cl

    if not device.type & cl.device_type.GPU:
        return "CPU" if device.type & cl.device_type.CPU else "accelerator"
    try:
        return "integrated GPU" if device.host_unified_memory else "discrete GPU"
    except cl.Error:  # OpenCL 2.0 deprecated the question.
        return "integrated GPU"


def rank(device: "cl.Device") -> tuple[int, ...]:
    """A key that sorts the preferred device first.

    Compute units only break ties, since each vendor counts something else: by them, Intel's
    integrated graphics would beat a large card.
    """
    kind = kind_of(device)
    own_memory = device.global_mem_size if kind == "discrete GPU" else 0
    return _KINDS.index(kind), -own_memory, -device.max_compute_units


def unmet_requirement(device: "cl.Device") -> str | None:
    """What the device lacks that every kernel takes for granted, if anything."""
    import pyopencl as cl

    # A device of OpenCL 1.0 cannot be asked for its language's version.
    for question in ("version", "opencl_c_version"):
        found = re.match(r"OpenCL (?:C )?(\d+)\.(\d+)", getattr(device, question))
        if found and (int(found[1]), int(found[2])) < (1, 2):
            return f"it has {found[0]}, and kernels need 1.2; a newer driver may have that"
    if device.profile.strip() == "EMBEDDED_PROFILE":
        if "cles_khr_int64" not in device.extensions.split():
            return "it is an embedded device without 64-bit integers, which kernels need"
        usual = cl.device_fp_config.INF_NAN | cl.device_fp_config.ROUND_TO_NEAREST
        if device.single_fp_config & usual != usual:
            return "it is an embedded device whose floats lack NaN, or do not round to the nearest"
    if bool(device.endian_little) != (sys.byteorder == "little"):
        return "its byte order is not the host's"
    return None
