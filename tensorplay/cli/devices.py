"""`tensorplay devices`."""

from typing import Any

from tensorplay.backends.opencl.discovery import (
    HOW_TO_GET_A_DEVICE,
    all_devices,
    is_processor,
    preferred_device,
)


def print_devices() -> None:
    """List each device under the name that a session takes, and say how to get more."""
    from tensorplay.backends.cpu.jit import host_target, processor_name
    from tensorplay.backends.cpu.runtime import available_threads

    found = all_devices()
    bits = 8 * host_target().vector_bytes
    rows = [
        ("cpu", f"{processor_name()}, {available_threads()} threads, {bits}-bit vectors"),
        *((f"opencl:{position}", _describe(device)) for position, device in enumerate(found)),
        ("reference", "NumPy, node by node"),
    ]
    for name, description in rows:
        print(f"{name:<11}{description}")
    if found:
        print(f"\n'opencl' means opencl:{found.index(preferred_device())}.")
    else:
        print("\nThere is no OpenCL device.")
    print(HOW_TO_GET_A_DEVICE)


def _describe(device: Any) -> str:
    return (
        f"{device.name.strip()} ({device.platform.name.strip()}), "
        f"{'CPU' if is_processor(device) else 'GPU'}, {device.global_mem_size / 2**30:.1f} GiB, "
        f"{'with' if device.double_fp_config else 'no'} float64"
    )
