"""Which devices there are, and opening one by name. A back end is imported only when it is used."""

from tensorplay.backends.cpu.support import cpu_obstacle
from tensorplay.backends.opencl.discovery import all_devices, device_failure
from tensorplay.runtime.backend import Backend


def devices() -> list[str]:
    """The names that `Session(device=...)` accepts here.

    Returns
    -------
    list of str
        "cpu" where it can work, each "opencl:N" whose driver passes its self-test, and "reference".
        The test takes a few seconds, the first time that a driver is seen.
    """
    numbered = enumerate(all_devices())
    working = [f"opencl:{position}" for position, device in numbered if not device_failure(device)]
    return [*([] if cpu_obstacle() else ["cpu"]), *working, "reference"]


def open_backend(name: str, threads: int | None, memory_limit: int | None) -> Backend:
    """A new session's state on a device."""
    if name == "reference":
        from tensorplay.backends.reference import ReferenceBackend

        return ReferenceBackend(memory_limit)
    from tensorplay.runtime.compiled import CompiledBackend

    return CompiledBackend(name, threads, memory_limit)
