"""The devices of one session, each with its allocator. One is opened when a node first needs it."""

from typing import NamedTuple, Protocol

from tensorplay.compiler.frontend.program import at_node
from tensorplay.compiler.target import Target
from tensorplay.graph.errors import DeviceError
from tensorplay.graph.node import Node
from tensorplay.graph.traversal import with_bodies
from tensorplay.runtime.allocator import Allocator
from tensorplay.runtime.device import Device, Layout


class OpenDevice(NamedTuple):
    """A device, and the session's memory on it."""

    device: Device
    allocator: Allocator


class Drivers(Protocol):
    """How the back ends name and open their devices."""

    def numbered(self, name: str) -> str:
        """The name with its number, if it is that of an OpenCL device."""

    def open(self, name: str) -> Device:
        """The device of a numbered name."""


class DeviceSet(dict[str, OpenDevice]):
    """By name, in which an OpenCL device always has its number."""

    def __init__(self, drivers: Drivers, name: str, memory_limit: int | None) -> None:
        self.home, self._drivers = drivers.numbered(name), drivers
        self.memory_limit = memory_limit
        self._open(self.home, memory_limit)

    def __missing__(self, name: str) -> OpenDevice:
        return self._open(name, None)

    def target_of(self, name: str) -> Target:
        """What kind of processor a device is."""
        return self[name].device.target

    def lacks_float64(self, node: Node) -> bool:
        """Whether a node of the user's runs on a device that has no float64."""
        try:
            return not self.target_of(self.name_for(node)).has_float64
        except DeviceError:  # It is raised again if the run needs the node's value.
            return False

    def compile(self, layout: Layout) -> None:
        """Compile a layout that is to be linked in parts. Kernels compile sooner together."""
        for name in layout.plan.devices:
            launches = (each for each in layout.plan.launches() if each.device == name)
            self[name].device.compile(layout, launches)

    def name_for(self, node: Node) -> str:
        """Where a node of the user's runs, with its bodies."""
        if node.device is None and not node.subgraphs:
            return self.home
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
            return node.device if node.device in self else self._drivers.numbered(node.device)
        except DeviceError as error:
            problem = DeviceError(f"the node is marked for {node.device!r}, but {error}")
            raise at_node(problem, node) from None

    def _open(self, name: str, memory_limit: int | None) -> OpenDevice:
        device = self._drivers.open(name)
        opened = self[name] = OpenDevice(device, Allocator(device, memory_limit))
        return opened
