"""The devices of one session, each with its allocator. One is opened when a node first needs it."""

from typing import NamedTuple

from tensorplay.backends.cpu.support import require_cpu
from tensorplay.backends.opencl.discovery import all_devices, choose_device
from tensorplay.compiler.frontend.program import at_node
from tensorplay.graph.errors import DeviceError
from tensorplay.graph.node import Node
from tensorplay.graph.traversal import with_bodies
from tensorplay.runtime.allocator import Allocator
from tensorplay.runtime.device import Device


class OpenDevice(NamedTuple):
    """A device, and the session's memory on it."""

    device: Device
    allocator: Allocator


class DeviceSet(dict[str, OpenDevice]):
    """By name, in which an OpenCL device always has its number."""

    def __init__(self, name: str, threads: int | None, memory_limit: int | None) -> None:
        self.home, self._threads = _numbered(name), threads
        self._open(self.home, memory_limit)

    def __missing__(self, name: str) -> OpenDevice:
        return self._open(name, None)

    def name_for(self, node: Node) -> str:
        """Where a node of the user's runs, with its bodies."""
        marked = {each.device: each for each in with_bodies([node]) if each.device is not None}
        names = sorted(set(map(self._marked_for, marked.values())))
        if len(names) > 1:
            error = DeviceError(
                f"a branch or a loop runs whole on one device, and this one has nodes for "
                f"{' and '.join(names)}; mark them alike, or use a Jacobian without chunks"
            )
            raise at_node(error, node)
        return names[0] if names else self.home

    def _marked_for(self, node: Node) -> str:
        """Plain "opencl" is the session's own device, if that is one."""
        if node.device is None or self.home.startswith(node.device + ":"):
            return self.home
        try:
            if node.device == "reference":
                raise DeviceError("only a whole session can run on 'reference'")
            return node.device if node.device in self else _numbered(node.device)
        except DeviceError as error:
            problem = DeviceError(f"the node is marked for {node.device!r}, but {error}")
            raise at_node(problem, node) from None

    def _open(self, name: str, memory_limit: int | None) -> OpenDevice:
        device: Device
        if name == "cpu":
            require_cpu()
            from tensorplay.backends.cpu.device import CpuDevice

            device = CpuDevice(self._threads)
        else:
            from tensorplay.backends.opencl.device import OpenClDevice

            device = OpenClDevice(name)
        opened = self[name] = OpenDevice(device, Allocator(device, memory_limit))
        return opened


def _numbered(name: str) -> str:
    return name if name == "cpu" else f"opencl:{all_devices().index(choose_device(name))}"
