"""Whether the `cpu` device can work here. This module loads even where llvmlite does not."""

import sys

from tensorplay.graph.errors import DeviceError


def require_cpu() -> None:
    """Raise, and name what does work, unless generated code can be loaded into this process."""
    if (obstacle := cpu_obstacle()) is not None:
        raise DeviceError(
            f"the device 'cpu' cannot work here: {obstacle}. Use device='opencl' or "
            "device='reference'; or run on Linux, which on Windows is WSL"
        )


def cpu_obstacle() -> str | None:
    """Why `cpu` cannot work, or None if it can."""
    if sys.platform == "win32":
        return "llvmlite cannot link generated code on Windows"
    try:
        from tensorplay.backends.cpu.runtime import runtime

        runtime()
    except (ImportError, OSError, RuntimeError) as error:
        return f"llvmlite cannot load generated code ({type(error).__name__}: {error})"
    return None
