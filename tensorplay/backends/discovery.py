"""Which devices there are, and opening one by name. A back end is imported only when it is used."""

from tensorplay.backends.base import Backend
from tensorplay.backends.opencl.discovery import all_devices


def devices() -> list[str]:
    """The names that `Session(device=...)` accepts here: "cpu", any "opencl:N", and "reference"."""
    return ["cpu", *(f"opencl:{position}" for position in range(len(all_devices()))), "reference"]


def open_backend(name: str, threads: int | None, memory_limit: int | None) -> Backend:
    """A new session's state on a device."""
    if name == "reference":
        from tensorplay.backends.reference import ReferenceBackend

        return ReferenceBackend(memory_limit)
    from tensorplay.backends.compiled import CompiledBackend

    return CompiledBackend(name, threads, memory_limit)
