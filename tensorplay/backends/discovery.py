"""Which devices there are, and opening one by name. A back end is imported only when it is used."""

from dataclasses import dataclass

from tensorplay.backends.cpu.support import cpu_obstacle, require_cpu
from tensorplay.runtime.backend import Backend
from tensorplay.runtime.collector import collector_paused
from tensorplay.runtime.device import Device
from tensorplay.runtime.device_set import DeviceSet


def devices() -> list[str]:
    """The names that `Session(device=...)` accepts here.

    Returns
    -------
    list of str
        "cpu" where it can work, each "opencl:N" whose driver passes its self-test, and "reference".
        The test takes a few seconds, the first time that a driver is seen.
    """
    from tensorplay.backends.opencl.discovery import all_devices, device_failure

    numbered = enumerate(all_devices())
    working = [f"opencl:{position}" for position, device in numbered if not device_failure(device)]
    return [*([] if cpu_obstacle() else ["cpu"]), *working, "reference"]


@collector_paused()
def open_backend(name: str, threads: int | None, memory_limit: int | None) -> Backend:
    """A new session's state on a device."""
    if name == "reference":
        from tensorplay.backends.reference import ReferenceBackend

        return ReferenceBackend(memory_limit)
    from tensorplay.runtime.compiled import CompiledBackend

    return CompiledBackend(open_devices(name, threads, memory_limit))


def open_devices(
    name: str, threads: int | None = None, memory_limit: int | None = None
) -> DeviceSet:
    """A compiled device, with the means to open those that nodes are marked for."""
    return DeviceSet(_Drivers(threads), name, memory_limit)


@dataclass(frozen=True)
class _Drivers:
    threads: int | None

    def numbered(self, name: str) -> str:
        if name == "cpu":
            return name
        from tensorplay.backends.opencl.discovery import all_devices, choose_device

        return f"opencl:{all_devices().index(choose_device(name))}"

    def open(self, name: str) -> Device:
        if name == "cpu":
            require_cpu()
            from tensorplay.backends.cpu.device import CpuDevice

            return CpuDevice(self.threads)
        from tensorplay.backends.opencl.device import OpenClDevice

        return OpenClDevice(name)
